//! The checkpointer: git's view and a snapshot before and after each turn, one at a time.

mod capture;
mod messages;

pub use capture::git_event;
pub(crate) use messages::{AfterTurn, BeforeTurn, DetectChanges};

use crate::run::Run;
use actix::prelude::*;
use capture::{Captured, SnapshotResult};
use std::sync::Arc;
use troupe_core::event::{Digest, Event};
use troupe_task::{OrTrace, blocking};
use troupe_workspace::Heartbeat;

pub(crate) struct Checkpointer {
    run: Arc<Run>,
    /// The snapshot that the open turn began with, if it took one.
    before: Option<SnapshotResult>,
    /// The files as they were when this was last asked.
    last_seen: Option<Digest>,
    /// Beats while a turn with a snapshot is open.
    heartbeat: Option<Heartbeat>,
}

impl Actor for Checkpointer {
    type Context = Context<Self>;
}

impl Checkpointer {
    pub fn new(run: Arc<Run>) -> Self {
        Self {
            run,
            before: None,
            last_seen: None,
            heartbeat: None,
        }
    }

    /// Does the work off the actors' thread, and takes no other message meanwhile.
    fn checkpoint(
        &mut self,
        work: impl FnOnce(&Run) -> Captured + Send + 'static,
    ) -> AtomicResponse<Self, Vec<Event>> {
        let run = self.run.clone();
        let captured = blocking(move || tracing::info_span!("checkpoint").in_scope(|| work(&run)));
        let remembered = captured.into_actor(self).map(|captured, this, _| {
            let captured = captured.unwrap_or_else(|error| Captured {
                events: vec![Event::notice(format!("a checkpoint failed: {error}"))],
                snapshot: Some(Err(error.to_string())),
                heartbeat: None,
            });
            this.last_seen = captured.snapshot.clone().and_then(Result::ok);
            this.before = captured.snapshot;
            this.heartbeat = captured.heartbeat;
            captured.events
        });
        AtomicResponse::new(Box::pin(remembered))
    }
}

impl Handler<BeforeTurn> for Checkpointer {
    type Result = AtomicResponse<Self, Vec<Event>>;

    fn handle(&mut self, message: BeforeTurn, _: &mut Context<Self>) -> Self::Result {
        self.checkpoint(move |run| capture::before(run, message))
    }
}

impl Handler<AfterTurn> for Checkpointer {
    type Result = AtomicResponse<Self, Vec<Event>>;

    fn handle(&mut self, message: AfterTurn, _: &mut Context<Self>) -> Self::Result {
        let before = self.before.take();
        self.checkpoint(move |run| capture::after(run, message, before))
    }
}

impl Handler<DetectChanges> for Checkpointer {
    type Result = AtomicResponse<Self, bool>;

    fn handle(&mut self, message: DetectChanges, _: &mut Context<Self>) -> Self::Result {
        let run = self.run.clone();
        let earlier = self.last_seen;
        let detected = blocking(move || {
            capture::detect_changes(&run, message, earlier).or_trace("looking for changed files")
        });
        let remembered = detected.into_actor(self).map(|detected, this, _| {
            let Ok(Some(detected)) = detected else {
                return false;
            };
            this.last_seen = Some(detected.snapshot);
            detected.has_changed
        });
        AtomicResponse::new(Box::pin(remembered))
    }
}
