//! A rule's firings so far, and the decision on what to run next. It does no I/O.

use super::rule::{AutomationRule, MissedFirings};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use troupe_core::{event::Outcome, ids::RunId, named_enum};

const KEPT_FIRINGS: usize = 200;
const RECORDED_MISSES: usize = 20;
/// A firing this late is still on time.
const SLACK: SignedDuration = SignedDuration::from_secs(30);
const MAX_RESUMES: u32 = 3;

named_enum! {
    pub enum FiringStatus {
        Running = "running",
        Done = "done",
        Failed = "failed",
        Stopped = "stopped",
        Interrupted = "interrupted",
        /// The firing before it was still running.
        Skipped = "skipped",
        /// Nothing was serving when it was due.
        Missed = "missed",
    }
}

impl From<Outcome> for FiringStatus {
    fn from(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Done => Self::Done,
            Outcome::Failed => Self::Failed,
            Outcome::Stopped => Self::Stopped,
            Outcome::Interrupted => Self::Interrupted,
        }
    }
}

/// One time at which a rule was due, and what came of it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Firing {
    pub due: Timestamp,
    pub status: FiringStatus,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub session: Option<RunId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct FiringHistory {
    /// Every time up to this has been dealt with.
    pub handled: Timestamp,
    /// How often the running firing has been taken up after a crash.
    resumes: u32,
    pub firings: Vec<Firing>,
    /// The runs of forgotten firings, which go when the next firing ends.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub expired: Vec<RunId>,
}

impl FiringHistory {
    /// The times at which the rule has come due since they were last dealt with.
    pub fn due(&self, rule: &AutomationRule, now: Timestamp) -> Vec<Timestamp> {
        if rule.paused {
            return Vec::new();
        }
        let after = self.handled.max(rule.since);
        let zone = rule.time_zone();
        rule.schedule.due(after, now, &zone, RECORDED_MISSES)
    }

    /// The index of the firing that has begun and not ended.
    pub fn open(&self) -> Option<usize> {
        let mut statuses = self.firings.iter().map(|firing| firing.status);
        statuses.position(|status| status == FiringStatus::Running)
    }

    /// Records the times that are `due`, and gives the index of the firing to run now: one that crashed,
    /// or else the latest. `is_free` says that no process is running one.
    pub fn record(
        &mut self,
        rule: &AutomationRule,
        mut due: Vec<Timestamp>,
        now: Timestamp,
        is_free: bool,
    ) -> Option<usize> {
        let patience = match rule.missed {
            MissedFirings::CatchUp => SLACK.max(rule.grace.try_into().unwrap_or(SLACK)),
            MissedFirings::Skip => SLACK,
        };
        let latest = due.pop_if(|time| now.duration_since(*time) <= patience);
        for time in due {
            self.push(time, FiringStatus::Missed);
        }
        let resumed = self.take_up_crashed(is_free);
        let Some(latest) = latest else {
            return resumed;
        };
        if !is_free || resumed.is_some() {
            self.push(latest, FiringStatus::Skipped);
            return resumed;
        }
        self.push(latest, FiringStatus::Running);
        Some(self.firings.len() - 1)
    }

    /// The open firing, if its process has died and it has not died too often.
    fn take_up_crashed(&mut self, is_free: bool) -> Option<usize> {
        let Some(open) = self.open() else {
            self.resumes = 0;
            return None;
        };
        if !is_free {
            return None;
        }
        self.resumes += 1;
        if self.resumes <= MAX_RESUMES {
            return Some(open);
        }
        let firing = &mut self.firings[open];
        firing.status = FiringStatus::Failed;
        firing.note = Some(format!("It was interrupted {} times.", self.resumes));
        None
    }

    fn push(&mut self, due: Timestamp, status: FiringStatus) {
        self.firings.push(Firing {
            due,
            status,
            session: None,
            note: None,
        });
    }

    /// Forgets the oldest firings beyond the limit, but never one that is running.
    pub fn trim(&mut self) {
        let mut excess = self.firings.len().saturating_sub(KEPT_FIRINGS);
        self.firings.retain(|firing| {
            if excess == 0 || firing.status == FiringStatus::Running {
                return true;
            }
            excess -= 1;
            self.expired.extend(firing.session.clone());
            false
        });
    }
}
