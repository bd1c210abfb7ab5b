//! Teams and children.

mod afterwards;
mod branch;
mod candidates;
mod children;
mod conflicts;
mod copies;
mod dependencies;
mod endings;
mod failing_suite;
mod faults;
mod landing;
mod leader;
mod queue;
#[cfg(feature = "workers")]
mod remote;
mod review;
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

/// Runs `test` on a stage for each way of making a private copy, under each sandbox that can have it.
fn on_each_kind_of_copy(test: impl Fn(Stage)) {
    let no_namespaces = "echo 0 >/proc/sys/user/max_user_namespaces && exec \"$@\"";
    for (settings, launcher) in [
        ("", &[][..]),
        ("sandbox.backend = 'landlock'", &[]),
        ("sandbox.overlays = false", &[]),
        ("", &["unshare", "-r", "sh", "-c", no_namespaces, "sh"]),
    ] {
        println!("with {settings} {launcher:?}");
        let mut stage = Stage::new();
        stage.configure(settings);
        stage.launcher = launcher.iter().map(|word| (*word).into()).collect();
        test(stage);
    }
}

/// Has each task run `command`, with its id in place of `ID`, and then answer, also when it is sent back.
fn each_does(stage: &Stage, command: &str) {
    let command = command.to_owned();
    stage.model.answer(move |request| {
        if !request.results().is_empty() {
            return say("ok");
        }
        call([sh(command.replace("ID", &task_of(request)))])
    });
}

fn verdict(arguments: Value) -> Reply {
    call([tool("verdict", arguments)])
}

fn plan_of(tasks: Value) -> Reply {
    call([tool("plan", json!({"tasks": tasks}))])
}

/// The requests that were made for this purpose.
fn requests_for(stage: &Stage, purpose: &str) -> Vec<Request> {
    let mut requests = stage.model.requests();
    requests.retain(|request| request.is_for(purpose));
    requests
}

fn task_of(request: &Request) -> String {
    let prompts = request.said_by("user");
    let (_, rest) = prompts.split_once("DO_").unwrap();
    rest.chars()
        .take_while(char::is_ascii_alphanumeric)
        .collect()
}

/// The folder of the last run's private copies.
fn copies_folder(stage: &Stage) -> std::path::PathBuf {
    stage.home.join("runs").join(stage.last_id()).join("copies")
}
