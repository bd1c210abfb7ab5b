//! Snapshots, diff and undo.

use crate::support::*;

const LISTING: &str = "find . -path ./.git -prune -o \\( -type f -o -type l \\) -printf '%p %m %l ' -exec sh -c 'cksum <\"$0\" 2>&1 || true' {} \\; | sort";

#[test]
fn undo_takes_back_every_kind_of_change_and_can_itself_be_undone() {
    for in_git in [true, false] {
        let s = Stage::new();
        s.shell("mkdir d; echo 1 | tee edited gone tool d/inner swap; printf '\\0a' >bin; ln -s edited link");
        in_git.then(|| s.commit());
        s.put("edited", "the user's own\n");
        let before = s.shell(LISTING);
        s.calls([sh("echo agent >>edited; rm gone swap; chmod +x tool; mv d e; printf '\\0b' >bin; ln -sf tool link; mkdir swap; >swap/$'\\xff'")]);
        let (after, diff) = (s.shell(LISTING), s.troupe(&["diff", "last"]).out);
        has(&diff, " the user's own\n+agent");
        s.troupe(&["undo", "last"]);
        assert_eq!(s.shell(LISTING), before);
        s.troupe(&["undo", "last"]);
        assert_eq!(s.shell(LISTING), after);
    }
}

#[test]
fn the_persons_edits_during_and_after_the_turn_are_kept_and_the_model_is_told() {
    let s = Stage::new();
    let theirs = s.work.join("during");
    s.model.script([
        call([sh("echo agent | tee a b")]),
        say("done").when(move || theirs.exists()),
    ]);
    let mut process = s.start(&["run", "go"]);
    until(|| s.model.requests().len() == 2);
    s.shell("sleep 0.1; echo mine >during");
    assert_eq!(process.code(), Some(0));
    s.put("b", "edited since");
    has(s.exits(1, &["undo", "last"]).err, "b has changed since");
    assert_eq!(
        ["a", "b", "during"].map(|name| s.get(name).is_some()),
        [false, true, true]
    );
    s.troupe(&["run", "--session", "last", "next"]);
    has(
        s.model.last().said_by("user"),
        "undo to take back the changes of turn 1",
    );
}

#[test]
fn a_fork_with_an_undo_is_a_rewind() {
    let s = Stage::new();
    s.model.script([
        call([write("f", "one")]),
        say("done"),
        call([write("f", "two")]),
        say("done"),
    ]);
    s.troupe(&["run", "first"]);
    s.troupe(&["run", "--session", "last", "second"]);
    let (source, fork) = (s.last_id(), s.troupe(&["fork", "last", "--turn", "1"]).out);
    s.troupe(&["undo", &source, "--turn", "2"]);
    assert_eq!(s.get("f").unwrap(), "one");
    s.troupe(&["delete", &source]);
    s.troupe(&["undo", &fork]);
    assert_eq!(s.get("f"), None);
    s.troupe(&["delete", &fork]);
    assert_eq!(s.shell("find $TROUPE_HOME/snapshots -path '*objects*'"), "");
}

#[test]
fn a_killed_undo_is_finished_by_the_next() {
    let s = Stage::new();
    s.shell("for n in $(seq 1500); do echo old >f$n; done");
    s.calls([sh("sed -i s/old/new/ f*")]);
    let process = s.start(&["undo", "last"]);
    until(|| s.get("f999").unwrap() == "old\n");
    drop(process);
    if s.events("workspace/undone").is_empty() {
        s.troupe(&["undo", "last"]);
    }
    assert_eq!(s.shell("cat f* | sort -u"), "old\n");
}

#[test]
fn what_is_skipped_is_shown_and_an_ignored_file_is_never_taken_for_new() {
    let s = Stage::new();
    s.shell(
        "echo private >.gitignore; echo precious >private; truncate -s 5G huge; git init -q nested; echo 1 >nested/f",
    );
    s.model.script([
        call([sh(": >.gitignore; echo x >>huge; echo 2 >nested/f")]),
        say("done"),
    ]);
    has(
        s.troupe(&["run", "go"]).err,
        "huge (no copy kept: larger than",
    );
    s.troupe(&["undo", "last"]);
    assert_eq!(
        ["private", "nested/f"].map(|name| s.get(name).unwrap()),
        ["precious\n", "1\n"]
    );
    assert_eq!(
        s.shell("find $TROUPE_HOME/snapshots -maxdepth 0 -perm /077; du -sm $TROUPE_HOME | cut -f1 | awk '$1 > 9'"),
        ""
    );
}

#[test]
fn a_failed_snapshot_is_not_passed_off_and_an_older_one_is_not_used() {
    let s = Stage::new();
    s.calls([sh("echo 1 | tee a b c")]);
    s.model.script([call([sh("echo 2 >a")]), say("done")]);
    has(
        s.troupe(&[
            "run",
            "--session",
            "last",
            "-c",
            "snapshots.max_files=2",
            "go",
        ])
        .err,
        "no snapshot",
    );
    has(s.exits(1, &["undo", "last"]).err, "turn 2 has no snapshot");
    assert_eq!(s.get("b").unwrap(), "1\n");
}

#[test]
fn unchanged_files_are_not_read_again_and_old_snapshots_are_pruned() {
    let s = Stage::new();
    s.shell("echo kept >f; sleep 0.1");
    s.calls([sh("echo 1 >g")]);
    // Reading a file again would touch its stored copy.
    let age_all = "find $TROUPE_HOME/snapshots -type f -exec touch -d '40 days ago' {} +";
    s.shell(&format!("{age_all}; touch $TROUPE_HOME/snapshots/pruned"));
    let first = s.last_id();
    s.calls([sh("echo 2 >g")]);
    assert_eq!(
        s.shell("find $TROUPE_HOME/snapshots -path '*objects*' -type f -mtime +30 -exec grep -lx kept {} + | wc -l"),
        "1\n"
    );
    s.shell(age_all);
    s.troupe(&["run", "--mode", "qa", "prunes"]);
    has(s.exits(1, &["diff", &first]).err, "keep_days");
}

#[test]
fn undo_keeps_the_only_copy_of_a_moved_file_and_folders_that_were_there() {
    let s = Stage::new();
    s.shell("mkdir -p conf/data uploads/in app; echo 1 >conf/a; echo 2 >conf/data/db; echo 3 >key.db; >app/pyvenv.cfg; echo 4 >app/main.py");
    s.shell("printf '/conf/data\\n/key.db\\n' >.gitignore; sleep 0.1");
    s.calls([sh("mv conf config; mv key.db moved.db; echo 3 >moved.db; echo more >>config/a; mkdir uploads/in/new; >uploads/in/new/x; echo 5 >app/main.py")]);
    has(
        s.troupe(&["undo", "last"]).err,
        "moved here from a path of which no copy was kept",
    );
    assert_eq!(s.get("config/a"), None);
    let contents =
        ["conf/a", "config/data/db", "moved.db", "app/main.py"].map(|name| s.get(name).unwrap());
    assert_eq!(
        (contents.concat().as_str(), s.shell("find uploads").as_str()),
        ("1\n2\n3\n4\n", "uploads\nuploads/in\n")
    );
}
