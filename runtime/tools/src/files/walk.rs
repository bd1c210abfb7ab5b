//! The files that searches cover, and what they leave out.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};
use troupe_sandbox::Files;

const BRIEF_WALK: Duration = Duration::from_millis(500);

fn entries(files: &Files, start: &Path) -> impl Iterator<Item = ignore::DirEntry> + use<> {
    let guard = files.clone();
    // Looking above the start would resolve it, and so step out of a private copy.
    let sees_parents = files.reach(start) == start && start.starts_with(files.workspace());
    ignore::WalkBuilder::new(files.reach(start))
        .hidden(false)
        .require_git(false)
        .parents(sees_parents)
        // Those of one folder differ only in their names, and bytes compare sooner than parts.
        .sort_by_file_path(|a, b| a.as_os_str().cmp(b.as_os_str()))
        .filter_entry(move |entry| {
            entry.file_name() != ".git" && !guard.hides(&guard.named(entry.path()))
        })
        .build()
        .flatten()
}

fn is_folder(entry: &ignore::DirEntry) -> bool {
    entry.file_type().is_none_or(|kind| kind.is_dir())
}

/// The files below `start` that are not ignored, in order of name.
pub(crate) fn walk(files: &Files, start: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let namer = files.clone();
    entries(files, start)
        .filter(|entry| !is_folder(entry))
        .map(move |entry| namer.named(entry.path()))
}

/// As many of the workspace's files as half a second allows, for a guess that nobody should wait for.
pub(crate) fn walk_briefly(files: &Files) -> impl Iterator<Item = PathBuf> + use<> {
    let began = Instant::now();
    walk(files, files.workspace()).take_while(move |_| began.elapsed() < BRIEF_WALK)
}

/// The files and folders below `start` that ignore rules keep [`walk`] from, the highest first.
pub(crate) fn ignored(files: &Files, start: &Path) -> Vec<PathBuf> {
    let mut covered = HashSet::new();
    let mut folders = Vec::new();
    for entry in entries(files, start) {
        if is_folder(&entry) {
            folders.push(entry.path().to_owned());
        }
        covered.insert(entry.into_path());
    }
    let all = folders
        .iter()
        .flat_map(std::fs::read_dir)
        .flatten()
        .flatten();
    let mut left_out: Vec<PathBuf> = all
        .filter(|entry| entry.file_name() != ".git" && !covered.contains(&entry.path()))
        .map(|entry| files.named(&entry.path()))
        .filter(|path| !files.hides(path))
        .collect();
    left_out.sort_by_cached_key(|path| (path.components().count(), path.clone()));
    left_out
}

/// The workspace's files that are not ignored, for completing a name. It blocks.
pub fn list_files(files: &Files, most: usize) -> Vec<String> {
    let found = walk(files, files.workspace()).take(most);
    found.map(|path| files.shown(&path)).collect()
}
