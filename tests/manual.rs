//! The examples in the manual and under `examples/` are run against the real thing.

use crate::support::*;
use std::{fs, path::Path};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn pages() -> Vec<String> {
    let files = [Path::new(ROOT).join("docs"), ROOT.into()]
        .into_iter()
        .flat_map(|folder| fs::read_dir(folder).unwrap());
    let pages = files
        .flatten()
        .map(|entry| entry.path())
        .filter(|path| path.extension().is_some_and(|end| end == "md"));
    pages
        .map(|path| fs::read_to_string(path).unwrap())
        .collect()
}

fn blocks_in(page: &str, language: &str) -> Vec<String> {
    page.split(&format!("```{language}\n"))
        .skip(1)
        .map(|rest| rest.split("```").next().unwrap().to_owned())
        .collect()
}

fn blocks(language: &str) -> Vec<String> {
    blocks_in(&pages().concat(), language)
}

/// A project in which two turns have changed files, with what the examples name.
fn project_for(page: &str) -> Stage {
    let stage = Stage::new();
    let named = blocks_in(page, "toml")
        .into_iter()
        .filter(|block| block.starts_with("[profiles.") || block.starts_with("[presets."));
    stage.configure(&format!(
        "model.vision = true\n{}",
        named.collect::<String>()
    ));
    stage.put("screenshot.png", png());
    stage.put("todos.js", blocks_in(page, "js").concat());
    stage.put("papers/backups.md", "The backup runs at night.");
    stage.shell("mkdir ~/notes");
    if !page.contains("troupe init") {
        stage.put("team.toml", "goal = 'Tidy'\n[members.coder]\n");
    }
    stage.commit();
    stage.model.answer(|request| match request.messages().last().unwrap()["role"] == "tool" {
        false if request.is_for("plan") => {
            let id = format!("t{}", request.messages().len());
            call([tool("plan", json!({"tasks": [{"id": id, "member": "coder", "prompt": "Do it", "check": "true"}]}))])
        }
        false if request.is_for("review") => call([tool("verdict", json!({"accept": true}))]),
        false if request.is_for("report") => say("done"),
        false if request.tools().contains(&"shell") => call([sh("echo connection refused > $(mktemp -p .)")]),
        _ => say("done"),
    });
    stage.troupe(&["run", "first"]);
    stage.troupe(&["run", "--session", "last", "second"]);
    stage
}

#[test]
fn the_commands_of_each_page_run_in_their_order() {
    // These wait for a person, for a running session or for a download, and have tests of their own.
    let apart = [
        "troupe serve",
        "troupe send",
        "local:",
        "troupe worker",
        "troupe doctor",
        "--remote",
    ];
    let unbuilt = |line: &str| !cfg!(feature = "knowledge") && line.contains("kb ");
    let mut ran = 0;
    for page in pages().iter().filter(|page| page.contains("\ntroupe ")) {
        let stage = project_for(page);
        for line in blocks_in(page, "sh")
            .concat()
            .lines()
            .filter(|line| line.starts_with("troupe "))
        {
            if !apart.iter().any(|words| line.contains(words)) && !unbuilt(line) {
                let line = line
                    .replace(" ID", " $(troupe fork last)")
                    .replace(" --review-plan", "");
                stage.shell(&format!(
                    "troupe() {{ '{}' \"$@\"; }}; {line}",
                    env!("CARGO_BIN_EXE_troupe")
                ));
                ran += 1;
            }
        }
    }
    assert!(ran > 40, "{ran}");
}

#[test]
fn every_settings_and_team_example_is_valid() {
    let stage = Stage::new();
    assert!(blocks("toml").len() > 5);
    for block in blocks("toml") {
        let is_team = block.contains("[members.");
        stage.configure(if is_team { "" } else { &block });
        stage.put("team.toml", &block);
        stage.troupe(if is_team {
            &["team", "check", "team.toml"]
        } else {
            &["config"]
        });
    }
}

#[test]
fn every_command_in_the_manual_is_accepted() {
    let stage = Stage::new();
    let overview = stage.troupe(&["--help"]).out;
    let listed = overview
        .lines()
        .skip_while(|line| *line != "Commands:")
        .skip(1)
        .take_while(|line| !line.is_empty());
    let names = listed
        .filter_map(|line| line.strip_prefix("  ")?.split(' ').next())
        .filter(|name| !["", "help"].contains(name));
    let help = |name: &str| {
        stage
            .troupe(&[&["help"], &name.split(' ').collect::<Vec<_>>()[..]].concat())
            .out
    };
    let pages: String = names
        .chain(["team run", "kb add", "auto add"])
        .map(help)
        .collect();
    assert!(pages.matches("Examples:").count() > 15);
    for line in (blocks("sh").concat() + &pages)
        .lines()
        .filter_map(|line| line.trim_start().strip_prefix("troupe "))
    {
        let words = stage.shell(&format!(
            "printf '%s\\n' {}",
            line.split(" >").next().unwrap().split(" |").next().unwrap()
        ));
        let parsed = troupe_command_line::check_arguments(words.lines());
        assert!(parsed.is_ok(), "troupe {line}: {parsed:?}");
    }
}

#[test]
fn every_event_is_described() {
    let page = fs::read_to_string(Path::new(ROOT).join("docs/events.md")).unwrap();
    has_all(page, troupe::event::Event::KINDS);
}

#[test]
fn the_example_teams_run_on_the_sample_project() {
    let stage = Stage::new();
    stage.shell(&format!("cp -r {ROOT}/examples/sample/. ."));
    stage.commit();
    for name in ["tour", "review"] {
        assert_eq!(
            stage.json(
                0,
                &["team", "run", &format!("{ROOT}/examples/teams/{name}.toml")]
            )["status"],
            "done"
        );
    }
    stage.troupe(&[
        "team",
        "check",
        &format!("{ROOT}/examples/teams/research.toml"),
    ]);
    // A model that only claims success gets nothing past the checks.
    has(
        stage
            .exits(
                1,
                &[
                    "team",
                    "run",
                    &format!("{ROOT}/examples/teams/fix-tests.toml"),
                ],
            )
            .out,
        "FAIL",
    );
}
