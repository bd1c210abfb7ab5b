//! `shell`: one command in the sandbox.

mod jobs;
mod judge;
mod parse;

pub use jobs::Jobs;

use crate::{DynTool, Site, blocking, capture::Capture, fail, site::refuse_masks, spec};
use async_trait::async_trait;
use serde::Deserialize;
use std::{sync::Arc, time::Duration};
use tokio::{io::AsyncReadExt, net::unix::pipe};
use tokio_util::sync::CancellationToken;
use troupe_core::{
    approval::{Ask, Need},
    policy::SandboxLevel,
    secrets::is_env_file,
    tool::{Access, Call, Output, Tool, ToolError, ToolSpec},
};
use troupe_sandbox::{Exit, Launch, Process};

pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);
/// The kernel's limit for one argument.
const MAX_COMMAND_BYTES: usize = 131_000;
const CHUNK: usize = 64 << 10;

struct Shell(ToolSpec);

#[derive(Deserialize)]
struct Arguments {
    command: String,
    timeout_s: Option<f64>,
    read_only: Option<bool>,
    background: Option<bool>,
    escalate: Option<String>,
    needs: Option<String>,
}

pub fn tools() -> Vec<Arc<DynTool>> {
    let shell = Shell(spec(
        "shell",
        "Run a bash command in the working directory, with no input. In the sandbox there is no network, and only \
         the working directory (not .git) and $TMPDIR can be written.",
        &[
            ("command", "string", ""),
            ("timeout_s?", "number", "Default 600"),
            ("read_only?", "boolean", "It changes no files, so it may run beside others"),
            ("background?", "boolean", "Start it as a job, such as a server"),
            ("escalate?", "string", "Why it needs more than the sandbox; the user is asked"),
            ("needs?", "network|git|full", "With escalate: network to download, git to commit, full as a last resort"),
        ],
    ));
    vec![Arc::new(shell), jobs::tool()]
}

impl Arguments {
    fn level(&self, call: &Call) -> SandboxLevel {
        if self.read_only == Some(true) { SandboxLevel::ReadOnly } else { call.policy.sandbox }
    }

    fn escalation(&self) -> Result<Option<(Need, String)>, ToolError> {
        let given = |text: &Option<String>| text.clone().filter(|text| !text.trim().is_empty());
        match (given(&self.escalate), given(&self.needs).map(|needs| needs.parse())) {
            (None, Some(Ok(need @ (Need::Network | Need::Git | Need::Full)))) if self.escalate.is_none() => {
                Ok(Some((need, "no reason was given".into())))
            }
            (None, _) => Ok(None),
            (Some(reason), None) => Ok(Some((Need::Network, reason))),
            (Some(reason), Some(Ok(need @ (Need::Network | Need::Git | Need::Full)))) => Ok(Some((need, reason))),
            _ => fail("`needs` must be network, git or full"),
        }
    }
}

#[async_trait]
impl Tool<Site> for Shell {
    fn spec(&self) -> &ToolSpec {
        &self.0
    }

    fn keywords(&self) -> &str {
        "execute terminal build test 运行 执行 命令 终端 测试"
    }

    fn access(&self, call: &Call, _: &Site) -> Access {
        let reads = |arguments: Arguments| {
            arguments.read_only == Some(true)
                && arguments.background != Some(true)
                && matches!(arguments.escalation(), Ok(None))
        };
        if call.arguments().is_ok_and(reads) { Access::Read } else { Access::Write }
    }

    fn is_command(&self) -> bool {
        true
    }

    async fn review(&self, call: &Call, site: &Arc<Site>) -> Result<Vec<Ask>, ToolError> {
        let arguments: Arguments = call.arguments()?;
        let (level, escalation, command) = (arguments.level(call), arguments.escalation()?, arguments.command);
        if command.len() > MAX_COMMAND_BYTES || command.contains('\0') {
            return fail("a command may be 131,000 bytes at most, with no NUL; write a script to a file and run that");
        }
        refuse_masks(&site.secrets.known(), &command, b"")?;
        let layout = site.sandbox.layout();
        if layout.private && escalation.as_ref().is_some_and(|(need, _)| *need == Need::Git) {
            return fail(
                "A team's task cannot commit: its changes land in the user's files once they pass their check.",
            );
        }
        let escalation = escalation.filter(|(need, _)| !(*need == Need::Network && layout.network));
        if level == SandboxLevel::FullAccess
            || escalation.is_none() && (level == SandboxLevel::ReadOnly || !judge::may_destroy(&command))
        {
            return Ok(Vec::new());
        }
        let private = layout.private;
        site.with_files(move |_, files| {
            let script = parse::parse(&command);
            let ask =
                |(need, reason)| Ask { need, reason, subject: command.clone(), rules: judge::rules(&script, need) };
            Ok(match (judge::destruction(&script, files, private), escalation) {
                // One key grants both. What destroys work is asked about every time.
                (Some(harm), Some((need, reason))) => {
                    vec![Ask { rules: Vec::new(), ..ask((need, format!("{reason}; {harm}"))) }]
                }
                (Some(harm), None) if harm.starts_with("`git") && !harm.starts_with("`git clean") => {
                    vec![Ask { rules: Vec::new(), ..ask((Need::Git, harm)) }]
                }
                (harm, escalation) => {
                    harm.map(|harm| (Need::Destroy, harm)).into_iter().chain(escalation).map(ask).collect()
                }
            })
        })
        .await
    }

    async fn run(&self, call: &Call, site: &Arc<Site>) -> Result<Output, ToolError> {
        let arguments: Arguments = call.arguments()?;
        let granted = call.granted.filter(|need| *need != Need::Destroy);
        let profile = site.sandbox.layout().profile(arguments.level(call), granted);
        let launch = Launch { alone: granted.is_some(), ..Launch::shell(&arguments.command, profile) };
        if arguments.background == Some(true) {
            return jobs::start(site, launch, arguments.command).await;
        }
        let timeout = arguments
            .timeout_s
            .filter(|seconds| *seconds > 0.0)
            .map(|seconds| Duration::from_secs_f64(seconds.min(1e7)));
        let ran = run_command(
            site,
            launch,
            timeout.unwrap_or(DEFAULT_TIMEOUT),
            &call.cancel,
            call.policy.max_tool_result_bytes.min(call.page_bytes),
        )
        .await?;
        Ok(Output {
            text: ran.text,
            is_error: ran.cut_short,
            paged: true,
            full_bytes: ran.full_bytes,
            ..Output::default()
        })
    }
}

/// A finished command.
pub struct Ran {
    /// Its output, masked and trimmed, and how it ended unless that was with 0.
    pub text: String,
    pub succeeded: bool,
    /// It timed out, was cancelled, or touched what it must not.
    pub cut_short: bool,
    full_bytes: Option<u64>,
}

pub(crate) fn describe(exit: &Exit) -> String {
    match exit {
        Exit::Code(code) => format!("exit code {code}"),
        Exit::Signal(signal) => format!("ended by signal {signal}"),
        Exit::NotStarted(cause) => format!("could not start: {cause}"),
    }
}

/// Hands on output until the command itself ends. What it left running may keep the pipe for ever.
async fn pump(
    process: &mut Process,
    mut output: pipe::Receiver,
    stop: impl Future<Output = ()>,
    mut take: impl FnMut(&[u8]),
) -> (Exit, bool) {
    let (mut stop, mut buffer, mut open, mut stopped) = (std::pin::pin!(stop), vec![0; CHUNK], true, false);
    let exit = loop {
        tokio::select! {
            read = output.read(&mut buffer), if open => match read {
                Ok(bytes @ 1..) => take(&buffer[..bytes]),
                _ => open = false,
            },
            exit = process.wait() => break exit,
            () = &mut stop, if !stopped => {
                stopped = true;
                process.terminate().await;
            }
        }
    };
    // All that the command wrote is in the pipe by now. Asking the kernel, not the reactor, is sure to find it.
    if let Ok(mut rest) = output.into_nonblocking_fd().map(std::fs::File::from) {
        for _ in 0..32 {
            match std::io::Read::read(&mut rest, &mut buffer) {
                Ok(0) => return (exit, stopped),
                Ok(bytes) => take(&buffer[..bytes]),
                Err(_) => break,
            }
        }
        if let Ok(mut survivors) = pipe::Receiver::from_file_unchecked(rest) {
            tokio::spawn(async move { tokio::io::copy(&mut survivors, &mut tokio::io::sink()).await });
        }
    }
    (exit, stopped)
}

/// Runs a command to its end: the `shell` tool's, or a task's check.
pub async fn run_command(
    site: &Arc<Site>,
    launch: Launch,
    timeout: Duration,
    cancel: &CancellationToken,
    bytes: usize,
) -> Result<Ran, ToolError> {
    let command = launch.argv.last().map(|command| command.to_string_lossy().into_owned()).unwrap_or_default();
    let (mut process, output) = site.sandbox.spawn(launch).await?;
    let mut capture = Capture::new(site.spill_folder());
    let stop = async { _ = tokio::time::timeout(timeout, cancel.cancelled()).await };
    let (exit, stopped) = pump(&mut process, output, stop, |bytes| capture.push(bytes)).await;
    let audit = site.sandbox.release(process).await;
    let mut notes: Vec<String> = Vec::new();
    if stopped {
        notes.push(if cancel.is_cancelled() {
            "interrupted by the user".into()
        } else {
            format!("timed out after {} s", timeout.as_secs_f64())
        });
    }
    notes.extend((exit != Exit::Code(0)).then(|| describe(&exit)));
    audit.notices().for_each(|notice| site.host.log(notice));
    let breach = audit.breach;
    let cut_short = stopped || breach.is_some() || matches!(exit, Exit::NotStarted(_));
    notes.extend(breach);
    site.with_files(move |site, files| {
        let words = command.split(|c: char| c.is_whitespace() || "<>|;&()'\"=".contains(c));
        let named = words
            .filter(|word| word.rsplit('/').next().is_some_and(is_env_file))
            .filter_map(|word| files.locate(word, false).ok());
        named.for_each(|place| site.secrets.notice(&files.reach(&place.path)));
        let notes = if notes.is_empty() { String::new() } else { format!("[{}]", notes.join("; ")) };
        let (mut text, full_bytes) = capture.finish(&site.secrets.current(), bytes.saturating_sub(notes.len() + 1));
        if !notes.is_empty() && !text.is_empty() && !text.ends_with('\n') {
            text.push('\n');
        }
        Ok(Ran { text: text + &notes, succeeded: exit == Exit::Code(0) && !cut_short, cut_short, full_bytes })
    })
    .await
}

async fn finish_capture(site: &Arc<Site>, capture: Capture, bytes: usize) -> Result<String, ToolError> {
    let site = site.clone();
    blocking(move || Ok(capture.finish(&site.secrets.current(), bytes).0)).await
}
