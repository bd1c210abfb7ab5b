//! `serve`: the HTTP API, the workbench and the scheduler, on loopback behind a token.

mod actions;
mod api;
mod automations;
mod bodies;
mod chat;
mod costs;
mod diffs;
mod feed;
mod gate;
mod http;
mod inbox;
mod language;
mod markdown;
mod metrics;
mod pages;
mod repository;
mod review;
mod runs;
mod session_list;
mod settings;
mod socket;
mod stream;
mod task_page;
mod team_page;
mod templates;
mod trace_page;
mod watch;

use anyhow::{Result, anyhow};
use futures_util::Stream;
use http::{Request, content, json, not_found, refusal, status_of};
use language::Language;
use std::{net::Ipv4Addr, path::PathBuf, sync::Arc, time::Duration};
use tokio::net::{TcpListener, TcpSocket};
use tokio_util::task::TaskTracker;
use troupe::{
    CancellationToken, Options, Project, Team, Troupe, current_dir,
    event::Choices,
    ids::{RunId, SessionId},
};
use troupe_terminal::{Exit, interruption, output};
use warp::{
    Buf, Filter, Reply,
    http::{Method, StatusCode},
    path::FullPath,
    reply::Response,
    ws::Ws,
};

const BODY_TIMEOUT: Duration = Duration::from_secs(60);
const BACKLOG: u32 = 1024;

/// A port of this machine's loopback, taken and not yet served.
pub struct Listener(TcpListener);

impl Listener {
    /// Takes a port. Port 0 means any free one.
    pub fn bind(port: u16) -> Result<Self> {
        let listen = || {
            let socket = TcpSocket::new_v4()?;
            socket.set_reuseaddr(true)?;
            socket.set_nodelay(true)?;
            socket.bind((Ipv4Addr::LOCALHOST, port).into())?;
            socket.listen(BACKLOG)
        };
        listen().map(Self).map_err(|error| {
            anyhow!("cannot listen on 127.0.0.1:{port}: {error}; choose another port, or 0 for any free one")
        })
    }
}

/// Serves everything, and fires automations, until the process is interrupted.
pub async fn serve(troupe: &Troupe, port: u16, choices: Choices) -> Result<Exit> {
    troupe.report_downloads(output::note);
    let interrupted = interruption()?;
    let options = Options::from(choices).attended(true);
    let project = troupe.project(current_dir()?, options.clone()).await?;
    project.size_pools();
    let listener = Listener::bind(port)?;
    let mut server = Server::new(troupe, &listener, project.cwd().into())?;
    server.gate.allow_rejoining(troupe.dirs())?;
    server.options = options;
    server.shutdown = interrupted;
    let server = server.listen(listener);
    output::text(&server.address)?;
    output::note(
        "Open that address in a browser. Automations fire while this runs; Ctrl-C stops it.",
    );
    troupe
        .automations()
        .serve(&server.shutdown, output::note)
        .await;
    server.drivers.close();
    server.drivers.wait().await;
    Ok(Exit::Interrupted)
}

/// Serves the read-only routes for one team, for as long as the process lives, and prints the address.
pub fn serve_status(troupe: &Troupe, listener: Listener, team: &Team) -> Result<()> {
    let mut server = Server::new(troupe, &listener, team.cwd().into())?;
    server.only = Some(team.id().clone());
    output::note(&server.listen(listener).address);
    Ok(())
}

/// What all requests share. Each module adds the methods for its own routes.
struct Server {
    troupe: Troupe,
    cwd: PathBuf,
    /// From the command line. They hold for every run that is started or resumed here.
    options: Options,
    /// What a person opens, with the token.
    address: String,
    gate: gate::Gate,
    feeds: feed::Feeds,
    run_list: tokio::sync::Mutex<runs::RunList>,
    watch_list: watch::WatchList,
    /// Set for `--status-port`, which shows this run alone and changes nothing.
    only: Option<RunId>,
    shutdown: CancellationToken,
    /// The runs that this process drives.
    drivers: TaskTracker,
    templates: minijinja::Environment<'static>,
}

impl Server {
    fn new(troupe: &Troupe, listener: &Listener, cwd: PathBuf) -> Result<Self> {
        let port = listener.0.local_addr()?.port();
        let gate = gate::Gate::new(port)?;
        Ok(Self {
            troupe: troupe.clone(),
            cwd,
            options: Options::default(),
            address: format!("http://127.0.0.1:{port}/?token={}", gate.token()),
            gate,
            feeds: feed::Feeds::default(),
            run_list: Default::default(),
            watch_list: watch::WatchList::default(),
            only: None,
            shutdown: CancellationToken::new(),
            drivers: TaskTracker::new(),
            templates: templates::environment()?,
        })
    }

    /// Starts answering requests, in the background.
    fn listen(self, listener: Listener) -> Arc<Self> {
        let server = Arc::new(self);
        let shared = server.clone();
        let parts = warp::method()
            .and(warp::path::full())
            .and(warp::query())
            .and(warp::header::headers_cloned())
            .and(warp::ws().map(Some).or(warp::any().map(|| None)).unify())
            .and(warp::body::stream());
        let routes = parts.then(
            move |method, path: FullPath, query, headers, socket, body| {
                let server = shared.clone();
                let request = Request {
                    headers,
                    query,
                    body: Vec::new(),
                };
                async move {
                    let answered = server.clone().answer(
                        method,
                        path.as_str().into(),
                        request.clone(),
                        socket,
                        body,
                    );
                    let response = answered
                        .await
                        .unwrap_or_else(|error| server.failure(&error, path.as_str(), &request));
                    gate::with_security_headers(response)
                }
            },
        );
        tokio::spawn(warp::serve(routes).incoming(listener.0).run());
        server
    }

    /// Admits a request, reads its body and routes it.
    async fn answer(
        self: Arc<Self>,
        method: Method,
        path: String,
        mut request: Request,
        socket: Option<Ws>,
        body: impl Stream<Item = Result<impl Buf, warp::Error>>,
    ) -> Result<Response> {
        if let Some(early) = self.gate.admit(path.as_str(), &request)? {
            return Ok(early);
        }
        if path == "/live"
            && let Some(socket) = socket
        {
            return self.open_socket(socket, &request).await;
        }
        tokio::time::timeout(BODY_TIMEOUT, request.read_body(body)).await??;
        // On a task of its own, so that a client that hangs up cannot stop an action half way.
        tokio::spawn(async move { self.route(method, path.as_str(), &request).await }).await?
    }

    async fn route(
        self: &Arc<Self>,
        method: Method,
        path: &str,
        request: &Request,
    ) -> Result<Response> {
        let parts: Vec<&str> = path.split('/').filter(|part| !part.is_empty()).collect();
        match (method, &parts[..]) {
            (Method::POST, ["api", action @ ..]) if self.only.is_none() => {
                let mut answer = self.act(action, request).await?;
                if let Some(serde_json::Value::String(message)) = answer.get_mut("message") {
                    *message = Language::of_script(request).translate(message);
                }
                json(&answer)
            }
            (Method::GET, ["api", "status"]) => json(&self.overview().await?),
            (Method::GET, ["api", "sessions"]) => json(&*self.runs().await?),
            (Method::GET, ["api", "sessions", id, "events"]) => {
                self.events(self.session(id).await?, request).await
            }
            (Method::GET, ["api", "approvals"]) => json(&self.prompts().await?),
            (Method::GET, ["metrics"]) => {
                content("text/plain; version=0.0.4", self.metrics().await?)
            }
            (Method::GET, ["plugins", name]) => {
                let route = self.troupe.registry().routes.get(name);
                json(&route.ok_or_else(not_found)?.get())
            }
            (Method::GET, page) => self.workbench(page, request).await,
            _ => Err(refusal(
                StatusCode::METHOD_NOT_ALLOWED,
                "this address does not take that method",
            )),
        }
    }

    /// An error as a page for a person who has opened the address, and as JSON for a program.
    fn failure(&self, error: &anyhow::Error, path: &str, request: &Request) -> Response {
        let wants_page = request
            .header("accept")
            .is_some_and(|accept| accept.contains("text/html"));
        let page =
            (wants_page && !path.starts_with("/api/")).then(|| self.bare_error(error, request));
        let body = page.and_then(Result::ok).unwrap_or_else(|| {
            let error = Language::of_script(request).translate(&format!("{error:#}"));
            warp::reply::json(&serde_json::json!({ "error": error })).into_response()
        });
        warp::reply::with_status(body, status_of(error)).into_response()
    }

    /// The session that an address names, if this server shows it.
    async fn session(&self, typed: &str) -> Result<SessionId> {
        let session = self.troupe.resolve(typed).await?;
        if let Some(only) = &self.only
            && session.run() != *only
        {
            return Err(not_found());
        }
        Ok(session)
    }

    /// The server's own folder, with its settings as they are now.
    async fn project(&self) -> Result<Project> {
        Ok(self.troupe.project(&self.cwd, self.options.clone()).await?)
    }
}
