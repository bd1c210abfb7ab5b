//! What a turn may do, and the two gates that enforce it.

use crate::{
    event::{CallStatus, Denied, Event},
    ids::{CallId, Seq},
    model::ToolCall,
    named_enum,
    tool::{
        ToolSpec,
        names::{APPLY_PATCH, EDIT_FILE, USE_TOOL, WRITE_FILE},
    },
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

named_enum! {
    /// The sort of work that a turn is for, which chooses its policy.
    pub enum Mode { Qa = "qa", Research = "research", Coding = "coding", Execution = "execution" }
}

named_enum! {
    /// A mode, or the wish to follow the suggestion made from each prompt.
    pub enum ModeChoice { Qa = "qa", Research = "research", Coding = "coding", Execution = "execution", Auto = "auto" }
}

named_enum! {
    /// What commands may touch, ordered from fewest rights to most.
    pub enum SandboxLevel { ReadOnly = "read-only", WorkspaceWrite = "workspace-write", FullAccess = "danger-full-access" }
}

named_enum! {
    /// Whether a person may be asked for wider rights, ordered from fewest rights to most.
    pub enum Approval { Never = "never", Ask = "ask" }
}

named_enum! {
    /// Whether a turn may use knowledge bases.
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
    /// The mode that was chosen, or `None` for `Auto`.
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

/// The rights and limits of one turn.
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
    /// The turn changes nothing, and answers with a plan.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub plans: bool,
    /// The turn runs one script, and asks no model.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub runs_script: bool,
    /// A name that `tools` lacks may be that of a tool which an agent has written.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_defined_tools: bool,
}

/// A command that must pass before a turn is done.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Until {
    pub command: String,
    /// How often its failure is sent back to the model.
    pub attempts: u32,
    /// Globs of the protected files that the turn is excused from.
    #[serde(default, rename = "mayChange", skip_serializing_if = "Vec::is_empty")]
    pub may_change: Vec<String>,
}

/// Whether a tool name, or a narrower pattern, falls under `pattern`.
pub fn matches(pattern: &str, name: &str) -> bool {
    match pattern.strip_suffix('*') {
        Some(prefix) => name.starts_with(prefix),
        None => pattern == name,
    }
}

fn matches_any(patterns: &[String], name: &str) -> bool {
    patterns.iter().any(|pattern| matches(pattern, name))
}

/// The names and patterns that both lists allow.
pub fn common_tools(a: &[String], b: &[String]) -> Vec<String> {
    let from_a = a.iter().filter(|name| matches_any(b, name));
    let from_b = b
        .iter()
        .filter(|name| matches_any(a, name) && !a.contains(name));
    from_a.chain(from_b).cloned().collect()
}

impl Policy {
    /// Whether a tool may run. `apply_patch` does what `edit_file` and `write_file` do together, and
    /// comes with them.
    pub fn allows(&self, tool: &str) -> bool {
        let is_listed = |tool: &str| matches_any(&self.tools, tool);
        is_listed(tool) || tool == APPLY_PATCH && is_listed(EDIT_FILE) && is_listed(WRITE_FILE)
    }

    /// The `until` of this turn. One that plans only keeps it for the work.
    pub fn must_pass(&self) -> Option<&Until> {
        self.until.as_ref().filter(|_| !self.plans)
    }

    /// This policy, less whatever `parent` may not do.
    #[must_use]
    pub fn within(mut self, parent: &Self) -> Self {
        self.tools = common_tools(&self.tools, &parent.tools);
        self.sandbox = self.sandbox.min(parent.sandbox);
        self.approval = self.approval.min(parent.approval);
        self.plans |= parent.plans;
        self.knowledge_base = self.knowledge_base.min(parent.knowledge_base);
        self
    }

    /// The request gate: of the tools there are, those that the model is shown.
    pub fn show<'a>(
        &self,
        all: impl IntoIterator<Item = &'a ToolSpec>,
        frequent: &[String],
    ) -> Vec<ToolSpec> {
        let is_visible =
            |name: &str| matches_any(&self.visible_tools, name) || matches_any(frequent, name);
        let mut shown: Vec<_> = all
            .into_iter()
            .filter(|tool| self.allows(&tool.name) && is_visible(&tool.name))
            .cloned()
            .collect();
        shown.sort_by(|a, b| a.name.cmp(&b.name));
        shown
    }

    /// The execution gate. Every call passes here, whether or not its tool was shown.
    pub fn admit(&self, call: &ToolCall, place: CallPlace) -> Result<Admitted, Refusal> {
        let mut name = self.allowed_name(&call.name)?;
        let mut arguments = parse_object(&call.arguments)?;
        if name == USE_TOOL {
            let inner = arguments["name"]
                .as_str()
                .filter(|inner| *inner != USE_TOOL)
                .ok_or_else(|| Refusal::Malformed("`name` must name a tool".into()))?;
            name = self.allowed_name(inner)?;
            arguments = match arguments["arguments"].take() {
                Value::String(text) => parse_object(&text)?,
                Value::Null => parse_object("")?,
                other => parse_object(&other.to_string())?,
            };
        }
        Ok(Admitted {
            id: call.id.clone(),
            place,
            must_be_defined: !self.allows(&name),
            name,
            arguments,
        })
    }

    fn allowed_name(&self, name: &str) -> Result<String, Refusal> {
        let name = name.to_owned();
        if !self.allows(&name) && !self.has_defined_tools {
            return Err(Refusal::NotOffered {
                name,
                mode: self.mode,
            });
        }
        Ok(name)
    }
}

/// Reads a call's arguments. Blank text stands for none.
fn parse_object(text: &str) -> Result<Value, Refusal> {
    let json = if text.trim().is_empty() { "{}" } else { text };
    match serde_json::from_str(json) {
        Ok(value @ Value::Object(_)) => Ok(value),
        Ok(_) => Err(Refusal::Malformed("they must be a JSON object".into())),
        Err(error) => Err(Refusal::Malformed(error.to_string())),
    }
}

/// Where a call is logged, which names what it creates, such as a child.
#[derive(Clone, Debug)]
pub struct CallPlace {
    seq: Seq,
    /// Its number in each script that it is inside, the outermost first.
    within: Vec<usize>,
}

impl CallPlace {
    /// That of a model's call.
    pub fn at(seq: Seq) -> Self {
        Self {
            seq,
            within: Vec::new(),
        }
    }

    /// That of a call by the script which this call runs.
    #[must_use]
    pub fn inner(&self, number: usize) -> Self {
        let mut place = self.clone();
        place.within.push(number);
        place
    }

    /// How many scripts it is inside.
    pub fn depth(&self) -> usize {
        self.within.len()
    }
}

impl std::fmt::Display for CallPlace {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}", self.seq)?;
        self.within
            .iter()
            .try_for_each(|number| write!(f, "x{number}"))
    }
}

/// A call that has passed the execution gate. Only [`Policy::admit`] makes one, and executors take
/// nothing else.
#[derive(Clone, Debug)]
pub struct Admitted {
    id: CallId,
    place: CallPlace,
    must_be_defined: bool,
    name: String,
    arguments: Value,
}

impl Admitted {
    pub fn id(&self) -> &CallId {
        &self.id
    }

    pub fn place(&self) -> &CallPlace {
        &self.place
    }

    /// It was admitted only as a call of a tool that an agent has written. That tool may be defined by the call before.
    pub fn must_be_defined(&self) -> bool {
        self.must_be_defined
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

/// Why the execution gate turned a call away.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("`{name}` is not a tool that this session may use in {mode} mode")]
    NotOffered { name: String, mode: Mode },
    #[error("The call was not run, because its arguments are malformed: {0}")]
    Malformed(String),
}

impl Refusal {
    /// The status of the call's result.
    pub fn status(&self) -> CallStatus {
        match self {
            Self::NotOffered { .. } => CallStatus::Denied,
            Self::Malformed(_) => CallStatus::NotStarted,
        }
    }

    /// The event that records a denied tool. A call that is only malformed has none.
    pub fn event(&self, call_id: &CallId) -> Option<Event> {
        let Self::NotOffered { name, .. } = self else {
            return None;
        };
        Some(Event::Denied(Denied {
            call_id: call_id.clone(),
            name: name.clone(),
            reason: self.to_string(),
        }))
    }
}
