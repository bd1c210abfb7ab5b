//! Writing a command's result to standard output, and all else to standard error.

use crate::exit::Exit;
use anyhow::{Result, bail};
use std::io::{ErrorKind, IsTerminal, Write};
use troupe_views::inert;

/// Writes bytes as they are, for a pipe or a file. A terminal still gets only text.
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
            bail!("cannot write the result: {error}")
        }
        _ => Ok(Exit::Done),
    }
}

/// Writes text in which nothing acts on a terminal, and ends its last line.
pub fn text(text: &str) -> Result<Exit> {
    let mut text = inert(text).into_owned();
    if !text.is_empty() && !text.ends_with('\n') {
        text.push('\n');
    }
    exact(text.as_bytes())
}

/// Writes one line of JSON.
pub fn json(value: &impl serde::Serialize) -> Result<Exit> {
    let mut line = serde_json::to_vec(value)?;
    line.push(b'\n');
    exact(&line)
}

/// Writes a line on standard error, which may have been closed.
pub fn note(text: &str) {
    writeln!(std::io::stderr(), "{}", inert(text)).ok();
}
