//! What a tool is to the runtime.

use crate::{
    approval::{Ask, Need},
    event::Seen,
    model::{Image, Source, ToolStyle},
    named_enum,
    policy::{Admitted, Policy},
};
use async_trait::async_trait;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;
use std::sync::Arc;
use tokio_util::sync::CancellationToken;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ToolSpec {
    pub name: String,
    pub description: String,
    /// A JSON Schema.
    pub parameters: Value,
}

named_enum! {
    /// Decides what may run beside a call, and what happens to it after a crash.
    pub enum Access {
        /// Runs in parallel, and is run again.
        Read = "read",
        /// Runs alone, and is never run again.
        Write = "write",
        /// Runs alone, keeps a log of its own, and carries on from it.
        Resumable = "resumable",
    }
}

/// One admitted call, with what its tool needs to know of the turn.
#[derive(Clone, Debug)]
pub struct Call {
    pub admitted: Admitted,
    pub policy: Arc<Policy>,
    /// What a person or a rule allowed for this call.
    pub granted: Option<Need>,
    /// The most that one page of a file or a document should hold.
    pub page_bytes: usize,
    /// That of the model which reads the result.
    pub style: ToolStyle,
    pub cancel: CancellationToken,
}

impl Call {
    pub fn arguments<T: DeserializeOwned>(&self) -> Result<T, ToolError> {
        let name = self.admitted.name();
        T::deserialize(self.admitted.arguments())
            .map_err(|error| ToolError(format!("Bad arguments for `{name}`: {error}")))
    }
}

#[derive(Clone, Debug, Default)]
pub struct Output {
    pub text: String,
    pub is_error: bool,
    pub images: Vec<Image>,
    /// The tool has sized the text itself, so it is not trimmed again.
    pub paged: bool,
    /// The size before trimming.
    pub full_bytes: Option<u64>,
    pub source: Option<Source>,
    pub seen: Vec<Seen>,
    /// That of a command which ran to its end.
    pub exit_code: Option<i32>,
    /// The text is the turn's answer, and the model is not asked again.
    pub ends_turn: bool,
}

impl From<String> for Output {
    fn from(text: String) -> Self {
        Self {
            text,
            ..Self::default()
        }
    }
}

impl From<ToolError> for Output {
    fn from(error: ToolError) -> Self {
        Self {
            text: error.0,
            is_error: true,
            ..Self::default()
        }
    }
}

/// Words for the model, which gets them as an error result.
#[derive(Clone, Debug)]
pub struct ToolError(pub String);

impl<E: std::error::Error> From<E> for ToolError {
    fn from(error: E) -> Self {
        Self(error.to_string())
    }
}

/// `Site` is where the session works: its files and its sandbox, of which this crate knows nothing.
#[async_trait]
pub trait Tool<Site: Send + Sync>: Send + Sync {
    fn spec(&self) -> &ToolSpec;

    /// More words under which `tool_search` finds it.
    fn keywords(&self) -> &str {
        ""
    }

    /// Parallel safety is claimed, never guessed.
    fn access(&self, _call: &Call, _site: &Site) -> Access {
        Access::Write
    }

    /// Whether it takes a slot in the process-wide pool of commands.
    fn is_command(&self) -> bool {
        false
    }

    /// What a person must allow first. It changes nothing.
    async fn review(&self, _call: &Call, _site: &Arc<Site>) -> Result<Vec<Ask>, ToolError> {
        Ok(Vec::new())
    }

    async fn run(&self, call: &Call, site: &Arc<Site>) -> Result<Output, ToolError>;
}
