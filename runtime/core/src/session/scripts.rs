//! The scripts that have begun and not ended: what their events fold to, and what they mean for a turn.

use super::{Machine, State};
use crate::{
    event::{
        AssistantMessage, Event, InnerKind, Outcome, ScriptCall, ScriptPause, ScriptReopen,
        ScriptResult, ScriptStart,
    },
    ids::CallId,
    model::ToolCall,
    tool::Access,
};
use std::{collections::HashMap, sync::Arc};

/// What one script has done so far.
#[derive(Clone, Debug)]
pub struct Journal {
    pub start: ScriptStart,
    /// By their numbers.
    pub calls: Vec<Arc<ScriptCall>>,
    /// In the order in which it got them.
    pub results: Vec<Arc<ScriptResult>>,
    /// The calls that have no result, each with how it was started. Only one that may write logs its start.
    pub open: HashMap<CallId, Option<Access>>,
    pub prints: usize,
}

impl Journal {
    pub fn new(start: ScriptStart) -> Self {
        Self {
            start,
            calls: Vec::new(),
            results: Vec::new(),
            open: HashMap::new(),
            prints: 0,
        }
    }

    /// Whether one of its agents has not ended.
    pub fn awaits_agent(&self) -> bool {
        let mut calls = self.calls.iter();
        calls.any(|inner| inner.kind == InnerKind::Agent && self.open.contains_key(&inner.call.id))
    }
}

#[derive(Clone, Debug, Default)]
pub struct Scripts {
    /// By the call that runs each. There are several when one script calls another.
    journals: HashMap<CallId, Journal>,
    /// Why they have stopped, until they go on.
    pub(super) pause: Option<ScriptPause>,
}

impl Scripts {
    pub fn journal(&self, script: &CallId) -> Option<&Journal> {
        self.journals.get(script)
    }

    pub fn await_agent(&self) -> bool {
        self.journals.values().any(Journal::awaits_agent)
    }

    pub fn apply(&mut self, event: &Event) {
        match event {
            Event::TurnStart(start) if !start.continues => *self = Self::default(),
            Event::ScriptStart(start) => {
                self.journals
                    .insert(start.script.clone(), Journal::new(start.clone()));
            }
            Event::ScriptReplay(_) | Event::ScriptReopen(_) => self.pause = None,
            Event::ScriptPause(pause) => self.pause = Some(pause.clone()),
            Event::ScriptCall(inner) => self.update(&inner.script, |journal| {
                journal.open.insert(inner.call.id.clone(), None);
                journal.calls.push(inner.clone());
            }),
            Event::CallStart(start) => {
                for journal in self.journals.values_mut() {
                    if let Some(started) = journal.open.get_mut(&start.call_id) {
                        *started = Some(start.access);
                    }
                }
            }
            Event::ScriptResult(inner) => {
                self.journals.remove(&inner.result.call_id);
                self.update(&inner.script, |journal| {
                    journal.open.remove(&inner.result.call_id);
                    journal.results.push(inner.clone());
                });
            }
            Event::ScriptPrint(print) => self.update(&print.script, |journal| journal.prints += 1),
            Event::Result(result)
                if self.pause.is_none() && self.journals.contains_key(&result.call_id) =>
            {
                self.journals.clear();
            }
            _ => {}
        }
    }

    fn update(&mut self, script: &CallId, change: impl FnOnce(&mut Journal)) {
        if let Some(journal) = self.journals.get_mut(script) {
            change(journal);
        }
    }
}

impl State {
    pub(super) fn runs_script(&self) -> bool {
        self.policy
            .as_ref()
            .is_some_and(|policy| policy.runs_script)
    }

    /// What an inner call has read or spent counts as the session's.
    pub(super) fn apply_inner_result(&mut self, inner: &ScriptResult) {
        for seen in inner.result.all_seen() {
            self.seen.insert(seen.path.clone(), seen.hash.clone());
        }
        self.usage += inner.usage;
        if let Some(turn) = &mut self.turn {
            turn.usage += inner.usage;
        }
    }
}

impl Machine {
    /// Makes the one call of a turn that only runs a script.
    pub(super) fn start_script(&mut self, call: ToolCall) {
        let message = AssistantMessage {
            unasked: true,
            ..AssistantMessage::default()
        };
        self.start_calls(message, vec![call]);
    }

    /// Keeps the journal of a script whose call is about to be answered in its place, so that it can go on.
    pub(super) fn pause_script(&mut self, call: &CallId) {
        let scripts = &self.state.scripts;
        if scripts.pause.is_none() && scripts.journal(call).is_some() {
            self.log(Event::ScriptPause(ScriptPause {
                script: call.clone(),
                outcome: Outcome::Interrupted,
                limit: None,
                reason: String::new(),
            }));
        }
    }

    /// Opens the call of a script that paused, if the last turn ended with one.
    pub(super) fn reopen_script(&mut self) {
        if self.state.paused_batch.is_some()
            && let Some(pause) = &self.state.scripts.pause
        {
            let script = pause.script.clone();
            self.log(Event::ScriptReopen(ScriptReopen { script }));
        }
    }

    /// Ends a turn that only runs a script, once that has its result.
    pub(super) fn end_script_turn(&mut self) {
        if self.state.has_answer() {
            return self.end(Outcome::Done, None, String::new());
        }
        let reason = match &*self.state.answer {
            "" => "the script has ended, and can only be run anew",
            fault => fault,
        };
        self.end(Outcome::Failed, None, reason.into());
    }
}
