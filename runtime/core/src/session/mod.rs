//! One session as a pure state machine: inputs come in, and events and effects go out.
//!
//! [`State`] is the fold over the log. [`Machine`] decides on top of it. Whoever drives the machine stores
//! a step's events first and performs its effects afterwards, so the log is never behind the world.

mod batch;
mod begin;
mod dispatch;
mod failure;
mod fork;
mod machine;
mod pacing;
mod recovery;
mod repeats;
mod reply;
mod request;
mod scripts;
mod setup;
#[cfg(test)]
mod simulation;
mod state;
mod text_style;
mod tries;
mod until;

pub use fork::{fork, undo_note};
pub use machine::Machine;
pub use scripts::{Journal, Scripts};
pub use state::{State, replay};

use crate::{
    context::LedgerDraft,
    event::{CallStart, Check, Chunk, Event, Origin, Record, ToolResult, TurnEnd},
    ids::MessageId,
    loop_policy::LoopPolicy,
    model::{Image, ModelError, ModelSpec, Purpose, Reply, Section, ToolCall, ToolStyle, Usage},
    named_enum,
    policy::{Admitted, Policy, Until},
    store::Durability,
    tool::{ToolKind, ToolSpec},
};
use serde::{Deserialize, Serialize};
use std::{collections::HashMap, sync::Arc, time::Duration};

named_enum! {
    /// When a message in the inbox reaches the model.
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
    /// Its turn only makes a plan.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub plans: bool,
    /// The arguments of a call of `run_script`, which is all that its turn does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub script: Option<Arc<serde_json::Value>>,
    /// They hold from when it is read, and not for the messages before it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub choices: Option<Box<crate::event::Choices>>,
    /// It is not worth another request once the model has answered.
    #[serde(
        default,
        rename = "canWait",
        skip_serializing_if = "std::ops::Not::not"
    )]
    pub can_wait: bool,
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
            plans: false,
            script: None,
            choices: None,
            can_wait: false,
        }
    }
}

/// All that a turn takes from settings and files, gathered before it starts.
#[derive(Clone)]
pub struct TurnPlan {
    pub policy: Arc<Policy>,
    pub model: ModelSpec,
    pub fallback: Option<ModelSpec>,
    pub sections: Vec<Section>,
    /// The tools that the model is shown.
    pub tools: Arc<[ToolSpec]>,
    /// Every tool that a call may be meant for, allowed or not.
    pub catalog: Arc<[ToolSpec]>,
    /// What each tool of the catalog declares itself to be, by name.
    pub kinds: HashMap<String, ToolKind>,
    /// `None` if the model must never be asked in the text style.
    pub text: Option<TextPlan>,
    /// Added after the prompt: recalled passages, a skill, what a hook printed.
    pub notes: Vec<(Origin, String)>,
    pub loop_policy: Arc<dyn LoopPolicy>,
    /// The call to make in place of asking the model.
    pub script: Option<ToolCall>,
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

impl TurnPlan {
    fn kind_of(&self, tool: &str) -> ToolKind {
        self.kinds.get(tool).copied().unwrap_or_default()
    }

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

/// Something that has happened, for the [`Machine`] to act on.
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
    Prepared(Box<TurnPlan>),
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
    AnswerJudged(Option<String>),
    Checked(Check),
    /// Whether the turn has changed a file since it began, or since this was last asked.
    ChangesDetected(bool),
    Compact,
    Cancel,
    /// A fact that changes nothing in the turn.
    Log(Event),
}

/// Something that the [`Machine`] asks its actor to do.
#[derive(Debug)]
pub enum Effect {
    /// Make a [`TurnPlan`] for this prompt, or for going on without a new one.
    Prepare(Option<Envelope>),
    Began {
        turn: u32,
    },
    Request(LedgerDraft),
    /// Count a request whose ledger entry was lost in a crash.
    Count(LedgerDraft),
    Run {
        calls: Vec<Admitted>,
        page_bytes: usize,
    },
    JudgeAnswer {
        answer: Arc<str>,
    },
    /// Run the turn's `until` command.
    Check {
        command: String,
        timeout: Duration,
        page_bytes: usize,
    },
    /// Find out whether the turn has changed a file.
    DetectChanges {
        turn: u32,
    },
    /// Abandon the request and wind down the calls.
    Abort,
    Ended {
        turn: u32,
    },
}

/// What came of one [`Input`]: the records to store, and the effects to perform after that.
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
