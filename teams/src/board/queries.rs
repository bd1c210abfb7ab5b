//! What the board says of the team as a whole.

use super::{Board, Task, TaskStatus};
use std::collections::{BTreeSet, HashSet};
use troupe_core::{
    event::Limit,
    ids::{SessionId, TaskId},
};

impl Board {
    /// The tasks that may start, those that have begun first.
    pub(crate) fn ready(&self) -> impl Iterator<Item = &Task> {
        self.ready
            .iter()
            .map(|(_, position)| &self.tasks[*position])
    }

    /// The tasks that have not begun and wait, however indirectly, for one that did not succeed.
    pub(crate) fn doomed_by(&self, failed: &TaskId) -> Vec<TaskId> {
        let mut doomed = BTreeSet::new();
        let mut pending = vec![failed];
        while let Some(id) = pending.pop() {
            for &position in self.dependants.get(id).into_iter().flatten() {
                let task = &self.tasks[position];
                if !task.is_over() && task.began.is_none() && doomed.insert(position) {
                    pending.push(&task.spec.id);
                }
            }
        }
        let ids = doomed
            .into_iter()
            .map(|position| &self.tasks[position].spec.id);
        ids.cloned().collect()
    }

    /// All but candidates, and the tasks of a plan that was rejected.
    pub(crate) fn tasks_in_plan(&self) -> impl Iterator<Item = &Task> {
        self.tasks.iter().filter(|task| task.is_in_plan())
    }

    pub fn candidates_of<'a>(&'a self, task: &'a Task) -> impl Iterator<Item = &'a Task> {
        task.candidates.iter().filter_map(|id| self.task(id))
    }

    /// The task itself, or the one that it is a candidate of.
    pub(crate) fn in_plan<'a>(&'a self, task: &'a Task) -> &'a Task {
        let candidacy = task.candidate.as_ref();
        candidacy.and_then(|own| self.task(&own.of)).unwrap_or(task)
    }

    /// Whether the team has stopped to show a plan.
    pub fn waits_with_plan(&self) -> bool {
        let end = self.end.as_ref();
        end.is_some_and(|end| end.limit == Some(Limit::Plan))
    }

    pub fn unfinished(&self) -> usize {
        self.unfinished
    }

    pub fn unplanned(&self) -> impl Iterator<Item = &Task> {
        self.tasks
            .iter()
            .filter(|task| !task.planned && !task.is_over())
    }

    /// How many tasks stand between the team and its goal.
    pub fn shortfall(&self) -> usize {
        self.tasks_in_plan()
            .filter(|task| task.status != TaskStatus::Succeeded && !task.replaced)
            .count()
    }

    /// The tasks that were cancelled only for want of `again`, which are now to be tried again.
    pub(crate) fn revived_by<'a>(
        &'a self,
        again: impl IntoIterator<Item = &'a TaskId>,
    ) -> Vec<&'a Task> {
        let mut coming: HashSet<&TaskId> = again.into_iter().collect();
        let mut pending: Vec<&TaskId> = coming.iter().copied().collect();
        pending.sort();
        let mut revived = Vec::new();
        while let Some(id) = pending.pop() {
            for &position in self.dependants.get(id).into_iter().flatten() {
                let task = &self.tasks[position];
                let is_met = |id: &TaskId| {
                    coming.contains(id) || self.task(id).is_some_and(|task| task.is_met)
                };
                if task.status == TaskStatus::Cancelled
                    && task.planned
                    && task.candidate.is_none()
                    && task.spec.after.iter().all(is_met)
                    && coming.insert(&task.spec.id)
                {
                    pending.push(&task.spec.id);
                    revived.push(task);
                }
            }
        }
        revived
    }

    /// The tasks that failed with their provider, and those that were cancelled for it.
    pub(crate) fn resumable(&self) -> Vec<&Task> {
        let is_resumable = |task: &&Task| task.end.as_ref().is_some_and(|end| end.resumable);
        let mut tasks: Vec<&Task> = self.tasks.iter().filter(is_resumable).collect();
        tasks.extend(self.revived_by(tasks.iter().map(|task| &task.spec.id)));
        tasks
    }

    /// The sessions that have begun and are to go on. Their copies hold work that has neither landed nor been kept.
    pub(crate) fn open_sessions(&self) -> Vec<SessionId> {
        let mut tasks = self.resumable();
        tasks.extend(
            self.tasks
                .iter()
                .filter(|task| !task.is_over() && task.began.is_some()),
        );
        tasks.into_iter().map(|task| task.session.clone()).collect()
    }

    /// Whether the leader has a round of planning left.
    pub(crate) fn may_plan(&self) -> bool {
        let team = self.team.as_ref();
        let used = self.rounds.saturating_sub(self.free_rounds);
        !self.plans_over && team.is_some_and(|team| team.planned && used <= team.replans)
    }

    /// It ran to its report, so `resume` only prints it.
    pub fn is_finished(&self) -> bool {
        self.report.is_some() && !self.in_turn && self.resumable().is_empty()
    }
}
