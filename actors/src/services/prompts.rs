//! Where approvals and questions wait for a person, whichever agent asked and whichever front end answers.

use tokio::sync::{oneshot, watch};
use tokio_util::sync::CancellationToken;
use troupe_core::{
    approval::{Answer, Prompt},
    ids::{PromptId, RunId},
};

struct Pending {
    prompt: Prompt,
    reply: oneshot::Sender<Answer>,
}

/// The approvals, questions and plans of this process that wait for a person, oldest first.
#[derive(Default)]
pub struct PendingPrompts(watch::Sender<Vec<Pending>>);

/// Takes a prompt back when whoever asked stops waiting.
struct Withdrawal<'a> {
    prompts: &'a PendingPrompts,
    id: PromptId,
}

impl Drop for Withdrawal<'_> {
    fn drop(&mut self) {
        self.prompts.take(&self.id);
    }
}

impl PendingPrompts {
    /// Waits for a person's answer. `None` when it is cancelled first.
    pub(crate) async fn ask(&self, prompt: Prompt, cancel: &CancellationToken) -> Option<Answer> {
        let (reply, answer) = oneshot::channel();
        let _withdrawal = Withdrawal {
            prompts: self,
            id: prompt.id.clone(),
        };
        self.0
            .send_modify(|all| all.push(Pending { prompt, reply }));
        cancel.run_until_cancelled(answer).await?.ok()
    }

    /// Answers a prompt, and says whether it was still waiting.
    pub fn answer(&self, id: &PromptId, answer: Answer) -> bool {
        self.take(id)
            .is_some_and(|pending| pending.reply.send(answer).is_ok())
    }

    /// The prompts of one run, or of all.
    pub fn waiting(&self, run: Option<&RunId>) -> Vec<Prompt> {
        let all = self.0.borrow();
        all.iter()
            .map(|pending| &pending.prompt)
            .filter(|prompt| run.is_none_or(|run| prompt.session.run() == *run))
            .cloned()
            .collect()
    }

    /// The oldest prompt of a run, once there is one.
    pub async fn next(&self, run: &RunId) -> Prompt {
        let mut changes = self.0.subscribe();
        loop {
            if let Some(prompt) = self.waiting(Some(run)).into_iter().next() {
                return prompt;
            }
            // The sender is `self`, so this cannot fail.
            changes.changed().await.ok();
        }
    }

    /// Returns when a prompt has been answered or taken back.
    pub async fn settled(&self, id: &PromptId) {
        let is_gone = |all: &Vec<Pending>| all.iter().all(|pending| pending.prompt.id != *id);
        self.0.subscribe().wait_for(is_gone).await.ok();
    }

    fn take(&self, id: &PromptId) -> Option<Pending> {
        let mut taken = None;
        self.0.send_if_modified(|all| {
            if let Some(index) = all.iter().position(|pending| pending.prompt.id == *id) {
                taken = Some(all.remove(index));
            }
            taken.is_some()
        });
        taken
    }
}
