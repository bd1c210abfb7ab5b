//! Snapshots, diff and undo.

use crate::support::*;

/// Prints each file of the project with its mode, link target and checksum.
const LISTING: &str = "find . -path ./.git -prune -o \\( -type f -o -type l \\) -printf '%p %m %l ' -exec sh -c 'cksum <\"$0\" 2>&1 || true' {} \\; | sort";

/// A project in which a turn has made every kind of change.
struct Changed {
    stage: Stage,
    /// The listing from before the turn.
    before: String,
}

/// One such project that is a git repository, and one that is not.
fn changed_projects() -> [Changed; 2] {
    [true, false].map(|in_git| {
        let stage = Stage::new();
        stage.shell("mkdir d; echo 1 | tee edited gone tool d/inner swap; printf '\\0a' >bin; ln -s edited link");
        if in_git {
            stage.commit();
        }
        stage.put("edited", "the user's own\n");
        let before = stage.shell(LISTING);
        stage.calls([sh("echo agent >>edited; rm gone swap; chmod +x tool; mv d e; printf '\\0b' >bin; ln -sf tool link; mkdir swap; >swap/$'\\xff'")]);
        Changed { stage, before }
    })
}

#[test]
fn a_diff_starts_from_the_person_s_uncommitted_work() {
    for Changed { stage, .. } in changed_projects() {
        has(
            stage.troupe(&["diff", "last"]).out,
            " the user's own\n+agent",
        );
    }
}

#[test]
fn undo_takes_back_every_kind_of_change() {
    for Changed { stage, before } in changed_projects() {
        stage.troupe(&["undo", "last"]);
        assert_eq!(stage.shell(LISTING), before);
    }
}

#[test]
fn an_undo_can_itself_be_undone() {
    for Changed { stage, .. } in changed_projects() {
        let after = stage.shell(LISTING);
        stage.troupe(&["undo", "last"]);
        assert_ne!(stage.shell(LISTING), after);
        stage.troupe(&["undo", "last"]);
        assert_eq!(stage.shell(LISTING), after);
    }
}

/// Undoes a turn that made `a` and `b`. The person made `during` while it ran, and has edited `b` since.
fn undo_around_the_persons_edits(stage: &Stage) -> Ran {
    let theirs = stage.work.join("during");
    stage.model.script([
        call([sh("echo agent | tee a b")]),
        say("done").when(move || theirs.exists()),
    ]);
    let mut process = stage.start(&["run", "go"]);
    until(|| stage.model.requests().len() == 2);
    stage.shell("sleep 0.1; echo mine >during");
    assert_eq!(process.code(), Some(0));
    stage.put("b", "edited since");
    stage.exits(1, &["undo", "last"])
}

#[test]
fn undo_keeps_what_the_person_wrote_during_the_turn() {
    let stage = Stage::new();
    undo_around_the_persons_edits(&stage);
    assert!(stage.get("during").is_some());
}

#[test]
fn undo_passes_over_a_file_that_has_changed_since() {
    let stage = Stage::new();
    let ran = undo_around_the_persons_edits(&stage);
    has(ran.err, "b has changed since");
    assert_eq!(stage.get("a"), None);
    assert!(stage.get("b").is_some());
}

#[test]
fn the_model_is_told_of_an_undo() {
    let stage = Stage::new();
    undo_around_the_persons_edits(&stage);
    stage.troupe(&["run", "--session", "last", "next"]);
    has(
        stage.model.last().said_by("user"),
        "undo to take back the changes of turn 1",
    );
}

/// A session of two turns that was forked after the first, and whose second was undone.
struct Rewound {
    stage: Stage,
    source: String,
    fork: String,
}

fn rewound() -> Rewound {
    let stage = Stage::new();
    stage.model.script([
        call([write("f", "one")]),
        say("done"),
        call([write("f", "two")]),
        say("done"),
    ]);
    stage.troupe(&["run", "first"]);
    stage.troupe(&["run", "--session", "last", "second"]);
    let source = stage.last_id();
    let fork = stage.troupe(&["fork", "last", "--turn", "1"]).out;
    stage.troupe(&["undo", &source, "--turn", "2"]);
    Rewound {
        stage,
        source,
        fork,
    }
}

#[test]
fn a_fork_with_an_undo_is_a_rewind() {
    assert_eq!(rewound().stage.get("f").unwrap(), "one");
}

#[test]
fn snapshots_last_as_long_as_any_session_that_needs_them() {
    let Rewound {
        stage,
        source,
        fork,
    } = rewound();
    stage.troupe(&["delete", &source]);
    stage.troupe(&["undo", &fork]);
    assert_eq!(stage.get("f"), None);
    stage.troupe(&["delete", &fork]);
    assert_eq!(
        stage.shell("find $TROUPE_HOME/snapshots -path '*objects*'"),
        ""
    );
}

#[test]
fn a_killed_undo_is_finished_by_the_next() {
    let stage = Stage::new();
    stage.shell("for n in $(seq 1500); do echo old >f$n; done");
    stage.calls([sh("sed -i s/old/new/ f*")]);
    let process = stage.start(&["undo", "last"]);
    until(|| stage.get("f999").unwrap() == "old\n");
    drop(process);
    if stage.events("workspace/undone").is_empty() {
        stage.troupe(&["undo", "last"]);
    }
    assert_eq!(stage.shell("cat f* | sort -u"), "old\n");
}

/// Runs and undoes a turn that stops ignoring `private`, and changes a file of 5 GB and one in a nested repository.
/// Gives the output of the turn.
fn undo_awkward_changes(stage: &Stage) -> Ran {
    stage.shell(
        "echo private >.gitignore; echo precious >private; truncate -s 5G huge; git init -q nested; echo 1 >nested/f",
    );
    stage.model.script([
        call([sh(": >.gitignore; echo x >>huge; echo 2 >nested/f")]),
        say("done"),
    ]);
    let ran = stage.troupe(&["run", "go"]);
    stage.troupe(&["undo", "last"]);
    ran
}

#[test]
fn a_huge_file_is_named_in_place_of_being_copied() {
    let stage = Stage::new();
    let ran = undo_awkward_changes(&stage);
    has(ran.err, "huge (no copy kept: larger than");
    assert_eq!(
        stage.shell("du -sm $TROUPE_HOME | cut -f1 | awk '$1 > 9'"),
        ""
    );
}

#[test]
fn an_ignored_file_is_never_taken_for_new() {
    let stage = Stage::new();
    undo_awkward_changes(&stage);
    assert_eq!(stage.get("private").unwrap(), "precious\n");
}

#[test]
fn undo_reaches_into_a_nested_repository() {
    let stage = Stage::new();
    undo_awkward_changes(&stage);
    assert_eq!(stage.get("nested/f").unwrap(), "1\n");
}

#[test]
fn snapshots_are_private() {
    let stage = Stage::new();
    undo_awkward_changes(&stage);
    assert_eq!(
        stage.shell("find $TROUPE_HOME/snapshots -maxdepth 0 -perm /077"),
        ""
    );
}

/// Runs a turn that makes three files, and then one whose snapshot may hold only two.
fn fail_the_second_snapshot(stage: &Stage) -> Ran {
    stage.calls([sh("echo 1 | tee a b c")]);
    stage.model.script([call([sh("echo 2 >a")]), say("done")]);
    let limit = "snapshots.max_files=2";
    stage.troupe(&["run", "--session", "last", "-c", limit, "go"])
}

#[test]
fn a_failed_snapshot_is_reported() {
    has(fail_the_second_snapshot(&Stage::new()).err, "no snapshot");
}

#[test]
fn an_older_snapshot_does_not_stand_in_for_a_failed_one() {
    let stage = Stage::new();
    fail_the_second_snapshot(&stage);
    has(
        stage.exits(1, &["undo", "last"]).err,
        "turn 2 has no snapshot",
    );
    assert_eq!(stage.get("b").unwrap(), "1\n");
}

const AGE_SNAPSHOTS: &str = "find $TROUPE_HOME/snapshots -type f -exec touch -d '40 days ago' {} +";

/// Runs two sessions that leave `f` alone, and makes the snapshots look old between them. Gives the first one's id.
fn two_sessions_far_apart(stage: &Stage) -> String {
    stage.shell("echo kept >f; sleep 0.1");
    stage.calls([sh("echo 1 >g")]);
    stage.shell(&format!(
        "{AGE_SNAPSHOTS}; touch $TROUPE_HOME/snapshots/pruned"
    ));
    let first = stage.last_id();
    stage.calls([sh("echo 2 >g")]);
    first
}

#[test]
fn unchanged_files_are_not_read_again() {
    let stage = Stage::new();
    two_sessions_far_apart(&stage);
    // Reading a file again would touch its stored copy.
    let count_old_copies = "find $TROUPE_HOME/snapshots -path '*objects*' -type f -mtime +30 -exec grep -lx kept {} + | wc -l";
    assert_eq!(stage.shell(count_old_copies), "1\n");
}

#[test]
fn old_snapshots_are_pruned() {
    let stage = Stage::new();
    let first = two_sessions_far_apart(&stage);
    stage.shell(AGE_SNAPSHOTS);
    stage.troupe(&["run", "--mode", "qa", "prunes"]);
    has(stage.exits(1, &["diff", &first]).err, "keep_days");
}

#[test]
fn one_project_s_limit_prunes_no_other_s_snapshots() {
    let mut stage = Stage::new();
    stage.calls([sh("echo 1 >g")]);
    let first = stage.last_id();
    stage.shell(
        "mkdir ../other; find $TROUPE_HOME/snapshots -type f -exec touch -d '10 days ago' {} +",
    );
    stage.work = stage.root.path().join("other");
    stage.model.script([say("done")]);
    stage.troupe(&["run", "-c", "snapshots.keep_days=1", "prunes"]);
    has(stage.troupe(&["diff", &first]).out, "+1");
}

/// Undoes a turn that moves ignored files into view, writes in an empty folder, and edits beside a `pyvenv.cfg`.
fn undo_moves(stage: &Stage) -> Ran {
    stage.shell("mkdir -p conf/data uploads/in app; echo 1 >conf/a; echo 2 >conf/data/db; echo 3 >key.db; >app/pyvenv.cfg; echo 4 >app/main.py");
    stage.shell("printf '/conf/data\\n/key.db\\n' >.gitignore; sleep 0.1");
    stage.calls([sh("mv conf config; mv key.db moved.db; echo 3 >moved.db; echo more >>config/a; mkdir uploads/in/new; >uploads/in/new/x; echo 5 >app/main.py")]);
    stage.troupe(&["undo", "last"])
}

#[test]
fn undo_keeps_the_only_copy_of_a_moved_file() {
    let stage = Stage::new();
    let ran = undo_moves(&stage);
    has(ran.err, "moved here from a path of which no copy was kept");
    assert_eq!(stage.get("config/data/db").unwrap(), "2\n");
    assert_eq!(stage.get("moved.db").unwrap(), "3\n");
}

#[test]
fn undo_moves_back_a_file_of_which_it_has_a_copy() {
    let stage = Stage::new();
    undo_moves(&stage);
    assert_eq!(stage.get("config/a"), None);
    assert_eq!(stage.get("conf/a").unwrap(), "1\n");
}

#[test]
fn undo_restores_source_beside_a_virtual_environment_s_marker() {
    let stage = Stage::new();
    undo_moves(&stage);
    assert_eq!(stage.get("app/main.py").unwrap(), "4\n");
}

#[test]
fn undo_keeps_empty_folders_that_were_there() {
    let stage = Stage::new();
    undo_moves(&stage);
    assert_eq!(stage.shell("find uploads"), "uploads\nuploads/in\n");
}

/// Kills troupe in a command that has made `agent.txt` and deleted `d/gone`. A while later, the person makes
/// `mine.txt`, edits `f` and deletes `old`.
fn edited_after_a_kill() -> Stage {
    let stage = Stage::new();
    stage.shell("mkdir d; echo 1 >d/gone; echo 2 >f; echo 3 >old");
    // The command writes well after the turn's last event.
    let command = format!(
        "sleep 0.5; echo x >agent.txt; rm d/gone; sleep 0.5; {}",
        stage.nap
    );
    stage.model.script([call([sh(command)]), say("done")]);
    let process = stage.start(&["run", "go"]);
    stage.wait_for_nap();
    drop(process);
    until(|| stage.napping().is_empty());
    stage.shell("sleep 0.5; echo mine >mine.txt; echo mine >f; rm old");
    stage
}

#[track_caller]
fn check_only_the_agent_s_work_is_undone(stage: &Stage) {
    stage.troupe(&["undo", "last"]);
    assert_eq!(
        stage.shell("grep -r . | sort"),
        "d/gone:1\nf:mine\nmine.txt:mine\n"
    );
}

#[test]
fn undo_spares_edits_made_after_a_kill() {
    check_only_the_agent_s_work_is_undone(&edited_after_a_kill());
}

#[test]
fn undo_spares_edits_made_between_a_kill_and_a_resume() {
    let stage = edited_after_a_kill();
    stage.troupe(&["resume", "last"]);
    check_only_the_agent_s_work_is_undone(&stage);
}

#[test]
fn undo_names_what_it_leaves_after_a_kill() {
    let ran = edited_after_a_kill().troupe(&["undo", "last"]);
    has_all(
        &ran.out,
        &[
            "left a change to f: someone else may have changed it",
            "left a change to old: someone else may have deleted it",
        ],
    );
    lacks(ran.err, "no copy");
}

#[test]
fn a_diff_leaves_out_edits_made_after_a_kill() {
    let ran = edited_after_a_kill().troupe(&["diff", "last"]);
    has(&ran.out, "b/agent.txt");
    lacks(&ran.out, "mine");
    has(ran.err, "f changed too, but is left out");
}

#[test]
fn a_killed_run_with_no_heartbeat_spares_all_after_its_last_event() {
    let stage = edited_after_a_kill();
    stage.shell("rm $TROUPE_HOME/runs/*/heartbeat");
    stage.troupe(&["resume", "last"]);
    has(
        stage.exits(1, &["undo", "last"]).out,
        "left a change to agent.txt",
    );
    assert_eq!(stage.get("f").unwrap(), "mine\n");
}

#[test]
fn undo_keeps_the_person_s_edit_of_a_file_that_the_turn_wrote() {
    let stage = Stage::new();
    let edited = stage.root.path().join("edited");
    stage.model.script([
        call([write("a", "agent"), write("b", "agent")]),
        say("done").when(move || edited.exists()),
    ]);
    let mut process = stage.start(&["run", "go"]);
    until(|| stage.model.requests().len() == 2);
    stage.shell("sleep 0.1; echo mine >b; touch ../edited");
    assert_eq!(process.code(), Some(0));
    has(stage.troupe(&["undo", "last"]).out, "left a change to b");
    assert_eq!(stage.shell("grep -r ."), "b:mine\n");
}

/// Runs a turn that writes `a` and `b`, and one that changes `a` again.
fn two_turns_on_one_file(stage: &Stage) {
    stage.calls([sh("echo 1 >a; echo 1 >b")]);
    stage.model.script([call([sh("echo 2 >a")]), say("done")]);
    stage.troupe(&["run", "--session", "last", "again"]);
}

#[test]
fn what_an_undo_has_left_is_still_among_all_the_changes() {
    let stage = Stage::new();
    two_turns_on_one_file(&stage);
    stage.exits(1, &["undo", "last", "--turn", "1"]);
    stage.troupe(&["undo", "last", "--all"]);
    assert_eq!((stage.get("a"), stage.get("b")), (None, None));
}

#[test]
fn a_fork_knows_of_the_undos_of_its_turns() {
    let stage = Stage::new();
    stage.calls([sh("echo 1 >a")]);
    stage.troupe(&["undo", "last"]);
    stage.troupe(&["fork", "last"]);
    lacks(stage.troupe(&["diff", "last", "--all"]).out, "+1");
    stage.troupe(&["run", "--session", "last", "go on"]);
    has(stage.model.last().prompts(), "used undo");
}

#[test]
fn many_files_are_restored_from_a_pack_that_pruning_has_rewritten() {
    let stage = Stage::new();
    stage.shell("for n in $(seq 300); do echo content-$n. >$n; done");
    stage.calls([sh("echo changed >7")]);
    let first = stage.last_id();
    stage.calls([sh("rm 8 9")]);
    stage.shell("find ../troupe/snapshots -exec touch -d '2 hours ago' {} +");
    stage.troupe(&["delete", &first]);
    assert_eq!(
        stage.shell("grep -rlaF content-7. ../troupe/snapshots || true"),
        ""
    );
    stage.troupe(&["undo", "last"]);
    assert_eq!(stage.shell("cat 8 9"), "content-8.\ncontent-9.\n");
}
