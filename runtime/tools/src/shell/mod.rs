//! `shell`: one command in the sandbox.

mod command;
mod hint;
mod jobs;
mod judge;
mod parse;

pub use command::{Ran, run_command};
pub use jobs::Jobs;

use crate::{DynTool, Site, fail, site::refuse_masks, spec, text_style};
use async_trait::async_trait;
use serde::Deserialize;
use std::{sync::Arc, time::Duration};
use troupe_core::{
    approval::{Ask, Need},
    model::ToolStyle,
    policy::{Approval, SandboxLevel},
    tool::{Access, Call, Output, Tool, ToolError, ToolSpec},
};
use troupe_sandbox::Launch;

pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);
/// The kernel's limit for one argument.
const MAX_COMMAND_BYTES: usize = 131_000;

struct Shell(ToolSpec);

#[derive(Deserialize)]
struct Arguments {
    command: String,
    cwd: Option<String>,
    timeout_s: Option<f64>,
    read_only: Option<bool>,
    background: Option<bool>,
    escalate: Option<String>,
    needs: Option<String>,
}

pub fn tools() -> Vec<Arc<DynTool>> {
    let shell = Shell(spec(
        "shell",
        "Run a bash command, with no input. Each starts afresh: cd and export do not last. The sandbox has no \
         network, and only the working directory (not .git) and $TMPDIR can be written.",
        &[
            ("command", "string", ""),
            ("cwd?", "string", ""),
            ("timeout_s?", "number", "Default 600"),
            (
                "read_only?",
                "boolean",
                "It changes no files, so it may run beside others",
            ),
            (
                "background?",
                "boolean",
                "Start it as a job, such as a server",
            ),
            (
                "escalate?",
                "string",
                "Why it needs more than the sandbox; the user is asked",
            ),
            (
                "needs?",
                "network|git|full",
                "With escalate: network to download, git to commit, full as a last resort",
            ),
        ],
    ));
    vec![Arc::new(shell), jobs::tool()]
}

impl Arguments {
    /// With `cwd` made a part of the command, so that it is judged and shown along with it.
    fn of(call: &Call) -> Result<Self, ToolError> {
        let mut arguments: Self = call.arguments()?;
        let cwd = arguments
            .cwd
            .take()
            .filter(|cwd| !["", ".", "./"].contains(&cwd.trim()));
        if let Some(cwd) = cwd {
            let (start, rest) = match cwd.strip_prefix("~/") {
                Some(rest) => ("~/", rest),
                None if cwd.starts_with('-') => ("./", &*cwd),
                None => ("", &*cwd),
            };
            let folder = shlex::try_quote(rest)?;
            arguments.command = format!("cd {start}{folder} || exit\n{}", arguments.command);
        }
        Ok(arguments)
    }
    fn level(&self, call: &Call) -> SandboxLevel {
        if self.read_only == Some(true) {
            SandboxLevel::ReadOnly
        } else {
            call.policy.sandbox
        }
    }

    fn escalation(&self) -> Result<Option<(Need, String)>, ToolError> {
        let given = |text: &Option<String>| text.clone().filter(|text| !text.trim().is_empty());
        match (
            given(&self.escalate),
            given(&self.needs).map(|needs| needs.parse()),
        ) {
            (None, Some(Ok(need @ (Need::Network | Need::Git | Need::Full))))
                if self.escalate.is_none() =>
            {
                Ok(Some((need, "no reason was given".into())))
            }
            (None, _) => Ok(None),
            (Some(reason), None) => Ok(Some((Need::Network, reason))),
            (Some(reason), Some(Ok(need @ (Need::Network | Need::Git | Need::Full)))) => {
                Ok(Some((need, reason)))
            }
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
        if call.arguments().is_ok_and(reads) {
            Access::Read
        } else {
            Access::Write
        }
    }

    fn is_command(&self) -> bool {
        true
    }

    async fn review(&self, call: &Call, site: &Arc<Site>) -> Result<Vec<Ask>, ToolError> {
        let arguments = Arguments::of(call)?;
        let (level, escalation, command) = (
            arguments.level(call),
            arguments.escalation()?,
            arguments.command,
        );
        if command.len() > MAX_COMMAND_BYTES || command.contains('\0') {
            return fail(
                "a command may be 131,000 bytes at most, with no NUL; write a script to a file and run that",
            );
        }
        refuse_masks(&site.secrets.known(), &command, b"")?;
        let layout = site.sandbox.layout();
        if layout.private
            && escalation
                .as_ref()
                .is_some_and(|(need, _)| *need == Need::Git)
        {
            return fail(
                "A team's task cannot commit: its changes land in the user's files once they pass their check.",
            );
        }
        let escalation = escalation.filter(|(need, _)| !(*need == Need::Network && layout.network));
        if level == SandboxLevel::FullAccess
            || escalation.is_none()
                && (level == SandboxLevel::ReadOnly || !judge::may_destroy(&command))
        {
            return Ok(Vec::new());
        }
        let private = layout.private;
        site.with_files(move |_, files| {
            let script = parse::parse(&command);
            let ask = |(need, reason)| Ask {
                need,
                reason,
                subject: command.clone(),
                rules: judge::rules(&script, need),
            };
            Ok(
                match (judge::destruction(&script, files, private), escalation) {
                    // One key grants both. What destroys work is asked about every time.
                    (Some((_, harm)), Some((need, reason))) => {
                        vec![Ask {
                            rules: Vec::new(),
                            ..ask((need, format!("{reason}; {harm}")))
                        }]
                    }
                    (Some(harm @ (Need::Git, _)), None) => vec![Ask {
                        rules: Vec::new(),
                        ..ask(harm)
                    }],
                    (harm, escalation) => harm.into_iter().chain(escalation).map(ask).collect(),
                },
            )
        })
        .await
    }

    async fn run(&self, call: &Call, site: &Arc<Site>) -> Result<Output, ToolError> {
        let arguments = Arguments::of(call)?;
        let granted = call.granted.filter(|need| *need != Need::Destroy);
        let profile = site
            .sandbox
            .layout()
            .profile(arguments.level(call), granted);
        let launch = Launch {
            alone: granted.is_some(),
            ..Launch::shell(&arguments.command, profile.clone())
        };
        if arguments.background == Some(true) {
            return jobs::start(site, launch, arguments.command).await;
        }
        let timeout = arguments
            .timeout_s
            .filter(|seconds| *seconds > 0.0)
            .map(|seconds| Duration::from_secs_f64(seconds.min(1e7)));
        let mut ran = run_command(
            site,
            launch,
            timeout.unwrap_or(DEFAULT_TIMEOUT),
            &call.cancel,
            call.policy.max_tool_result_bytes.min(call.page_bytes),
        )
        .await?;
        let read_only = arguments.level(call) < call.policy.sandbox;
        let may_ask = call.policy.approval == Approval::Ask;
        if !ran.succeeded && call.style == ToolStyle::Text {
            ran.text = text_style::condense(&ran.text, &site.sandbox.layout().workspace);
        } else if !ran.succeeded
            && let Some(hint) = hint::hint(&ran.text, &profile, read_only, may_ask)
        {
            ran.text += &format!("\n[{hint}]");
        }
        Ok(Output {
            text: ran.text,
            exit_code: ran.exit_code,
            is_error: ran.cut_short,
            paged: true,
            full_bytes: ran.full_bytes,
            ..Output::default()
        })
    }
}
