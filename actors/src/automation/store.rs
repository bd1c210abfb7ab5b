//! Rules and their firings on disk. File locks decide which process fires, and die with it. All of it blocks.

use super::{
    error::AutomationError,
    history::{Firing, FiringHistory, FiringStatus},
    rule::AutomationRule,
};
use crate::ids::run_id;
use jiff::Timestamp;
use std::{
    fs::{self, File},
    path::{Path, PathBuf},
};
use troupe_config::{ConfigError, read_json, write_json};
use troupe_core::{event::Digest, ids::RunId};
use troupe_task::OrTrace;

const RULE: &str = "rule.json";
const HISTORY: &str = "firings.json";
/// Held to change the history or the rule.
const HISTORY_LOCK: &str = "books.lock";
/// Held for as long as a firing runs.
const RUNNING_LOCK: &str = "running.lock";

type Result<T> = std::result::Result<T, AutomationError>;

/// The automations of one home, a folder each.
#[derive(Clone)]
pub struct AutomationStore(PathBuf);

/// The right to run one firing, for as long as it is held.
pub(super) struct Claim {
    pub rule: AutomationRule,
    pub run: RunId,
    /// The firing was begun before, under this run's id.
    pub has_crashed: bool,
    pub firing: Firing,
    _running: File,
}

/// Why a firing is claimed.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Trigger {
    Clock,
    /// A person asked for it now, whatever its schedule.
    ByHand,
}

impl AutomationStore {
    pub fn new(home: &Path) -> Self {
        Self(home.join("automations"))
    }

    /// The rules that can be read, by name, and why others cannot be read or cannot fire.
    pub fn list(&self) -> (Vec<AutomationRule>, Vec<String>) {
        let mut rules: Vec<AutomationRule> = Vec::new();
        let mut faults = Vec::new();
        for folder in fs::read_dir(&self.0).into_iter().flatten().flatten() {
            match read_json(&folder.path().join(RULE)) {
                Ok(rule) => rules.extend(rule),
                Err(fault) => faults.push(fault.into()),
            }
        }
        rules.sort_by(|a, b| a.name.cmp(&b.name));
        faults.extend(
            rules
                .iter()
                .filter_map(|rule| self.history(&rule.name).err()),
        );
        let describe = |fault: AutomationError| format!("An automation cannot fire: {fault}");
        (rules, faults.into_iter().map(describe).collect())
    }

    pub fn rule(&self, name: &str) -> Result<AutomationRule> {
        read_json(&self.file(name, RULE))?.ok_or_else(|| AutomationError::Unknown(name.into()))
    }

    pub fn add(&self, rule: &AutomationRule) -> Result<()> {
        let file = self.file(&rule.name, RULE);
        if file.exists() {
            return Err(AutomationError::Exists(rule.name.clone()));
        }
        Ok(write_json(&file, rule)?)
    }

    /// Changes a rule as it is saved now, with no other change in between. If `change` fails, nothing is saved.
    pub fn update<E: From<AutomationError>>(
        &self,
        name: &str,
        change: impl FnOnce(&mut AutomationRule) -> std::result::Result<(), E>,
    ) -> std::result::Result<AutomationRule, E> {
        // An unknown rule has no folder for the lock.
        self.rule(name)?;
        let _history = self.lock(name, HISTORY_LOCK)?;
        let mut rule = self.rule(name)?;
        change(&mut rule)?;
        write_json(&self.file(name, RULE), &rule).map_err(AutomationError::File)?;
        Ok(rule)
    }

    /// Pauses a rule or lets it go on. What would have been due during a pause is not missed.
    pub fn set_paused(&self, name: &str, paused: bool) -> Result<()> {
        let change = |rule: &mut AutomationRule| -> Result<()> {
            if rule.paused {
                rule.since = Timestamp::now();
            }
            rule.paused = paused;
            Ok(())
        };
        self.update(name, change).map(drop)
    }

    /// Removes a rule, damaged or not, and its history. Its runs stay.
    pub fn remove(&self, name: &str) -> Result<()> {
        let rule = self.file(name, RULE);
        if !rule.exists() {
            return Err(AutomationError::Unknown(name.into()));
        }
        let folder = self.file(name, "");
        let _history = self.lock(name, HISTORY_LOCK)?;
        let removed = match self.try_lock(name, RUNNING_LOCK)? {
            Some(_idle) => fs::remove_dir_all(&folder),
            // The lock stays, so that a new rule of this name waits for the firing that is running.
            None => fs::remove_file(rule).inspect(|()| {
                fs::remove_file(self.file(name, HISTORY)).or_trace("removing a rule's firings");
            }),
        };
        Ok(removed.map_err(|error| ConfigError::io(&folder, error))?)
    }

    /// A rule's firings, oldest first. Looking changes nothing.
    pub fn firings(&self, name: &str) -> Result<Vec<Firing>> {
        self.rule(name)?;
        // A firing may begin or end while the history is read, so the lock is tried on both sides.
        let was_running = self.is_running(name);
        let mut firings = self.history(name)?.firings;
        if !was_running && !self.is_running(name) {
            for firing in &mut firings {
                if firing.status == FiringStatus::Running {
                    firing.status = FiringStatus::Interrupted;
                }
            }
        }
        Ok(firings)
    }

    /// Records what has come due, and takes the right to run it, or a firing that crashed, if there is one.
    pub(super) fn claim(&self, name: &str, trigger: Trigger) -> Result<Option<Claim>> {
        let now = Timestamp::now();
        let rule = self.rule(name)?;
        let history_lock = match trigger {
            Trigger::ByHand => Some(self.lock(name, HISTORY_LOCK)?),
            Trigger::Clock => self.try_lock(name, HISTORY_LOCK)?,
        };
        if history_lock.is_none() {
            return Ok(None);
        }
        let mut history = self.history(name)?;
        let due = match trigger {
            Trigger::ByHand => vec![now],
            Trigger::Clock => history.due(&rule, now),
        };
        let has_open = history.open().is_some();
        if due.is_empty() && !has_open {
            return Ok(None);
        }
        let running = self.try_lock(name, RUNNING_LOCK)?;
        // With no firing open, the lock is only a reader's, for a moment.
        if running.is_none() && (due.is_empty() || !has_open) {
            return Ok(None);
        }
        if trigger == Trigger::Clock
            && let Some(last) = due.last()
        {
            history.handled = *last;
        }
        let chosen = history.record(&rule, due, now, running.is_some());
        let claim = chosen.zip(running).map(|(index, running)| {
            let firing = &mut history.firings[index];
            let has_crashed = firing.session.is_some();
            let run = firing.session.get_or_insert_with(run_id).clone();
            Claim {
                has_crashed,
                rule,
                run,
                firing: firing.clone(),
                _running: running,
            }
        });
        self.save(name, history)?;
        Ok(claim)
    }

    /// Gives a claimed firing a new run, in place of one that crashed before it had a log.
    pub(super) fn start_over(&self, mut claim: Claim) -> Result<Claim> {
        let name = &claim.rule.name;
        let _history = self.lock(name, HISTORY_LOCK)?;
        let mut history = self.history(name)?;
        let run = run_id();
        for firing in &mut history.firings {
            if firing.session == claim.firing.session {
                firing.session = Some(run.clone());
            }
        }
        self.save(name, history)?;
        claim.firing.session = Some(run.clone());
        claim.run = run;
        Ok(claim)
    }

    /// Records how a claimed firing ended, and gives up the claim. Also gives the runs that are no longer listed.
    pub(super) fn close(
        &self,
        claim: Claim,
        status: FiringStatus,
        note: Option<String>,
    ) -> Result<(Firing, Vec<RunId>)> {
        let ended = Firing {
            status,
            note,
            ..claim.firing.clone()
        };
        let name = &claim.rule.name;
        // The rule may have been removed meanwhile.
        let Ok(_history) = self.lock(name, HISTORY_LOCK) else {
            return Ok((ended, Vec::new()));
        };
        let mut history = self.history(name)?;
        for firing in &mut history.firings {
            if firing.session == ended.session {
                *firing = ended.clone();
            }
        }
        let expired = std::mem::take(&mut history.expired);
        self.save(name, history)?;
        // Before the history's lock, so that the next claim finds the rule free.
        drop(claim);
        Ok((ended, expired))
    }

    fn file(&self, rule: &str, name: &str) -> PathBuf {
        let folder = format!("{:.16}", Digest::of(rule.as_bytes()));
        self.0.join(folder).join(name)
    }

    fn history(&self, name: &str) -> Result<FiringHistory> {
        Ok(read_json(&self.file(name, HISTORY))?.unwrap_or_default())
    }

    fn save(&self, name: &str, mut history: FiringHistory) -> Result<()> {
        history.trim();
        Ok(write_json(&self.file(name, HISTORY), &history)?)
    }

    fn lock(&self, rule: &str, name: &str) -> Result<File> {
        let path = self.file(rule, name);
        let locked = File::create(&path).and_then(|file| file.lock().map(|()| file));
        Ok(locked.map_err(|error| ConfigError::io(&path, error))?)
    }

    /// Takes a lock, unless another process holds it.
    fn try_lock(&self, rule: &str, name: &str) -> Result<Option<File>> {
        let path = self.file(rule, name);
        let file = File::create(&path).map_err(|error| ConfigError::io(&path, error))?;
        Ok(file.try_lock().is_ok().then_some(file))
    }

    fn is_running(&self, name: &str) -> bool {
        File::open(self.file(name, RUNNING_LOCK)).is_ok_and(|file| file.try_lock_shared().is_err())
    }
}
