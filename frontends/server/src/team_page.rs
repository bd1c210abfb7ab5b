//! A team's page: its graph, its timeline and what each member cost.

use crate::Server;
use anyhow::Result;
use jiff::Timestamp;
use minijinja::{Value, context};
use std::collections::{BTreeMap, HashMap};
use troupe::{
    State,
    event::Record,
    ids::{SessionId, TaskId},
    model::Usage,
    store::RunStatus,
    task::OrTrace,
    team::{Board, LEADER, Task, TaskStatus},
};
use troupe_views::transcript::{Entry, describe_changes, entry};

/// A larger team is drawn in part: the tasks at work, then the others in order.
const DRAWN_TASKS: usize = 120;
const SHOWN_EVENTS: usize = 30;
const COLUMN_WIDTH: usize = 190;
const ROW_HEIGHT: usize = 46;

/// The `(x, y)` of each task's box in the graph.
type Positions<'a> = HashMap<&'a TaskId, (usize, usize)>;
/// What each running task has used so far.
type RunningUsage<'a> = HashMap<&'a TaskId, Usage>;

impl Server {
    pub(super) async fn team_view(&self, id: &SessionId) -> Result<Value> {
        let records = self.troupe.records(id).await?;
        let now = Timestamp::now();
        let board = Board::of(&records);
        let info = self.troupe.run_info(&id.run()).await?;
        let status = info.map(|info| info.status);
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
        let mut running = RunningUsage::new();
        for &task in &drawn {
            if task.status == TaskStatus::Running
                && let Some(usage) = self.session_usage(&task.session).await
            {
                running.insert(&task.spec.id, usage);
            }
        }
        let leader = self.session_usage(&id.child(LEADER)).await;
        let tasks: Vec<_> = drawn
            .iter()
            .map(|task| task_view(task, &positions, &timeline, &running))
            .collect();
        let changes = self
            .troupe
            .last_changes(&records)
            .or_trace("finding what a team changed")
            .and_then(|changes| describe_changes(&changes));
        Ok(context! {
            session => id,
            title => board.team.as_ref().map(|team| &team.goal),
            status,
            finished => board.is_finished(),
            reason => board.end.as_ref().map(|end| &end.reason),
            size => graph_size(&positions),
            tasks,
            total => board.tasks.len(),
            seconds => timeline.end.duration_since(timeline.start).as_secs(),
            leader,
            members => usage_by_member(&board, &running),
            changes,
            report => board.report,
            log => latest_events(&records),
        })
    }

    /// What a session has used, if it can be read. A team need not have a leader's session.
    async fn session_usage(&self, session: &SessionId) -> Option<Usage> {
        let records = self.troupe.records(session).await.ok()?;
        Some(State::fold(&records).usage)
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
        tasks.sort_by_key(|task| task.status != TaskStatus::Running);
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

fn task_view(
    task: &Task,
    positions: &Positions<'_>,
    timeline: &Timeline,
    running: &RunningUsage<'_>,
) -> Value {
    let (x, y) = positions[&task.spec.id];
    let edges: Vec<_> = task
        .spec
        .after
        .iter()
        .filter_map(|id| positions.get(id))
        .collect();
    context! {
        spec => task.spec,
        status => task.status,
        session => task.began.is_some().then_some(&task.session),
        result => task.result(),
        label => troupe_views::fit(task.spec.id.as_str(), 18),
        usage => task_usage(task, running),
        x,
        y,
        edges,
        span => timeline.span(task),
    }
}

fn task_usage(task: &Task, running: &RunningUsage<'_>) -> Option<Usage> {
    let so_far = running.get(&task.spec.id).copied();
    so_far.or(task.end.as_ref().map(|end| end.usage))
}

fn usage_by_member<'a>(board: &'a Board, running: &RunningUsage<'_>) -> BTreeMap<&'a str, Usage> {
    let mut members: BTreeMap<&str, Usage> = BTreeMap::new();
    for task in &board.tasks {
        let usage = task_usage(task, running).unwrap_or_default();
        *members.entry(&task.spec.member).or_default() += usage;
    }
    members
}

/// The latest events of tasks and of mail, newest first.
fn latest_events(records: &[Record]) -> Vec<Entry> {
    records
        .iter()
        .rev()
        .map(|record| &record.event)
        .filter(|event| event.kind().starts_with("task/") || event.kind() == "team/mail")
        .filter_map(entry)
        .take(SHOWN_EVENTS)
        .collect()
}
