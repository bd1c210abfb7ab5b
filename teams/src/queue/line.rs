//! The line as it was last merged. A length stands for the tree with that many tasks' work in it.

use super::{Check, Entry};
use std::collections::{HashMap, HashSet};
use troupe_core::{
    event::{Digest, RelPath, Tree},
    ids::TaskId,
};
use troupe_workspace::{Conflict, Line, Merged, Step, TreeId};

/// So that the log of a long line does not grow with its square.
const MOST_NAMED_TASKS: usize = 100;

pub(super) struct MergedLine {
    pub snapshot: Digest,
    pub head: TreeId,
    pub merged: Vec<(Entry, Merged)>,
    pub conflicting: Vec<(Entry, Vec<Conflict>)>,
    /// For each trial, a line of its own that ends with it.
    pub trials: Vec<MergedLine>,
}

/// One of the two trees that a length must pass on.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Variant {
    pub id: TreeId,
    pub length: usize,
    /// It has the protected files put back.
    pub is_guarded: bool,
}

impl MergedLine {
    /// `tasks` are those of the line's steps.
    pub fn new(line: Line, tasks: &[TaskId], entries: &[Entry]) -> Self {
        let mut merged = Vec::new();
        let mut conflicting = Vec::new();
        let mut trials = Vec::new();
        let entries: HashMap<&TaskId, &Entry> =
            entries.iter().map(|entry| (&entry.task, entry)).collect();
        for (task, step) in tasks.iter().zip(line.steps) {
            match (entries.get(task).copied(), step) {
                (Some(entry), Step::Merged(step)) if entry.trial.is_some() => {
                    let mut merged = merged.clone();
                    merged.push((entry.clone(), step));
                    trials.push(Self {
                        snapshot: line.snapshot,
                        head: line.head,
                        merged,
                        conflicting: Vec::new(),
                        trials: Vec::new(),
                    });
                }
                (Some(entry), Step::Merged(step)) => merged.push((entry.clone(), step)),
                (Some(entry), Step::Conflicts(conflicts)) => {
                    conflicting.push((entry.clone(), conflicts))
                }
                _ => {}
            }
        }
        Self {
            snapshot: line.snapshot,
            head: line.head,
            merged,
            conflicting,
            trials,
        }
    }

    pub fn len(&self) -> usize {
        self.merged.len()
    }

    pub fn tasks(&self) -> impl Iterator<Item = &TaskId> {
        self.merged.iter().map(|(entry, _)| &entry.task)
    }

    /// The tree of this length, and then the one with protected files put back if that is another.
    pub fn variants(&self, length: usize) -> Vec<Variant> {
        let variant = |id, is_guarded| Variant {
            id,
            length,
            is_guarded,
        };
        let Some((_, last)) = self.merged[..length].last() else {
            return vec![variant(self.head, false)];
        };
        let mut variants = vec![variant(last.tree, false)];
        if last.guarded_tree != last.tree {
            variants.push(variant(last.guarded_tree, true));
        }
        variants
    }

    pub fn holds(&self, tree: TreeId) -> bool {
        let is_it = |(_, step): &(Entry, Merged)| step.tree == tree || step.guarded_tree == tree;
        self.head == tree
            || self.merged.iter().any(is_it)
            || self
                .trials
                .iter()
                .flat_map(|trial| trial.merged.last())
                .any(is_it)
    }

    pub fn tree(&self, length: usize) -> Tree {
        let steps = self.merged[..length].iter();
        Tree {
            snapshot: self.snapshot,
            changes: steps.flat_map(|(_, step)| step.files.clone()).collect(),
        }
    }

    /// The checks of every task within this length, each once.
    pub fn commands(&self, length: usize) -> Vec<&str> {
        let mut seen = HashSet::new();
        let all = self.merged[..length]
            .iter()
            .flat_map(|(entry, _)| &entry.checks);
        all.map(String::as_str)
            .filter(|command| seen.insert(*command))
            .collect()
    }

    pub fn put_back(&self, length: usize) -> Vec<RelPath> {
        let steps = self.merged[..length].iter();
        steps.flat_map(|(_, step)| step.put_back.clone()).collect()
    }

    pub fn check(&self, variant: Variant, commands: &[&str]) -> Check {
        let mut tree = self.tree(variant.length);
        if variant.is_guarded {
            let steps = self.merged[..variant.length].iter();
            tree.changes = steps
                .flat_map(|(_, step)| step.guarded_files.clone())
                .collect();
        }
        let named = &self.merged[variant.length.saturating_sub(MOST_NAMED_TASKS)..variant.length];
        Check {
            id: variant.id,
            tree,
            commands: commands.iter().map(|command| (*command).into()).collect(),
            tasks: named.iter().map(|(entry, _)| entry.task.clone()).collect(),
        }
    }
}
