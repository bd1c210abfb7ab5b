//! Scripts: JavaScript that calls tools and agents.
//!
//! A script runs in a process of its own, which is this same program, sealed off from files and the network. All that it
//! learns comes from troupe, its clock and its random numbers too. So it needs no saved state: given the same results in
//! the same order, it does the same again.

mod engine;
mod fault;
mod interpreter;
mod protocol;
mod replay;
mod schema;

pub use engine::{Engine, EngineError, syntax_fault};
pub use interpreter::run_engine_if_asked;
pub use protocol::{InnerCall, Report, Start};
pub use replay::{Divergence, OpenCall, Replay};
pub use schema::Schema;
