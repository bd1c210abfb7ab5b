//! Rules and their firings on disk. File locks decide which process fires, and die with it. All of it blocks.

use super::Schedule;
use jiff::{SignedDuration, Timestamp, tz::TimeZone};
use serde::{Deserialize, Serialize};
use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    time::Duration,
};
use troupe_config::{ConfigError, read_json, write_json};
use troupe_core::{
    event::{Choices, Digest, Outcome},
    ids::RunId,
    named_enum,
};

const KEPT_FIRINGS: usize = 200;
const RECORDED_MISSES: usize = 20;
/// A firing this late is still on time.
const SLACK: SignedDuration = SignedDuration::from_secs(30);
const MAX_RESUMES: u32 = 3;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Job {
    Prompt(String),
    Team(PathBuf),
}

named_enum! {
    /// What happens to a firing that was due while nothing served.
    pub enum Missed { CatchUp = "catch-up", Skip = "skip" }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Rule {
    pub name: String,
    pub cwd: PathBuf,
    pub schedule: Schedule,
    pub zone: String,
    pub job: Job,
    pub choices: Choices,
    pub timeout: Duration,
    pub tokens: u64,
    pub missed: Missed,
    /// How late the last missed firing may still be caught up.
    pub grace: Duration,
    pub notify: Option<String>,
    pub paused: bool,
    /// Nothing before this is due.
    pub since: Timestamp,
}

impl Rule {
    pub fn time_zone(&self) -> TimeZone {
        TimeZone::get(&self.zone).unwrap_or_else(|_| TimeZone::system())
    }

    pub fn upcoming(&self, after: Timestamp) -> impl Iterator<Item = Timestamp> {
        let zone = self.time_zone();
        std::iter::successors(self.schedule.next(after, &zone), move |time| {
            self.schedule.next(*time, &zone)
        })
    }
}

named_enum! {
    pub enum FiringStatus {
        Running = "running",
        Done = "done",
        Failed = "failed",
        Stopped = "stopped",
        Interrupted = "interrupted",
        Skipped = "skipped",
        Missed = "missed",
    }
}

impl From<Outcome> for FiringStatus {
    fn from(outcome: Outcome) -> Self {
        outcome.as_str().parse().unwrap_or(Self::Failed)
    }
}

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
struct Firings {
    /// Every time up to this has been dealt with.
    handled: Timestamp,
    /// How often the running firing has been taken up after a crash.
    resumes: u32,
    firings: Vec<Firing>,
}

/// The right to run one firing, for as long as it is held.
pub struct Claim {
    pub rule: Rule,
    pub run: RunId,
    pub firing: Firing,
    _running: File,
}

#[derive(Clone)]
pub struct Book(PathBuf);

impl Book {
    pub fn new(home: &Path) -> Self {
        Self(home.join("automations"))
    }

    fn file(&self, rule: &str, name: &str) -> PathBuf {
        self.0
            .join(format!("{:.16}", Digest::of(rule.as_bytes())))
            .join(name)
    }

    /// `None` when another holds it.
    fn lock(&self, rule: &str, name: &str, wait: bool) -> Result<Option<File>, ConfigError> {
        let path = self.file(rule, name);
        let file = File::create(&path).map_err(|error| ConfigError::io(&path, error))?;
        Ok(if wait {
            file.lock().is_ok()
        } else {
            file.try_lock().is_ok()
        }
        .then_some(file))
    }

    pub fn rules(&self) -> Vec<Result<Rule, ConfigError>> {
        let folders = fs::read_dir(&self.0).into_iter().flatten().flatten();
        let mut rules: Vec<Result<Rule, _>> = folders
            .filter_map(|folder| read_json(&folder.path().join("rule.json")).transpose())
            .collect();
        rules.sort_by_key(|rule| rule.as_ref().ok().map(|rule| rule.name.clone()));
        rules
    }

    /// The rules that can be read, and why others cannot be or cannot fire.
    pub fn survey(&self) -> (Vec<Rule>, Vec<String>) {
        let all = self.rules();
        let fault =
            |rule: &Result<Rule, _>| rule.clone().and_then(|rule| self.read(&rule.name)).err();
        let faults = all
            .iter()
            .filter_map(fault)
            .map(|fault| format!("An automation cannot fire: {fault}"))
            .collect();
        (all.into_iter().flatten().collect(), faults)
    }

    pub fn rule(&self, name: &str) -> Result<Rule, ConfigError> {
        read_json(&self.file(name, "rule.json"))?.ok_or_else(|| {
            ConfigError(format!(
                "there is no automation `{name}`; `troupe auto list` shows them"
            ))
        })
    }

    pub fn add(&self, rule: &Rule) -> Result<(), ConfigError> {
        if self.file(&rule.name, "rule.json").exists() {
            return Err(ConfigError(format!(
                "there is already an automation `{}`; remove it first, or use another name",
                rule.name
            )));
        }
        write_json(&self.file(&rule.name, "rule.json"), rule)
    }

    /// What would have been due during a pause is not missed.
    pub fn set_paused(&self, name: &str, paused: bool) -> Result<(), ConfigError> {
        let rule = self.rule(name)?;
        write_json(
            &self.file(name, "rule.json"),
            &Rule {
                paused,
                since: if rule.paused {
                    Timestamp::now()
                } else {
                    rule.since
                },
                ..rule
            },
        )
    }

    pub fn remove(&self, name: &str) -> Result<(), ConfigError> {
        let (folder, rule) = (self.file(name, ""), self.file(name, "rule.json"));
        if !rule.exists() {
            return self.rule(name).map(drop);
        }
        let _books = self.lock(name, "books.lock", true)?;
        let removed = match self.lock(name, "running.lock", false)? {
            Some(_idle) => fs::remove_dir_all(&folder),
            // The lock stays, so that a new rule of this name waits for the firing that is running.
            None => {
                fs::remove_file(rule).map(|()| _ = fs::remove_file(self.file(name, "firings.json")))
            }
        };
        removed.map_err(|error| ConfigError::io(&folder, error))
    }

    fn read(&self, name: &str) -> Result<Firings, ConfigError> {
        Ok(read_json(&self.file(name, "firings.json"))?.unwrap_or_default())
    }

    fn write(&self, name: &str, mut firings: Firings) -> Result<(), ConfigError> {
        let mut excess = firings.firings.len().saturating_sub(KEPT_FIRINGS);
        firings.firings.retain(|firing| {
            firing.status == FiringStatus::Running
                || excess.checked_sub(1).map(|left| excess = left).is_none()
        });
        write_json(&self.file(name, "firings.json"), &firings)
    }

    /// Oldest first. Looking changes nothing.
    pub fn firings(&self, name: &str) -> Result<Vec<Firing>, ConfigError> {
        self.rule(name)?;
        let is_held = |file: File| file.try_lock_shared().is_err();
        let (held_before, mut firings) = (
            File::open(self.file(name, "running.lock")).is_ok_and(is_held),
            self.read(name)?.firings,
        );
        if !held_before && !File::open(self.file(name, "running.lock")).is_ok_and(is_held) {
            firings
                .iter_mut()
                .filter(|firing| firing.status == FiringStatus::Running)
                .for_each(|firing| firing.status = FiringStatus::Interrupted);
        }
        Ok(firings)
    }

    /// Records what has come due, and takes the right to run it, or a firing that crashed, if there is one.
    pub(super) fn claim(
        &self,
        name: &str,
        now: Timestamp,
        by_hand: bool,
        exists: &dyn Fn(&RunId) -> bool,
    ) -> Result<Option<Claim>, ConfigError> {
        let rule = self.rule(name)?;
        let Some(_books) = self.lock(name, "books.lock", by_hand)? else {
            return Ok(None);
        };
        let mut book = self.read(name)?;
        let mut due = match () {
            () if by_hand => vec![now],
            () if rule.paused => Vec::new(),
            () => rule.schedule.due(
                book.handled.max(rule.since),
                now,
                &rule.time_zone(),
                RECORDED_MISSES,
            ),
        };
        let open = book
            .firings
            .iter()
            .position(|firing| firing.status == FiringStatus::Running);
        if due.is_empty() && open.is_none() {
            return Ok(None);
        }
        let running = self.lock(name, "running.lock", false)?;
        // With no firing open, the lock is only a reader's, for a moment.
        if running.is_none() && (due.is_empty() || open.is_none()) {
            return Ok(None);
        }
        book.handled = due
            .last()
            .filter(|_| !by_hand)
            .copied()
            .unwrap_or(book.handled);
        let patience = if rule.missed == Missed::CatchUp {
            SLACK.max(rule.grace.try_into().unwrap_or(SLACK))
        } else {
            SLACK
        };
        let latest = due.pop_if(|time| now.duration_since(*time) <= patience);
        let unrun = |status| {
            move |due| Firing {
                due,
                status,
                session: None,
                note: None,
            }
        };
        book.firings
            .extend(due.into_iter().map(unrun(FiringStatus::Missed)));
        let mut chosen = open.filter(|_| running.is_some());
        book.resumes = if open.is_some() {
            book.resumes + u32::from(chosen.is_some())
        } else {
            0
        };
        if let Some(n) = chosen.take_if(|_| book.resumes > MAX_RESUMES) {
            (book.firings[n].status, book.firings[n].note) = (
                FiringStatus::Failed,
                Some(format!("It was interrupted {} times.", book.resumes)),
            );
        }
        if let Some(due) = latest {
            let is_free = running.is_some() && chosen.is_none();
            chosen = if is_free {
                Some(book.firings.len())
            } else {
                chosen
            };
            book.firings.push(unrun(if is_free {
                FiringStatus::Running
            } else {
                FiringStatus::Skipped
            })(due));
        }
        let claim = chosen.zip(running).map(|(n, running)| {
            let firing = &mut book.firings[n];
            let run = firing
                .session
                .take()
                .filter(exists)
                .unwrap_or_else(|| RunId::new(crate::random_id()));
            firing.session = Some(run.clone());
            Claim {
                rule,
                run,
                firing: firing.clone(),
                _running: running,
            }
        });
        self.write(name, book)?;
        Ok(claim)
    }

    pub(super) fn close(
        &self,
        claim: Claim,
        status: FiringStatus,
        note: Option<String>,
    ) -> Result<Firing, ConfigError> {
        let (name, ended) = (
            &claim.rule.name,
            Firing {
                status,
                note,
                ..claim.firing.clone()
            },
        );
        // The rule may have been removed meanwhile.
        if let Ok(_books) = self.lock(name, "books.lock", true) {
            let mut book = self.read(name)?;
            book.firings
                .iter_mut()
                .filter(|firing| firing.session == ended.session)
                .for_each(|firing| *firing = ended.clone());
            self.write(name, book)?;
            drop(claim);
        }
        Ok(ended)
    }
}
