//! What a journal's entries come to. Both sides fold the same entries, so both know whose turn it is.

use super::{
    entry::{Claim, Entry, Files, Job, Note, Outcome, Position, Question},
    lease::Grant,
};
use std::{collections::HashMap, sync::Arc};
use troupe_core::{
    event::Record,
    ids::{PromptId, Seq, SessionId},
    session::Envelope,
};

#[derive(Default)]
pub(super) struct State {
    /// The last job, unless it was revoked.
    pub current: Option<Current>,
    /// The member's copy. It outlasts a job, as it would on one machine.
    pub files: Option<Files>,
    /// How many events each session has.
    pub logged: HashMap<SessionId, Seq>,
    /// How many events it was last seeded with, if it ever was. The member's files were lost then.
    pub seeded: Option<usize>,
}

pub(super) struct Current {
    pub position: Position,
    pub job: Arc<Job>,
    pub claim: Option<Claim>,
    pub lease: Option<Grant>,
    pub mail: Vec<Envelope>,
    /// Those of the present claim that are still open.
    pub questions: HashMap<PromptId, Question>,
    pub notes: Vec<Note>,
    pub is_cancelled: bool,
    pub outcome: Option<Outcome>,
}

impl State {
    pub fn apply(&mut self, position: Position, entry: &Entry) {
        match entry {
            Entry::Assigned(job) => {
                if job.assignment().is_some_and(|task| task.is_first) {
                    self.files = None;
                }
                self.current = Some(Current::new(position, job.clone()));
                return;
            }
            Entry::Seeded(records) => {
                *self = Self {
                    seeded: Some(records.len()),
                    ..Self::default()
                };
                self.count(records);
            }
            Entry::Revoked => self.current = None,
            Entry::Logged(progress) => {
                self.count(&progress.records);
                self.files = progress.files.clone().or(self.files.take());
            }
            _ => {}
        }
        if let Some(current) = &mut self.current {
            current.apply(entry);
        }
    }

    fn count(&mut self, records: &[Arc<Record>]) {
        for record in records {
            let count = record.seq.saturating_add(1);
            self.logged.insert(record.session.clone(), count);
        }
    }

    /// The job, while it has not ended.
    pub fn open(&self) -> Option<&Current> {
        let current = self.current.as_ref();
        current.filter(|current| current.outcome.is_none())
    }

    /// Whether a worker may take the job with this claim.
    pub fn admits(&self, claim: &Claim) -> bool {
        self.open().is_some_and(|open| {
            let is_later = |held: &Claim| held.attempt < claim.attempt;
            open.position == claim.assigned && open.claim.as_ref().is_none_or(is_later)
        })
    }

    /// The job, while the worker that made this claim may still write.
    pub fn held_by(&self, claim: &Claim) -> Option<&Current> {
        self.open()
            .filter(|open| open.claim.as_ref() == Some(claim))
    }
}

impl Current {
    fn new(position: Position, job: Arc<Job>) -> Self {
        Self {
            position,
            job,
            claim: None,
            lease: None,
            mail: Vec::new(),
            questions: HashMap::new(),
            notes: Vec::new(),
            is_cancelled: false,
            outcome: None,
        }
    }

    fn apply(&mut self, entry: &Entry) {
        match entry {
            Entry::Lease(grant) => self.lease = Some(grant.clone()),
            Entry::Mail(mail) => self.mail.push(mail.clone()),
            Entry::Answered(id, _) | Entry::Withdrawn(id) => drop(self.questions.remove(id)),
            Entry::Cancelled => self.is_cancelled = true,
            Entry::Claimed(claim) => {
                self.claim = Some(claim.clone());
                self.questions.clear();
            }
            Entry::Logged(progress) => {
                if let Some(Ok(lease)) = &mut self.lease {
                    for usage in &progress.charged {
                        lease.charge(*usage);
                    }
                }
            }
            Entry::Asked(id, question) => {
                self.questions.insert(id.clone(), question.clone());
            }
            Entry::Noted(note) => self.notes.push(note.clone()),
            Entry::Ended(outcome) => self.outcome = Some(outcome.clone()),
            Entry::Assigned(_) | Entry::Seeded(_) | Entry::Waiting | Entry::Revoked => {}
        }
    }
}
