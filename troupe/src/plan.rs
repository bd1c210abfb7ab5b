//! A session that looks first, shows a plan, and goes on once a person accepts it.

use crate::{error::Result, message::NewMessage, session::Session};
use tokio_util::sync::CancellationToken;
use troupe_core::{
    approval::{Decision, PromptKind},
    event::Outcome,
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
    /// The turn ended without one, or the question was cancelled.
    NoPlan,
}

impl Session {
    /// Has the model plan `message` without changing anything, and puts the plan to the person as one of
    /// [`Session::prompts`]. A change that they ask for is planned again. The message's `until` is for the work itself.
    pub async fn plan(
        &self,
        mut message: NewMessage,
        cancel: &CancellationToken,
    ) -> Result<PlanOutcome> {
        let until = message.0.until.take();
        loop {
            message.0.plans = true;
            self.send(message).await?;
            let conclusion = self.wait_or_cancel(cancel).await?;
            if conclusion.end.outcome != Outcome::Done || !self.ends_in_plan().await? {
                return Ok(PlanOutcome::NoPlan);
            }
            let question = PromptKind::Plan {
                plan: conclusion.answer.to_string(),
            };
            let Some(answer) = self.run().approvals.ask(self.id(), question, cancel).await else {
                return Ok(if cancel.is_cancelled() {
                    PlanOutcome::NoPlan
                } else {
                    PlanOutcome::Waiting
                });
            };
            if answer.decision != Decision::Deny {
                let mut accepted = NewMessage::new(ACCEPTED);
                accepted.0.until = until;
                self.send(accepted).await?;
                return Ok(PlanOutcome::Accepted);
            }
            if answer.text.trim().is_empty() {
                return Ok(PlanOutcome::Rejected);
            }
            message = NewMessage::new(&answer.text);
        }
    }

    /// Whether its last turn made a plan, and finished.
    async fn ends_in_plan(&self) -> Result<bool> {
        self.inspect(|state| {
            let is_done = state
                .last_end
                .as_ref()
                .is_some_and(|end| end.outcome == Outcome::Done);
            is_done
                && !state.has_open_turn()
                && state.policy.as_ref().is_some_and(|policy| policy.plans)
        })
        .await
    }

    /// Accepts the plan that it ends in, if it does.
    pub(crate) async fn accept_waiting_plan(&self) -> Result<()> {
        if self.ends_in_plan().await? {
            self.send(ACCEPTED).await?;
        }
        Ok(())
    }
}
