//! Requests and responses, and the status that each error gets.

use anyhow::Result;
use futures_util::{Stream, StreamExt};
use serde::{Serialize, de::DeserializeOwned};
use std::collections::HashMap;
use troupe::{ErrorKind, config::ConfigError};
use warp::{
    Buf, Reply,
    http::{HeaderMap, StatusCode},
    reply::Response,
};

/// Room for a message with a few images.
const MAX_BODY_BYTES: usize = 24_000_000;

/// What the routes read of an HTTP request.
#[derive(Clone)]
pub struct Request {
    pub headers: HeaderMap,
    pub query: HashMap<String, String>,
    pub body: Vec<u8>,
}

impl Request {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub fn cookie(&self, name: &str) -> Option<&str> {
        self.header("cookie")?
            .split(';')
            .find_map(|pair| pair.trim().strip_prefix(name)?.strip_prefix('='))
    }

    /// A parameter of the query. A missing one is empty.
    pub fn param(&self, name: &str) -> &str {
        self.query.get(name).map_or("", String::as_str)
    }

    /// The body, parsed as JSON. An empty one is an empty object.
    pub fn json<T: DeserializeOwned>(&self) -> Result<T> {
        let body: &[u8] = if self.body.is_empty() {
            b"{}"
        } else {
            &self.body
        };
        serde_json::from_slice(body)
            .map_err(|error| bad_request(format!("the request's body is wrong: {error}")))
    }

    /// Collects the body, unless it is too large.
    pub async fn read_body(
        &mut self,
        body: impl Stream<Item = Result<impl Buf, warp::Error>>,
    ) -> Result<()> {
        let too_large = || {
            refusal(
                StatusCode::PAYLOAD_TOO_LARGE,
                "a request may be 24 MB at most",
            )
        };
        let declared = self
            .header("content-length")
            .and_then(|length| length.parse().ok());
        if declared.is_some_and(|bytes: usize| bytes > MAX_BODY_BYTES) {
            return Err(too_large());
        }
        let mut body = std::pin::pin!(body);
        while let Some(mut piece) = body.next().await.transpose()? {
            self.body.extend(piece.copy_to_bytes(piece.remaining()));
            if self.body.len() > MAX_BODY_BYTES {
                return Err(too_large());
            }
        }
        Ok(())
    }
}

/// An error of the server's own, with the status to answer it with.
#[derive(Debug, thiserror::Error)]
#[error("{reason}")]
struct Refusal {
    status: StatusCode,
    reason: String,
}

/// An error that is answered with `status`.
pub fn refusal(status: StatusCode, reason: impl Into<String>) -> anyhow::Error {
    let reason = reason.into();
    Refusal { status, reason }.into()
}

pub fn bad_request(reason: impl Into<String>) -> anyhow::Error {
    refusal(StatusCode::BAD_REQUEST, reason)
}

pub fn not_found() -> anyhow::Error {
    refusal(StatusCode::NOT_FOUND, "there is nothing at this address")
}

pub fn json(value: &impl Serialize) -> Result<Response> {
    Ok(warp::reply::json(value).into_response())
}

/// A response with the content type `kind`.
pub fn content(kind: &'static str, body: impl Reply) -> Result<Response> {
    Ok(warp::reply::with_header(body, "Content-Type", kind).into_response())
}

/// The status that an error is answered with.
pub fn status_of(error: &anyhow::Error) -> StatusCode {
    if let Some(refusal) = error.downcast_ref::<Refusal>() {
        return refusal.status;
    }
    if error.is::<ConfigError>() {
        return StatusCode::BAD_REQUEST;
    }
    match error.downcast_ref().map(troupe::Error::kind) {
        Some(ErrorKind::Usage) => StatusCode::BAD_REQUEST,
        Some(ErrorKind::NotFound) => StatusCode::NOT_FOUND,
        Some(ErrorKind::Conflict) => StatusCode::CONFLICT,
        Some(ErrorKind::Failed) | None => StatusCode::INTERNAL_SERVER_ERROR,
    }
}
