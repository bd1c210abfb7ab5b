//! One task of a team: its state, its checks, its review, its candidates and its work.

use crate::{
    Server,
    http::{Request, not_found},
    team_page::state_of,
};
use anyhow::Result;
use minijinja::{Value, context};
use troupe::{
    DiffScope,
    event::{Event, Record},
    ids::{SessionId, TaskId},
    team::Board,
};

const SHOWN_STEPS: usize = 30;

/// The checks, reviews and refusals that a task's work has met, the latest first.
fn steps_of(records: &[Record], tasks: &[&TaskId]) -> Vec<Value> {
    let step = |Record {
                    event, time, seq, ..
                }: &Record| match event {
        // One that failed on the work of several does not say whose fault that is.
        Event::TeamCheck(check) if check.tasks.iter().any(|task| tasks.contains(&task)) => {
            Some(context! { seq, time, check, others => check.tasks.len() - 1 })
        }
        Event::TaskReviewed(review) if tasks.contains(&&review.task) => {
            Some(context! { seq, time, review })
        }
        Event::TaskRejected(rejected) if tasks.contains(&&rejected.task) => {
            Some(context! { seq, time, feedback => rejected.feedback })
        }
        _ => None,
    };
    records
        .iter()
        .rev()
        .filter_map(step)
        .take(SHOWN_STEPS)
        .collect()
}

impl Server {
    /// The task with the query's `id`.
    pub(super) async fn task_view(&self, team: SessionId, request: &Request) -> Result<Value> {
        let records = self.troupe.records(&team).await?;
        let board = Board::of(&records);
        let id = TaskId::new(request.param("id"));
        let task = board.task(&id).ok_or_else(not_found)?;
        let candidates: Vec<_> = task
            .candidates
            .iter()
            .filter_map(|id| board.task(id))
            .collect();
        let chosen = candidates
            .iter()
            .find(|candidate| candidate.session == task.session);
        let own = [Some(&id), chosen.map(|chosen| &chosen.spec.id)];
        let own: Vec<&TaskId> = own.into_iter().flatten().collect();
        let candidates = candidates.iter().map(|candidate| {
            context! {
                id => candidate.spec.id,
                status => candidate.status,
                state => state_of(candidate, &board),
                result => candidate.result(),
            }
        });
        // The work of a script's agents counts with the script's turn.
        let mut changes = None;
        if team.is_root() {
            let scope = DiffScope::Task(id.as_str());
            let diff = self.troupe.diff_from(&team.run(), &records, scope).await;
            changes = Some(self.diff_view(diff, request));
        }
        let run = self.troupe.run_info(&team.run()).await?;
        Ok(context! {
            session => team,
            from => records.len(),
            is_team => true,
            title => id,
            goal => board.team.as_ref().map(|team| &team.goal),
            run_status => run.map(|run| run.status),
            spec => task.spec,
            worker => task.worker,
            status => task.status,
            state => state_of(task, &board),
            is_over => task.is_over(),
            is_lost => task.is_lost(),
            result => task.result(),
            chat => (task.began.is_some() && !task.is_contested()).then_some(&task.session),
            candidate_of => task.candidate.as_ref().map(|candidacy| &candidacy.of),
            candidates => candidates.collect::<Vec<_>>(),
            steps => steps_of(&records, &own),
            changes,
        })
    }
}
