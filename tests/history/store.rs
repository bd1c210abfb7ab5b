//! Damaged logs, a full disk, and logs of other versions.

use crate::{server::Served, support::*};
use std::{fs, path::PathBuf};

const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/format-1");

/// A file in the last run's folder.
fn run_file(stage: &Stage, name: &str) -> PathBuf {
    stage.home.join("runs").join(stage.last_id()).join(name)
}

/// A finished run whose journal was then changed.
struct Damaged {
    stage: Stage,
    id: String,
    journal: PathBuf,
    /// What the journal held after the change.
    bytes: Vec<u8>,
}

fn damaged(change: fn(&mut Vec<u8>)) -> Damaged {
    let stage = Stage::new();
    stage.troupe(&["run", "a"]);
    stage.troupe(&["resume", "last"]);
    let id = stage.last_id();
    let journal = run_file(&stage, "db/0.jnl");
    let mut bytes = fs::read(&journal).unwrap();
    change(&mut bytes);
    fs::write(&journal, &bytes).unwrap();
    Damaged {
        stage,
        id,
        journal,
        bytes,
    }
}

#[test]
fn a_torn_tail_is_mended_once() {
    let Damaged { stage, id, .. } = damaged(|bytes| bytes.extend([1, 9, 0, 0, 0]));
    let first = stage.troupe(&["run", "--session", &id, "more"]);
    has(first.err, "ended in part of an event");
    let second = stage.troupe(&["run", "--session", &id, "again"]);
    lacks(second.err, "ended in part");
    assert_eq!(stage.events_of(&id, "turn/end").len(), 3);
}

/// The damage must be reported, and the journal left as it is.
#[track_caller]
fn check_loss(change: fn(&mut Vec<u8>)) {
    let Damaged {
        stage,
        id,
        journal,
        bytes,
    } = damaged(change);
    has(stage.exits(1, &["log", &id]).err, "damaged");
    has(
        stage.exits(1, &["run", "--session", &id, "more"]).err,
        "damaged",
    );
    assert!(fs::read(journal).unwrap() == bytes);
}

#[test]
fn a_journal_that_was_cut_short_is_refused_untouched() {
    check_loss(|bytes| bytes.truncate(bytes.len() - 300));
}

#[test]
fn a_journal_with_a_flipped_bit_is_refused_untouched() {
    check_loss(|bytes| bytes[700] ^= 1);
}

/// A finished run whose log ends in an event of a kind that troupe does not know.
fn with_a_future_event(kind: &str, ignorable: bool) -> Stage {
    let stage = Stage::new();
    stage.troupe(&["run", "go"]);
    let id = stage.last_id();
    let seq = stage.troupe(&["log", "last", "--json"]).out.lines().count() as u64;
    let key = [id.as_bytes(), &[0], &seq.to_be_bytes()].concat();
    let event = json!({"seq": seq, "time": "2030-01-01T00:00:00Z", "session": id, "type": kind, "data": {"x": 1}, "ignorable": ignorable});
    let database = fjall::Database::builder(run_file(&stage, "db"))
        .open()
        .unwrap();
    let keyspace = database.keyspace("events", Default::default).unwrap();
    keyspace.insert(key, event.to_string()).unwrap();
    stage
}

#[test]
fn an_unknown_event_is_skipped_if_it_may_be() {
    let stage = with_a_future_event("future/audit", true);
    stage.troupe(&["run", "--session", "last", "more"]);
}

#[test]
fn an_unknown_event_is_refused_by_name_if_it_matters() {
    let stage = with_a_future_event("future/vital", false);
    has(stage.exits(1, &["resume", "last"]).err, "future/vital");
}

#[test]
fn a_later_format_is_refused_by_number() {
    let stage = Stage::new();
    stage.troupe(&["run", "go"]);
    fs::write(run_file(&stage, "head"), r#"{"format": 99}"#).unwrap();
    has(stage.exits(1, &["log", "last"]).err, "format 99");
}

#[test]
fn a_full_disk_stops_the_run_resumably_before_its_next_write() {
    let stage = Stage::new();
    let big: String = (0..200_000).map(|_| fastrand::alphanumeric()).collect();
    stage.model.script([
        call([sh("touch began; until test -e full; do sleep 0.05; done")]),
        call([sh("echo once >>f"), write("g", &big)]),
        call([sh("echo once >>f")]),
        say("done"),
    ]);
    // The small disk exists only in this script's own mount namespace. troupe runs in the foreground, since a
    // shell makes its background jobs ignore SIGINT.
    let script = r#"mount -t tmpfs -o size=4m none "$TROUPE_HOME"
        (until test -e began; do sleep 0.05; done; cat /dev/zero >"$TROUPE_HOME/filler" 2>/dev/null; touch full) &
        "$0" run go 2>../first; echo "exit $? $(cat f 2>/dev/null)"
        wait; rm "$TROUPE_HOME/filler"; "$0" resume last"#;
    let output = stage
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
    has(stage.get("../first").unwrap(), "make room");
    assert_eq!(stage.get("f").unwrap(), "once\n");
}

/// The stored runs of format 1. Every later version must open them whole, and rebuild their requests byte for byte.
fn format_1() -> Stage {
    let stage = Stage::new();
    stage.shell(&format!(
        "tar xzf {FIXTURE}/runs.tar.gz --no-same-owner -C $TROUPE_HOME"
    ));
    stage
}

/// Each of their sessions' count of events and request bodies, by its id.
fn format_1_facts() -> serde_json::Map<String, Value> {
    let json = fs::read(format!("{FIXTURE}/expected.json")).unwrap();
    serde_json::from_slice(&json).unwrap()
}

#[test]
fn runs_of_format_1_open_whole() {
    let stage = format_1();
    for (session, facts) in format_1_facts() {
        let log = stage.troupe(&["log", &session, "--json"]).out;
        assert_eq!(facts["events"], log.lines().count());
    }
}

#[test]
fn runs_of_format_1_are_replayed_exactly() {
    let stage = format_1();
    for (session, facts) in format_1_facts() {
        for (n, body) in (1..).zip(facts["requests"].as_array().unwrap()) {
            let ran = stage.troupe(&["replay", &session, "--request", &format!("{n}")]);
            assert_eq!(body, ran.out.trim_end());
        }
    }
}

#[test]
fn runs_of_format_1_are_resumed() {
    let stage = format_1();
    for run in stage.sessions() {
        let id = run["id"].as_str().unwrap();
        has(stage.troupe(&["resume", id]).out, "完成");
    }
}

/// Three turns, with a bit flipped in the third.
fn flipped_in_the_third_turn() -> Stage {
    let stage = Stage::new();
    stage.troupe(&["run", "turn-one"]);
    for prompt in ["第二轮", "turn-three"] {
        stage.troupe(&["run", "--session", "last", prompt]);
    }
    let journal = run_file(&stage, "db/0.jnl");
    let closed = journal.metadata().unwrap().modified().unwrap();
    let mut bytes = fs::read(&journal).unwrap();
    let place = bstr::ByteSlice::find(&bytes[..], "turn-three").unwrap();
    bytes[place] ^= 1;
    fs::write(&journal, bytes).unwrap();
    // A failing disk changes no file's time.
    fs::File::open(journal)
        .unwrap()
        .set_modified(closed)
        .unwrap();
    stage
}

#[test]
fn all_before_a_flipped_bit_is_read() {
    let stage = flipped_in_the_third_turn();
    for command in ["log", "export"] {
        let ran = stage.exits(1, &[command, "last"]);
        has(&ran.out, "第二轮");
        lacks(ran.out, "-three");
    }
    has(stage.replay(2), "第二轮");
}

#[test]
fn a_damaged_run_is_forked_up_to_the_damage() {
    let stage = flipped_in_the_third_turn();
    has(stage.troupe(&["fork", "last"]).err, "after turn 2");
    stage.troupe(&["run", "--session", "last", "more"]);
    has(stage.model.last().said_by("user"), "第二轮");
}

#[test]
fn the_api_forks_a_damaged_run_up_to_the_damage() {
    let stage = flipped_in_the_third_turn();
    let line = format!("POST /api/sessions/{}/fork", stage.last_id());
    let answer = Served::start(&stage).json(&line, json!({}));
    has(answer["message"].as_str().unwrap(), "after turn 2");
}

#[test]
fn the_page_of_a_damaged_run_offers_a_fork() {
    let stage = flipped_in_the_third_turn();
    let id = stage.last_id();
    let page = Served::start(&stage).ask(&format!("GET /s/{id}"), "", "");
    has(page.text, "<button>Fork</button>");
}

#[test]
fn the_terminal_ui_forks_a_damaged_run_up_to_the_damage() {
    let stage = flipped_in_the_third_turn();
    let mut terminal = Terminal::open(&stage, &[]);
    terminal.sees("coding · scripted");
    terminal.types("/fork last\r").sees("after turn 2");
}

#[test]
fn a_damaged_run_is_listed_as_such() {
    let listed = flipped_in_the_third_turn().troupe(&["sessions"]).out;
    has_all(listed, &["damaged", "turn-one"]);
}

#[test]
fn the_events_outlast_damage_to_any_other_file_of_the_database() {
    let stage = Stage::new();
    stage.troupe(&["run", "the-prompt"]);
    let database = run_file(&stage, "db");
    let others = stage.shell(&format!(
        "find {} -type f -size +0 ! -name '*.jnl'",
        database.display()
    ));
    for file in others.lines() {
        let whole = fs::read(file).unwrap();
        let mut bytes = whole.clone();
        bytes[whole.len() / 2] ^= 4;
        fs::write(file, bytes).unwrap();
        let ran = stage.command(&["log", "last"]).output().unwrap();
        assert!(
            String::from_utf8_lossy(&ran.stdout).contains("the-prompt"),
            "{file}: {ran:?}"
        );
        fs::write(file, whole).unwrap();
    }
}

#[test]
fn a_finished_run_takes_about_what_it_holds() {
    let stage = Stage::new();
    stage.troupe(&["run", "go"]);
    let bytes = stage.shell("find $TROUPE_HOME/runs -type f | xargs cat | wc -c");
    assert!(bytes.trim().parse::<u64>().unwrap() < 50_000, "{bytes}");
}
