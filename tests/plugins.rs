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

/// A project whose `.mcp.json` names the server above, and one that cannot start.
fn mcp_project() -> Stage {
    let stage = Stage::new();
    stage.put("server.py", SERVER);
    let working = json!({"type": "stdio", "command": "python3", "args": ["server.py"], "env": {"GIVEN": "${UNSET:-yes}"}});
    let servers = json!({"mcpServers": {"s": working, "broken": {"command": "no-such"}}});
    stage.put(".mcp.json", format!("\u{feff}{servers}"));
    stage
}

#[test]
fn a_server_in_the_home_folder_has_its_own_modules_and_no_neighbours() {
    let stage = Stage::new();
    stage.put(stage.user.join("paper"), "");
    stage.put(stage.user.join("server/served.py"), SERVER);
    let main = "import os\nassert not os.path.exists(os.path.expanduser('~/paper'))\nimport served";
    stage.put(stage.user.join("server/main.py"), main);
    let script = stage.user.join("server/main.py");
    stage.configure(&format!(
        "[mcp.s]\ncommand = 'python3'\nargs = [{script:?}]"
    ));
    has(&stage.calls([peek()])[0], "False");
}

fn trusted_mcp_project() -> Stage {
    let stage = mcp_project();
    stage.troupe(&["trust"]);
    stage
}

/// Asks the server whether it may write, what it was given, and whether it has troupe's key.
fn peek() -> Call {
    tool("mcp__s__peek", json!({}))
}

#[test]
fn a_projects_server_waits_for_trust() {
    has(&mcp_project().calls([peek()])[0], "not set up");
}

#[test]
fn a_server_is_confined() {
    assert_eq!(trusted_mcp_project().calls([peek()])[0], "False yes False");
}

#[test]
fn a_server_restarts_after_a_crash() {
    let results = trusted_mcp_project().calls([tool("mcp__s__crash", json!({})), peek()]);
    assert_eq!(results[1], "False yes False");
}

#[test]
fn a_servers_tools_are_found_only_on_demand() {
    let stage = trusted_mcp_project();
    let results = stage.calls([tool("tool_search", json!({"query": "天气"})), peek()]);
    has(&results[0], "查询天气");
    let request = stage.model.last();
    assert!(!request.tools().iter().any(|name| name.starts_with("mcp")));
}

#[test]
fn a_server_that_does_not_start_is_named() {
    let stage = trusted_mcp_project();
    stage.calls([peek()]);
    has(
        stage.events("agent/notice")[0].to_string(),
        "`broken` did not start",
    );
}

#[test]
fn the_list_of_plugins_says_where_a_server_was_set() {
    has(trusted_mcp_project().troupe(&["plugins"]).out, ".mcp.json");
}

fn configured(settings: &str) -> Stage {
    let stage = Stage::new();
    stage.configure(settings);
    stage
}

const PROMPT_HOOK: &str =
    r#"hooks.a = { on = "prompt", command = "grep -q forbidden && exit 2; echo added-by-hook" }"#;
const TOOL_HOOK: &str = r#"hooks.b = { on = "before_tool", tools = ["shell"], command = "grep -q danger && { echo not-that >&2; exit 2; }; true" }"#;
const TURN_END_HOOK: &str =
    r#"hooks.d = { on = "turn-end", command = "test -f ok || { echo make-ok >&2; exit 2; }" }"#;

#[test]
fn a_hook_adds_to_a_prompt() {
    let stage = configured(PROMPT_HOOK);
    stage.troupe(&["run", "go"]);
    has(stage.model.last().raw, "added-by-hook");
}

#[test]
fn a_hook_blocks_a_prompt() {
    let ran = configured(PROMPT_HOOK).exits(1, &["run", "forbidden"]);
    has(ran.err, "Blocked by the hook `a`");
}

#[test]
fn a_hook_blocks_only_the_call_that_it_objects_to() {
    let stage = configured(TOOL_HOOK);
    stage
        .model
        .script([call([sh(">danger")]), call([sh(">ok")]), say("done")]);
    stage.troupe(&["run", "go"]);
    has(stage.model.last().raw, "not-that");
    assert_eq!(stage.get("danger"), None);
    assert!(stage.get("ok").is_some());
}

#[test]
fn a_hook_that_hangs_is_passed_over() {
    let stage = Stage::new();
    stage.configure(&format!(
        r#"hooks.c = {{ on = "after-tool", command = "yes | head -c 9000000; {}", timeout_s = 1 }}"#,
        stage.nap
    ));
    stage.model.script([call([sh(">ok")]), say("done")]);
    let ran = stage.troupe(&["run", "go"]);
    has(ran.err, "`c` failed and was passed over: it timed out");
    assert_eq!(ran.out, "done\n");
    assert!(stage.napping().is_empty());
}

#[test]
fn a_hook_sends_an_early_answer_back() {
    let stage = configured(TURN_END_HOOK);
    stage
        .model
        .script([say("early"), call([sh(">ok")]), say("done")]);
    assert_eq!(stage.troupe(&["run", "go"]).out, "done\n");
    has(stage.model.last().raw, "make-ok");
}

#[test]
fn a_hook_cannot_refuse_answers_for_ever() {
    let ran = configured(TURN_END_HOOK).exits(3, &["run", "never satisfied"]);
    has(ran.err, "refused 4 times");
}

/// The request that follows a hook which prints a secret 900 times.
fn request_after_a_long_hook() -> String {
    let prints = "echo the-start; for n in $(seq 900); do cat .env; done; echo the-verdict";
    let stage = configured(&format!(
        "hooks.long = {{ on = 'prompt', command = '{prints}' }}"
    ));
    stage.put(".env", "API_TOKEN=zq9-first-half-second-half\n");
    stage.troupe(&["run", "go"]);
    stage.model.last().raw
}

#[test]
fn a_long_hook_output_keeps_both_ends() {
    has_all(
        request_after_a_long_hook(),
        &["the-start", "is left out", "the-verdict"],
    );
}

#[test]
fn cutting_a_hooks_output_leaves_no_part_of_a_secret() {
    lacks(request_after_a_long_hook(), "zq9");
}

/// Two turns under a read-only preset. The preset and the seed are changed during the first.
fn change_settings_during_a_turn() -> Stage {
    let stage = configured("[presets.mine]\nextend = 'reviewer'\ninstructions = 'Be terse.'");
    stage.model.script([
        call([sh(&stage.nap)]),
        say("one"),
        call([sh(">f")]),
        say("two"),
    ]);
    let mut process = stage.start(&["run", "--preset", "mine", "go"]);
    stage.wait_for_nap();
    stage.configure("model.params.seed = 7\n[presets.mine]\ninstructions = 'Be wordy.'");
    stage.troupe(&["send", "last", "--queue", "again"]);
    stage.wake();
    assert_eq!(process.code(), Some(0));
    stage
}

#[test]
fn a_changed_setting_applies_from_the_next_turn() {
    assert_eq!(change_settings_during_a_turn().model.last().body["seed"], 7);
}

#[test]
fn a_session_keeps_the_preset_that_it_began_with() {
    let stage = change_settings_during_a_turn();
    let last = stage.model.last();
    has(&last.raw, "terse");
    lacks(&last.raw, "wordy");
    assert_eq!(last.tools(), ["glob", "grep", "read_file", "shell"]);
    assert_eq!(stage.get("f"), None);
}

/// A stage with two more servers.
struct Web {
    stage: Stage,
    /// Has a page, a redirect to `private`, and one search engine that works. `enable` allows it.
    site: Server,
    private: Server,
}

impl Web {
    fn new() -> Self {
        let site = Server::start();
        let private = Server::start();
        let redirect = format!("Location: {}/\r\n", private.url);
        let hits = json!({"web": {"results": [{"title": "T", "url": "https://example.org/t", "description": "D"}]}});
        let mut page = b"<meta charset=gbk><script>no</script><h1>\xc4\xe3\xba\xc3</h1>".to_vec();
        page.extend(b"<p>more</p>".repeat(9000));
        site.answer(move |request| {
            let path = request.head.split([' ', '?']).nth(1).unwrap();
            match path {
                "/brave" => http(200, "", hits.to_string()),
                "/page" => http(200, "Content-Type: text/html\r\n", page.clone()),
                "/away" => http(302, &redirect, ""),
                _ => http(500, "", ""),
            }
        });
        Self {
            stage: Stage::new(),
            site,
            private,
        }
    }

    fn enable(self) -> Self {
        let url = &self.site.url;
        let host = url.strip_prefix("http://").unwrap();
        self.stage.configure(&format!(
            "[web]\n\
            fetch = true\n\
            allow_hosts = ['{host}']\n\
            search = ['searxng', 'tavily', 'brave']\n\
            searxng.url = '{url}'\n\
            tavily = {{ url = '{url}/tavily', api_key = 'k' }}\n\
            brave = {{ url = '{url}/brave', api_key = 'k' }}"
        ));
        self
    }

    /// The results of a search, and of fetching the page, the redirect and the private server.
    fn browse(&self) -> Vec<String> {
        let fetch = |url: &str| tool("web_fetch", json!({"url": url}));
        let calls = [
            tool("web_search", json!({"query": "猫"})),
            fetch(&format!("{}/page", self.site.url)),
            fetch(&format!("{}/away", self.site.url)),
            fetch(&self.private.url),
        ];
        self.stage.model.script([call(calls), say("done")]);
        self.stage.troupe(&["run", "--mode", "research", "go"]);
        self.stage.model.last().results()
    }
}

#[test]
fn the_web_is_off_until_it_is_enabled() {
    let web = Web::new();
    for result in web.browse() {
        has(result, "not set up");
    }
    assert!(web.site.requests().is_empty());
    assert!(web.private.requests().is_empty());
}

#[test]
fn a_search_fails_over_to_the_next_engine() {
    let results = Web::new().enable().browse();
    has_all(
        &results[0],
        &["SearXNG failed", "Tavily failed", "https://example.org/t"],
    );
}

#[test]
fn a_page_is_fetched_as_markdown_in_parts() {
    let results = Web::new().enable().browse();
    has_all(&results[1], &["# 你好", "Go on with offset="]);
}

#[test]
fn a_private_address_is_refused_even_behind_a_redirect() {
    let web = Web::new().enable();
    let results = web.browse();
    has(&results[2], "private or local");
    has(&results[3], "private or local");
    assert!(web.private.requests().is_empty());
}

#[test]
fn an_image_is_sent_as_it_is() {
    let stage = Stage::new();
    stage.put("a.png", png());
    stage.troupe(&["run", "--image", "a.png", "look"]);
    has(stage.model.last().raw, "data:image/png;base64,iVBORw0KGg");
}

/// A turn with a vision model, in which the same image is attached and then viewed.
fn show_an_image_twice() -> Stage {
    let stage = Stage::new();
    stage.put("a.png", png());
    let view = tool("view_image", json!({"path": "a.png"}));
    stage.model.route([
        ("vision", vec![say("a red square")]),
        ("LOOK", vec![call([view]), say("done")]),
    ]);
    stage.troupe(&[
        "run",
        "--mode",
        "execution",
        "-c",
        "model.vision_model=eyes",
        "--image",
        "a.png",
        "LOOK",
    ]);
    stage
}

#[test]
fn the_vision_model_is_asked_once_for_each_image() {
    let mut requests = show_an_image_twice().model.requests();
    requests.retain(|request| request.is_for("vision") && request.body["model"] == "eyes");
    assert_eq!(requests.len(), 1);
}

#[test]
fn a_description_takes_the_place_of_its_image() {
    let sent = show_an_image_twice().model.last().raw;
    assert_eq!(sent.matches("a red square").count(), 2);
    lacks(sent, "base64");
}

#[test]
fn a_folder_is_refused_as_an_image() {
    let ran = Stage::new().exits(2, &["run", "--image", "../troupe", "look"]);
    has(ran.err, "directory");
}

#[test]
fn a_guard_hook_that_crashes_or_hangs_blocks_the_call() {
    for command in ["no-such-program", "sleep 60"] {
        let stage = configured(&format!(
            "hooks.g = {{ on = 'before-tool', command = '{command}', timeout_s = 1 }}"
        ));
        has(&stage.calls([sh(">ran")])[0], "the hook `g` failed");
        assert_eq!(stage.get("ran"), None);
    }
}

#[test]
fn a_prompt_hook_that_crashes_refuses_the_prompt() {
    let stage = configured("hooks.g = { on = 'prompt', command = 'exit 1' }");
    has(stage.exits(1, &["run", "go"]).err, "the hook `g` failed");
    assert!(stage.model.requests().is_empty());
}

#[test]
fn a_hook_can_be_told_to_pass_when_it_fails() {
    let stage =
        configured("hooks.g = { on = 'before-tool', command = 'exit 1', on_error = 'pass' }");
    stage.calls([sh(">ran")]);
    assert!(stage.get("ran").is_some());
}

#[test]
fn a_search_engine_s_own_words_explain_its_refusal() {
    let web = Web::new().enable();
    web.site.answer(|_| http(403, "", "<h1>Out of credit</h1>"));
    has_all(&web.browse()[0], &["Out of credit", "search.formats"]);
}
