//! Takes one call from the queue to its result.

use super::{
    clearance::{Cleared, clear},
    messages::{CallFinished, MayStart},
};
use crate::turn::{TurnContext, guidance};
use actix::Recipient;
use std::panic::{AssertUnwindSafe, catch_unwind};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;
use tracing::Span;
use troupe_core::{
    event::{CallStart, CallStatus, ToolResult},
    ids::CallId,
    tool::{Access, ToolKind},
};
use troupe_tools::{Call, HookCall, Output, hooks::FilterEvent};

/// A call that has passed the execution gate, and waits for its place.
pub(crate) struct QueuedCall {
    pub call: Call,
    pub access: Access,
    pub context: TurnContext,
    /// Cancelled once the turn's first checkpoint is done.
    pub checkpointed: CancellationToken,
    pub may_start: Recipient<MayStart>,
    pub finished: Recipient<CallFinished>,
    pub span: Span,
}

impl QueuedCall {
    /// Runs the call. `None` when the turn was cancelled first, which has then answered the call itself.
    pub(super) async fn execute(self) -> Option<ToolResult> {
        let start = CallStart {
            call_id: self.call.admitted.id().clone(),
            access: self.access,
        };
        let log_start = async {
            let (stored, answer) = oneshot::channel();
            self.may_start.do_send(MayStart { start, stored });
            // The session itself reports a log that cannot be written.
            answer.await.ok()?.ok()
        };
        let executed = execute(
            self.call,
            self.access,
            &self.context,
            &self.checkpointed,
            log_start,
        );
        Some(executed.await?.with_remarks())
    }
}

/// A call's result, and what was remarked on it.
pub(crate) struct Executed {
    pub result: ToolResult,
    pub remarks: Vec<String>,
}

impl Executed {
    pub fn with_remarks(mut self) -> ToolResult {
        for remark in self.remarks {
            self.result.text = format!("{}\n[{remark}]", self.result.text).into();
        }
        self.result
    }
}

impl From<ToolResult> for Executed {
    fn from(result: ToolResult) -> Self {
        Self {
            result,
            remarks: Vec::new(),
        }
    }
}

/// What the call's tool claims for it. An MCP server's tool, which is not known yet, may write.
pub(crate) fn claimed_access(call: &Call, context: &TurnContext) -> Access {
    if call.admitted.must_be_defined() {
        return Access::Resumable;
    }
    let Some(tool) = context.turn.tool(call.admitted.name()) else {
        return Access::Write;
    };
    // A plugin's panic here must cost one call, not the session. Run alone, it panics again where that is caught.
    let claim = AssertUnwindSafe(|| tool.access(call, &context.for_tools));
    catch_unwind(claim).unwrap_or(Access::Write)
}

/// Takes a call, a model's or a script's, past the hooks and the person to its result. It runs only once `log_start` has
/// stored that it starts. `None` if it was cancelled before that.
pub(crate) async fn execute(
    mut call: Call,
    access: Access,
    context: &TurnContext,
    checkpointed: &CancellationToken,
    log_start: impl Future<Output = Option<()>>,
) -> Option<Executed> {
    let cancel = call.cancel.clone();
    let id = call.admitted.id().clone();
    let turn = &context.turn;
    let clearing = clear(&mut call, access, context, checkpointed);
    let Cleared {
        tool,
        hook_calls,
        mut remarks,
    } = match cancel.run_until_cancelled(clearing).await? {
        Ok(cleared) => cleared,
        Err(refusal) => {
            let reason = turn.mask(&refusal.reason);
            return Some(ToolResult::error(id, refusal.status, reason).into());
        }
    };
    let mut slot = None;
    if tool.traits().kind == ToolKind::Command {
        let pools = turn.run.services.pools(&turn.environment.config);
        slot = cancel.run_until_cancelled(pools.commands.enter()).await?;
    }
    log_start.await?;
    let output = tool.run(&call, &context.for_tools.for_call(&call)).await;
    let output = output.unwrap_or_else(Output::from);
    drop(slot);
    guidance::after_call(context, call.admitted.arguments(), &output.seen).await;
    let status = if cancel.is_cancelled() && output.is_error {
        CallStatus::Interrupted
    } else {
        CallStatus::Ran
    };
    let mut output = turn.tool_session.fit(output, call.result_bytes()).await;
    remarks.extend(output.remarks.iter().map(|remark| turn.mask(remark)));
    let hooks = consult_after(context, &hook_calls, &output);
    match cancel.run_until_cancelled(hooks).await {
        Some(Ok(added)) => remarks.extend(added),
        Some(Err(objection)) => {
            output.is_error = true;
            remarks.push(objection);
        }
        None => {}
    }
    let result = result_of(id, status, output);
    Some(Executed { result, remarks })
}

/// What the filters add to a result, or their objection to it.
async fn consult_after(
    context: &TurnContext,
    hook_calls: &[HookCall],
    output: &Output,
) -> Result<Vec<String>, String> {
    let mut remarks = Vec::new();
    for HookCall { tool, arguments } in hook_calls {
        let event = FilterEvent::AfterTool {
            tool,
            arguments,
            result: &output.text,
            is_error: output.is_error,
        };
        remarks.extend(context.consult(event).await?);
    }
    remarks.dedup();
    Ok(remarks)
}

fn result_of(call_id: CallId, status: CallStatus, output: Output) -> ToolResult {
    let mut seen = output.seen.into_iter();
    ToolResult {
        call_id,
        is_error: output.is_error,
        status,
        text: output.text.into(),
        images: output.images,
        source: output.source,
        same_as: None,
        full_bytes: output.full_bytes,
        seen: seen.next(),
        also_seen: seen.collect(),
        exit_code: output.exit_code,
        ends_turn: output.ends_turn,
        gives_up: output.gives_up,
        replaced: output.replaced,
    }
}
