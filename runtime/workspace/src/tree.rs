//! A [`Tree`] in memory, and the merging of one task's changes into it. Nothing here touches a file of the project.

use crate::{
    Result, Workspace,
    manifest::{Content, Manifest},
    merge::{Conflict, ConflictKind, merge},
    scan::folders_above,
};
use rustix::fs::Access;
use std::{
    collections::BTreeMap,
    hash::{BuildHasher, RandomState},
    sync::{Arc, LazyLock},
};
use troupe_core::{
    event::{Change, RelPath, Tree, Version},
    ids::RunId,
};

/// Equal for two trees that hold the same files, however they came about. It means nothing to another process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct TreeId(pub u128);

impl TreeId {
    /// Adds a file to the id, or takes it out again. The key is secret, so that no set of files can be made
    /// to cancel out.
    fn toggle(&mut self, path: &RelPath, content: &[u8], mode: u32) {
        static KEY: LazyLock<[u8; 32]> = LazyLock::new(|| {
            let random = RandomState::new();
            std::array::from_fn(|index| random.hash_one(index) as u8)
        });
        let file = [content, &mode.to_le_bytes(), &path.0].concat();
        let mut hash = [0; 16];
        hash.copy_from_slice(&blake3::keyed_hash(&KEY, &file).as_bytes()[..16]);
        self.0 ^= u128::from_le_bytes(hash);
    }

    fn toggle_version(&mut self, path: &RelPath, version: Option<Version>) {
        if let Some(version) = version {
            self.toggle(path, &version.content.0, version.mode);
        }
    }

    pub(crate) fn of(manifest: &Manifest) -> Self {
        let mut id = Self::default();
        for entry in &manifest.entries {
            match entry.content {
                Content::Stored(version) => id.toggle_version(&entry.path, Some(version)),
                Content::TooLarge | Content::OverTotal => {
                    let sign = format!("{} {:?}", entry.stat.size, entry.stat.modified);
                    id.toggle(&entry.path, sign.as_bytes(), 0);
                }
                Content::Ignored | Content::Unreadable => {}
            }
        }
        id
    }

    /// The id after these changes.
    pub(crate) fn with(mut self, changes: &[Change]) -> Self {
        for change in changes {
            self.toggle_version(&change.path, change.before);
            self.toggle_version(&change.path, change.after);
        }
        self
    }
}

/// What these changes come to, with one for each path, in the order of the paths.
pub fn net_changes<'a>(changes: impl IntoIterator<Item = &'a Change>) -> Vec<Change> {
    let mut net: BTreeMap<&RelPath, Change> = BTreeMap::new();
    for change in changes {
        let first = net.entry(&change.path).or_insert_with(|| change.clone());
        first.after = change.after;
    }
    let changes = net.into_values();
    changes
        .filter(|change| change.before != change.after)
        .collect()
}

/// A tree whose files can be looked up.
#[derive(Clone)]
pub(crate) struct LoadedTree {
    pub manifest: Arc<Manifest>,
    /// Where it differs from the manifest. `None` for a file that is deleted.
    pub changed: BTreeMap<RelPath, Option<Version>>,
}

/// What merging one task's changes would do to a tree.
#[derive(Default)]
pub(crate) struct Merge {
    /// With conflicts, these leave markers and versions that are set aside.
    pub changes: Vec<Change>,
    pub conflicts: Vec<Conflict>,
}

impl LoadedTree {
    pub fn new(manifest: Arc<Manifest>) -> Self {
        Self {
            manifest,
            changed: BTreeMap::new(),
        }
    }

    pub fn apply(&mut self, changes: &[Change]) {
        for change in changes {
            self.changed.insert(change.path.clone(), change.after);
        }
    }

    pub fn content(&self, path: &RelPath) -> Option<Content> {
        match self.changed.get(path) {
            Some(version) => version.map(Content::Stored),
            None => self.manifest.content(path),
        }
    }

    pub fn version(&self, path: &RelPath) -> Option<Version> {
        self.content(path)?.version()
    }

    /// The paths at which `other` has another version.
    pub fn differing_paths(&self, other: &Self) -> Vec<RelPath> {
        let (between, _) = self.manifest.changes(&other.manifest);
        let mut paths: Vec<RelPath> = between.into_iter().map(|change| change.path).collect();
        paths.extend(self.changed.keys().chain(other.changed.keys()).cloned());
        paths.retain(|path| self.version(path) != other.version(path));
        paths
    }

    /// The paths below a folder that the manifest or a change names. Some may be deleted.
    fn named_below<'a>(&'a self, folder: &RelPath) -> impl Iterator<Item = &'a RelPath> + use<'a> {
        let prefix = RelPath([&folder.0[..], b"/"].concat());
        let listed = self.manifest.below(&folder.0).iter();
        let changed = self.changed.range(prefix.clone()..).map(|(path, _)| path);
        let changed = changed.take_while(move |path| path.0.starts_with(&prefix.0));
        listed.map(|entry| &entry.path).chain(changed)
    }

    /// Whether, after `changes`, a file stands where `path` needs a folder, or files lie below `path`.
    fn obstructs(&self, path: &RelPath, changes: &BTreeMap<RelPath, Change>) -> bool {
        let stays = |path: &RelPath| match (changes.get(path), self.changed.get(path)) {
            (Some(change), _) => change.after.is_some(),
            (None, Some(version)) => version.is_some(),
            (None, None) => self.manifest.get(&path.0).is_some(),
        };
        folders_above(path.as_path()).any(|folder| stays(&folder.into()))
            || self.named_below(path).any(stays)
    }
}

impl Workspace {
    pub(crate) fn load_tree(&self, tree: &Tree) -> Result<LoadedTree> {
        let mut loaded = LoadedTree::new(self.manifest(tree.snapshot)?);
        loaded.apply(&tree.changes);
        Ok(loaded)
    }

    /// What merging `work` would do to the person's files as they are now, and where it conflicts with them.
    pub fn merge_with_files(
        &self,
        run: &RunId,
        work: &[Change],
    ) -> Result<(Vec<Change>, Vec<Conflict>)> {
        let files = LoadedTree::new(self.manifest(self.snapshot(run)?)?);
        let Merge { changes, conflicts } = self.merge(work, &files)?;
        self.keep_contents(run, &changes)?;
        Ok((changes, conflicts))
    }

    /// The same for taking out `work`, which is in the files.
    pub fn revert_in_files(
        &self,
        run: &RunId,
        work: &[Change],
    ) -> Result<(Vec<Change>, Vec<Conflict>)> {
        let reversed: Vec<Change> = work.iter().map(Change::reversed).collect();
        let (mut changes, mut conflicts) = self.merge_with_files(run, &reversed)?;
        for change in &mut changes {
            let place = conflicts
                .iter()
                .position(|conflict| conflict.path == change.path);
            let Some(place) = place else {
                continue;
            };
            let Some(made) = work.iter().find(|made| made.path == change.path) else {
                continue;
            };
            let outcome = crate::revert::revert(&self.objects, made, change.before)?;
            if outcome.conflict.is_none() && conflicts[place].kind == ConflictKind::Lines {
                change.after = outcome.version;
                conflicts.remove(place);
            }
        }
        self.keep_contents(run, &changes)?;
        Ok((changes, conflicts))
    }

    /// Merges three ways: each change holds its base and the member's version, and `onto` the other side's.
    pub(crate) fn merge(&self, work: &[Change], onto: &LoadedTree) -> Result<Merge> {
        let mut changes = BTreeMap::new();
        let mut conflicts = Vec::new();
        for mine in work {
            let path = mine.path.clone();
            let theirs = match onto.content(&path) {
                None => None,
                Some(Content::Stored(version)) => Some(version),
                // The person has had it ignored since, and it is theirs alone.
                Some(Content::Ignored) if mine.after.is_none() => continue,
                Some(Content::Ignored) => match self.read_file(&self.root, &path) {
                    Ok(_) => self.store_version(&self.root, &path)?,
                    Err(error) => {
                        let kind = ConflictKind::of_read_error(error)?;
                        conflicts.push((Conflict { path, kind }, None));
                        continue;
                    }
                },
                Some(_) => {
                    let kind = ConflictKind::TooLarge;
                    conflicts.push((Conflict { path, kind }, None));
                    continue;
                }
            };
            let outcome = merge(&self.objects, mine.before, mine.after, theirs)?;
            let mut kind = outcome.conflict;
            if outcome.version != theirs {
                if self.is_in_read_only_folder(&path) {
                    kind = kind.or(Some(ConflictKind::ReadOnlyFolder));
                }
                let change = Change {
                    path: path.clone(),
                    before: theirs,
                    after: outcome.version,
                };
                changes.insert(path.clone(), change);
            }
            if let Some(kind) = kind {
                conflicts.push((Conflict { path, kind }, mine.after));
            }
        }

        let added = changes.values().filter(|change| change.before.is_none());
        let obstructed = added.filter(|change| onto.obstructs(&change.path, &changes));
        for Change { path, after, .. } in obstructed.cloned().collect::<Vec<_>>() {
            changes.remove(&path);
            let kind = ConflictKind::FileOrFolder;
            conflicts.push((Conflict { path, kind }, after));
        }

        let mut merge = Merge::default();
        merge.changes.extend(changes.into_values());
        for (conflict, mine) in conflicts {
            if conflict.kind.sets_aside() {
                merge.changes.push(Change {
                    path: conflict.aside(),
                    before: None,
                    after: mine,
                });
            }
            merge.conflicts.push(conflict);
        }
        Ok(merge)
    }

    /// Whether the nearest folder above `path` that the workspace has cannot be written.
    fn is_in_read_only_folder(&self, path: &RelPath) -> bool {
        path.as_path()
            .ancestors()
            .skip(1)
            .map(|folder| self.root.join(folder))
            .find(|folder| folder.is_dir())
            .is_some_and(|folder| rustix::fs::access(folder, Access::WRITE_OK).is_err())
    }
}
