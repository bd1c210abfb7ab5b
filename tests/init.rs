//! The `setup` and `check` that `troupe init` writes for each kind of project.

use crate::support::*;

const NODE_TESTS: (&str, &str) = ("package.json", r#"{"scripts": {"test": "node --test"}}"#);
const PYTHON_TESTS: (&str, &str) = ("tests/test_a.py", "def test_a(): pass");
const PYTEST: &str = ".venv/bin/python -m pytest -q";
const MAKE_VENV: &str = "(test -x .venv/bin/pip || python3 -m venv .venv)";
const PIP: &str = ".venv/bin/python -m pip install -q";

/// The commands of a team file. One that it lacks is empty.
struct Commands {
    setup: String,
    check: String,
}

fn init_in(stage: &Stage, files: &[(&str, &str)]) -> Commands {
    for (name, content) in files {
        stage.put(name, content);
    }
    stage.troupe(&["init"]);
    let team: toml::Table = stage.get("team.toml").unwrap().parse().unwrap();
    let command = |key: &str| {
        let value = team.get(key).and_then(toml::Value::as_str);
        value.unwrap_or_default().to_owned()
    };
    Commands {
        setup: command("setup"),
        check: command("check"),
    }
}

fn init(files: &[(&str, &str)]) -> Commands {
    init_in(&Stage::new(), files)
}

#[track_caller]
fn check(files: &[(&str, &str)], setup: &str, check: &str) {
    let written = init(files);
    assert_eq!(written.setup, setup);
    assert_eq!(written.check, check);
}

#[test]
fn an_unknown_project_gets_no_commands() {
    check(&[], "", "");
}

#[test]
fn cargo_fetches_before_it_tests() {
    check(&[("Cargo.toml", "")], "cargo fetch", "cargo test");
}

#[test]
fn go_downloads_what_the_tests_import() {
    check(
        &[("go.mod", "")],
        "go list -e -mod=mod -deps -test ./... >/dev/null",
        "go test ./...",
    );
}

#[test]
fn vendored_go_needs_no_setup() {
    check(
        &[("go.mod", ""), ("vendor/modules.txt", "")],
        "",
        "go test ./...",
    );
}

#[test]
fn npm_may_update_its_lock_file() {
    check(
        &[NODE_TESTS, ("package-lock.json", "")],
        "npm install --no-audit --no-fund",
        "npm test",
    );
}

#[test]
fn npm_adds_no_lock_file_to_a_project_without_one() {
    has(init(&[NODE_TESTS]).setup, "--no-package-lock");
}

#[test]
fn a_package_with_no_tests_gets_no_check() {
    assert_eq!(init(&[("package.json", "{}")]).check, "");
}

#[test]
fn pnpm_is_known_by_its_lock_file() {
    check(
        &[NODE_TESTS, ("pnpm-lock.yaml", "")],
        "pnpm install --no-frozen-lockfile --config.confirmModulesPurge=false",
        "pnpm test",
    );
}

#[test]
fn a_package_may_name_its_manager() {
    let manifest = r#"{"packageManager": "pnpm@10.0.0"}"#;
    has(init(&[("package.json", manifest)]).setup, "pnpm install");
}

#[test]
fn yarn_1_asks_no_questions() {
    check(
        &[NODE_TESTS, ("yarn.lock", "")],
        "yarn install --non-interactive",
        "yarn test",
    );
}

#[test]
fn a_later_yarn_downloads_to_a_writable_cache() {
    check(
        &[NODE_TESTS, ("yarn.lock", "__metadata:\n")],
        "YARN_GLOBAL_FOLDER=~/.cache/yarn/berry yarn install --no-immutable",
        "yarn test",
    );
}

#[test]
fn uv_syncs_the_test_dependencies() {
    let manifest = "[project.optional-dependencies]\ntest = ['pytest']\ngpu = []";
    check(
        &[PYTHON_TESTS, ("uv.lock", ""), ("pyproject.toml", manifest)],
        "uv sync --extra test",
        PYTEST,
    );
}

#[test]
fn uv_adds_pytest_if_the_project_does_not() {
    let written = init(&[PYTHON_TESTS, ("pyproject.toml", "[tool.uv]")]);
    has(written.setup, "uv pip install -q --python .venv pytest");
}

#[test]
fn requirements_go_into_a_new_virtual_environment() {
    check(
        &[
            PYTHON_TESTS,
            ("requirements.txt", "six"),
            ("requirements-dev.txt", "pytest"),
            ("requirements-gpu.txt", "torch"),
        ],
        &format!("{MAKE_VENV} && {PIP} -r requirements-dev.txt -r requirements.txt"),
        PYTEST,
    );
}

#[test]
fn an_existing_virtual_environment_is_used() {
    let written = init(&[
        PYTHON_TESTS,
        ("requirements.txt", ""),
        ("venv/pyvenv.cfg", ""),
    ]);
    has(
        written.setup,
        "venv/bin/python -m pip install -q -r requirements.txt",
    );
    assert_eq!(written.check, "venv/bin/python -m pytest -q");
}

#[test]
fn a_python_package_is_installed_again_only_when_its_manifest_changes() {
    let stage = Stage::new();
    let manifest = "[project.optional-dependencies]\ntest = ['pytest']";
    let setup = init_in(&stage, &[("pyproject.toml", manifest)]).setup;
    stage.put(".venv/bin/pip", "");
    stage.put(".venv/bin/python", "#!/bin/sh\necho \"$@\"\n");
    stage.shell("chmod +x .venv/bin/*");
    let installed = "-m pip install -q -e .[test]\n";
    assert_eq!(stage.shell(&setup), installed);
    assert_eq!(stage.shell(&setup), "");
    stage.shell("echo >>pyproject.toml");
    assert_eq!(stage.shell(&setup), installed);
}

#[test]
fn python_tests_in_deeper_folders_are_run() {
    let written = init(&[("setup.py", ""), ("tests/unit/test_a.py", "")]);
    assert_eq!(written.check, PYTEST);
}

#[test]
fn the_setup_is_that_of_the_language_with_the_tests() {
    let written = init(&[
        ("package.json", "{}"),
        ("requirements.txt", ""),
        PYTHON_TESTS,
    ]);
    has(written.setup, MAKE_VENV);
}

#[test]
fn an_awkward_file_name_is_quoted_for_the_shell_and_for_toml() {
    let written = init(&[("requirements \"a\".txt", "")]);
    let last_word = format!(
        "set -- {}; echo \"$1\"",
        written.setup.split_once(" -r ").unwrap().1
    );
    assert_eq!(Stage::new().shell(&last_word), "requirements \"a\".txt\n");
}

#[test]
fn init_works_with_broken_settings() {
    let stage = Stage::new();
    stage.configure("[broken");
    let files = [("Cargo.toml", ""), (".troupe/config.toml", "[broken")];
    assert_eq!(init_in(&stage, &files).check, "cargo test");
}

#[test]
fn init_works_with_no_model() {
    let mut stage = Stage::new();
    stage
        .env
        .retain(|(name, _)| name == "TROUPE_HOME" || !name.starts_with("TROUPE_"));
    assert_eq!(init_in(&stage, &[("Cargo.toml", "")]).check, "cargo test");
}
