//! The files that searches cover, and what they leave out.

use rayon::prelude::*;
use std::{
    collections::HashSet,
    fs,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};
use troupe_sandbox::Files;

const BRIEF_WALK: Duration = Duration::from_millis(500);

/// The files below a path that are not ignored, in order of name.
pub(crate) struct Walk {
    files: Files,
    entries: ignore::Walk,
    folders: Vec<WalkedFolder>,
    /// Which of those the walk is in, the highest first.
    ancestors: Vec<usize>,
}

struct WalkedFolder {
    path: PathBuf,
    /// Those of its entries that are not ignored, each with a slash after it.
    names: Vec<u8>,
}

impl Walk {
    pub(crate) fn new(files: &Files, start: &Path) -> Self {
        let guard = files.may_hide_below(start).then(|| files.clone());
        // Looking above the start would resolve it, and so step out of a private copy.
        let sees_parents = files.reach(start) == start && start.starts_with(files.workspace());
        let entries = ignore::WalkBuilder::new(files.reach(start))
            .hidden(false)
            .require_git(false)
            .parents(sees_parents)
            // Those of one folder differ only in their names, and bytes compare sooner than parts.
            .sort_by_file_path(|a, b| a.as_os_str().cmp(b.as_os_str()))
            .filter_entry(move |entry| {
                let hides = |guard: &Files| guard.hides(&guard.named(entry.path()));
                entry.file_name() != ".git" && !guard.as_ref().is_some_and(hides)
            })
            .build();
        Self {
            files: files.clone(),
            entries,
            folders: Vec::new(),
            ancestors: Vec::new(),
        }
    }

    /// Ends the walk, and gives the files and folders that ignore rules kept it from, the highest first.
    pub(crate) fn ignored(mut self) -> Vec<PathBuf> {
        self.by_ref().for_each(drop);
        let files = &self.files;
        let mut ignored: Vec<PathBuf> = self
            .folders
            .par_iter()
            .flat_map_iter(WalkedFolder::left_out)
            .map(|path| files.named(&path))
            .filter(|path| !files.hides(path))
            .collect();
        ignored.sort_by_cached_key(|path| (path.components().count(), path.clone()));
        ignored
    }
}

impl Iterator for Walk {
    type Item = PathBuf;

    fn next(&mut self) -> Option<PathBuf> {
        for entry in self.entries.by_ref().flatten() {
            self.ancestors.truncate(entry.depth());
            if let Some(&parent) = self.ancestors.last() {
                let names = &mut self.folders[parent].names;
                names.extend_from_slice(entry.file_name().as_bytes());
                names.push(b'/');
            }
            if entry.file_type().is_some_and(|kind| !kind.is_dir()) {
                return Some(self.files.named(entry.path()));
            }
            self.ancestors.push(self.folders.len());
            self.folders.push(WalkedFolder {
                path: entry.into_path(),
                names: Vec::new(),
            });
        }
        None
    }
}

impl WalkedFolder {
    fn left_out(&self) -> Vec<PathBuf> {
        let covered: HashSet<&[u8]> = self.names.split(|byte| *byte == b'/').collect();
        let entries = fs::read_dir(&self.path).into_iter().flatten().flatten();
        entries
            .map(|entry| entry.file_name())
            .filter(|name| name != ".git" && !covered.contains(name.as_bytes()))
            .map(|name| self.path.join(name))
            .collect()
    }
}

/// As many of the workspace's files as half a second allows, for a guess that nobody should wait for.
pub(crate) fn walk_briefly(files: &Files) -> impl Iterator<Item = PathBuf> + use<> {
    let began = Instant::now();
    Walk::new(files, files.workspace()).take_while(move |_| began.elapsed() < BRIEF_WALK)
}

/// The workspace's files that are not ignored, for completing a name. It blocks.
pub fn list_files(files: &Files, most: usize) -> Vec<String> {
    let found = Walk::new(files, files.workspace()).take(most);
    found.map(|path| files.shown(&path)).collect()
}
