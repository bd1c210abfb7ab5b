//! `read_file`, `grep` and `glob`, and what they say of what they left out.

use crate::support::*;

fn grep(stage: &Stage, arguments: Value) -> String {
    stage.calls([tool("grep", arguments)]).remove(0)
}

/// The result of one call in a project that has a file of 5000 lines.
fn with_a_big_file(call: Call) -> String {
    let stage = Stage::new();
    stage.put("big.txt", "第一行很长很长\n".repeat(5000));
    stage.calls([call]).remove(0)
}

#[test]
fn a_big_file_is_read_a_page_at_a_time() {
    let page = with_a_big_file(read("big.txt"));
    assert!(page.len() <= 50_000);
    has(page, "use offset=");
}

#[test]
fn a_read_starts_at_its_offset() {
    let tail = tool("read_file", json!({"path": "big.txt", "offset": 5000}));
    assert_eq!(with_a_big_file(tail), "5000\t第一行很长很长\n");
}

#[test]
fn a_pipe_is_not_read() {
    let stage = Stage::new();
    stage.shell("mkfifo pipe");
    has(&stage.calls([read("pipe")])[0], "not a regular file");
}

/// The result of one call in a project that has a source file, an ignored copy of it, and a pipe.
fn with_an_ignored_copy(call: Call) -> String {
    let stage = Stage::new();
    stage.put("src/a.rs", "fn 解析() {}\n");
    stage.put("out/b.rs", "fn 解析() {}\n");
    stage.put(".gitignore", "out/\n");
    stage.shell("mkfifo pipe");
    stage.calls([call]).remove(0)
}

#[test]
fn grep_passes_over_ignored_files() {
    let result = with_an_ignored_copy(tool("grep", json!({"pattern": "解析"})));
    assert_eq!(result, "src/a.rs:1:fn 解析() {}");
}

#[test]
fn glob_passes_over_ignored_files() {
    let result = with_an_ignored_copy(tool("glob", json!({"pattern": "*.rs"})));
    assert_eq!(result, "src/a.rs");
}

#[track_caller]
fn check_options(arguments: Value, expected: &str) {
    let stage = Stage::new();
    stage.put("f", "a\nNeedle\nb\nc\n");
    assert_eq!(grep(&stage, arguments), expected);
}

#[test]
fn grep_shows_context_around_a_match_in_any_case() {
    check_options(
        json!({"pattern": "needle", "ignore_case": true, "context": 1}),
        "f-1-a\nf:2:Needle\nf-3-b",
    );
}

#[test]
fn grep_can_give_names_alone() {
    check_options(json!({"pattern": "[a-c]", "files_only": true}), "f");
}

#[test]
fn grep_shows_the_match_at_the_end_of_a_long_crlf_line() {
    let stage = Stage::new();
    stage.put("notes", format!("first\r\n{}needle\r\n", "长".repeat(900)));
    has(grep(&stage, json!({"pattern": "needle$"})), "长needle");
}

/// A project with one word in an ignored file, a binary file and a GBK file.
fn unsearchable_project() -> Stage {
    let stage = Stage::new();
    stage.put(".gitignore", "build\n");
    stage.put("build/out", "你好");
    stage.put("blob", "\0你好");
    stage.put("gbk", b"\xc4\xe3\xba\xc3\n");
    stage
}

#[test]
fn nothing_found_names_what_was_not_searched() {
    let said = grep(&unsearchable_project(), json!({"pattern": "你好"}));
    has_all(
        said,
        &[
            "Nothing found",
            "searched: build/",
            "searched: blob",
            "`encodings` setting: gbk",
        ],
    );
}

#[test]
fn an_ignored_folder_is_searched_when_it_is_named() {
    let arguments = json!({"pattern": "你好", "path": "build"});
    assert_eq!(grep(&unsearchable_project(), arguments), "build/out:1:你好");
}

#[test]
fn a_pattern_that_is_no_regex_is_taken_as_text() {
    let stage = Stage::new();
    stage.put("f", "total(x)\n");
    has(
        grep(&stage, json!({"pattern": "total("})),
        "f:1:total(x)\n[The pattern is no regex",
    );
}

#[test]
fn context_lines_do_not_betray_a_match_inside_a_secret() {
    let stage = Stage::new();
    stage.put(".env", "A=1\nAPI_TOKEN=hunter2hunter2hunter2\nB=2\n");
    let guess = |pattern| grep(&stage, json!({"pattern": pattern, "context": 1}));
    assert_eq!(guess("hunter"), guess("wrong"));
}

#[test]
fn history_is_searched_in_its_own_project_only() {
    let mut stage = Stage::new();
    stage.shell("git init -q; mkdir part; git init -q other");
    let top = stage.work.clone();
    for (folder, prompt) in [("other", "客户 is theirs"), ("part", "客户 is ours")] {
        stage.work = top.join(folder);
        stage.troupe(&["run", prompt]);
    }
    stage.work = top;
    let found = stage.calls([tool("history_search", json!({"query": "客户"}))]);
    has(&found[0], "ours");
    lacks(&found[0], "theirs");
}
