//! `tool_search` and `use_tool`: tools cost no tokens until the model looks for them.

use crate::{Call, Output, Tool, ToolContext, ToolError, refuse, session::Query};
use async_trait::async_trait;
use schemars::JsonSchema;
use serde_json::{Map, Value};
use std::{collections::BTreeSet, sync::Arc};
use troupe_core::{
    event::{Event, MatchReason, ToolMatch, ToolSearch},
    text,
    tool::{
        Access, ToolKind, ToolSpec, ToolTraits,
        names::{TOOL_SEARCH, USE_TOOL},
    },
};

const MAX_MATCHES: usize = 5;

const STOP_WORDS: &[&str] = &[
    "a", "an", "the", "to", "of", "for", "in", "and", "or", "tool", "tools", "with", "that",
    "工具", "一个",
];

struct SearchTools(ToolSpec);

/// Only a schema: the execution gate turns a call of it into the call that it names.
struct UseTool(ToolSpec);

#[derive(JsonSchema)]
#[expect(dead_code, reason = "`Policy::admit` reads these")]
struct InnerCall {
    name: String,
    arguments: Map<String, Value>,
}

pub fn tools() -> Vec<Arc<dyn Tool>> {
    let search = ToolSpec::new::<Query>(
        TOOL_SEARCH,
        "Find more tools by name or by words: run_script, history_search and any from MCP servers.",
    );
    let call = ToolSpec::new::<InnerCall>(USE_TOOL, "Call a tool that tool_search found.");
    vec![Arc::new(SearchTools(search)), Arc::new(UseTool(call))]
}

/// The words of a text that count in a search, each in the singular.
pub(crate) fn terms(text: &str) -> BTreeSet<String> {
    text::terms(&split_camel_case(text))
        .into_iter()
        .filter(|term| !STOP_WORDS.contains(&term.as_str()))
        .map(singular)
        .collect()
}

/// `getWeather` is two words.
fn split_camel_case(text: &str) -> String {
    let mut spaced = String::with_capacity(text.len());
    let mut previous = ' ';
    for c in text.chars() {
        if c.is_uppercase() && previous.is_lowercase() {
            spaced.push(' ');
        }
        spaced.push(c);
        previous = c;
    }
    spaced
}

fn singular(mut term: String) -> String {
    let stem = term.strip_suffix('s');
    if stem.is_some_and(|stem| stem.len() > 2 && !stem.ends_with('s')) {
        term.pop();
    }
    term
}

fn tool_terms(tool: &dyn Tool) -> BTreeSet<String> {
    let spec = tool.spec();
    let keywords = tool.traits().keywords;
    terms(&format!("{} {} {keywords}", spec.name, spec.description))
}

/// A query whose terms are weighted by their rarity among the tools.
struct WeightedQuery<'a> {
    text: &'a str,
    /// Its words as typed, any of which may be a tool's name.
    words: Vec<&'a str>,
    weights: Vec<(String, f32)>,
    total_weight: f32,
}

impl<'a> WeightedQuery<'a> {
    fn new(text: &'a str, terms_by_tool: &[BTreeSet<String>]) -> Self {
        let mut weights: Vec<(String, f32)> = Vec::new();
        for term in terms(text).into_iter().take(100) {
            let holders = terms_by_tool.iter().filter(|own| own.contains(&term));
            let rarity = terms_by_tool.len() as f32 / holders.count().max(1) as f32;
            weights.push((term, (1.0 + rarity).ln()));
        }
        let total_weight: f32 = weights.iter().map(|(_, weight)| weight).sum();
        let words = text.split(|c: char| !c.is_ascii_alphanumeric() && !"_-".contains(c));
        Self {
            text,
            words: words.collect(),
            weights,
            total_weight,
        }
    }

    /// Whether it holds the tool's whole name, or is the name that its MCP server gives it.
    fn is_exact_name(&self, name: &str) -> bool {
        let short_name = name.rsplit("__").next().unwrap_or(name);
        self.words
            .iter()
            .any(|word| word.eq_ignore_ascii_case(name))
            || self.text.trim().eq_ignore_ascii_case(short_name)
    }

    /// `None` if the tool has nothing in common with it.
    fn score(&self, name: &str, own_terms: &BTreeSet<String>) -> Option<ToolMatch> {
        let shared = self
            .weights
            .iter()
            .filter(|(term, _)| own_terms.contains(term));
        let (reason, similarity) = if self.is_exact_name(name) {
            (MatchReason::ExactName, 1.0)
        } else {
            let weight: f32 = shared.clone().map(|(_, weight)| weight).sum();
            (MatchReason::Lexical, weight / self.total_weight)
        };
        (similarity > 0.0).then(|| ToolMatch {
            name: name.to_owned(),
            reason,
            similarity,
            terms: shared.map(|(term, _)| term.clone()).collect(),
        })
    }
}

/// Exact names first, then shared words weighted by their rarity. Failing both, tools that only read.
fn rank(
    query: &str,
    tools: &[Arc<dyn Tool>],
    only_reads: impl Fn(&dyn Tool) -> bool,
) -> Vec<ToolMatch> {
    let terms_by_tool: Vec<_> = tools.iter().map(|tool| tool_terms(&**tool)).collect();
    let query = WeightedQuery::new(query, &terms_by_tool);
    let mut matches: Vec<ToolMatch> = tools
        .iter()
        .zip(&terms_by_tool)
        .filter_map(|(tool, own_terms)| query.score(&tool.spec().name, own_terms))
        .collect();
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
impl Tool for UseTool {
    fn spec(&self) -> &ToolSpec {
        &self.0
    }

    fn traits(&self) -> ToolTraits {
        ToolTraits::new(ToolKind::Discovery, "")
    }

    async fn run(&self, _: &Call, _: &Arc<ToolContext>) -> Result<Output, ToolError> {
        refuse("`name` must name a tool")
    }
}

#[async_trait]
impl Tool for SearchTools {
    fn spec(&self) -> &ToolSpec {
        &self.0
    }

    fn traits(&self) -> ToolTraits {
        ToolTraits::new(ToolKind::Discovery, "")
    }

    fn access(&self, _: &Call, _: &ToolContext) -> Access {
        Access::Read
    }

    async fn run(&self, call: &Call, context: &Arc<ToolContext>) -> Result<Output, ToolError> {
        let Query { query } = call.arguments()?;
        let mut tools = context.host.tools().await;
        tools.retain(|tool| call.may_list(&**tool));
        let matches = rank(&query, &tools, |tool| {
            tool.traits().kind != ToolKind::Delegate && tool.access(call, context) == Access::Read
        });
        let guessed = matches
            .first()
            .is_none_or(|best| best.reason == MatchReason::SafeRecovery);
        let mut text = String::from(if guessed {
            "No tool matches. These only read, and may help:"
        } else {
            "Call these with use_tool:"
        });
        for found in &matches {
            let Some(tool) = tools.iter().find(|tool| tool.spec().name == found.name) else {
                continue;
            };
            let spec = tool.spec();
            text += &format!(
                "\n{}: {}\nArguments: {}",
                spec.name,
                text::head(&spec.description, 1000),
                spec.parameters
            );
        }
        context.log(Event::ToolSearch(ToolSearch { query, matches }));
        Ok(text.into())
    }
}
