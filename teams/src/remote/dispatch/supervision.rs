//! Follows one job from its assignment to its end, through its journal and its activity.

use super::{Dispatcher, mirror::Mirror, questions::Questions};
use crate::{
    TeamError,
    assignment::{Ending, Pause},
    leader::{LeaderLink, Mailbox},
    remote::{
        RemoteError,
        connection::MAX_NAME_CHARS,
        entry::{Claim, Entry, Job, Note, Order, Outcome, Position, Ticket, VERSION},
        journal::Journal,
        lease::{self, Lease},
        state::Current,
        transfer::Sides,
    },
    worker::Coordinator,
};
use futures_util::{FutureExt, future::BoxFuture};
use std::{
    collections::VecDeque,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep, sleep_until, timeout},
};
use tokio_util::sync::CancellationToken;
use troupe_cluster as cluster;
use troupe_core::{
    event::{Event, TaskClaimed},
    ids::MessageId,
    model::Usage,
    session::{Delivery, Envelope},
    text,
};
use troupe_task::OrTrace;

/// How long a worker is given to wind down after a cancel, and the servers to hear of it after that.
const WIND_DOWN: Duration = Duration::from_secs(5);
const LAST_WORD: Duration = Duration::from_secs(2);
const NO_WORKER_AFTER: Duration = Duration::from_secs(5);
/// A worker that hears nothing for several of these stops waiting for an answer.
const SIGN_OF_LIFE: Duration = Duration::from_secs(60);
/// How often a job is assigned again after Temporal has lost it, or a worker could not do it.
const MAX_REASSIGNMENTS: u32 = 12;
const REASSIGNMENT_WAIT: Duration = Duration::from_secs(2);
const FILES_ARE_NEW: &str = "Your copy of the project had to be made again, so some of your earlier changes may be gone. Look before you go on.";

pub(super) struct Ended {
    /// `None` if it was cancelled first.
    pub outcome: Option<Outcome>,
    pub worker: Option<String>,
    /// Of the events that were new to the team's log.
    pub usage: Usage,
}

pub(super) struct Supervision<'a> {
    dispatcher: &'a Dispatcher,
    link: &'a LeaderLink,
    journal: Journal,
    job: Job,
    mirror: Mirror<'a>,
    questions: Questions,
    /// All the task's mail, since each assignment needs it.
    mail: Vec<Envelope>,
    replies: VecDeque<Entry>,
    /// The claim, and how many notes, the team has been told of.
    claim: Option<Claim>,
    notes: usize,
    last_written: Instant,
}

/// Whether Temporal has lost track of the job, or its worker has stopped for want of a coordinator.
fn is_lost(ended: &Result<Option<Outcome>, TeamError>) -> bool {
    match ended {
        Ok(Some(Outcome::Attempted(attempt))) => {
            attempt.ending == Ending::Paused(Pause::Interrupted)
        }
        Ok(Some(Outcome::Checked(result))) => result.outputs.is_empty(),
        Err(TeamError::Remote(RemoteError::Abandoned(_))) => true,
        _ => false,
    }
}

/// What was wrong with the worker's machine, if that is why the job ended.
fn workers_fault(ended: &Result<Option<Outcome>, TeamError>) -> Option<&str> {
    match ended {
        Ok(Some(Outcome::Attempted(attempt))) => match &attempt.ending {
            Ending::Paused(Pause::Fault(cause)) => Some(cause),
            _ => None,
        },
        Ok(Some(Outcome::Fault(cause))) | Err(TeamError::Remote(RemoteError::Refused(cause))) => {
            Some(cause)
        }
        _ => None,
    }
}

impl<'a> Supervision<'a> {
    pub async fn run(
        dispatcher: &'a Dispatcher,
        link: &'a LeaderLink,
        journal: Journal,
        job: Job,
        cancel: &CancellationToken,
    ) -> Result<Ended, TeamError> {
        let _alone = dispatcher.journals.lock(&journal.name).await;
        let mirror = Mirror::new(&link.context, Arc::new(job.clone()));
        let mut this = Self {
            dispatcher,
            link,
            journal,
            job,
            mirror,
            questions: Questions::default(),
            mail: Vec::new(),
            replies: VecDeque::new(),
            claim: None,
            notes: 0,
            last_written: Instant::now(),
        };
        let too_late = async {
            cancel.cancelled().await;
            sleep(WIND_DOWN).await;
        };
        let outcome = tokio::select! {
            outcome = this.supervise(cancel) => outcome,
            () = too_late => Ok(None),
        };
        if !matches!(outcome, Ok(Some(_))) {
            let revoked = timeout(LAST_WORD, this.revoke()).await;
            revoked.or_trace("taking a job back");
        }
        let worker = this.claim.as_ref().map(name_of);
        this.note_claim(None);
        Ok(Ended {
            outcome: outcome?,
            worker,
            usage: this.mirror.usage,
        })
    }

    async fn supervise(
        &mut self,
        cancel: &CancellationToken,
    ) -> Result<Option<Outcome>, TeamError> {
        let (mailbox, mut mail) = mpsc::unbounded_channel();
        if let Some(task) = self.job.assignment() {
            let opened = self
                .link
                .open_mailbox(task.task.clone(), Mailbox::Journal(mailbox));
            self.mail = opened.await.ok_or(TeamError::Interrupted)?;
        }
        self.read().await?;
        self.seed().await?;
        let mut is_assigned = self.is_assigned();
        let mut tries = 0;
        loop {
            if !is_assigned {
                if cancel.is_cancelled() {
                    return Ok(None);
                }
                self.assign().await?;
            }
            is_assigned = false;
            let ended = self.follow(&mut mail, cancel).await;
            if cancel.is_cancelled() || tries == MAX_REASSIGNMENTS {
                return ended;
            }
            if let Some(cause) = workers_fault(&ended) {
                if !self.has_other_workers().await {
                    return ended;
                }
                let news = format!("Trying another worker, since {cause}");
                self.dispatcher.tell_once(self.link, news);
            } else if !is_lost(&ended) {
                return ended;
            }
            // A worker that fails at once is always free, so the others must be given time.
            cancel
                .run_until_cancelled(sleep(REASSIGNMENT_WAIT * tries))
                .await;
            tries += 1;
        }
    }

    async fn has_other_workers(&self) -> bool {
        let workers = self.dispatcher.cluster.pollers().await;
        workers.is_ok_and(|workers| workers.len() > 1)
    }

    /// Whether an earlier process has assigned this very job, which is under way or has its answer.
    fn is_assigned(&self) -> bool {
        self.journal.state.current.as_ref().is_some_and(|current| {
            let is_of_use = match &current.outcome {
                None => !current.is_cancelled,
                Some(Outcome::Attempted(attempt)) => !attempt.ending.is_paused(),
                // A check is asked for again in order to run again.
                Some(_) => false,
            };
            let is_new = self.job.assignment().is_some_and(|task| task.is_first);
            is_of_use && !is_new && current.job.is_same_as(&self.job)
        })
    }

    async fn read(&mut self) -> Result<(), TeamError> {
        for entry in self.journal.read().await? {
            if let Entry::Logged(progress) = entry {
                self.mirror.copy(progress).await?;
            }
        }
        Ok(())
    }

    async fn append(&mut self, entry: &Entry) -> Result<(), TeamError> {
        while !self.journal.try_append(entry).await? {
            self.read().await?;
        }
        self.last_written = Instant::now();
        Ok(())
    }

    /// Gives the journal the task's log again, if the store has lost some of that or of the member's files.
    async fn seed(&mut self) -> Result<(), TeamError> {
        if self.mirror.is_ahead_of(&self.journal.state.logged).await? || !self.has_files().await? {
            let records = self.mirror.records().await?;
            self.append(&Entry::Seeded(records)).await?;
        }
        if let Some(count) = self.journal.state.seeded {
            // A prompt, so that an answer which spoke of the lost files is not taken as it is.
            let id = MessageId::new(format!("files-{count}"));
            self.mail
                .push(Envelope::new(id, FILES_ARE_NEW, Delivery::Queue));
        }
        Ok(())
    }

    /// Whether the member's files, as the journal has them, can be had.
    async fn has_files(&self) -> Result<bool, TeamError> {
        let Some(files) = &self.journal.state.files else {
            return Ok(true);
        };
        let store = self.dispatcher.store(self.link);
        let transfer = &self.dispatcher.transfer;
        match transfer
            .fetch_changes(&store, &files.changes, Sides::After)
            .await
        {
            Err(TeamError::Remote(RemoteError::Lacking(_))) => Ok(false),
            fetched => fetched.map(|()| true),
        }
    }

    async fn assign(&mut self) -> Result<(), TeamError> {
        self.append(&Entry::Assigned(Arc::new(self.job.clone())))
            .await?;
        if let Order::Attempt(task) = &mut self.job.order {
            task.is_first = false;
        }
        self.notes = 0;
        Ok(())
    }

    /// Makes sure that nothing more comes of the job, and spares a worker the trouble of finding that out.
    async fn revoke(&mut self) {
        let Some(position) = self.journal.state.open().map(|open| open.position) else {
            return;
        };
        let revoked = self.append(&Entry::Revoked).await;
        revoked.or_trace("revoking a job");
        let id = self.activity_id(position);
        let ended = self.dispatcher.cluster.terminate(&id).await;
        ended.or_trace("ending an activity");
    }

    fn activity_id(&self, assigned: Position) -> String {
        format!(
            "{}/{}/{assigned}",
            self.dispatcher.project, self.journal.name
        )
    }

    /// Starts the assignment's activity, or finds it running, and waits for its end.
    fn activity(&self, assigned: Position) -> BoxFuture<'a, Result<cluster::Ending, RemoteError>> {
        let dispatcher = self.dispatcher;
        let id = self.activity_id(assigned);
        let ticket = serde_json::json!(Ticket {
            version: VERSION.into(),
            project: dispatcher.project.clone(),
            journal: self.journal.name.clone(),
            assigned,
        })
        .to_string();
        let environment = self.link.context.run.environment();
        let seconds = environment.config.settings.workers.heartbeat_timeout_s;
        let heartbeat = Duration::from_secs(seconds.get().into());
        let tell = dispatcher.store(self.link).tell;
        async move {
            let run = || dispatcher.cluster.run(&id, &ticket, heartbeat);
            dispatcher.queue_patience.until_answered(&tell, run).await
        }
        .boxed()
    }

    /// Follows the present assignment until it has an outcome. `None` if it is cancelled with no worker at it.
    async fn follow(
        &mut self,
        mail: &mut mpsc::UnboundedReceiver<Envelope>,
        cancel: &CancellationToken,
    ) -> Result<Option<Outcome>, TeamError> {
        let began = Instant::now();
        let mut activity = self.activity(self.current()?.position);
        let mut activity_end = None;
        loop {
            self.report()?;
            let current = self.current()?;
            if let Some(outcome) = &current.outcome {
                return Ok(Some(outcome.clone()));
            }
            if cancel.is_cancelled() && current.claim.is_none() {
                return Ok(None);
            }
            let is_cancelled = current.is_cancelled;
            match activity_end {
                Some(cluster::Ending::Refused(cause)) => {
                    return Err(RemoteError::Refused(cause).into());
                }
                Some(cluster::Ending::Dropped(cause)) => {
                    return Err(RemoteError::Abandoned(cause).into());
                }
                Some(cluster::Ending::Done) => {
                    return Err(
                        RemoteError::Abandoned("Temporal has lost track of it".into()).into(),
                    );
                }
                None => {}
            }
            if let Some(entry) = self.due(cancel)? {
                self.append(&entry).await?;
                continue;
            }
            if began.elapsed() > NO_WORKER_AFTER {
                self.tell_if_no_worker();
            }
            tokio::select! {
                () = sleep_until(self.journal.next_poll()) => {}
                ended = &mut activity => activity_end = Some(ended?),
                Some(envelope) = mail.recv() => self.mail.push(envelope),
                (id, reply) = self.questions.next_reply() => self.replies.push_back(Entry::Answered(id, reply)),
                () = cancel.cancelled(), if !is_cancelled => {}
            }
            self.read().await?;
        }
    }

    fn current(&self) -> Result<&Current, RemoteError> {
        let current = self.journal.state.current.as_ref();
        current.ok_or(RemoteError::Superseded)
    }

    /// The next entry that the worker should have.
    fn due(&mut self, cancel: &CancellationToken) -> Result<Option<Entry>, TeamError> {
        if cancel.is_cancelled() && !self.current()?.is_cancelled {
            return Ok(Some(Entry::Cancelled));
        }
        if let Some(reply) = self.replies.pop_front() {
            return Ok(Some(reply));
        }
        let current = self.current()?;
        let is_unsent = |mail: &&Envelope| current.mail.iter().all(|sent| sent.id != mail.id);
        if let Some(mail) = self.mail.iter().find(is_unsent) {
            return Ok(Some(Entry::Mail(mail.clone())));
        }
        let context = &self.link.context;
        let share = Lease::share(&context.meter, context.team.max_parallel);
        if self.job.assignment().is_some() && lease::is_due(current.lease.as_ref(), &share) {
            return Ok(Some(Entry::Lease(share)));
        }
        let is_awaited = self.questions.are_open() && self.last_written.elapsed() > SIGN_OF_LIFE;
        Ok(is_awaited.then_some(Entry::Waiting))
    }

    /// Passes on to the team and the person what is new in the journal.
    fn report(&mut self) -> Result<(), TeamError> {
        self.note_claim(self.current()?.claim.clone());
        let current = self
            .journal
            .state
            .current
            .as_ref()
            .ok_or(RemoteError::Superseded)?;
        for note in current.notes.iter().skip(self.notes) {
            self.link.log(match note.clone() {
                Note::Approval(decided) => Event::Approval(decided),
                Note::Network(reached) => Event::Network(reached),
            });
        }
        self.notes = current.notes.len();
        // The terms are this process's own, and not what the store says they are.
        if !current.questions.is_empty() || self.questions.are_open() {
            let job = Arc::new(self.job.clone());
            self.questions.follow(self.link, &job, &current.questions);
        }
        Ok(())
    }

    fn note_claim(&mut self, claim: Option<Claim>) {
        if claim == self.claim {
            return;
        }
        if self.claim.is_some() {
            self.dispatcher.claimed.fetch_sub(1, Ordering::Relaxed);
        }
        if let Some(claim) = &claim {
            self.dispatcher.claimed.fetch_add(1, Ordering::Relaxed);
            if let Some(task) = self.job.assignment() {
                self.link.log(Event::TaskClaimed(TaskClaimed {
                    task: task.task.clone(),
                    worker: name_of(claim),
                }));
            }
        }
        self.claim = claim;
    }

    fn tell_if_no_worker(&self) {
        if self.dispatcher.claimed.load(Ordering::Relaxed) > 0 {
            return;
        }
        let environment = self.link.context.run.environment();
        let queue = &environment.config.settings.workers.queue;
        let news = format!(
            "No worker is free on the queue `{queue}`, so the team waits. Start one with `troupe worker`, with the same `[workers]` settings."
        );
        self.dispatcher.tell_once(self.link, news);
    }
}

fn name_of(claim: &Claim) -> String {
    text::one_line(&claim.worker, MAX_NAME_CHARS)
}
