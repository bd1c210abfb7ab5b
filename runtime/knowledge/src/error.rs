//! The crate's error.

use crate::protocol::PROGRAM;
use std::{fmt::Display, io, path::PathBuf};
use troupe_model::hub::HubError;
use troupe_task::TaskError;

pub type Result<T> = std::result::Result<T, KnowledgeError>;

/// Why a knowledge base could not be made, changed or searched.
///
/// A message shows only the first line of a library's error, which may go on with a backtrace. So
/// that the rest stays out of reports too, no variant gives its cause as a `source`.
#[derive(Debug, thiserror::Error)]
pub enum KnowledgeError {
    #[error("there is no knowledge base `{name}`; `troupe kb list` shows them")]
    UnknownBase { name: String },
    #[error("a base's name is 1 to 64 characters on one line")]
    BadName,
    /// A path that was to be added cannot be resolved.
    #[error("{}: {error}", .path.display())]
    BadSource { path: PathBuf, error: io::Error },
    #[error("a base takes {limit} files; add a smaller folder")]
    TooManyFiles { limit: usize },
    /// Another model was asked for than the base's own, which is `model`.
    #[error("`{name}` was made with {model}; remove it first, or use another name")]
    ModelMismatch { name: String, model: String },
    #[error("another process is changing the knowledge base `{name}`; wait for it to finish")]
    Locked { name: String },
    #[error("{} is in format {format}, from a newer troupe; upgrade to use it", .folder.display())]
    NewerFormat { folder: PathBuf, format: u32 },
    #[error("{} is damaged ({error}); remove the base and add it again", .path.display())]
    DamagedRecord {
        path: PathBuf,
        error: serde_json::Error,
    },
    #[error("{}", first_line(.0))]
    EncodeRecord(serde_json::Error),
    /// A new record could not take the old one's place.
    #[error("failed to persist temporary file: {0}")]
    ReplaceRecord(io::Error),
    #[error(
        "knowledge bases need the program `{PROGRAM}`, which is installed with troupe. Put it beside this program, or on PATH ({0})"
    )]
    NoProgram(io::Error),
    #[error(
        "`{PROGRAM}` stopped without an answer; try again, and if it repeats, install troupe again"
    )]
    ProgramStopped,
    /// What the second program reported.
    #[error("{}", first_line(.0))]
    Program(String),
    /// A model's files could not be fetched or read.
    #[error("{}", first_line(.0))]
    Hub(HubError),
    #[error("{model}: {}", first_line(.cause))]
    LoadModel { model: String, cause: String },
    #[error("tokenizer.json: {}", first_line(.0))]
    LoadTokenizer(tokenizers::Error),
    #[error("{}", first_line(.0))]
    Tokenizer(tokenizers::Error),
    /// The model's weights could not be loaded or run.
    #[error("{}", first_line(.0))]
    Encoder(Box<candle_core::Error>),
    #[error("{}", first_line(.0))]
    Io(io::Error),
    #[error("{}", first_line(.0))]
    Task(TaskError),
}

impl KnowledgeError {
    /// Whether the request itself is wrong, as opposed to having failed.
    pub fn is_usage(&self) -> bool {
        matches!(
            self,
            Self::UnknownBase { .. }
                | Self::BadName
                | Self::BadSource { .. }
                | Self::TooManyFiles { .. }
                | Self::ModelMismatch { .. }
        )
    }
}

fn first_line(error: &impl Display) -> String {
    error.to_string().lines().next().unwrap_or_default().into()
}

impl From<HubError> for KnowledgeError {
    fn from(error: HubError) -> Self {
        Self::Hub(error)
    }
}

impl From<candle_core::Error> for KnowledgeError {
    fn from(error: candle_core::Error) -> Self {
        Self::Encoder(Box::new(error))
    }
}

impl From<io::Error> for KnowledgeError {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

impl From<TaskError> for KnowledgeError {
    fn from(error: TaskError) -> Self {
        Self::Task(error)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_first_line_of_a_cause_is_shown() {
        let error = KnowledgeError::from(io::Error::other("it broke\nat line 7"));
        assert_eq!(error.to_string(), "it broke");
    }

    #[test]
    fn a_bad_name_is_a_usage_error() {
        assert!(KnowledgeError::BadName.is_usage());
    }

    #[test]
    fn a_locked_base_is_no_usage_error() {
        let name = "docs".to_owned();
        assert!(!KnowledgeError::Locked { name }.is_usage());
    }
}
