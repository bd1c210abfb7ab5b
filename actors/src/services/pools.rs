//! The process-wide caps on commands and on requests to each provider. Both serve in order of arrival.

use parking_lot::Mutex;
use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::Instant,
};
use troupe_core::control::PoolStatus;

/// A number of slots, given out in order of arrival.
pub struct Pool {
    limit: usize,
    slots: Arc<Semaphore>,
    waiting: AtomicUsize,
    /// After a rate limit nobody goes before this, so a whole team slows down together.
    paused_until: Mutex<Instant>,
}

impl Pool {
    fn new(limit: usize) -> Arc<Self> {
        let limit = limit.min(100_000);
        Arc::new(Self {
            limit,
            slots: Arc::new(Semaphore::new(limit)),
            waiting: 0.into(),
            paused_until: Instant::now().into(),
        })
    }

    /// Waits for a slot, and for any pause to end. The slot is held until it is dropped.
    pub async fn enter(&self) -> Option<OwnedSemaphorePermit> {
        struct Waiting<'a>(&'a AtomicUsize);
        impl Drop for Waiting<'_> {
            fn drop(&mut self) {
                self.0.fetch_sub(1, Ordering::Relaxed);
            }
        }
        self.waiting.fetch_add(1, Ordering::Relaxed);
        let _waiting = Waiting(&self.waiting);
        let slot = self.slots.clone().acquire_owned().await.ok();
        while let Some(until) = self.pause() {
            tokio::time::sleep_until(until).await;
        }
        slot
    }

    fn pause(&self) -> Option<Instant> {
        Some(*self.paused_until.lock()).filter(|until| *until > Instant::now())
    }

    pub fn pause_for(&self, wait: Duration) {
        let mut until = self.paused_until.lock();
        *until = (*until).max(Instant::now() + wait);
    }

    fn status(&self, name: String) -> PoolStatus {
        PoolStatus {
            name,
            limit: self.limit,
            busy: self.limit - self.slots.available_permits(),
            waiting: self.waiting.load(Ordering::Relaxed),
        }
    }
}

/// The pool of commands, and a pool of requests for each provider.
pub struct Pools {
    pub commands: Arc<Pool>,
    request_limit: usize,
    requests: Mutex<BTreeMap<String, Arc<Pool>>>,
}

impl Pools {
    pub fn new(limits: troupe_config::Pools) -> Self {
        Self {
            commands: Pool::new(limits.commands.get()),
            request_limit: limits.requests.get(),
            requests: Mutex::default(),
        }
    }

    pub fn requests(&self, provider: &str) -> Arc<Pool> {
        self.requests
            .lock()
            .entry(provider.into())
            .or_insert_with(|| Pool::new(self.request_limit))
            .clone()
    }

    pub fn status(&self) -> Vec<PoolStatus> {
        let requests = self.requests.lock();
        let requests = requests
            .iter()
            .map(|(provider, pool)| pool.status(format!("requests:{provider}")));
        [self.commands.status("commands".into())]
            .into_iter()
            .chain(requests)
            .collect()
    }
}
