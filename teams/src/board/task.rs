//! One task on the board.

use jiff::Timestamp;
use serde::Serialize;
use std::sync::Arc;
use troupe_core::{
    event::{
        AgentTerms, Candidacy, Change, RelPath, TaskEnd, TaskRejected, TaskReviewed, TaskSpec,
        TeamStart, Tree,
    },
    ids::{MessageId, Seq, SessionId, TaskId},
    named_enum,
};

named_enum! {
    pub enum TaskStatus { Pending = "pending", Running = "running", Succeeded = "succeeded", Failed = "failed", Cancelled = "cancelled" }
}

#[derive(Clone, Debug)]
pub struct Task {
    pub spec: TaskSpec,
    pub session: SessionId,
    pub status: TaskStatus,
    /// Its plan was accepted.
    pub planned: bool,
    /// Its plan was rejected, and another took its place.
    pub superseded: bool,
    /// It did not succeed, and the leader has planned another way to the goal.
    pub replaced: bool,
    /// Its work has passed its own checks, and waits for the team's to pass.
    pub is_staged: bool,
    /// The last to take it up, if it runs on other machines.
    pub worker: Option<String>,
    pub end: Option<TaskEnd>,
    pub began: Option<Timestamp>,
    pub ended: Option<Timestamp>,
    /// The paths that it changed, once it has landed or failed.
    pub files: Vec<RelPath>,
    /// The checks that it landed with, or the one that it last failed.
    pub checks: Vec<CheckOutcome>,
    pub review: Option<Box<TaskReviewed>>,
    /// It is one of several tries at another task.
    pub candidate: Option<Candidacy>,
    /// The tries at it, once it has begun.
    pub candidates: Vec<TaskId>,
    /// The number of the one whose session and work it has taken over.
    pub chosen: Option<u32>,
    /// The person has taken back what it landed, or put in what it did not.
    pub is_overruled: bool,
    /// It is a script's agent.
    pub(crate) terms: Option<Arc<AgentTerms>>,
    pub(crate) progress: Box<Progress>,
    /// The tasks in `after` whose work is neither landed nor staged.
    pub(super) waits_for: usize,
    /// Those that wait for it have been told that they need not.
    pub(super) is_met: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct CheckOutcome {
    pub command: String,
    pub passed: bool,
}

/// How far a task's work has come.
#[derive(Clone, Debug, Default)]
pub(crate) struct Progress {
    /// Its last work that held no conflict markers. At first, what it took over from a failed task.
    pub work: Arc<[Change]>,
    /// The answer that is in the merge queue.
    pub submitted: Option<Submission>,
    /// What it was last told, and where the log has that.
    pub rejected: Option<(Seq, TaskRejected)>,
    /// The base that it was last given, and where the log has that.
    pub base: Option<(Seq, Tree)>,
    /// The paths of its last conflict.
    pub conflicts: Vec<RelPath>,
    /// How often it has been sent back without using an attempt.
    pub free_rounds: u32,
}

#[derive(Clone, Debug)]
pub(crate) struct Submission {
    pub seq: Seq,
    pub answer: String,
    pub ignored: Vec<RelPath>,
    pub read: Vec<MessageId>,
    /// A reviewer has accepted it.
    pub is_accepted: bool,
}

impl Task {
    pub fn result(&self) -> &str {
        self.end.as_ref().map_or("", |end| &end.result)
    }

    pub fn is_over(&self) -> bool {
        self.status > TaskStatus::Running
    }

    /// Whether it has ended without succeeding.
    pub fn is_lost(&self) -> bool {
        self.status > TaskStatus::Succeeded
    }

    /// Whether the person has put in its work, which did not land.
    pub fn is_applied(&self) -> bool {
        self.is_overruled && self.is_lost()
    }

    /// Whether its work waits in the merge queue.
    pub fn is_queued(&self) -> bool {
        self.progress.submitted.is_some()
    }

    /// Its place in the merge queue, as a number that grows with each submission.
    pub fn queued_at(&self) -> Option<Seq> {
        Some(self.progress.submitted.as_ref()?.seq)
    }

    /// Whether its work waits for a reviewer's verdict. A candidate's is checked first.
    pub fn awaits_review(&self, team: &TeamStart) -> bool {
        let submitted = self.progress.submitted.as_ref();
        self.candidate.is_none()
            && team.reviewer_of(&self.spec).is_some()
            && submitted.is_some_and(|submitted| !submitted.is_accepted)
    }

    /// Whether its candidates are at work, and none has been chosen.
    pub fn is_contested(&self) -> bool {
        !self.candidates.is_empty() && self.chosen.is_none() && !self.is_over()
    }

    /// Whether it counts as a task of the plan.
    pub fn is_in_plan(&self) -> bool {
        !self.superseded && self.candidate.is_none()
    }

    /// How many it may use.
    pub(crate) fn attempts(&self, team: &TeamStart) -> u32 {
        self.terms
            .as_ref()
            .map_or(team.attempts, |terms| terms.attempts)
    }

    /// What its answer must fit.
    pub(crate) fn schema(&self) -> Option<&serde_json::Value> {
        self.terms.as_ref()?.schema.as_ref()
    }

    pub(crate) fn attempts_used(&self) -> u32 {
        let rejected = self.progress.rejected.as_ref();
        rejected.map_or(0, |(_, rejected)| rejected.attempt)
    }
}
