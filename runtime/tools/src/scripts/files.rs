//! The scripts and the saved tools in a project's `.troupe` folder. All of it blocks.

use super::defined;
use crate::instructions::read_document;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::{
    path::{Path, PathBuf},
    sync::Arc,
};
use troupe_config::{ProjectStore, document::Document};
use troupe_core::{event::ToolDefinition, inventory::Inventory};
use troupe_sandbox::Files;

const SCRIPTS: &str = ".troupe/scripts";
const MAX_SCRIPT_BYTES: u64 = 1_000_000;
const SAVED_TOOL: &str = "saved tool";

/// The project's scripts, each with the name of its slash command.
pub fn project_scripts(project: &ProjectStore) -> Vec<(String, PathBuf)> {
    let named = |path: PathBuf| Some((path.file_stem()?.to_str()?.to_lowercase(), path));
    project
        .list(SCRIPTS, "js")
        .into_iter()
        .filter_map(named)
        .collect()
}

/// The arguments of `run_script` for the script in a file. `files` guards one that no person has named.
pub fn script_call(path: &Path, files: Option<&Files>, args: &[String]) -> Result<Value, String> {
    if path
        .metadata()
        .is_ok_and(|file| file.len() > MAX_SCRIPT_BYTES)
    {
        return Err(format!(
            "{} is over a script's limit of 1 MB",
            path.display()
        ));
    }
    // A command, or a `git pull`, may have made the person's script a link to their credentials.
    if let Ok(target) = path.canonicalize()
        && path.is_symlink()
        && target.extension().is_none_or(|extension| extension != "js")
    {
        return Err(format!(
            "{} is a link to {}, which is no .js file; if that is the script, name it",
            path.display(),
            target.display()
        ));
    }
    let mut code = read_document(path, files, MAX_SCRIPT_BYTES as usize)?;
    if code.starts_with("#!") {
        code.insert_str(0, "//");
    }
    Ok(json!({"code": code, "args": args}))
}

/// A tool's file, whose name is the tool's.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct SavedTool {
    description: String,
    code: String,
    parameters: Value,
}

pub(super) fn to_file(tool: &ToolDefinition) -> Result<String, toml::ser::Error> {
    toml::to_string_pretty(&SavedTool {
        description: tool.description.clone(),
        code: tool.code.clone(),
        parameters: tool.parameters.clone(),
    })
}

fn from_file(path: &Path, text: String) -> Result<ToolDefinition, String> {
    let shown = path.display().to_string();
    let saved =
        Document::parse(shown.clone(), text).and_then(|mut file| file.check(&toml::Table::new()));
    let saved: SavedTool = saved.map_err(|error| error.to_string())?;
    let tool = ToolDefinition {
        name: path
            .file_stem()
            .unwrap_or_default()
            .to_string_lossy()
            .into(),
        description: saved.description,
        parameters: saved.parameters,
        code: saved.code,
    };
    defined::check(&tool).map_err(|fault| format!("{shown}: {fault}"))?;
    Ok(tool)
}

/// Those that the person has trusted as they are now. `is_taken` tells the names that other tools answer to.
pub fn saved_tools(
    project: &ProjectStore,
    is_taken: impl Fn(&str) -> bool,
    inventory: &mut Inventory,
) -> Vec<Arc<ToolDefinition>> {
    let mut tools = Vec::new();
    for path in project.tool_files() {
        let shown = path.display();
        let read = match project.read_trusted(&path) {
            Ok(Some(text)) => from_file(&path, text),
            Ok(None) => Err(format!(
                "{shown} is ignored until you review it and run `troupe trust`"
            )),
            Err(error) => Err(error.to_string()),
        };
        match read {
            Ok(tool) if is_taken(&tool.name) => {
                let fault =
                    format!("{shown} is ignored, since another tool has its name; rename it");
                inventory.failed(SAVED_TOOL, &path, fault);
            }
            Ok(tool) => {
                inventory.used(SAVED_TOOL, &tool.name, &path, None);
                tools.push(Arc::new(tool));
            }
            Err(fault) => inventory.failed(SAVED_TOOL, &path, fault),
        }
    }
    tools
}
