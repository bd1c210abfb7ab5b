//! Copies a worker's events into the team's own log, each once.

use crate::{
    TeamError,
    leader::TeamContext,
    remote::{
        RemoteError,
        entry::{Job, Progress},
    },
};
use jiff::Timestamp;
use std::{collections::HashMap, sync::Arc};
use troupe_core::{
    event::{Event, Record},
    ids::{Seq, SessionId},
    model::Usage,
    store::Durability,
};

pub(super) struct Mirror<'a> {
    context: &'a TeamContext,
    job: Arc<Job>,
    /// When each session began. What a forked child has from before that was its parent's.
    began: HashMap<SessionId, Timestamp>,
    /// How many events each session has in the team's log.
    logged: HashMap<SessionId, Seq>,
    /// Of the events that it has copied.
    pub usage: Usage,
}

impl<'a> Mirror<'a> {
    pub fn new(context: &'a TeamContext, job: Arc<Job>) -> Self {
        Self {
            context,
            job,
            began: HashMap::new(),
            logged: HashMap::new(),
            usage: Usage::default(),
        }
    }

    async fn count(&mut self, session: &SessionId) -> Result<Seq, TeamError> {
        if let Some(count) = self.logged.get(session) {
            return Ok(*count);
        }
        let count = self.context.run.log.read(session, 0).await?.len() as Seq;
        self.logged.insert(session.clone(), count);
        Ok(count)
    }

    pub async fn copy(&mut self, progress: Progress) -> Result<(), TeamError> {
        let mut fresh = Vec::new();
        for record in progress.records {
            if !self.job.owns(&record.session) {
                return Err(
                    RemoteError::BadReport("events of a session that is not its own").into(),
                );
            }
            let count = self.count(&record.session).await?;
            if record.seq > count {
                return Err(RemoteError::BadReport("events with a gap before them").into());
            }
            if let Event::SessionStart(_) = record.event {
                self.began.insert(record.session.clone(), record.time);
            }
            if record.seq == count {
                self.logged.insert(record.session.clone(), count + 1);
                if self
                    .began
                    .get(&record.session)
                    .is_none_or(|began| record.time >= *began)
                {
                    self.usage += record.event.usage();
                }
                fresh.push(record);
            }
        }
        // What an earlier process has copied was counted when the budget was read back.
        if fresh.is_empty() {
            return Ok(());
        }
        for usage in progress.charged {
            self.context.meter.add(usage);
        }
        Ok(self.context.run.append(fresh, Durability::Written).await?)
    }

    /// Whether the team's log has events of the task that a journal with these counts lacks.
    pub async fn is_ahead_of(
        &mut self,
        journaled: &HashMap<SessionId, Seq>,
    ) -> Result<bool, TeamError> {
        let Some(session) = self.job.assignment().map(|task| task.session.clone()) else {
            return Ok(false);
        };
        Ok(self.count(&session).await? > journaled.get(&session).copied().unwrap_or(0))
    }

    /// All the events of the task's sessions.
    pub async fn records(&self) -> Result<Vec<Arc<Record>>, TeamError> {
        let store = self.context.runtime.store()?;
        let mut records = store.read_run(&self.job.run).await?.whole()?;
        records.retain(|record| self.job.owns(&record.session));
        Ok(records.into_iter().map(Arc::new).collect())
    }
}
