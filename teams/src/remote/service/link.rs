//! The coordinator, its log, its person and its budget, as a session on a worker reaches them.

use crate::{
    machine::Post,
    remote::{
        entry::{Entry, Note, Outcome, Question, Reply},
        lease::Grant,
    },
    worker::Coordinator,
};
use async_trait::async_trait;
use parking_lot::Mutex;
use std::{collections::HashMap, sync::Arc};
use tokio::sync::{mpsc, oneshot, watch};
use troupe_actors::{
    ApprovalOutcome, ApprovalRequest, Approver, Lease, SessionHandle, ids::random_id,
};
use troupe_core::{
    approval::{Answer, DecidedBy, Decision, Need, PromptKind},
    event::{ApprovalDecided, Event, Record},
    ids::{PromptId, Seq, SessionId, TaskId},
    model::Usage,
    session::{Envelope, Input},
    store::{Durability, RunLog, StoreError, Stored},
};
use troupe_task::{OrTrace, TaskError};
use troupe_workspace::MemberCopy;

/// What the journal's writer is given, in order.
pub(super) enum Outgoing {
    /// With no sender, nobody waits for them, and they may go with later ones.
    Records(Vec<Arc<Record>>, Option<oneshot::Sender<()>>),
    Watch(Box<MemberCopy>),
    Ask(PromptId, Question, oneshot::Sender<Reply>),
    Withdraw(PromptId),
    Note(Note),
    End(Outcome),
}

/// The lease as the journal has it, and what has been spent since.
#[derive(Default)]
pub(super) struct Allowance {
    pub grant: Option<Grant>,
    pub unlogged: Vec<Usage>,
}

impl Allowance {
    pub fn awaits_renewal(&self) -> bool {
        match self.grant {
            Some(Ok(mut lease)) => {
                for usage in &self.unlogged {
                    lease.charge(*usage);
                }
                lease.is_spent()
            }
            Some(Err(_)) => false,
            None => true,
        }
    }
}

pub(super) struct CoordinatorLink {
    outgoing: mpsc::UnboundedSender<Outgoing>,
    pub allowance: watch::Sender<Allowance>,
    mail: Mutex<Option<mpsc::UnboundedReceiver<Envelope>>>,
    log: Mutex<HashMap<SessionId, Vec<Arc<Record>>>>,
    /// This machine's owner lets jobs out of the sandbox.
    is_unconfined: bool,
}

/// Takes a question back when whoever asked stops waiting.
struct Withdrawal<'a>(&'a CoordinatorLink, PromptId);

impl Drop for Withdrawal<'_> {
    fn drop(&mut self) {
        self.0.send(Outgoing::Withdraw(self.1.clone()));
    }
}

impl CoordinatorLink {
    /// `earlier` is the journal so far.
    pub fn new(
        earlier: Vec<Entry>,
        outgoing: mpsc::UnboundedSender<Outgoing>,
        mail: mpsc::UnboundedReceiver<Envelope>,
        is_unconfined: bool,
    ) -> Self {
        let link = Self {
            is_unconfined,
            outgoing,
            allowance: watch::Sender::default(),
            mail: Mutex::new(Some(mail)),
            log: Mutex::default(),
        };
        for entry in earlier {
            match entry {
                Entry::Seeded(records) => {
                    link.log.lock().clear();
                    link.keep(&records);
                }
                Entry::Logged(progress) => link.keep(&progress.records),
                _ => {}
            }
        }
        link
    }

    fn keep(&self, records: &[Arc<Record>]) {
        let mut log = self.log.lock();
        for record in records {
            log.entry(record.session.clone())
                .or_default()
                .push(record.clone());
        }
    }

    /// Once the job is lost, nothing is heard any more, and whoever waits is told so.
    pub fn send(&self, outgoing: Outgoing) {
        self.outgoing.send(outgoing).ok();
    }

    async fn put(&self, question: Question) -> Option<Reply> {
        let id = PromptId::new(random_id());
        let (reply, replied) = oneshot::channel();
        self.send(Outgoing::Ask(id.clone(), question, reply));
        let _withdrawal = Withdrawal(self, id);
        replied.await.ok()
    }
}

#[async_trait]
impl RunLog for CoordinatorLink {
    fn append(&self, records: Vec<Arc<Record>>, _: Durability) -> Stored {
        self.keep(&records);
        let is_chunk = |record: &Arc<Record>| matches!(record.event, Event::Chunk(_));
        // Nothing is done on the strength of a reply that is still coming.
        if !records.is_empty() && records.iter().all(is_chunk) {
            self.send(Outgoing::Records(records, None));
            return Box::pin(async { Ok(()) });
        }
        let (stored, is_stored) = oneshot::channel();
        self.send(Outgoing::Records(records, Some(stored)));
        Box::pin(async { is_stored.await.map_err(|_| TaskError::Cancelled.into()) })
    }

    async fn read(&self, session: &SessionId, from: Seq) -> Result<Vec<Record>, StoreError> {
        let log = self.log.lock();
        let records = log.get(session).into_iter().flatten();
        let wanted = records.filter(|record| record.seq >= from);
        Ok(wanted.map(|record| Record::clone(record)).collect())
    }

    async fn close(&self) -> Result<(), StoreError> {
        Ok(())
    }
}

#[async_trait]
impl Coordinator for CoordinatorLink {
    async fn attach(&self, _: TaskId, session: SessionHandle) -> Option<Vec<Envelope>> {
        let mut mail = self.mail.lock().take()?;
        let waiting = std::iter::from_fn(|| mail.try_recv().ok()).collect();
        tokio::spawn(async move {
            while let Some(envelope) = mail.recv().await {
                let fed = session.feed(Input::Message(envelope)).await;
                fed.or_trace("delivering mail");
            }
        });
        Some(waiting)
    }

    async fn post(&self, post: Post) -> Result<(), String> {
        match self.put(Question::Post(post)).await {
            Some(Reply::Post(sent)) => sent,
            _ => Err("the team cannot be reached".into()),
        }
    }

    async fn setup_grant(&self) -> Option<ApprovalDecided> {
        match self.put(Question::SetupGrant).await? {
            Reply::SetupGrant(granted) => granted,
            _ => None,
        }
    }

    fn log(&self, event: Event) {
        match event {
            Event::Approval(decided) => self.send(Outgoing::Note(Note::Approval(decided))),
            Event::Network(reached) => self.send(Outgoing::Note(Note::Network(reached))),
            other => tracing::debug!(kind = other.kind(), "an event stays on this worker"),
        }
    }

    fn watch(&self, copy: &MemberCopy) {
        self.send(Outgoing::Watch(Box::new(copy.clone())));
    }
}

#[async_trait]
impl Approver for CoordinatorLink {
    async fn ask(&self, session: &SessionId, kind: PromptKind) -> Option<Answer> {
        match self.put(Question::Prompt(session.clone(), kind)).await? {
            Reply::Prompt(answer) => answer,
            _ => None,
        }
    }

    async fn decide(&self, request: &ApprovalRequest<'_>) -> Option<ApprovalOutcome> {
        let stays_in_project = matches!(
            request.ask.need,
            Need::Network | Need::Git | Need::Secrets | Need::Destroy
        );
        if !stays_in_project && !self.is_unconfined {
            return Some(ApprovalOutcome {
                decision: Decision::Deny,
                by: DecidedBy::Policy,
                remark: String::new(),
            });
        }
        let question = Question::Approval {
            session: request.session.clone(),
            tool: request.tool.into(),
            call: request.call.clone(),
            ask: request.ask.clone(),
        };
        match self.put(question).await? {
            Reply::Approval(outcome) => Some(outcome),
            _ => None,
        }
    }
}

#[async_trait]
impl Lease for CoordinatorLink {
    fn charge(&self, usage: Usage) {
        self.allowance
            .send_modify(|allowance| allowance.unlogged.push(usage));
    }

    async fn renewed(&self) {
        let mut changes = self.allowance.subscribe();
        // The sender is `self`, so this cannot fail.
        changes
            .wait_for(|allowance| !allowance.awaits_renewal())
            .await
            .ok();
    }

    fn refusal(&self) -> Option<String> {
        self.allowance.borrow().grant.clone()?.err()
    }
}
