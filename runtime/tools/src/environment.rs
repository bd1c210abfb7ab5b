//! What a model would otherwise spend steps finding out: the system, and how the project is run.

use crate::instructions::read_document;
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
pub struct Project {
    /// The folder of its Python virtual environment.
    pub virtual_environment: Option<&'static str>,
    pub test_command: Option<String>,
}

impl Project {
    /// It blocks.
    pub fn of(files: &Files) -> Self {
        let root = Root(files);
        let mut folders = [".venv", "venv", "env"].into_iter();
        let virtual_environment = folders.find(|folder| root.has(&format!("{folder}/pyvenv.cfg")));
        let python =
            virtual_environment.map_or("python3".into(), |folder| format!("{folder}/bin/python"));
        Self {
            virtual_environment,
            test_command: root.test_command(&python),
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
        let path = paths.find(|path| Root(files).has(path))?;
        Some(if command.contains(" discover ") {
            format!("{command} -p {}", shlex::try_quote(&name).ok()?)
        } else {
            format!("{command} {}", shlex::try_quote(&path).ok()?)
        })
    }
}

struct Root<'a>(&'a Files);

impl Root<'_> {
    fn has(&self, name: &str) -> bool {
        self.0.reach(&self.0.workspace().join(name)).exists()
    }

    fn text(&self, name: &str) -> String {
        let path = self.0.workspace().join(name);
        read_document(&path, Some(self.0), MANIFEST_BYTES).unwrap_or_default()
    }

    fn test_command(&self, python: &str) -> Option<String> {
        let by_manifest = [
            ("Cargo.toml", "cargo test"),
            ("go.mod", "go test ./..."),
            ("pom.xml", "mvn test"),
            ("gradlew", "./gradlew test"),
        ];
        if let Some((_, command)) = by_manifest.iter().find(|(name, _)| self.has(name)) {
            return Some((*command).into());
        }
        let make = || {
            let has_target = self
                .text("Makefile")
                .lines()
                .any(|line| line.starts_with("test:"));
            has_target.then(|| "make test".into())
        };
        self.node_test()
            .or_else(|| self.python_test(python))
            .or_else(make)
    }

    fn node_test(&self) -> Option<String> {
        let manifest: serde_json::Value = serde_json::from_str(&self.text("package.json")).ok()?;
        let script = manifest["scripts"]["test"].as_str()?;
        let locks = [
            ("pnpm-lock.yaml", "pnpm"),
            ("yarn.lock", "yarn"),
            ("bun.lock", "bun run"),
        ];
        let lock = locks.iter().find(|(name, _)| self.has(name));
        let manager = lock.map_or("npm", |(_, manager)| manager);
        (!script.contains("no test specified")).then(|| format!("{manager} test"))
    }

    fn python_test(&self, python: &str) -> Option<String> {
        let (folder, test) = ["tests", "test", "."].into_iter().find_map(|folder| {
            let entries = std::fs::read_dir(self.0.reach(&self.0.workspace().join(folder))).ok()?;
            let mut names = entries
                .flatten()
                .take(1000)
                .flat_map(|entry| entry.file_name().into_string());
            let name = names.find(|name| name.starts_with("test") && name.ends_with(".py"))?;
            Some((folder, format!("{folder}/{name}")))
        })?;
        let names_pytest = |name: &&str| self.text(name).contains("pytest");
        let uses_pytest = ["pytest.ini", "conftest.py", "tests/conftest.py"]
            .iter()
            .any(|name| self.has(name))
            || ["pyproject.toml", "setup.cfg", "tox.ini"]
                .iter()
                .any(names_pytest)
            || !self.text(&test).contains("unittest");
        Some(if uses_pytest {
            format!("{python} -m pytest -q")
        } else if folder == "." || self.has(&format!("{folder}/__init__.py")) {
            format!("{python} -m unittest -q")
        } else {
            format!("{python} -m unittest discover -q -s {folder}")
        })
    }
}
