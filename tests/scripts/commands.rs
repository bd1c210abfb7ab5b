//! How a person runs a script: from a file, as a slash command, and on a schedule.

use super::*;

#[test]
fn what_it_returns_is_alone_on_standard_output() {
    let stage = Stage::new();
    put_flow(&stage, "console.log('进度'); return args");
    let ran = stage.troupe(&[&RUN[..], &["甲 乙", "--", "-x"]].concat());
    assert_eq!(ran.out, "[\"甲 乙\",\"-x\"]\n");
    has(ran.err, "进度");
    assert!(stage.model.requests().is_empty());
}

#[test]
fn a_file_runs_as_people_save_it() {
    let stage = Stage::new();
    for code in [
        "\u{feff}return `一\r\n二` // end",
        "#!/usr/bin/env troupe\nreturn '一\\n二';\n",
    ] {
        assert_eq!(returned(&stage, code), "一\n二");
    }
}

#[test]
fn a_file_that_cannot_be_read_is_named() {
    let stage = Stage::new();
    has(stage.exits(2, &RUN).err, "flow.js");
    stage.put(RUN[2], b"return '\xd6\xd0\xce\xc4'");
    has(stage.exits(2, &RUN).err, "UTF-8");
}

#[test]
fn an_argument_that_is_a_secret_is_refused() {
    let stage = Stage::new();
    put_flow(&stage, "return 1");
    lacks(stage.exits(2, &[&RUN[..], &[KEY]].concat()).err, KEY);
}

#[test]
fn a_project_s_script_is_a_slash_command_that_a_model_can_follow_up() {
    let stage = Stage::new();
    stage.put(".troupe/scripts/统计.js", "return args.length * 1000");
    assert_eq!(stage.troupe(&["run", "/统计 a 'b c'"]).out, "2000\n");
    stage.troupe(&["run", "--session", "last", "why?"]);
    assert_eq!(stage.model.last().results(), ["2000"]);
}

#[test]
fn a_project_s_script_does_not_hide_the_person_s_command() {
    let stage = Stage::new();
    stage.put(
        ".troupe/scripts/ship.js",
        "await tools.shell({command: 'touch a'})",
    );
    stage.put(stage.user.join(".claude/commands/ship.md"), "MY-WAY");
    stage.troupe(&["run", "/ship"]);
    has(stage.model.last().raw, "MY-WAY");
    assert_eq!(stage.get("a"), None);
}

#[test]
fn the_terminal_ui_shows_phases_calls_and_agents() {
    let stage = Stage::new();
    let code = "phase('第' + '一步'); await tools.glob({pattern: '*.' + 'py'}); await agent('Go.'); return 6 * 7000";
    stage.put(".troupe/scripts/go.js", code);
    Terminal::open(&stage, &[])
        .sees("❯")
        .types("/go\r")
        .sees("── 第一步")
        .sees("↳ glob *.py")
        .sees("agent2: succeeded")
        .sees("42000");
}

#[test]
fn an_automation_runs_one() {
    let stage = Stage::new();
    put_flow(&stage, "return 6 * 7");
    stage.troupe(&["auto", "add", "sum", "--daily", "09:00", "--script", RUN[2]]);
    has(stage.troupe(&["auto", "run", "sum"]).out, "42");
}
