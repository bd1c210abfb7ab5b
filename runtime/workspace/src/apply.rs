//! Writes stored versions into a tree: for an undo or a landing.
//!
//! Doing it twice is the same as doing it once, which is how both survive a kill.

use crate::{Result, WorkspaceError, draft::Draft, objects::Objects, scan::stat_below};
use rustix::{
    fs::{AtFlags, Mode, OFlags, ResolveFlags},
    io::Errno,
};
use std::{
    ffi::OsStr,
    fs::{self, File},
    io::{self, ErrorKind, Read},
    os::{
        fd::OwnedFd,
        unix::{ffi::OsStringExt, fs::MetadataExt},
    },
    path::Path,
};
use troupe_core::event::{Change, Digest, RelPath, Version};
use troupe_task::OrTrace;

/// A larger file is taken to differ from every version, unread.
const MAX_COMPARED_BYTES: u64 = 1 << 30;

/// The mode and content of a file or link. `None` for anything else.
pub fn read(path: &Path, limit: u64) -> io::Result<Option<(u32, Vec<u8>)>> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = match rustix::fs::open(path, flags, Mode::empty()) {
        Err(Errno::LOOP) => {
            let target = fs::read_link(path)?.into_os_string().into_vec();
            return Ok(Some((Version::LINK, target)));
        }
        opened => File::from(opened?),
    };
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        return Ok(None);
    }
    if metadata.len() > limit {
        return Err(ErrorKind::FileTooLarge.into());
    }
    // It may have grown since.
    let mut bytes = Vec::with_capacity(metadata.len() as usize + 1);
    file.take(limit.saturating_add(1)).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > limit {
        return Err(ErrorKind::FileTooLarge.into());
    }
    Ok(Some((metadata.mode() & 0o777, bytes)))
}

/// Whether the tree has `version` at `path`. A folder there counts as no file.
pub fn holds(root: &Path, path: &RelPath, version: Option<Version>) -> bool {
    match stat_below(root, path.as_path()) {
        Some(_) => has_version(&root.join(path.as_path()), version),
        None => version.is_none(),
    }
}

/// The same for a path whose folders may be links.
pub fn has_version(path: &Path, version: Option<Version>) -> bool {
    let exists = fs::symlink_metadata(path).is_ok_and(|metadata| !metadata.is_dir());
    let Some(version) = version else {
        return !exists;
    };
    if !exists {
        return false;
    }
    read(path, MAX_COMPARED_BYTES)
        .or_trace("reading a file to compare it")
        .flatten()
        .is_some_and(|(mode, bytes)| mode == version.mode && Digest::of(&bytes) == version.content)
}

/// Whether a change can be made, or has been.
pub fn is_ready(root: &Path, change: &Change) -> bool {
    holds(root, &change.path, change.before) || holds(root, &change.path, change.after)
}

/// Fails if something that the changes would write is no longer stored.
pub fn check_content(objects: &Objects, changes: &[Change]) -> Result<()> {
    for version in changes.iter().filter_map(|change| change.after) {
        objects.get(version.content)?;
    }
    Ok(())
}

/// Clears up after a process that was killed while it made these changes.
pub fn recover(root: &Path, changes: &[Change]) -> io::Result<()> {
    let top = OwnedFd::from(File::open(root)?);
    for change in changes {
        let (parent, name) = parent_and_name(change.path.as_path())?;
        if let Ok(folder) = open_folder(&top, parent) {
            Draft::of(&folder, name, change).recover()?;
        }
    }
    Ok(())
}

/// Makes each change whose file is as it expects, and returns the paths that it left.
///
/// Nothing is touched unless all the content is there and has room. A folder goes with its last file, unless it
/// is `lasting`.
pub fn apply(
    root: &Path,
    objects: &Objects,
    changes: &[Change],
    lasting: &[RelPath],
) -> Result<Vec<RelPath>> {
    check_content(objects, changes)?;
    recover(root, changes)?;
    let top = OwnedFd::from(File::open(root)?);
    let mut due = Vec::new();
    let mut left = Vec::new();
    // Deletions come first: a folder may be giving way to a file of its name.
    let (deletions, writes): (Vec<&Change>, Vec<&Change>) =
        changes.iter().partition(|change| change.after.is_none());
    for change in deletions.into_iter().chain(writes) {
        if holds(root, &change.path, change.after) {
            continue;
        }
        if holds(root, &change.path, change.before) {
            due.push(change);
        } else {
            left.push(change.path.clone());
        }
    }
    let refused = make_all(&top, objects, &due, lasting);
    if refused.is_err() {
        recover(root, changes).or_trace("removing drafts");
        remove_unused_folders(root, changes, lasting).or_trace("removing new folders");
    }
    left.extend(refused?);
    Ok(left)
}

/// Removes the folders that were made for files which have not been added after all.
pub fn remove_unused_folders(
    root: &Path,
    changes: &[Change],
    lasting: &[RelPath],
) -> io::Result<()> {
    let top = OwnedFd::from(File::open(root)?);
    for change in changes.iter().filter(|change| change.before.is_none()) {
        let (parent, _) = parent_and_name(change.path.as_path())?;
        if open_folder(&top, parent).is_ok() {
            remove_empty_folders(&top, parent, lasting);
        }
    }
    Ok(())
}

/// Writes every draft that it can before it changes a file, and returns the paths that it left.
fn make_all(
    top: &OwnedFd,
    objects: &Objects,
    changes: &[&Change],
    lasting: &[RelPath],
) -> Result<Vec<RelPath>> {
    let unless_obstructed = |change: &Change, done: io::Result<bool>| match done {
        Err(error) if is_obstructed(&error) => Ok(false),
        done => done.map_err(|error| WorkspaceError::Inaccessible {
            path: change.path.as_path().into(),
            error: error.into(),
        }),
    };
    let draft = |change: &Change| {
        let Some(version) = change.after else {
            return Ok(true);
        };
        let written = write_draft(top, change, version, &objects.get(version.content)?);
        unless_obstructed(change, written.map(|()| true))
    };
    let drafted: Vec<bool> = changes
        .iter()
        .map(|change| draft(change))
        .collect::<Result<_>>()?;
    let mut left = Vec::new();
    for (change, is_drafted) in changes.iter().zip(drafted) {
        // A file that stood in the way of its folder has been deleted by now.
        let is_drafted = is_drafted || draft(change)?;
        if !is_drafted || !unless_obstructed(change, commit(top, change, lasting))? {
            left.push(change.path.clone());
        }
    }
    Ok(left)
}

/// Whether a write failed because a file, a folder or a link is in its way.
fn is_obstructed(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::AlreadyExists
            | ErrorKind::IsADirectory
            | ErrorKind::NotADirectory
            | ErrorKind::DirectoryNotEmpty
    )
}

/// Opens a folder below `top`, never through a link, which could lead out of the tree.
pub fn open_folder(top: &OwnedFd, path: &Path) -> io::Result<OwnedFd> {
    let opened = rustix::fs::openat2(
        top,
        Path::new(".").join(path),
        OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC,
        Mode::empty(),
        ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS,
    );
    match opened {
        Err(Errno::LOOP) => Err(ErrorKind::NotADirectory.into()),
        opened => Ok(opened?),
    }
}

/// As [`open_folder`], making the folders that are missing.
pub fn make_folder(top: &OwnedFd, path: &Path) -> io::Result<OwnedFd> {
    let opened = open_folder(top, path);
    if let Err(error) = &opened
        && error.kind() == ErrorKind::NotFound
        && let Ok((parent, name)) = parent_and_name(path)
    {
        rustix::fs::mkdirat(make_folder(top, parent)?, name, Mode::from(0o777))?;
        return open_folder(top, path);
    }
    opened
}

pub fn parent_and_name(path: &Path) -> io::Result<(&Path, &OsStr)> {
    path.parent()
        .zip(path.file_name())
        .ok_or_else(|| ErrorKind::InvalidInput.into())
}

fn write_draft(top: &OwnedFd, change: &Change, version: Version, bytes: &[u8]) -> io::Result<()> {
    let (parent, name) = parent_and_name(change.path.as_path())?;
    Draft::of(&make_folder(top, parent)?, name, change).write(version, bytes)
}

/// Makes one change, and says whether its file was as it expects.
fn commit(top: &OwnedFd, change: &Change, lasting: &[RelPath]) -> io::Result<bool> {
    let (parent, name) = parent_and_name(change.path.as_path())?;
    let folder = make_folder(top, parent)?;
    // An empty folder of that name gives way. Usually there is none.
    rustix::fs::unlinkat(&folder, name, AtFlags::REMOVEDIR).ok();
    let is_made = Draft::of(&folder, name, change).commit()?;
    if change.after.is_none() {
        remove_empty_folders(top, parent, lasting);
    }
    Ok(is_made)
}

/// Removes `innermost` and the folders above it, for as long as they are empty.
pub fn remove_empty_folders(top: &OwnedFd, innermost: &Path, lasting: &[RelPath]) {
    for folder in innermost.ancestors() {
        let lasts = lasting.iter().any(|lasting| lasting.as_path() == folder);
        if lasts || rustix::fs::unlinkat(top, folder, AtFlags::REMOVEDIR).is_err() {
            break;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::apply;
    use crate::{
        WorkspaceError,
        testing::{
            self,
            File::{self, Absent, Executable, Link, Text},
            path, sh, tree,
        },
    };
    use troupe_core::event::{Change, Digest, Version};

    #[derive(Default)]
    struct Case<'a> {
        /// A script that makes the tree.
        setup: &'a str,
        /// Each path, with what it holds before and after.
        changes: &'a [(&'a str, File, File)],
        lasting: &'a [&'a str],
        tree: &'a [&'a str],
        left: &'a [&'a str],
    }

    /// Applies the changes twice, since the second time must change nothing.
    #[track_caller]
    fn check(case: Case<'_>) {
        let (_folder, workspace) = testing::workspace();
        let objects = &workspace.objects;
        sh(&workspace.root, case.setup);
        let changes: Vec<Change> = case
            .changes
            .iter()
            .map(|&(name, before, after)| Change {
                path: path(name),
                before: before.store(objects),
                after: after.store(objects),
            })
            .collect();
        let lasting: Vec<_> = case.lasting.iter().copied().map(path).collect();
        for _ in 0..2 {
            let left = apply(&workspace.root, objects, &changes, &lasting).unwrap();
            let left: Vec<String> = left.iter().map(ToString::to_string).collect();
            assert_eq!(tree(&workspace.root), case.tree);
            assert_eq!(left, case.left);
        }
    }

    #[test]
    fn files_are_added_changed_and_deleted() {
        check(Case {
            setup: "printf old > b; printf old > c",
            changes: &[
                ("a", Absent, Text("new")),
                ("b", Text("old"), Text("new")),
                ("c", Text("old"), Absent),
            ],
            tree: &["a: new", "b: new"],
            ..Case::default()
        });
    }

    #[test]
    fn a_mode_is_applied() {
        check(Case {
            setup: "printf x > a",
            changes: &[("a", Text("x"), Executable("x"))],
            tree: &["a*: x"],
            ..Case::default()
        });
    }

    #[test]
    fn a_file_and_a_link_replace_each_other() {
        check(Case {
            setup: "printf x > a; ln -s c b; printf target > c",
            changes: &[("a", Text("x"), Link("c")), ("b", Link("c"), Text("y"))],
            tree: &["a -> c", "b: y", "c: target"],
            ..Case::default()
        });
    }

    #[test]
    fn a_file_that_changed_since_is_kept() {
        check(Case {
            setup: "printf edited > a; printf edited > b; printf edited > c",
            changes: &[
                ("a", Absent, Text("new")),
                ("b", Text("old"), Text("new")),
                ("c", Text("old"), Absent),
            ],
            tree: &["a: edited", "b: edited", "c: edited"],
            left: &["c", "a", "b"],
            ..Case::default()
        });
    }

    #[test]
    fn a_file_whose_mode_changed_since_is_kept() {
        check(Case {
            setup: "printf old > a; chmod 755 a",
            changes: &[("a", Text("old"), Text("new"))],
            tree: &["a*: old"],
            left: &["a"],
            ..Case::default()
        });
    }

    #[test]
    fn a_file_that_was_deleted_since_stays_deleted() {
        check(Case {
            changes: &[("a", Text("old"), Text("new"))],
            left: &["a"],
            ..Case::default()
        });
    }

    #[test]
    fn missing_folders_are_made() {
        check(Case {
            changes: &[("a/b/c", Absent, Text("x"))],
            tree: &["a/", "a/b/", "a/b/c: x"],
            ..Case::default()
        });
    }

    #[test]
    fn a_folder_goes_with_its_last_file() {
        check(Case {
            setup: "mkdir -p a/b/c; printf x > a/b/c/d; printf y > a/e",
            changes: &[("a/b/c/d", Text("x"), Absent)],
            tree: &["a/", "a/e: y"],
            ..Case::default()
        });
    }

    #[test]
    fn a_lasting_folder_stays_when_it_is_emptied() {
        check(Case {
            setup: "mkdir -p a/b; printf x > a/b/c",
            changes: &[("a/b/c", Text("x"), Absent)],
            lasting: &["a"],
            tree: &["a/"],
            ..Case::default()
        });
    }

    #[test]
    fn a_folder_gives_way_to_a_file_of_its_name() {
        check(Case {
            setup: "mkdir a; printf x > a/b",
            changes: &[("a", Absent, Text("y")), ("a/b", Text("x"), Absent)],
            tree: &["a: y"],
            ..Case::default()
        });
    }

    #[test]
    fn a_file_gives_way_to_a_folder_of_its_name() {
        check(Case {
            setup: "printf y > a",
            changes: &[("a/b", Absent, Text("x")), ("a", Text("y"), Absent)],
            tree: &["a/", "a/b: x"],
            ..Case::default()
        });
    }

    #[test]
    fn a_folder_with_other_files_is_not_replaced() {
        check(Case {
            setup: "mkdir a; printf x > a/b",
            changes: &[("a", Absent, Text("y"))],
            tree: &["a/", "a/b: x"],
            left: &["a"],
            ..Case::default()
        });
    }

    #[test]
    fn nothing_is_written_through_a_link() {
        check(Case {
            setup: "mkdir real; ln -s real link",
            changes: &[("link/a", Absent, Text("x"))],
            tree: &["link -> real", "real/"],
            left: &["link/a"],
            ..Case::default()
        });
    }

    #[test]
    fn nothing_is_touched_when_some_content_is_gone() {
        let (_folder, workspace) = testing::workspace();
        let gone = Version {
            content: Digest::of(b"never stored"),
            mode: 0o644,
        };
        let add = |name: &str, after: Option<Version>| Change {
            path: path(name),
            before: None,
            after,
        };
        let changes = [
            add("a", Text("x").store(&workspace.objects)),
            add("b", Some(gone)),
        ];
        let applied = workspace.apply(&changes, &[]);
        assert!(matches!(applied, Err(WorkspaceError::ContentGone)));
        assert!(tree(&workspace.root).is_empty());
    }
}
