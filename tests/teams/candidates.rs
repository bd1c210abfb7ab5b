//! Several sessions try one task, and one lands.

use super::{RUN, on_each_kind_of_copy, requests_for, statuses, verdict};
use crate::support::*;

/// A task with a candidate on each of the models `one`, `two` and `three`.
fn contest(stage: &Stage, head: &str, own: &str) {
    stage.put(
        "../team.toml",
        format!(
            "goal = 'g'\n{head}\n[members.critic]\n[members.m]\nmodel = ['one', 'two', 'three']\n\
             [[tasks]]\nid = 'a'\nmember = 'm'\nprompt = 'p'\ncandidates = 3\n{own}"
        ),
    );
}

fn model_of(request: &Request) -> &str {
    request.body["model"].as_str().unwrap()
}

/// Writes its model's name in `f`, and answers.
fn signs(request: &Request) -> Reply {
    if request.results().is_empty() {
        return call([sh(format!("echo {} >f", model_of(request)))]);
    }
    say("ok")
}

#[test]
fn the_one_that_passes_lands_and_the_others_fail_nobody() {
    on_each_kind_of_copy(|stage| {
        contest(&stage, "attempts = 1", "check = 'grep two f'");
        stage.model.answer(signs);
        assert_eq!(statuses(&stage.json(0, RUN)), ["succeeded"]);
        assert_eq!(stage.get("f").unwrap(), "two\n");
    });
}

#[test]
fn the_teams_check_decides_also_when_it_failed_before() {
    let stage = Stage::new();
    contest(&stage, "attempts = 1\ncheck = 'grep -s three f'", "");
    stage.model.answer(signs);
    stage.troupe(RUN);
    assert_eq!(stage.get("f").unwrap(), "three\n");
}

#[test]
fn losers_are_stopped_and_their_work_can_be_read() {
    on_each_kind_of_copy(|stage| {
        contest(&stage, "", "");
        let written = std::sync::Arc::new(std::sync::atomic::AtomicUsize::new(0));
        stage.model.answer(move |request| {
            if request.results().is_empty() {
                return signs(request);
            }
            written.fetch_add(1, std::sync::atomic::Ordering::SeqCst);
            let written = written.clone();
            match model_of(request) {
                "one" => {
                    say("ok").when(move || written.load(std::sync::atomic::Ordering::SeqCst) == 3)
                }
                _ => call([sh("sleep 500")]),
            }
        });
        let report = stage.json(0, RUN);
        assert_eq!(report["tasks"][0]["candidates"][2]["status"], "cancelled");
        has(
            stage.troupe(&["diff", "last", "--task", "a#3"]).out,
            "+three",
        );
    });
}

#[test]
fn the_winner_is_not_checked_again() {
    let stage = Stage::new();
    contest(&stage, "max_parallel = 1", "check = 'true'");
    stage.model.answer(signs);
    stage.troupe(RUN);
    assert_eq!(stage.events("team/check").len(), 1);
}

#[test]
fn a_reviewer_chooses_among_those_that_pass() {
    let stage = Stage::new();
    contest(
        &stage,
        "attempts = 1\nreview = 'critic'",
        "check = 'grep ^t f'",
    );
    stage.model.answer(|request| {
        if request.is_for("review") {
            return verdict(json!({"accept": true, "reason": "", "candidate": 2}));
        }
        signs(request)
    });
    stage.troupe(RUN);
    assert_eq!(stage.get("f").unwrap(), "three\n");
    let asked = requests_for(&stage, "review")[0].said_by("user");
    has_all(&asked, &["+two", "+three"]);
    lacks(asked, "+one");
}

#[test]
fn a_task_whose_candidates_all_fail_gives_each_reason() {
    let stage = Stage::new();
    contest(&stage, "attempts = 1", "check = 'cat f; false'");
    stage.model.answer(signs);
    has_all(stage.exits(1, RUN).out, &["a#1", "one", "a#3", "three"]);
    assert_eq!(stage.get("f"), None);
}

#[test]
fn one_models_outage_holds_up_no_other_candidate() {
    let stage = Stage::new();
    contest(&stage, "max_parallel = 1", "");
    stage.model.answer(|request| match model_of(request) {
        "one" => error(401, "no"),
        _ => signs(request),
    });
    stage.troupe(RUN);
    assert_eq!(stage.get("f").unwrap(), "two\n");
}

#[test]
fn a_task_costs_what_all_its_candidates_and_reviews_cost() {
    let stage = Stage::new();
    contest(&stage, "review = 'critic'", "");
    stage.model.answer(|request| {
        if request.is_for("review") {
            return verdict(json!({"accept": true, "candidate": 3}));
        }
        signs(request)
    });
    let report = stage.json(0, RUN);
    let log = stage.troupe(&["export", "last", "--json"]).out;
    let records = log
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap());
    let replies = records.filter(|record| record["type"] == "assistant/message");
    let spent: u64 = replies
        .filter_map(|record| record["data"]["usage"]["inputTokens"].as_u64())
        .sum();
    assert!(spent > 0);
    assert_eq!(report["usage"]["inputTokens"], spent);
    assert_eq!(report["tasks"][0]["usage"]["inputTokens"], spent);
}

#[test]
fn one_that_changes_nothing_does_not_beat_one_that_works() {
    let stage = Stage::new();
    contest(&stage, "check = 'true'", "");
    stage.model.answer(|request| match model_of(request) {
        "two" if request.results().is_empty() => call([sh("sleep 1; echo two >f")]),
        _ => say("ok"),
    });
    stage.troupe(RUN);
    assert_eq!(stage.get("f").unwrap(), "two\n");
}

#[test]
fn a_reviewer_may_give_a_verdict_on_each() {
    let stage = Stage::new();
    contest(&stage, "review = 'critic'", "");
    stage.model.answer(|request| {
        if !request.is_for("review") {
            return signs(request);
        }
        call([1, 2, 3].map(|number| {
            tool(
                "verdict",
                json!({"accept": number == 1, "candidate": number, "reason": "r"}),
            )
        }))
    });
    stage.troupe(RUN);
    assert_eq!(stage.get("f").unwrap(), "one\n");
}
