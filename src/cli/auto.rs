//! `auto`: jobs on a schedule.

use super::{
    Exit,
    args::{Flags, Json},
    output::{self, note, table},
};
use crate::views::fit;
use crate::{
    App,
    app::current_dir,
    firing::{ONLY_WHILE_SERVING, Typed},
    views::automation::{describe_job, describe_missed, describe_next, local_time},
};
use anyhow::{Result, bail};
use clap::{ArgGroup, Args, Subcommand};
use jiff::Timestamp;
use std::path::PathBuf;
use troupe_actors::automation::{FiringStatus, Missed, Rule};
use troupe_core::event::Choices;

#[derive(Subcommand)]
pub enum Auto {
    /// Save a rule for this directory; it fires only while `troupe serve` runs
    #[command(
        after_help = "Examples:\n  troupe auto add digest --daily 09:00 --zone Asia/Shanghai --prompt \"Summarise yesterday's commits\"\n  troupe auto add nightly --cron \"0 3 * * 1-5\" --team team.toml"
    )]
    Add(Box<Add>),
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
#[command(group = ArgGroup::new("schedule").required(true), group = ArgGroup::new("job").required(true))]
pub struct Add {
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
    /// How long a firing may take [default: 1h]
    #[arg(long, value_name = "DURATION")]
    timeout: Option<String>,
    /// A firing's budget [default: 2000000]
    #[arg(long, value_name = "N")]
    tokens: Option<u64>,
    /// catch-up runs the last missed firing, within --grace; skip runs none [default: catch-up]
    #[arg(long)]
    missed: Option<Missed>,
    /// [default: 1h]
    #[arg(long, value_name = "DURATION")]
    grace: Option<String>,
    /// Run after each firing, with its result on standard input and TROUPE_STATUS set
    #[arg(long, value_name = "COMMAND")]
    notify: Option<String>,
    #[command(flatten)]
    flags: Flags,
}

pub async fn auto(app: &App, command: Auto, choices: &Choices) -> Result<Exit> {
    let book = app.automations();
    match command {
        Auto::Add(add) => {
            let Add {
                name,
                at,
                every,
                daily,
                weekly,
                cron,
                zone,
                prompt,
                team,
                timeout,
                tokens,
                missed,
                grace,
                notify,
                flags,
            } = *add;
            let kinds = [
                ("at", at),
                ("every", every),
                ("daily", daily),
                ("weekly", weekly),
                ("cron", cron),
            ];
            let (kind, when) = kinds
                .into_iter()
                .find_map(|(kind, when)| Some((kind.to_owned(), when?)))
                .unwrap_or_default();
            let typed = Typed {
                name,
                kind,
                when,
                zone,
                prompt,
                team,
                timeout,
                tokens,
                missed,
                grace,
                notify,
            };
            let rule = app
                .add_automation(typed, current_dir()?, flags.over(choices))
                .await?;
            note(ONLY_WHILE_SERVING);
            output::text(&format!(
                "{}: {} ({}), next at {}; {}.",
                rule.name,
                rule.schedule,
                rule.zone,
                describe_next(&rule),
                describe_missed(&rule)
            ))
        }
        Auto::List(json) => {
            let (rules, faults) = book.survey();
            faults.iter().for_each(|fault| note(fault));
            note(ONLY_WHILE_SERVING);
            let row = |rule: &Rule| {
                vec![
                    rule.name.clone(),
                    format!("{} ({})", rule.schedule, rule.zone),
                    describe_next(rule),
                    describe_missed(rule),
                    fit(&describe_job(rule), 50),
                ]
            };
            if json.json {
                output::json(&rules)
            } else {
                output::text(&table(&rules.iter().map(row).collect::<Vec<_>>()))
            }
        }
        Auto::Next {
            name,
            from,
            count,
            json,
        } => {
            let rule = book.rule(&name)?;
            let times: Vec<String> = rule
                .upcoming(from.unwrap_or_else(Timestamp::now))
                .take(count.into())
                .map(|time| local_time(&rule, time))
                .collect();
            if json.json {
                output::json(&times)
            } else {
                output::text(&times.join("\n"))
            }
        }
        Auto::Runs { name, json } => {
            let (rule, firings) = (book.rule(&name)?, book.firings(&name)?);
            let row = |firing: &troupe_actors::automation::Firing| {
                let session = firing.session.as_ref().map(ToString::to_string);
                vec![
                    local_time(&rule, firing.due),
                    firing.status.to_string(),
                    session.unwrap_or_default(),
                    firing.note.clone().unwrap_or_default(),
                ]
            };
            if json.json {
                output::json(&firings)
            } else {
                output::text(&table(&firings.iter().map(row).collect::<Vec<_>>()))
            }
        }
        Auto::Run { name } => match app
            .scheduler(output::interruption()?)
            .fire_now(&name)
            .await?
        {
            None => bail!("the last firing of `{name}` is still running, so this one was skipped"),
            Some((firing, text)) if firing.status == FiringStatus::Done => output::text(&text),
            Some((firing, text)) => {
                note(&format!("troupe: {text}"));
                Ok(firing
                    .status
                    .as_str()
                    .parse::<troupe_core::event::Outcome>()
                    .map_or(Exit::Interrupted, Into::into))
            }
        },
        Auto::Pause { name } => Ok(book.set_paused(&name, true).map(|()| Exit::Done)?),
        Auto::Resume { name } => Ok(book.set_paused(&name, false).map(|()| Exit::Done)?),
        Auto::Remove { name } => Ok(book.remove(&name).map(|()| Exit::Done)?),
    }
}
