//! The tool executor: one actor for each running call, from its approval to its result.

mod call;
mod clearance;
mod messages;

pub(crate) use call::{Executed, QueuedCall, claimed_access, execute};
pub(crate) use messages::{CallFinished, ExecutorStopped, MayStart};

use actix::prelude::*;
use tracing::Instrument;
use troupe_core::event::{CallStatus, ToolResult};
use troupe_task::TaskError;

pub(crate) struct ToolExecutor {
    /// Taken when the actor starts.
    call: Option<QueuedCall>,
    supervisor: Recipient<ExecutorStopped>,
}

impl ToolExecutor {
    pub fn new(call: QueuedCall, supervisor: Recipient<ExecutorStopped>) -> Self {
        Self {
            call: Some(call),
            supervisor,
        }
    }
}

impl Actor for ToolExecutor {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        let Some(queued) = self.call.take() else {
            return;
        };
        let session = queued.finished.clone();
        let stopped = ExecutorStopped {
            session: queued.context.turn.spec.id.clone(),
            call: queued.call.admitted.id().clone(),
        };
        let span = queued.span.clone();
        let task = tokio::spawn(queued.execute().instrument(span));
        ctx.wait(task.into_actor(self).map(move |ended, this, ctx| {
            let result = ended.unwrap_or_else(|error| {
                let text = format!("The tool crashed: {}", TaskError::from(error));
                let call = stopped.call.clone();
                Some(ToolResult::error(call, CallStatus::Unknown, text))
            });
            // The result reaches the session before the next call can ask to start.
            if let Some(result) = result {
                session.do_send(CallFinished(Box::new(result)));
            }
            this.supervisor.do_send(stopped);
            ctx.stop();
        }));
    }
}
