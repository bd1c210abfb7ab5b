//! Layers, errors and trust.

use crate::support::*;

#[test]
fn later_layers_win_key_by_key_and_each_value_names_its_source() {
    let s = Stage::new();
    s.configure(
        "\u{feff}[Pool]\r\ntools = 3\r\n[profiles.slow]\r\npool = { tools = 1, commands = 2, requests = 2 }\r\n",
    );
    s.put(
        ".troupe/config.toml",
        "pool.requests = 5\nmodes.qa.history-turns = 9",
    );
    let values = s.json(
        0,
        &[
            "-cbudget.tokens=7",
            "config",
            "--profile",
            "slow",
            "-c",
            "modes.qa.history_turns=8",
        ],
    );
    for (key, value, source) in [
        ("pool.tools", json!(3), "troupe/config.toml:2"),
        ("pool.commands", json!(2), "config.toml:4"),
        ("pool.requests", json!(5), ".troupe/config.toml:1"),
        ("modes.qa.history_turns", json!(8), "-c"),
        ("budget.tokens", json!(7), "-c"),
        ("model.api_key", json!("[secret]"), "TROUPE_API_KEY"),
    ] {
        let found = values
            .as_array()
            .unwrap()
            .iter()
            .find(|found| found["key"] == key)
            .unwrap();
        assert_eq!(found["value"], value);
        has(found["source"].as_str().unwrap(), source);
    }
}

#[test]
fn a_mistake_names_the_file_the_line_and_the_cure() {
    let mut s = Stage::new();
    for (settings, words) in [
        (
            "\n[model]\ncontext_windw = 1",
            "config.toml:3: unknown key `context_windw`; did you mean `context_window`?",
        ),
        (
            "[modes.coding]\nsandbox = 'open'",
            "config.toml:2: `modes.coding.sandbox`: `open` is not one of",
        ),
        ("mode = “qa”", "plain ASCII quotes"),
        ("pool.tools = 0", "nonzero"),
        ("preset = 'reviwer'", "did you mean `reviewer`"),
    ] {
        s.configure(settings);
        has(s.exits(2, &["run", "go"]).err, words);
    }
    s.configure("");
    s.env
        .retain(|(name, _)| !["TROUPE_BASE_URL", "TROUPE_MODEL"].contains(&name.as_str()));
    let said = s.exits(2, &["run", "go"]).err;
    ["DEEPSEEK_API_KEY", "TROUPE_BASE_URL", "local:"]
        .iter()
        .for_each(|way| has(&said, way));
    assert_eq!(s.json(0, &["sessions"]), json!([]));
}

#[test]
fn a_project_widens_nothing_until_its_exact_content_is_trusted() {
    let s = Stage::new();
    let wide = "[Modes.coding]\nSandbox = 'danger-full-access'\nmax_steps = 1\n[hooks.h]\non = 'prompt'\ncommand = '>hooked'\n";
    let escapes = || {
        s.calls([sh(">~/escaped")]);
        std::fs::remove_file(s.user.join("escaped")).is_ok()
    };
    s.put(".troupe/config.toml", wide);
    assert!(!escapes() && s.get("hooked").is_none());
    assert_eq!(s.events("agent/request-context")[0]["maxSteps"], 1);
    has(s.troupe(&["config"]).err, "troupe trust");
    s.troupe(&["trust"]);
    assert!(escapes() && s.get("hooked").is_some());
    s.put(".troupe/config.toml", format!("{wide}# edited"));
    assert!(!escapes());
}

#[test]
fn init_doctor_and_completions() {
    let s = Stage::new();
    s.put("Cargo.toml", "");
    s.troupe(&["init"]);
    has(s.get("team.toml").unwrap(), "\ncheck = \"cargo test\"");
    has(s.troupe(&["team", "check", "team.toml"]).out, "valid");
    has(s.troupe(&["init"]).err, "left as it is");
    s.model.script([call([read("probe.txt")])]);
    assert_eq!(
        s.troupe(&["doctor"])
            .out
            .lines()
            .filter(|line| line.starts_with("ok"))
            .count(),
        4
    );
    has(s.troupe(&["completions", "bash"]).out, "--review-plan");
    let doctor = |name: &str, value: &str| {
        String::from_utf8(
            s.command(&["doctor"])
                .env(name, value)
                .output()
                .unwrap()
                .stdout,
        )
        .unwrap()
    };
    has(doctor("PATH", "/nowhere"), "ok     sandbox: Landlock");
    has(
        doctor("TROUPE_HOME", "/proc/nowhere"),
        "cure the store's fault first",
    );
}
