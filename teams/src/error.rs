//! What can stop a team, or fail one of its tasks.

use crate::RemoteError;
use std::path::PathBuf;
use troupe_actors::RunError;
use troupe_config::ConfigError;
use troupe_core::store::StoreError;
use troupe_sandbox::SandboxError;
use troupe_task::TaskError;
use troupe_tools::ToolError;
use troupe_workspace::WorkspaceError;

#[derive(Clone, Debug, thiserror::Error)]
pub enum TeamError {
    #[error(transparent)]
    Run(#[from] RunError),
    /// It holds the command, masked.
    #[error(
        "`{0}` holds a secret, which the log and the model would see; have the command read it from its file"
    )]
    SecretInCommand(String),
    #[error(
        "the team has not finished, so it takes no follow-up yet; `troupe resume` carries it on"
    )]
    Unfinished,
    #[error("the goal is empty; say what the team is to do")]
    NoGoal,
    #[error("the run has no team")]
    NoTeam,
    #[error("the team's leader has stopped; `troupe resume` carries the team on")]
    LeaderGone,
    #[error("cannot attach a file: {0}")]
    Attachment(ToolError),
    /// A check or `setup` could not be started.
    #[error("{0}")]
    Command(ToolError),
    #[error("cannot write a task's work in {}: {cause}", folder.display())]
    Landing { folder: PathBuf, cause: Box<Self> },
    #[error("the disk that holds {} is full; make room", .0.display())]
    DiskFull(PathBuf),
    #[error("the team was interrupted")]
    Interrupted,
    #[error(transparent)]
    Remote(#[from] RemoteError),
}

impl From<troupe_cluster::Fault> for TeamError {
    fn from(fault: troupe_cluster::Fault) -> Self {
        Self::Remote(fault.into())
    }
}

macro_rules! from_run_error {
    ($($cause:ty),*) => {$(
        impl From<$cause> for TeamError {
            fn from(error: $cause) -> Self {
                Self::Run(error.into())
            }
        }
    )*};
}

from_run_error!(
    ConfigError,
    SandboxError,
    StoreError,
    TaskError,
    WorkspaceError
);
