//! The session actor: it feeds the state machine, stores each step's events, and only then acts on them.

use crate::{
    RunError,
    checkpointer::{Checkpoint, Checkpointer, Survey},
    crew::Crew,
    executor::Job,
    handle::closed,
    panic_text, prepare,
    request::{self, Streamed},
    supervisor::Dispatch,
    text_reply::TextReply,
};
use actix::prelude::*;
use std::sync::Arc;
use tokio::sync::oneshot;
use tokio_util::sync::{CancellationToken, DropGuard};
use tracing::{Instrument, Span, info_span};
use troupe_core::{
    context::Draft,
    event::{CallStart, Event},
    model::{Fault, ModelError, ToolStyle},
    policy::Admitted,
    session::{Conclusion, Effect, Input, Machine, State, Step},
    tool::Call,
};
use troupe_tools::hooks::{Moment, consult};
use troupe_workspace::{Footprint, Unmeasured};

type Reply<T> = oneshot::Sender<Result<T, RunError>>;

#[derive(Message)]
#[rtype("()")]
pub(crate) struct Feed {
    pub input: Input,
    /// The input is dropped if this was cancelled: it belongs to work that was abandoned.
    pub unless: Option<CancellationToken>,
    pub stored: Option<Reply<()>>,
}

impl Feed {
    pub fn of(input: Input) -> Self {
        Self {
            input,
            unless: None,
            stored: None,
        }
    }
}

/// Answered with `Ok` once the intent is stored, and so the call may run.
#[derive(Message)]
#[rtype("()")]
pub(crate) struct MayStart(pub CallStart, pub Reply<()>);

#[derive(Message)]
#[rtype("()")]
pub(crate) struct WhenIdle {
    pub reply: Reply<Conclusion>,
    pub then_refuse: bool,
}

#[derive(Message)]
#[rtype("()")]
pub(crate) struct Inspect(pub Box<dyn FnOnce(&State) + Send>);

#[derive(Message)]
#[rtype("()")]
pub(crate) struct Stop;

pub(crate) struct SessionActor {
    crew: Arc<Crew>,
    machine: Machine,
    /// Cancels the work of the present turn, also when this actor dies.
    work: (CancellationToken, DropGuard),
    /// Stored with the first step, so that a run never exists without its prompt.
    opening: Vec<Event>,
    streamed: Arc<Streamed>,
    checkpointer: Option<Addr<Checkpointer>>,
    /// Cancelled once the turn's `before` checkpoint is done.
    checkpointed: CancellationToken,
    /// Cancelled once the latest ledger entry is logged, which the next one waits for.
    last_entry: Option<CancellationToken>,
    footprint: Footprint,
    unmeasured: Option<Unmeasured>,
    /// Steps being stored, ledger entries and checkpoints: the session is not idle until they are done.
    pending: usize,
    waiting: Vec<WhenIdle>,
    refusing: bool,
    failure: Option<RunError>,
    turn_span: Span,
    step_span: Span,
}

impl Actor for SessionActor {
    type Context = Context<Self>;
}

fn fresh_work() -> (CancellationToken, DropGuard) {
    let token = CancellationToken::new();
    (token.clone(), token.drop_guard())
}

impl SessionActor {
    pub fn new(crew: Arc<Crew>, machine: Machine, unmeasured: Option<Unmeasured>) -> Self {
        Self {
            crew,
            machine,
            work: fresh_work(),
            opening: Vec::new(),
            streamed: Arc::default(),
            checkpointer: None,
            checkpointed: CancellationToken::new(),
            last_entry: None,
            footprint: Footprint::default(),
            unmeasured,
            pending: 0,
            waiting: Vec::new(),
            refusing: false,
            failure: None,
            turn_span: Span::none(),
            step_span: Span::none(),
        }
    }

    pub fn opening_with(self, opening: Vec<Event>) -> Self {
        Self { opening, ..self }
    }

    fn decide(&mut self, input: Input) -> Step {
        let now = jiff::Timestamp::now();
        let mut earlier: Vec<Input> = self.opening.drain(..).map(Input::Log).collect();
        if matches!(input, Input::Cancel) {
            earlier.extend(
                self.streamed
                    .take(&self.crew.run.secrets.known(), false)
                    .map(Input::Streamed),
            );
        }
        let steps = earlier
            .into_iter()
            .chain([input])
            .map(|input| self.machine.handle(input, now));
        let whole = steps.reduce(|mut whole, step| {
            whole.records.extend(step.records);
            whole.effects.extend(step.effects);
            Step {
                durability: whole.durability.max(step.durability),
                ..whole
            }
        });
        whole.expect("there is at least the input itself")
    }

    fn store(&mut self, mut step: Step, stored: Option<Reply<()>>, ctx: &mut Context<Self>) {
        if step
            .effects
            .iter()
            .any(|effect| matches!(effect, Effect::Abort))
        {
            self.work = fresh_work();
        }
        let mut ended = None;
        for record in &step.records {
            self.footprint.apply(record);
            self.unmeasured
                .take_if(|_| matches!(record.event, Event::Changes(_)));
            ended = matches!(record.event, Event::TurnEnd(_))
                .then(|| self.footprint.clone())
                .or(ended);
        }
        let (work, effects) = (self.work.0.clone(), std::mem::take(&mut step.effects));
        self.pending += 1;
        let appended = self
            .crew
            .run
            .log
            .append(step.records.clone(), step.durability);
        // Waiting here keeps the effects in the order of their steps. Nothing can be done before they are stored anyway.
        ctx.wait(appended.into_actor(self).map(move |result, this, ctx| {
            match result.clone() {
                Ok(()) => {
                    this.crew.run.publish(&step.records);
                    effects
                        .into_iter()
                        .for_each(|effect| this.perform(effect, &work, &mut ended, ctx));
                }
                Err(error) => {
                    this.failure = Some(error.into());
                    this.work.0.cancel();
                }
            }
            stored
                .into_iter()
                .for_each(|reply| _ = reply.send(result.clone().map_err(Into::into)));
            this.settle();
        }));
    }

    fn settle(&mut self) {
        self.pending = self.pending.saturating_sub(1);
        self.answer_waiting();
    }

    fn answer_waiting(&mut self) {
        if self.failure.is_some() || self.pending == 0 && self.machine.is_idle() {
            for WhenIdle { reply, then_refuse } in self.waiting.drain(..) {
                self.refusing |= then_refuse;
                reply
                    .send(
                        self.failure
                            .clone()
                            .map_or_else(|| Ok(self.machine.conclusion()), Err),
                    )
                    .ok();
            }
        }
    }

    /// Runs `task` on a worker and feeds back what it gives, unless the turn has moved on.
    fn spawn(
        &self,
        task: impl Future<Output = Input> + Send + 'static,
        panicked: fn(String) -> Input,
        work: &CancellationToken,
        ctx: &Context<Self>,
    ) {
        let (address, work) = (ctx.address(), work.clone());
        let task = tokio::spawn(
            work.clone()
                .run_until_cancelled_owned(task)
                .instrument(self.step_span.clone()),
        );
        actix::spawn(async move {
            if let Some(input) = task
                .await
                .unwrap_or_else(|error| Some(panicked(panic_text(error))))
            {
                address.do_send(Feed {
                    input,
                    unless: Some(work),
                    stored: None,
                });
            }
        });
    }

    /// Logs what `events` gives, and is not idle until then.
    fn owe(
        &mut self,
        events: impl Future<Output = Vec<Event>> + 'static,
        then: Option<CancellationToken>,
        ctx: &mut Context<Self>,
    ) {
        self.pending += 1;
        ctx.spawn(events.into_actor(self).map(move |events, this, ctx| {
            let mut events = events.into_iter();
            if let Some(last) = events.next_back().filter(|_| this.failure.is_none()) {
                this.opening.extend(events);
                let step = this.decide(Input::Log(last));
                this.store(step, None, ctx);
            }
            then.iter().for_each(CancellationToken::cancel);
            this.settle();
        }));
    }

    fn count(&mut self, draft: Draft, ctx: &mut Context<Self>) {
        let (counted, logged) = (
            self.crew.run.runtime.ledger.count(draft),
            CancellationToken::new(),
        );
        let earlier = self.last_entry.replace(logged.clone());
        let entry = async move {
            if let Some(earlier) = earlier {
                earlier.cancelled().await;
            }
            counted
                .await
                .into_iter()
                .map(|entry| Event::Ledger(Box::new(entry)))
                .collect()
        };
        self.owe(entry, Some(logged), ctx);
    }

    fn checkpoint(
        &mut self,
        checkpoint: Checkpoint,
        then: Option<CancellationToken>,
        ctx: &mut Context<Self>,
    ) {
        if !self.crew.brief.is_root() {
            return then.iter().for_each(CancellationToken::cancel);
        }
        let taken = self
            .checkpointer
            .get_or_insert_with(|| Checkpointer::new(self.crew.run.clone()).start())
            .send(checkpoint);
        self.owe(async { taken.await.unwrap_or_default() }, then, ctx);
    }

    fn perform(
        &mut self,
        effect: Effect,
        work: &CancellationToken,
        ended: &mut Option<Footprint>,
        ctx: &mut Context<Self>,
    ) {
        let crew = self.crew.clone();
        match effect {
            Effect::Prepare(prompt) => {
                let failed = |cause| Input::Unprepared {
                    reason: format!("a plugin panicked: {cause}"),
                    drop_prompt: false,
                };
                self.spawn(
                    prepare::prepare(
                        crew,
                        prepare::Known::of(self.machine.state()),
                        prompt,
                        work.clone(),
                    ),
                    failed,
                    work,
                    ctx,
                );
            }
            Effect::Began { turn } => {
                self.turn_span = info_span!(parent: &crew.span, "turn", turn);
                self.checkpointed = CancellationToken::new();
                let snapshot = self
                    .machine
                    .state()
                    .policy
                    .as_ref()
                    .is_some_and(|policy| crate::rights::may_write(policy));
                let before = Checkpoint::Before {
                    turn,
                    snapshot,
                    crashed: self.unmeasured.take(),
                };
                self.checkpoint(before, Some(self.checkpointed.clone()), ctx);
            }
            Effect::Request(draft) => {
                self.step_span =
                    info_span!(parent: &self.turn_span, "step", request = draft.request.number);
                self.streamed = Arc::default();
                let failed = |cause| {
                    Input::RequestFailed(ModelError::new(
                        Fault::Fatal,
                        format!("the provider panicked: {cause}"),
                    ))
                };
                let asked = request::ask(
                    crew,
                    draft.request.clone(),
                    TextReply::new(
                        self.machine.state().view.latest_prompt(),
                        self.machine.awaits_fix(),
                    ),
                    self.streamed.clone(),
                    ctx.address(),
                    work.clone(),
                );
                self.spawn(asked, failed, work, ctx);
                self.count(draft, ctx);
            }
            Effect::Count(draft) => self.count(draft, ctx),
            Effect::Run { calls, page_bytes } => self.dispatch(calls, page_bytes, work, ctx),
            Effect::Check {
                command,
                timeout,
                page_bytes,
            } => {
                let Some(turn) = crew.turn() else { return };
                let checkpointed = self.checkpointed.clone();
                let style = self.tool_style();
                let check = async move {
                    checkpointed.cancelled().await;
                    // On a task of its own, so that a cancel winds the command down and does not drop it.
                    let check = tokio::spawn(crate::until::check(
                        turn, command, timeout, page_bytes, style,
                    ));
                    check.await.map_or(Input::Cancel, Input::Checked)
                };
                self.spawn(check, |_| Input::Cancel, work, ctx);
            }
            Effect::Survey { turn } => {
                let footprint = self.footprint.clone();
                let checkpointer = self.checkpointer.clone();
                let survey = async move {
                    let Some(checkpointer) = checkpointer else {
                        return Input::Surveyed(false);
                    };
                    let changed = checkpointer.send(Survey { turn, footprint }).await;
                    Input::Surveyed(changed.unwrap_or(false))
                };
                self.spawn(survey, |_| Input::Surveyed(false), work, ctx);
            }
            Effect::Review { answer } => {
                let review = async move {
                    let Some(turn) = crew.turn().filter(|_| crew.brief.depth == 0) else {
                        return Input::Reviewed(None);
                    };
                    crate::host::report_failed_servers(&crew, &turn).await;
                    Input::Reviewed(
                        consult(
                            &turn.filters,
                            Moment::TurnEnd { answer: &answer },
                            &turn.policy,
                            &turn.site,
                        )
                        .await
                        .err(),
                    )
                };
                self.spawn(review, |_| Input::Reviewed(None), work, ctx);
            }
            Effect::Ended { turn } => {
                let mut footprint = ended.take().unwrap_or_default();
                if crew.turn().is_some_and(|turn| !turn.filters.is_empty()) {
                    footprint.widen();
                }
                (self.turn_span, self.step_span) = (Span::none(), Span::none());
                let after = Checkpoint::After {
                    turn,
                    footprint,
                    crashed: self.unmeasured.take(),
                };
                self.checkpoint(after, None, ctx);
            }
            Effect::Abort => {}
        }
    }

    fn tool_style(&self) -> ToolStyle {
        let setup = self.machine.state().view.setup();
        setup
            .map(|setup| setup.model.tool_style)
            .unwrap_or_default()
    }

    fn dispatch(
        &self,
        calls: Vec<Admitted>,
        page_bytes: usize,
        work: &CancellationToken,
        ctx: &Context<Self>,
    ) {
        let Some(turn) = self.crew.turn() else { return };
        let job = |admitted: Admitted| {
            let span = info_span!(parent: &self.step_span, "call", tool = admitted.name(), id = %admitted.id());
            let call = Call {
                admitted,
                policy: turn.policy.clone(),
                granted: None,
                page_bytes,
                style: self.tool_style(),
                cancel: work.clone(),
            };
            Job::new(
                self.crew.clone(),
                turn.clone(),
                call,
                ctx.address(),
                self.checkpointed.clone(),
                span,
            )
        };
        self.crew.run.runtime.supervisor.do_send(Dispatch(
            self.crew.brief.id.clone(),
            calls.into_iter().map(job).collect(),
        ));
    }
}

impl Handler<Feed> for SessionActor {
    type Result = ();

    fn handle(
        &mut self,
        Feed {
            input,
            unless,
            stored,
        }: Feed,
        ctx: &mut Context<Self>,
    ) {
        let refused = self
            .failure
            .clone()
            .or_else(|| (self.refusing && matches!(input, Input::Message(_))).then(closed));
        match refused {
            _ if unless.is_some_and(|work| work.is_cancelled()) => {}
            Some(error) => stored
                .into_iter()
                .for_each(|reply| _ = reply.send(Err(error.clone()))),
            None => {
                let step = self.decide(input);
                self.store(step, stored, ctx);
            }
        }
    }
}

impl Handler<MayStart> for SessionActor {
    type Result = ();

    fn handle(&mut self, MayStart(start, reply): MayStart, ctx: &mut Context<Self>) {
        if self.failure.is_none() {
            let step = self.decide(Input::Starting(start));
            let accepted = step
                .records
                .iter()
                .any(|record| matches!(record.event, Event::CallStart(_)));
            self.store(step, accepted.then_some(reply), ctx);
        }
    }
}

impl Handler<WhenIdle> for SessionActor {
    type Result = ();

    fn handle(&mut self, waiter: WhenIdle, _: &mut Context<Self>) {
        self.waiting.retain(|waiter| !waiter.reply.is_closed());
        self.waiting.push(waiter);
        self.answer_waiting();
    }
}

impl Handler<Inspect> for SessionActor {
    type Result = ();

    fn handle(&mut self, Inspect(look): Inspect, _: &mut Context<Self>) {
        look(self.machine.state());
    }
}

impl Handler<Stop> for SessionActor {
    type Result = ();

    fn handle(&mut self, _: Stop, ctx: &mut Context<Self>) {
        ctx.stop();
    }
}
