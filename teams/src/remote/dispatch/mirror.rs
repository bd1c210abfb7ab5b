//! Copies a worker's events into the team's own log, each once.

use crate::{
    TeamError,
    leader::TeamContext,
    remote::{RemoteError, entry::Progress},
};
use std::{collections::HashMap, sync::Arc};
use troupe_core::{
    event::Record,
    ids::{Seq, SessionId},
    model::Usage,
    store::Durability,
};

pub(super) struct Mirror<'a> {
    context: &'a TeamContext,
    /// The task's. A check has none, and logs nothing.
    session: Option<SessionId>,
    /// How many events each session has in the team's log.
    logged: HashMap<SessionId, Seq>,
    /// Of the events that it has copied.
    pub usage: Usage,
}

impl<'a> Mirror<'a> {
    pub fn new(context: &'a TeamContext, session: Option<SessionId>) -> Self {
        Self {
            context,
            session,
            logged: HashMap::new(),
            usage: Usage::default(),
        }
    }

    /// Whether it is the task's own session, or one that descends from that.
    pub fn owns(&self, session: &SessionId) -> bool {
        let is_below = |rest: &str| {
            let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
            rest.is_empty() || rest.starts_with('-') && rest.chars().all(is_plain)
        };
        let own = self.session.as_ref();
        own.and_then(|own| session.as_str().strip_prefix(own.as_str()))
            .is_some_and(is_below)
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
            if !self.owns(&record.session) {
                return Err(
                    RemoteError::BadReport("events of a session that is not its own").into(),
                );
            }
            let count = self.count(&record.session).await?;
            if record.seq > count {
                return Err(RemoteError::BadReport("events with a gap before them").into());
            }
            if record.seq == count {
                self.logged.insert(record.session.clone(), count + 1);
                self.usage += record.event.usage();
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

    /// All the events of the task's sessions, if a journal with these counts lacks some.
    pub async fn missing_from(
        &mut self,
        journaled: &HashMap<SessionId, Seq>,
    ) -> Result<Option<Vec<Arc<Record>>>, TeamError> {
        let Some(session) = self.session.clone() else {
            return Ok(None);
        };
        if self.count(&session).await? <= journaled.get(&session).copied().unwrap_or(0) {
            return Ok(None);
        }
        let store = self.context.runtime.store()?;
        let mut records = store.read_run(&session.run()).await?.whole()?;
        records.retain(|record| self.owns(&record.session));
        Ok(Some(records.into_iter().map(Arc::new).collect()))
    }
}
