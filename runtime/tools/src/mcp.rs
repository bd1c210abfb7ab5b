//! MCP servers, over stdio in a sandbox of their own or over streamable HTTP.

use crate::{Call, Output, Tool, ToolContext, ToolError, refuse};
use async_trait::async_trait;
use base64::{engine::general_purpose::STANDARD, read::DecoderReader};
use rmcp::{
    Peer, RoleClient, ServiceError, ServiceExt,
    model::CallToolRequestParams,
    service::RunningService,
    transport::{
        StreamableHttpClientTransport, async_rw::AsyncRwTransport,
        streamable_http_client::StreamableHttpClientTransportConfig,
    },
};
use serde_json::{Value, json};
use std::{
    sync::{Arc, Weak},
    time::{Duration, Instant},
};
use tokio::{io::AsyncReadExt, net::unix::pipe, sync::Mutex, time::timeout};
use troupe_core::{policy::SandboxLevel, text, tool::ToolSpec};
use troupe_sandbox::{Launch, Process, Rights, Sandbox};

/// Long enough for `npx -y` to download the server.
const START_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_MESSAGE_BYTES: usize = 32_000_000;
const MAX_FAILURES: u32 = 10;
/// Only this much uptime clears the count of failures, so that a crash loop ends.
const STEADY_UPTIME: Duration = Duration::from_secs(30);
const MAX_NAME: usize = 64;
/// How much of its stderr is shown for a server that did not start.
const STDERR_BYTES: usize = 500;

/// How a server is reached.
pub enum Transport {
    Stdio {
        argv: Vec<String>,
        sandbox: Box<Sandbox>,
    },
    Http {
        url: String,
        headers: Vec<(String, String)>,
    },
}

/// One MCP server. It starts when its tools are first asked for, and again after it stops.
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
    tools: Vec<Arc<dyn Tool>>,
    failures: u32,
    last_attempt: Option<Instant>,
    /// Why the last attempt to start it failed.
    last_error: String,
}

struct Connection {
    service: RunningService<RoleClient, ()>,
    /// `None` over HTTP.
    process: Option<Process>,
}

impl Connection {
    async fn over_http(url: &str, headers: &[(String, String)]) -> Result<Self, String> {
        let header =
            |(name, value): &(String, String)| Some((name.parse().ok()?, value.parse().ok()?));
        let headers = headers
            .iter()
            .map(header)
            .collect::<Option<_>>()
            .ok_or("one of its headers is malformed")?;
        let config = StreamableHttpClientTransportConfig::with_uri(url).custom_headers(headers);
        let transport = StreamableHttpClientTransport::from_config(config);
        match ().serve(transport).await {
            Ok(service) => Ok(Self {
                service,
                process: None,
            }),
            Err(error) => {
                let error = error.to_string();
                let cause = error.rsplit("error: ").next().unwrap_or_default();
                Err(format!("{url}: {cause}"))
            }
        }
    }

    async fn over_stdio(argv: &[String], sandbox: &Sandbox) -> Result<Self, String> {
        if argv.is_empty() {
            return Err("it has no `command` or `url`".into());
        }
        let layout = sandbox.layout();
        let rights = Rights {
            network: layout.network,
            writable: layout.writable.clone(),
            ..Rights::default()
        };
        let launch = Launch {
            argv: argv.iter().map(Into::into).collect(),
            rights,
            env: Vec::new(),
            alone: true,
            hosts: None,
        };
        let (mut process, stdin, stdout, stderr) = sandbox
            .spawn_piped(launch)
            .await
            .map_err(|error| error.to_string())?;
        let errors = tokio::spawn(read_tail(stderr));
        let transport =
            AsyncRwTransport::new_client(stdout, stdin).with_max_line_length(MAX_MESSAGE_BYTES);
        match ().serve(transport).await {
            Ok(service) => Ok(Self {
                service,
                process: Some(process),
            }),
            Err(error) => {
                let cause = match timeout(Duration::from_secs(1), process.wait()).await {
                    Ok(exit) => exit.to_string(),
                    Err(_) => error.to_string(),
                };
                process.release().await;
                let errors = errors.await.unwrap_or_default();
                Err(format!("{cause} {errors}").trim().into())
            }
        }
    }

    fn is_open(&self) -> bool {
        !self.service.is_closed() && !self.service.peer().is_transport_closed()
    }

    async fn close(self) {
        let Self { service, process } = self;
        // A server may be too slow to say goodbye.
        timeout(Duration::from_millis(500), service.cancel())
            .await
            .ok();
        if let Some(process) = process {
            process.release().await;
        }
    }
}

/// Reads a stream to its end, and gives the last of it as one line.
async fn read_tail(mut stream: pipe::Receiver) -> String {
    let mut kept: Vec<u8> = Vec::new();
    let mut buffer = [0; 4096];
    while let Ok(bytes @ 1..) = stream.read(&mut buffer).await {
        kept.drain(..kept.len().saturating_sub(STDERR_BYTES));
        kept.extend_from_slice(&buffer[..bytes]);
    }
    let kept = String::from_utf8_lossy(&kept);
    text::one_line(text::tail(&kept, STDERR_BYTES), STDERR_BYTES)
}

/// `mcp__SERVER__TOOL`, in the characters and length that providers take, and still unique.
fn tool_name(server: &str, tool: &str) -> String {
    let wanted = format!("mcp__{server}__{tool}");
    let plain: String = wanted
        .chars()
        .map(|c| {
            if c.is_ascii_alphanumeric() || c == '-' {
                c
            } else {
                '_'
            }
        })
        .collect();
    if plain == wanted && plain.len() <= MAX_NAME {
        plain
    } else {
        format!(
            "{}_{:.8}",
            text::head(&plain, MAX_NAME - 9),
            blake3::hash(wanted.as_bytes()).to_hex()
        )
    }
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

    /// Whether a tool of this name could be this server's.
    pub fn may_offer(&self, tool: &str) -> bool {
        let start = tool_name(&self.name, "");
        tool.starts_with(start.rfind("__").map_or(&*start, |end| &start[..end]))
    }

    /// Its tools, starting it if it never ran. They stay listed while it is down.
    pub async fn tools(self: &Arc<Self>) -> Result<Vec<Arc<dyn Tool>>, String> {
        let mut state = self.state.lock().await;
        let should_start = match state.last_attempt {
            None => true,
            Some(attempt) => state.tools.is_empty() && attempt.elapsed() > STEADY_UPTIME,
        };
        if should_start {
            // The cause is kept in `last_error`. It may quote a secret, so it is not traced.
            self.connect(&mut state).await.ok();
        }
        if state.tools.is_empty() && state.connection.is_none() {
            Err(state.last_error.clone())
        } else {
            Ok(state.tools.clone())
        }
    }

    /// The open connection, or else a new one.
    async fn connect(
        self: &Arc<Self>,
        state: &mut ServerState,
    ) -> Result<Peer<RoleClient>, String> {
        if let Some(connection) = &state.connection
            && connection.is_open()
        {
            return Ok(connection.service.peer().clone());
        }
        self.back_off(state).await?;
        let name = &self.name;
        state.last_attempt = Some(Instant::now());
        // This stays if the attempt is cancelled.
        state.last_error = format!("the MCP server `{name}` was interrupted as it started");
        let started = match timeout(START_TIMEOUT, self.start()).await {
            Ok(started) => started,
            Err(_) => Err(format!(
                "it did not answer within {} s",
                START_TIMEOUT.as_secs()
            )),
        };
        let (connection, listed) = match started {
            Ok(started) => started,
            Err(cause) => {
                state.last_error = format!("the MCP server `{name}` did not start: {cause}");
                return Err(state.last_error.clone());
            }
        };
        let peer = connection.service.peer().clone();
        state.tools = listed.iter().map(|tool| self.tool_from(tool)).collect();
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
        if had_started && attempt.elapsed() > STEADY_UPTIME {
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

    /// A new connection, and the tools that the server lists on it.
    async fn start(&self) -> Result<(Connection, Vec<Value>), String> {
        let connection = match &self.transport {
            Transport::Http { url, headers } => Connection::over_http(url, headers).await?,
            Transport::Stdio { argv, sandbox } => Connection::over_stdio(argv, sandbox).await?,
        };
        let listed = connection
            .service
            .peer()
            .list_all_tools()
            .await
            .map_err(|error| error.to_string())?;
        Ok((connection, listed.iter().map(|tool| json!(tool)).collect()))
    }

    fn tool_from(self: &Arc<Self>, listed: &Value) -> Arc<dyn Tool> {
        let remote_name = listed["name"].as_str().unwrap_or_default().to_owned();
        let spec = ToolSpec {
            name: tool_name(&self.name, &remote_name),
            description: listed["description"].as_str().unwrap_or_default().into(),
            parameters: listed["inputSchema"].clone(),
        };
        Arc::new(McpTool {
            server: Arc::downgrade(self),
            remote_name,
            spec,
        })
    }

    /// Calls one of its tools, and gives the result as JSON.
    async fn call(self: &Arc<Self>, request: CallToolRequestParams) -> Result<Value, ToolError> {
        let mut state = self.state.lock().await;
        let peer = self.connect(&mut state).await.map_err(ToolError::Refused)?;
        drop(state);
        let name = &self.name;
        let Ok(answer) = timeout(self.timeout, peer.call_tool(request)).await else {
            return refuse(format!(
                "the MCP server `{name}` did not answer within {} s; the call's outcome is unknown",
                self.timeout.as_secs()
            ));
        };
        let error = match answer {
            Ok(result) => return Ok(json!(result)),
            Err(error) => error,
        };
        let is_lost = matches!(
            error,
            ServiceError::TransportSend(_) | ServiceError::TransportClosed
        );
        // The next call connects again. This one is not repeated, since it may have been carried out.
        if is_lost || matches!(self.transport, Transport::Http { .. }) {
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

struct McpTool {
    server: Weak<McpConnection>,
    /// Its name on the server.
    remote_name: String,
    spec: ToolSpec,
}

#[async_trait]
impl Tool for McpTool {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    async fn run(&self, call: &Call, context: &Arc<ToolContext>) -> Result<Output, ToolError> {
        let Some(server) = self.server.upgrade() else {
            return refuse("its server was unloaded");
        };
        if server.writes
            && (call.policy.sandbox == SandboxLevel::ReadOnly || context.sandbox().layout().private)
        {
            return refuse(format!(
                "the server `{}` may write the user's files, which this session may not do directly",
                server.name
            ));
        }
        let arguments = call.admitted.arguments().as_object().cloned();
        let request = CallToolRequestParams::new(self.remote_name.clone())
            .with_arguments(arguments.unwrap_or_default());
        let Some(result) = call.cancel.run_until_cancelled(server.call(request)).await else {
            return refuse("Interrupted by the user; the call's outcome is unknown.");
        };
        let result = result?;
        Ok(to_output(&result, context).await)
    }
}

/// A call's result as the model gets it.
async fn to_output(result: &Value, context: &ToolContext) -> Output {
    let mut parts: Vec<String> = Vec::new();
    let mut images = Vec::new();
    for part in result["content"].as_array().into_iter().flatten() {
        if let Some(text) = part["text"].as_str().or(part["resource"]["text"].as_str()) {
            parts.push(text.to_owned());
        } else if let Some(data) = image_data(part) {
            let shown = show_image(data, context).await.unwrap_or_else(Output::from);
            parts.push(shown.text);
            images.extend(shown.images);
        } else {
            parts.push(format!(
                "[{} content is left out. {}]",
                part["type"].as_str().unwrap_or("Unknown"),
                part["uri"].as_str().unwrap_or_default()
            ));
        }
    }
    if parts.is_empty() && !result["structuredContent"].is_null() {
        parts.push(result["structuredContent"].to_string());
    }
    Output {
        is_error: result["isError"] == true,
        images,
        ..parts.join("\n").into()
    }
}

/// The Base64 of a part that is an image.
fn image_data(part: &Value) -> Option<&str> {
    if part["type"] != "image" || !part["mimeType"].is_string() {
        return None;
    }
    part["data"].as_str()
}

async fn show_image(data: &str, context: &ToolContext) -> Result<Output, ToolError> {
    let decoded = DecoderReader::new(data.as_bytes(), &STANDARD);
    let image = crate::load_image("an image in the result", decoded)?;
    context.host.show(image).await
}
