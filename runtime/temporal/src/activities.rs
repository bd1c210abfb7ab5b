//! The one kind of activity, which hands each attempt to troupe and waits for its word.

use parking_lot::Mutex;
use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};
use temporalio_common::error::ApplicationFailure;
use temporalio_macros::activities;
use temporalio_sdk::activities::{ActivityContext, ActivityError};
use tokio::sync::{mpsc, oneshot};
use troupe_cluster::protocol::{Ending, Taken};

/// The attempts that this process has taken and troupe has not finished.
pub struct Attempts {
    next_number: AtomicU64,
    running: Mutex<HashMap<u64, (ActivityContext, oneshot::Sender<Ending>)>>,
    taken: mpsc::UnboundedSender<Result<Taken, String>>,
    untold: tokio::sync::Mutex<mpsc::UnboundedReceiver<Result<Taken, String>>>,
}

impl Default for Attempts {
    fn default() -> Self {
        let (taken, untold) = mpsc::unbounded_channel();
        Self {
            next_number: AtomicU64::default(),
            running: Mutex::default(),
            taken,
            untold: untold.into(),
        }
    }
}

impl Attempts {
    /// The next one, or why there will be no more.
    pub async fn take(&self) -> Result<Taken, String> {
        let next = self.untold.lock().await.recv().await;
        next.unwrap_or_else(|| Err(String::new()))
    }

    pub fn stop(&self, cause: String) {
        self.taken.send(Err(cause)).ok();
    }

    /// Says whether the attempt is still wanted.
    pub async fn heartbeat(&self, number: u64) -> bool {
        let context = self.running.lock().get(&number).map(|own| own.0.clone());
        let Some(context) = context else {
            return false;
        };
        context.record_heartbeat(()).await.is_ok() && !context.is_cancelled()
    }

    pub fn finish(&self, number: u64, ending: Ending) {
        if let Some((_, finish)) = self.running.lock().remove(&number) {
            finish.send(ending).ok();
        }
    }

    async fn hand_over(&self, context: ActivityContext, input: String) -> Ending {
        let taken = Taken {
            number: self.next_number.fetch_add(1, Ordering::Relaxed),
            input,
            attempt: context.info().attempt,
            heartbeat_timeout: context.info().heartbeat_timeout.unwrap_or_default(),
        };
        let (finish, finished) = oneshot::channel();
        self.running.lock().insert(taken.number, (context, finish));
        self.taken.send(Ok(taken)).ok();
        finished.await.unwrap_or(Ending::Dropped(String::new()))
    }
}

pub struct Jobs(pub Arc<Attempts>);

#[activities]
impl Jobs {
    /// A refusal is a result, so that it reaches the coordinator in the worker's own words.
    #[activity(name = "troupe-job")]
    pub async fn job(
        self: Arc<Self>,
        context: ActivityContext,
        input: String,
    ) -> Result<Option<String>, ActivityError> {
        match self.0.hand_over(context, input).await {
            Ending::Done => Ok(None),
            Ending::Refused(cause) => Ok(Some(cause)),
            Ending::Dropped(cause) => Err(ApplicationFailure::new(cause).into()),
        }
    }
}
