//! Edits, patches and encodings.

use crate::support::*;
use std::fs;

fn patch(body: &str) -> Call {
    tool(
        "apply_patch",
        json!({"patch": format!("*** Begin Patch\n{body}\n*** End Patch")}),
    )
}

#[test]
fn a_miss_shows_the_nearest_lines_with_secrets_masked() {
    let s = Stage::new();
    s.put(".env", "A=1\nAPI_TOKEN=hunter2hunter2hunter2\n");
    let results = s.calls([read(".env"), edit(".env", "API_TOKEN=other", "x")]);
    has(&results[1], "2\tAPI_TOKEN=");
    lacks(&results[1], "hunter2");
}

#[test]
fn several_edits_apply_all_or_none() {
    let s = Stage::new();
    s.put("f", "a b\n");
    let edits = |last| {
        tool(
            "edit_file",
            json!({"path": "f", "edits": [{"old": "a", "new": "1"}, {"old": last, "new": "2"}]}),
        )
    };
    let results = s.calls([read("f"), edits("c"), edits("b")]);
    has(&results[1], "Edit 2 of 2 failed");
    assert_eq!(s.get("f").unwrap(), "1 2\n");
}

#[test]
fn a_changed_file_can_be_edited_but_not_replaced() {
    let s = Stage::new();
    s.put("f", "a\n");
    let results = s.calls([
        read("f"),
        sh("echo theirs >>f"),
        edit("f", "a", "b"),
        write("f", "mine"),
    ]);
    has(&results[3], "read it again");
    assert_eq!(s.get("f").unwrap(), "b\ntheirs\n");
}

#[test]
fn a_syntax_error_that_an_edit_brings_is_reported() {
    let s = Stage::new();
    s.put("a.py", "def f():\n    return (1)\n");
    let results = s.calls([read("a.py"), edit("a.py", "(1)", "1)")]);
    has(&results[1], "syntax error at line 2");
}

#[test]
fn python_never_runs_the_code_from_before_an_edit() {
    let s = Stage::new();
    s.put("a.py", "print(1)\n");
    let run = || sh("touch -d @9 a.py; python3 -c 'import a'");
    assert_eq!(
        s.calls([read("a.py"), run(), edit("a.py", "1", "2"), run()])[3],
        "2\n"
    );
}

#[test]
fn a_patch_adds_moves_and_deletes_and_is_undone() {
    let s = Stage::new();
    s.put("old.sh", "a\nb\n");
    s.put("gone", "x");
    s.shell("chmod 755 old.sh");
    let body = "*** Add File: 新/f\n+好\n*** Update File: old.sh\n*** Move to: new.sh\n@@\n a\n-b\n+c\n*** Delete File: gone";
    s.calls([read("gone"), patch(body)]);
    assert_eq!(
        s.shell("cat 新/f new.sh; test -x new.sh; ls"),
        "好\na\nc\nnew.sh\n新\n"
    );
    s.troupe(&["undo", "last"]);
    assert_eq!(s.shell("ls"), "gone\nold.sh\n");
}

#[test]
fn a_patch_with_one_bad_hunk_changes_nothing() {
    let s = Stage::new();
    s.put("f", "one two\n");
    let results = s.calls([patch(
        "*** Add File: g\n+x\n*** Update File: f\n-one three\n+1",
    )]);
    has(&results[0], "1\tone two");
    assert_eq!(s.get("g"), None);
}

#[test]
fn a_patch_cannot_leave_the_sandbox() {
    let s = Stage::new();
    s.calls([patch("*** Add File: f\n+x\n*** Add File: ../user/f\n+x")]);
    assert_eq!([s.get("f"), s.get("../user/f")], [None, None]);
}

#[test]
fn a_hook_on_edit_file_guards_a_patch() {
    let s = Stage::new();
    s.put("f", "a\n");
    s.configure("[hooks.no]\non = 'before-tool'\ntools = ['edit_file']\ncommand = 'exit 2'");
    has(
        &s.calls([patch("*** Update File: f\n-a\n+b")])[0],
        "Blocked",
    );
    assert_eq!(s.get("f").unwrap(), "a\n");
}

#[test]
fn a_hook_sees_the_path_that_was_meant() {
    let s = Stage::new();
    s.put("prod.yaml", "a\n");
    s.configure("[hooks.no]\non = 'before-tool'\ntools = ['edit_file']\ncommand = '! grep -q prod.yaml || exit 2'");
    has(
        &s.calls([read("Prod.yaml"), edit("Prod.yaml", "a", "b")])[1],
        "Blocked",
    );
}

#[test]
fn deleting_a_link_never_deletes_its_target() {
    let s = Stage::new();
    s.shell("echo x >real; ln -s real link");
    s.calls([
        read("real"),
        patch("*** Delete File: link"),
        patch("*** Delete File: Link"),
    ]);
    assert_eq!(s.get("real").unwrap(), "x\n");
}

#[test]
fn an_encoding_does_not_unmask_a_secret() {
    let s = Stage::new();
    s.put(".env", b"DB_PASSWORD=\xc3\xdc\xc2\xebabc12345\n");
    s.configure("encodings.'*' = 'gbk'");
    lacks(&s.calls([read(".env")])[0], "abc12345");
}

#[test]
fn a_model_trained_on_patches_is_shown_them_in_place_of_edits() {
    let s = Stage::new();
    s.troupe(&["run", "--model", "gpt-5.6", "go"]);
    let request = s.model.last();
    assert!(request.tools().contains(&"apply_patch") && !request.tools().contains(&"edit_file"));
}

#[test]
fn utf16_and_gbk_are_read_searched_and_edited_like_utf8() {
    let s = Stage::new();
    let utf16 = |text: &str| {
        text.encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect::<Vec<u8>>()
    };
    s.put("wide", utf16("\u{feff}你好\r\n"));
    s.put("old/gbk", b"\xc4\xe3\xba\xc3\n");
    s.configure("encodings.'old/' = 'GBK'");
    let results = s.calls([
        read("wide"),
        read("old/gbk"),
        tool("grep", json!({"pattern": "你好"})),
        edit("wide", "好", "\n你"),
        edit("old/gbk", "好", "🙂"),
        edit("old/gbk", "好", "你"),
    ]);
    assert_eq!(
        results[..3],
        ["1\t你好\n", "1\t你好\n", "old/gbk:1:你好\nwide:1:你好"]
    );
    has(&results[4], "has no `🙂`");
    assert_eq!(
        fs::read(s.work.join("wide")).unwrap(),
        utf16("\u{feff}你\r\n你\r\n")
    );
    assert_eq!(
        fs::read(s.work.join("old/gbk")).unwrap(),
        b"\xc4\xe3\xc4\xe3\n"
    );
}

#[test]
fn an_unknown_encoding_is_refused_by_name() {
    let s = Stage::new();
    s.configure("encodings.'*.txt' = 'chinese-ish'");
    has(s.exits(2, &["run", "go"]).err, "such as gbk");
}
