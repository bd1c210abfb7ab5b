//! What goes into the team's machine, and what comes out.

use crate::{
    assignment::{Assignment, Attempt, Ending},
    graph::Earlier,
    queue::{Check, CheckResult},
    tools::Verdict,
};
use jiff::Timestamp;
use std::{collections::HashMap, path::PathBuf, sync::Arc, time::Duration};
use troupe_core::{
    approval::Answer,
    event::{AgentTerms, Change, Event, Record, RelPath, Role, TaskSpec, Tree, TurnEnd},
    ids::{MessageId, Seq, SessionId, TaskId},
    model::{Purpose, Usage},
    session::Envelope,
    store::Durability,
};
use troupe_workspace::{ChangeSet, Landing, Line, TreeId, Work};

/// What the machine is told once, from the settings and the command line.
#[derive(Clone)]
pub(crate) struct Setup {
    /// Where the team is logged.
    pub session: SessionId,
    pub members: HashMap<String, Member>,
    pub max_checks: usize,
    /// Each plan waits for a person.
    pub review_plan: bool,
    pub plan_only: bool,
}

/// What a member's policy lets it do.
#[derive(Clone, Copy, Default)]
pub(crate) struct Member {
    pub writes: bool,
    pub has_tools: bool,
}

/// One of a script's agents.
pub(crate) struct NewTask {
    pub spec: TaskSpec,
    pub terms: Arc<AgentTerms>,
    pub member: Member,
}

/// What holds when an input arrives.
#[derive(Clone, Default)]
pub(crate) struct Moment {
    pub time: Timestamp,
    /// Why no further request may start, if none may.
    pub budget_spent: Option<String>,
}

pub(crate) enum Input {
    /// With the events that start the team or carry it on.
    Start(Vec<Event>),
    Opened(Vec<Event>),
    Add(Vec<NewTask>),
    ScriptEnded,
    Attempted(TaskId, Box<Attempt>),
    /// Where a failing task's work is now, or why it could not be kept.
    Kept(TaskId, Result<Kept, String>),
    Collected(TaskId, Result<Work, String>),
    Reviewed(TaskId, Result<Reviewed, String>),
    Merged(Line),
    Checked(Check, CheckResult),
    /// Whether the landing was written, all of it.
    Landed(bool),
    /// A merge or a landing met a fault of this machine's.
    QueueFailed(String),
    /// A check did.
    CheckFailed(String),
    Waited,
    Consulted(Result<Consulted, String>),
    /// `None` if nobody was there to answer.
    PlanReviewed(Option<Answer>),
    /// Mail that [`TeamMachine::refusal_of`](super::TeamMachine::refusal_of) has let through.
    Post(Post),
    Log(Event),
    Cancel,
    Closed(Vec<Event>),
}

#[derive(Debug)]
pub(crate) enum Effect {
    /// Take a checkpoint, and remove every copy but these.
    Open {
        turn: u32,
        copies: Vec<SessionId>,
    },
    Attempt(Box<Assignment>),
    StopAttempt(TaskId),
    /// Read the work that is in the copy of a task which has been stopped.
    Collect {
        task: TaskId,
        session: SessionId,
    },
    Review(Box<Review>),
    /// Write a failing task's work where the person finds it. `unstored` are the files that no patch can hold.
    Keep {
        task: TaskId,
        session: SessionId,
        changes: Vec<Change>,
        unstored: Vec<RelPath>,
    },
    DiscardCopy(SessionId),
    Merge {
        change_sets: Vec<ChangeSet>,
        keeps_lock: bool,
    },
    Unlock,
    Check(Check),
    StopCheck(TreeId),
    Land(Landing),
    /// Find out whether the landing that was logged here took place.
    FindLanding {
        id: Seq,
        files: Vec<Change>,
        /// It is of format 1, so only its files can tell.
        is_unnoted: bool,
    },
    /// Give a message to a task, or with `None` to the leader, if that is at work.
    Deliver(Option<TaskId>, Envelope),
    Wait(Duration),
    Consult(Consultation),
    ReviewPlan(String),
    /// Wind down every session and check.
    Interrupt,
    /// The same, and then remove every copy but these and take a checkpoint.
    Close {
        turn: u32,
        copies: Vec<SessionId>,
        is_finished: bool,
    },
    Done,
}

/// What came of one [`Input`]: the records to store, and the effects to perform after that.
pub(crate) struct Step {
    pub records: Vec<Arc<Record>>,
    pub durability: Durability,
    pub effects: Vec<Effect>,
}

impl Default for Step {
    fn default() -> Self {
        Self {
            records: Vec::new(),
            durability: Durability::Written,
            effects: Vec::new(),
        }
    }
}

#[derive(Default)]
pub(crate) struct Kept {
    pub patch: Option<PathBuf>,
    /// The folder with the files that no patch can hold.
    pub files: Option<PathBuf>,
}

#[derive(Debug)]
pub(crate) struct Review {
    pub task: TaskId,
    /// The same for the same work, so that a review goes on after a crash.
    pub session: SessionId,
    pub role: Role,
    /// The goal and the task.
    pub brief: String,
    /// The task's work, or that of each candidate to choose from.
    pub works: Vec<Arc<[Change]>>,
    /// What the reviewer's tools see.
    pub files: Tree,
}

pub(crate) struct Reviewed {
    pub session: SessionId,
    /// Or else how the reviewer's turn ended.
    pub verdict: Result<Verdict, Ending>,
    pub usage: Usage,
}

/// One turn of the leader's own session.
#[derive(Debug)]
pub(crate) struct Consultation {
    /// Its id makes asking again after a crash the same turn.
    pub message: Envelope,
    pub earlier: Earlier,
}

pub(crate) struct Consulted {
    pub purpose: Purpose,
    pub end: TurnEnd,
    pub answer: String,
    /// Of the session and its children, in this turn and this process.
    pub usage: Usage,
}

#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub(crate) enum Recipient {
    Leader,
    Task(TaskId),
    Session(SessionId),
}

/// Who the person's own mail is from.
pub(crate) const PERSON: &str = "the user";

/// A message for a task or the leader, masked.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub(crate) struct Post {
    pub id: MessageId,
    pub from: String,
    pub to: Recipient,
    pub text: String,
}

impl Post {
    pub fn of_task(id: MessageId, task: &TaskId, to: Recipient, text: String) -> Self {
        let from = format!("task `{task}`");
        Self { id, from, to, text }
    }
}
