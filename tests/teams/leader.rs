//! Plans, their review, mail and the report.

use super::{RUN, does, plan_of, requests_for, statuses, task_of, team};
use crate::support::*;

/// The leader's plan. A task is its id and the ids that it follows.
fn plan(tasks: &[(&str, &[&str])]) -> Reply {
    let tasks: Vec<Value> = tasks
        .iter()
        .map(|(id, after)| json!({"id": id, "member": "m", "prompt": format!("DO_{id}"), "after": after}))
        .collect();
    call([tool("plan", json!({"tasks": tasks}))])
}

/// Runs a team as far as its plan, whose first draft is a cycle. Once resumed, task `a` fails, is planned again, and
/// mails the leader and task `b`.
fn plan_only(stage: &Stage) -> Ran {
    team(stage, "[leader]", "research", &[]);
    let mail = |to: &str| {
        tool(
            "send_message",
            json!({"to": to, "text": format!("for-{to}")}),
        )
    };
    let plans = vec![
        plan(&[("a", &["a"])]),
        plan(&[("a", &[]), ("b", &["a"])]),
        plan(&[("a", &[])]),
    ];
    let task_a = vec![
        error(400, "no"),
        call([mail("leader"), mail("b")]),
        say("from-a"),
    ];
    stage.model.route([
        ("plan", plans),
        ("report", vec![say("the report")]),
        ("DO_a", task_a),
        ("DO_b", vec![say("from-b")]),
    ]);
    stage.troupe(&[RUN, &["--plan-only"]].concat())
}

/// Runs that team to its end, and gives the report.
fn plan_and_resume(stage: &Stage) -> Value {
    plan_only(stage);
    stage.json(0, &["resume", "last"])
}

#[test]
fn plan_only_prints_the_plan() {
    has(plan_only(&Stage::new()).out, "## b (m, after a)");
}

#[test]
fn plan_only_starts_no_task() {
    let stage = Stage::new();
    plan_only(&stage);
    assert_eq!(stage.events("task/waiting-human").len(), 2);
    assert_eq!(stage.model.requests().len(), 2);
}

#[test]
fn a_plan_with_a_cycle_goes_back_to_the_leader() {
    let stage = Stage::new();
    plan_only(&stage);
    has(&stage.model.last().results()[0], "cycle");
}

#[test]
fn the_leader_plans_again_after_a_failure() {
    let report = plan_and_resume(&Stage::new());
    assert_eq!(statuses(&report), ["succeeded"; 2]);
}

#[test]
fn the_leader_writes_the_report() {
    assert_eq!(plan_and_resume(&Stage::new())["report"], "the report");
}

#[test]
fn mail_reaches_the_leader() {
    let stage = Stage::new();
    plan_and_resume(&stage);
    has(stage.model.last().said_by("user"), "for-leader");
}

#[test]
fn mail_reaches_a_task_that_starts_later() {
    let stage = Stage::new();
    plan_and_resume(&stage);
    let requests = stage.model.requests();
    let mail = "DO_b\nMessage from task `a`: for-b";
    assert!(
        requests
            .iter()
            .any(|request| request.said_by("user").contains(mail))
    );
}

#[test]
fn a_plan_can_be_changed_at_the_terminal_before_it_runs() {
    let stage = Stage::new();
    team(&stage, "", "qa", &[]);
    stage.model.route([
        ("plan", vec![plan(&[("a", &[])]), plan(&[("b", &[])])]),
        ("report", vec![say("the report")]),
        ("DO_b", vec![say("ok")]),
    ]);
    let mut terminal = Terminal::open(&stage, &[RUN, &["--review-plan"]].concat());
    terminal.sees("reject it").types("c");
    terminal.sees("What should change?").types("use b\n");
    terminal.sees("DO_b\n\n[y]").types("y");
    terminal.sees("the report");
    assert_eq!(terminal.process.code(), Some(0));
    has(stage.model.requests()[1].said_by("user"), "use b");
}

#[test]
fn a_plan_that_was_never_shown_still_waits_after_a_resume() {
    let stage = Stage::new();
    team(&stage, "", "qa", &[("a", "")]);
    let mut terminal = Terminal::open(&stage, &[RUN, &["--review-plan"]].concat());
    terminal.sees("[y] run it").process.signal(libc::SIGKILL);
    terminal.process.code();
    has(stage.exits(3, &["resume", "last"]).out, "## a (m)");
    assert!(stage.model.requests().is_empty());
    let report = stage.json(0, &["resume", "last"]);
    assert_eq!(statuses(&report), ["succeeded"]);
}

#[test]
fn a_leader_cannot_plan_its_way_around_the_teams_check() {
    for own_check in ["", "true"] {
        let stage = Stage::new();
        let head = "check = 'false'\nattempts = 1\nreplans = 0";
        team(&stage, head, "coding", &[]);
        let task = json!({"id": "a", "member": "m", "prompt": "DO_a", "check": own_check});
        stage.model.route([
            ("plan", vec![call([tool("plan", json!({"tasks": [task]}))])]),
            ("report", vec![say("no")]),
            ("DO_a", does(">unchecked")),
        ]);
        assert_eq!(statuses(&stage.json(1, RUN)), ["failed"]);
        assert_eq!(stage.get("unchecked"), None);
    }
}

#[test]
fn a_change_to_a_plan_is_the_persons_request_and_uses_no_replan() {
    let stage = Stage::new();
    team(&stage, "replans = 1", "research", &[]);
    let gives_up = call([tool("give_up", json!({"reason": "no"}))]);
    stage.model.route([
        (
            "plan",
            vec![
                plan(&[("a", &[])]),
                plan(&[("b", &[])]),
                plan(&[("c", &[])]),
            ],
        ),
        ("report", vec![say("the report")]),
        ("DO_b", vec![gives_up]),
        ("DO_c", vec![say("ok")]),
    ]);
    stage.troupe(&[RUN, &["--plan-only"]].concat());
    has(
        stage.exits(3, &["run", "--session", "last", "use b"]).out,
        "DO_b",
    );
    stage.exits(3, &["resume", "last"]);
    let report = stage.json(0, &["resume", "last"]);
    assert_eq!(statuses(&report), ["failed", "succeeded"]);
    let asked = requests_for(&stage, "plan")[1].said_by("user");
    has(&asked, "asks for a change: use b");
    lacks(asked, "succeeded");
}

#[test]
fn tasks_that_touch_one_file_are_put_in_order() {
    let stage = Stage::new();
    team(&stage, "", "coding", &[]);
    let task = |id, touches, after| json!({"id": id, "member": "m", "prompt": "p", "touches": [touches], "after": after});
    let tasks = json!([
        task("a", "f", vec!["c"]),
        task("b", "g", vec![]),
        task("c", "./f", vec![]),
        task("d", "f", vec![])
    ]);
    stage.model.script([plan_of(tasks)]);
    let shown = stage.troupe(&[RUN, &["--plan-only"]].concat()).out;
    has_all(
        shown,
        &["a (m, after c)", "b (m)", "c (m)", "d (m, after a)"],
    );
}

#[test]
fn a_leader_sets_candidates_only_within_the_budget() {
    let stage = Stage::new();
    team(&stage, "[budget]\ntokens = 100_000", "coding", &[]);
    let plan = |candidates| {
        plan_of(
            json!([{"id": "a", "member": "m", "prompt": "p", "candidates": candidates, "review": "m"}]),
        )
    };
    stage.model.script([plan(8), plan(2)]);
    has(
        stage.troupe(&[RUN, &["--plan-only"]].concat()).out,
        "2 candidates, reviewed by m",
    );
    has(&stage.model.last().results()[0], "Use fewer candidates");
}

#[test]
fn tasks_that_only_mail_each_other_are_stopped() {
    let stage = Stage::new();
    team(&stage, "", "research", &[("a", ""), ("b", "")]);
    stage.model.answer(|request| {
        let to = if task_of(request) == "a" { "b" } else { "a" };
        call([tool(
            "send_message",
            json!({"to": to, "text": format!("thanks {}", request.results().len())}),
        )])
    });
    assert_eq!(statuses(&stage.json(1, RUN)), ["failed"; 2]);
    assert!(stage.model.requests().len() <= 44);
}

#[test]
fn a_plan_stands_when_the_leader_answers_a_change_with_a_question() {
    let stage = Stage::new();
    team(&stage, "", "research", &[]);
    stage.model.script([plan(&[("a", &[])]), say("Which one?")]);
    stage.troupe(&[RUN, &["--plan-only"]].concat());
    let ran = stage.exits(3, &["run", "--session", "last", "use the other"]);
    has(ran.err, "Which one?");
    has(ran.out, "DO_a");
}

#[test]
fn notes_to_many_tasks_that_have_ended_fail_nobody() {
    let stage = Stage::new();
    let ended = ["a", "b", "c", "d", "e", "f", "g"];
    let after = format!("after = {ended:?}");
    let mut tasks = ended.map(|id| (id, "")).to_vec();
    tasks.push(("last", &after));
    team(&stage, "", "research", &tasks);
    stage.model.answer(move |request| {
        if task_of(request) != "last" || !request.results().is_empty() {
            return say("ok");
        }
        call(ended.map(|to| tool("send_message", json!({"to": to, "text": "thanks"}))))
    });
    assert_eq!(statuses(&stage.json(0, RUN)), ["succeeded"; 8]);
}
