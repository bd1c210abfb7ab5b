//! What the supervisor knows of the actors under it.

use super::messages::Supervise;
use crate::{executor::QueuedCall, session::SessionScope};
use actix::{Actor, Context};
use std::{collections::HashMap, sync::Arc};
use troupe_core::{
    call_scheduler::CallScheduler,
    ids::{CallId, SessionId},
};

/// How often an actor is rebuilt to go on with its work.
pub(super) const MAX_RESTARTS: u32 = 3;

#[derive(Default)]
pub(crate) struct Supervisor {
    pub(super) sessions: HashMap<SessionId, SupervisedSession>,
    /// Team leaders and automations, by the order in which they came.
    pub(super) others: HashMap<u64, SupervisedActor>,
    pub(super) others_started: u64,
}

impl Actor for Supervisor {
    type Context = Context<Self>;
}

pub(super) struct SupervisedSession {
    pub scope: Arc<SessionScope>,
    pub scheduler: CallScheduler<QueuedCall>,
    pub running_calls: Vec<CallId>,
    pub restarts: u32,
    /// What its actor said as it panicked. It is rebuilt once its calls have ended.
    pub crash: Option<String>,
}

pub(super) struct SupervisedActor {
    pub order: Supervise,
    pub restarts: u32,
}
