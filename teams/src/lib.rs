//! Teams: the file that describes one, its task graph, and the leader that drives it.
//!
//! The runtime schedules, never the model. [`Board`] is the fold over a team's log and decides, with no
//! I/O, what may start. The leader actor stores each decision and then carries it out.

mod board;
mod drive;
mod error;
mod file;
mod graph;
mod landing;
mod leader;
mod prompts;
#[cfg(test)]
mod simulation;
mod team;
mod tools;
mod worker;

pub use board::{Board, Task, TaskStatus};
pub use drive::{TeamControl, drive};
pub use error::TeamError;
pub use file::TeamFile;
pub use team::{Options, Report, TaskReport, opening_events};
