//! `glob` and `grep`.

use super::{
    grep::{Grep, GrepOptions},
    near,
    walk::{ignored, walk},
};
use crate::{DynTool, Site, spec};
use async_trait::async_trait;
use globset::{GlobBuilder, GlobMatcher};
use serde::Deserialize;
use std::{
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};
use troupe_core::{
    text::some_of,
    tool::{Access, Call, Output, Tool, ToolError, ToolSpec},
};
use troupe_sandbox::Files;

const MAX_FOUND: usize = 1000;
const MAX_TIME: Duration = Duration::from_secs(30);
pub(super) const MAX_NAMED: usize = 8;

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
    let spec = spec(
        "glob",
        "Find files by name, skipping ignored ones.",
        &parameters,
    );
    Arc::new(Search { spec, greps: false })
}

pub fn grep_tool() -> Arc<DynTool> {
    let parameters = [
        ("pattern", "string", "A regex"),
        ("path?", "string", ""),
        ("include?", "string", "A glob of files"),
        ("ignore_case?", "boolean", ""),
        ("context?", "integer", "Lines around each match"),
        ("files_only?", "boolean", ""),
    ];
    let spec = spec(
        "grep",
        "Search the content of files, skipping ignored ones.",
        &parameters,
    );
    Arc::new(Search { spec, greps: true })
}

fn glob(pattern: &str) -> Result<GlobMatcher, ToolError> {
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

fn search(greps: bool, call: &Call, site: &Site, files: &Files) -> Result<String, ToolError> {
    let arguments: Arguments = call.arguments()?;
    let (start, respelled) = near::locate(files, arguments.path.as_deref().unwrap_or("."))?;
    let start = start.path;
    let mut notes = Vec::from_iter(respelled);
    let mut grep = None;
    let mut name_pattern = Some(arguments.pattern.as_str());
    if greps {
        let options: GrepOptions = call.arguments()?;
        grep = Some(Grep::new(
            &arguments.pattern,
            options,
            site,
            files,
            &mut notes,
        )?);
        name_pattern = arguments
            .include
            .as_deref()
            .filter(|include| !include.is_empty());
    }
    let names = name_pattern.map(glob).transpose()?;
    let is_wanted = |path: &Path| {
        let below = |folder| path.strip_prefix(folder).unwrap_or(path);
        let forms = [below(start.as_path()), below(files.workspace()), path];
        names
            .as_ref()
            .is_none_or(|names| forms.iter().any(|form| names.is_match(form)))
    };
    let began = Instant::now();
    let mut found = Vec::new();
    let mut searched = 0;
    for path in walk(files, &start) {
        if is_wanted(&path) {
            searched += 1;
            match &mut grep {
                Some(grep) => grep.search(&path, &mut found, MAX_FOUND),
                None => found.push(files.shown(&path)),
            }
        }
        if found.len() >= MAX_FOUND || began.elapsed() > MAX_TIME || call.cancel.is_cancelled() {
            notes
                .push("The search stopped here, at 1,000 results or 30 seconds. Narrow it.".into());
            break;
        }
    }
    let found_nothing = found.is_empty();
    notes.extend(
        grep.into_iter()
            .flat_map(|grep| grep.skipped(found_nothing)),
    );
    if found_nothing {
        found.push("Nothing found.".into());
        if let Some(include) = name_pattern.filter(|_| greps && searched == 0) {
            notes.push(format!("No file matches `{include}`."));
        }
        notes.extend(describe_ignored(files, &start, is_wanted));
    }
    found.extend(notes.into_iter().map(|note| format!("[{note}]")));
    Ok(found.join("\n"))
}

fn describe_ignored(
    files: &Files,
    start: &Path,
    is_wanted: impl Fn(&Path) -> bool,
) -> Option<String> {
    let mut names = Vec::new();
    for path in ignored(files, start) {
        if files.reach(&path).is_dir() {
            names.push(format!("{}/", files.shown(&path)));
        } else if is_wanted(&path) {
            names.push(files.shown(&path));
        }
    }
    let names = Some(some_of(&names, MAX_NAMED)).filter(|names| !names.is_empty())?;
    Some(format!(
        "Ignored, and so not searched: {names}. Give one as `path` to search it."
    ))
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
        let call = call.clone();
        let greps = self.greps;
        site.with_files(move |site, files| search(greps, &call, site, files).map(Output::from))
            .await
    }
}
