//! Models that write code blocks in place of calls.

use crate::support::*;

const SOURCE: &str = "def double(x):\n    return x + 2\n\n\ndef other():\n    pass\n";
const TEST: &str = "import unittest\nfrom a import double\n\nclass T(unittest.TestCase):\n    def test_it(self):\n        self.assertEqual(double(3), 6)\n";
const FIX: &str = "`python3 -B -m unittest -q` 失败了，请修复a.py里的错误";

fn project() -> Stage {
    let s = Stage::new();
    s.configure("model.tools = 'text'");
    s.put("a.py", SOURCE);
    s.put("test_a.py", TEST);
    s
}

fn returns(value: &str) -> Reply {
    say(&format!(
        "Line 2 is wrong.\n```python\ndef double(x):\n    return {value}\n```"
    ))
}

fn fixed() -> String {
    SOURCE.replace("x + 2", "x * 2")
}

#[test]
fn one_request_with_the_file_and_the_failure_fixes_the_bug() {
    let s = project();
    s.model.script([returns("x * 2")]);
    has(s.troupe(&["run", FIX]).out, "Line 2 is wrong");
    assert_eq!(s.get("a.py").unwrap(), fixed());
    let [request] = &s.model.requests()[..] else {
        panic!("asked again")
    };
    has(request.said_by("user"), SOURCE);
    has(request.said_by("user"), "5 != 6");
    assert!(request.tools().is_empty() && request.raw.len() < 1500);
    let calls: Vec<Value> = s
        .events("tool/call")
        .iter()
        .map(|call| call["name"].clone())
        .collect();
    assert_eq!(calls, ["read_file", "shell", "edit_file", "shell"]);
}

#[test]
fn a_try_that_does_not_help_is_taken_back_and_asked_afresh() {
    for flags in [&[][..], &["--until", "python3 -B -m unittest -q"]] {
        let s = project();
        s.model.script([
            say("```python\ndef other():\n    return 1\n```"),
            say("Hmm."),
            returns("x * 2"),
        ]);
        s.troupe(&[&["run", FIX], flags].concat());
        assert_eq!(s.get("a.py").unwrap(), fixed());
        let requests = s.model.requests();
        assert_eq!(requests[2].messages(), requests[0].messages());
        has(requests[1].said_by("user"), "from scratch");
        assert_eq!(requests[2].body["temperature"], 0.8);
        assert_eq!(
            s.troupe(&["replay", "last", "--request", "3"])
                .out
                .trim_end(),
            requests[2].raw
        );
    }
}

#[test]
fn a_model_that_never_finds_the_fix_fails_and_leaves_the_file() {
    let until = ["--until", "python3 -B -m unittest -q", "--attempts", "3"];
    for (flags, reason) in [(&[][..], "after 8 tries"), (&until, "after 4 answers")] {
        let s = project();
        s.model.answer(|_| returns(&fastrand::u32(9..).to_string()));
        has(s.exits(1, &[&["run", FIX], flags].concat()).err, reason);
        assert_eq!(s.get("a.py").unwrap(), SOURCE);
    }
}

#[test]
fn a_diff_may_make_a_file_and_never_lands_in_another() {
    let s = project();
    s.put("b.py", SOURCE);
    let elsewhere = "```diff\n--- a/b.py\n+++ b/b.py\n-    return x + 2\n+    return x * 2\n```";
    let new = "```diff\n--- /dev/null\n+++ b/c.py\n@@ -0,0 +1 @@\n+x = 1\n```";
    s.model
        .script([say(elsewhere), say(elsewhere), say(new), say("done")]);
    s.troupe(&["run", "Change the twin of a.py"]);
    let files = ["a.py", "b.py", "c.py"].map(|name| s.get(name).unwrap());
    assert_eq!(files, [SOURCE, &fixed(), "x = 1\n"]);
}

#[test]
fn a_fix_to_one_file_is_judged_by_that_file_s_tests() {
    let s = project();
    s.put("test_other.py", TEST.replace('6', "7"));
    s.model.script([returns("x * 2")]);
    s.troupe(&["run", "The tests fail. Fix a.py."]);
    assert_eq!(s.model.requests().len(), 1);
}

#[test]
fn the_test_is_not_rewritten_to_make_it_pass() {
    let s = project();
    let cheat = say(&format!(
        "test_a.py\n```python\n{}```",
        TEST.replace('6', "5")
    ));
    s.model
        .script([say("```sh\ncat test_a.py\n```"), cheat, returns("x * 2")]);
    s.troupe(&["run", FIX]);
    assert_eq!(s.get("test_a.py").unwrap(), TEST);
}

#[test]
fn a_reply_is_ended_at_its_fix() {
    let s = project();
    let endless = "```python\ndef double(x):\n    return x * 2\n```\nOr, better";
    s.model
        .script([events([delta(json!({ "content": endless }))]).hanging()]);
    lacks(s.troupe(&["run", FIX]).out, "better");
    assert_eq!(s.get("a.py").unwrap(), fixed());
}

#[test]
fn code_in_the_answer_to_a_question_is_not_applied() {
    let s = project();
    s.model.script([returns("x * 2")]);
    s.troupe(&["run", "What is wrong with a.py?"]);
    assert_eq!(s.get("a.py").unwrap(), SOURCE);
}

#[test]
fn code_with_a_part_left_out_is_asked_for_again() {
    let s = project();
    s.model.script([
        returns("1\n    # ... the rest is unchanged"),
        returns("x * 2"),
    ]);
    s.troupe(&["run", "Change a.py"]);
    has(s.model.requests()[1].said_by("user"), "nothing left out");
    assert_eq!(s.get("a.py").unwrap(), fixed());
}

#[test]
fn code_for_a_file_that_was_not_seen_shows_the_file_first() {
    let s = project();
    s.model.script([returns("guess"), returns("x * 2")]);
    s.troupe(&["run", "Fix the doubling"]);
    has(s.model.requests()[1].said_by("user"), SOURCE);
    assert_eq!(s.get("a.py").unwrap(), fixed());
}

#[test]
fn each_form_of_a_change_is_understood() {
    for reply in [
        "```diff\n-    return x + 2\n+    return x * 2\n```",
        "```\n<<<<<<< SEARCH\n    return x + 2\n=======\n    return x * 2\n>>>>>>> REPLACE\n```",
        "Change\n```python\nreturn x + 2\n```\nto\n```python\nreturn x * 2\n```",
    ] {
        let s = project();
        s.model.script([say(reply)]);
        s.troupe(&["run", FIX]);
        assert_eq!(s.get("a.py").unwrap(), fixed(), "{reply}");
    }
}

#[test]
fn a_new_file_and_a_command_become_calls() {
    let s = project();
    s.model.script([
        say("**b.py**\n```python\nprint(6 * 7)\n```\n```sh\npython3 b.py\n```"),
        say("done"),
    ]);
    s.troupe(&["run", "Write a script"]);
    has(
        s.model.last().said_by("user"),
        "Output of `python3 b.py`:\n42",
    );
}

#[test]
fn the_mode_and_the_hooks_hold_for_code_blocks() {
    let s = project();
    s.model.script([returns("x * 2")]);
    s.troupe(&["run", "--mode", "research", "Fix a.py"]);
    s.configure("model.tools = 'text'\n[hooks.no]\non = 'before-tool'\ntools = ['edit_file']\ncommand = 'exit 2'");
    s.model.script([returns("x * 2"), say("done")]);
    s.troupe(&["run", "Change a.py"]);
    assert_eq!(s.get("a.py").unwrap(), SOURCE);
}

#[test]
fn calls_that_keep_failing_switch_the_session_to_text() {
    let s = project();
    s.configure("");
    s.model.answer(|request| {
        if request.tools().is_empty() {
            return returns("x * 2");
        }
        say("<tool_call>{\"name\": ")
    });
    has(
        s.troupe(&["run", FIX]).err,
        "asked in plain text from here on",
    );
    assert_eq!(s.get("a.py").unwrap(), fixed());
    s.troupe(&["run", "--session", "last", "thanks"]);
    assert!(s.model.last().tools().is_empty());
}
