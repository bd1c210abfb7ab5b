//! A session's private network, started before its sandbox exists, since it needs none of the session's folders.

use crate::{Backend, Backends, bubblewrap, helper::own_program, runner::Runner};
use parking_lot::Mutex;
use std::sync::Arc;
use tokio::task::JoinHandle;

type Starting = JoinHandle<Option<Arc<Runner>>>;

/// One sandbox takes it, so no two share a network. By default it is empty, and the sandbox starts its own.
#[derive(Clone, Default)]
pub struct EarlyLoopback(Arc<Mutex<Option<Starting>>>);

impl EarlyLoopback {
    pub fn start(backends: Backends) -> Self {
        let starting = tokio::spawn(async move {
            let Backend::Bubblewrap {
                program,
                nests: true,
            } = backends.choose().await.ok()?
            else {
                return None;
            };
            Runner::start(
                bubblewrap::holder(&program, None, own_program().ok()?),
                None,
            )
            .await
            .ok()
        });
        Self(Arc::new(Some(starting).into()))
    }

    pub(crate) async fn take(&self) -> Option<Arc<Runner>> {
        let starting = self.0.lock().take()?;
        starting.await.ok()?
    }
}
