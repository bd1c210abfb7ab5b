//! What a turn or a team changed, and what a person can do about it.

use crate::{
    Server,
    diffs::file_views,
    http::{Request, bad_request, refusal},
};
use anyhow::Result;
use minijinja::{Value, context};
use serde::{Deserialize, Serialize};
use troupe::{
    Delivery, Diff, DiffScope, NewMessage, TaskAction,
    event::{Choices, Event, Origin, Record, is_team, start_of},
    ids::{RunId, SessionId, TaskId},
    team::{Board, TaskStatus},
    text::one_line,
};
use troupe_views::{
    changes::{describe_branch, describe_skipped, describe_undo_in_full},
    diff,
};
use warp::http::StatusCode;

/// A turn, with those that carried it on.
#[derive(Serialize)]
struct Turn {
    number: u32,
    /// The last of them that has ended, which a fork keeps.
    ended: Option<u32>,
    prompt: String,
    has_changes: bool,
}

/// A person's word on one line of a diff.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Comment {
    path: String,
    line: u32,
    /// The line, with its mark.
    #[serde(default)]
    quote: String,
    text: String,
    task: Option<TaskId>,
}

/// What is to be taken back. With none of these, that is the last turn or the last undo.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct UndoTarget {
    turn: Option<u32>,
    task: Option<String>,
    #[serde(default)]
    all: bool,
    /// The last undo, and nothing else.
    #[serde(default)]
    redo: bool,
}

fn turns_of(records: &[Record]) -> Vec<Turn> {
    let mut turns: Vec<Turn> = Vec::new();
    for Record { event, .. } in records {
        match (event, turns.last_mut()) {
            (Event::TurnStart(start), _) if !start.continues => turns.push(Turn {
                number: start.turn,
                ended: None,
                prompt: String::new(),
                has_changes: false,
            }),
            (Event::User(message), Some(turn))
                if message.origin == Origin::User && turn.prompt.is_empty() =>
            {
                turn.prompt = one_line(&message.text, 200);
            }
            (Event::TurnEnd(end), Some(turn)) => turn.ended = Some(end.turn),
            (Event::Changes(changes), _) if !changes.files.is_empty() => {
                if let Some(turn) = turns.iter_mut().rfind(|turn| turn.number <= changes.turn) {
                    turn.has_changes = true;
                }
            }
            _ => {}
        }
    }
    turns
}

impl Server {
    /// What `parts.html` draws of a diff, or of why there is none. The query's `file` picks one file.
    pub(super) fn diff_view(&self, diff: troupe::Result<Diff>, request: &Request) -> Value {
        let Diff {
            changes,
            patch,
            stands,
            left,
        } = match diff {
            Ok(diff) => diff,
            Err(fault) => return context! { fault => fault.to_string() },
        };
        let patch = String::from_utf8_lossy(&patch);
        context! {
            files => file_views(&diff::parse(&patch), request.param("file"), self.only.is_none()),
            skipped => changes.skipped.iter().map(describe_skipped).collect::<Vec<_>>(),
            stands,
            left => left.iter().map(ToString::to_string).collect::<Vec<_>>(),
        }
    }

    /// The query's `turn` is a number or `all`. By default it is the last that changed anything, and all of a team's.
    pub(super) async fn review_view(&self, session: SessionId, request: &Request) -> Result<Value> {
        let records = self.troupe.records(&session).await?;
        let is_team = is_team(&records);
        let turns = if is_team {
            Vec::new()
        } else {
            turns_of(&records)
        };
        let turn = match request.param("turn") {
            "all" => None,
            "" => turns.iter().rfind(|turn| turn.has_changes).or(turns.last()),
            number => {
                let number: u32 = number.parse().map_err(|_| crate::http::not_found())?;
                turns.iter().rfind(|turn| turn.number <= number)
            }
        };
        let run = session.run();
        let scope = match turn {
            Some(turn) => DiffScope::Turn(Some(turn.number)),
            None => DiffScope::All,
        };
        let diff = self.troupe.diff_from(&run, &records, scope).await;
        Ok(context! {
            title => start_of(&records).map(|start| &start.title),
            status => self.troupe.run_info(&run).await?.map(|run| run.status),
            changes => self.diff_view(diff, request),
            can_redo => self.troupe.can_redo(&records),
            from => records.len(),
            session,
            is_team,
            turn,
            turns,
        })
    }

    pub(super) async fn undo(&self, run: &RunId, target: UndoTarget) -> Result<String> {
        let named = [
            target.turn.is_some(),
            target.task.is_some(),
            target.all,
            target.redo,
        ];
        if named.iter().filter(|is_named| **is_named).count() > 1 {
            return Err(bad_request(
                "give only one of `turn`, `task`, `all` and `redo`",
            ));
        }
        if let Some(task) = target.task {
            return self.move_task(run, &task, TaskAction::Undo).await;
        }
        self.troupe.wait_until_free(run).await;
        if target.redo
            && !self
                .troupe
                .can_redo(&self.troupe.records(&run.root()).await?)
        {
            let why = "the files have changed since the last undo, so there is none to take back";
            return Err(refusal(StatusCode::CONFLICT, why));
        }
        let report = if target.all {
            self.troupe.undo_all(run, Choices::default()).await?
        } else {
            self.troupe
                .undo(run, target.turn, Choices::default())
                .await?
        };
        Ok(describe_undo_in_full(&report))
    }

    pub(super) async fn move_task(
        &self,
        run: &RunId,
        task: &str,
        action: TaskAction,
    ) -> Result<String> {
        self.troupe.wait_until_free(run).await;
        let report = self.troupe.move_task(run, task, action, Choices::default());
        Ok(describe_undo_in_full(&report.await?))
    }

    /// Gives the fork, and what became of the files.
    pub(super) async fn rewind(&self, run: &RunId, keep: Option<u32>) -> Result<(RunId, String)> {
        self.troupe.wait_until_free(run).await;
        let rewound = self.troupe.rewind(run, keep, Choices::default()).await?;
        let mut lines: Vec<String> = rewound.undone.iter().map(describe_undo_in_full).collect();
        lines.extend(rewound.failure.map(|failure| failure.to_string()));
        Ok((rewound.fork, lines.join("\n")))
    }

    pub(super) async fn branch(&self, run: &RunId, name: &str) -> Result<String> {
        let branch = self.troupe.branch(run, name).await?;
        Ok(format!(
            "{}\n{}",
            describe_branch(name, &branch),
            branch.commits.join("\n")
        ))
    }

    /// Sends a comment to whoever can act on it: the session, a task that is at work, or else the team's leader.
    pub(super) async fn comment(
        &self,
        session: &SessionId,
        comment: Comment,
    ) -> Result<&'static str> {
        let Comment {
            path,
            line,
            quote,
            text,
            task,
        } = comment;
        if text.trim().is_empty() {
            return Err(bad_request("the message is empty"));
        }
        let before = if quote.starts_with('-') {
            " as it was before"
        } else {
            ""
        };
        let of_task = task
            .as_ref()
            .map(|task| format!(", in the work of task `{task}`"));
        let of_task = of_task.unwrap_or_default();
        let text = format!("On line {line} of {path}{before}{of_task}:\n> {quote}\n\n{text}");
        if !self.troupe.is_team(session).await? {
            let message = NewMessage::new(&text).delivery(Delivery::Steer);
            self.deliver(session, message, Choices::default()).await?;
            return Ok("The agent has your comment.");
        }
        let board = Board::of(&self.troupe.records(session).await?);
        if !board.in_turn {
            self.follow_up(&session.run(), &text, true).await?;
            return Ok("The leader has your comment, and plans what to do.");
        }
        let task = task.and_then(|task| board.task(&task));
        let working = task.filter(|task| task.status == TaskStatus::Running);
        let to = working.map_or(session, |task| &task.session);
        self.troupe.send(to, text).await?;
        Ok("The team has your comment.")
    }
}
