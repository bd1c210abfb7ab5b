//! The team's own tools.

mod mail;
mod plan;
mod verdict;

pub use mail::message_tool;
pub use plan::{Plan, plan_tool};
pub use verdict::{Verdict, VerdictTool};
