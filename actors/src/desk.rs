//! Where approvals and questions wait for a person, whichever agent asked and whichever front end answers.

use tokio::sync::{oneshot, watch};
use tokio_util::sync::CancellationToken;
use troupe_core::{
    approval::{Answer, Prompt},
    ids::RunId,
};

type Waiting = Vec<(Prompt, oneshot::Sender<Answer>)>;

#[derive(Default)]
pub struct Desk(watch::Sender<Waiting>);

impl Desk {
    /// `None` when it is cancelled first.
    pub async fn ask(&self, prompt: Prompt, cancel: &CancellationToken) -> Option<Answer> {
        struct Withdraw<'a>(&'a Desk, String);
        impl Drop for Withdraw<'_> {
            fn drop(&mut self) {
                self.0.take(&self.1);
            }
        }
        let ((reply, answer), _withdraw) = (oneshot::channel(), Withdraw(self, prompt.id.clone()));
        self.0.send_modify(|waiting| waiting.push((prompt, reply)));
        cancel.run_until_cancelled(answer).await?.ok()
    }

    fn take(&self, id: &str) -> Option<oneshot::Sender<Answer>> {
        let mut reply = None;
        self.0.send_if_modified(|waiting| {
            reply = waiting
                .iter()
                .position(|(prompt, _)| prompt.id == id)
                .map(|n| waiting.remove(n).1);
            reply.is_some()
        });
        reply
    }

    /// Whether the prompt was still waiting.
    pub fn answer(&self, id: &str, answer: Answer) -> bool {
        self.take(id)
            .is_some_and(|reply| reply.send(answer).is_ok())
    }

    /// Oldest first.
    pub fn waiting(&self, run: Option<&RunId>) -> Vec<Prompt> {
        let waiting = self.0.borrow();
        waiting
            .iter()
            .map(|(prompt, _)| prompt)
            .filter(|prompt| run.is_none_or(|run| prompt.session.run() == *run))
            .cloned()
            .collect()
    }

    /// The oldest prompt of a run, once there is one.
    pub async fn next(&self, run: &RunId) -> Prompt {
        loop {
            if let Some(prompt) = self.waiting(Some(run)).into_iter().next() {
                return prompt;
            }
            self.0
                .subscribe()
                .wait_for(|waiting| {
                    waiting
                        .iter()
                        .any(|(prompt, _)| prompt.session.run() == *run)
                })
                .await
                .ok();
        }
    }

    /// Returns when a prompt is no longer waiting.
    pub async fn gone(&self, id: &str) {
        self.0
            .subscribe()
            .wait_for(|waiting| waiting.iter().all(|(prompt, _)| prompt.id != id))
            .await
            .ok();
    }
}
