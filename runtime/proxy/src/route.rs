//! Connects to a host: directly, or through the person's own proxy.

use hyper::{Uri, header::HeaderValue};
use hyper_util::client::{
    legacy::connect::{
        HttpConnector,
        proxy::{SocksV5, Tunnel},
    },
    proxy::matcher::{Intercept, Matcher},
};
use std::{io, net::SocketAddr, sync::LazyLock, time::Duration};
use tokio::{net::TcpStream, time::timeout};
use tower_service::Service;
use troupe_core::address::is_loopback;

/// For each address of a host, so that a dead one does not use up the client's patience.
const ADDRESS_TIMEOUT: Duration = Duration::from_secs(8);
const PROXY_TIMEOUT: Duration = Duration::from_secs(30);

static OWN_PROXY: LazyLock<Matcher> = LazyLock::new(Matcher::from_env);

/// A connection for one request or tunnel.
pub struct Route {
    pub stream: TcpStream,
    /// It leads to an HTTP proxy, which is sent the whole URL, with any credentials that it asks for.
    pub proxy: Option<Option<HeaderValue>>,
}

impl Route {
    /// One that leads to the host itself.
    pub fn plain(stream: TcpStream) -> Self {
        Self {
            stream,
            proxy: None,
        }
    }
}

fn own_proxy(url: &Uri, addresses: &[SocketAddr]) -> Option<Intercept> {
    // Another machine's loopback is not the one that was granted.
    if url.host().is_some_and(is_loopback)
        || addresses.iter().any(|address| address.ip().is_loopback())
    {
        return None;
    }
    OWN_PROXY.intercept(url)
}

fn is_socks(proxy: &Intercept) -> bool {
    proxy
        .uri()
        .scheme_str()
        .is_some_and(|scheme| scheme.starts_with("socks5"))
}

fn connector() -> HttpConnector {
    let mut connector = HttpConnector::new();
    connector.enforce_http(false);
    connector.set_nodelay(true);
    connector
}

/// A connection to `url`'s host and port. Without a proxy it is to one of `addresses`, which have been judged.
pub async fn tunnel(url: &Uri, addresses: &[SocketAddr]) -> io::Result<TcpStream> {
    let Some(proxy) = own_proxy(url, addresses) else {
        return direct(addresses).await;
    };
    timeout(PROXY_TIMEOUT, through(&proxy, url.clone())).await?
}

pub async fn for_request(url: &Uri, addresses: &[SocketAddr]) -> io::Result<Route> {
    let proxy = own_proxy(url, addresses).filter(|proxy| proxy.uri().scheme_str() == Some("http"));
    let Some(proxy) = proxy else {
        return Ok(Route::plain(tunnel(url, addresses).await?));
    };
    let connected = timeout(PROXY_TIMEOUT, connector().call(proxy.uri().clone())).await?;
    Ok(Route {
        stream: connected.map_err(proxy_fault)?.into_inner(),
        proxy: Some(proxy.basic_auth().cloned()),
    })
}

fn proxy_fault(error: impl std::fmt::Display) -> io::Error {
    io::Error::other(format!("your own proxy failed: {error}"))
}

async fn through(proxy: &Intercept, url: Uri) -> io::Result<TcpStream> {
    let address = proxy.uri().clone();
    if is_socks(proxy) {
        let mut socks = SocksV5::new(address, connector());
        if let Some((user, password)) = proxy.raw_auth() {
            socks = socks.with_auth(user.into(), password.into());
        }
        return Ok(socks.call(url).await.map_err(proxy_fault)?.into_inner());
    }
    if address.scheme_str() != Some("http") {
        return Err(proxy_fault("its URL must start with http:// or socks5://"));
    }
    let mut tunnel = Tunnel::new(address, connector());
    if let Some(credentials) = proxy.basic_auth() {
        tunnel = tunnel.with_auth(credentials.clone());
    }
    Ok(tunnel.call(url).await.map_err(proxy_fault)?.into_inner())
}

async fn direct(addresses: &[SocketAddr]) -> io::Result<TcpStream> {
    let mut fault = io::Error::other("its name was not found");
    for address in addresses {
        match timeout(ADDRESS_TIMEOUT, TcpStream::connect(address)).await {
            Ok(Ok(stream)) => {
                stream.set_nodelay(true)?;
                return Ok(stream);
            }
            Ok(Err(error)) => fault = error,
            Err(elapsed) => fault = elapsed.into(),
        }
    }
    Err(fault)
}
