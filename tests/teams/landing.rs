//! Members work apart, and their changes land in the project.

use super::{RUN, does, statuses, team};
use crate::support::*;

/// Runs two writers in a folder of a repository. `a` makes every kind of change. Once that has landed, `b` looks at
/// its own files and edits one of the same.
fn after_two_writers(backend: &str) -> Stage {
    let mut stage = Stage::on(backend);
    stage.shell("mkdir -p app/deps; cd app; seq 20 >f; echo 1 | tee gone tool deps/lib; echo deps >.gitignore");
    stage.commit();
    stage.work.push("app");
    stage.put("dirty", "uncommitted");
    let head = "check = 'test -f deps/lib -a -f dirty && git diff --stat | grep -q f && >stray'";
    team(&stage, head, "coding", &[("a", ""), ("b", "")]);
    let landed = stage.work.join("link");
    let changes =
        "sed -i s/^1$/top/ f; rm gone; chmod +x tool; ln -s f link; printf '\\0' >bin; >deps/junk";
    let first = vec![
        call([sh(changes)]),
        say("ok").when(stage.model.acted("DO_b")),
    ];
    let second = vec![
        call([sh("true")]),
        call([sh("head -1 f; ls; sed -i s/^20$/end/ f")]).when(move || landed.exists()),
        say("ok"),
    ];
    stage.model.route([("DO_a", first), ("DO_b", second)]);
    let report = stage.json(0, RUN);
    assert_eq!(statuses(&report), ["succeeded"; 2], "{backend}");
    stage
}

#[test]
fn a_writer_does_not_see_what_another_has_landed() {
    for backend in BACKENDS {
        let results = after_two_writers(backend).model.last().results();
        assert_eq!(results[1], "1\ndeps\ndirty\nf\ngone\ntool\n");
    }
}

#[test]
fn every_kind_of_change_lands() {
    for backend in BACKENDS {
        let stage = after_two_writers(backend);
        assert_eq!(
            stage.shell("git status -s . | xargs; sed -n '1p;$p' f; ls deps"),
            "M f D gone M tool ?? bin ?? dirty ?? link\ntop\nend\nlib\n"
        );
    }
}

#[test]
fn a_team_s_work_has_a_diff() {
    for backend in BACKENDS {
        let stage = after_two_writers(backend);
        has(stage.troupe(&["diff", "last"]).out, "+end");
    }
}

#[test]
fn a_team_s_work_can_be_undone() {
    for backend in BACKENDS {
        let stage = after_two_writers(backend);
        stage.troupe(&["undo", "last"]);
        assert_eq!(stage.shell("git status -s ."), "?? dirty\n");
    }
}

#[test]
fn a_conflict_with_the_persons_edit_goes_back_until_its_markers_are_gone() {
    for backend in BACKENDS {
        let stage = Stage::on(backend);
        stage.put("f", "base\n");
        team(&stage, "", "coding", &[("a", "")]);
        let file = stage.work.join("f");
        let edited = move || std::fs::write(&file, "person\n").is_ok();
        stage.model.script([
            call([sh("echo member >f")]),
            say("ok").when(edited),
            say("left as it is"),
            call([sh("cat f; echo both >f")]),
            say("ok"),
        ]);
        stage.troupe(RUN);
        assert_eq!(stage.get("f").unwrap(), "both\n");
        let last = stage.model.last();
        has(last.said_by("user"), "f: it still holds conflict markers");
        has(&last.results()[1], "member\n=======\nperson\n");
    }
}

/// Runs a team whose first task writes two files and never passes its check. Gives the report.
fn fail_a_check(stage: &Stage) -> Value {
    stage.commit();
    let head = "attempts = 2\nsetup = 'echo made >by-setup'";
    let tasks = [
        ("a", "check = 'cat by-setup; false'"),
        ("b", "after = ['a']"),
    ];
    team(stage, head, "coding", &tasks);
    stage
        .model
        .script(does("echo text >t; printf 'x\\0y' >bin"));
    stage.json(1, RUN)
}

#[test]
fn work_that_fails_its_check_never_lands() {
    let stage = Stage::new();
    fail_a_check(&stage);
    assert_eq!(stage.shell("ls"), "");
}

#[test]
fn a_failed_task_cancels_its_dependants() {
    let report = fail_a_check(&Stage::new());
    assert_eq!(statuses(&report), ["failed", "cancelled"]);
}

#[test]
fn the_member_is_shown_how_its_check_failed_after_the_setup() {
    let stage = Stage::new();
    fail_a_check(&stage);
    has(stage.model.last().said_by("user"), "made\n[exit code 1]");
}

#[test]
fn failed_work_is_kept_as_a_patch() {
    let stage = Stage::new();
    let report = fail_a_check(&stage);
    let apply = format!("git apply {}; ls; cat bin", report["tasks"][0]["patch"]);
    assert_eq!(stage.shell(&apply), "bin\nt\nx\0y");
}
