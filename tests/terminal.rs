//! The terminal UI.

use crate::support::*;

fn open(stage: &Stage) -> Terminal {
    let mut terminal = Terminal::open(stage, &[]);
    terminal.sees("coding · scripted");
    terminal
}

#[test]
fn a_wide_character_takes_two_columns_of_the_prompt() {
    let stage = Stage::new();
    let mut terminal = open(&stage);
    terminal.types("修改它们\u{7f}").sees("❯ 修改它\n");
    until(|| terminal.cursor_column() == 8);
}

/// Starts a turn that edits a file, which was attached by completing its name.
fn start_an_edit(stage: &Stage) -> Terminal {
    stage.put("说明.md", "旧的\n");
    stage.model.script([
        call([read("说明.md"), edit("说明.md", "旧的", "新的")]),
        say("# 完成\n**改好了**\u{1b}]0;x\u{7}\n```rust\nlet a = 1;\n```"),
    ]);
    let mut terminal = open(stage);
    terminal.types("修改它").sees("❯ 修改它\n");
    terminal.types("\n@说").sees("@说明.md");
    terminal.types("\t\r");
    terminal
}

/// Runs that turn to its end.
fn edit_an_attached_file(stage: &Stage) -> Terminal {
    let mut terminal = start_an_edit(stage);
    terminal.sees("Changed 1 file");
    terminal
}

#[test]
fn an_attached_file_follows_the_prompt() {
    let stage = Stage::new();
    let _terminal = edit_an_attached_file(&stage);
    has(
        stage.model.last().said_by("user"),
        "修改它\n@说明.md \n\nFile 说明.md",
    );
}

#[test]
fn an_edit_is_shown_as_a_diff() {
    let stage = Stage::new();
    start_an_edit(&stage).sees("+新的");
}

#[test]
fn an_answer_is_rendered_without_its_control_sequences() {
    let stage = Stage::new();
    let mut terminal = start_an_edit(&stage);
    terminal.sees("完成\n改好了").sees("Changed 1 file");
    lacks(terminal.raw(), "\u{1b}]0;");
}

#[test]
fn the_undo_command_restores_a_file() {
    let stage = Stage::new();
    let mut terminal = edit_an_attached_file(&stage);
    terminal.types("/und\t\r").sees("restored 说明.md");
    assert_eq!(stage.get("说明.md").unwrap(), "旧的\n");
}

#[test]
fn the_undo_command_names_a_file_that_it_cannot_restore() {
    let stage = Stage::new();
    stage.shell("truncate -s 40M huge");
    stage
        .model
        .script([call([sh("echo x >>huge; echo x >small")]), say("done")]);
    let mut terminal = open(&stage);
    terminal.types("go\r").sees("Changed 2 files");
    terminal.types("/undo\r").sees("huge cannot be restored");
}

/// After a turn, runs a command of the person's own, and recalls it with the up arrow.
fn recall_a_command(stage: &Stage) -> Terminal {
    let mut terminal = edit_an_attached_file(stage);
    terminal.types("!echo $((6*7))\r").sees("\n42");
    terminal.types("\u{1b}[A").sees("❯ !echo");
    terminal
}

#[test]
fn the_person_s_own_command_is_run_from_the_prompt() {
    let stage = Stage::new();
    recall_a_command(&stage);
}

#[test]
fn ctrl_d_on_a_cleared_prompt_leaves_the_terminal_restored() {
    let stage = Stage::new();
    let mut terminal = recall_a_command(&stage);
    terminal.types("\u{3}\u{4}");
    assert_eq!(terminal.process.code(), Some(0));
    assert!(terminal.is_restored());
}

/// Steers a turn and queues a message. Then allows a command and goes on at the step limit, until the queued message
/// has its own turn in a long command.
fn steer_and_queue(stage: &Stage) -> Terminal {
    stage.configure("modes.coding.max_steps = 2");
    stage.model.script([
        call([sh(&stage.nap)]),
        call([escalated(">~/granted", "full")]),
        call([sh("true")]),
        say("first answer"),
        call([sh(&stage.nap)]),
    ]);
    let mut terminal = open(stage);
    terminal.types("go\r");
    stage.wait_for_nap();
    terminal.types("left\r").sees("steer: left");
    terminal.types("later\t").sees("queue: later");
    stage.wake();
    terminal.sees("[y] once").types("y");
    terminal.sees("Enter continues").types("\r");
    terminal.sees("first answer");
    stage.wait_for_nap();
    terminal
}

#[test]
fn enter_steers_a_turn_while_tab_waits_for_the_next() {
    let stage = Stage::new();
    let _terminal = steer_and_queue(&stage);
    let requests = stage.model.requests();
    assert_eq!(requests[1].prompts(), "go\nleft");
    assert_eq!(requests[4].prompts(), "go\nleft\nlater");
}

#[test]
fn one_key_grants_an_approval() {
    let stage = Stage::new();
    let _terminal = steer_and_queue(&stage);
    assert!(stage.user.join("granted").exists());
}

#[test]
fn escape_interrupts_a_turn() {
    let stage = Stage::new();
    let mut terminal = steer_and_queue(&stage);
    terminal.types("\u{1b}").sees("Turn 3 interrupted");
}

#[test]
fn sigterm_leaves_the_terminal_restored() {
    let stage = Stage::new();
    stage.model.script([call([sh(&stage.nap)])]);
    let mut terminal = open(&stage);
    terminal.types("go\r");
    stage.wait_for_nap();
    terminal.types("\u{1b}").sees("Turn 1 interrupted");
    terminal.process.signal(libc::SIGTERM);
    assert_eq!(terminal.process.code(), Some(130));
    assert!(terminal.is_restored());
}

/// Pastes two lines, widens the terminal and types on.
fn paste_and_resize(stage: &Stage) -> Terminal {
    let mut terminal = open(stage);
    terminal
        .types("\u{1b}[200~fix the code\rsecond line\u{1b}[201~")
        .sees("  second line");
    terminal.resize(120, 50).types(" wide").sees("line wide");
    terminal
}

#[test]
fn a_pasted_line_break_sends_nothing() {
    let stage = Stage::new();
    let _terminal = paste_and_resize(&stage);
    assert!(stage.model.requests().is_empty());
}

#[test]
fn a_resize_draws_nothing_twice() {
    let stage = Stage::new();
    let terminal = paste_and_resize(&stage);
    assert_eq!(terminal.text().matches('❯').count(), 1);
    assert_eq!(terminal.text().matches("context 0%").count(), 1);
}

#[test]
fn shift_tab_takes_the_suggested_mode() {
    let stage = Stage::new();
    let mut terminal = paste_and_resize(&stage);
    terminal
        .types("\u{3}What is a monad?")
        .sees("Shift+Tab: qa");
    terminal.types("\u{1b}[Z\r").sees("done");
    assert!(stage.model.last().tools().is_empty());
}

/// Starts with no model, and with the scripted server in Ollama's place.
fn start_without_a_model(stage: &mut Stage) -> Terminal {
    stage
        .env
        .retain(|(name, _)| !name.starts_with("TROUPE_") || name == "TROUPE_HOME");
    stage
        .env
        .push(("OLLAMA_HOST".into(), stage.model.url.clone()));
    let mut terminal = Terminal::open(stage, &[]);
    terminal.sees("No model is set yet");
    terminal
}

#[test]
fn a_first_start_offers_the_models_of_a_running_ollama() {
    let mut stage = Stage::new();
    stage.model.describe(json!({"id": "qwen3:8b"}), json!({}));
    let mut terminal = start_without_a_model(&mut stage);
    terminal
        .sees("a  ollama:qwen3:8b")
        .types("a")
        .sees("Saved in");
    has(
        stage.get(stage.home.join("model.toml")).unwrap(),
        "ollama:qwen3:8b",
    );
}

#[test]
fn a_first_start_offers_the_embedded_model_with_its_size() {
    let mut stage = Stage::new();
    let mut terminal = start_without_a_model(&mut stage);
    terminal.sees("6 GB download").types("6").sees("Saved in");
    has(
        stage.get(stage.home.join("model.toml")).unwrap(),
        "local:HuggingFaceTB/SmolLM3-3B",
    );
}

/// Enters the scripted model with its key, and runs a turn.
fn set_up_a_model(stage: &mut Stage) -> Terminal {
    let mut terminal = start_without_a_model(stage);
    terminal.types("5");
    terminal
        .sees("base URL")
        .types(&format!("{}/v1\n", stage.model.url));
    terminal.sees("name:").types("scripted\n");
    terminal.sees("not shown").types(&format!("{KEY}\n"));
    terminal.sees("coding · scripted").types("hi\r");
    terminal.sees("done");
    terminal
}

#[test]
fn a_first_start_sets_up_a_model() {
    let mut stage = Stage::new();
    let _terminal = set_up_a_model(&mut stage);
    has(stage.model.last().head, KEY);
}

#[test]
fn a_key_that_is_typed_stays_private() {
    let mut stage = Stage::new();
    let terminal = set_up_a_model(&mut stage);
    lacks(terminal.raw(), KEY);
    assert_eq!(stage.shell("stat -c %a $TROUPE_HOME/model.toml"), "600\n");
}

#[test]
fn a_word_typed_while_an_approval_waits_grants_nothing() {
    let stage = Stage::new();
    let touch = tool(
        "shell",
        json!({"command": "touch ran", "escalate": "needed"}),
    );
    stage
        .model
        .script([call([touch]), say("| 甲 | b |\n|-|-|\n| 1 | 2 |")]);
    let mut terminal = open(&stage);
    terminal.types("go\r").sees("[a] always");
    terminal.types("also stop").sees("❯ also stop");
    terminal.types("\u{1b}").sees("甲 │ b\n───┼──\n1  │ 2");
    assert_eq!(stage.get("ran"), None);
}

#[test]
fn each_result_is_under_its_own_call() {
    let stage = Stage::new();
    stage.put("a", "FIRST");
    stage.put("b", "SECOND");
    stage
        .model
        .script([call([read("a"), read("b")]), say("done")]);
    let mut terminal = open(&stage);
    terminal.types("go\r").sees("done");
    let text = terminal.text();
    let lines: Vec<&str> = text.lines().collect();
    for (title, content) in [("* read_file a", "FIRST"), ("* read_file b", "SECOND")] {
        let result = lines
            .iter()
            .position(|line| line.contains(content))
            .unwrap();
        assert_eq!(lines[result - 1], title, "{text}");
    }
}

#[test]
fn a_failed_edit_shows_no_diff() {
    let stage = Stage::new();
    stage
        .model
        .script([call([edit("gone", "旧的", "新的")]), say("done")]);
    let mut terminal = open(&stage);
    terminal.types("go\r").sees("✗ edit_file gone").sees("done");
    lacks(terminal.text(), "+新的");
}

#[test]
fn a_reply_wraps_between_words() {
    let stage = Stage::new();
    stage.model.script([say(&format!(
        "{}**注意：**完",
        "seventeen ".repeat(7).replace("n ", "n, ")
    ))]);
    open(&stage).types("go\r").sees("seventeen, 注\n意：完");
}

#[test]
fn a_paste_is_one_prompt_whatever_the_terminal_sends() {
    for pasted in [
        "\x1b[200~一\x1b[106;5u二\x1b[13;1u三\x1b[201~",
        "一\r二\r\n三",
    ] {
        let stage = Stage::new();
        open(&stage)
            .types(pasted)
            .sees("  三")
            .types("\r")
            .sees("done");
        has(stage.model.requests()[0].said_by("user"), "一\n二\n三");
    }
}

#[test]
fn a_paste_with_line_feeds_keeps_its_tabs() {
    let stage = Stage::new();
    open(&stage)
        .types("if a:\n\tpass")
        .sees("pass")
        .types("\r")
        .sees("done");
    has(stage.model.requests()[0].said_by("user"), "if a:\n\tpass");
}

#[test]
fn the_bell_rings_for_an_approval() {
    let stage = Stage::new();
    stage.model.script([call([escalated("true", "network")])]);
    let mut terminal = open(&stage);
    lacks(terminal.raw(), "\x07");
    terminal.types("go\r").sees("[y]");
    until(|| terminal.raw().contains('\x07'));
}
