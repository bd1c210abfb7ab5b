//! Runs one command to its end, and gathers what it prints.

use crate::{Site, capture::Capture};
use std::{sync::Arc, time::Duration};
use tokio::{io::AsyncReadExt, net::unix::pipe};
use tokio_util::sync::CancellationToken;
use troupe_core::{secrets::is_env_file, tool::ToolError};
use troupe_sandbox::{Exit, Launch, Process};

const CHUNK: usize = 64 << 10;

/// A finished command.
pub struct Ran {
    /// Its output, masked and trimmed, and how it ended unless that was with 0.
    pub text: String,
    pub succeeded: bool,
    /// `None` if it was stopped, or never started.
    pub exit_code: Option<i32>,
    /// It timed out, was cancelled, or touched what it must not.
    pub(super) cut_short: bool,
    pub(super) full_bytes: Option<u64>,
}

/// Hands on output until the command itself ends. What it left running may keep the pipe for ever.
pub(super) async fn pump(
    process: &mut Process,
    mut output: pipe::Receiver,
    stop: impl Future<Output = ()>,
    mut take: impl FnMut(&[u8]),
) -> (Exit, bool) {
    let (mut stop, mut buffer, mut open, mut stopped) =
        (std::pin::pin!(stop), vec![0; CHUNK], true, false);
    let exit = loop {
        tokio::select! {
            read = output.read(&mut buffer), if open => match read {
                Ok(bytes @ 1..) => take(&buffer[..bytes]),
                _ => open = false,
            },
            exit = process.wait() => break exit,
            () = &mut stop, if !stopped => {
                stopped = true;
                process.terminate().await;
            }
        }
    };
    // All that the command wrote is in the pipe by now. Asking the kernel, not the reactor, is sure to find it.
    if let Ok(mut rest) = output.into_nonblocking_fd().map(std::fs::File::from) {
        for _ in 0..32 {
            match std::io::Read::read(&mut rest, &mut buffer) {
                Ok(0) => return (exit, stopped),
                Ok(bytes) => take(&buffer[..bytes]),
                Err(_) => break,
            }
        }
        if let Ok(mut survivors) = pipe::Receiver::from_file_unchecked(rest) {
            tokio::spawn(
                async move { tokio::io::copy(&mut survivors, &mut tokio::io::sink()).await },
            );
        }
    }
    (exit, stopped)
}

/// Runs a command to its end: the `shell` tool's, or a task's check.
pub async fn run_command(
    site: &Arc<Site>,
    launch: Launch,
    timeout: Duration,
    cancel: &CancellationToken,
    bytes: usize,
) -> Result<Ran, ToolError> {
    let command = launch
        .argv
        .last()
        .map(|command| command.to_string_lossy().into_owned())
        .unwrap_or_default();
    let (mut process, output) = site.sandbox.spawn(launch).await?;
    let mut capture = Capture::new(site.spill_folder());
    let stop = async { _ = tokio::time::timeout(timeout, cancel.cancelled()).await };
    let (exit, stopped) = pump(&mut process, output, stop, |bytes| capture.push(bytes)).await;
    let audit = site.sandbox.release(process).await;
    let mut notes: Vec<String> = Vec::new();
    if stopped {
        notes.push(if cancel.is_cancelled() {
            "interrupted by the user".into()
        } else {
            format!("timed out after {} s", timeout.as_secs_f64())
        });
    }
    notes.extend((exit != Exit::Code(0)).then(|| exit.to_string()));
    audit.notices().for_each(|notice| site.host.log(notice));
    let breach = audit.breach;
    let cut_short = stopped || breach.is_some() || matches!(exit, Exit::NotStarted(_));
    notes.extend(breach);
    site.with_files(move |site, files| {
        let words = command.split(|c: char| c.is_whitespace() || "<>|;&()'\"=".contains(c));
        let named = words
            .filter(|word| word.rsplit('/').next().is_some_and(is_env_file))
            .filter_map(|word| files.locate(word, false).ok());
        named.for_each(|place| site.secrets.notice(&files.reach(&place.path)));
        let notes = if notes.is_empty() {
            String::new()
        } else {
            format!("[{}]", notes.join("; "))
        };
        let (mut text, full_bytes) = capture.finish(
            &site.secrets.current(),
            bytes.saturating_sub(notes.len() + 1),
        );
        if !notes.is_empty() && !text.is_empty() && !text.ends_with('\n') {
            text.push('\n');
        }
        Ok(Ran {
            text: text + &notes,
            succeeded: exit == Exit::Code(0) && !cut_short,
            exit_code: match exit {
                Exit::Code(code) if !stopped => Some(code),
                Exit::Signal(signal) if !stopped => Some(128 + signal),
                _ => None,
            },
            cut_short,
            full_bytes,
        })
    })
    .await
}
