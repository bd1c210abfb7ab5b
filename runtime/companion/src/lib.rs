//! The programs that are installed beside `troupe`, and the messages on their standard input and output.
//!
//! Each holds a large library that few runs need. In `troupe` itself, relocating it would cost every
//! start and every sandbox helper time and memory.

mod connection;

pub use connection::Connection;

use futures_util::{SinkExt, StreamExt};
use serde::{Serialize, de::DeserializeOwned};
use std::{
    io::{self, IsTerminal},
    path::PathBuf,
    process::{ExitCode, Stdio},
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    process::{Child, ChildStdin, ChildStdout, Command},
};
use tokio_util::{
    bytes::Bytes,
    codec::{FramedRead, FramedWrite, LengthDelimitedCodec},
};

/// A program that was started, and the two pipes to it. It ends when `child` is dropped.
pub struct Started {
    pub child: Child,
    pub input: Sender<ChildStdin>,
    pub output: Receiver<ChildStdout>,
}

/// The program beside this one, or else the name to look for on `PATH`.
fn find(name: &str) -> PathBuf {
    match std::env::current_exe().map(|own| own.with_file_name(name)) {
        Ok(path) if path.exists() => path,
        _ => name.into(),
    }
}

/// Starts a program, and tells it which `version` of its messages to expect. It blocks.
pub fn start(name: &str, version: &str) -> io::Result<Started> {
    let mut child = Command::new(find(name))
        .arg(version)
        // So that no relative entry of `PATH` leads into a workspace.
        .current_dir("/")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        // Ctrl-C winds work down, and that still needs the program.
        .process_group(0)
        .kill_on_drop(true)
        .spawn()?;
    let pipes = child.stdin.take().zip(child.stdout.take());
    let (input, output) = pipes.ok_or(io::ErrorKind::BrokenPipe)?;
    Ok(Started {
        child,
        input: Sender::new(input),
        output: Receiver::new(output),
    })
}

/// The whole of such a program. `serve` is told whether troupe speaks `version`, and `help` names the
/// command that a person who starts it by hand wants.
pub fn main<F: Future<Output = io::Result<()>>>(
    name: &str,
    version: &str,
    help: &str,
    serve: impl FnOnce(bool) -> F,
) -> ExitCode {
    let asked = std::env::args_os().nth(1);
    let (Some(asked), false) = (asked, io::stdin().is_terminal()) else {
        eprintln!("troupe starts this program by itself; see `{help}`");
        return ExitCode::FAILURE;
    };
    let served = tokio::runtime::Runtime::new().and_then(|runtime| {
        let served = runtime.block_on(serve(asked == version));
        // What is under way is no longer wanted.
        runtime.shutdown_background();
        served
    });
    match served {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{name}: {error}");
            ExitCode::FAILURE
        }
    }
}

/// A message may hold a whole file, or a batch of passages.
fn codec() -> LengthDelimitedCodec {
    LengthDelimitedCodec::builder()
        .max_frame_length(u32::MAX as usize)
        .new_codec()
}

pub struct Sender<W>(FramedWrite<W, LengthDelimitedCodec>);

impl<W: AsyncWrite + Unpin> Sender<W> {
    pub fn new(pipe: W) -> Self {
        Self(FramedWrite::new(pipe, codec()))
    }

    pub async fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        let frame = postcard::to_stdvec(message).map_err(io::Error::other)?;
        self.0.send(Bytes::from(frame)).await
    }
}

pub struct Receiver<R>(FramedRead<R, LengthDelimitedCodec>);

impl<R: AsyncRead + Unpin> Receiver<R> {
    pub fn new(pipe: R) -> Self {
        Self(FramedRead::new(pipe, codec()))
    }

    /// `None` at the end of the input. Dropping the future loses nothing.
    pub async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        let Some(frame) = self.0.next().await.transpose()? else {
            return Ok(None);
        };
        postcard::from_bytes(&frame)
            .map(Some)
            .map_err(io::Error::other)
    }
}
