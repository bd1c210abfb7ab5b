//! The list of runs that all requests share, which is read again only when it has changed.

use crate::Server;
use anyhow::Result;
use std::{cmp::Reverse, sync::Arc};
use tokio::sync::MutexGuard;
use troupe::{
    approval::Prompt,
    ids::RunId,
    store::{RunInfo, RunStatus},
};

/// So many of the runs that were used last are asked whether a process still holds them, as one does while its plan waits.
const RECENT_RUNS: usize = 100;

#[derive(Default)]
pub struct RunList {
    /// The store's, when the list was read.
    revision: Option<u64>,
    /// Newest first.
    runs: Arc<Vec<RunInfo>>,
    /// Those that a process holds.
    held: Vec<RunId>,
    /// How often it has been read.
    pub version: u64,
}

/// The one that was used last comes first.
pub fn by_last_use(runs: &[RunInfo]) -> Vec<&RunInfo> {
    let mut sorted: Vec<&RunInfo> = runs.iter().collect();
    sorted.sort_by_key(|run| Reverse(run.used));
    sorted
}

impl Server {
    pub(super) async fn run_list(&self) -> Result<MutexGuard<'_, RunList>> {
        let mut list = self.run_list.lock().await;
        let revision = self.troupe.runs_revision();
        let is_live = |run: &RunId| self.troupe.is_live(run);
        if revision.is_some() && revision == list.revision && list.held.iter().all(is_live) {
            return Ok(list);
        }
        let runs = match &self.only {
            Some(only) => Vec::from_iter(self.troupe.run_info(only).await?),
            None => self.troupe.runs().await?,
        };
        list.held.clear();
        for (place, run) in by_last_use(&runs).into_iter().enumerate() {
            if run.status == RunStatus::Running || place < RECENT_RUNS && is_live(&run.id) {
                list.held.push(run.id.clone());
            }
        }
        list.runs = Arc::new(runs);
        list.revision = revision;
        list.version += 1;
        Ok(list)
    }

    /// The stored runs that this server shows, newest first.
    pub(super) async fn runs(&self) -> Result<Arc<Vec<RunInfo>>> {
        Ok(self.run_list().await?.runs.clone())
    }

    /// The prompts that wait for a person's answer.
    pub(super) async fn prompts(&self) -> Result<Vec<Prompt>> {
        let held = self.run_list().await?.held.clone();
        Ok(self.troupe.prompts(&held).await)
    }
}
