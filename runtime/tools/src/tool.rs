//! The trait that every tool implements, and what goes in and out of a call.

use crate::ToolContext;
use async_trait::async_trait;
use serde::de::DeserializeOwned;
use serde_json::Value;
use std::{fmt, sync::Arc, time::Duration};
use tokio_util::sync::CancellationToken;
use troupe_core::{
    approval::{Ask, Need},
    event::SeenFile,
    model::{Image, Source, ToolStyle},
    policy::{Admitted, Policy},
    tool::{Access, ToolKind, ToolSpec, ToolTraits},
};
use troupe_sandbox::Files;

/// Something that a model can call. Only `spec` and `run` are needed; the defaults are the cautious ones.
#[async_trait]
pub trait Tool: Send + Sync {
    /// Its name and schema. [`ToolSpec::new`] makes the schema from the type of its arguments.
    fn spec(&self) -> &ToolSpec;

    fn traits(&self) -> ToolTraits {
        ToolTraits::default()
    }

    /// What this call may do. Only a call that claims to read runs beside others.
    fn access(&self, _call: &Call, _context: &ToolContext) -> Access {
        Access::Write
    }

    /// The changes to files that these arguments ask for. Front ends draw those of the built-in tools.
    fn edits(&self, _arguments: &Value) -> Vec<TextEdit> {
        Vec::new()
    }

    /// The call as hooks judge it: one for each change that it makes, under the path that is meant.
    /// It may block.
    fn hook_calls(&self, arguments: &Value, _files: &Files) -> Vec<HookCall> {
        vec![HookCall::new(&self.spec().name, arguments.clone())]
    }

    /// What a person must allow before the call runs. It changes nothing.
    async fn review(
        &self,
        _call: &Call,
        _context: &Arc<ToolContext>,
    ) -> Result<Vec<Ask>, ToolError> {
        Ok(Vec::new())
    }

    async fn run(&self, call: &Call, context: &Arc<ToolContext>) -> Result<Output, ToolError>;
}

/// One admitted call, with what its tool needs to know of the turn.
#[derive(Clone, Debug)]
pub struct Call {
    pub admitted: Admitted,
    pub policy: Arc<Policy>,
    /// What a person or a rule allowed for this call.
    pub granted: Option<Need>,
    /// What they were shown, for a tool to check that it still holds.
    pub approved: Vec<Ask>,
    /// The private paths that they allowed it to read.
    pub opened: Vec<std::path::PathBuf>,
    /// Decides which hosts it reaches, if it was granted the network.
    pub hosts: Option<Arc<dyn troupe_sandbox::HostGate>>,
    /// The most that one page of a file or a document should hold.
    pub page_bytes: usize,
    /// The style of the model that reads the result.
    pub style: ToolStyle,
    pub cancel: CancellationToken,
}

impl Call {
    pub fn arguments<T: DeserializeOwned>(&self) -> Result<T, ToolError> {
        T::deserialize(self.admitted.arguments()).map_err(|error| ToolError::BadArguments {
            tool: self.admitted.name().into(),
            cause: error.to_string(),
        })
    }

    /// The most that a result may hold before its middle is left out.
    pub fn result_bytes(&self) -> usize {
        if self.is_inner() {
            return self.page_bytes;
        }
        self.policy.max_tool_result_bytes.min(self.page_bytes)
    }

    /// Whether a script made it, which wants the data whole and bare, with any advice in [`Output::remarks`].
    pub fn is_inner(&self) -> bool {
        self.admitted.place().depth() > 0
    }

    /// Whether a search or a list of tools shows this one: its turn may call it, and it is not for finding tools.
    pub(crate) fn may_list(&self, tool: &dyn Tool) -> bool {
        match tool.traits().kind {
            ToolKind::Discovery => false,
            ToolKind::Defined => true,
            _ => self.policy.allows(&tool.spec().name),
        }
    }
}

/// A call in the terms that hooks are written against.
#[derive(Clone, Debug)]
pub struct HookCall {
    pub tool: String,
    pub arguments: Value,
}

impl HookCall {
    pub fn new(tool: &str, arguments: Value) -> Self {
        Self {
            tool: tool.into(),
            arguments,
        }
    }
}

/// A text in a file, before and after a call.
#[derive(Clone, Debug)]
pub struct TextEdit {
    pub path: String,
    /// `None` when the whole file is written.
    pub old: Option<String>,
    pub new: String,
}

/// What a call gives back to the model.
#[derive(Clone, Debug, Default)]
pub struct Output {
    pub text: String,
    pub is_error: bool,
    /// What a script is given beside the text.
    pub remarks: Vec<String>,
    pub images: Vec<Image>,
    /// The tool has sized the text itself, so it is not trimmed again.
    pub paged: bool,
    /// The size before trimming.
    pub full_bytes: Option<u64>,
    pub source: Option<Source>,
    /// The files that the call read or wrote.
    pub seen: Vec<SeenFile>,
    /// The exit code of a command that ran to its end.
    pub exit_code: Option<i32>,
    /// The text is the turn's answer, and the model is not asked again.
    pub ends_turn: bool,
    /// The turn that it ends has failed, and the text is the reason.
    pub gives_up: bool,
    /// The text of a file that the call wrote over whole, for front ends.
    pub replaced: Option<String>,
}

impl From<String> for Output {
    fn from(text: String) -> Self {
        Self {
            text,
            ..Self::default()
        }
    }
}

impl From<ToolError> for Output {
    fn from(error: ToolError) -> Self {
        Self {
            text: error.to_string(),
            is_error: true,
            ..Self::default()
        }
    }
}

/// Why a call gave no output. The model reads its text as an error result.
///
/// It does not implement `Error` itself, so that `?` turns any error into one.
#[derive(Clone, Debug)]
pub enum ToolError {
    /// The arguments do not fit the tool's schema.
    BadArguments { tool: String, cause: String },
    /// The call cannot be carried out as it stands. The text says what to do instead.
    Refused(String),
    /// Something that the tool relies on failed.
    Failed(Arc<dyn std::error::Error + Send + Sync>),
}

impl fmt::Display for ToolError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::BadArguments { tool, cause } => write!(f, "Bad arguments for `{tool}`: {cause}"),
            Self::Refused(advice) => f.write_str(advice),
            Self::Failed(cause) => cause.fmt(f),
        }
    }
}

impl<E: std::error::Error + Send + Sync + 'static> From<E> for ToolError {
    fn from(error: E) -> Self {
        Self::Failed(Arc::new(error))
    }
}

/// The limit that a call's `timeout_s` asks for. `None` stands for the usual one.
pub(crate) fn requested_timeout(seconds: Option<f64>) -> Option<Duration> {
    // A far larger one would overflow a `Duration`.
    const MAX_SECONDS: f64 = 1e7;
    let seconds = seconds.filter(|seconds| *seconds > 0.0)?;
    Some(Duration::from_secs_f64(seconds.min(MAX_SECONDS)))
}

pub(crate) fn refuse<T>(advice: impl Into<String>) -> Result<T, ToolError> {
    Err(ToolError::Refused(advice.into()))
}
