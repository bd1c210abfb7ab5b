//! One project's part of the object store. A call waits for as long as the store cannot be reached.

use super::{RemoteError, connection::TOP};
use parking_lot::Mutex;
use std::{
    sync::Arc,
    time::{Duration, Instant},
};
use troupe_cluster::{Cluster, Fault};
use troupe_core::event::Digest;

const FIRST_WAIT: Duration = Duration::from_millis(100);
const LONGEST_WAIT: Duration = Duration::from_secs(3);

/// The listing that was sent last. All that it names is in the store.
pub(super) const LATEST: &str = "latest";
pub(super) const OBJECTS: &str = "objects";
pub(super) const JOURNALS: &str = "journals";

pub(super) type Tell = Arc<dyn Fn(String) + Send + Sync>;

/// Tries a call to one server until that answers, and tells the person once of each outage.
#[derive(Clone, Default)]
pub(super) struct Patience {
    down_since: Arc<Mutex<Option<Instant>>>,
}

impl Patience {
    /// How long the server has not answered.
    pub fn outage(&self) -> Duration {
        self.down_since
            .lock()
            .map_or(Duration::ZERO, |since| since.elapsed())
    }

    pub async fn until_answered<T, F: Future<Output = Result<T, Fault>>>(
        &self,
        tell: &Tell,
        call: impl Fn() -> F,
    ) -> Result<T, RemoteError> {
        let mut wait = FIRST_WAIT;
        loop {
            match call().await {
                Err(Fault::Unreachable(cause)) => {
                    let mut since = self.down_since.lock();
                    if since.is_none() {
                        *since = Some(Instant::now());
                        tell(format!("Waiting, and trying again: {cause}"));
                    }
                }
                answered => {
                    *self.down_since.lock() = None;
                    return Ok(answered?);
                }
            }
            tokio::time::sleep(wait).await;
            wait = LONGEST_WAIT.min(2 * wait);
        }
    }
}

#[derive(Clone)]
pub(super) struct ProjectStore {
    pub cluster: Cluster,
    /// `COORDINATOR/PROJECT`.
    pub project: String,
    pub patience: Patience,
    pub tell: Tell,
}

pub(super) fn object_key(digest: Digest) -> String {
    let hex = digest.to_string();
    format!("{OBJECTS}/{}/{}", &hex[..2], &hex[2..])
}

impl ProjectStore {
    fn whole(&self, key: &str) -> String {
        format!("{TOP}/{}/{key}", self.project)
    }

    pub async fn get(&self, key: &str) -> Result<Option<Vec<u8>>, RemoteError> {
        let key = self.whole(key);
        let get = || self.cluster.get(&key);
        self.patience.until_answered(&self.tell, get).await
    }

    pub async fn put(&self, key: &str, bytes: &[u8]) -> Result<(), RemoteError> {
        let key = self.whole(key);
        let put = || self.cluster.put(&key, bytes);
        self.patience.until_answered(&self.tell, put).await
    }

    /// Puts only if the key is free, and says whether it holds these bytes now.
    pub async fn create(&self, key: &str, bytes: &[u8]) -> Result<bool, RemoteError> {
        let whole = self.whole(key);
        let create = || self.cluster.create(&whole, bytes);
        if self.patience.until_answered(&self.tell, create).await? {
            return Ok(true);
        }
        // An earlier try may have worked, and its answer been lost.
        Ok(self.get(key).await?.is_some_and(|stored| stored == bytes))
    }

    pub async fn remove(&self, key: &str) -> Result<(), RemoteError> {
        let key = self.whole(key);
        let remove = || self.cluster.remove(&key);
        self.patience.until_answered(&self.tell, remove).await
    }
}
