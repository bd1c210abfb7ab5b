//! One streamed request to a provider.

use crate::{
    body::{self, ENDLESS, StreamTail},
    describe,
    fault::classify,
    ollama_root,
    think::DeltaSink,
    wire,
};
use async_trait::async_trait;
use futures_util::StreamExt;
use reqwest::{Client, RequestBuilder, Response, header::HeaderMap};
use serde_json::{Value, json};
use std::time::{Duration, Instant, SystemTime};
use tokio::time::{sleep, timeout};
use troupe_core::{
    address::is_loopback,
    model::{Api, ModelError, ModelFault, ModelSpec, Reply, Request, ServedModel},
    ports::Model,
};
use troupe_task::{OrTrace, root_cause};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(8);
/// The longest silence in a stream. A keep-alive comment ends one.
const READ_TIMEOUT: Duration = Duration::from_secs(300);
const PROBE_AFTER: Duration = Duration::from_secs(10);
const PROBE_TIMEOUT: Duration = Duration::from_secs(12);
/// Ollama sends nothing while it reads the prompt, which on a CPU takes this long.
const LOCAL_READ_TIMEOUT: Duration = Duration::from_secs(1800);
const DESCRIPTION_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_DESCRIPTION_BYTES: usize = 8_000_000;
/// A server may be started again with another window while troupe runs.
const DESCRIPTION_LIFE: Duration = Duration::from_secs(300);

/// A model at a provider or a local server, in any of the wire formats.
pub struct HttpModel {
    client: Client,
    base_url: String,
    key: Option<String>,
    probe: bool,
    /// Held while the server is asked, so that a team's members ask once.
    described: tokio::sync::Mutex<Option<(Instant, ServedModel)>>,
}

impl HttpModel {
    /// Makes a client, and sends nothing yet. With `probe` it may also ask the server about itself.
    pub fn new(base_url: &str, key: Option<String>, probe: bool) -> Result<Self, ModelError> {
        let fatal = |detail: String| {
            ModelError::new(
                ModelFault::Fatal,
                format!(
                    "cannot use the base URL `{}`: {detail}",
                    without_login(base_url)
                ),
            )
        };
        let url = reqwest::Url::parse(base_url).map_err(|error| fatal(error.to_string()))?;
        let is_local = url.host_str().is_some_and(is_loopback);
        // A redirect would carry the conversation, and some kinds of key, to a server that nobody named.
        let mut builder = Client::builder()
            .connect_timeout(CONNECT_TIMEOUT)
            .read_timeout(if is_local {
                LOCAL_READ_TIMEOUT
            } else {
                READ_TIMEOUT
            })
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
            .map_err(|error| fatal(root_cause(&error)))?;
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
        without_login(&self.base_url)
    }

    fn list_models(&self) -> RequestBuilder {
        self.client.get(format!("{}/models", self.base_url))
    }

    fn with_auth(&self, request: RequestBuilder, api: Api) -> RequestBuilder {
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
        let request = self.with_auth(self.list_models(), api);
        let sent = request.timeout(PROBE_TIMEOUT).send().await;
        sent.is_err_and(|error| self.transport_error(&error).kind == ModelFault::Unreachable)
    }

    /// The answer to a question about the server: `Null` if it is no JSON, `None` if there is none.
    async fn query(&self, request: RequestBuilder) -> Option<Value> {
        let request = self
            .with_auth(request, Api::Chat)
            .timeout(DESCRIPTION_TIMEOUT);
        let answer = fetch_description(request)
            .await
            .map_err(|error| root_cause(&error))
            .or_trace("asking the server about its model")?;
        Some(serde_json::from_slice(&answer).unwrap_or_default())
    }

    /// The models that the server lists. There are none if it does not answer.
    pub async fn names(&self) -> Vec<String> {
        let listing = self.query(self.list_models()).await.unwrap_or_default();
        let entries = listing["data"].as_array().into_iter().flatten();
        entries
            .filter_map(|entry| Some(entry["id"].as_str()?.into()))
            .collect()
    }

    /// What the server says about a model. `None` if it did not answer, and so should be asked again
    /// next time.
    async fn ask_about(&self, spec: &ModelSpec) -> Option<ServedModel> {
        let listing = self.query(self.list_models()).await?;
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
    async fn wait_until_dead(&self, api: Api) -> ModelError {
        sleep(PROBE_AFTER).await;
        if self.probe && self.is_dead(api).await {
            let message = format!(
                "{} takes connections but does not answer; restart it, or set `model.probe = false` if it is only busy",
                self.shown_url()
            );
            return ModelError::new(ModelFault::Unreachable, message);
        }
        std::future::pending().await
    }

    fn transport_error(&self, error: &reqwest::Error) -> ModelError {
        let url = self.shown_url();
        let cause = root_cause(error);
        if error.is_builder() {
            let message = format!(
                "cannot make a request to {url}: {cause}; check the API key for stray characters"
            );
            return ModelError::new(ModelFault::Fatal, message);
        }
        if error.is_connect() || error.is_timeout() {
            let message = format!(
                "cannot reach {url}: {cause}; check that the server is running and the URL is right"
            );
            return ModelError::new(ModelFault::Unreachable, message);
        }
        let message = format!(
            "{url} hung up without a reply: {cause}; check that the server is healthy and the URL is right"
        );
        ModelError::new(ModelFault::Passing { wait: None }, message)
    }

    /// The error that a response with a failing status stands for.
    async fn status_error(&self, response: Response, request: &Request) -> ModelError {
        let model = &request.setup.model;
        let status = response.status().as_u16();
        let wait = retry_after(response.headers());
        let text = body::start_of(response, CONNECT_TIMEOUT).await;
        let url = self.shown_url();
        if status < 400 {
            let message = format!(
                "{url}: HTTP {status}: the server has moved; set the base URL to its new address"
            );
            return ModelError::new(ModelFault::Fatal, message);
        }
        let mut error = classify(Some(status), wait, &text);
        let has_images = request
            .items
            .iter()
            .any(|item| !item.message.images().is_empty());
        if error.kind == ModelFault::Fatal && model.vision && has_images {
            error.message += "; if the model cannot see images, set `model.vision = false`, and `model.vision_model` to one that can";
        }
        if status == 404 && model.api == Api::Ollama {
            error.message += &format!("; `ollama pull {}` fetches the model", model.name);
        }
        ModelError::new(error.kind, format!("{url}: {error}"))
    }

    async fn read_reply(
        &self,
        response: Response,
        request: &Request,
        stream: DeltaSink<'_>,
    ) -> Result<Reply, ModelError> {
        let api = request.setup.model.api;
        let tail = StreamTail::default();
        let mut events = body::events(response, api, tail.clone());
        let mut decoder = wire::Decoder::new(&request.setup.model, stream);
        let mut break_cause = None;
        while !decoder.is_closed() {
            let next = tokio::select! {
                biased;
                next = events.next() => next,
                error = self.wait_until_dead(api) => return Err(error),
            };
            match next {
                Some(Ok(event)) => decoder.feed(&event)?,
                Some(Err(cause)) if cause.ends_with(ENDLESS) => {
                    return Err(ModelError::new(ModelFault::Fatal, ENDLESS));
                }
                Some(Err(cause)) => {
                    break_cause = Some(cause);
                    break;
                }
                None => break,
            }
        }
        // Reading to the end lets the connection be used again.
        if decoder.is_closed() {
            timeout(Duration::from_millis(20), events.next()).await.ok();
        }
        let tail = tail.text();
        if let Some(error) = body::error_outside_events(&tail, api) {
            return Err(classify(None, None, error));
        }
        let Some(reply) = decoder.finish() else {
            return Err(self.unfinished_error(&tail, break_cause.as_deref()));
        };
        if reply.text.trim().is_empty() && reply.calls.is_empty() && !reply.truncated {
            return Err(self.empty_reply_error(&reply, api));
        }
        Ok(reply)
    }

    /// The error for a stream that held no whole reply. `tail` is how it ended.
    fn unfinished_error(&self, tail: &str, break_cause: Option<&str>) -> ModelError {
        let url = self.shown_url();
        let start = tail.trim_start();
        if start.starts_with('{') && !tail.contains("\ndata:") && tail.contains("\"choices\"") {
            let message = format!("{url} does not stream its replies, which troupe needs");
            return ModelError::new(ModelFault::Fatal, message);
        }
        if start.starts_with('<') {
            let message =
                format!("{url} answered with a web page; the base URL usually ends in /v1");
            return ModelError::new(ModelFault::Fatal, message);
        }
        let cause = break_cause.unwrap_or("the stream ended early");
        let message = format!("{url}: the reply was cut off ({cause})");
        ModelError::new(ModelFault::Passing { wait: None }, message)
    }

    fn empty_reply_error(&self, reply: &Reply, api: Api) -> ModelError {
        let kind = match api {
            Api::Anthropic | Api::Ollama => ModelFault::Silent,
            _ => ModelFault::Passing { wait: None },
        };
        ModelError {
            kind,
            message: format!("{}: the reply was empty", self.shown_url()),
            usage: reply.usage,
        }
    }
}

/// A URL with no name or password. It takes text, since a password may keep a URL from being parsed.
fn without_login(url: &str) -> String {
    if let Some((scheme, rest)) = url.split_once("://")
        && let Some((_, host)) = rest.rsplit_once('@')
    {
        return format!("{scheme}://{host}");
    }
    url.to_owned()
}

async fn fetch_description(request: RequestBuilder) -> reqwest::Result<Vec<u8>> {
    let mut response = request.send().await?;
    let mut bytes = Vec::new();
    while bytes.len() < MAX_DESCRIPTION_BYTES
        && let Some(chunk) = response.chunk().await?
    {
        bytes.extend_from_slice(&chunk);
    }
    Ok(bytes)
}

/// How long the server asks to be left alone: in milliseconds, in seconds or until a date.
fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let header = |name: &str| Some(headers.get(name)?.to_str().ok()?.trim());
    let seconds =
        |text: &str, unit: f64| Duration::try_from_secs_f64(text.parse::<f64>().ok()? * unit).ok();
    if let Some(wait) = header("retry-after-ms").and_then(|text| seconds(text, 0.001)) {
        return Some(wait);
    }
    let text = header("retry-after")?;
    if let Some(wait) = seconds(text, 1.0) {
        return Some(wait);
    }
    let date = httpdate::parse_http_date(text).ok()?;
    Some(date.duration_since(SystemTime::now()).unwrap_or_default())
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

    async fn complete(
        &self,
        request: &Request,
        stream: DeltaSink<'_>,
    ) -> Result<Reply, ModelError> {
        let api = request.setup.model.api;
        let post = self.with_auth(self.client.post(wire::url(&self.base_url, api)), api);
        let post = post
            .header("Content-Type", "application/json")
            .header("Accept", "text/event-stream")
            .header("X-Troupe-Purpose", request.purpose.as_str())
            .body(wire::encode(request));
        let response = tokio::select! {
            response = post.send() => response.map_err(|error| self.transport_error(&error))?,
            error = self.wait_until_dead(api) => return Err(error),
        };
        if !response.status().is_success() {
            return Err(self.status_error(response, request).await);
        }
        self.read_reply(response, request, stream).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_that_cannot_be_parsed_is_named_without_its_password() {
        let Err(error) = HttpModel::new("http://me:pass/word@localhost/v1", None, false) else {
            panic!("it was parsed");
        };
        assert!(error.message.contains("`http://localhost/v1`"), "{error}");
    }
}
