//! The order in which the work that waits is merged.

use super::{Busy, Decision, Entry, MergeQueue, line::MergedLine};
use std::collections::{BTreeSet, HashMap};
use troupe_core::ids::TaskId;
use troupe_workspace::Candidate;

impl MergeQueue {
    pub(super) fn merge(&mut self) -> Decision {
        let mut places: HashMap<&TaskId, usize> = HashMap::new();
        let mut tasks = Vec::new();
        let mut candidates = Vec::new();
        for entry in after_their_dependencies(self.staged_first()) {
            let needs = entry.after.iter().filter_map(|id| places.get(id));
            candidates.push(Candidate {
                changes: entry.changes.clone(),
                may_change: entry.may_change.clone(),
                needs: needs.copied().collect(),
            });
            places.insert(&entry.task, tasks.len());
            tasks.push(entry.task.clone());
        }
        self.is_stale = false;
        self.busy = Some(Busy::Merging(tasks));
        self.has_lock |= self.moves > 0;
        Decision::Merge {
            candidates,
            keeps_lock: self.has_lock,
        }
    }

    /// The staged work keeps its order, so that its verdicts hold. The rest follows as it came.
    fn staged_first(&self) -> Vec<&Entry> {
        let earlier = self.line.iter().flat_map(MergedLine::tasks);
        let earlier = earlier.chain(self.put_last.last());
        let places: HashMap<&TaskId, usize> = earlier.zip(0..).collect();
        let mut entries: Vec<&Entry> = self.entries.iter().collect();
        entries.sort_by_key(|entry| {
            if !self.staged.contains(&entry.task) {
                return usize::MAX;
            }
            places.get(&entry.task).copied().unwrap_or(0)
        });
        entries
    }
}

/// Keeps the order as far as each task can come after those that it follows. One that follows a task which is
/// not there is left out.
fn after_their_dependencies(entries: Vec<&Entry>) -> Vec<&Entry> {
    let mut dependants: HashMap<&TaskId, Vec<usize>> = HashMap::new();
    let mut waits_for = Vec::new();
    for (place, entry) in entries.iter().enumerate() {
        waits_for.push(entry.after.len());
        for id in &entry.after {
            dependants.entry(id).or_default().push(place);
        }
    }
    let mut ready: BTreeSet<usize> = (0..entries.len())
        .filter(|place| waits_for[*place] == 0)
        .collect();
    let mut ordered = Vec::new();
    while let Some(place) = ready.pop_first() {
        let entry = entries[place];
        ordered.push(entry);
        for dependant in dependants.remove(&entry.task).unwrap_or_default() {
            waits_for[dependant] -= 1;
            if waits_for[dependant] == 0 {
                ready.insert(dependant);
            }
        }
    }
    ordered
}
