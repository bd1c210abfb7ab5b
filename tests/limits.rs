//! Stated limits from both sides, with troupe's memory and processor time capped.

use crate::{
    support::*,
    teams::{RUN, team},
};

/// Runs troupe with `input` on standard input, and gives all that it said.
#[track_caller]
fn capped(s: &Stage, code: i32, arguments: &[&str], input: &str) -> String {
    s.put("../input", input);
    let script = "ulimit -d 1500000 -t 120; exec \"$@\" <../input 2>&1";
    let output = s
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
fn a_prompt_and_its_images() {
    let s = Stage::new();
    has(
        capped(&s, 1, &["run", "-"], &"x".repeat(16_000_000)),
        "the context holds 128000",
    );
    has(
        capped(&s, 2, &["run", "-"], &"x".repeat(16_000_001)),
        "over 16 MB",
    );
    for (name, bytes) in [("fits", 4_999_998), ("large", 50_000_001)] {
        let mut padded = png();
        padded.resize(bytes, 0);
        s.put(name, padded);
    }
    let with = |images: &[&'static str]| {
        ["run", "look", "-cmodel.vision=true"]
            .into_iter()
            .chain(images.iter().flat_map(|name| ["--image", name]))
            .collect::<Vec<_>>()
    };
    capped(&s, 0, &with(&["fits"; 3]), "");
    has(capped(&s, 2, &with(&["fits"; 4]), ""), "15 MB together");
    has(capped(&s, 2, &with(&["large"]), ""), "50 MB");
    assert_eq!(s.model.requests().len(), 1);
}

#[test]
fn instructions_and_skills() {
    let s = Stage::new();
    for over in [0, 1] {
        s.put("AGENTS.md", "x".repeat(64_000 + over));
        s.put(".agents/skills/long/SKILL.md", "x".repeat(50_000 + over));
        (1..200 + over).for_each(|n| s.put(format!(".agents/skills/s{n}/SKILL.md"), "A skill"));
        let said = capped(&s, 0, &["run", "go"], "");
        let warned = ["may total 64000", "may be 50000", "first 200 skills"]
            .map(|words| said.contains(words));
        assert_eq!(warned, [over == 1; 3], "{said}");
    }
}

#[test]
fn a_teams_size_and_attachments() {
    let s = Stage::new();
    for (parallel, code) in [(1000, 0), (1001, 2)] {
        team(
            &s,
            &format!("max_parallel = {parallel}"),
            "qa",
            &[("a", "files = ['large', 'small']")],
        );
        capped(&s, code, &["team", "check", "../team.toml"], "");
    }
    team(&s, "", "qa", &[("a", "files = ['large', 'small']")]);
    s.put("small", "s");
    for over in [0, 1] {
        s.put("large", "word ".repeat(39_999) + &"END.!"[..4 + over]);
        assert_eq!(
            capped(&s, 0, RUN, "").contains("attaches over 200 KB"),
            over == 1
        );
        assert_eq!(s.model.last().raw.contains("END.\\n````"), over == 0);
    }
}

#[test]
fn a_command_and_its_result() {
    let s = Stage::new();
    let padded = |bytes: usize| sh(format!("echo ran #{}", "x".repeat(bytes - 10)));
    let prints = |bytes: usize| sh(format!("yes | head -c {bytes}"));
    s.model.script([
        call([padded(131_000), padded(131_001), prints(8190), prints(8193)]),
        say("done"),
    ]);
    capped(&s, 0, &["run", "go", "-cmodel.context_window=1000000"], "");
    let results = s.model.last().results();
    assert!(
        results[0] == "ran\n"
            && results[1].contains("131,000 bytes at most")
            && results[2].len() == 8190
    );
    assert!(results[3].len() <= 8192 && results[3].contains("is left out"));
}

#[test]
fn retries_and_the_longest_wait() {
    for (status, retries) in [(503, 5), (429, 8)] {
        for over in [0, 1] {
            let s = Stage::new();
            s.model.script(
                [
                    vec![error(status, "busy"); retries + over],
                    vec![say("done")],
                ]
                .concat(),
            );
            capped(&s, over as i32, &["run", "go"], "");
            assert_eq!(s.model.requests().len(), retries + 1);
        }
    }
    let s = Stage::new();
    s.model.script([http(429, "Retry-After: 901\r\n", "")]);
    has(capped(&s, 1, &["run", "go"], ""), "a wait of 901 s");
}

#[test]
fn a_snapshots_files_and_their_size() {
    let s = Stage::new();
    s.configure("snapshots.max_file_mb = 1\nsnapshots.max_files = 3");
    s.shell("head -c 1000000 /dev/zero >fits; head -c 1048577 /dev/zero >large; >third");
    s.calls([sh("rm large")]);
    has(
        capped(&s, 1, &["undo", "last"], ""),
        "large cannot be restored",
    );
    s.calls([sh("rm fits")]);
    has(capped(&s, 0, &["undo", "last"], ""), "brought back fits");
    s.shell(">a; >b");
    s.calls([sh("rm a")]);
    has(capped(&s, 1, &["undo", "last"], ""), "over 3 files");
}

#[test]
fn settings_that_nest_too_deep_are_refused_even_from_an_untrusted_project() {
    let s = Stage::new();
    s.put(
        ".troupe/config.toml",
        format!(
            "x = {}1{}",
            format!("{{{}a = ", "a.".repeat(70)).repeat(70),
            "}".repeat(70)
        ),
    );
    has(capped(&s, 2, &["config"], ""), "nest more than 64 deep");
}
