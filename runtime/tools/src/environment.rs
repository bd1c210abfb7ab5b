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
pub struct ProjectInfo {
    /// The folder of its Python virtual environment.
    pub virtual_environment: Option<&'static str>,
    pub test_command: Option<String>,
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
        self.node_test()
            .or_else(|| self.python_test(python))
            .or_else(|| self.make_test())
    }

    fn make_test(&self) -> Option<String> {
        let makefile = self.text("Makefile");
        let has_target = makefile.lines().any(|line| line.starts_with("test:"));
        has_target.then(|| "make test".into())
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

    /// The path of some Python test file in `folder`.
    fn python_test_file(&self, folder: &str) -> Option<String> {
        let path = self.0.reach(&self.0.workspace().join(folder));
        let entries = std::fs::read_dir(path).ok()?;
        let name = entries
            .flatten()
            .take(1000)
            .flat_map(|entry| entry.file_name().into_string())
            .find(|name| name.starts_with("test") && name.ends_with(".py"))?;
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
