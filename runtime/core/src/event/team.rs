//! The events of a team's own log.

use super::{Change, RelPath, Tree, is_default};
use crate::{
    ids::{MessageId, SessionId, TaskId},
    model::Usage,
    policy::Mode,
};
use serde::{Deserialize, Serialize};
use std::{collections::BTreeMap, num::NonZeroU32, path::PathBuf, sync::Arc};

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
    /// Globs of the files that a check trusts. With none given, those of tests by their usual names.
    #[serde(default, skip_serializing_if = "is_default")]
    pub protect: Option<Vec<String>>,
    /// The member that reviews each writing task.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reviewer: Option<String>,
    /// With none, the setting of that name holds.
    #[serde(default, skip_serializing_if = "is_default")]
    pub check_timeout_s: Option<NonZeroU32>,
    /// Nobody has vouched for `setup`, so a check runs even if that fails.
    #[serde(default, skip_serializing_if = "is_default")]
    pub setup_is_guess: bool,
    /// A script gives it its tasks, one by one, and says when there are no more.
    #[serde(default, skip_serializing_if = "is_default")]
    pub scripted: bool,
    /// Its tasks and checks go to workers on other machines.
    #[serde(default, skip_serializing_if = "is_default")]
    pub remote: bool,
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

    /// The member that reviews a writing task. Only a person can excuse one from the team's, or name another.
    pub fn reviewer_of<'a>(&'a self, task: &'a TaskSpec) -> Option<&'a str> {
        match task.review.as_deref() {
            _ if self.planned && self.reviewer.is_some() => self.reviewer.as_deref(),
            Some("") => None,
            None => self.reviewer.as_deref(),
            own => own,
        }
    }

    /// A person who has had one plan changed is shown the next.
    pub fn take_request(&mut self, request: &TeamRequest) {
        self.review |= !request.follow_up;
        self.hand_to_leader();
    }

    /// From now on a leader plans, the built-in one if the team had none.
    pub fn hand_to_leader(&mut self) {
        self.planned = true;
        self.leader.get_or_insert_default();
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
    /// Those that a task's candidates take in turn, after `model`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub other_models: Vec<String>,
    pub preset: Option<String>,
    pub max_steps: Option<u32>,
    pub knowledge: Vec<String>,
}

impl Role {
    /// The role of a task's candidate with this number, from 1.
    pub fn for_candidate(mut self, number: u32) -> Self {
        let others = std::mem::take(&mut self.other_models);
        let place = number.saturating_sub(1) as usize % (others.len() + 1);
        if place > 0 {
            self.model = others.into_iter().nth(place - 1);
        }
        self
    }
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
    /// Globs of existing tests that it has to alter or delete
    #[serde(default, skip_serializing_if = "is_default")]
    #[serde(rename(serialize = "mayChange"), alias = "mayChange")]
    pub may_change: Vec<String>,
    /// A failed task, whose work it starts from
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(with = "Option<String>")]
    pub from: Option<TaskId>,
    /// One line, as a commit's subject
    #[serde(default, skip_serializing_if = "is_default")]
    pub title: Option<String>,
    /// The files that it will change. Tasks that share one run in turn
    #[serde(default, skip_serializing_if = "is_default")]
    pub touches: Vec<String>,
    /// A member that must accept its diff
    #[serde(default, skip_serializing_if = "is_default")]
    pub review: Option<String>,
    /// Sessions that try it apart, of which one lands. Each costs a whole task
    #[serde(default, skip_serializing_if = "is_default")]
    pub candidates: Option<u32>,
}

impl TaskSpec {
    /// One that waits for no other, and has nothing of its own but its prompt.
    pub fn new(id: TaskId, member: String, prompt: String) -> Self {
        Self {
            id,
            member,
            prompt,
            after: Vec::new(),
            check: None,
            files: Vec::new(),
            may_change: Vec::new(),
            from: None,
            title: None,
            touches: Vec::new(),
            review: None,
            candidates: None,
        }
    }
    /// How many sessions try it.
    pub fn tries(&self) -> u32 {
        self.candidates.unwrap_or(1).max(1)
    }
}

/// The person asks the leader for something: a change to the plan that waits, or more of a finished team.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TeamRequest {
    pub text: String,
    pub follow_up: bool,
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
    #[serde(default, skip_serializing_if = "is_default")]
    pub candidate: Option<Candidacy>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub terms: Option<Arc<AgentTerms>>,
}

/// What a script asks of one agent, beyond a task.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AgentTerms {
    pub role: Role,
    pub attempts: u32,
    /// A JSON Schema that its answer must fit.
    #[serde(default, skip_serializing_if = "is_default")]
    pub schema: Option<serde_json::Value>,
}

/// Makes a task one of several tries at another.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Candidacy {
    pub of: TaskId,
    /// From 1.
    pub number: u32,
}

/// A task takes over the session and the work of one of its candidates.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TaskChosen {
    pub task: TaskId,
    pub candidate: TaskId,
}

/// A reviewer's verdict on the work that a task last submitted.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TaskReviewed {
    pub task: TaskId,
    /// The reviewer's.
    pub session: SessionId,
    pub accept: bool,
    pub reason: String,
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

/// A worker on another machine has taken a task up.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TaskClaimed {
    pub task: TaskId,
    pub worker: String,
}

/// A member has answered, and its work waits in the merge queue.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TaskAttempt {
    pub task: TaskId,
    pub answer: String,
    /// Each from the version that the member was given.
    pub changes: Vec<Change>,
    /// The ignored files and folders that it wrote in, which are left out.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ignored: Vec<RelPath>,
    /// The mail that it has read.
    #[serde(default, skip_serializing_if = "is_default")]
    pub read: Vec<MessageId>,
}

/// A check has run, on the person's files with the work of these tasks: the last 100, if there are more.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TeamCheck {
    pub command: String,
    pub passed: bool,
    pub tasks: Vec<TaskId>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub output: String,
    /// The one that ran it, if that was on another machine.
    #[serde(default, skip_serializing_if = "is_default")]
    pub worker: Option<String>,
}

/// A conflict or a failed check, which goes back to the member.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TaskRejected {
    pub task: TaskId,
    /// The attempts that the task has used.
    pub attempt: u32,
    pub feedback: String,
    /// What the work is merged onto for the member. With none, its files stay as they are.
    #[serde(default, skip_serializing_if = "is_default")]
    pub base: Option<Box<Tree>>,
    /// The paths of a conflict with others' work, which uses no attempt.
    #[serde(default, skip_serializing_if = "is_default")]
    pub conflicts: Vec<RelPath>,
}

/// A task's changes are being applied to the workspace. It is logged before the first file is
/// touched. Those that follow each other land together.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TaskLanding {
    pub task: TaskId,
    pub files: Vec<Change>,
    pub result: String,
    pub usage: Usage,
    /// Those that it has passed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub checks: Vec<String>,
    /// With it, the team's `setup` installs something that the person lacks.
    #[serde(default, skip_serializing_if = "is_default")]
    pub needs_setup: bool,
}

/// The last landing did not take place, since the person's files had changed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LandingUndone {
    pub files: Vec<Change>,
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
    /// That work.
    #[serde(default, skip_serializing_if = "is_default")]
    pub changes: Vec<Change>,
    /// The provider failed, not the work, so `resume` takes the task up again. Only format 1's teams ended a
    /// task for that.
    #[serde(default, skip_serializing_if = "is_default")]
    pub resumable: bool,
    /// The files that a script's agent wrote in vain, since git ignores them. Any other task's result names them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ignored: Vec<RelPath>,
}

impl TaskEnd {
    /// The end of a task that used nothing and left no work.
    pub fn new(task: TaskId, result: String) -> Self {
        Self {
            task,
            result,
            usage: Usage::default(),
            patch: None,
            ignored: Vec::new(),
            changes: Vec::new(),
            resumable: false,
        }
    }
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
