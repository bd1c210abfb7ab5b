//! What an executor sends: to the session whose call it runs, and to the supervisor.

use actix::Message;
use tokio::sync::oneshot;
use troupe_core::{
    event::{CallStart, ToolResult},
    ids::{CallId, SessionId},
    store::StoreError,
};

/// Asks the session to log that a call starts. The call may run once `stored` gets `Ok`.
#[derive(Message)]
#[rtype("()")]
pub(crate) struct MayStart {
    pub start: CallStart,
    pub stored: oneshot::Sender<Result<(), StoreError>>,
}

/// Gives the session a call's result.
#[derive(Message)]
#[rtype("()")]
pub(crate) struct CallFinished(pub Box<ToolResult>);

/// Tells the supervisor that a call's place is free.
#[derive(Message)]
#[rtype("()")]
pub(crate) struct ExecutorStopped {
    pub session: SessionId,
    pub call: CallId,
}
