//! How other processes reach a live run: one request and one answer on a private Unix socket.
//!
//! A reader is answered from the database at its own pace, so a slow one costs the run nothing.

use crate::{Folder, Reading, db};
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
    time::timeout,
};
use troupe_core::{
    ids::{Seq, SessionId},
    ports::{Command, Driver, Response},
};

const NAME: &str = "live";
const MAX_REQUEST_BYTES: u64 = 64_000_000;
/// A driver that is silent for this long is suspended.
const SILENCE: Duration = Duration::from_secs(2);
/// Followers are woken at most this often.
const GATHER: Duration = Duration::from_millis(30);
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

/// A socket's path may be 107 bytes at most, so it is named through an open folder.
fn address(folder: &Folder) -> io::Result<(File, String)> {
    let handle = File::open(&folder.path)?;
    let path = format!("/proc/self/fd/{}/{NAME}", handle.as_raw_fd());
    Ok((handle, path))
}

/// Answers until the log closes.
pub async fn serve(
    folder: Folder,
    db: db::Db,
    mut appended: watch::Receiver<()>,
    driver: Arc<dyn Driver>,
) {
    std::fs::remove_file(folder.file(NAME)).ok();
    let listener = match address(&folder).and_then(|(_handle, path)| UnixListener::bind(path)) {
        Ok(listener) => listener,
        Err(error) => {
            return tracing::warn!(%error, "other processes will read this run from copies");
        }
    };
    let (mut clients, for_clients) = (JoinSet::new(), appended.clone());
    loop {
        tokio::select! {
            accepted = listener.accept() => match accepted {
                Ok((stream, _)) => _ = clients.spawn(answer(stream, db.clone(), for_clients.clone(), driver.clone())),
                Err(_) => tokio::time::sleep(GATHER).await,
            },
            Some(_) = clients.join_next() => {}
            () = async { while appended.changed().await.is_ok() {} } => break,
        }
    }
    std::fs::remove_file(folder.file(NAME)).ok();
    timeout(10 * GATHER, async {
        while clients.join_next().await.is_some() {}
    })
    .await
    .ok();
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
        Request::Command { command, .. } => [
            serde_json::to_vec(&driver.handle(command).await)?,
            b"\n".to_vec(),
        ]
        .concat(),
        Request::Read {
            session,
            from,
            patience,
        } => {
            let deadline = tokio::time::Instant::now() + patience;
            loop {
                appended.mark_unchanged();
                let lines = db.lines(&session, from);
                let gather = move || {
                    lines
                        .map(|line| Ok([&line?[..], b"\n"].concat()))
                        .collect::<Result<Vec<_>, String>>()
                };
                let lines = tokio::task::spawn_blocking(gather)
                    .await?
                    .map_err(io::Error::other)?;
                if !lines.is_empty()
                    || !matches!(
                        tokio::time::timeout_at(deadline, appended.changed()).await,
                        Ok(Ok(()))
                    )
                {
                    break lines.concat();
                }
                tokio::time::sleep(GATHER).await;
            }
        }
    };
    stream.write_all(&body).await?;
    stream.write_all(END).await
}

async fn ask(folder: &Folder, request: &Request, patience: Duration) -> Option<Vec<u8>> {
    let exchange = async {
        let (_handle, path) = address(folder)?;
        let mut stream = UnixStream::connect(path).await?;
        stream
            .write_all(&[serde_json::to_vec(request)?, b"\n".to_vec()].concat())
            .await?;
        let mut body = Vec::new();
        stream.read_to_end(&mut body).await?;
        io::Result::Ok(body)
    };
    let mut body = timeout(patience + SILENCE, exchange)
        .await
        .ok()?
        .ok()
        .filter(|body| body.ends_with(END))?;
    body.truncate(body.len() - END.len());
    Some(body)
}

pub async fn read(
    folder: &Folder,
    session: &SessionId,
    from: Seq,
    patience: Duration,
) -> Option<Reading> {
    let body = ask(
        folder,
        &Request::Read {
            session: session.clone(),
            from,
            patience,
        },
        patience,
    )
    .await?;
    Some(db::parse(
        folder,
        body.split(|b| *b == b'\n')
            .filter(|line| !line.is_empty())
            .map(Ok),
        from,
    ))
}

pub async fn command(folder: &Folder, command: Command) -> Option<Response> {
    serde_json::from_slice(
        &ask(
            folder,
            &Request::Command {
                command,
                until: SystemTime::now() + SILENCE,
            },
            SILENCE,
        )
        .await?,
    )
    .ok()
}
