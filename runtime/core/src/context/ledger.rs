//! Counts a request's tokens by source, after it has been sent.

use super::{ItemRole, View, size_of_message};
use crate::{
    event::{Ledger, PrefixBreak, Tokens},
    model::{Message, Request, Source},
    policy::Policy,
    ports::Tokenizer,
    text,
    tool::ToolSpec,
};
use std::{collections::HashMap, sync::Arc};

/// A ledger entry with all but its counts.
#[derive(Clone, Debug)]
pub struct LedgerDraft {
    pub request: Arc<Request>,
    entry: Ledger,
}

impl View {
    pub(crate) fn draft(
        &self,
        request: Request,
        policy: &Policy,
        steps: u32,
        prefix_break: Option<PrefixBreak>,
    ) -> LedgerDraft {
        let items = &request.items;
        let entry = Ledger {
            request: request.number,
            purpose: request.purpose,
            mode: policy.mode,
            max_steps: policy.max_steps,
            used_steps: steps,
            input_messages: self.entered,
            output_messages: items.len(),
            dropped_messages: self.dropped,
            pruned_messages: items.iter().filter(|item| item.pruned).count(),
            deduplicated_messages: items
                .iter()
                .filter(|item| matches!(item.role, ItemRole::Pointer { .. }))
                .count(),
            context_budget_tokens: self.budget(policy.max_context_tokens),
            output_budget_tokens: 0,
            estimated_input_tokens: 0,
            tokens: Tokens::default(),
            prefix_break,
        };
        LedgerDraft {
            request: Arc::new(request),
            entry,
        }
    }
}

/// The text that stands for the tools when their tokens are counted.
pub(super) fn schemas(tools: &[ToolSpec]) -> String {
    tools
        .iter()
        .map(|tool| format!("{} {} {}\n", tool.name, tool.description, tool.parameters))
        .collect()
}

/// Fills in ledger entries. It counts each message once, and each opening once however many sessions
/// share it.
pub struct Counter {
    tokenizer: Arc<dyn Tokenizer>,
    sections: HashMap<Arc<str>, u32>,
    tools: Vec<(Arc<[ToolSpec]>, u32)>,
}

/// A section of a request's system prompt, its tools, or one of its messages.
#[derive(Clone, Debug, serde::Serialize)]
pub struct CountedPart {
    /// As in [`Tokens::by_source`].
    pub source: &'static str,
    pub name: String,
    pub text: String,
    pub images: usize,
    pub tokens: u32,
}

/// How many sections, or sets of tools, keep their counts.
const REMEMBERED: usize = 64;

impl Counter {
    pub fn new(tokenizer: Arc<dyn Tokenizer>) -> Self {
        Self {
            tokenizer,
            sections: HashMap::new(),
            tools: Vec::new(),
        }
    }

    /// The whole ledger entry for a request.
    pub fn count(&mut self, draft: LedgerDraft) -> Ledger {
        let LedgerDraft { request, mut entry } = draft;
        if self.sections.len() > REMEMBERED || self.tools.len() > REMEMBERED {
            self.sections.clear();
            self.tools.clear();
        }
        entry.tokens.tool_schema_tokens = self.count_tools(&request.setup.tools);
        let count = |text: &str| self.tokenizer.count(text);
        for section in &request.setup.system {
            let tokens = *self
                .sections
                .entry(section.text.clone())
                .or_insert_with(|| count(&section.text));
            *entry.tokens.column(section.source) += tokens;
        }
        for item in &request.items {
            *entry.tokens.column(item.source) += item
                .tokens
                .get_or_init(|| size_of_message(&item.message, count));
        }
        entry.estimated_input_tokens = entry
            .tokens
            .by_source()
            .iter()
            .map(|(_, tokens)| tokens)
            .sum();
        let room = entry
            .context_budget_tokens
            .saturating_sub(entry.estimated_input_tokens);
        entry.output_budget_tokens = request.max_output_tokens.unwrap_or(room);
        entry
    }

    /// What [`Self::count`] adds up.
    pub fn parts(&mut self, request: &Request) -> Vec<CountedPart> {
        let mut parts = Vec::new();
        for section in &request.setup.system {
            parts.push(CountedPart {
                source: label_of(section.source),
                name: section.name.to_string(),
                text: section.text.to_string(),
                images: 0,
                tokens: self.tokenizer.count(&section.text),
            });
        }
        let tools = &request.setup.tools;
        let names: Vec<String> = tools.iter().map(|tool| tool.name.clone()).collect();
        parts.push(CountedPart {
            source: "tools",
            name: text::some_of(&names, 6),
            text: schemas(tools),
            images: 0,
            tokens: self.count_tools(tools),
        });
        for item in &request.items {
            let mut whole = match &item.message {
                Message::Assistant {
                    reasoning,
                    opaque: Some(_),
                    ..
                } => format!("{reasoning}\n"),
                _ => String::new(),
            };
            whole += item.message.text();
            for call in item.message.calls() {
                whole += &format!("\n{} {}", call.name, call.arguments);
            }
            parts.push(CountedPart {
                source: label_of(item.source),
                name: format!("#{} {}", item.seq, text::one_line(&whole, 80)),
                text: whole,
                images: item.message.images().len(),
                tokens: size_of_message(&item.message, |text| self.tokenizer.count(text)),
            });
        }
        parts.retain(|part| part.tokens > 0);
        parts
    }

    fn count_tools(&mut self, tools: &Arc<[ToolSpec]>) -> u32 {
        for (known, tokens) in &self.tools {
            if Arc::ptr_eq(known, tools) || known == tools {
                return *tokens;
            }
        }
        let tokens = self.tokenizer.count(&schemas(tools));
        self.tools.push((tools.clone(), tokens));
        tokens
    }
}

fn label_of(source: Source) -> &'static str {
    match source {
        Source::SystemPrompt => "system",
        Source::History => "history",
        Source::KnowledgeBase => "knowledge",
        Source::Skill => "skills",
        Source::ToolResult => "results",
    }
}

impl Tokens {
    fn column(&mut self, source: Source) -> &mut u32 {
        match source {
            Source::SystemPrompt => &mut self.system_prompt_tokens,
            Source::History => &mut self.history_tokens,
            Source::KnowledgeBase => &mut self.knowledge_base_tokens,
            Source::Skill => &mut self.skill_tokens,
            Source::ToolResult => &mut self.tool_result_tokens,
        }
    }

    /// Each count, with a short label for its source.
    pub fn by_source(&self) -> [(&'static str, u32); 6] {
        [
            ("system", self.system_prompt_tokens),
            ("tools", self.tool_schema_tokens),
            ("history", self.history_tokens),
            ("knowledge", self.knowledge_base_tokens),
            ("skills", self.skill_tokens),
            ("results", self.tool_result_tokens),
        ]
    }
}
