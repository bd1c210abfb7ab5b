//! How the program ends.

use troupe::{ErrorKind, config::ConfigError, event::Outcome};

/// An exit code.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exit {
    Done = 0,
    Failed = 1,
    Usage = 2,
    /// A limit was reached, and `resume` goes on.
    Stopped = 3,
    Interrupted = 130,
}

impl From<Outcome> for Exit {
    fn from(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Done => Self::Done,
            Outcome::Failed => Self::Failed,
            Outcome::Stopped => Self::Stopped,
            Outcome::Interrupted => Self::Interrupted,
        }
    }
}

impl Exit {
    /// `Usage` for a fault in what was asked for or in a setting, and else `Failed`.
    pub fn of_error(error: &anyhow::Error) -> Self {
        let kind = error.downcast_ref().map(troupe::Error::kind);
        if kind == Some(ErrorKind::Usage) || error.is::<Usage>() || error.is::<ConfigError>() {
            Self::Usage
        } else {
            Self::Failed
        }
    }
}

/// Marks an error as a fault in what a person typed, which a front end found before it called the library.
#[derive(Debug, thiserror::Error)]
#[error("{advice}")]
struct Usage {
    advice: String,
}

/// An error that ends the program with [`Exit::Usage`].
pub fn usage(advice: impl Into<String>) -> anyhow::Error {
    let advice = advice.into();
    Usage { advice }.into()
}
