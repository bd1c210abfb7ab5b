//! Removes from the store what this machine's teams no longer need. Other coordinators' parts are left alone.

use super::{
    RemoteError,
    connection::{self, Owner, TOP},
    store::{JOURNALS, LATEST},
};
use crate::TeamError;
use troupe_config::Config;
use troupe_core::ids::RunId;
use troupe_task::blocking;

/// Removes the journals of each run that is not `needed`, and the files of each project that has no such run.
/// Gives how many runs that was, or `None` if this machine has never used a store.
pub async fn prune_store<F: Future<Output = bool>>(
    config: &Config,
    is_needed: impl Fn(RunId) -> F,
    is_dry_run: bool,
) -> Result<Option<usize>, TeamError> {
    let dirs = config.dirs.clone();
    let load = move || Owner::path(&dirs).exists().then(|| Owner::load(&dirs));
    let Some(owner) = blocking(load).await?.transpose()? else {
        return Ok(None);
    };
    let cluster = match connection::open(config).await {
        Err(RemoteError::NotConfigured) => return Ok(None),
        opened => opened?,
    };
    // A team at work may have sent its files, and have no journal yet.
    let is_alone = owner.file.try_lock().is_ok();
    let own = format!("{TOP}/{}", owner.id);
    let mut removed = 0;
    for project in cluster.folders(&own).await? {
        let project = format!("{own}/{project}");
        let mut keeps_files = !is_alone;
        for run in cluster.folders(&format!("{project}/{JOURNALS}")).await? {
            if is_needed(RunId::new(&run)).await {
                keeps_files = true;
                continue;
            }
            let journals = format!("{project}/{JOURNALS}/{run}");
            if is_dry_run || cluster.remove_all(&journals).await? {
                removed += 1;
            }
        }
        if !keeps_files && !is_dry_run {
            // First, so that a prune which is cut short leaves nothing that passes for whole.
            cluster.remove(&format!("{project}/{LATEST}")).await?;
            cluster.remove_all(&project).await?;
        }
    }
    Ok(Some(removed))
}
