//! Replay, search, forks, export and deletion.

use super::status;
use crate::support::*;

/// A session of three requests and a retry, whose instructions, settings and mode changed on the way.
fn changing_session() -> Stage {
    let stage = Stage::new();
    stage.put("AGENTS.md", "Old rule.");
    stage.model.script([
        error(503, "busy"),
        call([read("AGENTS.md"), sh("date +%N")]),
        say("done"),
    ]);
    stage.troupe(&["run", "go"]);
    stage.put("AGENTS.md", "New rule.");
    stage.configure("model.params.temperature = 0.5");
    stage.troupe(&["run", "--session", "last", "--mode", "research", "again"]);
    stage.configure("");
    stage
}

#[test]
fn replay_is_exact_whatever_has_changed() {
    let stage = changing_session();
    for (n, request) in (1..).zip(&stage.model.requests()[1..]) {
        assert_eq!(stage.replay(n), request.raw);
    }
}

#[test]
fn replay_past_the_end_says_how_many_requests_there_are() {
    let ran = changing_session().exits(2, &["replay", "last", "--request", "4"]);
    has(ran.err, "3 requests");
}

/// Runs a session of two turns, and gives its id.
fn two_turns(stage: &Stage) -> String {
    stage.troupe(&["run", "检查数据库备份ＰｏｓｔｇｒｅＳＱＬ脚本 (v2?)"]);
    stage.troupe(&["run", "--session", "last", "second turn"]);
    stage.last_id()
}

/// Forks such a session after its first turn, and has the fork search for the second. Gives the source's id.
fn fork_the_first_turn(stage: &Stage) -> String {
    let source = two_turns(stage);
    let fork = stage.troupe(&["fork", &source[..6], "--turn", "1"]).out;
    let search = tool("history_search", json!({"query": "second"}));
    stage.model.script([call([search]), say("done")]);
    stage.troupe(&["run", "--session", &fork, "other"]);
    source
}

fn hits(stage: &Stage, query: &str) -> usize {
    stage.json(0, &["search", query]).as_array().unwrap().len()
}

#[test]
fn search_matches_literal_words_in_any_form() {
    let stage = Stage::new();
    two_turns(&stage);
    assert_eq!(hits(&stage, "备份"), 1);
    assert_eq!(hits(&stage, "postgresql"), 1);
    assert_eq!(hits(&stage, "(V2?"), 1);
    assert_eq!(hits(&stage, "脚本 检查"), 1);
    assert_eq!(hits(&stage, ".*"), 0);
}

#[test]
fn a_fork_leaves_out_later_turns() {
    let stage = Stage::new();
    fork_the_first_turn(&stage);
    lacks(stage.model.last().said_by("user"), "second turn");
}

#[test]
fn the_model_can_search_other_sessions() {
    let stage = Stage::new();
    let source = fork_the_first_turn(&stage);
    has(&stage.model.last().results()[0], &source);
}

#[test]
fn a_session_is_exported_as_markdown() {
    let stage = Stage::new();
    let source = fork_the_first_turn(&stage);
    has(
        stage.troupe(&["export", &source]).out,
        "## User\n\nsecond turn",
    );
}

#[test]
fn derived_files_are_rebuilt_from_the_log() {
    let stage = Stage::new();
    fork_the_first_turn(&stage);
    stage.shell("rm $TROUPE_HOME/runs/*/{meta.json,text}");
    assert_eq!(hits(&stage, "备份"), 2);
    assert_eq!(status(&stage), "done");
}

#[test]
fn delete_removes_only_the_session_that_it_names() {
    let stage = Stage::new();
    let source = fork_the_first_turn(&stage);
    stage.troupe(&["delete", &source]);
    stage.exits(1, &["log", &source]);
    assert_eq!(stage.sessions().len(), 1);
}

#[test]
fn a_saved_list_of_runs_follows_every_change() {
    let stage = Stage::new();
    stage.troupe(&["run", "the first"]);
    let id = stage.last_id();
    stage.shell(&format!(
        "cd \"$TROUPE_HOME/runs\"; for n in $(seq 250); do mkdir copy$n; sed 's/the first/a copy/' {id}/meta.json > copy$n/meta.json; done"
    ));
    assert_eq!(stage.sessions().len(), 251);
    assert!(stage.home.join("run-list").exists());
    stage.model.script([error(400, "no")]);
    stage.exits(1, &["run", "--session", &id, "more"]);
    stage.shell("rm -r \"$TROUPE_HOME/runs/copy7\"");
    let runs = stage.sessions();
    assert_eq!(runs.len(), 250);
    assert_eq!(
        runs.iter().find(|run| run["id"] == id).unwrap()["status"],
        "failed"
    );
    stage.troupe(&["delete", &id]);
    assert_eq!(stage.sessions().len(), 249);
    lacks(stage.shell("cat \"$TROUPE_HOME\"/run-*"), "the first");
}

/// One real run, and enough listed copies of it that a search saves its filters.
fn run_among_copies(stage: &Stage) -> String {
    stage.troupe(&["run", "the first"]);
    let id = stage.last_id();
    stage.shell(&format!(
        "cd \"$TROUPE_HOME/runs\"; for n in $(seq 250); do mkdir copy$n; cp {id}/meta.json copy$n; sed 's/the first/a copy of it/' {id}/text > copy$n/text; done"
    ));
    assert_eq!(hits(stage, "first"), 1);
    assert!(stage.home.join("run-filters").exists());
    id
}

#[test]
fn a_search_of_many_runs_finds_what_one_has_gained_since_the_last() {
    let stage = Stage::new();
    let id = run_among_copies(&stage);
    stage.troupe(&["run", "--session", &id, "斑马 Zebra"]);
    assert_eq!(hits(&stage, "斑马 ｚEBRA"), 1);
    assert_eq!(hits(&stage, "COPY"), 250);
}

#[test]
fn damaged_search_filters_hide_no_hit() {
    let stage = Stage::new();
    run_among_copies(&stage);
    stage.shell(
        "dd if=/dev/zero of=\"$TROUPE_HOME/run-filters\" bs=1 seek=60 count=9000 conv=notrunc",
    );
    assert_eq!(hits(&stage, "copy"), 250);
}
