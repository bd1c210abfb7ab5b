//! A base's passages, which a second program keeps in lancedb.

use crate::{
    KnowledgeError, Result,
    protocol::{Answer, Opening, PROGRAM, Reply, Request, Row, VERSION},
};
use std::path::Path;
use troupe_companion::Connection;
use troupe_task::blocking;

const MAX_QUERY_BYTES: usize = 2000;

/// The table of one base. Its program ends when this is dropped.
pub struct Passages {
    connection: Connection<Request, Reply>,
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
        let connection = Connection::new(started);
        Ok(Self { connection })
    }

    /// Whether its program still runs.
    pub fn is_open(&self) -> bool {
        self.connection.is_open()
    }

    async fn call(&self, request: Request) -> Result<Answer> {
        let reply = self.connection.call(request).await;
        let reply = reply.ok_or(KnowledgeError::ProgramStopped)?;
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
