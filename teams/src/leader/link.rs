//! The leader, as its workers and its dispatcher reach it.

use super::{Attach, Feed, Mailbox, SendMail, TeamContext, TeamLeader};
use crate::{
    machine::{Input, Post},
    worker::Coordinator,
};
use actix::Addr;
use async_trait::async_trait;
use std::sync::Arc;
use troupe_actors::{ApprovalOutcome, ApprovalRequest, SessionHandle};
use troupe_core::{
    approval::{Ask, Decision, Need, Rule},
    event::{ApprovalDecided, Event, Role},
    ids::{CallId, TaskId},
    session::Envelope,
};

#[derive(Clone)]
pub(crate) struct LeaderLink {
    pub context: Arc<TeamContext>,
    pub leader: Addr<TeamLeader>,
}

impl LeaderLink {
    /// Has a task's mail go to `mailbox`, and gives what has waited for it.
    pub async fn open_mailbox(&self, task: TaskId, mailbox: Mailbox) -> Option<Vec<Envelope>> {
        let task = Some(task);
        self.leader.send(Attach { task, mailbox }).await.ok()
    }

    async fn decide_on_setup(&self) -> Option<ApprovalDecided> {
        let context = &self.context;
        let run = &context.run;
        let setup = context.team.setup.clone()?;
        let policy = context.policy(&Role::default(), None).ok()?;
        let call_id = CallId::new("setup");
        let ask = Ask {
            need: Need::Network,
            reason: "the team's `setup` runs before each member starts and before each check"
                .into(),
            subject: setup.clone(),
            rules: vec![Rule::new(Need::Network, vec![setup], true)],
        };
        let request = ApprovalRequest {
            session: &run.id.root(),
            tool: "setup",
            call: &call_id,
            ask: &ask,
            approval: policy.approval,
            project: &run.environment().config.project,
        };
        let ApprovalOutcome { decision, by, .. } =
            run.approvals.decide(request, &context.cancel).await;
        let decided = ApprovalDecided {
            call_id,
            ask,
            decision,
            by,
        };
        let event = Event::Approval(Box::new(decided.clone()));
        self.leader.send(Feed(Input::Log(event))).await.ok()?;
        (decision != Decision::Deny).then_some(decided)
    }
}

#[async_trait]
impl Coordinator for LeaderLink {
    async fn attach(&self, task: TaskId, session: SessionHandle) -> Option<Vec<Envelope>> {
        self.open_mailbox(task, Mailbox::Session(session)).await
    }

    async fn post(&self, post: Post) -> Result<(), String> {
        let sent = self.leader.send(SendMail(post)).await;
        sent.map_err(|_| String::from("the team is not running"))?
    }

    async fn setup_grant(&self) -> Option<ApprovalDecided> {
        let asked = self
            .context
            .setup_grant
            .get_or_init(|| self.decide_on_setup());
        asked.await.clone()
    }

    fn log(&self, event: Event) {
        self.leader.do_send(Feed(Input::Log(event)));
    }
}
