//! A script's calls: what it gets from them, and the gates that they meet.

use super::*;

#[test]
fn only_what_is_printed_and_returned_reaches_the_model() {
    let stage = Stage::new();
    stage.put("a", "BULK 一");
    let code = "const {text} = await tools.read_file({path: 'a'}); console.log('长度', text.length); return {n: 1}";
    assert_eq!(result_of(&stage, code), "长度 6\n{\"n\":1}");
    lacks(stage.model.last().raw, "BULK");
}

#[test]
fn a_file_is_read_whole_and_bare() {
    let stage = Stage::new();
    let content = "第一行\r\n".repeat(100_000);
    stage.put("a", &content);
    let code =
        "await tools.write_file({path: 'b', content: (await tools.read_file({path: 'a'})).text})";
    returned(&stage, code);
    assert!(stage.get("b") == Some(content));
}

#[test]
fn a_search_is_not_cut_and_finding_nothing_gives_no_lines() {
    let stage = Stage::new();
    stage.shell("seq 1500 | sed 's/$/.txt/' | xargs touch");
    let code = "return Promise.all(['*.txt', '*.md'].map(async pattern => (await tools.glob({pattern})).lines.length))";
    assert_eq!(returned(&stage, code), json!([1500, 0]));
}

#[test]
fn a_command_gives_its_whole_output_and_its_exit_code() {
    let code = "const ran = await tools.shell({command: 'seq 200000; exit 3'}); return [ran.lines.length, ran.exitCode]";
    assert_eq!(returned(&Stage::new(), code), json!([200_000, 3]));
}

#[test]
fn the_sandbox_is_not_blamed_for_a_file_that_is_not_executable() {
    let stage = Stage::new();
    stage.put("run.sh", "true");
    let code = "const ran = await tools.shell({command: './run.sh'}); return [ran.exitCode, ran.notes ?? []]";
    assert_eq!(returned(&stage, code), json!([126, []]));
}

#[test]
fn reads_run_side_by_side() {
    let stage = Stage::new();
    let nap = &stage.nap;
    put_flow(
        &stage,
        &format!(
            "await Promise.all([1, 2, 3].map(() => tools.shell({{command: '{nap}', read_only: true}})))"
        ),
    );
    let mut running = stage.start(&RUN);
    until(|| stage.napping().len() == 3);
    stage.wake();
    assert_eq!(running.code(), Some(0));
}

#[test]
fn writes_run_in_order_even_if_nobody_awaits_them() {
    let stage = Stage::new();
    returned(
        &stage,
        "[3, 2, 1].forEach(n => tools.shell({command: `sleep 0.0${n}; echo ${n} >> a`}))",
    );
    assert_eq!(stage.get("a").unwrap(), "3\n2\n1\n");
}

#[test]
fn a_failure_that_nobody_awaits_fails_the_script() {
    has(
        fault_of(&Stage::new(), "tools.read_file({path: 'gone'}); return 1"),
        "gone",
    );
}

#[test]
fn the_mode_holds_inside_a_script_and_the_denial_is_reported() {
    let stage = Stage::new();
    put_flow(&stage, "await tools.shell({command: 'touch a'})");
    let ran = stage.exits(1, &[&RUN[..], &["--mode", "research"]].concat());
    has_all(
        ran.err,
        &["not a tool that this session may use", "--mode coding"],
    );
    assert_eq!(stage.get("a"), None);
}

#[test]
fn a_model_in_research_mode_runs_no_script() {
    let stage = Stage::new();
    stage
        .model
        .script([call([script("return 6 * 7")]), say("done")]);
    stage.troupe(&["run", "--mode", "research", "go"]);
    lacks(&stage.model.last().results()[0], "42");
}

#[test]
fn a_hook_judges_each_inner_call() {
    let stage = Stage::new();
    stage.configure(r#"hooks.a = { on = "before-tool", tools = ["shell"], command = "echo not-that >&2; exit 2" }"#);
    let code = "return tools.shell({command: 'touch a'}).catch(error => [error.status, error.message.includes('not-that')])";
    assert_eq!(returned(&stage, code), json!(["denied", true]));
}

#[test]
fn a_hook_s_remark_stays_out_of_the_text() {
    let stage = Stage::new();
    stage.configure(
        r#"hooks.a = { on = "after-tool", tools = ["read_file"], command = "echo remark" }"#,
    );
    stage.put("a", "text");
    let read = returned(&stage, "return tools.read_file({path: 'a'})");
    assert_eq!(read, json!({"text": "text", "notes": ["remark"]}));
}

#[test]
fn a_person_is_asked_and_their_time_does_not_count() {
    let stage = Stage::new();
    stage.commit();
    put_flow(
        &stage,
        "await tools.shell({command: 'git branch new', escalate: 'to branch', needs: 'git'})",
    );
    let mut terminal = Terminal::open(&stage, &[&RUN[..], &["--timeout", "3s"]].concat());
    terminal.sees("[n] deny");
    std::thread::sleep(std::time::Duration::from_secs(4));
    terminal.types("y");
    assert_eq!(terminal.process.code(), Some(0));
    has(stage.shell("git branch"), "new");
}

#[test]
fn a_script_never_sees_a_secret() {
    let stage = Stage::new();
    stage.put(".env", "API_TOKEN=9f8e7d6c5b4a39281706\n");
    let code = "return [...(await tools.read_file({path: '.env'})).text].reverse().join('')";
    lacks(returned(&stage, code).to_string(), "60718293a4b5c6d7e8f9");
}

#[test]
fn a_mistake_gives_its_line() {
    for (code, said) in [
        ("let a;\n\na.b.c;", "line 3: TypeError"),
        ("let a;\nlet b: number = 1;", "line 2: SyntaxError"),
        (
            "let a;\nawait tools.read_file({path: 'gone'});",
            "line 2: read_file: gone",
        ),
        (
            "let a;\nawait tools.grep({pattern: 'a', glob: 'b'});",
            "line 2: grep: Not run",
        ),
        ("require('fs')", "only through `tools`"),
        ("return [tools.glob({pattern: '*'})]", "await it"),
        ("await new Promise(() => {})", "nothing will settle"),
        ("throw {code: 7}", "{\"code\":7}"),
    ] {
        has(fault_of(&Stage::new(), code), said);
    }
}

#[test]
fn undo_takes_back_a_script_s_edits_and_not_the_person_s() {
    let stage = Stage::new();
    let nap = &stage.nap;
    let code = format!(
        "await tools.write_file({{path: 'theirs', content: 'x'}}); await tools.shell({{command: '{nap}', read_only: true}})"
    );
    put_flow(&stage, &code);
    let mut running = stage.start(&RUN);
    stage.wait_for_nap();
    stage.put("mine", "x");
    stage.wake();
    running.code();
    stage.troupe(&["undo", "last"]);
    assert_eq!(
        [stage.get("theirs"), stage.get("mine")],
        [None, Some("x".into())]
    );
}

#[test]
fn the_preset_shows_tools_as_declarations() {
    let stage = Stage::new();
    stage.troupe(&["run", "--preset", "script", "go"]);
    let request = stage.model.last();
    assert_eq!(request.tools(), ["run_script", "tool_search"]);
    has(
        request.said_by("system"),
        "tools.read_file({path: string, offset?: number",
    );
}

#[test]
fn the_log_shows_the_code_the_phases_and_the_calls() {
    let stage = Stage::new();
    result_of(
        &stage,
        "phase('查找');\nawait tools.glob({pattern: '*.py'})",
    );
    has_all(
        stage.troupe(&["log", "last"]).out,
        &["| phase('查找');", "── 查找", "↳ glob *.py"],
    );
}

#[test]
fn a_search_gives_whole_lines() {
    let stage = Stage::new();
    let line = format!("x{} ", "长".repeat(500));
    stage.put("a", format!("{line}\r\n"));
    let found = returned(&stage, "return (await tools.grep({pattern: 'x'})).lines");
    assert_eq!(found, json!([format!("a:1:{line}")]));
}

#[test]
fn a_pattern_that_is_no_regex_and_finds_nothing_throws() {
    let fault = fault_of(&Stage::new(), "await tools.grep({pattern: 'a(?!b)'})");
    has(fault, "no regex");
}

#[test]
fn a_file_that_is_not_utf_8_throws() {
    let stage = Stage::new();
    stage.put("a", b"caf\xe9");
    has(
        fault_of(&stage, "await tools.read_file({path: 'a'})"),
        "not UTF-8",
    );
}

#[test]
fn a_person_s_script_replaces_a_file_with_exactly_what_it_gives() {
    let stage = Stage::new();
    stage.put("report", "old\r\n");
    returned(
        &stage,
        "await tools.write_file({path: 'report', content: 'new\\n'})",
    );
    assert_eq!(stage.get("report").unwrap(), "new\n");
}

#[test]
fn a_right_guess_at_a_secret_fares_as_a_wrong_one() {
    let stage = Stage::new();
    stage.put(".env", "API_TOKEN=9f8e7d6c5b4a\n");
    let code = "const guess = async digit => [
        (await tools.grep({path: '.env', pattern: `TOKEN=${digit}|\\\\[secret:`})).text,
        await tools.edit_file({path: '.env', edits: [{old: `N=${digit}`, new: 'x'}, {old: 'none', new: 'y'}]})
            .catch(error => error.message.slice(0, 40)),
    ];
    return [await guess(9), await guess(1)]";
    let guesses = returned(&stage, code);
    assert_eq!(guesses[0], guesses[1]);
}

#[test]
fn an_edit_leaves_a_secret_whole() {
    let stage = Stage::new();
    stage.put(".env", "API_TOKEN=9f8e7d6c5b4a\nPORT=8\n");
    returned(
        &stage,
        "await tools.edit_file({path: '.env', old: '8', new: '80', replace_all: true})",
    );
    assert_eq!(
        stage.get(".env").unwrap(),
        "API_TOKEN=9f8e7d6c5b4a\nPORT=80\n"
    );
}

#[test]
fn a_job_ends_with_its_script() {
    let stage = Stage::new();
    let start = format!(
        "await tools.shell({{command: '{}', background: true}})",
        stage.nap
    );
    let wait = tool("job", json!({"id": 1, "wait_s": 20}));
    let results = stage.calls([script(&start), wait]);
    lacks(&results[1], "running");
}

#[test]
fn a_link_to_another_kind_of_file_is_not_read_as_a_script() {
    let stage = Stage::new();
    stage.shell("echo 'machine a password PRIVATE' > ../netrc; ln -s ../netrc todos.js");
    let ran = stage.exits(2, &["script", "run", "todos.js"]);
    has(&ran.err, "is a link");
    lacks(ran.err, "PRIVATE");
}
