//! Limits on memory and processes, and the end of a child's jobs.

use crate::support::*;

fn limited(backend: &str, limit: &str) -> Stage {
    let stage = Stage::new();
    stage.configure(&format!("[sandbox]\nbackend = '{backend}'\n{limit}"));
    stage
}

#[test]
fn a_command_that_takes_too_much_memory_is_killed_and_told_why() {
    for backend in BACKENDS {
        let eat =
            "python3 -c 'import time; x = b\"x\" * 200_000_000; time.sleep(60)'; echo went on";
        let results = limited(backend, "memory_mb = 100").calls([sh(eat), sh("echo next")]);
        assert_eq!(
            results,
            [
                "[killed at the memory limit of 100 MB (`sandbox.memory_mb`)]",
                "next\n"
            ]
        );
    }
}

#[test]
fn memory_that_forks_share_counts_once() {
    for backend in BACKENDS {
        let share = "python3 -c 'import os, time; x = b\"x\" * 60_000_000; os.fork(); os.fork(); time.sleep(0.5)'; echo fine";
        assert_eq!(
            limited(backend, "memory_mb = 150").calls([sh(share)]),
            ["fine\n"]
        );
    }
}

#[test]
fn a_command_that_starts_too_many_processes_is_killed_with_them_all() {
    for backend in BACKENDS {
        let stage = limited(backend, "processes = 20");
        let results = stage.calls([
            sh("for n in $(seq 30); do (sleep 60 &); done; sleep 60"),
            sh("sleep 0.3; echo next"),
        ]);
        has(&results[0], "limit of 20 processes");
        assert_eq!(results[1], "next\n");
    }
}

#[test]
fn a_childs_jobs_end_with_it() {
    let stage = Stage::new();
    let job = tool(
        "shell",
        json!({"command": "exec flock held sleep 60", "background": true}),
    );
    let is_held = "flock -n held echo free || echo taken";
    stage.model.route([
        (
            "TOP",
            vec![
                call([tool("delegate", json!({"prompt": "CHILD"}))]),
                call([sh(is_held)]),
                say("done"),
            ],
        ),
        (
            "CHILD",
            vec![
                call([job]),
                call([sh("while flock -n held true; do sleep 0.05; done")]),
                say("started"),
            ],
        ),
    ]);
    stage.troupe(&["run", "TOP"]);
    assert_eq!(stage.model.last().results().last().unwrap(), "free\n");
}

#[test]
fn commands_leave_troupe_a_part_of_the_persons_limit_on_processes() {
    for backend in BACKENDS {
        let mut stage = Stage::on(backend);
        stage.launcher = ["prlimit", "--nproc=10000"].map(String::from).into();
        let limit: u32 = stage.calls([sh("ulimit -Hu")])[0].trim().parse().unwrap();
        assert!(limit <= 9_500, "{backend}: {limit}");
    }
}
