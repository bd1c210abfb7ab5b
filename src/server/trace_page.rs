//! The trace of a session's requests, and the parts of one request.

use super::{Server, not_found};
use crate::{
    cli::explain::describe_break,
    views::{self, trace::Trace},
};
use anyhow::Result;
use minijinja::{Value, context};
use troupe_core::{ids::SessionId, text};

const TRACE_PAGE: usize = 100;

impl Server {
    pub(super) async fn trace(&self, session: SessionId, page: Option<usize>) -> Result<Value> {
        let records = self.app.records(&session).await?;
        let Trace {
            requests,
            checkpoints,
            usage,
        } = Trace::of(&records);
        let pages = requests.len().div_ceil(TRACE_PAGE).max(1);
        let page = page.unwrap_or(pages).clamp(1, pages);
        let shown = requests
            .chunks(TRACE_PAGE)
            .nth(page - 1)
            .unwrap_or_default();
        let largest = shown
            .iter()
            .filter_map(|request| Some(request.ledger.as_ref()?.estimated_input_tokens))
            .max()
            .unwrap_or(0)
            .max(1);
        let row = |request: &views::trace::Request| {
            let parts = request
                .ledger
                .iter()
                .flat_map(|ledger| ledger.tokens.by_source());
            let stack = parts.scan(0.0, |top, (name, tokens)| {
                let height = f64::from(tokens) * 100.0 / f64::from(largest);
                *top += height;
                Some(context! { name, tokens, height, y => 100.0 - *top })
            });
            context! { request, stack => stack.collect::<Vec<_>>(), broken => request.ledger.as_ref().and_then(|ledger| ledger.prefix_break).map(describe_break) }
        };
        let turns = shown
            .first()
            .zip(shown.last())
            .map_or(0..=u32::MAX, |(first, last)| first.turn..=last.turn);
        let checkpoints: Vec<_> = checkpoints
            .iter()
            .filter(|checkpoint| turns.contains(&checkpoint.turn))
            .collect();
        let title = views::start_of(&records).map(|start| &start.title);
        Ok(
            context! { session, title, usage, largest, page, pages, checkpoints, rows => shown.iter().map(row).collect::<Vec<_>>() },
        )
    }

    pub(super) async fn request(&self, session: SessionId, number: u32) -> Result<Value> {
        let request = troupe_core::session::replay(&self.app.records(&session).await?, number)
            .ok_or_else(not_found)?;
        let part = |source: &str, name: String, text: &str| context! { source, name, text, tokens => troupe_core::context::estimate(text) };
        let system = request
            .setup
            .system
            .iter()
            .filter(|section| !section.text.is_empty())
            .map(|section| part(section.source.as_str(), section.name.clone(), &section.text));
        let tools = request.setup.tools.iter().map(|tool| {
            part(
                "tools",
                tool.name.clone(),
                &format!("{}\n{}", tool.description, tool.parameters),
            )
        });
        let items = request.items.iter().map(|item| {
            let calls: String = item
                .message
                .calls()
                .iter()
                .map(|call| format!("\n{} {}", call.name, call.arguments))
                .collect();
            let whole = format!("{}{calls}", item.message.text());
            part(
                item.source.as_str(),
                format!("#{} {}", item.seq, text::one_line(&whole, 80)),
                &whole,
            )
        });
        let body = String::from_utf8_lossy(&troupe_model::encode(&request)).into_owned();
        Ok(
            context! { session, number, body, parts => system.chain(tools).chain(items).collect::<Vec<_>>() },
        )
    }
}
