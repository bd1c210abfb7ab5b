//! Automations: rules that start a fresh run when they are due, once, however many processes watch them.
//!
//! The [`Scheduler`] keeps an actor going for each rule. That actor reads the clock and claims firings
//! from the [`AutomationStore`], and a [`Launcher`] runs them.

mod actor;
mod error;
mod firing;
mod history;
mod rule;
mod schedule;
mod scheduler;
mod store;

pub use error::AutomationError;
pub use firing::{FiringResult, Launcher};
pub use history::{Firing, FiringStatus};
pub use rule::{AutomationRule, AutomationTask, MissedFirings};
pub use schedule::{Schedule, ScheduleError, ScheduleKind, parse_duration};
pub use scheduler::Scheduler;
pub use store::AutomationStore;
