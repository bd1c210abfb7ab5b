//! Each request of a session: where its tokens came from, what was trimmed, and what the provider counted.

use crate::transcript::call_title;
use serde::Serialize;
use std::{
    collections::{BTreeMap, HashMap},
    mem,
};
use troupe::{
    ToolSimilarity,
    event::{
        Checkpoint, Event, Ledger, Outcome, Prune, Record, RequestMark, Retrieval, ToolResult,
        ToolSearch,
    },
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
    /// Why each attempt that was made again failed.
    pub retries: Vec<String>,
    /// Why it got no reply.
    pub error: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub similarity: Vec<ToolSimilarity>,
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

    /// Takes what `Troupe::tool_similarities` gives.
    pub fn add_similarities(&mut self, mut by_request: BTreeMap<u32, Vec<ToolSimilarity>>) {
        for request in &mut self.requests {
            request.similarity = by_request.remove(&request.request).unwrap_or_default();
        }
    }
}

/// The input tokens of the largest request. It is at least 1, since bars are scaled by it.
pub fn largest_estimate(requests: &[Request]) -> u32 {
    let estimates = requests
        .iter()
        .filter_map(|request| Some(request.ledger.as_ref()?.estimated_input_tokens));
    estimates.max().unwrap_or(0).max(1)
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
    /// The same for the latest results, which a request for a summary does not hold.
    trimmed_results: Vec<String>,
    retrievals: Vec<Retrieval>,
    /// The last request has no reply yet.
    is_asking: bool,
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
            Event::Request(mark) => self.add_request(mark),
            Event::Retry(retry) => {
                if let Some(request) = self.trace.requests.last_mut() {
                    request.retries.push(retry.error.clone());
                }
            }
            Event::TurnEnd(end) if end.outcome == Outcome::Interrupted => {
                self.fail(end.outcome.as_str())
            }
            Event::TurnEnd(end) => self.fail(&end.reason),
            Event::Ledger(ledger) => self.set_ledger(ledger),
            Event::Assistant(message) if !message.unasked => {
                self.set_reply(message.usage, &message.reasoning);
            }
            Event::Window(window) => {
                self.fail("it was too long for the model");
                self.set_reply(window.usage, "");
            }
            Event::SummaryFailed(failed) => {
                self.fail(&failed.reason);
                self.set_reply(failed.usage, "");
            }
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

    fn fail(&mut self, reason: &str) {
        if mem::take(&mut self.is_asking)
            && let Some(request) = self.trace.requests.last_mut()
        {
            request.error = Some(reason.into());
        }
    }

    fn add_request(&mut self, mark: &RequestMark) {
        self.fail("it got no reply");
        self.is_asking = true;
        let mut retrievals = Vec::new();
        if mark.summarise.is_none() {
            self.trimmed.append(&mut self.trimmed_results);
            retrievals = mem::take(&mut self.retrievals);
        }
        self.trace.requests.push(Request {
            request: mark.request,
            turn: self.turn,
            purpose: mark.purpose,
            model: self.model.clone(),
            ledger: None,
            usage: None,
            trimmed: mem::take(&mut self.trimmed),
            tools: self.tools.take(),
            searches: Vec::new(),
            retrievals,
            reasoning: String::new(),
            retries: Vec::new(),
            error: None,
            similarity: Vec::new(),
        });
    }

    fn set_ledger(&mut self, ledger: &Ledger) {
        let mut requests = self.trace.requests.iter_mut();
        if let Some(request) = requests.rfind(|request| request.request == ledger.request) {
            request.ledger = Some(ledger.clone());
        }
    }

    fn set_reply(&mut self, usage: Option<Usage>, reasoning: &str) {
        self.is_asking = false;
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
            self.trimmed_results.push(format!(
                "`{}` entered as the head and tail of {bytes} bytes",
                title()
            ));
        }
        if let Some(seq) = result.same_as {
            self.trimmed_results.push(format!(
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
