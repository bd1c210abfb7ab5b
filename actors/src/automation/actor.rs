//! The actor of one rule: it reads the clock, and starts each firing that it can claim.

use super::{
    error::AutomationError,
    firing::FiringRunner,
    store::{Claim, Trigger},
};
use actix::prelude::*;
use std::time::Duration;
use troupe_task::OrTrace;

/// Timers do not run while a laptop sleeps, so the wall clock is read this often.
pub(super) const TICK: Duration = Duration::from_millis(500);

/// All its state is in the store, so a new one carries on where one that crashed left off.
pub(super) struct Automation {
    pub name: String,
    pub runner: FiringRunner,
}

impl Actor for Automation {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        self.tick(ctx);
    }
}

impl Automation {
    fn tick(&mut self, ctx: &mut Context<Self>) {
        let claimed = self.runner.clone().claim(self.name.clone(), Trigger::Clock);
        ctx.spawn(
            claimed
                .into_actor(self)
                .map(|claimed, this, ctx| this.claimed(claimed, ctx)),
        );
    }

    fn claimed(&self, claimed: Result<Option<Claim>, AutomationError>, ctx: &mut Context<Self>) {
        // Its rule is gone or unreadable, which the scheduler reports. If it comes back, so does an actor.
        let Some(claim) = claimed.or_trace("claiming a firing") else {
            return ctx.stop();
        };
        if self.runner.shutdown.is_cancelled() {
            return ctx.stop();
        }
        if let Some(claim) = claim {
            let runner = self.runner.clone();
            self.runner.running.spawn(async move {
                if let Err(error) = runner.fire(claim).await {
                    runner.launcher.warn(&error.to_string());
                }
            });
        }
        ctx.run_later(TICK, Self::tick);
    }
}
