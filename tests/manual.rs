//! The examples in the manual and under `examples/` are run against the real thing.

use crate::support::*;
use std::{fs, path::Path};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn blocks(language: &str) -> Vec<String> {
    let pages = fs::read_dir(Path::new(ROOT).join("docs"))
        .unwrap()
        .chain(fs::read_dir(ROOT).unwrap())
        .flatten()
        .map(|entry| entry.path());
    let text: String = pages
        .filter(|path| path.extension().is_some_and(|end| end == "md"))
        .map(|path| fs::read_to_string(path).unwrap())
        .collect();
    text.split(&format!("```{language}\n")).skip(1).map(|rest| rest.split("```").next().unwrap().to_owned()).collect()
}

#[test]
fn every_settings_and_team_example_is_valid() {
    let s = Stage::new();
    assert!(blocks("toml").len() > 5);
    for block in blocks("toml") {
        let is_team = block.contains("[members.");
        s.configure(if is_team { "" } else { &block });
        s.put("team.toml", &block);
        s.troupe(if is_team { &["team", "check", "team.toml"] } else { &["config"] });
    }
}

#[test]
fn every_command_in_the_manual_is_accepted_and_every_event_is_described() {
    let s = Stage::new();
    let overview = s.troupe(&["--help"]).out;
    let listed = overview.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let names = listed
        .filter_map(|line| line.strip_prefix("  ")?.split(' ').next())
        .filter(|name| !["", "help"].contains(name));
    let help = |name: &str| s.troupe(&[&["help"], &name.split(' ').collect::<Vec<_>>()[..]].concat()).out;
    let pages: String = names.chain(["team run", "kb add", "auto add"]).map(help).collect();
    assert!(pages.matches("Examples:").count() > 15);
    for line in (blocks("sh").concat() + &pages).lines().filter_map(|line| line.trim_start().strip_prefix("troupe ")) {
        let words =
            s.shell(&format!("printf '%s\\n' {}", line.split(" >").next().unwrap().split(" |").next().unwrap()));
        let parsed = troupe_cli::cli::parses(words.lines());
        assert!(parsed.is_ok(), "troupe {line}: {parsed:?}");
    }
    let page = fs::read_to_string(Path::new(ROOT).join("docs/events.md")).unwrap();
    troupe_core::event::Event::KINDS.iter().for_each(|kind| has(&page, kind));
}

#[test]
fn the_example_teams_run_on_the_sample_project() {
    let s = Stage::new();
    s.shell(&format!("cp -r {ROOT}/examples/sample/. ."));
    s.commit();
    for name in ["tour", "review"] {
        assert_eq!(s.json(0, &["team", "run", &format!("{ROOT}/examples/teams/{name}.toml")])["status"], "done");
    }
    s.troupe(&["team", "check", &format!("{ROOT}/examples/teams/research.toml")]);
    // A model that only claims success gets nothing past the checks.
    has(s.exits(1, &["team", "run", &format!("{ROOT}/examples/teams/fix-tests.toml")]).out, "FAIL");
}
