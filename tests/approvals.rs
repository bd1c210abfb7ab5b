//! Approvals at a real terminal, and without one.

use crate::support::*;

/// Each approval of the last session, as its decision and who made it.
fn decisions(stage: &Stage) -> Vec<String> {
    stage
        .events("agent/approval")
        .iter()
        .map(|event| format!("{} {}", event["decision"], event["by"]).replace('"', ""))
        .collect()
}

/// Starts a run of one step with these calls, at a terminal.
fn ask(stage: &Stage, calls: impl IntoIterator<Item = Call>) -> Terminal {
    stage.model.script([call(calls), say("done")]);
    Terminal::open(stage, &["run", "go"])
}

#[test]
fn with_nobody_to_ask_nothing_of_the_call_runs() {
    let stage = Stage::new();
    stage.put("src/work", "x");
    let results = stage.calls([
        escalated(">ran", "network"),
        sh(">ran; rm -rf ."),
        sh("git clean -fdx"),
        write(stage.user.join("f"), "x"),
    ]);
    for result in results {
        has(result, "Denied");
    }
    assert_eq!(stage.get("ran"), None);
    assert!(stage.get("src/work").is_some());
    assert_eq!(decisions(&stage), ["deny nobody"; 4]);
}

fn commit(rest: &str) -> Call {
    escalated(&format!("git commit -q --allow-empty -m {rest}"), "git")
}

/// Allows one commit for good, and then once a command that commits and does more.
fn approve_two_commits(stage: &Stage) -> Terminal {
    stage.commit();
    let mut terminal = ask(
        stage,
        [commit("one"), commit("two; touch .git/hooks/x ~/y")],
    );
    terminal
        .sees("│ git commit -q --allow-empty -m one")
        .sees("[n] deny")
        .types("a")
        .sees("│ git commit -q --allow-empty -m two")
        .types("y");
    assert_eq!(terminal.process.code(), Some(0));
    terminal
}

#[test]
fn the_terminal_is_restored_after_an_approval() {
    for backend in BACKENDS {
        let stage = Stage::on(backend);
        assert!(approve_two_commits(&stage).is_restored());
    }
}

#[test]
fn the_git_grant_gives_no_more_than_a_commit_needs() {
    for backend in BACKENDS {
        let stage = Stage::on(backend);
        approve_two_commits(&stage);
        assert_eq!(stage.get(".git/hooks/x"), None);
        assert_eq!(stage.get(stage.user.join("y")), None);
    }
}

#[test]
fn a_remembered_rule_covers_no_other_part_of_a_command() {
    for backend in BACKENDS {
        let stage = Stage::on(backend);
        approve_two_commits(&stage);
        assert_eq!(decisions(&stage), ["project person", "allow person"]);
    }
}

#[test]
fn a_remembered_rule_grants_in_a_later_session() {
    for backend in BACKENDS {
        let stage = Stage::on(backend);
        approve_two_commits(&stage);
        stage.calls([commit("three")]);
        assert_eq!(decisions(&stage), ["allow rule"]);
        assert_eq!(
            stage.shell("git log --format=%s"),
            "three\ntwo\none\nstart\n"
        );
    }
}

#[test]
fn a_remembered_rule_is_listed() {
    for backend in BACKENDS {
        let stage = Stage::on(backend);
        approve_two_commits(&stage);
        has(stage.troupe(&["rules"]).out, "git commit");
    }
}

#[test]
fn the_network_grant_gives_only_the_network() {
    let stage = Stage::new();
    let command = "test -n $HTTPS_PROXY && >online; >~/a";
    let mut terminal = ask(&stage, [escalated(command, "network")]);
    terminal.sees("the network").sees("[n] deny").types("y");
    assert_eq!(terminal.process.code(), Some(0));
    assert_eq!(stage.get("online").unwrap(), "");
    assert!(!stage.user.join("a").exists());
}

#[test]
fn full_access_is_granted_for_one_call_only() {
    let stage = Stage::new();
    let outside = write(stage.user.join("c"), "新\n");
    let mut terminal = ask(&stage, [escalated(">~/b", "full"), outside]);
    terminal
        .sees("NO SANDBOX")
        .sees("credentials and the network.\n[y] once  [n] deny")
        .types("y");
    terminal
        .sees("│ +新")
        .sees("this one file.\n[y]")
        .types("n");
    assert_eq!(terminal.process.code(), Some(0));
    assert!(stage.user.join("b").exists());
    assert!(!stage.user.join("c").exists());
}

#[test]
fn a_question_is_answered_by_the_number_of_an_option() {
    let stage = Stage::new();
    let question = json!({"question": "Which?", "options": ["red", "blue"]});
    let mut terminal = ask(&stage, [tool("ask_user", question)]);
    terminal.sees("press Enter").types("2\n");
    assert_eq!(terminal.process.code(), Some(0));
    assert_eq!(stage.model.last().results()[0], "blue");
}

/// Waits until a grandchild's approval reaches the terminal, and presses Ctrl-C.
fn interrupt_a_grandchilds_approval(stage: &Stage) -> Terminal {
    let delegate = |prompt: &str| vec![call([tool("delegate", json!({"prompt": prompt}))])];
    stage.model.route([
        ("TOP", delegate("MIDDLE")),
        ("MIDDLE", delegate("BOTTOM")),
        ("BOTTOM", vec![call([escalated(">ran", "network")])]),
    ]);
    let mut terminal = Terminal::open(stage, &["run", "TOP"]);
    terminal.sees("[n] deny").types("\u{3}");
    assert_eq!(terminal.process.code(), Some(130));
    terminal
}

#[test]
fn ctrl_c_at_an_approval_grants_nothing() {
    let stage = Stage::new();
    interrupt_a_grandchilds_approval(&stage);
    assert_eq!(stage.get("ran"), None);
}

#[test]
fn ctrl_c_at_an_approval_restores_the_terminal() {
    let stage = Stage::new();
    assert!(interrupt_a_grandchilds_approval(&stage).is_restored());
}

#[test]
fn ctrl_c_at_a_grandchilds_approval_interrupts_all_three_sessions() {
    let stage = Stage::new();
    interrupt_a_grandchilds_approval(&stage);
    let exported = stage.troupe(&["export", "last", "--json"]).out;
    assert_eq!(exported.matches("\"outcome\":\"interrupted\"").count(), 3);
}

#[test]
fn under_landlock_the_git_grant_holds_while_an_earlier_command_lingers() {
    let stage = Stage::on("landlock");
    stage.commit();
    let calls = [
        sh(format!("{} >/dev/null 2>&1 &", stage.nap)),
        escalated("git branch granted", "git"),
        sh("git branch denied"),
    ];
    let mut terminal = ask(&stage, calls);
    terminal.sees("[y] once").types("y");
    assert_eq!(terminal.process.code(), Some(0));
    assert_eq!(stage.shell("git branch"), "  granted\n* main\n");
}

#[test]
fn removing_ignored_data_needs_consent_and_removing_scratch_does_not() {
    let stage = Stage::new();
    stage.put(".gitignore", "*.sqlite\n*.log\n");
    stage.shell("for f in dev.sqlite test.sqlite a.log; do echo x >$f; done; touch -d yesterday dev.sqlite a.log");
    let results = stage.calls([sh("rm dev.sqlite"), sh("rm test.sqlite a.log")]);
    has(&results[0], "Denied");
    assert_eq!(stage.shell("ls"), "dev.sqlite\n");
}
