//! `shell`: one command in the sandbox.

mod command;
mod hint;
mod jobs;
mod judge;
mod parse;
mod private;

pub use command::{CommandOutput, run_command};
pub use jobs::Jobs;
pub(crate) use private::chosen_paths;

use crate::{
    Call, Output, Tool, ToolContext, ToolError, context::refuse_masks, refuse, text_style,
    tool::requested_timeout,
};
use async_trait::async_trait;
use private::{linked_packages, private_paths};
use schemars::JsonSchema;
use serde::Deserialize;
use std::{sync::Arc, time::Duration};
use tokio_util::sync::CancellationToken;
use troupe_core::{
    approval::{Ask, Need},
    model::ToolStyle,
    policy::{Approval, SandboxLevel},
    tool::{Access, ToolKind, ToolSpec, ToolTraits, names::SHELL},
};
use troupe_sandbox::{Exit, Files, Launch};

/// How long a command may run, unless its call says otherwise.
pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);
/// The kernel's limit for one argument.
const MAX_COMMAND_BYTES: usize = 131_000;

struct Shell(ToolSpec);

#[derive(Deserialize, JsonSchema)]
struct Arguments {
    command: String,
    cwd: Option<String>,
    /// Default 600
    timeout_s: Option<f64>,
    /// It changes no files, so it may run beside others
    read_only: Option<bool>,
    /// Start it as a job, such as a server
    background: Option<bool>,
    /// Why it needs more than the sandbox; the user is asked
    escalate: Option<String>,
    /// With escalate: network to download, git to commit, read for the user's files that it names, secrets for .env values, full as a last resort
    #[schemars(extend("enum" = ["network", "git", "read", "secrets", "full"]))]
    needs: Option<String>,
}

pub fn tools() -> Vec<Arc<dyn Tool>> {
    let shell = Shell(ToolSpec::new::<Arguments>(
        SHELL,
        "Run a bash command, with no input. Each starts afresh: cd and export do not last. The sandbox has no \
         network, and only the working directory (not .git) and $TMPDIR can be written.",
    ));
    vec![Arc::new(shell), jobs::tool()]
}

impl Arguments {
    /// A call's arguments, with `cwd` made a part of the command, so that it is judged and shown
    /// along with it.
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

    fn timeout(&self) -> Duration {
        requested_timeout(self.timeout_s).unwrap_or(DEFAULT_TIMEOUT)
    }

    /// What the call asks for beyond the sandbox, and why.
    fn escalation(&self) -> Result<Option<(Need, String)>, ToolError> {
        let needs = non_blank(self.needs.as_deref());
        if self.escalate.is_none() {
            let need = needs.and_then(grantable);
            return Ok(need.map(|need| (need, "no reason was given".into())));
        }
        let Some(reason) = non_blank(self.escalate.as_deref()) else {
            return Ok(None);
        };
        match needs.map_or(Some(Need::Network), grantable) {
            Some(need) => Ok(Some((need, reason.to_owned()))),
            None => refuse("`needs` must be network, git, read, secrets or full"),
        }
    }
}

fn non_blank(text: Option<&str>) -> Option<&str> {
    text.filter(|text| !text.trim().is_empty())
}

/// The need of this name, if a command may ask for it.
fn grantable(name: &str) -> Option<Need> {
    let need: Need = name.parse().ok()?;
    (!matches!(need, Need::Write | Need::Destroy | Need::Save)).then_some(need)
}

/// What a person must allow for a command that asks to read their files.
fn approvals_to_read(
    command: String,
    reason: &str,
    files: &Files,
    private: bool,
) -> Result<Vec<Ask>, ToolError> {
    let paths = private_paths(&command, files);
    if paths.is_empty() {
        return refuse(
            "`read` opens the user's files and folders that the command names, and it names none that is closed",
        );
    }
    let names: Vec<String> = paths
        .iter()
        .map(|path| path.display().to_string())
        .collect();
    let mut asks = vec![Ask::to_read(
        &paths,
        format!("{reason}; it reads {}", names.join(", ")),
        command.clone(),
    )];
    asks.extend(approval_for(command, None, files, private));
    Ok(asks)
}

/// What a person must allow: the command's escalation, the work that it would destroy, or both.
fn approval_for(
    command: String,
    escalation: Option<(Need, String)>,
    files: &Files,
    private: bool,
) -> Option<Ask> {
    let script = parse::parse(&command);
    let destruction = judge::destruction(&script, files, private);
    let (need, reason, rules) = match (destruction, escalation) {
        // One key grants both. What destroys work is asked about every time.
        (Some((_, harm)), Some((need, reason))) => (need, format!("{reason}; {harm}"), Vec::new()),
        (Some((Need::Git, harm)), None) => (Need::Git, harm, Vec::new()),
        (Some((need, reason)), None) | (None, Some((need, reason))) => {
            (need, reason, judge::rules(&script, need))
        }
        (None, None) => return None,
    };
    Some(Ask {
        need,
        reason,
        subject: command,
        rules,
    })
}

#[async_trait]
impl Tool for Shell {
    fn spec(&self) -> &ToolSpec {
        &self.0
    }

    fn traits(&self) -> ToolTraits {
        ToolTraits::new(
            ToolKind::Command,
            "execute terminal build test 运行 执行 命令 终端 测试",
        )
    }

    fn access(&self, call: &Call, _: &ToolContext) -> Access {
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

    async fn review(&self, call: &Call, context: &Arc<ToolContext>) -> Result<Vec<Ask>, ToolError> {
        let arguments = Arguments::of(call)?;
        let level = arguments.level(call);
        let mut escalation = arguments.escalation()?;
        let command = arguments.command;
        if command.len() > MAX_COMMAND_BYTES || command.contains('\0') {
            return refuse(
                "a command may be 131,000 bytes at most, with no NUL; write a script to a file and run that",
            );
        }
        refuse_masks(&context.secrets().known(), &command, b"")?;
        let layout = context.sandbox().layout();
        if layout.private && matches!(escalation, Some((Need::Git, _))) {
            return refuse(
                "A team's task cannot commit: its changes land in the user's files once they pass their check.",
            );
        }
        if layout.network && matches!(escalation, Some((Need::Network, _))) {
            escalation = None;
        }
        if layout.shows_secrets && matches!(escalation, Some((Need::Secrets, _))) {
            escalation = None;
        }
        if level == SandboxLevel::FullAccess {
            return Ok(Vec::new());
        }
        if escalation.is_none()
            && (level == SandboxLevel::ReadOnly || !judge::may_destroy(&command))
        {
            return Ok(Vec::new());
        }
        let private = layout.private;
        context
            .with_files(move |_, files| {
                if let Some((Need::Read, reason)) = &escalation {
                    return approvals_to_read(command, reason, files, private);
                }
                let ask = approval_for(command, escalation, files, private);
                Ok(Vec::from_iter(ask))
            })
            .await
    }

    async fn run(&self, call: &Call, context: &Arc<ToolContext>) -> Result<Output, ToolError> {
        let arguments = Arguments::of(call)?;
        let granted = call.granted.filter(|need| *need != Need::Destroy);
        let mut rights = context
            .sandbox()
            .layout()
            .rights(arguments.level(call), granted);
        rights.readable.clone_from(&call.opened);
        let launch = Launch {
            alone: granted.is_some() || !call.opened.is_empty(),
            hosts: call.hosts.clone(),
            ..Launch::shell(&arguments.command, rights.clone())
        };
        if arguments.background == Some(true) {
            // A script's jobs end with it.
            let kill = if call.is_inner() {
                call.cancel.child_token()
            } else {
                CancellationToken::new()
            };
            return jobs::start(&context.session, launch, arguments.command, kill).await;
        }
        let mut output = run_command(
            &context.session,
            launch,
            arguments.timeout(),
            &call.cancel,
            call.result_bytes(),
        )
        .await?;
        let read_only = arguments.level(call) < call.policy.sandbox;
        let may_ask = call.policy.approval == Approval::Ask;
        let mut remarks = Vec::new();
        if call.is_inner()
            && let Some(code) = output.exit_code
            && !output.notes.is_empty()
            && let Some(bare) = output
                .text
                .strip_suffix(&format!("[{}]", output.notes.join("; ")))
        {
            output.text.truncate(bare.len());
            remarks = std::mem::take(&mut output.notes);
            remarks.retain(|note| *note != Exit::Code(code).to_string());
        }
        if !output.succeeded && call.style == ToolStyle::Text {
            output.text = text_style::condense(&output.text, &context.sandbox().layout().workspace);
        } else if !output.succeeded {
            let mut hint = hint::hint(&arguments.command, &output, &rights, read_only, may_ask);
            if hint::lacks_package(&output.text, &rights) {
                let linked = context.with_files(|_, files| Ok(linked_packages(files)));
                hint = hint::of_linked(&linked.await?).or(hint);
            }
            if hint::may_be_closed(&output.text, &rights) {
                let command = arguments.command;
                let closed = context.with_files(move |_, files| Ok(private_paths(&command, files)));
                hint = hint::of_private(&closed.await?, may_ask).or(hint);
            }
            if call.is_inner() {
                remarks.extend(hint);
            } else if let Some(hint) = hint {
                output.text += &format!("\n[{hint}]");
            }
        }
        Ok(Output {
            text: output.text,
            remarks,
            exit_code: output.exit_code,
            is_error: output.cut_short,
            paged: true,
            full_bytes: output.full_bytes,
            ..Output::default()
        })
    }
}
