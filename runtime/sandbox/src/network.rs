//! Brings a command's connections to troupe's proxy.
//!
//! The command is told of a proxy on loopback. The helper takes each connection to that port, and passes it to troupe
//! over a socket of the command's own, so the proxy listens nowhere and no other command can use it.

use crate::runner::{receive_descriptors, send_descriptors};
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use std::{
    io,
    net::{Ipv4Addr, TcpListener},
    os::fd::{AsFd, OwnedFd},
    sync::Arc,
    thread,
};
use tokio::io::{Interest, unix::AsyncFd};
use troupe_proxy::{HostGate, Proxy};

/// One that servers do not use.
pub const PROXY_PORT: u16 = 29_128;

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
    let proxy = Proxy::new(gate);
    proxy.spawn(take_connections(channel, proxy.clone()));
    Ok((OwnProxy(proxy), theirs))
}

async fn take_connections(channel: AsyncFd<OwnedFd>, proxy: Proxy) -> io::Result<()> {
    loop {
        let received = channel.async_io(Interest::READABLE, |channel| {
            receive_descriptors(channel.as_fd())
        });
        for descriptor in received.await? {
            let stream = std::net::TcpStream::from(descriptor);
            stream.set_nonblocking(true)?;
            stream.set_nodelay(true)?;
            proxy.accept(tokio::net::TcpStream::from_std(stream)?).await;
        }
    }
}

/// In a helper with a network of its own: passes on each connection to the proxy's port.
pub(crate) fn listen(channel: OwnedFd) -> io::Result<()> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, PROXY_PORT))?;
    thread::Builder::new().spawn(move || {
        for stream in listener.incoming().map_while(Result::ok) {
            if send_descriptors(channel.as_fd(), &[stream.as_fd()]).is_err() {
                return;
            }
        }
    })?;
    Ok(())
}
