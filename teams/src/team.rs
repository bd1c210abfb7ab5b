//! The events that start or resume a team, and the report on how it ended.

use crate::{Board, TaskStatus, TeamFile, prompts};
use serde::Serialize;
use troupe_actors::Run;
use troupe_config::Config;
use troupe_core::{
    event::{
        Choices, Event, Outcome, RunKind, SessionStart, TaskCreated, TaskSpec, TeamPlan, TurnEnd,
    },
    ids::{RunId, SessionId, TaskId},
    model::Usage,
    text,
};

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// From the command line. They hold for every member, and never widen its mode.
    pub choices: Choices,
    /// Each plan waits for a person.
    pub review_plan: bool,
    pub plan_only: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct Report {
    pub id: RunId,
    pub status: Outcome,
    pub report: String,
    pub tasks: Vec<TaskReport>,
    /// Why it stopped or failed.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub reason: String,
    pub usage: Usage,
}

#[derive(Clone, Debug, Serialize)]
pub struct TaskReport {
    pub id: TaskId,
    pub member: String,
    pub after: Vec<TaskId>,
    pub status: TaskStatus,
    pub session: SessionId,
    pub result: String,
    pub usage: Usage,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub patch: Option<std::path::PathBuf>,
}

impl Board {
    pub fn task_reports(&self) -> Vec<TaskReport> {
        let report = |task: &crate::Task| TaskReport {
            id: task.spec.id.clone(),
            member: task.spec.member.clone(),
            after: task.spec.after.clone(),
            status: task.status,
            session: task.session.clone(),
            result: task.result().into(),
            usage: task.end.as_ref().map(|end| end.usage).unwrap_or_default(),
            patch: task.end.as_ref().and_then(|end| end.patch.clone()),
        };
        self.tasks
            .iter()
            .filter(|task| !task.superseded)
            .map(report)
            .collect()
    }

    /// `beyond` is what the leader and unfinished tasks have used.
    pub fn conclude(&self, id: &RunId, beyond: Usage) -> Report {
        let (end, mut usage) = (self.end.clone(), self.usage);
        usage += beyond;
        let TurnEnd {
            outcome: status,
            reason,
            limit,
            ..
        } = end.unwrap_or(TurnEnd {
            turn: 0,
            outcome: Outcome::Interrupted,
            limit: None,
            reason: String::new(),
        });
        let so_far = || {
            if limit == Some(troupe_core::event::Limit::Plan) {
                describe_plan(self)
            } else {
                prompts::plain_report(self)
            }
        };
        Report {
            id: id.clone(),
            status,
            report: self.report.clone().unwrap_or_else(so_far),
            tasks: self.task_reports(),
            reason,
            usage,
        }
    }
}

/// The tasks that wait for approval, for a person to read.
pub(crate) fn describe_plan(board: &Board) -> String {
    let describe = |task: &crate::Task| {
        let TaskSpec {
            id,
            member,
            prompt,
            after,
            ..
        } = &task.spec;
        let after = if after.is_empty() {
            String::new()
        } else {
            format!(
                ", after {}",
                after
                    .iter()
                    .map(TaskId::as_str)
                    .collect::<Vec<_>>()
                    .join(", ")
            )
        };
        let checks = board
            .team
            .iter()
            .flat_map(|team| team.checks_of(&task.spec, true));
        let checks: String = checks.map(|check| format!("\nCheck: {check}")).collect();
        format!("## {id} ({member}{after})\n{}{checks}", prompt.trim())
    };
    board
        .unplanned()
        .map(describe)
        .collect::<Vec<_>>()
        .join("\n\n")
}

/// The events that put a round's tasks on the board.
pub(crate) fn plan_events(run: &RunId, board: &Board, tasks: Vec<TaskSpec>) -> Vec<Event> {
    let revived: Vec<Event> = board
        .revived_by(tasks.iter().map(|task| &task.id))
        .into_iter()
        .map(again)
        .collect();
    let round = Event::TeamPlan(TeamPlan {
        round: board.rounds + 1,
        tasks: tasks.len(),
    });
    let created = (board.created + 1..)
        .zip(tasks)
        .map(|(n, spec)| TaskCreated {
            task: spec.id.clone(),
            session: run.root().child(format!("t{n}")),
            spec,
        });
    [round]
        .into_iter()
        .chain(created.map(|created| Event::TaskCreated(Box::new(created))))
        .chain(revived)
        .collect()
}

/// Puts a task back on the board, in the session that it had.
fn again(task: &crate::Task) -> Event {
    Event::TaskCreated(Box::new(TaskCreated {
        task: task.spec.id.clone(),
        session: task.session.clone(),
        spec: task.spec.clone(),
    }))
}

fn saved(mut choices: Choices, board: &Board) -> Option<Event> {
    choices
        .settings
        .retain(|pair| !Config::is_secret_pair(pair));
    Some(choices.over(&board.choices))
        .filter(|choices| *choices != board.choices)
        .map(|choices| Event::Choices(Box::new(choices)))
}

/// The events that start a new run as this team.
pub fn opening_events(run: &Run, file: TeamFile, options: &Options) -> Vec<Event> {
    let TeamFile {
        mut team,
        mut tasks,
    } = file;
    let board = Board::default();
    let masker = run.secrets.known();
    team.review = options.review_plan;
    [&mut team.goal]
        .into_iter()
        .chain(
            team.members
                .values_mut()
                .chain(&mut team.leader)
                .map(|role| &mut role.instructions),
        )
        .chain(tasks.iter_mut().map(|task| &mut task.prompt))
        .for_each(|text| *text = masker.mask(text).into_owned());
    let start = SessionStart {
        kind: RunKind::Team,
        title: text::one_line(&team.goal, 60),
        cwd: run.cwd.clone(),
        parent: None,
        forked_from: None,
        preset: None,
    };
    let mut opening = vec![
        Event::SessionStart(Box::new(start)),
        Event::TeamStart(Box::new(team)),
    ];
    opening.extend(saved(options.choices.clone(), &board));
    if !tasks.is_empty() {
        opening.extend(plan_events(&run.id, &board, tasks));
    }
    opening
}

/// The events that carry a team on from its log, with these choices.
pub(crate) fn resume_events(board: &Board, choices: &Choices) -> Vec<Event> {
    let mut events = Vec::from_iter(saved(choices.clone(), board));
    events.extend(board.resumable().into_iter().map(again));
    events
}
