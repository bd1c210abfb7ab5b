//! `auto`: jobs on a schedule.

use crate::args::{Flags, Json};
use anyhow::{Result, bail};
use clap::{ArgGroup, Args, Subcommand};
use jiff::Timestamp;
use std::path::PathBuf;
use troupe::{
    Troupe,
    automations::{
        AutomationChange, AutomationRule, Automations, Firing, FiringStatus, MissedFirings,
        NewAutomation, ScheduleKind,
    },
    current_dir,
    event::Choices,
};
use troupe_terminal::{
    Exit, interruption,
    output::{self, note},
    usage,
};
use troupe_views::{
    automation::{describe_job, describe_missed, describe_next, local_time},
    fit, table,
};

const ONLY_WHILE_SERVING: &str = "Automations fire only while `troupe serve` is running.";

#[derive(Subcommand)]
pub enum Auto {
    /// Save a rule for this directory; it fires only while `troupe serve` runs
    #[command(
        after_help = "Examples:\n  troupe auto add digest --daily 09:00 --zone Asia/Shanghai --prompt \"Summarise yesterday's commits\"\n  troupe auto add nightly --cron \"0 3 * * 1-5\" --team team.toml"
    )]
    #[command(mut_group("schedule", |group| group.required(true)), mut_group("job", |group| group.required(true)))]
    Add(Box<Fields>),
    /// Change a rule; what you leave out stays, and so does its history
    #[command(
        after_help = "Examples:\n  troupe auto edit digest --daily 08:30\n  troupe auto edit digest --notify \"\""
    )]
    Edit(Box<Fields>),
    /// List the rules
    List(Json),
    /// Print when a rule is next due
    Next {
        name: String,
        /// RFC 3339; now, if absent
        #[arg(long)]
        from: Option<Timestamp>,
        #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..=10_000))]
        count: u16,
        #[command(flatten)]
        json: Json,
    },
    /// List a rule's firings, oldest first
    Runs {
        name: String,
        #[command(flatten)]
        json: Json,
    },
    /// Fire a rule now, and wait for it
    Run { name: String },
    /// Stop firing; a running firing finishes
    Pause { name: String },
    /// Fire again, from now on
    Resume { name: String },
    /// Remove a rule; its runs stay
    Remove { name: String },
}

#[derive(Args)]
#[command(group = ArgGroup::new("schedule"), group = ArgGroup::new("job"))]
pub struct Fields {
    name: String,
    /// Once, such as 2027-03-01T09:00
    #[arg(long, value_name = "TIME", group = "schedule")]
    at: Option<String>,
    /// Such as 2s, 15m or 6h
    #[arg(long, value_name = "DURATION", group = "schedule")]
    every: Option<String>,
    #[arg(long, value_name = "HH:MM", group = "schedule")]
    daily: Option<String>,
    #[arg(long, value_name = "DAY,HH:MM", group = "schedule")]
    weekly: Option<String>,
    #[arg(long, value_name = "EXPR", group = "schedule")]
    cron: Option<String>,
    /// An IANA time zone; this machine's, if absent
    #[arg(long, value_name = "IANA")]
    zone: Option<String>,
    #[arg(long, value_name = "TEXT", group = "job")]
    prompt: Option<String>,
    #[arg(long, value_name = "FILE", group = "job")]
    team: Option<PathBuf>,
    #[arg(long, value_name = "FILE", group = "job")]
    script: Option<PathBuf>,
    /// How long a firing may take [default: 1h]
    #[arg(long, value_name = "DURATION")]
    timeout: Option<String>,
    /// A firing's budget [default: 2000000]
    #[arg(long, value_name = "N")]
    tokens: Option<u64>,
    /// catch-up runs the last missed firing, within --grace; skip runs none [default: catch-up]
    #[arg(long)]
    missed: Option<MissedFirings>,
    /// [default: 1h]
    #[arg(long, value_name = "DURATION")]
    grace: Option<String>,
    /// Run after each firing, with its result on standard input and TROUPE_STATUS set
    #[arg(long, value_name = "COMMAND")]
    notify: Option<String>,
    #[command(flatten)]
    flags: Flags,
}

pub async fn auto(troupe: &Troupe, command: Auto, choices: &Choices) -> Result<Exit> {
    let automations = troupe.automations();
    match command {
        Auto::Add(arguments) => return add(troupe, *arguments, choices).await,
        Auto::Edit(arguments) => return edit(&automations, *arguments, choices).await,
        Auto::List(json) => return list(&automations, json.json).await,
        Auto::Next {
            name,
            from,
            count,
            json,
        } => {
            let rule = automations.rule(&name).await?;
            return next(&rule, from.unwrap_or_else(Timestamp::now), count, json.json);
        }
        Auto::Runs { name, json } => return runs(&automations, &name, json.json).await,
        Auto::Run { name } => return fire(&automations, &name).await,
        Auto::Pause { name } => automations.set_paused(&name, true).await?,
        Auto::Resume { name } => automations.set_paused(&name, false).await?,
        Auto::Remove { name } => automations.remove(&name).await?,
    }
    Ok(Exit::Done)
}

impl Fields {
    fn schedule(&self) -> Option<(ScheduleKind, String)> {
        let schedules = [
            (ScheduleKind::At, &self.at),
            (ScheduleKind::Every, &self.every),
            (ScheduleKind::Daily, &self.daily),
            (ScheduleKind::Weekly, &self.weekly),
            (ScheduleKind::Cron, &self.cron),
        ];
        schedules
            .into_iter()
            .find_map(|(kind, when)| Some((kind, when.clone()?)))
    }
}

async fn edit(automations: &Automations, fields: Fields, global: &Choices) -> Result<Exit> {
    let change = AutomationChange {
        schedule: fields.schedule(),
        zone: fields.zone,
        prompt: fields.prompt,
        team: fields.team.map(std::path::absolute).transpose()?,
        script: fields.script.map(std::path::absolute).transpose()?,
        timeout: fields.timeout,
        tokens: fields.tokens,
        missed: fields.missed,
        grace: fields.grace,
        notify: fields.notify,
    };
    describe(
        &automations
            .edit(&fields.name, change, fields.flags.over(global))
            .await?,
    )
}

async fn add(troupe: &Troupe, add: Fields, global: &Choices) -> Result<Exit> {
    let (kind, when) = add
        .schedule()
        .ok_or_else(|| usage("give a schedule, such as --daily 09:00"))?;
    let new = NewAutomation {
        name: add.name,
        kind,
        when,
        zone: add.zone,
        prompt: add.prompt,
        team: add.team,
        script: add.script,
        timeout: add.timeout,
        tokens: add.tokens,
        missed: add.missed,
        grace: add.grace,
        notify: add.notify,
    };
    let project = troupe
        .project(current_dir()?, add.flags.over(global))
        .await?;
    describe(&project.add_automation(new).await?)
}

fn describe(rule: &AutomationRule) -> Result<Exit> {
    note(ONLY_WHILE_SERVING);
    output::text(&format!(
        "{}: {} ({}), next at {}; {}.",
        rule.name,
        rule.schedule,
        rule.zone,
        describe_next(rule),
        describe_missed(rule)
    ))
}

async fn list(automations: &Automations, json: bool) -> Result<Exit> {
    let list = automations.list().await?;
    for fault in &list.faults {
        note(fault);
    }
    note(ONLY_WHILE_SERVING);
    if json {
        return output::json(&list.rules);
    }
    let row = |rule: &AutomationRule| {
        vec![
            rule.name.clone(),
            format!("{} ({})", rule.schedule, rule.zone),
            describe_next(rule),
            describe_missed(rule),
            fit(&describe_job(rule), 50),
        ]
    };
    output::text(&table(&list.rules.iter().map(row).collect::<Vec<_>>()))
}

fn next(rule: &AutomationRule, from: Timestamp, count: u16, json: bool) -> Result<Exit> {
    let times = rule.upcoming(from).take(count.into());
    let times: Vec<String> = times.map(|time| local_time(rule, time)).collect();
    if json {
        return output::json(&times);
    }
    output::text(&times.join("\n"))
}

async fn runs(automations: &Automations, name: &str, json: bool) -> Result<Exit> {
    let rule = automations.rule(name).await?;
    let firings = automations.firings(name).await?;
    if json {
        return output::json(&firings);
    }
    let row = |firing: &Firing| {
        let session = firing.session.as_ref().map(ToString::to_string);
        vec![
            local_time(&rule, firing.due),
            firing.status.to_string(),
            session.unwrap_or_default(),
            firing.note.clone().unwrap_or_default(),
        ]
    };
    output::text(&table(&firings.iter().map(row).collect::<Vec<_>>()))
}

async fn fire(automations: &Automations, name: &str) -> Result<Exit> {
    let Some((firing, text)) = automations.fire_now(name, &interruption()?, note).await? else {
        bail!("the last firing of `{name}` is still running, so this one was skipped");
    };
    let exit = match firing.status {
        FiringStatus::Done => return output::text(&text),
        FiringStatus::Failed => Exit::Failed,
        FiringStatus::Stopped => Exit::Stopped,
        _ => Exit::Interrupted,
    };
    note(&format!("troupe: {text}"));
    Ok(exit)
}
