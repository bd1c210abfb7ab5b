//! A remote team is still one team.

use super::*;

#[test]
fn tasks_and_checks_run_on_a_worker_and_land_here() {
    let site = Site::new();
    let stage = &site.stage;
    let _worker = site.worker("一号");
    stage.put("笔记.txt", "uncommitted\n");
    each_does(stage, "cp 笔记.txt ID.out");
    team(
        stage,
        "",
        "coding",
        &[("a", ""), ("b", "after = ['a']\ncheck = 'cmp a.out b.out'")],
    );
    let report = stage.json(0, REMOTE);
    assert_eq!(stage.get("b.out").unwrap(), "uncommitted\n");
    assert_eq!(report["tasks"][1]["worker"], "一号");
    assert_eq!(stage.event_fields("team/check", "worker"), ["一号"]);
    has(stage.troupe(&["log", "last"]).out, "a: on worker 一号");
    for request in stage.model.requests() {
        has(&request.head, WORKER_KEY);
    }
}

#[test]
fn a_remote_request_is_rebuilt_byte_for_byte() {
    let site = Site::new();
    let stage = &site.stage;
    let _worker = site.worker("one");
    stage.put("AGENTS.md", "Indent with tabs.");
    each_does(stage, "echo ID >f");
    team(stage, "", "coding", &[("a", "")]);
    stage.troupe(REMOTE);
    let sent = stage.model.last().raw;
    has(&sent, "Indent with tabs.");
    assert_eq!(
        stage
            .troupe(&["replay", "last-t1", "--request", "2"])
            .out
            .trim_end(),
        sent
    );
    has(stage.troupe(&["explain", "last-t1"]).out, "Request 2");
}

#[test]
fn a_team_works_through_s3() {
    let mut site = Site::new();
    let _s3 = site.use_s3();
    let stage = &site.stage;
    let _workers = [site.worker("one"), site.worker("two")];
    stage.put("seed", "x\n");
    each_does(stage, "cp seed ID.out");
    team(
        stage,
        "check = 'test -f seed'",
        "coding",
        &[("a", ""), ("b", ""), ("c", "after = ['a', 'b']")],
    );
    assert_eq!(statuses(&stage.json(0, REMOTE)), ["succeeded"; 3]);
    assert_eq!(stage.get("c.out").unwrap(), "x\n");
    has(stage.troupe(&["prune"]).err, "Removed 1 finished team");
    has(stage.troupe(&["prune"]).err, "Removed 0 finished teams");
}

#[test]
fn the_coordinator_needs_no_model_for_remote_members() {
    let mut site = Site::new();
    let _worker = site.worker("one");
    site.stage
        .env
        .retain(|(name, _)| !name.starts_with("TROUPE_") || name == "TROUPE_HOME");
    each_does(&site.stage, "echo ID >f");
    team(&site.stage, "", "coding", &[("a", "")]);
    site.stage.troupe(REMOTE);
    assert_eq!(site.stage.get("f").unwrap(), "a\n");
}

#[test]
fn a_failed_check_goes_back_to_the_member_with_its_work() {
    let site = Site::new();
    let stage = &site.stage;
    let _worker = site.worker("one");
    stage
        .model
        .script([does("echo one >>f"), does("echo two >>f")].concat());
    team(
        stage,
        "",
        "coding",
        &[("a", "check = 'grep two f || { echo 缺少; false; }'")],
    );
    stage.troupe(REMOTE);
    assert_eq!(stage.get("f").unwrap(), "one\ntwo\n");
    has(stage.model.last().said_by("user"), "缺少");
}

#[test]
fn a_conflict_is_settled_on_the_worker() {
    let site = Site::new();
    let stage = &site.stage;
    let _worker = site.worker("one");
    stage.put("f", "old\n");
    let first = call([sh(format!("echo member >f; {} || true", stage.nap))]);
    stage
        .model
        .script([vec![first, say("ok")], does("cat f; echo both >f")].concat());
    team(stage, "", "coding", &[("a", "")]);
    let mut process = stage.start(REMOTE);
    stage.wait_for_nap();
    stage.put("f", "person\n");
    stage.wake();
    assert_eq!(process.code(), Some(0));
    has_all(
        &stage.model.last().results()[1],
        &["<<<<<<<", "member", "person"],
    );
    assert_eq!(stage.get("f").unwrap(), "both\n");
}

#[test]
fn mail_crosses_over_both_ways() {
    let site = Site::new();
    let stage = &site.stage;
    let _worker = site.worker("one");
    let letter = tool("send_message", json!({"to": "b", "text": "FROM_A"}));
    stage.model.route([
        ("DO_b", vec![say("ok")]),
        (
            "DO_a",
            vec![call([sh(&stage.nap)]), call([letter]), say("ok")],
        ),
    ]);
    team(stage, "", "coding", &[("a", ""), ("b", "after = ['a']")]);
    let mut process = stage.start(REMOTE);
    stage.wait_for_nap();
    stage.troupe(&["send", "last-t1", "FROM_PERSON"]);
    until(|| {
        stage
            .troupe(&["log", "last-t1", "--json"])
            .out
            .contains("FROM_PERSON")
    });
    stage.wake();
    assert_eq!(process.code(), Some(0));
    has(stage.model.requests()[1].prompts(), "FROM_PERSON");
    has(stage.model.last().prompts(), "FROM_A");
}

#[test]
fn an_approval_is_put_to_the_coordinators_person() {
    let site = Site::new();
    let stage = &site.stage;
    let _worker = site.worker("one");
    stage
        .model
        .script([call([escalated("echo granted >f", "network")]), say("ok")]);
    team(stage, "", "coding", &[("a", "")]);
    let mut terminal = Terminal::open(stage, REMOTE);
    terminal.sees("[y] once").types("y").sees("succeeded");
    until(|| stage.get("f").is_some());
    assert_eq!(
        stage.events_of("last-t1", "agent/approval")[0]["by"],
        "person"
    );
}

#[test]
fn a_cancel_stops_the_command_and_resume_goes_on() {
    let site = Site::new();
    let stage = &site.stage;
    let _worker = site.worker("one");
    cancel_in_the_nap(stage);
    until(|| stage.napping().is_empty());
    stage.troupe(&["resume", "last"]);
    assert_done_once(stage);
}

#[test]
fn one_budget_stops_every_worker() {
    let site = Site::new();
    let stage = &site.stage;
    let _workers = [site.worker("one"), site.worker("two")];
    stage
        .model
        .answer(|request| call([sh(format!("echo {}", request.results().len()))]));
    team(
        stage,
        "budget.tokens = 30_000",
        "coding",
        &[("a", ""), ("b", ""), ("c", "")],
    );
    has(stage.exits(3, REMOTE).err, "budget of 30000 tokens");
    let tokens = |task| -> Vec<u64> {
        let replies = stage.events_of(task, "assistant/message");
        replies
            .iter()
            .map(|reply| reply["usage"]["inputTokens"].as_u64().unwrap() + 10)
            .collect()
    };
    let each = ["last-t1", "last-t2", "last-t3"].map(tokens).concat();
    let most = 30_000 + 3 * each.iter().max().unwrap();
    assert_eq!(each.len(), stage.model.requests().len());
    assert!((30_000..most).contains(&each.iter().sum()), "{each:?}");
}

#[test]
fn doctor_tries_the_servers_and_names_the_workers() {
    let site = Site::new();
    has(
        site.stage.exits(1, &["doctor"]).out,
        "no worker has asked the queue `troupe`",
    );
    let _worker = site.worker("one");
    until(|| {
        let output = site.stage.command(&["doctor"]).output().unwrap();
        String::from_utf8_lossy(&output.stdout).contains("last few minutes: one (process")
    });
}

#[test]
fn candidates_run_on_workers_and_are_reviewed_here() {
    let site = Site::new();
    let stage = &site.stage;
    let _worker = site.worker("one");
    let reviews = in_turn([verdict(json!({"accept": true, "candidate": 1}))]);
    stage
        .model
        .answer(move |request| match request.results().len() {
            _ if request.is_for("review") => reviews(request),
            0 => call([sh("echo a >f")]),
            _ => say("ok"),
        });
    team(
        stage,
        "review = 'critic'\n[members.critic]",
        "coding",
        &[("a", "candidates = 2\ncheck = 'test -s f'")],
    );
    stage.troupe(REMOTE);
    assert_eq!(stage.get("f").unwrap(), "a\n");
    for request in stage.model.requests() {
        has(
            &request.head,
            if request.is_for("review") {
                KEY
            } else {
                WORKER_KEY
            },
        );
    }
}

#[test]
fn a_members_child_works_in_its_copy_and_is_logged_here() {
    let site = Site::new();
    let stage = &site.stage;
    let _worker = site.worker("one");
    let delegate = call([tool("delegate", json!({"prompt": "CHILD"}))]);
    stage.model.route([
        ("CHILD", does("echo child >f")),
        ("DO_a", vec![delegate, say("ok")]),
    ]);
    team(stage, "", "coding", &[("a", "")]);
    let report = stage.json(0, REMOTE);
    assert_eq!(stage.get("f").unwrap(), "child\n");
    has(
        stage.troupe(&["export", "last", "--json"]).out,
        "echo child",
    );
    assert_eq!(report["tasks"][0]["usage"]["outputTokens"], 40);
}
