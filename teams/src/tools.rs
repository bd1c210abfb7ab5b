//! The team's own tools: the leader's `plan`, and `send_message`.

use crate::{
    graph::{self, LEADER},
    leader::{Post, TeamLeader},
};
use actix::Addr;
use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use std::sync::Arc;
use troupe_core::{
    event::{TaskSpec, TeamStart},
    ids::{MessageId, TaskId},
    tool::{Access, Call, Output, Tool, ToolError, ToolSpec},
};
use troupe_tools::{DynTool, Site, spec};

const MAX_PLANNED: usize = 256;

#[derive(Serialize, Deserialize)]
pub struct Plan {
    pub tasks: Vec<TaskSpec>,
}

struct PlanTool {
    spec: ToolSpec,
    team: Arc<TeamStart>,
    done: Vec<TaskId>,
    open: bool,
}

/// `done` are the tasks that have succeeded. When it is not `open` the tool is still shown, for the cache's sake.
pub fn plan_tool(team: Arc<TeamStart>, done: Vec<TaskId>, open: bool) -> Arc<DynTool> {
    let tasks = r#"{"type":"array","items":{"type":"object","properties":{"id":{"type":"string"},"member":{"type":"string"},
        "prompt":{"type":"string"},"after":{"type":"array","items":{"type":"string"}},"check":{"type":"string"}},
        "required":["id","member","prompt"]}}"#;
    Arc::new(PlanTool {
        spec: spec(
            "plan",
            "Hand the team its tasks. They start once the plan is valid.",
            &[("tasks", tasks, "")],
        ),
        team,
        done,
        open,
    })
}

#[async_trait]
impl Tool<Site> for PlanTool {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    fn access(&self, _: &Call, _: &Site) -> Access {
        Access::Read
    }

    async fn run(&self, call: &Call, _: &Arc<Site>) -> Result<Output, ToolError> {
        if !self.open {
            return Err(ToolError("Planning is over. Write the report.".into()));
        }
        let mut plan: Plan = call.arguments()?;
        if !(1..=MAX_PLANNED).contains(&plan.tasks.len()) {
            return Err(ToolError(format!("A plan has 1 to {MAX_PLANNED} tasks.")));
        }
        graph::check(&mut plan.tasks, &self.team, &self.done)
            .map_err(|(_, _, fault)| ToolError(format!("The plan is invalid: {fault}")))?;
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

pub fn message_tool(from: TaskId, leader: Addr<TeamLeader>) -> Arc<DynTool> {
    let parameters = [
        ("to", "string", "A task's id, or leader"),
        ("text", "string", ""),
    ];
    Arc::new(SendMessage {
        spec: spec(
            "send_message",
            "Tell a teammate something they need. No reply is awaited.",
            &parameters,
        ),
        from,
        leader,
    })
}

#[async_trait]
impl Tool<Site> for SendMessage {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    /// Its id comes from its call, so sending it again after a crash delivers nothing twice.
    fn access(&self, _: &Call, _: &Site) -> Access {
        Access::Read
    }

    async fn run(&self, call: &Call, site: &Arc<Site>) -> Result<Output, ToolError> {
        #[derive(Deserialize)]
        struct Arguments {
            to: String,
            text: String,
        }
        let (Arguments { to, text }, id) = (
            call.arguments()?,
            MessageId::new(site.session.child(call.admitted.seq()).as_str()),
        );
        let to = Some(to.trim()).filter(|to| *to != LEADER).map(TaskId::new);
        self.leader
            .send(Post {
                id,
                from: format!("task `{}`", self.from),
                to: to.into(),
                text,
            })
            .await?
            .map_err(ToolError)?;
        Ok(String::from("Sent.").into())
    }
}
