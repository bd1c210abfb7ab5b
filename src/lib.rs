//! troupe's front ends, and the wiring that gives the actors their store and their models. No agent logic.

mod acp;
mod app;
pub mod cli;
mod firing;
mod knowledge;
mod server;
mod tui;
mod views;

use app::usage;
pub use app::{App, block_on, close};

/// Call this first in `main`: troupe runs its own program again to confine commands and to read documents.
pub fn run_helper_if_asked() {
    troupe_sandbox::run_helper_if_asked();
    #[cfg(feature = "knowledge")]
    troupe_knowledge::run_extractor_if_asked();
}
