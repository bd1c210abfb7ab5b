//! An automation as it is saved.

use super::schedule::Schedule;
use jiff::{Timestamp, tz::TimeZone};
use serde::{Deserialize, Serialize};
use std::{path::PathBuf, time::Duration};
use troupe_core::{event::Choices, named_enum};

/// What to run, where, and when.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AutomationRule {
    pub name: String,
    pub cwd: PathBuf,
    pub schedule: Schedule,
    pub zone: String,
    #[serde(rename = "job")]
    pub task: AutomationTask,
    pub choices: Choices,
    pub timeout: Duration,
    /// The budget of one firing.
    pub tokens: u64,
    pub missed: MissedFirings,
    /// How late the last missed firing may still be caught up.
    pub grace: Duration,
    /// A command that is told of each firing's end.
    pub notify: Option<String>,
    pub paused: bool,
    /// Nothing before this is due.
    pub since: Timestamp,
}

/// What each firing runs.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum AutomationTask {
    Prompt(String),
    /// The team that this file describes when it fires.
    Team(PathBuf),
    /// The script that this file holds then.
    Script(PathBuf),
}

named_enum! {
    /// What happens to a firing that was due while nothing served.
    pub enum MissedFirings { CatchUp = "catch-up", Skip = "skip" }
}

impl AutomationRule {
    pub fn time_zone(&self) -> TimeZone {
        TimeZone::get(&self.zone).unwrap_or_else(|_| TimeZone::system())
    }

    /// The times at which it is due after this one.
    pub fn upcoming(&self, after: Timestamp) -> impl Iterator<Item = Timestamp> {
        let zone = self.time_zone();
        let first = self.schedule.next(after, &zone);
        std::iter::successors(first, move |time| self.schedule.next(*time, &zone))
    }
}
