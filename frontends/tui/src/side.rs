//! What runs beside the session, one at a time: the person's own `!command`, or a team.

use crate::{Message, Ui, view};
use anyhow::Result;
use ratatui::style::Style;
use tokio::task::JoinHandle;
use troupe::{
    CancellationToken, EventStream, Prompts,
    event::{Choices, Record},
    ids::{RunId, TaskId},
    task::OrTrace,
    team::{PlanOptions, TeamOutcome},
    text,
};
use troupe_terminal::usage;
use troupe_views::{
    board::LiveBoard,
    team::{describe_built_in, summary},
};

/// Of a team's report, in what the session's model is told.
const REPORT_BYTES: usize = 8000;

/// A `!command` or a team that is running.
pub struct SideWork {
    cancel: CancellationToken,
    task: JoinHandle<()>,
}

impl SideWork {
    pub fn cancel(&self) {
        self.cancel.cancel();
    }
}

pub enum SideOutcome {
    Printed(String),
    Team(Box<TeamOutcome>),
}

/// A team that `/diff` and `/undo` mean, until the session changes a file.
pub struct EndedTeam {
    pub id: RunId,
    pub tasks: Vec<TaskId>,
    /// What the model is told of it with the next prompt.
    pub note: String,
}

/// What the UI shows of a team that is running.
pub struct WatchedTeam {
    pub board: LiveBoard,
    pub events: EventStream,
    pub prompts: Prompts,
}

impl Ui {
    pub(crate) async fn run_command(&mut self, command: String) -> Result<()> {
        self.refuse_if_side_is_busy()?;
        let session = self.session_or_new(&command).await?;
        self.say(&format!("$ {command}"));
        self.start_side_work(|cancel| async move {
            Ok(SideOutcome::Printed(
                session.run_command(&command, &cancel).await?,
            ))
        });
        Ok(())
    }

    /// `arguments` are a team file and a goal, both optional. A goal alone is for the built-in team.
    pub(crate) async fn run_team(&mut self, arguments: &str) -> Result<()> {
        self.refuse_if_side_is_busy()?;
        let (file, goal) = match arguments.split_once(char::is_whitespace) {
            Some((file, goal)) => (file, Some(goal)),
            None if arguments.is_empty() => ("team.toml", None),
            None => (arguments, None),
        };
        // The members have modes and presets of their own.
        let choices = Choices {
            mode: None,
            preset: None,
            ..self.choices().clone()
        };
        let project = self.project.with_choices(choices).await?;
        let is_file =
            file.ends_with(".toml") || (goal.is_none() && project.cwd().join(file).is_file());
        let file = if is_file {
            project.read_team(file, goal).await?
        } else {
            let file = project.built_in_team(arguments, None).await?;
            self.say(&describe_built_in(&file));
            file
        };
        let plan = PlanOptions {
            review: file.team.planned,
            plan_only: false,
        };
        let team = project.start_team(file, plan).await?;
        self.team = Some(WatchedTeam {
            board: LiveBoard::new(team.board_at_start()),
            events: team.events(),
            prompts: team.prompts(),
        });
        self.start_side_work(|cancel| async move {
            Ok(SideOutcome::Team(Box::new(
                team.wait_or_cancel(&cancel).await?,
            )))
        });
        Ok(())
    }

    pub(crate) fn show_side_outcome(&mut self, outcome: SideOutcome) {
        let text = match outcome {
            SideOutcome::Printed(text) => text,
            SideOutcome::Team(outcome) => {
                let summary = summary(&outcome);
                let report = text::head_and_tail(&outcome.report.report, REPORT_BYTES);
                let earlier = self
                    .last_team
                    .take()
                    .map(|team| team.note)
                    .unwrap_or_default();
                self.last_team = Some(EndedTeam {
                    id: outcome.report.id.clone(),
                    tasks: outcome
                        .report
                        .tasks
                        .iter()
                        .map(|task| task.id.clone())
                        .collect(),
                    note: format!(
                        "{earlier}The user ran a team in these files. Its report:\n{report}\n{summary}\n"
                    ),
                });
                summary
            }
        };
        self.screen.print(view::plain(&text, Style::new()));
    }

    fn refuse_if_side_is_busy(&self) -> Result<()> {
        if self.side.is_some() {
            return Err(usage("A command or a team is running already."));
        }
        Ok(())
    }

    /// Runs `work` beside the UI, and has what it gives printed.
    fn start_side_work<F>(&mut self, work: impl FnOnce(CancellationToken) -> F)
    where
        F: Future<Output = troupe::Result<SideOutcome>> + Send + 'static,
    {
        let cancel = CancellationToken::new();
        let work = work(cancel.clone());
        let messages = self.messages.clone();
        let task = tokio::spawn(async move {
            messages.send(Message::SideEnded(work.await)).await.ok();
        });
        self.side = Some(SideWork { cancel, task });
    }

    /// Waits for the side work to end, and shows the last of a team's events.
    pub(crate) async fn end_side_work(&mut self) {
        if let Some(side) = self.side.take() {
            side.task.await.or_trace("running a command or a team");
        }
        let Some(mut team) = self.team.take() else {
            return;
        };
        while let Some(Ok(record)) = team.events.next_ready().await {
            self.show_team_event(&record);
        }
    }

    pub(crate) fn show_team_event(&mut self, record: &Record) {
        if let Some(team) = &mut self.team {
            team.board.apply(record);
        }
        self.screen.print(view::team_lines(record));
    }
}
