//! The connection to the editor.

use crate::updates;
use agent_client_protocol::{
    Client, Error,
    v1::{
        ConnectionTo,
        schema::{RequestPermissionRequest, SessionNotification},
    },
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use std::sync::Arc;
use tokio::sync::Semaphore;
use troupe::{
    approval::{Decision, Prompt, PromptKind},
    ids::RunId,
    task::OrTrace,
};

/// The most updates that wait in memory for an editor that does not read.
const WINDOW_LINES: usize = 256;
const INTERNAL_ERROR: i32 = -32603;

/// Holds updates back while the editor is not reading, since the protocol's own queue has no bound.
pub struct SendWindow(Semaphore);

impl Default for SendWindow {
    fn default() -> Self {
        Self(Semaphore::new(WINDOW_LINES))
    }
}

impl SendWindow {
    /// Makes room for one more update.
    pub fn line_written(&self) {
        // Answers are written too, and took no room.
        if self.0.available_permits() < WINDOW_LINES {
            self.0.add_permits(1);
        }
    }

    async fn take_room(&self) {
        if let Ok(room) = self.0.acquire().await {
            room.forget();
        }
    }
}

/// Builds a message of the protocol, which its crate then checks against the schema.
pub fn typed<T: DeserializeOwned>(message: anyhow::Result<Value>) -> Result<T, Error> {
    message
        .and_then(|json| Ok(serde_json::from_value(json)?))
        .map_err(|error| Error::new(INTERNAL_ERROR, format!("{error:#}")))
}

/// The editor at the other end of the connection.
#[derive(Clone)]
pub struct Editor {
    connection: ConnectionTo<Client>,
    window: Arc<SendWindow>,
}

impl Editor {
    pub fn new(connection: ConnectionTo<Client>, window: Arc<SendWindow>) -> Self {
        Self { connection, window }
    }

    /// Sends one update of a session. It waits while the editor is far behind.
    pub async fn notify(&self, session: &RunId, update: Value) {
        let message = json!({ "sessionId": session, "update": update });
        let Some(note) = typed::<SessionNotification>(Ok(message)).or_trace("building an update")
        else {
            return;
        };
        self.window.take_room().await;
        self.connection
            .send_notification(note)
            .or_trace("sending an update");
    }

    /// Puts an approval to the person. The protocol has no way to ask a free question, so one gets `None`.
    pub async fn ask(&self, prompt: &Prompt) -> Option<Decision> {
        let PromptKind::Approval { call_id, ask, .. } = &prompt.kind else {
            return None;
        };
        let request = updates::permission(&prompt.session.run(), call_id, ask);
        let request: RequestPermissionRequest =
            typed(Ok(request)).or_trace("building a request")?;
        let response = self.connection.send_request(request).block_task().await;
        let response = json!(response.or_trace("asking for permission")?);
        response["outcome"]["optionId"].as_str()?.parse().ok()
    }
}
