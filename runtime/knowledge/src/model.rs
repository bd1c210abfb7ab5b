//! An embedding model, which a second program runs.

use crate::{
    KnowledgeError, Result,
    program::Program,
    protocol::{Answer, ModelRequest, Opening, Query, Row, Text},
};
use std::path::Path;

/// A loaded model. Its program ends when this is dropped.
pub struct Model {
    program: Program<ModelRequest>,
    /// The length of its vectors.
    pub dimensions: usize,
}

impl Model {
    pub async fn load(folder: &Path) -> Result<Self> {
        let folder = std::path::absolute(folder)?;
        match Program::start(Opening::Model { folder }).await? {
            (program, Answer::Count(dimensions)) => Ok(Self {
                program,
                dimensions,
            }),
            _ => Err(KnowledgeError::ProgramStopped),
        }
    }

    pub fn is_running(&self) -> bool {
        self.program.is_running()
    }

    /// The passages of these documents, with their vectors.
    pub async fn rows(&self, documents: Vec<Text>) -> Result<Vec<Row>> {
        let request = ModelRequest::Documents(documents);
        self.program.call_for_rows(request).await
    }

    pub async fn query(&self, text: &str) -> Result<Query> {
        match self.program.call(ModelRequest::Query(text.into())).await? {
            Answer::Query(query) => Ok(query),
            _ => Err(KnowledgeError::ProgramStopped),
        }
    }
}
