//! One session as a pure state machine: inputs come in, and events and effects go out.
//!
//! [`State`] is the fold over the log. [`Machine`] decides on top of it. Whoever drives the machine stores
//! a step's events first and performs its effects afterwards, so the log is never behind the world.

mod dispatch;
mod failure;
mod fork;
mod machine;
mod renewal;
mod reply;
mod request;
mod setup;
#[cfg(test)]
mod simulation;
mod state;
mod text_style;
mod tries;
mod until;

pub use fork::fork;
pub use machine::Machine;
pub use state::{State, replay};

use crate::{
    context::Draft,
    event::{CallStart, Check, Chunk, Event, Origin, Record, ToolResult, TurnEnd},
    ids::MessageId,
    model::{Image, ModelError, ModelSpec, Purpose, Reply, Section, ToolCall, ToolStyle, Usage},
    named_enum,
    pace::LoopPolicy,
    policy::{Admitted, Policy, Until},
    ports::Durability,
    tool::ToolSpec,
};
use serde::{Deserialize, Serialize};
use std::{sync::Arc, time::Duration};

named_enum! {
    pub enum Delivery {
        /// A turn of its own, after those before it.
        Queue = "queue",
        /// At the next step, or as a new turn when none is running.
        Steer = "steer",
        /// At the next step, whenever that is. It starts no turn.
        Note = "note",
    }
}

/// A message in the inbox.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Envelope {
    pub id: MessageId,
    pub text: Arc<str>,
    pub delivery: Delivery,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<Image>,
    /// What the requests of the turn that it starts are for, when not `turn`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub purpose: Option<Purpose>,
    /// What must pass before the turn that it starts is done.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub until: Option<Until>,
}

impl Envelope {
    pub fn new(id: MessageId, text: impl Into<Arc<str>>, delivery: Delivery) -> Self {
        Self {
            id,
            text: text.into(),
            delivery,
            images: Vec::new(),
            purpose: None,
            until: None,
        }
    }
}

/// All that a turn takes from settings and files, gathered before it starts.
#[derive(Clone)]
pub struct Plan {
    pub policy: Arc<Policy>,
    pub model: ModelSpec,
    pub fallback: Option<ModelSpec>,
    pub sections: Vec<Section>,
    /// The tools that the model is shown.
    pub tools: Arc<[ToolSpec]>,
    /// Every tool that a call may be meant for, allowed or not.
    pub catalog: Arc<[ToolSpec]>,
    /// `None` if the model must never be asked in the text style.
    pub text: Option<TextPlan>,
    /// Added after the prompt: recalled passages, a skill, what a hook printed.
    pub notes: Vec<(Origin, String)>,
    pub pace: Arc<dyn LoopPolicy>,
}

/// What a turn needs for a model that writes code blocks in place of calls.
#[derive(Clone, Default)]
pub struct TextPlan {
    pub sections: Vec<Section>,
    /// The files that the prompt names, which are read before the model is asked.
    pub files: Vec<String>,
    /// The test command that the prompt names, which is run then and after each change.
    pub test: Option<String>,
}

impl Plan {
    fn sections_for(&self, style: ToolStyle) -> &[Section] {
        match (style, &self.text) {
            (ToolStyle::Text, Some(text)) => &text.sections,
            _ => &self.sections,
        }
    }
}

/// What a reply in the text style asks for.
#[derive(Debug, PartialEq)]
pub enum Blocks {
    /// With none, the reply is an answer.
    Calls(Vec<ToolCall>),
    /// Its code cannot be used, for this reason, which the model is told.
    Unusable(String),
    /// The same, for code that may be only an example.
    Fragments(String),
}

pub enum Input {
    /// The process is new to this session, so whatever the log shows as running has died.
    /// With `resume` the unfinished work goes on; without, its turn is closed.
    Recover {
        resume: bool,
    },
    /// Like a recovery without `resume`, when the session cannot go on: its turn fails.
    Abandon(String),
    Message(Envelope),
    Withdraw(MessageId),
    Prepared(Box<Plan>),
    /// No plan could be made. A prompt that a hook refused is dropped; any other waits for `resume`.
    Unprepared {
        reason: String,
        drop_prompt: bool,
    },
    Streamed(Chunk),
    Replied(Box<Reply>),
    /// A reply in the text style, with what its code blocks mean for the files as they are now.
    RepliedInText(Box<Reply>, Blocks),
    RequestFailed(ModelError),
    OverBudget(String),
    /// An executor asks to start a call. It may if the step logs a `tool/start`.
    Starting(CallStart),
    Finished(Box<ToolResult>),
    /// The answer stands, or something objects to it.
    Reviewed(Option<String>),
    Checked(Check),
    /// Whether the turn has changed a file since it began, or since this was last asked.
    Surveyed(bool),
    Compact,
    Cancel,
    /// A fact that changes nothing in the turn.
    Log(Event),
}

#[derive(Debug)]
pub enum Effect {
    /// Make a [`Plan`] for this prompt, or for going on without a new one.
    Prepare(Option<Envelope>),
    Began {
        turn: u32,
    },
    Request(Draft),
    /// Count a request whose ledger entry was lost in a crash.
    Count(Draft),
    Run {
        calls: Vec<Admitted>,
        page_bytes: usize,
    },
    Review {
        answer: Arc<str>,
    },
    /// Run the turn's `until` command.
    Check {
        command: String,
        timeout: Duration,
        page_bytes: usize,
    },
    /// Find out whether the turn has changed a file.
    Survey {
        turn: u32,
    },
    /// Abandon the request and wind down the calls.
    Abort,
    Ended {
        turn: u32,
    },
}

#[derive(Debug)]
pub struct Step {
    pub records: Vec<Arc<Record>>,
    pub durability: Durability,
    pub effects: Vec<Effect>,
}

/// How a session's last turn ended.
#[derive(Clone, Debug)]
pub struct Conclusion {
    pub end: TurnEnd,
    pub answer: Arc<str>,
    /// Over the whole session.
    pub usage: Usage,
}
