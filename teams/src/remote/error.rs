//! What can go wrong between machines.

use std::{io, path::PathBuf, sync::Arc};
use troupe_cluster::Fault;
use troupe_core::event::{Digest, RelPath};
use troupe_workspace::Withheld;

#[derive(Clone, Debug, thiserror::Error)]
pub enum RemoteError {
    #[error(
        "workers need `workers.temporal` (HOST:PORT) and `workers.store` (a shared folder, or s3://BUCKET/PREFIX); set them, or pass each with `-c`"
    )]
    NotConfigured,
    #[error(transparent)]
    Cluster(#[from] Fault),
    #[error(
        "the store {0} lets one key be created twice, so a worker that comes back late could overwrite another's work; use a store with conditional writes"
    )]
    NoConditionalWrites(String),
    #[error("the store lacks the file {0}, or has it damaged; `troupe resume` sends it again")]
    Lacking(Digest),
    #[error("{key} in the store cannot be read: {cause}")]
    BadEntry { key: String, cause: String },
    #[error("a worker sent {0}")]
    BadReport(&'static str),
    #[error(
        "{path} {why}, so it cannot go to a worker; take it out, or run the team without `--remote`"
    )]
    CannotTravel { path: RelPath, why: Withheld },
    #[error("{0}")]
    Refused(String),
    #[error("no worker saw it through: {0}")]
    Abandoned(String),
    /// Nothing that this worker writes counts any more.
    #[error("the job has been taken back, or given to another worker")]
    Superseded,
    #[error("cannot use {}: {error}", .path.display())]
    Folder {
        path: PathBuf,
        error: Arc<io::Error>,
    },
}

impl RemoteError {
    pub(super) fn folder(path: impl Into<PathBuf>) -> impl FnOnce(io::Error) -> Self {
        |error| Self::Folder {
            path: path.into(),
            error: error.into(),
        }
    }
}
