//! What is going on, in this process and in every other on the same home.

use crate::Server;
use anyhow::Result;
use futures_util::future::join_all;
use serde::Serialize;
use troupe::{
    automations::AutomationRule,
    control::{ActorStatus, PoolStatus, ProcessStatus},
    event::RunKind,
    ids::RunId,
    store::{RunInfo, RunStatus},
    task::OrTrace,
    team::{Board, TaskReport},
};
use troupe_views::automation::describe_next;

/// The body of `GET /api/status`.
#[derive(Serialize)]
pub struct Overview {
    pub runs: Vec<LiveRun>,
    pub actors: Vec<ActorStatus>,
    pub pools: Vec<ProcessPool>,
    pub automations: Vec<Automation>,
    /// Kept for the metrics.
    #[serde(skip)]
    pub processes: Vec<ProcessStatus>,
}

/// A run that some process drives, with its tasks if it is a team.
#[derive(Serialize)]
pub struct LiveRun {
    #[serde(flatten)]
    info: RunInfo,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tasks: Option<Vec<TaskReport>>,
}

/// A pool, and the process that it is in.
#[derive(Serialize)]
pub struct ProcessPool {
    pub pid: u32,
    #[serde(flatten)]
    pub pool: PoolStatus,
}

/// A saved rule, with its times in words.
#[derive(Serialize)]
pub struct Automation {
    name: String,
    schedule: String,
    zone: String,
    pub paused: bool,
    next: String,
}

impl From<AutomationRule> for Automation {
    fn from(rule: AutomationRule) -> Self {
        Self {
            next: describe_next(&rule),
            schedule: rule.schedule.to_string(),
            name: rule.name,
            zone: rule.zone,
            paused: rule.paused,
        }
    }
}

fn ids(runs: &[RunInfo]) -> Vec<RunId> {
    runs.iter().map(|run| run.id.clone()).collect()
}

impl Server {
    pub(super) async fn overview(&self) -> Result<Overview> {
        let runs = self.runs().await?;
        let live = runs.iter().filter(|run| run.status == RunStatus::Running);
        let live: Vec<RunInfo> = live.cloned().collect();
        let processes = self.troupe.processes(&ids(&live)).await;
        let rules = if self.only.is_some() {
            Vec::new()
        } else {
            self.troupe.automations().list().await?.rules
        };
        let runs = join_all(live.into_iter().map(|info| self.with_tasks(info))).await;

        let mut actors = Vec::new();
        let mut pools = Vec::new();
        for process in &processes {
            actors.extend_from_slice(&process.actors);
            for pool in &process.pools {
                pools.push(ProcessPool {
                    pid: process.pid,
                    pool: pool.clone(),
                });
            }
        }
        Ok(Overview {
            runs,
            actors,
            pools,
            automations: rules.into_iter().map(Automation::from).collect(),
            processes,
        })
    }

    async fn with_tasks(&self, info: RunInfo) -> LiveRun {
        if info.kind != RunKind::Team {
            return LiveRun { info, tasks: None };
        }
        let records = self.troupe.records(&info.id.root()).await;
        let tasks = records
            .or_trace("reading a team's tasks")
            .map(|records| Board::of(&records).task_reports());
        LiveRun { info, tasks }
    }
}
