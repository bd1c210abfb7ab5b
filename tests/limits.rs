//! Stated limits from both sides, with troupe's memory and processor time capped.

use crate::{
    support::*,
    teams::{RUN, team},
};

/// Runs troupe with `input` on standard input, and gives all that it said.
#[track_caller]
fn capped(stage: &Stage, code: i32, arguments: &[&str], input: &str) -> String {
    stage.put("../input", input);
    let script = "ulimit -d 1500000 -t 120; exec \"$@\" <../input 2>&1";
    let output = stage
        .program("bash")
        .args(["-c", script, "-", env!("CARGO_BIN_EXE_troupe")])
        .args(arguments)
        .output()
        .unwrap();
    let said = String::from_utf8_lossy(&output.stdout).into_owned();
    assert_eq!(
        output.status.code(),
        Some(code),
        "{arguments:?}\n{said:.2000}"
    );
    said
}

#[test]
fn a_prompt_may_be_16_mb() {
    #[track_caller]
    fn check(bytes: usize, code: i32, words: &str) {
        let stage = Stage::new();
        has(
            capped(&stage, code, &["run", "-"], &"x".repeat(bytes)),
            words,
        );
        assert!(stage.model.requests().is_empty());
    }
    check(16_000_000, 1, "the context holds 128000");
    check(16_000_001, 2, "over 16 MB");
}

/// Runs a prompt with `count` images of this size each.
#[track_caller]
fn attach_images(stage: &Stage, code: i32, count: usize, bytes: usize) -> String {
    let mut padded = png();
    padded.resize(bytes, 0);
    stage.put("image", padded);
    let mut arguments = vec!["run", "look", "-cmodel.vision=true"];
    arguments.extend(["--image", "image"].repeat(count));
    capped(stage, code, &arguments, "")
}

#[test]
fn images_may_be_15_mb_together() {
    let stage = Stage::new();
    attach_images(&stage, 0, 3, 4_999_998);
    has(attach_images(&stage, 2, 4, 4_999_998), "15 MB together");
    assert_eq!(stage.model.requests().len(), 1);
}

#[test]
fn an_image_over_50_mb_is_refused() {
    let stage = Stage::new();
    has(attach_images(&stage, 2, 1, 50_000_001), "50 MB");
    assert!(stage.model.requests().is_empty());
}

/// A run must warn in these words once `fill` is given more than `limit`, and not before.
#[track_caller]
fn check_warning(limit: usize, words: &str, fill: fn(&Stage, usize)) {
    let stage = Stage::new();
    fill(&stage, limit);
    lacks(capped(&stage, 0, &["run", "go"], ""), words);
    fill(&stage, limit + 1);
    has(capped(&stage, 0, &["run", "go"], ""), words);
}

#[test]
fn instructions_may_total_64000_bytes() {
    check_warning(64_000, "may total 64000", |stage, bytes| {
        stage.put("AGENTS.md", "x".repeat(bytes));
    });
}

#[test]
fn a_skill_may_be_50000_bytes() {
    check_warning(50_000, "may be 50000", |stage, bytes| {
        stage.put(".agents/skills/long/SKILL.md", "x".repeat(bytes));
    });
}

#[test]
fn there_may_be_200_skills() {
    check_warning(200, "first 200 skills", |stage, count| {
        for n in 0..count {
            stage.put(format!(".agents/skills/s{n}/SKILL.md"), "A skill");
        }
    });
}

const ATTACHING_TASK: (&str, &str) = ("a", "files = ['large', 'small']");

#[test]
fn a_team_may_run_1000_tasks_at_once() {
    let stage = Stage::new();
    for (parallel, code) in [(1000, 0), (1001, 2)] {
        let head = format!("max_parallel = {parallel}");
        team(&stage, &head, "qa", &[ATTACHING_TASK]);
        capped(&stage, code, &["team", "check", "../team.toml"], "");
    }
}

#[test]
fn a_task_may_attach_200_kb() {
    let stage = Stage::new();
    team(&stage, "", "qa", &[ATTACHING_TASK]);
    stage.put("small", "s");
    let fits = "word ".repeat(39_999) + "END.";
    stage.put("large", &fits);
    lacks(capped(&stage, 0, RUN, ""), "attaches over 200 KB");
    has(stage.model.last().raw, "END.\\n````");
    stage.put("large", fits + "!");
    has(capped(&stage, 0, RUN, ""), "attaches over 200 KB");
    lacks(stage.model.last().raw, "END.\\n````");
}

/// The results of these calls, in a window that has room for them.
fn capped_calls(calls: [Call; 2]) -> Vec<String> {
    let stage = Stage::new();
    stage.model.script([call(calls), say("done")]);
    capped(
        &stage,
        0,
        &["run", "go", "-cmodel.context_window=1000000"],
        "",
    );
    stage.model.last().results()
}

#[test]
fn a_command_may_be_131000_bytes() {
    let padded = |bytes: usize| sh(format!("echo ran #{}", "x".repeat(bytes - 10)));
    let results = capped_calls([padded(131_000), padded(131_001)]);
    assert_eq!(results[0], "ran\n");
    has(&results[1], "131,000 bytes at most");
}

#[test]
fn a_command_s_result_may_be_8192_bytes() {
    let prints = |bytes: usize| sh(format!("yes | head -c {bytes}"));
    let results = capped_calls([prints(8190), prints(8193)]);
    assert_eq!(results[0].len(), 8190);
    assert!(results[1].len() <= 8192);
    has(&results[1], "is left out");
}

/// A run must outlast `retries` errors of this status, and fail at one more.
#[track_caller]
fn check_retries(status: u16, retries: usize) {
    for (errors, code) in [(retries, 0), (retries + 1, 1)] {
        let stage = Stage::new();
        let mut replies = vec![error(status, "busy"); errors];
        replies.push(say("done"));
        stage.model.script(replies);
        capped(&stage, code, &["run", "go"], "");
        assert_eq!(stage.model.requests().len(), retries + 1);
    }
}

#[test]
fn a_server_error_is_retried_5_times() {
    check_retries(503, 5);
}

#[test]
fn a_rate_limit_is_retried_8_times() {
    check_retries(429, 8);
}

#[test]
fn a_wait_of_over_900_seconds_is_refused() {
    let stage = Stage::new();
    stage.model.script([http(429, "Retry-After: 901\r\n", "")]);
    has(capped(&stage, 1, &["run", "go"], ""), "a wait of 901 s");
}

/// A project of three files, with snapshots that hold three files of 1 MB.
fn with_small_snapshots() -> Stage {
    let stage = Stage::new();
    stage.configure("snapshots.max_file_mb = 1\nsnapshots.max_files = 3");
    stage.shell("head -c 1000000 /dev/zero >fits; head -c 1048577 /dev/zero >large; >third");
    stage
}

#[test]
fn a_snapshot_leaves_out_a_file_over_its_size_limit() {
    let stage = with_small_snapshots();
    stage.calls([sh("rm large")]);
    has(
        capped(&stage, 1, &["undo", "last"], ""),
        "large cannot be restored",
    );
}

#[test]
fn a_snapshot_keeps_a_file_within_its_size_limit() {
    let stage = with_small_snapshots();
    stage.shell("rm large");
    stage.calls([sh("rm fits")]);
    has(
        capped(&stage, 0, &["undo", "last"], ""),
        "brought back fits",
    );
}

#[test]
fn a_project_with_too_many_files_has_no_snapshot() {
    let stage = with_small_snapshots();
    stage.shell("rm large; >a; >b");
    stage.calls([sh("rm a")]);
    has(capped(&stage, 1, &["undo", "last"], ""), "over 3 files");
}

#[test]
fn settings_that_nest_too_deep_are_refused_even_from_an_untrusted_project() {
    let stage = Stage::new();
    let opening = format!("{{{}a = ", "a.".repeat(70));
    let settings = format!("x = {}1{}", opening.repeat(70), "}".repeat(70));
    stage.put(".troupe/config.toml", settings);
    has(capped(&stage, 2, &["config"], ""), "nest more than 64 deep");
}
