//! Brings a command's connections to troupe's proxy.
//!
//! The command is told of a proxy on loopback. The helper takes each connection to that port, and passes it to troupe
//! over a socket of the command's own, so the proxy listens nowhere and no other command can use it. Over the same
//! socket troupe asks the helper for connections to the command's own servers, since clients send those to the proxy too.

use crate::runner::{receive_descriptors, send_descriptors};
use async_trait::async_trait;
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use std::{
    io::{self, Read},
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream},
    os::{
        fd::{AsFd, OwnedFd},
        unix::net::UnixStream,
    },
    sync::Arc,
    thread,
    time::Duration,
};
use tokio::io::{AsyncWriteExt, Interest, unix::AsyncFd};
use troupe_proxy::{HostGate, OwnServers, Proxy};

/// One that servers do not use.
pub const PROXY_PORT: u16 = 29_128;

pub(crate) const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

/// The variables that send a command's traffic to the proxy.
pub(crate) fn variables() -> Vec<(String, String)> {
    let url = format!("http://127.0.0.1:{PROXY_PORT}");
    let mut variables = vec![("NODE_USE_ENV_PROXY".into(), "1".into())];
    for (name, value) in [
        ("http_proxy", &*url),
        ("https_proxy", &url),
        ("all_proxy", &url),
        ("no_proxy", ""),
    ] {
        variables.push((name.into(), value.into()));
        variables.push((name.to_uppercase(), value.into()));
    }
    // These would otherwise be read from a settings file, which names the person's own.
    for name in [
        "npm_config_proxy",
        "npm_config_https_proxy",
        "PIP_PROXY",
        "CARGO_HTTP_PROXY",
        "YARN_HTTPS_PROXY",
    ] {
        variables.push((name.into(), url.clone()));
    }
    variables
}

/// The same for Maven and Gradle, as options of their JVM.
pub(crate) fn java_options() -> String {
    let of =
        |scheme: &str| format!("-D{scheme}.proxyHost=127.0.0.1 -D{scheme}.proxyPort={PROXY_PORT}");
    format!(
        "{} {} -Daether.connector.http.useSystemProperties=true",
        of("http"),
        of("https")
    )
}

/// A command's proxy, which ends when this is dropped.
pub(crate) struct OwnProxy(pub Proxy);

impl Drop for OwnProxy {
    fn drop(&mut self) {
        self.0.close();
    }
}

/// Starts a command's proxy, and gives the helper's end of the socket on which its connections come.
pub(crate) fn start_proxy(gate: Arc<dyn HostGate>) -> io::Result<(OwnProxy, OwnedFd)> {
    let (ours, theirs) = rustix::net::socketpair(
        AddressFamily::UNIX,
        SocketType::SEQPACKET,
        SocketFlags::CLOEXEC,
        None,
    )?;
    rustix::io::ioctl_fionbio(&ours, true)?;
    // SAFETY: an `OwnedFd` keeps its descriptor open, and the same, for as long as it lives.
    let channel = unsafe { AsyncFd::register(ours) }.map_err(io::Error::from)?;
    let channel = Channel(Arc::new(channel));
    let proxy = Proxy::new(gate, Box::new(channel.clone()));
    proxy.spawn(channel.take_connections(proxy.clone()));
    Ok((OwnProxy(proxy), theirs))
}

/// troupe's end of the socket to a command's helper.
#[derive(Clone)]
struct Channel(Arc<AsyncFd<OwnedFd>>);

fn into_stream(descriptor: OwnedFd) -> io::Result<tokio::net::TcpStream> {
    let stream = TcpStream::from(descriptor);
    stream.set_nonblocking(true)?;
    stream.set_nodelay(true)?;
    tokio::net::TcpStream::from_std(stream)
}

impl Channel {
    async fn take_connections(self, proxy: Proxy) -> io::Result<()> {
        loop {
            let received = self.0.async_io(Interest::READABLE, |channel| {
                receive_descriptors(channel.as_fd())
            });
            for descriptor in received.await? {
                proxy.accept(into_stream(descriptor)?).await;
            }
        }
    }

    /// Sends the helper a socket that holds the port. It answers there with the connection, or hangs up.
    async fn ask_for(&self, port: u16) -> io::Result<Option<tokio::net::TcpStream>> {
        let (mut ours, theirs) = tokio::net::UnixStream::pair()?;
        ours.write_u16(port).await?;
        let sent = self.0.async_io(Interest::WRITABLE, |channel| {
            send_descriptors(channel.as_fd(), &[theirs.as_fd()])
        });
        sent.await?;
        drop(theirs);
        let received = ours.async_io(Interest::READABLE, || receive_descriptors(ours.as_fd()));
        received.await?.pop().map(into_stream).transpose()
    }
}

#[async_trait]
impl OwnServers for Channel {
    async fn connect(&self, port: u16) -> Option<tokio::net::TcpStream> {
        self.ask_for(port).await.ok().flatten()
    }
}

/// In a helper: connects troupe to a command's own servers. `addresses` says where those on a port may listen.
pub(crate) fn offer_own_servers(
    channel: &OwnedFd,
    addresses: impl Fn(u16) -> Vec<SocketAddr> + Send + 'static,
) -> io::Result<()> {
    let channel = channel.try_clone()?;
    let answer = move |mut asker: UnixStream| {
        let mut port = [0; 2];
        asker.read_exact(&mut port).ok()?;
        let connect = |address| TcpStream::connect_timeout(&address, CONNECT_TIMEOUT).ok();
        let stream = addresses(u16::from_be_bytes(port))
            .into_iter()
            .find_map(connect)?;
        send_descriptors(asker.as_fd(), &[stream.as_fd()]).ok()
    };
    thread::Builder::new().spawn(move || {
        while let Ok(askers) = receive_descriptors(channel.as_fd()) {
            for asker in askers {
                answer(asker.into());
            }
        }
    })?;
    Ok(())
}

/// In a helper with a network of its own: passes on each connection to the proxy's port.
pub(crate) fn listen(channel: OwnedFd) -> io::Result<()> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, PROXY_PORT))?;
    let loopbacks: [IpAddr; 2] = [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()];
    offer_own_servers(&channel, move |port| {
        loopbacks.map(|address| (address, port).into()).into()
    })?;
    thread::Builder::new().spawn(move || {
        for stream in listener.incoming().map_while(Result::ok) {
            if send_descriptors(channel.as_fd(), &[stream.as_fd()]).is_err() {
                return;
            }
        }
    })?;
    Ok(())
}
