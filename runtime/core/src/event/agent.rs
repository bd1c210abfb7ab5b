//! The events of one session's conversation.

use super::is_default;
use crate::{
    approval::{Ask, DecidedBy, Decision},
    ids::{CallId, MessageId, Seq, SessionId},
    model::{Image, Opaque, Purpose, Source, Usage},
    named_enum,
    policy::{Approval, Mode, ModeChoice, Policy, SandboxLevel},
    tool::Access,
};
use serde::{Deserialize, Serialize};
use std::{path::PathBuf, sync::Arc};

named_enum! {
    pub enum RunKind { Session = "session", Team = "team" }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SessionStart {
    pub kind: RunKind,
    pub title: String,
    pub cwd: PathBuf,
    #[serde(default, skip_serializing_if = "is_default")]
    pub parent: Option<SessionId>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub forked_from: Option<SessionId>,
    /// The preset as it was then; later edits to it do not reach this session.
    #[serde(default, skip_serializing_if = "is_default")]
    pub preset: Option<Preset>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Preset {
    pub name: String,
    pub instructions: String,
    pub tools: Option<Vec<String>>,
    pub model: Option<String>,
    pub mode: Option<ModeChoice>,
    /// The most that the sandbox may allow.
    pub sandbox: Option<SandboxLevel>,
}

/// What a person chose for a session, over the settings. It lasts until they choose again.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Choices {
    #[serde(skip_serializing_if = "is_default")]
    pub mode: Option<ModeChoice>,
    #[serde(skip_serializing_if = "is_default")]
    pub model: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub preset: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub profile: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub approval: Option<Approval>,
    #[serde(skip_serializing_if = "is_default")]
    pub sandbox: Option<SandboxLevel>,
    #[serde(skip_serializing_if = "is_default")]
    pub max_steps: Option<u32>,
    #[serde(skip_serializing_if = "is_default")]
    pub bases: Option<Vec<String>>,
    /// `key=value` pairs.
    #[serde(skip_serializing_if = "is_default")]
    pub settings: Vec<String>,
}

impl Choices {
    /// These, and `earlier` wherever these are silent.
    #[must_use]
    pub fn over(self, earlier: &Self) -> Self {
        let earlier = earlier.clone();
        let mut settings = earlier.settings;
        settings.retain(|pair| !self.settings.contains(pair));
        settings.extend(self.settings);
        Self {
            mode: self.mode.or(earlier.mode),
            model: self.model.or(earlier.model),
            preset: self.preset.or(earlier.preset),
            profile: self.profile.or(earlier.profile),
            approval: self.approval.or(earlier.approval),
            sandbox: self.sandbox.or(earlier.sandbox),
            max_steps: self.max_steps.or(earlier.max_steps),
            bases: self.bases.or(earlier.bases),
            settings,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Dropped {
    pub id: MessageId,
    pub reason: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TurnStart {
    pub turn: u32,
    /// A team's own log has none.
    #[serde(default, skip_serializing_if = "is_default")]
    pub policy: Option<Arc<Policy>>,
    pub purpose: Purpose,
    /// It carries on with the previous turn's prompt.
    #[serde(default, skip_serializing_if = "is_default")]
    pub continues: bool,
}

/// The turn was given its steps again.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Renewal {
    /// From 1 in each turn.
    pub number: u32,
}

/// The turn's `until` command has run.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Check {
    pub command: String,
    pub passed: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub timed_out: bool,
    pub output: String,
    pub duration_ms: u64,
}

named_enum! {
    pub enum Outcome { Done = "done", Failed = "failed", Stopped = "stopped", Interrupted = "interrupted" }
}

named_enum! {
    pub enum Limit {
        Steps = "steps",
        Repeats = "repeats",
        Budget = "budget",
        Output = "output",
        Context = "context",
        Plan = "plan",
        /// The command that had to pass never did.
        Check = "check",
        /// The provider was down or refused the account, which is no fault of the work.
        Provider = "provider",
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TurnEnd {
    pub turn: u32,
    pub outcome: Outcome,
    #[serde(default, skip_serializing_if = "is_default")]
    pub limit: Option<Limit>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub reason: String,
}

named_enum! {
    /// Who wrote a user-role message.
    pub enum Origin {
        /// The prompt, or a message that steers it: kept word for word through compaction.
        User = "user",
        Troupe = "troupe",
        Knowledge = "knowledge",
        Skill = "skill",
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UserMessage {
    pub text: Arc<str>,
    pub origin: Origin,
    /// The inbox entry that this delivers, and whose images it carries.
    #[serde(default, skip_serializing_if = "is_default")]
    pub id: Option<MessageId>,
    /// The section of the system prompt that this replaces.
    #[serde(default, skip_serializing_if = "is_default")]
    pub section: Option<String>,
}

/// A request, by reference: the context as it stands at this event.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RequestMark {
    pub request: u32,
    pub purpose: Purpose,
    #[serde(default, skip_serializing_if = "is_default")]
    pub max_output_tokens: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub summarise: Option<Summarise>,
}

/// Sends only what was logged before `before`, and then `instruction`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Summarise {
    pub before: Seq,
    pub instruction: Arc<str>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Retry {
    pub attempt: u32,
    pub wait_ms: u64,
    pub error: String,
    /// What the failed attempt was charged.
    #[serde(default, skip_serializing_if = "is_default")]
    pub usage: Option<Usage>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Chunk {
    pub text: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub reasoning: String,
}

named_enum! {
    pub enum Cut { Interrupted = "interrupted", OutputLimit = "output-limit" }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct AssistantMessage {
    pub text: Arc<str>,
    pub reasoning: Arc<str>,
    pub usage: Option<Usage>,
    /// How many `tool/call` events follow.
    #[serde(skip_serializing_if = "is_default")]
    pub calls: usize,
    #[serde(skip_serializing_if = "is_default")]
    pub cut: Option<Cut>,
    /// If all of its calls succeed, its text is the turn's answer.
    #[serde(skip_serializing_if = "is_default")]
    pub concludes: bool,
    /// troupe made these calls, and no model was asked.
    #[serde(skip_serializing_if = "is_default")]
    pub unasked: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub opaque: Option<Opaque>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CallStart {
    pub call_id: CallId,
    pub access: Access,
}

named_enum! {
    pub enum CallStatus {
        Ran = "ran",
        Denied = "denied",
        NotStarted = "not-started",
        Interrupted = "interrupted",
        Unknown = "outcome-unknown",
    }
}

/// The content of a file as the session last read or wrote it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Seen {
    pub path: String,
    pub hash: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ToolResult {
    pub call_id: CallId,
    pub is_error: bool,
    pub status: CallStatus,
    /// What the model is given.
    pub text: Arc<str>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub images: Vec<Image>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub source: Option<Source>,
    /// The earlier result that `text` points to.
    #[serde(default, skip_serializing_if = "is_default")]
    pub same_as: Option<Seq>,
    /// The size before trimming.
    #[serde(default, skip_serializing_if = "is_default")]
    pub full_bytes: Option<u64>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub seen: Option<Seen>,
    /// The further files of a call that changed several.
    #[serde(default, skip_serializing_if = "is_default")]
    pub also_seen: Vec<Seen>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub exit_code: Option<i32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub ends_turn: bool,
}

impl ToolResult {
    pub fn error(call_id: CallId, status: CallStatus, text: impl Into<Arc<str>>) -> Self {
        Self {
            call_id,
            is_error: true,
            status,
            text: text.into(),
            images: Vec::new(),
            source: None,
            same_as: None,
            full_bytes: None,
            seen: None,
            also_seen: Vec::new(),
            exit_code: None,
            ends_turn: false,
        }
    }

    pub fn all_seen(&self) -> impl Iterator<Item = &Seen> {
        self.seen.iter().chain(&self.also_seen)
    }

    /// A command that ends with another code than 0 is no error, and no success either.
    pub fn succeeded(&self) -> bool {
        !self.is_error && self.exit_code.is_none_or(|code| code == 0)
    }
}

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

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Selection {
    pub bases: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ModeSet {
    pub mode: Mode,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Denied {
    pub call_id: CallId,
    pub name: String,
    pub reason: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ApprovalDecided {
    pub call_id: CallId,
    #[serde(flatten)]
    pub ask: Ask,
    pub decision: Decision,
    pub by: DecidedBy,
}

named_enum! {
    /// Why a request did not extend the one before it.
    pub enum PrefixBreak { Model = "model-changed", Tools = "tools-changed", Prune = "pruned", Summary = "summarised", Rewind = "rewound" }
}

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

named_enum! {
    pub enum MatchReason { ExactName = "exact-name", Lexical = "lexical-match", SafeRecovery = "safe-recovery" }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ToolMatch {
    pub name: String,
    pub reason: MatchReason,
    pub similarity: f32,
    pub terms: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ToolSearch {
    pub query: String,
    pub matches: Vec<ToolMatch>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Restart {
    pub attempt: u32,
    pub cause: String,
}

/// Something that the person should know, and the model need not.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Notice {
    pub text: String,
}

named_enum! {
    pub enum TodoStatus { Pending = "pending", InProgress = "in-progress", Completed = "completed" }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TodoItem {
    pub text: String,
    pub status: TodoStatus,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TodoList {
    pub items: Vec<TodoItem>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Hit {
    pub base: String,
    pub title: String,
    pub path: String,
    pub chunk: u32,
    /// The cosine between the query and the passage.
    pub similarity: f32,
    pub text: String,
    /// It holds a word of the query that is rare in its base.
    #[serde(default)]
    pub rare_term: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Retrieval {
    pub query: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hits: Option<Vec<Hit>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}
