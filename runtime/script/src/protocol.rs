//! What troupe and an engine say to each other, as one line of JSON each.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::sync::Arc;
use troupe_core::event::{CallStatus, InnerKind, ScriptResult};

/// The first line to an engine.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Start {
    /// The body of an async function.
    pub code: Arc<str>,
    pub args: Value,
    pub seed: u32,
    pub time_ms: i64,
    /// How long it may compute without waiting for anything.
    pub compute_ms: u64,
}

/// Each further line: the result of one call.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Settle<'a> {
    number: usize,
    time_ms: i64,
    is_error: bool,
    status: CallStatus,
    text: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    exit_code: Option<i32>,
    notes: &'a [String],
}

impl<'a> From<&'a ScriptResult> for Settle<'a> {
    fn from(inner: &'a ScriptResult) -> Self {
        Self {
            number: inner.number,
            time_ms: inner.time_ms,
            is_error: inner.result.is_error,
            status: inner.result.status,
            text: &inner.result.text,
            exit_code: inner.result.exit_code,
            notes: &inner.notes,
        }
    }
}

/// A line from an engine. It answers each line of troupe's with any calls and prints, and then one of the others.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Report {
    Call(InnerCall),
    Print {
        text: String,
        phase: bool,
    },
    Waiting,
    /// With the value as JSON, unless that is `undefined`.
    Returned(Option<String>),
    Failed(String),
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct InnerCall {
    pub kind: InnerKind,
    pub name: String,
    /// As JSON.
    pub arguments: String,
}
