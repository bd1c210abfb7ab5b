//! What a front end needs of the process that it runs in: output, questions, signals and exit codes.

pub mod ask;
mod exit;
pub mod output;
mod signals;

pub use exit::{Exit, usage};
pub use signals::interruption;
