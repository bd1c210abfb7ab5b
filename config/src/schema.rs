//! Every setting, typed.

use crate::ConfigError;
use serde::Deserialize;
use std::{
    collections::BTreeMap,
    num::{NonZeroU32, NonZeroUsize},
};
use troupe_core::{
    event::Budget,
    model::{Api, Price},
    named_enum,
    policy::{Approval, KnowledgeUse, Mode, ModeChoice, Policy, SandboxLevel, StepLimit},
};

/// All the settings, once their layers are merged.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    pub mode: ModeChoice,
    pub preset: String,
    pub profile: Option<String>,
    pub model: ModelSettings,
    pub providers: BTreeMap<String, Provider>,
    pub modes: Modes,
    /// From a glob to the encoding of the files that it matches.
    pub encodings: BTreeMap<String, Encoding>,
    /// Globs of the files that a check trusts. With none given, those of tests by their usual names.
    pub protect: Option<Vec<String>>,
    pub check_timeout_s: NonZeroU32,
    pub pool: Pools,
    pub sandbox: SandboxSettings,
    pub budget: Budget,
    pub snapshots: Snapshots,
    pub knowledge: Knowledge,
    pub web: Web,
    pub workers: crate::Workers,
    pub presets: BTreeMap<String, PresetSettings>,
    #[serde(default)]
    pub mcp: BTreeMap<String, McpServer>,
    #[serde(default)]
    pub hooks: BTreeMap<String, Hook>,
    #[serde(default)]
    pub profiles: BTreeMap<String, toml::Table>,
}

impl Settings {
    /// Checks what the types cannot say.
    pub(crate) fn validate(&self) -> Result<(), ConfigError> {
        if !self.budget.is_positive() {
            return Err(ConfigError::BadValue {
                key: "budget",
                fault: "takes a `cost` and `minutes` above zero".into(),
            });
        }
        for glob in self.encodings.keys() {
            if let Err(error) = globset::Glob::new(glob) {
                return Err(ConfigError::BadValue {
                    key: "encodings",
                    fault: format!("takes globs as its keys: {error}"),
                });
            }
        }
        if !(-1.0..=1.0).contains(&self.knowledge.similarity_threshold) {
            return Err(ConfigError::BadValue {
                key: "knowledge.similarity_threshold",
                fault: "is a cosine, from -1 to 1".into(),
            });
        }
        self.workers.validate()
    }
}

/// A text encoding, by any of its usual names.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Encoding(pub &'static encoding_rs::Encoding);

impl TryFrom<String> for Encoding {
    type Error = String;

    fn try_from(label: String) -> Result<Self, String> {
        let usual = match label.trim().to_lowercase().as_str() {
            "cp936" => "gbk".into(),
            "cp932" => "shift_jis".into(),
            "cp949" => "euc-kr".into(),
            "cp950" => "big5".into(),
            "latin-1" => "latin1".into(),
            _ => label.clone(),
        };
        let found = encoding_rs::Encoding::for_label_no_replacement(usual.as_bytes());
        found.map(Self).ok_or_else(|| {
            format!("`{label}` is no encoding; use a name such as gbk, big5, shift_jis, latin1 or utf-16le")
        })
    }
}

named_enum! {
    /// How the model is asked to act. `auto` goes by its size, its template and how its calls fare.
    pub enum ToolChoice { Auto = "auto", Native = "native", Text = "text" }
}

named_enum! {
    /// How much the model is asked to reason.
    pub enum Effort { Low = "low", Medium = "medium", High = "high" }
}

/// A key or a token, which `Debug` never prints.
#[derive(Clone, Deserialize, PartialEq)]
#[serde(transparent)]
pub struct Secret(pub String);

impl std::fmt::Debug for Secret {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("[secret]")
    }
}

/// A struct with the facts of a model besides its own fields. Flattening would let unknown keys through.
macro_rules! with_model_facts {
    ($(#[$doc:meta])* pub struct $name:ident { $($(#[$each:meta])* pub $field:ident: $kind:ty,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, Deserialize)]
        #[serde(deny_unknown_fields, default)]
        pub struct $name {
            $($(#[$each])* pub $field: $kind,)*
            pub context_window: Option<NonZeroU32>,
            pub max_output_tokens: Option<NonZeroU32>,
            pub vision: Option<bool>,
            pub tools: Option<ToolChoice>,
            pub price: Option<Price>,
            pub params: serde_json::Map<String, serde_json::Value>,
        }

        impl $name {
            /// Overrides what `endpoint` holds with the facts that are set here.
            pub(crate) fn apply_to(&self, endpoint: &mut crate::Endpoint) {
                endpoint.has_window |= self.context_window.is_some();
                endpoint.has_vision |= self.vision.is_some();
                if let Some(tools) = self.tools.filter(|tools| *tools != ToolChoice::Auto) {
                    endpoint.tools = tools;
                }
                let spec = &mut endpoint.spec;
                spec.context_window = self.context_window.map_or(spec.context_window, NonZeroU32::get);
                spec.max_output_tokens = self.max_output_tokens.map(NonZeroU32::get).or(spec.max_output_tokens);
                spec.vision = self.vision.unwrap_or(spec.vision);
                spec.price = self.price.or(spec.price);
                spec.params.extend(self.params.clone());
            }
        }
    };
}

with_model_facts! {
    /// `[model]`: a session's own model.
    pub struct ModelSettings {
        pub name: Option<String>,
        pub base_url: Option<String>,
        pub api_key: Option<Secret>,
        pub api: Option<Api>,
        pub fallback: Option<String>,
        pub effort: Option<Effort>,
        /// Describes images to a model that cannot see.
        pub vision_model: Option<String>,
        /// Off for a server that answers nothing else while it works on a request.
        pub probe: Option<bool>,
    }
}

with_model_facts! {
    /// `[providers.NAME]`: a service, and the facts that hold for all its models.
    pub struct Provider {
        pub base_url: Option<String>,
        pub api: Option<Api>,
        pub api_key: Option<Secret>,
        pub api_key_env: Option<String>,
        pub default_model: Option<String>,
        pub models: BTreeMap<String, ModelFacts>,
    }
}

with_model_facts! {
    /// `[providers.NAME.models.MODEL]`: the facts of one model.
    pub struct ModelFacts {}
}

/// `[modes]`: the tools and limits of each mode.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Modes {
    qa: ModeSettings,
    research: ModeSettings,
    coding: ModeSettings,
    execution: ModeSettings,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct ModeSettings {
    tools: Vec<String>,
    /// Allowed and shown as well, without restating the lists.
    #[serde(default)]
    extra_tools: Vec<String>,
    visible_tools: Vec<String>,
    max_steps: u32,
    renewals: u32,
    history_turns: NonZeroU32,
    sandbox: SandboxLevel,
    approval: Approval,
    max_tool_result_bytes: NonZeroUsize,
    max_context_tokens: Option<NonZeroU32>,
    knowledge_base: KnowledgeUse,
    recall: bool,
}

impl Modes {
    /// Makes this mode's `max_steps` the end of a turn.
    pub(crate) fn forbid_renewals(&mut self, mode: Mode) {
        let settings = match mode {
            Mode::Qa => &mut self.qa,
            Mode::Research => &mut self.research,
            Mode::Coding => &mut self.coding,
            Mode::Execution => &mut self.execution,
        };
        settings.renewals = 0;
    }

    /// What a session in this mode may do.
    pub fn policy(&self, mode: Mode) -> Policy {
        let settings = match mode {
            Mode::Qa => &self.qa,
            Mode::Research => &self.research,
            Mode::Coding => &self.coding,
            Mode::Execution => &self.execution,
        };
        Policy {
            mode,
            tools: [&settings.tools[..], &settings.extra_tools].concat(),
            visible_tools: [&settings.visible_tools[..], &settings.extra_tools].concat(),
            max_steps: settings.max_steps,
            renewals: settings.renewals,
            step_limit: StepLimit::Pause,
            history_turns: settings.history_turns.get(),
            sandbox: settings.sandbox,
            approval: settings.approval,
            max_tool_result_bytes: settings.max_tool_result_bytes.get(),
            max_context_tokens: settings.max_context_tokens.map(NonZeroU32::get),
            knowledge_base: settings.knowledge_base,
            recall: settings.recall,
            until: None,
            plans: false,
            runs_script: false,
            has_defined_tools: false,
        }
    }
}

/// `[pool]`: how many of each may run at once.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pools {
    pub tools: NonZeroUsize,
    pub commands: NonZeroUsize,
    pub requests: NonZeroUsize,
    /// Of one script.
    pub agents: NonZeroUsize,
    checks: Option<NonZeroUsize>,
}

impl Pools {
    /// How many of a team's checks run at once.
    pub fn checks(&self) -> usize {
        let cores = || std::thread::available_parallelism().map_or(1, usize::from);
        self.checks.map_or_else(|| cores().max(2), usize::from)
    }
}

named_enum! {
    /// Which kind of sandbox may be used.
    pub enum BackendChoice { Auto = "auto", Bubblewrap = "bubblewrap", Landlock = "landlock" }
}

/// `[sandbox]`: what commands may reach.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SandboxSettings {
    pub backend: BackendChoice,
    /// Off, a team's private copies are real copies.
    pub overlays: bool,
    pub network: bool,
    pub env: EnvGrant,
    pub writable: Vec<String>,
    pub hidden: Vec<String>,
    pub readable: Vec<String>,
    /// Those that a `network` grant always covers.
    pub hosts: Vec<String>,
    /// Every command sees the real values of `.env` files.
    pub secrets: bool,
    /// By default, three quarters of this machine's.
    pub memory_mb: Option<NonZeroU32>,
    pub processes: NonZeroU32,
}

/// Variables for a child: names to pass on from troupe's own environment, or a table of values.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(
    untagged,
    expecting = "expected a list of names, or a table of names and values"
)]
pub enum EnvGrant {
    Names(Vec<String>),
    Values(BTreeMap<String, Secret>),
}

impl Default for EnvGrant {
    fn default() -> Self {
        Self::Names(Vec::new())
    }
}

impl EnvGrant {
    /// Each variable with its value. A name that is unset here is left out.
    pub fn resolve(&self) -> Vec<(String, String)> {
        match self {
            Self::Names(names) => names
                .iter()
                .filter_map(|name| Some((name.clone(), std::env::var(name).ok()?)))
                .collect(),
            Self::Values(values) => values
                .iter()
                .map(|(name, value)| (name.clone(), expand_variables(&value.0)))
                .collect(),
        }
    }
}

/// Fills in `${NAME}` and `${NAME:-default}` from the environment. Editors write the first as `${env:NAME}`.
pub fn expand_variables(text: &str) -> String {
    expand_noting(text, |_, _| {})
}

/// The same, and gives `note` each name with its value or its default, if it has either.
pub(crate) fn expand_noting(text: &str, mut note: impl FnMut(&str, Option<&str>)) -> String {
    let mut parts = text.split("${");
    let mut out = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let Some((reference, rest)) = part.split_once('}') else {
            out.push_str("${");
            out.push_str(part);
            continue;
        };
        let (name, default) = reference.split_once(":-").unzip();
        let name = name.unwrap_or(reference);
        let name = name.strip_prefix("env:").unwrap_or(name);
        let set = std::env::var(name).ok();
        let value = set.as_deref().or(default);
        note(name, value);
        out.push_str(value.unwrap_or_default());
        out.push_str(rest);
    }
    out
}

/// `[snapshots]`: limits on the copies that are kept of a workspace's files.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Snapshots {
    pub max_file_mb: u32,
    pub max_total_mb: u32,
    pub max_files: usize,
    pub keep_days: u32,
}

/// `[knowledge]`: how the knowledge base is searched.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Knowledge {
    pub model: String,
    pub similarity_threshold: f32,
    pub max_result_tokens: u32,
    pub top: NonZeroUsize,
}

named_enum! {
    /// A service that searches the web.
    pub enum SearchEngine { Searxng = "searxng", Tavily = "tavily", Brave = "brave" }
}

/// `[web]`: fetching pages, and searching.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Web {
    pub fetch: bool,
    /// Tried in this order.
    pub search: Vec<SearchEngine>,
    /// May be fetched although their address is private.
    pub allow_hosts: Vec<String>,
    /// For the workbench's watch list.
    pub github_api: String,
    #[serde(default)]
    pub searxng: EngineSettings,
    #[serde(default)]
    pub tavily: EngineSettings,
    #[serde(default)]
    pub brave: EngineSettings,
}

/// `[web.ENGINE]`: a search engine's address and key.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct EngineSettings {
    pub url: Option<String>,
    pub api_key: Option<Secret>,
}

impl Web {
    /// An engine's address, if it is not the usual one, and its key.
    pub fn engine(&self, engine: SearchEngine) -> (Option<String>, Option<String>) {
        let settings = match engine {
            SearchEngine::Searxng => &self.searxng,
            SearchEngine::Tavily => &self.tavily,
            SearchEngine::Brave => &self.brave,
        };
        let key = match &settings.api_key {
            Some(key) => Some(key.0.clone()),
            None => std::env::var(format!("{}_API_KEY", engine.as_str().to_uppercase())).ok(),
        };
        (settings.url.clone(), key)
    }
}

/// `[presets.NAME]` as it is written, without what it inherits.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PresetSettings {
    pub extend: Option<String>,
    pub instructions: Option<String>,
    pub tools: Option<Vec<String>>,
    pub model: Option<String>,
    pub mode: Option<ModeChoice>,
    pub sandbox: Option<SandboxLevel>,
    pub scripts: Option<troupe_core::event::ScriptUse>,
}

named_enum! {
    /// What a server at a URL speaks.
    pub enum McpTransport { Http = "http", Sse = "sse" }
}

/// `[mcp.NAME]`: an MCP server, started by `command` or reached at `url`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct McpServer {
    pub command: Option<String>,
    pub args: Vec<String>,
    pub url: Option<String>,
    pub transport: Option<McpTransport>,
    pub headers: BTreeMap<String, Secret>,
    pub env: EnvGrant,
    pub network: bool,
    pub writable: Vec<String>,
    pub readable: Vec<String>,
    pub timeout_s: Option<NonZeroU32>,
    pub disabled: bool,
}

named_enum! {
    /// When a hook runs.
    pub enum HookPoint { Prompt = "prompt", BeforeTool = "before-tool", AfterTool = "after-tool", TurnEnd = "turn-end" }
}

named_enum! {
    /// What a hook that crashes or hangs does to its event.
    pub enum HookFailure { Block = "block", Pass = "pass" }
}

/// `[hooks.NAME]`: a command that runs at a point in every turn.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Hook {
    pub on: HookPoint,
    pub command: String,
    /// Names or patterns; every tool when absent.
    pub tools: Option<Vec<String>>,
    pub timeout_s: Option<NonZeroU32>,
    pub on_error: Option<HookFailure>,
}

impl Hook {
    /// One that comes before something takes effect is a guard, unless its settings say otherwise.
    pub fn blocks_on_error(&self) -> bool {
        match self.on_error {
            Some(chosen) => chosen == HookFailure::Block,
            None => matches!(self.on, HookPoint::Prompt | HookPoint::BeforeTool),
        }
    }
}
