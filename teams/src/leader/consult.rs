//! One turn of the leader's own session, to plan or to write the report.

use super::{Attach, TeamContext, TeamLeader};
use crate::{
    TeamError,
    graph::LEADER,
    machine::{Consultation, Consulted},
    tools::plan_tool,
};
use actix::Addr;
use std::sync::Arc;
use troupe_actors::SessionSpec;
use troupe_core::{
    model::Purpose,
    policy::{Approval, Mode, Policy, SandboxLevel},
    session::Input,
    tool::ToolKind,
};
use troupe_tools::Tool;

pub async fn consult(
    context: Arc<TeamContext>,
    leader: Addr<TeamLeader>,
    Consultation { message, earlier }: Consultation,
) -> Result<Consulted, TeamError> {
    let purpose = message.purpose.unwrap_or(Purpose::Plan);
    let mut tools = Vec::new();
    if context.team.planned {
        tools.push(plan_tool(
            context.team.clone(),
            earlier,
            purpose == Purpose::Plan,
        ));
    }
    let spec = leader_spec(&context, tools)?;
    let family = spec.family.clone();
    let session = context.runtime.open_session(&context.run, spec).await?;
    let answered = async {
        let attach = Attach {
            task: None,
            session: session.clone(),
        };
        let notes = leader.send(attach).await.unwrap_or_default();
        let resume = session.has_received(&message.id).await?;
        session.feed(Input::Recover { resume }).await?;
        for envelope in notes.into_iter().chain([message]) {
            session.feed(Input::Message(envelope)).await?;
        }
        session.idle_or_cancel(&context.cancel).await
    };
    let answered = answered.await;
    let conclusion = session.close().await.and(answered)?;
    Ok(Consulted {
        purpose,
        end: conclusion.end,
        answer: conclusion.answer.to_string(),
        usage: family.usage(),
    })
}

/// The leader works in the person's own files, so it only ever reads. Unless its role says otherwise, it may
/// do that with commands too.
fn leader_spec(
    context: &TeamContext,
    mut tools: Vec<Arc<dyn Tool>>,
) -> Result<SessionSpec, TeamError> {
    let role = context.team.leader.clone().unwrap_or_default();
    let policy = context.policy(&role, Some(Mode::Research))?;
    if policy.mode == Mode::Research && role.preset.is_none() {
        let coding = context
            .run
            .environment()
            .config
            .settings
            .modes
            .policy(Mode::Coding);
        for (name, tool) in context.runtime.registry().tools.all() {
            if tool.traits().kind == ToolKind::Command && coding.allows(&name) {
                tools.push(tool);
            }
        }
    }
    let id = context.run.id.root().child(LEADER);
    let mut spec = context.spec(id, "Leader", &role, Some(Mode::Research), tools);
    spec.bounds.ceiling = Some(Arc::new(Policy {
        sandbox: SandboxLevel::ReadOnly,
        approval: Approval::Never,
        ..policy
    }));
    Ok(spec)
}
