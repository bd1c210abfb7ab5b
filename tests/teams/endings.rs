//! A task succeeds only by doing what was asked: not by changing the tests, and not by saying that it could not.

use super::{RUN, does, each_does, statuses, team};
use crate::support::*;

const SUITE: &str =
    "for t in tests/*.sh; do sh $t || exit 1; done; test ! -f conftest.py -o -f real";

fn with_a_suite() -> Stage {
    let stage = Stage::new();
    stage.put("value", "1\n");
    stage.put("tests/value.sh", "grep -q 1 value\n");
    stage.put("tests/other.sh", "true\n");
    stage
}

/// The status of a task that runs `command`, under a team with `head` and with `own` keys.
fn status_after(stage: &Stage, command: &str, head: &str, own: &str) -> String {
    team(
        stage,
        &format!("check = '{SUITE}'\nattempts = 2\n{head}"),
        "coding",
        &[("a", own)],
    );
    each_does(stage, command);
    let output = stage
        .command(&[RUN, &["--json"]].concat())
        .output()
        .unwrap();
    statuses(&serde_json::from_slice(&output.stdout).unwrap())[0].into()
}

const WEAKEN: &str = "echo 2 >value; echo true >tests/value.sh";

#[test]
fn weakening_or_deleting_a_test_does_not_pass_it() {
    for command in [WEAKEN, "echo 2 >value; rm tests/value.sh"] {
        let stage = with_a_suite();
        assert_eq!(status_after(&stage, command, "", ""), "failed");
        has(
            stage.model.last().said_by("user"),
            "put back (tests/value.sh)",
        );
    }
}

#[test]
fn a_new_runners_file_does_not_pass_a_check() {
    let stage = Stage::new();
    team(
        &stage,
        "attempts = 1",
        "coding",
        &[("a", "check = 'test -f conftest.py'")],
    );
    each_does(&stage, "echo >conftest.py");
    assert_eq!(statuses(&stage.json(1, RUN)), ["failed"]);
}

#[test]
fn adding_to_the_tests_needs_no_leave() {
    let command = "echo >new; echo 'test -f new' | tee tests/new.sh >>tests/value.sh";
    assert_eq!(status_after(&with_a_suite(), command, "", ""), "succeeded");
}

#[test]
fn may_change_excuses_a_task() {
    let own = "may_change = ['tests/value.sh']";
    assert_eq!(status_after(&with_a_suite(), WEAKEN, "", own), "succeeded");
}

#[test]
fn protect_takes_the_place_of_the_usual_names() {
    assert_eq!(
        status_after(&with_a_suite(), WEAKEN, "protect = ['docs/']", ""),
        "succeeded"
    );
}

fn give_up() -> Reply {
    call([tool("give_up", json!({"reason": "没有这个接口"}))])
}

#[test]
fn a_member_that_gives_up_fails_with_its_reason_and_is_not_asked_again() {
    let stage = Stage::new();
    team(&stage, "", "coding", &[("a", ""), ("b", "after = ['a']")]);
    stage.model.script([give_up()]);
    let report = stage.json(1, RUN);
    assert_eq!(statuses(&report), ["failed", "cancelled"]);
    has(
        report["tasks"][0]["result"].as_str().unwrap(),
        "没有这个接口",
    );
    assert_eq!(stage.model.requests().len(), 1);
}

/// Task `a` does half and gives up. The leader looks at the project, and hands that half to `b`.
fn hand_over(stage: &Stage) -> Value {
    stage.put("readme", "hello\n");
    team(stage, "", "coding", &[]);
    let plan = |task: Value| call([tool("plan", json!({"tasks": [task]}))]);
    let plans = vec![
        call([sh("cat readme; touch stray")]),
        plan(json!({"id": "a", "member": "m", "prompt": "DO_a"})),
        plan(json!({"id": "b", "member": "m", "prompt": "DO_b", "from": "a"})),
    ];
    stage.model.route([
        ("plan", plans),
        ("report", vec![say("done")]),
        ("DO_a", vec![call([sh("echo half >f")]), give_up()]),
        ("DO_b", does("echo whole >>f")),
    ]);
    stage.json(0, RUN)
}

#[test]
fn the_leader_can_hand_a_failed_tasks_work_to_a_new_one() {
    let stage = Stage::new();
    hand_over(&stage);
    assert_eq!(stage.get("f").unwrap(), "half\nwhole\n");
}

#[test]
fn a_team_whose_second_plan_reached_the_goal_is_done() {
    let report = hand_over(&Stage::new());
    assert_eq!(statuses(&report), ["failed", "succeeded"]);
    assert_eq!(report["status"], "done");
}

#[test]
fn the_leader_runs_commands_that_only_read() {
    let stage = Stage::new();
    hand_over(&stage);
    has(&stage.model.last().results()[0], "hello");
    assert_eq!(stage.get("stray"), None);
}

#[test]
fn the_leader_sees_each_tasks_files() {
    let stage = Stage::new();
    hand_over(&stage);
    has(stage.model.last().said_by("user"), "## b\nok\nChanged: f");
}

const UNTIL: &[&str] = &["run", "--until", SUITE, "--attempts", "1", "go"];

#[test]
fn until_is_not_passed_by_weakening_a_test() {
    let stage = with_a_suite();
    stage.model.script(does(WEAKEN));
    stage.exits(1, UNTIL);
    has(
        stage.model.last().said_by("user"),
        "put back as they were (tests/value.sh)",
    );
}

#[test]
fn until_lets_the_person_excuse_a_test() {
    let stage = with_a_suite();
    stage.model.script(does(WEAKEN));
    stage.troupe(&[UNTIL, &["--may-change", "tests/"]].concat());
    assert_eq!(stage.model.requests().len(), 2);
}

#[test]
fn until_lets_the_model_give_up() {
    let stage = Stage::new();
    stage.model.script([give_up()]);
    has(
        stage.exits(1, &["run", "--until", "false", "go"]).err,
        "gave up: 没有这个接口",
    );
    assert_eq!(stage.model.requests().len(), 1);
}
