//! The [`Tool`] trait, the built-in tools, MCP servers and hooks.

mod capture;
mod context;
mod discovery;
pub mod environment;
mod files;
mod give_up;
pub mod hooks;
pub mod instructions;
pub mod mcp;
mod remember;
pub mod scripts;
mod secrets;
mod session;
mod shell;
pub mod similarity;
pub mod skills;
#[cfg(test)]
mod testing;
pub mod text_style;
mod tool;
pub mod web;

pub use context::{Delegation, Reporter, ToolContext, ToolSession, TurnHost};
pub use files::{Encodings, list_files, load_image, read_text};
pub use give_up::give_up_tool;
pub use remember::remember_tool;
pub use secrets::Secrets;
pub use session::passages;
pub use shell::{CommandOutput, DEFAULT_TIMEOUT, run_command};
pub use tool::{Call, HookCall, Output, TextEdit, Tool, ToolError};

use std::sync::{Arc, LazyLock};
use tool::refuse;

/// Ends a text of which only the start is kept.
const CUT_NOTE: &str = "\n[The rest was cut.]";

static BUILT_IN: LazyLock<Vec<Arc<dyn Tool>>> = LazyLock::new(|| {
    [
        files::tools(),
        shell::tools(),
        session::tools(),
        discovery::tools(),
        scripts::tools(),
        vec![skills::tool()],
    ]
    .concat()
});

/// The tools that need no settings. They keep no state of their own.
pub fn built_in() -> &'static [Arc<dyn Tool>] {
    &BUILT_IN
}

/// The tool of troupe's own that a logged call names, for describing that call. It is not for running.
pub fn describer(name: &str) -> Option<&'static dyn Tool> {
    static WEB: LazyLock<[Arc<dyn Tool>; 2]> =
        LazyLock::new(|| [web::fetch_tool(Vec::new()), web::search_tool(Vec::new())]);
    let mut tools = BUILT_IN.iter().chain(&*WEB);
    let tool = tools.find(|tool| tool.spec().name == name)?;
    Some(&**tool)
}
