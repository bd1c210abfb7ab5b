//! What a model would otherwise spend steps finding out: the system, and how the project is run.

mod python;

use crate::instructions::read_document;
use python::PythonProject;
use std::sync::LazyLock;
use troupe_sandbox::Files;

const MANIFEST_BYTES: usize = 200_000;

/// The operating system and the processor. It blocks.
pub fn system() -> &'static str {
    static SYSTEM: LazyLock<String> = LazyLock::new(|| {
        let release = std::fs::read_to_string("/etc/os-release").unwrap_or_default();
        let name = release
            .lines()
            .find_map(|line| line.strip_prefix("PRETTY_NAME="));
        let name = name.map_or("Linux", |name| name.trim_matches('"'));
        format!("{name}, {}", std::env::consts::ARCH)
    });
    &SYSTEM
}

/// How the project in a workspace is run, as far as its files show.
#[derive(Debug, Default)]
pub struct ProjectInfo {
    /// The folder of its Python virtual environment.
    pub virtual_environment: Option<&'static str>,
    pub test_command: Option<String>,
}

/// What a team runs in a private copy of a project.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ProjectCommands {
    /// Installs what the tests need, with the network. It may run again and again, asks nothing, and
    /// takes up a dependency that is in the manifest but not yet in the lock file.
    pub setup: Option<String>,
    /// Runs the tests after `setup`, with no network and read-only package caches.
    pub check: Option<String>,
}

impl ProjectInfo {
    /// Looks at the manifests and test files at the top of the workspace. It blocks.
    pub fn of(files: &Files) -> Self {
        let root = ProjectRoot(files);
        let mut folders = [".venv", "venv", "env"].into_iter();
        let virtual_environment = folders.find(|folder| root.has(&format!("{folder}/pyvenv.cfg")));
        let python =
            virtual_environment.map_or("python3".into(), |folder| format!("{folder}/bin/python"));
        Self {
            virtual_environment,
            test_command: root.test_command(&python),
        }
    }

    /// The commands for the first language that has tests, or else the first that has dependencies.
    /// It blocks.
    pub fn commands(&self, files: &Files) -> ProjectCommands {
        let root = ProjectRoot(files);
        let languages = [
            root.compiled_commands(),
            root.node_commands(),
            PythonProject::of(&root).commands(self.virtual_environment),
        ];
        if let Some(tested) = languages.iter().find(|language| language.check.is_some()) {
            return tested.clone();
        }
        ProjectCommands {
            setup: languages.into_iter().find_map(|language| language.setup),
            check: root.make_test(),
        }
    }

    /// The command for the tests of one Python module alone, if it has a file of them. It blocks.
    pub fn test_command_for(&self, module: &str, files: &Files) -> Option<String> {
        let command = self
            .test_command
            .as_ref()
            .filter(|command| command.contains(" -m "))?;
        let name = module
            .rsplit('/')
            .next()
            .filter(|name| name.ends_with(".py"))?;
        let name = format!("test_{}", name.trim_start_matches("test_"));
        let mut paths = ["tests/", "test/", ""]
            .into_iter()
            .map(|folder| format!("{folder}{name}"));
        let path = paths.find(|path| ProjectRoot(files).has(path))?;
        Some(if command.contains(" discover ") {
            format!("{command} -p {}", shlex::try_quote(&name).ok()?)
        } else {
            format!("{command} {}", shlex::try_quote(&path).ok()?)
        })
    }
}

/// The commands of a Node package manager.
struct NodeManager {
    install: &'static str,
    test: &'static str,
}

/// The top folder of a workspace.
struct ProjectRoot<'a>(&'a Files);

impl ProjectRoot<'_> {
    fn has(&self, name: &str) -> bool {
        self.0.reach(&self.0.workspace().join(name)).exists()
    }

    fn text(&self, name: &str) -> String {
        let path = self.0.workspace().join(name);
        read_document(&path, Some(self.0), MANIFEST_BYTES).unwrap_or_default()
    }

    /// The names of up to 1,000 entries of a folder.
    fn names_in(&self, folder: &str) -> Vec<String> {
        let path = self.0.reach(&self.0.workspace().join(folder));
        let Ok(entries) = std::fs::read_dir(path) else {
            return Vec::new();
        };
        entries
            .flatten()
            .take(1000)
            .flat_map(|entry| entry.file_name().into_string())
            .collect()
    }

    fn test_command(&self, python: &str) -> Option<String> {
        self.compiled_commands()
            .check
            .or_else(|| self.node_commands().check)
            .or_else(|| self.python_test(python))
            .or_else(|| self.make_test())
    }

    /// The commands for Rust, Go or Java.
    fn compiled_commands(&self) -> ProjectCommands {
        let commands = |setup: Option<&str>, check: &str| ProjectCommands {
            setup: setup.map(str::to_owned),
            check: Some(check.to_owned()),
        };
        if self.has("Cargo.toml") {
            commands(Some("cargo fetch"), "cargo test")
        } else if self.has("go.mod") {
            commands(self.go_setup(), "go test ./...")
        } else if self.has("pom.xml") {
            commands(None, "mvn test")
        } else if self.has("gradlew") {
            commands(None, "./gradlew test")
        } else {
            ProjectCommands::default()
        }
    }

    fn go_setup(&self) -> Option<&'static str> {
        if self.has("vendor/modules.txt") {
            return None;
        }
        // A workspace refuses `-mod=mod`.
        if self.has("go.work") {
            return Some("go mod download all");
        }
        // A plain `go mod download` leaves go.sum short, and `go mod tidy` drops what is not used yet.
        // With `-e`, code that does not compile is left for the check to report.
        Some("go list -e -mod=mod -deps -test ./... >/dev/null")
    }

    fn make_test(&self) -> Option<String> {
        let makefile = self.text("Makefile");
        let has_target = makefile.lines().any(|line| line.starts_with("test:"));
        has_target.then(|| "make test".into())
    }

    fn node_commands(&self) -> ProjectCommands {
        let Ok(manifest) = serde_json::from_str::<serde_json::Value>(&self.text("package.json"))
        else {
            return ProjectCommands::default();
        };
        let manager = self.node_manager(manifest["packageManager"].as_str().unwrap_or_default());
        let script = manifest["scripts"]["test"].as_str();
        let has_tests = script.is_some_and(|script| !script.contains("no test specified"));
        ProjectCommands {
            setup: Some(manager.install.into()),
            check: has_tests.then(|| manager.test.into()),
        }
    }

    /// `declared` is the manifest's `packageManager`, such as `yarn@4.1.0`.
    fn node_manager(&self, declared: &str) -> NodeManager {
        let manager = |install, test| NodeManager { install, test };
        if declared.starts_with("pnpm@") || self.has("pnpm-lock.yaml") {
            let install = "pnpm install --no-frozen-lockfile --config.confirmModulesPurge=false";
            return manager(install, "pnpm test");
        }
        let declares_yarn = declared.starts_with("yarn@");
        if declares_yarn || self.has("yarn.lock") {
            let is_after_version_1 = (declares_yarn && !declared.starts_with("yarn@1."))
                || self.text("yarn.lock").contains("__metadata:");
            let install = if is_after_version_1 {
                // Its usual folder, `~/.yarn/berry`, is not among the caches that a sandbox opens.
                "YARN_GLOBAL_FOLDER=~/.cache/yarn/berry yarn install --no-immutable"
            } else {
                "yarn install --non-interactive"
            };
            return manager(install, "yarn test");
        }
        if self.has("bun.lock") {
            return manager("bun install", "bun run test");
        }
        if self.has("package-lock.json") || self.has("npm-shrinkwrap.json") {
            return manager("npm install --no-audit --no-fund", "npm test");
        }
        manager(
            "npm install --no-audit --no-fund --no-package-lock",
            "npm test",
        )
    }

    /// The first Python test file in `folder` by name, so that every copy of a project gets one command.
    fn python_test_file(&self, folder: &str) -> Option<String> {
        let name = self
            .names_in(folder)
            .into_iter()
            .filter(|name| name.starts_with("test") && name.ends_with(".py"))
            .min()?;
        Some(format!("{folder}/{name}"))
    }

    fn uses_pytest(&self, test_file: &str) -> bool {
        let own_files = ["pytest.ini", "conftest.py", "tests/conftest.py"];
        let manifests = ["pyproject.toml", "setup.cfg", "tox.ini"];
        own_files.iter().any(|name| self.has(name))
            || manifests
                .iter()
                .any(|name| self.text(name).contains("pytest"))
            || !self.text(test_file).contains("unittest")
    }

    fn python_test(&self, python: &str) -> Option<String> {
        let (folder, test_file) = ["tests", "test", "."]
            .into_iter()
            .find_map(|folder| Some((folder, self.python_test_file(folder)?)))?;
        Some(if self.uses_pytest(&test_file) {
            format!("{python} -m pytest -q")
        } else if folder == "." || self.has(&format!("{folder}/__init__.py")) {
            format!("{python} -m unittest -q")
        } else {
            format!("{python} -m unittest discover -q -s {folder}")
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_first_test_file_by_name_chooses_the_runner() {
        let root = tempfile::tempdir().unwrap();
        for letter in 'a'..='z' {
            let text = if letter == 'a' { "import unittest" } else { "" };
            std::fs::write(root.path().join(format!("test_{letter}.py")), text).unwrap();
        }
        let files = crate::testing::files_in(root.path()).await;
        assert_eq!(
            ProjectInfo::of(&files).test_command.as_deref(),
            Some("python3 -m unittest -q")
        );
    }
}
