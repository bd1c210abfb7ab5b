//! Keeps a supervised actor going for each rule in the store.

use super::{
    actor::{Automation, TICK},
    error::AutomationError,
    firing::{FiringRunner, Launcher},
    history::Firing,
    store::{AutomationStore, Trigger},
};
use crate::runtime::Runtime;
use std::{collections::HashMap, sync::Arc, time::Duration};
use tokio::task::JoinHandle;
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use troupe_task::{OrTrace, blocking};

/// How long a rule rests after its actor has crashed too often.
const REST: Duration = Duration::from_secs(60);

/// Fires automations: on their schedules, or when asked.
pub struct Scheduler(FiringRunner);

impl Scheduler {
    /// `shutdown` winds firings down, and leaves them to be resumed.
    pub fn new(
        store: AutomationStore,
        launcher: Arc<dyn Launcher>,
        shutdown: CancellationToken,
    ) -> Self {
        Self(FiringRunner {
            store,
            launcher,
            shutdown,
            running: TaskTracker::new(),
        })
    }

    /// Fires each rule when it is due. Returns after the shutdown, once the firings have wound down.
    pub async fn serve(&self, runtime: &Runtime) {
        let runner = &self.0;
        let mut actors: HashMap<String, JoinHandle<()>> = HashMap::new();
        let mut reported = Vec::new();
        while !runner.shutdown.is_cancelled() {
            let store = runner.store.clone();
            let listed = blocking(move || store.list()).await;
            let (rules, faults) = listed.or_trace("listing automations").unwrap_or_default();
            for fault in faults.iter().filter(|fault| !reported.contains(*fault)) {
                runner.launcher.warn(fault);
            }
            reported = faults;
            actors.retain(|_, actor| !actor.is_finished());
            for rule in rules {
                actors.entry(rule.name).or_insert_with_key(|name| {
                    tokio::spawn(supervise(runtime.clone(), runner.clone(), name.clone()))
                });
            }
            let pause = tokio::time::sleep(TICK);
            runner.shutdown.run_until_cancelled(pause).await;
        }
        runner.running.close();
        runner.running.wait().await;
    }

    /// Fires a rule now, whatever its schedule, and gives the firing with its answer or its fault.
    /// `None` when its last firing is still running.
    pub async fn fire_now(&self, name: &str) -> Result<Option<(Firing, String)>, AutomationError> {
        match self.0.clone().claim(name.into(), Trigger::ByHand).await? {
            Some(claim) => Ok(Some(self.0.fire(claim).await?)),
            None => Ok(None),
        }
    }
}

async fn supervise(runtime: Runtime, runner: FiringRunner, name: String) {
    let build = {
        let runner = runner.clone();
        let name = name.clone();
        move |_| {
            std::future::ready(Some(Automation {
                name: name.clone(),
                runner: runner.clone(),
            }))
        }
    };
    if let Err(error) = runtime.supervise("automation", &name, build).await {
        let fault = format!("`{name}` does not fire for a minute: {error}");
        runner.launcher.warn(&fault);
        let rest = tokio::time::sleep(REST);
        runner.shutdown.run_until_cancelled(rest).await;
    }
}
