//! The rules on what may import what, which `docs/architecture.md` states.

use std::{
    fs,
    path::{Path, PathBuf},
};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// The crates under `frontends/` that front ends share. They draw and ask, and are no front ends themselves.
const SHARED: [&str; 2] = ["troupe-terminal", "troupe-views"];

/// A module of `actors/` may use only those before it.
const ACTOR_MODULES: [&str; 16] = [
    "error",
    "ids",
    "budget",
    "agents",
    "registry",
    "spec",
    "retriever",
    "services",
    "run",
    "turn",
    "checkpointer",
    "executor",
    "session",
    "supervisor",
    "runtime",
    "automation",
];

/// troupe's own crates that the crate in this folder depends on.
fn own_dependencies(folder: &Path) -> Vec<String> {
    let text = fs::read_to_string(folder.join("Cargo.toml")).unwrap();
    let manifest: toml::Table = text.parse().unwrap();
    let names = manifest["dependencies"].as_table().unwrap().keys();
    names
        .filter(|name| name.starts_with("troupe"))
        .cloned()
        .collect()
}

fn entries(folder: impl AsRef<Path>) -> Vec<PathBuf> {
    let entries = fs::read_dir(Path::new(ROOT).join(folder)).unwrap();
    entries.map(|entry| entry.unwrap().path()).collect()
}

#[test]
fn a_front_end_reaches_the_rest_only_through_the_library() {
    for folder in entries("frontends") {
        for name in own_dependencies(&folder) {
            let is_allowed = name == "troupe" || SHARED.contains(&name.as_str());
            assert!(is_allowed, "{folder:?} depends on {name}");
        }
    }
}

#[test]
fn no_runtime_crate_depends_on_the_actors_or_what_is_above_them() {
    for folder in entries("runtime") {
        for name in own_dependencies(&folder) {
            let is_above = ["troupe", "troupe-actors", "troupe-teams"].contains(&name.as_str());
            assert!(!is_above, "{folder:?} depends on {name}");
        }
    }
}

/// The source of a module, whether it is a file or a folder.
fn source_of(path: &Path) -> String {
    if path.is_dir() {
        return entries(path).iter().map(|path| source_of(path)).collect();
    }
    fs::read_to_string(path).unwrap()
}

/// The first name of each path that starts at `crate::`.
fn modules_used(source: &str) -> Vec<String> {
    let first_name = |path: &str| -> String {
        let is_in_name = |c: &char| c.is_alphanumeric() || *c == '_';
        path.trim_start().chars().take_while(is_in_name).collect()
    };
    let mut used = Vec::new();
    for rest in source.split("crate::").skip(1) {
        let Some(group) = rest.strip_prefix('{') else {
            used.push(first_name(rest));
            continue;
        };
        used.push(first_name(group));
        let mut depth = 1;
        for (at, c) in group.char_indices() {
            match c {
                '{' => depth += 1,
                '}' if depth == 1 => break,
                '}' => depth -= 1,
                ',' if depth == 1 => used.push(first_name(&group[at + 1..])),
                _ => {}
            }
        }
    }
    used.retain(|name| !name.is_empty());
    used
}

#[test]
fn the_only_circle_among_the_actors_is_a_session_and_its_supervisor() {
    let rank = |name: &str| ACTOR_MODULES.iter().position(|module| *module == name);
    for path in entries("actors/src") {
        let module = path.file_stem().unwrap().to_str().unwrap();
        if module == "lib" {
            continue;
        }
        let own = rank(module).unwrap_or_else(|| panic!("{module} has no place in the order"));
        for used in modules_used(&source_of(&path)) {
            let is_earlier = rank(&used).is_some_and(|used| used <= own);
            let is_supervisor = module == "session" && used == "supervisor";
            assert!(is_earlier || is_supervisor, "{module} uses crate::{used}");
        }
    }
}

#[test]
fn every_path_in_the_architecture_page_exists() {
    let page = fs::read_to_string(Path::new(ROOT).join("docs/architecture.md")).unwrap();
    let mut checked = 0;
    for quoted in page.replace("```", "").split('`').skip(1).step_by(2) {
        let Some((top, _)) = quoted.split_once('/') else {
            continue;
        };
        if Path::new(ROOT).join(top).is_dir() {
            assert!(Path::new(ROOT).join(quoted).exists(), "{quoted}");
            checked += 1;
        }
    }
    assert!(checked > 40, "{checked}");
}

#[test]
fn the_program_is_position_independent() {
    const ET_DYN: u16 = 3;
    let mut header = [0; 18];
    let mut program = fs::File::open(env!("CARGO_BIN_EXE_troupe")).unwrap();
    std::io::Read::read_exact(&mut program, &mut header).unwrap();
    assert_eq!(u16::from_ne_bytes([header[16], header[17]]), ET_DYN);
}
