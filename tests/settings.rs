//! Layers, errors and trust.

use crate::support::*;

#[test]
fn each_key_names_the_last_layer_that_sets_it() {
    #[track_caller]
    fn check(entries: &[Value], key: &str, value: Value, source: &str) {
        let entry = entries.iter().find(|entry| entry["key"] == key).unwrap();
        assert_eq!(entry["value"], value);
        has(entry["source"].as_str().unwrap(), source);
    }
    let stage = Stage::new();
    stage.configure(
        "\u{feff}[Pool]\r\ntools = 3\r\n[profiles.slow]\r\npool = { tools = 1, commands = 2, requests = 2 }\r\n",
    );
    stage.put(
        ".troupe/config.toml",
        "pool.requests = 5\nmodes.qa.history-turns = 9",
    );
    let arguments = [
        "-cbudget.tokens=7",
        "config",
        "--profile",
        "slow",
        "-c",
        "modes.qa.history_turns=8",
    ];
    let listed = stage.json(0, &arguments);
    let entries = listed.as_array().unwrap();
    check(entries, "pool.tools", json!(3), "troupe/config.toml:2");
    check(entries, "pool.commands", json!(2), "config.toml:4");
    check(entries, "pool.requests", json!(5), ".troupe/config.toml:1");
    check(entries, "modes.qa.history_turns", json!(8), "-c");
    check(entries, "budget.tokens", json!(7), "-c");
    check(
        entries,
        "model.api_key",
        json!("[secret]"),
        "TROUPE_API_KEY",
    );
}

/// A run with these settings must be refused in these words, before it has a session.
#[track_caller]
fn check_mistake(settings: &str, words: &str) {
    let stage = Stage::new();
    stage.configure(settings);
    has(stage.exits(2, &["run", "go"]).err, words);
    stage.configure("");
    assert!(stage.sessions().is_empty());
}

#[test]
fn a_misspelt_name_is_refused_with_the_nearest() {
    check_mistake(
        "\n[model]\ncontext_windw = 1",
        "config.toml:3: unknown key `context_windw`; did you mean `context_window`?",
    );
    check_mistake("preset = 'reviwer'", "did you mean `reviewer`");
}

#[test]
fn a_wrong_value_is_refused_with_what_is_allowed() {
    check_mistake(
        "[modes.coding]\nsandbox = 'open'",
        "config.toml:2: `modes.coding.sandbox`: `open` is not one of",
    );
    check_mistake("pool.tools = 0", "nonzero");
}

#[test]
fn curly_quotes_are_refused_with_the_cure() {
    check_mistake("mode = “qa”", "plain ASCII quotes");
}

#[test]
fn with_no_model_the_ways_to_set_one_are_named() {
    let mut stage = Stage::new();
    stage
        .env
        .retain(|(name, _)| !["TROUPE_BASE_URL", "TROUPE_MODEL"].contains(&name.as_str()));
    let said = stage.exits(2, &["run", "go"]).err;
    has_all(said, &["DEEPSEEK_API_KEY", "TROUPE_BASE_URL", "local:"]);
    assert!(stage.sessions().is_empty());
}

/// Settings that lift the sandbox, lower the step limit and add a hook.
const PROJECT_SETTINGS: &str = "[Modes.coding]\nSandbox = 'danger-full-access'\nmax_steps = 1\n[hooks.h]\non = 'prompt'\ncommand = '>hooked'\n";

fn untrusted_project() -> Stage {
    let stage = Stage::new();
    stage.put(".troupe/config.toml", PROJECT_SETTINGS);
    stage
}

/// Runs a turn, and says whether its command could write outside the project.
fn escapes(stage: &Stage) -> bool {
    stage.calls([sh(">~/escaped")]);
    stage.user.join("escaped").exists()
}

#[test]
fn an_untrusted_project_widens_nothing() {
    let stage = untrusted_project();
    assert!(!escapes(&stage));
    assert_eq!(stage.get("hooked"), None);
}

#[test]
fn an_untrusted_project_may_lower_a_limit() {
    let stage = untrusted_project();
    stage.troupe(&["run", "go"]);
    assert_eq!(stage.events("agent/request-context")[0]["maxSteps"], 1);
}

#[test]
fn the_way_to_trust_a_project_is_named() {
    has(untrusted_project().troupe(&["config"]).err, "troupe trust");
}

#[test]
fn a_trusted_project_s_settings_all_apply() {
    let stage = untrusted_project();
    stage.troupe(&["trust"]);
    assert!(escapes(&stage));
    assert!(stage.get("hooked").is_some());
}

#[test]
fn any_edit_ends_the_trust() {
    let stage = untrusted_project();
    stage.troupe(&["trust"]);
    stage.put(".troupe/config.toml", format!("{PROJECT_SETTINGS}# edited"));
    assert!(!escapes(&stage));
}

/// A Rust project after `troupe init`, with a model that passes the doctor's probe.
fn initialised() -> Stage {
    let stage = Stage::new();
    stage.put("Cargo.toml", "");
    stage.troupe(&["init"]);
    stage.model.script([call([read("probe.txt")])]);
    stage
}

#[test]
fn init_finds_the_project_s_test_command() {
    has(
        initialised().get("team.toml").unwrap(),
        "\ncheck = \"cargo test\"",
    );
}

#[test]
fn init_writes_a_valid_team() {
    has(
        initialised().troupe(&["team", "check", "team.toml"]).out,
        "valid",
    );
}

#[test]
fn init_overwrites_nothing() {
    has(initialised().troupe(&["init"]).err, "left as it is");
}

#[test]
fn doctor_passes_a_working_setup() {
    let report = initialised().troupe(&["doctor"]).out;
    let passed = report.lines().filter(|line| line.starts_with("ok"));
    assert_eq!(passed.count(), 4);
}

/// The doctor's report with one variable changed.
fn doctor_with(name: &str, value: &str) -> String {
    let stage = initialised();
    let output = stage
        .command(&["doctor"])
        .env(name, value)
        .output()
        .unwrap();
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn doctor_finds_landlock_where_bubblewrap_is_missing() {
    has(doctor_with("PATH", "/nowhere"), "ok     sandbox: Landlock");
}

#[test]
fn doctor_puts_a_fault_of_the_store_first() {
    has(
        doctor_with("TROUPE_HOME", "/proc/nowhere"),
        "cure the store's fault first",
    );
}

#[test]
fn completions_cover_the_flags_of_subcommands() {
    has(
        Stage::new().troupe(&["completions", "bash"]).out,
        "--review-plan",
    );
}
