//! What a session asks of its checkpointer.

use actix::Message;
use troupe_core::event::Event;
use troupe_workspace::{Footprint, Unmeasured};

/// Asks for the events that record the files as a turn finds them.
#[derive(Message)]
#[rtype("Vec<Event>")]
pub(crate) struct BeforeTurn {
    pub turn: u32,
    /// The turn could change files, so they are worth a snapshot.
    pub may_write: bool,
    /// A turn that an earlier process left unmeasured.
    pub crashed: Option<Unmeasured>,
}

/// Asks for the events that record what a turn changed.
#[derive(Message)]
#[rtype("Vec<Event>")]
pub(crate) struct AfterTurn {
    pub turn: u32,
    pub footprint: Footprint,
    pub crashed: Option<Unmeasured>,
}

/// Asks whether the turn has changed a file since it began, or since this was last asked.
#[derive(Message)]
#[rtype("bool")]
pub(crate) struct DetectChanges {
    pub turn: u32,
    pub footprint: Footprint,
}
