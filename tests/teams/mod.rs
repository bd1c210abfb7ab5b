//! Teams and children.

mod children;
mod landing;
mod leader;
mod stopping;
mod tasks;

use crate::support::*;

/// The arguments that run the file which `team` writes.
pub const RUN: &[&str] = &["team", "run", "../team.toml"];

/// Writes a team with one member, `m`. A task is its id and further keys; its prompt is `DO_` and its id.
pub fn team(stage: &Stage, head: &str, mode: &str, tasks: &[(&str, &str)]) {
    let tasks: String = tasks
        .iter()
        .map(|(id, more)| {
            format!("[[tasks]]\nid = '{id}'\nmember = 'm'\nprompt = 'DO_{id}'\n{more}\n")
        })
        .collect();
    stage.put(
        "../team.toml",
        format!("goal = 'The goal.'\n{head}\n[members.m]\nmode = '{mode}'\n{tasks}"),
    );
}

/// The status of each task in a team's report.
fn statuses(report: &Value) -> Vec<&str> {
    report["tasks"]
        .as_array()
        .unwrap()
        .iter()
        .map(|task| task["status"].as_str().unwrap())
        .collect()
}

/// The replies of an agent that runs one command and then answers.
fn does(command: &str) -> Vec<Reply> {
    vec![call([sh(command)]), say("ok")]
}
