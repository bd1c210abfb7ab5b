//! Agents that another agent delegates to.

use super::does;
use crate::support::*;

/// A read-only session forks a child in execution mode, which tries to write. Gives the child's first request.
fn fork_a_wider_child(stage: &Stage) -> Request {
    stage.troupe(&[
        "run",
        "--mode",
        "coding",
        "--sandbox",
        "read-only",
        "earlier words",
    ]);
    let delegate = tool(
        "delegate",
        json!({"prompt": "CHILD", "mode": "execution", "fork": true}),
    );
    stage.model.route([
        ("CHILD", does(">f")),
        ("PARENT", vec![call([delegate]), say("done")]),
    ]);
    stage.troupe(&["run", "--session", "last", "PARENT"]);
    stage.model.requests().remove(2)
}

#[test]
fn a_child_has_no_more_rights_than_its_parent() {
    let stage = Stage::new();
    let request = fork_a_wider_child(&stage);
    assert_eq!(stage.get("f"), None);
    assert!(!request.tools().contains(&"view_image"));
}

#[test]
fn a_forked_child_has_its_parent_s_history() {
    let request = fork_a_wider_child(&Stage::new());
    assert!(request.said_by("user").starts_with("earlier words"));
}

#[test]
fn endless_delegation_ends_at_the_cap_even_with_a_pool_of_one() {
    let stage = Stage::new();
    stage.model.answer(|request| {
        if request.results().is_empty() {
            call(vec![tool("delegate", json!({"prompt": "more"})); 4])
        } else {
            say("ok")
        }
    });
    stage.troupe(&[
        "run",
        "-c",
        "pool.requests=1",
        "-c",
        "pool.commands=1",
        "go",
    ]);
    assert_eq!(stage.model.requests().len(), 2 * 33);
}

#[test]
fn a_forked_child_does_not_take_up_what_its_parent_left() {
    let stage = Stage::new();
    stage.model.script([error(400, "no")]);
    stage.exits(1, &["run", "OLD TASK"]);
    let delegate = tool("delegate", json!({"prompt": "CHILD", "fork": true}));
    stage
        .model
        .script([call([delegate]), say("child"), say("parent")]);
    let ran = stage.troupe(&["run", "--session", "last", "forget that"]);
    assert_eq!(ran.out, "parent\n");
    assert_eq!(stage.model.requests()[2].said_by("user"), "OLD TASK\nCHILD");
}

#[test]
fn a_child_that_was_interrupted_before_it_started_never_starts() {
    let stage = Stage::new();
    let delegate = tool("delegate", json!({"prompt": "CHILD"}));
    stage
        .model
        .script([call([sh(&stage.nap), delegate]), say("done")]);
    let mut process = stage.start(&["run", "go"]);
    stage.wait_for_nap();
    process.signal(libc::SIGINT);
    assert_eq!(process.code(), Some(130));
    stage.troupe(&["resume", "last"]);
    has(&stage.model.last().results()[1], "Not run");
    assert_eq!(stage.model.requests().len(), 2);
}
