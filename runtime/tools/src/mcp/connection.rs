//! One connection to an MCP server: how it is opened over each transport, and what the server offers on it.

use super::{HttpServer, Transport, oauth, sse};
use reqwest::header::{HeaderName, HeaderValue};
use rmcp::{
    ClientHandler, Peer, RoleClient,
    model::{ProtocolVersion, SubscriptionFilter},
    service::{
        ClientInitializeError, ClientLifecycleMode, ClientServiceExt, NotificationContext,
        RunningService,
    },
    transport::{
        StreamableHttpClientTransport, async_rw::AsyncRwTransport, auth::AuthClient,
        streamable_http_client::StreamableHttpClientTransportConfig,
    },
};
use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};
use tokio::{io::AsyncReadExt, net::unix::pipe, time::timeout};
use troupe_core::text;
use troupe_sandbox::{Launch, Process, Rights, Sandbox};

pub(super) const MAX_MESSAGE_BYTES: usize = 32_000_000;
/// How much of its stderr is shown for a server that did not start.
const STDERR_BYTES: usize = 500;
const MAX_REDIRECTS: usize = 5;

/// Hears that a server's tools have changed.
#[derive(Clone, Default)]
struct Listener(Arc<AtomicBool>);

impl ClientHandler for Listener {
    async fn on_tool_list_changed(&self, _: NotificationContext<RoleClient>) {
        self.0.store(true, Ordering::Relaxed);
    }
}

pub struct Connection {
    service: RunningService<RoleClient, Listener>,
    /// `None` over HTTP.
    process: Option<Process>,
}

/// Why a connection was not made.
enum Failure {
    /// The server answered, and may take the other kind of handshake.
    Refused(String),
    Other(String),
}

impl<T: Into<String>> From<T> for Failure {
    fn from(cause: T) -> Self {
        Self::Other(cause.into())
    }
}

/// A client that sends headers to no other origin, and loopback's traffic to no proxy.
pub(super) fn client_for(url: &str) -> Result<reqwest::Client, String> {
    let same_origin = reqwest::redirect::Policy::custom(|attempt| {
        let earlier = attempt.previous();
        if earlier.len() <= MAX_REDIRECTS
            && earlier
                .iter()
                .all(|url| url.origin() == attempt.url().origin())
        {
            return attempt.follow();
        }
        attempt.stop()
    });
    let builder = reqwest::Client::builder()
        .redirect(same_origin)
        .pool_max_idle_per_host(0);
    crate::web::direct_if_local(builder, url)
        .build()
        .map_err(|error| error.to_string())
}

impl HttpServer {
    fn header_map(&self) -> Result<HashMap<HeaderName, HeaderValue>, Failure> {
        let header =
            |(name, value): &(String, String)| Some((name.parse().ok()?, value.parse().ok()?));
        let headers: Option<_> = self.headers.iter().map(header).collect();
        headers.ok_or("one of its headers is malformed".into())
    }

    fn failure(&self, name: &str, error: &ClientInitializeError) -> Failure {
        if error.is_authorization_required() {
            return oauth::advice(name).into();
        }
        let error = error.to_string();
        let cause = error.rsplit("error: ").next().unwrap_or_default();
        Failure::Refused(format!("{}: {}", self.url, text::one_line(cause, 500)))
    }
}

impl Connection {
    /// Most servers take `initialize`, and some never answer what they do not know. So that comes first.
    pub async fn open(name: &str, transport: &Transport) -> Result<Self, String> {
        let first = match Self::attempt(name, transport, ClientLifecycleMode::Initialize).await {
            Ok(connection) => return Ok(connection),
            Err(Failure::Other(cause)) => return Err(cause),
            Err(Failure::Refused(cause)) => cause,
        };
        let discover = ClientLifecycleMode::Discover {
            preferred_versions: vec![ProtocolVersion::LATEST],
        };
        let connection = Self::attempt(name, transport, discover)
            .await
            .map_err(|_| first)?;
        connection.subscribe();
        Ok(connection)
    }

    async fn attempt(
        name: &str,
        transport: &Transport,
        handshake: ClientLifecycleMode,
    ) -> Result<Self, Failure> {
        match transport {
            Transport::Stdio { argv, sandbox } => Self::over_stdio(argv, sandbox, handshake).await,
            Transport::Http(server) => Self::over_http(name, server, handshake).await,
        }
    }

    async fn over_http(
        name: &str,
        server: &HttpServer,
        handshake: ClientLifecycleMode,
    ) -> Result<Self, Failure> {
        let client = client_for(&server.url)?;
        let mut headers = server.header_map()?;
        let signed_in = oauth::signed_in(server)
            .await
            .map_err(|error| format!("{error}; {}", oauth::advice(name)))?;
        let listener = Listener::default();
        let served = if server.is_sse {
            if let Some(manager) = signed_in {
                let token = manager
                    .get_access_token()
                    .await
                    .map_err(|_| oauth::advice(name))?;
                headers.extend(
                    format!("Bearer {token}")
                        .parse()
                        .ok()
                        .map(|value| (reqwest::header::AUTHORIZATION, value)),
                );
            }
            let transport = sse::connect(client, &server.url, headers.into_iter().collect()).await;
            listener
                .serve_with_lifecycle(
                    transport.map_err(|error| error.explain(name, &server.url))?,
                    handshake,
                )
                .await
        } else {
            let config =
                StreamableHttpClientTransportConfig::with_uri(&*server.url).custom_headers(headers);
            match signed_in {
                Some(manager) => {
                    let transport = StreamableHttpClientTransport::with_client(
                        AuthClient::new(client, manager),
                        config,
                    );
                    listener.serve_with_lifecycle(transport, handshake).await
                }
                None => {
                    let transport = StreamableHttpClientTransport::with_client(client, config);
                    listener.serve_with_lifecycle(transport, handshake).await
                }
            }
        };
        let service = served.map_err(|error| server.failure(name, &error))?;
        Ok(Self {
            service,
            process: None,
        })
    }

    async fn over_stdio(
        argv: &[String],
        sandbox: &Sandbox,
        handshake: ClientLifecycleMode,
    ) -> Result<Self, Failure> {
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
        match Listener::default()
            .serve_with_lifecycle(transport, handshake)
            .await
        {
            Ok(service) => Ok(Self {
                service,
                process: Some(process),
            }),
            Err(error @ ClientInitializeError::JsonRpcError(_)) => {
                process.release().await;
                Err(Failure::Refused(error.to_string()))
            }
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

    /// With no `initialize`, a server tells of changes only those who ask. One that cannot has none to tell of.
    fn subscribe(&self) {
        let peer = self.peer().clone();
        let Listener(has_changed) = self.service.service().clone();
        tokio::spawn(async move {
            let mut changes = peer
                .listen(SubscriptionFilter::builder().tools_list_changed().build())
                .await
                .ok()?;
            while changes.next().await.ok()?.is_some() {
                has_changed.store(true, Ordering::Relaxed);
            }
            Some(())
        });
    }

    pub fn peer(&self) -> &Peer<RoleClient> {
        self.service.peer()
    }

    /// Whether its tools have changed since this was last asked.
    pub fn take_change(&self) -> bool {
        self.service.service().0.swap(false, Ordering::Relaxed)
    }

    pub fn is_open(&self) -> bool {
        !self.service.is_closed() && !self.peer().is_transport_closed()
    }

    pub async fn close(self) {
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
