//! Each request of a session: where its tokens came from, what was trimmed, and what the provider counted.

use serde::Serialize;
use std::collections::HashMap;
use troupe_core::{
    event::{Checkpoint, Event, Ledger, Record, Retrieval, ToolSearch},
    model::{Purpose, Usage},
    text::one_line,
};

#[derive(Debug, Default, Serialize)]
pub struct Trace {
    pub requests: Vec<Request>,
    pub checkpoints: Vec<Checkpoint>,
    pub usage: Usage,
}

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
    pub trimmed: Vec<String>,
    /// Given only when they differ from the request before.
    pub tools: Option<Vec<String>>,
    pub searches: Vec<ToolSearch>,
    pub retrievals: Vec<Retrieval>,
    pub reasoning: String,
}

impl Trace {
    pub fn of(records: &[Record]) -> Self {
        let (mut trace, mut calls) = (Self::default(), HashMap::new());
        let (mut turn, mut model, mut tools, mut trimmed, mut retrievals) =
            (0, String::new(), None, Vec::new(), Vec::new());
        for record in records {
            trace.usage += record.event.usage();
            match &record.event {
                Event::TurnStart(start) => turn = start.turn,
                Event::Setup(setup) => {
                    (model, tools) = (
                        setup.model.label(),
                        Some(setup.tools.iter().map(|tool| tool.name.clone()).collect()),
                    )
                }
                Event::Request(mark) => trace.requests.push(Request {
                    request: mark.request,
                    turn,
                    purpose: mark.purpose,
                    model: model.clone(),
                    ledger: None,
                    usage: None,
                    trimmed: std::mem::take(&mut trimmed),
                    tools: tools.take(),
                    searches: Vec::new(),
                    retrievals: std::mem::take(&mut retrievals),
                    reasoning: String::new(),
                }),
                Event::Ledger(entry) => {
                    let request = trace
                        .requests
                        .iter_mut()
                        .rev()
                        .find(|request| request.request == entry.request);
                    request
                        .into_iter()
                        .for_each(|request| request.ledger = Some((**entry).clone()));
                }
                Event::Assistant(message) if !message.unasked => {
                    trace.answered(message.usage, &message.reasoning)
                }
                Event::Window(window) => trace.answered(window.usage, ""),
                Event::SummaryFailed(failed) => trace.answered(failed.usage, ""),
                Event::Summary(summary) => {
                    trace.answered(summary.usage, "");
                    trimmed.push(format!(
                        "history before event {} was replaced by a summary",
                        summary.before
                    ));
                }
                Event::Prune(prune) => {
                    let what = if prune.everything {
                        "messages"
                    } else {
                        "results"
                    };
                    trimmed.push(format!(
                        "{what} before event {} were pruned to {} bytes",
                        prune.before, prune.keep_bytes
                    ));
                }
                Event::Call(call) => _ = calls.insert(&call.id, call),
                Event::Result(result) => {
                    let call = calls.remove(&result.call_id);
                    let title = || {
                        call.map(|call| one_line(&super::transcript::call_title(call), 50))
                            .unwrap_or_default()
                    };
                    trimmed.extend(result.full_bytes.map(|bytes| {
                        format!(
                            "`{}` entered as the head and tail of {bytes} bytes",
                            title()
                        )
                    }));
                    trimmed.extend(result.same_as.map(|seq| {
                        format!(
                            "`{}` entered as a pointer to the same result at event {seq}",
                            title()
                        )
                    }));
                }
                Event::ToolSearch(search) => trace
                    .requests
                    .last_mut()
                    .into_iter()
                    .for_each(|request| request.searches.push(search.clone())),
                Event::Retrieval(retrieval) => retrievals.push(retrieval.clone()),
                Event::Checkpoint(checkpoint) => trace.checkpoints.push((**checkpoint).clone()),
                _ => {}
            }
        }
        trace
    }

    fn answered(&mut self, usage: Option<Usage>, reasoning: &str) {
        if let Some(request) = self.requests.last_mut() {
            (request.usage, request.reasoning) = (usage, reasoning.into());
        }
    }
}
