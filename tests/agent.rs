//! One agent and its tools.

use crate::support::*;
use std::{fs, os::unix::fs::PermissionsExt};

fn reading(command: &str) -> Call {
    tool("shell", json!({"command": command, "read_only": true}))
}

#[test]
fn it_fixes_a_failing_test_and_prints_only_the_answer() {
    let s = Stage::new();
    s.put("double.sh", "echo $(($1 + 2))\n");
    s.put("AGENTS.md", "\u{feff}Use tabs.\r\n");
    let test = || sh("test $(sh double.sh 5) = 10");
    s.model.script([
        call([test(), read("double.sh")]),
        call([edit("double.sh", "+ 2", "* 2"), test()]),
        say("已修复"),
    ]);
    let ran = s.troupe(&["run", "fix the failing test"]);
    assert_eq!(ran.out, "已修复\n");
    has(ran.err, "M double.sh");
    let results = s.model.last().results();
    assert_eq!(
        (&*results[0], &*results[3]),
        ("[exit code 1]", "(no output)")
    );
    has(s.model.last().said_by("system"), "AGENTS.md:\nUse tabs.\n");
    assert!(s.model.requests()[0].raw.len() <= 8000);
}

#[test]
fn reads_share_the_pool_and_a_write_runs_alone() {
    let s = Stage::new();
    s.put("f", "old");
    let reads = (0..5).map(|n| {
        reading(&format!(
            "{}; echo {n} $(cat f)",
            if n < 3 { &s.nap } else { "true" }
        ))
    });
    s.model.script([
        call(reads.chain([sh("printf new >f"), reading("cat f; echo x >f")])),
        say("done"),
    ]);
    let mut process = s.start(&["run", "go", "-c", "pool.tools=3"]);
    until(|| s.napping().len() == 3);
    assert_eq!(s.events("tool/start").len(), 3);
    s.wake();
    assert_eq!(process.code(), Some(0));
    let results = s.model.last().results();
    (0..5).for_each(|n| has(&results[n], &format!("{n} old")));
    has(&results[6], "new");
    assert_eq!(s.get("f").unwrap(), "new");
}

#[test]
fn a_broken_call_is_an_error_result_and_spoils_nothing() {
    let s = Stage::new();
    let results = s.calls([
        ("shell".into(), "{\"comm".into()),
        tool("teleport", json!({})),
        tool("read_file", json!({})),
        read("absent"),
    ]);
    ["malformed", "not a tool", "`path`", "does not exist"]
        .iter()
        .zip(&results)
        .for_each(|(words, result)| has(result, words));
    assert_eq!(
        s.model.last().messages()[2]["tool_calls"][0]["function"]["arguments"],
        "{}"
    );
}

#[test]
fn edits_keep_endings_marks_encodings_modes_and_links() {
    let s = Stage::new();
    s.put("crlf", b"\xef\xbb\xbfone\r\ntwo\r\n");
    s.put("gbk", b"\xc4\xe3\xba\xc3 old\n");
    s.put("real", "a b\n");
    s.shell("chmod 750 real; ln -s real link");
    let edits = [
        edit("crlf", "one\ntwo", "$1\none\ntwo"),
        edit("gbk", "old", "new"),
        edit("gbk", "new", "新"),
        edit("link", "a", "1"),
        edit("link", "b", "2"),
    ];
    let results = s.calls(
        [read("crlf"), read("gbk"), read("link")]
            .into_iter()
            .chain(edits),
    );
    assert_eq!(
        fs::read(s.work.join("crlf")).unwrap(),
        b"\xef\xbb\xbf$1\r\none\r\ntwo\r\n"
    );
    assert_eq!(
        fs::read(s.work.join("gbk")).unwrap(),
        b"\xc4\xe3\xba\xc3 old\n"
    );
    has(&results[4], "`encodings`");
    assert!(s.work.join("link").is_symlink() && s.get("real").unwrap() == "1 2\n");
    assert_eq!(
        fs::metadata(s.work.join("real"))
            .unwrap()
            .permissions()
            .mode()
            & 0o777,
        0o750
    );
}

#[test]
fn a_file_must_be_read_first_and_again_after_it_changes() {
    let s = Stage::new();
    s.put("f", "mine\n");
    let results = s.calls([
        write("f", "x"),
        read("f"),
        sh("echo more >>f"),
        write("f", "x"),
        read("f"),
        write("f", "y"),
        write("new/dir/g", "z"),
    ]);
    has(&results[0], "read it");
    has(&results[3], "has changed");
    assert_eq!(
        (s.get("f").unwrap(), s.get("new/dir/g").unwrap()),
        ("y".into(), "z".into())
    );
}

#[test]
fn reading_pages_and_searching() {
    let s = Stage::new();
    s.put("big.txt", "第一行很长很长\n".repeat(5000));
    s.put("src/a.rs", "fn 解析() {}\n");
    s.put("out/b.rs", "fn 解析() {}\n");
    s.put(".gitignore", "out/\n");
    s.shell("mkfifo pipe");
    let tail = tool("read_file", json!({"path": "big.txt", "offset": 5000}));
    let results = s.calls([
        read("big.txt"),
        tail,
        tool("grep", json!({"pattern": "解析"})),
        tool("glob", json!({"pattern": "*.rs"})),
        read("pipe"),
    ]);
    assert!(results[0].len() <= 50_000 && results[0].contains("use offset="));
    assert_eq!(
        results[1..4],
        [
            "5000\t第一行很长很长\n",
            "src/a.rs:1:fn 解析() {}",
            "src/a.rs"
        ]
    );
    has(&results[4], "not a regular file");
}

#[test]
fn no_command_hangs_a_turn_or_outlives_it() {
    for backend in BACKENDS {
        let s = Stage::on(backend);
        let stubborn = tool(
            "shell",
            json!({"command": format!("trap '' TERM; echo begun; setsid {} & wait", s.nap), "timeout_s": 1}),
        );
        let results = s.calls([
            sh(format!("setsid {} & echo up", s.nap)),
            sh("cat; cat /dev/tty"),
            stubborn,
        ]);
        assert_eq!(results[0], "up\n");
        assert!(results[2].starts_with("begun\n") && results[2].contains("timed out"));
        assert!(s.napping().is_empty());
    }
}

#[test]
fn no_child_outlives_a_kill() {
    for level in [
        "sandbox.backend=bubblewrap",
        "sandbox.backend=landlock",
        "modes.coding.sandbox=danger-full-access",
    ] {
        let s = Stage::new();
        s.model
            .script([call([sh(format!("(setsid {0} &); {0}", s.nap))])]);
        let process = s.start(&["run", "go", "-c", level]);
        until(|| s.napping().len() == 2);
        drop(process);
        until(|| s.napping().is_empty());
    }
}

#[test]
fn a_flood_keeps_its_head_and_tail_and_spills_the_rest() {
    let s = Stage::new();
    let result = s
        .calls([sh(
            "echo 头; seq 200000; head -c 100000000 /dev/zero | tr '\\0' x; echo; echo 尾",
        )])
        .remove(0);
    assert!(result.starts_with("头\n1\n") && result.ends_with("尾\n") && result.len() <= 8192);
    let spill = result
        .split(" are in ")
        .nth(1)
        .unwrap()
        .split(';')
        .next()
        .unwrap();
    s.model.script([
        call([tool(
            "read_file",
            json!({"path": spill, "offset": 150_001, "limit": 1}),
        )]),
        say("done"),
    ]);
    s.troupe(&["run", "--session", "last", "more"]);
    has(&s.model.last().results()[1], "150001\t150000\n");
}

#[test]
fn a_server_that_is_a_job_is_reached_by_the_next_command() {
    let s = Stage::on("bubblewrap");
    s.put("page", "hello");
    let serve = tool(
        "shell",
        json!({"command": "python3 -m http.server -b 127.0.0.1 8123", "background": true}),
    );
    let fetch = "until python3 -c 'import urllib.request as u; print(u.urlopen(\"http://127.0.0.1:8123/page\").read())' 2>/dev/null; do sleep 0.1; done";
    let results = s.calls([
        serve,
        sh(fetch),
        reading(fetch),
        tool("job", json!({"action": "kill", "id": 1})),
    ]);
    assert_eq!(results[1..3], ["b'hello'\n", "b'hello'\n"]);
    has(&results[3], "GET /page");
}

#[test]
fn control_sequences_are_inert_in_every_command() {
    let s = Stage::new();
    s.model.script([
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
        let ran = s.troupe(arguments);
        assert!(
            !(ran.out + &ran.err).contains(['\u{1b}', '\u{7}', '\u{9b}']),
            "{arguments:?}"
        );
    }
}

#[test]
fn spans_nest_from_the_run_down_to_the_call() {
    let mut s = Stage::new();
    s.env
        .push(("TROUPE_LOG".into(), "troupe_actors=info".into()));
    s.model.script([call([read("x")]), say("done")]);
    has(
        s.troupe(&["run", "go"]).err,
        "}:turn{turn=1}:step{request=1}:call{tool=\"read_file\"",
    );
}
