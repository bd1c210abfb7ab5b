//! What troupe decides, with no I/O and no clock: events, the turn, the context and the policy.
//!
//! Its one look at the disk is [`inventory::markdown_below`]. It never learns how a request
//! travels, where a log is kept or how a process is confined.

pub mod address;
pub mod approval;
pub mod call_scheduler;
pub mod calls;
pub mod context;
pub mod control;
pub mod event;
pub mod front_matter;
pub mod ids;
pub mod inventory;
pub mod loop_policy;
pub mod model;
mod named;
pub mod policy;
pub mod ports;
pub mod secrets;
pub mod session;
pub mod store;
pub mod suggest;
pub mod text;
pub mod tool;

pub use schemars;
