//! Knowledge bases: documents cut into passages, embedded with candle, and searched in lancedb by
//! words and by meaning together.

mod base;
mod documents;
mod embedder;
mod encoder;
mod index;
mod rank;
mod table;

pub use base::BaseInfo;
pub use documents::run_extractor_if_asked;
pub use embedder::Embedder;
pub use index::{Indexed, Progress, Sources};

use async_trait::async_trait;
use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::Arc,
};
use table::Passages;
use tokio::sync::Mutex;
use troupe_core::{
    event::Hit,
    ports::{RetrievalError, Retriever},
};

#[derive(Debug, thiserror::Error)]
pub enum KnowledgeError {
    /// What was asked for cannot be meant.
    #[error("{0}")]
    Usage(String),
    #[error("{0}")]
    Failed(String),
}

pub type Result<T> = std::result::Result<T, KnowledgeError>;

fn failed(error: impl std::fmt::Display) -> KnowledgeError {
    KnowledgeError::Failed(error.to_string().lines().next().unwrap_or_default().into())
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(failed)?
}

/// All the bases in one home. Nothing is loaded until one is used.
pub struct Library {
    folder: PathBuf,
    cache: PathBuf,
    embedders: Mutex<HashMap<String, Arc<Embedder>>>,
    /// By the id of the base, which a new base of the same name does not share.
    tables: Mutex<HashMap<String, Arc<Passages>>>,
}

impl Library {
    pub fn new(home: &Path, cache: &Path) -> Self {
        Self {
            folder: home.join("knowledge"),
            cache: cache.into(),
            embedders: Mutex::default(),
            tables: Mutex::default(),
        }
    }

    pub async fn embedder(&self, model: &str) -> Result<Arc<Embedder>> {
        let mut loaded = self.embedders.lock().await;
        if !loaded.contains_key(model) {
            let folder = troupe_model::hub::locate(model, &self.cache, embedder::OPTIONAL_FILES)
                .await
                .map_err(failed)?;
            let embedder = blocking(move || Embedder::load(&folder))
                .await
                .map_err(|error| failed(format!("{model}: {error}")))?;
            loaded.insert(model.into(), Arc::new(embedder));
        }
        Ok(loaded[model].clone())
    }

    async fn passages(&self, base: &BaseInfo) -> Result<Arc<Passages>> {
        let mut open = self.tables.lock().await;
        if !open.contains_key(&base.id) {
            open.insert(
                base.id.clone(),
                Arc::new(
                    Passages::open(&self.base_folder(&base.name).join("db"), base.dimensions)
                        .await?,
                ),
            );
        }
        Ok(open[&base.id].clone())
    }

    async fn search_base(&self, name: &str, query: &str, top: usize) -> Result<Vec<(f32, Hit)>> {
        let base = self.base(name)?;
        let (embedder, passages) =
            tokio::try_join!(self.embedder(&base.model), self.passages(&base))?;
        let (candidates, owned, model) = (
            rank::CANDIDATES.max(top),
            query.to_owned(),
            embedder.clone(),
        );
        let by_meaning = async {
            let vector = blocking(move || model.embed(&[&owned])).await?.remove(0);
            Ok((passages.nearest(&vector, candidates).await?, vector))
        };
        let ((near, vector), worded) =
            tokio::try_join!(by_meaning, passages.matching(query, candidates))?;
        let marked = rank::distinctive_terms(query, |word| embedder.tokens(word));
        Ok(rank::fuse(name, &vector, near, worded, &marked))
    }
}

#[async_trait]
impl Retriever for Library {
    async fn search(
        &self,
        bases: &[String],
        query: &str,
        top: usize,
    ) -> std::result::Result<Vec<Hit>, RetrievalError> {
        let mut hits = Vec::new();
        for name in bases.iter().filter(|_| !query.trim().is_empty()) {
            let found = self
                .search_base(name, query, top)
                .await
                .map_err(|error| RetrievalError(format!("knowledge base `{name}`: {error}")))?;
            // Each base's best scores near the top of its own scale, so its similarity sets it among the others.
            let best = found
                .iter()
                .map(|(_, hit)| hit.similarity)
                .fold(0.05, f32::max);
            hits.extend(found.into_iter().map(|(score, hit)| {
                (
                    score
                        * if hit.rare_term && bases.len() > 1 {
                            best.max(0.5)
                        } else {
                            best
                        },
                    hit,
                )
            }));
        }
        hits.sort_by(|a, b| b.0.total_cmp(&a.0));
        Ok(hits.into_iter().take(top).map(|(_, hit)| hit).collect())
    }
}
