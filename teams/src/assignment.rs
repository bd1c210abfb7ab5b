//! What a worker is given, and what it gives back. Both are plain data, so that a worker can be elsewhere.

use serde::{Deserialize, Serialize};
use troupe_actors::TaskFocus;
use troupe_core::{
    event::Role,
    ids::{MessageId, SessionId, TaskId},
    model::Usage,
};
use troupe_workspace::{Start, Work};

/// One round of a task: from its prompt, or from what was wrong with its last answer, to the next answer.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Assignment {
    pub task: TaskId,
    pub session: SessionId,
    pub role: Role,
    /// What comes before the attached files in the first message, and what after.
    pub background: String,
    pub files: Vec<String>,
    pub prompt: String,
    pub focus: TaskFocus,
    /// Why the last answer was sent back. Its id makes it safe to deliver again.
    pub feedback: Option<(MessageId, String)>,
    /// `None` for a member that only reads, in the person's own files.
    pub start: Option<Start>,
    /// The task has not begun before, so no copy is its own.
    pub is_first: bool,
}

/// What came of an [`Assignment`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Attempt {
    pub ending: Ending,
    pub work: Work,
    /// Of the session and its children, in this round and this process.
    pub usage: Usage,
    pub mail_read: Vec<MessageId>,
    /// For the person.
    pub notices: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Ending {
    Answered(String),
    GaveUp(String),
    Failed(String),
    /// No fault of the work's. Its copy stays, and `resume` takes it up.
    Paused(Pause),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Pause {
    Interrupted,
    Budget(String),
    Provider(String),
    /// Of this machine, such as a full disk.
    Fault(String),
}

impl Ending {
    pub fn is_paused(&self) -> bool {
        matches!(self, Self::Paused(_))
    }
}

impl Attempt {
    pub fn interrupted() -> Self {
        Ending::Paused(Pause::Interrupted).into()
    }
}

impl From<Ending> for Attempt {
    fn from(ending: Ending) -> Self {
        Self {
            ending,
            work: Work::default(),
            usage: Usage::default(),
            mail_read: Vec::new(),
            notices: Vec::new(),
        }
    }
}
