//! What a script needs of a team, which lies above this crate.

use crate::budget::BudgetMeter;
use futures_util::future::BoxFuture;
use std::sync::Arc;
use troupe_core::{
    event::{AgentTerms, Change, Choices, Limit, Outcome},
    ids::SessionId,
    model::Usage,
    policy::Policy,
};

/// Starts the team of one script's agents, or carries it on from its log.
pub trait AgentSource: Send + Sync {
    fn open(&self, workflow: Workflow) -> Box<dyn Agents>;
}

/// What a script's agents share.
pub struct Workflow {
    /// Where their team is logged.
    pub session: SessionId,
    pub parent: SessionId,
    pub choices: Choices,
    /// None of them has more rights.
    pub ceiling: Arc<Policy>,
    pub meter: Arc<BudgetMeter>,
    pub landings: Box<dyn LandingLog>,
}

/// Tells the script's session which changes to the person's files are its own, for `diff` and `undo`.
pub trait LandingLog: Send + Sync {
    /// Ends once that is stored.
    fn begin(&self, files: Vec<Change>) -> BoxFuture<'_, ()>;

    fn end(&self);
}

pub trait Agents: Send + Sync {
    /// Queues the task at once. One that the log has is not run again.
    fn run(&self, task: AgentTask) -> BoxFuture<'static, AgentEnding>;

    /// Ends the team. What has not landed is kept as patches.
    fn finish(self: Box<Self>) -> BoxFuture<'static, ()>;

    /// Winds the team down, to go on later.
    fn pause(self: Box<Self>) -> BoxFuture<'static, ()>;
}

#[derive(Clone)]
pub struct AgentTask {
    /// That of its call, so later tasks have higher ones.
    pub number: usize,
    pub prompt: String,
    pub check: Option<String>,
    pub terms: Arc<AgentTerms>,
}

#[derive(Clone)]
pub enum AgentEnding {
    Ended {
        /// Its answer, or why it failed.
        text: String,
        has_failed: bool,
        /// What whoever ran the script should know of its work.
        remark: Option<String>,
        usage: Usage,
    },
    /// The whole team has stopped, through no fault of the work's.
    Paused {
        outcome: Outcome,
        limit: Option<Limit>,
        reason: String,
    },
}
