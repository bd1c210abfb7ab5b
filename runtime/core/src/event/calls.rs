//! The events of tool calls.

use super::is_default;
use crate::{
    approval::{Ask, DecidedBy, Decision},
    ids::{CallId, Seq},
    model::{Image, Source},
    named_enum,
    tool::Access,
};
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// A call is about to run.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CallStart {
    pub call_id: CallId,
    pub access: Access,
}

named_enum! {
    /// Whether a call ran, and if not, why.
    pub enum CallStatus {
        Ran = "ran",
        Denied = "denied",
        NotStarted = "not-started",
        Interrupted = "interrupted",
        Unknown = "outcome-unknown",
    }
}

/// The content of a file as the session last read or wrote it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SeenFile {
    pub path: String,
    pub hash: String,
}

/// The result of a call.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ToolResult {
    pub call_id: CallId,
    pub is_error: bool,
    pub status: CallStatus,
    /// What the model is given.
    pub text: Arc<str>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub images: Vec<Image>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub source: Option<Source>,
    /// The earlier result that `text` points to.
    #[serde(default, skip_serializing_if = "is_default")]
    pub same_as: Option<Seq>,
    /// The size before trimming.
    #[serde(default, skip_serializing_if = "is_default")]
    pub full_bytes: Option<u64>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub seen: Option<SeenFile>,
    /// The further files of a call that changed several.
    #[serde(default, skip_serializing_if = "is_default")]
    pub also_seen: Vec<SeenFile>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub exit_code: Option<i32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub ends_turn: bool,
    /// The turn that it ends has failed, and the text is the reason.
    #[serde(default, skip_serializing_if = "is_default")]
    pub gives_up: bool,
    /// The text of a file that the call wrote over whole. The model is not given it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub replaced: Option<String>,
}

impl ToolResult {
    pub fn error(call_id: CallId, status: CallStatus, text: impl Into<Arc<str>>) -> Self {
        Self {
            call_id,
            is_error: true,
            status,
            text: text.into(),
            images: Vec::new(),
            source: None,
            same_as: None,
            full_bytes: None,
            seen: None,
            also_seen: Vec::new(),
            exit_code: None,
            ends_turn: false,
            gives_up: false,
            replaced: None,
        }
    }

    pub fn success(call_id: CallId, text: impl Into<Arc<str>>) -> Self {
        Self {
            is_error: false,
            ..Self::error(call_id, CallStatus::Ran, text)
        }
    }

    /// Every file that the call read or wrote.
    pub fn all_seen(&self) -> impl Iterator<Item = &SeenFile> {
        self.seen.iter().chain(&self.also_seen)
    }

    /// Whether the call did its work. A command that ends with another code than 0 is no error, and
    /// no success either.
    pub fn succeeded(&self) -> bool {
        !self.is_error && self.exit_code.is_none_or(|code| code == 0)
    }
}

/// The execution gate refused a tool that the session may not use.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Denied {
    pub call_id: CallId,
    pub name: String,
    pub reason: String,
}

/// A request for approval was granted or refused.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ApprovalDecided {
    pub call_id: CallId,
    #[serde(flatten)]
    pub ask: Ask,
    pub decision: Decision,
    pub by: DecidedBy,
}

named_enum! {
    /// Why a search found a tool.
    pub enum MatchReason { ExactName = "exact-name", Lexical = "lexical-match", SafeRecovery = "safe-recovery" }
}

/// A tool that a search found.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ToolMatch {
    pub name: String,
    pub reason: MatchReason,
    pub similarity: f32,
    pub terms: Vec<String>,
}

/// The model searched for tools.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ToolSearch {
    pub query: String,
    pub matches: Vec<ToolMatch>,
}

/// A command with the `network` grant has asked the proxy for a host.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HostReached {
    pub call_id: CallId,
    pub host: String,
    pub port: u16,
    pub allowed: bool,
}
