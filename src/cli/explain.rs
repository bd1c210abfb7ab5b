//! `explain`: a bar for each request, by source.

use super::{Exit, output};
use crate::{
    App,
    views::{
        describe_usage,
        trace::{Request, Trace},
    },
};
use anyhow::Result;
use std::fmt::Write;
use troupe_core::event::{Ledger, PrefixBreak};

const WIDTH: u64 = 50;
const FILLS: [char; 6] = ['S', 'T', 'H', 'K', 'L', 'R'];

pub async fn explain(app: &App, typed: &str, tools: bool, json: bool) -> Result<Exit> {
    let records = app.records(&app.resolve(typed).await?).await?;
    if crate::views::is_team(&records) {
        let sessions: String = troupe_teams::Board::of(&records)
            .task_reports()
            .iter()
            .map(|task| {
                format!(
                    "{}  {}: {}\n",
                    task.session,
                    task.id,
                    describe_usage(&task.usage)
                )
            })
            .collect();
        return output::text(&format!(
            "A team makes no requests itself. Explain one of its sessions:\n{sessions}"
        ));
    }
    let trace = Trace::of(&records);
    if json {
        output::json(&trace.requests)
    } else {
        output::text(&render(&trace, tools))
    }
}

pub fn render(trace: &Trace, tools: bool) -> String {
    let largest = trace
        .requests
        .iter()
        .filter_map(|request| Some(request.ledger.as_ref()?.estimated_input_tokens))
        .max()
        .unwrap_or(0)
        .max(1);
    let mut out = String::from(if tools {
        ""
    } else {
        "S system  T tools  H history  K knowledge  L skills  R results\n"
    });
    for request in trace
        .requests
        .iter()
        .filter(|request| !tools || request.tools.is_some() || !request.searches.is_empty())
    {
        writeln!(
            out,
            "\nRequest {} (turn {}, {}, {})",
            request.request, request.turn, request.purpose, request.model
        )
        .ok();
        out += &if tools {
            describe_tools(request)
        } else {
            describe_tokens(request, largest)
        };
    }
    out + &format!(
        "\nIn all, by the provider's count: {}\n",
        describe_usage(&trace.usage)
    )
}

pub fn describe_break(cause: PrefixBreak) -> &'static str {
    match cause {
        PrefixBreak::Rewind => "a failed try was taken back",
        PrefixBreak::Model => "the model changed",
        PrefixBreak::Tools => "the tools that are shown changed with the mode or the settings",
        PrefixBreak::Prune => "old results were pruned",
        PrefixBreak::Summary => "the history was summarised",
    }
}

fn describe_tokens(request: &Request, largest: u32) -> String {
    let estimate = |ledger: &Ledger| {
        let parts = ledger.tokens.by_source();
        let cells = |tokens: u32| (u64::from(tokens) * WIDTH).div_ceil(largest.into()) as usize;
        let bar: String = parts
            .iter()
            .zip(FILLS)
            .flat_map(|((_, tokens), fill)| std::iter::repeat_n(fill, cells(*tokens)))
            .collect();
        let named: Vec<String> = parts
            .iter()
            .filter(|(_, tokens)| *tokens > 0)
            .map(|(name, tokens)| format!("{name} {tokens}"))
            .collect();
        format!(
            "  {bar}\n  estimate: {} of {} tokens: {}\n",
            ledger.estimated_input_tokens,
            ledger.context_budget_tokens,
            named.join(", ")
        )
    };
    let mut out = request
        .ledger
        .as_ref()
        .map_or("  estimate: not counted yet\n".into(), estimate);
    writeln!(
        out,
        "  provider: {}",
        request
            .usage
            .as_ref()
            .map_or("no usage reported".into(), describe_usage)
    )
    .ok();
    request
        .trimmed
        .iter()
        .for_each(|what| _ = writeln!(out, "  trimmed: {what}"));
    request
        .ledger
        .iter()
        .filter_map(|ledger| ledger.prefix_break)
        .for_each(|cause| _ = writeln!(out, "  prefix break: {}", describe_break(cause)));
    out
}

fn describe_tools(request: &Request) -> String {
    let mut out = request
        .tools
        .as_ref()
        .map(|tools| format!("  offered from here on: {}\n", tools.join(", ")))
        .unwrap_or_default();
    for search in &request.searches {
        writeln!(out, "  searched for \"{}\"", search.query).ok();
        search.matches.iter().for_each(|found| {
            _ = writeln!(
                out,
                "    {}: {}, similarity {:.2} {}",
                found.name,
                found.reason,
                found.similarity,
                found.terms.join(" ")
            )
        });
    }
    out
}
