//! Ignored files, and what `setup` installs.

use super::{RUN, does, each_does, on_each_kind_of_copy, statuses, team};
use crate::support::*;

const SETUP: &str = "setup = 'mkdir -p deps; for name in $(cat needs); do touch deps/$name; done'";

#[test]
fn a_members_ignored_file_cannot_pass_its_check_and_is_named() {
    on_each_kind_of_copy(|stage| {
        stage.put(".gitignore", "lib/\n");
        team(
            &stage,
            "attempts = 2",
            "coding",
            &[("a", "check = 'sh main.sh'")],
        );
        each_does(
            &stage,
            "mkdir lib; echo true >lib/util.sh; echo '. lib/util.sh' >main.sh",
        );
        assert_eq!(statuses(&stage.json(1, RUN)), ["failed"]);
        has(stage.model.last().said_by("user"), "what you wrote in lib/");
    });
}

#[test]
fn the_result_of_an_unchecked_task_names_what_was_left_out() {
    let stage = Stage::new();
    stage.put(".gitignore", "*.local\n");
    team(&stage, "", "coding", &[("a", "")]);
    each_does(&stage, "echo | tee f settings.local");
    has(stage.troupe(RUN).out, "git ignores it: settings.local");
}

/// Task `a` adds a dependency, and `b` lists what is installed.
fn add_a_dependency(stage: &Stage) -> Ran {
    stage.put(".gitignore", "deps/\n");
    stage.put("needs", "");
    team(
        stage,
        SETUP,
        "coding",
        &[("a", "check = 'test -f deps/left'"), ("b", "after = ['a']")],
    );
    stage.model.route([
        ("DO_a", does("echo left >needs")),
        ("DO_b", does("ls deps >saw")),
    ]);
    stage.troupe(RUN)
}

#[test]
fn setup_serves_the_check_and_later_members() {
    on_each_kind_of_copy(|stage| {
        add_a_dependency(&stage);
        assert_eq!(stage.shell("cat saw; ls"), "left\nneeds\nsaw\n");
    });
}

#[test]
fn the_person_is_told_to_run_setup() {
    on_each_kind_of_copy(|stage| has(add_a_dependency(&stage).err, "Run it now: mkdir -p deps"));
}

#[test]
fn the_person_is_not_told_when_setup_installs_nothing_new() {
    on_each_kind_of_copy(|stage| {
        stage.shell("mkdir deps; echo deps >.gitignore; echo left >needs; touch deps/left");
        team(
            &stage,
            &format!("{SETUP}\ncheck = 'true'"),
            "coding",
            &[("a", "")],
        );
        each_does(&stage, "echo >ID");
        lacks(stage.troupe(RUN).err, "Run it now");
    });
}

#[test]
fn what_a_rejected_task_installed_does_not_pass_anothers_check() {
    on_each_kind_of_copy(|stage| {
        stage.put(".gitignore", "deps/\n");
        stage.put("needs", "");
        let tasks = [
            ("a", "check = 'false'"),
            ("b", "check = 'test -f deps/left'"),
        ];
        team(
            &stage,
            &format!("{SETUP}\nmax_parallel = 1\nattempts = 1"),
            "coding",
            &tasks,
        );
        stage.model.route([
            ("DO_a", does("echo left >needs")),
            ("DO_b", does("echo >b")),
        ]);
        assert_eq!(statuses(&stage.json(1, RUN)), ["failed"; 2]);
    });
}

#[test]
fn one_checks_build_output_is_there_for_the_next() {
    on_each_kind_of_copy(|stage| {
        stage.put(".gitignore", "built\n");
        let tasks = [
            ("a", "check = 'touch built'"),
            ("b", "after = ['a']\ncheck = 'test -f built'"),
        ];
        team(&stage, "attempts = 1", "coding", &tasks);
        each_does(&stage, "echo >ID");
        stage.troupe(RUN);
        assert_eq!(stage.shell("ls"), "a\nb\n");
    });
}

#[test]
fn the_lock_file_of_a_new_dependency_lands_with_it() {
    let stage = Stage::new();
    stage.shell("echo one | tee package.json package-lock.json");
    team(
        &stage,
        "setup = 'cp package.json package-lock.json; date >stamp'",
        "coding",
        &[("a", "")],
    );
    each_does(&stage, "echo two >>package.json");
    stage.troupe(RUN);
    assert_eq!(
        stage.shell("cat package-lock.json; ls | wc -l"),
        "one\ntwo\n2\n"
    );
}

#[test]
fn what_was_built_from_a_deleted_file_does_not_pass_a_check() {
    on_each_kind_of_copy(|stage| {
        stage.shell("echo built >.gitignore; echo >source");
        let head = "check = 'cp source built; test -f built'\nattempts = 1";
        team(&stage, head, "coding", &[("a", ""), ("b", "after = ['a']")]);
        stage
            .model
            .route([("DO_a", does("echo >a")), ("DO_b", does("rm source"))]);
        assert_eq!(statuses(&stage.json(1, RUN)), ["succeeded", "failed"]);
    });
}

#[test]
fn the_work_is_newer_than_anything_that_was_built_before_its_check() {
    let stage = Stage::new();
    stage.put(".gitignore", "built\n");
    let head = "setup = 'touch built; sleep 0.05'\nattempts = 1";
    team(
        &stage,
        head,
        "coding",
        &[("a", "check = 'test a -nt built'")],
    );
    each_does(&stage, "echo >ID");
    assert_eq!(statuses(&stage.json(0, RUN)), ["succeeded"]);
}

#[test]
fn work_in_a_folder_that_the_member_stops_ignoring_lands() {
    on_each_kind_of_copy(|stage| {
        stage.shell("mkdir lib; echo lib/ >.gitignore; echo old | tee lib/kept lib/edited");
        team(&stage, "", "coding", &[("a", "check = 'test -f lib/new'")]);
        each_does(&stage, ": >.gitignore; echo new | tee lib/new lib/edited");
        stage.troupe(RUN);
        assert_eq!(
            stage.shell("cat lib/edited lib/kept lib/new"),
            "new\nold\nnew\n"
        );
    });
}

#[test]
fn output_that_the_person_stops_ignoring_does_not_become_the_members_work() {
    on_each_kind_of_copy(|stage| {
        stage.put(".gitignore", "dist/\n");
        team(&stage, "", "coding", &[("a", "check = 'test -f second'")]);
        let rules = stage.work.join(".gitignore");
        let unignored = say("ok").when(move || std::fs::write(&rules, "").is_ok());
        let first = vec![call([sh("mkdir dist; touch dist/out first")]), unignored];
        stage.model.script([first, does("touch second")].concat());
        stage.troupe(RUN);
        assert_eq!(stage.shell("ls"), "first\nsecond\n");
    });
}
