//! `glob` and `grep`, and the walk that they share.

use super::{
    grep::{Grep, GrepArguments, Skipped},
    hook_calls::with_meant_path,
    near,
    walk::Walk,
};
use crate::{Call, HookCall, Output, Tool, ToolContext, ToolError, refuse};
use async_trait::async_trait;
use globset::{GlobBuilder, GlobMatcher};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use troupe_core::{
    approval::Ask,
    text::some_of,
    tool::{Access, ToolKind, ToolSpec, ToolTraits, names::GREP},
};
use troupe_sandbox::Files;

const MAX_FOUND: usize = 1000;
const MAX_FOUND_FOR_SCRIPT: usize = 200_000;
const MAX_TIME: Duration = Duration::from_secs(30);
/// One batch is searched while the walk finds the next.
const BATCH_FILES: usize = 1024;
pub(super) const MAX_NAMED: usize = 8;

struct GlobTool(ToolSpec);

struct GrepTool(ToolSpec);

#[derive(Deserialize, JsonSchema)]
struct GlobArguments {
    /// Such as *.rs (any depth) or src/**/*.ts
    pattern: String,
    path: Option<String>,
}

pub fn glob_tool() -> Arc<dyn Tool> {
    let spec = ToolSpec::new::<GlobArguments>("glob", "Find files by name, skipping ignored ones.");
    Arc::new(GlobTool(spec))
}

pub fn grep_tool() -> Arc<dyn Tool> {
    let spec =
        ToolSpec::new::<GrepArguments>(GREP, "Search the content of files, skipping ignored ones.");
    Arc::new(GrepTool(spec))
}

/// A pattern with no slash matches at any depth.
fn compile_glob(pattern: &str) -> Result<GlobMatcher, ToolError> {
    let anchored = if pattern.contains('/') {
        pattern.trim_start_matches("./").to_owned()
    } else {
        format!("**/{pattern}")
    };
    let glob = GlobBuilder::new(&anchored)
        .literal_separator(true)
        .build()?;
    Ok(glob.compile_matcher())
}

/// The path at which a search starts, and a first note if that is not the one that was typed.
fn locate_start(typed: Option<&str>, files: &Files) -> Result<(PathBuf, Vec<String>), ToolError> {
    let (place, respelled) = near::locate(files, typed.unwrap_or("."))?;
    Ok((place.path, Vec::from_iter(respelled)))
}

/// When a search has to stop.
#[derive(Clone, Copy)]
pub(super) struct Limits<'a> {
    call: &'a Call,
    began: Instant,
}

impl Limits<'_> {
    pub(super) fn most_found(self) -> usize {
        if self.call.is_inner() {
            MAX_FOUND_FOR_SCRIPT
        } else {
            MAX_FOUND
        }
    }

    pub(super) fn are_reached(self, found: usize) -> bool {
        found >= self.most_found()
            || self.began.elapsed() > MAX_TIME
            || self.call.cancel.is_cancelled()
    }
}

/// The files that one search covers.
struct SearchScope<'a> {
    files: &'a Files,
    start: PathBuf,
    /// `None` takes every file.
    names: Option<GlobMatcher>,
}

impl<'a> SearchScope<'a> {
    fn new(files: &'a Files, start: PathBuf, glob: Option<&str>) -> Result<Self, ToolError> {
        let names = glob.map(compile_glob).transpose()?;
        Ok(Self {
            files,
            start,
            names,
        })
    }

    /// The glob may be written from the start, from the workspace or from the root.
    fn includes(&self, path: &Path) -> bool {
        let Some(names) = &self.names else {
            return true;
        };
        let from_start = path.strip_prefix(&self.start).unwrap_or(path);
        let from_workspace = path.strip_prefix(self.files.workspace()).unwrap_or(path);
        names.is_match(from_start) || names.is_match(from_workspace) || names.is_match(path)
    }

    /// The lines that `visit` adds for each batch of files. A search that stops early says so in `notes`, or fails for a script.
    fn search(
        &self,
        walk: &mut Walk,
        call: &Call,
        notes: &mut Vec<String>,
        mut visit: impl FnMut(&[PathBuf], &mut Vec<String>, Limits<'_>) + Send,
    ) -> Result<Vec<String>, ToolError> {
        let began = Instant::now();
        let limits = Limits { call, began };
        let mut found = Vec::new();
        let mut next_batch = || -> Vec<PathBuf> { walk.by_ref().take(BATCH_FILES).collect() };
        let mut batch = next_batch();
        while !batch.is_empty() {
            batch.retain(|path| self.includes(path));
            (batch, ()) = rayon::join(&mut next_batch, || visit(&batch, &mut found, limits));
            found.truncate(limits.most_found());
            if limits.are_reached(found.len()) {
                if call.is_inner() {
                    return refuse("the search went past 200,000 results or 30 seconds; narrow it");
                }
                let note = "The search stopped here, at 1,000 results or 30 seconds. Narrow it.";
                notes.push(note.into());
                break;
            }
        }
        Ok(found)
    }

    /// What was found, and then the notes. If that is nothing, it names what was ignored.
    fn report(
        &self,
        walk: Walk,
        call: &Call,
        mut found: Vec<String>,
        mut notes: Vec<String>,
    ) -> Output {
        if call.is_inner() {
            return Output {
                remarks: notes,
                ..found.join("\n").into()
            };
        }
        if found.is_empty() {
            found.push("Nothing found.".into());
            notes.extend(self.describe_ignored(walk));
        }
        found.extend(notes.into_iter().map(|note| format!("[{note}]")));
        found.join("\n").into()
    }

    fn describe_ignored(&self, walk: Walk) -> Option<String> {
        let files = self.files;
        let mut names = Vec::new();
        for path in walk.ignored() {
            if files.reach(&path).is_dir() {
                names.push(format!("{}/", files.shown(&path)));
            } else if self.includes(&path) {
                names.push(files.shown(&path));
            }
        }
        let names = some_of(&names, MAX_NAMED);
        if names.is_empty() {
            return None;
        }
        Some(format!(
            "Ignored, and so not searched: {names}. Give one as `path` to search it."
        ))
    }
}

fn run_glob(call: &Call, files: &Files) -> Result<Output, ToolError> {
    let GlobArguments { pattern, path } = call.arguments()?;
    let (start, mut notes) = locate_start(path.as_deref(), files)?;
    let scope = SearchScope::new(files, start, Some(pattern.as_str()))?;
    let mut walk = Walk::new(files, &scope.start);
    let found = scope.search(&mut walk, call, &mut notes, |paths, found, _| {
        found.extend(paths.iter().map(|path| files.shown(path)));
    })?;
    Ok(scope.report(walk, call, found, notes))
}

fn run_grep(call: &Call, context: &ToolContext, files: &Files) -> Result<Output, ToolError> {
    let arguments: GrepArguments = call.arguments()?;
    let (start, mut notes) = locate_start(arguments.path.as_deref(), files)?;
    let grep = Grep::new(&arguments, context, files, call.is_inner())?;
    notes.extend(grep.regex_fault.clone());
    let include = arguments.include.as_deref().filter(|glob| !glob.is_empty());
    let scope = SearchScope::new(files, start, include)?;
    let mut searched_any = false;
    let mut skipped = Skipped::default();
    let mut walk = Walk::new(files, &scope.start);
    let found = scope.search(&mut walk, call, &mut notes, |paths, found, limits| {
        searched_any |= !paths.is_empty();
        grep.search_all(paths, found, &mut skipped, limits);
    })?;
    // A script would take no lines for an answer.
    if let Some(fault) = &grep.regex_fault
        && call.is_inner()
        && found.is_empty()
    {
        return refuse(format!("{fault} That is nowhere"));
    }
    notes.extend(skipped.describe(found.is_empty()));
    if !searched_any && let Some(include) = include {
        notes.push(format!("No file matches `{include}`."));
    }
    Ok(scope.report(walk, call, found, notes))
}

#[async_trait]
impl Tool for GlobTool {
    fn spec(&self) -> &ToolSpec {
        &self.0
    }

    fn traits(&self) -> ToolTraits {
        ToolTraits::new(ToolKind::Search, "list 查找 列出 文件名 目录")
    }

    fn access(&self, _: &Call, _: &ToolContext) -> Access {
        Access::Read
    }

    async fn review(&self, call: &Call, context: &Arc<ToolContext>) -> Result<Vec<Ask>, ToolError> {
        context.ask_to_read(call).await
    }

    fn hook_calls(&self, arguments: &Value, files: &Files) -> Vec<HookCall> {
        vec![with_meant_path(&self.spec().name, arguments.clone(), files)]
    }

    async fn run(&self, call: &Call, context: &Arc<ToolContext>) -> Result<Output, ToolError> {
        let call = call.clone();
        context
            .with_files(move |_, files| run_glob(&call, files))
            .await
    }
}

#[async_trait]
impl Tool for GrepTool {
    fn spec(&self) -> &ToolSpec {
        &self.0
    }

    fn traits(&self) -> ToolTraits {
        ToolTraits::new(ToolKind::Search, "find text code 搜索 查找 内容 代码")
    }

    fn access(&self, _: &Call, _: &ToolContext) -> Access {
        Access::Read
    }

    async fn review(&self, call: &Call, context: &Arc<ToolContext>) -> Result<Vec<Ask>, ToolError> {
        context.ask_to_read(call).await
    }

    fn hook_calls(&self, arguments: &Value, files: &Files) -> Vec<HookCall> {
        vec![with_meant_path(&self.spec().name, arguments.clone(), files)]
    }

    async fn run(&self, call: &Call, context: &Arc<ToolContext>) -> Result<Output, ToolError> {
        let call = call.clone();
        context
            .with_files(move |context, files| run_grep(&call, context, files))
            .await
    }
}
