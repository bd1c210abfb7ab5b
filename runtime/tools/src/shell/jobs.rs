//! Commands in the background, and the `job` tool. A job ends when its session is closed.

use super::command::pump;
use crate::{
    Call, Output, Secrets, Tool, ToolContext, ToolError, ToolSession, capture::Capture, refuse,
};
use async_trait::async_trait;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;
use std::{sync::Arc, time::Duration};
use tokio::{net::unix::pipe, sync::watch};
use tokio_util::sync::CancellationToken;
use troupe_core::{
    text,
    tool::{Access, ToolKind, ToolSpec, ToolTraits},
};
use troupe_sandbox::{Exit, Launch, Process};

const MAX_RUNNING: usize = 10;
const MAX_WAIT_S: f64 = 600.0;

/// A session's background commands. A job's id is its place in the list, from 1.
#[derive(Default)]
pub struct Jobs(Mutex<Vec<Arc<BackgroundJob>>>);

struct BackgroundJob {
    command: String,
    unread: Mutex<Capture>,
    exit: watch::Sender<Option<Exit>>,
    kill: CancellationToken,
}

impl BackgroundJob {
    /// Keeps its output until it ends. Gives how it ended, and whether it was killed.
    async fn gather(
        &self,
        process: &mut Process,
        output: pipe::Receiver,
        secrets: &Secrets,
    ) -> (Exit, bool) {
        let mut pending = Vec::new();
        // Masked as it arrives, since the model may read up to the middle of a secret.
        let mut keep = |bytes: &[u8], last| {
            pending.extend_from_slice(bytes);
            self.unread
                .lock()
                .push(&secrets.known().drain(&mut pending, last));
        };
        let ending = pump(process, output, self.kill.cancelled(), |bytes| {
            keep(bytes, false)
        })
        .await;
        keep(b"", true);
        ending
    }

    fn status(&self) -> String {
        self.exit
            .borrow()
            .as_ref()
            .map_or("running".into(), ToString::to_string)
    }
}

/// Starts a command in the background, and tells the model its number.
pub async fn start(
    session: &Arc<ToolSession>,
    launch: Launch,
    command: String,
    kill: CancellationToken,
) -> Result<Output, ToolError> {
    if session.jobs.running() >= MAX_RUNNING {
        return refuse(format!(
            "{MAX_RUNNING} jobs are running already; kill one first"
        ));
    }
    let (mut process, output) = session.sandbox.spawn(launch).await?;
    let job = Arc::new(BackgroundJob {
        command,
        unread: Capture::new(session.spill_folder()).into(),
        exit: watch::Sender::new(None),
        kill,
    });
    let id = session.jobs.add(job.clone());
    let secrets = session.secrets.clone();
    let owner = Arc::downgrade(session);
    tokio::spawn(async move {
        let (exit, killed) = job.gather(&mut process, output, &secrets).await;
        let Some(session) = owner.upgrade() else {
            job.exit.send_replace(Some(exit));
            return;
        };
        let audit = session.sandbox.release(process).await;
        if let Some(refused) = super::command::describe_refused(&audit.refused) {
            job.unread.lock().push(format!("\n[{refused}]").as_bytes());
        }
        for notice in audit.notices() {
            session.reporter.log(notice);
        }
        let awaited = job.exit.receiver_count() > 0;
        job.exit.send_replace(Some(exit));
        if !killed && !awaited {
            session.reporter.note(format!(
                "Job {id} has ended ({}). Read its output with the job tool.",
                job.status()
            ));
        }
    });
    Ok(format!("Started job {id}. Read its output or kill it with the job tool.").into())
}

impl Jobs {
    /// Kills those that are running, and waits for them to end.
    pub(crate) async fn end_all(&self) {
        let jobs = self.0.lock().clone();
        for job in &jobs {
            job.kill.cancel();
        }
        for job in jobs {
            job.exit.subscribe().wait_for(Option::is_some).await.ok();
        }
    }

    fn running(&self) -> usize {
        let jobs = self.0.lock();
        jobs.iter()
            .filter(|job| job.exit.borrow().is_none())
            .count()
    }

    fn add(&self, job: Arc<BackgroundJob>) -> usize {
        let mut jobs = self.0.lock();
        jobs.push(job);
        jobs.len()
    }

    fn get(&self, id: usize) -> Option<Arc<BackgroundJob>> {
        self.0.lock().get(id.checked_sub(1)?).cloned()
    }

    /// One line for each job.
    fn listing(&self) -> String {
        let jobs = self.0.lock().clone();
        if jobs.is_empty() {
            return "There are no jobs.".into();
        }
        let mut lines = Vec::new();
        for (id, job) in (1..).zip(&jobs) {
            let command = text::one_line(&job.command, 100);
            lines.push(format!("{id}: {command} ({})", job.status()));
        }
        lines.join("\n")
    }
}

struct JobTool(ToolSpec);

#[derive(Deserialize, JsonSchema)]
struct Arguments {
    #[schemars(extend("enum" = ["output", "kill", "list"]))]
    action: Option<String>,
    id: Option<usize>,
    /// Wait this long for it to end
    wait_s: Option<f64>,
}

pub fn tool() -> Arc<dyn Tool> {
    Arc::new(JobTool(ToolSpec::new::<Arguments>(
        "job",
        "Read a background job's new output, kill it, or list the jobs.",
    )))
}

#[async_trait]
impl Tool for JobTool {
    fn spec(&self) -> &ToolSpec {
        &self.0
    }

    fn traits(&self) -> ToolTraits {
        ToolTraits::new(ToolKind::Job, "server process stop 后台 进程 任务 停止")
    }

    fn access(&self, call: &Call, _: &ToolContext) -> Access {
        if call.admitted.arguments()["action"] == "kill" {
            Access::Write
        } else {
            Access::Read
        }
    }

    async fn run(&self, call: &Call, context: &Arc<ToolContext>) -> Result<Output, ToolError> {
        let Arguments { id, action, wait_s } = call.arguments()?;
        let jobs = &context.session.jobs;
        let id = match (action.as_deref(), id) {
            (Some("kill"), None) => return refuse("give the `id` of the job to kill"),
            (Some("list"), _) | (_, None) => return Ok(jobs.listing().into()),
            (_, Some(id)) => id,
        };
        let Some(job) = jobs.get(id) else {
            return refuse(format!("there is no job {id}; jobs end when troupe exits"));
        };
        let seconds = match action.as_deref() {
            None | Some("output") => wait_s.unwrap_or(0.0).clamp(0.0, MAX_WAIT_S),
            Some("kill") => {
                job.kill.cancel();
                MAX_WAIT_S
            }
            Some(other) => {
                return refuse(format!(
                    "`{other}` is not an action; use output, kill or list"
                ));
            }
        };
        let mut exit = job.exit.subscribe();
        let ended = async { exit.wait_for(Option::is_some).await.is_ok() };
        let wait = call.cancel.run_until_cancelled(ended);
        // A job that outlasts the wait is reported as running.
        tokio::time::timeout(Duration::from_secs_f64(seconds), wait)
            .await
            .ok();
        let status = job.status();
        let unread = std::mem::replace(
            &mut *job.unread.lock(),
            Capture::new(context.session.spill_folder()),
        );
        let bytes = call.policy.max_tool_result_bytes.saturating_sub(100);
        let text = if unread.is_empty() {
            "(no new output)".into()
        } else {
            context.session.captured(unread, bytes).await?
        };
        Ok(format!("{}\n[job {id}: {status}]", text.trim_end()).into())
    }
}
