//! Reads a session's log as it grows, whichever process drives it.

use crate::{error::Result, troupe::Troupe};
use std::time::Duration;
use troupe_core::{
    ids::{Seq, SessionId},
    store::Reading,
};

/// How long one read waits for a live run's next event.
const PATIENCE: Duration = Duration::from_secs(5);
/// Between reads of a live run whose store answers at once.
const LIVE_POLL: Duration = Duration::from_millis(50);
/// Between looks at a run that nobody drives.
const IDLE_POLL: Duration = Duration::from_millis(150);

/// Follows one session's log, through any number of drivers.
pub struct LogFollower {
    troupe: Troupe,
    session: SessionId,
    /// Whether the run was live at the last read.
    was_live: bool,
    /// The store's revision of the run at the last read.
    revision: Option<u64>,
}

impl Troupe {
    pub fn follow(&self, session: &SessionId) -> LogFollower {
        LogFollower {
            troupe: self.clone(),
            session: session.clone(),
            was_live: true,
            revision: None,
        }
    }
}

impl LogFollower {
    /// The events from `from` on. While a process drives the run, it waits for at least one.
    pub async fn read(&mut self, from: Seq) -> Result<Reading> {
        let store = self.troupe.store()?;
        let run = self.session.run();
        loop {
            let is_live = self.troupe.is_live(&run);
            let revision = store.revision(&run);
            let patience = if is_live { PATIENCE } else { Duration::ZERO };
            let reading = store.read(&self.session, from, patience).await?;
            self.was_live = is_live;
            self.revision = revision;
            if !is_live || !reading.records.is_empty() || reading.fault.is_some() {
                return Ok(reading);
            }
            tokio::time::sleep(LIVE_POLL).await;
        }
    }

    /// Whether the last read reached the end of a run that nobody drives.
    pub fn is_at_end(&self) -> bool {
        !self.was_live
    }

    /// Returns when there may be more to read: at once unless the last read was at the end, and else when
    /// a process has taken the run up.
    pub async fn changed(&self) -> Result<()> {
        let store = self.troupe.store()?;
        let run = self.session.run();
        while self.is_at_end()
            && !self.troupe.is_live(&run)
            && store.revision(&run) == self.revision
        {
            tokio::time::sleep(IDLE_POLL).await;
            // A store without revisions can only be read again.
            if self.revision.is_none() {
                break;
            }
        }
        Ok(())
    }
}
