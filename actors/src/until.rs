//! Runs the command that a turn must get to pass.

use crate::crew::Turn;
use std::{
    sync::Arc,
    time::{Duration, Instant},
};
use troupe_core::{event::Check, model::ToolStyle};
use troupe_sandbox::Launch;
use troupe_tools::{run_command, text_style};

/// It is the person's own command, so it asks for nothing and runs with the turn's sandbox.
pub(crate) async fn check(
    turn: Arc<Turn>,
    command: String,
    timeout: Duration,
    page_bytes: usize,
    style: ToolStyle,
) -> Check {
    let site = &turn.site;
    let launch = Launch::shell(
        &command,
        site.sandbox.layout().profile(turn.policy.sandbox, None),
    );
    let bytes = turn.policy.max_tool_result_bytes.min(page_bytes);
    let began = Instant::now();
    let ran = run_command(site, launch, timeout, &turn.cancel, bytes).await;
    let passed = ran.as_ref().is_ok_and(|ran| ran.succeeded);
    let mut output = ran.map_or_else(|error| error.0, |ran| ran.text);
    if style == ToolStyle::Text {
        output = text_style::condense(&output, &site.sandbox.layout().workspace);
    }
    Check {
        command,
        passed,
        timed_out: began.elapsed() >= timeout,
        output,
        duration_ms: began.elapsed().as_millis() as u64,
    }
}
