//! Writes what a job does into its journal, and reads what the coordinator says, for as long as the claim holds.

use super::{
    link::{CoordinatorLink, Outgoing},
    projects::Project,
};
use crate::{
    TeamError,
    remote::{
        RemoteError,
        entry::{Claim, Entry, Files, Outcome, Progress, Reply},
        journal::Journal,
        store::ProjectStore,
    },
};
use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, sleep_until},
};
use tokio_util::sync::CancellationToken;
use troupe_core::{
    event::{Change, Digest, Event, Record},
    ids::{CallId, PromptId, SessionId},
    session::Envelope,
    tool::Access,
};
use troupe_tools::Secrets;
use troupe_workspace::{ConflictKind, MemberCopy, Work};

/// How long the pieces of a streamed reply are collected for one entry.
const CHUNK_DELAY: Duration = Duration::from_millis(500);
/// A job that waits this long for a coordinator which says nothing gives its slot up. `resume` takes it up again.
const COORDINATOR_PATIENCE: Duration = Duration::from_secs(300);

pub(super) struct Writer<'a> {
    pub journal: Journal,
    pub claim: Claim,
    pub store: &'a ProjectStore,
    pub project: &'a Project,
    pub secrets: Arc<Secrets>,
    pub link: &'a CoordinatorLink,
    pub mail: mpsc::UnboundedSender<Envelope>,
    /// Winds the job's work down.
    pub cancel: &'a CancellationToken,
    /// What the member's copy began as.
    pub start: Option<Files>,
}

/// What a writer holds between two entries.
struct Pending {
    copy: Option<MemberCopy>,
    /// The calls under way that may change files.
    writing: HashSet<(SessionId, CallId)>,
    /// The content that this job has sent. What an earlier one sent may have been pruned.
    sent: HashSet<Digest>,
    records: Vec<Arc<Record>>,
    questions: HashMap<PromptId, oneshot::Sender<Reply>>,
    last_written: Instant,
    /// When the job was last free of any wait for the coordinator, or last heard from it.
    last_in_touch: Instant,
}

impl Pending {
    /// Whether one of these events ends a call that may have changed files.
    fn ends_write(&mut self, records: &[Arc<Record>]) -> bool {
        let mut ends_write = false;
        for record in records {
            let session = record.session.clone();
            match &record.event {
                Event::CallStart(start) if start.access != Access::Read => {
                    self.writing.insert((session, start.call_id.clone()));
                }
                Event::Result(result) => {
                    ends_write |= self.writing.remove(&(session, result.call_id.clone()))
                }
                Event::ScriptResult(_) => ends_write = true,
                _ => {}
            }
        }
        ends_write
    }
}

impl Writer<'_> {
    /// Returns once the job's outcome is stored.
    pub async fn run(
        mut self,
        mut outgoing: mpsc::UnboundedReceiver<Outgoing>,
    ) -> Result<(), TeamError> {
        let mut pending = Pending {
            copy: None,
            writing: HashSet::new(),
            sent: HashSet::new(),
            records: Vec::new(),
            questions: HashMap::new(),
            last_written: Instant::now(),
            last_in_touch: Instant::now(),
        };
        self.follow_state(0)?;
        loop {
            let next = tokio::select! {
                biased;
                next = outgoing.recv() => next,
                () = sleep_until(self.journal.next_poll()) => None,
            };
            match next {
                Some(Outgoing::End(outcome)) => return self.end(outcome, &mut pending).await,
                Some(other) => self.write(other, &mut pending).await?,
                None => self.read(&mut pending).await?,
            }
            if !pending.records.is_empty() && pending.last_written.elapsed() > CHUNK_DELAY {
                self.log(None, &mut pending).await?;
            }
            let is_waiting = !pending.questions.is_empty()
                || self.start.is_some() && self.link.allowance.borrow().awaits_renewal();
            if !is_waiting {
                pending.last_in_touch = Instant::now();
            } else if pending.last_in_touch.elapsed() > COORDINATOR_PATIENCE {
                self.cancel.cancel();
            }
        }
    }

    async fn write(&mut self, outgoing: Outgoing, pending: &mut Pending) -> Result<(), TeamError> {
        match outgoing {
            Outgoing::Records(records, None) => pending.records.extend(records),
            Outgoing::Records(records, Some(stored)) => {
                let mut files = None;
                if pending.ends_write(&records)
                    && let Some(copy) = &pending.copy
                {
                    files = self
                        .send_work(&mut copy.work().await?, &mut pending.sent)
                        .await?;
                }
                pending.records.extend(records);
                self.log(files, pending).await?;
                stored.send(()).ok();
            }
            Outgoing::Watch(copy) => pending.copy = Some(*copy),
            Outgoing::Ask(id, question, reply) => {
                pending.questions.insert(id.clone(), reply);
                self.append(&Entry::Asked(id, question), pending).await?;
            }
            Outgoing::Withdraw(id) => {
                if pending.questions.remove(&id).is_some() {
                    self.append(&Entry::Withdrawn(id), pending).await?;
                }
            }
            Outgoing::Note(note) => self.append(&Entry::Noted(note), pending).await?,
            Outgoing::End(_) => {}
        }
        Ok(())
    }

    async fn end(&mut self, mut outcome: Outcome, pending: &mut Pending) -> Result<(), TeamError> {
        let mut files = None;
        if let Outcome::Attempted(attempt) = &mut outcome
            && pending.copy.is_some()
            && !attempt.ending.is_paused()
        {
            files = self.send_work(&mut attempt.work, &mut pending.sent).await?;
        }
        self.log(files, pending).await?;
        self.append(&Entry::Ended(outcome), pending).await
    }

    /// Sends the content of a member's work, less what must stay on this machine. Gives the files, if the
    /// journal has them otherwise.
    async fn send_work(
        &self,
        work: &mut Work,
        sent: &mut HashSet<Digest>,
    ) -> Result<Option<Files>, TeamError> {
        let is_unread = work
            .faults
            .iter()
            .any(|fault| fault.kind == ConflictKind::TooManyFiles);
        if is_unread {
            return Ok(None);
        }
        let Some(start) = self.start.clone() else {
            return Ok(None);
        };
        let transfer = &self.project.transfer;
        let is_unsent = |change: &&Change| {
            change
                .after
                .is_some_and(|after| !sent.contains(&after.content))
        };
        let unsent: Vec<Change> = work.changes.iter().filter(is_unsent).cloned().collect();
        let withheld = transfer
            .withheld_among(&unsent, self.secrets.known())
            .await?;
        work.withhold(|path| withheld.contains_key(path));
        let versions = work.changes.iter().filter_map(|change| change.after);
        let contents = versions
            .map(|version| version.content)
            .filter(|content| sent.insert(*content));
        transfer.put_all(self.store, contents.collect()).await?;
        let files = Some(Files {
            changes: work.changes.clone(),
            ..start
        });
        Ok(files.filter(|files| self.journal.state.files.as_ref() != Some(files)))
    }

    async fn log(&mut self, files: Option<Files>, pending: &mut Pending) -> Result<(), TeamError> {
        if pending.records.is_empty() && files.is_none() {
            return Ok(());
        }
        let records = std::mem::take(&mut pending.records);
        let mut charged = self.link.allowance.borrow().unlogged.clone();
        // The coordinator counts a charge when it copies the events beside it.
        if records.is_empty() {
            charged.clear();
        }
        let logged = charged.len();
        let progress = Progress {
            records,
            files,
            charged,
        };
        self.append(&Entry::Logged(progress), pending).await?;
        self.follow_state(logged)
    }

    async fn append(&mut self, entry: &Entry, pending: &mut Pending) -> Result<(), TeamError> {
        while !self.journal.try_append(entry).await? {
            self.read(pending).await?;
        }
        pending.last_written = Instant::now();
        Ok(())
    }

    async fn read(&mut self, pending: &mut Pending) -> Result<(), TeamError> {
        let entries = self.journal.read().await?;
        self.follow_state(0)?;
        for entry in entries {
            pending.last_in_touch = Instant::now();
            match entry {
                // The session may have ended, and whoever asked may have stopped waiting.
                Entry::Mail(envelope) => drop(self.mail.send(envelope)),
                Entry::Answered(id, reply) => {
                    if let Some(asker) = pending.questions.remove(&id) {
                        asker.send(reply).ok();
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Fails if the job is no longer this worker's. The first `logged` charges are in the journal now.
    fn follow_state(&self, logged: usize) -> Result<(), TeamError> {
        let state = &self.journal.state;
        let open = state.held_by(&self.claim).ok_or(RemoteError::Superseded)?;
        if open.is_cancelled {
            self.cancel.cancel();
        }
        self.link.allowance.send_modify(|allowance| {
            allowance.unlogged.drain(..logged);
            allowance.grant = open.lease.clone();
        });
        Ok(())
    }
}
