//! The automations' page, and what can be done to a rule.

use crate::{Server, http::bad_request};
use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use minijinja::{Value, context};
use serde::Deserialize;
use std::path::PathBuf;
use troupe::{
    automations::{AutomationChange, MissedFirings, ScheduleKind},
    event::Choices,
};
use troupe_terminal::output::note;
use troupe_views::automation;

const SHOWN_FIRINGS: usize = 8;

/// What to change in a rule. What is left out stays.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Edit {
    name: String,
    kind: Option<ScheduleKind>,
    when: Option<String>,
    zone: Option<String>,
    prompt: Option<String>,
    team: Option<PathBuf>,
    script: Option<PathBuf>,
    timeout: Option<String>,
    tokens: Option<u64>,
    missed: Option<MissedFirings>,
    grace: Option<String>,
    notify: Option<String>,
}

impl Server {
    pub(super) async fn automations_view(&self) -> Result<Value> {
        let automations = self.troupe.automations();
        let list = automations.list().await?;
        let mut rules = Vec::new();
        for rule in list.rules {
            // A history that cannot be read is among the faults.
            let firings = automations.firings(&rule.name).await.unwrap_or_default();
            rules.push(context! {
                schedule => rule.schedule.to_string(),
                next => rule.upcoming(Timestamp::now()).next(),
                job => automation::describe_job(&rule),
                missed => automation::describe_missed(&rule),
                timeout => format!("{:#}", SignedDuration::try_from(rule.timeout)?),
                firings => firings.iter().rev().take(SHOWN_FIRINGS).collect::<Vec<_>>(),
                rule,
            });
        }
        Ok(context! { rules, faults => list.faults, cwd => self.cwd })
    }

    pub(super) async fn edit_automation(&self, edit: Edit) -> Result<()> {
        let schedule = match (edit.kind, edit.when) {
            (Some(_), None) => return Err(bad_request("give the new schedule with its kind")),
            (None, Some(when)) => {
                let rule = self.troupe.automations().rule(&edit.name).await?;
                Some((rule.schedule.kind(), when))
            }
            (kind, when) => kind.zip(when),
        };
        let change = AutomationChange {
            schedule,
            zone: edit.zone,
            prompt: edit.prompt,
            team: edit.team,
            script: edit.script,
            timeout: edit.timeout,
            tokens: edit.tokens,
            missed: edit.missed,
            grace: edit.grace,
            notify: edit.notify,
        };
        let automations = self.troupe.automations();
        automations
            .edit(&edit.name, change, Choices::default())
            .await?;
        Ok(())
    }

    /// Fires an automation in the background, if its files can be read.
    pub(super) async fn fire(&self, name: String) -> Result<()> {
        let automations = self.troupe.automations();
        automations.firings(&name).await?;
        let shutdown = self.shutdown.clone();
        self.drivers.spawn(async move {
            if let Err(error) = automations.fire_now(&name, &shutdown, note).await {
                note(&format!("Automation `{name}`: {error}"));
            }
        });
        Ok(())
    }
}
