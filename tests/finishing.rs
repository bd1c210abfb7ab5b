//! Turns that go on until the job is done.

use crate::support::*;

/// Runs a command that differs at each step, and answers after `steps` of them.
fn works(s: &Stage, command: &'static str, steps: usize) {
    s.model
        .answer(move |request| match request.results().len() {
            n if n < steps => call([sh(command.replace('N', &n.to_string()))]),
            _ => say("done"),
        });
}

#[test]
fn silent_commands_that_change_files_renew_the_steps() {
    let s = Stage::new();
    s.configure("modes.coding = { max_steps = 2, renewals = 9 }");
    works(&s, "echo N >>f", 7);
    s.troupe(&["run", "go"]);
    assert_eq!(s.events("turn/renewal").len(), 3);
}

#[test]
fn steps_that_get_nowhere_are_not_renewed() {
    let s = Stage::new();
    works(&s, "true N", 99);
    has(
        s.exits(3, &["run", "go"]).err,
        "changed no file and found nothing new",
    );
    assert_eq!(s.model.requests().len(), 33);
}

#[test]
fn a_limit_that_the_person_set_is_final() {
    for limit in ["--max-steps=2", "-cmodes.coding.max_steps=2"] {
        let s = Stage::new();
        works(&s, "echo N", 99);
        s.exits(3, &["run", limit, "go"]);
        assert_eq!(s.model.requests().len(), 3);
    }
}

#[test]
fn the_budget_bounds_a_turn() {
    let s = Stage::new();
    works(&s, "echo N", 99);
    has(
        s.exits(3, &["run", "-cbudget.tokens=5000", "go"]).err,
        "budget of 5000 tokens",
    );
}

#[test]
fn a_resumed_turn_is_told_to_go_on_and_has_one_undo() {
    let s = Stage::new();
    works(&s, "echo N >>f", 4);
    s.exits(3, &["run", "--max-steps=2", "go"]);
    s.troupe(&["resume", "last"]);
    has(s.model.last().said_by("user"), "resumed this turn");
    s.troupe(&["undo", "last"]);
    assert_eq!(s.get("f"), None);
}

#[test]
fn an_answer_stands_only_once_the_command_passes() {
    let s = Stage::new();
    s.model
        .script([say("it passes"), call([sh(">f")]), say("now it does")]);
    assert_eq!(
        s.troupe(&["run", "--until", "cat f", "go"]).out,
        "now it does\n"
    );
    let passed: Vec<Value> = s
        .events("turn/check")
        .iter()
        .map(|check| check["passed"].clone())
        .collect();
    assert_eq!(passed, [false, false, true]);
    has(s.model.requests()[0].said_by("user"), "No such file");
}

#[test]
fn the_command_outlasts_a_resume_and_not_the_next_prompt() {
    let s = Stage::new();
    has(
        s.exits(1, &["run", "--until", "false", "--attempts", "2", "go"])
            .err,
        "after 3 answers",
    );
    s.exits(1, &["resume", "last"]);
    s.troupe(&["run", "--session", "last", "never mind"]);
}

#[test]
fn the_command_runs_in_the_sandbox() {
    let s = Stage::new();
    s.exits(1, &["run", "--until", ">~/f", "--attempts", "0", "go"]);
    assert!(!s.user.join("f").exists());
}

#[test]
fn an_answer_that_is_interrupted_in_its_check_is_not_done() {
    let s = Stage::new();
    let second_time = format!("test -f ran && {}; >ran; false", s.nap);
    let mut process = s.start(&["run", "--until", &second_time, "go"]);
    s.wait_for_nap();
    process.signal(libc::SIGINT);
    assert_eq!(process.code(), Some(130));
    until(|| s.napping().is_empty());
}

#[test]
fn the_opening_request_survives_compaction_after_a_yes() {
    let s = Stage::new();
    s.configure("model.context_window = 8000");
    s.troupe(&["run", "把日志改成 JSON，不要动 legacy/"]);
    let steps = (1..14).map(|n| call([write(format!("f{n}"), &"many words here ".repeat(200))]));
    s.model.script(steps.chain([say("done")]));
    s.troupe(&["run", "--session", "last", "好"]);
    assert!(!s.events("context/summary").is_empty());
    has(s.model.last().said_by("user"), "不要动 legacy/");
}
