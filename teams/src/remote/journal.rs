//! One job's entries in the store, in an order that everyone agrees on.
//!
//! An entry is created under the next number, which the store gives to one writer only. A writer that loses must
//! read what it has missed before it tries again. That is how a worker that comes back late learns that the job
//! is no longer its own, before it can change anything.

use super::{
    RemoteError,
    entry::{Entry, Position},
    state::State,
    store::{JOURNALS, ProjectStore},
};
use futures_util::future::try_join_all;
use parking_lot::Mutex;
use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};
use tokio::{sync::OwnedMutexGuard, time::Instant};

const MAX_READ_AHEAD: u64 = 32;
const SHORTEST_POLL: Duration = Duration::from_millis(10);
const LONGEST_POLL: Duration = Duration::from_secs(1);

pub(super) struct Journal {
    store: ProjectStore,
    /// `RUN/JOB`.
    pub name: String,
    next: Position,
    pub state: State,
    last_entry: Instant,
    last_read: Instant,
}

impl Journal {
    pub fn new(store: ProjectStore, name: String) -> Self {
        Self {
            store,
            name,
            next: 0,
            state: State::default(),
            last_entry: Instant::now(),
            last_read: Instant::now(),
        }
    }

    fn key(&self, position: Position) -> String {
        format!("{JOURNALS}/{}/{position:08}", self.name)
    }

    fn apply(&mut self, entry: &Entry) {
        self.state.apply(self.next, entry);
        self.next += 1;
        self.last_entry = Instant::now();
    }

    /// When to look for news. The longer it has been quiet, the less often.
    pub fn next_poll(&self) -> Instant {
        let quiet = self.last_read.saturating_duration_since(self.last_entry);
        self.last_read + (quiet / 8).clamp(SHORTEST_POLL, LONGEST_POLL)
    }

    /// The entries that others have added since the last call.
    pub async fn read(&mut self) -> Result<Vec<Entry>, RemoteError> {
        let mut entries = Vec::new();
        loop {
            let ahead = (entries.len() as u64).clamp(1, MAX_READ_AHEAD);
            let keys: Vec<String> = (self.next..self.next + ahead)
                .map(|at| self.key(at))
                .collect();
            let stored = try_join_all(keys.iter().map(|key| self.store.get(key))).await?;
            for (key, bytes) in keys.into_iter().zip(stored) {
                let Some(bytes) = bytes else {
                    self.last_read = Instant::now();
                    return Ok(entries);
                };
                let entry =
                    serde_json::from_slice(&bytes).map_err(|error| bad_entry(key, &error))?;
                self.apply(&entry);
                entries.push(entry);
            }
        }
    }

    /// Says whether it was added. If not, there is news to [`read`](Self::read) first.
    pub async fn try_append(&mut self, entry: &Entry) -> Result<bool, RemoteError> {
        let key = self.key(self.next);
        let bytes = serde_json::to_vec(entry).map_err(|error| bad_entry(key.clone(), &error))?;
        let is_added = self.store.create(&key, &bytes).await?;
        if is_added {
            self.apply(entry);
        }
        Ok(is_added)
    }
}

fn bad_entry(key: String, error: &serde_json::Error) -> RemoteError {
    let cause = error.to_string();
    RemoteError::BadEntry { key, cause }
}

/// Lets one task of this process at a time work on each journal.
#[derive(Default)]
pub(super) struct JournalLocks(Mutex<HashMap<String, Weak<tokio::sync::Mutex<()>>>>);

impl JournalLocks {
    pub async fn lock(&self, journal: &str) -> OwnedMutexGuard<()> {
        self.find(journal).lock_owned().await
    }

    fn find(&self, journal: &str) -> Arc<tokio::sync::Mutex<()>> {
        let mut locks = self.0.lock();
        locks.retain(|_, lock| lock.strong_count() > 0);
        let lock = locks
            .get(journal)
            .and_then(Weak::upgrade)
            .unwrap_or_default();
        locks.insert(journal.into(), Arc::downgrade(&lock));
        lock
    }
}
