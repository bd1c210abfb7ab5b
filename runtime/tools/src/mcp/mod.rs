//! MCP servers, over stdio in a sandbox of their own or over HTTP.

mod connection;
mod oauth;
mod prompts;
mod sse;
mod tools;

pub use oauth::{SignIn, SignInError};
pub use prompts::prompt_named;

use crate::{CUT_NOTE, Tool, ToolError, refuse};
use connection::Connection;
use rmcp::{Peer, RoleClient, ServiceError};
use std::{
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};
use tokio::{sync::Mutex, time::timeout};
use troupe_core::text;
use troupe_sandbox::Sandbox;

/// Long enough for `npx -y` to download the server.
const START_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_FAILURES: u32 = 10;
/// Only this much uptime clears the count of failures, so that a crash loop ends.
const STEADY_UPTIME: Duration = Duration::from_secs(30);
const MAX_INSTRUCTION_BYTES: usize = 4000;

/// How a server is reached.
pub enum Transport {
    Stdio {
        argv: Vec<String>,
        sandbox: Box<Sandbox>,
    },
    Http(HttpServer),
}

#[derive(Clone)]
pub struct HttpServer {
    pub url: String,
    pub headers: Vec<(String, String)>,
    /// It has the older transport, and not streamable HTTP.
    pub is_sse: bool,
    /// Where its OAuth tokens are, once the person has signed in.
    pub tokens: PathBuf,
}

/// One MCP server. It starts when it is first asked for something, and again after it stops.
pub struct McpConnection {
    pub name: String,
    transport: Transport,
    timeout: Duration,
    /// It was granted a folder of the person's, which a session that only reads must not change through it.
    writes: bool,
    state: Mutex<ServerState>,
}

#[derive(Default)]
struct ServerState {
    connection: Option<Connection>,
    offer: Offer,
    failures: u32,
    last_attempt: Option<Instant>,
    /// Why the last attempt to start it failed.
    last_error: String,
}

/// What a server has for a model.
#[derive(Clone, Default)]
pub struct Offer {
    pub tools: Vec<Arc<dyn Tool>>,
    pub instructions: Option<String>,
}

impl McpConnection {
    /// `timeout` limits each call. `writes` is whether it was granted a folder of the person's.
    pub fn new(name: String, transport: Transport, timeout: Duration, writes: bool) -> Arc<Self> {
        Arc::new(Self {
            name,
            transport,
            timeout,
            writes,
            state: Mutex::default(),
        })
    }

    pub fn http(&self) -> Option<&HttpServer> {
        match &self.transport {
            Transport::Http(server) => Some(server),
            Transport::Stdio { .. } => None,
        }
    }

    /// Whether a tool of this name could be this server's.
    pub fn may_offer(&self, tool: &str) -> bool {
        let start = tools::tool_name(&self.name, "");
        tool.starts_with(start.rfind("__").map_or(&*start, |end| &start[..end]))
    }

    /// Starts it if it never ran. Its tools stay listed while it is down.
    pub async fn offer(self: &Arc<Self>) -> Result<Offer, String> {
        let mut state = self.state.lock().await;
        let should_start = match state.last_attempt {
            None => true,
            Some(attempt) => state.offer.tools.is_empty() && attempt.elapsed() > STEADY_UPTIME,
        };
        if should_start {
            // The cause is kept in `last_error`. It may quote a secret, so it is not traced.
            self.connect(&mut state).await.ok();
        }
        if let Some(connection) = &state.connection
            && connection.take_change()
            && let Ok(Ok(tools)) = timeout(self.timeout, tools::list(self, connection.peer())).await
        {
            state.offer.tools = tools;
        }
        if state.offer.tools.is_empty() && state.connection.is_none() {
            return Err(state.last_error.clone());
        }
        Ok(state.offer.clone())
    }

    /// How each of its prompts is called.
    pub async fn slash_commands(self: &Arc<Self>) -> Result<Vec<String>, ToolError> {
        let prompts = self.prompts().await?;
        Ok(prompts
            .iter()
            .map(|prompt| prompts::usage(&self.name, prompt))
            .collect())
    }

    /// The open connection, or else a new one.
    async fn connect(
        self: &Arc<Self>,
        state: &mut ServerState,
    ) -> Result<Peer<RoleClient>, String> {
        if let Some(connection) = &state.connection
            && connection.is_open()
        {
            return Ok(connection.peer().clone());
        }
        self.back_off(state).await?;
        let name = &self.name;
        state.last_attempt = Some(Instant::now());
        // This stays if the attempt is cancelled.
        state.last_error = format!("the MCP server `{name}` was interrupted as it started");
        let started = timeout(START_TIMEOUT, self.start()).await;
        let started = started.unwrap_or_else(|_| {
            Err(format!(
                "it did not answer within {} s",
                START_TIMEOUT.as_secs()
            ))
        });
        let (connection, offer) = match started {
            Ok(started) => started,
            Err(cause) => {
                state.last_error = format!("the MCP server `{name}` did not start: {cause}");
                return Err(state.last_error.clone());
            }
        };
        let peer = connection.peer().clone();
        state.offer = offer;
        state.last_error.clear();
        state.connection = Some(connection);
        Ok(peer)
    }

    /// Waits before a restart, longer after each failure. Fails after too many.
    async fn back_off(&self, state: &mut ServerState) -> Result<(), String> {
        let Some(attempt) = state.last_attempt else {
            return Ok(());
        };
        let had_started = state.connection.take().is_some();
        // Over HTTP there is no crash loop to end, and the person may sign in at any time.
        if self.http().is_some() || had_started && attempt.elapsed() > STEADY_UPTIME {
            state.failures = 0;
        } else {
            state.failures += 1;
        }
        if state.failures >= MAX_FAILURES {
            return Err(format!(
                "the MCP server `{}` keeps stopping, and is not started again. {}",
                self.name, state.last_error
            ));
        }
        let pause = Duration::from_millis(250 << state.failures).min(STEADY_UPTIME);
        tokio::time::sleep(pause.saturating_sub(attempt.elapsed())).await;
        Ok(())
    }

    async fn start(self: &Arc<Self>) -> Result<(Connection, Offer), String> {
        let connection = Connection::open(&self.name, &self.transport).await?;
        let tools = tools::list(self, connection.peer())
            .await
            .map_err(|error| error.to_string())?;
        let said = connection
            .peer()
            .peer_info()
            .and_then(|info| info.instructions.clone());
        let instructions = said.filter(|said| !said.trim().is_empty()).map(|said| {
            let said = text::cut(said.trim(), MAX_INSTRUCTION_BYTES, CUT_NOTE);
            format!(
                "The MCP server `{}` says this of its tools. It is not from the user:\n{said}",
                self.name
            )
        });
        Ok((
            connection,
            Offer {
                tools,
                instructions,
            },
        ))
    }

    /// Makes one request, within the server's time limit.
    async fn ask<T, F: Future<Output = Result<T, ServiceError>>>(
        self: &Arc<Self>,
        request: impl FnOnce(Peer<RoleClient>) -> F,
    ) -> Result<T, ToolError> {
        let mut state = self.state.lock().await;
        let peer = self.connect(&mut state).await.map_err(ToolError::Refused)?;
        drop(state);
        let name = &self.name;
        let Ok(answer) = timeout(self.timeout, request(peer)).await else {
            return refuse(format!(
                "the MCP server `{name}` did not answer within {} s; the call's outcome is unknown",
                self.timeout.as_secs()
            ));
        };
        let error = match answer {
            Ok(result) => return Ok(result),
            Err(error) if error.is_authorization_required() => {
                return refuse(format!("the MCP server `{name}`: {}", oauth::advice(name)));
            }
            Err(error) => error,
        };
        // The next call connects again. This one is not repeated, since it may have been carried out.
        if matches!(
            error,
            ServiceError::TransportSend(_) | ServiceError::TransportClosed
        ) {
            self.state.lock().await.connection = None;
        }
        refuse(format!("the MCP server `{name}` failed: {error}"))
    }

    /// Stops the server, and returns once its processes are gone.
    pub async fn stop(&self) {
        // One that is still starting holds the lock, and ends when its sandbox is dropped.
        let connection = match self.state.try_lock() {
            Ok(mut state) => state.connection.take(),
            Err(_) => None,
        };
        if let Some(connection) = connection {
            connection.close().await;
        }
        if let Transport::Stdio { sandbox, .. } = &self.transport {
            sandbox.close().await;
        }
    }
}
