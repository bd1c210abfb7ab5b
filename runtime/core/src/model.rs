//! Requests and replies, in no provider's format.

use crate::{
    context::Item,
    ids::{CallId, Seq},
    named_enum,
    tool::ToolSpec,
};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use std::{collections::BTreeSet, sync::Arc, time::Duration};

named_enum! {
    /// Why a request is made.
    pub enum Purpose { Turn = "turn", Summary = "summary", Plan = "plan", Report = "report", Review = "review", Vision = "vision" }
}

named_enum! {
    /// A request format. What each one writes is frozen, since `replay` depends on it.
    pub enum Api {
        Chat = "chat",
        /// Chat Completions as DeepSeek wants it: reasoning on every assistant message.
        DeepSeek = "deepseek",
        /// Chat Completions as OpenAI wants it: `max_completion_tokens`.
        OpenAiChat = "openai-chat",
        Anthropic = "anthropic",
        Responses = "responses",
        /// Ollama's own API, which alone lets a request choose its window.
        Ollama = "ollama",
        Local = "local",
    }
}

named_enum! {
    /// How a model is asked to act.
    #[derive(Default)]
    pub enum ToolStyle {
        /// It is sent the tools' schemas, and replies with calls.
        #[default]
        Native = "native",
        /// It writes code blocks, which troupe turns into calls.
        Text = "text",
    }
}

named_enum! {
    /// Something that one server wants in a request and others of its format do not.
    pub enum Quirk {
        /// Its template refuses two messages in a row from one side.
        RolesInTurn = "roles-in-turn",
        /// It takes an empty `reasoning_content` for a missing one.
        NonEmptyReasoning = "non-empty-reasoning",
        /// It caches only what is marked with `cache_control`.
        CacheMarks = "cache-marks",
        /// It wants a thought signature on every step, also on another model's.
        SignedCalls = "signed-calls",
    }
}

/// What a server says about one of its models. It may say nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ServedModel {
    /// The format to speak, if it is not the one that the settings suggest.
    pub api: Option<Api>,
    /// The window that the server was set up with.
    pub window: Option<u32>,
    /// The largest window that a request may choose.
    pub largest_window: Option<u32>,
    pub parameters: Option<u64>,
    /// Whether its chat template has a place for tools.
    pub takes_tools: Option<bool>,
    pub vision: Option<bool>,
}

/// All that shapes a request's body besides the conversation. It holds no address and no key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ModelSpec {
    pub provider: String,
    pub name: String,
    pub api: Api,
    pub context_window: u32,
    pub max_output_tokens: Option<u32>,
    pub vision: bool,
    /// Added to the top level of the body.
    pub params: Map<String, Value>,
    pub price: Option<Price>,
    #[serde(default, skip_serializing_if = "crate::event::is_default")]
    pub tool_style: ToolStyle,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub quirks: BTreeSet<Quirk>,
}

impl ModelSpec {
    /// A model of which nothing more is known.
    pub fn new(provider: &str, name: &str, api: Api, context_window: u32) -> Self {
        Self {
            provider: provider.into(),
            name: name.into(),
            api,
            context_window,
            max_output_tokens: None,
            vision: false,
            params: Map::new(),
            price: None,
            tool_style: ToolStyle::Native,
            quirks: BTreeSet::new(),
        }
    }

    /// What the model may spend on thinking. A request's output limit must be higher.
    pub fn thinking_tokens(&self) -> u32 {
        let budget = self
            .params
            .get("thinking")
            .and_then(|thinking| thinking["budget_tokens"].as_u64());
        budget.map_or(0, |tokens| u32::try_from(tokens).unwrap_or(u32::MAX))
    }

    /// The model as people name it: `provider:name`.
    pub fn label(&self) -> String {
        format!("{}:{}", self.provider, self.name)
    }
}

/// What a model costs, per million tokens.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Price {
    pub input: f64,
    pub output: f64,
    pub cached: Option<f64>,
    pub written: Option<f64>,
}

/// The tokens and cost of requests, as the provider reports them. `input_tokens` includes the
/// cached and the written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Usage {
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub cached_tokens: u64,
    pub cache_write_tokens: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost: Option<f64>,
    /// Some of it is troupe's own count, of a reply that it stopped before the provider's came.
    #[serde(skip_serializing_if = "crate::event::is_default")]
    pub estimated: bool,
}

impl Usage {
    pub fn tokens(&self) -> u64 {
        self.input_tokens.saturating_add(self.output_tokens)
    }

    /// This usage without `part`.
    #[must_use]
    pub fn less(self, part: Self) -> Self {
        Self {
            input_tokens: self.input_tokens.saturating_sub(part.input_tokens),
            output_tokens: self.output_tokens.saturating_sub(part.output_tokens),
            cached_tokens: self.cached_tokens.saturating_sub(part.cached_tokens),
            cache_write_tokens: self
                .cache_write_tokens
                .saturating_sub(part.cache_write_tokens),
            cost: self.cost.map(|cost| cost - part.cost.unwrap_or(0.0)),
            estimated: self.estimated,
        }
    }

    /// Works out the cost, unless the provider gave it.
    #[must_use]
    pub fn priced(mut self, price: Option<Price>) -> Self {
        if self.cost.is_none() {
            self.cost = price.map(|price| self.cost_at(price));
        }
        self
    }

    fn cost_at(&self, price: Price) -> f64 {
        let fresh = self
            .input_tokens
            .saturating_sub(self.cached_tokens)
            .saturating_sub(self.cache_write_tokens);
        let millionths = fresh as f64 * price.input
            + self.cached_tokens as f64 * price.cached.unwrap_or(price.input)
            + self.cache_write_tokens as f64 * price.written.unwrap_or(price.input)
            + self.output_tokens as f64 * price.output;
        millionths / 1e6
    }
}

impl std::ops::AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.input_tokens = self.input_tokens.saturating_add(other.input_tokens);
        self.output_tokens = self.output_tokens.saturating_add(other.output_tokens);
        self.cached_tokens = self.cached_tokens.saturating_add(other.cached_tokens);
        self.cache_write_tokens = self
            .cache_write_tokens
            .saturating_add(other.cache_write_tokens);
        self.estimated |= other.estimated;
        if let Some(cost) = other.cost {
            *self.cost.get_or_insert(0.0) += cost;
        }
    }
}

/// A model's request to run a tool.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ToolCall {
    #[serde(rename = "callId")]
    pub id: CallId,
    pub name: String,
    /// As the model wrote them, which may not be JSON.
    pub arguments: String,
}

impl ToolCall {
    /// A call that troupe writes. The session gives it an id.
    pub fn unnamed(name: &str, arguments: &Value) -> Self {
        Self {
            id: CallId::new(""),
            name: name.into(),
            arguments: arguments.to_string(),
        }
    }
}

/// An image in a message, encoded as providers take it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Image {
    pub mime: String,
    pub base64: Arc<str>,
}

impl Image {
    pub const MAX_BYTES: usize = 5_000_000;
    /// The most bytes of encoded images in one request. Providers refuse bodies of about 32 MB,
    /// however few tokens they hold.
    pub const MAX_ENCODED_TOGETHER: usize = 20_000_000;

    pub fn data_url(&self) -> String {
        format!("data:{};base64,{}", self.mime, self.base64)
    }
}

/// Reasoning state that a provider wants back unchanged, and that only its maker can read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OpaqueReasoning {
    pub model: String,
    pub data: Value,
}

/// A message of the conversation that a model is sent.
#[derive(Clone, Debug, PartialEq)]
pub enum Message {
    User {
        text: Arc<str>,
        images: Vec<Image>,
    },
    Assistant {
        text: Arc<str>,
        reasoning: Arc<str>,
        calls: Vec<ToolCall>,
        opaque: Option<OpaqueReasoning>,
    },
    Tool {
        call: CallId,
        text: Arc<str>,
        images: Vec<Image>,
        is_error: bool,
    },
}

impl Message {
    pub fn user(text: impl Into<Arc<str>>) -> Self {
        Self::User {
            text: text.into(),
            images: Vec::new(),
        }
    }

    pub fn text(&self) -> &Arc<str> {
        let (Self::User { text, .. } | Self::Assistant { text, .. } | Self::Tool { text, .. }) =
            self;
        text
    }

    pub fn images(&self) -> &[Image] {
        match self {
            Self::User { images, .. } | Self::Tool { images, .. } => images,
            Self::Assistant { .. } => &[],
        }
    }

    pub fn calls(&self) -> &[ToolCall] {
        match self {
            Self::Assistant { calls, .. } => calls,
            _ => &[],
        }
    }
}

named_enum! {
    /// Where a part of a request came from. These are the ledger's columns.
    pub enum Source {
        SystemPrompt = "system-prompt",
        History = "history",
        KnowledgeBase = "knowledge-base",
        Skill = "skill",
        ToolResult = "tool-result",
    }
}

/// A named part of the prompt: troupe's own text, an AGENTS.md, the date.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Section {
    pub name: String,
    pub source: Source,
    pub text: Arc<str>,
}

impl Section {
    pub fn new(name: impl Into<String>, text: impl Into<Arc<str>>) -> Self {
        Self {
            name: name.into(),
            source: Source::SystemPrompt,
            text: text.into(),
        }
    }
}

/// The opening of every request, logged whenever it changes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Setup {
    pub model: ModelSpec,
    pub system: Vec<Section>,
    pub tools: Arc<[ToolSpec]>,
}

impl Setup {
    /// The system prompt: the sections that have text, joined by blank lines.
    pub fn system_text(&self) -> String {
        let parts: Vec<&str> = self
            .system
            .iter()
            .map(|section| &*section.text)
            .filter(|text| !text.is_empty())
            .collect();
        parts.join("\n\n")
    }
}

/// All that a model is sent for one reply.
#[derive(Clone, Debug)]
pub struct Request {
    /// From 1 in each session.
    pub number: u32,
    pub purpose: Purpose,
    pub setup: Arc<Setup>,
    pub items: Vec<Arc<Item>>,
    pub max_output_tokens: Option<u32>,
    /// Messages logged before this point no longer follow what they first followed.
    pub rewritten_at: Seq,
}

/// A model's whole reply.
#[derive(Clone, Debug, Default)]
pub struct Reply {
    pub text: String,
    pub reasoning: String,
    pub calls: Vec<ToolCall>,
    pub opaque: Option<OpaqueReasoning>,
    pub usage: Option<Usage>,
    /// It ran into the output limit.
    pub truncated: bool,
}

/// A piece of a reply, as it is streamed.
#[derive(Clone, Copy, Debug)]
pub enum Delta<'a> {
    Text(&'a str),
    Reasoning(&'a str),
    /// For the person, and no part of the reply: what is holding it up.
    Notice(&'a str),
}

/// A request that brought no usable reply.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct ModelError {
    pub kind: ModelFault,
    pub message: String,
    /// What the provider charged for a reply that was of no use.
    pub usage: Option<Usage>,
}

impl ModelError {
    pub fn new(kind: ModelFault, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
            usage: None,
        }
    }
}

/// The kind of a [`ModelError`], which decides what is tried next.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ModelFault {
    /// Asking again cannot help.
    Fatal,
    /// The model, or its provider's filter, declined to answer.
    Refused,
    /// Nothing can help until the key or the account is put right.
    Account,
    /// An overload or a broken stream.
    Passing {
        wait: Option<Duration>,
    },
    RateLimit {
        wait: Option<Duration>,
    },
    Unreachable,
    Overflow {
        window: Option<u32>,
    },
    /// The same request in another shape would be taken.
    Needs(Quirk),
    /// The server cannot give this model tools.
    NoTools,
    /// The model said nothing, and would again unless it is spoken to.
    Silent,
}
