//! The files that a check trusts. Work that changes one must also pass with it put back.

use crate::{Result, Workspace, WorkspaceError};
use ignore::gitignore::{Gitignore, GitignoreBuilder};
use serde_json::Value;
use std::sync::LazyLock;
use troupe_core::{
    event::{Change, RelPath, Version},
    text::without_bom,
};

const TESTS: &str = "test/ tests/ __tests__/ spec/ testdata/ __snapshots__/ test_*.* *_test.* *_tests.* \
    *.test.* *.spec.* *_spec.* *Test.* *Tests.* test.js test.mjs test.cjs test.ts test.py test.sh tests.py tests.rs";

/// Test runners read these unasked, so adding one can change what every test does.
const RUNNERS: &str = "conftest.py pytest.ini .pytest.ini pytest.toml tox.ini noxfile.py sitecustomize.py \
    usercustomize.py jest.config.* vitest.config.* .mocharc.* karma.conf.* playwright.config.* ava.config.* \
    phpunit.xml* .rspec nextest.toml";

/// A set of globs, read as `.gitignore` reads them.
#[derive(Clone, Debug)]
pub struct Protection {
    globs: Gitignore,
    is_default: bool,
}

impl Protection {
    /// Protects what these globs match, or with `None` tests and their runners' files by the usual names.
    pub fn new(globs: Option<&[String]>) -> Result<Self> {
        match globs {
            Some(globs) => Self::of(globs.iter().map(String::as_str)),
            None => Ok(Self {
                is_default: true,
                ..Self::of(TESTS.split(' ').chain(RUNNERS.split(' ')))?
            }),
        }
    }

    fn of<'a>(globs: impl Iterator<Item = &'a str>) -> Result<Self> {
        let bad = |glob: &str, error: ignore::Error| WorkspaceError::BadGlob {
            glob: glob.into(),
            cause: error.to_string(),
        };
        let mut builder = GitignoreBuilder::new(".");
        for typed in globs {
            let glob = typed.trim().replace('\\', "/");
            let glob = match glob.strip_prefix("./") {
                Some(rest) => format!("/{rest}"),
                None => glob,
            };
            builder
                .add_line(None, &glob)
                .map_err(|error| bad(typed, error))?;
        }
        Ok(Self {
            globs: builder.build().map_err(|error| bad("", error))?,
            is_default: false,
        })
    }

    fn matches(&self, path: &RelPath) -> bool {
        let matched = self
            .globs
            .matched_path_or_any_parents(path.as_path(), false);
        matched.is_ignore()
    }

    /// Those of `changes` that alter or delete a protected file, or add a runner's, and are not excused.
    fn breaches<'a>(
        &self,
        changes: &'a [Change],
        may_change: &[String],
    ) -> Result<Vec<&'a Change>> {
        static RUNNER: LazyLock<Result<Protection>> =
            LazyLock::new(|| Protection::of(RUNNERS.split(' ')));
        let mut breaches: Vec<&Change> = changes
            .iter()
            .filter(|change| self.matches(&change.path))
            .collect();
        if breaches.is_empty() {
            return Ok(breaches);
        }
        let runner = RUNNER.as_ref().map_err(Clone::clone)?;
        let excused = Self::new(Some(may_change))?;
        breaches.retain(|change| change.before.is_some() || runner.matches(&change.path));
        breaches.retain(|change| !excused.matches(&change.path));
        Ok(breaches)
    }
}

/// The part of a project's file that says how its tests are run, from the file's text.
type Recipe = fn(&str) -> Vec<String>;

fn recipe_of(path: &RelPath) -> Option<Recipe> {
    match path.as_path().file_name()?.to_str()? {
        "package.json" => Some(|text| {
            let package: Value = serde_json::from_str(without_bom(text)).unwrap_or_default();
            // `npm init` writes one that only fails.
            let test = package["scripts"]["test"]
                .as_str()
                .filter(|test| !test.contains("no test specified"));
            test.into_iter().map(str::to_owned).collect()
        }),
        "Makefile" | "makefile" | "GNUmakefile" => Some(|text| {
            let opens = |line: &str| line.starts_with("test:") || line.starts_with("check:");
            sections(text, opens, |line| line.starts_with('\t'))
        }),
        "pyproject.toml" | "setup.cfg" => Some(|text| {
            let opens =
                |line: &str| line.starts_with("[tool.pytest") || line.starts_with("[tool:pytest");
            sections(text, opens, |line| !line.starts_with('['))
        }),
        _ => None,
    }
}

/// The lines of each section that `opens` begins, and that goes on while `continues`. Blank ones are left out.
fn sections(
    text: &str,
    opens: impl Fn(&str) -> bool,
    continues: impl Fn(&str) -> bool,
) -> Vec<String> {
    let mut lines = Vec::new();
    let mut is_inside = false;
    for line in text.lines().filter(|line| !line.trim().is_empty()) {
        is_inside = opens(line) || (is_inside && continues(line));
        if is_inside {
            lines.push(line.trim().to_owned());
        }
    }
    lines
}

impl Workspace {
    /// The changes that must also pass a check with their files put back, in order. By default that includes one
    /// which alters how the tests are run.
    pub fn breaches<'a>(
        &self,
        protection: &Protection,
        changes: &'a [Change],
        may_change: &[String],
    ) -> Result<Vec<&'a Change>> {
        let mut breaches = protection.breaches(changes, may_change)?;
        for change in changes {
            if protection.is_default
                && self.alters_recipe(change)
                && !Protection::new(Some(may_change))?.matches(&change.path)
            {
                breaches.push(change);
            }
        }
        breaches.sort_by(|one, other| one.path.cmp(&other.path));
        breaches.dedup_by(|one, other| one.path == other.path);
        Ok(breaches)
    }

    fn alters_recipe(&self, change: &Change) -> bool {
        let Some(recipe) = recipe_of(&change.path) else {
            return false;
        };
        let read = |version: Option<Version>| {
            let bytes = version.and_then(|version| self.objects.get(version.content).ok());
            recipe(&String::from_utf8_lossy(&bytes.unwrap_or_default()))
        };
        let before = read(change.before);
        !before.is_empty() && before != read(change.after)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::path;
    use troupe_core::event::Digest;

    #[test]
    fn only_the_part_that_runs_the_tests_is_a_recipe() {
        let recipe = |name: &str, text: &str| recipe_of(&path(name)).unwrap()(text);
        assert_eq!(
            recipe(
                "a/package.json",
                r#"{"scripts": {"a": "b", "test": "jest"}}"#
            ),
            ["jest"]
        );
        assert_eq!(
            recipe("Makefile", "a:\n\tb\ntest: a\r\n\tc\r\n\nd:\n\te"),
            ["test: a", "c"]
        );
        let project = "[project]\na = 1\n[tool.pytest]\nb = 2\n[tool.x]\nc = 3";
        assert_eq!(
            recipe("pyproject.toml", project),
            ["[tool.pytest]", "b = 2"]
        );
    }

    fn is_breach(name: &str, existed: bool, may_change: &[&str]) -> bool {
        let version = |text: &str| Version {
            content: Digest::of(text.as_bytes()),
            mode: 0o644,
        };
        let change = Change {
            path: path(name),
            before: existed.then(|| version("old")),
            after: Some(version("new")),
        };
        let may_change: Vec<String> = may_change.iter().map(|glob| (*glob).into()).collect();
        let protection = Protection::new(None).unwrap();
        !protection
            .breaches(&[change], &may_change)
            .unwrap()
            .is_empty()
    }

    #[test]
    fn altering_a_test_is_a_breach() {
        for name in [
            "tests/a.sh",
            "包/test_a.py",
            "a_test.go",
            "src/a.test.ts",
            "a/__tests__/b/c.js",
        ] {
            assert!(is_breach(name, true, &[]), "{name}");
        }
    }

    #[test]
    fn altering_other_code_is_none() {
        for name in ["src/latest.py", "contest/a.rs", "attest.go", "specs.md"] {
            assert!(!is_breach(name, true, &[]), "{name}");
        }
    }

    #[test]
    fn adding_a_test_is_none() {
        assert!(!is_breach("tests/test_new.py", false, &[]));
    }

    #[test]
    fn adding_a_runners_file_is_a_breach() {
        assert!(is_breach("src/conftest.py", false, &[]));
    }

    #[test]
    fn an_excuse_is_read_as_people_type_it() {
        for glob in [
            "tests/a.py",
            "./tests/a.py",
            "tests\\a.py",
            " tests/ ",
            "tests",
            "*.py",
            "tests/**",
        ] {
            assert!(!is_breach("tests/a.py", true, &[glob]), "{glob}");
        }
    }

    #[test]
    fn any_text_is_a_glob_or_is_refused() {
        for glob in troupe_mangle::mangled(&["tests/**/*.{py,rs}", "!a[b-c]/"], 1000) {
            match Protection::new(Some(std::slice::from_ref(&glob))) {
                Ok(protection) => drop(protection.matches(&path("tests/a.py"))),
                Err(error) => assert!(error.to_string().contains("is not a glob"), "{glob:?}"),
            }
        }
    }
}
