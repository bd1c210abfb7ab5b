//! troupe's front ends, and the wiring that gives the actors their store and their models. No agent logic.

mod app;
pub mod cli;
mod knowledge;
mod views;

pub use app::{App, block_on};
pub use troupe_sandbox::run_helper_if_asked;
