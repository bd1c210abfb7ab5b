//! A turn's MCP servers, whose tools are known only once they have started.

use super::context::Turn;
use futures_util::future::join_all;
use std::{sync::Arc, time::Duration};
use troupe_core::policy::matches;
use troupe_tools::{Tool, ToolError, mcp::McpConnection};

/// How the name of every server's tool starts.
const PREFIX: &str = "mcp__";
const FAILURE_PATIENCE: Duration = Duration::from_millis(500);

/// The run's servers, if the turn may use any of their tools.
fn allowed(turn: &Turn) -> Vec<&Arc<McpConnection>> {
    let mut patterns = turn.policy.tools.iter();
    if patterns.any(|pattern| pattern.starts_with(PREFIX) || matches(pattern, PREFIX)) {
        turn.environment.plugins.servers().collect()
    } else {
        Vec::new()
    }
}

/// The names of the servers whose every tool the turn may use.
pub(crate) fn names(turn: &Turn) -> Vec<&str> {
    let names = turn.environment.plugins.server_names();
    names
        .filter(|name| turn.policy.allows(&format!("{PREFIX}{name}__")))
        .collect()
}

/// Starts the servers while the model thinks. Whoever needs one later reports its failure.
pub(crate) fn start_early(turn: &Turn) {
    for server in allowed(turn) {
        let server = server.clone();
        tokio::spawn(async move { server.tools().await.is_ok() });
    }
}

/// What each server offers, or why it cannot. The person is told of each failure.
async fn offers(
    turn: &Turn,
    servers: Vec<&Arc<McpConnection>>,
) -> Vec<Result<Vec<Arc<dyn Tool>>, String>> {
    let ask = async |server: &Arc<McpConnection>| {
        server.tools().await.inspect_err(|fault| turn.warn(fault))
    };
    let asked: Vec<_> = servers.into_iter().map(ask).collect();
    join_all(asked).await
}

/// The tools of the servers that work.
pub(crate) async fn all_tools(turn: &Turn) -> Vec<Arc<dyn Tool>> {
    let offers = offers(turn, allowed(turn)).await;
    offers.into_iter().flatten().flatten().collect()
}

/// Waits a moment for the servers, since a turn that ended before one failed would leave that unsaid.
pub(crate) async fn report_failures(turn: &Turn) {
    if !allowed(turn).is_empty() {
        // A server that is only slow is no failure.
        tokio::time::timeout(FAILURE_PATIENCE, all_tools(turn))
            .await
            .ok();
    }
}

pub(crate) async fn find_tool(turn: &Turn, name: &str) -> Result<Arc<dyn Tool>, ToolError> {
    let mut servers = allowed(turn);
    servers.retain(|server| server.may_offer(name));
    let offers = offers(turn, servers).await;
    let mut tools = offers.iter().flatten().flatten();
    if let Some(tool) = tools.find(|tool| tool.spec().name == name) {
        return Ok(tool.clone());
    }
    let fault = offers.into_iter().find_map(Result::err);
    Err(ToolError::Refused(fault.unwrap_or_else(|| {
        format!("`{name}` is not set up in this session; tool_search lists what is")
    })))
}
