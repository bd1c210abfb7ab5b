//! A base's passages, which a second program keeps in lancedb.

use crate::{
    KnowledgeError, Result,
    protocol::{Answer, Opening, PROGRAM, Receiver, Reply, Request, Row, Sender, VERSION},
};
use std::{
    path::{Path, PathBuf},
    process::Stdio,
};
use tokio::{
    process::{Child, ChildStdin, ChildStdout, Command},
    sync::{mpsc, oneshot},
};
use troupe_task::{OrTrace, blocking};

const MAX_QUERY_BYTES: usize = 2000;

type Call = (Request, oneshot::Sender<Reply>);

/// The table of one base. Its program ends when this is dropped.
pub struct Passages {
    calls: mpsc::UnboundedSender<Call>,
}

/// The program beside this one, or else the name to look for on `PATH`. It blocks.
fn program() -> PathBuf {
    let beside = std::env::current_exe().map(|own| own.with_file_name(PROGRAM));
    match beside {
        Ok(path) if path.exists() => path,
        _ => PROGRAM.into(),
    }
}

fn start() -> Result<Child> {
    Command::new(program())
        .arg(VERSION)
        // So that no relative entry of `PATH` leads into a workspace.
        .current_dir("/")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        // Ctrl-C cancels a turn, and the table stays open for the next.
        .process_group(0)
        .kill_on_drop(true)
        .spawn()
        .map_err(KnowledgeError::NoProgram)
}

/// Sends calls as they come and hands out the replies, until either side has gone.
async fn relay(
    mut child: Child,
    mut input: Sender<ChildStdin>,
    mut output: Receiver<ChildStdout>,
    mut calls: mpsc::UnboundedReceiver<Call>,
) {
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
        let mut child = blocking(start).await??;
        let (Some(input), Some(output)) = (child.stdin.take(), child.stdout.take()) else {
            return Err(KnowledgeError::ProgramStopped);
        };
        let mut input = Sender::new(input);
        let mut output = Receiver::new(output);
        // A program of another version says so without reading.
        if let Err(error) = input.send(&opening).await
            && error.kind() != std::io::ErrorKind::BrokenPipe
        {
            return Err(error.into());
        }
        let Ok(Some(reply)) = output.receive::<Reply>().await else {
            return Err(KnowledgeError::ProgramStopped);
        };
        reply.map_err(KnowledgeError::Database)?;
        let (calls, received) = mpsc::unbounded_channel();
        tokio::spawn(relay(child, input, output, received));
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
