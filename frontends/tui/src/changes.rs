//! `/diff` and `/undo`: of the team that has just ended, or else of the session.

use crate::{Ui, commands::parse_turn, markdown::diff_line, side::EndedTeam};
use anyhow::Result;
use troupe::{TaskAction, event::Choices};
use troupe_views::changes::{describe_undo_in_full, diff_notes};

impl EndedTeam {
    /// Whether `argument` is taken for a task, and not for a turn.
    fn means_task(&self, argument: &str) -> bool {
        parse_turn(argument).is_err() || self.tasks.iter().any(|id| id.as_str() == argument)
    }
}

impl Ui {
    /// `argument` is a task or a turn.
    pub(crate) async fn show_diff(&mut self, argument: &str) -> Result<()> {
        let diff = match &self.last_team {
            Some(team) if team.means_task(argument) => {
                self.troupe.diff_task(&team.id, argument).await?
            }
            Some(team) => self.troupe.diff(&team.id, parse_turn(argument)?).await?,
            None => {
                self.idle_session()
                    .await?
                    .diff(parse_turn(argument)?)
                    .await?
            }
        };
        for line in diff_notes(&diff) {
            self.say(&line);
        }
        let patch = String::from_utf8_lossy(&diff.patch);
        self.screen.print(patch.lines().map(diff_line).collect());
        Ok(())
    }

    pub(crate) async fn undo(&mut self, argument: &str) -> Result<()> {
        let choices = Choices::default();
        let report = match &self.last_team {
            Some(team) if !team.means_task(argument) => {
                self.troupe
                    .undo(&team.id, parse_turn(argument)?, choices)
                    .await?
            }
            Some(team) => {
                self.troupe
                    .move_task(&team.id, argument, TaskAction::Undo, choices)
                    .await?
            }
            None => {
                self.idle_session()
                    .await?
                    .undo(parse_turn(argument)?)
                    .await?
            }
        };
        let description = describe_undo_in_full(&report);
        if let Some(team) = &mut self.last_team {
            team.note += &format!("The user then used undo on it. {description}\n");
        }
        self.say(&description);
        Ok(())
    }
}
