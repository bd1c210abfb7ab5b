//! MCP servers, over stdio in a sandbox of their own or over streamable HTTP.

use crate::{DynTool, Site, fail};
use async_trait::async_trait;
use rmcp::{
    Peer, RoleClient, ServiceExt,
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
use tokio::{io::AsyncReadExt, sync::Mutex, time::timeout};
use troupe_core::{
    model::Image,
    policy::SandboxLevel,
    text,
    tool::{Call, Output, Tool, ToolError, ToolSpec},
};
use troupe_sandbox::{Launch, Process, Profile, Sandbox};

/// Long enough for `npx -y` to download the server.
const START: Duration = Duration::from_secs(120);
const MAX_MESSAGE_BYTES: usize = 32_000_000;
const MAX_FAILURES: u32 = 10;
/// Only this much uptime clears the count of failures, so that a crash loop ends.
const STEADY: Duration = Duration::from_secs(30);
const MAX_NAME: usize = 64;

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

pub struct Server {
    pub name: String,
    transport: Transport,
    timeout: Duration,
    /// It was granted a folder of the person's, which a session that only reads must not change through it.
    writes: bool,
    link: Mutex<Link>,
}

#[derive(Default)]
struct Link {
    live: Option<(RunningService<RoleClient, ()>, Option<Process>)>,
    tools: Vec<Arc<DynTool>>,
    failures: u32,
    tried: Option<Instant>,
    fault: String,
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

impl Server {
    pub fn new(name: String, transport: Transport, timeout: Duration, writes: bool) -> Arc<Self> {
        Arc::new(Self {
            name,
            transport,
            timeout,
            writes,
            link: Mutex::default(),
        })
    }

    /// Whether a tool of this name could be this server's.
    pub fn may_offer(&self, tool: &str) -> bool {
        let start = tool_name(&self.name, "");
        tool.starts_with(start.rfind("__").map_or(&*start, |end| &start[..end]))
    }

    /// Its tools, starting it if it never ran. They stay listed while it is down.
    pub async fn tools(self: &Arc<Self>) -> Result<Vec<Arc<DynTool>>, String> {
        let mut link = self.link.lock().await;
        if link.tried.is_none()
            || link.tools.is_empty() && link.tried.is_some_and(|tried| tried.elapsed() > STEADY)
        {
            self.connect(&mut link).await.ok();
        }
        if link.tools.is_empty() && link.live.is_none() {
            Err(link.fault.clone())
        } else {
            Ok(link.tools.clone())
        }
    }

    async fn connect(self: &Arc<Self>, link: &mut Link) -> Result<Peer<RoleClient>, String> {
        if let Some((service, _)) = link
            .live
            .as_ref()
            .filter(|(service, _)| !service.is_closed() && !service.peer().is_transport_closed())
        {
            return Ok(service.peer().clone());
        }
        if let Some(tried) = link.tried {
            link.failures = if link.live.take().is_some() && tried.elapsed() > STEADY {
                0
            } else {
                link.failures + 1
            };
            if link.failures >= MAX_FAILURES {
                return Err(format!(
                    "the MCP server `{}` keeps stopping, and is not started again. {}",
                    self.name, link.fault
                ));
            }
            let pause = Duration::from_millis(250 << link.failures).min(STEADY);
            tokio::time::sleep(pause.saturating_sub(tried.elapsed())).await;
        }
        link.tried = Some(Instant::now());
        link.fault = format!(
            "the MCP server `{}` was interrupted as it started",
            self.name
        );
        let started = timeout(START, self.start())
            .await
            .unwrap_or_else(|_| Err(format!("it did not answer within {} s", START.as_secs())));
        let (service, process, listed) = started
            .map_err(|fault| format!("the MCP server `{}` did not start: {fault}", self.name))
            .inspect_err(|fault| link.fault.clone_from(fault))?;
        let tool = |tool: Value| {
            let own = tool["name"].as_str().unwrap_or_default().to_owned();
            let description = tool["description"].as_str().unwrap_or_default().into();
            let spec = ToolSpec {
                name: tool_name(&self.name, &own),
                description,
                parameters: tool["inputSchema"].clone(),
            };
            Arc::new(McpTool {
                server: Arc::downgrade(self),
                own,
                spec,
            }) as Arc<DynTool>
        };
        (link.tools, link.fault) = (listed.into_iter().map(tool).collect(), String::new());
        Ok(link.live.insert((service, process)).0.peer().clone())
    }

    async fn start(
        &self,
    ) -> Result<(RunningService<RoleClient, ()>, Option<Process>, Vec<Value>), String> {
        let (service, process) = match &self.transport {
            Transport::Http { url, headers } => {
                let header = |(name, value): &(String, String)| {
                    Some((name.parse().ok()?, value.parse().ok()?))
                };
                let headers = headers
                    .iter()
                    .map(header)
                    .collect::<Option<_>>()
                    .ok_or("one of its headers is malformed")?;
                let config = StreamableHttpClientTransportConfig::with_uri(url.as_str())
                    .custom_headers(headers);
                (
                    ().serve(StreamableHttpClientTransport::from_config(config))
                        .await
                        .map_err(|error| {
                            format!(
                                "{url}: {}",
                                error
                                    .to_string()
                                    .rsplit("error: ")
                                    .next()
                                    .unwrap_or_default()
                            )
                        })?,
                    None,
                )
            }
            Transport::Stdio { argv, .. } if argv.is_empty() => {
                return Err("it has no `command` or `url`".into());
            }
            Transport::Stdio { argv, sandbox } => {
                let layout = sandbox.layout();
                let profile = Profile {
                    network: layout.network,
                    writable: layout.writable.clone(),
                    ..Profile::default()
                };
                let launch = Launch {
                    argv: argv.iter().map(Into::into).collect(),
                    profile,
                    env: Vec::new(),
                    alone: true,
                };
                let (mut process, input, output, mut errors) = sandbox
                    .spawn_piped(launch)
                    .await
                    .map_err(|error| error.to_string())?;
                let last_words = tokio::spawn(async move {
                    let (mut kept, mut buffer) = (Vec::new(), [0; 4096]);
                    while let Ok(bytes @ 1..) = errors.read(&mut buffer).await {
                        kept = [&kept[kept.len().saturating_sub(500)..], &buffer[..bytes]].concat();
                    }
                    text::one_line(text::tail(&String::from_utf8_lossy(&kept), 500), 500)
                });
                match ()
                    .serve(
                        AsyncRwTransport::new_client(output, input)
                            .with_max_line_length(MAX_MESSAGE_BYTES),
                    )
                    .await
                {
                    Ok(service) => (service, Some(process)),
                    Err(error) => {
                        let exit = timeout(Duration::from_secs(1), process.wait())
                            .await
                            .map_or(error.to_string(), |exit| exit.to_string());
                        process.release().await;
                        return Err(format!("{exit} {}", last_words.await.unwrap_or_default())
                            .trim()
                            .into());
                    }
                }
            }
        };
        let listed = service
            .peer()
            .list_all_tools()
            .await
            .map_err(|error| error.to_string())?;
        Ok((
            service,
            process,
            listed.iter().map(|tool| json!(tool)).collect(),
        ))
    }

    /// Returns once the server's processes are gone.
    pub async fn stop(&self) {
        // One that is still starting holds the lock, and ends when its sandbox is dropped.
        if let Some((service, process)) = self
            .link
            .try_lock()
            .ok()
            .and_then(|mut link| link.live.take())
        {
            timeout(Duration::from_millis(500), service.cancel())
                .await
                .ok();
            if let Some(process) = process {
                process.release().await;
            }
        }
        if let Transport::Stdio { sandbox, .. } = &self.transport {
            sandbox.close().await;
        }
    }
}

struct McpTool {
    server: Weak<Server>,
    own: String,
    spec: ToolSpec,
}

#[async_trait]
impl Tool<Site> for McpTool {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    async fn run(&self, call: &Call, site: &Arc<Site>) -> Result<Output, ToolError> {
        let Some(server) = self.server.upgrade() else {
            return fail("its server was unloaded");
        };
        if server.writes
            && (call.policy.sandbox == SandboxLevel::ReadOnly || site.sandbox.layout().private)
        {
            return fail(format!(
                "the server `{}` may write the user's files, which this session may not do directly",
                server.name
            ));
        }
        let request = CallToolRequestParams::new(self.own.clone()).with_arguments(
            call.admitted
                .arguments()
                .as_object()
                .cloned()
                .unwrap_or_default(),
        );
        let exchange = async {
            let peer = server
                .connect(&mut *server.link.lock().await)
                .await
                .map_err(ToolError)?;
            let answer = timeout(server.timeout, peer.call_tool(request)).await;
            // The next call connects again. This one is not repeated, since it may have been carried out.
            if matches!(
                answer,
                Ok(Err(
                    rmcp::ServiceError::TransportSend(_) | rmcp::ServiceError::TransportClosed
                ))
            ) || matches!(
                (&answer, &server.transport),
                (Ok(Err(_)), Transport::Http { .. })
            ) {
                server.link.lock().await.live = None;
            }
            match answer {
                Ok(answer) => answer.map_err(|error| {
                    ToolError(format!("the MCP server `{}` failed: {error}", server.name))
                }),
                Err(_) => fail(format!(
                    "the MCP server `{}` did not answer within {} s; the call's outcome is unknown",
                    server.name,
                    server.timeout.as_secs()
                )),
            }
        };
        let Some(result) = call.cancel.run_until_cancelled(exchange).await else {
            return fail("Interrupted by the user; the call's outcome is unknown.");
        };
        let (result, mut parts, mut images) = (json!(result?), Vec::new(), Vec::new());
        for part in result["content"].as_array().into_iter().flatten() {
            let picture = part["data"]
                .as_str()
                .zip(part["mimeType"].as_str())
                .filter(|_| part["type"] == "image");
            match (
                part["text"].as_str().or(part["resource"]["text"].as_str()),
                picture,
            ) {
                (Some(text), _) => parts.push(text.to_owned()),
                (None, Some((data, _))) => {
                    let decoded = base64::read::DecoderReader::new(
                        data.as_bytes(),
                        &base64::engine::general_purpose::STANDARD,
                    );
                    let image: Result<Image, _> =
                        crate::load_image("an image in the result", decoded);
                    let shown = async { site.host.show(image?).await }
                        .await
                        .unwrap_or_else(Output::from);
                    parts.push(shown.text);
                    images.extend(shown.images);
                }
                _ => parts.push(format!(
                    "[{} content is left out. {}]",
                    part["type"].as_str().unwrap_or("Unknown"),
                    part["uri"].as_str().unwrap_or_default()
                )),
            }
        }
        if parts.is_empty() && !result["structuredContent"].is_null() {
            parts.push(result["structuredContent"].to_string());
        }
        Ok(Output {
            is_error: result["isError"] == true,
            images,
            ..parts.join("\n").into()
        })
    }
}
