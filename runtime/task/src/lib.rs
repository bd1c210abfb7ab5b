//! What every crate needs to run work on tokio: a way off the async threads, the cause of an error,
//! and a place for the errors that nobody can act on.

use std::{error::Error, fmt::Display, panic::Location};
use tokio::task::JoinError;

/// A task that did not run to its end. It holds the panic's message.
#[derive(Clone, Debug, thiserror::Error)]
pub enum TaskError {
    #[error("{0}")]
    Panicked(String),
    /// Its runtime shut down, or it was aborted.
    #[error("it was cancelled")]
    Cancelled,
}

impl From<JoinError> for TaskError {
    fn from(error: JoinError) -> Self {
        let Ok(panic) = error.try_into_panic() else {
            return Self::Cancelled;
        };
        if let Some(text) = panic.downcast_ref::<&str>() {
            return Self::Panicked((*text).to_owned());
        }
        Self::Panicked(panic.downcast_ref::<String>().cloned().unwrap_or_default())
    }
}

/// Runs work that blocks on a thread meant for it. A panic in it becomes an error.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, TaskError> {
    Ok(tokio::task::spawn_blocking(work).await?)
}

/// The text of an error's innermost cause, which is the one that says what to mend.
pub fn root_cause(error: &dyn Error) -> String {
    match error.source() {
        Some(source) => root_cause(source),
        None => error.to_string(),
    }
}

/// For a result whose failure changes nothing for the caller, but may explain a later fault.
pub trait OrTrace<T> {
    /// Gives the value, or traces the error with what was being done. `TROUPE_LOG=debug` shows it.
    fn or_trace(self, doing: &str) -> Option<T>;
}

impl<T, E: Display> OrTrace<T> for Result<T, E> {
    #[track_caller]
    fn or_trace(self, doing: &str) -> Option<T> {
        match self {
            Ok(value) => Some(value),
            Err(error) => {
                tracing::debug!(%error, at = %Location::caller(), "failed while {doing}");
                None
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_panic_in_blocking_work_becomes_an_error_with_its_message() {
        let number = 7;
        let result: Result<(), _> = blocking(move || panic!("blew up at {number}")).await;
        assert_eq!(result.unwrap_err().to_string(), "blew up at 7");
    }
}
