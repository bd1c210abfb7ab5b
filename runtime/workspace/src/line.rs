//! Merges the work of several tasks, one after another, onto the person's files as they are now.

use crate::{
    Conflict, Protection, Result, TreeId, Workspace,
    tree::{LoadedTree, Merge},
};
use std::sync::Arc;
use troupe_core::{
    event::{Change, Digest, RelPath},
    ids::RunId,
};

/// One task's work, to be merged.
#[derive(Clone, Debug)]
pub struct ChangeSet {
    pub changes: Arc<[Change]>,
    /// The protected files that it is excused from.
    pub may_change: Vec<String>,
    /// The earlier change sets that it builds on, by their place. It is merged only if they are.
    pub needs: Vec<usize>,
    /// It is only tried there, and what follows is merged without it.
    pub is_trial: bool,
}

/// A snapshot of the person's files, and what became of each change set on top of it and of those before.
#[derive(Clone, Debug)]
pub struct Line {
    pub snapshot: Digest,
    pub head: TreeId,
    pub steps: Vec<Step>,
}

#[derive(Clone, Debug)]
pub enum Step {
    Merged(Merged),
    /// It is left out.
    Conflicts(Vec<Conflict>),
    /// It is left out, with one that it needs.
    Skipped,
}

/// A change set that has merged cleanly.
#[derive(Clone, Debug)]
pub struct Merged {
    pub files: Vec<Change>,
    pub tree: TreeId,
    /// The same two for the line with every change set's protected files put back.
    pub guarded_files: Vec<Change>,
    pub guarded_tree: TreeId,
    /// This change set's protected files.
    pub put_back: Vec<RelPath>,
}

impl Workspace {
    /// Takes a snapshot, and merges each change set in turn. What the merges make is kept for `run`.
    pub fn merge_line(
        &self,
        run: &RunId,
        change_sets: &[ChangeSet],
        protection: &Protection,
    ) -> Result<Line> {
        let snapshot = self.snapshot(run)?;
        let head = self.tree_id(snapshot)?;
        let mut tree = LoadedTree::new(self.manifest(snapshot)?);
        let mut guarded = tree.clone();
        let mut id = head;
        let mut guarded_id = head;
        let mut steps = Vec::new();
        for change_set in change_sets {
            let is_merged = |place: &usize| matches!(steps.get(*place), Some(Step::Merged(_)));
            if !change_set.needs.iter().all(is_merged) {
                steps.push(Step::Skipped);
                continue;
            }
            let Merge { changes, conflicts } = self.merge(&change_set.changes, &tree)?;
            if !conflicts.is_empty() {
                steps.push(Step::Conflicts(conflicts));
                continue;
            }
            let breaches = self.breaches(protection, &changes, &change_set.may_change)?;
            let put_back: Vec<RelPath> =
                breaches.iter().map(|change| change.path.clone()).collect();
            let guarded_files = self.merge_guarded(&changes, &put_back, &guarded)?;
            let merged = Merged {
                tree: id.with(&changes),
                files: changes,
                guarded_tree: guarded_id.with(&guarded_files),
                guarded_files,
                put_back,
            };
            if !change_set.is_trial {
                tree.apply(&merged.files);
                guarded.apply(&merged.guarded_files);
                id = merged.tree;
                guarded_id = merged.guarded_tree;
            }
            steps.push(Step::Merged(merged));
        }
        Ok(Line {
            snapshot,
            head,
            steps,
        })
    }

    /// What `changes` do to the guarded tree. Where they clash with a file that was put back, that stays.
    fn merge_guarded(
        &self,
        changes: &[Change],
        put_back: &[RelPath],
        guarded: &LoadedTree,
    ) -> Result<Vec<Change>> {
        let mut allowed = changes.to_vec();
        allowed.retain(|change| put_back.binary_search(&change.path).is_err());
        let Merge {
            mut changes,
            conflicts,
        } = self.merge(&allowed, guarded)?;
        for conflict in conflicts {
            changes
                .retain(|change| change.path != conflict.path && change.path != conflict.aside());
        }
        Ok(changes)
    }
}
