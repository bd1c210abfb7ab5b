//! The team's own tools: the leader's `plan`, and `send_message`.

use crate::{
    graph::{self, Earlier, LEADER},
    leader::{SendMail, TeamLeader},
    machine::{Post, Recipient},
};
use actix::Addr;
use async_trait::async_trait;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::sync::Arc;
use troupe_core::{
    event::{TaskSpec, TeamStart},
    ids::{MessageId, TaskId},
    tool::{Access, ToolSpec},
};
use troupe_tools::{Call, Output, Tool, ToolContext, ToolError};

const MAX_PLANNED: usize = 256;

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Plan {
    pub tasks: Vec<TaskSpec>,
}

struct PlanTool {
    spec: ToolSpec,
    team: Arc<TeamStart>,
    earlier: Earlier,
    open: bool,
}

/// When it is not `open` the tool is still shown, for the cache's sake.
pub fn plan_tool(team: Arc<TeamStart>, earlier: Earlier, open: bool) -> Arc<dyn Tool> {
    Arc::new(PlanTool {
        spec: ToolSpec::new::<Plan>(
            "plan",
            "Hand the team its tasks. They start once the plan is valid.",
        ),
        team,
        earlier,
        open,
    })
}

#[async_trait]
impl Tool for PlanTool {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    fn access(&self, _: &Call, _: &ToolContext) -> Access {
        Access::Read
    }

    async fn run(&self, call: &Call, _: &Arc<ToolContext>) -> Result<Output, ToolError> {
        if !self.open {
            return Err(ToolError::Refused(
                "Planning is over. Write the report.".into(),
            ));
        }
        let mut plan: Plan = call.arguments()?;
        if !(1..=MAX_PLANNED).contains(&plan.tasks.len()) {
            return Err(ToolError::Refused(format!(
                "A plan has 1 to {MAX_PLANNED} tasks."
            )));
        }
        graph::check(&mut plan.tasks, &self.team, &self.earlier).map_err(|fault| {
            ToolError::Refused(format!("The plan is invalid: {}", fault.message))
        })?;
        Ok(Output {
            ends_turn: true,
            paged: true,
            ..serde_json::to_string(&plan)?.into()
        })
    }
}

struct SendMessage {
    spec: ToolSpec,
    from: TaskId,
    leader: Addr<TeamLeader>,
}

#[derive(Deserialize, JsonSchema)]
struct MessageArguments {
    /// A task's id, or leader
    to: String,
    text: String,
}

pub fn message_tool(from: TaskId, leader: Addr<TeamLeader>) -> Arc<dyn Tool> {
    Arc::new(SendMessage {
        spec: ToolSpec::new::<MessageArguments>(
            "send_message",
            "Tell a teammate something they need. No reply is awaited.",
        ),
        from,
        leader,
    })
}

#[async_trait]
impl Tool for SendMessage {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    /// Its id comes from its call, so sending it again after a crash delivers nothing twice.
    fn access(&self, _: &Call, _: &ToolContext) -> Access {
        Access::Read
    }

    async fn run(&self, call: &Call, context: &Arc<ToolContext>) -> Result<Output, ToolError> {
        let MessageArguments { to, text } = call.arguments()?;
        let id = MessageId::new(context.session.id.child(call.admitted.seq()).as_str());
        let to = match to.trim() {
            LEADER => Recipient::Leader,
            task => Recipient::Task(TaskId::new(task)),
        };
        let from = format!("task `{}`", self.from);
        let sent = self
            .leader
            .send(SendMail(Post { id, from, to, text }))
            .await?;
        sent.map_err(ToolError::Refused)?;
        Ok(String::from("Sent.").into())
    }
}
