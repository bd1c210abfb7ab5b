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
pub struct Candidate {
    pub changes: Arc<[Change]>,
    /// The protected files that it is excused from.
    pub may_change: Vec<String>,
    /// The earlier candidates that it builds on, by their place. It is merged only if they are.
    pub needs: Vec<usize>,
}

/// A snapshot of the person's files, and what became of each candidate on top of it and of those before.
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

/// A candidate that has merged cleanly.
#[derive(Clone, Debug)]
pub struct Merged {
    pub files: Vec<Change>,
    pub tree: TreeId,
    /// The same two for the line with every candidate's protected files put back.
    pub guarded_files: Vec<Change>,
    pub guarded_tree: TreeId,
    /// This candidate's protected files.
    pub put_back: Vec<RelPath>,
}

impl Workspace {
    /// Takes a snapshot, and merges each candidate in turn. What the merges make is kept for `run`.
    pub fn merge_line(
        &self,
        run: &RunId,
        candidates: &[Candidate],
        protection: &Protection,
    ) -> Result<Line> {
        let snapshot = self.snapshot(run)?;
        let head = self.tree_id(snapshot)?;
        let mut tree = LoadedTree::new(self.manifest(snapshot)?);
        let mut guarded = tree.clone();
        let mut id = head;
        let mut guarded_id = head;
        let mut steps = Vec::new();
        for candidate in candidates {
            let is_merged = |place: &usize| matches!(steps.get(*place), Some(Step::Merged(_)));
            if !candidate.needs.iter().all(is_merged) {
                steps.push(Step::Skipped);
                continue;
            }
            let Merge { changes, conflicts } = self.merge(&candidate.changes, &tree)?;
            if !conflicts.is_empty() {
                steps.push(Step::Conflicts(conflicts));
                continue;
            }
            let breaches = protection.breaches(&changes, &candidate.may_change)?;
            let put_back: Vec<RelPath> =
                breaches.iter().map(|change| change.path.clone()).collect();
            let guarded_files = self.merge_guarded(&changes, &put_back, &guarded)?;
            tree.apply(&changes);
            guarded.apply(&guarded_files);
            id = id.with(&changes);
            guarded_id = guarded_id.with(&guarded_files);
            steps.push(Step::Merged(Merged {
                files: changes,
                tree: id,
                guarded_files,
                guarded_tree: guarded_id,
                put_back,
            }));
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
