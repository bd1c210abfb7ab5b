//! The log of runs, as the rest of troupe reads and writes it.

use crate::{
    control::{Command, Driver, Response},
    event::{Event, Outcome, Record, RunKind},
    ids::{MessageId, RunId, Seq, SessionId},
    named_enum,
    session::Delivery,
};
use async_trait::async_trait;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::{path::PathBuf, pin::Pin, sync::Arc, time::Duration};
use troupe_task::TaskError;

#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    #[error("no run or session matches `{0}`; `troupe sessions` lists them")]
    NotFound(String),
    #[error("`{0}` matches several runs; type more of the id")]
    Ambiguous(String),
    #[error(
        "another process is driving run {0}; watch it with `troupe log {0} --follow` or write to it with `troupe send {0}`"
    )]
    Busy(RunId),
    #[error(
        "run {run} is damaged: {detail}. Its files are untouched. `troupe log {run}` shows what comes before the damage, `troupe fork {run}` goes on from there, and `troupe delete {run}` removes it"
    )]
    Damaged { run: RunId, detail: String },
    #[error("run {run} was written by a newer troupe ({what}); upgrade to open it")]
    Newer { run: RunId, what: String },
    #[error(
        "cannot write the log in {path}: {detail}. Nothing further was run; make room, then use `troupe resume`"
    )]
    Write { path: PathBuf, detail: String },
    #[error("cannot read {path}: {detail}")]
    Read { path: PathBuf, detail: String },
    #[error("the store crashed: {0}")]
    Crashed(#[from] TaskError),
}

/// How safe a write must be before it counts as done.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Durability {
    /// Handed to the operating system: it survives a kill.
    Written,
    /// On the disk: it survives a power cut.
    Synced,
}

/// Resolves once appended records are stored.
pub type Stored = Pin<Box<dyn Future<Output = Result<(), StoreError>> + Send>>;

/// The log of one run, held by the process that drives it.
#[async_trait]
pub trait RunLog: Send + Sync {
    /// Queues the records at once, to be stored together or not at all, after those queued before.
    fn append(&self, records: Vec<Arc<Record>>, durability: Durability) -> Stored;

    /// A session's events, with all that were queued before the call.
    async fn read(&self, session: &SessionId, from: Seq) -> Result<Vec<Record>, StoreError>;

    /// What had to be mended to open the log.
    fn mended(&self) -> Option<&str> {
        None
    }

    /// Lets other processes reach whoever drives the run.
    fn listen(&self, _driver: Arc<dyn Driver>) {}

    /// Syncs, and gives up the run.
    async fn close(&self) -> Result<(), StoreError>;
}

/// Where runs are kept. Every read and write of a log goes through the one that is registered.
///
/// The provided methods suit a store that one process uses. One that several share overrides them.
#[async_trait]
pub trait Store: Send + Sync {
    async fn create(&self, run: &RunId) -> Result<Arc<dyn RunLog>, StoreError>;

    /// Takes over a stored run, unless another process drives it.
    async fn open(&self, run: &RunId) -> Result<Arc<dyn RunLog>, StoreError>;

    /// The runs that have events and whose id starts with `prefix`, in any order.
    async fn ids(&self, prefix: &str) -> Result<Vec<RunId>, StoreError>;

    /// The events of every session in a run, a session at a time.
    async fn read_run(&self, run: &RunId) -> Result<Reading, StoreError>;

    /// The events of these runs, in their order, that hold every word of `query`.
    async fn search(
        &self,
        query: &str,
        limit: usize,
        runs: &[RunId],
    ) -> Result<Vec<SearchHit>, StoreError>;

    /// Removes a run that nobody drives.
    async fn delete(&self, run: &RunId) -> Result<(), StoreError>;

    /// A session's events from `from` on. With none yet, it may wait up to `patience` for some.
    async fn read(
        &self,
        session: &SessionId,
        from: Seq,
        _patience: Duration,
    ) -> Result<Reading, StoreError> {
        let mut reading = self.read_run(&session.run()).await?;
        reading
            .records
            .retain(|record| record.session == *session && record.seq >= from);
        Ok(reading)
    }

    async fn info(&self, run: &RunId) -> Result<Option<RunInfo>, StoreError> {
        let reading = self.read(&run.root(), 0, Duration::ZERO).await?;
        Ok(RunInfo::of(&reading.records))
    }

    /// Every run, newest first.
    async fn list(&self) -> Result<Vec<RunInfo>, StoreError> {
        let mut runs = Vec::new();
        for id in self.ids("").await? {
            runs.extend(self.info(&id).await?);
        }
        runs.sort_by(RunInfo::newest_first);
        Ok(runs)
    }

    /// For each of these runs, newest first, any damage that shows without reading all of them.
    async fn find_damage(&self, runs: &[RunId]) -> Result<Vec<Option<StoreError>>, StoreError> {
        Ok(vec![None; runs.len()])
    }

    /// Gives back room that no run needs.
    async fn tidy(&self) -> Result<(), StoreError> {
        Ok(())
    }

    /// Whether a process holds the run's lease. It must be quick.
    fn is_leased(&self, _run: &RunId) -> bool {
        false
    }

    /// A number that changes when a run's driver has stored something, if that is cheaper than a read.
    fn revision(&self, _run: &RunId) -> Option<u64> {
        None
    }

    /// The same, for what [`list`](Self::list) gives.
    fn list_revision(&self) -> Option<u64> {
        None
    }

    /// Asks the process that holds a run's lease. `None` when none answers.
    async fn command(&self, _run: &RunId, _command: Command) -> Option<Response> {
        None
    }
}

/// The events that could be read, and what stopped the reading short.
#[derive(Debug, Default)]
pub struct Reading {
    pub records: Vec<Record>,
    pub fault: Option<StoreError>,
}

impl Reading {
    /// The events, unless some could not be read.
    pub fn whole(self) -> Result<Vec<Record>, StoreError> {
        match self.fault {
            Some(fault) => Err(fault),
            None => Ok(self.records),
        }
    }
}

impl From<Vec<Record>> for Reading {
    fn from(records: Vec<Record>) -> Self {
        Self {
            records,
            fault: None,
        }
    }
}

/// An event that holds the text that was searched for.
#[derive(Clone, Debug, Serialize)]
pub struct SearchHit {
    pub session: SessionId,
    pub seq: Seq,
    pub snippet: String,
}

named_enum! {
    pub enum RunStatus { Running = "running", Done = "done", Failed = "failed", Stopped = "stopped", Interrupted = "interrupted" }
}

impl From<Outcome> for RunStatus {
    fn from(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Done => Self::Done,
            Outcome::Failed => Self::Failed,
            Outcome::Stopped => Self::Stopped,
            Outcome::Interrupted => Self::Interrupted,
        }
    }
}

/// Follows a run's status through the events of its root session.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StatusTracker {
    pub status: RunStatus,
    /// While prompts wait and no turn has begun: the status before them, which holds again if they are dropped.
    #[serde(
        default,
        rename = "beforePrompts",
        skip_serializing_if = "Option::is_none"
    )]
    before_prompts: Option<(RunStatus, Vec<MessageId>)>,
}

impl From<RunStatus> for StatusTracker {
    fn from(status: RunStatus) -> Self {
        Self {
            status,
            before_prompts: None,
        }
    }
}

impl StatusTracker {
    /// Says whether the status has changed.
    pub fn apply(&mut self, event: &Event) -> bool {
        let was = self.status;
        match (event, &mut self.before_prompts) {
            (Event::Queued(message), _) if message.delivery == Delivery::Note => {}
            (Event::Queued(message), Some((_, waiting))) => waiting.push(message.id.clone()),
            (Event::Queued(message), None) if was != RunStatus::Running => {
                self.status = RunStatus::Running;
                self.before_prompts = Some((was, vec![message.id.clone()]));
            }
            (Event::Dropped(dropped), Some((before, waiting))) => {
                waiting.retain(|id| *id != dropped.id);
                if waiting.is_empty() {
                    *self = (*before).into();
                }
            }
            (Event::TurnStart(_) | Event::TurnResume(_), _) => *self = RunStatus::Running.into(),
            (Event::TurnEnd(end), _) => *self = RunStatus::from(end.outcome).into(),
            _ => {}
        }
        self.status != was
    }
}

/// A run as it is listed.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RunInfo {
    pub id: RunId,
    pub kind: RunKind,
    pub title: String,
    pub cwd: PathBuf,
    /// As its log has it. A run that is `Running` with nobody driving it was interrupted.
    pub status: RunStatus,
    pub created: Timestamp,
    /// When it last began or ended work.
    pub used: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub forked_from: Option<SessionId>,
    /// Why its log cannot be read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fault: Option<String>,
}

impl RunInfo {
    /// The order in which runs are listed.
    pub fn newest_first(&self, other: &Self) -> std::cmp::Ordering {
        (other.created, &other.id).cmp(&(self.created, &self.id))
    }

    /// From the events of a run's root session. `None` if it never started.
    pub fn of(records: &[Record]) -> Option<Self> {
        let first = records.first()?;
        let start = crate::event::start_of(records)?;
        let mut tracker = StatusTracker::from(RunStatus::Done);
        let changes = records.iter().filter(|record| tracker.apply(&record.event));
        let used = changes.fold(first.time, |used, record| used.max(record.time));
        Some(Self {
            id: first.session.run(),
            kind: start.kind,
            title: start.title.clone(),
            cwd: start.cwd.clone(),
            status: tracker.status,
            used,
            forked_from: start.forked_from.clone(),
            created: first.time,
            fault: None,
        })
    }
}
