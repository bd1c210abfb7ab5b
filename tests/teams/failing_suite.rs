//! Teams whose check fails, or cannot start, before anyone has begun.

use super::{RUN, does, each_does, statuses, team};
use crate::support::*;

const CHECK: &str = "check = '! grep bad a b'";

fn with_two_faults() -> Stage {
    let stage = Stage::new();
    stage.put("a", "bad\n");
    stage.put("b", "bad\n");
    each_does(&stage, "cat a b >ID.saw; echo good >ID");
    stage
}

#[test]
fn partial_fixes_land_together_with_nobody_sent_back() {
    let stage = with_two_faults();
    team(&stage, CHECK, "coding", &[("a", ""), ("b", "")]);
    stage.troupe(RUN);
    assert_eq!(stage.shell("cat a b"), "good\ngood\n");
    assert_eq!(stage.model.requests().len(), 4);
}

/// Runs `b` after `a`, whose fix alone does not pass.
fn fix_in_turn() -> Stage {
    let stage = with_two_faults();
    team(
        &stage,
        CHECK,
        "coding",
        &[("a", ""), ("b", "after = ['a']")],
    );
    stage.troupe(RUN);
    stage
}

#[test]
fn a_dependant_starts_on_the_staged_work() {
    assert_eq!(fix_in_turn().get("b.saw").unwrap(), "good\nbad\n");
}

#[test]
fn a_member_is_told_that_the_check_already_fails() {
    has_all(
        fix_in_turn().model.last().said_by("user"),
        &["already fails", "b:bad"],
    );
}

#[test]
fn the_failure_goes_back_to_a_member_when_nothing_else_is_left() {
    let stage = with_two_faults();
    team(&stage, CHECK, "coding", &[("a", "")]);
    stage
        .model
        .script([does("echo good >a"), does("echo good >b")].concat());
    stage.troupe(RUN);
    has(stage.model.last().said_by("user"), "No other task is left");
    assert_eq!(stage.shell("cat a b"), "good\ngood\n");
}

#[test]
fn a_suite_that_never_passes_lands_nothing_and_keeps_the_work() {
    let stage = with_two_faults();
    team(&stage, CHECK, "coding", &[("a", "")]);
    let report = stage.json(1, RUN);
    assert_eq!(stage.get("a").unwrap(), "bad\n");
    has(
        stage
            .get(report["tasks"][0]["patch"].as_str().unwrap())
            .unwrap(),
        "+good",
    );
}

/// The leader plans `a` alone, and then `b`.
fn lead_in_two_rounds() -> Stage {
    let stage = with_two_faults();
    team(&stage, &format!("{CHECK}\nattempts = 1"), "coding", &[]);
    let plan = |id: &str| {
        call([tool(
            "plan",
            json!({"tasks": [{"id": id, "member": "m", "prompt": format!("DO_{id}")}]}),
        )])
    };
    stage.model.route([
        ("plan", vec![plan("a"), plan("b")]),
        ("report", vec![say("done")]),
        ("DO_a", does("echo good >a")),
        ("DO_b", does("echo good >b")),
    ]);
    stage.troupe(RUN);
    stage
}

#[test]
fn the_leader_is_told_before_it_plans() {
    has(
        lead_in_two_rounds().model.requests()[0].said_by("user"),
        "already fails",
    );
}

#[test]
fn the_leader_can_plan_what_the_staged_work_still_lacks() {
    assert_eq!(lead_in_two_rounds().shell("cat a b"), "good\ngood\n");
}

/// The team must stop with the cure, send nobody back, and finish once `cure` has been run.
#[track_caller]
fn check_stops_unblamed(head: &str, own: &str, words: &str, cure: &str) {
    let mut stage = Stage::new();
    let path = format!(
        "{}/bin:{}",
        stage.user.display(),
        std::env::var("PATH").unwrap()
    );
    stage.env.push(("PATH".into(), path));
    team(&stage, head, "coding", &[("a", own)]);
    each_does(&stage, "echo >ID");
    has(stage.exits(3, RUN).err, words);
    assert!(stage.events("task/rejected").is_empty());
    stage.shell(cure);
    assert_eq!(statuses(&stage.json(0, &["resume", "last"])), ["succeeded"]);
}

#[test]
fn a_check_whose_program_is_missing_blames_no_member() {
    let install = "mkdir ~/bin; ln -s /bin/true ~/bin/runner";
    check_stops_unblamed("check = 'runner'", "", "Install what it needs", install);
    check_stops_unblamed("", "check = 'runner'", "Install what it needs", install);
}

#[test]
fn a_check_whose_script_is_missing_blames_no_member() {
    check_stops_unblamed(
        "check = './t.sh'",
        "",
        "cannot start",
        "ln -s /bin/true t.sh",
    );
}

#[test]
fn a_setup_that_fails_without_any_work_blames_no_member() {
    let head = "setup = 'test -f ../online'";
    check_stops_unblamed(
        head,
        "check = 'true'",
        "`setup` fails on your own files",
        ">../online",
    );
    check_stops_unblamed(
        &format!("{head}\ncheck = 'true'"),
        "",
        "`setup` fails",
        ">../online",
    );
}

#[test]
fn a_task_can_write_the_script_that_the_check_runs() {
    let stage = Stage::new();
    team(&stage, "check = './t.sh'", "coding", &[("a", "")]);
    each_does(&stage, "echo true >t.sh; chmod +x t.sh");
    assert_eq!(statuses(&stage.json(0, RUN)), ["succeeded"]);
}

#[test]
fn a_task_can_write_the_module_that_the_check_runs() {
    let stage = Stage::new();
    team(&stage, "check = 'python3 -m calc'", "coding", &[("a", "")]);
    each_does(&stage, "echo >calc.py");
    assert_eq!(statuses(&stage.json(0, RUN)), ["succeeded"]);
}

#[test]
fn a_member_is_told_that_its_script_cannot_be_run() {
    let stage = Stage::new();
    team(&stage, "check = './t.sh'", "coding", &[("a", "")]);
    stage
        .model
        .script([does("echo true >t.sh"), does("chmod +x t.sh")].concat());
    assert_eq!(statuses(&stage.json(0, RUN)), ["succeeded"]);
}

#[test]
fn one_bad_task_does_not_take_the_staged_fixes_with_it() {
    let stage = with_two_faults();
    stage.put("c", "good\n");
    let head = "check = '! grep bad a b c'\nmax_parallel = 1\nattempts = 1";
    team(&stage, head, "coding", &[("c", ""), ("a", ""), ("b", "")]);
    each_does(&stage, "echo good >ID; test ID != c || echo bad >c");
    assert_eq!(
        statuses(&stage.json(1, RUN)),
        ["failed", "succeeded", "succeeded"]
    );
}

#[test]
fn a_task_is_not_blamed_when_the_person_breaks_a_staged_tasks_check() {
    let stage = with_two_faults();
    // `z` waits for the team's check, and so keeps `a` from landing on its own.
    let tasks = [("z", ""), ("a", "check = 'test ! -f stop'"), ("b", "")];
    team(
        &stage,
        &format!("{CHECK}\nmax_parallel = 1"),
        "coding",
        &tasks,
    );
    let stop = stage.work.join("stop");
    let broken = say("ok").when(move || std::fs::write(&stop, "").is_ok());
    stage.model.route([
        ("DO_z", does("echo >z")),
        ("DO_a", [does("echo good >a"), does("rm stop")].concat()),
        ("DO_b", vec![call([sh("echo good >b")]), broken]),
    ]);
    stage.troupe(RUN);
    let rejected = stage.events("task/rejected");
    assert_eq!(rejected.len(), 1);
    has(rejected[0].to_string(), "\"task\":\"a\"");
}

#[test]
fn staged_work_is_still_under_new_tasks_after_a_resume() {
    let stage = with_two_faults();
    let head = format!("{CHECK}\nmax_parallel = 1");
    team(&stage, &head, "coding", &[("a", ""), ("b", "")]);
    stage.model.route([
        ("DO_a", does("echo good >a")),
        (
            "DO_b",
            [vec![error(401, "no")], does("cat a >saw; echo good >b")].concat(),
        ),
    ]);
    stage.exits(3, RUN);
    std::fs::remove_dir_all(super::copies_folder(&stage)).unwrap();
    stage.troupe(&["resume", "last"]);
    assert_eq!(stage.get("saw").unwrap(), "good\n");
}
