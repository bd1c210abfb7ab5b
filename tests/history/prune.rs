//! Removing old runs.

use crate::support::*;
use std::{thread::sleep, time::Duration};

const PRUNE: &[&str] = &["prune", "--older-than", "2s"];

fn grow_old() {
    sleep(Duration::from_millis(2100));
}

#[test]
fn old_runs_go_with_their_snapshots() {
    let stage = Stage::new();
    stage.calls([sh("echo x >f")]);
    grow_old();
    has(stage.troupe(PRUNE).err, "Removed 1 run");
    assert_eq!(
        stage.shell("find $TROUPE_HOME/runs $TROUPE_HOME/snapshots -mindepth 2"),
        ""
    );
}

#[test]
fn recent_runs_stay_by_default() {
    let stage = Stage::new();
    stage.troupe(&["run", "go"]);
    has(stage.troupe(&["prune"]).err, "Removed 0 runs");
}

#[test]
fn a_dry_run_only_lists() {
    let stage = Stage::new();
    stage.troupe(&["run", "旧的"]);
    grow_old();
    has(stage.troupe(&[PRUNE, &["--dry-run"]].concat()).out, "旧的");
    assert_eq!(stage.sessions().len(), 1);
}

#[test]
fn an_old_run_that_was_used_lately_stays() {
    let stage = Stage::new();
    stage.troupe(&["run", "go"]);
    grow_old();
    stage.troupe(&["run", "--session", "last", "more"]);
    stage.troupe(PRUNE);
    assert_eq!(stage.sessions().len(), 1);
}

#[test]
fn an_unfinished_team_and_a_listed_firing_stay() {
    let stage = Stage::new();
    stage.troupe(&["auto", "add", "job", "--prompt", "go", "--every", "1d"]);
    stage.troupe(&["auto", "run", "job"]);
    stage.put(
        "team.toml",
        "goal = 'g'\n[members.m]\n[[tasks]]\nid = 'a'\nmember = 'm'\nprompt = 'p'",
    );
    stage.model.script([error(401, "no")]);
    stage.exits(3, &["team", "run", "team.toml"]);
    grow_old();
    has(stage.troupe(PRUNE).err, "holds work");
    assert_eq!(stage.sessions().len(), 2);
}

/// Fires `job` once after 199 firings that were missed, so that its first is no longer listed.
fn push_out_the_first_firing(stage: &Stage) {
    let file = stage.shell("ls $TROUPE_HOME/automations/*/firings.json");
    let mut history: Value = serde_json::from_str(&stage.get(file.trim()).unwrap()).unwrap();
    let missed = json!({"due": "2020-01-01T00:00:00Z", "status": "missed"});
    history["firings"]
        .as_array_mut()
        .unwrap()
        .extend(vec![missed; 199]);
    stage.put(file.trim(), history.to_string());
    stage.troupe(&["auto", "run", "job"]);
}

fn fired_once() -> Stage {
    let stage = Stage::new();
    stage.troupe(&["auto", "add", "job", "--prompt", "go", "--every", "1d"]);
    stage.troupe(&["auto", "run", "job"]);
    stage
}

#[test]
fn an_automation_keeps_only_the_runs_that_it_lists() {
    let stage = fired_once();
    push_out_the_first_firing(&stage);
    assert_eq!(stage.sessions().len(), 1);
}

#[test]
fn a_firing_that_a_person_took_up_is_theirs() {
    let stage = fired_once();
    stage.troupe(&["run", "--session", "last", "more"]);
    push_out_the_first_firing(&stage);
    assert_eq!(stage.sessions().len(), 2);
}

#[test]
fn a_projects_caches_go_with_its_last_run() {
    let stage = Stage::new();
    let count = || stage.shell("find $TROUPE_HOME -name downloaded | wc -l");
    stage.calls([sh("touch $XDG_CACHE_HOME/downloaded")]);
    stage.troupe(&["prune"]);
    assert_eq!(count(), "1\n");
    grow_old();
    stage.troupe(PRUNE);
    assert_eq!(count(), "0\n");
}
