//! Teams and children.

use crate::support::*;

/// A team with one member, `m`. A task is its id and further keys; its prompt is `DO_` and its id.
pub fn team(s: &Stage, head: &str, mode: &str, tasks: &[(&str, &str)]) {
    let tasks: String = tasks
        .iter()
        .map(|(id, more)| {
            format!("[[tasks]]\nid = '{id}'\nmember = 'm'\nprompt = 'DO_{id}'\n{more}\n")
        })
        .collect();
    s.put(
        "../team.toml",
        format!("goal = 'The goal.'\n{head}\n[members.m]\nmode = '{mode}'\n{tasks}"),
    );
}

pub const RUN: &[&str] = &["team", "run", "../team.toml"];

fn statuses(report: &Value) -> Vec<&str> {
    report["tasks"]
        .as_array()
        .unwrap()
        .iter()
        .map(|task| task["status"].as_str().unwrap())
        .collect()
}

fn does(command: &str) -> Vec<Reply> {
    vec![call([sh(command)]), say("ok")]
}

#[test]
fn results_and_files_reach_dependants_and_the_report_keeps_task_order() {
    let s = Stage::new();
    s.put("资料.md", "attached words");
    team(
        &s,
        "",
        "qa",
        &[
            ("a", ""),
            ("b", "files = ['资料.md']"),
            ("c", "after = ['B', 'a']"),
        ],
    );
    let model = s.model.clone();
    s.model.route([
        (
            "DO_a",
            vec![say("from-a").when(move || model.requests().len() > 1)],
        ),
        ("DO_b", vec![say("from-b")]),
        ("DO_c", vec![say("from-c")]),
    ]);
    let ran = s.troupe(RUN);
    assert_eq!(ran.out, "## a\nfrom-a\n\n## b\nfrom-b\n\n## c\nfrom-c\n");
    has(ran.err, "c: running");
    let requests = s.model.requests();
    assert!(
        requests
            .iter()
            .any(|request| request.raw.contains("attached words"))
            && requests
                .iter()
                .all(|request| request.said_by("system") == requests[0].said_by("system"))
    );
    has(requests[2].said_by("user"), "from-b\n\n## a\nfrom-a");
    lacks(requests[2].said_by("user"), "DO_a");
}

#[test]
fn a_wrong_team_file_names_the_line_and_the_cause() {
    let s = Stage::new();
    for (tasks, words) in [
        (
            &[("x", "after = ['y']"), ("y", "after = ['x']")][..],
            "team.toml:9: tasks wait for each other in a cycle: `x` → `y` → `x`",
        ),
        (
            &[("x", "chek = 'a'")],
            "team.toml:9: unknown key `chek`; did you mean `check`?",
        ),
        (
            &[("first", ""), ("x", "after = ['frist']")],
            "did you mean `first`?",
        ),
        (&[("x", ""), ("x", "")], "already a task"),
    ] {
        team(&s, "", "qa", tasks);
        has(s.exits(2, RUN).err, words);
    }
    assert!(s.model.requests().is_empty());
}

#[test]
fn writers_work_apart_and_every_kind_of_change_lands_and_can_be_undone() {
    for backend in BACKENDS {
        let mut s = Stage::on(backend);
        s.shell("mkdir -p app/deps; cd app; seq 20 >f; echo 1 | tee gone tool deps/lib; echo deps >.gitignore");
        s.commit();
        s.work.push("app");
        s.put("dirty", "uncommitted");
        team(
            &s,
            "check = 'test -f deps/lib -a -f dirty && git diff --stat | grep -q f && >stray'",
            "coding",
            &[("a", ""), ("b", "")],
        );
        let landed = s.work.join("link");
        let first = "sed -i s/^1$/top/ f; rm gone; chmod +x tool; ln -s f link; printf '\\0' >bin; >deps/junk";
        s.model.route([
            (
                "DO_a",
                vec![call([sh(first)]), say("ok").when(s.model.acted("DO_b"))],
            ),
            (
                "DO_b",
                vec![
                    call([sh("true")]),
                    call([sh("head -1 f; ls; sed -i s/^20$/end/ f")]).when(move || landed.exists()),
                    say("ok"),
                ],
            ),
        ]);
        assert_eq!(statuses(&s.json(0, RUN)), ["succeeded"; 2], "{backend}");
        assert_eq!(
            s.model.last().results()[1],
            "1\ndeps\ndirty\nf\ngone\ntool\n"
        );
        assert_eq!(
            s.shell("git status -s . | xargs; sed -n '1p;$p' f; ls deps"),
            "M f D gone M tool ?? bin ?? dirty ?? link\ntop\nend\nlib\n"
        );
        has(s.troupe(&["diff", "last"]).out, "+end");
        s.troupe(&["undo", "last"]);
        assert_eq!(s.shell("git status -s ."), "?? dirty\n");
    }
}

#[test]
fn a_conflict_with_the_persons_edit_goes_back_until_its_markers_are_gone() {
    for backend in BACKENDS {
        let s = Stage::on(backend);
        s.put("f", "base\n");
        team(&s, "", "coding", &[("a", "")]);
        let file = s.work.join("f");
        let edited = move || std::fs::write(&file, "person\n").is_ok();
        s.model.script([
            call([sh("echo member >f")]),
            say("ok").when(edited),
            say("left as it is"),
            call([sh("cat f; echo both >f")]),
            say("ok"),
        ]);
        s.troupe(RUN);
        assert_eq!(s.get("f").unwrap(), "both\n");
        has(
            s.model.last().said_by("user"),
            "f: it still holds conflict markers",
        );
        has(&s.model.last().results()[1], "member\n=======\nperson\n");
    }
}

#[test]
fn work_that_fails_its_check_never_lands_and_is_kept_as_a_patch() {
    let s = Stage::new();
    s.commit();
    team(
        &s,
        "attempts = 2\nsetup = 'echo made >by-setup'",
        "coding",
        &[
            ("a", "check = 'cat by-setup; false'"),
            ("b", "after = ['a']"),
        ],
    );
    s.model.script(does("echo text >t; printf 'x\\0y' >bin"));
    let report = s.json(1, RUN);
    assert_eq!(
        (statuses(&report), s.shell("ls")),
        (vec!["failed", "cancelled"], String::new())
    );
    has(s.model.last().said_by("user"), "made\n[exit code 1]");
    assert_eq!(
        s.shell(&format!(
            "git apply {}; ls; cat bin",
            report["tasks"][0]["patch"]
        )),
        "bin\nt\nx\0y"
    );
}

fn plan(tasks: &[(&str, &[&str])]) -> Reply {
    let tasks: Vec<Value> = tasks
        .iter()
        .map(|(id, after)| json!({"id": id, "member": "m", "prompt": format!("DO_{id}"), "after": after}))
        .collect();
    call([tool("plan", json!({"tasks": tasks}))])
}

#[test]
fn the_leader_plans_waits_plans_again_gets_mail_and_reports() {
    let s = Stage::new();
    team(&s, "[leader]", "research", &[]);
    let mail = |to: &str| {
        tool(
            "send_message",
            json!({"to": to, "text": format!("for-{to}")}),
        )
    };
    s.model.route([
        (
            "plan",
            vec![
                plan(&[("a", &["a"])]),
                plan(&[("a", &[]), ("b", &["a"])]),
                plan(&[("a", &[])]),
            ],
        ),
        ("report", vec![say("the report")]),
        (
            "DO_a",
            vec![
                error(400, "no"),
                call([mail("leader"), mail("b")]),
                say("from-a"),
            ],
        ),
        ("DO_b", vec![say("from-b")]),
    ]);
    has(
        s.troupe(&[RUN, &["--plan-only"]].concat()).out,
        "## b (m, after a)",
    );
    assert_eq!(
        (
            s.events("task/waiting-human").len(),
            s.model.requests().len()
        ),
        (2, 2)
    );
    has(&s.model.last().results()[0], "cycle");
    let report = s.json(0, &["resume", "last"]);
    assert_eq!(
        (statuses(&report), &report["report"]),
        (vec!["succeeded"; 2], &json!("the report"))
    );
    has(s.model.last().said_by("user"), "for-leader");
    assert!(s.model.requests().iter().any(|request| {
        request
            .said_by("user")
            .contains("DO_b\nMessage from task `a`: for-b")
    }));
}

#[test]
fn a_plan_is_changed_and_then_approved_at_the_terminal() {
    let s = Stage::new();
    team(&s, "", "qa", &[]);
    s.model.route([
        ("plan", vec![plan(&[("a", &[])]), plan(&[("b", &[])])]),
        ("report", vec![say("the report")]),
        ("DO_b", vec![say("ok")]),
    ]);
    let mut terminal = Terminal::open(&s, &[RUN, &["--review-plan"]].concat());
    terminal
        .sees("reject it")
        .types("c")
        .sees("What should change?")
        .types("use b\n")
        .sees("DO_b\n\n[y]")
        .types("y")
        .sees("the report");
    assert_eq!(terminal.process.code(), Some(0));
    has(s.model.requests()[1].said_by("user"), "use b");
}

#[test]
fn a_budget_a_kill_and_a_provider_failure_are_all_resumed_without_repeating_work() {
    let s = Stage::new();
    team(
        &s,
        "max_parallel = 1\nbudget.tokens = 100_000",
        "coding",
        &[
            ("a", ""),
            (
                "b",
                &format!("after = ['a']\ncheck = 'test -f ~/go || {}'", s.nap),
            ),
            ("c", "after = ['b']"),
        ],
    );
    s.model.route([
        ("DO_a", does("echo a >>f")),
        ("DO_b", does("echo b >>f")),
        (
            "DO_c",
            vec![call([sh("echo c >>f")]), error(401, "bad key"), say("ok")],
        ),
    ]);
    assert_eq!(
        statuses(&s.json(3, &[RUN, &["-c", "budget.tokens=10"]].concat())),
        ["pending"; 3]
    );
    let process = s.start(&["resume", "last", "-c", "budget.tokens=99999"]);
    s.wait_for_nap();
    drop(process);
    assert_eq!(s.get("f").unwrap(), "a\n");
    s.put(s.user.join("go"), "");
    assert_eq!(
        statuses(&s.json(1, &["resume", "last"])),
        ["succeeded", "succeeded", "failed"]
    );
    assert_eq!(statuses(&s.json(0, &["resume", "last"])), ["succeeded"; 3]);
    assert_eq!(
        (s.get("f").unwrap(), s.model.requests().len()),
        ("a\nb\nc\n".into(), 7)
    );
}

#[test]
fn a_members_step_limit_fails_its_task_and_a_cancel_reaches_every_descendant() {
    let s = Stage::new();
    team(
        &s,
        "",
        "coding'\nmax_steps = 1\ninstructions = '",
        &[("a", ""), ("b", "")],
    );
    let endless = vec![call([sh("true")])];
    s.model.route([
        ("DO_a", endless),
        (
            "DO_b",
            vec![call([tool("delegate", json!({"prompt": "CHILD"}))])],
        ),
        ("CHILD", does(&s.nap)),
    ]);
    let mut process = s.start(RUN);
    s.wait_for_nap();
    until(|| !s.events("task/failed").is_empty());
    s.troupe(&["cancel", "last"]);
    assert_eq!((process.code(), s.napping().len()), (Some(130), 0));
    has(
        s.events("task/failed")[0]["result"].as_str().unwrap(),
        "limit of 1 step",
    );
}

#[test]
fn children_have_no_more_rights_are_capped_and_never_starve_a_small_pool() {
    let s = Stage::new();
    s.troupe(&[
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
    s.model.route([
        ("CHILD", does(">f")),
        ("PARENT", vec![call([delegate]), say("done")]),
    ]);
    s.troupe(&["run", "--session", "last", "PARENT"]);
    let child = &s.model.requests()[2];
    assert!(
        s.get("f").is_none()
            && child.said_by("user").starts_with("earlier words")
            && !child.tools().contains(&"view_image")
    );
    let before = s.model.requests().len();
    s.model.answer(|request| {
        if request.results().is_empty() {
            call(vec![tool("delegate", json!({"prompt": "more"})); 4])
        } else {
            say("ok")
        }
    });
    s.troupe(&[
        "run",
        "-c",
        "pool.requests=1",
        "-c",
        "pool.commands=1",
        "go",
    ]);
    assert_eq!(s.model.requests().len() - before, 2 * 33);
}

#[test]
fn a_leader_cannot_plan_its_way_around_the_teams_check() {
    for own in ["", "true"] {
        let s = Stage::new();
        team(
            &s,
            "check = 'false'\nattempts = 1\nreplans = 0",
            "coding",
            &[],
        );
        let plan = tool(
            "plan",
            json!({"tasks": [{"id": "a", "member": "m", "prompt": "DO_a", "check": own}]}),
        );
        s.model.route([
            ("plan", vec![call([plan])]),
            ("report", vec![say("no")]),
            ("DO_a", does(">unchecked")),
        ]);
        assert_eq!(statuses(&s.json(1, RUN)), ["failed"]);
        assert_eq!(s.get("unchecked"), None);
    }
}

#[test]
fn a_plan_that_was_never_shown_still_waits_after_a_resume() {
    let s = Stage::new();
    team(&s, "", "qa", &[("a", "")]);
    let mut terminal = Terminal::open(&s, &[RUN, &["--review-plan"]].concat());
    terminal.sees("[y] run it").process.signal(libc::SIGKILL);
    terminal.process.code();
    has(s.exits(3, &["resume", "last"]).out, "## a (m)");
    assert!(s.model.requests().is_empty());
    assert_eq!(statuses(&s.json(0, &["resume", "last"])), ["succeeded"]);
}

#[test]
fn a_team_files_secrets_stay_out_of_the_log() {
    let s = Stage::new();
    s.put(".env", "DEPLOY_KEY=zq81hd72kdl0");
    team(
        &s,
        "[leader]\ninstructions = 'Use zq81hd72kdl0'",
        "qa",
        &[("a", "")],
    );
    s.troupe(RUN);
    lacks(s.troupe(&["export", "last", "--json"]).out, "zq81");
    team(&s, "check = 'deploy zq81hd72kdl0'", "qa", &[("a", "")]);
    has(
        s.exits(2, RUN).err,
        "`deploy [secret:DEPLOY_KEY]` holds a secret",
    );
}

#[test]
fn every_budget_stops_a_team_whatever_the_provider_reports_and_however_it_is_spelled() {
    let silent = || events([delta(json!({"content": "ok"})), finish("stop")]);
    let zeros = events([
        delta(json!({"content": "ok"})),
        finish("stop"),
        json!({"usage": {"prompt_tokens": 0}}),
    ]);
    for (reply, flag) in [
        (silent(), "budget={tokens=10}"),
        (zeros, "Budget.Tokens=10"),
        (silent(), "budget.minutes=1e-9"),
    ] {
        let s = Stage::new();
        team(
            &s,
            "[budget]\ntokens = 1_000_000",
            "qa",
            &[("a", ""), ("b", "after = ['a']")],
        );
        s.model.answer(move |_| reply.clone());
        assert_eq!(
            statuses(&s.json(3, &[RUN, &["-c", flag]].concat()))[1],
            "pending",
            "{flag}"
        );
    }
}

#[test]
fn mail_that_comes_too_late_is_reported() {
    let s = Stage::new();
    team(
        &s,
        "",
        "coding",
        &[("a", &format!("check = '{} || true'", s.nap))],
    );
    let mut process = s.start(RUN);
    s.wait_for_nap();
    s.troupe(&["send", "last-t1", "one more thing"]);
    s.wake();
    assert_eq!(process.code(), Some(0));
    has(
        s.troupe(&["log", "last"]).out,
        "did not read this. Message from the user: one more thing",
    );
}

#[test]
fn a_forked_child_does_not_take_up_what_its_parent_left() {
    let s = Stage::new();
    s.model.script([error(400, "no")]);
    s.exits(1, &["run", "OLD TASK"]);
    s.model.script([
        call([tool("delegate", json!({"prompt": "CHILD", "fork": true}))]),
        say("child"),
        say("parent"),
    ]);
    assert_eq!(
        s.troupe(&["run", "--session", "last", "forget that"]).out,
        "parent\n"
    );
    assert_eq!(s.model.requests()[2].said_by("user"), "OLD TASK\nCHILD");
}

#[test]
fn a_child_that_was_interrupted_before_it_started_never_starts() {
    let s = Stage::new();
    s.model.script([
        call([sh(&s.nap), tool("delegate", json!({"prompt": "CHILD"}))]),
        say("done"),
    ]);
    let mut process = s.start(&["run", "go"]);
    s.wait_for_nap();
    process.signal(libc::SIGINT);
    assert_eq!(process.code(), Some(130));
    s.troupe(&["resume", "last"]);
    has(&s.model.last().results()[1], "Not run");
    assert_eq!(s.model.requests().len(), 2);
}
