//! Approvals at a real terminal, and without one.

use crate::support::*;

fn escalated(command: &str, needs: &str) -> Call {
    tool(
        "shell",
        json!({"command": command, "escalate": "it is needed", "needs": needs}),
    )
}

fn decisions(s: &Stage) -> Vec<String> {
    s.events("agent/approval")
        .iter()
        .map(|event| format!("{} {}", event["decision"], event["by"]).replace('"', ""))
        .collect()
}

#[test]
fn with_nobody_to_ask_nothing_of_the_call_runs() {
    let s = Stage::new();
    s.put("src/work", "x");
    let results = s.calls([
        escalated(">ran", "network"),
        sh(">ran; rm -rf ."),
        sh("git clean -fdx"),
        write(s.user.join("f"), "x"),
    ]);
    results.iter().for_each(|result| has(result, "Denied"));
    assert!(s.get("ran").is_none() && s.get("src/work").is_some());
    assert_eq!(decisions(&s), ["deny nobody"; 4]);
}

#[test]
fn one_key_grants_a_commit_and_a_remembered_rule_covers_no_other_part() {
    for backend in BACKENDS {
        let s = Stage::on(backend);
        s.commit();
        let commit =
            |rest: &str| escalated(&format!("git commit -q --allow-empty -m {rest}"), "git");
        s.model.script([
            call([commit("one"), commit("two; touch .git/hooks/x ~/y")]),
            say("done"),
        ]);
        let mut terminal = Terminal::open(&s, &["run", "commit it"]);
        terminal
            .sees("│ git commit -q --allow-empty -m one")
            .sees("[n] deny")
            .types("a")
            .sees("│ git commit -q --allow-empty -m two")
            .types("y");
        assert!(terminal.process.code() == Some(0) && terminal.is_restored());
        assert_eq!(
            (s.get(".git/hooks/x"), s.get(s.user.join("y"))),
            (None, None)
        );
        assert_eq!(decisions(&s), ["project person", "allow person"]);
        s.calls([commit("three")]);
        assert_eq!(
            (decisions(&s), s.shell("git log --format=%s")),
            (vec!["allow rule".into()], "three\ntwo\none\nstart\n".into())
        );
        has(s.troupe(&["rules"]).out, "git commit");
    }
}

#[test]
fn a_grant_is_only_what_was_asked_for_and_full_is_never_remembered() {
    let s = Stage::new();
    let port = s.model.url.rsplit(':').next().unwrap();
    let online = escalated(
        &format!("exec 3<>/dev/tcp/127.0.0.1/{port} && >online; >~/a"),
        "network",
    );
    s.model.script([
        call([
            online,
            escalated(">~/b", "full"),
            write(s.user.join("c"), "新\n"),
            tool(
                "ask_user",
                json!({"question": "Which?", "options": ["red", "blue"]}),
            ),
        ]),
        say("done"),
    ]);
    let mut terminal = Terminal::open(&s, &["run", "go"]);
    terminal
        .sees("the network")
        .sees("[n] deny")
        .types("y")
        .sees("NO SANDBOX")
        .sees("credentials and the network.\n[y] once  [n] deny")
        .types("y");
    terminal
        .sees("│ +新")
        .sees("this one file.\n[y]")
        .types("n")
        .sees("press Enter")
        .types("2\n");
    assert_eq!(terminal.process.code(), Some(0));
    assert_eq!(
        ["a", "b", "c"].map(|name| s.user.join(name).exists()),
        [false, true, false]
    );
    assert_eq!(
        (s.get("online"), &*s.model.last().results()[3]),
        (Some(String::new()), "blue")
    );
}

#[test]
fn a_grandchilds_approval_reaches_the_root_and_ctrl_c_frees_the_wait() {
    let s = Stage::new();
    let delegate = |prompt: &str| vec![call([tool("delegate", json!({"prompt": prompt}))])];
    s.model.route([
        ("TOP", delegate("MIDDLE")),
        ("MIDDLE", delegate("BOTTOM")),
        ("BOTTOM", vec![call([escalated(">ran", "network")])]),
    ]);
    let mut terminal = Terminal::open(&s, &["run", "TOP"]);
    terminal.sees("[n] deny").types("\u{3}");
    assert!(
        terminal.process.code() == Some(130) && terminal.is_restored() && s.get("ran").is_none()
    );
    assert_eq!(
        s.troupe(&["export", "last", "--json"])
            .out
            .matches("\"outcome\":\"interrupted\"")
            .count(),
        3
    );
}

#[test]
fn under_landlock_the_git_grant_holds_while_an_earlier_command_lingers() {
    let s = Stage::on("landlock");
    s.commit();
    let granted = tool(
        "shell",
        json!({"command": "git branch granted", "escalate": "needed", "needs": "git"}),
    );
    s.model.script([
        call([
            sh(format!("{} >/dev/null 2>&1 &", s.nap)),
            granted,
            sh("git branch denied"),
        ]),
        say("done"),
    ]);
    let mut terminal = Terminal::open(&s, &["run", "go"]);
    terminal.sees("[y] once").types("y");
    assert_eq!(terminal.process.code(), Some(0));
    assert_eq!(s.shell("git branch"), "  granted\n* main\n");
}
