//! The world as the actors see it: a model, a store and a retriever. Tools are in [`crate::tool`].

use crate::{
    approval::{Answer, Prompt},
    event::{Hit, Record},
    ids::{RunId, Seq, SessionId},
    model::{Delta, ModelError, ModelSpec, Reply, Request, ServedModel},
    session::Envelope,
};
use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use std::{path::PathBuf, pin::Pin, sync::Arc};

#[async_trait]
pub trait Model: Send + Sync {
    /// One attempt; the caller retries. Dropping the future abandons it.
    async fn complete(
        &self,
        request: &Request,
        stream: &(dyn for<'a> Fn(Delta<'a>) + Send + Sync),
    ) -> Result<Reply, ModelError>;

    /// Asks the server about the model, before each turn. It should be quick, and never fails.
    async fn describe(&self, _spec: &ModelSpec) -> ServedModel {
        ServedModel::default()
    }
}

/// Exact token counts. It may be slow, so it runs off the path of any request.
pub trait Tokenizer: Send + Sync {
    fn count(&self, text: &str) -> u32;
}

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
        "run {run} is damaged: {detail}. Its files are untouched; `troupe delete {run}` removes them"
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
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Durability {
    /// Handed to the operating system: it survives a kill.
    Written,
    /// On the disk: it survives a power cut.
    Synced,
}

pub type Stored = Pin<Box<dyn Future<Output = Result<(), StoreError>> + Send>>;

/// The log of one run, held by the process that drives it.
#[async_trait]
pub trait RunLog: Send + Sync {
    /// Queues the records at once, to be stored together or not at all, after those queued before.
    fn append(&self, records: Vec<Arc<Record>>, durability: Durability) -> Stored;

    /// Includes all that was queued before the call.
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

#[async_trait]
pub trait Store: Send + Sync {
    async fn create(&self, run: &RunId) -> Result<Arc<dyn RunLog>, StoreError>;

    /// Takes over a stored run, unless another process drives it.
    async fn open(&self, run: &RunId) -> Result<Arc<dyn RunLog>, StoreError>;

    async fn search(&self, query: &str, limit: usize) -> Result<Vec<Found>, StoreError>;
}

#[derive(Clone, Debug, Serialize)]
pub struct Found {
    pub session: SessionId,
    pub seq: Seq,
    pub snippet: String,
}

/// What another process may ask of a run's driver.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Command {
    Send {
        session: SessionId,
        message: Envelope,
    },
    /// For the root session, from its next turn.
    Choose(Box<crate::event::Choices>),
    Cancel,
    Prompts,
    Answer {
        prompt: String,
        answer: Answer,
    },
    Status,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Response {
    Done,
    Refused(String),
    Prompts(Vec<Prompt>),
    Status(Status),
}

/// One process's actors and pools.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Status {
    pub pid: u32,
    pub actors: Vec<ActorStatus>,
    pub pools: Vec<PoolStatus>,
    /// Since the process started.
    pub usage: crate::model::Usage,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ActorStatus {
    pub kind: String,
    pub id: String,
    pub parent: Option<String>,
    pub restarts: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PoolStatus {
    pub name: String,
    pub limit: usize,
    pub busy: usize,
    pub waiting: usize,
}

#[async_trait]
pub trait Driver: Send + Sync {
    async fn handle(&self, command: Command) -> Response;
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct RetrievalError(pub String);

#[async_trait]
pub trait Retriever: Send + Sync {
    /// The best passages first, with no threshold.
    async fn search(
        &self,
        bases: &[String],
        query: &str,
        top: usize,
    ) -> Result<Vec<Hit>, RetrievalError>;
}
