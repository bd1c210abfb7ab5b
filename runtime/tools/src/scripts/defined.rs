//! The tools that an agent has written. Each call of one is a script, with the session's rights and no others.

use super::Script;
use crate::{Call, Output, Tool, ToolContext, ToolError};
use async_trait::async_trait;
use parking_lot::Mutex;
use std::{collections::BTreeMap, sync::Arc};
use troupe_core::{
    event::ToolDefinition,
    tool::{Access, ToolKind, ToolSpec, ToolTraits},
};
use troupe_script::Schema;

const MAX_NAME_BYTES: usize = 64;
const MAX_DESCRIPTION_BYTES: usize = 2000;
const MAX_CODE_BYTES: usize = 100_000;

/// A session's, by name.
#[derive(Default)]
pub struct DefinedTools(Mutex<BTreeMap<String, Arc<DefinedTool>>>);

impl DefinedTools {
    /// Of two with one name, the later stands.
    pub fn reset(&self, definitions: impl IntoIterator<Item = Arc<ToolDefinition>>) {
        self.0.lock().clear();
        for definition in definitions {
            self.insert(definition);
        }
    }

    /// Says whether it replaces another.
    pub(super) fn insert(&self, definition: Arc<ToolDefinition>) -> bool {
        let spec = ToolSpec {
            name: definition.name.clone(),
            description: definition.description.clone(),
            parameters: definition.parameters.clone().into(),
        };
        let name = spec.name.clone();
        let tool = Arc::new(DefinedTool { spec, definition });
        self.0.lock().insert(name, tool).is_some()
    }

    pub(super) fn remove(&self, name: &str) -> bool {
        self.0.lock().remove(name).is_some()
    }

    pub(super) fn definition(&self, name: &str) -> Option<Arc<ToolDefinition>> {
        Some(self.0.lock().get(name)?.definition.clone())
    }

    pub fn get(&self, name: &str) -> Option<Arc<dyn Tool>> {
        Some(self.0.lock().get(name)?.clone())
    }

    pub fn all(&self) -> Vec<Arc<dyn Tool>> {
        self.0
            .lock()
            .values()
            .map(|tool| tool.clone() as Arc<dyn Tool>)
            .collect()
    }
}

pub(super) fn is_valid_name(name: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
    (1..=MAX_NAME_BYTES).contains(&name.len())
        && name.chars().all(is_allowed)
        && !name.starts_with("mcp__")
}

/// Fails with what is wrong with it, its code's syntax aside.
pub(super) fn check(tool: &ToolDefinition) -> Result<(), String> {
    if !is_valid_name(&tool.name) {
        return Err(format!(
            "a tool's name is 1 to {MAX_NAME_BYTES} ASCII letters, digits, _ or -, and does not start with mcp__"
        ));
    }
    if tool.description.len() > MAX_DESCRIPTION_BYTES || tool.code.len() > MAX_CODE_BYTES {
        return Err(format!(
            "a tool's description takes up to {MAX_DESCRIPTION_BYTES} bytes, and its code {MAX_CODE_BYTES}"
        ));
    }
    Schema::new(&tool.parameters).map_err(|fault| format!("`parameters`: {fault}"))?;
    Ok(())
}

struct DefinedTool {
    spec: ToolSpec,
    definition: Arc<ToolDefinition>,
}

#[async_trait]
impl Tool for DefinedTool {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    fn traits(&self) -> ToolTraits {
        ToolTraits::new(ToolKind::Defined, "")
    }

    fn access(&self, _: &Call, _: &ToolContext) -> Access {
        Access::Resumable
    }

    async fn run(&self, call: &Call, context: &Arc<ToolContext>) -> Result<Output, ToolError> {
        let args = call.admitted.arguments().clone();
        let fits = Schema::new(&self.spec.parameters).and_then(|schema| schema.check(&args));
        fits.map_err(|cause| ToolError::BadArguments {
            tool: self.spec.name.clone(),
            cause,
        })?;
        let script = Script {
            code: self.definition.code.as_str().into(),
            args,
            timeout: None,
        };
        context.host.run_script(call, context, script).await
    }
}
