//! What can stop a team, or fail one of its tasks.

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
    #[error("the run has no team")]
    NoTeam,
    #[error("the team's leader has stopped; `troupe resume` carries the team on")]
    LeaderGone,
    #[error("cannot attach a file: {0}")]
    Attachment(ToolError),
    /// A check or `setup` could not be started.
    #[error("{0}")]
    Command(ToolError),
    #[error("cannot write a task's work in {}: {cause}. Nothing further was run; make room, then use `troupe resume`", folder.display())]
    Landing {
        folder: PathBuf,
        cause: WorkspaceError,
    },
}

impl TeamError {
    /// Whether it stops the whole team, to be resumed, and not only fails the task that met it.
    pub(crate) fn stops_team(&self) -> bool {
        matches!(
            self,
            Self::Run(RunError::Store(_)) | Self::Landing { .. } | Self::LeaderGone
        )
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
