//! The retriever: it keeps knowledge bases open for every session of the process, and searches them.

mod messages;

pub(crate) use messages::{Close, Search};

use actix::prelude::*;
use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};
use tokio::sync::Mutex;
use troupe_core::{
    event::Hit,
    ports::{KnowledgeBase, RankedHit, RetrievalError, Retriever},
};
use troupe_task::TaskError;

/// Each base that has been opened is kept until it is replaced or removed. There are at most this many.
const MAX_OPEN_BASES: usize = 64;

#[derive(Default)]
pub(crate) struct RetrieverActor {
    /// What opened the bases. When another is registered, they are closed.
    source: Option<Weak<dyn Retriever>>,
    bases: HashMap<String, BaseSlot>,
}

/// Locked while its base is opened, so that a team's members open it once between them.
type BaseSlot = Arc<Mutex<Option<Arc<dyn KnowledgeBase>>>>;

impl Actor for RetrieverActor {
    type Context = Context<Self>;
}

impl Handler<Search> for RetrieverActor {
    type Result = ResponseFuture<Result<Vec<Hit>, RetrievalError>>;

    fn handle(&mut self, search: Search, _: &mut Context<Self>) -> Self::Result {
        let source = Arc::downgrade(&search.source);
        let is_same_source = self
            .source
            .as_ref()
            .is_some_and(|last| last.ptr_eq(&source));
        if !is_same_source || self.bases.len() >= MAX_OPEN_BASES {
            self.bases.clear();
        }
        self.source = Some(source);
        let mut slots = Vec::new();
        for name in &search.bases {
            slots.push(self.bases.entry(name.clone()).or_default().clone());
        }
        // A plugin's code runs on a worker, where its panic costs this search alone.
        let task = tokio::spawn(search_all(search, slots));
        Box::pin(async { task.await.map_err(TaskError::from)? })
    }
}

impl Handler<Close> for RetrieverActor {
    type Result = ();

    fn handle(&mut self, Close(name): Close, _: &mut Context<Self>) {
        self.bases.remove(&name);
    }
}

async fn open(
    slot: &BaseSlot,
    name: &str,
    source: &dyn Retriever,
) -> Result<Arc<dyn KnowledgeBase>, RetrievalError> {
    let mut slot = slot.lock().await;
    if let Some(base) = &*slot
        && base.is_current().await
    {
        return Ok(base.clone());
    }
    *slot = None;
    Ok(slot.insert(source.open(name).await?).clone())
}

async fn search_all(search: Search, slots: Vec<BaseSlot>) -> Result<Vec<Hit>, RetrievalError> {
    if search.query.trim().is_empty() {
        return Ok(Vec::new());
    }
    let mut results = Vec::new();
    for (name, slot) in search.bases.iter().zip(&slots) {
        let base = open(slot, name, &*search.source).await?;
        results.push(base.search(&search.query, search.top).await?);
    }
    Ok(merge(results, search.top))
}

/// The best `top` of several bases' passages.
fn merge(results: Vec<Vec<RankedHit>>, top: usize) -> Vec<Hit> {
    let is_several = results.len() > 1;
    let mut all = Vec::new();
    for hits in results {
        // Each base's best scores near the top of its own scale, so its similarity sets it among the others.
        let similarities = hits.iter().map(|ranked| ranked.hit.similarity);
        let best = similarities.fold(0.05, f32::max);
        for mut ranked in hits {
            if ranked.hit.rare_term && is_several {
                ranked.score *= best.max(0.5);
            } else {
                ranked.score *= best;
            }
            all.push(ranked);
        }
    }
    all.sort_by(|a, b| b.score.total_cmp(&a.score));
    all.into_iter().take(top).map(|ranked| ranked.hit).collect()
}
