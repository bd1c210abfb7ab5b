//! `tool_search` and `use_tool`: tools cost no tokens until the model looks for them.

use crate::{DynTool, Site, fail, spec};
use async_trait::async_trait;
use serde::Deserialize;
use std::{collections::BTreeSet, sync::Arc};
use troupe_core::{
    event::{Event, MatchReason, ToolMatch, ToolSearch},
    policy::USE_TOOL,
    text,
    tool::{Access, Call, Output, Tool, ToolError, ToolSpec},
};

const MAX_MATCHES: usize = 5;
const SEARCH: &str = "tool_search";
const FILLER: &[&str] = &[
    "a", "an", "the", "to", "of", "for", "in", "and", "or", "tool", "tools", "with", "that",
    "工具", "一个",
];

struct Discovery(ToolSpec);

pub fn tools() -> Vec<Arc<DynTool>> {
    let search = spec(
        SEARCH,
        "Find more tools by name or by words: history_search and any from MCP servers.",
        &[("query", "string", "")],
    );
    let call = spec(
        USE_TOOL,
        "Call a tool that tool_search found.",
        &[("name", "string", ""), ("arguments", "object", "")],
    );
    vec![Arc::new(Discovery(search)), Arc::new(Discovery(call))]
}

fn terms(text: &str) -> BTreeSet<String> {
    // getWeather is two words.
    let spaced: String = text
        .chars()
        .zip(" ".chars().chain(text.chars()))
        .flat_map(|(c, before)| {
            (c.is_uppercase() && before.is_lowercase())
                .then_some(' ')
                .into_iter()
                .chain([c])
        })
        .collect();
    let singular = |term: String| {
        term.strip_suffix('s')
            .filter(|stem| stem.len() > 2 && !stem.ends_with('s'))
            .map_or(term.clone(), str::to_owned)
    };
    text::terms(&spaced)
        .into_iter()
        .filter(|term| !FILLER.contains(&term.as_str()))
        .map(singular)
        .collect()
}

/// Exact names first, then shared words weighted by their rarity. Failing both, tools that only read.
fn rank(
    query: &str,
    tools: &[Arc<DynTool>],
    only_reads: impl Fn(&DynTool) -> bool,
) -> Vec<ToolMatch> {
    let (wanted, typed) = (
        terms(query),
        query
            .split(|c: char| !c.is_ascii_alphanumeric() && !"_-".contains(c))
            .collect::<Vec<_>>(),
    );
    let known: Vec<_> = tools
        .iter()
        .map(|tool| {
            terms(&format!(
                "{} {} {}",
                tool.spec().name,
                tool.spec().description,
                tool.keywords()
            ))
        })
        .collect();
    let weight = |term: &String| {
        (1.0 + tools.len() as f32
            / known
                .iter()
                .filter(|terms| terms.contains(term))
                .count()
                .max(1) as f32)
            .ln()
    };
    let weights: Vec<(&String, f32)> = wanted
        .iter()
        .take(100)
        .map(|term| (term, weight(term)))
        .collect();
    let total: f32 = weights.iter().map(|(_, weight)| weight).sum();
    let judge = |(tool, known): (&Arc<DynTool>, &BTreeSet<String>)| {
        let (name, shared) = (
            tool.spec().name.clone(),
            weights.iter().filter(|(term, _)| known.contains(*term)),
        );
        let own = name.rsplit("__").next().unwrap_or(&name);
        let exact = typed.iter().any(|word| word.eq_ignore_ascii_case(&name))
            || query.trim().eq_ignore_ascii_case(own);
        let (reason, similarity) = if exact {
            (MatchReason::ExactName, 1.0)
        } else {
            (
                MatchReason::Lexical,
                shared.clone().map(|(_, w)| w).sum::<f32>() / total,
            )
        };
        (similarity > 0.0).then(|| ToolMatch {
            name,
            reason,
            similarity,
            terms: shared.map(|(term, _)| (*term).clone()).collect(),
        })
    };
    let mut matches: Vec<ToolMatch> = tools.iter().zip(&known).filter_map(judge).collect();
    matches.sort_by(|a, b| {
        a.reason
            .cmp(&b.reason)
            .then(b.similarity.total_cmp(&a.similarity))
    });
    let best = matches.first().map_or(0.0, |best| best.similarity);
    matches.retain(|found| found.similarity >= best / 2.0);
    if matches.is_empty() {
        let safe = tools.iter().filter(|tool| only_reads(&***tool));
        matches.extend(safe.map(|tool| ToolMatch {
            name: tool.spec().name.clone(),
            reason: MatchReason::SafeRecovery,
            similarity: 0.0,
            terms: Vec::new(),
        }));
    }
    matches.truncate(MAX_MATCHES);
    matches
}

#[async_trait]
impl Tool<Site> for Discovery {
    fn spec(&self) -> &ToolSpec {
        &self.0
    }

    fn access(&self, _: &Call, _: &Site) -> Access {
        Access::Read
    }

    async fn run(&self, call: &Call, site: &Arc<Site>) -> Result<Output, ToolError> {
        #[derive(Deserialize)]
        struct Arguments {
            query: String,
        }
        // The execution gate turns `use_tool` into the call that it names.
        if self.0.name != SEARCH {
            return fail("`name` must name a tool");
        }
        let (Arguments { query }, mut tools) = (call.arguments()?, site.host.tools().await);
        tools.retain(|tool| {
            call.policy.allows(&tool.spec().name)
                && ![SEARCH, USE_TOOL].contains(&tool.spec().name.as_str())
        });
        let matches = rank(&query, &tools, |tool| {
            tool.spec().name != "delegate" && tool.access(call, site) == Access::Read
        });
        let guessed = matches
            .first()
            .is_none_or(|best| best.reason == MatchReason::SafeRecovery);
        let mut text = String::from(if guessed {
            "No tool matches. These only read, and may help:"
        } else {
            "Call these with use_tool:"
        });
        for spec in matches.iter().filter_map(|found| {
            tools
                .iter()
                .map(|tool| tool.spec())
                .find(|spec| spec.name == found.name)
        }) {
            text += &format!(
                "\n{}: {}\nArguments: {}",
                spec.name,
                text::head(&spec.description, 1000),
                spec.parameters
            );
        }
        site.host
            .log(Event::ToolSearch(ToolSearch { query, matches }));
        Ok(text.into())
    }
}
