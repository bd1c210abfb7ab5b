use super::{builder, session};
use crate::support::*;
use troupe::{Delivery, EventStream, NewMessage, Session, Troupe, ids::Seq};

/// Gives a session many more events than a reader's queue holds.
async fn flood(session: &Session) {
    for _ in 0..2500 {
        let note = NewMessage::new("a note").delivery(Delivery::Note);
        session.send(note.clone()).await.unwrap();
        session.withdraw(note.id()).await.unwrap();
    }
}

async fn numbers(mut events: EventStream) -> Vec<Seq> {
    let mut numbers = Vec::new();
    while let Some(record) = events.next().await {
        numbers.push(record.unwrap().seq);
    }
    numbers
}

async fn stored_numbers(troupe: &Troupe, session: &Session) -> Vec<Seq> {
    let records = troupe.records(session.id()).await.unwrap();
    records.iter().map(|record| record.seq).collect()
}

#[tokio::test]
async fn a_reader_that_stalls_gets_every_event_once_and_in_order() {
    let stage = Stage::new();
    let troupe = builder(&stage).build().unwrap();
    let session = session(&troupe, &stage).await;
    let events = session.events();
    flood(&session).await;
    session.close().await.unwrap();
    let stored = stored_numbers(&troupe, &session).await;
    assert!(stored.len() > 4096, "{}", stored.len());
    assert_eq!(numbers(events).await, stored);
}

#[tokio::test]
async fn a_reader_that_comes_late_gets_the_events_before_it() {
    let stage = Stage::new();
    let troupe = builder(&stage).build().unwrap();
    let session = session(&troupe, &stage).await;
    session.ask("first").await.unwrap();
    let reader = tokio::spawn(numbers(session.events()));
    session.ask("second").await.unwrap();
    session.close().await.unwrap();
    let stored = stored_numbers(&troupe, &session).await;
    assert_eq!(reader.await.unwrap(), stored);
}
