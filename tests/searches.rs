//! `grep` and `glob`, and what they say of the files that they left out.

use crate::support::*;

fn grep(s: &Stage, arguments: Value) -> String {
    s.calls([tool("grep", arguments)]).remove(0)
}

#[test]
fn case_context_and_names_alone_can_be_asked_for() {
    let s = Stage::new();
    s.put("f", "a\nNeedle\nb\nc\n");
    let around = json!({"pattern": "needle", "ignore_case": true, "context": 1});
    assert_eq!(grep(&s, around), "f-1-a\nf:2:Needle\nf-3-b");
    assert_eq!(
        grep(&s, json!({"pattern": "[a-c]", "files_only": true})),
        "f"
    );
}

#[test]
fn nothing_found_names_what_was_ignored_binary_or_in_another_encoding() {
    let s = Stage::new();
    s.put(".gitignore", "build\n");
    s.put("build/out", "你好");
    s.put("blob", "\0你好");
    s.put("gbk", b"\xc4\xe3\xba\xc3\n");
    let said = grep(&s, json!({"pattern": "你好"}));
    for part in [
        "Nothing found",
        "searched: build/",
        "searched: blob",
        "`encodings` setting: gbk",
    ] {
        has(&said, part);
    }
    assert_eq!(
        grep(&s, json!({"pattern": "你好", "path": "build"})),
        "build/out:1:你好"
    );
}

#[test]
fn a_pattern_that_is_no_regex_is_taken_as_text() {
    let s = Stage::new();
    s.put("f", "total(x)\n");
    has(
        grep(&s, json!({"pattern": "total("})),
        "f:1:total(x)\n[The pattern is no regex",
    );
}

#[test]
fn context_lines_do_not_betray_a_match_inside_a_secret() {
    let s = Stage::new();
    s.put(".env", "A=1\nAPI_TOKEN=hunter2hunter2hunter2\nB=2\n");
    let guess = |pattern| grep(&s, json!({"pattern": pattern, "context": 1}));
    assert_eq!(guess("hunter"), guess("wrong"));
}
