//! File access for the tools, under the same limits as the commands.
//!
//! A path is resolved link by link and judged, and then opened in a way that fails if any part of it has
//! become a link since, so a command in the background cannot swap one in.

use crate::{Layout, layout::PROTECTED};
use rustix::fs::{AtFlags, Mode, OFlags, RenameFlags, ResolveFlags};
use std::{
    ffi::OsStr,
    fs::{self, File},
    io::{self, Write},
    os::{fd::OwnedFd, unix::fs::MetadataExt},
    path::{Component, Path, PathBuf},
    sync::Arc,
};

const MAX_LINKS: usize = 40;

#[derive(Debug, thiserror::Error)]
pub enum FileError {
    #[error("{0} is hidden from tools: it holds credentials or troupe's own files")]
    Hidden(PathBuf),
    #[error("{0} does not exist")]
    Missing(PathBuf),
    #[error("{0} is not a regular file")]
    NotAFile(PathBuf),
    #[error("{0}: {1}")]
    Io(PathBuf, io::Error),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Standing {
    Workspace,
    /// The session's temporary folder.
    Temporary,
    /// A folder that the settings make writable.
    Granted,
    /// In `.git` or `.troupe`.
    Protected,
    Outside,
}

/// A path with no links in it, that is not hidden.
#[derive(Clone, Debug)]
pub struct Place {
    pub path: PathBuf,
    pub standing: Standing,
}

#[derive(Clone, Debug)]
pub struct Files {
    layout: Arc<Layout>,
    /// Where `/` is, when the session has mounts of its own.
    root: Option<PathBuf>,
    /// Landlock cannot guard the credentials in this workspace, so all of it is read-only.
    frozen: bool,
}

impl Files {
    pub(crate) fn new(layout: Arc<Layout>, root: Option<PathBuf>, frozen: bool) -> Self {
        Self {
            layout,
            root,
            frozen,
        }
    }

    pub fn workspace(&self) -> &Path {
        &self.layout.workspace
    }

    /// The name under which this process reaches a path.
    pub fn reach(&self, path: &Path) -> PathBuf {
        self.root.as_ref().map_or_else(
            || path.to_owned(),
            |root| root.join(path.strip_prefix("/").unwrap_or(path)),
        )
    }

    /// The inverse of [`Self::reach`].
    pub fn named(&self, reached: &Path) -> PathBuf {
        self.root
            .as_ref()
            .and_then(|root| reached.strip_prefix(root).ok())
            .map_or_else(|| reached.to_owned(), |rest| Path::new("/").join(rest))
    }

    /// A path as the model should write it.
    pub fn shown(&self, path: &Path) -> String {
        path.strip_prefix(self.workspace())
            .ok()
            .filter(|rest| !rest.as_os_str().is_empty())
            .unwrap_or(path)
            .display()
            .to_string()
    }

    pub fn hides(&self, path: &Path) -> bool {
        // /proc shows troupe's own environment, keys included.
        self.layout.hides(path)
            || ["/proc", "/sys", "/dev"]
                .iter()
                .any(|top| path.starts_with(top) && !path.starts_with(self.workspace()))
    }

    /// Where `typed` leads. What is not there yet is taken as written.
    pub fn locate(&self, typed: &str, to_write: bool) -> Result<Place, FileError> {
        let home = typed
            .strip_prefix("~/")
            .zip(self.layout.home.as_ref())
            .map(|(rest, home)| home.join(rest));
        let mut start = home.unwrap_or_else(|| self.workspace().join(typed));
        let project = self
            .workspace()
            .ancestors()
            .find(|folder| folder.parent() == Some(Path::new("/tmp")));
        // Commands have a /tmp of their own. The host's can still be read.
        if let Ok(rest) = start.strip_prefix("/tmp")
            && !start.starts_with(project.unwrap_or(self.workspace()))
            && !start.starts_with(self.layout.tmp())
            && (self.layout.tmp().join(rest).exists() || to_write && !start.exists())
        {
            start = self.layout.tmp().join(rest);
        }
        let path = self.resolve(&start)?;
        let protected = |rest: &Path| {
            rest.iter()
                .any(|part| PROTECTED.iter().any(|name| part.eq_ignore_ascii_case(name)))
        };
        let is_git = || {
            self.layout
                .repository()
                .iter()
                .skip(1)
                .any(|git| path.starts_with(git))
        };
        let standing = match path.strip_prefix(self.workspace()) {
            _ if path.starts_with(self.layout.tmp()) => Standing::Temporary,
            _ if self
                .layout
                .readable
                .iter()
                .any(|folder| path.starts_with(folder)) =>
            {
                Standing::Protected
            }
            Ok(rest) if protected(rest) => Standing::Protected,
            _ if to_write && is_git() => Standing::Protected,
            Ok(_) if self.frozen => Standing::Outside,
            Ok(_) => Standing::Workspace,
            Err(_) if protected(&path) => Standing::Protected,
            Err(_)
                if self
                    .layout
                    .writable
                    .iter()
                    .any(|folder| path.starts_with(folder)) =>
            {
                Standing::Granted
            }
            Err(_) => Standing::Outside,
        };
        Ok(Place { path, standing })
    }

    fn resolve(&self, start: &Path) -> Result<PathBuf, FileError> {
        let parts = |path: &Path| {
            path.components()
                .rev()
                .map(|part| PathBuf::from(part.as_os_str()))
                .collect::<Vec<_>>()
        };
        let (mut resolved, mut pending, mut links) = (PathBuf::from("/"), parts(start), 0);
        while let Some(part) = pending.pop() {
            match part.components().next() {
                Some(Component::ParentDir) => _ = resolved.pop(),
                Some(Component::Normal(name)) => {
                    match fs::read_link(self.reach(&resolved.join(name))) {
                        Ok(_) if links == MAX_LINKS => {
                            return Err(FileError::Io(
                                start.into(),
                                rustix::io::Errno::LOOP.into(),
                            ));
                        }
                        Ok(_) if self.hides(&resolved.join(name)) => {
                            return Err(FileError::Hidden(start.into()));
                        }
                        Ok(target) => {
                            links += 1;
                            pending.extend(parts(&target));
                        }
                        Err(_) => resolved.push(name),
                    }
                }
                Some(Component::RootDir) => resolved = "/".into(),
                _ => {}
            }
        }
        if self.hides(&resolved) {
            Err(FileError::Hidden(start.into()))
        } else {
            Ok(resolved)
        }
    }

    fn open_exactly(&self, path: &Path, flags: OFlags) -> io::Result<OwnedFd> {
        let root = rustix::fs::open(
            self.reach(Path::new("/")),
            OFlags::PATH | OFlags::CLOEXEC,
            Mode::empty(),
        )?;
        Ok(rustix::fs::openat2(
            root,
            path,
            flags | OFlags::CLOEXEC,
            Mode::empty(),
            ResolveFlags::IN_ROOT | ResolveFlags::NO_SYMLINKS,
        )?)
    }

    fn failure(&self, path: &Path) -> impl Fn(io::Error) -> FileError {
        let shown = PathBuf::from(self.shown(path));
        move |error| match error.kind() {
            io::ErrorKind::NotFound => FileError::Missing(shown.clone()),
            _ => FileError::Io(shown.clone(), error),
        }
    }

    /// Opens a regular file, and never waits on a pipe.
    pub fn open(&self, path: &Path) -> Result<File, FileError> {
        let file = File::from(
            self.open_exactly(path, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY)
                .map_err(self.failure(path))?,
        );
        if file.metadata().map_err(self.failure(path))?.is_file() {
            Ok(file)
        } else {
            Err(FileError::NotAFile(self.shown(path).into()))
        }
    }

    /// Replaces a file whole, keeping the mode and owner of `old`. With no `old`, it fails if a file has appeared.
    pub fn write(
        &self,
        place: &Place,
        bytes: &[u8],
        old: Option<&fs::Metadata>,
    ) -> Result<(), FileError> {
        let (Some(parent), Some(name)) = (place.path.parent(), place.path.file_name()) else {
            return Err(FileError::NotAFile(place.path.clone()));
        };
        let kept = old.map(|old| (old.mode() & 0o7777, Some((old.uid(), old.gid()))));
        self.make_folder(parent)
            .and_then(|folder| replace(&folder, name, bytes, kept, old.is_some()))
            .map_err(self.failure(&place.path))
    }

    pub fn remove(&self, place: &Place) -> Result<(), FileError> {
        let (Some(parent), Some(name)) = (place.path.parent(), place.path.file_name()) else {
            return Err(FileError::NotAFile(place.path.clone()));
        };
        let unlink = |folder: OwnedFd| {
            rustix::fs::unlinkat(&folder, name, AtFlags::empty())?;
            Ok(rustix::fs::fsync(folder)?)
        };
        self.open_exactly(parent, OFlags::RDONLY | OFlags::DIRECTORY)
            .and_then(unlink)
            .map_err(self.failure(&place.path))
    }

    fn make_folder(&self, path: &Path) -> io::Result<OwnedFd> {
        match (
            self.open_exactly(path, OFlags::RDONLY | OFlags::DIRECTORY),
            path.parent().zip(path.file_name()),
        ) {
            (Err(error), Some((parent, name))) if error.kind() == io::ErrorKind::NotFound => {
                rustix::fs::mkdirat(self.make_folder(parent)?, name, Mode::from(0o777))?;
                self.open_exactly(path, OFlags::RDONLY | OFlags::DIRECTORY)
            }
            (opened, _) => opened,
        }
    }
}

/// Puts `bytes` at `name` in one step, with a mode and perhaps an owner, so that a file is wholly old or wholly new.
pub fn replace(
    folder: &OwnedFd,
    name: &OsStr,
    bytes: &[u8],
    mode: Option<(u32, Option<(u32, u32)>)>,
    overwrite: bool,
) -> io::Result<()> {
    let draft = format!(".troupe-{:016x}", fastrand::u64(..));
    let (flags, at_first) = (
        OFlags::WRONLY | OFlags::CLOEXEC,
        Mode::from(if mode.is_some() { 0o600 } else { 0o666 }),
    );
    // With no name until it is whole, a kill leaves nothing behind. Not every file system can do that.
    let nameless = rustix::fs::openat(folder, ".", flags | OFlags::TMPFILE, at_first).ok();
    let needs_name = nameless.is_some();
    let mut file = File::from(nameless.map_or_else(
        || {
            rustix::fs::openat(
                folder,
                &draft,
                flags | OFlags::CREATE | OFlags::EXCL,
                at_first,
            )
        },
        Ok,
    )?);
    let mut publish = || {
        file.write_all(bytes)?;
        if let Some((mode, owner)) = mode {
            owner.iter().for_each(|(user, group)| {
                _ = std::os::unix::fs::fchown(&file, Some(*user), Some(*group))
            });
            rustix::fs::fchmod(&file, Mode::from(mode))?;
        }
        file.sync_data()?;
        if needs_name {
            let own = format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&file));
            rustix::fs::linkat(
                rustix::fs::CWD,
                own,
                folder,
                &draft,
                AtFlags::SYMLINK_FOLLOW,
            )?;
        }
        match rustix::fs::renameat_with(
            folder,
            &draft,
            folder,
            name,
            if overwrite {
                RenameFlags::empty()
            } else {
                RenameFlags::NOREPLACE
            },
        ) {
            Err(rustix::io::Errno::INVAL) => rustix::fs::renameat(folder, &draft, folder, name)?,
            renamed => renamed?,
        }
        Ok(rustix::fs::fsync(folder)?)
    };
    publish().inspect_err(|_| _ = rustix::fs::unlinkat(folder, &draft, AtFlags::empty()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::os::unix::fs::symlink;

    #[test]
    fn a_typed_path_leads_where_the_kernel_would_take_it_and_never_to_what_is_hidden() {
        let scratch = tempfile::tempdir_in("/var/tmp").unwrap();
        let root = scratch.path().canonicalize().unwrap();
        ["work/a/b", "keys/k"]
            .iter()
            .for_each(|folder| fs::create_dir_all(root.join(folder)).unwrap());
        for (link, target) in [
            ("work/out", "../keys"),
            ("work/a/up", ".."),
            ("work/loop", "loop"),
        ] {
            symlink(target, root.join(link)).unwrap();
        }
        let layout = Layout {
            workspace: root.join("work"),
            hidden: vec![root.join("keys")],
            ..Layout::default()
        };
        let files = Files::new(Arc::new(layout), None, false);
        for typed in troupe_mangle::mangled(
            &[
                "a/b/../up/a",
                "a/up/out/k",
                "./../keys/k",
                "loop/a",
                "a//b/.",
            ],
            3000,
        ) {
            let (located, real) = (
                files.locate(&typed, false),
                root.join("work").join(&typed).canonicalize(),
            );
            match (located.map(|place| place.path), real) {
                (Ok(path), Ok(real)) => assert!(
                    path == real && !real.starts_with(root.join("keys")),
                    "{typed:?}"
                ),
                (Ok(path), Err(_)) => assert!(!path.starts_with(root.join("keys")), "{typed:?}"),
                (Err(_), Ok(real)) => assert!(files.hides(&real), "{typed:?}"),
                (Err(_), Err(_)) => {}
            }
        }
    }
}
