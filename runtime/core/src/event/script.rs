//! The events of scripts, and of the tools that are made of them.

use super::{Change, Limit, Outcome, ToolResult, is_default};
use crate::{
    ids::{CallId, SessionId},
    model::{ToolCall, Usage},
    named_enum,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::sync::Arc;

/// A script begins. With this and its results, it can be run again to the same end.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ScriptStart {
    /// The call that runs it.
    pub script: CallId,
    pub code: Arc<str>,
    pub seed: u32,
    pub time_ms: i64,
}

/// A script is run again from the top, against its logged results.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ScriptReplay {
    pub script: CallId,
    pub results: usize,
}

named_enum! {
    /// What a script can wait for.
    pub enum InnerKind { Tool = "tool", Agent = "agent", Sleep = "sleep" }
}

/// A call that a script makes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ScriptCall {
    pub script: CallId,
    /// From 0, in the order in which it makes them.
    pub number: usize,
    pub kind: InnerKind,
    pub call: ToolCall,
    /// For an agent, the log of all the script's agents.
    #[serde(default, skip_serializing_if = "is_default")]
    pub team: Option<SessionId>,
}

/// What a script is given for a call. They are logged in the order in which it gets them.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ScriptResult {
    pub script: CallId,
    pub number: usize,
    /// What its clock shows from then on.
    pub time_ms: i64,
    pub result: ToolResult,
    /// What hooks and the tool remarked, which is kept out of the text.
    #[serde(default, skip_serializing_if = "is_default")]
    pub notes: Vec<String>,
    /// An agent's. Its own log has the same, request by request.
    #[serde(default, skip_serializing_if = "is_default")]
    pub usage: Usage,
}

/// A script has something to show the person.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ScriptPrint {
    pub script: CallId,
    pub text: String,
    /// It is a heading for what follows.
    #[serde(default, skip_serializing_if = "is_default")]
    pub phase: bool,
}

/// A script stops short of its end, and its turn with it. `resume` carries both on.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ScriptPause {
    pub script: CallId,
    pub outcome: Outcome,
    #[serde(default, skip_serializing_if = "is_default")]
    pub limit: Option<Limit>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub reason: String,
}

/// The call of a script that paused is open again, and so are the calls that it held back.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ScriptReopen {
    pub script: CallId,
}

/// The work of a script's agents is about to be written to the person's files, or has been.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ScriptLanding {
    pub script: CallId,
    #[serde(default, skip_serializing_if = "is_default")]
    pub files: Vec<Change>,
}

/// A tool that an agent has written.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct ToolDefinition {
    pub name: String,
    pub description: String,
    /// A JSON Schema of its arguments
    #[schemars(with = "serde_json::Map<String, Value>")]
    pub parameters: Value,
    /// As for run_script, with the call's arguments as `args`
    pub code: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ToolRemoved {
    pub name: String,
}
