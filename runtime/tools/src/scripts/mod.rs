//! `run_script`, and the tools with which an agent makes tools of scripts.

mod creation;
mod declarations;
mod defined;
mod files;

pub use declarations::declarations;
pub use defined::DefinedTools;
pub use files::{project_scripts, saved_tools, script_call};

use crate::{Call, Output, Tool, ToolContext, ToolError, tool::requested_timeout};
use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use std::{sync::Arc, time::Duration};
use troupe_core::tool::{Access, ToolKind, ToolSpec, ToolTraits, names::RUN_SCRIPT};

/// `tool_search` shows the first 1,000 bytes.
const DESCRIPTION: &str = "Run the body of an async JavaScript function, to make many calls in one step. You get only what it \
    prints with console.log, and returns. It has no imports, files or network.\n\
    await tools.NAME(arguments) calls any tool, and gives {text, lines, exitCode}, or throws. The text is whole, and \
    read_file's has no line numbers. Reads in Promise.all run in parallel.\n\
    await agent(prompt, {mode, model, preset, schema, check, attempts}) gives a new agent's answer, parsed if there is a \
    JSON schema, or throws. Agents run in parallel. In research mode one only reads; else it works in a private copy, and its \
    changes land if the command `check` passes.\n\
    phase(name) shows the user a heading.";

/// A script to run.
pub struct Script {
    /// The body of an async function.
    pub code: Arc<str>,
    pub args: Value,
    /// `None` for the usual limits.
    pub timeout: Option<Duration>,
}

pub(crate) fn tools() -> Vec<Arc<dyn Tool>> {
    let spec = ToolSpec::new::<Arguments>(RUN_SCRIPT, DESCRIPTION);
    let mut tools = creation::tools();
    tools.push(Arc::new(RunScript(spec)));
    tools
}

struct RunScript(ToolSpec);

#[derive(Deserialize, JsonSchema)]
struct Arguments {
    code: String,
    /// Default 600, not counting waits for agents or the user
    timeout_s: Option<f64>,
    /// Its `args`
    args: Option<Vec<String>>,
}

#[async_trait]
impl Tool for RunScript {
    fn spec(&self) -> &ToolSpec {
        &self.0
    }

    fn traits(&self) -> ToolTraits {
        ToolTraits::new(
            ToolKind::Other,
            "code batch bulk loop every all files workflow migrate 脚本 批量 循环 工作流 并行",
        )
    }

    fn access(&self, _: &Call, _: &ToolContext) -> Access {
        Access::Resumable
    }

    async fn run(&self, call: &Call, context: &Arc<ToolContext>) -> Result<Output, ToolError> {
        let Arguments {
            code,
            timeout_s,
            args,
        } = call.arguments()?;
        let script = Script {
            code: code.into(),
            args: args.unwrap_or_default().into(),
            timeout: requested_timeout(timeout_s),
        };
        context.host.run_script(call, context, script).await
    }
}
