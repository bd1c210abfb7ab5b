//! A session's private network, started before its sandbox exists, since it needs none of the session's folders.

use crate::{Backend, Backends, bubblewrap, helper_program::helper_program, runner::Runner};
use parking_lot::Mutex;
use std::sync::Arc;
use tokio::task::JoinHandle;
use troupe_task::OrTrace;

type Starting = JoinHandle<Option<Arc<Runner>>>;

/// A private network that is being started.
///
/// One sandbox takes it, so no two share a network. By default it is empty, and the sandbox starts its own.
#[derive(Clone, Default)]
pub struct EarlyLoopback(Arc<Mutex<Option<Starting>>>);

impl EarlyLoopback {
    /// Begins to start the network in the background, where the backend can share one.
    pub fn start(backends: Backends) -> Self {
        let starting = tokio::spawn(start_holder(backends));
        Self(Arc::new(Mutex::new(Some(starting))))
    }

    pub(crate) async fn take(&self) -> Option<Arc<Runner>> {
        let starting = self.0.lock().take()?;
        starting.await.or_trace("waiting for a private network")?
    }
}

async fn start_holder(backends: Backends) -> Option<Arc<Runner>> {
    let backend = backends.choose().await.or_trace("choosing a sandbox")?;
    let Backend::Bubblewrap {
        program,
        nests: true,
    } = backend
    else {
        return None;
    };
    let helper = helper_program()
        .await
        .or_trace("finding the sandbox helper")?;
    let argv = bubblewrap::holder(&program, helper);
    Runner::start(argv, &[], None)
        .await
        .or_trace("starting a private network")
}
