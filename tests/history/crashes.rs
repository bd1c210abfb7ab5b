//! Runs that are killed or interrupted, and then resumed.

use super::status;
use crate::support::*;

const SIGNALS: [i32; 3] = [libc::SIGINT, libc::SIGTERM, libc::SIGHUP];

/// Kills a run in the second of three writes, with two messages in its inbox.
fn killed() -> Stage {
    let stage = Stage::new();
    stage.model.script([
        call([
            sh("echo a >>f; echo first"),
            sh(format!("echo b >>f; {}", stage.nap)),
            sh("echo c >>f"),
        ]),
        say("done"),
    ]);
    let process = stage.start(&["run", "go"]);
    stage.wait_for_nap();
    stage.troupe(&["send", "last", "steered"]);
    stage.troupe(&["send", "last", "queued", "--queue"]);
    drop(process);
    stage
}

fn resumed_after_a_kill() -> Stage {
    let stage = killed();
    assert_eq!(stage.troupe(&["resume", "last"]).out, "done\n");
    stage
}

#[test]
fn a_killed_run_is_listed_as_interrupted() {
    assert_eq!(status(&killed()), "interrupted");
}

#[test]
fn after_a_kill_the_model_is_told_what_came_of_each_call() {
    let results = resumed_after_a_kill().model.requests()[1].results();
    has(&results[0], "first");
    has(&results[1], "outcome is unknown");
    has(&results[2], "Not run");
}

#[test]
fn a_kill_loses_no_waiting_message() {
    let requests = resumed_after_a_kill().model.requests();
    assert_eq!(requests[1].prompts(), "go\nsteered");
    assert_eq!(requests[2].prompts(), "go\nsteered\nqueued");
}

#[test]
fn a_kill_repeats_no_write() {
    assert_eq!(resumed_after_a_kill().get("f").unwrap(), "a\nb\n");
}

#[test]
fn a_turn_s_diff_includes_what_was_written_before_a_kill() {
    let stage = resumed_after_a_kill();
    has(stage.troupe(&["diff", "last", "--turn", "1"]).out, "+b");
}

#[test]
fn resuming_a_finished_run_repeats_its_answer_without_a_request() {
    let stage = resumed_after_a_kill();
    assert_eq!(stage.troupe(&["resume", "last"]).out, "done\n");
    assert_eq!(stage.model.requests().len(), 3);
}

/// Sends `signal` to a run in the first of two commands.
fn interrupted_in_a_command(signal: i32) -> Stage {
    let stage = Stage::new();
    stage.model.script([
        call([sh(&stage.nap), sh(">never")]),
        events([delta(json!({"content": "半句"}))]).hanging(),
        say("done"),
    ]);
    let mut process = stage.start(&["run", "go"]);
    stage.wait_for_nap();
    process.signal(signal);
    assert_eq!(process.code(), Some(130), "signal {signal}");
    stage
}

/// Resumes that run, and sends `signal` again while a reply streams.
fn interrupted_in_a_reply(signal: i32) -> Stage {
    let stage = interrupted_in_a_command(signal);
    let mut process = stage.start(&["resume", "last"]);
    until(|| !stage.events("assistant/chunk").is_empty());
    process.signal(signal);
    assert_eq!(process.code(), Some(130), "signal {signal}");
    stage
}

#[test]
fn a_signal_stops_every_command_of_the_step() {
    for signal in SIGNALS {
        let stage = interrupted_in_a_command(signal);
        assert!(stage.napping().is_empty());
        assert_eq!(stage.get("never"), None);
    }
}

#[test]
fn a_signal_leaves_a_result_for_every_call() {
    for signal in SIGNALS {
        let statuses = interrupted_in_a_command(signal).event_fields("tool/result", "status");
        assert_eq!(statuses, ["not-started", "interrupted"]);
    }
}

#[test]
fn a_signal_keeps_what_was_streamed() {
    for signal in SIGNALS {
        let stage = interrupted_in_a_reply(signal);
        has(stage.troupe(&["log", "last"]).out, "半句\n[interrupted]");
    }
}

#[test]
fn a_run_is_resumed_after_a_signal() {
    for signal in SIGNALS {
        let stage = interrupted_in_a_reply(signal);
        assert_eq!(stage.troupe(&["resume", "last"]).out, "done\n");
    }
}
