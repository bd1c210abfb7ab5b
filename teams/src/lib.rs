//! Teams: the file that describes one, and the running of its tasks until their checked work has landed.
//!
//! ```text
//! TeamMachine ── Assignment ─▶ worker
//!    │   ▲    ◀─ Attempt ──────┘
//!    │   └── MergeQueue: which trees to check next, and what to land
//!    └── effects, which the leader actor carries out once the machine's events are stored
//! ```
//!
//! The runtime schedules, never the model. [`Board`] is the fold over a team's log. The machine and the
//! queue decide on top of it with no I/O, so a seeded simulation can crash them anywhere.

mod assignment;
mod board;
mod drive;
mod error;
mod feedback;
mod file;
mod graph;
mod leader;
mod machine;
mod opening;
mod prompts;
mod queue;
mod remote;
mod report;
#[cfg(test)]
mod simulation;
mod tools;
mod worker;
mod workflow;

pub use board::{Board, CheckOutcome, Task, TaskStatus};
pub use drive::{TeamControl, drive};
pub use error::TeamError;
pub use file::TeamFile;
pub use graph::LEADER;
pub use opening::{Options, opening_events, request_events};
pub use remote::{RemoteError, WorkerEvent, prune_store, serve, try_cluster};
pub use report::{Report, ReviewReport, TaskReport};
pub use workflow::agent_source;
