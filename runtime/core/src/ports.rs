//! The models and knowledge bases, as the actors see them. The log is in [`crate::store`].

use crate::{
    event::Hit,
    model::{Delta, ModelError, ModelSpec, Reply, Request, ServedModel},
};
use async_trait::async_trait;
use std::sync::Arc;

/// A connection to a language model.
#[async_trait]
pub trait Model: Send + Sync {
    /// Makes one attempt at a request; the caller retries. Dropping the future abandons it.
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

/// Counts tokens exactly. It may be slow, so it runs off the path of any request.
pub trait Tokenizer: Send + Sync {
    fn count(&self, text: &str) -> u32;
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum RetrievalError {
    #[error("there is no knowledge base `{0}`; `troupe kb list` shows them")]
    UnknownBase(String),
    #[error("knowledge base `{base}`: {cause}")]
    Failed {
        base: String,
        cause: Arc<dyn std::error::Error + Send + Sync>,
    },
    #[error("this build has no knowledge bases; install troupe with the `knowledge` feature")]
    NoRetriever,
    #[error(transparent)]
    Crashed(#[from] troupe_task::TaskError),
}

/// A source of knowledge bases. The retriever actor keeps what it opens.
#[async_trait]
pub trait Retriever: Send + Sync {
    /// The names of the bases that it can open.
    async fn names(&self) -> Result<Vec<String>, RetrievalError>;

    async fn open(&self, name: &str) -> Result<Arc<dyn KnowledgeBase>, RetrievalError>;
}

/// One base, open for searching.
#[async_trait]
pub trait KnowledgeBase: Send + Sync {
    /// The best passages first, with no threshold.
    async fn search(&self, query: &str, top: usize) -> Result<Vec<RankedHit>, RetrievalError>;

    /// Whether its name still stands for it. A base that was removed or replaced is opened again.
    async fn is_current(&self) -> bool {
        true
    }
}

/// A passage and its place among those of its own base.
#[derive(Clone, Debug)]
pub struct RankedHit {
    /// Higher is better, on a scale that is the same for each search.
    pub score: f32,
    pub hit: Hit,
}
