//! The worker's side: it takes jobs from the queue, and does each with the code of a local worker.

mod job;
mod link;
mod projects;
mod scratch;
mod writer;

use super::{
    RemoteError, connection,
    entry::{Claim, Entry, Ticket, VERSION, is_plain},
    journal::{Journal, JournalLocks},
    store::{Patience, ProjectStore, Tell},
};
use crate::TeamError;
use projects::Projects;
use std::{sync::Arc, time::Duration};
use tokio::sync::Semaphore;
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use troupe_actors::{Runtime, ids::random_id};
use troupe_cluster::{Cluster, Ending, Taken};
use troupe_config::Config;
use troupe_core::event::Choices;
use troupe_task::{OrTrace, blocking};

/// So that one late heartbeat does not lose a job.
const HEARTBEATS_PER_TIMEOUT: u32 = 4;
const SHORTEST_HEARTBEAT: Duration = Duration::from_millis(100);
/// For Temporal to hear that the jobs are free, which spares them its timeout.
const LAST_WORD: Duration = Duration::from_millis(300);

/// What a worker tells whoever runs it.
#[derive(Clone, Debug)]
pub enum WorkerEvent {
    Ready {
        name: String,
        queue: String,
        slots: usize,
    },
    /// A job is named by its run, and its session or check.
    Took {
        job: String,
    },
    Finished {
        job: String,
    },
    /// It is for another worker, or the coordinator, to go on with.
    Left {
        job: String,
        cause: String,
    },
    Trouble(String),
}

struct Service {
    runtime: Runtime,
    config: Config,
    /// From the command line.
    choices: Choices,
    name: String,
    cluster: Cluster,
    patience: Patience,
    projects: Projects,
    journals: JournalLocks,
    /// Checks that share this machine's ports run one at a time.
    open_checks: Semaphore,
    tell: Box<dyn Fn(WorkerEvent) + Send + Sync>,
}

/// Takes jobs until `stop` fires. Those that are under way then go to other workers.
pub async fn serve(
    runtime: Runtime,
    config: Config,
    choices: Choices,
    stop: CancellationToken,
    tell: impl Fn(WorkerEvent) + Send + Sync + 'static,
) -> Result<(), TeamError> {
    let (cluster, _) = connection::connect(&config).await?;
    let cores = || std::thread::available_parallelism().map_or(1, usize::from);
    let workers = &config.settings.workers;
    let slots = workers.slots.map_or_else(cores, usize::from);
    let queue = workers.queue.clone();
    let dirs = config.dirs.clone();
    let service = Arc::new(Service {
        projects: blocking(move || Projects::open(&dirs)).await??,
        name: connection::own_name(&config),
        runtime,
        config,
        choices,
        cluster,
        patience: Patience::default(),
        journals: JournalLocks::default(),
        open_checks: Semaphore::new(1),
        tell: Box::new(tell),
    });
    service.cluster.serve(slots).await?;
    let name = service.name.clone();
    (service.tell)(WorkerEvent::Ready { name, queue, slots });
    let jobs = TaskTracker::new();
    let stop = stop.child_token();
    let ended = loop {
        match stop.run_until_cancelled(service.cluster.take()).await {
            Some(Ok(taken)) => drop(jobs.spawn(service.clone().see_through(taken, stop.clone()))),
            Some(Err(fault)) => break Err(fault.into()),
            None => break Ok(()),
        }
    };
    stop.cancel();
    let had_jobs = !jobs.is_empty();
    service
        .cluster
        .stop_serving()
        .await
        .or_trace("leaving the queue");
    jobs.close();
    jobs.wait().await;
    if had_jobs {
        tokio::time::sleep(LAST_WORD).await;
    }
    blocking(move || service.projects.remove_all()).await?;
    ended
}

impl Service {
    async fn wait_for_store(&self) {
        if self.patience.outage().is_zero() {
            return;
        }
        let key = connection::trial_key();
        let silent: Tell = Arc::new(drop);
        let write = || self.cluster.put(&key, b"");
        let written = self.patience.until_answered(&silent, write).await;
        written.or_trace("trying the store");
        self.cluster.remove(&key).await.or_trace("removing a trial");
    }

    /// Does a job, and keeps Temporal informed.
    async fn see_through(self: Arc<Self>, taken: Taken, stop: CancellationToken) {
        // It fires when the job is no longer this worker's to do.
        let abandon = stop.child_token();
        let heartbeats = async {
            let pause = SHORTEST_HEARTBEAT.max(taken.heartbeat_timeout / HEARTBEATS_PER_TIMEOUT);
            loop {
                tokio::time::sleep(pause).await;
                let is_cut_off = self.patience.outage() > taken.heartbeat_timeout;
                if is_cut_off || !self.cluster.heartbeat(&taken).await.unwrap_or(false) {
                    abandon.cancel();
                }
            }
        };
        // On a task of its own, so that a panic ends only this attempt.
        let handled = tokio::spawn(self.clone().handle(taken.clone(), abandon.clone()));
        let ending = tokio::select! {
            ending = handled => ending.unwrap_or_else(|error| Ending::Dropped(error.to_string())),
            never = heartbeats => never,
        };
        // While the store is away the slot stays taken, or it would go to a job that fares no better.
        // Temporal hands this one on when it misses the heartbeats.
        stop.run_until_cancelled(self.wait_for_store()).await;
        let finished = self.cluster.finish(&taken, ending).await;
        finished.or_trace("finishing an activity");
    }

    async fn handle(self: Arc<Self>, taken: Taken, abandon: CancellationToken) -> Ending {
        let name = &self.name;
        let ticket = match self.read_ticket(&taken.input) {
            Ok(ticket) => ticket,
            Err(refusal) => {
                (self.tell)(WorkerEvent::Trouble(format!(
                    "A job was refused: {refusal}"
                )));
                return Ending::Refused(refusal);
            }
        };
        let job = ticket.journal.clone();
        let error = match self.claim_and_do(ticket, taken.attempt, &abandon).await {
            Ok(()) => {
                (self.tell)(WorkerEvent::Finished { job });
                return Ending::Done;
            }
            Err(error) => error,
        };
        let cause = match error {
            TeamError::Interrupted => "it was stopped".into(),
            ref other => other.to_string(),
        };
        let told = format!("worker `{name}`: {cause}");
        (self.tell)(WorkerEvent::Left { job, cause });
        match error {
            // Temporal has counted it already, or the coordinator has no more use for it.
            TeamError::Remote(RemoteError::Superseded) => Ending::Done,
            TeamError::Interrupted => Ending::Dropped(told),
            _ => Ending::Refused(told),
        }
    }

    fn read_ticket(&self, input: &str) -> Result<Ticket, String> {
        let name = &self.name;
        let fields: serde_json::Value = serde_json::from_str(input).unwrap_or_default();
        let version = fields["version"]
            .as_str()
            .unwrap_or("of an unknown version");
        if version != VERSION {
            return Err(format!(
                "worker `{name}` runs troupe {VERSION}, and the coordinator troupe {version}; install the same version on both"
            ));
        }
        let ticket = serde_json::from_value::<Ticket>(fields).ok();
        ticket
            .filter(|ticket| {
                ticket
                    .project
                    .split('/')
                    .chain(ticket.journal.split('/'))
                    .all(is_plain)
            })
            .ok_or_else(|| format!("worker `{name}` cannot read the job's ticket"))
    }

    async fn claim_and_do(
        self: &Arc<Self>,
        ticket: Ticket,
        attempt: u32,
        abandon: &CancellationToken,
    ) -> Result<(), TeamError> {
        let service = self.clone();
        let store = ProjectStore {
            cluster: self.cluster.clone(),
            project: ticket.project,
            patience: self.patience.clone(),
            tell: Arc::new(move |news| (service.tell)(WorkerEvent::Trouble(news))),
        };
        let mut journal = Journal::new(store.clone(), ticket.journal);
        let claim = Claim {
            assigned: ticket.assigned,
            attempt,
            worker: self.name.clone(),
            nonce: random_id(),
        };
        let claimed = abandon.run_until_cancelled(take_claim(&mut journal, &claim));
        let earlier = claimed.await.ok_or(TeamError::Interrupted)??;
        (self.tell)(WorkerEvent::Took {
            job: journal.name.clone(),
        });
        // This process may still be winding down the attempt that the claim has just ended.
        let _alone = self.journals.lock(&journal.name).await;
        job::run(self, store, journal, claim, earlier, abandon).await
    }
}

/// Makes the job this worker's, and gives the entries that came before.
async fn take_claim(journal: &mut Journal, claim: &Claim) -> Result<Vec<Entry>, RemoteError> {
    let mut earlier = Vec::new();
    loop {
        earlier.extend(journal.read().await?);
        if earlier.len() as u64 <= claim.assigned {
            return Err(RemoteError::Refused(
                "the job is not in its store; give it the same `workers.store` as the coordinator"
                    .into(),
            ));
        }
        if !journal.state.admits(claim) {
            return Err(RemoteError::Superseded);
        }
        if journal.try_append(&Entry::Claimed(claim.clone())).await? {
            return Ok(earlier);
        }
    }
}
