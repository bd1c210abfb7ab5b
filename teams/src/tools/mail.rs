//! A member's `send_message`.

use crate::{
    graph::LEADER,
    machine::{Post, Recipient},
    worker::Coordinator,
};
use async_trait::async_trait;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;
use std::{
    collections::HashMap,
    sync::{Arc, LazyLock},
};
use troupe_core::{
    ids::{MessageId, TaskId},
    tool::{Access, ToolSpec},
};
use troupe_tools::{Call, Output, Tool, ToolContext, ToolError};

/// A task whose mail is refused this often for one reason, in one round, is doing nothing else.
const MAX_REFUSALS: u32 = 5;

/// Made once, since every task has the tool.
static SPEC: LazyLock<ToolSpec> = LazyLock::new(|| {
    ToolSpec::new::<MessageArguments>(
        "send_message",
        "Tell a teammate something they need. No reply is awaited.",
    )
});

struct SendMessage {
    /// How often each has been given.
    refusals: Mutex<HashMap<String, u32>>,
    from: TaskId,
    coordinator: Arc<dyn Coordinator>,
}

#[derive(Deserialize, JsonSchema)]
struct MessageArguments {
    /// A task's id, or leader
    to: String,
    text: String,
}

pub fn message_tool(from: TaskId, coordinator: Arc<dyn Coordinator>) -> Arc<dyn Tool> {
    Arc::new(SendMessage {
        refusals: Mutex::default(),
        from,
        coordinator,
    })
}

#[async_trait]
impl Tool for SendMessage {
    fn spec(&self) -> &ToolSpec {
        &SPEC
    }

    /// Its id comes from its call, so sending it again after a crash delivers nothing twice.
    fn access(&self, _: &Call, _: &ToolContext) -> Access {
        Access::Read
    }

    async fn run(&self, call: &Call, context: &Arc<ToolContext>) -> Result<Output, ToolError> {
        let MessageArguments { to, text } = call.arguments()?;
        let id = MessageId::new(context.session.id.child(call.admitted.place()).as_str());
        let to = match to.trim() {
            LEADER => Recipient::Leader,
            task => Recipient::Task(TaskId::new(task)),
        };
        let post = Post::of_task(id, &self.from, to, text);
        let sent = call.cancel.run_until_cancelled(self.coordinator.post(post));
        let sent = sent.await.unwrap_or_else(|| Err("it was cancelled".into()));
        let Err(refusal) = sent else {
            return Ok(String::from("Sent.").into());
        };
        let mut refusals = self.refusals.lock();
        let times = refusals.entry(refusal.clone()).or_default();
        *times += 1;
        if *times <= MAX_REFUSALS {
            return Err(ToolError::Refused(refusal));
        }
        Ok(Output {
            ends_turn: true,
            gives_up: true,
            ..format!("it kept sending mail that was refused ({refusal})").into()
        })
    }
}
