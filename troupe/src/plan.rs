//! A session that looks first, shows a plan, and goes on once a person accepts it.

use crate::{error::Result, message::NewMessage, session::Session};
use std::sync::Arc;
use tokio_util::sync::CancellationToken;
use troupe_core::{
    approval::{Decision, PromptKind},
    event::{Event, PlanAnswer, PlanStatus},
    policy::Until,
    session::{Input, State},
};

const ACCEPTED: &str = "The plan is accepted. Carry it out.";

/// What became of a plan.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PlanOutcome {
    /// The turn that carries it out has been queued.
    Accepted,
    Rejected,
    /// Nobody was there to answer.
    Waiting,
    /// The question was cancelled.
    Unanswered,
    /// The turn ended without one.
    NoPlan,
}

/// The plan that a session ends in.
struct LastPlan {
    text: Arc<str>,
    status: Option<PlanStatus>,
    until: Option<Until>,
}

impl LastPlan {
    fn of(state: &State) -> Option<Self> {
        let policy = state.policy.as_ref()?;
        if !policy.plans || !state.is_finished() {
            return None;
        }
        Some(Self {
            text: state.conclusion()?.answer,
            status: state.plan,
            until: policy.until.clone(),
        })
    }

    /// A message that takes over the plan's `until`.
    fn reply(self, text: &str) -> NewMessage {
        let mut message = NewMessage::new(text);
        message.0.until = self.until;
        message
    }
}

impl Session {
    /// Has the model plan `message` without changing anything, and then does as [`Session::review_plan`]. The message's
    /// `until` is for the work itself.
    pub async fn plan(
        &self,
        mut message: NewMessage,
        cancel: &CancellationToken,
    ) -> Result<PlanOutcome> {
        message.0.plans = true;
        self.send(message).await?;
        self.review_plan(cancel).await
    }

    /// Waits until the session is idle. If it ends in a plan, puts that to the person as one of [`Session::prompts`].
    /// A change that they ask for is planned again.
    pub async fn review_plan(&self, cancel: &CancellationToken) -> Result<PlanOutcome> {
        loop {
            self.wait_or_cancel(cancel).await?;
            let Some(plan) = self.inspect(LastPlan::of).await? else {
                return Ok(PlanOutcome::NoPlan);
            };
            if plan.status == Some(PlanStatus::Rejected) {
                return Ok(PlanOutcome::Rejected);
            }
            let question = PromptKind::Plan {
                plan: plan.text.to_string(),
            };
            let answer = self.run().approvals.ask(self.id(), question, cancel).await;
            match answer {
                None if cancel.is_cancelled() => return Ok(PlanOutcome::Unanswered),
                None => {
                    self.log_plan(PlanStatus::Waiting).await?;
                    return Ok(PlanOutcome::Waiting);
                }
                Some(answer) if answer.decision != Decision::Deny => {
                    self.send(plan.reply(ACCEPTED)).await?;
                    return Ok(PlanOutcome::Accepted);
                }
                Some(answer) if answer.text.trim().is_empty() => {
                    self.log_plan(PlanStatus::Rejected).await?;
                    return Ok(PlanOutcome::Rejected);
                }
                Some(answer) => {
                    let mut change = plan.reply(&answer.text);
                    change.0.plans = true;
                    self.send(change).await?;
                }
            }
        }
    }

    async fn log_plan(&self, status: PlanStatus) -> Result<()> {
        let event = Event::Plan(PlanAnswer { status });
        self.feed(Input::Log(event)).await
    }

    /// Accepts a plan that was shown when nobody could answer.
    pub(crate) async fn accept_waiting_plan(&self) -> Result<()> {
        match self.inspect(LastPlan::of).await? {
            Some(plan) if plan.status == Some(PlanStatus::Waiting) => {
                self.send(plan.reply(ACCEPTED)).await
            }
            _ => Ok(()),
        }
    }
}
