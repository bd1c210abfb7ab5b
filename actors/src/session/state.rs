//! The state of a session's actor. `actor` handles its messages, and `effects` does what the machine decides.

use super::{messages::IdleWaiter, scope::SessionScope};
use crate::{
    checkpointer::Checkpointer,
    error::RunError,
    turn::{TurnContext, request::StreamBuffer},
};
use actix::Addr;
use std::sync::Arc;
use tokio_util::sync::{CancellationToken, DropGuard};
use tracing::Span;
use troupe_core::{
    event::{Event, Record},
    session::Machine,
};
use troupe_workspace::{Footprint, Unmeasured};

/// What a session's log folds to.
pub(crate) struct Restored {
    pub machine: Machine,
    /// A turn that was killed before its changes were worked out.
    pub unmeasured: Option<Unmeasured>,
    /// Events that are stored with the first step, so that a run never exists without its prompt.
    pub opening: Vec<Event>,
}

impl Restored {
    pub fn from_log(scope: &SessionScope, records: &[Record]) -> Self {
        let mut unmeasured = None;
        if scope.spec.is_root() {
            unmeasured = scope.run.history(records).unmeasured;
        }
        Self {
            machine: Machine::restore(scope.spec.id.clone(), records),
            unmeasured,
            opening: Vec::new(),
        }
    }
}

pub(crate) struct SessionActor {
    pub(super) scope: Arc<SessionScope>,
    pub(super) machine: Machine,
    pub(super) opening: Vec<Event>,
    pub(super) turn: TurnState,
    pub(super) checkpoints: CheckpointState,
    /// Cancelled once the latest ledger entry is logged, which the next one waits for.
    pub(super) last_ledger_entry: Option<CancellationToken>,
    /// Steps being stored, ledger entries and checkpoints: the session is not idle until they are done.
    pub(super) pending: usize,
    pub(super) idle_waiters: Vec<IdleWaiter>,
    pub(super) is_closing: bool,
    /// Set when the log could not be written. Nothing more is done after that.
    pub(super) failure: Option<RunError>,
}

impl SessionActor {
    pub fn new(scope: Arc<SessionScope>, restored: Restored) -> Self {
        Self {
            checkpoints: CheckpointState {
                actor: None,
                editors: scope.run.editors(),
                footprint: Footprint::default(),
                of_ended_turn: None,
                unmeasured: restored.unmeasured,
                before_taken: CancellationToken::new(),
            },
            scope,
            machine: restored.machine,
            opening: restored.opening,
            turn: TurnState {
                context: None,
                work: Work::default(),
                buffer: Arc::default(),
                is_first: true,
                span: Span::none(),
                step_span: Span::none(),
            },
            last_ledger_entry: None,
            pending: 0,
            idle_waiters: Vec::new(),
            is_closing: false,
            failure: None,
        }
    }
}

/// The present turn, or else the last.
pub(super) struct TurnState {
    /// `None` until this actor has prepared a turn.
    pub context: Option<TurnContext>,
    pub work: Work,
    /// What the open request has streamed.
    pub buffer: Arc<StreamBuffer>,
    /// The run's settings were read just now, so preparing need not read them again.
    pub is_first: bool,
    pub span: Span,
    pub step_span: Span,
}

/// Cancels the requests, calls and checks that were started under it when it is dropped: on an abort,
/// or when the actor dies.
pub(super) struct Work {
    pub token: CancellationToken,
    _guard: DropGuard,
}

impl Default for Work {
    fn default() -> Self {
        let token = CancellationToken::new();
        Self {
            _guard: token.clone().drop_guard(),
            token,
        }
    }
}

/// What it takes to record the files before and after each turn.
pub(super) struct CheckpointState {
    /// Started with the first turn of a root session. No other session has one.
    pub actor: Option<Addr<Checkpointer>>,
    /// The tools that change only the files which they report.
    pub editors: Vec<String>,
    pub footprint: Footprint,
    /// The footprint at the last turn's end, since one step may end a turn and start the next.
    pub of_ended_turn: Option<Footprint>,
    pub unmeasured: Option<Unmeasured>,
    /// Cancelled once the turn's first checkpoint is done, which writing calls wait for.
    pub before_taken: CancellationToken,
}

impl CheckpointState {
    pub fn apply(&mut self, record: &Record) {
        self.footprint.apply(record, &self.editors);
        match record.event {
            Event::Changes(_) => self.unmeasured = None,
            Event::TurnEnd(_) => self.of_ended_turn = Some(self.footprint.clone()),
            _ => {}
        }
    }
}
