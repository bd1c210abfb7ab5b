//! What a turn has of scripts: the one that a slash command names, the tools that are made of them, and what its model
//! is told of both. All of it blocks.

use super::context::{SessionFacts, Turn};
use crate::run::own_folders;
use serde_json::Value;
use std::sync::Arc;
use troupe_config::Config;
use troupe_core::{
    calls,
    event::{Preset, ScriptUse, ToolDefinition},
    inventory::Inventory,
    model::Section,
    policy::Policy,
    tool::{ToolKind, ToolSpec, names::RUN_SCRIPT},
};
use troupe_sandbox::Files;
use troupe_tools::{
    Tool,
    scripts::{declarations, project_scripts, saved_tools, script_call},
    skills,
};

/// The arguments of `run_script` for the script that a prompt names with a leading `/`. A skill or a command of that name
/// comes first, since it may be the person's own.
pub(crate) fn called_by(
    prompt: &str,
    config: &Config,
    files: &Files,
) -> Result<Option<Value>, String> {
    let Some((name, typed)) = skills::slash_command(prompt) else {
        return Ok(None);
    };
    let mut scripts = project_scripts(&config.project).into_iter();
    let Some((_, path)) = scripts.find(|(own, _)| *own == name.to_lowercase()) else {
        return Ok(None);
    };
    let others = skills::discover_all(files, &own_folders(&config.dirs), &mut Inventory::default());
    if skills::named(&others, name).is_some() {
        return Ok(None);
    }
    script_call(&path, Some(files), &skills::words(typed)).map(Some)
}

/// The project's saved tools, and then the session's own. There are none where no script may run.
pub(crate) fn defined_tools(
    policy: &Policy,
    facts: &SessionFacts,
    config: &Config,
    others: &[Arc<dyn Tool>],
    inventory: &mut Inventory,
) -> Vec<Arc<ToolDefinition>> {
    if !policy.allows(RUN_SCRIPT) {
        return Vec::new();
    }
    let mut tools = saved_tools(&config.project, |name| is_taken(name, others), inventory);
    tools.extend_from_slice(&facts.defined_tools);
    tools
}

/// Whether a call of this name would be taken for one of these tools.
pub fn is_taken(name: &str, tools: &[Arc<dyn Tool>]) -> bool {
    let specs: Vec<ToolSpec> = tools.iter().map(|tool| tool.spec().clone()).collect();
    calls::resolve(name, &specs).is_some()
}

/// The tools that the model is not shown, and is to know of.
pub(crate) fn sections(turn: &Turn, preset: &Preset) -> Vec<Section> {
    let mut sections = Vec::new();
    if preset.scripts == Some(ScriptUse::CallTools) && turn.policy.allows(RUN_SCRIPT) {
        let callable = turn.tools.iter().filter(|tool| {
            let traits = tool.traits();
            let name = &tool.spec().name;
            turn.policy.allows(name)
                && name != RUN_SCRIPT
                && traits.kind != ToolKind::Discovery
                && traits.substitute.is_none()
        });
        let declared = declarations(callable.map(|tool| tool.spec()));
        sections.push(Section::new(
            "tools in scripts",
            format!("A script can call:\n{declared}"),
        ));
    }
    if turn.policy.has_defined_tools {
        let mut text = declarations(
            turn.tool_session
                .defined
                .all()
                .iter()
                .map(|tool| tool.spec()),
        );
        if !text.is_empty() {
            text.insert_str(
                0,
                "Tools that were written here, for use_tool or a script:\n",
            );
        }
        sections.push(Section::new("written tools", text));
    }
    sections
}
