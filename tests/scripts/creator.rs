//! The preset `creator`.

use super::*;

const FILE: &str = ".troupe/tools/twice.toml";

fn define(name: &str, code: &str) -> Call {
    let parameters =
        json!({"type": "object", "properties": {"n": {"type": "number", "maximum": 100}}});
    tool(
        "define_tool",
        json!({"name": name, "description": "Doubles n.", "parameters": parameters, "code": code}),
    )
}

fn define_twice() -> Call {
    define("twice", "// 加倍\nreturn args.n * 2")
}

fn twice(n: u32) -> Call {
    tool("use_tool", json!({"name": "twice", "arguments": {"n": n}}))
}

fn on_twice(name: &str) -> Call {
    tool(name, json!({"name": "twice"}))
}

fn created(stage: &Stage, flags: &[&str], calls: impl IntoIterator<Item = Call>) -> Vec<String> {
    stage.model.script([call(calls), say("done")]);
    stage.troupe(&[&["run", "--preset", "creator", "go"], flags].concat());
    stage.model.last().results()
}

/// Runs these calls, and allows the one that asks.
fn approved(stage: &Stage, calls: impl IntoIterator<Item = Call>) {
    stage.model.script([call(calls), say("done")]);
    let mut terminal = Terminal::open(stage, &["run", "--preset", "creator", "go"]);
    terminal.sees("[n] deny").types("y");
    assert_eq!(terminal.process.code(), Some(0));
}

#[test]
fn it_is_off_by_default() {
    has(&Stage::new().calls([define_twice()])[0], "not a tool");
}

#[test]
fn a_tool_is_defined_tried_replaced_and_removed() {
    let calls = [
        define_twice(),
        twice(4),
        define("twice", "return args.n * 20"),
        script("return (await tools.twice({n: 4})).text"),
        on_twice("remove_tool"),
        twice(4),
    ];
    let results = created(&Stage::new(), &[], calls);
    assert_eq!([&results[1], &results[3]], ["8", "80"]);
    has(&results[5], "not a tool");
}

#[test]
fn the_agent_sees_what_there_is() {
    let calls = [
        define_twice(),
        tool("list_tools", json!({})),
        on_twice("list_tools"),
    ];
    let results = created(&Stage::new(), &[], calls);
    has_all(
        &results[1],
        &["tools.shell({command: string", "tools.twice({n?: number})"],
    );
    has(&results[2], "args.n * 2");
}

#[test]
fn a_tool_lasts_and_keeps_the_prefix() {
    let stage = Stage::new();
    created(&stage, &[], [define_twice()]);
    stage.model.script([call([twice(21)]), say("done")]);
    stage.troupe(&["run", "--session", "last", "again"]);
    assert_eq!(stage.model.last().results().last().unwrap(), "42");
    assert!(
        stage
            .model
            .requests()
            .windows(2)
            .all(|pair| pair[1].extends(&pair[0]))
    );
}

#[test]
fn a_tool_has_only_the_session_s_rights() {
    let stage = Stage::new();
    let writes = define("twice", "await tools.write_file({path: 'a', content: ''})");
    created(
        &stage,
        &["--sandbox", "read-only"],
        [writes, twice(1), tool("view_image", json!({"path": "a"}))],
    );
    has(&stage.model.last().results()[2], "not a tool");
    assert_eq!(stage.get("a"), None);
}

#[test]
fn a_bad_tool_or_a_bad_call_of_one_is_refused() {
    let calls = [
        define("Bash", "return 1"),
        define("../up", "return 1"),
        define("broken", "let a;\nlet let"),
        define_twice(),
        twice(101),
    ];
    let results = created(&Stage::new(), &[], calls);
    has(&results[0], "`shell`");
    has(&results[1], "name");
    has(&results[2], "line 2");
    has(&results[4], "maximum");
}

#[test]
fn a_tool_is_saved_only_with_approval() {
    let stage = Stage::new();
    created(&stage, &[], [define_twice(), on_twice("save_tool")]);
    assert_eq!(stage.get(FILE), None);
}

#[test]
fn approval_to_write_a_tool_does_not_replace_a_file_that_came_meanwhile() {
    let stage = Stage::new();
    let calls = [define_twice(), on_twice("save_tool")];
    stage.model.script([call(calls), say("done")]);
    let mut terminal = Terminal::open(&stage, &["run", "--preset", "creator", "go"]);
    terminal.sees("[n] deny");
    stage.put(FILE, "# mine");
    terminal.types("y");
    assert_eq!(terminal.process.code(), Some(0));
    has(&stage.model.last().results()[1], "propose it again");
    assert_eq!(stage.get(FILE).unwrap(), "# mine");
}

#[test]
fn a_saved_tool_loads_only_as_it_was_trusted() {
    let stage = Stage::new();
    approved(&stage, [define_twice(), on_twice("save_tool")]);
    has(&stage.calls([twice(21)])[0], "not a tool");
    has(stage.troupe(&["trust"]).err, "// 加倍\n");
    assert_eq!(stage.calls([twice(21)]), ["42"]);
    stage.put(FILE, stage.get(FILE).unwrap().replace("* 2", "* 3"));
    has(&stage.calls([twice(21)])[0], "not a tool");
    has(stage.troupe(&["plugins"]).out, "troupe trust");
}

#[test]
fn removing_a_saved_tool_leaves_nothing() {
    let stage = Stage::new();
    approved(&stage, [define_twice(), on_twice("save_tool")]);
    stage.troupe(&["trust"]);
    approved(&stage, [on_twice("remove_tool")]);
    assert_eq!(
        stage.shell("ls -A; grep -rl twice \"$TROUPE_HOME/projects\" || true"),
        ""
    );
}
