//! Runs the command that a turn must get to pass.

use super::context::Turn;
use std::{
    sync::Arc,
    time::{Duration, Instant},
};
use troupe_core::{event::Check, model::ToolStyle};
use troupe_sandbox::Launch;
use troupe_tools::{run_command, text_style};

/// Runs the command once. It is the person's own, so it asks for nothing and has the turn's sandbox.
pub(crate) async fn check(
    turn: Arc<Turn>,
    command: String,
    timeout: Duration,
    page_bytes: usize,
    style: ToolStyle,
) -> Check {
    let session = &turn.tool_session;
    let layout = session.sandbox.layout();
    let launch = Launch::shell(&command, layout.rights(turn.policy.sandbox, None));
    let bytes = turn.policy.max_tool_result_bytes.min(page_bytes);
    let began = Instant::now();
    let ran = run_command(session, launch, timeout, &turn.cancel, bytes).await;
    let passed = ran.as_ref().is_ok_and(|ran| ran.succeeded);
    let mut output = match ran {
        Ok(ran) => ran.text,
        Err(error) => error.to_string(),
    };
    if style == ToolStyle::Text {
        output = text_style::condense(&output, &layout.workspace);
    }
    Check {
        command,
        passed,
        timed_out: began.elapsed() >= timeout,
        output,
        duration_ms: began.elapsed().as_millis() as u64,
    }
}
