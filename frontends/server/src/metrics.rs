//! `GET /metrics`, in Prometheus's text format.

use crate::{
    Server,
    api::{Overview, ProcessPool},
};
use anyhow::Result;
use std::{collections::BTreeMap, fmt::Write};
use troupe::{
    control::{ActorStatus, PoolStatus, ProcessStatus},
    store::{RunInfo, RunStatus},
};

/// A sample's labels, as they stand between its braces, and its value.
type Sample = (String, usize);

impl Server {
    pub(super) async fn metrics(&self) -> Result<String> {
        let overview = self.overview().await?;
        let runs = self.runs().await?;
        let mut metrics = Metrics::default();
        metrics.add_runs(&runs);
        metrics.add_tasks(&overview);
        metrics.add_actors(&overview.actors);
        metrics.add_pools(&overview.pools);
        metrics.add_tokens(&overview.processes);
        metrics.add_automations(&overview);
        Ok(metrics.text)
    }
}

#[derive(Default)]
struct Metrics {
    text: String,
}

impl Metrics {
    fn add_runs(&mut self, runs: &[RunInfo]) {
        let samples = RunStatus::ALL.iter().map(|status| {
            let count = runs.iter().filter(|run| run.status == *status).count();
            (label("status", status.as_str()), count)
        });
        self.add_family("runs", "Stored runs.", samples);
    }

    fn add_tasks(&mut self, overview: &Overview) {
        let samples = overview
            .runs
            .iter()
            .flat_map(|run| run.tasks.iter().flatten())
            .map(|task| (label("status", task.status.as_str()), 1));
        self.add_family("tasks", "The tasks of live teams.", samples);
    }

    fn add_actors(&mut self, actors: &[ActorStatus]) {
        let living = actors.iter().map(|actor| (label("kind", &actor.kind), 1));
        self.add_family("actors", "Living actors.", living);
        let restarts = actors
            .iter()
            .map(|actor| (label("kind", &actor.kind), actor.restarts as usize));
        self.add_family("actor_restarts", "Restarts of living actors.", restarts);
    }

    fn add_pools(&mut self, pools: &[ProcessPool]) {
        let limits = pool_samples(pools, |pool| pool.limit);
        self.add_family("pool_limit", "Slots in a pool.", limits);
        let busy = pool_samples(pools, |pool| pool.busy);
        self.add_family("pool_busy", "Slots in use.", busy);
        let waiting = pool_samples(pools, |pool| pool.waiting);
        self.add_family(
            "pool_waiting",
            "Calls or requests that wait for a slot.",
            waiting,
        );
    }

    fn add_tokens(&mut self, processes: &[ProcessStatus]) {
        let mut samples = Vec::new();
        for ProcessStatus { pid, usage, .. } in processes {
            let counts = [
                ("input", usage.input_tokens),
                ("cached", usage.cached_tokens),
                ("output", usage.output_tokens),
            ];
            for (kind, count) in counts {
                samples.push((format!("pid=\"{pid}\",kind=\"{kind}\""), count as usize));
            }
        }
        self.add_family(
            "tokens_total",
            "Tokens by the providers' count, since each process started.",
            samples,
        );
    }

    fn add_automations(&mut self, overview: &Overview) {
        let samples = overview
            .automations
            .iter()
            .map(|rule| (format!("paused=\"{}\"", rule.paused), 1));
        self.add_family("automations", "Saved rules.", samples);
    }

    /// Writes one metric family. Samples with the same labels are summed.
    fn add_family(&mut self, name: &str, help: &str, samples: impl IntoIterator<Item = Sample>) {
        let mut sums: BTreeMap<String, usize> = BTreeMap::new();
        for (labels, value) in samples {
            *sums.entry(labels).or_default() += value;
        }
        let kind = if name.ends_with("_total") {
            "counter"
        } else {
            "gauge"
        };
        writeln!(self.text, "# HELP troupe_{name} {help}").ok();
        writeln!(self.text, "# TYPE troupe_{name} {kind}").ok();
        for (labels, value) in sums {
            writeln!(self.text, "troupe_{name}{{{labels}}} {value}").ok();
        }
    }
}

fn pool_samples(pools: &[ProcessPool], measure: fn(&PoolStatus) -> usize) -> Vec<Sample> {
    let mut samples = Vec::new();
    for ProcessPool { pid, pool } in pools {
        let labels = format!("pid=\"{pid}\",{}", label("pool", &pool.name));
        samples.push((labels, measure(pool)));
    }
    samples
}

fn label(name: &str, value: &str) -> String {
    let escaped = value
        .replace('\\', "\\\\")
        .replace('"', "\\\"")
        .replace('\n', "\\n");
    format!("{name}=\"{escaped}\"")
}
