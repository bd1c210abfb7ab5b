//! Troupe's side of a helper, and of the commands that it starts.

use crate::{
    Exceeded, SandboxError, helper,
    network::OwnProxy,
    processes::children_of,
    quota,
    stand_ins::{EnvFile, Sweep},
};
use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketFlags, SocketType,
};
use serde::{Deserialize, Serialize};
use std::{
    ffi::OsString,
    io::{self, IoSlice, IoSliceMut},
    mem::MaybeUninit,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    process::Stdio,
    sync::Arc,
    time::Duration,
};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, Interest, unix::AsyncFd},
    net::{UnixStream, unix::pipe},
    sync::Mutex,
    time::timeout,
};
use troupe_task::OrTrace;

/// How long a helper may take to start, or to end.
const HELPER_TIMEOUT: Duration = Duration::from_secs(30);

/// The most that go in one message.
const MAX_DESCRIPTORS: usize = 5;

pub(crate) fn send_descriptors(
    socket: BorrowedFd<'_>,
    descriptors: &[BorrowedFd<'_>],
) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
    let mut ancillary = SendAncillaryBuffer::new(&mut space);
    ancillary.push(SendAncillaryMessage::ScmRights(descriptors));
    rustix::net::sendmsg(
        socket,
        &[IoSlice::new(&[0])],
        &mut ancillary,
        SendFlags::NOSIGNAL,
    )?;
    Ok(())
}

/// Fails when the other side has hung up.
pub(crate) fn receive_descriptors(socket: BorrowedFd<'_>) -> io::Result<Vec<OwnedFd>> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
    let mut ancillary = RecvAncillaryBuffer::new(&mut space);
    let received = rustix::io::retry_on_intr(|| {
        rustix::net::recvmsg(
            socket,
            &mut [IoSliceMut::new(&mut [0])],
            &mut ancillary,
            RecvFlags::CMSG_CLOEXEC,
        )
    })?;
    if received.bytes == 0 {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    let mut descriptors = Vec::new();
    for message in ancillary.drain() {
        if let RecvAncillaryMessage::ScmRights(rights) = message {
            descriptors.extend(rights);
        }
    }
    Ok(descriptors)
}

/// How a command ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Exit {
    Code(i32),
    Signal(i32),
    NotStarted(String),
    Exceeded(Exceeded),
}

impl std::fmt::Display for Exit {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Code(code) => write!(f, "exit code {code}"),
            Self::Signal(signal) => write!(f, "ended by signal {signal}"),
            Self::NotStarted(cause) => write!(f, "could not start: {cause}"),
            Self::Exceeded(limit) => write!(f, "killed at {limit}"),
        }
    }
}

/// A helper. It ends, with all that it started, when this is dropped or troupe dies.
pub struct Runner {
    control: AsyncFd<OwnedFd>,
    /// As the helper sees it, which for a holder is as troupe does.
    pub pid: u32,
    handle: Mutex<Handle>,
}

enum Handle {
    Child(tokio::process::Child),
    Nested(Box<Process>),
}

impl Runner {
    /// Runs `argv`, whose last word is the helper's program, here or inside another helper. `arguments`
    /// are the helper's own.
    pub async fn start(
        mut argv: Vec<OsString>,
        arguments: &[OsString],
        inside: Option<&Arc<Self>>,
    ) -> Result<Arc<Self>, SandboxError> {
        argv.push(helper::ARGUMENT.into());
        argv.extend_from_slice(arguments);
        let (ours, theirs) = rustix::net::socketpair(
            AddressFamily::UNIX,
            SocketType::SEQPACKET,
            SocketFlags::CLOEXEC,
            None,
        )
        .map_err(io::Error::from)?;
        let (errors, stderr) = output_pipe()?;
        let handle = match inside {
            Some(outer) => {
                let spec = helper::CommandSpec {
                    argv,
                    env: Vec::new(),
                    cwd: "/".into(),
                    limits: None,
                    in_overlay: false,
                    open_files: None,
                    quota: None,
                };
                let process = outer.spawn(&spec, [theirs, null()?, stderr], None).await?;
                Handle::Nested(Box::new(process))
            }
            None => Handle::Child(spawn_helper(&argv, theirs, stderr)?),
        };
        rustix::io::ioctl_fionbio(&ours, true).map_err(io::Error::from)?;
        // SAFETY: an `OwnedFd` keeps its descriptor open, and the same, for as long as it lives.
        let control = unsafe { AsyncFd::register(ours) }.map_err(io::Error::from)?;
        let mut pid = [0; 4];
        let greeting =
            control.async_io(Interest::READABLE, |fd| Ok(rustix::io::read(fd, &mut pid)?));
        if !matches!(timeout(HELPER_TIMEOUT, greeting).await, Ok(Ok(4))) {
            return Err(start_failure(errors).await);
        }
        Ok(Arc::new(Self {
            control,
            pid: u32::from_le_bytes(pid),
            handle: Mutex::new(handle),
        }))
    }

    /// Whether the helper still holds its end of the control socket.
    pub fn is_alive(&self) -> bool {
        let flags = rustix::net::RecvFlags::PEEK | rustix::net::RecvFlags::DONTWAIT;
        matches!(
            rustix::net::recv(&self.control, &mut [0; 1], flags),
            Err(rustix::io::Errno::AGAIN)
        )
    }

    /// Whether anything that it started is still there. Only for a helper that shares troupe's process ids.
    pub fn has_children(&self) -> bool {
        !children_of(self.pid.cast_signed()).is_empty()
    }

    /// Has the helper start a command, with these as its standard streams. Its connections to the proxy go to `proxy`.
    pub async fn spawn(
        self: &Arc<Self>,
        spec: &helper::CommandSpec,
        [stdin, stdout, stderr]: [OwnedFd; 3],
        proxy: Option<OwnedFd>,
    ) -> Result<Process, SandboxError> {
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        let send = |control: &OwnedFd| {
            let mut descriptors = vec![
                theirs.as_fd(),
                stdin.as_fd(),
                stdout.as_fd(),
                stderr.as_fd(),
            ];
            descriptors.extend(proxy.as_ref().map(AsFd::as_fd));
            send_descriptors(control.as_fd(), &descriptors)
        };
        self.control.async_io(Interest::WRITABLE, send).await?;
        drop((theirs, stdin, stdout, stderr, proxy));
        ours.set_nonblocking(true)?;
        let mut socket = UnixStream::from_std(ours)?;
        let mut request = serde_json::to_vec(spec).map_err(io::Error::from)?;
        request.push(b'\n');
        socket.write_all(&request).await?;
        Ok(Process {
            socket: BufReader::new(socket),
            received: Vec::new(),
            exit: None,
            runner: self.clone(),
            owns_runner: false,
            guarded: false,
            proxy: None,
            uncovered: Vec::new(),
            sweep: None,
        })
    }

    /// Ends the helper. Returns once it, and so all that it started, is gone.
    pub async fn stop(&self) {
        rustix::net::shutdown(&self.control, rustix::net::Shutdown::Both)
            .or_trace("telling a sandbox helper to end");
        let ended = match &mut *self.handle.lock().await {
            Handle::Child(child) => timeout(HELPER_TIMEOUT, child.wait()).await.map(drop),
            Handle::Nested(process) => timeout(HELPER_TIMEOUT, process.wait()).await.map(drop),
        };
        ended.or_trace("waiting for a sandbox helper to end");
    }
}

/// Starts a helper as troupe's own child. Troupe's copies of `control` and `stderr` are closed on return.
fn spawn_helper(
    argv: &[OsString],
    control: OwnedFd,
    stderr: OwnedFd,
) -> Result<tokio::process::Child, SandboxError> {
    let mut command = tokio::process::Command::new(&argv[0]);
    // In a group of its own, so that a Ctrl-C reaches only troupe, which winds the commands down.
    command
        .args(&argv[1..])
        .env_clear()
        .current_dir("/")
        .process_group(0)
        .stdin(control)
        .stdout(Stdio::null())
        .stderr(stderr);
    if let Some(threads) = quota::helper_thread_limit() {
        // SAFETY: the closure makes one system call.
        unsafe { command.pre_exec(move || quota::set_thread_limit(threads)) };
    }
    command
        .spawn()
        .map_err(|error| SandboxError::Launch(format!("{}: {error}", argv[0].display())))
}

/// The error for a helper that never sent its pid, from what it wrote to its standard error.
async fn start_failure(errors: pipe::Receiver) -> SandboxError {
    let mut bytes = Vec::new();
    timeout(
        Duration::from_secs(1),
        errors.take(2000).read_to_end(&mut bytes),
    )
    .await
    .ok();
    let message = String::from_utf8_lossy(&bytes).trim().to_owned();
    if message.is_empty() {
        return SandboxError::Launch("its helper did not start".into());
    }
    SandboxError::Launch(message)
}

/// `/dev/null`, for a stream that is not used.
pub fn null() -> io::Result<OwnedFd> {
    Ok(std::fs::File::options()
        .read(true)
        .write(true)
        .open("/dev/null")?
        .into())
}

/// A pipe for a child's output: troupe's end, and the child's.
pub fn output_pipe() -> io::Result<(pipe::Receiver, OwnedFd)> {
    let (sender, receiver) = pipe::pipe()?;
    Ok((receiver, sender.into_blocking_fd()?))
}

/// A running command. Dropping it ends the command, but not what a finished one left behind.
pub struct Process {
    socket: BufReader<UnixStream>,
    /// As much of the exit report as has arrived.
    received: Vec<u8>,
    exit: Option<Exit>,
    runner: Arc<Runner>,
    pub(crate) owns_runner: bool,
    pub(crate) guarded: bool,
    pub(crate) proxy: Option<OwnProxy>,
    /// The files with secrets that it may write, as they were before it.
    pub(crate) uncovered: Vec<EnvFile>,
    /// Where to look for stand-ins that it has copied, if it could.
    pub(crate) sweep: Option<Sweep>,
}

impl Process {
    /// Waits for the command itself, not for what it left running. Safe to cancel.
    pub async fn wait(&mut self) -> Exit {
        if let Some(exit) = &self.exit {
            return exit.clone();
        }
        self.socket
            .read_until(b'\n', &mut self.received)
            .await
            .or_trace("reading how a command ended");
        let exit = serde_json::from_slice(&self.received).unwrap_or(Exit::Signal(libc::SIGKILL));
        self.exit.insert(exit).clone()
    }

    /// Asks the command and all that it started to end, and kills them two seconds later.
    pub async fn terminate(&mut self) {
        self.socket.write_all(b"x").await.ok();
    }

    /// Waits until nothing that was started with a grant is left to use it.
    pub async fn release(self) {
        if self.owns_runner {
            self.runner.stop().await;
        }
    }
}
