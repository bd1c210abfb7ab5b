//! Filters see a prompt, a call, a result or an answer before it takes effect. A hook is a filter that is a command.
//!
//! They act before anything is logged or sent, so a request can still be rebuilt from the log alone.

use crate::{ToolContext, ToolError, capture::Capture, shell::chosen_paths};
use async_trait::async_trait;
use serde::Serialize;
use serde_json::Value;
use std::{sync::Arc, time::Duration};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use troupe_core::{
    event::Event,
    policy::{Policy, matches},
};
use troupe_sandbox::{Exit, Launch, Process, SandboxError};

const MAX_OUTPUT_BYTES: usize = 8_000;
/// The exit code with which a hook objects.
const BLOCKING_EXIT_CODE: i32 = 2;
/// How long a hook's output is still read after it has ended.
const OUTPUT_GRACE: Duration = Duration::from_millis(200);

/// What a filter is asked about. A hook reads it as JSON on its standard input.
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(
    tag = "event",
    rename_all = "kebab-case",
    rename_all_fields = "camelCase"
)]
pub enum FilterEvent<'a> {
    Prompt {
        prompt: &'a str,
    },
    BeforeTool {
        tool: &'a str,
        arguments: &'a Value,
    },
    AfterTool {
        tool: &'a str,
        arguments: &'a Value,
        result: &'a str,
        is_error: bool,
    },
    TurnEnd {
        answer: &'a str,
    },
}

/// What a filter makes of an event.
#[derive(Debug)]
pub enum FilterDecision {
    Pass,
    /// Pass, and add this to the prompt or the result.
    Add(String),
    Block(String),
}

/// Something that may add to an event or block it, before it takes effect.
#[async_trait]
pub trait Filter: Send + Sync {
    async fn judge(
        &self,
        event: FilterEvent<'_>,
        policy: &Policy,
        context: &Arc<ToolContext>,
    ) -> FilterDecision;
}

/// Asks each filter in turn: what they add, or the first objection.
pub async fn consult(
    filters: &[Arc<dyn Filter>],
    event: FilterEvent<'_>,
    policy: &Policy,
    context: &Arc<ToolContext>,
) -> Result<Vec<String>, String> {
    let mut added = Vec::new();
    for filter in filters {
        match filter.judge(event, policy, context).await {
            FilterDecision::Pass => {}
            FilterDecision::Add(text) => {
                added.push(context.secrets().known().mask(&text).into_owned())
            }
            FilterDecision::Block(reason) => {
                return Err(context.secrets().known().mask(&reason).into_owned());
            }
        }
    }
    Ok(added)
}

/// A filter that runs a command in the sandbox.
pub struct CommandHook {
    pub name: String,
    /// The kind of [`FilterEvent`] that it is for, as the `event` field spells it.
    pub on: &'static str,
    /// Patterns for the tools whose calls it sees. `None` stands for all.
    pub tools: Option<Vec<String>>,
    pub command: String,
    pub timeout: Duration,
    /// If it crashes or hangs it objects. Otherwise it is passed over, with a notice.
    pub blocks_on_error: bool,
}

/// Why a hook gave no decision.
#[derive(Debug, thiserror::Error)]
enum HookError {
    #[error(transparent)]
    Spawn(#[from] SandboxError),
    #[error("it timed out after {0} s")]
    TimedOut(u64),
    /// Its paths, or what it printed, could not be read.
    #[error("{0}")]
    Output(ToolError),
}

async fn gather(mut stream: impl AsyncRead + Unpin, capture: &mut Capture) {
    let mut buffer = vec![0; MAX_OUTPUT_BYTES];
    while let Ok(bytes @ 1..) = stream.read(&mut buffer).await {
        capture.push(&buffer[..bytes]);
    }
}

/// Waits for a hook's process to end, while `streams` feeds it and reads from it.
async fn wait(process: &mut Process, streams: impl Future<Output = ()>) -> Exit {
    let mut streams = std::pin::pin!(streams);
    tokio::select! {
        () = &mut streams => process.wait().await,
        exit = process.wait() => {
            // Something that it left running may hold its output open.
            tokio::time::timeout(OUTPUT_GRACE, streams).await.ok();
            exit
        }
    }
}

impl CommandHook {
    /// Whether it is for this event, which is given as JSON.
    fn applies_to(&self, event: &Value) -> bool {
        if event["event"] != self.on {
            return false;
        }
        match (&self.tools, event["tool"].as_str()) {
            (Some(patterns), Some(tool)) => patterns.iter().any(|pattern| matches(pattern, tool)),
            _ => true,
        }
    }

    /// How it ended, with its stdout after exit code 0 and its stderr otherwise.
    async fn run(
        &self,
        input: Value,
        policy: &Policy,
        context: &Arc<ToolContext>,
    ) -> Result<(Exit, String), HookError> {
        let sandbox = context.sandbox();
        let mut rights = sandbox.layout().rights(policy.sandbox, None);
        let command = self.command.clone();
        let named = context.with_files(move |_, files| Ok(chosen_paths(&command, files)));
        rights.readable = named.await.map_err(HookError::Output)?;
        let launch = Launch::shell(&self.command, rights);
        let (mut process, mut stdin, stdout, stderr) = sandbox.spawn_piped(launch).await?;

        let mut output = Capture::new(context.session.spill_folder());
        let mut errors = Capture::new(context.session.spill_folder());
        let feed = async move {
            // A hook need not read its input.
            stdin.write_all(format!("{input}\n").as_bytes()).await.ok();
        };
        let streams = async {
            tokio::join!(
                feed,
                gather(stdout, &mut output),
                gather(stderr, &mut errors)
            );
        };
        let exit = tokio::time::timeout(self.timeout, wait(&mut process, streams)).await;

        let audit = sandbox.release(process).await;
        for notice in audit.notices() {
            context.log(notice);
        }
        let exit = exit.map_err(|_| HookError::TimedOut(self.timeout.as_secs()))?;
        let capture = if exit == Exit::Code(0) {
            output
        } else {
            errors
        };
        let text = context
            .session
            .captured(capture, MAX_OUTPUT_BYTES)
            .await
            .map_err(HookError::Output)?;
        Ok((exit, text.trim().to_owned()))
    }
}

#[async_trait]
impl Filter for CommandHook {
    async fn judge(
        &self,
        event: FilterEvent<'_>,
        policy: &Policy,
        context: &Arc<ToolContext>,
    ) -> FilterDecision {
        let mut input = serde_json::json!(event);
        if !self.applies_to(&input) {
            return FilterDecision::Pass;
        }
        let workspace = &context.sandbox().layout().workspace;
        input["session"] = context.session.id.as_str().into();
        input["cwd"] = workspace.to_string_lossy().into();
        let name = &self.name;
        let cause = match self.run(input, policy, context).await {
            Ok((Exit::Code(0), text)) if text.is_empty() => return FilterDecision::Pass,
            Ok((Exit::Code(0), text)) => return FilterDecision::Add(text),
            Ok((Exit::Code(BLOCKING_EXIT_CODE), reason)) => {
                return FilterDecision::Block(format!("Blocked by the hook `{name}`: {reason}"));
            }
            Ok((exit, errors)) => format!("{exit}: {errors}"),
            Err(error) => error.to_string(),
        };
        let tell =
            |notice: String| context.log(Event::notice(context.secrets().known().mask(&notice)));
        if !self.blocks_on_error {
            tell(format!(
                "the hook `{name}` failed and was passed over: {cause}"
            ));
            return FilterDecision::Pass;
        }
        tell(format!(
            "the hook `{name}` failed, and so blocks. Mend it, or set its `on_error` to \"pass\": {cause}"
        ));
        FilterDecision::Block(format!(
            "Blocked, because the hook `{name}` failed: {cause}"
        ))
    }
}
