//! The commands that install a Python project's dependencies in a virtual environment, and test it there.

use super::{ProjectCommands, ProjectRoot};

/// The names under which a project usually lists what its tests need.
const TEST_LISTS: [&str; 4] = ["dev", "test", "testing", "tests"];
const MANIFESTS: [&str; 3] = ["pyproject.toml", "setup.py", "setup.cfg"];

/// A project's Python manifests.
pub(super) struct PythonProject<'a> {
    root: &'a ProjectRoot<'a>,
    /// Empty if there is none, or it does not parse.
    pyproject: toml::Table,
    requirements: Vec<String>,
}

impl<'a> PythonProject<'a> {
    pub fn of(root: &'a ProjectRoot<'a>) -> Self {
        Self {
            root,
            pyproject: root.text("pyproject.toml").parse().unwrap_or_default(),
            requirements: requirements_files(root),
        }
    }

    /// `existing` is the folder of the virtual environment, if there is one.
    pub fn commands(&self, existing: Option<&str>) -> ProjectCommands {
        let uses_uv = self.root.has("uv.lock") || self.setting(&["tool", "uv"]).is_some();
        let syncs = uses_uv && self.root.has("pyproject.toml");
        if !syncs && existing.is_none() && self.requirements.is_empty() && !self.is_installable() {
            return ProjectCommands {
                setup: None,
                check: self.check("python3"),
            };
        }
        let folder = if syncs {
            ".venv"
        } else {
            existing.unwrap_or(".venv")
        };
        let check = self.check(&format!("{folder}/bin/python"));
        let needs_pytest = check.as_ref().is_some_and(|check| check.contains("pytest"));
        let setup = if syncs {
            self.uv_setup(needs_pytest)
        } else {
            self.pip_setup(folder, needs_pytest)
        };
        ProjectCommands {
            setup: Some(setup),
            check,
        }
    }

    /// `None` with no sign of tests, since pytest fails when it finds none.
    fn check(&self, python: &str) -> Option<String> {
        if let Some(command) = self.root.python_test(python) {
            return Some(command);
        }
        let has_tests = self.root.has("tests") || self.root.has("test");
        let has_manifest =
            !self.pyproject.is_empty() || self.is_installable() || !self.requirements.is_empty();
        let is_configured = self.root.has("pytest.ini")
            || self.root.text("pyproject.toml").contains("pytest")
            || self.requirements_name_pytest();
        if is_configured || (has_tests && has_manifest) {
            return Some(format!("{python} -m pytest -q"));
        }
        None
    }

    fn uv_setup(&self, needs_pytest: bool) -> String {
        let mut command = "uv sync".to_owned();
        for (extra, _) in self.test_extras() {
            command += &format!(" --extra {extra}");
        }
        for (group, _) in self.test_groups() {
            command += &format!(" --group {group}");
        }
        if needs_pytest && !self.test_lists_name_pytest() {
            // An exact sync would remove it each time.
            command += " --inexact && uv pip install -q --python .venv pytest";
        }
        command
    }

    fn pip_setup(&self, folder: &str, needs_pytest: bool) -> String {
        let mut steps = Vec::new();
        // An environment that uv made has no pip.
        let is_from_uv = self
            .root
            .text(&format!("{folder}/pyvenv.cfg"))
            .contains("\nuv = ");
        let install = if is_from_uv {
            steps.push(format!("(test -x {folder}/bin/python || uv venv {folder})"));
            format!("uv pip install -q --python {folder}")
        } else {
            steps.push(format!(
                "(test -x {folder}/bin/pip || python3 -m venv {folder})"
            ));
            format!("{folder}/bin/python -m pip install -q")
        };

        let mut lists = Vec::new();
        for file in &self.requirements {
            if let Ok(quoted) = shlex::try_quote(file) {
                lists.push(format!("-r {quoted}"));
            }
        }
        let groups = self.test_groups();
        if !groups.is_empty() && !is_from_uv {
            // The first that knows `--group`.
            steps.push(format!("{install} 'pip>=25.1'"));
        }
        lists.extend(groups.iter().map(|(group, _)| format!("--group {group}")));
        if !lists.is_empty() {
            steps.push(format!("{install} {}", lists.join(" ")));
        }
        if self.is_installable() {
            steps.push(self.install_project(&install, folder));
        }
        // A step of its own, since requirements with hashes allow no other package beside them.
        if needs_pytest && !self.requirements_name_pytest() && !self.test_lists_name_pytest() {
            steps.push(format!("{install} pytest"));
        }
        steps.join(" && ")
    }

    /// Installs the project itself. pip would build it each time, which takes seconds, so the step is
    /// skipped while the project's path and manifests are the same.
    fn install_project(&self, install: &str, folder: &str) -> String {
        let mut extras: Vec<&str> = self.test_extras().iter().map(|(name, _)| *name).collect();
        if self.setting(&["project"]).is_none() {
            // Only running `setup.py` would tell its extras, and an unknown one is a mere warning.
            extras = TEST_LISTS.to_vec();
        }
        let target = if extras.is_empty() {
            ".".to_owned()
        } else {
            format!("'.[{}]'", extras.join(","))
        };
        let manifests: Vec<&str> = MANIFESTS
            .into_iter()
            .filter(|name| self.root.has(name))
            .collect();
        let state = format!("(pwd; cat {})", manifests.join(" "));
        let stamp = format!("{folder}/.installed");
        format!("( {state} | cmp -s - {stamp} || ({install} -e {target} && {state} >{stamp}))")
    }

    fn is_installable(&self) -> bool {
        let package_mode = self.setting(&["tool", "poetry", "package-mode"]);
        if package_mode.and_then(toml::Value::as_bool) == Some(false) {
            return false;
        }
        self.root.has("setup.py")
            || self.pyproject.contains_key("project")
            || self.pyproject.contains_key("build-system")
    }

    /// The value at a path of keys in `pyproject.toml`.
    fn setting(&self, keys: &[&str]) -> Option<&toml::Value> {
        let (first, rest) = keys.split_first()?;
        let mut value = self.pyproject.get(*first)?;
        for key in rest {
            value = value.get(*key)?;
        }
        Some(value)
    }

    fn test_extras(&self) -> Vec<TestList<'_>> {
        test_lists(self.setting(&["project", "optional-dependencies"]))
    }

    fn test_groups(&self) -> Vec<TestList<'_>> {
        test_lists(self.setting(&["dependency-groups"]))
    }

    fn test_lists_name_pytest(&self) -> bool {
        let mut lists = self.test_extras().into_iter().chain(self.test_groups());
        lists.any(|(_, packages)| packages.to_string().contains("pytest"))
    }

    fn requirements_name_pytest(&self) -> bool {
        self.requirements
            .iter()
            .any(|file| self.root.text(file).contains("pytest"))
    }
}

/// The name of an extra or a dependency group, and its packages.
type TestList<'a> = (&'static str, &'a toml::Value);

fn test_lists(table: Option<&toml::Value>) -> Vec<TestList<'_>> {
    TEST_LISTS
        .into_iter()
        .filter_map(|name| Some((name, table?.get(name)?)))
        .collect()
}

/// `requirements.txt` and those for tests, or else every `requirements*.txt`. Others, such as those
/// for a GPU or another system, may conflict with them.
fn requirements_files(root: &ProjectRoot<'_>) -> Vec<String> {
    let mut files = root.names_in(".");
    files.retain(|name| name.starts_with("requirements") && name.ends_with(".txt"));
    files.sort();
    if root.has("requirements.txt") {
        files.retain(|name| {
            name == "requirements.txt" || name.contains("dev") || name.contains("test")
        });
    }
    let mut listed = root.names_in("requirements");
    listed.sort();
    for name in listed {
        if ["base.txt", "test.txt", "tests.txt", "testing.txt"].contains(&name.as_str()) {
            files.push(format!("requirements/{name}"));
        }
    }
    files
}
