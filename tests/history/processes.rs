//! One process drives a run while others read it.

use super::status;
use crate::support::*;
use std::io::{BufRead, BufReader, Read};

/// Starts a run, and waits until it is in a long command. Gives its process and its id.
fn start_driver(stage: &Stage) -> (Running, String) {
    stage.model.script([call([sh(&stage.nap)]), say("done")]);
    let driver = stage.start(&["run", "go"]);
    stage.wait_for_nap();
    (driver, stage.last_id())
}

/// Lets a suspended driver finish.
#[track_caller]
fn finish_driver(stage: &Stage, mut driver: Running) {
    driver.signal(libc::SIGCONT);
    stage.wake();
    assert_eq!(driver.code(), Some(0));
}

#[test]
fn a_live_run_cannot_be_resumed() {
    let stage = Stage::new();
    let (_driver, _) = start_driver(&stage);
    has(stage.exits(1, &["resume", "last"]).err, "another process");
}

#[test]
fn a_live_run_cannot_be_deleted() {
    let stage = Stage::new();
    let (_driver, _) = start_driver(&stage);
    stage.exits(1, &["delete", "last"]);
}

#[test]
fn a_suspended_run_can_be_read() {
    let stage = Stage::new();
    let (driver, _) = start_driver(&stage);
    driver.signal(libc::SIGSTOP);
    assert_eq!(status(&stage), "running");
    assert_eq!(stage.events("tool/start").len(), 1);
}

#[test]
fn a_message_that_a_suspended_run_did_not_take_never_arrives() {
    let stage = Stage::new();
    let (driver, id) = start_driver(&stage);
    driver.signal(libc::SIGSTOP);
    stage.exits(1, &["send", &id, "too late"]);
    finish_driver(&stage, driver);
    lacks(stage.troupe(&["log", &id, "--json"]).out, "too late");
}

#[test]
fn a_suspended_run_holds_up_no_other() {
    let stage = Stage::new();
    let (driver, _) = start_driver(&stage);
    driver.signal(libc::SIGSTOP);
    stage.troupe(&["run", "another"]);
    finish_driver(&stage, driver);
}

#[test]
fn a_follower_prints_the_whole_log_across_a_suspension() {
    let stage = Stage::new();
    let (driver, id) = start_driver(&stage);
    let mut follower = stage.start(&["log", "last", "--follow", "--json"]);
    let mut output = BufReader::new(follower.0.stdout.take().unwrap());
    let mut followed = String::new();
    output.read_line(&mut followed).unwrap();

    driver.signal(libc::SIGSTOP);
    // This returns once troupe has given up on the driver's answer.
    stage.troupe(&["log", &id]);
    finish_driver(&stage, driver);

    output.read_to_string(&mut followed).unwrap();
    assert_eq!(follower.code(), Some(0));
    assert_eq!(followed, stage.troupe(&["log", &id, "--json"]).out);
}
