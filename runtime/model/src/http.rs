//! One streamed request to a provider.

use crate::{fault::classify, root_cause, think::Stream, wire};
use async_trait::async_trait;
use futures_util::{StreamExt, TryStreamExt};
use reqwest::{Client, RequestBuilder, Response, header::HeaderMap};
use std::{
    sync::{Arc, Mutex},
    time::{Duration, SystemTime},
};
use tokio::time::{sleep, timeout};
use troupe_core::{
    model::{Api, Fault, ModelError, Reply, Request},
    ports::Model,
};

const CONNECT: Duration = Duration::from_secs(8);
/// Keep-alive comments count as speech.
const SILENCE: Duration = Duration::from_secs(300);
const PROBE_AFTER: Duration = Duration::from_secs(10);
const PROBE_PATIENCE: Duration = Duration::from_secs(12);
const MAX_STREAM_BYTES: usize = 256_000_000;
const ENDLESS: &str = "the reply's stream is over 256 MB; set `model.max_output_tokens`";
const KEPT_BYTES: usize = 16_000;

pub struct HttpModel {
    client: Client,
    base_url: String,
    key: Option<String>,
    probe: bool,
}

impl HttpModel {
    pub fn new(base_url: &str, key: Option<String>, probe: bool) -> Result<Self, ModelError> {
        let fatal = |detail: String| {
            ModelError::new(
                Fault::Fatal,
                format!("cannot use the base URL `{base_url}`: {detail}"),
            )
        };
        let url = reqwest::Url::parse(base_url).map_err(|error| fatal(error.to_string()))?;
        // A redirect would carry the conversation, and some kinds of key, to a server that nobody named.
        let mut builder = Client::builder()
            .connect_timeout(CONNECT)
            .read_timeout(SILENCE)
            .redirect(reqwest::redirect::Policy::none());
        if url.scheme() == "http" {
            // Reading the system's certificates would be most of the time to the first request.
            builder = builder.tls_certs_only([]);
        }
        if matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]")) {
            builder = builder.no_proxy();
        }
        let client = builder
            .user_agent(concat!("troupe/", env!("CARGO_PKG_VERSION")))
            .build()
            .map_err(|e| fatal(root_cause(&e)))?;
        Ok(Self {
            client,
            base_url: base_url.into(),
            key,
            probe,
        })
    }

    /// The base URL without any password in it.
    fn shown_url(&self) -> String {
        match self
            .base_url
            .split_once("://")
            .and_then(|(scheme, rest)| Some((scheme, rest.rsplit_once('@')?.1)))
        {
            Some((scheme, host)) => format!("{scheme}://{host}"),
            None => self.base_url.clone(),
        }
    }

    fn signed(&self, request: RequestBuilder, api: Api) -> RequestBuilder {
        match (api, &self.key) {
            (Api::Anthropic, key) => request
                .header("anthropic-version", "2023-06-01")
                .header("x-api-key", key.as_deref().unwrap_or("")),
            (_, Some(key)) => request.bearer_auth(key),
            (_, None) => request,
        }
    }

    /// Whether the server is there and takes the key, asking nothing of a model.
    pub async fn check(&self, api: Api) -> Result<(), ModelError> {
        let request = self
            .signed(self.client.get(format!("{}/models", self.base_url)), api)
            .timeout(PROBE_PATIENCE);
        match request
            .send()
            .await
            .map_err(|error| self.transport(&error))?
        {
            response if response.status() == 401 => {
                Err(classify(Some(401), None, &start_of(response).await))
            }
            _ => Ok(()),
        }
    }

    /// Ends only if the server answers nothing at all, which tells a dead one from one that is loading a model.
    async fn death(&self, api: Api) -> ModelError {
        sleep(PROBE_AFTER).await;
        if self.probe
            && self
                .check(api)
                .await
                .is_err_and(|error| error.kind == Fault::Unreachable)
        {
            let message = format!(
                "{} takes connections but does not answer; restart it, or set `model.probe = false` if it is only busy",
                self.shown_url()
            );
            return ModelError::new(Fault::Unreachable, message);
        }
        std::future::pending().await
    }

    fn transport(&self, error: &reqwest::Error) -> ModelError {
        let (url, cause) = (self.shown_url(), root_cause(error));
        match () {
            () if error.is_builder() => ModelError::new(
                Fault::Fatal,
                format!(
                    "cannot make a request to {url}: {cause}; check the API key for stray characters"
                ),
            ),
            () if error.is_connect() || error.is_timeout() => ModelError::new(
                Fault::Unreachable,
                format!(
                    "cannot reach {url}: {cause}; check that the server is running and the URL is right"
                ),
            ),
            () => ModelError::new(
                Fault::Passing { wait: None },
                format!(
                    "{url} hung up without a reply: {cause}; check that the server is healthy and the URL is right"
                ),
            ),
        }
    }

    async fn read(
        &self,
        response: Response,
        request: &Request,
        stream: Stream<'_>,
    ) -> Result<Reply, ModelError> {
        let passing = |what: String| {
            ModelError::new(
                Fault::Passing { wait: None },
                format!("{}: {what}", self.shown_url()),
            )
        };
        let (raw, mut total) = (Arc::new(Mutex::new(Vec::new())), 0);
        let kept = raw.clone();
        let bytes = response
            .bytes_stream()
            .map_err(std::io::Error::other)
            .and_then(move |bytes| {
                total += bytes.len();
                if let Ok(mut kept) = kept.lock() {
                    // The mark keeps the rest of a line that is cut from passing for the start of one.
                    if let Some(excess) = kept.len().checked_sub(KEPT_BYTES) {
                        kept.splice(..excess, *b"...");
                    }
                    kept.extend_from_slice(&bytes);
                }
                std::future::ready(if total > MAX_STREAM_BYTES {
                    Err(std::io::Error::other(ENDLESS))
                } else {
                    Ok(bytes)
                })
            });
        let mut events = std::pin::pin!(sse_stream::SseByteStream::new(bytes));
        let (mut decoder, mut broke) = (wire::Decoder::new(&request.setup.model, stream), None);
        while !decoder.is_closed() {
            let next = tokio::select! {
            biased;
            next = events.next() => next,
            error = self.death(request.setup.model.api) => return Err(error),
            };
            match next {
                Some(Ok(event)) => decoder.feed(event.data.as_deref().unwrap_or_default())?,
                Some(Err(error)) if root_cause(&error) == ENDLESS => {
                    return Err(ModelError::new(Fault::Fatal, ENDLESS));
                }
                Some(Err(error)) => {
                    broke = Some(root_cause(&error));
                    break;
                }
                None => break,
            }
        }
        // Reading to the end lets the connection be used again.
        if decoder.is_closed() {
            timeout(Duration::from_millis(20), events.next()).await.ok();
        }
        // An error may also come on a line that event parsers drop, or as the whole body of a 200.
        let raw = raw
            .lock()
            .map(|raw| String::from_utf8_lossy(&raw).into_owned())
            .unwrap_or_default();
        let whole = || {
            Some(raw.trim()).filter(|raw| {
                raw.starts_with(['{', '[']) && raw.contains("\"error\"") && !raw.contains("\ndata:")
            })
        };
        if let Some(error) = raw
            .lines()
            .find_map(|line| line.strip_prefix("error: "))
            .or_else(whole)
        {
            return Err(classify(None, None, error));
        }
        match decoder.finish() {
            None if raw.trim_start().starts_with('{')
                && !raw.contains("\ndata:")
                && raw.contains("\"choices\"") =>
            {
                Err(ModelError::new(
                    Fault::Fatal,
                    format!(
                        "{} does not stream its replies, which troupe needs",
                        self.shown_url()
                    ),
                ))
            }
            None if raw.trim_start().starts_with('<') => Err(ModelError::new(
                Fault::Fatal,
                format!(
                    "{} answered with a web page; the base URL usually ends in /v1",
                    self.shown_url()
                ),
            )),
            None => Err(passing(format!(
                "the reply was cut off ({})",
                broke.as_deref().unwrap_or("the stream ended early")
            ))),
            Some(reply)
                if reply.text.trim().is_empty() && reply.calls.is_empty() && !reply.truncated =>
            {
                Err(ModelError {
                    usage: reply.usage,
                    ..passing("the reply was empty".into())
                })
            }
            Some(reply) => Ok(reply),
        }
    }
}

async fn start_of(mut response: Response) -> String {
    let mut body = Vec::new();
    while body.len() < KEPT_BYTES
        && let Ok(Ok(Some(chunk))) = timeout(CONNECT, response.chunk()).await
    {
        body.extend_from_slice(&chunk);
    }
    String::from_utf8_lossy(&body).into_owned()
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let header = |name: &str| Some(headers.get(name)?.to_str().ok()?.trim());
    let seconds =
        |text: &str, unit: f64| Duration::try_from_secs_f64(text.parse::<f64>().ok()? * unit).ok();
    let date = |text: &str| {
        Some(
            httpdate::parse_http_date(text)
                .ok()?
                .duration_since(SystemTime::now())
                .unwrap_or_default(),
        )
    };
    let precise = header("retry-after-ms").and_then(|text| seconds(text, 0.001));
    precise.or_else(|| {
        header("retry-after").and_then(|text| seconds(text, 1.0).or_else(|| date(text)))
    })
}

#[async_trait]
impl Model for HttpModel {
    async fn complete(&self, request: &Request, stream: Stream<'_>) -> Result<Reply, ModelError> {
        let api = request.setup.model.api;
        let post = self.signed(
            self.client
                .post(format!("{}{}", self.base_url, wire::path(api))),
            api,
        );
        let post = post
            .header("Content-Type", "application/json")
            .header("Accept", "text/event-stream");
        let post = post
            .header("X-Troupe-Purpose", request.purpose.as_str())
            .body(wire::encode(request));
        let response = tokio::select! {
            response = post.send() => response.map_err(|error| self.transport(&error))?,
            error = self.death(api) => return Err(error),
        };
        if !response.status().is_success() {
            let (status, wait) = (response.status().as_u16(), retry_after(response.headers()));
            let mut error = classify(Some(status), wait, &start_of(response).await);
            if error.kind == Fault::Fatal
                && request.setup.model.vision
                && request
                    .items
                    .iter()
                    .any(|item| !item.message.images().is_empty())
            {
                error.message += "; if the model cannot see images, set `model.vision = false`, and `model.vision_model` to one that can";
            }
            if status < 400 {
                error = ModelError::new(
                    Fault::Fatal,
                    format!(
                        "HTTP {status}: the server has moved; set the base URL to its new address"
                    ),
                );
            }
            return Err(ModelError::new(
                error.kind,
                format!("{}: {error}", self.shown_url()),
            ));
        }
        self.read(response, request, stream).await
    }
}
