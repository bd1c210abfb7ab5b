//! Several sessions try one task apart. The task takes over the session of one, and the others are stopped.

use super::{Effect, Stop, TeamMachine};
use crate::{
    Task,
    graph::candidate_id,
    queue::{Standing, Trial},
};
use troupe_core::{
    event::{Candidacy, Event, TaskChosen, TaskCreated, TaskRunning, TaskSpec},
    ids::TaskId,
    text,
};
use troupe_workspace::Work;

/// Of each candidate's failure, in its task's.
const REASON_BYTES: usize = 3000;

impl TeamMachine {
    pub(super) fn needs_candidates(&self, task: &Task) -> bool {
        task.spec.tries() > 1 && task.candidates.is_empty() && self.member_of(task).writes
    }

    pub(super) fn open_contest(&mut self, spec: &TaskSpec) {
        let task = spec.id.clone();
        self.log(Event::TaskRunning(TaskRunning { task }));
        for number in 1..=spec.tries() {
            let id = candidate_id(&spec.id, number);
            let session = format!("t{}", self.board.created + 1);
            self.log(Event::TaskCreated(Box::new(TaskCreated {
                task: id.clone(),
                session: self.setup.session.child(session),
                terms: None,
                spec: TaskSpec {
                    id,
                    candidates: None,
                    ..spec.clone()
                },
                candidate: Some(Candidacy {
                    of: spec.id.clone(),
                    number,
                }),
            })));
        }
        self.contests.insert(spec.id.clone());
    }

    /// Takes up the contests of an earlier process.
    pub(super) fn recover_contests(&mut self) {
        for task in self.board.tasks.iter().filter(|task| !task.is_over()) {
            if task.is_contested() {
                self.contests.insert(task.spec.id.clone());
            } else if task.candidate.is_some() && !self.board.in_plan(task).is_contested() {
                self.losers.insert(task.spec.id.clone());
            }
        }
        for task in self.contests.clone() {
            self.log(Event::TaskRunning(TaskRunning { task }));
        }
    }

    pub(super) fn trial_of(&self, task: &Task) -> Option<Trial> {
        let own = &task.candidate.as_ref()?.of;
        let may_help = |other: &Task| {
            let is_to_come = other.is_in_plan() && !other.is_over() && !other.is_staged;
            is_to_come && other.spec.id != *own && self.member_of(other).writes
        };
        if self.board.tasks.iter().any(may_help) {
            return Some(Trial::Part);
        }
        Some(Trial::Whole)
    }

    /// The candidates that have done best in their trials. One that has changed nothing comes last, since it
    /// passes any check that passed before.
    pub(super) fn finalists<'a>(&'a self, task: &'a Task) -> Vec<&'a Task> {
        let standing = |candidate: &Task| {
            let standing = self.standings.get(&candidate.spec.id)?;
            Some((candidate.progress.work.is_empty(), *standing))
        };
        let best = self.board.candidates_of(task).filter_map(standing).min();
        let mut candidates: Vec<&Task> = self.board.candidates_of(task).collect();
        candidates.retain(|candidate| best.is_some() && standing(candidate) == best);
        candidates
    }

    /// Whether nothing that is still to come can change which candidates a task is to be settled from.
    fn is_decided(&self, task: &Task) -> bool {
        let mut open = self
            .board
            .candidates_of(task)
            .filter(|other| !other.is_over());
        let Some(first) = self.finalists(task).first().copied() else {
            return open.next().is_none();
        };
        let is_unbeatable =
            self.standings[&first.spec.id] == Standing::Passes && !first.progress.work.is_empty();
        if is_unbeatable && self.reviewer_of(task).is_none() {
            return true;
        }
        open.all(|other| {
            self.standings.contains_key(&other.spec.id) || self.paused.contains_key(&other.spec.id)
        })
    }

    /// Ends a contest, if one is decided.
    pub(super) fn settle_contest(&mut self) -> bool {
        let mut tasks = self.contests.iter().filter_map(|id| self.board.task(id));
        let Some(task) = tasks.find(|task| self.is_decided(task)) else {
            return false;
        };
        let id = task.spec.id.clone();
        match self.finalists(task).first() {
            Some(_) if self.reviewer_of(task).is_some() => self.to_review.push_back(id.clone()),
            Some(first) => {
                self.choose(&id, first.spec.id.clone());
                self.admit(&id);
            }
            None => {
                let mut reason = String::from("No candidate succeeded.");
                for candidate in self.board.candidates_of(task) {
                    let result = text::head_and_tail(candidate.result(), REASON_BYTES);
                    reason += &format!("\n{}: {result}", candidate.spec.id);
                }
                self.fail_contest(&id, reason);
            }
        }
        self.contests.remove(&id);
        true
    }

    pub(super) fn choose(&mut self, task: &TaskId, candidate: TaskId) {
        self.standings.remove(&candidate);
        self.log(Event::TaskChosen(TaskChosen {
            task: task.clone(),
            candidate,
        }));
        self.stop_candidates(task);
    }

    /// Fails a task with the work of its best candidate, for a later task to start from.
    pub(super) fn fail_contest(&mut self, id: &TaskId, reason: String) {
        let Some(task) = self.board.task(id) else {
            return;
        };
        let mut best_first = self.finalists(task);
        best_first.extend(self.board.candidates_of(task));
        let mut works = best_first
            .into_iter()
            .map(|candidate| &candidate.progress.work);
        let changes = works.find(|work| !work.is_empty());
        let work = Work {
            changes: changes.map(|work| work.to_vec()).unwrap_or_default(),
            ..Work::default()
        };
        self.stop_candidates(id);
        self.fail(id, reason, Some(work));
    }

    fn stop_candidates(&mut self, id: &TaskId) {
        let candidates = self.board.task(id).map(|task| task.candidates.clone());
        for candidate in candidates.unwrap_or_default() {
            let is_ending = self.failing.contains_key(&candidate);
            if is_ending || self.board.task(&candidate).is_none_or(Task::is_over) {
                continue;
            }
            self.standings.remove(&candidate);
            self.paused.remove(&candidate);
            self.queue.withdraw(&candidate);
            if self.running.contains(&candidate) {
                self.perform(Effect::StopAttempt(candidate.clone()));
            }
            self.losers.insert(candidate);
        }
    }

    /// Takes the next step towards the end of a candidate that has lost, if there is one to take.
    pub(super) fn dismiss_loser(&mut self) -> bool {
        let is_idle = |id: &&TaskId| {
            !self.running.contains(id)
                && !self.queue.is_landing(id)
                && !self.failing.contains_key(id)
                && !self.paused.contains_key(id)
        };
        let loser = self.losers.iter().find(is_idle);
        let Some(task) = loser.and_then(|id| self.board.task(id)) else {
            return false;
        };
        let id = task.spec.id.clone();
        if task.is_queued() || task.began.is_none() || !self.member_of(task).writes {
            self.dismiss(&id, None);
            return true;
        }
        let session = task.session.clone();
        self.running.insert(id.clone());
        self.perform(Effect::Collect { task: id, session });
        true
    }

    pub(super) fn collected(&mut self, id: &TaskId, work: Result<Work, String>) {
        self.running.remove(id);
        match work {
            Ok(work) => self.dismiss(id, Some(work)),
            Err(cause) => self.hold(id, Stop::fault(&cause)),
        }
    }

    fn dismiss(&mut self, id: &TaskId, work: Option<Work>) {
        let reason = if self.team.scripted {
            "The script ended first."
        } else {
            "It was not chosen."
        };
        self.fail(id, reason.into(), work);
    }
}
