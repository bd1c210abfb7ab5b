//! A base's passages, which a second program keeps in lancedb.

use crate::{
    KnowledgeError, Result,
    protocol::{Answer, Opening, PROGRAM, Reply, Request, Row, VERSION},
};
use std::path::Path;
use tokio::sync::{mpsc, oneshot};
use troupe_companion::Started;
use troupe_task::{OrTrace, blocking};

const MAX_QUERY_BYTES: usize = 2000;

type Call = (Request, oneshot::Sender<Reply>);

/// The table of one base. Its program ends when this is dropped.
pub struct Passages {
    calls: mpsc::UnboundedSender<Call>,
}

/// Sends calls as they come and hands out the replies, until either side has gone.
async fn relay(started: Started, mut calls: mpsc::UnboundedReceiver<Call>) {
    let Started {
        mut child,
        mut input,
        mut output,
    } = started;
    let (waiting, mut callers) = mpsc::unbounded_channel();
    let send = async {
        while let Some((request, caller)) = calls.recv().await
            && waiting.send(caller).is_ok()
            && input.send(&request).await.is_ok()
        {}
    };
    let receive = async {
        while let Ok(Some(reply)) = output.receive().await
            && let Some(caller) = callers.recv().await
        {
            // A search may have been cancelled.
            caller.send(reply).ok();
        }
    };
    tokio::select! {
        () = send => {}
        () = receive => {}
    }
    calls.close();
    child.kill().await.or_trace("ending a table's program");
}

impl Passages {
    pub async fn open(folder: &Path, dimensions: usize) -> Result<Self> {
        Self::connect(folder, dimensions, false).await
    }

    /// Makes an empty table, with its full-text index.
    pub async fn create(folder: &Path, dimensions: usize) -> Result<Self> {
        Self::connect(folder, dimensions, true).await
    }

    async fn connect(folder: &Path, dimensions: usize, is_new: bool) -> Result<Self> {
        let opening = Opening {
            folder: std::path::absolute(folder)?,
            dimensions,
            is_new,
        };
        let started = blocking(|| troupe_companion::start(PROGRAM, VERSION)).await?;
        let mut started = started.map_err(KnowledgeError::NoProgram)?;
        // A program of another version says so without reading.
        if let Err(error) = started.input.send(&opening).await
            && error.kind() != std::io::ErrorKind::BrokenPipe
        {
            return Err(error.into());
        }
        let Ok(Some(reply)) = started.output.receive::<Reply>().await else {
            return Err(KnowledgeError::ProgramStopped);
        };
        reply.map_err(KnowledgeError::Database)?;
        let (calls, received) = mpsc::unbounded_channel();
        tokio::spawn(relay(started, received));
        Ok(Self { calls })
    }

    /// Whether its program still runs.
    pub fn is_open(&self) -> bool {
        !self.calls.is_closed()
    }

    async fn call(&self, request: Request) -> Result<Answer> {
        let (caller, reply) = oneshot::channel();
        self.calls
            .send((request, caller))
            .map_err(|_| KnowledgeError::ProgramStopped)?;
        let reply = reply.await.map_err(|_| KnowledgeError::ProgramStopped)?;
        reply.map_err(KnowledgeError::Database)
    }

    async fn find(&self, request: Request) -> Result<Vec<Row>> {
        match self.call(request).await? {
            Answer::Rows(rows) => Ok(rows),
            _ => Err(KnowledgeError::ProgramStopped),
        }
    }

    /// Puts `rows` in place of all that `paths` had, in one commit.
    pub async fn replace(&self, paths: &[String], rows: Vec<Row>) -> Result<()> {
        let paths = paths.to_vec();
        self.call(Request::Replace { paths, rows }).await?;
        Ok(())
    }

    /// Folds new rows into the indexes and drops old versions. Says how many passages there are.
    pub async fn optimize(&self) -> Result<usize> {
        match self.call(Request::Optimize).await? {
            Answer::Count(rows) => Ok(rows),
            _ => Err(KnowledgeError::ProgramStopped),
        }
    }

    /// The passages with a window that is nearest to `vector`.
    pub async fn nearest(&self, vector: &[f32], limit: usize) -> Result<Vec<Row>> {
        let vector = vector.to_vec();
        self.find(Request::Nearest { vector, limit }).await
    }

    /// The passages that match `words` best, by BM25.
    pub async fn matching(&self, words: &str, limit: usize) -> Result<Vec<Row>> {
        let words = troupe_core::text::head(words, MAX_QUERY_BYTES).to_owned();
        self.find(Request::Matching { words, limit }).await
    }
}
