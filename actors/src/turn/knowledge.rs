//! Searches a turn's knowledge bases within its limits, and logs what was found.

use super::context::Turn;
use std::sync::Arc;
use troupe_core::{
    context::estimate,
    event::{Event, Hit, Retrieval},
    ports::RetrievalError,
    text,
};
use troupe_tools::passages;

const MAX_QUERY_BYTES: usize = 2000;

/// The passages for `query` that are similar enough, new to `context` and within the token limit.
pub(crate) async fn retrieve(
    turn: &Turn,
    query: &str,
    context: &[Arc<str>],
) -> Result<Vec<Hit>, RetrievalError> {
    let query = text::head(query, MAX_QUERY_BYTES).to_owned();
    let top = turn.environment.config.settings.knowledge.top.get();
    let services = &turn.run.services;
    let search = services.search_knowledge(turn.bases.clone(), query.clone(), 2 * top);
    let found = search.await.map(|hits| select(turn, hits, context));
    turn.log(Event::Retrieval(Retrieval {
        query,
        hits: found.as_ref().ok().cloned(),
        error: found.as_ref().err().map(ToString::to_string),
    }));
    found
}

fn select(turn: &Turn, mut hits: Vec<Hit>, context: &[Arc<str>]) -> Vec<Hit> {
    let limits = &turn.environment.config.settings.knowledge;
    hits.retain(|hit| hit.similarity >= limits.similarity_threshold || hit.rare_term);
    // It may have been indexed before it was hidden, or from another project.
    let layout = turn.tool_session.sandbox.layout();
    hits.retain(|hit| !layout.hides(std::path::Path::new(&hit.path)));
    hits.truncate(limits.top.get());
    let mut room = limits.max_result_tokens;
    let mut kept: Vec<Hit> = Vec::new();
    for mut hit in hits {
        hit.text = turn.mask(hit.text.trim());
        let is_known = context.iter().any(|text| text.contains(&hit.text))
            || kept.iter().any(|other| other.text == hit.text);
        let tokens = estimate(&passages(std::slice::from_ref(&hit)));
        if !is_known && tokens <= room {
            room -= tokens;
            kept.push(hit);
        }
    }
    kept
}
