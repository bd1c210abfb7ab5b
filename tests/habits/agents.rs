//! `.claude/agents`, as presets and as members.

use super::listed;
use crate::support::*;

fn with_auditor(head: &str) -> Stage {
    let stage = Stage::new();
    stage.put(
        ".claude/agents/auditor.md",
        format!("---\r\nname: auditor\r\ndescription: 审计\r\n{head}\r\n---\r\nAUDIT-RULES\r\n"),
    );
    stage
}

#[test]
fn an_agent_is_a_preset_with_its_instructions_and_tools() {
    let stage = with_auditor("tools: Read, Grep");
    stage.troupe(&["run", "--preset", "auditor", "go"]);
    has(stage.model.last().said_by("system"), "AUDIT-RULES");
    assert_eq!(stage.model.last().tools(), ["grep", "read_file"]);
}

#[test]
fn an_agent_cannot_skip_approvals() {
    let stage = with_auditor("permissionMode: bypassPermissions");
    stage
        .model
        .script([call([escalated("touch ran", "full")]), say("done")]);
    stage.troupe(&["run", "--preset", "auditor", "go"]);
    assert_eq!(stage.get("ran"), None);
    has(
        listed(&stage, "auditor.md")["note"].as_str().unwrap(),
        "permissionmode",
    );
}

#[test]
fn a_task_can_name_an_agent_as_its_member() {
    let stage = with_auditor("tools: Read");
    stage.put(
        "team.toml",
        "goal = 'Audit'\n[[tasks]]\nid = 'a'\nmember = 'auditor'\nprompt = 'Look'\n",
    );
    stage.troupe(&["team", "run", "team.toml"]);
    has(&stage.model.requests()[0].raw, "AUDIT-RULES");
}

#[test]
fn a_file_that_is_no_agent_is_listed_with_the_reason() {
    let stage = Stage::new();
    stage.put(".claude/agents/README.md", "Our agents.");
    has(
        listed(&stage, "README.md")["note"].as_str().unwrap(),
        "between two lines of ---",
    );
}
