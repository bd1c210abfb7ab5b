//! Automations: a prompt, a team or a script, on a schedule.

mod launcher;
mod notify;
mod proposal;

pub(crate) use proposal::schedule_tool;

pub use crate::error::InvalidAutomation;
pub use troupe_actors::automation::{
    AutomationError, AutomationRule, AutomationTask, Firing, FiringStatus, MissedFirings, Schedule,
    ScheduleError, ScheduleKind, parse_duration,
};

use crate::{error::Result, project::Project, troupe::Troupe};
use jiff::{Timestamp, tz::TimeZone};
use launcher::RuleLauncher;
use serde::Deserialize;
use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};
use tokio_util::sync::CancellationToken;
use troupe_actors::automation::{AutomationStore, Scheduler};
use troupe_config::Config;
use troupe_core::event::Choices;
use troupe_core::policy::{Approval, SandboxLevel};
use troupe_task::blocking;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(3600);
const DEFAULT_GRACE: Duration = Duration::from_secs(3600);
const DEFAULT_TOKENS: u64 = 2_000_000;

/// An automation as a person types it.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NewAutomation {
    pub name: String,
    pub kind: ScheduleKind,
    /// Such as `15m`, `09:30` or `mon,09:30`, according to `kind`.
    pub when: String,
    /// An IANA name. This machine's zone, if absent.
    pub zone: Option<String>,
    /// One of this, `team` and `script`.
    pub prompt: Option<String>,
    pub team: Option<PathBuf>,
    pub script: Option<PathBuf>,
    pub timeout: Option<String>,
    /// The budget of one firing.
    pub tokens: Option<u64>,
    pub missed: Option<MissedFirings>,
    pub grace: Option<String>,
    /// A command that is told of each firing's end.
    pub notify: Option<String>,
}

/// What to change in an automation. Each field is as in [`NewAutomation`], and `None` leaves it.
#[derive(Clone, Debug, Default)]
pub struct AutomationChange {
    pub schedule: Option<(ScheduleKind, String)>,
    pub zone: Option<String>,
    pub prompt: Option<String>,
    pub team: Option<PathBuf>,
    pub script: Option<PathBuf>,
    pub timeout: Option<String>,
    pub tokens: Option<u64>,
    pub missed: Option<MissedFirings>,
    pub grace: Option<String>,
    /// An empty one removes the command.
    pub notify: Option<String>,
}

impl AutomationChange {
    /// Applies all but the task.
    fn apply(self, rule: &mut AutomationRule) -> Result<()> {
        let now = Timestamp::now();
        if let Some(zone) = self.zone {
            let found = TimeZone::get(zone.trim()).map_err(|_| InvalidAutomation::Zone(zone))?;
            rule.zone = found.iana_name().unwrap_or("local").into();
            rule.since = now;
        }
        if let Some((kind, when)) = self.schedule {
            rule.schedule = Schedule::parse(kind, &when, &rule.time_zone(), now)?;
            // What the new schedule would have brought before now was not missed.
            rule.since = now;
        }
        if let Some(timeout) = self.timeout {
            rule.timeout = parse_duration(&timeout)?;
        }
        if let Some(grace) = self.grace {
            rule.grace = parse_duration(&grace)?;
        }
        if let Some(notify) = self.notify {
            rule.notify = Some(notify).filter(|command| !command.trim().is_empty());
        }
        rule.tokens = self.tokens.unwrap_or(rule.tokens);
        rule.missed = self.missed.unwrap_or(rule.missed);
        Ok(())
    }
}

/// The choices as a rule may keep them.
fn unattended(mut choices: Choices) -> Result<Choices> {
    if choices.sandbox == Some(SandboxLevel::FullAccess) || choices.approval == Some(Approval::Ask)
    {
        return Err(InvalidAutomation::Rights.into());
    }
    Config::drop_secrets(&mut choices);
    Ok(choices)
}

/// The budget of a firing whose rule was given none.
fn usual_tokens(config: &Config) -> u64 {
    config.settings.budget.tokens.min(DEFAULT_TOKENS)
}

fn new_rule(
    name: &str,
    cwd: &Path,
    schedule: (ScheduleKind, String),
    task: AutomationTask,
    choices: Choices,
    others: AutomationChange,
) -> Result<AutomationRule> {
    if !(1..=64).contains(&name.trim().chars().count()) || name.contains(char::is_control) {
        return Err(InvalidAutomation::Name.into());
    }
    let now = Timestamp::now();
    let mut rule = AutomationRule {
        name: name.trim().into(),
        cwd: cwd.into(),
        schedule: Schedule::At(now),
        zone: TimeZone::system().iana_name().unwrap_or("local").into(),
        task,
        choices: unattended(choices)?,
        timeout: DEFAULT_TIMEOUT,
        tokens: DEFAULT_TOKENS,
        missed: MissedFirings::CatchUp,
        grace: DEFAULT_GRACE,
        notify: None,
        paused: false,
        since: now,
    };
    AutomationChange {
        schedule: Some(schedule),
        ..others
    }
    .apply(&mut rule)?;
    Ok(rule)
}

/// The automations that can be read, by name, and why others cannot be read or cannot fire.
#[derive(Debug, Default)]
pub struct AutomationList {
    pub rules: Vec<AutomationRule>,
    pub faults: Vec<String>,
}

/// The saved automations of one home.
#[derive(Clone)]
pub struct Automations {
    troupe: Troupe,
    store: AutomationStore,
}

impl Troupe {
    pub fn automations(&self) -> Automations {
        Automations {
            troupe: self.clone(),
            store: AutomationStore::new(&self.dirs().data),
        }
    }
}

impl Automations {
    async fn with_rule<T: Send + 'static>(
        &self,
        name: &str,
        work: impl FnOnce(&AutomationStore, &str) -> Result<T, AutomationError> + Send + 'static,
    ) -> Result<T> {
        let store = self.store.clone();
        let name = name.to_owned();
        Ok(blocking(move || work(&store, &name)).await??)
    }

    pub async fn list(&self) -> Result<AutomationList> {
        let store = self.store.clone();
        let (rules, faults) = blocking(move || store.list()).await?;
        Ok(AutomationList { rules, faults })
    }

    pub async fn rule(&self, name: &str) -> Result<AutomationRule> {
        self.with_rule(name, AutomationStore::rule).await
    }

    /// A rule's firings, oldest first.
    pub async fn firings(&self, name: &str) -> Result<Vec<Firing>> {
        self.with_rule(name, AutomationStore::firings).await
    }

    /// Pauses a rule, or lets it fire again from now on. A running firing finishes.
    pub async fn set_paused(&self, name: &str, paused: bool) -> Result<()> {
        self.with_rule(name, move |store, name| store.set_paused(name, paused))
            .await
    }

    /// Changes a rule, from its next firing. `choices` go over its own. Its folder and its history stay.
    pub async fn edit(
        &self,
        name: &str,
        mut change: AutomationChange,
        choices: Choices,
    ) -> Result<AutomationRule> {
        let seen = self.rule(name).await?;
        let checked = unattended(choices.clone().over(&seen.choices))?;
        let project = self.troupe.project(&seen.cwd, checked.clone()).await?;
        self.troupe.check_bases(&checked).await?;
        let mut task = None;
        if change.prompt.is_some() || change.team.is_some() || change.script.is_some() {
            let new_task = project.automation_task(
                change.prompt.take(),
                change.team.take(),
                change.script.take(),
            );
            task = Some(new_task.await?);
        }
        // The rule may have been paused or edited during those checks.
        let apply = move |rule: &mut AutomationRule| -> Result<()> {
            rule.choices = unattended(choices.over(&rule.choices))?;
            if let Some(task) = task {
                rule.task = task;
            }
            change.apply(rule)
        };
        let store = self.store.clone();
        let name = name.to_owned();
        blocking(move || store.update(&name, apply)).await?
    }

    /// Removes a rule. Its runs stay.
    pub async fn remove(&self, name: &str) -> Result<()> {
        self.with_rule(name, AutomationStore::remove).await
    }

    /// Fires a rule now, and gives the firing with its answer or its fault. `None` when its last firing
    /// is still running. `warn` hears of a `notify` command that fails.
    pub async fn fire_now(
        &self,
        name: &str,
        cancel: &CancellationToken,
        warn: impl Fn(&str) + Send + Sync + 'static,
    ) -> Result<Option<(Firing, String)>> {
        Ok(self.scheduler(cancel, warn).fire_now(name).await?)
    }

    /// Fires each rule when it is due, until `shutdown` has wound the firings down. `warn` hears of
    /// the faults that have no firing to be recorded in.
    pub async fn serve(
        &self,
        shutdown: &CancellationToken,
        warn: impl Fn(&str) + Send + Sync + 'static,
    ) {
        let scheduler = self.scheduler(shutdown, warn);
        scheduler.serve(self.troupe.runtime()).await;
    }

    fn scheduler(
        &self,
        shutdown: &CancellationToken,
        warn: impl Fn(&str) + Send + Sync + 'static,
    ) -> Scheduler {
        let launcher = RuleLauncher {
            troupe: self.troupe.clone(),
            warn: Box::new(warn),
        };
        Scheduler::new(self.store.clone(), Arc::new(launcher), shutdown.clone())
    }
}

impl Project {
    /// Saves an automation that works in this folder, with these choices.
    pub async fn add_automation(&self, new: NewAutomation) -> Result<AutomationRule> {
        let choices = self.options.choices.clone();
        let task = self
            .automation_task(new.prompt, new.team, new.script)
            .await?;
        self.troupe.check_bases(&choices).await?;
        let others = AutomationChange {
            zone: new.zone,
            timeout: new.timeout,
            tokens: new.tokens.or(Some(usual_tokens(&self.config))),
            missed: new.missed,
            grace: new.grace,
            notify: new.notify,
            ..AutomationChange::default()
        };
        let rule = new_rule(
            &new.name,
            &self.cwd,
            (new.kind, new.when),
            task,
            choices,
            others,
        )?;
        let store = self.troupe.automations().store;
        Ok(blocking(move || store.add(&rule).map(|()| rule)).await??)
    }

    async fn automation_task(
        &self,
        prompt: Option<String>,
        team: Option<PathBuf>,
        script: Option<PathBuf>,
    ) -> Result<AutomationTask> {
        match (
            prompt.filter(|prompt| !prompt.trim().is_empty()),
            team,
            script,
        ) {
            (None, None, Some(file)) => {
                let file = self.cwd.join(file);
                crate::NewMessage::script(&file, &[], None).await?;
                Ok(AutomationTask::Script(file))
            }
            (Some(prompt), None, None) => {
                let masker = self.troupe.masker(&self.cwd).await?;
                Ok(AutomationTask::Prompt(masker.mask(&prompt).into_owned()))
            }
            (None, Some(file), None) => {
                // Its models are checked when it fires, since the process that serves has its own keys.
                let file = self.cwd.join(file);
                self.parse_team(&file, None).await?;
                Ok(AutomationTask::Team(file))
            }
            _ => Err(InvalidAutomation::Task.into()),
        }
    }

    /// Gives the process's pools the sizes that these settings name. Otherwise its first run's settings do.
    pub fn size_pools(&self) {
        self.troupe.runtime().size_pools(&self.config);
    }
}
