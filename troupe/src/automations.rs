//! Automations: a prompt or a team, on a schedule.

mod launcher;
mod notify;

pub use crate::error::InvalidAutomation;
pub use troupe_actors::automation::{
    AutomationError, AutomationRule, AutomationTask, Firing, FiringStatus, MissedFirings, Schedule,
    ScheduleError, ScheduleKind, parse_duration,
};

use crate::{error::Result, project::Project, troupe::Troupe};
use jiff::{Timestamp, tz::TimeZone};
use launcher::RuleLauncher;
use serde::Deserialize;
use std::{path::PathBuf, sync::Arc};
use tokio_util::sync::CancellationToken;
use troupe_actors::automation::{AutomationStore, Scheduler};
use troupe_config::Config;
use troupe_core::policy::{Approval, SandboxLevel};
use troupe_task::blocking;

const DEFAULT_TIMEOUT: &str = "1h";
const DEFAULT_GRACE: &str = "1h";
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
    /// Either this or `team`.
    pub prompt: Option<String>,
    pub team: Option<PathBuf>,
    pub timeout: Option<String>,
    /// The budget of one firing.
    pub tokens: Option<u64>,
    pub missed: Option<MissedFirings>,
    pub grace: Option<String>,
    /// A command that is told of each firing's end.
    pub notify: Option<String>,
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
        let name = new.name.trim();
        if !(1..=64).contains(&name.chars().count()) || new.name.contains(char::is_control) {
            return Err(InvalidAutomation::Name.into());
        }
        let mut choices = self.options.choices.clone();
        if choices.sandbox == Some(SandboxLevel::FullAccess)
            || choices.approval == Some(Approval::Ask)
        {
            return Err(InvalidAutomation::Rights.into());
        }
        choices
            .settings
            .retain(|pair| !Config::is_secret_pair(pair));
        let zone = match new.zone {
            Some(zone) => TimeZone::get(zone.trim()).map_err(|_| InvalidAutomation::Zone(zone))?,
            None => TimeZone::system(),
        };
        let task = self.automation_task(new.prompt, new.team).await?;
        self.troupe.check_bases(&choices).await?;
        let now = Timestamp::now();
        let usual_tokens = self.config.settings.budget.tokens.min(DEFAULT_TOKENS);
        let rule = AutomationRule {
            name: name.into(),
            cwd: self.cwd.clone(),
            schedule: Schedule::parse(new.kind, &new.when, &zone, now)?,
            zone: zone.iana_name().unwrap_or("local").into(),
            task,
            choices,
            timeout: parse_duration(new.timeout.as_deref().unwrap_or(DEFAULT_TIMEOUT))?,
            tokens: new.tokens.unwrap_or(usual_tokens),
            missed: new.missed.unwrap_or(MissedFirings::CatchUp),
            grace: parse_duration(new.grace.as_deref().unwrap_or(DEFAULT_GRACE))?,
            notify: new.notify,
            paused: false,
            since: now,
        };
        let store = self.troupe.automations().store;
        Ok(blocking(move || store.add(&rule).map(|()| rule)).await??)
    }

    async fn automation_task(
        &self,
        prompt: Option<String>,
        team: Option<PathBuf>,
    ) -> Result<AutomationTask> {
        match (prompt.filter(|prompt| !prompt.trim().is_empty()), team) {
            (Some(prompt), None) => {
                let masker = self.troupe.masker(&self.cwd).await?;
                Ok(AutomationTask::Prompt(masker.mask(&prompt).into_owned()))
            }
            (None, Some(file)) => {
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
