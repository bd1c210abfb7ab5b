use super::*;
use troupe_core::secrets::Masker;

fn edited(file: &str, old: &str, new: &str) -> Result<String, ReplaceError> {
    replace(file, old, new, false).map(|edited| edited.text)
}

#[track_caller]
fn check(file: &str, old: &str, new: &str, expected: &str) {
    assert_eq!(edited(file, old, new).as_deref(), Ok(expected));
}

#[test]
fn new_lines_take_the_endings_around_them() {
    check(
        "a\nb\r\nc\r\nd\n",
        "a\nb\nc",
        "a\nb\n$&\nc",
        "a\nb\r\n$&\r\nc\r\nd\n",
    );
    check("a\r\nb", "b", "b\nc", "a\r\nb\r\nc");
}

#[test]
fn overlapping_repeats_are_ambiguous() {
    assert_eq!(
        edited("aaa", "aa", "b"),
        Err(ReplaceError::Several(vec![1, 1]))
    );
}

#[test]
fn loose_repeats_are_ambiguous() {
    assert_eq!(
        edited("x=1\ny\nx  = 1\n", "x = 1", "z"),
        Err(ReplaceError::SeveralLoose(vec![1, 3]))
    );
}

#[test]
fn spaces_become_the_file_s_tabs() {
    check(
        "\tif x {\n\t\tgo()\n\t}\n",
        "    if x {\n        go()",
        "    if x {\n        if y {\n            go()\n        }",
        "\tif x {\n\t\tif y {\n\t\t\tgo()\n\t\t}\n\t}\n",
    );
}

#[test]
fn a_dedented_block_goes_back_to_its_depth() {
    check(
        "class A:\n  class B:\n    def f(self):\n      return 1\n",
        "def f(self):\n    return 1\n",
        "def f(self):\n    if self:\n        return 2\n    return 1\n",
        "class A:\n  class B:\n    def f(self):\n      if self:\n        return 2\n      return 1\n",
    );
}

#[test]
fn a_first_line_may_come_without_its_indentation() {
    check(
        "def f():\n    a = 1 \n    b = 2\n",
        "a = 1\n    b = 2",
        "a = 3\n    b = 2\n    c = 4",
        "def f():\n    a = 3\n    b = 2\n    c = 4\n",
    );
}

#[test]
fn unchanged_lines_keep_their_trailing_space_and_blank_lines() {
    check(
        "a = 1  \n\nb = 2\n",
        "a = 1\nb = 2",
        "a = 1\nb = 3",
        "a = 1  \n\nb = 3\n",
    );
}

#[test]
fn quotes_become_the_file_s_own() {
    check("say “hi”\n", "say \"hi\"", "say \"你好\"", "say “你好”\n");
    check("f('a')\n", "f(\"a\")", "f(\"b\", \"a\")", "f('b', 'a')\n");
    check("f('a')\n", "f(\"a\")", "f(\"it's\")", "f(\"it's\")\n");
}

#[test]
fn line_numbers_that_were_copied_are_left_out() {
    check("a\nb\n", "1\ta\n2\tb", "1\ta\nnew\n2\tc", "a\nnew\nc\n");
}

#[test]
fn a_number_that_is_not_the_line_s_own_is_data() {
    assert_eq!(
        edited("2\tapple\n", "7\tapple", "7\tpear"),
        Err(ReplaceError::NotFound)
    );
}

#[test]
fn quotes_stay_as_written_where_others_would_mean_something_else() {
    check(
        "echo 'hi'\n",
        "echo \"hi\"",
        "echo \"hi $USER\"",
        "echo \"hi $USER\"\n",
    );
    check(
        "a = \"x\"\n",
        "a = 'x'",
        "a = 'x'\n# don't",
        "a = \"x\"\n# don't\n",
    );
}

#[test]
fn a_loose_match_never_starts_or_ends_inside_a_word() {
    assert_eq!(
        edited("max=10\n", "x = 1", "y"),
        Err(ReplaceError::NotFound)
    );
}

#[test]
fn the_nearest_text_has_its_line_numbers() {
    let file = "import os\n\n\ndef total(items):\n    return sum(items)\n\n\nx = 1\n";
    let shown = nearest(
        file,
        "def total(things):\n    return sum(things)",
        &Masker::default(),
    );
    assert_eq!(
        shown.unwrap(),
        "3\t\n4\tdef total(items):\n5\t    return sum(items)\n6\t"
    );
}

fn random_text(random: &mut fastrand::Rng, parts: &[&str], most: usize) -> String {
    (0..random.usize(1..most))
        .map(|_| parts[random.usize(..parts.len())])
        .collect()
}

#[test]
fn an_exact_edit_equals_a_plain_replacement_and_keeps_the_rest() {
    let lf = |text: &str| text.replace("\r\n", "\n");
    for seed in 0..3000 {
        let mut random = fastrand::Rng::with_seed(seed);
        let [file, old, new] = [30, 4, 5]
            .map(|most| random_text(&mut random, &["a", "b", "汉", "字", "\n", "\r\n"], most));
        let Some(at) = lf(&file).find(&lf(&old)) else {
            continue;
        };
        if lf(&old) == lf(&new) {
            continue;
        }
        let result = replace(&file, &old, &new, true).unwrap().text;
        assert_eq!(
            lf(&result),
            lf(&file).replace(&lf(&old), &lf(&new)),
            "seed {seed}"
        );
        let lines_before = lf(&file)[..at].matches('\n').count();
        let untouched: String = file.split_inclusive('\n').take(lines_before).collect();
        assert!(result.starts_with(&untouched), "seed {seed}");
    }
}

#[test]
fn a_loose_edit_changes_the_visible_text_as_asked() {
    let parts = [
        "a", "汉", "(", " ", "  ", "\t", "\n", "\r\n", "\"", "'", "“",
    ];
    let visible = |text: &str| loose::key(text).replace([' ', '\n'], "");
    let mut loose_edits = 0;
    for seed in 0..20_000 {
        let mut random = fastrand::Rng::with_seed(seed);
        let [file, old, new] = [25, 6, 9].map(|most| random_text(&mut random, &parts, most));
        let Ok(Edited {
            text,
            was_loose: true,
            ..
        }) = replace(&file, &old, &new, false)
        else {
            continue;
        };
        loose_edits += 1;
        let plain = file.replace("\r\n", "\n");
        let found = loose::find(&plain, &old.replace("\r\n", "\n")).remove(0);
        let expected = format!("{}{new}{}", &plain[..found.start], &plain[found.end..]);
        assert_eq!(visible(&text), visible(&expected), "seed {seed}");
    }
    assert!(loose_edits > 200);
}
