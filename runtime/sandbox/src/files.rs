//! File access for the tools, under the same limits as the commands.
//!
//! A path is resolved link by link and judged, and then opened in a way that fails if any part of it has
//! become a link since, so a command in the background cannot swap one in.

use crate::{Layout, protection::PROTECTED};
use rustix::fs::{AtFlags, Mode, OFlags, RenameFlags, ResolveFlags};
use std::{
    ffi::OsStr,
    fs::{self, File},
    io::{self, Write},
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::fs::MetadataExt,
    },
    path::{Component, Path, PathBuf},
    sync::Arc,
};
use troupe_task::OrTrace;

const MAX_LINKS: usize = 40;
const TO_READ: OFlags = OFlags::RDONLY.union(OFlags::NONBLOCK).union(OFlags::NOCTTY);

/// Why a tool cannot have a file.
#[derive(Debug, thiserror::Error)]
pub enum FileError {
    #[error("{0} is hidden from tools: it holds credentials or troupe's own files")]
    Hidden(PathBuf),
    #[error("{0} is among the user's own files, outside the project; read_file asks them for it")]
    Private(PathBuf),
    #[error("{0} does not exist")]
    Missing(PathBuf),
    #[error("{0} is not a regular file")]
    NotAFile(PathBuf),
    #[error("{0}: {1}")]
    Io(PathBuf, io::Error),
}

/// Which area a path lies in, which decides whether a tool may write there.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PathArea {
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
pub struct ResolvedPath {
    pub path: PathBuf,
    pub area: PathArea,
}

/// What [`Files::open_next`] keeps open from one file to the next.
#[derive(Debug, Default)]
pub struct LastFolder(Option<(PathBuf, OwnedFd)>);

/// The file system as a session's tools see it.
#[derive(Clone, Debug)]
pub struct Files {
    layout: Arc<Layout>,
    /// Where `/` is, when the session has mounts of its own.
    root: Option<PathBuf>,
    /// Landlock cannot guard the credentials in this workspace, so all of it is read-only.
    read_only: bool,
    /// What the person has allowed of their private folders.
    opened: Vec<PathBuf>,
}

impl Files {
    pub(crate) fn new(layout: Arc<Layout>, root: Option<PathBuf>, read_only: bool) -> Self {
        Self {
            layout,
            root,
            read_only,
            opened: Vec::new(),
        }
    }

    /// The same files, with these paths open although they are private. What is hidden stays so.
    #[must_use]
    pub fn opening(&self, paths: &[PathBuf]) -> Self {
        let mut files = self.clone();
        files.opened.extend_from_slice(paths);
        files
    }

    /// The same files, as commands see them: with nothing opened.
    #[must_use]
    pub fn closed(&self) -> Self {
        Self {
            opened: Vec::new(),
            ..self.clone()
        }
    }

    fn is_private(&self, path: &Path) -> bool {
        self.layout.is_private(path) && !self.opened.iter().any(|open| path.starts_with(open))
    }

    pub fn workspace(&self) -> &Path {
        &self.layout.workspace
    }

    pub fn home(&self) -> Option<&Path> {
        self.layout.home.as_deref()
    }

    /// The name under which this process reaches a path.
    pub fn reach(&self, path: &Path) -> PathBuf {
        match &self.root {
            Some(root) => root.join(path.strip_prefix("/").unwrap_or(path)),
            None => path.to_owned(),
        }
    }

    /// The inverse of [`Self::reach`].
    pub fn named(&self, reached: &Path) -> PathBuf {
        if let Some(root) = &self.root
            && let Ok(rest) = reached.strip_prefix(root)
        {
            return Path::new("/").join(rest);
        }
        reached.to_owned()
    }

    /// A path as the model should write it.
    pub fn shown(&self, path: &Path) -> String {
        match path.strip_prefix(self.workspace()) {
            Ok(rest) if !rest.as_os_str().is_empty() => rest.display().to_string(),
            _ => path.display().to_string(),
        }
    }

    /// Whether a path, free of links, is out of the tools' reach.
    pub fn hides(&self, path: &Path) -> bool {
        self.is_hidden(path) || self.is_private(path)
    }

    /// Whether [`Self::hides`] can hold for anything below a folder. A walk that knows it cannot need not ask.
    pub fn may_hide_below(&self, folder: &Path) -> bool {
        let mut hidden = self.layout.hidden.iter();
        !folder.starts_with(self.workspace())
            || self.hides(folder)
            || hidden.any(|hidden| hidden.starts_with(folder))
    }

    fn is_hidden(&self, path: &Path) -> bool {
        // /proc shows troupe's own environment, keys included.
        self.layout.hides(path)
            || ["/proc", "/sys", "/dev"]
                .iter()
                .any(|top| path.starts_with(top) && !path.starts_with(self.workspace()))
    }

    /// Where `typed` leads. What is not there yet is taken as written.
    pub fn locate(&self, typed: &str, to_write: bool) -> Result<ResolvedPath, FileError> {
        let start = self.absolute(typed, to_write);
        let path = self.resolve(&start)?;
        // Writing a new file shows nothing, and needs leave of its own.
        if self.is_private(&path) && (!to_write || self.reach(&path).exists()) {
            return Err(FileError::Private(path));
        }
        let area = self.area(&path, to_write);
        Ok(ResolvedPath { path, area })
    }

    /// `typed` from the root, with its links still in it.
    fn absolute(&self, typed: &str, to_write: bool) -> PathBuf {
        let start = if let Some(rest) = typed.strip_prefix("~/")
            && let Some(home) = &self.layout.home
        {
            home.join(rest)
        } else {
            self.workspace().join(typed)
        };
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
            return self.layout.tmp().join(rest);
        }
        start
    }

    fn area(&self, path: &Path, to_write: bool) -> PathArea {
        let layout = &self.layout;
        if path.starts_with(layout.tmp()) {
            return PathArea::Temporary;
        }
        if layout
            .readable
            .iter()
            .any(|folder| path.starts_with(folder))
        {
            return PathArea::Protected;
        }
        let in_workspace = path.strip_prefix(self.workspace()).ok();
        if in_workspace.is_some_and(has_protected_part) {
            return PathArea::Protected;
        }
        if to_write && layout.git_folders().any(|git| path.starts_with(git)) {
            return PathArea::Protected;
        }
        if in_workspace.is_some() {
            return if self.read_only {
                PathArea::Outside
            } else {
                PathArea::Workspace
            };
        }
        if has_protected_part(path) {
            return PathArea::Protected;
        }
        if layout
            .writable
            .iter()
            .any(|folder| path.starts_with(folder))
        {
            return PathArea::Granted;
        }
        PathArea::Outside
    }

    /// Follows every link in `start`. Fails if a link on the way, or the end, is hidden.
    fn resolve(&self, start: &Path) -> Result<PathBuf, FileError> {
        let mut resolved = PathBuf::from("/");
        let mut pending = parts_reversed(start);
        let mut links = 0;
        while let Some(part) = pending.pop() {
            match part.components().next() {
                Some(Component::ParentDir) => {
                    resolved.pop();
                }
                Some(Component::Normal(name)) => {
                    let next = resolved.join(name);
                    let Ok(target) = fs::read_link(self.reach(&next)) else {
                        resolved = next;
                        continue;
                    };
                    if links == MAX_LINKS {
                        return Err(FileError::Io(start.into(), rustix::io::Errno::LOOP.into()));
                    }
                    if self.is_hidden(&next) {
                        return Err(FileError::Hidden(start.into()));
                    }
                    links += 1;
                    pending.extend(parts_reversed(&target));
                }
                Some(Component::RootDir) => resolved = "/".into(),
                _ => {}
            }
        }
        if self.is_hidden(&resolved) {
            Err(FileError::Hidden(start.into()))
        } else {
            Ok(resolved)
        }
    }

    /// Opens `path`, and fails if any part of it is a link.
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
        move |error| {
            let shown = PathBuf::from(self.shown(path));
            match error.kind() {
                io::ErrorKind::NotFound => FileError::Missing(shown),
                _ => FileError::Io(shown, error),
            }
        }
    }

    /// Opens a regular file, and never waits on a pipe.
    pub fn open(&self, path: &Path) -> Result<File, FileError> {
        let (file, _) = self.regular_file(path, self.open_exactly(path, TO_READ))?;
        Ok(file)
    }

    /// The same with the file's size, and sooner if it lies in the folder of the one before.
    pub fn open_next(&self, path: &Path, last: &mut LastFolder) -> Result<(File, u64), FileError> {
        let Some((parent, name)) = parent_and_name(path) else {
            return Err(FileError::NotAFile(path.into()));
        };
        let folder = match &last.0 {
            Some((known, folder)) if known.as_os_str() == parent => folder,
            _ => {
                let opened = self.open_exactly(parent, OFlags::PATH | OFlags::DIRECTORY);
                let folder = opened.map_err(self.failure(path))?;
                &last.0.insert((parent.into(), folder)).1
            }
        };
        let flags = TO_READ | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let opened = rustix::fs::openat(folder, name, flags, Mode::empty());
        self.regular_file(path, opened.map_err(io::Error::from))
    }

    fn regular_file(
        &self,
        path: &Path,
        opened: io::Result<OwnedFd>,
    ) -> Result<(File, u64), FileError> {
        let file = File::from(opened.map_err(self.failure(path))?);
        let metadata = file.metadata().map_err(self.failure(path))?;
        if !metadata.is_file() {
            return Err(FileError::NotAFile(self.shown(path).into()));
        }
        Ok((file, metadata.len()))
    }

    /// Replaces a file whole, keeping the mode and owner of `old`. With no `old`, it fails if a file has appeared.
    pub fn write(
        &self,
        place: &ResolvedPath,
        bytes: &[u8],
        old: Option<&fs::Metadata>,
    ) -> Result<(), FileError> {
        let Some((parent, name)) = parent_and_name(&place.path) else {
            return Err(FileError::NotAFile(place.path.clone()));
        };
        let kept = old.map(|old| (old.mode() & 0o7777, Some((old.uid(), old.gid()))));
        self.make_folder(parent)
            .and_then(|folder| replace(&folder, name, bytes, kept, old.is_some()))
            .map_err(self.failure(&place.path))
    }

    /// Removes a file, and syncs its folder.
    pub fn remove(&self, place: &ResolvedPath) -> Result<(), FileError> {
        let Some((parent, name)) = parent_and_name(&place.path) else {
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

    /// Opens a folder, making it and those above it if they are missing.
    fn make_folder(&self, path: &Path) -> io::Result<OwnedFd> {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY;
        let opened = self.open_exactly(path, flags);
        if let Err(error) = &opened
            && error.kind() == io::ErrorKind::NotFound
            && let Some((parent, name)) = parent_and_name(path)
        {
            rustix::fs::mkdirat(self.make_folder(parent)?, name, Mode::from(0o777))?;
            return self.open_exactly(path, flags);
        }
        opened
    }
}

fn has_protected_part(path: &Path) -> bool {
    path.iter()
        .any(|part| PROTECTED.iter().any(|name| part.eq_ignore_ascii_case(name)))
}

/// A path's components, last first, to be popped in order.
fn parts_reversed(path: &Path) -> Vec<PathBuf> {
    path.components()
        .rev()
        .map(|part| PathBuf::from(part.as_os_str()))
        .collect()
}

fn parent_and_name(path: &Path) -> Option<(&Path, &OsStr)> {
    path.parent().zip(path.file_name())
}

/// Replaces one of troupe's own files in one step, and makes that safe from a power cut. Its folder must exist.
pub fn replace_file(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let (parent, name) = parent_and_name(path).ok_or(io::ErrorKind::InvalidInput)?;
    let folder = OwnedFd::from(File::open(parent)?);
    replace(&folder, name, bytes, None, true)
}

/// Puts `bytes` at `name` in one step, with a mode and perhaps an owner, so that a file is wholly old or wholly new.
fn replace(
    folder: &OwnedFd,
    name: &OsStr,
    bytes: &[u8],
    mode: Option<(u32, Option<(u32, u32)>)>,
    overwrite: bool,
) -> io::Result<()> {
    let draft = format!(".troupe-{:016x}", fastrand::u64(..));
    let flags = OFlags::WRONLY | OFlags::CLOEXEC;
    let first_mode = Mode::from(if mode.is_some() { 0o600 } else { 0o666 });
    // With no name until it is whole, a kill leaves nothing behind. Not every file system can do that.
    let nameless = rustix::fs::openat(folder, ".", flags | OFlags::TMPFILE, first_mode);
    let needs_name = nameless.is_ok();
    let fd = match nameless {
        Ok(fd) => fd,
        Err(_) => rustix::fs::openat(
            folder,
            &draft,
            flags | OFlags::CREATE | OFlags::EXCL,
            first_mode,
        )?,
    };
    let mut file = File::from(fd);
    let mut publish = || -> io::Result<()> {
        file.write_all(bytes)?;
        if let Some((mode, owner)) = mode {
            if let Some((user, group)) = owner {
                std::os::unix::fs::fchown(&file, Some(user), Some(group))
                    .or_trace("keeping a file's owner");
            }
            rustix::fs::fchmod(&file, Mode::from(mode))?;
        }
        file.sync_data()?;
        if needs_name {
            let own = format!("/proc/self/fd/{}", file.as_raw_fd());
            rustix::fs::linkat(
                rustix::fs::CWD,
                own,
                folder,
                &draft,
                AtFlags::SYMLINK_FOLLOW,
            )?;
        }
        rename(folder, &draft, name, overwrite)?;
        Ok(rustix::fs::fsync(folder)?)
    };
    let published = publish();
    if published.is_err() {
        // The draft may not have had its name yet.
        rustix::fs::unlinkat(folder, &draft, AtFlags::empty()).ok();
    }
    published
}

/// Renames within `folder`. A file system that does not know `NOREPLACE` always overwrites.
fn rename(folder: &OwnedFd, from: &str, to: &OsStr, overwrite: bool) -> rustix::io::Result<()> {
    let flags = if overwrite {
        RenameFlags::empty()
    } else {
        RenameFlags::NOREPLACE
    };
    match rustix::fs::renameat_with(folder, from, folder, to, flags) {
        Err(rustix::io::Errno::INVAL) => rustix::fs::renameat(folder, from, folder, to),
        renamed => renamed,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::os::unix::fs::symlink;

    #[test]
    fn a_typed_path_leads_where_the_kernel_would_take_it_and_never_to_what_is_hidden() {
        let scratch = tempfile::tempdir_in("/var/tmp").unwrap();
        let root = scratch.path().canonicalize().unwrap();
        for folder in ["work/a/b", "keys/k"] {
            fs::create_dir_all(root.join(folder)).unwrap();
        }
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
            let located = files.locate(&typed, false).map(|place| place.path);
            let real = root.join("work").join(&typed).canonicalize();
            match (located, real) {
                (Ok(path), Ok(real)) => {
                    assert_eq!(path, real, "{typed:?}");
                    assert!(!real.starts_with(root.join("keys")), "{typed:?}");
                }
                (Ok(path), Err(_)) => assert!(!path.starts_with(root.join("keys")), "{typed:?}"),
                (Err(_), Ok(real)) => assert!(files.hides(&real), "{typed:?}"),
                (Err(_), Err(_)) => {}
            }
        }
    }
}
