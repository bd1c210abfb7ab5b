//! The repository view. It only reads, and hides what tools are not shown.

use crate::{Server, diffs::file_views, http::Request};
use anyhow::Result;
use jiff::Timestamp;
use minijinja::{Value, context};
use troupe::{
    files::{ChangedFile, Commit, FileContent},
    task::OrTrace,
};
use troupe_views::{
    diff::{self, DiffFile},
    trace::Trace,
};

const SHOWN_CHECKPOINTS: usize = 6;
const FILES_PER_PAGE: usize = 500;

fn parsed(file: &ChangedFile) -> DiffFile<'_> {
    let parts = diff::parse(&file.diff).into_iter();
    DiffFile {
        path: &file.path,
        lines: parts.flat_map(|part| part.lines).collect(),
    }
}

/// The changed files of the query's `page`, or its one `file`.
fn changed_files(files: &[ChangedFile], request: &Request) -> Value {
    let only = request.param("file");
    let wanted: Vec<&ChangedFile> = files
        .iter()
        .filter(|file| only.is_empty() || file.path == only)
        .collect();
    let pages = wanted.len().div_ceil(FILES_PER_PAGE).max(1);
    let page = request.param("page").parse().unwrap_or(1).clamp(1, pages);
    let shown = wanted
        .chunks(FILES_PER_PAGE)
        .nth(page - 1)
        .unwrap_or_default();
    let diffs: Vec<DiffFile<'_>> = shown.iter().map(|file| parsed(file)).collect();
    let views = file_views(&diffs, only, false).into_iter().zip(shown);
    let views = views.map(|(view, file)| context! { full => file.full, ..view });
    context! { files => views.collect::<Vec<_>>(), total => files.len(), page, pages }
}

/// The rows of the commit graph: each commit's lane, and the lines from it, and past it, down to the
/// next row.
fn graph(commits: &[Commit]) -> Vec<Value> {
    // Each lane holds the id of the commit that it leads to, or is free.
    let mut lanes: Vec<Option<&str>> = Vec::new();
    let mut rows = Vec::new();
    for commit in commits {
        let lane = lane_for(&mut lanes, &commit.id);
        lanes[lane] = None;
        let mut lines = Vec::new();
        for (passing, awaited) in lanes.iter().enumerate() {
            if awaited.is_some() {
                lines.push((passing, passing));
            }
        }
        for (index, parent) in commit.parents.iter().enumerate() {
            let parent = parent.as_str();
            let parent_lane = if index == 0 && !lanes.contains(&Some(parent)) {
                lane
            } else {
                lane_for(&mut lanes, parent)
            };
            lanes[parent_lane] = Some(parent);
            lines.push((lane, parent_lane));
        }
        let when = Timestamp::from_second(commit.seconds).ok();
        rows.push(context! { commit, lane, lines, when, lanes => lanes.len() });
    }
    rows
}

/// The lane that leads to a commit, or else a free one, or else a new one.
fn lane_for(lanes: &mut Vec<Option<&str>>, id: &str) -> usize {
    if let Some(lane) = lanes.iter().position(|awaited| *awaited == Some(id)) {
        return lane;
    }
    if let Some(free) = lanes.iter().position(Option::is_none) {
        return free;
    }
    lanes.push(None);
    lanes.len() - 1
}

impl Server {
    pub(super) async fn repository_view(&self, request: &Request) -> Result<Value> {
        let project = self.project().await?;
        let git = project.repository().await?.map(|git| {
            context! {
                branch => git.branch,
                status => git.status,
                changes => changed_files(&git.files, request),
                commits => graph(&git.commits),
            }
        });
        let runs = self.runs().await?;
        let latest = runs
            .iter()
            .find(|run| run.cwd == self.cwd && run.fault.is_none());
        let records = match &latest {
            Some(run) => {
                let records = self.troupe.records(&run.id.root()).await;
                records
                    .or_trace("reading the latest run")
                    .unwrap_or_default()
            }
            None => Vec::new(),
        };
        let checkpoints: Vec<_> = Trace::of(&records)
            .checkpoints
            .into_iter()
            .rev()
            .take(SHOWN_CHECKPOINTS)
            .collect();
        Ok(context! { git, cwd => self.cwd, latest, checkpoints })
    }

    /// What `file.html` shows of a file or a folder.
    pub(super) async fn file_view(&self, path: &str) -> Result<Value> {
        let project = self.project().await?;
        let file = project.view_file(path).await?;
        let name = file.name;
        let up = file.parent;
        match file.content {
            FileContent::Text(content) => Ok(context! { name, up, content }),
            FileContent::Folder(entries) => {
                let entries: Vec<_> = entries
                    .into_iter()
                    .map(|entry| (entry.is_file, entry.name, entry.path.display().to_string()))
                    .collect();
                Ok(context! { name, up, entries })
            }
        }
    }
}
