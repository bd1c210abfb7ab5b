//! Supervises sessions: starts their actors and their calls, and rebuilds an actor from its log.

use super::{
    messages::{FindSession, SessionCommand},
    state::{MAX_RESTARTS, SupervisedSession, Supervisor},
};
use crate::{
    error::RunError,
    executor::{ExecutorStopped, ToolExecutor},
    session::{Restored, SessionActor, SessionMessage, SessionScope},
};
use actix::prelude::*;
use std::sync::Arc;
use troupe_core::{
    call_scheduler::CallScheduler,
    event::{Event, Restart},
    ids::SessionId,
    session::Input,
    tool::Access,
};
use troupe_task::{TaskError, blocking};

impl Handler<SessionCommand> for Supervisor {
    type Result = ();

    fn handle(&mut self, command: SessionCommand, ctx: &mut Context<Self>) {
        match command {
            SessionCommand::Start { scope, restored } => {
                self.start_actor(&scope, *restored, Vec::new(), ctx);
                let places = scope.run.environment().config.settings.pool.tools.get();
                let session = SupervisedSession {
                    scope,
                    scheduler: CallScheduler::new(places),
                    running_calls: Vec::new(),
                    restarts: 0,
                    crash: None,
                };
                self.sessions.insert(session.scope.spec.id.clone(), session);
            }
            SessionCommand::RunCalls { session: id, calls } => {
                if let Some(session) = self.sessions.get_mut(&id) {
                    for call in calls {
                        let is_exclusive = call.access != Access::Read;
                        session.scheduler.push(call, is_exclusive);
                    }
                }
                self.advance(&id, ctx);
            }
            SessionCommand::Retire(scope) => {
                scope.address.set_gone(RunError::SessionEnded);
                // The session may have been opened again since, under another handle.
                let listed = self.sessions.get(&scope.spec.id);
                if listed.is_some_and(|listed| Arc::ptr_eq(&listed.scope, &scope)) {
                    self.sessions.remove(&scope.spec.id);
                }
            }
        }
    }
}

impl Handler<ExecutorStopped> for Supervisor {
    type Result = ();

    fn handle(&mut self, stopped: ExecutorStopped, ctx: &mut Context<Self>) {
        if let Some(session) = self.sessions.get_mut(&stopped.session)
            && let Some(index) = session
                .running_calls
                .iter()
                .position(|call| *call == stopped.call)
        {
            session.running_calls.remove(index);
            session.scheduler.finish();
        }
        self.advance(&stopped.session, ctx);
    }
}

impl Handler<FindSession> for Supervisor {
    type Result = Option<Arc<SessionScope>>;

    fn handle(&mut self, FindSession(id): FindSession, _: &mut Context<Self>) -> Self::Result {
        self.sessions.get(&id).map(|session| session.scope.clone())
    }
}

impl Supervisor {
    /// Starts a session's actor, which takes `first` before any other input, and watches its task.
    fn start_actor(
        &self,
        scope: &Arc<SessionScope>,
        restored: Restored,
        first: Vec<Input>,
        ctx: &mut Context<Self>,
    ) {
        let context = Context::<SessionActor>::new();
        let address = context.address();
        for input in first {
            address.do_send(SessionMessage::feed(input));
        }
        scope.address.set_running(address.recipient());
        let task = actix::spawn(context.into_future(SessionActor::new(scope.clone(), restored)));
        let id = scope.spec.id.clone();
        ctx.spawn(task.into_actor(self).map(move |ended, this, ctx| {
            if let Err(error) = ended
                && let Some(session) = this.sessions.get_mut(&id)
            {
                session.scope.address.set_starting();
                session.crash = Some(TaskError::from(error).to_string());
                session.scheduler.drop_waiting();
                this.advance(&id, ctx);
            }
        }));
    }

    /// Starts the calls whose turn it is, or a crashed session again once its last call has ended.
    fn advance(&mut self, id: &SessionId, ctx: &mut Context<Self>) {
        let Some(session) = self.sessions.get_mut(id) else {
            return;
        };
        while let Some(queued) = session.scheduler.start() {
            session
                .running_calls
                .push(queued.call.admitted.id().clone());
            ToolExecutor::new(queued, ctx.address().recipient()).start();
        }
        if session.running_calls.is_empty()
            && let Some(cause) = session.crash.take()
        {
            session.restarts += 1;
            let attempt = session.restarts;
            let scope = session.scope.clone();
            self.rebuild(scope, Restart { attempt, cause }, ctx);
        }
    }

    /// Rebuilds an actor from its log. Past the limit, it is rebuilt once more, only to fail its turn.
    fn rebuild(&self, scope: Arc<SessionScope>, restart: Restart, ctx: &mut Context<Self>) {
        let too_often = RunError::KeptCrashing {
            kind: "session",
            times: restart.attempt,
            cause: restart.cause.clone(),
        };
        let next = if restart.attempt <= MAX_RESTARTS {
            Input::Recover { resume: true }
        } else if restart.attempt == MAX_RESTARTS + 1 {
            Input::Abandon(too_often.to_string())
        } else {
            return scope.address.set_gone(too_often);
        };
        let restoring = restore(scope.clone()).into_actor(self);
        ctx.spawn(restoring.map(move |restored, this, ctx| match restored {
            Ok(restored) => {
                let first = vec![Input::Log(Event::Restart(restart)), next];
                this.start_actor(&scope, restored, first, ctx);
            }
            Err(error) => scope.address.set_gone(error),
        }));
    }
}

/// Reads a session's log, and folds it off the actors' thread, which a long one would hold up.
async fn restore(scope: Arc<SessionScope>) -> Result<Restored, RunError> {
    let records = scope.run.log.read(&scope.spec.id, 0).await?;
    Ok(blocking(move || Restored::from_log(&scope, &records)).await?)
}
