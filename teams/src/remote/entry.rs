//! What a coordinator and a worker write to each other.

use super::lease::Grant;
use crate::{
    assignment::{Assignment, Attempt},
    machine::Post,
    queue::CheckResult,
};
use serde::{Deserialize, Serialize};
use std::{collections::BTreeMap, sync::Arc};
use troupe_actors::ApprovalOutcome;
use troupe_core::{
    approval::{Answer, Ask, PromptKind},
    event::{ApprovalDecided, Change, HostReached, Preset, Record, TeamStart, Tree},
    ids::{CallId, PromptId, RunId, Seq, SessionId},
    model::Usage,
    policy::Policy,
    session::Envelope,
};

/// A coordinator and a worker must have the same. The number goes up with any change to the types here.
pub(super) const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), " (protocol 1)");

/// An entry's place in its journal.
pub(super) type Position = u64;

/// All that Temporal is told of a job.
#[derive(Serialize, Deserialize)]
pub(super) struct Ticket {
    /// Every version must be able to read this field.
    pub version: String,
    /// `COORDINATOR/PROJECT`.
    pub project: String,
    /// `RUN/JOB`.
    pub journal: String,
    /// Of the entry that assigns it.
    pub assigned: Position,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Job {
    pub run: RunId,
    /// The name of the project's folder.
    pub folder: String,
    /// Without its goal and its members.
    pub team: Arc<TeamStart>,
    pub terms: Terms,
    pub order: Order,
}

/// The most that the coordinator allows, and those of its settings that are facts of the project.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Terms {
    pub policy: Policy,
    pub preset: Preset,
    pub network: bool,
    pub secrets: bool,
    pub fetch: bool,
    pub hosts: Vec<String>,
    pub encodings: BTreeMap<String, String>,
}

/// Each tree's snapshot is a listing.
#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Order {
    Attempt(Box<Assignment>),
    Check { tree: Tree, commands: Vec<String> },
}

/// Whether a name from another machine is safe as a part of a key or a path.
pub(super) fn is_plain(name: &str) -> bool {
    !name.is_empty()
        && name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
}

impl Job {
    /// Whether a session is the task's own, or one that that has started. Its reviewers are the coordinator's.
    pub fn owns(&self, session: &SessionId) -> bool {
        let own = self.assignment().map(|task| task.session.as_str());
        let rest = own.and_then(|own| session.as_str().strip_prefix(own));
        let is_child = |rest: &str| rest.starts_with('-') && !rest.starts_with("-review");
        is_plain(session.as_str()) && rest.is_some_and(|rest| rest.is_empty() || is_child(rest))
    }

    pub fn assignment(&self) -> Option<&Assignment> {
        match &self.order {
            Order::Attempt(assignment) => Some(assignment),
            Order::Check { .. } => None,
        }
    }

    /// Whether `other`, of the same journal, asks for the same round on the same terms.
    pub fn is_same_as(&self, other: &Self) -> bool {
        let round = |job: &Self| {
            let assignment = job.assignment()?;
            let feedback = assignment.feedback.as_ref().map(|(id, _)| id.clone());
            Some((feedback, assignment.start.as_ref().map(|start| start.round)))
        };
        self.terms == other.terms && round(self) == round(other)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Entry {
    // The coordinator writes these.
    /// It ends any earlier job, and any claim to that.
    Assigned(Arc<Job>),
    /// The session's log, where the journal lacks it. It replaces all that was logged before.
    Seeded(Vec<Arc<Record>>),
    Lease(Grant),
    Mail(Envelope),
    Answered(PromptId, Reply),
    /// A question still waits for the person.
    Waiting,
    /// The worker is to wind down, and say how far it has come.
    Cancelled,
    /// The job is over, whatever its worker does.
    Revoked,
    // The worker that holds the claim writes these.
    Claimed(Claim),
    Logged(Progress),
    Asked(PromptId, Question),
    Withdrawn(PromptId),
    Noted(Note),
    Ended(Outcome),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Claim {
    pub assigned: Position,
    /// Temporal's count. A higher one takes the job from a lower.
    pub attempt: u32,
    pub worker: String,
    /// Tells apart two claims that are otherwise alike.
    pub nonce: String,
}

/// Events, with the files as they are after them. They are stored together or not at all.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Progress {
    pub records: Vec<Arc<Record>>,
    /// Only if they have changed.
    pub files: Option<Files>,
    /// What is to count against the budget.
    pub charged: Vec<Usage>,
}

/// A member's copy, as another worker can make it again.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Files {
    pub round: Seq,
    pub base: Tree,
    pub changes: Vec<Change>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Question {
    Approval {
        session: SessionId,
        tool: String,
        call: CallId,
        ask: Ask,
    },
    Prompt(SessionId, PromptKind),
    Post(Post),
    SetupGrant,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Reply {
    Approval(ApprovalOutcome),
    Prompt(Option<Answer>),
    Post(Result<(), String>),
    SetupGrant(Option<ApprovalDecided>),
}

/// What `setup` did with the network, for the team's log.
#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Note {
    Approval(Box<ApprovalDecided>),
    Network(HostReached),
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Outcome {
    Attempted(Box<Attempt>),
    Checked(CheckResult),
    /// Of the worker's machine.
    Fault(String),
}
