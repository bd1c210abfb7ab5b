//! Many tasks checked at once, and the one to blame among them.

use super::{RUN, does, each_does, statuses, team};
use crate::support::*;

const IDS: [(&str, &str); 8] = [
    ("a", ""),
    ("b", ""),
    ("c", ""),
    ("d", ""),
    ("e", ""),
    ("f", ""),
    ("g", ""),
    ("h", ""),
];

/// A team of eight, whose check does not begin to look before each task has answered.
fn eight(check: &str) -> Stage {
    let stage = Stage::new();
    let gate = stage.root.path().join("gate");
    std::fs::create_dir(&gate).unwrap();
    stage.configure(&format!("sandbox.writable = ['{}']", gate.display()));
    let wait = format!(
        "until test $(ls {} | wc -l) = 8; do sleep 0.05; done; sleep 1",
        gate.display()
    );
    team(
        &stage,
        &format!("max_parallel = 8\nattempts = 1\ncheck = '{wait}; {check}'"),
        "coding",
        &IDS,
    );
    each_does(&stage, &format!("echo >ID; touch {}/ID", gate.display()));
    stage
}

#[test]
fn tasks_that_are_ready_together_share_a_check() {
    let stage = eight("true");
    stage.troupe(RUN);
    assert!(stage.events("team/check").len() < 8);
}

#[test]
fn of_two_tasks_that_fail_only_together_one_lands() {
    let stage = eight("test ! -f c -o ! -f f");
    stage.exits(1, RUN);
    let landed = stage.shell("ls | xargs");
    assert!(
        landed == "a b c d e g h\n" || landed == "a b d e f g h\n",
        "{landed}"
    );
}

#[test]
fn a_flaky_check_is_reported_and_costs_no_attempt() {
    let stage = Stage::new();
    stage.put(".gitignore", "tried\n");
    team(
        &stage,
        "attempts = 1",
        "coding",
        &[("a", "check = 'test -f tried || ! touch tried'")],
    );
    each_does(&stage, "echo >ID");
    has(stage.troupe(RUN).err, "may be flaky");
}

#[test]
fn checks_do_not_meet_on_a_port_or_a_temporary_file() {
    for settings in ["", "sandbox.network = true"] {
        let stage = Stage::new();
        stage.configure(settings);
        let port = std::net::TcpListener::bind("127.0.0.1:0")
            .unwrap()
            .local_addr()
            .unwrap()
            .port();
        let script = format!(
            "import os, socket, time\nos.mkdir('/tmp/only')\nheld = socket.create_server(('127.0.0.1', {port}))\ntime.sleep(1)"
        );
        stage.put("check.py", script);
        team(&stage, "check = 'python3 check.py'", "coding", &IDS[..2]);
        each_does(&stage, "echo >ID");
        stage.troupe(RUN);
        assert!(
            stage
                .event_fields("team/check", "passed")
                .iter()
                .all(|passed| passed == true)
        );
    }
}

#[test]
fn a_build_cache_outside_the_project_stays_warm() {
    let stage = Stage::new();
    let tasks = [
        ("a", "check = 'mkdir $GOCACHE'"),
        ("b", "after = ['a']\ncheck = 'test -d $GOCACHE'"),
    ];
    team(&stage, "attempts = 1", "coding", &tasks);
    each_does(&stage, "echo >ID");
    assert_eq!(statuses(&stage.json(0, RUN)), ["succeeded"; 2]);
}

#[test]
fn a_check_has_the_time_that_the_settings_or_the_file_give_it() {
    for (settings, head) in [("check_timeout_s = 1", ""), ("", "check_timeout_s = 1")] {
        let stage = Stage::new();
        stage.configure(settings);
        team(
            &stage,
            &format!("attempts = 1\n{head}"),
            "coding",
            &[("a", "check = 'sleep 500'")],
        );
        stage.model.script(does("echo >a"));
        has(stage.exits(1, RUN).out, "`check_timeout_s` sets");
    }
}

#[test]
fn the_checks_of_one_batch_do_not_meet_each_others_temporary_files() {
    let stage = Stage::new();
    let own = ["a", "b", "c", "d"]
        .map(|id| (id, format!("check = 'mkdir $TMPDIR/x && sleep 0.3 # {id}'")));
    let tasks = own.each_ref().map(|(id, check)| (*id, check.as_str()));
    team(&stage, "", "coding", &tasks);
    each_does(&stage, "echo >ID");
    lacks(stage.troupe(RUN).err, "flaky");
}
