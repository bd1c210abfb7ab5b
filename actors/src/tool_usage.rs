//! Counts the tools that a project's sessions had to look up, so that the most used are shown from the start.

use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use troupe_config::{ConfigError, Project, read_json, write_json};
use troupe_core::tool::ToolSpec;

#[derive(Default, Serialize, Deserialize)]
struct ToolUsage {
    tools: BTreeMap<String, (u64, ToolSpec)>,
}

const USAGE_FILE: &str = "tool-usage.json";
const FREQUENT_TOOLS: usize = 2;
const FREQUENT_FROM_CALLS: u64 = 3;

pub fn frequent(project: &Project) -> Vec<ToolSpec> {
    let usage: ToolUsage = read_json(&project.private_dir().join(USAGE_FILE))
        .ok()
        .flatten()
        .unwrap_or_default();
    let mut used: Vec<_> = usage
        .tools
        .into_values()
        .filter(|(calls, _)| *calls >= FREQUENT_FROM_CALLS)
        .collect();
    used.sort_by_key(|(calls, _)| std::cmp::Reverse(*calls));
    used.into_iter()
        .take(FREQUENT_TOOLS)
        .map(|(_, spec)| spec)
        .collect()
}

pub fn count(project: &Project, looked_up: Vec<ToolSpec>) -> Result<(), ConfigError> {
    if looked_up.is_empty() {
        return Ok(());
    }
    let path = project.private_dir().join(USAGE_FILE);
    let mut usage: ToolUsage = read_json(&path)?.unwrap_or_default();
    for spec in looked_up {
        let calls = usage.tools.get(&spec.name).map_or(0, |known| known.0);
        usage.tools.insert(spec.name.clone(), (calls + 1, spec));
    }
    write_json(&path, &usage)
}
