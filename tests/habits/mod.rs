//! What people bring from other agents, and expect of a command line.

mod agents;
mod command_line;
mod commands;
mod instructions;
mod mcp;
mod memory;
mod plans;
mod review;
mod trajectory;

use crate::support::*;

/// Everything in the first request of a turn on `prompt`.
fn sent(stage: &Stage, prompt: &str) -> String {
    stage.troupe(&["run", prompt]);
    stage.model.last().raw
}

/// What `troupe plugins` says of the file whose path ends so.
#[track_caller]
fn listed(stage: &Stage, ending: &str) -> Value {
    let all = stage.json(0, &["plugins"]);
    let is_it = |row: &&Value| row["origin"].as_str().unwrap().ends_with(ending);
    let row = all.as_array().unwrap().iter().find(is_it);
    row.unwrap_or_else(|| panic!("no {ending} in {all:#}"))
        .clone()
}

/// The Python that `scripts/setup.sh` installs packages for.
fn python(stage: &Stage) -> String {
    let script = stage.shell("command -v harbor");
    format!("{}python", script.trim().strip_suffix("harbor").unwrap())
}
