//! CLAUDE.md and its kin.

use super::{listed, sent};
use crate::support::*;

#[test]
fn another_agent_s_file_is_used_where_there_is_no_agents_md() {
    for name in ["CLAUDE.md", ".claude/CLAUDE.md", "GEMINI.md", "claude.md"] {
        let stage = Stage::new();
        stage.put(name, "\u{feff}用制表符缩进\r\n");
        has(sent(&stage, "go"), "用制表符缩进");
    }
}

#[test]
fn a_file_that_agents_md_hides_is_listed_with_the_reason() {
    let stage = Stage::new();
    stage.put("AGENTS.md", "OURS");
    stage.put("CLAUDE.md", "THEIRS");
    lacks(sent(&stage, "go"), "THEIRS");
    let row = listed(&stage, "CLAUDE.md");
    assert_eq!(row["used"], false);
    has(
        row["note"].as_str().unwrap(),
        "AGENTS.md is used in its place",
    );
}

#[test]
fn imports_are_followed_from_their_own_folder_and_each_is_read_once() {
    let stage = Stage::new();
    stage.put("CLAUDE.md", "See @docs/a.md.");
    stage.put("docs/a.md", "FIRST @b.md");
    stage.put("docs/b.md", "SECOND @a.md @../CLAUDE.md");
    let request = sent(&stage, "go");
    assert_eq!(
        ["FIRST", "SECOND"].map(|word| request.matches(word).count()),
        [1, 1]
    );
}

#[test]
fn an_import_in_code_is_only_text() {
    let stage = Stage::new();
    stage.put("CLAUDE.md", "`@a.md`\n```\n@a.md\n```\n");
    stage.put("a.md", "IMPORTED");
    lacks(sent(&stage, "go"), "IMPORTED");
}

#[test]
fn a_project_cannot_import_a_private_paper_or_a_secret() {
    let stage = Stage::new();
    stage.put(stage.user.join("diary.md"), "PRIVATE");
    stage.put(".env", "NAME=PRIVATE");
    stage.put("CLAUDE.md", "@~/diary.md @./.env");
    has_all(stage.troupe(&["run", "go"]).err, &["diary.md", ".env"]);
    lacks(stage.model.last().raw, "PRIVATE");
}

#[test]
fn a_missing_import_is_named() {
    let stage = Stage::new();
    stage.put("CLAUDE.md", "@docs/gone.md");
    has(
        stage.troupe(&["run", "go"]).err,
        "@docs/gone.md, which is left out",
    );
}

#[test]
fn a_file_in_another_encoding_is_named() {
    let stage = Stage::new();
    stage.put("CLAUDE.md", utf16("\u{feff}rule"));
    has(stage.troupe(&["run", "go"]).err, "save it as UTF-8");
}

#[test]
fn the_person_s_own_claude_md_is_used() {
    let stage = Stage::new();
    stage.put(stage.user.join(".claude/CLAUDE.md"), "OWN-RULE");
    has(sent(&stage, "go"), "OWN-RULE");
}

fn with_subfolder() -> Stage {
    let stage = Stage::new();
    stage.put("web/CLAUDE.md", "WEB-RULE");
    stage.put("web/src/a.ts", "a");
    stage
}

#[test]
fn a_subfolder_s_rules_come_when_the_model_first_works_there() {
    for first in [
        read("web/src/a.ts"),
        write("web/b.ts", "b"),
        sh("cd web && ls"),
    ] {
        let stage = with_subfolder();
        stage.calls([first]);
        let requests = stage.model.requests();
        lacks(&requests[0].raw, "WEB-RULE");
        has(&requests[1].raw, "WEB-RULE");
        assert!(requests[1].extends(&requests[0]));
    }
}

#[test]
fn a_subfolder_s_rules_are_not_repeated_in_a_later_turn() {
    let stage = with_subfolder();
    stage.calls([read("web/src/a.ts")]);
    stage
        .model
        .script([call([write("web/b.ts", "b")]), say("done")]);
    stage.troupe(&["run", "--session", "last", "more"]);
    assert_eq!(stage.model.last().raw.matches("WEB-RULE").count(), 1);
}

#[test]
fn a_dependency_s_rules_are_not_the_project_s() {
    let stage = Stage::new();
    stage.put("node_modules/x/AGENTS.md", "FOREIGN");
    stage.put("node_modules/x/a.js", "a");
    stage.calls([read("node_modules/x/a.js")]);
    lacks(stage.model.last().raw, "FOREIGN");
}

#[test]
fn another_agent_s_settings_are_listed_and_never_run() {
    let stage = Stage::new();
    let hooks = json!({"hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": "touch ran"}]}]}});
    stage.put(".claude/settings.json", hooks.to_string());
    sent(&stage, "go");
    assert_eq!(stage.get("ran"), None);
    assert_eq!(listed(&stage, "settings.json")["used"], false);
}

#[test]
fn a_file_of_keys_is_not_imported() {
    let stage = Stage::new();
    stage.put("infra/prod.tfvars", "token = \"PRIVATE\"");
    stage.put("CLAUDE.md", "@infra/prod.tfvars");
    lacks(sent(&stage, "go"), "PRIVATE");
}

#[test]
fn agents_md_as_a_link_to_claude_md_keeps_its_imports() {
    let stage = Stage::new();
    stage.put("a.md", "IMPORTED");
    stage.shell("echo @a.md > CLAUDE.md; ln -s CLAUDE.md AGENTS.md");
    has(sent(&stage, "go"), "IMPORTED");
}
