//! A turn's MCP servers, whose tools are known only once they have started.

use super::context::Turn;
use futures_util::future::join_all;
use std::{sync::Arc, time::Duration};
use troupe_core::policy::matches;
use troupe_tools::{
    Tool, ToolError,
    mcp::{McpConnection, Offer, prompt_named},
};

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
        tokio::spawn(async move { server.offer().await.is_ok() });
    }
}

/// What each server offers, or why it cannot. The person is told of each failure.
async fn offers(turn: &Turn, servers: Vec<&Arc<McpConnection>>) -> Vec<Result<Offer, String>> {
    let ask = async |server: &Arc<McpConnection>| {
        server.offer().await.inspect_err(|fault| turn.warn(fault))
    };
    let asked: Vec<_> = servers.into_iter().map(ask).collect();
    join_all(asked).await
}

/// An offer's tools, for a model that is now told what their server says of them.
fn take_up(turn: &Turn, offer: Offer) -> Vec<Arc<dyn Tool>> {
    let may_use = offer
        .tools
        .iter()
        .any(|tool| turn.policy.allows(&tool.spec().name));
    if let Some(instructions) = offer.instructions.filter(|_| may_use) {
        turn.guide(&instructions);
    }
    offer.tools
}

/// The tools of the servers that work.
pub(crate) async fn all_tools(turn: &Turn) -> Vec<Arc<dyn Tool>> {
    let offers = offers(turn, allowed(turn)).await.into_iter().flatten();
    offers.flat_map(|offer| take_up(turn, offer)).collect()
}

/// The text of the prompt that a slash command names, if it names a server. The person asks for it, so any mode will do.
pub(crate) async fn prompt(
    turn: &Turn,
    command: &str,
    arguments: &str,
) -> Option<Result<String, ToolError>> {
    let found = turn
        .environment
        .plugins
        .servers()
        .find_map(|server| Some((server, prompt_named(&server.name, command)?)));
    let (server, name) = found?;
    Some(server.prompt(name, arguments).await)
}

/// Waits a moment for the servers, since a turn that ended before one failed would leave that unsaid.
pub(crate) async fn report_failures(turn: &Turn) {
    if !allowed(turn).is_empty() {
        // A server that is only slow is no failure.
        tokio::time::timeout(FAILURE_PATIENCE, offers(turn, allowed(turn)))
            .await
            .ok();
    }
}

pub(crate) async fn find_tool(turn: &Turn, name: &str) -> Result<Arc<dyn Tool>, ToolError> {
    let mut servers = allowed(turn);
    servers.retain(|server| server.may_offer(name));
    let mut fault = None;
    for offer in offers(turn, servers).await {
        let tools = match offer {
            Ok(offer) => take_up(turn, offer),
            Err(cause) => {
                fault.get_or_insert(cause);
                continue;
            }
        };
        if let Some(tool) = tools.into_iter().find(|tool| tool.spec().name == name) {
            return Ok(tool);
        }
    }
    Err(ToolError::Refused(fault.unwrap_or_else(|| {
        format!("`{name}` is not set up in this session; tool_search lists what is")
    })))
}
