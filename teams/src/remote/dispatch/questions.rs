//! Answers what a worker asks, as if its session were on this machine.

use crate::{
    leader::LeaderLink,
    machine::Post,
    remote::entry::{Job, Question, Reply},
    worker::Coordinator,
};
use std::{collections::HashMap, sync::Arc};
use tokio::task::{AbortHandle, JoinSet};
use troupe_actors::ApprovalRequest;
use troupe_core::{
    approval::PromptKind,
    ids::{PromptId, SessionId},
};

/// The questions that are being answered. Dropping it takes them back from the person.
#[derive(Default)]
pub(super) struct Questions {
    answering: JoinSet<(PromptId, Reply)>,
    taken: HashMap<PromptId, AbortHandle>,
}

impl Questions {
    /// Begins on those of `open` that are new, and drops those that are no longer among them.
    pub fn follow(
        &mut self,
        link: &LeaderLink,
        job: &Arc<Job>,
        open: &HashMap<PromptId, Question>,
    ) {
        for (_, answering) in self.taken.extract_if(|id, _| !open.contains_key(id)) {
            answering.abort();
        }
        for (id, question) in open {
            if !self.taken.contains_key(id) {
                let reply = answer(link.clone(), job.clone(), question.clone());
                let own = id.clone();
                let answering = self.answering.spawn(async { (own, reply.await) });
                self.taken.insert(id.clone(), answering);
            }
        }
    }

    pub fn are_open(&self) -> bool {
        !self.taken.is_empty()
    }

    /// It is safe to cancel.
    pub async fn next_reply(&mut self) -> (PromptId, Reply) {
        while let Some(ended) = self.answering.join_next().await {
            if let Ok(reply) = ended {
                return reply;
            }
        }
        std::future::pending().await
    }
}

/// A worker speaks only for its own task, and only within the job's terms.
async fn answer(link: LeaderLink, job: Arc<Job>, question: Question) -> Reply {
    let context = &link.context;
    let run = &context.run;
    let task = job.assignment();
    let own = task.map_or_else(|| run.id.root(), |task| task.session.clone());
    let as_own = |named: SessionId| if job.owns(&named) { named } else { own.clone() };
    let mask = |text: &mut String| *text = run.secrets.known().mask(text).into_owned();
    match question {
        Question::Approval {
            session,
            tool,
            call,
            ask,
        } => {
            let request = ApprovalRequest {
                session: &as_own(session),
                tool: &tool,
                call: &call,
                ask: &ask,
                approval: job.terms.policy.approval,
                project: &run.environment().config.project,
            };
            let mut outcome = run.approvals.decide(request, &context.cancel).await;
            mask(&mut outcome.remark);
            Reply::Approval(outcome)
        }
        Question::Prompt(_, PromptKind::Approval { .. } | PromptKind::Plan { .. }) => {
            Reply::Prompt(None)
        }
        Question::Prompt(session, kind) => {
            let mut answer = run
                .approvals
                .ask(&as_own(session), kind, &context.cancel)
                .await;
            if let Some(answer) = &mut answer {
                mask(&mut answer.text);
            }
            Reply::Prompt(answer)
        }
        Question::Post(Post { id, to, text, .. }) => Reply::Post(match task {
            Some(task) => link.post(Post::of_task(id, &task.task, to, text)).await,
            None => Err("a check sends no mail".into()),
        }),
        Question::SetupGrant => Reply::SetupGrant(link.setup_grant().await),
    }
}
