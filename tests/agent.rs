//! One agent and its commands.

use crate::support::*;

fn read_only(command: &str) -> Call {
    tool("shell", json!({"command": command, "read_only": true}))
}

/// A run that tests `double.sh`, fixes it and tests it again.
fn fix_a_failing_test(stage: &Stage) -> Ran {
    stage.put("double.sh", "echo $(($1 + 2))\n");
    stage.put("AGENTS.md", "\u{feff}Use tabs.\r\n");
    let test = || sh("test $(sh double.sh 5) = 10");
    stage.model.script([
        call([test(), read("double.sh")]),
        call([edit("double.sh", "+ 2", "* 2"), test()]),
        say("已修复"),
    ]);
    stage.troupe(&["run", "fix the failing test"])
}

#[test]
fn a_failing_test_passes_after_its_fix() {
    let stage = Stage::new();
    fix_a_failing_test(&stage);
    let results = stage.model.last().results();
    assert_eq!(results[0], "[exit code 1]");
    assert_eq!(results[3], "(no output)");
}

#[test]
fn only_the_answer_goes_to_standard_output() {
    assert_eq!(fix_a_failing_test(&Stage::new()).out, "已修复\n");
}

#[test]
fn changed_files_are_listed_on_standard_error() {
    has(fix_a_failing_test(&Stage::new()).err, "M double.sh");
}

#[test]
fn instructions_saved_on_windows_reach_the_model_as_plain_text() {
    let stage = Stage::new();
    fix_a_failing_test(&stage);
    has(
        stage.model.last().said_by("system"),
        "AGENTS.md:\nUse tabs.\n",
    );
}

#[test]
fn a_first_request_with_instructions_fits_in_8000_bytes() {
    let stage = Stage::new();
    fix_a_failing_test(&stage);
    assert!(stage.model.requests()[0].raw.len() <= 8000);
}

/// Starts a step of five reads, a write and another read, and waits until three slow reads fill the pool.
fn fill_the_pool(stage: &Stage) -> Running {
    stage.put("f", "old");
    let mut calls = Vec::new();
    for n in 0..5 {
        let delay = if n < 3 { stage.nap.as_str() } else { "true" };
        calls.push(read_only(&format!("{delay}; echo {n} $(cat f)")));
    }
    calls.push(sh("printf new >f"));
    calls.push(read_only("cat f; echo x >f"));
    stage.model.script([call(calls), say("done")]);
    let process = stage.start(&["run", "go", "-c", "pool.tools=3"]);
    until(|| stage.napping().len() == 3);
    process
}

/// Runs the step of `fill_the_pool` to its end, and gives its results.
fn drain_the_pool(stage: &Stage) -> Vec<String> {
    let mut process = fill_the_pool(stage);
    stage.wake();
    assert_eq!(process.code(), Some(0));
    stage.model.last().results()
}

#[test]
fn reads_run_together_up_to_the_size_of_the_pool() {
    let stage = Stage::new();
    let _process = fill_the_pool(&stage);
    assert_eq!(stage.events("tool/start").len(), 3);
}

#[test]
fn a_write_runs_alone_between_reads() {
    let results = drain_the_pool(&Stage::new());
    for (n, result) in results[..5].iter().enumerate() {
        has(result, &format!("{n} old"));
    }
    has(&results[6], "new");
}

#[test]
fn a_read_only_command_cannot_write() {
    let stage = Stage::new();
    drain_the_pool(&stage);
    assert_eq!(stage.get("f").unwrap(), "new");
}

fn make_broken_calls(stage: &Stage) -> Vec<String> {
    stage.calls([
        ("shell".into(), "{\"comm".into()),
        tool("teleport", json!({})),
        tool("read_file", json!({})),
        read("absent"),
    ])
}

#[test]
fn each_broken_call_gets_its_own_error_result() {
    let results = make_broken_calls(&Stage::new());
    has(&results[0], "malformed");
    has(&results[1], "not a tool");
    has(&results[2], "`path`");
    has(&results[3], "does not exist");
}

#[test]
fn malformed_arguments_go_back_to_the_model_as_an_empty_object() {
    let stage = Stage::new();
    make_broken_calls(&stage);
    let messages = stage.model.last().messages();
    assert_eq!(messages[2]["tool_calls"][0]["function"]["arguments"], "{}");
}

#[test]
fn a_detached_process_does_not_outlive_its_turn() {
    for backend in BACKENDS {
        let stage = Stage::on(backend);
        let results = stage.calls([sh(format!("setsid {} & echo up", stage.nap))]);
        assert_eq!(results[0], "up\n");
        assert!(stage.napping().is_empty());
    }
}

#[test]
fn a_command_that_waits_for_input_does_not_hang_the_turn() {
    for backend in BACKENDS {
        let results = Stage::on(backend).calls([sh("cat; cat /dev/tty")]);
        lacks(&results[0], "timed out");
    }
}

#[test]
fn a_timeout_ends_a_command_that_ignores_sigterm() {
    for backend in BACKENDS {
        let stage = Stage::on(backend);
        let command = format!("trap '' TERM; echo begun; setsid {} & wait", stage.nap);
        let results = stage.calls([tool("shell", json!({"command": command, "timeout_s": 1}))]);
        assert!(results[0].starts_with("begun\n"));
        has(&results[0], "timed out");
        assert!(stage.napping().is_empty());
    }
}

#[test]
fn no_child_outlives_a_kill() {
    for setting in [
        "sandbox.backend=bubblewrap",
        "sandbox.backend=landlock",
        "modes.coding.sandbox=danger-full-access",
    ] {
        let stage = Stage::new();
        let command = format!("(setsid {0} &); {0}", stage.nap);
        stage.model.script([call([sh(command)])]);
        let process = stage.start(&["run", "go", "-c", setting]);
        until(|| stage.napping().len() == 2);
        drop(process);
        until(|| stage.napping().is_empty());
    }
}

#[test]
fn the_middle_of_a_flood_moves_to_a_file_that_the_model_can_read() {
    let stage = Stage::new();
    let flood = "echo 头; seq 200000; head -c 100000000 /dev/zero | tr '\\0' x; echo; echo 尾";
    let result = stage.calls([sh(flood)]).remove(0);
    assert!(result.starts_with("头\n1\n"));
    assert!(result.ends_with("尾\n"));
    assert!(result.len() <= 8192);

    let (_, rest) = result.split_once(" are in ").unwrap();
    let spill = rest.split(';').next().unwrap();
    let read_a_line = tool(
        "read_file",
        json!({"path": spill, "offset": 150_001, "limit": 1}),
    );
    stage.model.script([call([read_a_line]), say("done")]);
    stage.troupe(&["run", "--session", "last", "more"]);
    has(&stage.model.last().results()[1], "150001\t150000\n");
}

/// Starts a web server as a job, fetches a page twice and kills the job. Gives the four results.
fn fetch_from_a_job() -> Vec<String> {
    let stage = Stage::on("bubblewrap");
    stage.put("page", "hello");
    let serve = "python3 -m http.server -b 127.0.0.1 8123";
    let fetch = "until python3 -c 'import urllib.request as u; print(u.urlopen(\"http://127.0.0.1:8123/page\").read())' 2>/dev/null; do sleep 0.1; done";
    stage.calls([
        tool("shell", json!({"command": serve, "background": true})),
        sh(fetch),
        read_only(fetch),
        tool("job", json!({"action": "kill", "id": 1})),
    ])
}

#[test]
fn a_server_that_is_a_job_is_reached_by_the_next_command() {
    assert_eq!(fetch_from_a_job()[1..3], ["b'hello'\n", "b'hello'\n"]);
}

#[test]
fn killing_a_job_gives_its_output() {
    has(&fetch_from_a_job()[3], "GET /page");
}

#[test]
fn control_sequences_are_inert_in_every_command() {
    let stage = Stage::new();
    stage.model.script([
        call([sh("printf '\\033[2J' # \u{1b}]0;x\u{7}")]),
        say("a\u{1b}[31mb\u{9b}"),
    ]);
    for arguments in [
        &["run", "\u{1b}[1mgo"][..],
        &["log", "last"],
        &["sessions"],
        &["search", "go"],
        &["export", "last"],
    ] {
        let ran = stage.troupe(arguments);
        let shown = ran.out + &ran.err;
        assert!(
            !shown.contains(['\u{1b}', '\u{7}', '\u{9b}']),
            "{arguments:?}"
        );
    }
}

#[test]
fn spans_nest_from_the_run_down_to_the_call() {
    let mut stage = Stage::new();
    stage
        .env
        .push(("TROUPE_LOG".into(), "troupe_actors=info".into()));
    stage.model.script([call([read("x")]), say("done")]);
    has(
        stage.troupe(&["run", "go"]).err,
        "}:turn{turn=1}:step{request=1}:call{tool=\"read_file\"",
    );
}
