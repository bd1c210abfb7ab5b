//! A script's calls, from when they are logged until they end.

use super::{ScriptContext, agents::ScriptAgents, limits::MAX_RESULT_BYTES};
use crate::{
    agents::AgentEnding,
    executor::{Executed, claimed_access, execute},
    turn::Turn,
};
use futures_util::FutureExt;
use serde::Deserialize;
use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use troupe_core::{
    call_scheduler::CallScheduler,
    event::{CallStart, CallStatus, Event, InnerKind, Limit, Outcome, ScriptCall, ToolResult},
    ids::SessionId,
    model::ToolStyle,
    session::State,
    tool::{Access, ToolKind},
};
use troupe_tools::{Call, Reporter};

/// What a call that has begun keeps the script waiting for.
#[derive(Clone, Copy, PartialEq)]
enum Wait {
    Tool,
    Child,
    Other,
}

pub enum Ending {
    Executed(Executed),
    Agent(AgentEnding),
    /// It was cut short, and runs again when the script goes on.
    Unfinished,
}

pub struct Ended {
    pub inner: Arc<ScriptCall>,
    pub ending: Ending,
    wait: Wait,
}

struct WaitingCall {
    inner: Arc<ScriptCall>,
    call: Call,
    access: Access,
}

#[derive(Deserialize)]
struct Sleep {
    ms: u64,
}

pub struct InnerCalls {
    context: Arc<ScriptContext>,
    scheduler: CallScheduler<WaitingCall>,
    running: JoinSet<Ended>,
    tools: usize,
    /// The number of the call that runs alone, and could not be repeated.
    writing: Option<usize>,
    children: usize,
    open_agents: usize,
    pub agents: ScriptAgents,
    cancel: CancellationToken,
}

impl InnerCalls {
    pub fn new(context: Arc<ScriptContext>, has_agents: bool) -> Self {
        let places = context
            .turn
            .turn
            .environment
            .config
            .settings
            .pool
            .tools
            .get();
        Self {
            scheduler: CallScheduler::new(places),
            running: JoinSet::new(),
            tools: 0,
            writing: None,
            children: 0,
            open_agents: 0,
            agents: ScriptAgents::new(context.clone(), has_agents),
            cancel: context.call.cancel.child_token(),
            context,
        }
    }

    /// Whether the script waits for something whose time counts as its own.
    pub fn count_as_work(&self) -> bool {
        let turn = &self.context.turn.turn;
        if self.tools == 0 {
            return self.children + self.open_agents == 0;
        }
        let prompts = turn.run.services.prompts.waiting(Some(&turn.run.id));
        prompts.iter().all(|prompt| prompt.session != turn.spec.id)
    }

    pub fn is_writing(&self) -> bool {
        self.writing.is_some()
    }

    pub async fn begin(&mut self, inner: Arc<ScriptCall>) {
        match inner.kind {
            InnerKind::Tool => self.queue(inner),
            InnerKind::Sleep => {
                let ms =
                    serde_json::from_str(&inner.call.arguments).map_or(u64::MAX, |Sleep { ms }| ms);
                let sleep = self
                    .cancel
                    .clone()
                    .run_until_cancelled_owned(tokio::time::sleep(Duration::from_millis(ms)));
                let result = ToolResult::success(inner.call.id.clone(), "");
                let ending = sleep.map(|slept| match slept {
                    Some(()) => Ending::Executed(result.into()),
                    None => Ending::Unfinished,
                });
                self.spawn(inner, Wait::Other, ending);
            }
            InnerKind::Agent => {
                self.open_agents += 1;
                match self.agents.begin(&inner).await {
                    Ok(ending) => self.spawn(inner, Wait::Other, ending.map(Ending::Agent)),
                    Err(reason) => self.refuse(inner, CallStatus::NotStarted, reason),
                }
            }
        }
    }

    fn spawn(
        &mut self,
        inner: Arc<ScriptCall>,
        wait: Wait,
        ending: impl Future<Output = Ending> + Send + 'static,
    ) {
        self.running.spawn(async move {
            let ending = AssertUnwindSafe(ending)
                .catch_unwind()
                .await
                .unwrap_or_else(|_| {
                    let crashed = ToolResult::error(
                        inner.call.id.clone(),
                        CallStatus::Unknown,
                        "The tool crashed.",
                    );
                    Ending::Executed(crashed.into())
                });
            Ended {
                inner,
                ending,
                wait,
            }
        });
    }

    fn refuse(&mut self, inner: Arc<ScriptCall>, status: CallStatus, reason: String) {
        let result = ToolResult::error(inner.call.id.clone(), status, reason);
        self.spawn(inner, Wait::Other, async {
            Ending::Executed(result.into())
        });
    }

    /// Takes a call through the execution gate, to wait for its place.
    fn queue(&mut self, inner: Arc<ScriptCall>) {
        let ScriptContext {
            turn,
            session,
            call,
        } = &*self.context;
        let place = call.admitted.place().inner(inner.number);
        let admitted = match call.policy.admit(&inner.call, place) {
            Ok(admitted) => admitted,
            Err(refusal) => {
                if let Some(event) = refusal.event(&inner.call.id) {
                    session.log(event);
                }
                return self.refuse(inner, refusal.status(), refusal.to_string());
            }
        };
        let call = turn.call(
            admitted,
            MAX_RESULT_BYTES,
            ToolStyle::Native,
            self.cancel.clone(),
        );
        let access = claimed_access(&call, turn);
        self.scheduler.push(
            WaitingCall {
                inner,
                call,
                access,
            },
            access != Access::Read,
        );
        self.start_due();
    }

    fn start_due(&mut self) {
        while let Some(WaitingCall {
            inner,
            call,
            access,
        }) = self.scheduler.start()
        {
            let tool = self.context.turn.turn.tool(call.admitted.name());
            let wait = if tool.is_some_and(|tool| tool.traits().kind == ToolKind::Delegate) {
                self.children += 1;
                Wait::Child
            } else {
                self.tools += 1;
                Wait::Tool
            };
            if access == Access::Write {
                self.writing = Some(inner.number);
            }
            self.spawn(inner, wait, run(self.context.clone(), call, access, wait));
        }
    }

    /// The next to end. It is safe to cancel, and with none running it gives `None`.
    pub async fn next(&mut self) -> Option<Ended> {
        let ended = self.running.join_next().await?.ok()?;
        self.writing.take_if(|number| *number == ended.inner.number);
        match ended.wait {
            Wait::Tool => self.tools -= 1,
            Wait::Child => self.children -= 1,
            Wait::Other => self.open_agents -= usize::from(ended.inner.kind == InnerKind::Agent),
        }
        Some(ended)
    }

    /// Gives a call's place to the next, which must wait until its result is on its way to the log.
    pub fn release(&mut self, ended: &Ended) {
        if ended.wait != Wait::Other {
            self.scheduler.finish();
            self.start_due();
        }
    }

    /// Starts no more, and has those that run wind down.
    pub fn cancel(&mut self) {
        self.scheduler.drop_waiting();
        self.cancel.cancel();
    }
}

/// The pause that a child has met, if it ended through no fault of its work's.
async fn pause_of_child(turn: &Turn, child: &SessionId) -> Option<AgentEnding> {
    let records = turn.run.log.read(child, 0).await.ok()?;
    let end = State::fold(&records).last_end?;
    let is_pause = matches!(end.limit, Some(Limit::Budget | Limit::Provider));
    is_pause.then_some(AgentEnding::Paused {
        outcome: Outcome::Stopped,
        limit: end.limit,
        reason: end.reason,
    })
}

async fn run(context: Arc<ScriptContext>, call: Call, access: Access, wait: Wait) -> Ending {
    let turn = &context.turn.turn;
    let child = (wait == Wait::Child).then(|| turn.spec.id.child(call.admitted.place()));
    let cancel = call.cancel.clone();
    let start = CallStart {
        call_id: call.admitted.id().clone(),
        access,
    };
    let log_start = async {
        if access == Access::Read {
            return Some(());
        }
        context.session.store(Event::CallStart(start)).await
    };
    // The script's own call has waited for the checkpoint.
    let checkpointed = CancellationToken::new();
    checkpointed.cancel();
    let Some(mut executed) = execute(call, access, &context.turn, &checkpointed, log_start).await
    else {
        return Ending::Unfinished;
    };
    let result = &mut executed.result;
    let has_written = access == Access::Write && result.status == CallStatus::Interrupted;
    if cancel.is_cancelled() && result.is_error && !has_written {
        return Ending::Unfinished;
    }
    if let Some(child) = child.filter(|_| result.is_error && !context.call.is_inner())
        && let Some(pause) = pause_of_child(turn, &child).await
    {
        return Ending::Agent(pause);
    }
    if let Some(bytes) = result.full_bytes {
        result.is_error = true;
        result.text = format!(
            "it ran, but its result is {bytes} bytes, and a script takes {MAX_RESULT_BYTES} from one call; narrow it, or send it to a file"
        )
        .into();
    }
    // A script could not pass them on.
    result.images.clear();
    if result.is_error {
        executed = executed.with_remarks().into();
    }
    Ending::Executed(executed)
}
