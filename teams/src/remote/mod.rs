//! A team's tasks and checks on other machines.
//!
//! ```text
//! Dispatcher ── ticket ──▶ Temporal ──▶ service
//!     └────▶ object store: files by hash, and a journal for each job ◀────┘
//! ```
//!
//! Temporal decides which worker gets a job, and when that worker is dead. Everything else goes through the
//! job's journal, which both sides append to. The team's own log stays the authority.

mod connection;
mod dispatch;
mod entry;
mod error;
mod journal;
mod lease;
mod prune;
mod service;
mod state;
mod store;
mod transfer;

pub use connection::try_cluster;
pub(crate) use dispatch::Dispatcher;
pub use error::RemoteError;
pub use prune::prune_store;
pub use service::{WorkerEvent, serve};
