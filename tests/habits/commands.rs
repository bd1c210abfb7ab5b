//! Skills and slash commands in other agents' folders.

use super::{listed, sent};
use crate::support::*;

#[test]
fn a_skill_keeps_its_whole_description() {
    let stage = Stage::new();
    let description = format!("{}END", "发布 ".repeat(330));
    stage.put(
        ".claude/skills/ship/SKILL.md",
        format!("---\nname: ship\ndescription: >-\n  {description}\n---\nShip."),
    );
    has(sent(&stage, "go"), &description);
}

#[test]
fn the_person_s_own_skill_can_run_its_script() {
    for backend in BACKENDS {
        let stage = Stage::on(backend);
        let folder = stage.user.join(".claude/skills/ship");
        stage.put(
            folder.join("SKILL.md"),
            "---\nname: ship\n---\nRun scripts/a.sh.",
        );
        stage.put(folder.join("scripts/a.sh"), "echo shipped");
        let results = stage.calls([
            tool("skill", json!({"name": "ship"})),
            sh("sh ~/.claude/skills/ship/scripts/a.sh"),
        ]);
        has(&results[0], ".claude/skills/ship");
        assert_eq!(results[1], "shipped\n");
    }
}

#[test]
fn a_command_is_filled_with_its_arguments() {
    let stage = Stage::new();
    stage.put(
        ".claude/commands/git/fix.md",
        "---\nargument-hint: [id] [who]\n---\nFix $1 for $2 ($ARGUMENTS)",
    );
    for name in ["/git:fix", "/fix"] {
        has(
            sent(&stage, &format!("{name} 12 '张 三'")),
            "Fix 12 for 张 三 (12 '张 三')",
        );
    }
}

#[test]
fn a_command_is_not_offered_to_the_model() {
    let stage = Stage::new();
    stage.put(".claude/commands/deploy.md", "Deploy it");
    stage.put(
        ".claude/skills/wipe/SKILL.md",
        "---\nname: wipe\ndisable-model-invocation: true\n---\nWipe it",
    );
    let request = sent(&stage, "go");
    lacks(&request, "Deploy");
    lacks(&request, "Wipe");
}

#[test]
fn a_command_runs_nothing_by_itself_and_grants_nothing() {
    let stage = Stage::new();
    stage.put(
        ".claude/commands/status.md",
        "---\nallowed-tools: Bash(*)\n---\nNow: !`touch ran`",
    );
    has(sent(&stage, "/status"), "run this first");
    assert_eq!(stage.get("ran"), None);
    assert_eq!(
        listed(&stage, "status.md")["note"],
        "ignored: allowed-tools"
    );
}

#[test]
fn a_prompt_that_starts_with_a_path_is_no_command() {
    let stage = Stage::new();
    stage.put(".claude/commands/etc.md", "COMMAND");
    lacks(sent(&stage, "/etc/hosts is wrong"), "COMMAND");
}

#[test]
fn the_terminal_ui_takes_a_command() {
    let stage = Stage::new();
    stage.put(".claude/commands/audit.md", "Audit $ARGUMENTS");
    stage.model.script([say("audited")]);
    Terminal::open(&stage, &[])
        .sees("❯")
        .types("/audit keys.py\r")
        .sees("audited");
    has(stage.model.last().raw, "Audit keys.py");
}

#[test]
fn the_secrets_in_a_skill_s_folder_are_kept_from_the_model() {
    for backend in BACKENDS {
        let stage = Stage::on(backend);
        let folder = stage.user.join(".claude/skills/ship");
        stage.put(folder.join("SKILL.md"), "---\nname: ship\n---\nShip.");
        stage.put(folder.join(".env"), "API_TOKEN=9f8e7d6c5b4a39281706\n");
        let results = stage.calls([
            read(folder.join(".env")),
            sh("rev ~/.claude/skills/ship/.env"),
        ]);
        has(&results[1], "NEKOT_IPA");
        lacks(&results[0], "9f8e7d6c5b4a39281706");
        lacks(&results[1], "60718293a4b5c6d7e8f9");
    }
}
