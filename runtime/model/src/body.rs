//! Reads the body of a provider's response: as events, or as the text of an error.

use futures_util::{StreamExt, TryStreamExt, stream::BoxStream};
use reqwest::Response;
use std::{
    sync::{Arc, Mutex},
    time::Duration,
};
use tokio::time::timeout;
use tokio_util::{
    codec::{FramedRead, LinesCodec},
    io::StreamReader,
};
use troupe_core::model::Api;
use troupe_task::root_cause;

const MAX_STREAM_BYTES: usize = 256_000_000;
pub const ENDLESS: &str = "the reply's stream is over 256 MB; set `model.max_output_tokens`";
const KEPT_BYTES: usize = 16_000;

/// The last bytes of a stream, which may explain it if its events do not.
#[derive(Clone, Default)]
pub struct StreamTail(Arc<Mutex<Vec<u8>>>);

impl StreamTail {
    fn push(&self, bytes: &[u8]) {
        let Ok(mut kept) = self.0.lock() else { return };
        // The mark keeps the rest of a line that is cut from passing for the start of one.
        if let Some(excess) = kept.len().checked_sub(KEPT_BYTES) {
            kept.splice(..excess, *b"...");
        }
        kept.extend_from_slice(bytes);
    }

    pub fn text(&self) -> String {
        self.0
            .lock()
            .map(|kept| String::from_utf8_lossy(&kept).into_owned())
            .unwrap_or_default()
    }
}

/// The text of each event in a reply's stream, or the cause of its breaking. The bytes also go to
/// `tail`.
pub fn events(
    response: Response,
    api: Api,
    tail: StreamTail,
) -> BoxStream<'static, Result<String, String>> {
    let mut total = 0;
    let bytes = response
        .bytes_stream()
        .map_err(std::io::Error::other)
        .and_then(move |bytes| {
            total += bytes.len();
            tail.push(&bytes);
            std::future::ready(if total > MAX_STREAM_BYTES {
                Err(std::io::Error::other(ENDLESS))
            } else {
                Ok(bytes)
            })
        })
        .boxed();
    if api == Api::Ollama {
        let lines = FramedRead::new(StreamReader::new(bytes), LinesCodec::new());
        return lines.map_err(|error| root_cause(&error)).boxed();
    }
    sse_stream::SseByteStream::new(bytes)
        .map_ok(|event| event.data.unwrap_or_default())
        .map_err(|error| root_cause(&error))
        .boxed()
}

/// An error that came on a line that event parsers drop, or as the whole body of a 200.
pub fn error_outside_events(tail: &str, api: Api) -> Option<&str> {
    if let Some(error) = tail.lines().find_map(|line| line.strip_prefix("error: ")) {
        return Some(error);
    }
    let whole = tail.trim();
    let is_error = api != Api::Ollama
        && whole.starts_with(['{', '['])
        && whole.contains("\"error\"")
        && !whole.contains("\ndata:");
    is_error.then_some(whole)
}

/// The start of a body, or as much of it as comes with no pause longer than `patience`.
pub async fn start_of(mut response: Response, patience: Duration) -> String {
    let mut body = Vec::new();
    while body.len() < KEPT_BYTES
        && let Ok(Ok(Some(chunk))) = timeout(patience, response.chunk()).await
    {
        body.extend_from_slice(&chunk);
    }
    String::from_utf8_lossy(&body).into_owned()
}
