//! The events that rewrite the context or account for it.

use super::is_default;
use crate::{
    ids::Seq,
    model::{Purpose, Usage},
    named_enum,
    policy::Mode,
};
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// Shortens what was logged before `before` to `keep_bytes` and `note`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Prune {
    pub before: Seq,
    pub keep_bytes: usize,
    pub note: String,
    /// Also messages and call arguments, not tool results alone.
    pub everything: bool,
    /// Earlier prompts that stay whole, as the current one always does.
    #[serde(default, skip_serializing_if = "is_default")]
    pub keep: Vec<Seq>,
}

/// Puts `text` in place of what was logged before `before`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Summary {
    pub before: Seq,
    /// Earlier prompts that stay, as the current one always does.
    #[serde(default, skip_serializing_if = "is_default")]
    pub keep: Vec<Seq>,
    pub text: Arc<str>,
    pub usage: Option<Usage>,
}

/// A request for a summary brought none that could be used.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SummaryFailed {
    pub reason: String,
    pub usage: Option<Usage>,
}

/// Takes a failed try out of the context: all that was logged from `to` on.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rewind {
    pub to: Seq,
}

/// A request was too long for the provider, which shows its real window.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Window {
    pub tokens: u32,
    /// Present if it did not refuse, but answered a part of the prompt. That reply is not kept.
    #[serde(default, skip_serializing_if = "is_default")]
    pub usage: Option<Usage>,
}

named_enum! {
    /// Why a request did not extend the one before it.
    pub enum PrefixBreak { Model = "model-changed", Tools = "tools-changed", Prune = "pruned", Summary = "summarised", Rewind = "rewound" }
}

/// One request's size and make-up, counted after it was sent.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Ledger {
    pub request: u32,
    pub purpose: Purpose,
    pub mode: Mode,
    pub max_steps: u32,
    pub used_steps: u32,
    /// The session's whole history.
    pub input_messages: usize,
    /// What of it was sent.
    pub output_messages: usize,
    pub dropped_messages: usize,
    pub pruned_messages: usize,
    pub deduplicated_messages: usize,
    pub context_budget_tokens: u32,
    /// The room left for the reply.
    pub output_budget_tokens: u32,
    pub estimated_input_tokens: u32,
    #[serde(flatten)]
    pub tokens: Tokens,
    #[serde(default, skip_serializing_if = "is_default")]
    pub prefix_break: Option<PrefixBreak>,
}

/// A request's tokens by source.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Tokens {
    pub system_prompt_tokens: u32,
    pub tool_schema_tokens: u32,
    pub history_tokens: u32,
    pub knowledge_base_tokens: u32,
    pub skill_tokens: u32,
    pub tool_result_tokens: u32,
}
