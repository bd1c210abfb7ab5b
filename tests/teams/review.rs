//! A reviewer with a fresh context gates the landing.

use super::{RUN, does, on_each_kind_of_copy, plan_of, requests_for, statuses, team, verdict};
use crate::support::*;

const HEAD: &str = "review = 'critic'\n[members.critic]\ninstructions = 'BE-STRICT'";

fn accept() -> Reply {
    verdict(json!({"accept": true, "reason": "fine"}))
}

fn reject(reason: &str) -> Reply {
    verdict(json!({"accept": false, "reason": reason}))
}

fn reviewed_twice() -> (Stage, Value) {
    let stage = Stage::new();
    team(&stage, HEAD, "coding", &[("a", "")]);
    let first = vec![call([sh("echo messy >f")]), say("MY-EXCUSE")];
    stage.model.route([
        ("review", vec![reject("太乱"), accept()]),
        ("DO_a", [first, does("echo tidy >f")].concat()),
    ]);
    let report = stage.json(0, RUN);
    (stage, report)
}

#[test]
fn the_reasons_go_back_to_the_member_and_the_mended_work_lands() {
    let (stage, report) = reviewed_twice();
    has(
        requests_for(&stage, "turn").last().unwrap().said_by("user"),
        "太乱",
    );
    assert_eq!(stage.get("f").unwrap(), "tidy\n");
    assert_eq!(report["tasks"][0]["review"]["accept"], true);
}

#[test]
fn each_review_gets_the_task_and_the_diff_and_nothing_that_was_said() {
    let (stage, _) = reviewed_twice();
    let reviews = requests_for(&stage, "review");
    has_all(
        reviews[0].body.to_string(),
        &["BE-STRICT", "DO_a", "+messy"],
    );
    lacks(reviews[0].body.to_string(), "MY-EXCUSE");
    lacks(reviews[1].body.to_string(), "太乱");
}

#[test]
fn a_reviewer_sees_the_work_in_the_files_and_cannot_change_it() {
    on_each_kind_of_copy(|stage| {
        team(
            &stage,
            &format!("{HEAD}\nmode = 'coding'"),
            "coding",
            &[("a", "")],
        );
        let look = call([sh("cat f; echo spoilt >f; cat f")]);
        stage.model.route([
            ("review", vec![look, accept()]),
            ("DO_a", does("echo work >f")),
        ]);
        stage.troupe(RUN);
        assert_eq!(stage.model.last().results()[0].matches("work\n").count(), 2);
        assert_eq!(stage.get("f").unwrap(), "work\n");
    });
}

#[test]
fn work_that_is_never_accepted_does_not_land() {
    for replies in [vec![reject("no"); 3], vec![say("Hmm."), say("Hmm.")]] {
        let stage = Stage::new();
        team(&stage, HEAD, "coding", &[("a", "")]);
        stage
            .model
            .route([("review", replies), ("DO_a", does("echo >f"))]);
        let report = stage.json(1, RUN);
        assert_eq!(stage.get("f"), None);
        assert!(report["tasks"][0]["patch"].is_string());
    }
}

#[test]
fn a_reviewer_that_calls_no_tool_can_answer_in_words() {
    let stage = Stage::new();
    team(&stage, HEAD, "coding", &[("a", "")]);
    stage.model.route([
        ("review", vec![say("Looks fine."), say("ACCEPT")]),
        ("DO_a", does("echo >f")),
    ]);
    assert_eq!(statuses(&stage.json(0, RUN)), ["succeeded"]);
}

#[test]
fn a_review_that_meets_an_outage_goes_on_after_a_resume() {
    let stage = Stage::new();
    team(&stage, HEAD, "coding", &[("a", "")]);
    stage.model.route([
        ("review", vec![error(401, "no"), accept()]),
        ("DO_a", does("echo >f")),
    ]);
    stage.exits(3, RUN);
    assert_eq!(stage.get("f"), None);
    stage.troupe(&["resume", "last"]);
    assert_eq!(requests_for(&stage, "turn").len(), 2);
}

#[test]
fn a_task_in_a_file_can_be_excused_from_the_teams_review() {
    let stage = Stage::new();
    team(&stage, HEAD, "coding", &[("a", "review = ''")]);
    stage.model.script(does("echo >f"));
    stage.troupe(RUN);
    assert!(requests_for(&stage, "review").is_empty());
}

#[test]
fn an_unknown_reviewer_is_refused() {
    for (head, own) in [("review = 'n'", ""), ("", "review = 'n'")] {
        let stage = Stage::new();
        team(&stage, head, "coding", &[("a", own)]);
        has(stage.exits(2, RUN).err, "unknown member `n`");
    }
}

#[test]
fn large_files_do_not_hide_a_small_change_from_the_reviewer() {
    let stage = Stage::new();
    team(&stage, HEAD, "coding", &[("a", "")]);
    stage.model.route([
        ("review", vec![accept()]),
        (
            "DO_a",
            does("seq 50000 >a.lock; echo SMALL >m.py; seq 2 50001 >z.snap"),
        ),
    ]);
    stage.troupe(&[RUN, &["-c", "model.context_window=1000000"]].concat());
    has(requests_for(&stage, "review")[0].said_by("user"), "+SMALL");
}

#[test]
fn a_leader_cannot_replace_the_persons_reviewer() {
    let stage = Stage::new();
    team(&stage, HEAD, "coding", &[]);
    let task = json!({"id": "a", "member": "m", "prompt": "DO_a", "review": "m"});
    stage.model.route([
        ("plan", vec![plan_of(json!([task]))]),
        ("review", vec![accept()]),
        ("report", vec![say("done")]),
        ("DO_a", does("echo >f")),
    ]);
    stage.troupe(RUN);
    has(
        requests_for(&stage, "review")[0].body.to_string(),
        "BE-STRICT",
    );
}
