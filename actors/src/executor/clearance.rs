//! Everything that comes before a call may start: its tool, the checkpoint, the hooks and the approvals.

use crate::{
    run::{ApprovalRequest, NetworkGrant},
    turn::{Turn, TurnContext, servers},
};
use std::sync::Arc;
use tokio_util::sync::CancellationToken;
use troupe_core::{
    approval::{Ask, DecidedBy, Decision, Need},
    calls,
    event::{ApprovalDecided, CallStatus, Event},
    policy::{Refusal, matches},
    text,
    tool::{Access, ToolKind, ToolSpec},
};
use troupe_task::OrTrace;
use troupe_tools::{Call, HookCall, Tool, ToolError, hooks::FilterEvent};

/// Arguments that other agents' tools have for a model to explain itself.
const COMMENTARY: &[&str] = &[
    "description",
    "explanation",
    "reason",
    "thought",
    "instruction",
    "activeForm",
    "priority",
    "id",
];

/// A call that nothing stands in the way of.
pub(super) struct Cleared {
    pub tool: Arc<dyn Tool>,
    /// The call as the filters judged it. There are none if the turn has no filters.
    pub hook_calls: Vec<HookCall>,
    /// To be added to its result.
    pub remarks: Vec<String>,
}

/// Why a call was not run.
pub(super) struct NotRun {
    pub status: CallStatus,
    pub reason: String,
}

impl NotRun {
    fn denied(reason: String) -> Self {
        Self {
            status: CallStatus::Denied,
            reason,
        }
    }
}

impl From<ToolError> for NotRun {
    fn from(error: ToolError) -> Self {
        Self {
            status: CallStatus::NotStarted,
            reason: error.to_string(),
        }
    }
}

/// Clears a call to run, and notes in it what was granted.
pub(super) async fn clear(
    call: &mut Call,
    access: Access,
    context: &TurnContext,
    checkpointed: &CancellationToken,
) -> Result<Cleared, NotRun> {
    let turn = &context.turn;
    let tool = find_tool(call, turn).await?;
    let mut remarks = Vec::from_iter(check_arguments(call, access, tool.spec())?);
    if !call.is_inner() && was_looked_up(turn, &*tool) {
        turn.run.tool_usage.count(tool.spec());
    }
    // A hook may write, whatever its call does.
    if access != Access::Read || !turn.filters.is_empty() {
        checkpointed.cancelled().await;
    }
    let hook_calls = hook_calls(call, &tool, context).await;
    for HookCall { tool, arguments } in &hook_calls {
        let added = context.consult(FilterEvent::BeforeTool { tool, arguments });
        remarks.extend(added.await.map_err(NotRun::denied)?);
    }
    remarks.dedup();
    for ask in tool.review(call, &context.for_tools.for_call(call)).await? {
        let need = ask.need;
        let granted = approve(call, ask.clone(), turn).await?;
        call.approved.push(ask);
        call.opened.extend(granted.ask.paths());
        if need == Need::Network {
            let reporter = turn.tool_session.reporter.clone();
            call.hosts = Some(Arc::new(NetworkGrant {
                run: turn.run.clone(),
                session: turn.spec.id.clone(),
                tool: call.admitted.name().into(),
                granted,
                log: Box::new(move |event| reporter.log(event)),
            }));
        }
        if !matches!(need, Need::Destroy | Need::Read) {
            call.granted = Some(need);
        }
    }
    Ok(Cleared {
        tool,
        hook_calls,
        remarks,
    })
}

async fn find_tool(call: &mut Call, turn: &Arc<Turn>) -> Result<Arc<dyn Tool>, NotRun> {
    let name = call.admitted.name();
    let tool = match (turn.tool(name), turn.tool_session.defined.get(name)) {
        (Some(tool), _) if !call.admitted.must_be_defined() => return Ok(tool.clone()),
        (_, Some(defined)) => defined,
        _ if call.admitted.must_be_defined() => {
            let refusal = Refusal::NotOffered {
                name: name.into(),
                mode: turn.policy.mode,
            };
            if let Some(event) = refusal.event(call.admitted.id()) {
                turn.log(event);
            }
            return Err(NotRun::denied(refusal.to_string()));
        }
        _ => servers::find_tool(turn, name).await?,
    };
    call.admitted.conform_to(&tool.spec().parameters);
    Ok(tool)
}

/// Whether the model had to find this tool, which its mode does not show.
fn was_looked_up(turn: &Turn, tool: &dyn Tool) -> bool {
    let mut visible = turn.policy.visible_tools.iter();
    tool.traits().substitute.is_none()
        && tool.traits().kind != ToolKind::Defined
        && !visible.any(|pattern| matches(pattern, &tool.spec().name))
}

/// A note on any arguments that the tool does not take. A call that could do harm without them is refused.
fn check_arguments(
    call: &Call,
    access: Access,
    spec: &ToolSpec,
) -> Result<Option<String>, ToolError> {
    let unknown = calls::unknown(call.admitted.arguments(), &spec.parameters);
    if unknown.is_empty() {
        return Ok(None);
    }
    let properties = spec.parameters["properties"].as_object().into_iter();
    let known: Vec<&str> = properties.flatten().map(|(name, _)| &**name).collect();
    let fault = format!(
        "`{}` takes no `{}`; its arguments are {}",
        spec.name,
        text::one_line(&unknown.join("`, `"), 200),
        known.join(", ")
    );
    let is_commentary = unknown.iter().all(|name| COMMENTARY.contains(&&**name));
    // A script would not read the remark.
    if access == Access::Read && !call.is_inner() || is_commentary {
        return Ok(Some(format!("Ignored: {fault}.")));
    }
    Err(ToolError::Refused(format!("Not run: {fault}.")))
}

async fn hook_calls(call: &Call, tool: &Arc<dyn Tool>, context: &TurnContext) -> Vec<HookCall> {
    if context.turn.filters.is_empty() {
        return Vec::new();
    }
    let tool = tool.clone();
    let arguments = call.admitted.arguments().clone();
    let described = context
        .for_tools
        .with_files(move |_, files| Ok(tool.hook_calls(&arguments, files)));
    match described.await.or_trace("describing a call for hooks") {
        Some(calls) if !calls.is_empty() => calls,
        // No tool can keep its call from the hooks.
        _ => {
            let arguments = call.admitted.arguments().clone();
            vec![HookCall::new(call.admitted.name(), arguments)]
        }
    }
}

async fn approve(call: &Call, mut ask: Ask, turn: &Turn) -> Result<ApprovalDecided, NotRun> {
    ask.subject = turn.mask(&ask.subject);
    let mut logged = LogOnDrop {
        turn,
        approval: ApprovalDecided {
            call_id: call.admitted.id().clone(),
            ask: ask.clone(),
            decision: Decision::Deny,
            by: DecidedBy::Cancel,
        },
    };
    let request = ApprovalRequest {
        session: &turn.spec.id,
        tool: call.admitted.name(),
        call: call.admitted.id(),
        ask: &ask,
        approval: turn.policy.approval,
        project: &turn.environment.config.project,
    };
    let outcome = turn.run.approvals.decide(request, &call.cancel).await;
    logged.approval.decision = outcome.decision;
    logged.approval.by = outcome.by;
    if outcome.decision != Decision::Deny {
        return Ok(logged.approval.clone());
    }
    let who = if outcome.by == DecidedBy::Person {
        "The user refused"
    } else {
        "Nobody here may grant"
    };
    let reason = format!(
        "Denied, and not run. {who} what it needs ({}: {}). Do not work around this: go on without it, or say what you need.\n{}",
        ask.need, ask.reason, outcome.remark
    );
    Err(NotRun::denied(reason.trim().into()))
}

/// Logs an approval however the wait for it ends, also when it is cancelled.
struct LogOnDrop<'a> {
    turn: &'a Turn,
    approval: ApprovalDecided,
}

impl Drop for LogOnDrop<'_> {
    fn drop(&mut self) {
        let approval = Box::new(self.approval.clone());
        self.turn.log(Event::Approval(approval));
    }
}
