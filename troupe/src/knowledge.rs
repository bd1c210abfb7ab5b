//! Knowledge bases. Searching goes through whichever retriever is registered; the built-in one, which a
//! build may lack, can also add to its bases and remove them.

pub use troupe_core::ports::{KnowledgeBase, RankedHit, RetrievalError};
#[cfg(feature = "knowledge")]
pub use troupe_knowledge::KnowledgeError;

#[cfg(feature = "knowledge")]
mod built_in;
#[cfg(not(feature = "knowledge"))]
#[path = "knowledge/absent.rs"]
mod built_in;

pub(crate) use built_in::BuiltInBases;

use crate::{
    error::{Error, Result},
    project::Project,
    troupe::Troupe,
};
use serde::Serialize;
use std::path::PathBuf;
use troupe_config::document::suggestion;
use troupe_core::event::{Choices, Hit};

/// A built-in knowledge base, as it is listed.
#[derive(Debug, Serialize)]
pub struct BaseSummary {
    pub name: String,
    pub model: String,
    pub sources: Vec<PathBuf>,
    pub files: usize,
    pub chunks: usize,
}

/// The built-in knowledge bases, and the fault of each that cannot be read.
#[derive(Debug, Default)]
pub struct BaseList {
    pub bases: Vec<BaseSummary>,
    pub faults: Vec<String>,
}

/// Documents to index.
pub struct Addition<'a> {
    pub base: &'a str,
    /// Files and folders. With none, the base's own sources are read again.
    pub paths: Vec<PathBuf>,
    /// The embedding model of a new base, in place of the configured one.
    pub model: Option<String>,
    /// Is told the bytes done, and the bytes in all.
    pub progress: &'a (dyn Fn(u64, u64) + Send + Sync),
}

/// What indexing did, counted in files.
#[derive(Debug)]
pub struct IndexReport {
    pub changed: usize,
    pub unchanged: usize,
    pub removed: usize,
    /// How many passages the base has now.
    pub chunks: usize,
    /// The path of each file that was left out, and why.
    pub left_out: Vec<(String, String)>,
}

impl Troupe {
    /// Has `report` told, a line at a time, how the download of an embedding model goes. Only the first call counts.
    pub fn report_downloads(&self, report: impl Fn(&str) + Send + Sync + 'static) {
        self.0.bases.report_downloads(report);
    }

    pub async fn knowledge_bases(&self) -> Result<BaseList> {
        self.0.bases.list().await
    }

    /// The best `top` passages of a base, with no threshold.
    pub async fn search_knowledge(&self, base: &str, query: &str, top: usize) -> Result<Vec<Hit>> {
        let retriever = self.registry().retrievers.latest();
        let retriever = retriever.ok_or(Error::NoKnowledge)?;
        // A blank query opens no base, and so would not notice a wrong name.
        if query.trim().is_empty() && !retriever.names().await?.iter().any(|name| name == base) {
            return Err(RetrievalError::UnknownBase(base.into()).into());
        }
        let found = self
            .runtime()
            .search_knowledge(vec![base.into()], query, top);
        Ok(found.await?)
    }

    /// Removes a built-in base. Its sources stay.
    pub async fn remove_knowledge_base(&self, name: &str) -> Result<()> {
        self.0.bases.remove(name).await?;
        self.runtime().close_base(name);
        Ok(())
    }

    /// Fails if the choices name a base that the retriever does not have.
    pub(crate) async fn check_bases(&self, choices: &Choices) -> Result<()> {
        let wanted = choices.bases.as_deref().unwrap_or_default();
        if wanted.is_empty() {
            return Ok(());
        }
        let retriever = self.registry().retrievers.latest();
        let known = retriever.ok_or(Error::NoKnowledge)?.names().await?;
        match wanted.iter().find(|name| !known.contains(name)) {
            Some(name) => Err(Error::UnknownBase {
                name: name.clone(),
                suggestion: suggestion(name, known.iter().map(String::as_str)),
            }),
            None => Ok(()),
        }
    }
}

impl Project {
    /// Indexes documents into a built-in base, without what is hidden here and with secrets masked.
    pub async fn add_to_knowledge_base(&self, addition: Addition<'_>) -> Result<IndexReport> {
        self.troupe.0.bases.add(self, addition).await
    }
}
