//! Server-sent events.

use super::{Request, Server, feed::Batch, json};
use anyhow::Result;
use futures_util::{Stream, StreamExt, stream};
use serde::Serialize;
use std::{convert::Infallible, sync::Arc, time::Duration};
use troupe_core::ids::{Seq, SessionId};
use warp::{Reply, http::HeaderValue, reply::Response, sse};

const KEEP_ALIVE: Duration = Duration::from_secs(15);

/// Where a stream goes on: after the browser's last event, or from `?from=`.
pub fn start_of(request: &Request) -> Seq {
    let resumed = request
        .header("last-event-id")
        .and_then(|id| id.trim().parse::<Seq>().ok())
        .map(|seq| seq.saturating_add(1));
    resumed
        .or_else(|| request.query.get("from")?.parse().ok())
        .unwrap_or(0)
}

pub fn frame(id: Option<Seq>, data: &impl Serialize) -> String {
    let event = id
        .into_iter()
        .fold(sse::Event::default(), |event, id| event.id(id.to_string()));
    event
        .json_data(data)
        .map(|event| event.to_string())
        .unwrap_or_default()
}

/// Each item is any number of frames, which leave in one write.
pub fn reply(frames: impl Stream<Item = String> + Send + 'static) -> Response {
    // The first line makes the headers leave at once, and tells a browser how soon to reconnect.
    let opening = stream::iter(["retry:500\n\n".to_owned()]);
    let (sender, mut receiver) = tokio::sync::mpsc::channel(4);
    tokio::spawn(async move {
        let mut frames = std::pin::pin!(opening.chain(frames));
        while let Some(text) = tokio::select! {
            text = frames.next() => text,
            () = tokio::time::sleep(KEEP_ALIVE) => Some(":\n\n".into()),
            () = sender.closed() => None,
        } {
            sender.send(Ok::<_, Infallible>(text)).await.ok();
        }
    });
    let mut response =
        warp::reply::stream(stream::poll_fn(move |context| receiver.poll_recv(context)))
            .into_response();
    response.headers_mut().insert(
        "content-type",
        HeaderValue::from_static("text/event-stream"),
    );
    response
        .headers_mut()
        .insert("cache-control", HeaderValue::from_static("no-cache"));
    response
}

impl Server {
    pub(super) async fn events(&self, session: SessionId, request: &Request) -> Result<Response> {
        if !request
            .header("accept")
            .is_some_and(|accept| accept.contains("text/event-stream"))
        {
            return json(
                &self
                    .app
                    .records(&session)
                    .await?
                    .get(start_of(request) as usize..)
                    .unwrap_or_default(),
            );
        }
        let frames = |batch: Arc<Batch>| {
            batch
                .sent
                .get_or_init(|| {
                    batch
                        .records
                        .iter()
                        .map(|record| frame(Some(record.seq), record))
                        .collect()
                })
                .clone()
        };
        Ok(reply(
            self.feeds
                .follow(&self.app.store, session, start_of(request))
                .map(frames),
        ))
    }
}
