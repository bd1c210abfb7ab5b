//! Merges a member's work with the workspace as it is now.

use super::{Inner, Merged};
use crate::{
    Result,
    manifest::{Content, Manifest},
    merge::{has_markers, merge},
    patch::{FileDiff, Side},
};
use rustix::fs::Access;
use std::{collections::BTreeMap, path::Path};
use troupe_core::event::{Change, RelPath, Version};
use troupe_task::OrTrace;

const TOO_LARGE: &str = "it is too large to land (`snapshots.max_file_mb`); restore it, delete it or add it to .gitignore";
const HAS_MARKERS: &str = "it still holds conflict markers";
const READ_ONLY: &str = "its folder is read-only in the project";
const FILE_OR_FOLDER: &str =
    "one side has a file where the other has a folder; the other side's is in place";

/// A path that keeps the work from landing, and why.
type Conflict = (RelPath, &'static str);

impl Inner {
    pub(super) fn merge(&self, view: &Path) -> Result<Merged> {
        let work = self.work(view)?;
        let onto = self.workspace.snapshot(&self.run)?;
        let current = self.workspace.manifest(onto)?;
        let (since_base, _) = self.workspace.changes(self.base(), onto)?;

        let mut conflicts: Vec<Conflict> = work
            .unstorable
            .into_iter()
            .map(|path| (path, TOO_LARGE))
            .collect();
        let mut changes = BTreeMap::new();
        for mine in work.changes {
            if let Some(change) = self.merge_file(mine, &current, &mut conflicts)? {
                changes.insert(change.path.clone(), change);
            }
        }
        for change in changes.values() {
            if change.after.is_some() && is_obstructed(&change.path, &current, &changes) {
                conflicts.push((change.path.clone(), FILE_OR_FOLDER));
            }
        }

        let changes: Vec<Change> = changes.into_values().collect();
        self.workspace.keep_contents(&self.run, &changes)?;
        Ok(Merged {
            changes,
            conflicts,
            onto,
            behind: !since_base.is_empty(),
        })
    }

    /// The change that brings one of the member's into `current`, if any is needed.
    fn merge_file(
        &self,
        mine: Change,
        current: &Manifest,
        conflicts: &mut Vec<Conflict>,
    ) -> Result<Option<Change>> {
        let objects = &self.workspace.objects;
        match current.content(&mine.path) {
            Some(Content::Ignored) => return Ok(None),
            Some(Content::TooLarge | Content::OverTotal | Content::Unreadable) => {
                conflicts.push((mine.path.clone(), TOO_LARGE));
            }
            Some(Content::Stored(_)) | None => {}
        }
        let base = self.starting_version(&mine);
        let theirs = current.version(&mine.path);
        let is_unresolved = match mine.after {
            Some(after) => has_markers(&objects.get(after.content)?),
            None => false,
        };
        let outcome = merge(objects, base, mine.after, theirs)?;
        if let Some(why) = outcome.conflict {
            conflicts.push((mine.path.clone(), why));
        } else if is_unresolved {
            conflicts.push((mine.path.clone(), HAS_MARKERS));
        }
        if outcome.version == theirs {
            return Ok(None);
        }
        if self.is_in_read_only_folder(&mine.path) {
            conflicts.push((mine.path.clone(), READ_ONLY));
        }
        Ok(Some(Change {
            path: mine.path,
            before: theirs,
            after: outcome.version,
        }))
    }

    /// The version that the member started from: the base's, or the person's edit that showed
    /// through the overlay. The kernel may have served either, so the one that the work is nearer
    /// to is taken.
    fn starting_version(&self, mine: &Change) -> Option<Version> {
        let base = mine.before?;
        let Some(shown) = self.shown_version(&mine.path) else {
            return Some(base);
        };
        if self.lines_changed(shown, mine) < self.lines_changed(base, mine) {
            Some(shown)
        } else {
            Some(base)
        }
    }

    fn shown_version(&self, path: &RelPath) -> Option<Version> {
        let saved = self.saved.lock();
        let (_, shown) = saved.shown.iter().find(|(other, _)| other == path)?;
        *shown
    }

    /// How many lines differ between `from` and the member's version.
    fn lines_changed(&self, from: Version, mine: &Change) -> usize {
        let side = |version: Version| {
            let bytes = self.workspace.objects.get(version.content);
            let bytes = bytes.or_trace("reading a version to compare it")?;
            Some(Side::new(&mine.path.0, 0, bytes))
        };
        let (added, removed) = FileDiff::new(side(from), mine.after.and_then(side)).counts();
        added + removed
    }

    /// Whether the nearest folder above `path` that the workspace has cannot be written.
    fn is_in_read_only_folder(&self, path: &RelPath) -> bool {
        path.as_path()
            .ancestors()
            .skip(1)
            .map(|folder| self.workspace.root.join(folder))
            .find(|folder| folder.is_dir())
            .is_some_and(|folder| rustix::fs::access(folder, Access::WRITE_OK).is_err())
    }
}

/// Whether, after `changes`, a file stands where `path` needs a folder, or files lie below `path`.
fn is_obstructed(path: &RelPath, current: &Manifest, changes: &BTreeMap<RelPath, Change>) -> bool {
    let stays = |path: &RelPath| match changes.get(path) {
        Some(change) => change.after.is_some(),
        None => current.get(&path.0).is_some(),
    };
    let mut above = path.as_path().ancestors().skip(1);
    above.any(|folder| stays(&RelPath::from(folder)))
        || current
            .below(&path.0)
            .iter()
            .any(|entry| stays(&entry.path))
}
