//! One streamed request to a provider.

use crate::{describe, fault::classify, ollama_root, root_cause, think::Stream, wire};
use async_trait::async_trait;
use futures_util::{StreamExt, TryStreamExt, stream::BoxStream};
use reqwest::{Client, RequestBuilder, Response, header::HeaderMap};
use serde_json::{Value, json};
use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant, SystemTime},
};
use tokio::time::{sleep, timeout};
use tokio_util::{
    bytes::Bytes,
    codec::{FramedRead, LinesCodec},
    io::StreamReader,
};
use troupe_core::{
    model::{Api, Fault, ModelError, ModelSpec, Reply, Request, ServedModel},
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
/// Ollama sends nothing while it reads the prompt, which on a CPU takes this long.
const LOCAL_SILENCE: Duration = Duration::from_secs(1800);
const DESCRIPTION_PATIENCE: Duration = Duration::from_secs(3);
const MAX_DESCRIPTION_BYTES: usize = 8_000_000;
/// A server may be started again with another window while troupe runs.
const DESCRIPTION_LIFE: Duration = Duration::from_secs(300);

pub struct HttpModel {
    client: Client,
    base_url: String,
    key: Option<String>,
    probe: bool,
    /// Held while the server is asked, so that a team's members ask once.
    described: tokio::sync::Mutex<Option<(Instant, ServedModel)>>,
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
        let is_local = matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]"));
        // A redirect would carry the conversation, and some kinds of key, to a server that nobody named.
        let mut builder = Client::builder()
            .connect_timeout(CONNECT)
            .read_timeout(if is_local { LOCAL_SILENCE } else { SILENCE })
            .redirect(reqwest::redirect::Policy::none());
        if url.scheme() == "http" {
            // Reading the system's certificates would be most of the time to the first request.
            builder = builder.tls_certs_only([]);
        }
        if is_local {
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
            described: tokio::sync::Mutex::default(),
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

    /// Whether the server gives no answer even to a request that asks nothing of a model.
    async fn is_dead(&self, api: Api) -> bool {
        let request = self.signed(self.client.get(format!("{}/models", self.base_url)), api);
        let sent = request.timeout(PROBE_PATIENCE).send().await;
        sent.is_err_and(|error| self.transport(&error).kind == Fault::Unreachable)
    }

    /// The answer to a question about the server: `Null` if it is no JSON, `None` if there is none.
    async fn query(&self, request: RequestBuilder) -> Option<Value> {
        let request = self
            .signed(request, Api::Chat)
            .timeout(DESCRIPTION_PATIENCE);
        let mut response = request.send().await.ok()?;
        let mut body = Vec::new();
        while body.len() < MAX_DESCRIPTION_BYTES
            && let Some(chunk) = response.chunk().await.ok()?
        {
            body.extend_from_slice(&chunk);
        }
        Some(serde_json::from_slice(&body).unwrap_or_default())
    }

    /// `None` if the server did not answer, and so should be asked again next time.
    async fn ask_about(&self, spec: &ModelSpec) -> Option<ServedModel> {
        let listing = self.query(self.client.get(format!("{}/models", self.base_url)));
        let listing = listing.await?;
        let entry = describe::entry(&listing, &spec.name);
        if spec.api == Api::Ollama || entry.is_some_and(describe::may_be_ollama) {
            let show = self
                .client
                .post(format!("{}/api/show", ollama_root(&self.base_url)));
            let shown = self
                .query(show.body(json!({"model": spec.name}).to_string()))
                .await?;
            if let Some(served) = describe::from_ollama(&shown) {
                return Some(served);
            }
        }
        // A proxy in front of Ollama may pass on its `/v1` alone.
        let served = entry.map(|entry| ServedModel {
            api: Some(Api::Chat),
            ..describe::from_entry(entry)
        });
        Some(served.unwrap_or_default())
    }

    /// Ends only if the server answers nothing at all, which tells a dead one from one that is loading a model.
    async fn death(&self, api: Api) -> ModelError {
        sleep(PROBE_AFTER).await;
        if self.probe && self.is_dead(api).await {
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
        let mut events = events_of(bytes.boxed(), request.setup.model.api);
        let (mut decoder, mut broke) = (wire::Decoder::new(&request.setup.model, stream), None);
        while !decoder.is_closed() {
            let next = tokio::select! {
            biased;
            next = events.next() => next,
            error = self.death(request.setup.model.api) => return Err(error),
            };
            match next {
                Some(Ok(event)) => decoder.feed(&event)?,
                Some(Err(cause)) if cause.ends_with(ENDLESS) => {
                    return Err(ModelError::new(Fault::Fatal, ENDLESS));
                }
                Some(Err(cause)) => {
                    broke = Some(cause);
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
                request.setup.model.api != Api::Ollama
                    && raw.starts_with(['{', '['])
                    && raw.contains("\"error\"")
                    && !raw.contains("\ndata:")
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
                let mut error = passing("the reply was empty".into());
                error.usage = reply.usage;
                if matches!(request.setup.model.api, Api::Anthropic | Api::Ollama) {
                    error.kind = Fault::Silent;
                }
                Err(error)
            }
            Some(reply) => Ok(reply),
        }
    }
}

/// The text of each event in a reply's stream, or the cause of its breaking.
fn events_of(
    bytes: BoxStream<'static, std::io::Result<Bytes>>,
    api: Api,
) -> BoxStream<'static, Result<String, String>> {
    if api == Api::Ollama {
        let lines = FramedRead::new(StreamReader::new(bytes), LinesCodec::new());
        return lines.map_err(|error| root_cause(&error)).boxed();
    }
    sse_stream::SseByteStream::new(bytes)
        .map_ok(|event| event.data.unwrap_or_default())
        .map_err(|error| root_cause(&error))
        .boxed()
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
    async fn describe(&self, spec: &ModelSpec) -> ServedModel {
        if !self.probe || !matches!(spec.api, Api::Chat | Api::Ollama) {
            return ServedModel::default();
        }
        let mut described = self.described.lock().await;
        if described.is_none_or(|(when, _)| when.elapsed() > DESCRIPTION_LIFE) {
            *described = self
                .ask_about(spec)
                .await
                .map(|served| (Instant::now(), served));
        }
        described.map(|(_, served)| served).unwrap_or_default()
    }
    async fn complete(&self, request: &Request, stream: Stream<'_>) -> Result<Reply, ModelError> {
        let api = request.setup.model.api;
        let post = self.signed(self.client.post(wire::url(&self.base_url, api)), api);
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
            if status == 404 && api == Api::Ollama {
                let name = &request.setup.model.name;
                error.message += &format!("; `ollama pull {name}` fetches the model");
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
