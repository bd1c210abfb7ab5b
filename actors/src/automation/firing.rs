//! Claims one firing, runs it within its time, and records how it ended.

use super::{
    error::AutomationError,
    history::{Firing, FiringStatus},
    rule::AutomationRule,
    store::{AutomationStore, Claim, Trigger},
};
use async_trait::async_trait;
use std::sync::Arc;

use tokio_util::{sync::CancellationToken, task::TaskTracker};
use troupe_core::{event::Outcome, ids::RunId, text};
use troupe_task::blocking;

/// How a firing's run ended.
pub struct FiringResult {
    pub outcome: Outcome,
    /// The answer or the report, or else why there is none.
    pub text: String,
}

/// Runs a rule's task. Teams lie above this crate, so the library provides it.
#[async_trait]
pub trait Launcher: Send + Sync {
    /// Whether a run has a log to carry on from.
    async fn has_log(&self, run: &RunId) -> bool;

    /// Starts the run, or carries it on, and sees it to its end.
    async fn launch(
        &self,
        rule: &AutomationRule,
        run: &RunId,
        cancel: &CancellationToken,
    ) -> FiringResult;

    /// Runs the rule's `notify` command, if it has one.
    async fn notify(&self, rule: &AutomationRule, firing: &Firing, text: &str);

    /// Removes the run of a firing that is no longer listed.
    async fn discard(&self, run: &RunId);

    /// Tells whoever runs the scheduler of a fault that has no firing to be recorded in.
    fn warn(&self, fault: &str);
}

/// What it takes to fire any rule.
#[derive(Clone)]
pub(super) struct FiringRunner {
    pub store: AutomationStore,
    pub launcher: Arc<dyn Launcher>,
    /// Winds firings down and leaves them to be resumed.
    pub shutdown: CancellationToken,
    pub running: TaskTracker,
}

impl FiringRunner {
    pub async fn claim(
        self,
        name: String,
        trigger: Trigger,
    ) -> Result<Option<Claim>, AutomationError> {
        let store = self.store.clone();
        let Some(claim) = blocking(move || store.claim(&name, trigger)).await?? else {
            return Ok(None);
        };
        if !claim.has_crashed || self.launcher.has_log(&claim.run).await {
            return Ok(Some(claim));
        }
        Ok(Some(blocking(move || self.store.start_over(claim)).await??))
    }

    /// Gives the firing as it ended, and its answer or the reason why it has none.
    pub async fn fire(&self, claim: Claim) -> Result<(Firing, String), AutomationError> {
        let rule = claim.rule.clone();
        let cancel = self.shutdown.child_token();
        let (result, timed_out) = {
            let mut launched = self.launcher.launch(&rule, &claim.run, &cancel);
            match tokio::time::timeout(rule.timeout, &mut launched).await {
                Ok(result) => (result, false),
                Err(_) => {
                    cancel.cancel();
                    (launched.await, true)
                }
            }
        };
        let mut status = FiringStatus::from(result.outcome);
        let mut text = result.text;
        if status == FiringStatus::Interrupted && timed_out {
            status = FiringStatus::Failed;
            text = format!("It timed out after {} s.", rule.timeout.as_secs());
        } else if status == FiringStatus::Interrupted && self.shutdown.is_cancelled() {
            // It stays open, so that the next process to serve carries it on.
            return Ok((claim.firing, text));
        }
        let note = (status != FiringStatus::Done).then(|| text::one_line(&text, 300));
        let store = self.store.clone();
        let (firing, expired) = blocking(move || store.close(claim, status, note)).await??;
        self.launcher.notify(&rule, &firing, &text).await;
        for run in &expired {
            self.launcher.discard(run).await;
        }
        Ok((firing, text))
    }
}
