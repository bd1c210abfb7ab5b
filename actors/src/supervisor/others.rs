//! Supervises the actors that are no sessions: team leaders and automations.

use super::{
    messages::Supervise,
    state::{MAX_RESTARTS, SupervisedActor, Supervisor},
};
use crate::error::RunError;
use actix::prelude::*;
use troupe_core::event::Restart;
use troupe_task::TaskError;

impl Handler<Supervise> for Supervisor {
    type Result = ();

    fn handle(&mut self, order: Supervise, ctx: &mut Context<Self>) {
        self.others_started += 1;
        let actor = SupervisedActor { order, restarts: 0 };
        self.run_other(self.others_started, actor, None, ctx);
    }
}

impl Supervisor {
    fn run_other(
        &mut self,
        key: u64,
        actor: SupervisedActor,
        restart: Option<Restart>,
        ctx: &mut Context<Self>,
    ) {
        let task = actix::spawn((actor.order.run)(restart));
        self.others.insert(key, actor);
        ctx.spawn(task.into_actor(self).map(move |ended, this, ctx| {
            this.other_ended(key, ended.map_err(TaskError::from), ctx);
        }));
    }

    fn other_ended(&mut self, key: u64, ended: Result<(), TaskError>, ctx: &mut Context<Self>) {
        let Some(mut actor) = self.others.remove(&key) else {
            return;
        };
        let Err(crash) = ended else {
            actor.order.ended.send(Ok(())).ok();
            return;
        };
        actor.restarts += 1;
        let attempt = actor.restarts;
        let cause = crash.to_string();
        if attempt <= MAX_RESTARTS {
            return self.run_other(key, actor, Some(Restart { attempt, cause }), ctx);
        }
        let too_often = RunError::KeptCrashing {
            kind: actor.order.kind,
            times: attempt,
            cause,
        };
        actor.order.ended.send(Err(too_often)).ok();
    }
}
