//! What a person's prompt points at: files to show the model, and a test to run for it.

use super::{fences::is_path, is_question, only, outline};
use crate::{
    environment::ProjectInfo,
    files::{syntax, walk::walk_briefly},
    instructions::read_document,
};
use std::path::Path;
use troupe_core::text::{self, is_cjk};
use troupe_sandbox::{Files, PathArea};

const MAX_FILES: usize = 4;
/// A longer prompt is mostly a pasted log, whose paths are not what the person means.
const PROMPT_BYTES: usize = 4000;
const SOURCE_BYTES: usize = 200_000;
/// Only these are run unasked. A prompt may well quote a command that it forbids.
const TESTS: &[&str] = &[
    "pytest",
    "unittest",
    "tox",
    "cargo test",
    "go test",
    "npm test",
    "npm run test",
    "pnpm test",
    "yarn test",
    "bun test",
    "node --test",
    "npx jest",
    "npx vitest",
    "make test",
    "make check",
    "mvn test",
    "gradlew test",
    "dotnet test",
    "rspec",
    "phpunit",
    "ctest",
];

/// The files that `prompt` names, by their paths or by what they define. It blocks.
pub fn named_files(prompt: &str, files: &Files) -> Vec<String> {
    let prompt = text::head(prompt, PROMPT_BYTES);
    let test = quoted_test(prompt).unwrap_or_default();
    let prompt = if test.is_empty() {
        prompt.into()
    } else {
        prompt.replace(test, "")
    };
    let words = prompt.split(|c: char| !c.is_alphanumeric() && !"_-./".contains(c));
    let mut found: Vec<String> = Vec::new();
    for word in words.filter(|word| word.contains(['.', '/']) || word.ends_with("file")) {
        if found.len() < MAX_FILES
            && let Some(path) = file_in(word, files)
            && !found.contains(&path)
            && !prompt.contains(&format!("File {path}:\n"))
        {
            found.push(path);
        }
    }
    if found.is_empty() {
        let words = prompt.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        let is_code = |word: &&str| {
            word.contains('_')
                || [format!("`{word}`"), format!("{word}(")]
                    .iter()
                    .any(|form| prompt.contains(form))
        };
        let names: Vec<&str> = words
            .filter(|word| word.len() > 2)
            .filter(is_code)
            .collect();
        found = defining(&names, files);
    }
    found
}

/// Chinese has no spaces, so a path may be any part of a word that starts and ends at a character.
fn file_in(word: &str, files: &Files) -> Option<String> {
    let word = word.trim_end_matches(|c| c == '.' || is_cjk(c));
    let chars: Vec<(usize, char)> = word.char_indices().take(200).collect();
    let after_cjk = chars
        .windows(2)
        .filter(|pair| is_cjk(pair[0].1))
        .map(|pair| pair[1].0);
    let starts: Vec<usize> = [0].into_iter().chain(after_cjk).collect();
    let before_cjk = chars
        .windows(2)
        .filter(|pair| !is_cjk(pair[0].1) && is_cjk(pair[1].1));
    let ends: Vec<usize> = before_cjk
        .map(|pair| pair[1].0)
        .chain([word.len()])
        .collect();
    let parts = ends
        .iter()
        .flat_map(|end| starts.iter().filter_map(|start| word.get(*start..*end)));
    let parts: Vec<&str> = parts.collect();
    let in_workspace = |part: &&str| {
        let place = files.locate(part, false).ok()?;
        let is_file = place.area == PathArea::Workspace && files.reach(&place.path).is_file();
        is_file.then(|| files.shown(&place.path))
    };
    if let Some(path) = parts.iter().find_map(in_workspace) {
        return Some(path);
    }
    // A file in a folder below may be named by the end of its path.
    let name = parts.iter().rfind(|part| is_path(part))?;
    only(sources(files).filter(|path| Path::new(path).ends_with(name)))
}

fn sources(files: &Files) -> impl Iterator<Item = String> {
    walk_briefly(files).map(|path| files.shown(&path))
}

/// The first few files that define any of `names`.
pub(super) fn defining(names: &[&str], files: &Files) -> Vec<String> {
    if names.is_empty() {
        return Vec::new();
    }
    let defines = |path: &String| {
        let Some(language) = syntax::language(path) else {
            return false;
        };
        let text = read_document(&files.workspace().join(path), Some(files), SOURCE_BYTES);
        let text = text.unwrap_or_default();
        names.iter().any(|name| text.contains(name))
            && outline::names(&language, &text)
                .iter()
                .any(|name| names.contains(&name.as_str()))
    };
    sources(files).filter(defines).take(2).collect()
}

/// The first plain test command that a prompt has in backticks.
fn quoted_test(prompt: &str) -> Option<&str> {
    let mut quoted = prompt.split('`').skip(1).step_by(2).map(str::trim);
    quoted.find(|command| {
        let is_simple = !command.contains(|c| "|&;<>$\n".contains(c));
        let words = command
            .split_whitespace()
            .map(|word| word.rsplit('/').next().unwrap_or(word));
        let is_launcher = |word: &&str| {
            word.starts_with("python") || ["-m", "-B", "-u", "uv", "poetry", "run"].contains(word)
        };
        let rest = words.skip_while(is_launcher).collect::<Vec<_>>().join(" ") + " ";
        is_simple
            && TESTS
                .iter()
                .any(|test| rest.starts_with(&format!("{test} ")))
    })
}

/// The test that a request for a change is about: one that it quotes, that of the one file which it
/// asks to fix, or the project's own if it speaks of failing tests. It blocks.
pub fn named_test(prompt: &str, named_files: &[String], files: &Files) -> Option<String> {
    let prompt = text::head(prompt, PROMPT_BYTES);
    if is_question(prompt) {
        return None;
    }
    let terms = text::terms(prompt);
    let has = |words: &[&str]| terms.iter().any(|term| words.contains(&term.as_str()));
    let speaks_of_failure = has(&["test", "tests", "测试"])
        && has(&[
            "fail", "fails", "failing", "failed", "broken", "pass", "失败", "通过", "不过", "报错",
        ]);
    if let Some(command) = quoted_test(prompt) {
        return Some(command.into());
    }
    let project = ProjectInfo::of(files);
    // The rest of the suite may fail for reasons that are no part of this request.
    if let [file] = named_files
        && (speaks_of_failure || has(&["fix", "bug", "修复", "错误"]))
        && let Some(command) = project.test_command_for(file, files)
    {
        return Some(command);
    }
    if speaks_of_failure {
        project.test_command
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_plain_test_command_is_taken_from_a_prompt() {
        for (prompt, test) in [
            (
                "`python3 -B -m unittest -q` fails",
                Some("python3 -B -m unittest -q"),
            ),
            (
                "fix `a.py`, then `.venv/bin/pytest -x`",
                Some(".venv/bin/pytest -x"),
            ),
            ("never run `rm -r pytest`", None),
            ("`pytest && git push` fails", None),
        ] {
            assert_eq!(quoted_test(prompt), test);
        }
    }
}
