//! The events of one session's conversation.

use super::is_default;
use crate::{
    ids::{MessageId, Seq, SessionId},
    model::{OpaqueReasoning, Purpose, Usage},
    named_enum,
    policy::{Approval, Mode, ModeChoice, Policy, SandboxLevel},
};
use serde::{Deserialize, Serialize};
use std::{path::PathBuf, sync::Arc};

named_enum! {
    /// Whether a run is one session or a team.
    pub enum RunKind { Session = "session", Team = "team" }
}

/// The first event of a session's log.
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

/// A named set of instructions, tools and limits for a session.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Preset {
    pub name: String,
    pub instructions: String,
    pub tools: Option<Vec<String>>,
    pub model: Option<String>,
    pub mode: Option<ModeChoice>,
    /// The most that the sandbox may allow.
    pub sandbox: Option<SandboxLevel>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub scripts: Option<ScriptUse>,
}

named_enum! {
    /// What a preset makes of scripts, in a mode that allows them.
    pub enum ScriptUse {
        /// The model is shown `run_script`, and the other tools as declarations.
        CallTools = "call-tools",
        /// It may make tools of them.
        DefineTools = "define-tools",
    }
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

/// A message left the inbox without being delivered.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Dropped {
    pub id: MessageId,
    pub reason: String,
}

/// A turn began, or was resumed.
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
    /// How a turn ended.
    pub enum Outcome { Done = "done", Failed = "failed", Stopped = "stopped", Interrupted = "interrupted" }
}

named_enum! {
    /// The limit that ended a turn.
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
        /// The model said that it cannot do what was asked.
        GaveUp = "gave-up",
        /// The model or its provider declined to answer.
        Refusal = "refusal",
    }
}

/// A turn ended.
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

/// A message in the user role, from a person or from troupe.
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

/// Makes a request one for a summary: it sends only what was logged before `before`, and then
/// `instruction`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Summarise {
    pub before: Seq,
    pub instruction: Arc<str>,
}

/// An attempt at a request failed, and another follows.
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

/// A streamed part of a reply.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Chunk {
    pub text: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub reasoning: String,
}

named_enum! {
    /// Why a reply is incomplete.
    pub enum Cut { Interrupted = "interrupted", OutputLimit = "output-limit" }
}

/// A model's reply. Its calls are events of their own.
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
    pub opaque: Option<OpaqueReasoning>,
}

/// The knowledge bases that the session uses from here on.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Selection {
    pub bases: Vec<String>,
}

/// The mode from this turn on.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ModeSet {
    pub mode: Mode,
}

named_enum! {
    /// Why a plan is not being carried out.
    pub enum PlanStatus { Waiting = "waiting", Rejected = "rejected" }
}

/// The last turn's plan was shown, and not accepted.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PlanAnswer {
    pub status: PlanStatus,
}

/// An actor crashed and was started again.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Restart {
    pub attempt: u32,
    pub cause: String,
}

/// Something that the person should know, and the model need not.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Notice {
    pub text: String,
    /// What a failed attempt was charged, if no retry follows to record that.
    #[serde(default, skip_serializing_if = "is_default")]
    pub usage: Option<Usage>,
}

named_enum! {
    /// How far an item of the model's to-do list has come.
    pub enum TodoStatus { Pending = "pending", InProgress = "in-progress", Completed = "completed" }
}

#[derive(Clone, Debug, Serialize, Deserialize, schemars::JsonSchema)]
pub struct TodoItem {
    pub text: String,
    // Models know this spelling from other agents.
    #[schemars(extend("enum" = ["pending", "in_progress", "completed"]))]
    pub status: TodoStatus,
}

#[derive(Clone, Debug, Serialize, Deserialize, schemars::JsonSchema)]
pub struct TodoList {
    pub items: Vec<TodoItem>,
}

/// A passage that was found in a knowledge base.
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
    /// Its file has changed or gone since, and the base could not follow.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub stale: bool,
}

impl Hit {
    /// Its document's title, with a warning if it is out of date.
    pub fn source(&self) -> String {
        let warning = if self.stale {
            " (out of date: the file has since changed or gone)"
        } else {
            ""
        };
        format!("{}{warning}", self.title)
    }
}

/// A search of the knowledge bases, with its passages or its error.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Retrieval {
    pub query: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hits: Option<Vec<Hit>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}
