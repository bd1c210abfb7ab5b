//! What the supervisor is sent, apart from its executors' messages.

use crate::{
    error::RunError,
    executor::QueuedCall,
    session::{Restored, SessionScope},
};
use actix::Message;
use futures_util::future::LocalBoxFuture;
use std::sync::Arc;
use tokio::sync::oneshot;
use troupe_core::{control::ActorStatus, event::Restart, ids::SessionId};

/// What a session, or its handle, has the supervisor do.
#[derive(Message)]
#[rtype("()")]
pub(crate) enum SessionCommand {
    Start {
        scope: Arc<SessionScope>,
        restored: Box<Restored>,
    },
    /// Queues calls, to be started in order.
    RunCalls {
        session: SessionId,
        calls: Vec<QueuedCall>,
    },
    /// Stops the actor for good.
    Retire(Arc<SessionScope>),
}

/// Asks for a session that is running.
#[derive(Message)]
#[rtype("Option<Arc<SessionScope>>")]
pub(crate) struct FindSession(pub SessionId);

/// Builds an actor and runs it until it stops. It is told of the crash that it follows, if any.
pub(crate) type RunActor = Box<dyn Fn(Option<Restart>) -> LocalBoxFuture<'static, ()> + Send>;

/// Has the supervisor run an actor that is no session, and build it again when it panics.
#[derive(Message)]
#[rtype("()")]
pub(crate) struct Supervise {
    pub kind: &'static str,
    pub id: String,
    pub run: RunActor,
    /// Hears when the actor has stopped, or has crashed too often.
    pub ended: oneshot::Sender<Result<(), RunError>>,
}

/// Asks for the tree of actors.
#[derive(Message)]
#[rtype("Vec<ActorStatus>")]
pub(crate) struct Describe;
