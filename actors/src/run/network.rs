//! Which hosts a command reaches once it has been granted the network.

use super::{ApprovalOutcome, ApprovalRequest, Run};
use async_trait::async_trait;
use std::sync::Arc;
use tokio_util::sync::CancellationToken;
use troupe_core::{
    approval::{Ask, DecidedBy, Decision},
    event::{ApprovalDecided, Event, HostReached},
    ids::SessionId,
    policy::Approval,
};
use troupe_sandbox::{HostGate, Target};

/// A `network` grant. One that a person has just given covers every public host, and any rule that they made of it
/// learns those that are reached. One that a rule gave covers the rule's hosts.
pub struct NetworkGrant {
    pub run: Arc<Run>,
    pub session: SessionId,
    pub tool: String,
    pub granted: ApprovalDecided,
    pub log: Box<dyn Fn(Event) + Send + Sync>,
}

impl NetworkGrant {
    /// The grant's question again, for this host alone.
    fn ask_for(&self, target: &Target) -> Ask {
        let mut ask = self.granted.ask.clone();
        ask.reason = if target.is_local {
            format!("it wants to reach {target}, which is this machine or on your private network")
        } else {
            format!("it wants to reach {target}, which it has not been allowed before")
        };
        for rule in &mut ask.rules {
            rule.hosts = vec![target.to_string()];
        }
        ask
    }

    async fn decide(&self, target: &Target) -> bool {
        let environment = self.run.environment();
        let listed = &environment.config.settings.sandbox.hosts;
        if listed.iter().any(|pattern| target.matches(pattern)) {
            return true;
        }
        // A person on another machine cannot open this one's private network.
        if target.is_local && self.run.approvals.approver.is_some() {
            return false;
        }
        let ask = self.ask_for(target);
        let request = ApprovalRequest {
            session: &self.session,
            tool: &self.tool,
            call: &self.granted.call_id,
            ask: &ask,
            approval: Approval::Ask,
            project: &environment.config.project,
        };
        if self.granted.by == DecidedBy::Person && !target.is_local {
            self.run
                .approvals
                .remember(self.granted.decision, &request)
                .await;
            return true;
        }
        // The question is withdrawn when the command ends, and this is dropped.
        let ApprovalOutcome { decision, by, .. } = self
            .run
            .approvals
            .decide(request, &CancellationToken::new())
            .await;
        if by != DecidedBy::Rule {
            (self.log)(Event::Approval(Box::new(ApprovalDecided {
                call_id: self.granted.call_id.clone(),
                ask,
                decision,
                by,
            })));
        }
        decision != Decision::Deny
    }
}

#[async_trait]
impl HostGate for NetworkGrant {
    async fn admits(&self, target: &Target) -> bool {
        let allowed = self.decide(target).await;
        (self.log)(Event::Network(HostReached {
            call_id: self.granted.call_id.clone(),
            host: self.run.secrets.known().mask(&target.host).into_owned(),
            port: target.port,
            allowed,
        }));
        allowed
    }
}
