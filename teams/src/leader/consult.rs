//! One turn of the leader's own session, to plan or to write the report.

use super::{Attach, Mailbox, TeamContext, TeamLeader};
use crate::{
    TeamError,
    graph::LEADER,
    machine::{Consultation, Consulted},
    tools::plan_tool,
};
use actix::Addr;
use std::sync::Arc;
use troupe_core::{model::Purpose, session::Input};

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
            context.meter.clone(),
        ));
    }
    let role = context.team.leader.clone().unwrap_or_default();
    let id = context.run.id.root().child(LEADER);
    let spec = context.reader_spec(id, "Leader", &role, tools)?;
    let family = spec.family.clone();
    let session = context.runtime.open_session(&context.run, spec).await?;
    let answered = async {
        let attach = Attach {
            task: None,
            mailbox: Mailbox::Session(session.clone()),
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
