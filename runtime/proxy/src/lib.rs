//! The HTTP proxy through which a command with a `network` grant reaches hosts.
//!
//! It listens nowhere: the sandbox hands it each connection. A name is resolved once, and the addresses that were
//! judged are those that it connects to. Only the person's own proxy is given the name, and resolves it again.

mod hosts;
mod route;

pub use hosts::{Target, fault_of};

use async_trait::async_trait;
use http_body_util::{Either, Full};
use hyper::{
    Method, Request, Response, StatusCode, Uri,
    body::{Bytes, Incoming},
    header::{HOST, HeaderValue, PROXY_AUTHORIZATION},
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use route::Route;
use std::{
    collections::HashMap,
    convert::Infallible,
    io,
    net::{IpAddr, SocketAddr, UdpSocket},
    sync::Arc,
};
use tokio::{
    net::TcpStream,
    sync::{OnceCell, OwnedSemaphorePermit, Semaphore},
};
use tokio_util::sync::CancellationToken;
use troupe_core::address::is_loopback;

/// Of one command. Further connections wait.
const MAX_CONNECTIONS: usize = 256;
/// Of one command. Further hosts are refused unasked.
const MAX_TARGETS: usize = 1000;

/// Decides which hosts a command reaches.
#[async_trait]
pub trait HostGate: Send + Sync {
    /// It is asked once for each target, and may wait for a person.
    async fn admits(&self, target: &Target) -> bool;
}

impl std::fmt::Debug for dyn HostGate {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("HostGate")
    }
}

/// The servers that a command has started, which it reaches with no grant.
#[async_trait]
pub trait OwnServers: Send + Sync {
    /// A connection to the one on this port of its loopback, if there is one.
    async fn connect(&self, port: u16) -> Option<TcpStream>;
}

/// The proxy of one command. Its clones are the same one.
#[derive(Clone)]
pub struct Proxy(Arc<Shared>);

struct Shared {
    gate: Arc<dyn HostGate>,
    own_servers: Box<dyn OwnServers>,
    verdicts: Mutex<HashMap<Target, Arc<OnceCell<bool>>>>,
    room: Arc<Semaphore>,
    closed: CancellationToken,
}

type Body = Either<Incoming, Full<Bytes>>;

#[derive(Debug, thiserror::Error)]
enum Fault {
    #[error("this is a proxy; ask it for an http:// URL, or to CONNECT")]
    NoHost,
    #[error("{0} is not among the hosts that this command may reach")]
    Refused(Target),
    #[error("cannot connect: {0}")]
    Connect(#[from] io::Error),
    #[error("the request failed: {0}")]
    Http(#[from] hyper::Error),
}

impl Fault {
    fn response(self) -> Response<Body> {
        let mut response = Response::new(Either::Right(format!("troupe: {self}\n").into()));
        *response.status_mut() = match self {
            Self::NoHost => StatusCode::BAD_REQUEST,
            Self::Refused(_) => StatusCode::FORBIDDEN,
            Self::Connect(_) | Self::Http(_) => StatusCode::BAD_GATEWAY,
        };
        response
    }
}

/// Whether this machine has the address, as a server with a public one does. It sends nothing.
fn is_own(address: IpAddr) -> bool {
    UdpSocket::bind((address, 0)).is_ok()
}

impl Proxy {
    pub fn new(gate: Arc<dyn HostGate>, own_servers: Box<dyn OwnServers>) -> Self {
        Self(Arc::new(Shared {
            gate,
            own_servers,
            verdicts: Mutex::default(),
            room: Arc::new(Semaphore::new(MAX_CONNECTIONS)),
            closed: CancellationToken::new(),
        }))
    }

    /// Serves a connection in the background, once there is room for it.
    pub async fn accept(&self, client: TcpStream) {
        let Ok(place) = self.0.room.clone().acquire_owned().await else {
            return;
        };
        let place = Arc::new(place);
        let proxy = self.clone();
        let service = service_fn(move |request| {
            let proxy = proxy.clone();
            let place = place.clone();
            async move {
                let answered = proxy.answer(request, place).await;
                Ok::<_, Infallible>(answered.unwrap_or_else(Fault::response))
            }
        });
        let server = hyper::server::conn::http1::Builder::new();
        self.spawn(
            server
                .serve_connection(TokioIo::new(client), service)
                .with_upgrades(),
        );
    }

    /// Ends every connection.
    pub fn close(&self) {
        self.0.closed.cancel();
    }

    /// The targets that were not admitted, in order of name.
    pub fn refused(&self) -> Vec<String> {
        let mut refused = Vec::new();
        for (target, verdict) in &*self.0.verdicts.lock() {
            if verdict.get() != Some(&true) {
                refused.push(target.to_string());
            }
        }
        refused.sort();
        refused.dedup();
        refused
    }

    /// Runs `work` until the proxy is closed. A connection that breaks is its client's to report.
    pub fn spawn<T>(&self, work: impl Future<Output = T> + Send + 'static) {
        let closed = self.0.closed.clone();
        tokio::spawn(async move {
            closed.run_until_cancelled(work).await;
        });
    }

    async fn answer(
        &self,
        request: Request<Incoming>,
        place: Arc<OwnedSemaphorePermit>,
    ) -> Result<Response<Body>, Fault> {
        let authority = request.uri().authority().ok_or(Fault::NoHost)?.clone();
        let is_tunnel = request.method() == Method::CONNECT;
        if !is_tunnel && request.uri().scheme_str() != Some("http") {
            return Err(Fault::NoHost);
        }
        let host = authority.host();
        let port = authority.port_u16().unwrap_or(80);
        let route = self.route(host, port, is_tunnel).await?;
        if !is_tunnel {
            return self.forward(request, route).await;
        }
        let mut server = route.stream;
        self.spawn(async move {
            let _place = place;
            let mut client = TokioIo::new(hyper::upgrade::on(request).await.ok()?);
            tokio::io::copy_bidirectional(&mut client, &mut server)
                .await
                .ok()
        });
        Ok(Response::new(Either::Right(Full::default())))
    }

    async fn route(&self, host: &str, port: u16, is_tunnel: bool) -> Result<Route, Fault> {
        if is_loopback(host)
            && let Some(stream) = self.0.own_servers.connect(port).await
        {
            return Ok(Route::plain(stream));
        }
        let addresses = self.admit(host, port).await?;
        let scheme = if is_tunnel && port != 80 {
            "https"
        } else {
            "http"
        };
        let url: Uri = format!("{scheme}://{host}:{port}")
            .parse()
            .map_err(|_| Fault::NoHost)?;
        if is_tunnel {
            return Ok(Route::plain(route::tunnel(&url, &addresses).await?));
        }
        Ok(route::for_request(&url, &addresses).await?)
    }

    /// The addresses of a host that may be reached. There are none if only the person's proxy can find it.
    async fn admit(&self, host: &str, port: u16) -> Result<Vec<SocketAddr>, Fault> {
        // The name is judged first, since looking it up would already carry it out.
        self.ask(Target::new(host, port, &[])).await?;
        let found = tokio::net::lookup_host((host.trim_matches(['[', ']']), port)).await;
        let addresses: Vec<SocketAddr> = found.into_iter().flatten().collect();
        let ips: Vec<IpAddr> = addresses.iter().map(SocketAddr::ip).collect();
        let mut target = Target::new(host, port, &ips);
        target.is_local = target.is_local || ips.into_iter().any(is_own);
        self.ask(target).await?;
        Ok(addresses)
    }

    async fn ask(&self, target: Target) -> Result<(), Fault> {
        let verdict = {
            let mut verdicts = self.0.verdicts.lock();
            if verdicts.len() >= MAX_TARGETS && !verdicts.contains_key(&target) {
                return Err(Fault::Refused(target));
            }
            verdicts.entry(target.clone()).or_default().clone()
        };
        // On a task of its own, so that a client which gives up does not take the question away from the person.
        let (answer, answered) = tokio::sync::oneshot::channel();
        let gate = self.0.gate.clone();
        let asked = target.clone();
        self.spawn(async move { answer.send(*verdict.get_or_init(|| gate.admits(&asked)).await) });
        if answered.await != Ok(true) {
            return Err(Fault::Refused(target));
        }
        Ok(())
    }

    async fn forward(
        &self,
        mut request: Request<Incoming>,
        route: Route,
    ) -> Result<Response<Body>, Fault> {
        let url = request.uri().clone();
        let headers = request.headers_mut();
        headers.remove("proxy-connection");
        headers.remove(PROXY_AUTHORIZATION);
        // The server is asked for the host that was judged.
        let host = url
            .authority()
            .and_then(|authority| authority.as_str().rsplit('@').next());
        let host = HeaderValue::from_str(host.unwrap_or_default());
        headers.insert(HOST, host.map_err(|_| Fault::NoHost)?);
        match route.proxy {
            Some(credentials) => {
                headers.extend(credentials.map(|value| (PROXY_AUTHORIZATION, value)))
            }
            None => {
                *request.uri_mut() = url
                    .path_and_query()
                    .cloned()
                    .map(Uri::from)
                    .unwrap_or_default()
            }
        }
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(route.stream)).await?;
        self.spawn(connection);
        Ok(sender.send_request(request).await?.map(Either::Left))
    }
}
