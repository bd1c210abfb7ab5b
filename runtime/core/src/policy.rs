//! What a turn may do, and the two gates that enforce it.

use crate::{
    ids::{CallId, Seq},
    model::ToolCall,
    named_enum,
    tool::ToolSpec,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

named_enum! {
    pub enum Mode { Qa = "qa", Research = "research", Coding = "coding", Execution = "execution" }
}

named_enum! {
    /// A mode, or the wish to follow the suggestion made from each prompt.
    pub enum ModeChoice { Qa = "qa", Research = "research", Coding = "coding", Execution = "execution", Auto = "auto" }
}

named_enum! {
    /// Ordered from fewest rights to most.
    pub enum SandboxLevel { ReadOnly = "read-only", WorkspaceWrite = "workspace-write", FullAccess = "danger-full-access" }
}

named_enum! {
    /// Ordered from fewest rights to most.
    pub enum Approval { Never = "never", Ask = "ask" }
}

named_enum! {
    pub enum KnowledgeUse { Off = "off", Explicit = "explicit" }
}

named_enum! {
    /// What reaching `max_steps` means.
    pub enum StepLimit {
        /// The turn stops, and a person may resume it.
        Pause = "pause",
        Fail = "fail",
        /// Nobody is there to resume, so only the budget ends the turn.
        Off = "off",
    }
}

impl ModeChoice {
    pub fn fixed(self) -> Option<Mode> {
        self.as_str().parse().ok()
    }
}

impl From<Mode> for ModeChoice {
    fn from(mode: Mode) -> Self {
        match mode {
            Mode::Qa => Self::Qa,
            Mode::Research => Self::Research,
            Mode::Coding => Self::Coding,
            Mode::Execution => Self::Execution,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Policy {
    pub mode: Mode,
    /// Names that may run. A final `*` matches any ending.
    pub tools: Vec<String>,
    pub visible_tools: Vec<String>,
    pub max_steps: u32,
    /// How often a turn that is getting somewhere is given `max_steps` again.
    #[serde(default)]
    pub renewals: u32,
    pub step_limit: StepLimit,
    pub history_turns: u32,
    pub sandbox: SandboxLevel,
    pub approval: Approval,
    pub max_tool_result_bytes: usize,
    pub max_context_tokens: Option<u32>,
    pub knowledge_base: KnowledgeUse,
    pub recall: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub until: Option<Until>,
}

/// A command that must pass before a turn is done.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Until {
    pub command: String,
    /// How often its failure is sent back to the model.
    pub attempts: u32,
}

/// The built-in tools that change the files which they name, and no others.
pub const FILE_WRITERS: [&str; 3] = ["write_file", "edit_file", "apply_patch"];

/// Whether a tool name, or a narrower pattern, falls under `pattern`.
pub fn matches(pattern: &str, name: &str) -> bool {
    pattern
        .strip_suffix('*')
        .map_or(pattern == name, |prefix| name.starts_with(prefix))
}

/// The names and patterns that both lists allow.
pub fn common_tools(a: &[String], b: &[String]) -> Vec<String> {
    let under = |list: &[String], name: &str| list.iter().any(|pattern| matches(pattern, name));
    let mut both: Vec<String> = a.iter().filter(|name| under(b, name)).cloned().collect();
    both.extend(
        b.iter()
            .filter(|name| under(a, name) && !a.contains(name))
            .cloned(),
    );
    both
}

/// The tool through which the model calls one that it found by search.
pub const USE_TOOL: &str = "use_tool";

impl Policy {
    /// `apply_patch` does what `edit_file` and `write_file` do together, and comes with them.
    pub fn allows(&self, tool: &str) -> bool {
        let is_listed = |tool: &str| self.tools.iter().any(|pattern| matches(pattern, tool));
        is_listed(tool)
            || tool == "apply_patch" && is_listed("edit_file") && is_listed("write_file")
    }

    /// This policy, less whatever `parent` may not do.
    #[must_use]
    pub fn within(mut self, parent: &Self) -> Self {
        self.tools = common_tools(&self.tools, &parent.tools);
        self.sandbox = self.sandbox.min(parent.sandbox);
        self.approval = self.approval.min(parent.approval);
        self.knowledge_base = self.knowledge_base.min(parent.knowledge_base);
        self
    }

    /// The request gate: of the tools there are, those that the model is shown.
    pub fn show<'a>(
        &self,
        all: impl IntoIterator<Item = &'a ToolSpec>,
        frequent: &[String],
    ) -> Vec<ToolSpec> {
        let visible = |name: &str| {
            self.visible_tools
                .iter()
                .chain(frequent)
                .any(|pattern| matches(pattern, name))
        };
        let mut shown: Vec<_> = all
            .into_iter()
            .filter(|t| self.allows(&t.name) && visible(&t.name))
            .cloned()
            .collect();
        shown.sort_by(|a, b| a.name.cmp(&b.name));
        shown
    }

    /// The execution gate. Every call passes here, whether or not its tool was shown.
    pub fn admit(&self, call: &ToolCall, seq: Seq) -> Result<Admitted, Refusal> {
        let allowed = |name: &str| match self.allows(name) {
            true => Ok(name.to_owned()),
            false => Err(Refusal::NotOffered {
                name: name.to_owned(),
                mode: self.mode,
            }),
        };
        let (mut name, mut arguments) = (allowed(&call.name)?, object(&call.arguments)?);
        if name == USE_TOOL {
            let inner = arguments["name"]
                .as_str()
                .filter(|inner| *inner != USE_TOOL);
            name = allowed(
                inner.ok_or_else(|| Refusal::Malformed("`name` must name a tool".into()))?,
            )?;
            arguments = match arguments["arguments"].take() {
                Value::String(text) => object(&text)?,
                Value::Null => object("")?,
                other => object(&other.to_string())?,
            };
        }
        Ok(Admitted {
            id: call.id.clone(),
            seq,
            name,
            arguments,
        })
    }
}

fn object(text: &str) -> Result<Value, Refusal> {
    match serde_json::from_str(if text.trim().is_empty() { "{}" } else { text }) {
        Ok(value @ Value::Object(_)) => Ok(value),
        Ok(_) => Err(Refusal::Malformed("they must be a JSON object".into())),
        Err(error) => Err(Refusal::Malformed(error.to_string())),
    }
}

/// Only [`Policy::admit`] makes one, and executors take nothing else.
#[derive(Clone, Debug)]
pub struct Admitted {
    id: CallId,
    seq: Seq,
    name: String,
    arguments: Value,
}

impl Admitted {
    pub fn id(&self) -> &CallId {
        &self.id
    }

    /// Where the call is logged, which names what it creates: a child, a spill file.
    pub fn seq(&self) -> Seq {
        self.seq
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Repairs the arguments of a tool whose schema was not known when the call was logged.
    pub fn conform_to(&mut self, schema: &Value) {
        self.arguments = crate::calls::conform(self.arguments.take(), schema);
    }

    pub fn arguments(&self) -> &Value {
        &self.arguments
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("`{name}` is not a tool that this session may use in {mode} mode")]
    NotOffered { name: String, mode: Mode },
    #[error("The call was not run, because its arguments are malformed: {0}")]
    Malformed(String),
}
