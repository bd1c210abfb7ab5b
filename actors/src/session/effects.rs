//! Carries out what the state machine has decided, once that is stored. The work itself runs on tokio's
//! workers, and its result comes back to the actor as a message.

use super::{
    messages::{SessionMessage, WorkResult},
    prepare::Preparation,
    state::SessionActor,
};
use crate::{
    checkpointer::{AfterTurn, BeforeTurn, Checkpointer, DetectChanges},
    executor::{QueuedCall, claimed_access},
    supervisor::messages::SessionCommand,
    turn::{
        SessionFacts, TurnContext, policy, request::ModelRequest, servers, text_reply::TextReply,
        until,
    },
};
use actix::prelude::*;
use std::{sync::Arc, time::Duration};
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, Span, info_span};
use troupe_core::{
    context::LedgerDraft,
    event::{Check, Event},
    model::{ModelError, ModelFault, Purpose, Request, ToolStyle},
    policy::Admitted,
    session::{Effect, Envelope, Input},
};
use troupe_task::{OrTrace, TaskError};
use troupe_tools::hooks::FilterEvent;
use troupe_workspace::Footprint;

impl SessionActor {
    /// `work` is what the effects' tasks run under. `ended` is the footprint of the turn that they end, if any.
    pub(super) fn perform_all(
        &mut self,
        effects: Vec<Effect>,
        work: &CancellationToken,
        mut ended: Option<Footprint>,
        ctx: &mut Context<Self>,
    ) {
        for effect in effects {
            // Only a turn that this actor prepared has the effects that need its context.
            let context = self.turn.context.clone();
            match (effect, context) {
                (Effect::Prepare(prompt), _) => self.prepare(prompt, work, ctx),
                (Effect::Count(draft), _) => self.count_tokens(draft, ctx),
                (Effect::Ended { turn }, _) => {
                    self.end_turn(turn, ended.take().unwrap_or_default(), ctx);
                }
                (Effect::DetectChanges { turn }, _) => self.detect_changes(turn, work, ctx),
                (Effect::JudgeAnswer { answer }, context) => {
                    self.judge_answer(context, answer, work, ctx)
                }
                (Effect::Began { turn }, Some(context)) => self.begin_turn(turn, &context, ctx),
                (Effect::Request(draft), Some(context)) => {
                    self.request(context, draft.request.clone(), work, ctx);
                    self.count_tokens(draft, ctx);
                }
                (Effect::Run { calls, page_bytes }, Some(context)) => {
                    self.run_calls(&context, calls, page_bytes, work, ctx);
                }
                (
                    Effect::Check {
                        command,
                        timeout,
                        page_bytes,
                    },
                    Some(context),
                ) => self.check(context, command, timeout, page_bytes, work, ctx),
                // The work was cancelled before this step was stored.
                (Effect::Abort, _) => {}
                (effect, None) => tracing::error!(?effect, "an effect came before its turn"),
            }
        }
    }

    /// Runs `task` on a worker and sends back what it gives, or what `on_panic` makes of its panic.
    fn spawn<T: Into<WorkResult> + Send + 'static>(
        &self,
        task: impl Future<Output = T> + Send + 'static,
        on_panic: impl FnOnce(TaskError) -> Input + 'static,
        work: &CancellationToken,
        ctx: &Context<Self>,
    ) {
        let session = ctx.address();
        let work = work.clone();
        let task = work.clone().run_until_cancelled_owned(task);
        let task = tokio::spawn(task.instrument(self.turn.step_span.clone()));
        actix::spawn(async move {
            let result = match task.await {
                Ok(Some(result)) => result.into(),
                Ok(None) => return,
                Err(error) => on_panic(error.into()).into(),
            };
            session.do_send(SessionMessage::WorkResult { result, work });
        });
    }

    fn prepare(&mut self, prompt: Option<Envelope>, work: &CancellationToken, ctx: &Context<Self>) {
        let is_first = std::mem::take(&mut self.turn.is_first);
        let preparation = Preparation {
            scope: self.scope.clone(),
            facts: SessionFacts::of(self.machine.state()),
            prompt,
            // A worker takes its root's settings.
            reloads_settings: self.scope.spec.is_root() && !is_first,
            cancel: work.clone(),
        };
        let on_panic = |cause| Input::Unprepared {
            reason: format!("a plugin panicked: {cause}"),
            drop_prompt: false,
        };
        self.spawn(preparation.run(), on_panic, work, ctx);
    }

    fn begin_turn(&mut self, turn: u32, context: &TurnContext, ctx: &mut Context<Self>) {
        self.turn.span = info_span!(parent: &self.scope.span, "turn", turn);
        let taken = CancellationToken::new();
        self.checkpoints.before_taken = taken.clone();
        let before = BeforeTurn {
            turn,
            may_write: policy::may_write(&context.turn),
            crashed: self.checkpoints.unmeasured.take(),
        };
        self.checkpoint(before, taken, ctx);
    }

    fn end_turn(&mut self, turn: u32, mut footprint: Footprint, ctx: &mut Context<Self>) {
        self.turn.span = Span::none();
        self.turn.step_span = Span::none();
        if let Some(context) = &self.turn.context
            && !context.turn.filters.is_empty()
        {
            footprint.widen();
        }
        let after = AfterTurn {
            turn,
            footprint,
            crashed: self.checkpoints.unmeasured.take(),
        };
        self.checkpoint(after, CancellationToken::new(), ctx);
    }

    /// Has a root session's checkpointer record the files. `taken` is cancelled when that is done.
    fn checkpoint<M>(&mut self, message: M, taken: CancellationToken, ctx: &mut Context<Self>)
    where
        M: Message<Result = Vec<Event>> + Send + 'static,
        Checkpointer: Handler<M>,
    {
        if !self.scope.spec.is_root() {
            return taken.cancel();
        }
        let start = || Checkpointer::new(self.scope.run.clone()).start();
        let answer = self
            .checkpoints
            .actor
            .get_or_insert_with(start)
            .send(message);
        let events = async {
            answer
                .await
                .or_trace("taking a checkpoint")
                .unwrap_or_default()
        };
        self.log_when_ready(events, taken, ctx);
    }

    fn detect_changes(&self, turn: u32, work: &CancellationToken, ctx: &Context<Self>) {
        let footprint = self.checkpoints.footprint.clone();
        let checkpointer = self.checkpoints.actor.clone();
        let detect = async move {
            let Some(checkpointer) = checkpointer else {
                return Input::ChangesDetected(false);
            };
            let has_changed = checkpointer.send(DetectChanges { turn, footprint }).await;
            Input::ChangesDetected(has_changed.or_trace("looking for changed files") == Some(true))
        };
        self.spawn(detect, |_| Input::ChangesDetected(false), work, ctx);
    }

    fn request(
        &mut self,
        context: TurnContext,
        request: Arc<Request>,
        work: &CancellationToken,
        ctx: &Context<Self>,
    ) {
        self.turn.step_span = info_span!(parent: &self.turn.span, "step", request = request.number);
        self.turn.buffer = Arc::default();
        let acts_in_text = request.setup.model.tool_style == ToolStyle::Text
            && !context.turn.policy.tools.is_empty()
            && request.purpose != Purpose::Summary;
        let text_reply = acts_in_text.then(|| {
            let prompt = self.machine.state().view.latest_prompt();
            TextReply::new(prompt, self.machine.awaits_fix())
        });
        let session = ctx.address();
        let its_work = work.clone();
        let report = move |input: Input| {
            session.do_send(SessionMessage::WorkResult {
                result: input.into(),
                work: its_work.clone(),
            });
        };
        let request = ModelRequest {
            context,
            request,
            buffer: self.turn.buffer.clone(),
            text_reply,
            report: Box::new(report),
        };
        let on_panic = |cause| {
            let message = format!("the provider panicked: {cause}");
            Input::RequestFailed(ModelError::new(ModelFault::Fatal, message))
        };
        self.spawn(request.send(), on_panic, work, ctx);
    }

    /// Logs a request's ledger entry when it has been counted, after those of the requests before it.
    fn count_tokens(&mut self, draft: LedgerDraft, ctx: &mut Context<Self>) {
        let counted = self.scope.run.services.ledger.count(draft);
        let logged = CancellationToken::new();
        let earlier = self.last_ledger_entry.replace(logged.clone());
        let entry = async move {
            if let Some(earlier) = earlier {
                earlier.cancelled().await;
            }
            let entry = counted.await.or_trace("counting a request's tokens");
            Vec::from_iter(entry.map(|entry| Event::Ledger(Box::new(entry))))
        };
        self.log_when_ready(entry, logged, ctx);
    }

    /// Hands calls to the supervisor, which starts an executor for each when its place is free.
    fn run_calls(
        &self,
        context: &TurnContext,
        calls: Vec<Admitted>,
        page_bytes: usize,
        work: &CancellationToken,
        ctx: &Context<Self>,
    ) {
        let mut queued = Vec::new();
        for admitted in calls {
            let span = info_span!(parent: &self.turn.step_span, "call", tool = admitted.name(), id = %admitted.id());
            let call = context.call(admitted, page_bytes, self.tool_style(), work.clone());
            queued.push(QueuedCall {
                access: claimed_access(&call, context),
                call,
                context: context.clone(),
                checkpointed: self.checkpoints.before_taken.clone(),
                may_start: ctx.address().recipient(),
                finished: ctx.address().recipient(),
                span,
            });
        }
        self.scope.supervisor.do_send(SessionCommand::RunCalls {
            session: self.scope.spec.id.clone(),
            calls: queued,
        });
    }

    fn check(
        &self,
        context: TurnContext,
        command: String,
        timeout: Duration,
        page_bytes: usize,
        work: &CancellationToken,
        ctx: &Context<Self>,
    ) {
        let checkpointed = self.checkpoints.before_taken.clone();
        let style = self.tool_style();
        let check = until::check(context.turn, command.clone(), timeout, page_bytes, style);
        let crashed = move |cause: TaskError| Check {
            command,
            passed: false,
            timed_out: false,
            output: format!("troupe crashed while it ran the command: {cause}"),
            duration_ms: 0,
        };
        let on_panic = crashed.clone();
        let checked = async move {
            checkpointed.cancelled().await;
            // On a task of its own, so that a cancel winds the command down and does not drop it.
            let check = tokio::spawn(check).await;
            Input::Checked(check.unwrap_or_else(|error| crashed(error.into())))
        };
        self.spawn(checked, |cause| Input::Checked(on_panic(cause)), work, ctx);
    }

    /// Lets the filters object to an answer.
    fn judge_answer(
        &self,
        context: Option<TurnContext>,
        answer: Arc<str>,
        work: &CancellationToken,
        ctx: &Context<Self>,
    ) {
        let judge = async move {
            let Some(context) = context.filter(|context| !context.turn.spec.is_child()) else {
                return Input::AnswerJudged(None);
            };
            servers::report_failures(&context.turn).await;
            let said = context.consult(FilterEvent::TurnEnd { answer: &answer });
            Input::AnswerJudged(said.await.err())
        };
        self.spawn(judge, |_| Input::AnswerJudged(None), work, ctx);
    }

    fn tool_style(&self) -> ToolStyle {
        let setup = self.machine.state().view.setup();
        setup
            .map(|setup| setup.model.tool_style)
            .unwrap_or_default()
    }
}
