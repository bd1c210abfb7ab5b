//! A team's live board: what each task is doing, in a few lines.

use super::output::table;
use crate::views::fit;
use crate::views::{describe_usage, transcript::call_title};
use console::Term;
use std::{
    collections::HashMap,
    time::{Duration, Instant},
};
use troupe_core::{
    event::{Event, Record},
    ids::{SessionId, TaskId},
    model::Usage,
};
use troupe_teams::{Board, TaskStatus};

const MOST_ROWS: usize = 12;

#[derive(Default)]
pub struct LiveBoard {
    board: Board,
    tasks: HashMap<SessionId, TaskId>,
    doing: HashMap<SessionId, String>,
    usage: Usage,
    drawn: Option<(Instant, usize)>,
}

impl LiveBoard {
    pub fn of(records: &[Record]) -> Self {
        let mut live = Self::default();
        records.iter().for_each(|record| live.apply(record));
        live.usage = live.board.usage;
        live
    }

    /// Takes the events of the team and of all its sessions.
    pub fn apply(&mut self, record: &Record) {
        if record.session.is_root() {
            self.board.apply(record);
        }
        let doing = match &record.event {
            Event::TaskCreated(created) => {
                return drop(
                    self.tasks
                        .insert(created.session.clone(), created.task.clone()),
                );
            }
            event if event.usage().tokens() > 0 => return self.usage += event.usage(),
            Event::TurnEnd(_) => return drop(self.doing.remove(&record.session)),
            Event::Request(_) => "thinking".into(),
            Event::Call(call) => call_title(call),
            _ => return,
        };
        self.doing.insert(record.session.clone(), doing);
    }

    pub fn label(&self, session: &SessionId) -> Option<&str> {
        self.tasks.get(session).map(TaskId::as_str)
    }

    pub fn lines(&self, columns: usize, most: usize) -> Vec<String> {
        let count = |status| {
            self.board
                .tasks
                .iter()
                .filter(|task| task.status == status)
                .count()
        };
        let counts = TaskStatus::ALL
            .iter()
            .map(|status| (count(*status), status))
            .filter(|(n, _)| *n > 0)
            .map(|(n, status)| format!("{n} {status}"));
        let leader = self
            .doing
            .iter()
            .find(|(session, _)| session.as_str().ends_with("-leader"))
            .map(|(_, doing)| vec!["leader".into(), String::new(), doing.clone()]);
        let shown = [TaskStatus::Running, TaskStatus::Pending]
            .into_iter()
            .flat_map(|status| {
                self.board
                    .tasks
                    .iter()
                    .filter(move |task| task.status == status)
            });
        let row = |task: &troupe_teams::Task| {
            let doing = match task.status {
                TaskStatus::Running => self
                    .doing
                    .get(&task.session)
                    .map_or("merging and checking", String::as_str),
                _ => "waiting",
            };
            vec![
                fit(task.spec.id.as_str(), 24),
                fit(&task.spec.member, 16),
                fit(doing, columns.saturating_sub(46).max(12)),
            ]
        };
        let rows: Vec<Vec<String>> = leader
            .into_iter()
            .chain(shown.map(row))
            .take(most)
            .collect();
        let heading = format!(
            "── {} · {}",
            counts.collect::<Vec<_>>().join(", "),
            describe_usage(&self.usage)
        );
        let narrow =
            |line: &str| console::truncate_str(line, columns.saturating_sub(1), "…").into_owned();
        [narrow(&heading)]
            .into_iter()
            .chain(
                table(&rows)
                    .lines()
                    .map(|line| narrow(&format!("   {}", crate::views::inert(line)))),
            )
            .collect()
    }

    pub fn erase(&mut self) {
        self.drawn
            .take()
            .iter()
            .for_each(|(_, lines)| _ = Term::stderr().clear_last_lines(*lines));
    }

    /// Draws over the last drawing, unless that is younger than `pause`.
    pub fn draw(&mut self, pause: Duration) {
        if self.drawn.is_some_and(|(when, _)| when.elapsed() < pause) {
            return;
        }
        let terminal = Term::buffered_stderr();
        let (rows, columns) = terminal.size();
        let lines = self.lines(
            columns.into(),
            MOST_ROWS.min(usize::from(rows).saturating_sub(3)),
        );
        self.drawn
            .replace((Instant::now(), lines.len()))
            .iter()
            .for_each(|(_, old)| _ = terminal.clear_last_lines(*old));
        terminal
            .write_line(&lines.join("\n"))
            .and_then(|()| terminal.flush())
            .ok();
    }
}
