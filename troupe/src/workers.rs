//! This machine as a worker for other machines' teams, and its own teams' part of the shared store.

pub use troupe_teams::WorkerEvent;

use crate::{error::Result, project::Project};
use tokio_util::sync::CancellationToken;
use troupe_core::{ids::RunId, store::StoreError};
use troupe_teams::Board;

impl Project {
    /// Takes tasks and checks from the queue in `[workers]` until `stop` fires, with these settings and keys.
    /// The jobs that are under way then go to other workers.
    pub async fn work(
        &self,
        stop: CancellationToken,
        tell: impl Fn(WorkerEvent) + Send + Sync + 'static,
    ) -> Result<()> {
        self.check().await?;
        let runtime = self.troupe.runtime().clone();
        let config = (*self.config).clone();
        let choices = self.options.choices.clone();
        Ok(troupe_teams::serve(runtime, config, choices, stop, tell).await?)
    }

    /// Removes from `workers.store` what only this machine's finished or deleted teams used. Gives how many
    /// teams those were, or `None` if there is no such store.
    pub async fn prune_shared_store(&self, is_dry_run: bool) -> Result<Option<usize>> {
        let troupe = &self.troupe;
        let is_needed = |run: RunId| async move {
            match troupe.records(&run.root()).await {
                Ok(records) => {
                    troupe.is_live(&run)
                        || !records.is_empty() && !Board::of(&records).is_finished()
                }
                Err(crate::Error::Store(StoreError::NotFound(_))) => false,
                Err(_) => true,
            }
        };
        Ok(troupe_teams::prune_store(&self.config, is_needed, is_dry_run).await?)
    }
}
