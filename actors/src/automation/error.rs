//! What can go wrong with a saved automation.

use troupe_config::ConfigError;
use troupe_task::TaskError;

#[derive(Clone, Debug, thiserror::Error)]
pub enum AutomationError {
    #[error("there is no automation `{0}`; `troupe auto list` shows them")]
    Unknown(String),
    #[error("there is already an automation `{0}`; remove it first, or use another name")]
    Exists(String),
    /// One of its files cannot be read or written.
    #[error(transparent)]
    File(#[from] ConfigError),
    #[error(transparent)]
    Task(#[from] TaskError),
}
