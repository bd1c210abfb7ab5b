//! `serve`: the status API, the workbench and the scheduler, on loopback behind a token.

mod actions;
mod api;
mod chat;
mod feed;
mod gate;
mod markdown;
mod pages;
mod repository;
mod stream;
mod team_page;
mod trace_page;
mod watch;

use crate::{
    App,
    app::current_dir,
    cli::{Exit, output},
};
use anyhow::{Result, anyhow};
use futures_util::{Stream, StreamExt};
use serde::de::DeserializeOwned;
use std::{collections::HashMap, net::Ipv4Addr, path::PathBuf, sync::Arc, time::Duration};
use tokio::net::TcpSocket;
use tokio_util::{
    sync::CancellationToken,
    task::{AbortOnDropHandle, TaskTracker},
};
use troupe_actors::{Run, RunError};
use troupe_config::ConfigError;
use troupe_core::{
    event::Choices,
    ids::{RunId, SessionId},
    ports::StoreError,
};
use warp::{
    Buf, Filter, Reply,
    http::{HeaderMap, Method, StatusCode},
    reply::Response,
};

/// Room for a message with a few images.
const MAX_BODY_BYTES: usize = 24_000_000;
const BODY_TIMEOUT: Duration = Duration::from_secs(60);

struct Server {
    app: App,
    cwd: PathBuf,
    choices: Choices,
    gate: gate::Gate,
    feeds: feed::Feeds,
    /// Set for `--status-port`, which shows this run alone and changes nothing.
    only: Option<RunId>,
    shutdown: CancellationToken,
    /// The runs that this process drives.
    drivers: TaskTracker,
    templates: minijinja::Environment<'static>,
}

struct Request {
    headers: HeaderMap,
    query: HashMap<String, String>,
    body: Vec<u8>,
}

impl Request {
    fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    fn json<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_slice(if self.body.is_empty() {
            b"{}"
        } else {
            &self.body
        })
        .map_err(|error| crate::usage(format!("the request's body is wrong: {error}")))
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{1}")]
struct Refusal(StatusCode, String);

fn not_found() -> anyhow::Error {
    Refusal(
        StatusCode::NOT_FOUND,
        "there is nothing at this address".into(),
    )
    .into()
}

fn json(value: &impl serde::Serialize) -> Result<Response> {
    Ok(warp::reply::json(value).into_response())
}

fn content(kind: &'static str, body: impl Reply) -> Result<Response> {
    Ok(warp::reply::with_header(body, "Content-Type", kind).into_response())
}

fn status_of(error: &anyhow::Error) -> StatusCode {
    let in_run = error.downcast_ref::<RunError>();
    let stored = error
        .downcast_ref()
        .or(if let Some(RunError::Store(stored)) = in_run {
            Some(stored)
        } else {
            None
        });
    match (error.downcast_ref::<Refusal>(), stored) {
        (Some(Refusal(status, _)), _) => *status,
        (_, Some(StoreError::NotFound(_) | StoreError::Ambiguous(_))) => StatusCode::NOT_FOUND,
        (_, Some(StoreError::Busy(_))) => StatusCode::CONFLICT,
        _ if error.is::<ConfigError>() || matches!(in_run, Some(RunError::Config(_))) => {
            StatusCode::BAD_REQUEST
        }
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    }
}

fn failure(error: &anyhow::Error) -> Response {
    warp::reply::with_status(
        warp::reply::json(&serde_json::json!({ "error": format!("{error:#}") })),
        status_of(error),
    )
    .into_response()
}

async fn read_body(
    stream: impl Stream<Item = Result<impl Buf, warp::Error>>,
    declared: Option<usize>,
) -> Result<Vec<u8>> {
    let too_large = || {
        Refusal(
            StatusCode::PAYLOAD_TOO_LARGE,
            "a request may be 24 MB at most".into(),
        )
    };
    let (mut stream, mut body) = (std::pin::pin!(stream), Vec::new());
    anyhow::ensure!(declared <= Some(MAX_BODY_BYTES), too_large());
    while let Some(mut piece) = stream.next().await.transpose()? {
        body.extend(piece.copy_to_bytes(piece.remaining()));
        anyhow::ensure!(body.len() <= MAX_BODY_BYTES, too_large());
    }
    Ok(body)
}

impl Server {
    /// Serves until the handle is dropped, and gives the address to open.
    async fn start(
        app: &App,
        port: u16,
        cwd: PathBuf,
        choices: Choices,
        only: Option<RunId>,
    ) -> Result<(Arc<Self>, AbortOnDropHandle<()>, String)> {
        let listen = || {
            let socket = TcpSocket::new_v4()?;
            socket.set_reuseaddr(true).and(socket.set_nodelay(true))?;
            socket
                .bind((Ipv4Addr::LOCALHOST, port).into())
                .and_then(|()| socket.listen(1024))
        };
        let listener = listen().map_err(|error| {
            anyhow!("cannot listen on 127.0.0.1:{port}: {error}; choose another port, or 0 for any free one")
        })?;
        let port = listener.local_addr()?.port();
        let (gate, templates) = (gate::Gate::new(port)?, pages::templates()?);
        let address = format!("http://127.0.0.1:{port}/?token={}", gate.token());
        let server = Arc::new(Self {
            app: app.clone(),
            cwd,
            choices,
            gate,
            only,
            shutdown: CancellationToken::new(),
            drivers: TaskTracker::new(),
            feeds: feed::Feeds::default(),
            templates,
        });
        let shared = server.clone();
        let parts = warp::method()
            .and(warp::path::full())
            .and(warp::query())
            .and(warp::header::headers_cloned())
            .and(warp::body::stream());
        let routes = parts.then(
            move |method, path: warp::path::FullPath, query, headers, body| {
                let server = shared.clone();
                async move {
                    let mut request = Request {
                        headers,
                        query,
                        body: Vec::new(),
                    };
                    let answered = async {
                        if let Some(early) = server.gate.admit(path.as_str(), &request)? {
                            return Ok(early);
                        }
                        let declared = request
                            .header("content-length")
                            .and_then(|length| length.parse().ok());
                        request.body =
                            tokio::time::timeout(BODY_TIMEOUT, read_body(body, declared)).await??;
                        // On a task of its own, so that a client that hangs up cannot stop an action half way.
                        let (server, path) = (server.clone(), path.as_str().to_owned());
                        tokio::spawn(async move { server.route(method, &path, request).await })
                            .await?
                    };
                    gate::hardened(answered.await.unwrap_or_else(|error| failure(&error)))
                }
            },
        );
        Ok((
            server,
            AbortOnDropHandle::new(tokio::spawn(warp::serve(routes).incoming(listener).run())),
            address,
        ))
    }

    async fn route(
        self: &Arc<Self>,
        method: Method,
        path: &str,
        request: Request,
    ) -> Result<Response> {
        let parts: Vec<&str> = path.split('/').filter(|part| !part.is_empty()).collect();
        match (method, &parts[..]) {
            (Method::POST, ["api", action @ ..]) if self.only.is_none() => {
                self.act(action, &request).await
            }
            (Method::GET, ["api", "status"]) => json(&self.status().await?),
            (Method::GET, ["api", "sessions"]) => json(&self.runs().await?),
            (Method::GET, ["api", "sessions", id, "events"]) => {
                self.events(self.session(id).await?, &request).await
            }
            (Method::GET, ["api", "approvals"]) => json(&self.prompts().await?),
            (Method::GET, ["metrics"]) => {
                content("text/plain; version=0.0.4", self.metrics().await?)
            }
            (Method::GET, ["plugins", name]) => json(
                &self
                    .app
                    .runtime
                    .registry
                    .routes
                    .get(name)
                    .ok_or_else(not_found)?
                    .get(),
            ),
            (Method::GET, page) => self.page(page, &request).await,
            _ => Err(Refusal(
                StatusCode::METHOD_NOT_ALLOWED,
                "this address does not take that method".into(),
            )
            .into()),
        }
    }

    async fn session(&self, typed: &str) -> Result<SessionId> {
        Some(self.app.resolve(typed).await?)
            .filter(|id| self.only.as_ref().is_none_or(|only| id.run() == *only))
            .ok_or_else(not_found)
    }
}

pub async fn serve(app: &App, port: u16, choices: Choices) -> Result<Exit> {
    let (cwd, interrupted) = (current_dir()?, output::interruption()?);
    app.runtime.pools(&app.config(&cwd, &choices).await?);
    let (server, _serving, address) = Server::start(app, port, cwd, choices, None).await?;
    let scheduler = app.scheduler(server.shutdown.clone());
    tokio::spawn(scheduler.clone().serve(app.runtime.clone()));
    output::text(&address)?;
    output::note(
        "Open that address in a browser. Automations fire while this runs; Ctrl-C stops it.",
    );
    interrupted.cancelled().await;
    server.shutdown.cancel();
    for tasks in [&server.drivers, &scheduler.firings] {
        tasks.close();
        tasks.wait().await;
    }
    Ok(Exit::Interrupted)
}

/// The read-only routes, for one run.
pub async fn serve_status(app: &App, port: u16, run: &Run) -> Result<AbortOnDropHandle<()>> {
    let (_, serving, address) = Server::start(
        app,
        port,
        run.cwd.clone(),
        Choices::default(),
        Some(run.id.clone()),
    )
    .await?;
    output::note(&address);
    Ok(serving)
}
