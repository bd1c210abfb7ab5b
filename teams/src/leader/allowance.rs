//! What is left of a team's budget, read back from the logs of all its sessions.

use crate::{Board, TeamError, drive::TeamRun, graph::LEADER};
use jiff::Timestamp;
use std::{collections::HashMap, time::Duration};
use troupe_actors::BudgetMeter;
use troupe_config::Config;
use troupe_core::{
    event::{Budget, Event},
    ids::SessionId,
    model::Usage,
};

/// The team file's budget, but for what a flag sets.
fn in_force(written: Budget, config: &Config) -> Budget {
    let source = |key| {
        if config.is_flagged(&["budget", key]) {
            config.settings.budget
        } else {
            written
        }
    };
    Budget {
        tokens: source("tokens").tokens,
        cost: source("cost").cost,
        minutes: source("minutes").minutes,
    }
}

/// The task's or the leader's session that a session is, or descends from.
fn family_of(session: &SessionId) -> SessionId {
    let name = session.as_str().split('-').nth(1).unwrap_or_default();
    session.run().root().child(name)
}

/// The meter of the present allowance, and what the leader and each unfinished task have used in all.
pub async fn read_back(
    TeamRun { runtime, run, .. }: &TeamRun,
    board: &Board,
    written: Budget,
) -> Result<(BudgetMeter, HashMap<SessionId, Usage>), TeamError> {
    let mut unfinished = HashMap::from([(run.id.root().child(LEADER), Usage::default())]);
    let open = board
        .tasks
        .iter()
        .filter(|task| !task.is_over() && task.began.is_some());
    for task in open.chain(board.resumable()) {
        unfinished.insert(task.session.clone(), Usage::default());
    }
    let mut spent = Usage::default();
    if board.turns > 0 {
        let mut began = Timestamp::MIN;
        for record in runtime.store()?.read_run(&run.id).await?.whole()? {
            if let Event::SessionStart(_) = record.event {
                began = record.time;
            }
            let usage = record.event.usage();
            // What a fork has from before its start was its parent's.
            if usage.tokens() == 0 || record.time < began {
                continue;
            }
            if let Some(total) = unfinished.get_mut(&family_of(&record.session)) {
                *total += usage;
            }
            if record.time >= board.allowance_began {
                spent += usage;
            }
        }
    }
    let budget = in_force(written, &run.environment().config);
    let meter = if board.has_fresh_allowance() || board.is_finished() {
        BudgetMeter::new(budget, Usage::default(), Duration::ZERO)
    } else {
        BudgetMeter::new(budget, spent, board.worked)
    };
    Ok((meter, unfinished))
}
