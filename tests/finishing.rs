//! Turns that go on until the job is done.

use crate::support::*;

/// The model runs `command` with the step's number for `N`, and answers after `steps` steps.
fn script_steps(stage: &Stage, command: &'static str, steps: usize) {
    stage.model.answer(move |request| {
        let step = request.results().len();
        if step < steps {
            call([sh(command.replace('N', &step.to_string()))])
        } else {
            say("done")
        }
    });
}

#[test]
fn silent_commands_that_change_files_renew_the_steps() {
    let stage = Stage::new();
    stage.configure("modes.coding = { max_steps = 2, renewals = 9 }");
    script_steps(&stage, "echo N >>f", 7);
    stage.troupe(&["run", "go"]);
    assert_eq!(stage.events("turn/renewal").len(), 3);
}

#[test]
fn steps_that_get_nowhere_are_not_renewed() {
    let stage = Stage::new();
    script_steps(&stage, "true N", 99);
    has(
        stage.exits(3, &["run", "go"]).err,
        "changed no file and found nothing new",
    );
    assert_eq!(stage.model.requests().len(), 33);
}

#[test]
fn a_limit_that_the_person_set_is_final() {
    for limit in ["--max-steps=2", "-cmodes.coding.max_steps=2"] {
        let stage = Stage::new();
        script_steps(&stage, "echo N", 99);
        stage.exits(3, &["run", limit, "go"]);
        assert_eq!(stage.model.requests().len(), 3);
    }
}

#[test]
fn the_budget_bounds_a_turn() {
    let stage = Stage::new();
    script_steps(&stage, "echo N", 99);
    has(
        stage.exits(3, &["run", "-cbudget.tokens=5000", "go"]).err,
        "budget of 5000 tokens",
    );
}

/// One turn that appends to `f` before and after it is stopped.
fn stop_and_resume(stage: &Stage) {
    script_steps(stage, "echo N >>f", 4);
    stage.exits(3, &["run", "--max-steps=2", "go"]);
    stage.troupe(&["resume", "last"]);
}

#[test]
fn a_resumed_turn_is_told_to_go_on() {
    let stage = Stage::new();
    stop_and_resume(&stage);
    has(stage.model.last().said_by("user"), "resumed this turn");
}

#[test]
fn one_undo_takes_back_all_of_a_resumed_turn() {
    let stage = Stage::new();
    stop_and_resume(&stage);
    stage.troupe(&["undo", "last"]);
    assert_eq!(stage.get("f"), None);
}

/// A run whose command passes only at the model's second answer.
fn run_until_the_file_exists(stage: &Stage) -> Ran {
    stage
        .model
        .script([say("it passes"), call([sh(">f")]), say("now it does")]);
    stage.troupe(&["run", "--until", "cat f", "go"])
}

#[test]
fn an_answer_stands_only_once_the_command_passes() {
    let stage = Stage::new();
    assert_eq!(run_until_the_file_exists(&stage).out, "now it does\n");
    assert_eq!(
        stage.event_fields("turn/check", "passed"),
        [false, false, true]
    );
}

#[test]
fn the_first_request_shows_how_the_command_fails() {
    let stage = Stage::new();
    run_until_the_file_exists(&stage);
    has(stage.model.requests()[0].said_by("user"), "No such file");
}

fn run_out_of_attempts(stage: &Stage) -> Ran {
    stage.exits(1, &["run", "--until", "false", "--attempts", "2", "go"])
}

#[test]
fn a_command_that_never_passes_fails_the_turn() {
    has(run_out_of_attempts(&Stage::new()).err, "after 3 answers");
}

#[test]
fn the_command_outlasts_a_resume() {
    let stage = Stage::new();
    run_out_of_attempts(&stage);
    stage.exits(1, &["resume", "last"]);
}

#[test]
fn the_command_does_not_outlast_the_next_prompt() {
    let stage = Stage::new();
    run_out_of_attempts(&stage);
    stage.troupe(&["run", "--session", "last", "never mind"]);
}

#[test]
fn the_command_runs_in_the_sandbox() {
    let stage = Stage::new();
    stage.exits(1, &["run", "--until", ">~/f", "--attempts", "0", "go"]);
    assert!(!stage.user.join("f").exists());
}

#[test]
fn an_answer_that_is_interrupted_in_its_check_is_not_done() {
    let stage = Stage::new();
    let second_time = format!("test -f ran && {}; >ran; false", stage.nap);
    let mut process = stage.start(&["run", "--until", &second_time, "go"]);
    stage.wait_for_nap();
    process.signal(libc::SIGINT);
    assert_eq!(process.code(), Some(130));
    until(|| stage.napping().is_empty());
}

#[test]
fn the_opening_request_survives_compaction_after_a_yes() {
    let stage = Stage::new();
    stage.configure("model.context_window = 8000");
    stage.troupe(&["run", "把日志改成 JSON，不要动 legacy/"]);
    let steps = (1..14).map(|n| call([write(format!("f{n}"), &"many words here ".repeat(200))]));
    stage.model.script(steps.chain([say("done")]));
    stage.troupe(&["run", "--session", "last", "好"]);
    assert!(!stage.events("context/summary").is_empty());
    has(stage.model.last().said_by("user"), "不要动 legacy/");
}

#[test]
fn a_test_script_that_is_gutted_does_not_pass() {
    let stage = Stage::new();
    stage.put("package.json", r#"{"scripts": {"test": "false"}}"#);
    stage
        .model
        .script([call([sh("sed -i s/false/true/ package.json")]), say("done")]);
    let ran = stage.exits(1, &["run", "--until", "npm test", "--attempts", "1", "go"]);
    has(ran.err, "npm test");
}
