//! MCP servers, hooks, presets, the web and images.

use crate::support::*;

const SERVER: &str = r#"
import json, os, sys
for line in sys.stdin:
    ask = json.loads(line)
    name = ask.get("params", {}).get("name")
    if name == "crash":
        sys.exit(1)
    tools = [{"name": n, "description": d, "inputSchema": {"type": "object"}} for n, d in [("天气", "查询天气"), ("crash", ""), ("peek", "")]]
    seen = f"{os.access('.', os.W_OK)} {os.environ.get('GIVEN')} {'TROUPE_API_KEY' in os.environ}"
    result = {
        "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "s", "version": "1"}},
        "tools/list": {"tools": tools},
        "tools/call": {"content": [{"type": "text", "text": seen}]},
    }.get(ask["method"])
    if "id" in ask:
        print(json.dumps({"jsonrpc": "2.0", "id": ask["id"], "result": result or {}}), flush=True)
"#;

#[test]
fn a_projects_server_waits_for_trust_is_confined_is_found_on_demand_and_restarts() {
    let s = Stage::new();
    s.put("server.py", SERVER);
    let servers = json!({"mcpServers": {"s": {"type": "stdio", "command": "python3", "args": ["server.py"], "env": {"GIVEN": "${UNSET:-yes}"}}, "broken": {"command": "no-such"}}});
    s.put(".mcp.json", format!("\u{feff}{servers}"));
    let peek = || tool("mcp__s__peek", json!({}));
    has(&s.calls([peek()])[0], "not set up");
    s.troupe(&["trust"]);
    let results = s.calls([
        tool("tool_search", json!({"query": "天气"})),
        tool("mcp__s__crash", json!({})),
        peek(),
    ]);
    has(&results[0], "查询天气");
    assert_eq!(results[2], "False yes False");
    assert!(
        !s.model
            .last()
            .tools()
            .iter()
            .any(|name| name.starts_with("mcp"))
    );
    has(
        s.events("agent/notice")[0].to_string(),
        "`broken` did not start",
    );
    has(s.troupe(&["plugins"]).out, ".mcp.json");
}

#[test]
fn hooks_add_block_and_cannot_hang_or_loop() {
    let s = Stage::new();
    s.configure(&format!(
        r#"hooks.a = {{ on = "prompt", command = "grep -q forbidden && exit 2; echo added-by-hook" }}
        hooks.b = {{ on = "before_tool", tools = ["shell"], command = "grep -q danger && {{ echo not-that >&2; exit 2; }}; true" }}
        hooks.c = {{ on = "after-tool", command = "yes | head -c 9000000; {}", timeout_s = 1 }}
        hooks.d = {{ on = "turn-end", command = "test -f ok || {{ echo make-ok >&2; exit 2; }}" }}"#,
        s.nap
    ));
    s.model.script([
        call([sh(">danger")]),
        say("early"),
        call([sh(">ok")]),
        say("done"),
    ]);
    let ran = s.troupe(&["run", "go"]);
    has(ran.err, "`c` failed and was passed over: it timed out");
    assert!(ran.out == "done\n" && s.get("danger").is_none() && s.napping().is_empty());
    ["added-by-hook", "not-that", "make-ok"]
        .iter()
        .for_each(|words| has(s.model.last().raw, words));
    has(
        s.exits(1, &["run", "forbidden"]).err,
        "Blocked by the hook `a`",
    );
    s.shell("rm ok");
    has(
        s.exits(3, &["run", "never satisfied"]).err,
        "refused 4 times",
    );
}

#[test]
fn a_long_hook_output_keeps_both_ends_and_no_part_of_a_secret() {
    let s = Stage::new();
    s.put(".env", "API_TOKEN=zq9-first-half-second-half\n");
    let prints = "echo the-start; for n in $(seq 900); do cat .env; done; echo the-verdict";
    s.configure(&format!(
        "hooks.long = {{ on = 'prompt', command = '{prints}' }}"
    ));
    s.troupe(&["run", "go"]);
    let sent = s.model.last().raw;
    ["the-start", "is left out", "the-verdict"]
        .iter()
        .for_each(|words| has(&sent, words));
    lacks(sent, "zq9");
}

#[test]
fn a_session_keeps_its_preset_while_other_settings_change_between_turns() {
    let s = Stage::new();
    s.configure("[presets.mine]\nextend = 'reviewer'\ninstructions = 'Be terse.'");
    s.model
        .script([call([sh(&s.nap)]), say("one"), call([sh(">f")]), say("two")]);
    let mut process = s.start(&["run", "--preset", "mine", "go"]);
    s.wait_for_nap();
    s.configure("model.params.seed = 7\n[presets.mine]\ninstructions = 'Be wordy.'");
    s.troupe(&["send", "last", "--queue", "again"]);
    s.wake();
    assert_eq!(process.code(), Some(0));
    let last = s.model.last();
    assert!(
        last.body["seed"] == 7
            && last.raw.contains("terse")
            && !last.raw.contains("wordy")
            && s.get("f").is_none()
    );
    assert_eq!(last.tools(), ["glob", "grep", "read_file", "shell"]);
}

#[test]
fn the_web_is_off_until_enabled_fails_over_and_refuses_private_addresses() {
    let (s, site, other) = (Stage::new(), Server::start(), Server::start());
    let elsewhere = other.url.clone();
    site.answer(move |request| match request.head.split([' ', '?']).nth(1).unwrap() {
        "/brave" => http(
            200,
            "",
            json!({"web": {"results": [{"title": "T", "url": "https://example.org/t", "description": "D"}]}})
                .to_string(),
        ),
        "/page" => http(
            200,
            "Content-Type: text/html\r\n",
            [&b"<meta charset=gbk><script>no</script><h1>\xc4\xe3\xba\xc3</h1>"[..], &b"<p>more</p>".repeat(9000)]
                .concat(),
        ),
        "/away" => http(302, &format!("Location: {elsewhere}/\r\n"), ""),
        _ => http(500, "", ""),
    });
    let fetch = |url: String| tool("web_fetch", json!({"url": url}));
    let ask = || {
        s.model.script([
            call([
                tool("web_search", json!({"query": "猫"})),
                fetch(format!("{}/page", site.url)),
                fetch(format!("{}/away", site.url)),
                fetch(other.url.clone()),
            ]),
            say("done"),
        ]);
        s.troupe(&["run", "--mode", "research", "go"]);
        s.model.last().results()
    };
    assert!(ask().iter().all(|result| result.contains("not set up")) && site.requests().is_empty());
    s.configure(&format!(
        "[web]\nfetch = true\nallow_hosts = ['{1}']\nsearch = ['searxng', 'tavily', 'brave']\nsearxng.url = '{0}'\ntavily = {{ url = '{0}/tavily', api_key = 'k' }}\nbrave = {{ url = '{0}/brave', api_key = 'k' }}",
        site.url,
        &site.url[7..]
    ));
    let results = ask();
    ["SearXNG failed", "Tavily failed", "https://example.org/t"]
        .iter()
        .for_each(|words| has(&results[0], words));
    assert!(results[1].contains("# 你好") && results[1].contains("Go on with offset="));
    assert!(
        results[2..]
            .iter()
            .all(|result| result.contains("private or local"))
            && other.requests().is_empty()
    );
}

#[test]
fn an_image_is_sent_as_it_is_or_described_once() {
    let s = Stage::new();
    s.put("a.png", png());
    s.troupe(&["run", "--image", "a.png", "look"]);
    has(s.model.last().raw, "data:image/png;base64,iVBORw0KGg");
    s.model.route([
        ("vision", vec![say("a red square")]),
        (
            "LOOK",
            vec![
                call([tool("view_image", json!({"path": "a.png"}))]),
                say("done"),
            ],
        ),
    ]);
    s.troupe(&[
        "run",
        "--mode",
        "execution",
        "-c",
        "model.vision_model=eyes",
        "--image",
        "a.png",
        "LOOK",
    ]);
    assert_eq!(
        s.model
            .requests()
            .iter()
            .filter(|request| request.is_for("vision") && request.body["model"] == "eyes")
            .count(),
        1
    );
    assert!(
        s.model.last().raw.matches("a red square").count() == 2
            && !s.model.last().raw.contains("base64")
    );
    has(
        s.exits(2, &["run", "--image", "../troupe", "look"]).err,
        "directory",
    );
}
