//! What one process may ask of the process that drives a run, and what it is answered.

use crate::{
    approval::{Answer, Prompt},
    ids::{MessageId, PromptId, SessionId},
    model::Usage,
    session::Envelope,
};
use async_trait::async_trait;
use serde::{Deserialize, Serialize};

/// Takes commands for a live run.
#[async_trait]
pub trait Driver: Send + Sync {
    async fn handle(&self, command: Command) -> Response;
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Command {
    Send {
        session: SessionId,
        message: Envelope,
    },
    Withdraw {
        session: SessionId,
        message: MessageId,
    },
    Cancel,
    Prompts,
    Answer {
        prompt: PromptId,
        answer: Answer,
    },
    Status,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Response {
    Done,
    Refused(String),
    Prompts(Vec<Prompt>),
    Status(ProcessStatus),
}

/// One process's actors and pools.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ProcessStatus {
    pub pid: u32,
    pub actors: Vec<ActorStatus>,
    pub pools: Vec<PoolStatus>,
    /// Since the process started.
    pub usage: Usage,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ActorStatus {
    pub kind: String,
    pub id: String,
    pub parent: Option<String>,
    pub restarts: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PoolStatus {
    pub name: String,
    pub limit: usize,
    pub busy: usize,
    pub waiting: usize,
}
