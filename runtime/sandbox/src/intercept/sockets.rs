//! Gives commands under Landlock a loopback on which they reach only each other's servers, and the proxy.
//!
//! The helper makes each of these calls itself, with the address that it has judged.

use super::call::{Answer, Call};
use crate::{
    confine::guards_unix_sockets,
    network::{CONNECT_TIMEOUT, PROXY_PORT},
    runner::send_descriptors,
};
use parking_lot::Mutex;
use rustix::{
    io::Errno,
    net::sockopt,
    process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open},
};
use std::{
    fs, io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream},
    os::fd::{AsFd, OwnedFd},
    path::{Path, PathBuf},
};

pub const CALLS: [i64; 3] = [libc::SYS_connect, libc::SYS_bind, libc::SYS_listen];

/// The servers that a session's commands have started.
#[derive(Default)]
pub struct OwnPorts(Mutex<Vec<Server>>);

struct Server {
    address: SocketAddr,
    /// The link in `/proc` to its socket, and what that read when it began to listen.
    link: PathBuf,
    socket: PathBuf,
}

impl OwnPorts {
    /// Where one of them listens on this port. Once it has stopped, one of the person's may have the port.
    pub fn find(&self, port: u16) -> Option<SocketAddr> {
        let mut servers = self.0.lock();
        servers.retain(|server| server.address.port() != port || server.is_listening());
        let mut addresses = servers.iter().map(|server| server.address);
        addresses.find(|address| address.port() == port)
    }
}

impl Server {
    fn is_listening(&self) -> bool {
        if fs::read_link(&self.link).is_ok_and(|socket| socket == self.socket) {
            return true;
        }
        // It may have been handed to another process.
        let name = self.socket.to_string_lossy();
        let inode = name.trim_matches(|c: char| !c.is_ascii_digit());
        let table = if self.address.is_ipv4() {
            "/proc/net/tcp"
        } else {
            "/proc/net/tcp6"
        };
        let table = fs::read_to_string(table).unwrap_or_default();
        table
            .lines()
            .any(|line| line.split_whitespace().nth(9) == Some(inode))
    }
}

pub fn judge(call: &Call<'_>, ports: &OwnPorts, proxy: Option<&OwnedFd>) -> io::Result<Answer> {
    if call.number == libc::SYS_listen {
        return listen(call, ports);
    }
    let Some(mut address) = address_of(call)? else {
        // Where a command can have a Unix socket, Landlock denies it any TCP connection of its own.
        if guards_unix_sockets() {
            return Ok(Answer::Continue);
        }
        return Ok(Answer::Fail(Errno::AFNOSUPPORT));
    };
    let ip = address.ip().to_canonical();
    if !ip.is_loopback() && !ip.is_unspecified() {
        return Ok(Answer::Fail(Errno::NETUNREACH));
    }
    if call.number == libc::SYS_bind {
        if ip.is_unspecified() {
            address.set_ip(loopback_like(address));
        }
        rustix::net::bind(socket_of(call)?, &address)?;
        return Ok(Answer::Done);
    }
    let stream = match (proxy, ports.find(address.port())) {
        (Some(proxy), _) if address.port() == PROXY_PORT => connect_to_proxy(proxy)?,
        (_, Some(server)) => TcpStream::connect_timeout(&server, CONNECT_TIMEOUT)?,
        _ => return Ok(Answer::Fail(Errno::CONNREFUSED)),
    };
    replace_socket(call, stream)
}

fn loopback_like(address: SocketAddr) -> IpAddr {
    match address {
        SocketAddr::V4(_) => Ipv4Addr::LOCALHOST.into(),
        SocketAddr::V6(_) => Ipv6Addr::LOCALHOST.into(),
    }
}

/// `None` for an address that is not of the internet.
fn address_of(call: &Call<'_>) -> io::Result<Option<SocketAddr>> {
    let mut bytes = [0; 24];
    call.read(call.arguments[1], &mut bytes)?;
    let [
        family_first,
        family_second,
        port_high,
        port_low,
        a,
        b,
        c,
        d,
        rest @ ..,
    ] = bytes;
    let port = u16::from_be_bytes([port_high, port_low]);
    Ok(
        match i32::from(u16::from_ne_bytes([family_first, family_second])) {
            libc::AF_INET => Some(([a, b, c, d], port).into()),
            libc::AF_INET6 => Some((rest, port).into()),
            _ => None,
        },
    )
}

/// The value of a field in one of the thread's files in `/proc`.
fn field(file: &Path, name: &str) -> io::Result<String> {
    let bytes = fs::read(file).map_err(|_| Errno::BADF)?;
    let text = String::from_utf8_lossy(&bytes);
    let value = text.lines().find_map(|line| line.strip_prefix(name));
    Ok(value.ok_or(Errno::BADF)?.trim().into())
}

/// The command's own socket, which a container may not let the helper have.
fn socket_of(call: &Call<'_>) -> io::Result<OwnedFd> {
    let process = field(&call.entry("status"), "Tgid:")?.parse().ok();
    let process = pidfd_open(
        process.and_then(Pid::from_raw).ok_or(Errno::SRCH)?,
        PidfdFlags::empty(),
    )?;
    Ok(pidfd_getfd(
        process,
        call.arguments[0] as i32,
        PidfdGetfdFlags::empty(),
    )?)
}

fn listen(call: &Call<'_>, ports: &OwnPorts) -> io::Result<Answer> {
    let socket = socket_of(call)?;
    let backlog = call.arguments[1] as i32;
    let Ok(mut address) = SocketAddr::try_from(rustix::net::getsockname(&socket)?) else {
        rustix::net::listen(socket, backlog)?;
        return Ok(Answer::Done);
    };
    // It would listen on every interface.
    if !address.ip().to_canonical().is_loopback() {
        address.set_ip(loopback_like(address));
        rustix::net::bind(&socket, &address)?;
    }
    rustix::net::listen(&socket, backlog)?;
    let link = call.folder(call.arguments[0]);
    ports.0.lock().push(Server {
        address: rustix::net::getsockname(&socket)?.try_into()?,
        socket: fs::read_link(format!(
            "/proc/self/fd/{}",
            std::os::fd::AsRawFd::as_raw_fd(&socket)
        ))?,
        link,
    });
    Ok(Answer::Done)
}

/// One end of a new connection, whose other end has gone to the proxy.
fn connect_to_proxy(proxy: &OwnedFd) -> io::Result<TcpStream> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let near = TcpStream::connect(listener.local_addr()?)?;
    loop {
        let (far, peer) = listener.accept()?;
        if peer == near.local_addr()? {
            send_descriptors(proxy.as_fd(), &[far.as_fd()])?;
            return Ok(near);
        }
    }
}

/// Puts a connected socket in the place of the command's own.
fn replace_socket(call: &Call<'_>, stream: TcpStream) -> io::Result<Answer> {
    let descriptor = call.arguments[0] as u32;
    let flags = field(&call.entry(format_args!("fdinfo/{descriptor}")), "flags:")?;
    let flags = i32::from_str_radix(&flags, 8).map_err(|_| Errno::BADF)?;
    stream.set_nonblocking(flags & libc::O_NONBLOCK != 0)?;
    sockopt::set_tcp_nodelay(&stream, true)?;
    call.give(
        &stream.into(),
        Some(descriptor),
        flags & libc::O_CLOEXEC != 0,
    )?;
    Ok(Answer::Done)
}
