//! Crashes, cancels, the inbox, replay, forks, search and faults of the store.

mod crashes;
mod processes;
mod prune;
mod sessions;
mod store;

use crate::support::*;

/// The status of the last session.
fn status(stage: &Stage) -> Value {
    stage.sessions()[0]["status"].clone()
}
