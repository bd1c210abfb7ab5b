//! A kill, a full disk or an outage pauses a team, and loses nobody's work.

use super::{RUN, does, each_does, statuses, team};
use crate::support::*;

/// Kills a team on branch `feature` while it lands 400 files, whose check needs that branch's `api`.
fn kill_in_a_landing() -> Stage {
    let stage = Stage::new();
    stage.commit();
    stage.shell("git checkout -qb feature; echo >api; git add -A; git commit -qm api");
    team(
        &stage,
        "attempts = 1",
        "coding",
        &[("a", "check = 'test -f api'")],
    );
    each_does(&stage, "mkdir many; cd many; seq 400 | xargs touch");
    let process = stage.start(RUN);
    until(|| stage.work.join("many").exists());
    drop(process);
    stage
}

#[test]
fn a_cut_landing_is_finished_onto_the_files_that_were_checked() {
    let stage = kill_in_a_landing();
    stage.troupe(&["resume", "last"]);
    assert_eq!(stage.shell("ls -A many | wc -l"), "400\n");
    assert_eq!(stage.events("team/check").len(), 1);
}

#[test]
fn a_cut_landing_is_taken_back_on_another_branch_and_checked_again() {
    let stage = kill_in_a_landing();
    let was_whole = stage.shell("ls many | wc -l") == "400\n";
    stage.shell("git checkout -q main");
    let resumed = stage.exits(if was_whole { 0 } else { 1 }, &["resume", "last"]);
    has(
        resumed.err,
        "working on branch feature, and your files are now on main",
    );
    assert!(was_whole || stage.shell("ls").is_empty());
}

#[test]
fn another_team_settles_a_cut_landing_before_it_starts() {
    let stage = kill_in_a_landing();
    team(&stage, "", "coding", &[("b", "")]);
    each_does(&stage, "ls -A many | wc -l >saw");
    stage.troupe(RUN);
    assert_eq!(stage.get("saw").unwrap(), "400\n");
}

#[test]
fn a_full_disk_pauses_a_task_with_its_work() {
    let mut stage = Stage::new();
    team(&stage, "", "coding", &[("a", "")]);
    each_does(&stage, "head -c 12000000 /dev/urandom >data");
    // There is room for the file in the copy, and none for a second in the store.
    let script =
        "mount -t tmpfs -o size=20m none \"$TROUPE_HOME\"; \"$@\"; echo exit $? >&2; ls >&2
        mount -o remount,size=200m \"$TROUPE_HOME\"; exec \"$1\" resume last";
    stage.launcher = ["unshare", "-rm", "sh", "-c", script, "sh"]
        .map(String::from)
        .into();
    has_all(stage.troupe(RUN).err, &["No space left", "exit 3"]);
    assert_eq!(stage.shell("wc -c <data"), "12000000\n");
    assert_eq!(stage.model.requests().len(), 2);
}

/// The provider refuses task `a` once, after it has written a file. Task `b` has another member.
fn outage(stage: &Stage) -> Value {
    let head = "[members.other]\n[[tasks]]\nid = 'b'\nmember = 'other'\nprompt = 'DO_b'";
    team(stage, head, "coding", &[("a", ""), ("c", "after = ['a']")]);
    stage.model.route([
        (
            "DO_a",
            vec![call([sh("echo a >>f")]), error(401, "bad key"), say("ok")],
        ),
        ("DO_b", does("echo >b")),
        ("DO_c", does("echo c >>f")),
    ]);
    stage.json(3, RUN)
}

#[test]
fn an_outage_pauses_its_task_and_no_other() {
    assert_eq!(
        statuses(&outage(&Stage::new())),
        ["succeeded", "pending", "pending"]
    );
}

#[test]
fn a_team_goes_on_after_an_outage() {
    let stage = Stage::new();
    outage(&stage);
    stage.troupe(&["resume", "last"]);
    assert_eq!(stage.get("f").unwrap(), "a\nc\n");
}

#[test]
fn a_file_that_is_too_large_to_land_is_kept() {
    let stage = Stage::new();
    stage.configure("snapshots.max_file_mb = 1");
    team(&stage, "attempts = 1", "coding", &[("a", "")]);
    each_does(&stage, "head -c 2000000 /dev/zero >large");
    has(stage.exits(1, RUN).out, "What no patch can hold is in");
    assert_eq!(
        stage.shell("cat $TROUPE_HOME/runs/*/patches/*/large | wc -c"),
        "2000000\n"
    );
}

#[test]
fn the_budget_counts_what_a_members_child_spent_before_a_kill() {
    let stage = Stage::new();
    team(&stage, "", "coding", &[("a", "")]);
    let child = vec![
        call([sh("echo 1")]),
        call([sh("echo 2")]),
        call([sh(&stage.nap)]),
        say("ok"),
    ];
    let parent = vec![
        call([tool("delegate", json!({"prompt": "CHILD"}))]),
        say("ok"),
    ];
    stage.model.route([("DO_a", parent), ("CHILD", child)]);
    let process = stage.start(RUN);
    stage.wait_for_nap();
    drop(process);
    let spent: usize = stage
        .model
        .requests()
        .iter()
        .map(|request| request.raw.len() / 4)
        .sum();
    stage.exits(
        3,
        &["resume", "last", "-c", &format!("budget.tokens={spent}")],
    );
    assert_eq!(stage.model.requests().len(), 4);
}

#[test]
fn a_landing_without_room_for_all_its_files_changes_none() {
    let mut stage = Stage::new();
    team(&stage, "", "coding", &[("a", "")]);
    each_does(&stage, "echo new >a; head -c 2000000 /dev/zero >z");
    let script = "mount -t tmpfs -o size=1m none \"$PWD\"; cd \"$PWD\"; echo old >a
        \"$@\"; echo exit $? $(ls -A) $(cat a) >&2";
    stage.launcher = ["unshare", "-rm", "sh", "-c", script, "sh"]
        .map(String::from)
        .into();
    has_all(stage.troupe(RUN).err, &["No space left", "exit 3 a old"]);
}
