//! What an agent may propose to keep: a line of instructions, or an automation.

use crate::support::*;

/// Runs a turn with one call, and answers its question with `key`.
fn answered(stage: &Stage, proposal: Call, shown: &str, key: &str) {
    stage.model.script([call([proposal]), say("done")]);
    let mut terminal = Terminal::open(stage, &["run", "go"]);
    terminal.sees(shown).sees("[n] deny").types(key);
    assert_eq!(terminal.process.code(), Some(0));
}

fn remember(folder: &str) -> Call {
    tool("remember", json!({"line": "用 pnpm", "folder": folder}))
}

#[test]
fn an_accepted_line_is_added_to_the_file_in_use() {
    let stage = Stage::new();
    stage.put("CLAUDE.md", "# Rules\r\n- one");
    answered(&stage, remember(""), "CLAUDE.md", "y");
    assert_eq!(
        stage.get("CLAUDE.md").unwrap(),
        "# Rules\r\n- one\r\n- 用 pnpm\r\n"
    );
    assert_eq!(stage.get("AGENTS.md"), None);
}

#[test]
fn a_line_goes_to_a_subfolder_or_to_the_person_s_own_file() {
    let stage = Stage::new();
    stage.put("web/a.ts", "");
    for (folder, file) in [
        ("web", "web/AGENTS.md".into()),
        ("~", stage.home.join("AGENTS.md")),
    ] {
        answered(&stage, remember(folder), "用 pnpm", "y");
        assert_eq!(stage.get(file).unwrap(), "- 用 pnpm\n");
    }
}

#[test]
fn a_line_that_is_not_accepted_is_kept_nowhere() {
    let stage = Stage::new();
    answered(&stage, remember(""), "用 pnpm", "n");
    stage.calls([remember("")]);
    assert_eq!(stage.get("AGENTS.md"), None);
}

fn schedule() -> Call {
    let arguments =
        json!({"name": "digest", "prompt": "总结提交", "kind": "daily", "when": "09:00"});
    tool(
        "use_tool",
        json!({"name": "schedule", "arguments": arguments}),
    )
}

#[test]
fn an_accepted_automation_is_saved() {
    let stage = Stage::new();
    answered(&stage, schedule(), "总结提交", "y");
    has(stage.troupe(&["auto", "list"]).out, "digest");
}

#[test]
fn a_proposed_automation_keeps_to_a_lower_budget() {
    let stage = Stage::new();
    stage.configure("budget.tokens = 123456\n");
    answered(&stage, schedule(), "123456 tokens", "n");
}

#[test]
fn with_nobody_to_ask_no_automation_is_saved() {
    let stage = Stage::new();
    stage.calls([schedule()]);
    assert_eq!(stage.json(0, &["auto", "list"]), json!([]));
}
