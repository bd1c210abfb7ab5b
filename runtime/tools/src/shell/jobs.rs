//! Commands in the background, and the `job` tool. A job ends with its session's process.

use super::command::pump;
use crate::{DynTool, Site, capture::Capture, fail, spec};
use async_trait::async_trait;
use parking_lot::Mutex;
use serde::Deserialize;
use std::{sync::Arc, time::Duration};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use troupe_core::{
    text,
    tool::{Access, Call, Output, Tool, ToolError, ToolSpec},
};
use troupe_sandbox::{Exit, Launch};

const MAX_RUNNING: usize = 10;
const MAX_WAIT_S: f64 = 600.0;

#[derive(Default)]
pub struct Jobs(Mutex<Vec<Arc<Job>>>);

struct Job {
    command: String,
    unread: Mutex<Capture>,
    exit: watch::Sender<Option<Exit>>,
    kill: CancellationToken,
}

impl Job {
    fn status(&self) -> String {
        self.exit
            .borrow()
            .as_ref()
            .map_or("running".into(), ToString::to_string)
    }
}

pub async fn start(site: &Arc<Site>, launch: Launch, command: String) -> Result<Output, ToolError> {
    if site
        .jobs
        .0
        .lock()
        .iter()
        .filter(|job| job.exit.borrow().is_none())
        .count()
        >= MAX_RUNNING
    {
        return fail(format!(
            "{MAX_RUNNING} jobs are running already; kill one first"
        ));
    }
    let (mut process, output) = site.sandbox.spawn(launch).await?;
    let job = Arc::new(Job {
        command,
        unread: Capture::new(site.spill_folder()).into(),
        exit: watch::Sender::new(None),
        kill: CancellationToken::new(),
    });
    let (id, owner) = (site.jobs.add(job.clone()), Arc::downgrade(site));
    tokio::spawn(async move {
        let (secrets, mut pending) = (owner.upgrade().map(|site| site.secrets.clone()), Vec::new());
        // Masked as it arrives, since the model may read up to the middle of a secret.
        let mut keep = |bytes: &[u8], last| {
            pending.extend_from_slice(bytes);
            secrets.iter().for_each(|secrets| {
                job.unread
                    .lock()
                    .push(&secrets.known().drain(&mut pending, last))
            });
        };
        let (exit, killed) = pump(&mut process, output, job.kill.cancelled(), |bytes| {
            keep(bytes, false)
        })
        .await;
        keep(b"", true);
        if let Some(site) = owner.upgrade() {
            site.sandbox
                .release(process)
                .await
                .notices()
                .for_each(|notice| site.host.log(notice));
        }
        let awaited = job.exit.receiver_count() > 0;
        job.exit.send_replace(Some(exit));
        if let Some(site) = owner.upgrade().filter(|_| !killed && !awaited) {
            site.host.note(format!(
                "Job {id} has ended ({}). Read its output with the job tool.",
                job.status()
            ));
        }
    });
    Ok(format!("Started job {id}. Read its output or kill it with the job tool.").into())
}

impl Jobs {
    fn add(&self, job: Arc<Job>) -> usize {
        let mut jobs = self.0.lock();
        jobs.push(job);
        jobs.len()
    }
}

struct JobTool(ToolSpec);

#[derive(Deserialize)]
struct Arguments {
    id: Option<usize>,
    action: Option<String>,
    wait_s: Option<f64>,
}

pub fn tool() -> Arc<DynTool> {
    let parameters = [
        ("action?", "output|kill|list", ""),
        ("id?", "integer", ""),
        ("wait_s?", "number", "Wait this long for it to end"),
    ];
    Arc::new(JobTool(spec(
        "job",
        "Read a background job's new output, kill it, or list the jobs.",
        &parameters,
    )))
}

#[async_trait]
impl Tool<Site> for JobTool {
    fn spec(&self) -> &ToolSpec {
        &self.0
    }

    fn keywords(&self) -> &str {
        "server process stop 后台 进程 任务 停止"
    }

    fn access(&self, call: &Call, _: &Site) -> Access {
        if call.admitted.arguments()["action"] == "kill" {
            Access::Write
        } else {
            Access::Read
        }
    }

    async fn run(&self, call: &Call, site: &Arc<Site>) -> Result<Output, ToolError> {
        let (Arguments { id, action, wait_s }, jobs) =
            (call.arguments()?, site.jobs.0.lock().clone());
        if id.is_none() && action.as_deref() == Some("kill") {
            return fail("give the `id` of the job to kill");
        }
        let Some(id) = id.filter(|_| action.as_deref() != Some("list")) else {
            let lines: Vec<String> = (1..)
                .zip(&jobs)
                .map(|(id, job)| {
                    format!(
                        "{id}: {} ({})",
                        text::one_line(&job.command, 100),
                        job.status()
                    )
                })
                .collect();
            return Ok(if lines.is_empty() {
                "There are no jobs.".into()
            } else {
                lines.join("\n")
            }
            .into());
        };
        let Some(job) = id.checked_sub(1).and_then(|n| jobs.get(n)) else {
            return fail(format!("there is no job {id}; jobs end when troupe exits"));
        };
        let seconds = match action.as_deref() {
            None | Some("output") => wait_s.unwrap_or(0.0).clamp(0.0, MAX_WAIT_S),
            Some("kill") => {
                job.kill.cancel();
                MAX_WAIT_S
            }
            Some(other) => {
                return fail(format!(
                    "`{other}` is not an action; use output, kill or list"
                ));
            }
        };
        let mut exit = job.exit.subscribe();
        let ended = async { _ = exit.wait_for(Option::is_some).await };
        tokio::time::timeout(
            Duration::from_secs_f64(seconds),
            call.cancel.run_until_cancelled(ended),
        )
        .await
        .ok();
        let status = job.status();
        let unread = std::mem::replace(&mut *job.unread.lock(), Capture::new(site.spill_folder()));
        let bytes = call.policy.max_tool_result_bytes.saturating_sub(100);
        let text = if unread.is_empty() {
            "(no new output)".into()
        } else {
            site.captured(unread, bytes).await?
        };
        Ok(format!("{}\n[job {id}: {status}]", text.trim_end()).into())
    }
}
