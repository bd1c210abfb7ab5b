//! `glob` and `grep`.

use crate::{DynTool, Site, fail, spec};
use async_trait::async_trait;
use globset::{GlobBuilder, GlobMatcher};
use grep_matcher::Matcher;
use grep_searcher::{BinaryDetection, SearcherBuilder, sinks::Lossy};
use serde::Deserialize;
use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};
use troupe_core::{
    text,
    tool::{Access, Call, Output, Tool, ToolError, ToolSpec},
};
use troupe_sandbox::Files;

const MAX_FOUND: usize = 1000;
const MAX_TIME: Duration = Duration::from_secs(30);
const LINE_BYTES: usize = 400;
const LONGEST_LINE: usize = 64_000_000;

struct Search {
    spec: ToolSpec,
    greps: bool,
}

#[derive(Deserialize)]
struct Arguments {
    pattern: String,
    path: Option<String>,
    include: Option<String>,
}

pub fn glob_tool() -> Arc<DynTool> {
    let parameters = [
        (
            "pattern",
            "string",
            "Such as *.rs (any depth) or src/**/*.ts",
        ),
        ("path?", "string", ""),
    ];
    Arc::new(Search {
        spec: spec(
            "glob",
            "Find files by name, skipping ignored ones.",
            &parameters,
        ),
        greps: false,
    })
}

pub fn grep_tool() -> Arc<DynTool> {
    let parameters = [
        (
            "pattern",
            "string",
            "A regex; start with (?i) to ignore case",
        ),
        ("path?", "string", ""),
        ("include?", "string", "A glob of files"),
    ];
    Arc::new(Search {
        spec: spec(
            "grep",
            "Search the content of files, skipping ignored ones.",
            &parameters,
        ),
        greps: true,
    })
}

fn glob(pattern: &str) -> Result<GlobMatcher, ToolError> {
    let anchored = if pattern.contains('/') {
        pattern.trim_start_matches("./").to_owned()
    } else {
        format!("**/{pattern}")
    };
    Ok(GlobBuilder::new(&anchored)
        .literal_separator(true)
        .build()?
        .compile_matcher())
}

/// The files below `start`, in order of name.
fn walk(files: &Files, start: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let (inner, outer) = (files.clone(), files.clone());
    let mut builder = ignore::WalkBuilder::new(files.reach(start));
    // Looking above the start would resolve it, and so step out of a private copy.
    builder
        .hidden(false)
        .require_git(false)
        .parents(files.reach(start) == start && start.starts_with(files.workspace()))
        .sort_by_file_name(Ord::cmp);
    builder.filter_entry(move |entry| {
        entry.file_name() != ".git" && !inner.hides(&inner.named(entry.path()))
    });
    builder
        .build()
        .flatten()
        .filter(|entry| entry.file_type().is_some_and(|kind| !kind.is_dir()))
        .map(move |entry| outer.named(entry.path()))
}

/// A long line is shown from a little before its first match.
fn around_match(line: &str, matcher: &grep_regex::RegexMatcher) -> String {
    let late = matcher
        .find(line.as_bytes())
        .ok()
        .flatten()
        .filter(|found| line.len() > LINE_BYTES && found.end() > LINE_BYTES);
    let start = line
        .floor_char_boundary(late.map_or(0, |found| found.start().saturating_sub(LINE_BYTES / 4)));
    format!(
        "{}{}",
        if start > 0 { "…" } else { "" },
        text::cut(&line[start..], LINE_BYTES, "…")
    )
}

fn search(greps: bool, call: &Call, site: &Site, files: &Files) -> Result<String, ToolError> {
    let Arguments {
        pattern,
        path,
        include,
    } = call.arguments()?;
    let start = files.locate(path.as_deref().unwrap_or("."), false)?.path;
    if !files.reach(&start).exists() {
        return fail(format!("{} does not exist", files.shown(&start)));
    }
    let names = if greps {
        include.as_deref().filter(|include| !include.is_empty())
    } else {
        Some(&*pattern)
    }
    .map(glob)
    .transpose()?;
    let matcher = greps
        .then(|| {
            grep_regex::RegexMatcherBuilder::new()
                .multi_line(true)
                .crlf(true)
                .line_terminator(Some(b'\n'))
                .build(&pattern)
        })
        .transpose()?;
    let mut searcher = SearcherBuilder::new()
        .binary_detection(BinaryDetection::quit(0))
        .heap_limit(Some(LONGEST_LINE))
        .build();
    let (began, mut found) = (Instant::now(), Vec::new());
    let go_on = |found: usize| {
        found < MAX_FOUND && began.elapsed() < MAX_TIME && !call.cancel.is_cancelled()
    };
    site.secrets.current();
    for path in walk(files, &start) {
        if !go_on(found.len()) {
            break;
        }
        let forms = [
            path.strip_prefix(&start).unwrap_or(&path),
            path.strip_prefix(files.workspace()).unwrap_or(&path),
            &path,
        ];
        if names
            .as_ref()
            .is_some_and(|names| !forms.iter().any(|form| names.is_match(form)))
        {
            continue;
        }
        let Some(matcher) = &matcher else {
            found.push(files.shown(&path));
            continue;
        };
        let Ok(file) = files.open(&path) else {
            continue;
        };
        site.secrets.notice(&files.reach(&path));
        let masker = site.secrets.known();
        let line_found = |number, line: &str| {
            // A match inside a secret would let it be guessed a character at a time.
            let (masked, mut still) = (masker.mask(line), false);
            let note = Lossy(|_, _: &str| Ok(std::mem::replace(&mut still, true)));
            if masked == line
                || grep_searcher::Searcher::new()
                    .search_slice(matcher, masked.as_bytes(), note)
                    .is_ok()
                    && still
            {
                found.push(format!(
                    "{}:{number}:{}",
                    files.shown(&path),
                    around_match(masked.trim_end(), matcher)
                ));
            }
            Ok(go_on(found.len()))
        };
        searcher.search_file(matcher, &file, Lossy(line_found)).ok();
    }
    if !go_on(found.len()) {
        found.push("[The search stopped here, at 1,000 results or 30 seconds. Narrow it.]".into());
    }
    Ok(if found.is_empty() {
        "Nothing found.".into()
    } else {
        found.join("\n")
    })
}

#[async_trait]
impl Tool<Site> for Search {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    fn keywords(&self) -> &str {
        if self.greps {
            "find text code 搜索 查找 内容 代码"
        } else {
            "list 查找 列出 文件名 目录"
        }
    }

    fn access(&self, _: &Call, _: &Site) -> Access {
        Access::Read
    }

    async fn run(&self, call: &Call, site: &Arc<Site>) -> Result<Output, ToolError> {
        let (call, greps) = (call.clone(), self.greps);
        site.with_files(move |site, files| search(greps, &call, site, files).map(Output::from))
            .await
    }
}

/// The workspace's files that are not ignored, for completing a name. It blocks.
pub fn list_files(files: &Files, most: usize) -> Vec<String> {
    walk(files, files.workspace())
        .take(most)
        .map(|path| files.shown(&path))
        .collect()
}
