//! The list of teams, and a team's page: its graph, its timeline and its merge queue.

use crate::{Server, runs::by_last_use};
use anyhow::Result;
use jiff::Timestamp;
use minijinja::{Value, context};
use std::collections::HashMap;
use troupe::{
    event::{Record, RunKind, start_of},
    ids::{SessionId, TaskId},
    store::RunStatus,
    task::OrTrace,
    team::{Board, Task, TaskStatus},
    text::one_line,
};
use troupe_views::transcript::{Entry, describe_changes, entry};

const LISTED_TEAMS: usize = 30;
/// A larger team is drawn in part: the tasks at work, those that failed, and then the others in order.
const DRAWN_TASKS: usize = 120;
const TEAM_FILE: &str = "team.toml";
const SHOWN_EVENTS: usize = 30;
const COLUMN_WIDTH: usize = 190;
const ROW_HEIGHT: usize = 46;

/// The `(x, y)` of each task's box in the graph.
type Positions<'a> = HashMap<&'a TaskId, (usize, usize)>;

/// What a task is at, in a few words.
pub fn state_of(task: &Task, board: &Board) -> &'static str {
    let awaits_review = board
        .team
        .as_ref()
        .is_some_and(|team| task.awaits_review(team));
    match task.status {
        TaskStatus::Succeeded if task.candidate.is_some() => "chosen",
        TaskStatus::Succeeded if task.is_overruled => "undone",
        _ if task.is_applied() => "applied by hand",
        status if task.is_over() => status.as_str(),
        _ if task.is_staged => "staged until the team's check passes",
        _ if task.is_contested() => "choosing among its candidates",
        _ if awaits_review => "in review",
        _ if task.is_queued() => "merging and checking",
        status => status.as_str(),
    }
}

impl Server {
    pub(super) async fn teams_view(&self) -> Result<Value> {
        let runs = self.runs().await?;
        let mut teams = by_last_use(&runs);
        teams.retain(|run| run.kind == RunKind::Team);
        teams.truncate(LISTED_TEAMS);
        Ok(context! {
            teams,
            status => self.overview().await?,
            check => self.troupe.suggested_commands(&self.cwd).await?.check,
            team_file => self.cwd.join(TEAM_FILE).is_file().then_some(TEAM_FILE),
            cwd => self.cwd,
        })
    }

    pub(super) async fn team_view(&self, id: &SessionId, records: Vec<Record>) -> Result<Value> {
        let now = Timestamp::now();
        let board = Board::of(&records);
        let info = self.troupe.run_info(&id.run()).await?;
        // A script's team may have ended while the script goes on.
        let ended = board.end.as_ref().map(|end| end.outcome.into());
        let status = ended.or(info.map(|info| info.status));
        let timeline = Timeline {
            start: records[0].time,
            end: if status == Some(RunStatus::Running) {
                now
            } else {
                records[records.len() - 1].time
            },
        };
        let drawn = drawn_tasks(&board);
        let positions = lay_out(&drawn);
        let mut queue: Vec<&Task> = board
            .tasks
            .iter()
            .filter(|task| task.is_queued() && !task.is_over())
            .collect();
        queue.sort_by_key(|task| task.queued_at());
        let queue = queue.iter().take(DRAWN_TASKS);
        let queue =
            queue.map(|task| context! { id => task.spec.id, state => state_of(task, &board) });
        let tasks: Vec<_> = drawn
            .iter()
            .map(|task| task_view(task, &board, &positions, &timeline))
            .collect();
        let changes = self
            .troupe
            .last_changes(&records)
            .or_trace("finding what a team changed")
            .and_then(|changes| describe_changes(&changes));
        Ok(context! {
            session => id,
            title => board.team.as_ref().map(|team| &team.goal),
            is_team => true,
            from => records.len(),
            parent => start_of(&records).and_then(|start| start.parent.as_ref()),
            check => board.team.as_ref().and_then(|team| team.check.as_ref()),
            follow_ups => board.follow_ups,
            queue => queue.collect::<Vec<_>>(),
            status,
            finished => board.is_finished(),
            reason => board.end.as_ref().map(|end| &end.reason),
            size => graph_size(&positions),
            tasks,
            total => board.tasks.len(),
            seconds => timeline.end.duration_since(timeline.start).as_secs(),
            has_leader => board.team.as_ref().is_some_and(|team| team.leader.is_some()),
            changes,
            report => board.report,
            log => latest_events(&records),
        })
    }
}

/// From a team's start to its end, or to now.
struct Timeline {
    start: Timestamp,
    end: Timestamp,
}

impl Timeline {
    fn percent(&self, time: Timestamp) -> f64 {
        let elapsed = time.duration_since(self.start).as_secs_f64();
        let whole = self.end.duration_since(self.start).as_secs_f64();
        100.0 * elapsed / whole.max(0.001)
    }

    /// The left edge and the width of a task's bar, in percent, once the task has begun.
    fn span(&self, task: &Task) -> Option<(f64, f64)> {
        let left = self.percent(task.began?);
        let right = self.percent(task.ended.unwrap_or(self.end));
        Some((left, (right - left).max(0.5)))
    }
}

fn drawn_tasks(board: &Board) -> Vec<&Task> {
    let mut tasks: Vec<&Task> = board.tasks.iter().collect();
    if tasks.len() > DRAWN_TASKS {
        tasks.sort_by_key(|task| {
            (
                task.status != TaskStatus::Running,
                task.status != TaskStatus::Failed,
            )
        });
        tasks.truncate(DRAWN_TASKS);
    }
    tasks
}

/// Each task's column: the length of the longest chain before it.
fn columns<'a>(tasks: &[&'a Task]) -> HashMap<&'a TaskId, usize> {
    let mut columns: HashMap<&TaskId, usize> =
        tasks.iter().map(|task| (&task.spec.id, 0)).collect();
    // Each pass settles at least one more link of every chain.
    for _ in 0..tasks.len() {
        for &task in tasks {
            let before = task.spec.after.iter().filter_map(|id| columns.get(id));
            let column = before.map(|column| column + 1).max().unwrap_or(0);
            columns.insert(&task.spec.id, column.min(tasks.len()));
        }
    }
    columns
}

/// Stacks the tasks of each column, in order.
fn lay_out<'a>(tasks: &[&'a Task]) -> Positions<'a> {
    let columns = columns(tasks);
    let mut next_rows: HashMap<usize, usize> = HashMap::new();
    let mut positions = Positions::new();
    for &task in tasks {
        let column = columns[&task.spec.id];
        let row = next_rows.entry(column).or_default();
        let x = column * COLUMN_WIDTH + 2;
        let y = *row * ROW_HEIGHT + 2;
        positions.insert(&task.spec.id, (x, y));
        *row += 1;
    }
    positions
}

/// The graph's width and height.
fn graph_size(positions: &Positions<'_>) -> (usize, usize) {
    let mut width: usize = 0;
    let mut height: usize = 0;
    for &(x, y) in positions.values() {
        width = width.max(x + COLUMN_WIDTH - 30);
        height = height.max(y + ROW_HEIGHT - 6);
    }
    (width, height)
}

fn task_view(task: &Task, board: &Board, positions: &Positions<'_>, timeline: &Timeline) -> Value {
    let (x, y) = positions[&task.spec.id];
    let edges: Vec<_> = task
        .spec
        .after
        .iter()
        .filter_map(|id| positions.get(id))
        .collect();
    context! {
        spec => task.spec,
        worker => task.worker,
        status => task.status,
        state => state_of(task, board),
        session => (task.began.is_some() && !task.is_contested()).then_some(&task.session),
        failure => task.is_lost().then(|| one_line(task.result().lines().next().unwrap_or_default(), 300)),
        label => troupe_views::fit(task.spec.id.as_str(), 18),
        x,
        y,
        edges,
        span => timeline.span(task),
    }
}

/// The latest events of tasks and of mail, newest first.
fn latest_events(records: &[Record]) -> Vec<Value> {
    let shown = |Record { seq, event, .. }: &Record| {
        let is_of_tasks = event.kind().starts_with("task/") || event.kind() == "team/mail";
        let Entry { kind, text } = is_of_tasks.then(|| entry(event))??;
        Some(context! { seq, kind, text })
    };
    records
        .iter()
        .rev()
        .filter_map(shown)
        .take(SHOWN_EVENTS)
        .collect()
}
