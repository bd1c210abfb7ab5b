//! The events that start a team, add a plan to it, or carry it on.

use crate::{Board, Task, TeamError, TeamFile};
use troupe_actors::Run;
use troupe_config::Config;
use troupe_core::{
    event::{
        Choices, Event, RunKind, SessionStart, TaskCreated, TaskEnd, TaskSpec, TeamPlan,
        TeamRequest,
    },
    ids::RunId,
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

/// The events that put a round's tasks on the board.
pub(crate) fn plan_events(run: &RunId, board: &Board, tasks: Vec<TaskSpec>) -> Vec<Event> {
    let revived = board.revived_by(tasks.iter().map(|task| &task.id));
    let revived: Vec<Event> = revived.into_iter().map(again).collect();
    let mut events = vec![Event::TeamPlan(TeamPlan {
        round: board.rounds + 1,
        tasks: tasks.len(),
    })];
    for (number, spec) in (board.created + 1..).zip(tasks) {
        events.push(Event::TaskCreated(Box::new(TaskCreated {
            task: spec.id.clone(),
            session: run.root().child(format!("t{number}")),
            spec,
            candidate: None,
            terms: None,
        })));
    }
    events.extend(revived);
    events
}

/// Puts a task back on the board, in the session that it had.
fn again(task: &Task) -> Event {
    Event::TaskCreated(Box::new(TaskCreated {
        task: task.spec.id.clone(),
        session: task.session.clone(),
        spec: task.spec.clone(),
        candidate: None,
        terms: task.terms.clone(),
    }))
}

/// The event that saves these choices, if they add anything.
fn saved(mut choices: Choices, board: &Board) -> Option<Event> {
    Config::drop_secrets(&mut choices);
    let choices = choices.over(&board.choices);
    (choices != board.choices).then(|| Event::Choices(Box::new(choices)))
}

/// The events that start a new run as this team.
pub fn opening_events(run: &Run, file: TeamFile, options: &Options) -> Vec<Event> {
    let TeamFile {
        mut team,
        mut tasks,
    } = file;
    team.review = options.review_plan;
    let masker = run.secrets.known();
    let mask = |text: &mut String| *text = masker.mask(text).into_owned();
    mask(&mut team.goal);
    for role in team.members.values_mut().chain(&mut team.leader) {
        mask(&mut role.instructions);
    }
    for task in &mut tasks {
        mask(&mut task.prompt);
        if let Some(title) = &mut task.title {
            mask(title);
        }
    }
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
    let board = Board::default();
    opening.extend(saved(options.choices.clone(), &board));
    if !tasks.is_empty() {
        opening.extend(plan_events(&run.id, &board, tasks));
    }
    opening
}

/// The events that put the person's request to the leader: a follow-up, or a change to the plan that waits.
/// `text` is masked.
pub fn request_events(board: &Board, text: String) -> Result<Vec<Event>, TeamError> {
    // One that the leader has stopped at can be put in other words.
    if let Some(TeamRequest { follow_up, .. }) = board.request
        && !board.in_turn
    {
        return Ok(vec![Event::TeamRequest(TeamRequest { text, follow_up })]);
    }
    if board.is_finished() {
        let follow_up = true;
        return Ok(vec![Event::TeamRequest(TeamRequest { text, follow_up })]);
    }
    if board.waits_with_plan() && board.team.as_ref().is_some_and(|team| team.planned) {
        return Ok(plan_change_events(board, text));
    }
    Err(TeamError::Unfinished)
}

pub(crate) fn plan_change_events(board: &Board, text: String) -> Vec<Event> {
    let mut events = cancel_plan_events(board, "The user asked for another plan.");
    let follow_up = false;
    events.push(Event::TeamRequest(TeamRequest { text, follow_up }));
    events
}

/// The events that cancel the plan that waits.
pub(crate) fn cancel_plan_events(board: &Board, why: &str) -> Vec<Event> {
    let cancel = |task: &Task| Event::TaskCancelled(TaskEnd::new(task.spec.id.clone(), why.into()));
    board.unplanned().map(cancel).collect()
}

/// The events that carry a team on from its log, with these choices.
pub(crate) fn resume_events(board: &Board, choices: &Choices) -> Vec<Event> {
    let mut events = Vec::from_iter(saved(choices.clone(), board));
    events.extend(board.resumable().into_iter().map(again));
    events
}
