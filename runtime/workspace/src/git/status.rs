//! Compares `HEAD`, the index and the working tree, from a walk that has already been made.

use super::{
    Overview, Repository, git_error,
    reader::{Blob, Reader, WorkingFile},
};
use crate::{
    Result,
    patch::{FileDiff, GITLINK, file_type, find_renames, quoted},
    scan::{Kind, Scanned, Stat, as_path, stat_below},
    sorted::{any_below, merge_join},
};
use bstr::ByteSlice;
use gix::index::{Entry, entry::Flags};
use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

/// Further untracked files are named, and not read.
const READ_UNTRACKED: usize = 2000;

/// The code of an unmerged path, by a bit for each stage that it has: base, ours and theirs.
const UNMERGED_CODES: [&[u8; 2]; 8] = [b"  ", b"DD", b"AU", b"UD", b"UA", b"DU", b"AA", b"UU"];

/// A path that is in `HEAD`, in the index or in both.
struct TrackedPath<'a> {
    path: &'a [u8],
    committed: Option<Blob>,
    /// Its entries in the index: one, or one for each side of a conflict.
    stages: &'a [Entry],
    /// `None` if the walk did not report it.
    scanned: Option<Stat>,
}

impl TrackedPath<'_> {
    /// Whether `git add -N` added it.
    fn is_intent_to_add(&self) -> bool {
        let entry = self.stages.first();
        entry.is_some_and(|entry| entry.flags.contains(Flags::INTENT_TO_ADD))
    }

    fn is_unmerged(&self) -> bool {
        let entry = self.stages.first();
        entry.is_some_and(|entry| entry.stage_raw() > 0)
    }

    fn indexed(&self) -> Option<Blob> {
        if self.is_intent_to_add() {
            return None;
        }
        self.stages.first().map(Blob::of)
    }

    /// The two letters of its status: the index against `HEAD`, and `working` against the index.
    fn code(&self, working: Option<Blob>) -> [u8; 2] {
        if self.is_unmerged() {
            let stage_bit = |entry: &Entry| (1_usize << entry.stage_raw()) >> 1;
            let stages: usize = self.stages.iter().map(stage_bit).sum();
            return *UNMERGED_CODES[stages & 7];
        }
        if self.is_intent_to_add() && working.is_none() {
            return *b" D";
        }
        let indexed = self.indexed();
        [letter(self.committed, indexed), letter(indexed, working)]
    }
}

fn letter(old: Option<Blob>, new: Option<Blob>) -> u8 {
    match (old, new) {
        (None, None) => b' ',
        (None, Some(_)) => b'A',
        (Some(_), None) => b'D',
        (Some(old), Some(new)) if old == new => b' ',
        (Some(old), Some(new)) if file_type(old.mode) == file_type(new.mode) => b'M',
        (Some(_), Some(_)) => b'T',
    }
}

/// A tracked path's line in the status.
struct StatusLine {
    code: [u8; 2],
    renamed_from: Option<Vec<u8>>,
}

/// The differences that have been found so far.
struct Comparison<'a> {
    top: &'a Path,
    hidden: &'a [PathBuf],
    lines: BTreeMap<&'a [u8], StatusLine>,
    /// The staged additions and deletions, among which the status looks for renames.
    staged: Vec<FileDiff>,
    /// The working tree against `HEAD`.
    files: Vec<FileDiff>,
}

impl<'a> Comparison<'a> {
    fn add(&mut self, reader: &mut Reader<'_>, file: &TrackedPath<'a>) -> Result<()> {
        let path = file.path;
        let indexed = file.indexed();
        let working = self.read_working(reader, file)?;
        let working_blob = match &working {
            WorkingFile::AsIndexed => indexed,
            WorkingFile::Missing => None,
            WorkingFile::Read(side) => Some(Blob {
                mode: side.mode,
                id: side.id,
            }),
        };
        let code = file.code(working_blob);
        if code != *b"  " {
            let line = StatusLine {
                code,
                renamed_from: None,
            };
            self.lines.insert(path, line);
        }
        if !file.is_unmerged() && matches!(code[0], b'A' | b'D') && !self.is_hidden(file) {
            let old = reader.stored(path, file.committed)?;
            let new = reader.stored(path, indexed)?;
            self.staged.push(FileDiff::new(old, new));
        }
        if file.committed != working_blob && !self.is_hidden(file) {
            let new = match working {
                WorkingFile::AsIndexed => reader.stored(path, indexed)?,
                WorkingFile::Missing => None,
                WorkingFile::Read(side) => Some(side),
            };
            let old = reader.stored(path, file.committed)?;
            self.files.push(FileDiff::new(old, new));
        }
        Ok(())
    }

    fn read_working(&self, reader: &mut Reader<'_>, file: &TrackedPath<'_>) -> Result<WorkingFile> {
        let Some(entry) = file.stages.first() else {
            return Ok(WorkingFile::AsIndexed);
        };
        let is_assumed_unchanged = entry
            .flags
            .intersects(Flags::SKIP_WORKTREE | Flags::ASSUME_VALID);
        if is_assumed_unchanged || self.is_hidden(file) {
            return Ok(WorkingFile::AsIndexed);
        }
        if entry.mode.bits() == GITLINK {
            return Ok(reader.submodule(file.path, entry));
        }
        let stat = file
            .scanned
            .or_else(|| stat_below(self.top, as_path(file.path)));
        let Some(stat) = stat.filter(Stat::is_leaf) else {
            return Ok(WorkingFile::Missing);
        };
        if !file.is_intent_to_add() && !file.is_unmerged() && reader.is_clean(&stat, entry) {
            return Ok(WorkingFile::AsIndexed);
        }
        reader
            .working(file.path, &stat, entry)
            .map(WorkingFile::Read)
    }

    fn is_hidden(&self, file: &TrackedPath<'_>) -> bool {
        if file.scanned.is_some() {
            return false;
        }
        let path = self.top.join(as_path(file.path));
        self.hidden.iter().any(|hidden| path.starts_with(hidden))
    }

    /// Joins the two lines of each staged rename into one.
    fn join_renames(&mut self) {
        for diff in find_renames(std::mem::take(&mut self.staged)) {
            if diff.similarity.is_none() {
                continue;
            }
            let Some(old) = &diff.old else {
                continue;
            };
            self.lines.remove(&old.path[..]);
            if let Some(line) = self.lines.get_mut(diff.path()) {
                line.code[0] = b'R';
                line.renamed_from = Some(old.path.clone());
            }
        }
    }
}

impl Repository {
    /// The overview of the working tree that `scanned` lists from the repository's top.
    pub(super) fn compare(
        &self,
        cwd: &Path,
        scanned: &[Scanned],
        hidden: &[PathBuf],
    ) -> Result<Overview> {
        let mut reader = Reader::new(self)?;
        let head = self.head_as_index()?;
        let head = head.as_ref().unwrap_or(&self.index);
        let by_path: Vec<&[Entry]> = self
            .index
            .entries()
            .chunk_by(|a, b| a.path(&self.index) == b.path(&self.index))
            .collect();
        let mut comparison = Comparison {
            top: &self.top,
            hidden,
            lines: BTreeMap::new(),
            staged: Vec::new(),
            files: Vec::new(),
        };
        let pairs = merge_join(
            head.entries(),
            &by_path,
            |entry| entry.path(head),
            |stages| stages[0].path(&self.index),
        );
        let mut walked = scanned.iter().peekable();
        for (committed, stages) in pairs {
            let stages: &[Entry] = stages.copied().unwrap_or_default();
            let path: &[u8] = match (committed, stages.first()) {
                (Some(entry), _) => entry.path(head).as_bytes(),
                (None, Some(entry)) => entry.path(&self.index).as_bytes(),
                (None, None) => continue,
            };
            while walked.next_if(|file| *file.path.0 < *path).is_some() {}
            let on_disk = walked.peek().filter(|file| file.path.0 == path);
            let file = TrackedPath {
                path,
                committed: committed.map(Blob::of),
                stages,
                scanned: on_disk.map(|file| file.stat),
            };
            comparison.add(&mut reader, &file)?;
        }
        comparison.join_renames();

        let (branch, mut status) = self.heading()?;
        self.write_status(&mut status, cwd, &comparison.lines, scanned);
        Ok(Overview {
            branch,
            status,
            files: find_renames(comparison.files),
        })
    }

    /// Each file that git does not know, as an addition.
    pub(super) fn untracked_files(&self, scanned: &[Scanned]) -> Result<Vec<FileDiff>> {
        let mut reader = Reader::new(self)?;
        let tracked = self.tracked_below(&self.top);
        let mut files = Vec::new();
        for pair in merge_join(scanned, &tracked, |file| &file.path.0, |path| path) {
            if let (Some(file), None) = pair
                && matches!(file.kind, Kind::File)
            {
                let side = reader.untracked(&file.path.0, &file.stat, files.len() < READ_UNTRACKED);
                files.push(FileDiff::new(None, Some(side)));
            }
        }
        Ok(files)
    }

    /// `HEAD`'s tree in the form of an index, or `None` if it is the same as the real one. With
    /// nothing staged, the index says so itself, and the whole of the tree need not be read.
    fn head_as_index(&self) -> Result<Option<gix::index::File>> {
        let tree = self
            .repo
            .head_tree_id_or_empty()
            .map_err(git_error)?
            .detach();
        let nothing_staged = self.index.tree().is_some_and(|cached| {
            cached.id == tree && cached.num_entries == Some(self.index.entries().len() as u32)
        });
        if nothing_staged {
            return Ok(None);
        }
        self.repo
            .index_from_tree(&tree)
            .map(Some)
            .map_err(git_error)
    }

    /// Appends the lines of the tracked paths, and then those of the untracked ones.
    fn write_status(
        &self,
        status: &mut String,
        cwd: &Path,
        lines: &BTreeMap<&[u8], StatusLine>,
        scanned: &[Scanned],
    ) {
        let here = self.path_from_top(cwd);
        let shown = |path: &[u8]| {
            let name = quoted("", &relative(path, &here.0));
            String::from_utf8_lossy(&name).into_owned()
        };
        for (&path, line) in lines {
            let source = match &line.renamed_from {
                Some(source) => format!("{} -> ", shown(source)),
                None => String::new(),
            };
            status.push_str(&format!(
                "{} {source}{}\n",
                line.code.as_bstr(),
                shown(path)
            ));
        }

        let hides_untracked = self
            .repo
            .config_snapshot()
            .string("status.showUntrackedFiles")
            .is_some_and(|setting| setting[..] == b"no"[..]);
        if hides_untracked {
            return;
        }
        let tracked = self.tracked_below(&self.top);
        for path in untracked(scanned, &tracked) {
            status.push_str(&format!("?? {}\n", shown(path)));
        }
    }
}

/// Untracked files, and in their place the topmost folder that holds nothing tracked.
fn untracked<'a>(scanned: &'a [Scanned], tracked: &'a [&'a [u8]]) -> Vec<&'a [u8]> {
    let mut listed: Vec<&[u8]> = Vec::new();
    for pair in merge_join(scanned, tracked, |file| &file.path.0, |path| path) {
        let (Some(file), None) = pair else {
            continue;
        };
        if !matches!(file.kind, Kind::File | Kind::Repository) {
            continue;
        }
        let path = &file.path.0[..];
        let topmost = path
            .find_iter("/")
            .map(|slash| &path[..=slash])
            .find(|folder| !any_below(tracked, folder))
            .unwrap_or(path);
        // A submodule is tracked under its folder's name.
        let is_tracked = topmost.strip_suffix(b"/").is_some_and(|name| {
            tracked.binary_search(&name).is_ok() || any_below(tracked, topmost)
        });
        if !is_tracked && listed.last() != Some(&topmost) {
            listed.push(topmost);
        }
    }
    listed
}

/// The way to `path` from the folder `here`. Both start at the repository's top.
fn relative(path: &[u8], here: &[u8]) -> Vec<u8> {
    let mut rest = path;
    let mut folders = here
        .split_str("/")
        .filter(|name| !name.is_empty())
        .peekable();
    while let Some(inner) = folders
        .peek()
        .and_then(|name| rest.strip_prefix(*name)?.strip_prefix(b"/"))
    {
        rest = inner;
        folders.next();
    }
    let mut way = b"../".repeat(folders.count());
    way.extend_from_slice(rest);
    if way.is_empty() {
        return b"./".to_vec();
    }
    way
}
