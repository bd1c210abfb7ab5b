//! Work that meets the person's edits, or other tasks' and other teams'.

use super::{RUN, does, each_does, on_each_kind_of_copy, statuses, task_of, team};
use crate::support::*;

#[test]
fn a_save_during_a_members_command_is_not_reverted() {
    on_each_kind_of_copy(|stage| {
        stage.put("f", "a\n\n\n\nb\n");
        team(&stage, "", "coding", &[("a", "")]);
        each_does(&stage, &format!("sed -i s/a/A/ f; {}", stage.nap));
        let mut process = stage.start(RUN);
        stage.wait_for_nap();
        stage.put("f", "a\n\n\n\nB\n");
        stage.wake();
        assert_eq!(process.code(), Some(0));
        assert_eq!(stage.get("f").unwrap(), "A\n\n\n\nB\n");
    });
}

#[test]
fn an_edit_of_another_file_during_the_check_is_checked_too() {
    on_each_kind_of_copy(|stage| {
        stage.put("api", "old\n");
        let check = format!("check = 'cmp api caller && {{ {}; true; }}'", stage.nap);
        team(&stage, "attempts = 1", "coding", &[("a", &check)]);
        each_does(&stage, "cp api caller");
        let mut process = stage.start(RUN);
        stage.wait_for_nap();
        stage.put("api", "new\n");
        stage.wake();
        assert_eq!(process.code(), Some(1));
        assert_eq!(stage.get("caller"), None);
    });
}

#[test]
fn files_that_never_keep_still_pause_the_team_with_its_work() {
    let stage = Stage::new();
    let check = format!("check = 'test -f still || {{ {}; true; }}'", stage.nap);
    team(&stage, "", "coding", &[("a", &check)]);
    each_does(&stage, "echo >ID");
    let mut process = stage.start(RUN);
    for save in 0..5 {
        stage.wait_for_nap();
        let check = stage.napping();
        stage.put("notes", save.to_string());
        stage.wake();
        until(|| stage.napping() != check);
    }
    assert_eq!(process.code(), Some(3));
    stage.put("still", "");
    assert_eq!(statuses(&stage.json(0, &["resume", "last"])), ["succeeded"]);
    assert_eq!(stage.model.requests().len(), 2);
}

#[test]
fn two_teams_lose_none_of_each_others_edits() {
    let stage = Stage::new();
    let ids: Vec<String> = (0..16).map(|number| format!("t{number}x")).collect();
    let lines = |state: &str| {
        ids.iter()
            .map(|id| format!("{id} {state}\n\n\n\n"))
            .collect::<String>()
    };
    stage.put("f", lines("todo"));
    each_does(&stage, "sed -i 's/ID todo/ID done/' f");
    let mut teams = Vec::new();
    for (name, half) in ["../one.toml", "../two.toml"]
        .into_iter()
        .zip(ids.chunks(8))
    {
        let tasks: Vec<(&str, &str)> = half.iter().map(|id| (id.as_str(), "")).collect();
        team(&stage, "check = 'test -s f'", "coding", &tasks);
        stage.shell(&format!("mv ../team.toml {name}"));
        teams.push(stage.start(&["team", "run", name]));
    }
    for mut team in teams {
        assert_eq!(team.code(), Some(0));
    }
    assert_eq!(stage.get("f").unwrap(), lines("done"));
}

/// Six tasks, with one attempt each, add to the end of one file, and keep both sides of any conflict.
fn share_a_changelog(stage: &Stage) {
    stage.put("log", "# Changes\n");
    let tasks = ["a", "b", "c", "d", "e", "f"].map(|id| (id, ""));
    team(stage, "max_parallel = 6\nattempts = 1", "coding", &tasks);
    stage.model.answer(|request| {
        if request.messages().last().unwrap()["role"] == "tool" {
            return say("ok");
        }
        if request.results().is_empty() {
            return call([sh(format!("echo {} >>log", task_of(request)))]);
        }
        call([sh("sed -i '/^[<=>]\\{7\\}/d' log")])
    });
    stage.troupe(RUN);
}

#[test]
fn a_new_conflict_costs_no_attempt() {
    let stage = Stage::new();
    share_a_changelog(&stage);
    assert_eq!(stage.shell("sort log | xargs"), "# Changes a b c d e f\n");
}

#[test]
fn tasks_on_one_file_settle_their_conflicts_one_at_a_time() {
    let stage = Stage::new();
    share_a_changelog(&stage);
    assert!(stage.events("task/rejected").len() < 2 * 6);
}

/// The member writes `content` to `f`, the person `person`, and the member then runs `settle`.
fn conflict(stage: &Stage, content: &str, settle: &str) {
    stage.put("f", "base\n");
    team(stage, "attempts = 1", "coding", &[("a", "")]);
    let file = stage.work.join("f");
    let answer = say("ok").when(move || std::fs::write(&file, "person\n").is_ok());
    let first = call([sh(format!("printf '{content}' >f"))]);
    stage
        .model
        .script([first, answer].into_iter().chain(does(settle)));
}

#[test]
fn the_patch_of_an_unsettled_conflict_holds_the_members_own_version() {
    let stage = Stage::new();
    conflict(&stage, "member\\n", "echo >other");
    let report = stage.json(1, RUN);
    let patch = stage
        .get(report["tasks"][0]["patch"].as_str().unwrap())
        .unwrap();
    has_all(&patch, &["-base\n+member\n", "b/other"]);
    lacks(patch, "<<<<<<<");
}

#[test]
fn a_member_can_settle_a_binary_conflict_with_its_own_version() {
    let stage = Stage::new();
    conflict(&stage, "x\\0y", "mv f.troupe-yours f");
    stage.troupe(RUN);
    assert_eq!(stage.shell("ls; cat f"), "f\nx\0y");
}

#[test]
fn a_binary_conflict_that_is_ignored_loses_neither_side() {
    let stage = Stage::new();
    conflict(&stage, "x\\0y", "true");
    let report = stage.json(1, RUN);
    assert_eq!(stage.shell("ls; cat f"), "f\nperson\n");
    let apply = format!(
        "echo base >f; git apply {}; ls; cat f",
        report["tasks"][0]["patch"]
    );
    assert_eq!(stage.shell(&apply), "f\nx\0y");
}

#[test]
fn a_file_that_the_person_adds_before_a_conflict_outlasts_the_next_round() {
    on_each_kind_of_copy(|stage| {
        stage.put("f", "old\n");
        team(&stage, "", "coding", &[("a", "")]);
        let mut person = stage.program("sh");
        person.args(["-c", "echo theirs | tee f added"]);
        let person = parking_lot::Mutex::new(person);
        let answer = say("ok").when(move || person.lock().output().is_ok());
        stage.model.script(
            [
                vec![call([sh("echo mine >f")]), answer],
                does("echo both >f"),
            ]
            .concat(),
        );
        stage.troupe(RUN);
        assert_eq!(stage.shell("cat added f"), "theirs\nboth\n");
    });
}
