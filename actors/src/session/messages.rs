//! What a session's actor is sent, apart from its executors' messages.

use crate::{error::RunError, turn::TurnContext};
use actix::Message;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;
use troupe_core::session::{Conclusion, Input, State, TurnPlan};

pub(crate) type Responder<T> = oneshot::Sender<Result<T, RunError>>;

#[derive(Message)]
#[rtype("()")]
pub(crate) enum SessionMessage {
    /// An input for the state machine. `stored` hears when its first events are.
    Feed {
        input: Input,
        stored: Option<Responder<()>>,
    },
    /// Events to store as one step.
    Log {
        events: Vec<troupe_core::event::Event>,
        stored: Responder<()>,
    },
    /// What a piece of the turn's work came to. It is dropped if `work` has been cancelled since.
    WorkResult {
        result: WorkResult,
        work: CancellationToken,
    },
    /// Asks for the conclusion, once nothing is running and every event is stored.
    WhenIdle(IdleWaiter),
    Inspect(Box<dyn FnOnce(&State) + Send>),
    Stop,
}

impl SessionMessage {
    pub fn feed(input: Input) -> Self {
        Self::Feed {
            input,
            stored: None,
        }
    }
}

pub(crate) enum WorkResult {
    Input(Input),
    /// A turn is ready to begin: what the actor keeps for it, and what the state machine is told.
    Prepared(TurnContext, Box<TurnPlan>),
}

impl From<Input> for WorkResult {
    fn from(input: Input) -> Self {
        Self::Input(input)
    }
}

pub(crate) struct IdleWaiter {
    pub reply: Responder<Conclusion>,
    /// From then on, the session takes no messages.
    pub is_closing: bool,
}
