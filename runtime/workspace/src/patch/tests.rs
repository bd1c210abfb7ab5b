use super::{FileDiff, Side, Style, find_renames, preview};
use crate::testing::{
    File::{self, Absent, Executable, Link, Text},
    sh,
};
use std::fs;

fn diff(path: &str, old: File, new: File) -> FileDiff {
    let side = |file: File| {
        let (mode, text) = file.mode_and_text()?;
        Some(Side::new(path.as_bytes(), mode, text.as_bytes().to_vec()))
    };
    FileDiff::new(side(old), side(new))
}

/// Compares the lines of the patch, after renames are found. It leaves out the `index` lines, which
/// the tests of `git` compare with git's own.
#[track_caller]
fn check(files: &[(&str, File, File)], expected: &[&str]) {
    let diffs = files
        .iter()
        .map(|&(path, old, new)| diff(path, old, new))
        .collect();
    let mut out = Vec::new();
    for diff in find_renames(diffs) {
        diff.write(&mut out, Style::Reading);
    }
    let patch = String::from_utf8(out).unwrap();
    let lines: Vec<&str> = patch
        .lines()
        .filter(|line| !line.starts_with("index "))
        .collect();
    assert_eq!(lines, expected);
}

/// Has git apply the complete patch forwards, and then backwards.
#[track_caller]
fn check_git_applies(old: File, new: File) {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("file");
    let text_of = |file: File| file.mode_and_text().map(|(_, text)| text);
    if let Some(text) = text_of(old) {
        fs::write(&file, text).unwrap();
    }
    let mut patch = Vec::new();
    diff("file", old, new).write(&mut patch, Style::Complete);
    fs::write(folder.path().join("patch"), patch).unwrap();

    sh(folder.path(), "git init -q; git apply patch");
    assert_eq!(fs::read_to_string(&file).ok().as_deref(), text_of(new));
    sh(folder.path(), "git apply -R patch");
    assert_eq!(fs::read_to_string(&file).ok().as_deref(), text_of(old));
}

#[test]
fn a_changed_line_has_three_lines_of_context() {
    check(
        &[(
            "f",
            Text("1\n2\n3\n4\n5\n6\n7\n8\n9\n"),
            Text("1\n2\n3\n4\nx\n6\n7\n8\n9\n"),
        )],
        &[
            "diff --git a/f b/f",
            "--- a/f",
            "+++ b/f",
            "@@ -2,7 +2,7 @@",
            " 2",
            " 3",
            " 4",
            "-5",
            "+x",
            " 6",
            " 7",
            " 8",
        ],
    );
}

#[test]
fn a_section_is_headed_by_the_definition_above_it() {
    check(
        &[(
            "f",
            Text("fn main\n1\n2\n3\n"),
            Text("fn main\n1\n2\n3\n4\n"),
        )],
        &[
            "diff --git a/f b/f",
            "--- a/f",
            "+++ b/f",
            "@@ -2,3 +2,4 @@ fn main",
            " 1",
            " 2",
            " 3",
            "+4",
        ],
    );
}

#[test]
fn an_added_file_comes_from_dev_null() {
    check(
        &[("f", Absent, Text("a\n"))],
        &[
            "diff --git a/f b/f",
            "new file mode 100644",
            "--- /dev/null",
            "+++ b/f",
            "@@ -0,0 +1 @@",
            "+a",
        ],
    );
}

#[test]
fn a_deleted_file_goes_to_dev_null() {
    check(
        &[("f", Text("a\n"), Absent)],
        &[
            "diff --git a/f b/f",
            "deleted file mode 100644",
            "--- a/f",
            "+++ /dev/null",
            "@@ -1 +0,0 @@",
            "-a",
        ],
    );
}

#[test]
fn a_new_mode_alone_has_no_sections() {
    check(
        &[("f", Text("a\n"), Executable("a\n"))],
        &["diff --git a/f b/f", "old mode 100644", "new mode 100755"],
    );
}

#[test]
fn a_missing_final_newline_is_noted() {
    check(
        &[("f", Text("a\n"), Text("a"))],
        &[
            "diff --git a/f b/f",
            "--- a/f",
            "+++ b/f",
            "@@ -1 +1 @@",
            "-a",
            "+a",
            r"\ No newline at end of file",
        ],
    );
}

#[test]
fn a_file_that_becomes_a_link_is_deleted_and_added() {
    check(
        &[("f", Text(""), Link("g"))],
        &[
            "diff --git a/f b/f",
            "deleted file mode 100644",
            "diff --git a/f b/f",
            "new file mode 120000",
            "--- /dev/null",
            "+++ b/f",
            "@@ -0,0 +1 @@",
            "+g",
            r"\ No newline at end of file",
        ],
    );
}

#[test]
fn a_name_with_special_characters_is_quoted() {
    check(
        &[("a\t\"b\\", Absent, Text(""))],
        &[
            r#"diff --git "a/a\t\"b\\" "b/a\t\"b\\""#,
            "new file mode 100644",
        ],
    );
    check(
        &[("a\x01", Absent, Text(""))],
        &[r#"diff --git "a/a\001" "b/a\001""#, "new file mode 100644"],
    );
}

#[test]
fn a_cjk_name_is_not_quoted() {
    check(
        &[("说明.md", Absent, Text(""))],
        &["diff --git a/说明.md b/说明.md", "new file mode 100644"],
    );
}

#[test]
fn a_name_with_a_space_ends_with_a_tab() {
    check(
        &[("a b", Text("1\n"), Text("2\n"))],
        &[
            "diff --git a/a b b/a b",
            "--- a/a b\t",
            "+++ b/a b\t",
            "@@ -1 +1 @@",
            "-1",
            "+2",
        ],
    );
}

#[test]
fn a_binary_file_is_only_said_to_differ() {
    check(
        &[("f", Text("\0a"), Text("\0b"))],
        &["diff --git a/f b/f", "Binary files a/f and b/f differ"],
    );
}

#[test]
fn an_exact_rename_has_no_sections() {
    check(
        &[("f", Text("a\n"), Absent), ("g", Absent, Text("a\n"))],
        &[
            "diff --git a/f b/g",
            "similarity index 100%",
            "rename from f",
            "rename to g",
        ],
    );
}

#[test]
fn a_file_that_is_half_the_same_is_renamed() {
    check(
        &[("f", Text("a\nb\n"), Absent), ("g", Absent, Text("a\nc\n"))],
        &[
            "diff --git a/f b/g",
            "similarity index 50%",
            "rename from f",
            "rename to g",
            "--- a/f",
            "+++ b/g",
            "@@ -1,2 +1,2 @@",
            " a",
            "-b",
            "+c",
        ],
    );
}

#[test]
fn a_file_that_is_less_than_half_the_same_is_not_renamed() {
    let diffs = vec![
        diff("f", Text("a\nb\nc\n"), Absent),
        diff("g", Absent, Text("a\nx\ny\n")),
    ];
    assert_eq!(find_renames(diffs).len(), 2);
}

#[test]
fn a_rename_prefers_the_source_of_the_same_name() {
    check(
        &[
            ("a/x", Text(""), Absent),
            ("a/y", Text(""), Absent),
            ("b/y", Absent, Text("")),
        ],
        &[
            "diff --git a/a/x b/a/x",
            "deleted file mode 100644",
            "diff --git a/a/y b/b/y",
            "similarity index 100%",
            "rename from a/y",
            "rename to b/y",
        ],
    );
}

#[test]
fn git_applies_a_patch_of_text() {
    check_git_applies(Text("a\nb"), Text("a\nc"));
}

#[test]
fn git_applies_a_patch_of_a_binary_file() {
    check_git_applies(Text("\0old"), Text("\0new"));
    check_git_applies(Absent, Text("\0new"));
    check_git_applies(Text("\0old"), Absent);
}

#[test]
fn a_preview_starts_at_the_names() {
    assert_eq!(
        preview("/f", Some("a\n".as_bytes()), b"b\n"),
        "--- a/f\n+++ b/f\n@@ -1 +1 @@\n-a\n+b"
    );
}
