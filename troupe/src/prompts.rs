//! The approvals, questions and plans that wait for a person.

use crate::troupe::Troupe;
use std::sync::Arc;
use troupe_actors::PendingPrompts;
use troupe_core::{
    approval::{Answer, Prompt},
    ids::{PromptId, RunId},
};

/// What one run, with all its sessions, waits to hear from a person. A run asks only if its
/// [`Options`](crate::Options) say that it is attended.
#[derive(Clone)]
pub struct Prompts {
    pending: Arc<PendingPrompts>,
    run: RunId,
}

impl Prompts {
    pub(crate) fn of(troupe: &Troupe, run: &RunId) -> Self {
        Self {
            pending: troupe.runtime().prompts().clone(),
            run: run.clone(),
        }
    }

    /// Those that wait now, oldest first.
    pub fn waiting(&self) -> Vec<Prompt> {
        self.pending.waiting(Some(&self.run))
    }

    /// The oldest, once there is one. It stays the oldest until it is answered or taken back.
    pub async fn next(&self) -> Prompt {
        self.pending.next(&self.run).await
    }

    /// Answers a prompt, and says whether it was still waiting.
    pub fn answer(&self, id: &PromptId, answer: impl Into<Answer>) -> bool {
        self.pending.answer(id, answer.into())
    }

    /// Returns when a prompt has been answered, here or elsewhere, or taken back.
    pub async fn settled(&self, id: &PromptId) {
        self.pending.settled(id).await;
    }
}
