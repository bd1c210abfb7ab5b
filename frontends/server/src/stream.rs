//! Server-sent events.

use crate::{
    Server,
    feed::Batch,
    http::{Request, json},
};
use anyhow::Result;
use futures_util::{Stream, StreamExt, stream};
use serde::Serialize;
use std::{convert::Infallible, sync::Arc, time::Duration};
use tokio::sync::mpsc;
use troupe::{
    ids::{Seq, SessionId},
    task::OrTrace,
};
use warp::{Reply, http::HeaderValue, reply::Response, sse};

const KEEP_ALIVE: Duration = Duration::from_secs(15);

/// The first event that a client wants: the one after the browser's last, or the one in `?from=`.
fn first_wanted(request: &Request) -> Seq {
    if let Some(id) = request.header("last-event-id")
        && let Ok(last) = id.trim().parse::<Seq>()
    {
        return last.saturating_add(1);
    }
    request.param("from").parse().unwrap_or(0)
}

/// One server-sent event, whose data is JSON.
fn frame(id: Option<Seq>, data: &impl Serialize) -> String {
    let mut event = sse::Event::default();
    if let Some(id) = id {
        event = event.id(id.to_string());
    }
    event
        .json_data(data)
        .or_trace("encoding an event")
        .map(|event| event.to_string())
        .unwrap_or_default()
}

/// A response that streams `frames`. Each item is any number of frames, which leave in one write.
fn reply(frames: impl Stream<Item = String> + Send + 'static) -> Response {
    // The first line makes the headers leave at once, and tells a browser how soon to reconnect.
    let opening = stream::iter(["retry:500\n\n".to_owned()]);
    let (sender, mut receiver) = mpsc::channel(4);
    tokio::spawn(forward(opening.chain(frames), sender));
    let body = stream::poll_fn(move |context| receiver.poll_recv(context));
    let mut response = warp::reply::stream(body).into_response();
    let headers = response.headers_mut();
    headers.insert(
        "content-type",
        HeaderValue::from_static("text/event-stream"),
    );
    headers.insert("cache-control", HeaderValue::from_static("no-cache"));
    response
}

/// Passes frames on until they end or the client leaves, and fills each silence with a comment.
async fn forward(
    frames: impl Stream<Item = String>,
    sender: mpsc::Sender<Result<String, Infallible>>,
) {
    let mut frames = std::pin::pin!(frames);
    loop {
        let next = tokio::select! {
            text = frames.next() => text,
            () = tokio::time::sleep(KEEP_ALIVE) => Some(":\n\n".to_owned()),
            () = sender.closed() => None,
        };
        let Some(text) = next else {
            return;
        };
        sender.send(Ok(text)).await.ok();
    }
}

/// A batch's records as frames. They are encoded once, for all of its readers.
fn record_frames(batch: Arc<Batch>) -> String {
    let frames = batch.frames.get_or_init(|| {
        batch
            .records
            .iter()
            .map(|record| frame(Some(record.seq), record))
            .collect()
    });
    frames.clone()
}

impl Server {
    /// A session's events: a stream for a client that accepts one, or else those so far, as JSON.
    pub(super) async fn events(&self, session: SessionId, request: &Request) -> Result<Response> {
        let from = first_wanted(request);
        let accept = request.header("accept").unwrap_or_default();
        if accept.contains("text/event-stream") {
            let batches = self.feeds.follow(&self.troupe, session, from);
            return Ok(reply(batches.map(record_frames)));
        }
        let records = self.troupe.records(&session).await?;
        let wanted = records.get(from as usize..).unwrap_or_default();
        json(&wanted)
    }
}
