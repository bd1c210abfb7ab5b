//! Between a script's engine and its calls: first the replay of what the log has, and then the rest.

use super::{
    ScriptContext,
    calls::{Ended, Ending, InnerCalls},
    limits::Limits,
    now_ms,
};
use crate::{agents::AgentEnding, executor::Executed};
use std::{
    collections::{HashSet, VecDeque},
    ops::ControlFlow,
    sync::Arc,
    time::Duration,
};
use tokio::time::{Instant, MissedTickBehavior};
use troupe_core::{
    event::{
        CallStatus, Event, InnerKind, Limit, Outcome, ScriptCall, ScriptPrint, ScriptResult,
        ToolResult,
    },
    ids::CallId,
    model::{ToolCall, Usage},
    session::Journal,
    tool::ToolKind,
};
use troupe_script::{Engine, InnerCall, Replay, Report};
use troupe_tools::Reporter;

/// How often it is asked whether the time since counts as the script's.
const TICK: Duration = Duration::from_millis(100);
const IN_DOUBT: &str =
    "troupe stopped while this call was running, so its outcome is unknown. It was not repeated.";

/// Why a script has not returned.
pub enum Stop {
    Failed(String),
    Paused {
        outcome: Outcome,
        limit: Option<Limit>,
        reason: String,
    },
}

const INTERRUPTED: Stop = Stop::Paused {
    outcome: Outcome::Interrupted,
    limit: None,
    reason: String::new(),
};

impl<T: ToString> From<T> for Stop {
    fn from(fault: T) -> Self {
        Self::Failed(fault.to_string())
    }
}

pub struct Driver {
    context: Arc<ScriptContext>,
    engine: Engine,
    /// Until the script has caught up with its log.
    replay: Option<Replay>,
    /// The calls that wait for that.
    held: VecDeque<Arc<ScriptCall>>,
    is_catching_up: bool,
    /// Agents that were asked for in a row. They are stored together, and none starts before that.
    gathered: Vec<Arc<ScriptCall>>,
    calls: InnerCalls,
    made: usize,
    /// The numbers of its calls that are agents.
    agents: HashSet<usize>,
    limits: Limits,
    /// What it prints is for the person, and not part of its result.
    is_whole_turn: bool,
    printed: String,
    /// How many of its coming prints the log has already.
    logged_prints: usize,
}

impl Driver {
    pub fn new(
        context: Arc<ScriptContext>,
        engine: Engine,
        journal: Journal,
        limits: Limits,
        is_whole_turn: bool,
    ) -> Self {
        let has_agents = journal
            .calls
            .iter()
            .any(|inner| inner.kind == InnerKind::Agent);
        Self {
            calls: InnerCalls::new(context.clone(), has_agents),
            context,
            engine,
            logged_prints: journal.prints,
            is_catching_up: !journal.calls.is_empty(),
            replay: (!journal.calls.is_empty()).then(|| Replay::new(journal)),
            held: VecDeque::new(),
            gathered: Vec::new(),
            made: 0,
            agents: HashSet::new(),
            limits,
            is_whole_turn,
            printed: String::new(),
        }
    }

    /// Gives what it returned as JSON, and what it printed. Nothing that it started is running by then.
    pub async fn run(mut self) -> (Result<Option<String>, Stop>, String) {
        let ending = self.drive().await;
        let Self {
            context,
            engine,
            mut calls,
            printed,
            ..
        } = self;
        drop(engine);
        let log_ending = |ended: Ended| {
            if let Ok(Some(result)) = context.result_of(&ended.inner, ended.ending) {
                context.session.log(Event::ScriptResult(result));
            }
        };
        let is_paused = matches!(ending, Err(Stop::Paused { .. }));
        // A write that was cut short would throw when the script goes on. Only the person's cancel does that to it.
        while is_paused
            && calls.is_writing()
            && let Some(ended) = calls.next().await
        {
            log_ending(ended);
        }
        calls.cancel();
        if is_paused {
            calls.agents.pause().await;
        } else {
            calls.agents.finish().await;
        }
        while let Some(ended) = calls.next().await {
            log_ending(ended);
        }
        (ending, printed)
    }

    async fn drive(&mut self) -> Result<Option<String>, Stop> {
        let cancel = self.context.call.cancel.clone();
        let mut ticks = tokio::time::interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut last_tick = Instant::now();
        while !cancel.is_cancelled() {
            tokio::select! {
                () = cancel.cancelled() => {}
                report = self.engine.next() => {
                    if let ControlFlow::Break(returned) = self.take_report(report?).await? {
                        return Ok(returned);
                    }
                }
                Some(ended) = self.calls.next() => {
                    self.begin_gathered().await?;
                    self.take_ending(ended)?;
                }
                _ = ticks.tick() => {
                    self.begin_gathered().await?;
                    let passed = std::mem::replace(&mut last_tick, Instant::now()).elapsed();
                    if !self.engine.is_idle() || self.calls.count_as_work() {
                        self.limits.spend_time(passed)?;
                    }
                }
            }
        }
        Err(INTERRUPTED)
    }

    /// Breaks with what the script has returned.
    async fn take_report(&mut self, report: Report) -> Result<ControlFlow<Option<String>>, Stop> {
        if !matches!(&report, Report::Call(call) if call.kind == InnerKind::Agent) {
            self.begin_gathered().await?;
        }
        match report {
            Report::Call(call) => self.take_call(call).await?,
            Report::Print { text, phase } => self.print(text, phase)?,
            Report::Waiting => self.catch_up().await?,
            Report::Returned(json) => {
                self.replay.take().map(Replay::finish).transpose()?;
                self.limits
                    .spend_output(json.as_ref().map_or(0, String::len))?;
                return Ok(ControlFlow::Break(json));
            }
            Report::Failed(fault) => {
                self.replay.take().map(Replay::finish).transpose()?;
                return Err(Stop::Failed(fault));
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    async fn take_call(&mut self, mut made: InnerCall) -> Result<(), Stop> {
        made.arguments = self.context.turn.turn.mask(&made.arguments);
        self.limits.spend_call(made.kind)?;
        self.limits.spend_traffic(made.arguments.len())?;
        let number = self.made;
        self.made += 1;
        if made.kind == InnerKind::Agent {
            self.agents.insert(number);
        }
        if let Some(replay) = &mut self.replay
            && replay.recognise(&made)?
        {
            return Ok(());
        }
        let admitted = &self.context.call.admitted;
        let inner = Arc::new(ScriptCall {
            script: admitted.id().clone(),
            number,
            kind: made.kind,
            call: ToolCall {
                id: CallId::new(format!("script_{}", admitted.place().inner(number))),
                name: made.name,
                arguments: made.arguments,
            },
            team: (made.kind == InnerKind::Agent).then(|| self.calls.agents.session()),
        });
        let ScriptContext { session, turn, .. } = &*self.context;
        let tool = turn.turn.tool(&inner.call.name);
        let is_child = tool.is_some_and(|tool| tool.traits().kind == ToolKind::Delegate);
        if is_child || inner.kind == InnerKind::Agent {
            self.gathered.push(inner);
        } else {
            session.log(Event::ScriptCall(inner.clone()));
            self.begin(inner).await;
        }
        Ok(())
    }

    /// An agent's own log is named by the call's number, which no other call may get after a kill.
    async fn begin_gathered(&mut self) -> Result<(), Stop> {
        if self.gathered.is_empty() {
            return Ok(());
        }
        let gathered = std::mem::take(&mut self.gathered);
        let events = gathered.iter().cloned().map(Event::ScriptCall).collect();
        self.context
            .session
            .store_all(events)
            .await
            .ok_or(INTERRUPTED)?;
        for inner in gathered {
            self.begin(inner).await;
        }
        Ok(())
    }

    async fn begin(&mut self, inner: Arc<ScriptCall>) {
        if self.is_catching_up {
            self.held.push_back(inner);
        } else {
            self.calls.begin(inner).await;
        }
    }

    /// Gives the script its logged results, then the news of the calls that are in doubt, and only then starts any.
    async fn catch_up(&mut self) -> Result<(), Stop> {
        while let Some(result) = self.replay.as_mut().and_then(Replay::next_result).cloned() {
            self.settle(&result)?;
        }
        if !self.is_catching_up || !self.engine.is_idle() {
            return Ok(());
        }
        let open = self.replay.take().map(Replay::finish).transpose()?;
        for call in open.into_iter().flatten().rev() {
            if call.is_in_doubt {
                let result =
                    ToolResult::error(call.inner.call.id.clone(), CallStatus::Unknown, IN_DOUBT);
                self.deliver(&call.inner, Ending::Executed(result.into()))?;
            } else {
                self.held.push_front(call.inner);
            }
        }
        if self.engine.is_idle() {
            self.is_catching_up = false;
            while !self.context.call.cancel.is_cancelled()
                && let Some(inner) = self.held.pop_front()
            {
                self.calls.begin(inner).await;
            }
        }
        Ok(())
    }

    fn take_ending(&mut self, mut ended: Ended) -> Result<(), Stop> {
        let ending = std::mem::replace(&mut ended.ending, Ending::Unfinished);
        self.deliver(&ended.inner, ending)?;
        self.calls.release(&ended);
        Ok(())
    }

    fn deliver(&mut self, inner: &ScriptCall, ending: Ending) -> Result<(), Stop> {
        if let Some(result) = self.context.result_of(inner, ending)? {
            self.context
                .session
                .log(Event::ScriptResult(result.clone()));
            self.settle(&result)?;
        }
        Ok(())
    }

    fn settle(&mut self, result: &ScriptResult) -> Result<(), Stop> {
        self.limits.spend_traffic(result.result.text.len())?;
        self.engine.settle(result);
        // The script gets an agent's bare answer, so it cannot pass these on.
        if self.agents.contains(&result.number) {
            for note in &result.notes {
                self.print(note.clone(), false)?;
            }
        }
        Ok(())
    }

    fn print(&mut self, text: String, phase: bool) -> Result<(), Stop> {
        self.limits.spend_output(text.len())?;
        if !phase && !self.is_whole_turn {
            self.printed += &text;
            self.printed.push('\n');
        } else if self.logged_prints > 0 {
            self.logged_prints -= 1;
        } else {
            self.context.session.log(Event::ScriptPrint(ScriptPrint {
                script: self.context.call.admitted.id().clone(),
                text: self.context.turn.turn.mask(&text),
                phase,
            }));
        }
        Ok(())
    }
}

impl ScriptContext {
    /// `None` for a call that is to run again.
    fn result_of(
        &self,
        inner: &ScriptCall,
        ending: Ending,
    ) -> Result<Option<Arc<ScriptResult>>, Stop> {
        let (Executed { result, remarks }, usage) = match ending {
            Ending::Unfinished => return Ok(None),
            Ending::Executed(executed) => (executed, Usage::default()),
            Ending::Agent(AgentEnding::Ended {
                text,
                has_failed,
                remark,
                usage,
            }) => {
                let mut result =
                    ToolResult::success(inner.call.id.clone(), self.turn.turn.mask(&text));
                result.is_error = has_failed;
                let remarks = Vec::from_iter(remark);
                (Executed { result, remarks }, usage)
            }
            Ending::Agent(AgentEnding::Paused {
                outcome,
                limit,
                reason,
            }) => {
                return Err(Stop::Paused {
                    outcome,
                    limit,
                    reason,
                });
            }
        };
        Ok(Some(Arc::new(ScriptResult {
            script: inner.script.clone(),
            number: inner.number,
            time_ms: now_ms(),
            result,
            notes: remarks,
            usage,
        })))
    }
}
