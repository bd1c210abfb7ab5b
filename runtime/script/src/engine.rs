//! troupe's end of the process that runs one script.

use crate::{
    interpreter::ARGUMENT,
    protocol::{Report, Settle, Start},
};
use futures_util::StreamExt;
use serde::Serialize;
use std::process::Stdio;
use tokio::{
    io::AsyncWriteExt,
    process::{Child, ChildStdout, Command},
    sync::mpsc,
};
use tokio_util::codec::{FramedRead, LinesCodec, LinesCodecError};
use troupe_core::event::ScriptResult;
use troupe_sandbox::{SandboxError, own_program};

const MAX_LINE_MB: usize = 32;

#[derive(Debug, thiserror::Error)]
pub enum EngineError {
    #[error(transparent)]
    Program(#[from] SandboxError),
    #[error("The script's engine could not start: {0}")]
    Start(#[from] std::io::Error),
    #[error(
        "The script was stopped: it passed over {MAX_LINE_MB} MB at once. Write large results to a file in parts"
    )]
    TooLarge,
    #[error("The script's engine crashed, most likely for want of memory")]
    Crashed,
}

/// It ends when this is dropped.
pub struct Engine {
    _process: Child,
    input: mpsc::UnboundedSender<Vec<u8>>,
    reports: FramedRead<ChildStdout, LinesCodec>,
    /// The lines that it has not finished with.
    unanswered: usize,
}

impl Engine {
    pub fn start(start: &Start) -> Result<Self, EngineError> {
        let mut process = Command::new(own_program()?)
            .arg(ARGUMENT)
            .env_clear()
            .envs(std::env::vars_os().filter(|(name, _)| name == "TZ" || name == "LD_LIBRARY_PATH"))
            .current_dir("/")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            // Ctrl-C is for troupe, which then logs a pause.
            .process_group(0)
            .kill_on_drop(true)
            .spawn()?;
        let pipes = process.stdin.take().zip(process.stdout.take());
        let (mut stdin, stdout) = pipes.ok_or(EngineError::Crashed)?;
        let (input, mut lines) = mpsc::unbounded_channel::<Vec<u8>>();
        // On a task of its own, since the engine may be waiting to write.
        tokio::spawn(async move {
            while let Some(line) = lines.recv().await
                && stdin.write_all(&line).await.is_ok()
            {}
        });
        let mut engine = Self {
            _process: process,
            input,
            reports: FramedRead::new(stdout, LinesCodec::new_with_max_length(MAX_LINE_MB << 20)),
            unanswered: 0,
        };
        engine.send(start);
        Ok(engine)
    }

    fn send(&mut self, message: &impl Serialize) {
        let mut line = serde_json::to_vec(message).unwrap_or_default();
        line.push(b'\n');
        // One that has gone shows in `next`.
        self.input.send(line).ok();
        self.unanswered += 1;
    }

    pub fn settle(&mut self, result: &ScriptResult) {
        self.send(&Settle::from(result));
    }

    /// Whether it has done all that it can with what it was given.
    pub fn is_idle(&self) -> bool {
        self.unanswered == 0
    }

    /// It is safe to cancel.
    pub async fn next(&mut self) -> Result<Report, EngineError> {
        let line = match self.reports.next().await {
            Some(Ok(line)) => line,
            Some(Err(LinesCodecError::MaxLineLengthExceeded)) => return Err(EngineError::TooLarge),
            _ => return Err(EngineError::Crashed),
        };
        let report = serde_json::from_str(&line).map_err(|_| EngineError::Crashed)?;
        if report == Report::Waiting {
            self.unanswered = self.unanswered.saturating_sub(1);
        }
        Ok(report)
    }
}

/// Why this code does not compile, if it does not. None of it is run.
pub async fn syntax_fault(code: &str) -> Result<Option<String>, EngineError> {
    const SKIP: &str = "return;";
    let mut engine = Engine::start(&Start {
        code: format!("{SKIP}{code}").into(),
        args: serde_json::Value::Null,
        seed: 0,
        time_ms: 0,
        compute_ms: 5000,
    })?;
    Ok(match engine.next().await? {
        Report::Failed(fault) => Some(fault.replace(&format!("| {SKIP}"), "| ")),
        _ => None,
    })
}
