//! What is left of a team's budget, read back from its logs.

use crate::{Board, TeamError, graph::LEADER};
use std::{collections::HashMap, time::Duration};
use troupe_actors::{BudgetMeter, Run};
use troupe_config::Config;
use troupe_core::{
    event::{Budget, Outcome},
    ids::SessionId,
    model::Usage,
    session::State,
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

/// The meter of the present allowance, and what the leader and each unfinished task have used in all.
pub async fn read_back(
    run: &Run,
    board: &Board,
    written: Budget,
) -> Result<(BudgetMeter, HashMap<SessionId, Usage>), TeamError> {
    let fresh = board.turns == 0
        || board
            .end
            .as_ref()
            .is_some_and(|end| end.outcome == Outcome::Stopped);
    let (mut spent, mut beyond, (since, worked)) =
        (Usage::default(), HashMap::new(), board.allowance);
    let within = board
        .tasks
        .iter()
        .filter(|task| !fresh && task.is_over() && task.began >= Some(since));
    within
        .flat_map(|task| &task.end)
        .for_each(|end| spent += end.usage);
    let straddling = board
        .tasks
        .iter()
        .filter(|task| {
            task.began
                .is_some_and(|began| !task.is_over() || began < since && task.ended >= Some(since))
        })
        .map(|task| (task.session.clone(), task.is_over()));
    for (session, over) in straddling.chain([(run.id.root().child(LEADER), false)]) {
        let records = run.log.read(&session, 0).await?;
        records
            .iter()
            .filter(|record| !fresh && record.time >= since)
            .for_each(|record| spent += record.event.usage());
        beyond.extend((!over).then(|| (session, State::fold(&records).usage)));
    }
    let budget = in_force(written, &run.environment().config);
    Ok((
        BudgetMeter::new(budget, spent, if fresh { Duration::ZERO } else { worked }),
        beyond,
    ))
}
