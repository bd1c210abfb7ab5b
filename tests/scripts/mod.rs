//! Scripts that call tools and agents, and tools that an agent writes.

mod agents;
mod calls;
mod commands;
mod creator;
mod examples;
mod limits;
mod resume;

use crate::support::*;

const RUN: [&str; 3] = ["script", "run", "../flow.js"];

fn script(code: &str) -> Call {
    tool("run_script", json!({ "code": code }))
}

/// What the model gets for a script.
fn result_of(stage: &Stage, code: &str) -> String {
    stage.calls([script(code)]).remove(0)
}

/// Writes the script that [`RUN`] runs.
fn put_flow(stage: &Stage, code: &str) {
    stage.put(RUN[2], code);
}

/// What `script run` prints for it.
#[track_caller]
fn returned(stage: &Stage, code: &str) -> Value {
    put_flow(stage, code);
    serde_json::from_str(&stage.troupe(&RUN).out).unwrap()
}

/// Why `script run` fails.
#[track_caller]
fn fault_of(stage: &Stage, code: &str) -> String {
    put_flow(stage, code);
    stage.exits(1, &RUN).err
}

/// Each agent runs the command between « and » in its prompt, and answers with what that printed.
fn obey(stage: &Stage) {
    stage.model.answer(obedient);
}

fn obedient(request: &Request) -> Reply {
    let prompt = request.said_by("user");
    let command = prompt.split(['«', '»']).nth(1);
    match (command, request.results().pop()) {
        (Some(command), None) => call([sh(command)]),
        (_, result) => say(result.as_deref().unwrap_or("done").trim()),
    }
}
