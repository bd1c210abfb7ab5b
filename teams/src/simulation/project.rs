//! A project in memory: its files, a merge that knows whole files only, and a check.

use std::{
    collections::{BTreeMap, HashMap},
    hash::{DefaultHasher, Hash, Hasher},
};
use troupe_core::event::{Change, Digest, RelPath, Tree, Version};
use troupe_workspace::{ChangeSet, Conflict, ConflictKind, Landing, Line, Merged, Step, TreeId};

pub type Files = BTreeMap<RelPath, Version>;

pub fn path(name: &str) -> RelPath {
    RelPath(name.into())
}

pub fn version(text: &str) -> Version {
    Version {
        content: Digest::of(text.as_bytes()),
        mode: 0o644,
    }
}

pub fn apply(files: &mut Files, changes: &[Change]) {
    for change in changes {
        assert_eq!(
            files.get(&change.path).copied(),
            change.before,
            "{}",
            change.path
        );
        match change.after {
            Some(version) => files.insert(change.path.clone(), version),
            None => files.remove(&change.path),
        };
    }
}

fn id_of(files: &Files) -> TreeId {
    let mut hasher = DefaultHasher::new();
    for (path, version) in files {
        (path, version.content).hash(&mut hasher);
    }
    TreeId(hasher.finish().into())
}

/// The team's check: no file is bad or broken, and the two that clash are not both there.
pub fn passes(files: &Files) -> bool {
    let is_faulty = |path: &RelPath| path.0.starts_with(b"bad") || path.0.starts_with(b"broken");
    let clashing = files
        .keys()
        .filter(|path| path.0.starts_with(b"clash"))
        .count();
    clashing < 2 && !files.keys().any(is_faulty)
}

#[derive(Default)]
pub struct Project {
    pub files: Files,
    snapshots: HashMap<Digest, Files>,
}

impl Project {
    pub fn tree(&self, tree: &Tree) -> Files {
        let mut files = self.snapshots[&tree.snapshot].clone();
        apply(&mut files, &tree.changes);
        files
    }

    pub fn merge_line(&mut self, change_sets: &[ChangeSet]) -> Line {
        let head = id_of(&self.files);
        let snapshot = Digest::of(&head.0.to_le_bytes());
        self.snapshots.insert(snapshot, self.files.clone());
        let mut files = self.files.clone();
        let mut steps = Vec::new();
        for change_set in change_sets {
            let is_merged = |place: &usize| matches!(steps[*place], Step::Merged(_));
            let step = if !change_set.needs.iter().all(is_merged) {
                Step::Skipped
            } else if change_set.is_trial {
                merge(&mut files.clone(), &change_set.changes)
            } else {
                merge(&mut files, &change_set.changes)
            };
            steps.push(step);
        }
        Line {
            snapshot,
            head,
            steps,
        }
    }

    /// Writes a landing, unless the files have changed.
    pub fn land(&mut self, landing: &Landing) -> bool {
        let is_as_checked = landing
            .checked
            .is_none_or(|snapshot| self.snapshots[&snapshot] == self.files);
        let fits = |change: &Change| self.files.get(&change.path).copied() == change.before;
        if !is_as_checked || !landing.files.iter().all(fits) {
            return false;
        }
        apply(&mut self.files, &landing.files);
        true
    }
}

fn merge(files: &mut Files, work: &[Change]) -> Step {
    let mut changes = Vec::new();
    let mut conflicts = Vec::new();
    for change in work {
        let theirs = files.get(&change.path).copied();
        if theirs == change.before {
            changes.push(change.clone());
        } else if theirs != change.after {
            let path = change.path.clone();
            conflicts.push(Conflict {
                path,
                kind: ConflictKind::Lines,
            });
        }
    }
    if !conflicts.is_empty() {
        return Step::Conflicts(conflicts);
    }
    apply(files, &changes);
    Step::Merged(Merged {
        guarded_files: changes.clone(),
        files: changes,
        tree: id_of(files),
        guarded_tree: id_of(files),
        put_back: Vec::new(),
    })
}
