//! Being told to stop.

use crate::{ask, exit::Exit};
use std::io;
use tokio::signal::unix::{SignalKind, signal};
use troupe::CancellationToken;

/// A token that Ctrl-C, SIGTERM or a closed terminal cancels. A second Ctrl-C leaves at once; the log
/// can take that.
pub fn interruption() -> io::Result<CancellationToken> {
    let token = CancellationToken::new();
    let mut kinds = vec![SignalKind::interrupt(), SignalKind::terminate()];
    // Under nohup, a closed terminal is meant to change nothing.
    if !ignores_hangup() {
        kinds.push(SignalKind::hangup());
    }
    for kind in kinds {
        let mut signals = signal(kind)?;
        let token = token.clone();
        tokio::spawn(async move {
            while signals.recv().await.is_some() {
                if token.is_cancelled() && kind == SignalKind::interrupt() {
                    ask::restore_terminal();
                    std::process::exit(Exit::Interrupted as i32);
                }
                token.cancel();
            }
        });
    }
    Ok(token)
}

fn ignores_hangup() -> bool {
    const HANGUP_BIT: u64 = 1;
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let ignored = mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok());
    ignored.is_some_and(|ignored| ignored & HANGUP_BIT != 0)
}
