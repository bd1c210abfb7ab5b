//! The built-in tools, MCP servers and hooks, and the site at which they all work.

mod capture;
mod discovery;
pub mod environment;
mod files;
mod front_matter;
pub mod hooks;
pub mod instructions;
pub mod mcp;
mod secrets;
mod session;
mod shell;
mod site;
pub mod skills;
pub mod text_style;
pub mod web;

pub use files::{Encodings, calls_for_hooks, list_files, load_image, patch_as_calls, read_text};
pub use secrets::Secrets;
pub use session::passages;
pub use shell::{DEFAULT_TIMEOUT, Ran, run_command};
pub use site::{Delegation, Host, Site};

use serde_json::{Map, Value, json};
use std::sync::Arc;
use troupe_core::tool::{Tool, ToolError, ToolSpec};

pub type DynTool = dyn Tool<Site>;

/// The tools that need no settings.
pub fn built_in() -> Vec<Arc<DynTool>> {
    [
        files::tools(),
        shell::tools(),
        session::tools(),
        discovery::tools(),
        vec![skills::tool()],
    ]
    .concat()
}

/// Parameters are `(name, type, description)`. A name that ends with `?` is optional. A type is a JSON
/// type, `a|b` for one of several words, or a schema.
pub fn spec(name: &str, description: &str, parameters: &[(&str, &str, &str)]) -> ToolSpec {
    let mut properties = Map::new();
    for (name, kind, description) in parameters {
        let mut schema = match serde_json::from_str::<Value>(kind) {
            Ok(schema) => schema,
            Err(_) if kind.contains('|') => {
                json!({"type": "string", "enum": kind.split('|').collect::<Vec<_>>()})
            }
            Err(_) => json!({"type": kind}),
        };
        if !description.is_empty() {
            schema["description"] = (*description).into();
        }
        properties.insert(name.trim_end_matches('?').into(), schema);
    }
    let required: Vec<&str> = parameters
        .iter()
        .map(|(name, ..)| *name)
        .filter(|name| !name.ends_with('?'))
        .collect();
    let parameters = json!({"type": "object", "properties": properties, "required": required});
    ToolSpec {
        name: name.into(),
        description: description.into(),
        parameters,
    }
}

fn fail<T>(message: impl Into<String>) -> Result<T, ToolError> {
    Err(ToolError(message.into()))
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, ToolError> + Send + 'static,
) -> Result<T, ToolError> {
    tokio::task::spawn_blocking(work).await?
}
