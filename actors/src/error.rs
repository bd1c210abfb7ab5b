//! What can go wrong while a run is driven.

use std::path::PathBuf;
use troupe_config::ConfigError;
use troupe_core::{model::ModelError, store::StoreError};
use troupe_sandbox::SandboxError;
use troupe_task::TaskError;
use troupe_workspace::WorkspaceError;

#[derive(Clone, Debug, thiserror::Error)]
pub enum RunError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(transparent)]
    Workspace(#[from] WorkspaceError),
    #[error(transparent)]
    Sandbox(#[from] SandboxError),
    #[error(transparent)]
    Task(#[from] TaskError),
    #[error(transparent)]
    InvalidMessage(#[from] InvalidMessage),
    #[error("{0} messages are waiting already")]
    InboxFull(usize),
    #[error("the session has ended")]
    SessionEnded,
    #[error("the message has been read already")]
    AlreadyRead,
    /// Its actor crashed with an input in hand that cannot safely be given twice.
    #[error("the session was restarted")]
    SessionRestarted,
    #[error("the {kind} crashed {times} times: {cause}")]
    KeptCrashing {
        kind: &'static str,
        times: u32,
        cause: String,
    },
    #[error("troupe's actors have stopped, since their tokio runtime shut down")]
    ShutDown,
    #[error("no store is registered")]
    NoStore,
    #[error(
        "this build cannot run {0}; for the embedded model, install troupe with the `local-model` feature"
    )]
    NoProvider(String),
    #[error("{}", .0.message)]
    Connect(ModelError),
    #[error("this run works in {}, which no longer exists; put the folder back to go on", .0.display())]
    FolderGone(PathBuf),
}

/// Why a session does not take a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidMessage {
    #[error("a message may be 16 MB at most; put the text in a file and name it")]
    TextTooLarge,
    #[error("a message's images may be 15 MB together; send fewer at a time")]
    ImagesTooLarge,
    #[error("the message is empty; say what to do")]
    Empty,
    #[error(
        "the `until` command holds a secret, which would be logged and shown to the model; refer to it by its variable"
    )]
    SecretInUntil,
    #[error(
        "the script or an argument holds a secret, which would be logged; have a command read it from its variable"
    )]
    SecretInScript,
}
