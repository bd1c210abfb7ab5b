//! A registered store serves every read as well as every write.

use super::{builder, embed_example::InMemory, options, session};
use crate::support::*;
use troupe::{Troupe, ids::SessionId, store::RunStatus};

/// A troupe whose store, in memory, holds one closed session.
async fn with_one_run(stage: &Stage) -> (Troupe, SessionId) {
    let troupe = builder(stage).store(InMemory::default()).build().unwrap();
    let session = session(&troupe, stage).await;
    session.ask("FIRST").await.unwrap();
    session.close().await.unwrap();
    (troupe, session.id().clone())
}

#[tokio::test]
async fn the_built_in_store_gets_nothing() {
    let stage = Stage::new();
    with_one_run(&stage).await;
    assert_eq!(stage.sessions(), Vec::<Value>::new());
}

#[tokio::test]
async fn only_its_runs_are_listed() {
    let stage = Stage::new();
    stage.troupe(&["run", "in the built-in store"]);
    let (troupe, id) = with_one_run(&stage).await;
    let runs = troupe.runs().await.unwrap();
    assert_eq!(runs.len(), 1);
    assert_eq!(runs[0].id, id.run());
    assert_eq!(runs[0].status, RunStatus::Done);
}

#[tokio::test]
async fn an_id_is_resolved_from_it() {
    let stage = Stage::new();
    let (troupe, id) = with_one_run(&stage).await;
    assert_eq!(troupe.resolve(&id.as_str()[..6]).await.unwrap(), id);
}

#[tokio::test]
async fn a_request_is_replayed_from_it() {
    let stage = Stage::new();
    let (troupe, id) = with_one_run(&stage).await;
    let request = troupe.replay(&id, 1).await.unwrap();
    has(request.items.last().unwrap().message.text(), "FIRST");
}

#[tokio::test]
async fn a_session_is_forked_and_carried_on_in_it() {
    let stage = Stage::new();
    let (troupe, id) = with_one_run(&stage).await;
    let fork = troupe.fork(&id, None).await.unwrap().id;
    let session = troupe.open_session(&fork, options(&stage)).await.unwrap();
    session.ask("SECOND").await.unwrap();
    has_all(stage.model.last().said_by("user"), &["FIRST", "SECOND"]);
    assert_eq!(troupe.runs().await.unwrap().len(), 2);
}

#[tokio::test]
async fn a_run_is_deleted_from_it() {
    let stage = Stage::new();
    let (troupe, id) = with_one_run(&stage).await;
    troupe.delete(&id.run()).await.unwrap();
    assert!(troupe.runs().await.unwrap().is_empty());
}
