//! What the leader is sent.

use crate::machine::{Input, Post};
use actix::Message;
use troupe_actors::SessionHandle;
use troupe_core::{ids::TaskId, session::Envelope};

/// An input for the machine.
#[derive(Message)]
#[rtype("()")]
pub(crate) struct Feed(pub Input);

/// The script has asked for more agents, or has ended.
#[derive(Message)]
#[rtype("()")]
pub(crate) struct TakeRequests;

/// A session is open, and can be given its mail. The answer is what has waited for it.
#[derive(Message)]
#[rtype("Vec<Envelope>")]
pub(crate) struct Attach {
    /// `None` for the leader's own session.
    pub task: Option<TaskId>,
    pub mailbox: Mailbox,
}

/// Where mail goes while its recipient is at work.
#[derive(Clone)]
pub(crate) enum Mailbox {
    Session(SessionHandle),
    /// To another machine.
    Journal(tokio::sync::mpsc::UnboundedSender<Envelope>),
}

/// Mail. The answer comes once it is stored, or says why it is refused.
#[derive(Message)]
#[rtype("Result<(), String>")]
pub(crate) struct SendMail(pub Post);
