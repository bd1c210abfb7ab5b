//! Calls that are nearly right.

use crate::support::*;

const WRITTEN: &str =
    r#"<tool_call>{"name": "write_file", "arguments": {"path": "f", "content": "好"}}"#;

#[test]
fn another_agent_s_call_runs_and_the_log_keeps_both_forms() {
    let s = Stage::new();
    s.put("a b/f", "");
    let bash = tool(
        "Bash",
        json!({"cmd": "ls", "workdir": "a b", "timeout": "9000"}),
    );
    assert_eq!(s.calls([bash])[0], "f\n");
    assert_eq!(s.events("tool/call")[0]["name"], "shell");
    assert_eq!(s.events("agent/call-repaired")[0]["name"], "Bash");
}

#[test]
fn a_repaired_name_still_meets_the_gate() {
    let s = Stage::new();
    s.model
        .script([call([tool("Bash", json!({"cmd": ">f"}))]), say("done")]);
    s.troupe(&["run", "--mode", "research", "go"]);
    assert_eq!(s.events("agent/tool-denied")[0]["name"], "shell");
    assert_eq!(s.get("f"), None);
}

#[test]
fn a_writing_call_with_an_unknown_argument_is_not_run() {
    let s = Stage::new();
    let results = s.calls([tool("shell", json!({"command": ">f", "dry_run": true}))]);
    has(&results[0], "takes no `dry_run`");
    assert_eq!(s.get("f"), None);
}

#[test]
fn a_reading_call_names_the_argument_that_it_ignored() {
    let s = Stage::new();
    s.put("f", "text");
    let results = s.calls([tool("read_file", json!({"path": "f", "pages": "1"}))]);
    has(&results[0], "1\ttext");
    has(&results[0], "takes no `pages`");
}

#[test]
fn a_folder_that_does_not_exist_runs_no_part_of_the_command() {
    let s = Stage::new();
    s.calls([tool("shell", json!({"command": "true; >f", "cwd": "gone"}))]);
    assert_eq!(s.get("f"), None);
}

#[test]
fn a_whole_call_written_as_text_is_run() {
    let s = Stage::new();
    s.model.script([say(WRITTEN), say("done")]);
    assert_eq!(s.troupe(&["run", "go"]).out, "done\n");
    assert_eq!(s.get("f").unwrap(), "好");
}

#[test]
fn a_broken_call_is_never_the_answer() {
    let s = Stage::new();
    s.model.script([say(&WRITTEN[..50])]);
    let ran = s.exits(1, &["run", "-cmodel.tools=native", "go"]);
    has(ran.err, "3 times in a row");
    assert_eq!(ran.out, "");
}

#[test]
fn a_path_that_only_looks_the_same_is_read_and_not_written_twice() {
    let s = Stage::new();
    s.put("报告（一）\u{202f}v2.md", "text");
    let results = s.calls([read("报告(一) v2.md"), write("报告(一) v2.md", "new")]);
    has(&results[0], "1\ttext");
    has(&results[1], "looks the same");
}

#[test]
fn a_misspelt_path_names_the_near_ones() {
    let s = Stage::new();
    s.put("src/parser.py", "");
    has(
        &s.calls([read("praser.py")])[0],
        "Did you mean src/parser.py?",
    );
}

#[test]
fn a_failure_that_the_sandbox_caused_says_how_to_escalate() {
    let s = Stage::on("bubblewrap");
    s.commit();
    let results = s.calls([sh("git commit --allow-empty -m x"), sh("false")]);
    has(&results[0], "`needs: \"git\"`");
    lacks(&results[1], "sandbox");
}

#[test]
fn the_first_request_describes_the_project_in_under_7000_bytes() {
    let s = Stage::new();
    s.put("tests/test_a.py", "def test_a(): pass");
    s.put(".venv/pyvenv.cfg", "");
    s.commit();
    s.put("草稿.md", "");
    s.troupe(&["run", "go"]);
    let request = s.model.last();
    let system = request.said_by("system");
    for fact in [
        "System: ",
        "branch: main",
        "`.venv/bin/python -m pytest -q`",
        "草稿.md",
    ] {
        has(&system, fact);
    }
    assert!(system.find("System: ") < system.find("项目"));
    assert!(request.raw.len() < 7000, "{}", request.raw.len());
}
