//! The limit on open files. Each member of a team holds several, and the usual soft limit is 1,024.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use std::sync::OnceLock;
use troupe_task::OrTrace;

static ORIGINAL: OnceLock<Option<u64>> = OnceLock::new();

/// Raises this process's soft limit to its hard one. Commands keep the limit that it started with.
pub fn raise_open_file_limit() {
    ORIGINAL.get_or_init(|| {
        let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
        set(maximum).or_trace("raising the limit on open files");
        current
    });
}

/// The soft limit that this process started with, if it has been raised.
pub(crate) fn original() -> Option<u64> {
    ORIGINAL.get().copied().flatten()
}

/// Sets the soft limit. It only makes system calls.
pub(crate) fn set(current: Option<u64>) -> rustix::io::Result<()> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current, maximum })
}
