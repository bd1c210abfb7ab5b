//! The events of a team's own log.

use super::{Change, is_default};
use crate::{
    ids::{MessageId, SessionId, TaskId},
    model::Usage,
    policy::Mode,
};
use serde::{Deserialize, Serialize};
use std::{collections::BTreeMap, path::PathBuf};

/// The team as it was read, so that `resume` does not depend on its file.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TeamStart {
    pub goal: String,
    pub max_parallel: usize,
    pub attempts: u32,
    pub replans: u32,
    pub setup: Option<String>,
    pub check: Option<String>,
    pub budget: Budget,
    pub leader: Option<Role>,
    pub members: BTreeMap<String, Role>,
    /// The leader makes the plan.
    pub planned: bool,
    /// Each plan waits for a person, also after a `resume`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub review: bool,
}

impl TeamStart {
    /// What a task must pass. Its own check takes the place of the team's only if a person wrote it, not the leader.
    pub fn checks_of(&self, task: &TaskSpec, writes: bool) -> Vec<String> {
        let mut checks: Vec<String> = Vec::new();
        checks.extend(task.check.clone());
        if writes && (self.planned || task.check.is_none()) {
            checks.extend(self.check.clone());
        }
        checks.retain(|check| !check.trim().is_empty());
        checks.dedup();
        checks
    }
}

/// The most that a team may spend.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Budget {
    pub tokens: u64,
    pub cost: Option<f64>,
    pub minutes: Option<f64>,
}

impl Budget {
    /// Whether the limits on cost and time, where set, are above zero.
    pub fn is_positive(&self) -> bool {
        [self.cost, self.minutes]
            .into_iter()
            .flatten()
            .all(|limit| limit > 0.0)
    }
}

impl Default for Budget {
    fn default() -> Self {
        Self {
            tokens: 10_000_000,
            cost: None,
            minutes: None,
        }
    }
}

/// How a team's leader or one of its members is set up.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Role {
    pub instructions: String,
    pub mode: Option<Mode>,
    pub model: Option<String>,
    pub preset: Option<String>,
    pub max_steps: Option<u32>,
    pub knowledge: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
// This is the schema of a leader's `plan`, where a doc comment would be sent to the model.
#[schemars(!deny_unknown_fields)]
pub struct TaskSpec {
    #[schemars(with = "String")]
    pub id: TaskId,
    pub member: String,
    pub prompt: String,
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(with = "Vec<String>")]
    pub after: Vec<TaskId>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub check: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(skip)]
    pub files: Vec<String>,
}

/// A round of planning ended. The tasks that it made, if any, follow.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TeamPlan {
    pub round: u32,
    pub tasks: usize,
}

/// A task joined the plan, with the session that will work on it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TaskCreated {
    pub task: TaskId,
    pub session: SessionId,
    pub spec: TaskSpec,
}

/// Names a task whose state has changed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TaskNote {
    pub task: TaskId,
}

/// A member began to work on a task.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TaskRunning {
    pub task: TaskId,
}

/// A conflict or a failed check, which goes back to the member.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TaskRejected {
    pub task: TaskId,
    pub attempt: u32,
    pub feedback: String,
}

/// A task's changes are being applied to the workspace. It is logged before the first file is
/// touched, so that a killed landing can be finished.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TaskLanding {
    pub task: TaskId,
    pub files: Vec<Change>,
    pub result: String,
    pub usage: Usage,
}

/// A task succeeded, failed or was cancelled.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TaskEnd {
    pub task: TaskId,
    pub result: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub usage: Usage,
    /// Where work that never landed is kept.
    #[serde(default, skip_serializing_if = "is_default")]
    pub patch: Option<PathBuf>,
    /// The provider failed, not the work, so `resume` takes the task up again.
    #[serde(default, skip_serializing_if = "is_default")]
    pub resumable: bool,
}

/// A message to a team's leader or to one of its tasks.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Mail {
    pub id: MessageId,
    pub from: String,
    /// The leader's, when absent.
    pub to: Option<TaskId>,
    pub text: String,
}
