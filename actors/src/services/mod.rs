//! What the runs of one process share: the registry, the pools, the token counter and the prompts.

mod ledger;
mod pools;
mod prompts;

pub(crate) use pools::Pools;
pub use prompts::PendingPrompts;

use crate::{
    error::RunError,
    registry::Registry,
    retriever::{Close, RetrieverActor, Search},
};
use actix::Addr;
use ledger::LedgerThread;
use parking_lot::Mutex;
use std::sync::{Arc, OnceLock};
use troupe_config::Config;
use troupe_core::{
    control::PoolStatus,
    event::Hit,
    model::Usage,
    ports::{RetrievalError, Tokenizer},
    store::Store,
};
use troupe_task::TaskError;

pub(crate) struct Services {
    pub registry: Registry,
    pub prompts: Arc<PendingPrompts>,
    pub ledger: LedgerThread,
    /// What providers have charged since the process started.
    pub usage: Mutex<Usage>,
    pools: OnceLock<Pools>,
    retriever: Addr<RetrieverActor>,
}

impl Services {
    pub fn new(tokenizer: Arc<dyn Tokenizer>, retriever: Addr<RetrieverActor>) -> Self {
        Self {
            registry: Registry::default(),
            prompts: Arc::default(),
            ledger: LedgerThread::new(tokenizer),
            usage: Mutex::default(),
            pools: OnceLock::new(),
            retriever,
        }
    }

    /// The pools. The first settings to ask give them their sizes, for the whole process.
    pub fn pools(&self, config: &Config) -> &Pools {
        self.pools.get_or_init(|| Pools::new(config.settings.pool))
    }

    pub fn pool_status(&self) -> Vec<PoolStatus> {
        self.pools.get().map(Pools::status).unwrap_or_default()
    }

    pub fn store(&self) -> Result<Arc<dyn Store>, RunError> {
        self.registry.stores.latest().ok_or(RunError::NoStore)
    }

    /// The best passages of these bases, with no threshold.
    pub async fn search_knowledge(
        &self,
        bases: Vec<String>,
        query: String,
        top: usize,
    ) -> Result<Vec<Hit>, RetrievalError> {
        let source = self.registry.retrievers.latest();
        let search = Search {
            source: source.ok_or(RetrievalError::NoRetriever)?,
            bases,
            query,
            top,
        };
        let answer = self.retriever.send(search).await;
        answer.map_err(|_| TaskError::Cancelled)?
    }

    pub fn close_base(&self, name: &str) {
        self.retriever.do_send(Close(name.into()));
    }
}
