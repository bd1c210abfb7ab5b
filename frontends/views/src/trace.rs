//! Each request of a session: where its tokens came from, what was trimmed, and what the provider counted.

use crate::transcript::call_title;
use serde::Serialize;
use std::{collections::HashMap, mem};
use troupe::{
    event::{Checkpoint, Event, Ledger, Prune, Record, Retrieval, ToolResult, ToolSearch},
    ids::CallId,
    model::{Purpose, ToolCall, Usage},
    text::one_line,
};

/// A session's requests to the model, in order, and what they cost together.
#[derive(Debug, Default, Serialize)]
pub struct Trace {
    pub requests: Vec<Request>,
    pub checkpoints: Vec<Checkpoint>,
    pub usage: Usage,
}

/// One request to the model.
#[derive(Debug, Serialize)]
pub struct Request {
    pub request: u32,
    pub turn: u32,
    pub purpose: Purpose,
    pub model: String,
    /// Our estimate. It is missing after a crash, until the session is resumed.
    pub ledger: Option<Ledger>,
    /// The provider's own count.
    pub usage: Option<Usage>,
    /// What was cut from the history since the request before, in words.
    pub trimmed: Vec<String>,
    /// The names of the tools offered. Given only when they differ from the request before.
    pub tools: Option<Vec<String>>,
    pub searches: Vec<ToolSearch>,
    pub retrievals: Vec<Retrieval>,
    pub reasoning: String,
}

impl Trace {
    /// Builds the trace of one session from its events.
    pub fn of(records: &[Record]) -> Self {
        let mut builder = TraceBuilder::default();
        for record in records {
            builder.apply(&record.event);
        }
        builder.trace
    }
}

/// A trace so far, and what has been gathered for its next request.
#[derive(Default)]
struct TraceBuilder<'a> {
    trace: Trace,
    /// The calls that have no result yet.
    open_calls: HashMap<&'a CallId, &'a ToolCall>,
    turn: u32,
    model: String,
    tools: Option<Vec<String>>,
    trimmed: Vec<String>,
    retrievals: Vec<Retrieval>,
}

impl<'a> TraceBuilder<'a> {
    fn apply(&mut self, event: &'a Event) {
        self.trace.usage += event.usage();
        match event {
            Event::TurnStart(start) => self.turn = start.turn,
            Event::Setup(setup) => {
                self.model = setup.model.label();
                self.tools = Some(setup.tools.iter().map(|tool| tool.name.clone()).collect());
            }
            Event::Request(mark) => self.add_request(mark.request, mark.purpose),
            Event::Ledger(ledger) => self.set_ledger(ledger),
            Event::Assistant(message) if !message.unasked => {
                self.set_reply(message.usage, &message.reasoning);
            }
            Event::Window(window) => self.set_reply(window.usage, ""),
            Event::SummaryFailed(failed) => self.set_reply(failed.usage, ""),
            Event::Summary(summary) => {
                self.set_reply(summary.usage, "");
                self.trimmed.push(format!(
                    "history before event {} was replaced by a summary",
                    summary.before
                ));
            }
            Event::Prune(prune) => self.trimmed.push(describe_prune(prune)),
            Event::Call(call) => {
                self.open_calls.insert(&call.id, call);
            }
            Event::Result(result) => self.add_result(result),
            Event::ToolSearch(search) => {
                if let Some(request) = self.trace.requests.last_mut() {
                    request.searches.push(search.clone());
                }
            }
            Event::Retrieval(retrieval) => self.retrievals.push(retrieval.clone()),
            Event::Checkpoint(checkpoint) => self.trace.checkpoints.push((**checkpoint).clone()),
            _ => {}
        }
    }

    fn add_request(&mut self, number: u32, purpose: Purpose) {
        self.trace.requests.push(Request {
            request: number,
            turn: self.turn,
            purpose,
            model: self.model.clone(),
            ledger: None,
            usage: None,
            trimmed: mem::take(&mut self.trimmed),
            tools: self.tools.take(),
            searches: Vec::new(),
            retrievals: mem::take(&mut self.retrievals),
            reasoning: String::new(),
        });
    }

    fn set_ledger(&mut self, ledger: &Ledger) {
        let mut requests = self.trace.requests.iter_mut();
        if let Some(request) = requests.rfind(|request| request.request == ledger.request) {
            request.ledger = Some(ledger.clone());
        }
    }

    fn set_reply(&mut self, usage: Option<Usage>, reasoning: &str) {
        if let Some(request) = self.trace.requests.last_mut() {
            request.usage = usage;
            request.reasoning = reasoning.into();
        }
    }

    /// Closes the result's call, and notes if the result entered the history shortened.
    fn add_result(&mut self, result: &ToolResult) {
        let call = self.open_calls.remove(&result.call_id);
        let title = || match call {
            Some(call) => one_line(&call_title(call), 50),
            None => String::new(),
        };
        if let Some(bytes) = result.full_bytes {
            self.trimmed.push(format!(
                "`{}` entered as the head and tail of {bytes} bytes",
                title()
            ));
        }
        if let Some(seq) = result.same_as {
            self.trimmed.push(format!(
                "`{}` entered as a pointer to the same result at event {seq}",
                title()
            ));
        }
    }
}

fn describe_prune(prune: &Prune) -> String {
    let what = if prune.everything {
        "messages"
    } else {
        "results"
    };
    format!(
        "{what} before event {} were pruned to {} bytes",
        prune.before, prune.keep_bytes
    )
}
