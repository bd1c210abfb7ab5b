//! The terminal UI.

use crate::support::*;

fn open(s: &Stage) -> Terminal {
    let mut terminal = Terminal::open(s, &[]);
    terminal.sees("coding · scripted");
    terminal
}

#[test]
fn a_turn_in_chinese_with_an_attachment_a_diff_and_an_undo() {
    let s = Stage::new();
    s.put("说明.md", "旧的\n");
    s.model.script([
        call([read("说明.md"), edit("说明.md", "旧的", "新的")]),
        say("# 完成\n**改好了**\u{1b}]0;x\u{7}\n```rust\nlet a = 1;\n```"),
    ]);
    let mut terminal = open(&s);
    terminal.types("修改它们\u{7f}").sees("❯ 修改它\n");
    until(|| terminal.cursor_column() == 8);
    terminal
        .types("\n@说")
        .sees("@说明.md")
        .types("\t\r")
        .sees("+新的")
        .sees("完成\n改好了")
        .sees("Changed 1 file");
    has(
        s.model.last().said_by("user"),
        "修改它\n@说明.md \n\nFile 说明.md",
    );
    lacks(terminal.raw(), "\u{1b}]0;");
    terminal
        .types("/und\t\r")
        .sees("restored 说明.md")
        .types("!echo $((6*7))\r")
        .sees("\n42")
        .types("\u{1b}[A")
        .sees("❯ !echo")
        .types("\u{3}\u{4}");
    assert!(
        terminal.process.code() == Some(0)
            && terminal.is_restored()
            && s.get("说明.md").unwrap() == "旧的\n"
    );
}

#[test]
fn steering_queueing_an_approval_an_interrupt_and_one_key_at_the_step_limit() {
    let s = Stage::new();
    s.configure("modes.coding.max_steps = 2");
    let asks = tool(
        "shell",
        json!({"command": ">~/granted", "escalate": "needed", "needs": "full"}),
    );
    s.model.script([
        call([sh(&s.nap)]),
        call([asks]),
        call([sh("true")]),
        say("first answer"),
        call([sh(&s.nap)]),
    ]);
    let mut terminal = open(&s);
    terminal.types("go\r");
    s.wait_for_nap();
    terminal
        .types("left\r")
        .sees("steer: left")
        .types("later\t")
        .sees("queue: later");
    s.wake();
    terminal
        .sees("[y] once")
        .types("y")
        .sees("Enter continues")
        .types("\r")
        .sees("first answer");
    s.wait_for_nap();
    terminal.types("\u{1b}").sees("Turn 3 interrupted");
    assert_eq!(
        [1, 4].map(|n| s.model.requests()[n].prompts()),
        ["go\nleft", "go\nleft\nlater"]
    );
    terminal.process.signal(libc::SIGTERM);
    assert!(
        terminal.process.code() == Some(130)
            && terminal.is_restored()
            && s.user.join("granted").exists()
    );
}

#[test]
fn a_resize_and_a_paste_leave_one_prompt_and_one_status_line() {
    let s = Stage::new();
    let mut terminal = open(&s);
    terminal
        .types("\u{1b}[200~fix the code\rsecond line\u{1b}[201~")
        .sees("  second line")
        .resize(120, 50)
        .types(" wide")
        .sees("line wide");
    assert_eq!(
        [
            terminal.text().matches('❯').count(),
            terminal.text().matches("context 0%").count(),
            s.model.requests().len()
        ],
        [1, 1, 0]
    );
    terminal
        .types("\u{3}What is a monad?")
        .sees("Shift+Tab: qa")
        .types("\u{1b}[Z\r")
        .sees("done");
    assert!(s.model.last().tools().is_empty());
}

#[test]
fn a_first_start_sets_up_a_model_and_keeps_its_key_private() {
    let mut s = Stage::new();
    s.env
        .retain(|(name, _)| !name.starts_with("TROUPE_") || name == "TROUPE_HOME");
    let mut terminal = Terminal::open(&s, &[]);
    terminal
        .sees("demonstration")
        .types("5")
        .sees("base URL")
        .types(&format!("{}/v1\n", s.model.url))
        .sees("name:")
        .types("scripted\n");
    terminal
        .sees("not shown")
        .types(&format!("{KEY}\n"))
        .sees("coding · scripted")
        .types("hi\r")
        .sees("done");
    has(s.model.last().head, KEY);
    lacks(terminal.raw(), KEY);
    assert_eq!(s.shell("stat -c %a $TROUPE_HOME/model.toml"), "600\n");
}

#[test]
fn a_word_typed_while_an_approval_waits_grants_nothing() {
    let s = Stage::new();
    s.model.script([
        call([tool(
            "shell",
            json!({"command": "touch ran", "escalate": "needed"}),
        )]),
        say("| 甲 | b |\n|-|-|\n| 1 | 2 |"),
    ]);
    let mut terminal = open(&s);
    terminal
        .types("go\r")
        .sees("[a] always")
        .types("also stop")
        .sees("❯ also stop")
        .types("\u{1b}")
        .sees("甲 │ b\n───┼──\n1  │ 2");
    assert_eq!(s.get("ran"), None);
}
