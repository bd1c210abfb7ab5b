//! Crashes, cancels, the inbox, replay, forks, search and faults of the store.

use crate::support::*;
use std::{fs, io::Read, path::PathBuf};

fn status(s: &Stage) -> Value {
    s.json(0, &["sessions"])[0]["status"].clone()
}

fn journal(s: &Stage, id: &str) -> PathBuf {
    s.home.join("runs").join(id).join("db/0.jnl")
}

#[test]
fn a_kill_loses_no_result_and_repeats_no_write() {
    let s = Stage::new();
    s.model.script([
        call([
            sh("echo a >>f; echo first"),
            sh(format!("echo b >>f; {}", s.nap)),
            sh("echo c >>f"),
        ]),
        say("done"),
    ]);
    let process = s.start(&["run", "go"]);
    s.wait_for_nap();
    s.troupe(&["send", "last", "steered"]);
    s.troupe(&["send", "last", "queued", "--queue"]);
    drop(process);
    assert_eq!(status(&s), "interrupted");
    assert_eq!(s.troupe(&["resume", "last"]).out, "done\n");
    let requests = s.model.requests();
    ["first", "outcome is unknown", "Not run"]
        .iter()
        .zip(requests[1].results())
        .for_each(|(words, result)| has(result, words));
    assert_eq!(
        [1, 2].map(|n| requests[n].prompts()),
        ["go\nsteered", "go\nsteered\nqueued"]
    );
    assert_eq!(
        (
            s.get("f").unwrap(),
            s.troupe(&["resume", "last"]).out,
            s.model.requests().len()
        ),
        ("a\nb\n".into(), "done\n".into(), 3)
    );
    has(s.troupe(&["diff", "last", "--turn", "1"]).out, "+b");
}

#[test]
fn any_signal_winds_down_and_keeps_what_was_streamed() {
    for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
        let s = Stage::new();
        s.model.script([
            call([sh(&s.nap), sh(">never")]),
            events([delta(json!({"content": "半句"}))]).hanging(),
            say("done"),
        ]);
        let mut process = s.start(&["run", "go"]);
        s.wait_for_nap();
        process.signal(signal);
        assert_eq!(
            (process.code(), s.get("never"), s.napping().len()),
            (Some(130), None, 0)
        );
        assert_eq!(
            s.events("tool/result")
                .iter()
                .map(|result| result["status"].clone())
                .collect::<Vec<_>>(),
            ["not-started", "interrupted"]
        );
        let mut process = s.start(&["resume", "last"]);
        until(|| !s.events("assistant/chunk").is_empty());
        process.signal(signal);
        assert_eq!(process.code(), Some(130));
        has(s.troupe(&["log", "last"]).out, "半句\n[interrupted]");
        assert_eq!(s.troupe(&["resume", "last"]).out, "done\n");
    }
}

#[test]
fn one_process_drives_while_others_read_even_when_it_is_suspended() {
    let s = Stage::new();
    s.model.script([call([sh(&s.nap)]), say("done")]);
    let mut driver = s.start(&["run", "go"]);
    s.wait_for_nap();
    let (id, mut follower) = (s.last_id(), s.start(&["log", "last", "--follow", "--json"]));
    has(s.exits(1, &["resume", "last"]).err, "another process");
    s.exits(1, &["delete", "last"]);
    driver.signal(libc::SIGSTOP);
    assert_eq!(
        (status(&s), s.events("tool/start").len()),
        (json!("running"), 1)
    );
    s.exits(1, &["send", &id, "too late"]);
    s.troupe(&["run", "another"]);
    driver.signal(libc::SIGCONT);
    s.wake();
    let mut followed = String::new();
    follower
        .0
        .stdout
        .take()
        .unwrap()
        .read_to_string(&mut followed)
        .unwrap();
    assert_eq!((driver.code(), follower.code()), (Some(0), Some(0)));
    assert_eq!(followed, s.troupe(&["log", &id, "--json"]).out);
    lacks(followed, "too late");
}

#[test]
fn replay_is_exact_whatever_has_changed() {
    let s = Stage::new();
    s.put("AGENTS.md", "Old rule.");
    s.model.script([
        error(503, "busy"),
        call([read("AGENTS.md"), sh("date +%N")]),
        say("done"),
    ]);
    s.troupe(&["run", "go"]);
    s.put("AGENTS.md", "New rule.");
    s.configure("model.params.temperature = 0.5");
    s.troupe(&["run", "--session", "last", "--mode", "research", "again"]);
    s.configure("");
    for (n, request) in (1..).zip(&s.model.requests()[1..]) {
        assert_eq!(
            s.troupe(&["replay", "last", "--request", &format!("{n}")])
                .out
                .trim_end(),
            request.raw
        );
    }
    has(
        s.exits(2, &["replay", "last", "--request", "4"]).err,
        "3 requests",
    );
}

#[test]
fn fork_export_search_and_delete() {
    let s = Stage::new();
    s.troupe(&["run", "检查数据库备份ＰｏｓｔｇｒｅＳＱＬ脚本 (v2?)"]);
    s.troupe(&["run", "--session", "last", "second turn"]);
    let source = s.last_id();
    for (query, hits) in [
        ("备份", 1),
        ("postgresql", 1),
        ("(V2?", 1),
        ("脚本 检查", 1),
        (".*", 0),
    ] {
        assert_eq!(
            s.json(0, &["search", query]).as_array().unwrap().len(),
            hits,
            "{query}"
        );
    }
    let fork = s.troupe(&["fork", &source[..6], "--turn", "1"]).out;
    s.model.script([
        call([tool("history_search", json!({"query": "second"}))]),
        say("done"),
    ]);
    s.troupe(&["run", "--session", &fork, "other"]);
    lacks(s.model.last().said_by("user"), "second turn");
    has(&s.model.last().results()[0], &source);
    has(s.troupe(&["export", &source]).out, "## User\n\nsecond turn");
    s.shell("rm $TROUPE_HOME/runs/*/{meta.json,text}");
    assert_eq!(
        (
            s.json(0, &["search", "备份"]).as_array().unwrap().len(),
            status(&s)
        ),
        (2, json!("done"))
    );
    s.troupe(&["delete", &source]);
    s.exits(1, &["log", &source]);
    assert_eq!(s.json(0, &["sessions"]).as_array().unwrap().len(), 1);
}

#[test]
fn a_torn_tail_is_mended_but_a_loss_is_reported_and_left_untouched() {
    let s = Stage::new();
    let [torn, cut, flipped] = ["a", "b", "c"].map(|prompt| {
        s.troupe(&["run", prompt]);
        s.troupe(&["resume", "last"]);
        s.last_id()
    });
    let change = |id: &str, change: fn(&mut Vec<u8>)| {
        let mut bytes = fs::read(journal(&s, id)).unwrap();
        change(&mut bytes);
        fs::write(journal(&s, id), &bytes).unwrap();
        bytes
    };
    change(&torn, |bytes| bytes.extend([1, 9, 0, 0, 0]));
    for (id, bytes) in [
        (
            &cut,
            change(&cut, |bytes| bytes.truncate(bytes.len() - 300)),
        ),
        (&flipped, change(&flipped, |bytes| bytes[700] ^= 1)),
    ] {
        has(s.exits(1, &["log", id]).err, "damaged");
        has(s.exits(1, &["run", "--session", id, "more"]).err, "damaged");
        assert!(fs::read(journal(&s, id)).unwrap() == bytes);
    }
    has(
        s.troupe(&["run", "--session", &torn, "more"]).err,
        "ended in part of an event",
    );
    lacks(
        s.troupe(&["run", "--session", &torn, "again"]).err,
        "ended in part",
    );
    assert_eq!(s.events_of(&torn, "turn/end").len(), 3);
}

#[test]
fn later_versions_are_skipped_where_they_may_be_and_refused_by_name_where_not() {
    let s = Stage::new();
    s.troupe(&["run", "go"]);
    let id = s.last_id();
    let append = |kind: &str, ignorable: bool| {
        let seq = s.troupe(&["log", "last", "--json"]).out.lines().count() as u64;
        let database = fjall::Database::builder(s.home.join("runs").join(&id).join("db"))
            .open()
            .unwrap();
        let event = json!({"seq": seq, "time": "2030-01-01T00:00:00Z", "session": id, "type": kind, "data": {"x": 1}, "ignorable": ignorable});
        database
            .keyspace("events", Default::default)
            .unwrap()
            .insert(
                [id.as_bytes(), &[0], &seq.to_be_bytes()].concat(),
                event.to_string(),
            )
            .unwrap();
    };
    append("future/audit", true);
    s.troupe(&["run", "--session", "last", "more"]);
    append("future/vital", false);
    has(s.exits(1, &["resume", "last"]).err, "future/vital");
    fs::write(
        s.home.join("runs").join(&id).join("head"),
        r#"{"format": 99}"#,
    )
    .unwrap();
    has(s.exits(1, &["log", "last"]).err, "format 99");
}

#[test]
fn a_full_disk_stops_the_run_before_its_next_write_and_it_resumes() {
    let s = Stage::new();
    let big = "0123456789"
        .repeat(20_000)
        .chars()
        .map(|_| fastrand::alphanumeric())
        .collect::<String>();
    s.model.script([
        call([sh("touch began; until test -e full; do sleep 0.05; done")]),
        call([sh("echo once >>f"), write("g", &big)]),
        call([sh("echo once >>f")]),
        say("done"),
    ]);
    // The small disk exists only in this script's own mount namespace.
    let script = r#"mount -t tmpfs -o size=4m none "$TROUPE_HOME"
        "$0" run go 2>../first & until test -e began; do sleep 0.05; done
        cat /dev/zero >"$TROUPE_HOME/filler" 2>/dev/null; touch full; wait $!; echo "exit $? $(cat f 2>/dev/null)"
        rm "$TROUPE_HOME/filler"; "$0" resume last"#;
    let output = s
        .program("unshare")
        .args(["-rm", "bash", "-c", script, env!("CARGO_BIN_EXE_troupe")])
        .output()
        .unwrap();
    assert_eq!(
        String::from_utf8_lossy(&output.stdout),
        "exit 1 \ndone\n",
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    has(s.get("../first").unwrap(), "make room");
    assert_eq!(s.get("f").unwrap(), "once\n");
}

/// Every later version must open these runs whole, and rebuild their requests byte for byte.
#[test]
fn stored_runs_of_format_1_still_open() {
    let (s, fixture) = (
        Stage::new(),
        concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/format-1"),
    );
    s.shell(&format!(
        "tar xzf {fixture}/runs.tar.gz --no-same-owner -C $TROUPE_HOME"
    ));
    let expected: Value =
        serde_json::from_slice(&fs::read(format!("{fixture}/expected.json")).unwrap()).unwrap();
    for (session, facts) in expected.as_object().unwrap() {
        assert_eq!(
            facts["events"],
            s.troupe(&["log", session, "--json"]).out.lines().count()
        );
        for (n, body) in (1..).zip(facts["requests"].as_array().unwrap()) {
            assert_eq!(
                body,
                s.troupe(&["replay", session, "--request", &format!("{n}")])
                    .out
                    .trim_end()
            );
        }
    }
    for run in s.json(0, &["sessions"]).as_array().unwrap() {
        has(
            s.troupe(&["resume", run["id"].as_str().unwrap()]).out,
            "完成",
        );
    }
}
