//! Makes an automation's rule from what a person typed, and runs its firings.

use crate::{App, app, usage};
use anyhow::Result;
use async_trait::async_trait;
use jiff::{Timestamp, tz::TimeZone};
use serde::Deserialize;
use std::{path::PathBuf, sync::Arc, time::Duration};
use tokio::io::AsyncWriteExt;
use tokio_util::sync::CancellationToken;
use troupe_actors::{
    Audience, Brief, Meter, Part, Run, RunError,
    automation::{
        Book, Fired, Firing, Job, Launcher, Missed, Rule, Schedule, Scheduler, parse_duration,
    },
    blocking,
};
use troupe_config::Config;
use troupe_core::{
    event::{Budget, Choices, Outcome, Record},
    ids::{MessageId, RunId},
    policy::{Approval, SandboxLevel},
    session::{Delivery, Envelope, Input, State},
};
use troupe_sandbox::{Launch, Sandbox};

pub const ONLY_WHILE_SERVING: &str = "Automations fire only while `troupe serve` is running.";
const NOTIFY_TIMEOUT: Duration = Duration::from_secs(30);

/// A rule as it is typed, on the command line or in the workbench.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Typed {
    pub name: String,
    pub kind: String,
    pub when: String,
    pub zone: Option<String>,
    pub prompt: Option<String>,
    pub team: Option<PathBuf>,
    pub timeout: Option<String>,
    pub tokens: Option<u64>,
    pub missed: Option<Missed>,
    pub grace: Option<String>,
    pub notify: Option<String>,
}

impl App {
    pub fn automations(&self) -> Book {
        Book::new(&self.dirs.data)
    }

    pub fn scheduler(&self, shutdown: CancellationToken) -> Scheduler {
        Scheduler {
            book: self.automations(),
            launcher: Arc::new(self.clone()),
            shutdown,
            firings: Default::default(),
        }
    }

    pub async fn add_automation(
        &self,
        typed: Typed,
        cwd: PathBuf,
        mut choices: Choices,
    ) -> Result<Rule> {
        let (config, now) = (self.config(&cwd, &choices).await?, Timestamp::now());
        anyhow::ensure!(
            (1..=64).contains(&typed.name.trim().chars().count())
                && !typed.name.contains(char::is_control),
            usage("an automation's name is 1 to 64 characters on one line")
        );
        anyhow::ensure!(
            choices.sandbox != Some(SandboxLevel::FullAccess)
                && choices.approval != Some(Approval::Ask),
            usage("a firing has at most workspace-write, and nobody to ask")
        );
        let unknown = |name: &str| {
            usage(format!(
                "`{name}` is not a time zone; use an IANA name, such as Asia/Shanghai"
            ))
        };
        let zone = typed.zone.as_deref().map_or_else(
            || Ok(TimeZone::system()),
            |name| TimeZone::get(name.trim()).map_err(|_| unknown(name)),
        )?;
        let masker = self.masker(&cwd).await?;
        let job = match (
            typed.prompt.filter(|prompt| !prompt.trim().is_empty()),
            typed.team.map(|file| cwd.join(file)),
        ) {
            (Some(prompt), None) => Job::Prompt(masker.mask(&prompt).into_owned()),
            (None, Some(file)) => {
                troupe_teams::TeamFile::read(&file, None, &config).map(|_| Job::Team(file))?
            }
            _ => return Err(usage("give either a prompt or a team file")),
        };
        self.check_bases(choices.bases.iter().flatten())?;
        choices
            .settings
            .retain(|pair| !Config::is_secret_pair(pair));
        let duration = |typed: Option<String>, usual| {
            parse_duration(typed.as_deref().unwrap_or(usual)).map_err(usage)
        };
        let rule = Rule {
            name: typed.name.trim().into(),
            schedule: Schedule::parse(&typed.kind, &typed.when, &zone, now).map_err(usage)?,
            zone: zone.iana_name().unwrap_or("local").into(),
            timeout: duration(typed.timeout, "1h")?,
            grace: duration(typed.grace, "1h")?,
            tokens: typed
                .tokens
                .unwrap_or(config.settings.budget.tokens.min(2_000_000)),
            missed: typed.missed.unwrap_or(Missed::CatchUp),
            notify: typed.notify,
            paused: false,
            since: now,
            cwd,
            job,
            choices,
        };
        let book = self.automations();
        Ok(blocking(move || Ok(book.add(&rule).map(|()| rule)?)).await?)
    }

    async fn fire(&self, rule: &Rule, id: &RunId, cancel: &CancellationToken) -> Result<Fired> {
        let choices = Choices {
            approval: Some(Approval::Never),
            ..rule.choices.clone()
        };
        let (mut team, config) = (None, self.config(&rule.cwd, &choices).await?);
        let (run, records) = match &rule.job {
            _ if self.exists(id) => self.open_run(id, &choices, Audience::default()).await?,
            job => {
                match job {
                    Job::Team(file) => team = Some(self.read_team(file, None, &config, &choices)?),
                    Job::Prompt(_) => self.check(&config, &choices)?,
                }
                (
                    self.runtime
                        .create_run_as(id.clone(), &rule.cwd, config, Audience::default())
                        .await?,
                    Vec::new(),
                )
            }
        };
        let fired = match &rule.job {
            Job::Prompt(prompt) => fire_prompt(&run, records, rule, prompt, choices, cancel).await,
            Job::Team(_) => {
                let options = troupe_teams::Options {
                    choices: Choices {
                        sandbox: choices.sandbox.or(Some(SandboxLevel::WorkspaceWrite)),
                        ..choices
                    },
                    ..Default::default()
                };
                team.iter_mut().for_each(|file| {
                    file.team.budget.tokens = file.team.budget.tokens.min(rule.tokens)
                });
                let _link = app::cancel_with(&run, cancel);
                let report = match team {
                    Some(file) => troupe_teams::start(&run, file, options).await,
                    None => troupe_teams::resume(&run, &records, options).await,
                };
                report.map(|report| Fired {
                    outcome: report.status,
                    text: format!("{}\n{}", report.reason, report.report)
                        .trim()
                        .into(),
                })
            }
        };
        Ok(run.close().await.and(fired)?)
    }
}

async fn fire_prompt(
    run: &Arc<Run>,
    records: Vec<Record>,
    rule: &Rule,
    prompt: &str,
    choices: Choices,
    cancel: &CancellationToken,
) -> Result<Fired, RunError> {
    let mut brief = Brief::new(
        run.id.root(),
        Part::Scheduled,
        &format!("{}: {prompt}", rule.name),
        choices,
    );
    let budget = Budget {
        tokens: rule.tokens,
        ..run.setting().config.settings.budget
    };
    brief.meter = Some(Arc::new(Meter::new(
        budget,
        State::fold(&records).usage,
        Duration::ZERO,
    )));
    let (resuming, session) = (!records.is_empty(), run.session_from(brief, records).await?);
    let worked = async {
        session
            .feed(if resuming {
                Input::Recover { resume: true }
            } else {
                Input::Message(Envelope::new(
                    MessageId::new("firing"),
                    prompt,
                    Delivery::Queue,
                ))
            })
            .await?;
        session.idle_or_cancel(cancel).await
    };
    let worked = worked.await;
    let conclusion = session.close().await.and(worked)?;
    Ok(Fired {
        outcome: conclusion.end.outcome,
        text: if conclusion.end.outcome == Outcome::Done {
            conclusion.answer.to_string()
        } else {
            conclusion.end.reason
        },
    })
}

#[async_trait]
impl Launcher for App {
    fn exists(&self, run: &RunId) -> bool {
        self.store.info(run).is_some()
    }

    async fn launch(
        &self,
        rule: &Rule,
        run: &RunId,
        cancel: &CancellationToken,
    ) -> Result<Fired, RunError> {
        self.fire(rule, run, cancel)
            .await
            .map_err(|error| RunError::Failed(format!("{error:#}")))
    }

    /// The command is the person's own, so it runs unconfined. The outcome reaches it only as data.
    async fn notify(&self, rule: &Rule, firing: &Firing, text: &str) {
        let Some(command) = &rule.notify else { return };
        let notified = async {
            let config = self
                .config(&rule.cwd, &rule.choices)
                .await
                .or(self.config("/".as_ref(), &Choices::default()).await)?;
            let (mut layout, backends) = troupe_actors::layout_for(
                &config,
                if rule.cwd.is_dir() {
                    &rule.cwd
                } else {
                    "/".as_ref()
                },
            );
            layout.state = self
                .dirs
                .data
                .join("scratch")
                .join(troupe_actors::random_id());
            let session = firing.session.as_ref().map_or("", RunId::as_str);
            let env = [
                ("TROUPE_AUTOMATION", rule.name.as_str()),
                ("TROUPE_STATUS", firing.status.as_str()),
                ("TROUPE_SESSION", session),
            ];
            let launch = Launch {
                env: env.map(|(name, value)| (name.into(), value.into())).into(),
                ..Launch::shell(command, layout.profile(SandboxLevel::FullAccess, None))
            };
            let sandbox = Sandbox::new(layout, backends);
            let (mut process, mut input, mut output, mut errors) =
                sandbox.spawn_piped(launch).await?;
            let text = text.to_owned();
            tokio::spawn(async move {
                let feed = async move { input.write_all(text.as_bytes()).await };
                let (mut one, mut two) = (tokio::io::sink(), tokio::io::sink());
                let _ = tokio::join!(
                    feed,
                    tokio::io::copy(&mut output, &mut one),
                    tokio::io::copy(&mut errors, &mut two)
                );
            });
            let exit = tokio::time::timeout(NOTIFY_TIMEOUT, process.wait()).await;
            sandbox.close().await;
            anyhow::ensure!(
                exit == Ok(troupe_sandbox::Exit::Code(0)),
                "it did not exit with 0 within {} s",
                NOTIFY_TIMEOUT.as_secs()
            );
            Ok(())
        };
        if let Err(error) = notified.await {
            self.warn(&format!(
                "The notify command of `{}` failed: {error}",
                rule.name
            ));
        }
    }

    fn warn(&self, fault: &str) {
        crate::cli::output::note(fault);
    }
}
