//! The supervisor: it starts actors, starts each session's calls in order, and rebuilds what panics.
//!
//! actix's own supervisor never sees a panic, so each actor's task is spawned and watched here.

pub(crate) mod messages;
mod others;
mod sessions;
mod state;
mod status;

pub(crate) use state::Supervisor;
