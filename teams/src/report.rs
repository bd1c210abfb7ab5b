//! How a team ended, and its plan in words.

use crate::{Board, CheckOutcome, Task, TaskStatus, prompts};
use serde::Serialize;
use std::path::PathBuf;
use troupe_core::{
    event::{Limit, Outcome, RelPath},
    ids::{RunId, SessionId, TaskId},
    model::Usage,
};

#[derive(Clone, Debug, Serialize)]
pub struct Report {
    pub id: RunId,
    pub status: Outcome,
    pub report: String,
    pub tasks: Vec<TaskReport>,
    /// Why it stopped or failed.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub reason: String,
    #[serde(skip)]
    pub limit: Option<Limit>,
    /// It has stopped for a plan, which `report` holds.
    #[serde(skip)]
    pub waits_with_plan: bool,
    /// The team's `setup`, if the person has to run it for what has landed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub setup: Option<String>,
    pub usage: Usage,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct TaskReport {
    pub id: TaskId,
    pub member: String,
    pub after: Vec<TaskId>,
    pub status: TaskStatus,
    pub session: SessionId,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub worker: Option<String>,
    pub result: String,
    /// The paths that it changed, whether or not they landed.
    pub files: Vec<RelPath>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub may_change: Vec<String>,
    pub usage: Usage,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub patch: Option<PathBuf>,
    /// Those that it landed with, or the one that it last failed.
    pub checks: Vec<CheckOutcome>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub review: Option<ReviewReport>,
    /// The one that was chosen has `succeeded`. The task's `usage` holds theirs.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub candidates: Vec<TaskReport>,
}

/// The last verdict on a task.
#[derive(Clone, Debug, Serialize)]
pub struct ReviewReport {
    pub accept: bool,
    pub reason: String,
    pub session: SessionId,
}

impl TaskReport {
    fn of(task: &Task, board: &Board) -> Self {
        let tries = board.candidates_of(task);
        let candidates: Vec<Self> = tries.map(|other| Self::of(other, board)).collect();
        let mut usage = task.end.as_ref().map(|end| end.usage).unwrap_or_default();
        for candidate in &candidates {
            usage += candidate.usage;
        }
        let review = task.review.as_ref().map(|review| ReviewReport {
            accept: review.accept,
            reason: review.reason.clone(),
            session: review.session.clone(),
        });
        Self {
            checks: task.checks.clone(),
            worker: task.worker.clone(),
            review,
            candidates,
            id: task.spec.id.clone(),
            member: task.spec.member.clone(),
            after: task.spec.after.clone(),
            status: task.status,
            session: task.session.clone(),
            result: task.result().into(),
            files: task.files.clone(),
            may_change: task.spec.may_change.clone(),
            usage,
            patch: task.end.as_ref().and_then(|end| end.patch.clone()),
        }
    }
}

impl Board {
    pub fn task_reports(&self) -> Vec<TaskReport> {
        let tasks = self.tasks_in_plan();
        tasks.map(|task| TaskReport::of(task, self)).collect()
    }

    /// `beyond` is what the leader and unfinished tasks have used.
    pub(crate) fn conclude(&self, id: &RunId, beyond: Usage) -> Report {
        let end = self.end.as_ref();
        let waits_with_plan = self.waits_with_plan();
        let report = match &self.report {
            Some(report) => report.clone(),
            None if waits_with_plan => self.describe_plan(),
            None => prompts::plain_report(self),
        };
        let mut setup = None;
        if self.needs_setup {
            setup = self.team.as_ref().and_then(|team| team.setup.clone());
        }
        let mut usage = self.usage;
        usage += beyond;
        Report {
            id: id.clone(),
            status: end.map_or(Outcome::Interrupted, |end| end.outcome),
            report,
            tasks: self.task_reports(),
            reason: end.map(|end| end.reason.clone()).unwrap_or_default(),
            limit: end.and_then(|end| end.limit),
            waits_with_plan,
            setup,
            usage,
        }
    }

    /// The tasks that wait for approval, for a person to read.
    pub(crate) fn describe_plan(&self) -> String {
        let tasks: Vec<String> = self.unplanned().map(|task| self.describe(task)).collect();
        tasks.join("\n\n")
    }

    fn describe(&self, Task { spec, .. }: &Task) -> String {
        let mut text = format!("## {} ({}", spec.id, spec.member);
        if !spec.after.is_empty() {
            let after: Vec<&str> = spec.after.iter().map(TaskId::as_str).collect();
            text += &format!(", after {}", after.join(", "));
        }
        if let Some(from) = &spec.from {
            text += &format!(", from the work of {from}");
        }
        if spec.tries() > 1 {
            text += &format!(", {} candidates", spec.tries());
        }
        if let Some(reviewer) = self.team.as_ref().and_then(|team| team.reviewer_of(spec)) {
            text += &format!(", reviewed by {reviewer}");
        }
        text += &format!(")\n{}", spec.prompt.trim());
        for check in self.team.iter().flat_map(|team| team.checks_of(spec, true)) {
            text += &format!("\nCheck: {check}");
        }
        if !spec.may_change.is_empty() {
            text += &format!("\nMay change: {}", spec.may_change.join(", "));
        }
        text
    }
}
