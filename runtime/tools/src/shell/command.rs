//! Runs one command to its end, and gathers what it prints.

use crate::{Secrets, ToolError, ToolSession, capture::Capture};
use std::{fs::File, io::Read, sync::Arc, time::Duration};
use tokio::{io::AsyncReadExt, net::unix::pipe};
use tokio_util::sync::CancellationToken;
use troupe_core::secrets::is_env_file;
use troupe_sandbox::{Exit, Files, Launch, Process};
use troupe_task::{OrTrace, blocking};

const CHUNK: usize = 64 << 10;
/// A shell's exit code for SIGKILL.
const KILLED: i32 = 137;

/// A finished command.
pub struct CommandOutput {
    /// Its output, masked and trimmed, and how it ended unless that was with 0.
    pub text: String,
    /// What the last line of `text` says in brackets.
    pub(super) notes: Vec<String>,
    pub succeeded: bool,
    /// `None` if it was stopped, or never started.
    pub exit_code: Option<i32>,
    /// It timed out, was cancelled, or touched what it must not.
    pub(super) cut_short: bool,
    pub(super) full_bytes: Option<u64>,
}

/// Hands on output until the command itself ends. What it left running may keep the pipe for ever.
///
/// Gives how the command ended, and whether `stop` ended it.
pub(super) async fn pump(
    process: &mut Process,
    mut output: pipe::Receiver,
    stop: impl Future<Output = ()>,
    mut take: impl FnMut(&[u8]),
) -> (Exit, bool) {
    let mut stop = std::pin::pin!(stop);
    let mut buffer = vec![0; CHUNK];
    let mut open = true;
    let mut stopped = false;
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
    drain(output, &mut buffer, take);
    (exit, stopped)
}

/// Hands on what is left in the pipe of a command that has ended, and discards any later output.
fn drain(output: pipe::Receiver, buffer: &mut [u8], mut take: impl FnMut(&[u8])) {
    // All that the command wrote is in the pipe by now. Asking the kernel, not the reactor, is sure to find it.
    let Some(descriptor) = output
        .into_nonblocking_fd()
        .or_trace("taking over a command's pipe")
    else {
        return;
    };
    let mut rest = File::from(descriptor);
    for _ in 0..32 {
        match rest.read(buffer) {
            Ok(0) => return,
            Ok(bytes) => take(&buffer[..bytes]),
            Err(_) => break,
        }
    }
    let survivors = pipe::Receiver::from_file_unchecked(rest);
    if let Some(mut survivors) = survivors.or_trace("keeping a command's pipe open") {
        tokio::spawn(async move { tokio::io::copy(&mut survivors, &mut tokio::io::sink()).await });
    }
}

/// Runs a command to its end: the `shell` tool's, or a task's check.
pub async fn run_command(
    session: &Arc<ToolSession>,
    launch: Launch,
    timeout: Duration,
    cancel: &CancellationToken,
    bytes: usize,
) -> Result<CommandOutput, ToolError> {
    let command = launch
        .argv
        .last()
        .map(|command| command.to_string_lossy().into_owned())
        .unwrap_or_default();
    let (mut process, output) = session.sandbox.spawn(launch).await?;
    let mut capture = Capture::new(session.spill_folder()).holding(bytes);
    let stop = async {
        // The timeout and the cancellation both stop the command.
        tokio::time::timeout(timeout, cancel.cancelled()).await.ok();
    };
    let (exit, stopped) = pump(&mut process, output, stop, |bytes| capture.push(bytes)).await;
    let audit = session.sandbox.release(process).await;
    for notice in audit.notices() {
        session.reporter.log(notice);
    }

    let cut_short = stopped || audit.breach.is_some() || matches!(exit, Exit::NotStarted(_));
    let mut notes: Vec<String> = Vec::new();
    if stopped && cancel.is_cancelled() {
        notes.push("interrupted by the user".into());
    } else if stopped {
        notes.push(format!("timed out after {} s", timeout.as_secs_f64()));
    }
    if exit != Exit::Code(0) {
        notes.push(exit.to_string());
    }
    notes.extend(describe_refused(&audit.refused));
    notes.extend(audit.breach);

    let files = session.sandbox.files().await?;
    let secrets = session.secrets.clone();
    let last_line = notes.clone();
    let (text, full_bytes) = blocking(move || {
        notice_env_files(&command, &files, &secrets);
        finish_with_notes(capture, &last_line, &secrets, bytes)
    })
    .await?;
    let exit_code = match exit {
        Exit::Code(code) if !stopped => Some(code),
        Exit::Signal(signal) if !stopped => Some(128 + signal),
        Exit::Exceeded(_) if !stopped => Some(KILLED),
        _ => None,
    };
    Ok(CommandOutput {
        text,
        notes,
        succeeded: exit == Exit::Code(0) && !cut_short,
        exit_code,
        cut_short,
        full_bytes,
    })
}

pub(super) fn describe_refused(hosts: &[String]) -> Option<String> {
    if hosts.is_empty() {
        return None;
    }
    let hosts = troupe_core::text::some_of(hosts, 10);
    Some(format!(
        "it was not let reach {hosts}, which the user can allow when asked, or in `sandbox.hosts`"
    ))
}

/// Learns the secrets of each `.env` file that a command names, since it may have printed them.
fn notice_env_files(command: &str, files: &Files, secrets: &Secrets) {
    for word in command.split(|c: char| c.is_whitespace() || "<>|;&()'\"=".contains(c)) {
        if word.rsplit('/').next().is_some_and(is_env_file)
            && let Ok(place) = files.locate(word, false)
        {
            secrets.notice(&files.reach(&place.path));
        }
    }
}

/// [`Capture::finish`], with a last line of `notes` that counts towards `bytes`.
fn finish_with_notes(
    capture: Capture,
    notes: &[String],
    secrets: &Secrets,
    bytes: usize,
) -> (String, Option<u64>) {
    let notes = if notes.is_empty() {
        String::new()
    } else {
        format!("[{}]", notes.join("; "))
    };
    let room = bytes.saturating_sub(notes.len() + 1);
    let (mut text, full_bytes) = capture.finish(&secrets.current(), room);
    if !notes.is_empty() && !text.is_empty() && !text.ends_with('\n') {
        text.push('\n');
    }
    (text + &notes, full_bytes)
}
