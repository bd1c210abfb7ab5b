//! The trace of a session's requests, and the parts of one request.

use crate::{
    Server,
    http::{Request, not_found},
};
use anyhow::Result;
use minijinja::{Value, context};
use troupe::{event::start_of, ids::SessionId, model::request_body};
use troupe_views::{
    explain::describe_break,
    trace::{self, Trace},
};

const REQUESTS_PER_PAGE: usize = 100;

impl Server {
    /// What `trace.html` shows of one page of requests. The query's `page` counts from 1, and the default is the last.
    /// With `sorted`, the tools that are most like the conversation come first.
    pub(super) async fn trace_view(&self, session: SessionId, request: &Request) -> Result<Value> {
        let page: Option<usize> = request.param("page").parse().ok();
        let sorted = request.query.contains_key("sorted");
        let records = self.troupe.records(&session).await?;
        let mut trace = Trace::of(&records);
        let mut similarities = self.troupe.tool_similarities(&records);
        if sorted {
            for tools in similarities.values_mut() {
                tools.sort_by_key(|tool| std::cmp::Reverse(tool.percent));
            }
        }
        trace.add_similarities(similarities);
        let Trace {
            requests,
            mut checkpoints,
            usage,
        } = trace;
        let pages = requests.len().div_ceil(REQUESTS_PER_PAGE).max(1);
        let page = page.unwrap_or(pages).clamp(1, pages);
        let shown = requests
            .chunks(REQUESTS_PER_PAGE)
            .nth(page - 1)
            .unwrap_or_default();
        let largest = trace::largest_estimate(shown);
        let rows: Vec<_> = shown
            .iter()
            .map(|request| request_row(request, largest))
            .collect();
        if let Some(first) = shown.first()
            && let Some(last) = shown.last()
        {
            let turns = first.turn..=last.turn;
            checkpoints.retain(|checkpoint| turns.contains(&checkpoint.turn));
        }
        let title = start_of(&records).map(|start| &start.title);
        Ok(context! { session, title, usage, largest, page, pages, checkpoints, rows, sorted })
    }

    /// What `request.html` shows of one request: its parts, and its exact body.
    pub(super) async fn request_view(&self, session: SessionId, number: u32) -> Result<Value> {
        let request = match self.troupe.replay(&session, number).await {
            Err(troupe::Error::NoSuchRequest { .. }) => return Err(not_found()),
            request => request?,
        };
        let body = String::from_utf8_lossy(&request_body(&request)).into_owned();
        let parts = self.troupe.request_parts(request).await?;
        let total: u32 = parts.iter().map(|part| part.tokens).sum();
        Ok(context! { session, number, body, parts, total })
    }
}

/// A request, with its bar in the chart. A bar of `largest` tokens has the full height of 100.
fn request_row(request: &trace::Request, largest: u32) -> Value {
    let mut stack = Vec::new();
    let mut broken = None;
    if let Some(ledger) = &request.ledger {
        let mut top = 0.0;
        for (name, tokens) in ledger.tokens.by_source() {
            let height = f64::from(tokens) * 100.0 / f64::from(largest);
            top += height;
            let y: f64 = 100.0 - top;
            stack.push(context! { name, tokens, height, y });
        }
        broken = ledger.prefix_break.map(describe_break);
    }
    context! { request, stack, broken }
}
