//! One task's diff, undo and apply; follow-ups; and the team that needs no file.

use super::{RUN, does, each_does, plan_of, requests_for, statuses, team, verdict};
use crate::support::*;

/// Task `a` changes the first line of `f`, and then `b` the last.
pub fn two_edits(stage: &Stage) -> Ran {
    team(
        stage,
        "check = 'true'",
        "coding",
        &[("a", ""), ("b", "after = ['a']")],
    );
    each_does(stage, "sed -i s/^ID/ID-done/ f");
    stage.troupe(RUN)
}

pub fn with_file() -> Stage {
    let stage = Stage::new();
    stage.put("f", "a\n\n\n\nmiddle\n\n\n\nb\n");
    stage
}

#[test]
fn the_summary_names_each_tasks_files_and_checks() {
    has(two_edits(&with_file()).err, "f · passed `true`");
}

#[test]
fn a_diff_can_be_of_one_task() {
    let stage = with_file();
    two_edits(&stage);
    let diff = stage.troupe(&["diff", "last", "--task", "b"]).out;
    has(&diff, "+b-done");
    lacks(diff, "+a-done");
    has(
        stage.exits(2, &["diff", "last", "--task", "c"]).err,
        "it has a, b",
    );
}

#[test]
fn undoing_one_task_keeps_later_edits_to_its_file() {
    let stage = with_file();
    two_edits(&stage);
    stage.shell("sed -i s/middle/mine/ f");
    stage.troupe(&["undo", "last", "--task", "a"]);
    assert_eq!(stage.shell("xargs <f"), "a mine b-done\n");
}

#[test]
fn an_undone_task_can_be_put_back() {
    for again in [&["undo", "last"][..], &["apply", "last", "--task", "a"]] {
        let stage = with_file();
        two_edits(&stage);
        stage.troupe(&["undo", "last", "--task", "a"]);
        stage.troupe(again);
        assert_eq!(stage.shell("xargs <f"), "a-done middle b-done\n");
    }
}

#[test]
fn the_rest_of_a_team_can_be_undone_after_one_task() {
    let stage = with_file();
    two_edits(&stage);
    stage.troupe(&["undo", "last", "--task", "a"]);
    stage.troupe(&["undo", "last", "--turn", "1"]);
    assert_eq!(stage.shell("xargs <f"), "a middle b\n");
}

#[test]
fn a_task_whose_lines_have_changed_since_is_not_undone_in_part() {
    let stage = with_file();
    team(&stage, "", "coding", &[("a", "")]);
    each_does(&stage, "sed -i s/^a/new/ f; echo >g");
    stage.troupe(RUN);
    stage.shell("sed -i s/new/newer/ f");
    has(
        stage.exits(1, &["undo", "last", "--task", "a"]).err,
        "same lines of f",
    );
    assert_eq!(stage.shell("ls; head -1 f"), "f\ng\nnewer\n");
}

fn failed_edit() -> Stage {
    after_a_failed_edit(with_file())
}

/// Task `a` changes the first line of `f`, and fails its check.
pub fn after_a_failed_edit(stage: Stage) -> Stage {
    team(
        &stage,
        "attempts = 1",
        "coding",
        &[("a", "check = 'false'")],
    );
    each_does(&stage, "sed -i s/^a/new/ f");
    stage.exits(1, RUN);
    stage
}

#[test]
fn work_that_did_not_land_can_be_merged_in() {
    let stage = failed_edit();
    stage.shell("sed -i s/middle/mine/ f");
    stage.troupe(&["apply", "last", "--task", "a"]);
    assert_eq!(stage.shell("xargs <f"), "new mine b\n");
}

#[test]
fn a_conflict_of_apply_is_marked_and_can_be_undone() {
    let stage = failed_edit();
    stage.shell("sed -i s/^a/mine/ f");
    has(
        stage.exits(1, &["apply", "last", "--task", "a"]).out,
        "f holds conflict markers",
    );
    has_all(stage.get("f").unwrap(), &["<<<<<<<", "new", "mine"]);
    stage.troupe(&["undo", "last"]);
    assert_eq!(stage.shell("xargs <f"), "mine middle b\n");
}

fn follow_up(stage: &Stage) -> Ran {
    stage.model.route([
        (
            "plan",
            vec![plan_of(
                json!([{"id": "c", "member": "m", "prompt": "DO_c"}]),
            )],
        ),
        ("report", vec![say("the report")]),
        ("DO_c", does("echo >c")),
    ]);
    stage.troupe(&["run", "--session", "last", "再加一个"])
}

#[test]
fn the_leader_of_a_follow_up_is_told_the_request_the_results_and_the_files() {
    let stage = with_file();
    two_edits(&stage);
    stage.troupe(&["undo", "last", "--task", "a"]);
    assert_eq!(follow_up(&stage).out, "the report\n");
    let asked = requests_for(&stage, "plan")[0].said_by("user");
    has_all(
        asked,
        &[
            "再加一个",
            "## a (the user has taken its work back)",
            "## b\nok\nChanged: f",
        ],
    );
    has(
        requests_for(&stage, "turn").last().unwrap().said_by("user"),
        "再加一个",
    );
}

#[test]
fn a_follow_up_is_undone_by_itself() {
    let stage = with_file();
    two_edits(&stage);
    follow_up(&stage);
    stage.troupe(&["undo", "last"]);
    assert_eq!(stage.shell("ls; xargs <f"), "f\na-done middle b-done\n");
}

#[test]
fn an_earlier_failure_does_not_fail_a_follow_up() {
    let stage = failed_edit();
    follow_up(&stage);
    assert_eq!(stage.get("c").unwrap(), "\n");
}

#[test]
fn a_follow_up_that_needs_no_task_is_answered() {
    let stage = with_file();
    two_edits(&stage);
    stage.model.script([say("Because.")]);
    let ran = stage.troupe(&["run", "--session", "last", "Why?"]);
    assert_eq!(ran.out, "Because.\n");
    has(ran.err, "No files changed");
}

#[test]
fn an_unfinished_team_takes_no_follow_up() {
    let stage = Stage::new();
    team(&stage, "", "coding", &[("a", "")]);
    stage.model.script([error(401, "no")]);
    stage.exits(3, RUN);
    has(
        stage.exits(2, &["run", "--session", "last", "More"]).err,
        "troupe resume",
    );
}

fn built_in(stage: &Stage, more: &[&str]) -> Value {
    stage.model.route([
        (
            "plan",
            vec![plan_of(
                json!([{"id": "a", "member": "coder", "prompt": "DO_a"}]),
            )],
        ),
        ("review", vec![verdict(json!({"accept": true}))]),
        ("report", vec![say("done")]),
        ("DO_a", does("echo >f")),
    ]);
    stage.json(0, &[&["team", "run", "--goal", "Make f"], more].concat())
}

#[test]
fn the_built_in_team_is_held_to_the_check_that_is_given() {
    let report = built_in(&Stage::new(), &["--check", "test -f f"]);
    assert_eq!(
        report["tasks"][0]["checks"],
        json!([{"command": "test -f f", "passed": true}])
    );
}

#[test]
fn the_built_in_team_finds_the_projects_own_check() {
    let stage = Stage::new();
    stage.put("Makefile", "test:\n\ttest -f f\n");
    assert_eq!(
        built_in(&stage, &[])["tasks"][0]["checks"][0]["command"],
        "make test"
    );
}

#[test]
fn a_guessed_setup_that_fails_stops_nothing() {
    let stage = Stage::new();
    stage.put("Cargo.toml", "not a manifest");
    assert_eq!(
        statuses(&built_in(&stage, &["--check", "true"])),
        ["succeeded"]
    );
}

#[test]
fn with_no_check_the_built_in_reviewer_judges() {
    assert_eq!(
        built_in(&Stage::new(), &[])["tasks"][0]["review"]["accept"],
        true
    );
}

#[test]
fn the_terminal_ui_knows_what_its_team_did() {
    let stage = with_file();
    team(&stage, "", "coding", &[("a", ""), ("b", "after = ['a']")]);
    each_does(&stage, "sed -i s/^ID/ID-done/ f");
    let mut terminal = Terminal::open(&stage, &[]);
    terminal.sees("/help").types("/team ../team.toml\r");
    terminal.sees("2 tasks").types("/diff\r");
    terminal.sees("+b-done").types("/undo a\r");
    terminal.sees("Undid task a");
    assert_eq!(stage.shell("xargs <f"), "a middle b-done\n");
    stage.model.script([say("Understood.")]);
    terminal.types("What now?\r").sees("Understood.");
    has_all(
        stage.model.last().said_by("user"),
        &["ran a team", "M f", "Undid task a"],
    );
}

#[test]
fn a_question_does_not_make_a_failed_team_succeed() {
    let stage = failed_edit();
    stage.model.script([say("Because.")]);
    assert_eq!(
        stage.exits(1, &["run", "--session", "last", "Why?"]).out,
        "Because.\n"
    );
}

#[test]
fn a_follow_up_that_the_leader_failed_at_can_be_reworded() {
    let stage = with_file();
    two_edits(&stage);
    stage.model.script([error(400, "no")]);
    stage.exits(1, &["run", "--session", "last", "More"]);
    follow_up(&stage);
    has(stage.troupe(&["diff", "last"]).out, "b/c");
}

#[test]
fn the_terminal_ui_keeps_to_its_team_until_a_turn_changes_a_file() {
    let stage = with_file();
    team(&stage, "", "coding", &[("a", "")]);
    each_does(&stage, "sed -i s/^ID/ID-done/ f");
    let mut terminal = Terminal::open(&stage, &[]);
    terminal.sees("/help").types("/team ../team.toml\r");
    terminal.sees("1 task");
    stage.model.script([say("Understood.")]);
    terminal.types("What now?\r").sees("Understood.");
    terminal.types("/undo 1\r").sees("Undid turn 1");
    assert_eq!(stage.shell("xargs <f"), "a middle b\n");
}

#[test]
fn the_first_of_two_entries_in_a_changelog_can_be_undone() {
    let stage = Stage::new();
    stage.put("log", "start\n");
    team(&stage, "", "coding", &[("a", ""), ("b", "after = ['a']")]);
    each_does(&stage, "echo ID >>log");
    stage.troupe(RUN);
    stage.troupe(&["undo", "last", "--task", "a"]);
    assert_eq!(stage.get("log").unwrap(), "start\nb\n");
}
