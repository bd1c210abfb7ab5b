//! Edits, patches and encodings.

use crate::support::*;
use std::{fs, os::unix::fs::PermissionsExt};

fn bytes(stage: &Stage, name: &str) -> Vec<u8> {
    fs::read(stage.work.join(name)).unwrap()
}

fn patch(body: &str) -> Call {
    tool(
        "apply_patch",
        json!({"patch": format!("*** Begin Patch\n{body}\n*** End Patch")}),
    )
}

#[test]
fn a_miss_shows_the_nearest_lines_with_secrets_masked() {
    let stage = Stage::new();
    stage.put(".env", "A=1\nAPI_TOKEN=hunter2hunter2hunter2\n");
    let results = stage.calls([read(".env"), edit(".env", "API_TOKEN=other", "x")]);
    has(&results[1], "2\tAPI_TOKEN=");
    lacks(&results[1], "hunter2");
}

#[test]
fn an_edit_keeps_a_windows_file_in_its_format() {
    let stage = Stage::new();
    stage.put("crlf", b"\xef\xbb\xbfone\r\ntwo\r\n");
    stage.calls([read("crlf"), edit("crlf", "one\ntwo", "$1\none\ntwo")]);
    assert_eq!(bytes(&stage, "crlf"), b"\xef\xbb\xbf$1\r\none\r\ntwo\r\n");
}

#[test]
fn a_file_in_an_undeclared_encoding_is_not_edited() {
    let stage = Stage::new();
    stage.put("gbk", b"\xc4\xe3\xba\xc3 old\n");
    let results = stage.calls([
        read("gbk"),
        edit("gbk", "old", "new"),
        edit("gbk", "new", "新"),
    ]);
    has(&results[1], "`encodings`");
    assert_eq!(bytes(&stage, "gbk"), b"\xc4\xe3\xba\xc3 old\n");
}

/// Edits the file `real`, whose mode is 750, twice through `link`.
fn edit_through_a_link(stage: &Stage) {
    stage.put("real", "a b\n");
    stage.shell("chmod 750 real; ln -s real link");
    stage.calls([read("link"), edit("link", "a", "1"), edit("link", "b", "2")]);
    assert_eq!(stage.get("real").unwrap(), "1 2\n");
}

#[test]
fn an_edit_through_a_link_keeps_the_link() {
    let stage = Stage::new();
    edit_through_a_link(&stage);
    assert!(stage.work.join("link").is_symlink());
}

#[test]
fn an_edit_keeps_the_mode() {
    let stage = Stage::new();
    edit_through_a_link(&stage);
    let metadata = fs::metadata(stage.work.join("real")).unwrap();
    assert_eq!(metadata.permissions().mode() & 0o777, 0o750);
}

#[test]
fn a_file_is_not_replaced_before_it_is_read() {
    let stage = Stage::new();
    stage.put("f", "mine\n");
    has(&stage.calls([write("f", "x")])[0], "read it");
}

#[test]
fn a_changed_file_is_replaced_only_after_another_read() {
    let stage = Stage::new();
    stage.put("f", "mine\n");
    let results = stage.calls([
        read("f"),
        sh("echo more >>f"),
        write("f", "x"),
        read("f"),
        write("f", "y"),
    ]);
    has(&results[2], "has changed");
    assert_eq!(stage.get("f").unwrap(), "y");
}

#[test]
fn a_new_file_is_written_with_its_folders() {
    let stage = Stage::new();
    stage.calls([write("new/dir/g", "z")]);
    assert_eq!(stage.get("new/dir/g").unwrap(), "z");
}

#[test]
fn several_edits_apply_all_or_none() {
    let stage = Stage::new();
    stage.put("f", "a b\n");
    let edits = |last| {
        tool(
            "edit_file",
            json!({"path": "f", "edits": [{"old": "a", "new": "1"}, {"old": last, "new": "2"}]}),
        )
    };
    let results = stage.calls([read("f"), edits("c"), edits("b")]);
    has(&results[1], "Edit 2 of 2 failed");
    assert_eq!(stage.get("f").unwrap(), "1 2\n");
}

#[test]
fn a_changed_file_can_be_edited_but_not_replaced() {
    let stage = Stage::new();
    stage.put("f", "a\n");
    let results = stage.calls([
        read("f"),
        sh("echo theirs >>f"),
        edit("f", "a", "b"),
        write("f", "mine"),
    ]);
    has(&results[3], "read it again");
    assert_eq!(stage.get("f").unwrap(), "b\ntheirs\n");
}

#[test]
fn a_syntax_error_that_an_edit_brings_is_reported() {
    let stage = Stage::new();
    stage.put("a.py", "def f():\n    return (1)\n");
    let results = stage.calls([read("a.py"), edit("a.py", "(1)", "1)")]);
    has(&results[1], "syntax error at line 2");
}

#[test]
fn python_never_runs_the_code_from_before_an_edit() {
    let stage = Stage::new();
    stage.put("a.py", "print(1)\n");
    let run = || sh("touch -d @9 a.py; python3 -c 'import a'");
    assert_eq!(
        stage.calls([read("a.py"), run(), edit("a.py", "1", "2"), run()])[3],
        "2\n"
    );
}

/// Applies a patch that adds one file, moves another and deletes a third.
fn patch_three_files(stage: &Stage) {
    stage.put("old.sh", "a\nb\n");
    stage.put("gone", "x");
    stage.shell("chmod 755 old.sh");
    let body = "*** Add File: 新/f\n+好\n*** Update File: old.sh\n*** Move to: new.sh\n@@\n a\n-b\n+c\n*** Delete File: gone";
    stage.calls([read("gone"), patch(body)]);
}

#[test]
fn a_patch_makes_every_kind_of_change() {
    let stage = Stage::new();
    patch_three_files(&stage);
    assert_eq!(
        stage.shell("cat 新/f new.sh; test -x new.sh; ls"),
        "好\na\nc\nnew.sh\n新\n"
    );
}

#[test]
fn a_patch_is_undone() {
    let stage = Stage::new();
    patch_three_files(&stage);
    stage.troupe(&["undo", "last"]);
    assert_eq!(stage.shell("ls"), "gone\nold.sh\n");
}

#[test]
fn a_patch_with_one_bad_hunk_changes_nothing() {
    let stage = Stage::new();
    stage.put("f", "one two\n");
    let results = stage.calls([patch(
        "*** Add File: g\n+x\n*** Update File: f\n-one three\n+1",
    )]);
    has(&results[0], "1\tone two");
    assert_eq!(stage.get("g"), None);
}

#[test]
fn a_patch_cannot_leave_the_sandbox() {
    let stage = Stage::new();
    stage.calls([patch("*** Add File: f\n+x\n*** Add File: ../user/f\n+x")]);
    assert_eq!(stage.get("f"), None);
    assert_eq!(stage.get("../user/f"), None);
}

#[test]
fn a_hook_on_edit_file_guards_a_patch() {
    let stage = Stage::new();
    stage.put("f", "a\n");
    stage.configure("[hooks.no]\non = 'before-tool'\ntools = ['edit_file']\ncommand = 'exit 2'");
    has(
        &stage.calls([patch("*** Update File: f\n-a\n+b")])[0],
        "Blocked",
    );
    assert_eq!(stage.get("f").unwrap(), "a\n");
}

#[test]
fn a_hook_sees_the_path_that_was_meant() {
    let stage = Stage::new();
    stage.put("prod.yaml", "a\n");
    stage.configure("[hooks.no]\non = 'before-tool'\ntools = ['edit_file']\ncommand = '! grep -q prod.yaml || exit 2'");
    has(
        &stage.calls([read("Prod.yaml"), edit("Prod.yaml", "a", "b")])[1],
        "Blocked",
    );
}

#[test]
fn deleting_a_link_never_deletes_its_target() {
    let stage = Stage::new();
    stage.shell("echo x >real; ln -s real link");
    stage.calls([
        read("real"),
        patch("*** Delete File: link"),
        patch("*** Delete File: Link"),
    ]);
    assert_eq!(stage.get("real").unwrap(), "x\n");
}

#[test]
fn an_encoding_does_not_unmask_a_secret() {
    let stage = Stage::new();
    stage.put(".env", b"DB_PASSWORD=\xc3\xdc\xc2\xebabc12345\n");
    stage.configure("encodings.'*' = 'gbk'");
    lacks(&stage.calls([read(".env")])[0], "abc12345");
}

#[test]
fn a_model_trained_on_patches_is_shown_them_in_place_of_edits() {
    let stage = Stage::new();
    stage.troupe(&["run", "--model", "gpt-5.6", "go"]);
    let request = stage.model.last();
    assert!(request.tools().contains(&"apply_patch"));
    assert!(!request.tools().contains(&"edit_file"));
}

/// A project with the same word in UTF-16, as `wide`, and in GBK, as `old/gbk`.
fn encoded_project() -> Stage {
    let stage = Stage::new();
    stage.put("wide", utf16("\u{feff}你好\r\n"));
    stage.put("old/gbk", b"\xc4\xe3\xba\xc3\n");
    stage.configure("encodings.'old/' = 'GBK'");
    stage
}

#[test]
fn other_encodings_are_read_like_utf8() {
    let results = encoded_project().calls([read("wide"), read("old/gbk")]);
    assert_eq!(results, ["1\t你好\n", "1\t你好\n"]);
}

#[test]
fn other_encodings_are_searched_like_utf8() {
    let results = encoded_project().calls([tool("grep", json!({"pattern": "你好"}))]);
    assert_eq!(results[0], "old/gbk:1:你好\nwide:1:你好");
}

#[test]
fn a_utf16_file_is_edited_as_utf16() {
    let stage = encoded_project();
    stage.calls([read("wide"), edit("wide", "好", "\n你")]);
    assert_eq!(bytes(&stage, "wide"), utf16("\u{feff}你\r\n你\r\n"));
}

#[test]
fn a_gbk_file_takes_only_characters_that_gbk_has() {
    let stage = encoded_project();
    let results = stage.calls([
        read("old/gbk"),
        edit("old/gbk", "好", "🙂"),
        edit("old/gbk", "好", "你"),
    ]);
    has(&results[1], "has no `🙂`");
    assert_eq!(bytes(&stage, "old/gbk"), b"\xc4\xe3\xc4\xe3\n");
}

#[test]
fn an_unknown_encoding_is_refused_by_name() {
    let stage = Stage::new();
    stage.configure("encodings.'*.txt' = 'chinese-ish'");
    has(stage.exits(2, &["run", "go"]).err, "such as gbk");
}
