//! Teams that are stopped by a budget, a limit, a cancel or a crash.

use super::{RUN, does, statuses, team};
use crate::support::*;

/// Runs three tasks in a row with no budget to speak of, and gives the report. Each task appends to `f`. The check of
/// `b` hangs until `../go` exists, and the provider fails `c` once.
fn stop_at_the_budget(stage: &Stage) -> Value {
    let slow = format!("after = ['a']\ncheck = 'test -f ../go || {}'", stage.nap);
    let tasks = [("a", ""), ("b", slow.as_str()), ("c", "after = ['b']")];
    team(
        stage,
        "max_parallel = 1\nbudget.tokens = 100_000",
        "coding",
        &tasks,
    );
    let fails_once = vec![call([sh("echo c >>f")]), error(401, "bad key"), say("ok")];
    stage.model.route([
        ("DO_a", does("echo a >>f")),
        ("DO_b", does("echo b >>f")),
        ("DO_c", fails_once),
    ]);
    stage.json(3, &[RUN, &["-c", "budget.tokens=10"]].concat())
}

/// Resumes that team with a larger budget, and kills it in the check of `b`.
fn kill_in_a_check(stage: &Stage) {
    stop_at_the_budget(stage);
    let process = stage.start(&["resume", "last", "-c", "budget.tokens=99999"]);
    stage.wait_for_nap();
    drop(process);
}

/// Resumes it again as far as the provider's failure, and gives the report.
fn stop_at_the_failure(stage: &Stage) -> Value {
    kill_in_a_check(stage);
    stage.put("../go", "");
    stage.json(3, &["resume", "last"])
}

#[test]
fn a_spent_budget_leaves_tasks_pending() {
    let report = stop_at_the_budget(&Stage::new());
    assert_eq!(statuses(&report), ["pending"; 3]);
}

#[test]
fn a_kill_lands_no_unchecked_work() {
    let stage = Stage::new();
    kill_in_a_check(&stage);
    assert_eq!(stage.get("f").unwrap(), "a\n");
}

#[test]
fn a_killed_team_is_resumed() {
    let report = stop_at_the_failure(&Stage::new());
    assert_eq!(statuses(&report), ["succeeded", "succeeded", "pending"]);
}

#[test]
fn no_resume_repeats_any_work() {
    let stage = Stage::new();
    stop_at_the_failure(&stage);
    let report = stage.json(0, &["resume", "last"]);
    assert_eq!(statuses(&report), ["succeeded"; 3]);
    assert_eq!(stage.get("f").unwrap(), "a\nb\nc\n");
    assert_eq!(stage.model.requests().len(), 7);
}

/// With this setting, the team must stop before its second task. Each reply ends in the events of `usage`.
#[track_caller]
fn check_budget(setting: &str, usage: &[Value]) {
    let stage = Stage::new();
    let tasks = [("a", ""), ("b", "after = ['a']")];
    team(&stage, "[budget]\ntokens = 1_000_000", "qa", &tasks);
    let mut stream = vec![delta(json!({"content": "ok"})), finish("stop")];
    stream.extend_from_slice(usage);
    let reply = events(stream);
    stage.model.answer(move |_| reply.clone());
    let report = stage.json(3, &[RUN, &["-c", setting]].concat());
    assert_eq!(statuses(&report)[1], "pending");
}

#[test]
fn a_token_budget_holds_whatever_the_provider_reports() {
    check_budget("budget={tokens=10}", &[]);
    check_budget(
        "Budget.Tokens=10",
        &[json!({"usage": {"prompt_tokens": 0}})],
    );
}

#[test]
fn a_time_budget_stops_a_team() {
    check_budget("budget.minutes=1e-9", &[]);
}

/// Cancels a team once task `a` has failed at its limit of one step, while a child of task `b` is in a long command.
fn cancelled_team() -> Stage {
    let stage = Stage::new();
    // The mode is written between quotes, which lets it bring the member's other keys.
    let member = "coding'\nmax_steps = 1\ninstructions = '";
    team(&stage, "", member, &[("a", ""), ("b", "")]);
    let delegate = tool("delegate", json!({"prompt": "CHILD"}));
    stage.model.route([
        ("DO_a", vec![call([sh("true")])]),
        ("DO_b", vec![call([delegate])]),
        ("CHILD", does(&stage.nap)),
    ]);
    let mut process = stage.start(RUN);
    stage.wait_for_nap();
    until(|| !stage.events("task/failed").is_empty());
    stage.troupe(&["cancel", "last"]);
    assert_eq!(process.code(), Some(130));
    stage
}

#[test]
fn a_members_step_limit_fails_its_task() {
    let failures = cancelled_team().events("task/failed");
    has(failures[0]["result"].as_str().unwrap(), "limit of 1 step");
}

#[test]
fn a_cancel_reaches_every_descendant() {
    assert!(cancelled_team().napping().is_empty());
}
