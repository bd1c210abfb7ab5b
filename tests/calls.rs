//! Calls that are nearly right.

use crate::support::*;

const WRITTEN: &str =
    r#"<tool_call>{"name": "write_file", "arguments": {"path": "f", "content": "好"}}"#;

/// Lists a folder with a call in another agent's terms, and gives the result.
fn list_with_a_foreign_call(stage: &Stage) -> String {
    stage.put("a b/f", "");
    let bash = tool(
        "Bash",
        json!({"cmd": "ls", "workdir": "a b", "timeout": "9000"}),
    );
    stage.calls([bash]).remove(0)
}

#[test]
fn another_agent_s_call_runs() {
    assert_eq!(list_with_a_foreign_call(&Stage::new()), "f\n");
}

#[test]
fn the_log_keeps_both_forms_of_a_repaired_call() {
    let stage = Stage::new();
    list_with_a_foreign_call(&stage);
    assert_eq!(stage.events("tool/call")[0]["name"], "shell");
    assert_eq!(stage.events("agent/call-repaired")[0]["name"], "Bash");
}

#[test]
fn a_repaired_name_still_meets_the_gate() {
    let stage = Stage::new();
    stage
        .model
        .script([call([tool("Bash", json!({"cmd": ">f"}))]), say("done")]);
    stage.troupe(&["run", "--mode", "research", "go"]);
    assert_eq!(stage.events("agent/tool-denied")[0]["name"], "shell");
    assert_eq!(stage.get("f"), None);
}

#[test]
fn a_writing_call_with_an_unknown_argument_is_not_run() {
    let stage = Stage::new();
    let results = stage.calls([tool("shell", json!({"command": ">f", "dry_run": true}))]);
    has(&results[0], "takes no `dry_run`");
    assert_eq!(stage.get("f"), None);
}

#[test]
fn a_reading_call_names_the_argument_that_it_ignored() {
    let stage = Stage::new();
    stage.put("f", "text");
    let results = stage.calls([tool("read_file", json!({"path": "f", "pages": "1"}))]);
    has(&results[0], "1\ttext");
    has(&results[0], "takes no `pages`");
}

#[test]
fn a_folder_that_does_not_exist_runs_no_part_of_the_command() {
    let stage = Stage::new();
    stage.calls([tool("shell", json!({"command": "true; >f", "cwd": "gone"}))]);
    assert_eq!(stage.get("f"), None);
}

#[test]
fn a_whole_call_written_as_text_is_run() {
    let stage = Stage::new();
    stage.model.script([say(WRITTEN), say("done")]);
    assert_eq!(stage.troupe(&["run", "go"]).out, "done\n");
    assert_eq!(stage.get("f").unwrap(), "好");
}

#[test]
fn a_broken_call_is_never_the_answer() {
    let stage = Stage::new();
    stage.model.script([say(&WRITTEN[..50])]);
    let ran = stage.exits(1, &["run", "-cmodel.tools=native", "go"]);
    has(ran.err, "3 times in a row");
    assert_eq!(ran.out, "");
}

/// Reads and then writes a path that only looks like that of a file.
fn use_a_lookalike_path() -> Vec<String> {
    let stage = Stage::new();
    stage.put("报告（一）\u{202f}v2.md", "text");
    stage.calls([read("报告(一) v2.md"), write("报告(一) v2.md", "new")])
}

#[test]
fn a_path_that_only_looks_the_same_is_read() {
    has(&use_a_lookalike_path()[0], "1\ttext");
}

#[test]
fn a_path_that_only_looks_the_same_is_not_written() {
    has(&use_a_lookalike_path()[1], "looks the same");
}

#[test]
fn a_misspelt_path_names_the_near_ones() {
    let stage = Stage::new();
    stage.put("src/parser.py", "");
    has(
        &stage.calls([read("praser.py")])[0],
        "Did you mean src/parser.py?",
    );
}

#[test]
fn only_a_failure_that_the_sandbox_caused_says_how_to_escalate() {
    let stage = Stage::on("bubblewrap");
    stage.commit();
    let results = stage.calls([sh("git commit --allow-empty -m x"), sh("false")]);
    has(&results[0], "`needs: \"git\"`");
    lacks(&results[1], "sandbox");
}

fn first_request_in_a_python_project() -> Request {
    let stage = Stage::new();
    stage.put("tests/test_a.py", "def test_a(): pass");
    stage.put(".venv/pyvenv.cfg", "");
    stage.commit();
    stage.put("草稿.md", "");
    stage.troupe(&["run", "go"]);
    stage.model.last()
}

#[test]
fn the_first_request_describes_the_project() {
    let system = first_request_in_a_python_project().said_by("system");
    let facts = [
        "System: ",
        "branch: main",
        "`.venv/bin/python -m pytest -q`",
        "草稿.md",
    ];
    has_all(&system, &facts);
    assert!(system.find("System: ") < system.find("项目"));
}

#[test]
fn the_first_request_is_under_7000_bytes() {
    let bytes = first_request_in_a_python_project().raw.len();
    assert!(bytes < 7000, "{bytes}");
}
