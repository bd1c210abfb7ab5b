//! The crate's error.

use std::{io, path::PathBuf, sync::Arc};
use troupe_sandbox::SandboxError;
use troupe_task::TaskError;

const SCAN_ADVICE: &str = "start troupe in a smaller folder, or list the bulk in .gitignore";

pub type Result<T> = std::result::Result<T, WorkspaceError>;

/// Why the workspace could not be read, stored or changed.
///
/// Each message includes its cause, so no variant gives that cause as a `source` too.
#[derive(Clone, Debug, thiserror::Error)]
pub enum WorkspaceError {
    #[error("there is no turn {turn}; the last is {last}")]
    NoSuchTurn { turn: u32, last: u32 },
    #[error("the run has no task `{task}`; {advice}")]
    NoSuchTask { task: String, advice: String },
    #[error(
        "the work of task `{0}` is not in your files, so there is nothing to take back; `troupe apply` merges it in"
    )]
    NotLanded(String),
    #[error("task `{0}` is still to finish; `troupe resume` carries the team on")]
    TaskUnfinished(String),
    #[error("the work of task `{task}` is kept only as a patch; use `git apply {}`", .patch.display())]
    OnlyPatch { task: String, patch: PathBuf },
    #[error(
        "task `{task}` cannot be taken back alone, since the same lines of {paths} have changed since. Nothing was changed; undo the later work first"
    )]
    Entangled { task: String, paths: String },
    #[error(transparent)]
    Branch(#[from] crate::git::BranchError),
    /// `reason` is as the log recorded it.
    #[error("turn {turn} has no snapshot: {reason}")]
    NoSnapshot { turn: u32, reason: String },
    #[error(
        "the folder holds over {limit} files (`snapshots.max_files`); {}",
        SCAN_ADVICE
    )]
    TooManyFiles { limit: usize },
    #[error("listing the folder took over {seconds} s; {}", SCAN_ADVICE)]
    ScanTimedOut { seconds: u64 },
    #[error("{} is in format {format}, from a newer troupe; upgrade to use it", .folder.display())]
    NewerStore { folder: PathBuf, format: String },
    #[error("{} was made by a newer troupe; upgrade to resume it", .folder.display())]
    NewerCopy { folder: PathBuf },
    #[error("`{glob}` is not a glob: {cause}")]
    BadGlob { glob: String, cause: String },
    /// Stored content no longer has the hash that names it.
    #[error("the stored copy {} is damaged", .path.display())]
    ContentDamaged { path: PathBuf },
    #[error("the stored copy is gone: snapshots are kept for `snapshots.keep_days`")]
    ContentGone,
    #[error("another machine sent the file {0:?}, which no project can hold")]
    ForeignPath(String),
    /// A snapshot's list of files could not be encoded or decoded.
    #[error("a snapshot cannot be read or written: {0}")]
    Manifest(postcard::Error),
    #[error("cannot store a snapshot: {0}")]
    CannotStore(Arc<io::Error>),
    #[error("cannot copy {}: {error}", .folder.display())]
    CannotCopy {
        folder: PathBuf,
        error: Arc<io::Error>,
    },
    /// A folder could not be listed, or a file could not be read or written.
    #[error("{}: {error}", .path.display())]
    Inaccessible {
        path: PathBuf,
        error: Arc<io::Error>,
    },
    #[error(
        "{cause}. Part of the landing is in your files; `troupe resume` finishes it or takes it back"
    )]
    HalfLanded { cause: Box<WorkspaceError> },
    #[error("git: repositories that use {format} cannot be read; snapshots and undo still work")]
    UnsupportedRepository { format: &'static str },
    /// What gix reported.
    #[error("git: {0}")]
    Git(String),
    #[error("{0}")]
    Io(Arc<io::Error>),
    #[error(transparent)]
    Sandbox(#[from] SandboxError),
    #[error(transparent)]
    Task(#[from] TaskError),
}

impl WorkspaceError {
    pub(crate) fn is_permission_denied(&self) -> bool {
        match self {
            Self::CannotCopy { error, .. } | Self::Io(error) => {
                error.kind() == io::ErrorKind::PermissionDenied
            }
            _ => false,
        }
    }
}

impl From<io::Error> for WorkspaceError {
    fn from(error: io::Error) -> Self {
        Self::Io(Arc::new(error))
    }
}
