//! The log's vocabulary. Everything that troupe shows or sends is a fold over these.

mod agent;
mod calls;
mod context;
mod script;
mod team;
mod workspace;

pub use {agent::*, calls::*, context::*, script::*, team::*, workspace::*};

use crate::{
    ids::{Seq, SessionId},
    model::{Setup, ToolCall},
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize, ser::SerializeMap};
use serde_json::value::RawValue;
use std::sync::Arc;

macro_rules! events {
    (
        essential { $($kind:literal => $variant:ident($data:ty),)* }
        ignorable { $($audit_kind:literal => $audit:ident($audit_data:ty),)* }
    ) => {
        /// Something that happened in a session or a team.
        #[derive(Clone, Debug, Serialize)]
        #[serde(untagged)]
        pub enum Event {
            $($variant($data),)*
            $($audit($audit_data),)*
            /// An ignorable event from a later version.
            Unknown(Unknown),
        }

        impl Event {
            pub const KINDS: &[&str] = &[$($kind,)* $($audit_kind,)*];

            /// The `type` under which it is logged.
            pub fn kind(&self) -> &str {
                match self {
                    $(Self::$variant(_) => $kind,)*
                    $(Self::$audit(_) => $audit_kind,)*
                    Self::Unknown(unknown) => &unknown.kind,
                }
            }

            /// Whether a version that does not know this event may pass over it.
            pub fn is_ignorable(&self) -> bool {
                !matches!(self, $(Self::$variant(_))|*)
            }

            fn parse(kind: &str, data: &str) -> Option<serde_json::Result<Self>> {
                match kind {
                    $($kind => Some(serde_json::from_str(data).map(Self::$variant)),)*
                    $($audit_kind => Some(serde_json::from_str(data).map(Self::$audit)),)*
                    _ => None,
                }
            }
        }
    };
}

events! {
    essential {
        "session/start" => SessionStart(Box<SessionStart>),
        "session/choices" => Choices(Box<Choices>),
        "inbox/queued" => Queued(crate::session::Envelope),
        "inbox/dropped" => Dropped(Dropped),
        "turn/start" => TurnStart(TurnStart),
        "turn/resume" => TurnResume(TurnStart),
        "turn/renewal" => Renewal(Renewal),
        "turn/check" => Check(Check),
        "turn/end" => TurnEnd(TurnEnd),
        "agent/setup" => Setup(Arc<Setup>),
        "user/message" => User(UserMessage),
        "model/request" => Request(RequestMark),
        "model/retry" => Retry(Retry),
        "assistant/chunk" => Chunk(Chunk),
        "assistant/message" => Assistant(Box<AssistantMessage>),
        "tool/call" => Call(ToolCall),
        "tool/start" => CallStart(CallStart),
        "tool/result" => Result(Box<ToolResult>),
        "tool/defined" => Defined(Arc<ToolDefinition>),
        "tool/removed" => Removed(ToolRemoved),
        "script/start" => ScriptStart(ScriptStart),
        "script/replay" => ScriptReplay(ScriptReplay),
        "script/call" => ScriptCall(Arc<ScriptCall>),
        "script/result" => ScriptResult(Arc<ScriptResult>),
        "script/print" => ScriptPrint(ScriptPrint),
        "script/pause" => ScriptPause(ScriptPause),
        "script/reopen" => ScriptReopen(ScriptReopen),
        "script/landing" => ScriptLanding(ScriptLanding),
        "script/landed" => ScriptLanded(ScriptLanding),
        "context/prune" => Prune(Prune),
        "context/summary" => Summary(Summary),
        "context/rewind" => Rewind(Rewind),
        "context/window" => Window(Window),
        "knowledge/selection" => Selection(Selection),
        "workspace/snapshot" => Snapshot(Snapshot),
        "workspace/changes" => Changes(Changes),
        "workspace/undo" => Undo(Undo),
        "workspace/undone" => Undone(Undone),
        "team/start" => TeamStart(Box<TeamStart>),
        "team/plan" => TeamPlan(TeamPlan),
        "team/mail" => Mail(Mail),
        "team/request" => TeamRequest(TeamRequest),
        "task/created" => TaskCreated(Box<TaskCreated>),
        "task/planned" => TaskPlanned(TaskNote),
        "task/waiting-human" => TaskWaiting(TaskNote),
        "task/running" => TaskRunning(TaskRunning),
        "task/attempt" => TaskAttempt(Box<TaskAttempt>),
        "task/reviewed" => TaskReviewed(TaskReviewed),
        "task/chosen" => TaskChosen(TaskChosen),
        "task/staged" => TaskStaged(TaskNote),
        "task/rejected" => TaskRejected(TaskRejected),
        "task/landing" => TaskLanding(TaskLanding),
        "team/landing-undone" => LandingUndone(LandingUndone),
        "task/succeeded" => TaskSucceeded(TaskEnd),
        "task/failed" => TaskFailed(TaskEnd),
        "task/cancelled" => TaskCancelled(TaskEnd),
    }
    ignorable {
        "agent/mode" => Mode(ModeSet),
        "agent/call-repaired" => Repaired(ToolCall),
        "agent/tool-denied" => Denied(Denied),
        "agent/approval" => Approval(Box<ApprovalDecided>),
        "agent/request-context" => Ledger(Box<Ledger>),
        "agent/tool-search" => ToolSearch(ToolSearch),
        "agent/git-checkpoint" => Checkpoint(Box<Checkpoint>),
        "agent/restart" => Restart(Restart),
        "agent/notice" => Notice(Notice),
        "agent/network" => Network(HostReached),
        "agent/plan" => Plan(PlanAnswer),
        "agent/todo" => Todo(TodoList),
        "context/summary-failed" => SummaryFailed(SummaryFailed),
        "team/check" => TeamCheck(TeamCheck),
        "task/claimed" => TaskClaimed(TaskClaimed),
        "knowledge/retrieval" => Retrieval(Retrieval),
    }
}

impl Event {
    /// What a provider charged for the request that this event answers.
    pub fn usage(&self) -> crate::model::Usage {
        let usage = match self {
            Self::Assistant(message) => message.usage,
            Self::Summary(summary) => summary.usage,
            Self::SummaryFailed(failed) => failed.usage,
            Self::Retry(retry) => retry.usage,
            Self::Notice(notice) => notice.usage,
            Self::Window(window) => window.usage,
            _ => None,
        };
        usage.unwrap_or_default()
    }

    /// The call of a tool that it logs, be that a model's or a script's.
    pub fn tool_call(&self) -> Option<&ToolCall> {
        match self {
            Self::Call(call) => Some(call),
            Self::ScriptCall(inner) if inner.kind == InnerKind::Tool => Some(&inner.call),
            _ => None,
        }
    }

    /// The result that it logs, be that for a model or for a script.
    pub fn result(&self) -> Option<&ToolResult> {
        match self {
            Self::Result(result) => Some(result),
            Self::ScriptResult(inner) => Some(&inner.result),
            _ => None,
        }
    }

    pub fn notice(text: impl Into<String>) -> Self {
        Self::Notice(Notice {
            text: text.into(),
            usage: None,
        })
    }
}

/// An event of a kind that this version does not know, kept as it was written.
#[derive(Clone, Debug, Serialize)]
#[serde(transparent)]
pub struct Unknown {
    #[serde(skip)]
    pub kind: String,
    pub data: Box<RawValue>,
}

/// An event with its place in the log.
#[derive(Clone, Debug)]
pub struct Record {
    pub seq: Seq,
    pub time: Timestamp,
    pub session: SessionId,
    pub event: Event,
}

/// How the session that these events belong to began.
pub fn start_of(records: &[Record]) -> Option<&SessionStart> {
    records.iter().find_map(|record| match &record.event {
        Event::SessionStart(start) => Some(&**start),
        _ => None,
    })
}

/// Whether these are the events of a team's root.
pub fn is_team(records: &[Record]) -> bool {
    start_of(records).is_some_and(|start| start.kind == RunKind::Team)
}

/// Why a stored record cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum ParseError {
    #[error("{0}")]
    Malformed(#[from] serde_json::Error),
    #[error("event type `{0}`")]
    UnknownKind(String),
}

/// A record whose event has not been read yet.
#[derive(Deserialize)]
#[serde(expecting = "a record of the log")]
struct RawRecord<'a> {
    seq: Seq,
    time: Timestamp,
    session: SessionId,
    #[serde(rename = "type")]
    kind: String,
    #[serde(borrow)]
    data: &'a RawValue,
    #[serde(default)]
    ignorable: bool,
}

impl Record {
    /// Reads a stored record. An event of an unknown kind is an error unless it is marked ignorable.
    pub fn parse(json: &[u8]) -> Result<Self, ParseError> {
        let raw: RawRecord<'_> = serde_json::from_slice(json)?;
        let event = match Event::parse(&raw.kind, raw.data.get()) {
            Some(event) => event?,
            None if raw.ignorable => Event::Unknown(Unknown {
                kind: raw.kind,
                data: raw.data.to_owned(),
            }),
            None => return Err(ParseError::UnknownKind(raw.kind)),
        };
        Ok(Self {
            seq: raw.seq,
            time: raw.time,
            session: raw.session,
            event,
        })
    }
}

impl<'de> Deserialize<'de> for Record {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = Box::<RawValue>::deserialize(deserializer)?;
        Self::parse(json.get().as_bytes()).map_err(serde::de::Error::custom)
    }
}

impl Serialize for Record {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("seq", &self.seq)?;
        map.serialize_entry("time", &self.time)?;
        map.serialize_entry("session", &self.session)?;
        map.serialize_entry("type", self.event.kind())?;
        map.serialize_entry("data", &self.event)?;
        if self.event.is_ignorable() {
            map.serialize_entry("ignorable", &true)?;
        }
        map.end()
    }
}

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
