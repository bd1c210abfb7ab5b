//! Runs the command that a turn must get to pass.

use super::context::Turn;
use crate::{error::RunError, run::Run};
use std::{
    sync::Arc,
    time::{Duration, Instant},
};
use troupe_core::{
    event::{Change, Check, Record, Tree},
    model::ToolStyle,
};
use troupe_sandbox::Launch;
use troupe_task::{OrTrace, blocking};
use troupe_tools::{ToolError, ToolSession, run_command, text_style};
use troupe_workspace::{Protection, WorkspaceError};

/// One run of the command.
struct Command<'a> {
    turn: &'a Turn,
    line: &'a str,
    timeout: Duration,
    bytes: usize,
}

/// Runs the command. It is the person's own, so it asks for nothing and has the turn's sandbox.
pub(crate) async fn check(
    turn: Arc<Turn>,
    command: String,
    timeout: Duration,
    page_bytes: usize,
    style: ToolStyle,
) -> Check {
    let to_run = Command {
        turn: &turn,
        line: &command,
        timeout,
        bytes: turn.policy.max_tool_result_bytes.min(page_bytes),
    };
    let began = Instant::now();
    let (mut passed, mut output) = to_run.run(&turn.tool_session).await;
    let duration = began.elapsed();
    if style == ToolStyle::Text {
        output = text_style::condense(&output, &turn.run.cwd);
    }
    if passed {
        let failure = to_run.failure_with_tests_put_back().await;
        if let Some(failure) = failure
            .unwrap_or_else(|error| Some(format!("The changed tests cannot be put back: {error}")))
        {
            passed = false;
            output = failure;
        }
    }
    Check {
        command,
        passed,
        timed_out: duration >= timeout,
        output,
        duration_ms: began.elapsed().as_millis() as u64,
    }
}

impl Command<'_> {
    /// Whether it passed, and what it printed.
    async fn run(&self, session: &Arc<ToolSession>) -> (bool, String) {
        let rights = session
            .sandbox
            .layout()
            .rights(self.turn.policy.sandbox, None);
        let launch = Launch::shell(self.line, rights);
        let ran = run_command(session, launch, self.timeout, &self.turn.cancel, self.bytes).await;
        ran.map_or_else(
            |error: ToolError| (false, error.to_string()),
            |ran| (ran.succeeded, ran.text),
        )
    }

    /// If the turn has changed protected files, runs the command in a copy that has them as they were.
    async fn failure_with_tests_put_back(&self) -> Result<Option<String>, RunError> {
        let run = self.turn.run.clone();
        let records = run.log.read(&self.turn.spec.id, 0).await?;
        let until = self.turn.policy.until.as_ref();
        let may_change = until
            .map(|until| until.may_change.clone())
            .unwrap_or_default();
        let Some(tree) = blocking(move || guarded_tree(&run, &records, &may_change)).await?? else {
            return Ok(None);
        };
        let paths: Vec<String> = tree
            .changes
            .iter()
            .take(20)
            .map(|change| change.path.to_string())
            .collect();
        let run = &self.turn.run;
        let copies = run.copies();
        let copy = copies.for_check(run.check_layout(), tree).await?;
        let session =
            ToolSession::detached(run.id.root(), copy.sandbox().clone(), run.secrets.clone());
        let (passed, output) = self.run(&session).await;
        copy.release().await;
        copies
            .keep_only(Vec::new())
            .await
            .or_trace("removing a copy");
        if passed {
            return Ok(None);
        }
        Ok(Some(format!(
            "{output}\nThat is with the files that it trusts put back as they were ({}). Make it pass with those. If \
             they are really wrong, call `give_up` and say why; the user can allow the change with --may-change.",
            paths.join(", ")
        )))
    }
}

/// The files as they are, but with the protected ones that the open turn has changed put back. It blocks.
fn guarded_tree(
    run: &Run,
    records: &[Record],
    may_change: &[String],
) -> Result<Option<Tree>, WorkspaceError> {
    let environment = run.environment();
    let workspace = &environment.workspace;
    let mut history = run.history(records);
    let Some(open) = history.unmeasured.take() else {
        return Ok(None);
    };
    history.add(&workspace.measure(&open, || workspace.snapshot(&run.id)));
    let Some(changes) = history
        .changes(Some(open.turn))
        .or_trace("finding what a turn changed")
    else {
        return Ok(None);
    };
    let protection = Protection::new(environment.config.settings.protect.as_deref())?;
    let breaches = workspace.breaches(&protection, &changes.files, may_change)?;
    if breaches.is_empty() {
        return Ok(None);
    }
    Ok(Some(Tree {
        snapshot: workspace.snapshot(&run.id)?,
        changes: breaches.into_iter().rev().map(Change::reversed).collect(),
    }))
}
