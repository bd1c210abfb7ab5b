//! Knowledge bases: documents cut into passages, embedded with candle, and searched in lancedb by
//! words and by meaning together.

mod base;
mod catalog;
mod documents;
mod docx;
mod embedder;
mod encoder;
mod error;
mod follow;
mod index;
mod model;
mod program;
pub mod protocol;
mod rank;
mod sources;
mod table;

pub use base::BaseInfo;
pub use documents::run_extractor_if_asked;
pub use embedder::Embedder;
pub use error::{KnowledgeError, Result};
pub use follow::SourceGuard;
pub use index::{IndexOutcome, Progress};
pub use sources::Sources;

use async_trait::async_trait;
use model::Model;
use protocol::{Query, Row};
use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
};
use table::Passages;
use tokio::sync::Mutex;
use troupe_core::ports::{KnowledgeBase, RankedHit, RetrievalError, Retriever};
use troupe_task::blocking;

type DownloadReport = Box<dyn Fn(&str) + Send + Sync>;

/// All the bases in one home. Nothing is loaded until one is used.
#[derive(Clone)]
pub struct KnowledgeStore {
    guard: SourceGuard,
    folder: PathBuf,
    cache: PathBuf,
    models: Arc<Mutex<HashMap<String, Arc<Model>>>>,
    report: Arc<OnceLock<DownloadReport>>,
}

impl KnowledgeStore {
    /// The bases below `home`, with their models downloaded to `cache`.
    pub fn new(home: &Path, cache: &Path, guard: SourceGuard) -> Self {
        Self {
            guard,
            folder: home.join("knowledge"),
            cache: cache.into(),
            models: Arc::default(),
            report: Arc::default(),
        }
    }

    /// Has `report` told how a model's download goes. Only the first call counts.
    pub fn report_downloads(&self, report: impl Fn(&str) + Send + Sync + 'static) {
        self.report.set(Box::new(report)).ok();
    }

    /// The model of this name or in this folder, which is fetched and loaded on its first use.
    async fn model(&self, name: &str) -> Result<Arc<Model>> {
        let mut loaded = self.models.lock().await;
        if let Some(model) = loaded.get(name).filter(|model| model.is_running()) {
            return Ok(model.clone());
        }
        let report = |news: &str| {
            if let Some(report) = self.report.get() {
                report(news);
            }
        };
        let folder =
            troupe_model::hub::locate(name, &self.cache, embedder::OPTIONAL_FILES, &report).await?;
        let model = Model::load(&folder).await.map_err(|error| match error {
            KnowledgeError::Program(cause) => KnowledgeError::LoadModel {
                model: name.into(),
                cause,
            },
            other => other,
        })?;
        let model = Arc::new(model);
        loaded.insert(name.into(), model.clone());
        Ok(model)
    }

    async fn passages(&self, base: &BaseInfo) -> Result<Passages> {
        Passages::open(&self.base_folder(&base.name).join("db"), base.dimensions).await
    }
}

fn retrieval_error(base: &str, cause: KnowledgeError) -> RetrievalError {
    RetrievalError::Failed {
        base: base.into(),
        cause: Arc::new(cause),
    }
}

#[async_trait]
impl Retriever for KnowledgeStore {
    async fn names(&self) -> std::result::Result<Vec<String>, RetrievalError> {
        let folder = self.folder.clone();
        let bases = blocking(move || base::list(&folder)).await?;
        Ok(bases.into_iter().flatten().map(|base| base.name).collect())
    }

    async fn open(
        &self,
        name: &str,
    ) -> std::result::Result<Arc<dyn KnowledgeBase>, RetrievalError> {
        let folder = self.base_folder(name);
        let record_in = folder.clone();
        let info = blocking(move || base::read_record(&record_in))
            .await?
            .map_err(|error| retrieval_error(name, error))?
            .ok_or_else(|| RetrievalError::UnknownBase(name.into()))?;
        let opened = tokio::try_join!(self.model(&info.model), self.passages(&info));
        let (model, passages) = opened.map_err(|error| retrieval_error(name, error))?;
        Ok(Arc::new(OpenBase {
            follower: follow::Follower::new(self.clone(), name),
            info,
            folder,
            model,
            passages,
        }))
    }
}

/// One base, with its model loaded and its table open.
struct OpenBase {
    follower: follow::Follower,
    info: BaseInfo,
    folder: PathBuf,
    model: Arc<Model>,
    passages: Passages,
}

impl OpenBase {
    /// The best passages of the files as they are now, or else marked as out of date.
    async fn rank_current(&self, query: &str, top: usize) -> Result<Vec<RankedHit>> {
        let has_looked = self.follower.catch_up(false).await;
        let hits = self.follower.mark(self.rank(query, top)).await?;
        if has_looked || !self.follower.can_update(&hits).await {
            return Ok(hits);
        }
        self.follower.catch_up(true).await;
        self.follower.mark(self.rank(query, top)).await
    }

    async fn rank(&self, query: &str, top: usize) -> Result<Vec<RankedHit>> {
        let candidates = rank::CANDIDATES.max(top);
        let (by_meaning, by_words) = tokio::try_join!(
            self.nearest(query, candidates),
            self.passages.matching(query, candidates)
        )?;
        let (Query { vector, terms }, by_meaning) = by_meaning;
        Ok(rank::fuse(
            &self.info.name,
            &vector,
            by_meaning,
            by_words,
            &terms,
        ))
    }

    /// What the model makes of a query, and the passages that are nearest to it.
    async fn nearest(&self, query: &str, limit: usize) -> Result<(Query, Vec<Row>)> {
        let query = self.model.query(query).await?;
        let rows = self.passages.nearest(&query.vector, limit).await?;
        Ok((query, rows))
    }
}

#[async_trait]
impl KnowledgeBase for OpenBase {
    async fn search(
        &self,
        query: &str,
        top: usize,
    ) -> std::result::Result<Vec<RankedHit>, RetrievalError> {
        let ranked = self.rank_current(query, top).await;
        ranked.map_err(|error| retrieval_error(&self.info.name, error))
    }

    /// Whether the base still exists, and can be searched. A new base of the same name has another id.
    async fn is_current(&self) -> bool {
        let folder = self.folder.clone();
        let record = blocking(move || base::read_record(&folder)).await;
        let is_running = self.passages.is_running() && self.model.is_running();
        is_running && matches!(record, Ok(Ok(Some(now))) if now.id == self.info.id)
    }
}
