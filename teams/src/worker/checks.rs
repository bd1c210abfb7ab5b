//! Runs `setup` and checks, each check in a copy and a sandbox of its own.

use super::{Coordinator, WorkerContext};
use crate::{
    TeamError,
    queue::{CheckResult, Failure, FailureKind},
};
use std::sync::Arc;
use tokio_util::sync::CancellationToken;
use troupe_actors::NetworkGrant;
use troupe_core::{
    approval::Need,
    event::{Role, Tree},
    policy::Approval,
    text::head_and_tail,
};
use troupe_sandbox::{HostGate, Launch, Sandbox};
use troupe_tools::{CommandOutput, ToolSession, run_command};
use troupe_workspace::CheckCopy;

/// What a model is told of a command, and what is kept of a check that passed.
const OUTPUT_BYTES: usize = 8192;
/// What is kept of one that failed.
const WHOLE_OUTPUT_BYTES: usize = 1_000_000;
/// A check that fails with less room than this, and says that there is none, is not the work's fault.
const FULL_DISK_BYTES: u64 = 50_000_000;

/// Any other module that `python -m` lacks may be one that the tasks are to write.
const PYTHON_TOOLS: [&str; 12] = [
    "pytest", "nose2", "tox", "nox", "coverage", "mypy", "pyright", "ruff", "flake8", "pylint",
    "black", "build",
];

/// Runs the team's own commands in one sandbox.
pub(crate) struct Commands<'a> {
    pub context: &'a WorkerContext,
    pub coordinator: &'a Arc<dyn Coordinator>,
    pub sandbox: Arc<Sandbox>,
    pub cancel: &'a CancellationToken,
}

impl Commands<'_> {
    /// Runs the team's `setup`, and says how it failed if it did.
    pub async fn set_up(&self, setup: &str) -> Result<Option<String>, TeamError> {
        let hosts = self.network_grant().await;
        let has_network = hosts.is_some();
        let ran = self.run(setup, hosts).await?;
        if ran.succeeded {
            return Ok(None);
        }
        let offline = !has_network && !self.sandbox.layout().network;
        let remark = if offline { " (it had no network)" } else { "" };
        Ok(Some(format!(
            "The setup `{setup}` failed{remark}:\n{}",
            head_and_tail(&ran.text, OUTPUT_BYTES)
        )))
    }

    async fn run(
        &self,
        command: &str,
        hosts: Option<Arc<dyn HostGate>>,
    ) -> Result<CommandOutput, TeamError> {
        let granted = hosts.as_ref().map(|_| Need::Network);
        let run = &self.context.run;
        let level = self.context.command_level();
        let rights = self.sandbox.layout().rights(level, granted);
        let launch = Launch {
            alone: true,
            hosts,
            ..Launch::shell(command, rights)
        };
        let session =
            ToolSession::detached(run.id.root(), self.sandbox.clone(), run.secrets.clone());
        let timeout = self.context.check_timeout();
        let ran = run_command(&session, launch, timeout, self.cancel, WHOLE_OUTPUT_BYTES).await;
        let ran = ran.map_err(TeamError::Command)?;
        if self.cancel.is_cancelled() {
            return Err(TeamError::Interrupted);
        }
        if !ran.succeeded
            && ran.text.contains("No space left on device")
            && is_nearly_full(&run.folder)
        {
            return Err(TeamError::DiskFull(run.folder.clone()));
        }
        Ok(ran)
    }

    async fn network_grant(&self) -> Option<Arc<dyn HostGate>> {
        let WorkerContext { run, is_remote, .. } = self.context;
        let policy = self.context.policy(&Role::default(), None).ok()?;
        // The coordinator's person cannot grant what this machine's owner does not let anyone ask for.
        if self.sandbox.layout().network || *is_remote && policy.approval == Approval::Never {
            return None;
        }
        let granted = self
            .cancel
            .run_until_cancelled(self.coordinator.setup_grant());
        let coordinator = self.coordinator.clone();
        Some(Arc::new(NetworkGrant {
            run: run.clone(),
            session: run.id.root(),
            tool: "setup".into(),
            granted: granted.await??,
            log: Box::new(move |event| coordinator.log(event)),
        }))
    }
}

fn is_nearly_full(folder: &std::path::Path) -> bool {
    rustix::fs::statvfs(folder)
        .is_ok_and(|disk| disk.f_bavail.saturating_mul(disk.f_frsize) < FULL_DISK_BYTES)
}

/// Fails only for a fault of this machine's. One that is cancelled gives what it has found so far.
pub async fn check(
    context: &WorkerContext,
    coordinator: Arc<dyn Coordinator>,
    tree: Tree,
    checks: Vec<String>,
    cancel: CancellationToken,
) -> Result<CheckResult, TeamError> {
    let layout = context.run.check_layout();
    let copy = context.copies.for_check(layout, tree).await?;
    let commands = Commands {
        context,
        coordinator: &coordinator,
        sandbox: copy.sandbox().clone(),
        cancel: &cancel,
    };
    let mut result = CheckResult::default();
    let ran = run_all(&commands, &copy, checks, &mut result).await;
    copy.release().await;
    match ran {
        Ok(()) | Err(TeamError::Interrupted) => Ok(result),
        Err(error) => Err(error),
    }
}

async fn run_all(
    commands: &Commands<'_>,
    copy: &CheckCopy,
    checks: Vec<String>,
    result: &mut CheckResult,
) -> Result<(), TeamError> {
    let mut setup_failure = None;
    if let Some(setup) = &commands.context.team.setup {
        let (failure, installs) = copy.set_up(commands.set_up(setup)).await?;
        setup_failure = failure?;
        result.installs = installs;
    }
    let of_setup = copy.temporary_files().await?;
    for (place, command) in checks.into_iter().enumerate() {
        if place > 0 {
            copy.clear_up(of_setup.clone()).await?;
        }
        let (kind, output) = match setup_failure.clone() {
            Some(output) if !commands.context.team.setup_is_guess => {
                result.outputs.push(output.clone());
                (FailureKind::Setup, output)
            }
            setup_failure => {
                copy.touch_work().await?;
                let ran = commands.run(&command, None).await?;
                let mut output = head_and_tail(&ran.text, OUTPUT_BYTES).into_owned();
                if ran.succeeded {
                    result.outputs.push(output);
                    result.passed.push(command);
                    continue;
                }
                let kind = kind_of(&command, ran.exit_code, &ran.text);
                result.outputs.push(ran.text);
                if kind == FailureKind::TimedOut {
                    output += "\n(`check_timeout_s` sets how long a check may take.)";
                }
                if let Some(failure) = setup_failure {
                    output += &format!("\n\n{failure}");
                }
                (kind, output)
            }
        };
        result.failure = Some(Failure {
            command,
            kind,
            output,
            put_back: Vec::new(),
        });
        break;
    }
    Ok(())
}

/// Tells a check that never started from one that ran and failed, by the shell's exit codes and Python's words.
fn kind_of(command: &str, exit_code: Option<i32>, output: &str) -> FailureKind {
    let missing_module = output
        .lines()
        .find_map(|line| line.split_once(": No module named "));
    let missing_module = missing_module
        .filter(|(program, _)| program.contains("python"))
        .map(|(_, module)| module.trim())
        .filter(|module| command.contains(&format!("-m {module}")));
    match exit_code {
        None => FailureKind::TimedOut,
        Some(127) if output.contains("No such file") => FailureKind::NoFile,
        Some(127) => FailureKind::NoProgram,
        Some(126) => FailureKind::NotExecutable,
        Some(_) => match missing_module {
            Some(module) if PYTHON_TOOLS.contains(&module) => FailureKind::NoProgram,
            Some(_) => FailureKind::NoFile,
            None => FailureKind::Failed,
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_check_that_never_started_is_told_from_one_that_failed() {
        use FailureKind::{Failed, NoFile, NoProgram, NotExecutable, TimedOut};
        for (command, code, output, kind) in [
            (
                "pytest",
                Some(127),
                "bash: pytest: command not found",
                NoProgram,
            ),
            ("npm test", Some(127), "sh: 1: jest: not found", NoProgram),
            (
                "./t.sh",
                Some(127),
                "bash: ./t.sh: No such file or directory",
                NoFile,
            ),
            (
                "./t.sh",
                Some(126),
                "bash: ./t.sh: Permission denied",
                NotExecutable,
            ),
            (
                "python3 -m calc",
                Some(1),
                "/usr/bin/python3: No module named calc",
                NoFile,
            ),
            (
                "python3 -m pytest",
                Some(1),
                "/usr/bin/python3: No module named pytest",
                NoProgram,
            ),
            (
                "python3 -m pytest",
                Some(2),
                "E   ModuleNotFoundError: No module named 'yaml'",
                Failed,
            ),
            ("false", Some(1), "", Failed),
            ("sleep 9999", None, "", TimedOut),
        ] {
            assert_eq!(kind_of(command, code, output), kind, "{output}");
        }
    }
}
