//! How other processes reach a live run: one request and one answer on a private Unix socket.
//!
//! A reader is answered from the database at its own pace, so a slow one costs the run nothing.

use crate::{RunFolder, db};
use serde::{Deserialize, Serialize};
use std::{
    fs::File,
    io,
    os::fd::AsRawFd,
    sync::Arc,
    time::{Duration, SystemTime},
};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{UnixListener, UnixStream},
    sync::watch,
    task::JoinSet,
    time::{Instant, timeout, timeout_at},
};
use troupe_core::{
    control::{Command, Driver, Response},
    ids::{Seq, SessionId},
    store::Reading,
};
use troupe_task::{OrTrace, blocking};

const NAME: &str = "live";
const MAX_REQUEST_BYTES: u64 = 64_000_000;
/// A driver that is silent for this long is suspended.
const DRIVER_TIMEOUT: Duration = Duration::from_secs(2);
/// Followers are woken at most this often.
const WAKE_INTERVAL: Duration = Duration::from_millis(30);
/// Ends an answer, so that one cut short is not taken for the whole.
const END: &[u8] = b".\n";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Request {
    Read {
        session: SessionId,
        from: Seq,
        patience: Duration,
    },
    /// Its sender gives up at `until`, and has then told a person that it failed.
    Command { command: Command, until: SystemTime },
}

/// The socket's path, and the handle that keeps it valid.
///
/// A socket's path may be 107 bytes at most, so it is named through an open folder.
fn address(folder: &RunFolder) -> io::Result<(File, String)> {
    let handle = File::open(&folder.path)?;
    let path = format!("/proc/self/fd/{}/{NAME}", handle.as_raw_fd());
    Ok((handle, path))
}

/// Answers until the log closes.
pub async fn serve(
    folder: RunFolder,
    db: db::Db,
    mut appended: watch::Receiver<()>,
    driver: Arc<dyn Driver>,
) {
    std::fs::remove_file(folder.file(NAME)).ok();
    let listener = match address(&folder).and_then(|(_handle, path)| UnixListener::bind(path)) {
        Ok(listener) => listener,
        Err(error) => {
            tracing::warn!(%error, "other processes will read this run from copies");
            return;
        }
    };
    let mut clients = JoinSet::new();
    let for_clients = appended.clone();
    loop {
        tokio::select! {
            accepted = listener.accept() => match accepted {
                Ok((stream, _)) => {
                    clients.spawn(answer(stream, db.clone(), for_clients.clone(), driver.clone()));
                }
                Err(_) => tokio::time::sleep(WAKE_INTERVAL).await,
            },
            Some(_) = clients.join_next() => {}
            () = async { while appended.changed().await.is_ok() {} } => break,
        }
    }
    std::fs::remove_file(folder.file(NAME)).or_trace("removing a run's socket");
    let all_answered = async { while clients.join_next().await.is_some() {} };
    timeout(10 * WAKE_INTERVAL, all_answered).await.ok();
    clients.shutdown().await;
}

async fn answer(
    mut stream: UnixStream,
    db: db::Db,
    mut appended: watch::Receiver<()>,
    driver: Arc<dyn Driver>,
) -> io::Result<()> {
    let mut line = Vec::new();
    BufReader::new((&mut stream).take(MAX_REQUEST_BYTES))
        .read_until(b'\n', &mut line)
        .await?;
    let body = match serde_json::from_slice(&line)? {
        Request::Command { until, .. } if SystemTime::now() > until => return Ok(()),
        Request::Command { command, .. } => {
            let response = driver.handle(command).await;
            json_line(&response)?
        }
        Request::Read {
            session,
            from,
            patience,
        } => wait_for_events(&db, &mut appended, &session, from, patience).await?,
    };
    stream.write_all(&body).await?;
    stream.write_all(END).await
}

/// A session's events from `from` on, a line each. Waits up to `patience` for there to be any.
async fn wait_for_events(
    db: &db::Db,
    appended: &mut watch::Receiver<()>,
    session: &SessionId,
    from: Seq,
    patience: Duration,
) -> io::Result<Vec<u8>> {
    let deadline = Instant::now() + patience;
    loop {
        appended.mark_unchanged();
        let lines = db.lines(session, from);
        let body = blocking(move || join_lines(lines))
            .await
            .map_err(io::Error::other)??;
        if !body.is_empty() {
            return Ok(body);
        }
        let Ok(Ok(())) = timeout_at(deadline, appended.changed()).await else {
            return Ok(body);
        };
        tokio::time::sleep(WAKE_INTERVAL).await;
    }
}

fn join_lines(lines: impl Iterator<Item = Result<fjall::Slice, String>>) -> io::Result<Vec<u8>> {
    let mut body = Vec::new();
    for line in lines {
        let line = line.map_err(io::Error::other)?;
        body.extend_from_slice(&line[..]);
        body.push(b'\n');
    }
    Ok(body)
}

fn json_line(value: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(value)?;
    line.push(b'\n');
    Ok(line)
}

/// The driver's answer, or `None` if there is no driver, or no whole answer in time.
async fn ask(folder: &RunFolder, request: &Request, patience: Duration) -> Option<Vec<u8>> {
    let exchange = async {
        let (_handle, path) = address(folder)?;
        let mut stream = UnixStream::connect(path).await?;
        stream.write_all(&json_line(request)?).await?;
        let mut body = Vec::new();
        stream.read_to_end(&mut body).await?;
        io::Result::Ok(body)
    };
    let Ok(Ok(mut body)) = timeout(patience + DRIVER_TIMEOUT, exchange).await else {
        return None;
    };
    if !body.ends_with(END) {
        return None;
    }
    body.truncate(body.len() - END.len());
    Some(body)
}

/// Reads a session's events from the run's driver, if one answers.
pub async fn read(
    folder: &RunFolder,
    session: &SessionId,
    from: Seq,
    patience: Duration,
) -> Option<Reading> {
    let request = Request::Read {
        session: session.clone(),
        from,
        patience,
    };
    let body = ask(folder, &request, patience).await?;
    let lines = body.split(|b| *b == b'\n').filter(|line| !line.is_empty());
    Some(db::parse(folder, lines.map(Ok), from))
}

/// Sends a command to the run's driver, and gives its response if one answers.
pub async fn command(folder: &RunFolder, command: Command) -> Option<Response> {
    let request = Request::Command {
        command,
        until: SystemTime::now() + DRIVER_TIMEOUT,
    };
    let body = ask(folder, &request, DRIVER_TIMEOUT).await?;
    serde_json::from_slice(&body).ok()
}
