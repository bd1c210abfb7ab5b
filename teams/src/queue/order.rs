//! The order in which the work that waits is merged.

use super::{Busy, Decision, Entry, MergeQueue, line::MergedLine};
use crate::graph::running_order;
use std::collections::HashMap;
use troupe_core::ids::TaskId;
use troupe_workspace::ChangeSet;

impl MergeQueue {
    pub(super) fn merge(&mut self) -> Decision {
        let mut places: HashMap<&TaskId, usize> = HashMap::new();
        let mut tasks = Vec::new();
        let mut change_sets = Vec::new();
        for entry in after_their_dependencies(self.staged_first()) {
            let needs = entry.after.iter().filter_map(|id| places.get(id));
            change_sets.push(ChangeSet {
                changes: entry.changes.clone(),
                may_change: entry.may_change.clone(),
                needs: needs.copied().collect(),
                is_trial: entry.trial.is_some(),
            });
            places.insert(&entry.task, tasks.len());
            tasks.push(entry.task.clone());
        }
        self.is_stale = false;
        self.busy = Some(Busy::Merging(tasks));
        self.has_lock |= self.moves > 0;
        Decision::Merge {
            change_sets,
            keeps_lock: self.has_lock,
        }
    }

    /// The staged work keeps its order, so that its verdicts hold. The trials come next, and then the rest as it came.
    fn staged_first(&self) -> Vec<&Entry> {
        let earlier = self.line.iter().flat_map(MergedLine::tasks);
        let earlier = earlier.chain(self.put_last.last());
        let places: HashMap<&TaskId, usize> = earlier.zip(0..).collect();
        let mut entries: Vec<&Entry> = self.entries.iter().collect();
        entries.sort_by_key(|entry| {
            if !self.staged.contains(&entry.task) {
                return usize::MAX - usize::from(entry.trial.is_some());
            }
            places.get(&entry.task).copied().unwrap_or(0)
        });
        entries
    }
}

/// Keeps the order as far as each task can come after those that it follows. One that follows a task which is
/// not there is left out.
fn after_their_dependencies(entries: Vec<&Entry>) -> Vec<&Entry> {
    let places: HashMap<&TaskId, usize> =
        entries.iter().map(|entry| &entry.task).zip(0..).collect();
    let mut edges = Vec::new();
    for (own, entry) in entries.iter().enumerate() {
        // To wait for itself is to wait for ever.
        let earlier = entry
            .after
            .iter()
            .map(|id| places.get(id).copied().unwrap_or(own));
        edges.push(earlier.collect());
    }
    let order = running_order(&edges).into_iter();
    order.map(|place| entries[place]).collect()
}
