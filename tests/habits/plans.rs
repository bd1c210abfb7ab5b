//! `--plan` and `/plan`.

use crate::support::*;

/// The model tries to write as it plans, and again once it may.
fn planning() -> Stage {
    let stage = Stage::new();
    stage.model.script([
        call([write("early", "x"), sh("touch early")]),
        say("THE-PLAN"),
        call([write("late", "x")]),
        say("carried out"),
    ]);
    stage
}

#[test]
fn with_nobody_to_ask_a_plan_is_printed_and_nothing_changes() {
    let stage = planning();
    assert_eq!(stage.exits(3, &["run", "--plan", "go"]).out, "THE-PLAN\n");
    assert_eq!([stage.get("early"), stage.get("late")], [None, None]);
}

#[test]
fn resume_accepts_a_plan_that_waits() {
    let stage = planning();
    stage.exits(3, &["run", "--plan", "go"]);
    stage.troupe(&["resume", "last"]);
    assert!(stage.get("late").is_some());
}

#[test]
fn an_accepted_plan_is_carried_out() {
    let stage = planning();
    let mut terminal = Terminal::open(&stage, &["run", "--plan", "go"]);
    terminal
        .sees("THE-PLAN")
        .sees("[y]")
        .types("y")
        .sees("carried out");
    assert!(stage.get("late").is_some());
}

#[test]
fn a_rejected_plan_changes_nothing() {
    let stage = planning();
    let mut terminal = Terminal::open(&stage, &["run", "--plan", "go"]);
    terminal.sees("[y]").types("n");
    assert_eq!(terminal.process.code(), Some(1));
    assert_eq!(stage.get("late"), None);
}

#[test]
fn the_terminal_ui_plans_first() {
    let stage = planning();
    let mut terminal = Terminal::open(&stage, &[]);
    terminal
        .sees("❯")
        .types("/plan go\r")
        .sees("THE-PLAN")
        .sees("[y]");
    assert_eq!([stage.get("early"), stage.get("late")], [None, None]);
    assert_eq!(terminal.text().matches("THE-PLAN").count(), 1);
    terminal.types("y");
    until(|| stage.get("late").is_some());
}

#[test]
fn resume_does_not_accept_a_rejected_plan() {
    let stage = planning();
    let mut terminal = Terminal::open(&stage, &["run", "--plan", "go"]);
    terminal.sees("[y]").types("n");
    terminal.process.code();
    stage.exits(1, &["resume", "last"]);
    assert_eq!(stage.get("late"), None);
}

#[test]
fn resume_shows_a_plan_that_was_never_answered() {
    let stage = planning();
    let mut terminal = Terminal::open(&stage, &["run", "--plan", "go"]);
    terminal.sees("[y]").types("\x03");
    terminal.process.code();
    assert_eq!(stage.exits(3, &["resume", "last"]).out, "THE-PLAN\n");
    assert_eq!(stage.get("late"), None);
}

#[test]
fn until_holds_for_the_work_and_not_for_the_plan() {
    let stage = planning();
    stage.exits(3, &["run", "--plan", "--until", "test -e late", "go"]);
    let resumed = stage.troupe(&["resume", "last", "--json"]);
    assert!(resumed.out.contains("turn/check"));
}

#[test]
fn what_a_planning_turn_may_not_do_is_no_denial() {
    let planned = planning().exits(3, &["run", "--plan", "go"]);
    assert!(!planned.err.contains("This was denied"), "{}", planned.err);
}
