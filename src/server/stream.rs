//! A session's events as they come. Each reader pulls from the log at its own pace, so none slows an agent.

use super::{Request, Server, json};
use anyhow::Result;
use futures_util::{Stream, StreamExt, stream};
use std::{convert::Infallible, sync::Arc, time::Duration};
use troupe_core::{
    event::Record,
    ids::{Seq, SessionId},
};
use warp::{Reply, reply::Response, sse};

const PATIENCE: Duration = Duration::from_secs(10);
const IDLE_POLL: Duration = Duration::from_millis(150);
/// After a batch, so that a hundred readers of a fast agent cost it little.
const PAUSE: Duration = Duration::from_millis(60);

/// Where a stream goes on: after the browser's last event, or from `?from=`.
pub fn start_of(request: &Request) -> Seq {
    let resumed =
        request.header("last-event-id").and_then(|id| id.trim().parse::<Seq>().ok()).map(|seq| seq.saturating_add(1));
    resumed.or_else(|| request.query.get("from")?.parse().ok()).unwrap_or(0)
}

pub fn reply(events: impl Stream<Item = sse::Event> + Send + 'static) -> Response {
    // The first line makes the headers leave at once, and tells a browser how soon to reconnect.
    let opening = stream::iter([sse::Event::default().retry(Duration::from_millis(500))]);
    let (sender, mut receiver) = tokio::sync::mpsc::channel(256);
    tokio::spawn(async move {
        let mut events = std::pin::pin!(opening.chain(events));
        while let Some(event) = tokio::select! { event = events.next() => event, () = sender.closed() => None } {
            sender.send(Ok::<_, Infallible>(event)).await.ok();
        }
    });
    sse::reply(sse::keep_alive().stream(stream::poll_fn(move |context| receiver.poll_recv(context)))).into_response()
}

impl Server {
    /// Batches of new events, through any number of drivers, until the run is gone or damaged.
    pub(super) fn follow(
        self: &Arc<Self>,
        session: SessionId,
        from: Seq,
    ) -> impl Stream<Item = Vec<Record>> + Send + use<> {
        stream::unfold((self.clone(), session, from, None), |(server, session, from, mut read_at)| async move {
            let (store, run) = (&server.app.store, session.run());
            loop {
                tokio::time::sleep(if read_at.is_some() { PAUSE } else { Duration::ZERO }).await;
                let (live, revision) = (store.is_live(&run), store.revision(&run));
                let reading = match if live { store.follow(&session, from, PATIENCE).await } else { None } {
                    Some(reading) => reading,
                    None if live || read_at != Some((false, revision)) => store.read(&session, from).await.ok()?,
                    None => {
                        tokio::time::sleep(IDLE_POLL).await;
                        continue;
                    }
                };
                read_at = Some((live, revision));
                let records = reading.whole().ok()?;
                if let Some(next) = records.last().map(|last| last.seq + 1) {
                    return Some((records, (server, session, next, read_at)));
                }
            }
        })
    }

    pub(super) async fn events(self: &Arc<Self>, session: SessionId, request: &Request) -> Result<Response> {
        if !request.header("accept").is_some_and(|accept| accept.contains("text/event-stream")) {
            return json(&self.app.records(&session).await?.get(start_of(request) as usize..).unwrap_or_default());
        }
        let event = |record: Record| sse::Event::default().id(record.seq.to_string()).json_data(&record).ok();
        Ok(reply(
            self.follow(session, start_of(request))
                .flat_map(move |records| stream::iter(records.into_iter().filter_map(event))),
        ))
    }
}
