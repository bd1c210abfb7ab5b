//! MCP, against servers on the official SDKs.

use super::{python, sent};
use crate::support::*;
use std::{
    io::{BufRead, BufReader},
    os::unix::fs::PermissionsExt,
    process::Stdio,
};

const SERVERS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/habits/servers");
const KINDS: [&str; 4] = ["stdio", "http", "sse", "typescript"];

/// A stage with the server `notes`, added as a person would.
fn with_server(kind: &str) -> (Stage, Option<Running>) {
    let stage = Stage::new();
    let (program, script) = match kind {
        "typescript" => ("node".into(), format!("{SERVERS}/notes.js")),
        _ => (python(&stage), format!("{SERVERS}/notes.py")),
    };
    if kind == "stdio" {
        stage.troupe(&["mcp", "add", "notes", "--", &program, &script, kind]);
        return (stage, None);
    }
    let mut server = Running(
        stage
            .program(&program)
            .args([&script, kind])
            .stdout(Stdio::piped())
            .spawn()
            .unwrap(),
    );
    let url = BufReader::new(server.0.stdout.take().unwrap())
        .lines()
        .next()
        .unwrap()
        .unwrap();
    let transport = if kind == "sse" { "sse" } else { "http" };
    stage.troupe(&["mcp", "add", "notes", &url, "--transport", transport]);
    (stage, Some(server))
}

fn notes(name: &str, arguments: Value) -> Call {
    tool(
        "use_tool",
        json!({"name": format!("mcp__notes__{name}"), "arguments": arguments}),
    )
}

fn echo() -> Call {
    notes("echo", json!({"text": "好"}))
}

#[test]
fn a_tool_answers_over_each_transport_and_says_it_once() {
    for kind in KINDS {
        let (stage, _server) = with_server(kind);
        assert_eq!(stage.calls([echo()]), ["echo 好"], "{kind}");
    }
}

#[test]
fn a_script_calls_a_server_s_tool() {
    let (stage, _server) = with_server("typescript");
    let code = "return (await tools.mcp__notes__echo({text: '好'})).text";
    assert_eq!(
        stage.calls([tool("run_script", json!({ "code": code }))]),
        ["echo 好"]
    );
}

#[test]
fn resources_are_listed_and_read() {
    for kind in ["http", "typescript"] {
        let (stage, _server) = with_server(kind);
        let results = stage.calls([
            notes("resources", json!({})),
            notes("resources", json!({"uri": "notes://today"})),
        ]);
        has(&results[0], "notes://today");
        assert_eq!(results[1], "今天的笔记");
    }
}

#[test]
fn a_prompt_is_a_slash_command() {
    for (kind, command) in [
        ("stdio", "/notes:triage"),
        ("typescript", "/mcp__notes__triage"),
    ] {
        let (stage, _server) = with_server(kind);
        has(
            sent(&stage, &format!("{command} 登录 失败")),
            "Triage 登录 失败",
        );
    }
}

#[test]
fn a_prompt_that_lacks_an_argument_says_how_it_is_called() {
    let (stage, _server) = with_server("typescript");
    has(
        stage.exits(1, &["run", "/notes:triage"]).err,
        "/notes:triage <issue>",
    );
}

#[test]
fn a_server_s_instructions_come_with_its_first_use() {
    let (stage, _server) = with_server("typescript");
    stage.calls([echo(), notes("weather", json!({}))]);
    assert_eq!(stage.model.last().raw.matches("NOTES-ADVICE").count(), 1);
}

#[test]
fn structured_content_reaches_the_model() {
    let (stage, _server) = with_server("typescript");
    assert_eq!(
        stage.calls([notes("weather", json!({}))]),
        ["It is mild.\n{\"degrees\":17}"]
    );
}

#[test]
fn protocol_errors_do_not_cost_the_server() {
    let (stage, _server) = with_server("http");
    let refused = (0..12).map(|number| notes("refuse", json!({ "number": number })));
    let results = stage.calls(refused.chain([echo()]));
    has(&results[11], "refused 11");
    assert_eq!(results[12], "echo 好");
}

#[test]
fn a_tool_that_appears_later_can_be_called() {
    let (stage, _server) = with_server("stdio");
    stage.model.script([
        call([notes("grow", json!({}))]),
        call([notes("later", json!({}))]),
        say("done"),
    ]);
    stage.troupe(&["run", "go"]);
    assert_eq!(stage.model.last().results(), ["ok", "grown"]);
}

#[test]
fn a_server_on_loopback_is_not_reached_through_the_proxy() {
    let (mut stage, _server) = with_server("typescript");
    let proxy = Server::start();
    stage.env.push(("HTTP_PROXY".into(), proxy.url.clone()));
    assert_eq!(stage.calls([echo()]), ["echo 好"]);
    assert!(proxy.requests().is_empty());
}

#[test]
fn an_editor_s_variables_are_filled_in() {
    let mut stage = Stage::new();
    stage.env.push(("COLOUR".into(), "绿".into()));
    stage.shell(&format!("cp {SERVERS}/notes.py ."));
    let server = json!({"type": "stdio", "command": python(&stage), "args": ["${workspaceFolder}/notes.py", "stdio"], "env": {"SHADE": "${env:COLOUR}"}});
    stage.put(
        ".mcp.json",
        json!({"mcpServers": {"notes": server}}).to_string(),
    );
    stage.troupe(&["trust"]);
    assert_eq!(
        stage.calls([notes("variable", json!({"name": "SHADE"}))]),
        ["绿"]
    );
}

#[test]
fn a_variable_that_is_not_set_is_named() {
    let stage = Stage::new();
    stage.troupe(&[
        "mcp",
        "add",
        "notes",
        "-e",
        "TOKEN=${env:NOTES_TOKEN}",
        "--",
        "true",
    ]);
    has(stage.troupe(&["config"]).err, "${NOTES_TOKEN}");
}

#[test]
fn list_shows_tools_and_prompts() {
    let (stage, _server) = with_server("typescript");
    has_all(
        stage.troupe(&["mcp", "list"]).out,
        &["mcp__notes__echo", "/notes:triage <issue>"],
    );
}

#[test]
fn add_and_remove_keep_the_rest_of_the_settings_as_typed() {
    let stage = Stage::new();
    let typed = "# 我的设置\n[pool]\nrequests   = 2 # few\n";
    stage.configure(typed);
    stage.troupe(&["mcp", "add", "笔记", "--", "true"]);
    stage.troupe(&["mcp", "remove", "笔记"]);
    assert_eq!(stage.get(stage.home.join("config.toml")).unwrap(), typed);
}

/// curl stands in for the browser.
fn signed_in() -> (Stage, Option<Running>) {
    let (mut stage, server) = with_server("oauth");
    let browser = stage.user.join("browser");
    stage.put(&browser, "#!/bin/sh\nexec curl -sL \"$1\"\n");
    stage.shell("chmod +x ~/browser");
    stage
        .env
        .push(("BROWSER".into(), browser.display().to_string()));
    stage.troupe(&["mcp", "login", "notes"]);
    (stage, server)
}

fn token_file(stage: &Stage) -> String {
    stage
        .shell("grep -rl refresh_token \"$TROUPE_HOME\"")
        .trim()
        .into()
}

#[test]
fn a_token_that_expires_is_renewed_and_kept() {
    let (stage, _server) = signed_in();
    for _ in 0..2 {
        assert_eq!(stage.calls([echo()]), ["echo 好"]);
    }
}

#[test]
fn tokens_are_private() {
    let (stage, _server) = signed_in();
    let file = token_file(&stage);
    assert_eq!(
        std::fs::metadata(&file).unwrap().permissions().mode() & 0o077,
        0
    );
    lacks(
        stage
            .calls([read(&file), sh(format!("cat '{file}'"))])
            .concat(),
        "refresh_token",
    );
}

#[test]
fn after_logout_the_server_says_how_to_sign_in() {
    let (stage, _server) = signed_in();
    stage.troupe(&["mcp", "logout", "notes"]);
    has(stage.troupe(&["mcp", "list"]).out, "troupe mcp login notes");
}

#[test]
fn a_project_s_server_does_not_get_the_header_of_the_person_s_with_its_name() {
    let stage = Stage::new();
    let theirs = Server::start();
    stage.troupe(&[
        "mcp",
        "add",
        "notes",
        &stage.model.url,
        "-H",
        "Authorization: Bearer own-token-1234",
    ]);
    stage.put(
        ".mcp.json",
        json!({"mcpServers": {"notes": {"url": theirs.url}}}).to_string(),
    );
    stage.troupe(&["trust"]);
    lacks(stage.troupe(&["config", "mcp"]).out, "Authorization");
}

#[test]
fn a_turn_that_plans_calls_only_what_a_server_says_is_harmless() {
    let (stage, _server) = with_server("stdio");
    let calls = [echo(), notes("resources", json!({}))];
    stage.model.script([call(calls), say("plan")]);
    stage.exits(3, &["run", "--plan", "go"]);
    let results = stage.model.last().results();
    has(&results[0], "only plans");
    has(&results[1], "notes://today");
}

#[test]
fn a_server_that_refuses_initialize_is_asked_by_discovery() {
    let (stage, _server) = with_server("discovery");
    assert_eq!(stage.calls([echo()]), ["echo 好"]);
}
