//! What is left of a team's budget, read back from the logs of all its sessions.

use crate::{Board, TeamError, drive::TeamRun, graph::LEADER};
use jiff::Timestamp;
use std::{collections::HashMap, sync::Arc, time::Duration};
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
fn family_of(session: &SessionId, team: &SessionId) -> Option<SessionId> {
    let below = session.as_str().strip_prefix(team.as_str())?;
    Some(team.child(below.strip_prefix('-')?.split('-').next()?))
}

/// The meter of the present allowance, and what the leader and each unfinished task have used in all.
pub async fn read_back(
    team_run: &TeamRun,
    board: &Board,
    written: Budget,
) -> Result<(Arc<BudgetMeter>, HashMap<SessionId, Usage>), TeamError> {
    let TeamRun {
        runtime,
        run,
        script,
        ..
    } = team_run;
    let team = team_run.session();
    let mut unfinished = HashMap::from([(team.child(LEADER), Usage::default())]);
    for session in board.open_sessions() {
        unfinished.insert(session, Usage::default());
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
            let family = family_of(&record.session, &team);
            match family.and_then(|family| unfinished.get_mut(&family)) {
                Some(total) => *total += usage,
                // The script's session has counted the rest.
                None if script.is_some() => continue,
                None => {}
            }
            if record.time >= board.allowance_began {
                spent += usage;
            }
        }
    }
    if let Some(script) = script {
        let meter = script.workflow.meter.clone();
        // A script that has paused goes on in a new turn, with a new budget.
        script.charged.call_once(|| {
            if board.in_turn && spent.tokens() > 0 {
                meter.add(spent);
            }
        });
        return Ok((meter, unfinished));
    }
    let budget = in_force(written, &run.environment().config);
    let meter = if board.has_fresh_allowance() || board.is_finished() {
        BudgetMeter::new(budget, Usage::default(), Duration::ZERO)
    } else {
        BudgetMeter::new(budget, spent, board.worked)
    };
    Ok((Arc::new(meter), unfinished))
}
