//! A team's live board: what each task is doing, in a few lines.

use crate::{describe_usage, fit, inert, table, transcript::call_title};
use std::collections::HashMap;
use troupe::{
    event::{Event, Record},
    ids::{SessionId, TaskId},
    model::{Purpose, Usage},
    team::{Board, LEADER, Task, TaskStatus},
};

/// A team's board, kept up to date from its events, with what each session is doing now.
#[derive(Default)]
pub struct LiveBoard {
    board: Board,
    tasks: HashMap<SessionId, TaskId>,
    activities: HashMap<SessionId, String>,
    /// The reviewers that are at work, each with the session whose work it reads.
    reviewers: HashMap<SessionId, SessionId>,
    usage: Usage,
}

impl LiveBoard {
    /// Starts from a team's board as it stood before the events that are to come.
    pub fn new(board: &Board) -> Self {
        let tasks = board.tasks.iter();
        Self {
            tasks: tasks
                .map(|task| (task.session.clone(), task.spec.id.clone()))
                .collect(),
            activities: HashMap::new(),
            reviewers: HashMap::new(),
            usage: board.usage,
            board: board.clone(),
        }
    }

    /// Takes the events of the team and of all its sessions.
    pub fn apply(&mut self, record: &Record) {
        if record.session.is_root() {
            self.board.apply(record);
        }
        let usage = record.event.usage();
        if usage.tokens() > 0 {
            self.usage += usage;
            return;
        }
        let session = &record.session;
        match &record.event {
            Event::TaskCreated(created) => {
                self.tasks
                    .insert(created.session.clone(), created.task.clone());
            }
            Event::TurnStart(start) if start.purpose == Purpose::Review => {
                if let Some((author, _)) = session.as_str().rsplit_once('-') {
                    self.reviewers
                        .insert(session.clone(), SessionId::new(author));
                }
            }
            Event::TurnEnd(_) => {
                self.reviewers.remove(session);
                self.activities.remove(session);
            }
            Event::Request(_) => {
                self.activities.insert(session.clone(), "thinking".into());
            }
            Event::Call(call) => {
                self.activities.insert(session.clone(), call_title(call));
            }
            _ => {}
        }
    }

    /// The id of the task that a session works on.
    pub fn label(&self, session: &SessionId) -> Option<&str> {
        self.tasks.get(session).map(TaskId::as_str)
    }

    /// A heading and at most `most` rows: the leader, the running tasks, then the pending ones.
    pub fn lines(&self, columns: usize, most: usize) -> Vec<String> {
        let running = self.tasks_with(TaskStatus::Running);
        let pending = self.tasks_with(TaskStatus::Pending);
        let task_rows = running
            .chain(pending)
            .map(|task| self.task_row(task, columns));
        let rows: Vec<Vec<String>> = self
            .leader_row()
            .into_iter()
            .chain(task_rows)
            .take(most)
            .collect();
        let truncate =
            |line: &str| console::truncate_str(line, columns.saturating_sub(1), "…").into_owned();
        let mut lines = vec![truncate(&self.heading())];
        for line in table(&rows).lines() {
            lines.push(truncate(&format!("   {}", inert(line))));
        }
        lines
    }

    fn tasks_with(&self, status: TaskStatus) -> impl Iterator<Item = &Task> {
        self.board
            .tasks
            .iter()
            .filter(move |task| task.status == status)
    }

    fn heading(&self) -> String {
        let mut counts = Vec::new();
        for status in TaskStatus::ALL {
            let tasks = self
                .tasks_with(*status)
                .filter(|task| task.candidate.is_none())
                .count();
            if tasks > 0 {
                counts.push(format!("{tasks} {status}"));
            }
        }
        format!("── {} · {}", counts.join(", "), describe_usage(&self.usage))
    }

    /// The leader's row, while it is at work.
    fn leader_row(&self) -> Option<Vec<String>> {
        let (_, activity) = self
            .activities
            .iter()
            .find(|(session, _)| **session == session.run().root().child(LEADER))?;
        Some(vec!["leader".into(), String::new(), activity.clone()])
    }

    fn task_row(&self, task: &Task, columns: usize) -> Vec<String> {
        let activity = if task.is_staged {
            "staged until the team's check passes"
        } else if task.is_contested() {
            "choosing among its candidates"
        } else if task.status == TaskStatus::Running {
            let of_session = self.activities.get(&task.session);
            let idle = if self
                .reviewers
                .values()
                .any(|author| *author == task.session)
            {
                "in review"
            } else {
                "merging and checking"
            };
            of_session.map_or(idle, String::as_str)
        } else {
            "waiting"
        };
        let is_remote = self.board.team.as_ref().is_some_and(|team| team.remote);
        let activity = match (&task.worker, task.status) {
            (Some(worker), TaskStatus::Running) => format!("{worker}: {activity}"),
            (None, TaskStatus::Running) if is_remote && task.candidates.is_empty() => {
                "waiting for a worker".into()
            }
            _ => activity.into(),
        };
        vec![
            fit(task.spec.id.as_str(), 24),
            fit(&task.spec.member, 16),
            fit(&activity, columns.saturating_sub(46).max(12)),
        ]
    }
}
