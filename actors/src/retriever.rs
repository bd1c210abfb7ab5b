//! The retriever: it searches a session's knowledge bases, keeps to its limits and logs what it found.

use crate::crew::{Crew, Turn};
use actix::prelude::*;
use std::sync::{Arc, Weak};
use troupe_core::{
    context::estimate,
    event::{Event, Hit, Retrieval},
};

pub(crate) struct RetrieverActor(Weak<Crew>);

impl Actor for RetrieverActor {
    type Context = Context<Self>;
}

#[derive(Message)]
#[rtype("Result<Vec<Hit>, String>")]
struct Retrieve {
    turn: Arc<Turn>,
    query: String,
    /// What the context already says.
    known: Vec<Arc<str>>,
}

/// The passages for `query` that are similar enough, new to the context and within the token limit.
pub(crate) async fn retrieve(
    crew: &Arc<Crew>,
    turn: Arc<Turn>,
    query: String,
    known: Vec<Arc<str>>,
) -> Result<Vec<Hit>, String> {
    let start = || {
        let owner = Arc::downgrade(crew);
        RetrieverActor::start_in_arbiter(&crew.run.runtime.arbiter, move |_| RetrieverActor(owner))
    };
    crew.retriever
        .get_or_init(start)
        .send(Retrieve { turn, query, known })
        .await
        .map_err(|error| error.to_string())?
}

impl Handler<Retrieve> for RetrieverActor {
    type Result = ResponseFuture<Result<Vec<Hit>, String>>;

    fn handle(
        &mut self,
        Retrieve { turn, query, known }: Retrieve,
        _: &mut Context<Self>,
    ) -> Self::Result {
        let crew = self.0.upgrade();
        Box::pin(async move {
            let crew = crew.ok_or("the session has ended")?;
            let (retriever, limits) = (
                crew.run.runtime.registry.retrievers.latest(),
                turn.setting.config.settings.knowledge.clone(),
            );
            let (asked, top) = (
                troupe_core::text::head(&query, 2000).to_owned(),
                limits.top.get(),
            );
            let query = asked.clone();
            let search = tokio::spawn(async move {
                let retriever = retriever
                    .ok_or("this build has no knowledge bases; install troupe with the `knowledge` feature")?;
                retriever
                    .search(&turn.bases, &asked, 2 * top)
                    .await
                    .map_err(|error| error.0)
            });
            let found = search
                .await
                .unwrap_or_else(|error| Err(crate::panic_text(error)))
                .map(|hits| {
                    let (masker, mut kept, mut room) = (
                        crew.run.secrets.known(),
                        Vec::<Hit>::new(),
                        limits.max_result_tokens,
                    );
                    for mut hit in hits
                        .into_iter()
                        .filter(|hit| {
                            hit.similarity >= limits.similarity_threshold || hit.rare_term
                        })
                        .take(top)
                    {
                        hit.text = masker.mask(hit.text.trim()).into_owned();
                        let is_new = !known.iter().any(|text| text.contains(&hit.text))
                            && kept.iter().all(|other| other.text != hit.text);
                        if let Some(left) = room
                            .checked_sub(estimate(&troupe_tools::passages(std::slice::from_ref(
                                &hit,
                            ))))
                            .filter(|_| is_new)
                        {
                            room = left;
                            kept.push(hit);
                        }
                    }
                    kept
                });
            crew.link.log(Event::Retrieval(Retrieval {
                query,
                hits: found.clone().ok(),
                error: found.clone().err(),
            }));
            found
        })
    }
}
