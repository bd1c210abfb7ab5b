//! Models that write code blocks in place of calls.

use crate::support::*;

const SOURCE: &str = "def double(x):\n    return x + 2\n\n\ndef other():\n    pass\n";
const TEST: &str = "import unittest\nfrom a import double\n\nclass T(unittest.TestCase):\n    def test_it(self):\n        self.assertEqual(double(3), 6)\n";
const FIX: &str = "`python3 -B -m unittest -q` 失败了，请修复a.py里的错误";

fn project() -> Stage {
    let stage = Stage::new();
    stage.configure("model.tools = 'text'");
    stage.put("a.py", SOURCE);
    stage.put("test_a.py", TEST);
    stage
}

/// A reply that rewrites `double` to return `value`.
fn returns(value: &str) -> Reply {
    say(&format!(
        "Line 2 is wrong.\n```python\ndef double(x):\n    return {value}\n```"
    ))
}

fn fixed() -> String {
    SOURCE.replace("x + 2", "x * 2")
}

fn fix_at_the_first_try(stage: &Stage) -> Ran {
    stage.model.script([returns("x * 2")]);
    stage.troupe(&["run", FIX])
}

#[test]
fn one_request_fixes_the_bug() {
    let stage = project();
    has(fix_at_the_first_try(&stage).out, "Line 2 is wrong");
    assert_eq!(stage.get("a.py").unwrap(), fixed());
    assert_eq!(stage.model.requests().len(), 1);
}

#[test]
fn the_request_shows_the_file_with_its_failure() {
    let stage = project();
    fix_at_the_first_try(&stage);
    has_all(
        stage.model.requests()[0].said_by("user"),
        &[SOURCE, "5 != 6"],
    );
}

#[test]
fn the_request_is_short_plain_text() {
    let stage = project();
    fix_at_the_first_try(&stage);
    let request = stage.model.requests().remove(0);
    assert!(request.tools().is_empty());
    assert!(request.raw.len() < 1500);
}

#[test]
fn what_is_done_for_the_model_is_logged_as_calls() {
    let stage = project();
    fix_at_the_first_try(&stage);
    assert_eq!(
        stage.event_fields("tool/call", "name"),
        ["read_file", "shell", "edit_file", "shell"]
    );
}

/// Runs in which the third try is the fix: one that finds its test command, and one that is given it.
fn fixed_at_the_third_try() -> [Stage; 2] {
    [&[][..], &["--until", "python3 -B -m unittest -q"]].map(|flags| {
        let stage = project();
        stage.model.script([
            say("```python\ndef other():\n    return 1\n```"),
            say("Hmm."),
            returns("x * 2"),
        ]);
        stage.troupe(&[&["run", FIX], flags].concat());
        stage
    })
}

#[test]
fn a_try_that_does_not_help_is_taken_back() {
    for stage in fixed_at_the_third_try() {
        assert_eq!(stage.get("a.py").unwrap(), fixed());
    }
}

#[test]
fn each_new_try_is_asked_for_afresh() {
    for stage in fixed_at_the_third_try() {
        let requests = stage.model.requests();
        has(requests[1].said_by("user"), "from scratch");
        assert_eq!(requests[2].messages(), requests[0].messages());
        assert_eq!(requests[2].body["temperature"], 0.8);
    }
}

#[test]
fn a_later_try_is_replayed_exactly() {
    for stage in fixed_at_the_third_try() {
        assert_eq!(stage.replay(3), stage.model.requests()[2].raw);
    }
}

#[test]
fn a_model_that_never_finds_the_fix_fails_with_the_file_unchanged() {
    #[track_caller]
    fn check(flags: &[&str], reason: &str) {
        let stage = project();
        stage
            .model
            .answer(|_| returns(&fastrand::u32(9..).to_string()));
        has(stage.exits(1, &[&["run", FIX], flags].concat()).err, reason);
        assert_eq!(stage.get("a.py").unwrap(), SOURCE);
    }
    check(&[], "after 8 tries");
    check(
        &["--until", "python3 -B -m unittest -q", "--attempts", "3"],
        "after 4 answers",
    );
}

/// The prompt names `a.py`, and the model's diffs name its twin `b.py` and a new `c.py`.
fn apply_diffs_to_other_files(stage: &Stage) {
    stage.put("b.py", SOURCE);
    let elsewhere = "```diff\n--- a/b.py\n+++ b/b.py\n-    return x + 2\n+    return x * 2\n```";
    let new = "```diff\n--- /dev/null\n+++ b/c.py\n@@ -0,0 +1 @@\n+x = 1\n```";
    stage
        .model
        .script([say(elsewhere), say(elsewhere), say(new), say("done")]);
    stage.troupe(&["run", "Change the twin of a.py"]);
}

#[test]
fn a_diff_lands_only_in_the_file_that_it_names() {
    let stage = project();
    apply_diffs_to_other_files(&stage);
    assert_eq!(stage.get("a.py").unwrap(), SOURCE);
    assert_eq!(stage.get("b.py").unwrap(), fixed());
}

#[test]
fn a_diff_may_make_a_file() {
    let stage = project();
    apply_diffs_to_other_files(&stage);
    assert_eq!(stage.get("c.py").unwrap(), "x = 1\n");
}

#[test]
fn a_fix_to_one_file_is_judged_by_that_file_s_tests() {
    let stage = project();
    stage.put("test_other.py", TEST.replace('6', "7"));
    stage.model.script([returns("x * 2")]);
    stage.troupe(&["run", "The tests fail. Fix a.py."]);
    assert_eq!(stage.model.requests().len(), 1);
}

#[test]
fn the_test_is_not_rewritten_to_make_it_pass() {
    let stage = project();
    let cheat = say(&format!(
        "test_a.py\n```python\n{}```",
        TEST.replace('6', "5")
    ));
    stage
        .model
        .script([say("```sh\ncat test_a.py\n```"), cheat, returns("x * 2")]);
    stage.troupe(&["run", FIX]);
    assert_eq!(stage.get("test_a.py").unwrap(), TEST);
}

#[test]
fn a_reply_is_ended_at_its_fix() {
    let stage = project();
    let endless = "```python\ndef double(x):\n    return x * 2\n```\nOr, better";
    stage
        .model
        .script([events([delta(json!({ "content": endless }))]).hanging()]);
    lacks(stage.troupe(&["run", FIX]).out, "better");
    assert_eq!(stage.get("a.py").unwrap(), fixed());
}

#[test]
fn code_in_the_answer_to_a_question_is_not_applied() {
    let stage = project();
    stage.model.script([returns("x * 2")]);
    stage.troupe(&["run", "What is wrong with a.py?"]);
    assert_eq!(stage.get("a.py").unwrap(), SOURCE);
}

#[test]
fn code_with_a_part_left_out_is_asked_for_again() {
    let stage = project();
    stage.model.script([
        returns("1\n    # ... the rest is unchanged"),
        returns("x * 2"),
    ]);
    stage.troupe(&["run", "Change a.py"]);
    has(
        stage.model.requests()[1].said_by("user"),
        "nothing left out",
    );
    assert_eq!(stage.get("a.py").unwrap(), fixed());
}

#[test]
fn code_for_a_file_that_was_not_seen_shows_the_file_first() {
    let stage = project();
    stage.model.script([returns("guess"), returns("x * 2")]);
    stage.troupe(&["run", "Fix the doubling"]);
    has(stage.model.requests()[1].said_by("user"), SOURCE);
    assert_eq!(stage.get("a.py").unwrap(), fixed());
}

#[test]
fn each_form_of_a_change_is_understood() {
    for reply in [
        "```diff\n-    return x + 2\n+    return x * 2\n```",
        "```\n<<<<<<< SEARCH\n    return x + 2\n=======\n    return x * 2\n>>>>>>> REPLACE\n```",
        "Change\n```python\nreturn x + 2\n```\nto\n```python\nreturn x * 2\n```",
    ] {
        let stage = project();
        stage.model.script([say(reply)]);
        stage.troupe(&["run", FIX]);
        assert_eq!(stage.get("a.py").unwrap(), fixed(), "{reply}");
    }
}

#[test]
fn a_command_runs_after_the_new_file_in_its_reply() {
    let stage = project();
    stage.model.script([
        say("**b.py**\n```python\nprint(6 * 7)\n```\n```sh\npython3 b.py\n```"),
        say("done"),
    ]);
    stage.troupe(&["run", "Write a script"]);
    has(
        stage.model.last().said_by("user"),
        "Output of `python3 b.py`:\n42",
    );
}

#[test]
fn the_mode_holds_for_code_blocks() {
    let stage = project();
    stage.model.script([returns("x * 2")]);
    stage.troupe(&["run", "--mode", "research", "Fix a.py"]);
    assert_eq!(stage.get("a.py").unwrap(), SOURCE);
}

#[test]
fn hooks_hold_for_code_blocks() {
    let stage = project();
    stage.configure("model.tools = 'text'\n[hooks.no]\non = 'before-tool'\ntools = ['edit_file']\ncommand = 'exit 2'");
    stage.model.script([returns("x * 2"), say("done")]);
    stage.troupe(&["run", "Change a.py"]);
    assert_eq!(stage.get("a.py").unwrap(), SOURCE);
}

/// A run with native tools, on a model whose calls are always broken.
fn fix_with_broken_calls(stage: &Stage) -> Ran {
    stage.configure("");
    stage.model.answer(|request| {
        if request.tools().is_empty() {
            return returns("x * 2");
        }
        say("<tool_call>{\"name\": ")
    });
    stage.troupe(&["run", FIX])
}

#[test]
fn calls_that_keep_failing_switch_the_turn_to_text() {
    let stage = project();
    has(
        fix_with_broken_calls(&stage).err,
        "asked in plain text from here on",
    );
    assert_eq!(stage.get("a.py").unwrap(), fixed());
}

#[test]
fn the_switch_to_text_lasts_for_the_session() {
    let stage = project();
    fix_with_broken_calls(&stage);
    stage.troupe(&["run", "--session", "last", "thanks"]);
    assert!(stage.model.last().tools().is_empty());
}

#[test]
fn a_member_works_at_its_own_check_and_not_at_the_test_in_the_teams_goal() {
    let stage = Stage::new();
    stage.configure("model.tools = 'text'");
    stage.put("a.py", "def f():\n    return 1\n");
    let task = "[[tasks]]\nid = 'a'\nmember = 'm'\nprompt = 'Fix a.py.'\ncheck = 'grep 2 a.py'";
    stage.put(
        "../team.toml",
        format!("goal = 'Make `pytest` pass.'\n[members.m]\n{task}"),
    );
    stage
        .model
        .script([say("```python\ndef f():\n    return 2\n```")]);
    stage.troupe(&["team", "run", "../team.toml"]);
    has(
        stage.model.requests()[0].prompts(),
        "Output of `grep 2 a.py`",
    );
    has(stage.get("a.py").unwrap(), "return 2");
}
