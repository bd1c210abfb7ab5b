//! `explain`: a bar for each request, by source.

use crate::{
    describe_usage, table,
    trace::{Request, Trace, largest_estimate},
};
use std::fmt::Write;
use troupe::event::{Ledger, PrefixBreak};

/// The length of the largest request's bar.
const BAR_COLUMNS: u64 = 50;
/// The letter that each source's part of a bar is drawn with, in the ledger's order.
const FILLS: [char; 6] = ['S', 'T', 'H', 'K', 'L', 'R'];
const LEGEND: &str = "S system  T tools  H history  K knowledge  L skills  R results\n";

/// Each request's tokens by source, or with `tools`, the tools that were offered and searched for.
pub fn render(trace: &Trace, tools: bool) -> String {
    let mut out = String::new();
    if tools {
        out += "Similarity is a local estimate, from the words that a tool shares with the latest messages.\n";
        for request in &trace.requests {
            if request.tools.is_some() || !request.similarity.is_empty() {
                write_heading(&mut out, request);
                write_tools(&mut out, request);
            }
        }
    } else {
        out += LEGEND;
        let largest = largest_estimate(&trace.requests);
        for request in &trace.requests {
            write_heading(&mut out, request);
            write_tokens(&mut out, request, largest);
        }
    }
    let total = describe_usage(&trace.usage);
    writeln!(out, "\nIn all, by the provider's count: {total}").ok();
    out
}

/// Why a request does not start as the one before it did, so that the provider's cache misses.
pub fn describe_break(cause: PrefixBreak) -> &'static str {
    match cause {
        PrefixBreak::Rewind => "a failed try was taken back",
        PrefixBreak::Model => "the model changed",
        PrefixBreak::Tools => "the tools that are shown changed with the mode or the settings",
        PrefixBreak::Prune => "old results were pruned",
        PrefixBreak::Summary => "the history was summarised",
    }
}

fn write_heading(out: &mut String, request: &Request) {
    writeln!(
        out,
        "\nRequest {} (turn {}, {}, {})",
        request.request, request.turn, request.purpose, request.model
    )
    .ok();
}

fn write_tokens(out: &mut String, request: &Request, largest: u32) {
    match &request.ledger {
        Some(ledger) => write_estimate(out, ledger, largest),
        None => out.push_str("  estimate: not counted yet\n"),
    }
    let counted = match &request.usage {
        Some(usage) => describe_usage(usage),
        None => "no usage reported".to_owned(),
    };
    writeln!(out, "  provider: {counted}").ok();
    if let Some(error) = &request.error {
        writeln!(out, "  failed: {error}").ok();
    }
    for what in &request.trimmed {
        writeln!(out, "  trimmed: {what}").ok();
    }
    if let Some(ledger) = &request.ledger
        && let Some(cause) = ledger.prefix_break
    {
        writeln!(out, "  prefix break: {}", describe_break(cause)).ok();
    }
}

fn write_estimate(out: &mut String, ledger: &Ledger, largest: u32) {
    let mut bar = String::new();
    let mut sources = Vec::new();
    for ((name, tokens), fill) in ledger.tokens.by_source().into_iter().zip(FILLS) {
        let columns = (u64::from(tokens) * BAR_COLUMNS).div_ceil(u64::from(largest));
        bar.extend(std::iter::repeat_n(fill, columns as usize));
        if tokens > 0 {
            sources.push(format!("{name} {tokens}"));
        }
    }
    writeln!(
        out,
        "  {bar}\n  estimate: {} of {} tokens: {}",
        ledger.estimated_input_tokens,
        ledger.context_budget_tokens,
        sources.join(", ")
    )
    .ok();
}

fn write_tools(out: &mut String, request: &Request) {
    if let Some(tools) = &request.tools {
        writeln!(out, "  offered from here on: {}", tools.join(", ")).ok();
    }
    let rows = request.similarity.iter().map(|tool| {
        vec![
            format!("    {}", tool.name),
            format!("{:>3}%", tool.percent),
            if tool.called { "called" } else { "" }.into(),
            tool.terms.join(" "),
        ]
    });
    out.push_str(&table(&rows.collect::<Vec<_>>()));
    for search in &request.searches {
        writeln!(out, "  searched for \"{}\"", search.query).ok();
        for found in &search.matches {
            writeln!(
                out,
                "    {}: {}, similarity {:.2} {}",
                found.name,
                found.reason,
                found.similarity,
                found.terms.join(" ")
            )
            .ok();
        }
    }
}
