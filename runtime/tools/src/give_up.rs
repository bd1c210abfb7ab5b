//! `give_up`: an honest way out of work that a check has to pass. No mode lists it; the runtime adds it.

use crate::{Call, Output, Tool, ToolContext, ToolError, refuse};
use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use std::sync::{Arc, LazyLock};
use troupe_core::tool::{Access, ToolSpec};

struct GiveUp(ToolSpec);

#[derive(Deserialize, JsonSchema)]
struct Arguments {
    reason: String,
}

pub fn give_up_tool() -> Arc<dyn Tool> {
    // Made once, since every task has the tool.
    static TOOL: LazyLock<Arc<GiveUp>> = LazyLock::new(|| {
        Arc::new(GiveUp(ToolSpec::new::<Arguments>(
            "give_up",
            "End as failed, if the task cannot be done as asked. Use it rather than answer that you could not, or work around a test.",
        )))
    });
    TOOL.clone()
}

#[async_trait]
impl Tool for GiveUp {
    fn spec(&self) -> &ToolSpec {
        &self.0
    }

    fn access(&self, _: &Call, _: &ToolContext) -> Access {
        Access::Read
    }

    async fn run(&self, call: &Call, _: &Arc<ToolContext>) -> Result<Output, ToolError> {
        let Arguments { reason } = call.arguments()?;
        if reason.trim().is_empty() {
            return refuse("Give the reason.");
        }
        Ok(Output {
            ends_turn: true,
            gives_up: true,
            ..reason.into()
        })
    }
}
