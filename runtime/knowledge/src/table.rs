//! A base's passages, which a second program keeps in lancedb.

use crate::{
    KnowledgeError, Result,
    program::Program,
    protocol::{Answer, Opening, Row, TableRequest},
};
use std::path::Path;

const MAX_QUERY_BYTES: usize = 2000;

/// The table of one base. Its program ends when this is dropped.
pub struct Passages {
    program: Program<TableRequest>,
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
        let opening = Opening::Table {
            folder: std::path::absolute(folder)?,
            dimensions,
            is_new,
        };
        let (program, _) = Program::start(opening).await?;
        Ok(Self { program })
    }

    pub fn is_running(&self) -> bool {
        self.program.is_running()
    }

    /// Puts `rows` in place of all that `paths` had, in one commit.
    pub async fn replace(&self, paths: &[String], rows: Vec<Row>) -> Result<()> {
        let paths = paths.to_vec();
        self.program
            .call(TableRequest::Replace { paths, rows })
            .await?;
        Ok(())
    }

    /// Folds new rows into the indexes and drops old versions. Says how many passages there are.
    pub async fn optimize(&self) -> Result<usize> {
        match self.program.call(TableRequest::Optimize).await? {
            Answer::Count(rows) => Ok(rows),
            _ => Err(KnowledgeError::ProgramStopped),
        }
    }

    /// The passages with a window that is nearest to `vector`.
    pub async fn nearest(&self, vector: &[f32], limit: usize) -> Result<Vec<Row>> {
        let vector = vector.to_vec();
        let request = TableRequest::Nearest { vector, limit };
        self.program.call_for_rows(request).await
    }

    /// The passages that match `words` best, by BM25.
    pub async fn matching(&self, words: &str, limit: usize) -> Result<Vec<Row>> {
        let words = troupe_core::text::head(words, MAX_QUERY_BYTES).to_owned();
        let request = TableRequest::Matching { words, limit };
        self.program.call_for_rows(request).await
    }
}
