//! The person's files: git checkpoints, snapshots, private copies and merges.
//!
//! Nothing here writes to `.git` or runs a program. Everything blocks, except [`PrivateCopy`].

mod apply;
mod copy;
mod duplicate;
pub mod git;
mod manifest;
mod measure;
mod merge;
mod objects;
pub mod patch;
mod scan;
mod snapshots;
mod stat;
pub mod undo;

pub use copy::{Merged, PrivateCopy};
pub use measure::{Footprint, Unmeasured};
pub use snapshots::{Limits, Look, Workspace};

#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct WorkspaceError(pub String);

impl From<std::io::Error> for WorkspaceError {
    fn from(error: std::io::Error) -> Self {
        Self(error.to_string())
    }
}

impl From<troupe_sandbox::SandboxError> for WorkspaceError {
    fn from(error: troupe_sandbox::SandboxError) -> Self {
        Self(error.to_string())
    }
}

pub type Result<T> = std::result::Result<T, WorkspaceError>;

/// Runs blocking work off the caller's thread. A panic in it becomes an error.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work)
        .await
        .map_err(|error| WorkspaceError(error.to_string()))?
}
