//! The leader's `plan`.

use crate::graph::{self, Earlier};
use async_trait::async_trait;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::sync::Arc;
use troupe_actors::BudgetMeter;
use troupe_core::{
    event::{TaskSpec, TeamStart},
    tool::{Access, ToolSpec},
};
use troupe_tools::{Call, Output, Tool, ToolContext, ToolError};

const MAX_PLANNED: usize = 256;
/// What a session on a small job takes. A plan with candidates or reviews must leave each that much.
const TOKENS_A_SESSION: u64 = 25_000;

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Plan {
    pub tasks: Vec<TaskSpec>,
}

struct PlanTool {
    spec: ToolSpec,
    team: Arc<TeamStart>,
    earlier: Earlier,
    open: bool,
    meter: Arc<BudgetMeter>,
}

/// When it is not `open` the tool is still shown, for the cache's sake.
pub fn plan_tool(
    team: Arc<TeamStart>,
    earlier: Earlier,
    open: bool,
    meter: Arc<BudgetMeter>,
) -> Arc<dyn Tool> {
    Arc::new(PlanTool {
        spec: ToolSpec::new::<Plan>(
            "plan",
            "Hand the team its tasks. They start once the plan is valid.",
        ),
        team,
        earlier,
        open,
        meter,
    })
}

impl PlanTool {
    /// Refuses candidates and reviews of the leader's own that the budget cannot pay for.
    fn check_cost(&self, tasks: &[TaskSpec]) -> Result<(), ToolError> {
        let mut extra = 0;
        for task in tasks {
            let adds_review = self.team.reviewer.is_none() && self.team.reviewer_of(task).is_some();
            extra += u64::from(task.tries() - 1) + u64::from(adds_review);
        }
        let sessions = tasks.len() as u64 + extra;
        let affordable = self.meter.tokens_left() / TOKENS_A_SESSION;
        if extra > 0 && sessions > affordable {
            return Err(ToolError::Refused(format!(
                "The plan takes {sessions} sessions, and the budget has room for about {affordable}. Use fewer candidates or reviews."
            )));
        }
        Ok(())
    }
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
        self.check_cost(&plan.tasks)?;
        Ok(Output {
            ends_turn: true,
            paged: true,
            ..serde_json::to_string(&plan)?.into()
        })
    }
}
