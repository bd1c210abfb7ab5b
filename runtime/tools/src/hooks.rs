//! Filters see a prompt, a call, a result or an answer before it takes effect. A hook is a filter that is a command.
//!
//! They act before anything is logged or sent, so a request can still be rebuilt from the log alone.

use crate::{Site, capture::Capture};
use async_trait::async_trait;
use serde::Serialize;
use serde_json::Value;
use std::{sync::Arc, time::Duration};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use troupe_core::{
    event::Event,
    policy::{Policy, matches},
};
use troupe_sandbox::{Exit, Launch};

const MAX_OUTPUT_BYTES: usize = 8_000;
const BLOCKS: i32 = 2;

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(
    tag = "event",
    rename_all = "kebab-case",
    rename_all_fields = "camelCase"
)]
pub enum Moment<'a> {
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

#[derive(Debug)]
pub enum Verdict {
    Pass,
    /// Pass, and add this to the prompt or the result.
    Add(String),
    Block(String),
}

#[async_trait]
pub trait Filter: Send + Sync {
    async fn judge(&self, moment: Moment<'_>, policy: &Policy, site: &Arc<Site>) -> Verdict;
}

/// Asks each filter in turn: what they add, or the first objection.
pub async fn consult(
    filters: &[Arc<dyn Filter>],
    moment: Moment<'_>,
    policy: &Policy,
    site: &Arc<Site>,
) -> Result<Vec<String>, String> {
    let mut added = Vec::new();
    for filter in filters {
        match filter.judge(moment, policy, site).await {
            Verdict::Pass => {}
            Verdict::Add(text) => added.push(site.secrets.known().mask(&text).into_owned()),
            Verdict::Block(reason) => return Err(site.secrets.known().mask(&reason).into_owned()),
        }
    }
    Ok(added)
}

pub struct Hook {
    pub name: String,
    /// The `event` of the moments that it is for.
    pub on: &'static str,
    pub tools: Option<Vec<String>>,
    pub command: String,
    pub timeout: Duration,
}

async fn gather(mut stream: impl AsyncRead + Unpin, capture: &mut Capture) {
    let mut buffer = vec![0; MAX_OUTPUT_BYTES];
    while let Ok(bytes @ 1..) = stream.read(&mut buffer).await {
        capture.push(&buffer[..bytes]);
    }
}

impl Hook {
    /// How it ended, with its stdout after exit code 0 and its stderr otherwise.
    async fn run(
        &self,
        input: Value,
        policy: &Policy,
        site: &Arc<Site>,
    ) -> Result<(Exit, String), String> {
        let launch = Launch::shell(
            &self.command,
            site.sandbox.layout().profile(policy.sandbox, None),
        );
        let (mut process, mut stdin, stdout, stderr) = site
            .sandbox
            .spawn_piped(launch)
            .await
            .map_err(|error| error.to_string())?;
        let (mut said, mut complained) = (
            Capture::new(site.spill_folder()),
            Capture::new(site.spill_folder()),
        );
        let exit = {
            let feed = async move { stdin.write_all(format!("{input}\n").as_bytes()).await.ok() };
            let mut streams = std::pin::pin!(async {
                _ = tokio::join!(
                    feed,
                    gather(stdout, &mut said),
                    gather(stderr, &mut complained)
                )
            });
            let ended = async {
                tokio::select! {
                    () = &mut streams => process.wait().await,
                    // Something that it left running may hold its output open.
                    exit = process.wait() => tokio::time::timeout(Duration::from_millis(200), streams).await.map_or(exit.clone(), |()| exit),
                }
            };
            tokio::time::timeout(self.timeout, ended).await
        };
        site.sandbox
            .release(process)
            .await
            .notices()
            .for_each(|notice| site.host.log(notice));
        let exit = exit.map_err(|_| format!("it timed out after {} s", self.timeout.as_secs()))?;
        let output = if exit == Exit::Code(0) {
            said
        } else {
            complained
        };
        Ok((
            exit,
            site.captured(output, MAX_OUTPUT_BYTES)
                .await
                .map_err(|error| error.0)?
                .trim()
                .to_owned(),
        ))
    }
}

#[async_trait]
impl Filter for Hook {
    async fn judge(&self, moment: Moment<'_>, policy: &Policy, site: &Arc<Site>) -> Verdict {
        let mut input = serde_json::json!(moment);
        let wanted = |tool: &str| {
            self.tools
                .as_ref()
                .is_none_or(|patterns| patterns.iter().any(|pattern| matches(pattern, tool)))
        };
        if input["event"] != self.on || !input["tool"].as_str().is_none_or(wanted) {
            return Verdict::Pass;
        }
        input["session"] = site.session.as_str().into();
        input["cwd"] = site.sandbox.layout().workspace.to_string_lossy().into();
        let fault = match self.run(input, policy, site).await {
            Ok((Exit::Code(0), said)) => {
                return if said.is_empty() {
                    Verdict::Pass
                } else {
                    Verdict::Add(said)
                };
            }
            Ok((Exit::Code(BLOCKS), reason)) => {
                return Verdict::Block(format!("Blocked by the hook `{}`: {reason}", self.name));
            }
            Ok((exit, complained)) => format!("{exit}: {complained}"),
            Err(fault) => fault,
        };
        site.host
            .log(Event::notice(site.secrets.known().mask(&format!(
                "the hook `{}` failed and was passed over: {fault}",
                self.name
            ))));
        Verdict::Pass
    }
}
