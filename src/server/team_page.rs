//! A team's page: its graph, its timeline and what each member cost.

use super::Server;
use crate::views::transcript::{describe_changes, entry};
use anyhow::Result;
use minijinja::{Value, context};
use std::collections::{BTreeMap, HashMap};
use troupe_core::{
    ids::{SessionId, TaskId},
    model::Usage,
};
use troupe_store::RunStatus;
use troupe_teams::{Board, Task};
use troupe_workspace::undo::History;

/// A larger team is drawn in part: the tasks at work, then the others in order.
const DRAWN: usize = 120;
const COLUMN: usize = 190;
const ROW: usize = 46;

/// Each task's column is the length of the longest chain before it.
fn places<'a>(tasks: &[&'a Task]) -> HashMap<&'a TaskId, (usize, usize)> {
    let mut columns: HashMap<&TaskId, usize> =
        tasks.iter().map(|task| (&task.spec.id, 0)).collect();
    for task in tasks.iter().cycle().take(tasks.len() * tasks.len()) {
        let column = task
            .spec
            .after
            .iter()
            .filter_map(|id| columns.get(id))
            .map(|column| column + 1)
            .max()
            .unwrap_or(0);
        columns.insert(&task.spec.id, column.min(tasks.len()));
    }
    let mut heights: HashMap<usize, usize> = HashMap::new();
    let place = |task: &&'a Task| {
        let (column, row) = (
            columns[&task.spec.id],
            heights.entry(columns[&task.spec.id]).or_default(),
        );
        *row += 1;
        (&task.spec.id, (column * COLUMN + 2, (*row - 1) * ROW + 2))
    };
    tasks.iter().map(place).collect()
}

impl Server {
    async fn usage_of(&self, session: &SessionId) -> Option<Usage> {
        Some(troupe_core::session::State::fold(&self.app.records(session).await.ok()?).usage)
    }

    pub(super) async fn team(&self, id: &SessionId) -> Result<Value> {
        let (records, now) = (self.app.records(id).await?, jiff::Timestamp::now());
        let (board, status) = (
            Board::of(&records),
            self.app.store.info(&id.run()).map(|info| info.status),
        );
        let mut drawn: Vec<&Task> = board.tasks.iter().collect();
        if drawn.len() > DRAWN {
            drawn.sort_by_key(|task| task.status != troupe_teams::TaskStatus::Running);
            drawn.truncate(DRAWN);
        }
        let (places, start) = (places(&drawn), records[0].time);
        let end = if status == Some(RunStatus::Running) {
            now
        } else {
            records[records.len() - 1].time
        };
        let percent = |time: jiff::Timestamp| {
            100.0 * time.duration_since(start).as_secs_f64()
                / end.duration_since(start).as_secs_f64().max(0.001)
        };
        let mut spent = HashMap::new();
        for task in drawn
            .iter()
            .filter(|task| task.status == troupe_teams::TaskStatus::Running)
        {
            spent.extend(
                self.usage_of(&task.session)
                    .await
                    .map(|usage| (&task.spec.id, usage)),
            );
        }
        let usage = |task: &Task| {
            spent
                .get(&task.spec.id)
                .copied()
                .or(task.end.as_ref().map(|end| end.usage))
        };
        let task = |task: &&Task| {
            let ((x, y), usage) = (places[&task.spec.id], usage(task));
            let edges: Vec<_> = task
                .spec
                .after
                .iter()
                .filter_map(|id| places.get(id))
                .collect();
            let span = task.began.map(|began| {
                (
                    percent(began),
                    (percent(task.ended.unwrap_or(end)) - percent(began)).max(0.5),
                )
            });
            let label = crate::views::fit(task.spec.id.as_str(), 18);
            context! { spec => task.spec, status => task.status, session => task.began.map(|_| &task.session), result => task.result(), label, usage, x, y, edges, span }
        };
        let mut members: BTreeMap<&str, Usage> = BTreeMap::new();
        board.tasks.iter().for_each(|task| {
            *members.entry(&task.spec.member).or_default() += usage(task).unwrap_or_default()
        });
        let leader = self.usage_of(&id.child("leader")).await;
        let log: Vec<_> = records
            .iter()
            .rev()
            .filter(|r| r.event.kind().starts_with("task/") || r.event.kind() == "team/mail")
            .filter_map(|record| entry(&record.event))
            .take(30)
            .collect();
        let size = places.values().fold((0, 0), |size, (x, y)| {
            (size.0.max(x + COLUMN - 30), size.1.max(y + ROW - 6))
        });
        Ok(context! {
            session => id, status, size, members, leader, log, total => board.tasks.len(), report => board.report,
            title => board.team.as_ref().map(|team| &team.goal), finished => board.is_finished(),
            seconds => end.duration_since(start).as_secs(), reason => board.end.as_ref().map(|end| &end.reason),
            tasks => drawn.iter().map(task).collect::<Vec<_>>(),
            changes => History::of(&records).changes(None).ok().and_then(|changes| describe_changes(&changes)),
        })
    }
}
