//! Finds where a copy differs from a tree, reading as few of its files as it can.

use super::{
    layers::differences,
    view::{Backing, OpenView},
};
use crate::{
    Conflict, ConflictKind, Result,
    capture::drop_caches,
    git::Repository,
    manifest::{Content, Entry, Manifest},
    scan::{FileTime, Kind, Scanned, Stat, stat_below, try_stat_below},
    sorted::merge_join,
    tree::LoadedTree,
};
use std::{
    collections::BTreeSet,
    fs, io,
    path::{Path, PathBuf},
};
use troupe_core::event::{Change, Digest, RelPath, Version};
use troupe_task::OrTrace;

/// The attribute of an upper folder that hides all that the lower ones hold.
const OPAQUE: &str = "user.overlay.opaque";
/// Tools write these as they please, and nothing needs them.
const NOISE: [&str; 5] = [
    "__pycache__",
    ".pytest_cache",
    ".mypy_cache",
    ".ruff_cache",
    ".cache",
];

/// How a copy differs from a tree.
#[derive(Default)]
pub struct Comparison {
    pub changes: Vec<Change>,
    /// The paths that differ, and of which one version cannot be stored.
    pub unstorable: Vec<Conflict>,
    /// The ignored files and folders. Of an overlay, only those in which something was written.
    pub ignored: Vec<RelPath>,
}

impl OpenView<'_> {
    /// Compares the copy with `tree`, and stores the content that differs.
    pub fn compare(&self, tree: &LoadedTree) -> Result<Comparison> {
        let scanned = self.scan(tree)?;
        let mut comparison = Comparison::default();
        let ignored = scanned.iter().filter(|file| file.kind == Kind::Ignored);
        comparison
            .ignored
            .extend(ignored.map(|file| file.path.clone()));
        for path in self.suspects(&scanned, tree)? {
            let before = match tree.content(&path) {
                None => None,
                Some(Content::Stored(version)) => Some(version),
                Some(Content::Ignored) if is_file(&scanned, &path) => {
                    let Some(before) = self.unignored_start(&path) else {
                        continue;
                    };
                    before
                }
                Some(Content::Ignored | Content::Unreadable) => continue,
                Some(Content::TooLarge | Content::OverTotal) => {
                    let kind = ConflictKind::TooLarge;
                    comparison.unstorable.push(Conflict { path, kind });
                    continue;
                }
            };
            let file = match self.read(&path) {
                Ok(file) => file,
                Err(error) => {
                    let kind = ConflictKind::of_read_error(error)?;
                    comparison.unstorable.push(Conflict { path, kind });
                    continue;
                }
            };
            let after = file.as_ref().map(version_of);
            if after == before {
                continue;
            }
            if let Some((_, bytes)) = file {
                self.workspace.objects.put(&bytes)?;
            }
            comparison.changes.push(Change {
                path,
                before,
                after,
            });
        }
        // What lies in a folder that cannot be read has not been deleted.
        for folder in scanned.iter().filter(|file| file.kind == Kind::Unreadable) {
            let path = folder.path.clone();
            comparison
                .changes
                .retain(|change| !change.path.0.starts_with(&path.0));
            if tree.content(&path) != Some(Content::Unreadable) {
                let kind = ConflictKind::Unreadable;
                comparison.unstorable.push(Conflict { path, kind });
            }
        }
        Ok(comparison)
    }

    /// The version that a file started from, which the person ignores and the copy no longer does. `None` if
    /// it was not written in the copy. Where the person has changed it since, it counts as added on both sides.
    fn unignored_start(&self, path: &RelPath) -> Option<Option<Version>> {
        let written = stat_below(self.root, path.as_path())?.changed;
        let copied = match self.backing {
            Backing::Real(tree) if written < tree.since => return None,
            Backing::Real(tree) => tree.since,
            Backing::Overlay { .. } => written,
        };
        let project = &self.workspace.root;
        if stat_below(project, path.as_path()).is_none_or(|persons| persons.changed > copied) {
            return Some(None);
        }
        let persons = self.workspace.store_version(project, path);
        Some(persons.or_trace("storing an ignored file").flatten())
    }

    /// The paths that do not hold what `tree` has a copy of. Nothing is stored.
    pub fn differing_paths(&self, tree: &LoadedTree) -> Result<BTreeSet<RelPath>> {
        let mut paths = self.suspects(&self.scan(tree)?, tree)?;
        paths.retain(|path| {
            let wanted = match tree.content(path) {
                None => None,
                Some(Content::Stored(version)) => Some(version),
                Some(_) => return false,
            };
            let file = self.read(path);
            !file.is_ok_and(|file| file.as_ref().map(version_of) == wanted)
        });
        Ok(paths)
    }

    /// The copy's own file at `path`. One of the project's that shows through an overlay for now is none.
    fn read(&self, path: &RelPath) -> io::Result<Option<(u32, Vec<u8>)>> {
        if let Backing::Overlay { folder, layer } = self.backing {
            let has_file = |root: &Path| -> io::Result<bool> {
                let stat = try_stat_below(root, path.as_path())?;
                Ok(stat.is_some_and(|stat| stat.is_leaf()))
            };
            if !has_file(&folder.join("upper"))? && !has_file(&layer.folder)? {
                return Ok(None);
            }
        }
        self.workspace.read_file(self.root, path)
    }

    /// The ignored files and folders that hold a file which was written `since` and is not as the person's.
    /// With `only_new`, a file of the same size counts as the same.
    pub fn written_among(
        &self,
        ignored: &[RelPath],
        since: FileTime,
        only_new: bool,
    ) -> Vec<RelPath> {
        let own = match self.backing {
            Backing::Overlay { folder, .. } => folder.join("upper"),
            Backing::Real(tree) => tree.workspace.clone(),
        };
        let is_written = |path: &Path, stat: Stat| {
            let is_persons = |metadata: fs::Metadata| {
                let persons = Stat::of(&metadata);
                persons.size == stat.size && (only_new || persons.modified == stat.modified)
            };
            stat.is_leaf()
                && stat.changed >= since
                && !fs::symlink_metadata(self.workspace.root.join(path)).is_ok_and(is_persons)
        };
        let mut written = ignored.to_vec();
        // Cargo's output is made from the work, and anew by each check.
        written.retain(|path| {
            !self
                .root
                .join(path.as_path())
                .join(".rustc_info.json")
                .exists()
        });
        written.retain(|path| any_below(&own, path.as_path().components().collect(), &is_written));
        written
    }

    /// The copy's files: of an overlay, only those that were written.
    pub fn scan(&self, tree: &LoadedTree) -> Result<Vec<Scanned>> {
        let project = &self.workspace.root;
        let upper = match self.backing {
            Backing::Overlay { folder, .. } => Some(folder.join("upper")),
            Backing::Real(_) => None,
        };
        let rules = Repository::outer_rules(project);
        let skip = |path: &Path| {
            let is_unwritten = |upper: &PathBuf| fs::symlink_metadata(upper.join(path)).is_err();
            upper.as_ref().is_some_and(is_unwritten)
        };
        let mut scanned = self.workspace.scan(project, self.root, &rules, skip)?;
        let entries = tree.manifest.entries.iter();
        let stored = entries.filter(|entry| entry.content.version().is_some());
        let stored: Vec<&[u8]> = stored.map(|entry| &entry.path.0[..]).collect();
        drop_caches(&mut scanned, &stored);
        Ok(scanned)
    }

    /// Every path at which the copy may differ from `tree`.
    fn suspects(&self, scanned: &[Scanned], tree: &LoadedTree) -> Result<BTreeSet<RelPath>> {
        let mut paths: BTreeSet<RelPath> = tree.changed.keys().cloned().collect();
        match self.backing {
            Backing::Real(real) => paths.extend(changed_since(scanned, &tree.manifest, real.since)),
            Backing::Overlay { folder, layer } => {
                let written = scanned.iter().filter(|file| file.kind == Kind::File);
                paths.extend(written.map(|file| file.path.clone()));
                let frozen = self.workspace.manifest(layer.snapshot)?;
                let behind = differences(&frozen, &tree.manifest);
                paths.extend(behind.iter().map(|file| file.path.clone()));
                for path in shadowing_entries(&folder.join("upper"), &tree.manifest) {
                    let hidden = tree.manifest.get(&path.0).into_iter();
                    let hidden = hidden.chain(tree.manifest.below(&path.0));
                    paths.extend(hidden.map(|entry| entry.path.clone()));
                }
            }
        }
        Ok(paths)
    }
}

fn is_file(scanned: &[Scanned], path: &RelPath) -> bool {
    let place = scanned.binary_search_by(|file| file.path.cmp(path));
    place.is_ok_and(|place| scanned[place].kind == Kind::File)
}

fn version_of((mode, bytes): &(u32, Vec<u8>)) -> Version {
    Version {
        content: Digest::of(bytes),
        mode: *mode,
    }
}

/// The paths of a real copy that are missing, new, or not known to be as the manifest has them.
fn changed_since(scanned: &[Scanned], manifest: &Manifest, since: FileTime) -> Vec<RelPath> {
    let is_same = |file: &Scanned, entry: &Entry| {
        let copied = file.stat;
        let listed = entry.stat;
        let is_like = (copied.mode, copied.size, copied.modified)
            == (listed.mode, listed.size, listed.modified);
        // With no inode, the file may have changed again within the tick of the snapshot.
        let is_settled = copied.changed < since && listed.inode != 0;
        is_like && (is_settled || entry.content.version().is_none())
    };
    // A large file that the person has changed since never reached the copy.
    let is_persons_change = |file: Option<&Scanned>, entry: &Entry| {
        entry.content.version().is_none()
            && entry.stat.changed >= since
            && file.is_none_or(|file| file.stat.changed < since)
    };
    let mut paths = Vec::new();
    for pair in merge_join(
        scanned,
        &manifest.entries,
        |file| &file.path.0,
        |entry| &entry.path.0,
    ) {
        match pair {
            (Some(file), Some(entry)) if is_same(file, entry) => {}
            (file, Some(entry)) if is_persons_change(file, entry) => {}
            (_, Some(entry)) => paths.push(entry.path.clone()),
            (Some(file), None) if file.kind == Kind::File => paths.push(file.path.clone()),
            _ => {}
        }
    }
    paths
}

/// What in an overlay's upper layer hides the lower ones: files, deletion marks and opaque folders. Folders in
/// which the manifest has nothing are not entered.
fn shadowing_entries(upper: &Path, manifest: &Manifest) -> Vec<RelPath> {
    let mut found = Vec::new();
    let mut pending = vec![PathBuf::new()];
    while let Some(folder) = pending.pop() {
        let entries = fs::read_dir(upper.join(&folder)).or_trace("listing an upper layer");
        for entry in entries.into_iter().flatten().flatten() {
            let path = folder.join(entry.file_name());
            let named = RelPath::from(path.as_path());
            let is_folder = entry.file_type().is_ok_and(|kind| kind.is_dir());
            let is_merged =
                is_folder && rustix::fs::getxattr(entry.path(), OPAQUE, &mut [0; 1]).is_err();
            let has_files = manifest
                .below(&named.0)
                .iter()
                .any(|entry| entry.content != Content::Ignored);
            if is_merged && has_files {
                pending.push(path);
            } else if !is_merged || manifest.get(&named.0).is_some() {
                found.push(named);
            }
        }
    }
    found
}

/// Whether `holds` is true of any file at or below `start` in `root`.
fn any_below(root: &Path, start: PathBuf, holds: &impl Fn(&Path, Stat) -> bool) -> bool {
    let mut pending = vec![start];
    while let Some(path) = pending.pop() {
        if path
            .iter()
            .any(|part| NOISE.iter().any(|name| part == *name))
        {
            continue;
        }
        let Ok(metadata) = fs::symlink_metadata(root.join(&path)) else {
            continue;
        };
        if metadata.is_dir() {
            let entries = fs::read_dir(root.join(&path))
                .into_iter()
                .flatten()
                .flatten();
            pending.extend(entries.map(|entry| path.join(entry.file_name())));
        } else if holds(&path, Stat::of(&metadata)) {
            return true;
        }
    }
    false
}
