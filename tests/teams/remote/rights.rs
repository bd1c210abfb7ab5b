//! A job gets no more than both sides allow.

use super::*;

const FULL: &[&str] = &["--sandbox", "danger-full-access"];

/// Whether a member, and then a check, can write outside the project.
fn can_write_outside(coordinator: &[&str], worker: &[&str]) -> [bool; 2] {
    let site = Site::new();
    let stage = &site.stage;
    let _worker = site.worker_with("one", "", worker);
    let outside = stage.root.path().display();
    each_does(stage, &format!("touch {outside}/member; echo ID >f"));
    team(
        stage,
        "",
        "coding",
        &[("a", &format!("check = 'touch {outside}/check || true'"))],
    );
    stage.troupe(&[REMOTE, coordinator].concat());
    ["../member", "../check"].map(|file| stage.get(file).is_some())
}

#[test]
fn the_sandbox_holds_unless_both_sides_lift_it() {
    assert_eq!(can_write_outside(FULL, &[]), [false; 2]);
    assert_eq!(can_write_outside(&[], FULL), [false; 2]);
    assert_eq!(can_write_outside(FULL, FULL), [true; 2]);
}

#[test]
fn a_workers_open_network_is_closed_to_a_team_without_one() {
    let site = Site::new();
    let stage = &site.stage;
    let _worker = site.worker_with("one", "sandbox.network = true", &[]);
    each_does(
        stage,
        &format!(
            "(echo >/dev/tcp/127.0.0.1/{} && echo open || echo closed) >f",
            site.port
        ),
    );
    team(stage, "", "coding", &[("a", "")]);
    stage.troupe(REMOTE);
    assert_eq!(stage.get("f").unwrap(), "closed\n");
    stage.troupe(&[REMOTE, &["-c", "sandbox.network=true"]].concat());
    assert_eq!(stage.get("f").unwrap(), "open\n");
}

#[test]
fn a_worker_that_never_approves_asks_nobody() {
    let site = Site::new();
    let stage = &site.stage;
    let _worker = site.worker_with("one", "", &["--approval", "never"]);
    stage
        .model
        .script([call([escalated("echo granted >f", "network")]), say("ok")]);
    team(stage, "", "coding", &[("a", "")]);
    Terminal::open(stage, REMOTE).sees("succeeded");
    assert_eq!(stage.get("f"), None);
    assert_eq!(
        stage.events_of("last-t1", "agent/approval")[0]["by"],
        "policy"
    );
}

#[test]
fn a_worker_that_only_reads_refuses_a_task_that_writes() {
    let site = Site::new();
    let _worker = site.worker_with("one", "", &["--sandbox", "read-only"]);
    team(&site.stage, "", "coding", &[("a", "")]);
    has(
        site.stage.exits(3, REMOTE).err,
        "its settings let nothing write",
    );
    assert!(site.stage.model.requests().is_empty());
}

#[test]
fn a_members_preset_comes_from_the_coordinator() {
    let site = Site::new();
    let stage = &site.stage;
    site.configure("[presets.narrow]\ninstructions = 'Be terse.'\ntools = ['read_file']");
    let _worker = site.worker("one");
    stage.model.script([say("ok")]);
    team(stage, "", "coding'\npreset = 'narrow", &[("a", "")]);
    stage.troupe(REMOTE);
    has(stage.model.last().raw, "Be terse.");
    assert!(!stage.model.last().tools().contains(&"shell"));
}

#[test]
fn the_coordinators_person_cannot_let_a_command_out_of_a_workers_sandbox() {
    let site = Site::new();
    let stage = &site.stage;
    let _worker = site.worker("one");
    stage
        .model
        .script([call([escalated("echo granted >f", "full")]), say("ok")]);
    team(stage, "", "coding", &[("a", "")]);
    Terminal::open(stage, REMOTE).sees("succeeded");
    assert_eq!(
        stage.events_of("last-t1", "agent/approval")[0]["by"],
        "policy"
    );
}

#[test]
fn a_check_runs_although_the_person_usually_only_asks() {
    let site = Site::new();
    let stage = &site.stage;
    site.configure("mode = 'qa'");
    let _worker = site.worker("one");
    each_does(stage, "echo ID >f");
    team(stage, "", "coding", &[("a", "check = 'cp f g'")]);
    stage.troupe(REMOTE);
    assert_eq!(stage.get("f").unwrap(), "a\n");
}
