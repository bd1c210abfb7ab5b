//! Reads stored runs, through whichever store is registered.

use crate::{
    error::{Error, Result},
    troupe::Troupe,
};
use std::time::Duration;
use troupe_actors::runs_of_project;
use troupe_core::{
    event::{Event, Record, RunKind},
    ids::{RunId, SessionId},
    model::Request,
    session::replay,
    store::{Reading, RunInfo, RunStatus, SearchHit, StoreError},
};
use troupe_task::blocking;

impl Troupe {
    /// Every run, newest first.
    pub async fn runs(&self) -> Result<Vec<RunInfo>> {
        let mut runs = self.store()?.list().await?;
        for run in &mut runs {
            run.status = self.present_status(run).await?;
        }
        Ok(runs)
    }

    /// A number that changes when the list of runs does, but for the death of a run's process. Not every store has one.
    pub fn runs_revision(&self) -> Option<u64> {
        self.store().ok()?.list_revision()
    }

    /// Every run. Those of the `newest` whose logs show damage have their fault.
    pub async fn checked_runs(&self, newest: usize) -> Result<Vec<RunInfo>> {
        let mut runs = self.runs().await?;
        let ids: Vec<RunId> = runs.iter().take(newest).map(|run| run.id.clone()).collect();
        let faults = self.store()?.find_damage(&ids).await?;
        for (run, fault) in runs.iter_mut().zip(faults) {
            if let Some(fault) = fault {
                run.fault = Some(fault.to_string());
            }
        }
        Ok(runs)
    }

    /// One run as it is listed, if it exists.
    pub async fn run_info(&self, id: &RunId) -> Result<Option<RunInfo>> {
        let Some(mut run) = self.store()?.info(id).await? else {
            return Ok(None);
        };
        run.status = self.present_status(&run).await?;
        Ok(Some(run))
    }

    /// Whether this is the root of a team's run.
    pub async fn is_team(&self, session: &SessionId) -> Result<bool> {
        let info = self.store()?.info(&session.run()).await?;
        Ok(session.is_root() && info.is_some_and(|info| info.kind == RunKind::Team))
    }

    /// A run whose log says that it is running, and that nobody drives, was interrupted.
    async fn present_status(&self, run: &RunInfo) -> Result<RunStatus> {
        if run.status != RunStatus::Running || self.is_live(&run.id) {
            return Ok(run.status);
        }
        // It may have ended since it was read.
        match self.store()?.info(&run.id).await? {
            Some(now) if now.status != RunStatus::Running => Ok(now.status),
            _ => Ok(RunStatus::Interrupted),
        }
    }

    /// The newest run of the project that this process is in. `None` if there is no run at all.
    async fn last_run(&self) -> Result<Option<RunId>> {
        let runs = self.store()?.list().await?;
        let Some(RunInfo { id, cwd, .. }) = runs.first().cloned() else {
            return Ok(None);
        };
        let here = crate::current_dir()?;
        let find = move || runs_of_project(&here, runs).next();
        match blocking(find).await? {
            Some(run) => Ok(Some(run.id)),
            None => Err(Error::NoRunHere { id, cwd }),
        }
    }

    /// The session that a person means by an id, a unique start of one, or `last`: the newest in the repository that
    /// this process is in, or else in its folder.
    pub async fn resolve(&self, typed: &str) -> Result<SessionId> {
        let typed = typed.trim();
        let (run, child) = match typed.split_once('-') {
            Some((run, child)) => (run, Some(child)),
            None => (typed, None),
        };
        let store = self.store()?;
        let found = match run.to_lowercase().as_str() {
            "" => Vec::new(),
            "last" => Vec::from_iter(self.last_run().await?),
            prefix => store.ids(prefix).await?,
        };
        match (&found[..], child) {
            ([], _) => Err(StoreError::NotFound(typed.into()).into()),
            ([run], None) => Ok(run.root()),
            ([run], Some(child)) => Ok(run.root().child(child)),
            _ => Err(StoreError::Ambiguous(typed.into()).into()),
        }
    }

    /// The same, for what only a whole run can do.
    pub async fn resolve_run(&self, typed: &str) -> Result<RunId> {
        let session = self.resolve(typed).await?;
        if !session.is_root() {
            return Err(Error::NotARoot(session));
        }
        Ok(session.run())
    }

    /// A session's events, whole.
    pub async fn records(&self, session: &SessionId) -> Result<Vec<Record>> {
        Ok(self.read(session).await?.whole()?)
    }

    /// As many of a session's events as can be read, and the damage that stopped the reading.
    pub async fn read(&self, session: &SessionId) -> Result<Reading> {
        let reading = self.store()?.read(session, 0, Duration::ZERO).await?;
        if reading.records.is_empty() && reading.fault.is_none() {
            return Err(StoreError::NotFound(session.to_string()).into());
        }
        Ok(reading)
    }

    /// A child's events, or a root's with those of every session in its run, a session at a time.
    pub async fn export(&self, session: &SessionId) -> Result<Reading> {
        if !session.is_root() {
            return self.read(session).await;
        }
        Ok(self.store()?.read_run(&session.run()).await?)
    }

    /// A session's request of this number, from 1, exactly as it was made.
    pub async fn replay(&self, session: &SessionId, number: u32) -> Result<Request> {
        let reading = self.read(session).await?;
        if let Some(request) = replay(&reading.records, number) {
            return Ok(request);
        }
        let records = reading.whole()?;
        let events = records.iter().map(|record| &record.event);
        let requests = events.filter(|event| matches!(event, Event::Request(_)));
        let made = requests.count();
        Err(Error::NoSuchRequest { number, made })
    }

    /// The first event that holds every word of `query`, in each of the first `most` of these runs that have one.
    pub async fn search_runs(
        &self,
        query: &str,
        mut runs: &[RunId],
        most: usize,
    ) -> Result<Vec<SearchHit>> {
        const HITS_AT_ONCE: usize = 1000;
        let store = self.store()?;
        let mut found = Vec::new();
        while found.len() < most && !runs.is_empty() {
            let mut hits = store.search(query, HITS_AT_ONCE, runs).await?;
            let last = hits.get(HITS_AT_ONCE - 1).map(|hit| hit.session.run());
            let searched = last.and_then(|last| runs.iter().position(|run| *run == last));
            runs = searched.map_or(&[], |place| &runs[place + 1..]);
            hits.dedup_by_key(|hit| hit.session.run());
            found.extend(hits);
        }
        found.truncate(most);
        Ok(found)
    }

    /// The events that hold every word of `query`, newest run first.
    pub async fn search(&self, query: &str, limit: usize) -> Result<Vec<SearchHit>> {
        let store = self.store()?;
        let runs: Vec<RunId> = store.list().await?.into_iter().map(|run| run.id).collect();
        Ok(store.search(query, limit, &runs).await?)
    }
}
