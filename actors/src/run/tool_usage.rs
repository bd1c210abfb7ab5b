//! Counts the tools that a project's sessions had to look up, so that the most used are shown from the start.

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use std::{cmp::Reverse, collections::BTreeMap};
use troupe_config::{ConfigError, ProjectStore, read_json, write_json};
use troupe_core::tool::ToolSpec;
use troupe_task::OrTrace;

const USAGE_FILE: &str = "tool-usage.json";
const FREQUENT_TOOLS: usize = 2;
const FREQUENT_FROM_CALLS: u64 = 3;

/// How often each tool was called, and its latest spec, by name.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct CallCounts {
    tools: BTreeMap<String, (u64, ToolSpec)>,
}

impl CallCounts {
    fn add(&mut self, calls: u64, spec: ToolSpec) {
        let earlier = self.tools.get(&spec.name).map_or(0, |(calls, _)| *calls);
        self.tools
            .insert(spec.name.clone(), (earlier + calls, spec));
    }
}

/// One run's calls of tools that were not shown.
#[derive(Default)]
pub(crate) struct ToolUsage(Mutex<CallCounts>);

impl ToolUsage {
    pub fn count(&self, spec: &ToolSpec) {
        self.0.lock().add(1, spec.clone());
    }

    pub(super) fn take(&self) -> CallCounts {
        std::mem::take(&mut self.0.lock())
    }
}

fn read(project: &ProjectStore) -> Result<CallCounts, ConfigError> {
    Ok(read_json(&project.private_dir().join(USAGE_FILE))?.unwrap_or_default())
}

/// The tools that a project uses often enough to be shown. It blocks.
pub(super) fn frequent(project: &ProjectStore) -> Vec<ToolSpec> {
    let counts = read(project).or_trace("reading the counts of tools");
    let mut used: Vec<_> = counts.unwrap_or_default().tools.into_values().collect();
    used.retain(|(calls, _)| *calls >= FREQUENT_FROM_CALLS);
    used.sort_by_key(|(calls, _)| Reverse(*calls));
    used.truncate(FREQUENT_TOOLS);
    used.into_iter().map(|(_, spec)| spec).collect()
}

/// Adds a run's counts to its project's. It blocks.
pub(super) fn save(project: &ProjectStore, of_run: CallCounts) -> Result<(), ConfigError> {
    if of_run.tools.is_empty() {
        return Ok(());
    }
    let mut counts = read(project)?;
    for (calls, spec) in of_run.tools.into_values() {
        counts.add(calls, spec);
    }
    write_json(&project.private_dir().join(USAGE_FILE), &counts)
}
