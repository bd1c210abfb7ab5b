//! A real copy of a workspace, for where no overlay can be mounted.

use crate::{Result, Workspace, WorkspaceError, git::Repository};
use bstr::ByteSlice;
use rayon::prelude::*;
use std::{
    fs,
    io::{self, ErrorKind},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};
use troupe_task::OrTrace;

/// A file of a Python environment that is this large is not searched for paths.
const MAX_SCRIPT_BYTES: u64 = 100_000;

/// Copies the whole repository, so that git works in it, and says where the workspace is in the copy.
pub fn copy_workspace(workspace: &Workspace, to: &Path) -> Result<PathBuf> {
    let repository = Repository::discover_readable(&workspace.root);
    let from = repository
        .as_ref()
        .map_or(workspace.root.as_path(), Repository::top);
    let copier = Copier {
        from,
        to,
        hidden: &workspace.hidden,
    };
    copier
        .copy_folder(from, to, false)
        .map_err(|error| WorkspaceError::CannotCopy {
            folder: from.into(),
            error: error.into(),
        })?;
    let inside = workspace.root.strip_prefix(from).unwrap_or(Path::new(""));
    Ok(to.join(inside).components().collect())
}

struct Copier<'a> {
    from: &'a Path,
    to: &'a Path,
    hidden: &'a [PathBuf],
}

impl Copier<'_> {
    /// Copies a folder's entries in parallel, leaving out any that vanished or may not be read.
    fn copy_folder(&self, from: &Path, to: &Path, in_venv: bool) -> io::Result<()> {
        fs::create_dir_all(to)?;
        let entries: Vec<fs::DirEntry> = fs::read_dir(from)?
            .flatten()
            .filter(|entry| !self.hidden.contains(&entry.path()))
            .collect();
        let in_venv = in_venv
            || entries
                .iter()
                .any(|entry| entry.file_name() == "pyvenv.cfg");
        entries.into_par_iter().try_for_each(|entry| {
            let copied = self.copy_entry(&entry, from, to, in_venv);
            if copied.as_ref().is_err_and(is_out_of_reach) {
                copied.or_trace("copying a file of the workspace");
                return Ok(());
            }
            copied
        })
    }

    /// Copies one entry of the folder `from` into `to`. `fs::copy` shares blocks where the file
    /// system has reflinks. Times are kept, so that builds stay warm.
    fn copy_entry(
        &self,
        entry: &fs::DirEntry,
        from: &Path,
        to: &Path,
        in_venv: bool,
    ) -> io::Result<()> {
        let source = entry.path();
        let target = to.join(entry.file_name());
        let metadata = entry.metadata()?;
        if metadata.is_dir() {
            return self.copy_folder(&source, &target, in_venv);
        }
        if metadata.is_symlink() {
            return std::os::unix::fs::symlink(fs::read_link(&source)?, &target);
        }
        if !metadata.is_file() {
            return Ok(());
        }
        fs::copy(&source, &target)?;
        if in_venv
            && metadata.len() < MAX_SCRIPT_BYTES
            && (from.ends_with("bin") || from.ends_with("site-packages"))
        {
            self.relocate(&target)?;
        }
        fs::File::open(&target)?.set_modified(metadata.modified()?)
    }

    /// Points the paths in a text file at the copy. A Python environment names its own place, and
    /// the project's, in its scripts and editable installs.
    fn relocate(&self, file: &Path) -> io::Result<()> {
        let text = fs::read(file)?;
        let old = self.from.as_os_str().as_bytes();
        if !text.contains_str(old) || text.contains(&0) {
            return Ok(());
        }
        fs::write(file, text.replace(old, self.to.as_os_str().as_bytes()))
    }
}

fn is_out_of_reach(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::NotFound | ErrorKind::PermissionDenied
    )
}
