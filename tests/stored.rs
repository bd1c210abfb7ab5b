//! What the first release stored must keep opening, whole.

use crate::support::*;

const EDITED: &str = "a806fa26c00c";
const KILLED_TEAM: &str = "dfcfc560e54e";

/// The fixture's home and project. Stores are keyed by the project's path, so troupe sees it at `/mnt`.
fn released() -> Stage {
    let mut s = Stage::new();
    let fixture = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/tests/fixtures/format-1/home.tar.gz"
    );
    s.shell(&format!("tar xzf {fixture} --xattrs --no-same-owner -C .."));
    s.work = s.root.path().join("project");
    let enter = "mount --bind .. /mnt && cd /mnt/project && HOME=/mnt/user TROUPE_HOME=/mnt/troupe exec \"$@\"";
    s.launcher = ["unshare", "-rm", "sh", "-c", enter, "sh"]
        .map(String::from)
        .into();
    s
}

#[test]
fn a_killed_team_lands_its_work_without_asking_the_model_again() {
    let s = released();
    assert_eq!(s.get("b.txt"), None);
    s.put("../go", "");
    s.troupe(&["resume", KILLED_TEAM]);
    assert_eq!(s.get("b.txt").unwrap(), "乙\n");
    assert_eq!(s.get("log.txt").unwrap(), "a\nb\n");
    assert!(s.model.requests().is_empty());
}

#[test]
fn a_turn_is_shown_and_undone_from_its_snapshots() {
    let s = released();
    has(s.troupe(&["diff", EDITED]).out, "+新");
    s.troupe(&["undo", EDITED]);
    assert_eq!(s.get("kept.txt").unwrap(), "旧\n");
    assert_eq!(s.get("made.txt"), None);
}

#[test]
fn the_project_is_still_trusted() {
    let s = released();
    has(&s.calls([sh("echo $GREETING")])[0], "trusted");
}

#[test]
fn a_remembered_rule_still_grants() {
    let s = released();
    let commit = json!({"command": "git commit -q --allow-empty -m two", "escalate": "to commit", "needs": "git"});
    s.calls([tool("shell", commit)]);
    assert_eq!(s.shell("git log --format=%s"), "two\none\nstart\n");
}

#[test]
fn an_automation_keeps_its_firings_and_fires_again() {
    let s = released();
    s.troupe(&["auto", "run", "日报"]);
    has(s.model.last().said_by("user"), "Say that it is done.");
    let firings = s.json(0, &["auto", "runs", "日报"]);
    assert_eq!(firings.as_array().unwrap().len(), 2);
}

#[cfg(feature = "knowledge")]
#[test]
fn a_knowledge_base_is_searched_without_its_documents() {
    let s = released();
    s.shell("rm -r ../notes");
    let hits = s.json(0, &["kb", "search", "笔记", "最后一班船几点开？"]);
    has(hits[0]["text"].as_str().unwrap(), "ten in the evening");
}
