//! `last`, piped input, `--all`, `--result`, and what a denial tells a person.

use crate::support::*;
use std::{io::Write, process::Stdio};

/// Runs a turn in another project, and comes back.
fn work_elsewhere(stage: &mut Stage) -> std::path::PathBuf {
    let other = stage.root.path().join("other");
    std::fs::create_dir(&other).unwrap();
    let here = std::mem::replace(&mut stage.work, other);
    stage.calls([write("theirs", "x")]);
    std::mem::replace(&mut stage.work, here)
}

#[test]
fn last_is_the_newest_run_of_this_project() {
    let mut stage = Stage::new();
    stage.calls([write("ours", "x")]);
    let other = work_elsewhere(&mut stage);
    stage.troupe(&["undo", "last"]);
    assert_eq!(stage.get("ours"), None);
    assert!(other.join("theirs").exists());
}

#[test]
fn in_a_project_with_no_run_last_names_the_newest_elsewhere() {
    let mut stage = Stage::new();
    let other = work_elsewhere(&mut stage);
    has_all(
        stage.exits(1, &["undo", "last"]).err,
        &[&stage.last_id(), other.to_str().unwrap()],
    );
    assert!(other.join("theirs").exists());
}

#[test]
fn last_is_found_from_a_subfolder_of_the_repository() {
    let mut stage = Stage::new();
    stage.put("src/a", "a");
    stage.commit();
    stage.calls([write("ours", "x")]);
    stage.work.push("src");
    has(stage.troupe(&["diff", "last"]).out, "ours");
}

#[test]
fn undo_names_the_folder() {
    let stage = Stage::new();
    stage.calls([write("ours", "x")]);
    has(stage.troupe(&["undo", "last"]).err, "项目 1");
}

fn two_turns() -> Stage {
    let stage = Stage::new();
    stage.calls([write("first", "1\n")]);
    stage
        .model
        .script([call([sh("echo 2 >> first; echo 2 > second")]), say("done")]);
    stage.troupe(&["run", "--session", "last", "more"]);
    stage
}

#[test]
fn diff_all_covers_every_turn() {
    has_all(
        two_turns().troupe(&["diff", "last", "--all"]).out,
        &["+1\n+2\n", "b/second"],
    );
}

#[test]
fn undo_all_takes_back_every_turn() {
    let stage = two_turns();
    stage.troupe(&["undo", "last", "--all"]);
    assert_eq!([stage.get("first"), stage.get("second")], [None, None]);
}

fn piped(stage: &Stage, input: &[u8]) -> Option<i32> {
    let mut command = stage.command(&["run", "explain"]);
    command
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    let mut running = Running(command.spawn().unwrap());
    running.0.stdin.take().unwrap().write_all(input).unwrap();
    running.code()
}

#[test]
fn piped_input_is_attached_as_plain_text() {
    for input in [
        b"\x1b[31m\xe9\x94\x99\x1b[0m here\r\n\xff".to_vec(),
        utf16("\u{feff}错 here"),
    ] {
        let stage = Stage::new();
        assert_eq!(piped(&stage, &input), Some(0));
        has_all(stage.model.last().said_by("user"), &["explain", "错 here"]);
    }
}

#[test]
fn piped_input_that_is_no_text_is_refused() {
    assert_eq!(piped(&Stage::new(), &png()), Some(2));
}

#[test]
fn a_pipe_that_nobody_writes_to_is_left() {
    let stage = Stage::new();
    let mut command = stage.command(&["run", "go"]);
    command
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    assert_eq!(Running(command.spawn().unwrap()).code(), Some(0));
}

#[test]
fn a_last_dash_waits_for_a_slow_pipe() {
    let stage = Stage::new();
    stage.shell(&format!(
        "(sleep 4; echo LATE) | '{}' run explain -",
        env!("CARGO_BIN_EXE_troupe")
    ));
    has(stage.model.last().said_by("user"), "LATE");
}

fn result_of(stage: &Stage, calls: impl IntoIterator<Item = Call>) -> Value {
    stage.model.script([call(calls), say("好了")]);
    serde_json::from_str(&stage.troupe(&["run", "--result", "go"]).out).unwrap()
}

#[test]
fn the_result_is_one_object() {
    let stage = Stage::new();
    let mut result = result_of(&stage, [write("文件", "x")]);
    assert!(result["usage"].take()["inputTokens"].is_u64());
    let expected = json!({"id": stage.last_id(), "status": "done", "answer": "好了", "files": ["文件"], "denied": [], "usage": null});
    assert_eq!(result, expected);
}

#[test]
fn the_rule_that_a_denial_names_allows_the_work() {
    let stage = Stage::new();
    stage.commit();
    let tag = || [escalated("git tag v1", "git")];
    let result = result_of(&stage, tag());
    let cure = result["denied"][0]["cure"]
        .as_str()
        .unwrap()
        .trim_matches('`');
    stage.shell(&cure.replacen("troupe", env!("CARGO_BIN_EXE_troupe"), 1));
    assert_eq!(result_of(&stage, tag())["denied"], json!([]));
    assert_eq!(stage.shell("git tag"), "v1\n");
}

#[test]
fn a_tool_that_the_mode_lacks_is_reported_with_the_mode_that_has_it() {
    let stage = Stage::new();
    stage.model.script([call([write("a", "x")]), say("done")]);
    has_all(
        stage.troupe(&["run", "--mode", "research", "go"]).err,
        &["This was denied", "--mode coding"],
    );
}

#[test]
fn a_repository_of_dotfiles_does_not_make_one_project_of_the_home_folder() {
    let mut stage = Stage::new();
    stage.shell("cd; git init -q; mkdir a b");
    stage.work = stage.user.join("a");
    stage.calls([write("theirs", "x")]);
    stage.work = stage.user.join("b");
    has(stage.exits(1, &["undo", "last"]).err, "no run yet");
}

#[test]
fn another_undo_puts_back_all_that_undo_all_took() {
    let stage = two_turns();
    stage.troupe(&["undo", "last", "--all"]);
    stage.troupe(&["undo", "last"]);
    assert_eq!(stage.shell("cat first second"), "1\n2\n2\n");
}
