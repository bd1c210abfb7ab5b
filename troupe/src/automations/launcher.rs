//! Runs an automation's firing: as a session with nobody to ask, or as a team.

use super::notify::notify;
use crate::{
    driver::DrivenRun,
    error::Result,
    message::NewMessage,
    options::Options,
    session::Session,
    team::{PlanOptions, Team},
    troupe::Troupe,
};
use async_trait::async_trait;
use std::{path::Path, sync::Arc, time::Duration};
use tokio_util::sync::CancellationToken;
use troupe_actors::{
    BudgetMeter, SessionRole, SessionSpec,
    automation::{AutomationRule, AutomationTask, Firing, FiringResult, Launcher},
};
use troupe_core::{
    event::{Budget, Outcome},
    ids::{MessageId, RunId},
    policy::{Approval, SandboxLevel},
    session::{Input, State},
};

pub(super) struct RuleLauncher {
    pub troupe: Troupe,
    pub warn: Box<dyn Fn(&str) + Send + Sync>,
}

#[async_trait]
impl Launcher for RuleLauncher {
    async fn has_log(&self, run: &RunId) -> bool {
        matches!(self.troupe.run_info(run).await, Ok(Some(_)))
    }

    async fn launch(
        &self,
        rule: &AutomationRule,
        run: &RunId,
        cancel: &CancellationToken,
    ) -> FiringResult {
        let options = Options::from(rule.choices.clone()).approval(Approval::Never);
        let result = match &rule.task {
            AutomationTask::Prompt(prompt) => {
                let message = async { Ok(NewMessage::new(prompt)) };
                self.fire_session(rule, message, run, options, cancel).await
            }
            AutomationTask::Script(file) => {
                let message = NewMessage::script(file, &[], Some(rule.timeout));
                self.fire_session(rule, message, run, options, cancel).await
            }
            AutomationTask::Team(file) => self.fire_team(rule, file, run, options, cancel).await,
        };
        result.unwrap_or_else(|error| FiringResult {
            outcome: Outcome::Failed,
            text: error.to_string(),
        })
    }

    async fn notify(&self, rule: &AutomationRule, firing: &Firing, text: &str) {
        if let Some(command) = &rule.notify
            && let Err(error) = notify(&self.troupe, command, rule, firing, text).await
        {
            let name = &rule.name;
            self.warn(&format!("The notify command of `{name}` failed: {error}"));
        }
    }

    async fn discard(&self, run: &RunId) {
        let discarded = self.troupe.discard_firing(run).await;
        troupe_task::OrTrace::or_trace(discarded, "removing an old firing's run");
    }

    fn warn(&self, fault: &str) {
        (self.warn)(fault);
    }
}

impl RuleLauncher {
    /// `message` is needed only for a firing that has no log yet.
    async fn fire_session(
        &self,
        rule: &AutomationRule,
        message: impl Future<Output = Result<NewMessage>>,
        id: &RunId,
        options: Options,
        cancel: &CancellationToken,
    ) -> Result<FiringResult> {
        let mut title = rule.name.clone();
        let mut first = Input::Recover { resume: true };
        let (driven, records) = if self.has_log(id).await {
            DrivenRun::open(&self.troupe, id, &options).await?
        } else {
            let NewMessage(mut message) = message.await?;
            message.id = MessageId::new("firing");
            title = format!("{title}: {}", message.text);
            first = Input::Message(message);
            let project = self.troupe.project(&rule.cwd, options.clone()).await?;
            project.check().await?;
            (DrivenRun::create(&project, id.clone()).await?, Vec::new())
        };
        let budget = Budget {
            tokens: rule.tokens,
            ..driven.run.environment().config.settings.budget
        };
        let meter = BudgetMeter::new(budget, State::fold(&records).usage, Duration::ZERO);

        let mut spec = SessionSpec::new(id.root(), SessionRole::Scheduled, &title, options.choices);
        spec.bounds.meter = Some(Arc::new(meter));
        let session = Session::start(driven, spec, &records).await?;
        let began = session.feed(first).await;
        let closed = session.close_or_cancel(cancel).await;
        let conclusion = began.and(closed)?;
        let text = match conclusion.end.outcome {
            Outcome::Done => conclusion.answer.to_string(),
            _ => conclusion.end.reason,
        };
        Ok(FiringResult {
            outcome: conclusion.end.outcome,
            text,
        })
    }

    async fn fire_team(
        &self,
        rule: &AutomationRule,
        file: &Path,
        id: &RunId,
        options: Options,
        cancel: &CancellationToken,
    ) -> Result<FiringResult> {
        let sandbox = options.choices.sandbox;
        let options = options.sandbox(sandbox.unwrap_or(SandboxLevel::WorkspaceWrite));
        let plan = PlanOptions::default();
        let team = if self.has_log(id).await {
            let (driven, records) = DrivenRun::open(&self.troupe, id, &options).await?;
            Team::resume(driven, &records, options.choices, plan)
        } else {
            let project = self.troupe.project(&rule.cwd, options).await?;
            let mut file = project.parse_team(file, None).await?;
            file.team.budget.tokens = file.team.budget.tokens.min(rule.tokens);
            project.start_team_as(id.clone(), file, plan).await?
        };
        let report = team.wait_or_cancel(cancel).await?.report;
        Ok(FiringResult {
            outcome: report.status,
            text: format!("{}\n{}", report.reason, report.report)
                .trim()
                .into(),
        })
    }
}
