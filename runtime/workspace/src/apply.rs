//! Writes stored versions into a tree: for an undo, a landing, or a private copy.
//!
//! Doing it twice is the same as doing it once, which is how all three survive a kill.

use crate::{Result, WorkspaceError, objects::Objects, scan::stat_below};
use rustix::fs::{AtFlags, Mode, OFlags, ResolveFlags};
use std::{
    ffi::OsStr,
    fs::{self, File},
    io::{self, Read},
    os::{
        fd::OwnedFd,
        unix::{
            ffi::{OsStrExt, OsStringExt},
            fs::MetadataExt,
        },
    },
    path::Path,
};
use troupe_core::event::{Change, Digest, RelPath, Version};

/// The mode and content of a file or link. `None` for anything else.
pub fn read(path: &Path, limit: u64) -> io::Result<Option<(u32, Vec<u8>)>> {
    let file = match rustix::fs::open(
        path,
        OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC,
        Mode::empty(),
    ) {
        Err(rustix::io::Errno::LOOP) => {
            return Ok(Some((
                Version::LINK,
                fs::read_link(path)?.into_os_string().into_vec(),
            )));
        }
        opened => File::from(opened?),
    };
    let (metadata, mut bytes) = (file.metadata()?, Vec::new());
    if !metadata.is_file() {
        return Ok(None);
    }
    if metadata.len() > limit
        || file.take(limit.saturating_add(1)).read_to_end(&mut bytes)? as u64 > limit
    {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    Ok(Some((metadata.mode() & 0o777, bytes)))
}

fn holds(root: &Path, path: &RelPath, version: Option<Version>) -> bool {
    let stat = stat_below(root, path.as_path()).filter(|stat| !stat.is_dir());
    match (stat, version) {
        (Some(_), Some(version)) => {
            let read = read(&root.join(path.as_path()), 1 << 30).ok().flatten();
            read.is_some_and(|(mode, bytes)| {
                Version {
                    content: Digest::of(&bytes),
                    mode,
                } == version
            })
        }
        (stat, version) => stat.is_none() && version.is_none(),
    }
}

pub fn is_ready(root: &Path, change: &Change) -> bool {
    holds(root, &change.path, change.before) || holds(root, &change.path, change.after)
}

pub fn has_content(objects: &Objects, changes: &[Change]) -> Result<()> {
    changes
        .iter()
        .filter_map(|change| change.after)
        .try_for_each(|version| objects.get(version.content).map(drop))
}

/// Nothing is touched unless all the content is there. A folder goes with its last file, unless it is `lasting`.
pub fn apply(
    root: &Path,
    objects: &Objects,
    changes: &[Change],
    lasting: &[RelPath],
) -> Result<Vec<RelPath>> {
    has_content(objects, changes)?;
    let top = OwnedFd::from(File::open(root)?);
    let mut left = Vec::new();
    // Deletions come first: a folder may be giving way to a file of its name.
    let (deletions, writes): (Vec<&Change>, Vec<&Change>) =
        changes.iter().partition(|change| change.after.is_none());
    for change in deletions
        .into_iter()
        .chain(writes)
        .filter(|change| !holds(root, &change.path, change.after))
    {
        let content = change
            .after
            .map(|version| objects.get(version.content).map(|bytes| (version, bytes)))
            .transpose()?;
        let made = match holds(root, &change.path, change.before) {
            true => write(&top, change.path.as_path(), content, lasting),
            false => Err(io::ErrorKind::AlreadyExists.into()),
        };
        use io::ErrorKind::{AlreadyExists, DirectoryNotEmpty, IsADirectory, NotADirectory};
        match made {
            Ok(()) => {}
            Err(error)
                if matches!(
                    error.kind(),
                    AlreadyExists | IsADirectory | NotADirectory | DirectoryNotEmpty
                ) =>
            {
                left.push(change.path.clone())
            }
            Err(error) => return Err(WorkspaceError(format!("{}: {error}", change.path))),
        }
    }
    Ok(left)
}

/// Never through a link, which could lead out of the tree.
fn folder(top: &OwnedFd, path: &Path, make: bool) -> io::Result<OwnedFd> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let open = || {
        rustix::fs::openat2(
            top,
            Path::new(".").join(path),
            flags,
            Mode::empty(),
            ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS,
        )
    };
    match (open(), path.parent().zip(path.file_name())) {
        (Err(rustix::io::Errno::NOENT), Some((parent, name))) if make => {
            rustix::fs::mkdirat(folder(top, parent, true)?, name, Mode::from(0o777))?;
            Ok(open()?)
        }
        (Err(rustix::io::Errno::LOOP), _) => Err(io::ErrorKind::NotADirectory.into()),
        (opened, _) => Ok(opened?),
    }
}

fn write(
    top: &OwnedFd,
    path: &Path,
    content: Option<(Version, Vec<u8>)>,
    lasting: &[RelPath],
) -> io::Result<()> {
    let (parent, name) = path
        .parent()
        .zip(path.file_name())
        .ok_or(io::ErrorKind::InvalidInput)?;
    let inside = folder(top, parent, content.is_some())?;
    let Some((version, bytes)) = content else {
        rustix::fs::unlinkat(&inside, name, AtFlags::empty())?;
        parent
            .ancestors()
            .take_while(|emptied| !lasting.iter().any(|folder| folder.as_path() == *emptied))
            .take_while(|emptied| rustix::fs::unlinkat(top, *emptied, AtFlags::REMOVEDIR).is_ok())
            .count();
        return Ok(());
    };
    rustix::fs::unlinkat(&inside, name, AtFlags::REMOVEDIR).ok();
    if version.is_link() {
        let draft = format!(".troupe-{:016x}", fastrand::u64(..));
        rustix::fs::symlinkat(OsStr::from_bytes(&bytes), &inside, &draft)?;
        return Ok(rustix::fs::renameat(&inside, &draft, &inside, name)
            .inspect_err(|_| _ = rustix::fs::unlinkat(&inside, &draft, AtFlags::empty()))?);
    }
    let owner = rustix::fs::statat(&inside, name, AtFlags::SYMLINK_NOFOLLOW)
        .ok()
        .map(|old| (old.st_uid, old.st_gid));
    troupe_sandbox::replace(&inside, name, &bytes, Some((version.mode, owner)), true)
}
