//! Removes old runs, and what only they used.

use crate::{error::Result, troupe::Troupe};
use jiff::Timestamp;
use std::{collections::HashSet, path::PathBuf, time::Duration};
use troupe_config::ProjectStore;
use troupe_core::{
    event::{Event, Origin, Record, is_team},
    ids::RunId,
    store::RunInfo,
};
use troupe_sandbox::remove_tree;
use troupe_task::{OrTrace, blocking};
use troupe_teams::Board;

/// What came of pruning.
#[derive(Debug, Default)]
pub struct Pruned {
    pub removed: Vec<RunInfo>,
    /// The runs that are old enough and stay, each with the reason.
    pub kept: Vec<(RunInfo, String)>,
}

/// A team or a script that has not finished may hold the only copy of its members' work.
fn holds_work(records: &[Record]) -> bool {
    if !is_team(records) {
        return crate::State::fold(records).scripts.await_agent();
    }
    let tasks = Board::of(records).tasks;
    tasks
        .iter()
        .any(|task| task.began.is_some() && !task.is_over())
}

/// Whether a person has asked for more after the run's first prompt.
fn was_taken_up(records: &[Record]) -> bool {
    let mut events = records.iter().map(|record| &record.event);
    let is_prompt =
        |event: &&Event| matches!(event, Event::User(message) if message.origin == Origin::User);
    events.clone().filter(is_prompt).count() > 1
        || events.any(|event| matches!(event, Event::TeamRequest(_)))
}

impl Troupe {
    /// Removes the runs in which nothing has happened for `age`, but not those that an automation lists.
    pub async fn prune(&self, age: Duration, is_dry_run: bool) -> Result<Pruned> {
        let limit = Timestamp::now().checked_sub(age).unwrap_or(Timestamp::MIN);
        let listed = self.listed_firings().await?;
        let mut pruned = Pruned::default();
        for run in self.runs().await? {
            if run.created > limit || listed.contains(&run.id) || self.is_live(&run.id) {
                continue;
            }
            let records = match self.records(&run.id.root()).await {
                Ok(records) => records,
                Err(fault) => {
                    pruned.kept.push((run, fault.to_string()));
                    continue;
                }
            };
            if records.last().is_some_and(|last| last.time > limit) {
                continue;
            }
            if holds_work(&records) {
                let what = if is_team(&records) { "team" } else { "script" };
                let why = format!(
                    "the {what} has not finished, and holds work; `troupe delete` removes it"
                );
                pruned.kept.push((run, why));
            } else if !is_dry_run && let Err(fault) = self.delete(&run.id).await {
                pruned.kept.push((run, fault.to_string()));
            } else {
                pruned.removed.push(run);
            }
        }
        if !is_dry_run {
            self.store()?.tidy().await?;
            self.remove_unused_caches().await?;
        }
        Ok(pruned)
    }

    /// Removes the caches of each project that has no run left.
    async fn remove_unused_caches(&self) -> Result<()> {
        let runs = self.runs().await?;
        let folders: HashSet<PathBuf> = runs.into_iter().map(|run| run.cwd).collect();
        let dirs = self.dirs().clone();
        let remove = move || {
            let caches_of = |cwd: &PathBuf| ProjectStore::find(&dirs, cwd).caches();
            let used: HashSet<PathBuf> = folders.iter().map(caches_of).collect();
            for caches in ProjectStore::all_caches(&dirs) {
                if !used.contains(&caches) {
                    remove_tree(&caches).or_trace("removing a project's caches");
                }
            }
        };
        Ok(blocking(remove).await?)
    }

    async fn listed_firings(&self) -> Result<HashSet<RunId>> {
        let automations = self.automations();
        let mut listed = HashSet::new();
        for rule in automations.list().await?.rules {
            let firings = automations.firings(&rule.name).await?;
            listed.extend(firings.into_iter().filter_map(|firing| firing.session));
        }
        Ok(listed)
    }

    /// Removes the run of a firing that is no longer listed, unless a person has made it their own.
    pub(crate) async fn discard_firing(&self, run: &RunId) -> Result<()> {
        let records = self.records(&run.root()).await?;
        if holds_work(&records) || was_taken_up(&records) {
            return Ok(());
        }
        self.delete(run).await
    }
}
