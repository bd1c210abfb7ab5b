//! Confined processes and file access.
//!
//! Commands are started by a helper: `troupe-sandbox`, or this same program run again (see [`run_helper_if_asked`]).
//! It lives as long as its session, so a command costs a fork and not a new sandbox, and when troupe dies,
//! however it dies, the helper ends all that it started.

#[cfg(not(target_os = "linux"))]
compile_error!(
    "troupe confines commands with Linux namespaces or Landlock, and does not run them unconfined elsewhere"
);

mod backend;
mod bubblewrap;
mod caches;
mod command;
mod confine;
mod environment;
mod files;
mod git_config;
mod guard;
mod helper;
mod helper_program;
mod intercept;
mod layout;
mod loopback;
mod mount;
mod network;
mod open_files;
mod processes;
mod protection;
mod quota;
mod runner;
mod sandbox;
mod seal;
mod stand_ins;
mod survey;
mod toolchains;

pub use backend::{Backend, Backends};
pub use files::{FileError, Files, LastFolder, PathArea, ResolvedPath, replace_file};
pub use guard::Audit;
pub use helper::{own_program, run_helper_if_asked};
pub use helper_program::HELPER_VERSION;
pub use layout::{Layout, Rights, credential_paths, project_top, repository_top};
pub use loopback::EarlyLoopback;
pub use mount::Mount;
pub use open_files::raise_open_file_limit;
pub use quota::{Exceeded, Quota, default_memory_mb};
pub use runner::{Exit, Process};
pub use sandbox::{Launch, Sandbox};
pub use seal::seal;
pub use survey::{Survey, ignore_rules};
pub use toolchains::Toolchains;
pub use troupe_proxy::{HostGate, Target, fault_of as fault_of_host};

use std::{
    fs, io,
    os::unix::fs::{DirBuilderExt, PermissionsExt},
    path::Path,
};

/// Why a command could not be started.
#[derive(Clone, Debug, thiserror::Error)]
pub enum SandboxError {
    #[error(
        "no sandbox works here, and troupe does not run commands unconfined ({0}). Install bubblewrap and allow \
         user namespaces, or use a kernel with Landlock (6.2 or later), or accept the risk with \
         `--sandbox danger-full-access`"
    )]
    Unavailable(String),
    #[error("the sandbox could not start the command: {0}")]
    Launch(String),
}

impl From<io::Error> for SandboxError {
    fn from(error: io::Error) -> Self {
        Self::Launch(error.to_string())
    }
}

/// Removes a tree, also where a command or an overlay left a folder without permissions.
pub fn remove_tree(path: &Path) -> io::Result<()> {
    match fs::symlink_metadata(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Ok(metadata) if metadata.is_dir() => remove_folder(path),
        _ => fs::remove_file(path),
    }
}

fn remove_folder(path: &Path) -> io::Result<()> {
    if fs::remove_dir_all(path).is_ok() {
        return Ok(());
    }
    fs::set_permissions(path, fs::Permissions::from_mode(0o700))?;
    for entry in fs::read_dir(path)? {
        remove_tree(&entry?.path())?;
    }
    fs::remove_dir(path)
}

/// Makes a folder, and any above it, that only its owner can enter.
pub fn private_dir(path: &Path) -> io::Result<()> {
    fs::DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(path)
}
