//! The team file, and what each task is told.

use super::{RUN, team};
use crate::support::*;

/// Runs a team in which `a` waits until `b` has begun, `b` has a file attached, and `c` follows both.
fn run_three_tasks(stage: &Stage) -> Ran {
    stage.put("资料.md", "attached words");
    let tasks = [
        ("a", ""),
        ("b", "files = ['资料.md']"),
        ("c", "after = ['B', 'a']"),
    ];
    team(stage, "", "qa", &tasks);
    let model = stage.model.clone();
    let both_began = move || model.requests().len() > 1;
    stage.model.route([
        ("DO_a", vec![say("from-a").when(both_began)]),
        ("DO_b", vec![say("from-b")]),
        ("DO_c", vec![say("from-c")]),
    ]);
    stage.troupe(RUN)
}

fn requests_of_three_tasks() -> Vec<Request> {
    let stage = Stage::new();
    run_three_tasks(&stage);
    stage.model.requests()
}

#[test]
fn the_report_keeps_task_order() {
    let ran = run_three_tasks(&Stage::new());
    assert_eq!(ran.out, "## a\nfrom-a\n\n## b\nfrom-b\n\n## c\nfrom-c\n");
}

#[test]
fn progress_goes_to_standard_error() {
    has(run_three_tasks(&Stage::new()).err, "c: running");
}

#[test]
fn an_attached_file_reaches_the_model() {
    let requests = requests_of_three_tasks();
    assert!(
        requests
            .iter()
            .any(|request| request.raw.contains("attached words"))
    );
}

#[test]
fn a_member_s_tasks_share_one_system_prompt() {
    let requests = requests_of_three_tasks();
    for request in &requests {
        assert_eq!(request.said_by("system"), requests[0].said_by("system"));
    }
}

#[test]
fn a_dependant_gets_only_the_results_of_earlier_tasks() {
    let prompt = requests_of_three_tasks()[2].said_by("user");
    has(&prompt, "from-b\n\n## a\nfrom-a");
    lacks(&prompt, "DO_a");
}

/// A team with these tasks must be refused in these words, before any request.
#[track_caller]
fn check_refusal(tasks: &[(&str, &str)], words: &str) {
    let stage = Stage::new();
    team(&stage, "", "qa", tasks);
    has(stage.exits(2, RUN).err, words);
    assert!(stage.model.requests().is_empty());
}

#[test]
fn a_cycle_is_refused_with_its_path() {
    check_refusal(
        &[("x", "after = ['y']"), ("y", "after = ['x']")],
        "team.toml:9: tasks wait for each other in a cycle: `x` → `y` → `x`",
    );
}

#[test]
fn a_misspelt_name_is_refused_with_the_nearest() {
    check_refusal(
        &[("x", "chek = 'a'")],
        "team.toml:9: unknown key `chek`; did you mean `check`?",
    );
    check_refusal(
        &[("first", ""), ("x", "after = ['frist']")],
        "did you mean `first`?",
    );
}

#[test]
fn a_repeated_id_is_refused() {
    check_refusal(&[("x", ""), ("x", "")], "already a task");
}

#[test]
fn a_team_files_secrets_stay_out_of_the_log() {
    let stage = Stage::new();
    stage.put(".env", "DEPLOY_KEY=zq81hd72kdl0");
    let head = "[leader]\ninstructions = 'Use zq81hd72kdl0'";
    team(&stage, head, "qa", &[("a", "")]);
    stage.troupe(RUN);
    lacks(stage.troupe(&["export", "last", "--json"]).out, "zq81");
}

#[test]
fn a_check_that_holds_a_secret_is_refused() {
    let stage = Stage::new();
    stage.put(".env", "DEPLOY_KEY=zq81hd72kdl0");
    team(&stage, "check = 'deploy zq81hd72kdl0'", "qa", &[("a", "")]);
    has(
        stage.exits(2, RUN).err,
        "`deploy [secret:DEPLOY_KEY]` holds a secret",
    );
}

#[test]
fn mail_that_comes_too_late_is_reported() {
    let stage = Stage::new();
    let slow_check = format!("check = '{} || true'", stage.nap);
    team(&stage, "", "coding", &[("a", &slow_check)]);
    let mut process = stage.start(RUN);
    stage.wait_for_nap();
    stage.troupe(&["send", "last-t1", "one more thing"]);
    stage.wake();
    assert_eq!(process.code(), Some(0));
    has(
        stage.troupe(&["log", "last"]).out,
        "did not read this. Message from the user: one more thing",
    );
}

/// `team check` and `team run` must both refuse the team file, with this in their message.
#[track_caller]
fn check_both_refuse(stage: &Stage, message: &str) {
    for command in ["check", "run"] {
        let refusal = stage.exits(2, &["team", command, "../team.toml"]);
        has(refusal.err, message);
    }
    assert!(stage.sessions().is_empty());
}

#[test]
fn check_and_run_both_refuse_an_unknown_knowledge_base() {
    let stage = Stage::new();
    team(
        &stage,
        "[leader]\nknowledge = ['nowhere']",
        "qa",
        &[("a", "")],
    );
    check_both_refuse(&stage, "knowledge base");
}

#[test]
fn check_and_run_both_refuse_a_provider_without_a_model() {
    let stage = Stage::new();
    stage.configure(&format!("providers.mine.base_url = '{}'", stage.model.url));
    team(
        &stage,
        "[members.other]\nmodel = 'mine:'",
        "qa",
        &[("a", "")],
    );
    check_both_refuse(&stage, "mine");
}

#[test]
fn check_and_run_both_refuse_a_secret_in_a_command() {
    let stage = Stage::new();
    team(
        &stage,
        &format!("check = 'echo {KEY}'"),
        "coding",
        &[("a", "")],
    );
    check_both_refuse(&stage, "secret");
}

#[test]
fn a_team_file_can_be_checked_where_no_model_is_set_up() {
    let mut stage = Stage::new();
    stage
        .env
        .retain(|(name, _)| !name.starts_with("TROUPE_") || name == "TROUPE_HOME");
    team(&stage, "", "qa", &[("a", "")]);
    let checked = stage.troupe(&["team", "check", "../team.toml"]);
    has(checked.out, "The team is valid");
    has(checked.err, "It cannot run with these settings");
}
