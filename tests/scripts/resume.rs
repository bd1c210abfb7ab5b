//! A script that is killed, or cancelled, goes on from where it was.

use super::*;

/// Starts troupe, and stops it with `signal` once something naps. Later naps are skipped.
fn stop_at_nap(stage: &Stage, arguments: &[&str], signal: i32) {
    let mut running = stage.start(arguments);
    stage.wait_for_nap();
    running.signal(signal);
    running.code();
    until(|| stage.napping().is_empty());
    stage.put("../woken", "");
    stage.put("woken", "");
}

/// A call that naps the first time, and is run again.
fn nap_once(stage: &Stage) -> String {
    format!(
        "await tools.shell({{command: 'test -e woken || {}', read_only: true}});",
        stage.nap
    )
}

#[test]
fn it_has_the_same_clock_numbers_and_order_and_repeats_nothing() {
    for signal in [libc::SIGKILL, libc::SIGINT] {
        let stage = Stage::new();
        let code = format!(
            "const order = [];
            await Promise.all([90, 1, 40].map(ms => sleep(ms).then(() => order.push(ms))));
            const seen = [Math.random(), Date.now(), new Date().getTime(), order].join();
            await tools.shell({{command: `echo ${{seen}} >> seen`}});
            {}
            return seen;",
            nap_once(&stage)
        );
        stage
            .model
            .script([call([script(&code), sh("echo after >> seen")]), say("done")]);
        stop_at_nap(&stage, &["run", "go"], signal);
        stage.troupe(&["resume", "last"]);
        let requests = stage.model.requests();
        assert_eq!(requests.len(), 2);
        assert!(requests[1].extends(&requests[0]));
        assert_eq!(
            stage.get("seen").unwrap(),
            format!("{}\nafter\n", requests[1].results()[0])
        );
        assert_eq!(stage.replay(2), requests[1].raw);
    }
}

#[test]
fn a_write_that_was_running_throws_and_is_not_repeated() {
    let stage = Stage::new();
    put_flow(
        &stage,
        &format!(
            "return tools.shell({{command: 'echo x >> a; {}'}}).catch(error => error.status)",
            stage.nap
        ),
    );
    stop_at_nap(&stage, &RUN, libc::SIGKILL);
    assert_eq!(
        stage.troupe(&["resume", "last"]).out,
        "\"outcome-unknown\"\n"
    );
    assert_eq!(stage.get("a").unwrap(), "x\n");
}

#[test]
fn a_replay_that_diverges_stops_and_says_where() {
    let mut stage = Stage::new();
    let nap = nap_once(&stage);
    let code = format!(
        "await tools.shell({{command: `echo ${{new Date(0).getHours()}} >> a`}}); {nap} await tools.shell({{command: 'touch b'}})"
    );
    put_flow(&stage, &code);
    stage.env.push(("TZ".into(), "UTC0".into()));
    stop_at_nap(&stage, &RUN, libc::SIGKILL);
    stage.env.push(("TZ".into(), "CST-8".into()));
    has_all(
        stage.exits(1, &["resume", "last"]).err,
        &["diverged at its call 1", "echo 0", "echo 8"],
    );
    assert_eq!([stage.get("a"), stage.get("b")], [Some("0\n".into()), None]);
}

#[test]
fn no_finished_agent_runs_again() {
    for signal in [libc::SIGKILL, libc::SIGINT] {
        let stage = Stage::new();
        obey(&stage);
        let code = format!(
            "phase('一'); await agent('FIRST «echo 1 >> a»'); await agent('«echo 2 >> b; {}»'); return 'whole'",
            stage.nap
        );
        put_flow(&stage, &code);
        stop_at_nap(&stage, &RUN, signal);
        assert_eq!(stage.troupe(&["resume", "last"]).out, "\"whole\"\n");
        assert_eq!(stage.shell("cat a b"), "1\n2\n");
        let requests = stage.model.requests();
        assert_eq!(
            requests
                .iter()
                .filter(|request| request.raw.contains("FIRST"))
                .count(),
            2
        );
        assert_eq!(stage.events("script/print").len(), 1);
        stage.troupe(&["undo", "last"]);
        assert_eq!([stage.get("a"), stage.get("b")], [None, None]);
    }
}

#[test]
fn prune_names_an_unfinished_script_as_such() {
    let stage = Stage::new();
    obey(&stage);
    put_flow(&stage, &format!("await agent('«{}»')", stage.nap));
    stop_at_nap(&stage, &RUN, libc::SIGKILL);
    std::thread::sleep(std::time::Duration::from_millis(2100));
    let ran = stage.troupe(&["prune", "--older-than", "2s"]);
    has(ran.err, "the script has not finished");
}

#[test]
fn a_new_prompt_leaves_a_paused_script_behind() {
    let stage = Stage::new();
    put_flow(
        &stage,
        &format!(
            "{} await tools.shell({{command: 'touch a'}})",
            nap_once(&stage)
        ),
    );
    stop_at_nap(&stage, &RUN, libc::SIGINT);
    assert_eq!(
        stage
            .troupe(&["run", "--session", "last", "never mind"])
            .out,
        "done\n"
    );
    assert_eq!(stage.get("a"), None);
}

#[test]
fn a_script_inside_another_goes_on_too() {
    for signal in [libc::SIGKILL, libc::SIGINT] {
        let stage = Stage::new();
        let inner = format!(
            "await tools.shell({{command: 'echo x >> a'}}); {} return 7",
            nap_once(&stage)
        );
        put_flow(
            &stage,
            &format!(
                "return (await tools.run_script({{code: {}}})).text",
                json!(inner)
            ),
        );
        stop_at_nap(&stage, &RUN, signal);
        assert_eq!(stage.troupe(&["resume", "last"]).out, "\"7\"\n");
        assert_eq!(stage.get("a").unwrap(), "x\n");
    }
}

#[test]
fn a_script_that_failed_is_not_handed_to_a_model() {
    let stage = Stage::new();
    fault_of(&stage, "throw new Error('no')");
    has(stage.exits(1, &["resume", "last"]).err, "run anew");
    assert!(stage.model.requests().is_empty());
}

#[test]
fn a_killed_script_goes_on_after_its_session_was_only_opened() {
    let stage = Stage::new();
    let code = format!(
        "await tools.shell({{command: 'echo x >> a'}}); {} return 7",
        nap_once(&stage)
    );
    put_flow(&stage, &code);
    stop_at_nap(&stage, &RUN, libc::SIGKILL);
    let mut terminal = Terminal::open(&stage, &["ui", "--session", "last"]);
    terminal.sees("interrupted");
    drop(terminal);
    assert_eq!(stage.troupe(&["resume", "last"]).out, "7\n");
    assert_eq!(stage.get("a").unwrap(), "x\n");
}
