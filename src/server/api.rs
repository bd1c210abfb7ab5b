//! What is going on, in this process and in every other on the same home.

use super::Server;
use crate::views::automation::describe_next;
use anyhow::Result;
use futures_util::future::join_all;
use serde::Serialize;
use std::{collections::BTreeMap, fmt::Write};
use troupe_actors::blocking;
use troupe_core::{
    approval::Prompt,
    event::RunKind,
    ports::{ActorStatus, Command, PoolStatus, Response, Status},
};
use troupe_store::{RunInfo, RunStatus};
use troupe_teams::{Board, TaskReport};

#[derive(Serialize)]
pub struct Overview {
    pub runs: Vec<LiveRun>,
    pub actors: Vec<ActorStatus>,
    pub pools: Vec<ProcessPool>,
    pub automations: Vec<Automation>,
    #[serde(skip)]
    processes: Vec<Status>,
}

#[derive(Serialize)]
pub struct LiveRun {
    #[serde(flatten)]
    info: RunInfo,
    #[serde(skip_serializing_if = "Option::is_none")]
    tasks: Option<Vec<TaskReport>>,
}

#[derive(Serialize)]
pub struct ProcessPool {
    pid: u32,
    #[serde(flatten)]
    pool: PoolStatus,
}

#[derive(Serialize)]
pub struct Automation {
    name: String,
    schedule: String,
    zone: String,
    paused: bool,
    next: String,
}

impl Server {
    pub(super) async fn runs(&self) -> Result<Vec<RunInfo>> {
        let (store, only) = (self.app.store.clone(), self.only.clone());
        Ok(blocking(move || {
            Ok(only.map_or_else(
                || store.list(),
                |run| Ok(store.info(&run).into_iter().collect()),
            )?)
        })
        .await?)
    }

    async fn live_runs(&self) -> Result<Vec<RunInfo>> {
        Ok(self
            .runs()
            .await?
            .into_iter()
            .filter(|run| run.status == RunStatus::Running)
            .collect())
    }

    async fn ask_each(
        &self,
        runs: &[RunInfo],
        command: fn() -> Command,
    ) -> impl Iterator<Item = Response> + use<> {
        join_all(
            runs.iter()
                .map(|run| self.app.store.command(&run.id, command())),
        )
        .await
        .into_iter()
        .flatten()
    }

    pub(super) async fn prompts(&self) -> Result<Vec<Prompt>> {
        let answers = self
            .ask_each(&self.live_runs().await?, || Command::Prompts)
            .await;
        Ok(answers
            .flat_map(|answer| {
                if let Response::Prompts(prompts) = answer {
                    prompts
                } else {
                    Vec::new()
                }
            })
            .collect())
    }

    pub(super) async fn status(&self) -> Result<Overview> {
        let live = self.live_runs().await?;
        let others = self
            .ask_each(&live, || Command::Status)
            .await
            .filter_map(|answer| {
                if let Response::Status(status) = answer {
                    Some(status)
                } else {
                    None
                }
            });
        let processes: BTreeMap<u32, Status> = others
            .chain([self.app.runtime.status().await])
            .map(|status| (status.pid, status))
            .collect();
        let with_tasks = async |info: RunInfo| {
            let records = if info.kind == RunKind::Team {
                self.app.records(&info.id.root()).await.ok()
            } else {
                None
            };
            LiveRun {
                info,
                tasks: records.map(|records| Board::of(&records).task_reports()),
            }
        };
        let rules = self
            .app
            .automations()
            .rules()
            .into_iter()
            .flatten()
            .filter(|_| self.only.is_none());
        Ok(Overview {
            runs: join_all(live.into_iter().map(with_tasks)).await,
            actors: processes
                .values()
                .flat_map(|process| process.actors.clone())
                .collect(),
            pools: processes
                .values()
                .flat_map(|process| {
                    process.pools.iter().map(|pool| ProcessPool {
                        pid: process.pid,
                        pool: pool.clone(),
                    })
                })
                .collect(),
            automations: rules
                .map(|rule| Automation {
                    next: describe_next(&rule),
                    schedule: rule.schedule.to_string(),
                    name: rule.name,
                    zone: rule.zone,
                    paused: rule.paused,
                })
                .collect(),
            processes: processes.into_values().collect(),
        })
    }

    pub(super) async fn metrics(&self) -> Result<String> {
        let (status, runs, mut out) = (self.status().await?, self.runs().await?, String::new());
        let label = |name: &str, value: &str| {
            format!(
                "{name}=\"{}\"",
                value
                    .replace('\\', "\\\\")
                    .replace('"', "\\\"")
                    .replace('\n', "\\n")
            )
        };
        let mut family = |name: &str, help: &str, samples: Vec<(String, usize)>| {
            let mut sums: BTreeMap<String, usize> = BTreeMap::new();
            samples
                .into_iter()
                .for_each(|(labels, value)| *sums.entry(labels).or_default() += value);
            writeln!(
                out,
                "# HELP troupe_{name} {help}\n# TYPE troupe_{name} {}",
                if name.ends_with("_total") {
                    "counter"
                } else {
                    "gauge"
                }
            )
            .ok();
            sums.iter()
                .for_each(|(labels, value)| _ = writeln!(out, "troupe_{name}{{{labels}}} {value}"));
        };
        let by_status = RunStatus::ALL.iter().map(|wanted| {
            (
                label("status", wanted.as_str()),
                runs.iter().filter(|run| run.status == *wanted).count(),
            )
        });
        family("runs", "Stored runs.", by_status.collect());
        let tasks = status
            .runs
            .iter()
            .flat_map(|run| run.tasks.iter().flatten());
        family(
            "tasks",
            "The tasks of live teams.",
            tasks
                .map(|task| (label("status", task.status.as_str()), 1))
                .collect(),
        );
        family(
            "actors",
            "Living actors.",
            status
                .actors
                .iter()
                .map(|actor| (label("kind", &actor.kind), 1))
                .collect(),
        );
        family(
            "actor_restarts",
            "Restarts of living actors.",
            status
                .actors
                .iter()
                .map(|actor| (label("kind", &actor.kind), actor.restarts as usize))
                .collect(),
        );
        let pools = |pick: fn(&PoolStatus) -> usize| {
            status
                .pools
                .iter()
                .map(|each| {
                    (
                        format!("pid=\"{}\",{}", each.pid, label("pool", &each.pool.name)),
                        pick(&each.pool),
                    )
                })
                .collect()
        };
        family("pool_limit", "Slots in a pool.", pools(|pool| pool.limit));
        family("pool_busy", "Slots in use.", pools(|pool| pool.busy));
        family(
            "pool_waiting",
            "Calls or requests that wait for a slot.",
            pools(|pool| pool.waiting),
        );
        let tokens = status
            .processes
            .iter()
            .flat_map(|Status { pid, usage, .. }| {
                [
                    ("input", usage.input_tokens),
                    ("cached", usage.cached_tokens),
                    ("output", usage.output_tokens),
                ]
                .map(|(kind, n)| (format!("pid=\"{pid}\",kind=\"{kind}\""), n as usize))
            });
        family(
            "tokens_total",
            "Tokens by the providers' count, since each process started.",
            tokens.collect(),
        );
        family(
            "automations",
            "Saved rules.",
            status
                .automations
                .iter()
                .map(|rule| (format!("paused=\"{}\"", rule.paused), 1))
                .collect(),
        );
        Ok(out)
    }
}
