//! A real copy of a workspace, for where no overlay can be mounted.

use crate::{Result, Workspace, WorkspaceError, git::Repository};
use bstr::ByteSlice;
use rayon::prelude::*;
use std::{
    fs, io,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

/// Copies the whole repository, so that git works in it, and says where the workspace is in the copy.
pub fn copy_workspace(workspace: &Workspace, to: &Path) -> Result<PathBuf> {
    let repository = Repository::discover(&workspace.root).and_then(Result::ok);
    let from = repository
        .as_ref()
        .map_or(workspace.root.as_path(), Repository::top);
    let copier = Copier {
        from,
        to,
        hidden: &workspace.hidden,
    };
    copier
        .folder(from, to, false)
        .map_err(|error| WorkspaceError(format!("cannot copy {}: {error}", from.display())))?;
    Ok(to
        .join(workspace.root.strip_prefix(from).unwrap_or(Path::new("")))
        .components()
        .collect())
}

struct Copier<'a> {
    from: &'a Path,
    to: &'a Path,
    hidden: &'a [PathBuf],
}

impl Copier<'_> {
    /// `fs::copy` shares blocks where the file system has reflinks. Times are kept, so that builds stay warm.
    fn folder(&self, from: &Path, to: &Path, in_venv: bool) -> io::Result<()> {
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
            let (source, target) = (entry.path(), to.join(entry.file_name()));
            let copied = entry
                .metadata()
                .and_then(|metadata| match metadata.file_type() {
                    kind if kind.is_dir() => self.folder(&source, &target, in_venv),
                    kind if kind.is_symlink() => {
                        std::os::unix::fs::symlink(fs::read_link(&source)?, &target)
                    }
                    kind if kind.is_file() => {
                        fs::copy(&source, &target)?;
                        if in_venv
                            && metadata.len() < 100_000
                            && (from.ends_with("bin") || from.ends_with("site-packages"))
                        {
                            self.relocate(&target)?;
                        }
                        fs::File::open(&target)?.set_modified(metadata.modified()?)
                    }
                    _ => Ok(()),
                });
            copied.or_else(|error| {
                if matches!(
                    error.kind(),
                    io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied
                ) {
                    Ok(())
                } else {
                    Err(error)
                }
            })
        })
    }

    /// A Python environment names its own place, and the project's, in its scripts and editable installs.
    fn relocate(&self, file: &Path) -> io::Result<()> {
        let (text, old) = (fs::read(file)?, self.from.as_os_str().as_bytes());
        if text.contains_str(old) && !text.contains(&0) {
            fs::write(file, text.replace(old, self.to.as_os_str().as_bytes()))
        } else {
            Ok(())
        }
    }
}
