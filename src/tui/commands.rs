//! Slash commands, `!command`, and the completion of both and of `@file`.

use super::{Message, Ui, markdown::diff_line, view};
use crate::{
    app,
    cli::{self, board::LiveBoard, explain, output},
    usage,
    views::{changes, trace::Trace},
};
use anyhow::Result;
use ratatui::style::Style;
use tokio_util::sync::CancellationToken;
use troupe_actors::{SessionHandle, undo::undo};
use troupe_core::{
    event::Choices,
    policy::{ModeChoice, SandboxLevel},
    session::{Delivery, Input},
};
use troupe_sandbox::Launch;
use troupe_tools::skills::{self, Skill};

const COMMANDS: &[(&str, &str)] = &[
    ("/model", "NAME: the model, from the next turn"),
    ("/mode", "NAME: the mode, from the next turn"),
    ("/preset", "NAME: start a session with this preset"),
    ("/knowledge", "NAME…, or none: the knowledge bases to use"),
    ("/skills", "list the skills; /NAME uses one"),
    ("/sessions", "list recent sessions, or open one by ID"),
    ("/new", "start a new session"),
    (
        "/fork",
        "go on in a copy of the session, or of its first N turns",
    ),
    ("/diff", "what the last turn changed, or turn N"),
    ("/undo", "take back the last turn's changes, or turn N's"),
    (
        "/rewind",
        "N: undo every turn after N, and go on from there in a fork",
    ),
    ("/compact", "summarise the history before the next request"),
    ("/explain", "where the last requests' tokens came from"),
    ("/team", "FILE [GOAL]: run a team"),
    ("/help", "these commands, and the keys"),
    ("/quit", "leave"),
];
const KEYS: &str =
    "Enter sends, or steers a running turn. Tab completes, or queues. Esc interrupts.
Alt+Enter or Ctrl+J makes a new line. Up and Down recall prompts; Alt+Up takes back a waiting one.
Shift+Tab takes the suggested mode, or the next. @path attaches a file. Ctrl+D leaves.
!command runs your own command, outside the sandbox, and tells the model what it printed.";
const MOST_FILES: usize = 50_000;

impl Ui {
    /// Words that could finish the one at the cursor, each with a note.
    pub(super) fn completions(&self) -> Vec<(String, String)> {
        let (word, text) = (self.editor.word(), self.editor.text());
        let bare = |names: Vec<String>| {
            names
                .into_iter()
                .map(|name| (name, String::new()))
                .collect::<Vec<_>>()
        };
        if let Some(part) = word.strip_prefix('@').map(str::to_lowercase) {
            let matching = self
                .files
                .iter()
                .flatten()
                .filter(|path| path.to_lowercase().contains(&part) && !path.contains(' '));
            return bare(matching.take(6).map(|path| format!("@{path}")).collect());
        }
        let mut words = match text.split_once(' ').map(|(command, _)| command) {
            None if text.starts_with('/') => COMMANDS
                .iter()
                .map(|(name, about)| ((*name).into(), (*about).into()))
                .collect(),
            Some("/mode") => bare(ModeChoice::ALL.iter().map(ToString::to_string).collect()),
            Some("/model") => bare(self.config.known_models()),
            Some("/preset") => bare(self.config.settings.presets.keys().cloned().collect()),
            Some("/knowledge") => bare(
                self.app
                    .bases()
                    .unwrap_or_default()
                    .0
                    .into_iter()
                    .map(|base| base.name)
                    .collect(),
            ),
            _ => Vec::new(),
        };
        words.retain(|(name, _)| {
            name.starts_with(word) && !text.split(' ').rev().skip(1).any(|done| done == name)
        });
        words.sort_by_key(|(name, _)| name != word);
        words
    }

    pub(super) async fn list_files(&mut self) -> Result<()> {
        let (files, messages) = (
            self.app.files(&self.cwd, &self.config).await?,
            self.messages.clone(),
        );
        tokio::task::spawn_blocking(move || {
            messages
                .send(Message::Files(troupe_tools::list_files(&files, MOST_FILES)))
                .is_ok()
        });
        Ok(())
    }

    pub(super) async fn choose(&mut self, chosen: Choices) -> Result<()> {
        let choices = chosen.clone().over(&self.choices);
        if chosen.mode.is_none() {
            self.app
                .check(&self.app.config(&self.cwd, &choices).await?, &choices)?;
        }
        if let Some(session) = &self.session {
            session.choose(chosen).await?;
        }
        self.choices = choices;
        Ok(())
    }

    async fn idle_session(&self) -> Result<SessionHandle> {
        let session = self
            .session
            .clone()
            .ok_or_else(|| usage("Nothing has happened in this session yet."))?;
        anyhow::ensure!(
            !self.transcript.busy,
            usage("Wait for the turn to end, or interrupt it with Esc.")
        );
        session.idle().await?;
        Ok(session)
    }

    async fn skills(&self) -> Result<Vec<Skill>> {
        Ok(skills::discover(
            &self.app.files(&self.cwd, &self.config).await?,
            &self.app.dirs.skill_folders(),
            &mut Vec::new(),
        ))
    }

    /// Whether the text was a command. A skill's name or a path is a prompt.
    pub(super) async fn slash(&mut self, typed: &str) -> Result<bool> {
        let (command, argument) = typed
            .trim()
            .split_once(char::is_whitespace)
            .map_or((typed.trim(), ""), |(command, rest)| (command, rest.trim()));
        let turn = || {
            Some(argument)
                .filter(|n| !n.is_empty())
                .map(|n| {
                    n.parse::<u32>()
                        .map_err(|_| usage(format!("`{n}` is not a turn's number")))
                })
                .transpose()
        };
        match (command, argument) {
            ("/model", "") => self.say(&format!(
                "Name one, such as: {}",
                self.config.known_models().join(", ")
            )),
            ("/model", name) => {
                self.choose(Choices {
                    model: Some(name.into()),
                    ..Choices::default()
                })
                .await?
            }
            ("/mode", name) => {
                self.choose(Choices {
                    mode: Some(name.parse().map_err(usage)?),
                    ..Choices::default()
                })
                .await?
            }
            ("/preset", name) => {
                self.config.preset(name)?;
                self.leave_session().await?;
                (self.choices.preset, self.choices.mode) = (Some(name.into()), None);
                self.say(&format!("── A new session, with the preset {name}"));
            }
            ("/knowledge", "") => {
                let names: Vec<String> = self
                    .app
                    .bases()?
                    .0
                    .into_iter()
                    .map(|base| base.name)
                    .collect();
                self.say(&format!(
                    "There are: {}. In use: {}.",
                    names.join(", "),
                    self.choices.bases.clone().unwrap_or_default().join(", ")
                ));
            }
            ("/knowledge", names) => {
                let bases = names
                    .split_whitespace()
                    .filter(|name| *name != "none")
                    .map(Into::into)
                    .collect();
                self.choose(Choices {
                    bases: Some(bases),
                    ..Choices::default()
                })
                .await?;
            }
            ("/skills", _) => {
                let rows: Vec<_> = self
                    .skills()
                    .await?
                    .into_iter()
                    .map(|skill| vec![format!("/{}", skill.name), skill.description])
                    .collect();
                self.say(&if rows.is_empty() {
                    "There are none. A skill is a folder with a SKILL.md, in .agents/skills.".into()
                } else {
                    output::table(&rows)
                });
            }
            ("/sessions", "") => {
                let runs = self.app.store.list()?.into_iter().take(15);
                self.say(&output::table(
                    &runs
                        .map(|run| {
                            vec![
                                run.id.to_string(),
                                run.status.to_string(),
                                crate::views::fit(&run.title, 50),
                            ]
                        })
                        .collect::<Vec<_>>(),
                ));
            }
            ("/sessions", id) => self.switch(id).await?,
            ("/new", _) => self
                .leave_session()
                .await
                .map(|()| self.say("── A new session"))?,
            ("/fork", _) => {
                self.switch(
                    self.app
                        .fork(self.idle_session().await?.id(), turn()?)
                        .await?
                        .as_str(),
                )
                .await?
            }
            ("/diff", _) => {
                let (_, diff) =
                    changes::diff(&self.app, &self.idle_session().await?.run().id, turn()?).await?;
                self.screen.print(if diff.is_empty() {
                    view::plain("No files were changed.", view::DIM)
                } else {
                    String::from_utf8_lossy(&diff)
                        .lines()
                        .map(diff_line)
                        .collect()
                });
            }
            ("/undo", _) => self.say(&changes::describe_undo(
                &undo(&self.idle_session().await?, turn()?).await?,
            )),
            ("/rewind", _) => self.rewind(turn()?).await?,
            ("/compact", _) => self
                .idle_session()
                .await?
                .feed(Input::Compact)
                .await
                .map(|()| self.say("The history is summarised before the next request."))?,
            ("/explain", _) => {
                let mut trace =
                    Trace::of(&self.app.records(self.idle_session().await?.id()).await?);
                trace
                    .requests
                    .drain(..trace.requests.len().saturating_sub(3));
                self.screen
                    .print(view::plain(&explain::render(&trace, false), Style::new()));
            }
            ("/team", arguments) => self.run_team(arguments).await?,
            ("/help", _) => self.say(&format!(
                "{}{KEYS}",
                output::table(
                    &COMMANDS
                        .iter()
                        .map(|(name, about)| vec![(*name).into(), (*about).into()])
                        .collect::<Vec<_>>()
                )
            )),
            ("/quit" | "/exit", _) => self.leaving = true,
            (name, _)
                if !name.starts_with('/')
                    || name[1..].contains('/')
                    || self
                        .skills()
                        .await?
                        .iter()
                        .any(|skill| skill.name == name[1..]) =>
            {
                return Ok(false);
            }
            (name, _) => {
                self.editor.insert(typed);
                return Err(usage(format!(
                    "There is no command {name}; {}",
                    troupe_config::document::suggestion(
                        name,
                        COMMANDS.iter().map(|(name, _)| *name)
                    )
                )));
            }
        }
        Ok(true)
    }

    async fn rewind(&mut self, keep: Option<u32>) -> Result<()> {
        let session = self.idle_session().await?;
        let turns = session.inspect(|state| state.turns).await?;
        let keep = keep.unwrap_or(turns.saturating_sub(1));
        let fork = self.app.fork(session.id(), Some(keep)).await?;
        for turn in (keep + 1..=turns).rev() {
            let report = undo(&session, Some(turn)).await?;
            self.say(&if report.undo.files.is_empty() {
                String::new()
            } else {
                changes::describe_undo(&report)
            });
        }
        self.switch(fork.as_str()).await
    }

    /// Runs `work` beside the UI, and prints what it gives.
    fn beside<F: Future<Output = Result<String>> + Send + 'static>(
        &mut self,
        work: impl FnOnce(CancellationToken) -> F,
    ) {
        let (work, messages) = (
            work(self.side.insert(CancellationToken::new()).clone()),
            self.messages.clone(),
        );
        self.side_tasks.spawn(async move {
            let lines = work.await.map_or_else(
                |error| view::plain(&format!("{error:#}"), view::WARNING),
                |text| view::plain(&text, Style::new()),
            );
            messages
                .send(Message::Print(lines))
                .and(messages.send(Message::SideEnded))
                .ok();
        });
    }

    pub(super) async fn run_command(&mut self, command: String) -> Result<()> {
        anyhow::ensure!(
            self.side.is_none(),
            usage("A command or a team is running already.")
        );
        let session = self.session(&command).await?;
        self.say(&format!("$ {command}"));
        self.beside(|cancel| async move {
            let site = session.site().await?;
            let launch = Launch::shell(
                &command,
                site.sandbox
                    .layout()
                    .profile(SandboxLevel::FullAccess, None),
            );
            let ran = troupe_tools::run_command(
                &site,
                launch,
                troupe_tools::DEFAULT_TIMEOUT,
                &cancel,
                8192,
            )
            .await
            .map_err(|error| anyhow::anyhow!(error.0))?;
            session
                .send(
                    &format!("The user ran `{command}`:\n{}", ran.text),
                    Delivery::Note,
                )
                .await?;
            Ok(ran.text)
        });
        Ok(())
    }

    async fn run_team(&mut self, arguments: &str) -> Result<()> {
        anyhow::ensure!(
            self.side.is_none(),
            usage("A command or a team is running already.")
        );
        let (file, goal) = arguments
            .split_once(char::is_whitespace)
            .map_or((arguments, None), |(file, goal)| (file, Some(goal)));
        let choices = Choices {
            mode: None,
            preset: None,
            ..self.choices.clone()
        };
        let config = self.app.config(&self.cwd, &choices).await?;
        let team = self.app.read_team(
            &self
                .cwd
                .join(if file.is_empty() { "team.toml" } else { file }),
            goal,
            &config,
            &choices,
        )?;
        let run = self
            .app
            .runtime
            .create_run(&self.cwd, config, self.audience(Message::Team))
            .await?;
        self.board = Some(LiveBoard::default());
        self.beside(|cancel| async move {
            let (_link, options) = (
                app::cancel_with(&run, &cancel),
                troupe_teams::Options {
                    choices,
                    review_plan: team.team.planned,
                    plan_only: false,
                },
            );
            let (report, records) = (
                troupe_teams::start(&run, team, options).await,
                run.log.read(&run.id.root(), 0).await,
            );
            run.close().await?;
            Ok(cli::team_summary(
                &report?,
                &troupe_workspace::undo::History::of(&records?),
            ))
        });
        Ok(())
    }
}
