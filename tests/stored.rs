//! What the first release stored must keep opening, whole.

use crate::support::*;

const EDITED: &str = "a806fa26c00c";
const KILLED_TEAM: &str = "dfcfc560e54e";

/// The fixture's home and project. Stores are keyed by the project's path, so troupe sees it at `/mnt`.
fn released() -> Stage {
    let mut stage = Stage::new();
    let fixture = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/tests/fixtures/format-1/home.tar.gz"
    );
    stage.shell(&format!("tar xzf {fixture} --xattrs --no-same-owner -C .."));
    stage.work = stage.root.path().join("project");
    let enter = "mount --bind .. /mnt && cd /mnt/project && HOME=/mnt/user TROUPE_HOME=/mnt/troupe exec \"$@\"";
    stage.launcher = ["unshare", "-rm", "sh", "-c", enter, "sh"]
        .map(String::from)
        .into();
    stage
}

#[test]
fn a_killed_team_lands_its_work_without_asking_the_model_again() {
    let stage = released();
    assert_eq!(stage.get("b.txt"), None);
    stage.put("../go", "");
    // Its check waits for that file.
    stage.troupe(&["resume", KILLED_TEAM, "-c", "sandbox.readable=['/mnt/go']"]);
    assert_eq!(stage.get("b.txt").unwrap(), "乙\n");
    assert_eq!(stage.get("log.txt").unwrap(), "a\nb\n");
    assert!(stage.model.requests().is_empty());
}

#[test]
fn a_turn_s_diff_is_shown_from_its_snapshots() {
    has(released().troupe(&["diff", EDITED]).out, "+新");
}

#[test]
fn a_turn_is_undone_from_its_snapshots() {
    let stage = released();
    stage.troupe(&["undo", EDITED]);
    assert_eq!(stage.get("kept.txt").unwrap(), "旧\n");
    assert_eq!(stage.get("made.txt"), None);
}

#[test]
fn the_project_is_still_trusted() {
    let stage = released();
    has(&stage.calls([sh("echo $GREETING")])[0], "trusted");
}

#[test]
fn a_remembered_rule_still_grants() {
    let stage = released();
    let commit = json!({"command": "git commit -q --allow-empty -m two", "escalate": "to commit", "needs": "git"});
    stage.calls([tool("shell", commit)]);
    assert_eq!(stage.shell("git log --format=%s"), "two\none\nstart\n");
}

#[test]
fn an_automation_fires_again() {
    let stage = released();
    stage.troupe(&["auto", "run", "日报"]);
    has(stage.model.last().said_by("user"), "Say that it is done.");
}

#[test]
fn an_automation_keeps_its_earlier_firing() {
    let stage = released();
    stage.troupe(&["auto", "run", "日报"]);
    let firings = stage.json(0, &["auto", "runs", "日报"]);
    assert_eq!(firings.as_array().unwrap().len(), 2);
}

#[cfg(feature = "knowledge")]
#[test]
fn a_knowledge_base_is_searched_without_its_documents() {
    let stage = released();
    stage.shell("rm -r ../notes");
    let hits = stage.json(0, &["kb", "search", "笔记", "最后一班船几点开？"]);
    has(hits[0]["text"].as_str().unwrap(), "ten in the evening");
}
