//! Writing to the terminal, and being told to stop.

use super::Exit;
use crate::views::inert;
use anyhow::Result;
use std::io::{ErrorKind, IsTerminal, Write};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use unicode_width::UnicodeWidthStr;

/// Bytes as they are, for a pipe or a file. A terminal still gets only text.
pub fn exact(bytes: &[u8]) -> Result<Exit> {
    let mut out = std::io::stdout().lock();
    let written = if out.is_terminal() {
        out.write_all(inert(&String::from_utf8_lossy(bytes)).as_bytes())
    } else {
        out.write_all(bytes)
    };
    match written.and_then(|()| out.flush()) {
        // A reader that has seen enough, such as `head`, is no failure.
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(anyhow::anyhow!("cannot write the result: {error}"))
        }
        _ => Ok(Exit::Done),
    }
}

pub fn text(text: &str) -> Result<Exit> {
    exact(
        format!(
            "{}{}",
            inert(text),
            if text.is_empty() || text.ends_with('\n') {
                ""
            } else {
                "\n"
            }
        )
        .as_bytes(),
    )
}

pub fn json(value: &impl serde::Serialize) -> Result<Exit> {
    exact(&[serde_json::to_vec(value)?, b"\n".to_vec()].concat())
}

/// A line on standard error, which may have been closed.
pub fn note(text: &str) {
    writeln!(std::io::stderr(), "{}", inert(text)).ok();
}

/// Columns that line up, wide characters included. The last is not padded.
pub fn table(rows: &[Vec<String>]) -> String {
    let width = |column: usize| {
        rows.iter()
            .filter_map(|row| row.get(column))
            .map(|cell| cell.width())
            .filter(|width| *width <= 64)
            .max()
            .unwrap_or(0)
    };
    let widths: Vec<usize> = (0..rows.first().map_or(0, Vec::len)).map(width).collect();
    let line = |row: &Vec<String>| {
        row.iter()
            .zip(&widths)
            .map(|(cell, width)| {
                format!("{cell}{}  ", " ".repeat(width.saturating_sub(cell.width())))
            })
            .collect::<String>()
    };
    rows.iter()
        .map(|row| format!("{}\n", line(row).trim_end()))
        .collect()
}

/// Cancelled by Ctrl-C, SIGTERM or a closed terminal. A second Ctrl-C leaves at once; the log can take that.
pub fn interruption() -> Result<CancellationToken> {
    let token = CancellationToken::new();
    for kind in [
        SignalKind::interrupt(),
        SignalKind::terminate(),
        SignalKind::hangup(),
    ] {
        // Under nohup, a closed terminal is meant to change nothing.
        if kind == SignalKind::hangup() && ignores_hangup() {
            continue;
        }
        let (mut signals, token) = (signal(kind)?, token.clone());
        tokio::spawn(async move {
            while signals.recv().await.is_some() {
                if token.is_cancelled() && kind == SignalKind::interrupt() {
                    super::ask::restore_terminal();
                    std::process::exit(Exit::Interrupted as i32);
                }
                token.cancel();
            }
        });
    }
    Ok(token)
}

fn ignores_hangup() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    status
        .lines()
        .find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok())
        .is_some_and(|ignored| ignored & 1 == 1)
}
