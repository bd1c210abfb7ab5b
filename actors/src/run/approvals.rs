//! Settles what a run asks of a person: by policy, by a remembered rule, or by waiting for an answer.

use crate::{ids::random_id, services::PendingPrompts};
use parking_lot::Mutex;
use std::{path::PathBuf, sync::Arc};
use tokio_util::sync::CancellationToken;
use troupe_config::{ConfigError, ProjectStore};
use troupe_core::{
    approval::{Answer, Ask, DecidedBy, Decision, Prompt, PromptKind, Rule},
    ids::{CallId, PromptId, SessionId},
    policy::Approval,
};
use troupe_task::{OrTrace, blocking};

/// One run's line to a person, and what they have granted it.
pub struct Approvals {
    prompts: Arc<PendingPrompts>,
    cwd: PathBuf,
    /// Somebody is there to answer.
    attended: bool,
    /// Granted for as long as the run lasts.
    session_rules: Mutex<Vec<Rule>>,
    pub(crate) approver: Option<Arc<dyn Approver>>,
}

/// Settles a run's questions on another machine, where its person and their rules are.
#[async_trait::async_trait]
pub trait Approver: Send + Sync {
    async fn ask(&self, session: &SessionId, kind: PromptKind) -> Option<Answer>;

    async fn decide(&self, request: &ApprovalRequest<'_>) -> Option<ApprovalOutcome>;
}

/// A call that needs more than its sandbox gives.
pub struct ApprovalRequest<'a> {
    pub session: &'a SessionId,
    pub tool: &'a str,
    pub call: &'a CallId,
    pub ask: &'a Ask,
    /// Whether the turn may ask at all.
    pub approval: Approval,
    /// The project whose remembered rules apply.
    pub project: &'a ProjectStore,
}

#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub struct ApprovalOutcome {
    pub decision: Decision,
    pub by: DecidedBy,
    /// Whatever the person said with it.
    pub remark: String,
}

impl ApprovalOutcome {
    fn unasked(decision: Decision, by: DecidedBy) -> Self {
        Self {
            decision,
            by,
            remark: String::new(),
        }
    }
}

impl Approvals {
    pub(crate) fn new(prompts: Arc<PendingPrompts>, cwd: PathBuf, attended: bool) -> Self {
        Self {
            prompts,
            cwd,
            attended,
            session_rules: Mutex::default(),
            approver: None,
        }
    }

    /// Grants these for as long as the run lasts.
    pub(crate) fn grant(&self, rules: &[Rule]) {
        let mut granted = self.session_rules.lock();
        for rule in rules {
            rule.clone().add_to(&mut granted);
        }
    }

    /// Waits for a person's answer. `None` when nobody is there, or it is cancelled.
    pub async fn ask(
        &self,
        session: &SessionId,
        kind: PromptKind,
        cancel: &CancellationToken,
    ) -> Option<Answer> {
        if let Some(approver) = &self.approver {
            return cancel
                .run_until_cancelled(approver.ask(session, kind))
                .await?;
        }
        if !self.attended {
            return None;
        }
        let prompt = Prompt {
            id: PromptId::new(random_id()),
            session: session.clone(),
            cwd: self.cwd.clone(),
            kind,
        };
        self.prompts.ask(prompt, cancel).await
    }

    /// Decides on an approval, and remembers what a person grants.
    pub async fn decide(
        &self,
        request: ApprovalRequest<'_>,
        cancel: &CancellationToken,
    ) -> ApprovalOutcome {
        if request.approval == Approval::Never {
            return ApprovalOutcome::unasked(Decision::Deny, DecidedBy::Policy);
        }
        if let Some(approver) = &self.approver {
            let outcome = cancel.run_until_cancelled(approver.decide(&request)).await;
            let cancelled = || ApprovalOutcome::unasked(Decision::Deny, DecidedBy::Cancel);
            return outcome.flatten().unwrap_or_else(cancelled);
        }
        if request
            .ask
            .is_covered_by(&self.rules(request.project).await)
        {
            return ApprovalOutcome::unasked(Decision::Once, DecidedBy::Rule);
        }
        if !self.attended {
            return ApprovalOutcome::unasked(Decision::Deny, DecidedBy::Nobody);
        }
        let kind = PromptKind::Approval {
            tool: request.tool.into(),
            call_id: request.call.clone(),
            ask: request.ask.clone(),
        };
        let Some(answer) = self.ask(request.session, kind, cancel).await else {
            return ApprovalOutcome::unasked(Decision::Deny, DecidedBy::Cancel);
        };
        ApprovalOutcome {
            decision: self.remember(answer.decision, &request).await,
            by: DecidedBy::Person,
            remark: answer.text,
        }
    }

    async fn rules(&self, project: &ProjectStore) -> Vec<Rule> {
        let project = project.clone();
        let read = blocking(move || project.rules().or_trace("reading the project's rules"));
        let mut rules = read.await.ok().flatten().unwrap_or_default();
        rules.extend_from_slice(&self.session_rules.lock());
        rules
    }

    /// Keeps a grant for as long as it was meant, if that can be done. Gives what it came to.
    pub(super) async fn remember(
        &self,
        decision: Decision,
        request: &ApprovalRequest<'_>,
    ) -> Decision {
        if decision <= Decision::Once || !request.ask.can_be_remembered() {
            return decision.min(Decision::Once);
        }
        if decision == Decision::Project && self.approver.is_none() {
            let project = request.project.clone();
            let granted = request.ask.rules.clone();
            let save = blocking(move || add_rules(&project, granted).or_trace("saving a rule"));
            if let Ok(Some(())) = save.await {
                return Decision::Project;
            }
        }
        // A rule that cannot be saved is logged as what it is: one for this session.
        self.grant(&request.ask.rules);
        Decision::Session
    }
}

fn add_rules(project: &ProjectStore, granted: Vec<Rule>) -> Result<(), ConfigError> {
    // A command may reach several hosts at once.
    static WRITING: Mutex<()> = Mutex::new(());
    let _writing = WRITING.lock();
    let mut rules = project.rules()?;
    for rule in granted {
        rule.add_to(&mut rules);
    }
    project.set_rules(rules)
}
