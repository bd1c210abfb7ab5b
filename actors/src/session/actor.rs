//! How a session's actor takes a message: it asks the state machine, stores the step, and then acts.

use super::{
    messages::{IdleWaiter, Responder, SessionMessage, WorkResult},
    state::{SessionActor, Work},
};
use crate::{
    error::RunError,
    executor::{CallFinished, MayStart},
};
use actix::prelude::*;
use tokio_util::sync::CancellationToken;
use troupe_core::{
    event::Event,
    session::{Effect, Input, Step},
    store::{Durability, StoreError},
};

impl Actor for SessionActor {
    type Context = Context<Self>;
}

impl Handler<SessionMessage> for SessionActor {
    type Result = ();

    fn handle(&mut self, message: SessionMessage, ctx: &mut Context<Self>) {
        match message {
            SessionMessage::Feed { input, stored } => self.feed(input, stored, ctx),
            SessionMessage::Log { events, stored } => {
                self.log_together(events, ctx, move |result| {
                    stored.send(result.map_err(Into::into)).ok();
                });
            }
            SessionMessage::WorkResult { work, .. } if work.is_cancelled() => {}
            SessionMessage::WorkResult { result, .. } => match result {
                WorkResult::Input(input) => self.feed(input, None, ctx),
                WorkResult::Prepared(context, plan) => {
                    self.turn.context = Some(context);
                    self.checkpoints.editors = self.scope.run.editors();
                    self.feed(Input::Prepared(plan), None, ctx);
                }
            },
            SessionMessage::WhenIdle(waiter) => {
                self.idle_waiters.retain(|waiter| !waiter.reply.is_closed());
                self.idle_waiters.push(waiter);
                self.answer_idle_waiters();
            }
            SessionMessage::Inspect(read) => read(self.machine.state()),
            SessionMessage::Stop => ctx.stop(),
        }
    }
}

impl Handler<MayStart> for SessionActor {
    type Result = ();

    fn handle(&mut self, MayStart { start, stored }: MayStart, ctx: &mut Context<Self>) {
        if self.failure.is_some() {
            return;
        }
        let step = self.decide(vec![Input::Starting(start)]);
        let mut events = step.records.iter().map(|record| &record.event);
        let may_start = events.any(|event| matches!(event, Event::CallStart(_)));
        self.store_then_act(step, ctx, move |result| {
            if may_start {
                stored.send(result).ok();
            }
        });
    }
}

impl Handler<CallFinished> for SessionActor {
    type Result = ();

    fn handle(&mut self, CallFinished(result): CallFinished, ctx: &mut Context<Self>) {
        self.feed(Input::Finished(result), None, ctx);
    }
}

impl SessionActor {
    fn feed(&mut self, input: Input, stored: Option<Responder<()>>, ctx: &mut Context<Self>) {
        let answer = move |result| {
            if let Some(stored) = stored {
                stored.send(result).ok();
            }
        };
        if let Some(failure) = &self.failure {
            return answer(Err(failure.clone()));
        }
        if self.is_closing && matches!(input, Input::Message(_)) {
            return answer(Err(RunError::SessionEnded));
        }
        let mut inputs = Vec::new();
        if matches!(input, Input::Cancel) {
            let masker = self.scope.run.secrets.known();
            inputs.extend(self.turn.buffer.take(&masker, false).map(Input::Streamed));
        }
        inputs.push(input);
        let step = self.decide(inputs);
        self.store_then_act(step, ctx, move |result| answer(result.map_err(Into::into)));
    }

    /// Feeds the state machine, and joins what it decides into one step, to be stored together.
    fn decide(&mut self, inputs: Vec<Input>) -> Step {
        let now = jiff::Timestamp::now();
        let mut whole = Step {
            records: Vec::new(),
            durability: Durability::Written,
            effects: Vec::new(),
        };
        for input in self.opening.drain(..).map(Input::Log).chain(inputs) {
            let step = self.machine.handle(input, now);
            whole.records.extend(step.records);
            whole.effects.extend(step.effects);
            whole.durability = whole.durability.max(step.durability);
        }
        whole
    }

    /// Stores a step's events, performs its effects, and tells `then` how the storing went.
    fn store_then_act(
        &mut self,
        step: Step,
        ctx: &mut Context<Self>,
        then: impl FnOnce(Result<(), StoreError>) + 'static,
    ) {
        let effects = step.effects;
        if effects.iter().any(|effect| matches!(effect, Effect::Abort)) {
            self.turn.work = Work::default();
        }
        for record in &step.records {
            self.checkpoints.apply(record);
        }
        let work = self.turn.work.token.clone();
        let ended_footprint = self.checkpoints.of_ended_turn.take();
        let appended = self.scope.run.append(step.records, step.durability);
        self.pending += 1;
        // Waiting here keeps the effects in the order of their steps. Nothing can be done before they are stored anyway.
        ctx.wait(appended.into_actor(self).map(move |result, this, ctx| {
            match &result {
                Ok(()) => this.perform_all(effects, &work, ended_footprint, ctx),
                Err(error) => {
                    this.failure = Some(error.clone().into());
                    this.turn.work.token.cancel();
                    // The turn's commands end here, so its heartbeat must too.
                    this.checkpoints.actor = None;
                }
            }
            then(result);
            this.finish_pending();
        }));
    }

    /// Stores `events` as one step, unless the log has failed already. `then` hears how the storing went.
    fn log_together(
        &mut self,
        events: Vec<Event>,
        ctx: &mut Context<Self>,
        then: impl FnOnce(Result<(), StoreError>) + 'static,
    ) {
        if self.failure.is_none() {
            let step = self.decide(events.into_iter().map(Input::Log).collect());
            self.store_then_act(step, ctx, then);
        }
    }

    /// Logs what `events` gives, and is not idle until then. `logged` is cancelled once they are queued.
    pub(super) fn log_when_ready(
        &mut self,
        events: impl Future<Output = Vec<Event>> + 'static,
        logged: CancellationToken,
        ctx: &mut Context<Self>,
    ) {
        self.pending += 1;
        ctx.spawn(events.into_actor(self).map(move |events, this, ctx| {
            if !events.is_empty() {
                // A failure is kept in `failure`, for whoever waits on the session.
                this.log_together(events, ctx, drop);
            }
            logged.cancel();
            this.finish_pending();
        }));
    }

    fn finish_pending(&mut self) {
        self.pending = self.pending.saturating_sub(1);
        self.answer_idle_waiters();
    }

    fn answer_idle_waiters(&mut self) {
        let is_idle = self.pending == 0 && self.machine.is_idle();
        if !is_idle && self.failure.is_none() {
            return;
        }
        for IdleWaiter { reply, is_closing } in self.idle_waiters.drain(..) {
            self.is_closing |= is_closing;
            let conclusion = match &self.failure {
                Some(failure) => Err(failure.clone()),
                None => Ok(self.machine.conclusion()),
            };
            reply.send(conclusion).ok();
        }
    }
}
