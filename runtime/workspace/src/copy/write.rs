//! Writes stored versions into a copy. Nobody else writes there meanwhile, so this takes no care of that.

use crate::{
    Result, WorkspaceError,
    apply::{make_folder, open_folder, parent_and_name, remove_empty_folders},
    objects::Objects,
    scan::{FileTime, Stat},
};
use rayon::prelude::*;
use rustix::fs::{AtFlags, Mode, OFlags, Timespec, Timestamps};
use std::{
    ffi::OsStr,
    fs::{self, File},
    io::{self, Write},
    os::{
        fd::{AsFd, AsRawFd, OwnedFd},
        unix::{ffi::OsStrExt, fs::MetadataExt},
    },
    path::{Path, PathBuf},
};
use troupe_core::event::{RelPath, Version};
use troupe_sandbox::remove_tree;

/// What one path is to hold.
pub struct Wanted<'a> {
    pub path: &'a RelPath,
    pub version: Option<Version>,
    /// Builds go by this. `None` means now.
    pub modified: Option<FileTime>,
}

/// Brings these paths below `root` to what is wanted of them.
pub fn write_all(root: &Path, objects: &Objects, wanted: &[Wanted<'_>]) -> Result<()> {
    let top = OwnedFd::from(File::open(root)?);
    let failed = |path: &RelPath, error: io::Error| WorkspaceError::CannotCopy {
        folder: path.as_path().into(),
        error: error.into(),
    };
    // Deletions come first: a folder may be giving way to a file of its name.
    for file in wanted.iter().filter(|file| file.version.is_none()) {
        delete(&top, file.path.as_path()).map_err(|error| failed(file.path, error))?;
    }
    let writes: Vec<&Wanted<'_>> = wanted
        .iter()
        .filter(|file| file.version.is_some())
        .collect();
    let mut by_folder = Vec::new();
    for files in writes.chunk_by(|a, b| a.path.as_path().parent() == b.path.as_path().parent()) {
        let (parent, _) = parent_and_name(files[0].path.as_path())?;
        make_folder(&top, parent).map_err(|error| failed(files[0].path, error))?;
        by_folder.push((parent, files));
    }
    by_folder.into_par_iter().try_for_each(|(parent, files)| {
        let folder = open_folder(&top, parent)?;
        for file in files {
            let Some(version) = file.version else {
                continue;
            };
            let bytes = objects.get(version.content)?;
            let (_, name) = parent_and_name(file.path.as_path())?;
            write(&folder, name, version, &bytes, file.modified)
                .map_err(|error| failed(file.path, error))?;
        }
        Ok(())
    })
}

/// Gives the owner every right to the folders above `path`, which a member may have taken away.
pub fn open_up_folders(root: &Path, path: &Path) -> io::Result<()> {
    let mut folder = root.to_owned();
    for name in path.parent().into_iter().flatten() {
        folder.push(name);
        let metadata = fs::symlink_metadata(&folder).ok();
        let Some(metadata) = metadata.filter(fs::Metadata::is_dir) else {
            break;
        };
        rustix::fs::chmod(&folder, Mode::from(metadata.mode()) | Mode::RWXU)?;
    }
    Ok(())
}

/// Gives each file at or below `from` a second name at or below `to`.
pub fn link_files(from: &Path, to: &Path) -> io::Result<()> {
    let mut pending = vec![(from.to_owned(), to.to_owned())];
    while let Some((from, to)) = pending.pop() {
        let stat = Stat::of(&fs::symlink_metadata(&from)?);
        if stat.is_leaf() {
            fs::hard_link(from, to)?;
        } else if stat.is_dir() {
            rustix::fs::chmod(&from, Mode::from(stat.mode) | Mode::RWXU)?;
            fs::create_dir_all(&to)?;
            for entry in fs::read_dir(from)? {
                let entry = entry?;
                pending.push((entry.path(), to.join(entry.file_name())));
            }
        }
    }
    Ok(())
}

fn delete(top: &OwnedFd, path: &Path) -> io::Result<()> {
    let (parent, name) = parent_and_name(path)?;
    let Ok(folder) = open_folder(top, parent) else {
        return Ok(());
    };
    remove(&folder, name)?;
    remove_empty_folders(top, parent, &[]);
    Ok(())
}

fn remove(folder: &OwnedFd, name: &OsStr) -> io::Result<()> {
    remove_tree(&PathBuf::from(format!("/proc/self/fd/{}", folder.as_raw_fd())).join(name))
}

fn write(
    folder: &OwnedFd,
    name: &OsStr,
    version: Version,
    bytes: &[u8],
    modified: Option<FileTime>,
) -> io::Result<()> {
    let create = || -> io::Result<()> {
        if version.is_link() {
            return Ok(rustix::fs::symlinkat(
                OsStr::from_bytes(bytes),
                folder,
                name,
            )?);
        }
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let mut file = File::from(rustix::fs::openat(folder, name, flags, Mode::from(0o600))?);
        file.write_all(bytes)?;
        Ok(rustix::fs::fchmod(&file, Mode::from(version.mode))?)
    };
    match create() {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
            remove(folder, name)?;
            create()?;
        }
        created => created?,
    }
    match modified {
        Some(time) => set_modified(folder, name.as_ref(), time),
        None => Ok(()),
    }
}

/// Sets the time of a file, or of a link itself.
pub fn set_modified(
    folder: impl AsFd,
    path: &Path,
    (seconds, nanoseconds): FileTime,
) -> io::Result<()> {
    let time = Timespec {
        tv_sec: seconds,
        tv_nsec: nanoseconds.into(),
    };
    let times = Timestamps {
        last_access: time,
        last_modification: time,
    };
    Ok(rustix::fs::utimensat(
        folder,
        path,
        &times,
        AtFlags::SYMLINK_NOFOLLOW,
    )?)
}

/// The time now, by the coarse clock that gives the files in `folder` theirs.
pub fn file_time_now(folder: &Path) -> io::Result<FileTime> {
    let metadata = tempfile::tempfile_in(folder)?.metadata()?;
    Ok((metadata.ctime(), metadata.ctime_nsec() as u32))
}

/// Removes a large tree, on every core.
pub fn remove_in_parallel(path: &Path) -> io::Result<()> {
    let is_folder = fs::symlink_metadata(path).is_ok_and(|metadata| metadata.is_dir());
    if is_folder && let Ok(entries) = fs::read_dir(path) {
        let folders = entries
            .flatten()
            .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        let folders: Vec<PathBuf> = folders.map(|entry| entry.path()).collect();
        // What is left, as for want of a permission, goes with its parent.
        folders
            .par_iter()
            .for_each(|folder| drop(remove_in_parallel(folder)));
    }
    remove_tree(path)
}
