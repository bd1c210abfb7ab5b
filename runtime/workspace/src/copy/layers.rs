//! The frozen layers that overlays lie on.
//!
//! A layer holds one snapshot's files. The project itself lies below it, for its ignored files and `.git`, so
//! a file that is added to the project would show through. The layer gets a deletion mark for each.

use super::write::{Wanted, remove_in_parallel, write_all};
use crate::{
    Result, Workspace,
    manifest::{Entry, Manifest},
    scan::{FileTime, Stat, folders_above, paths_below},
    sorted::merge_join,
};
use parking_lot::Mutex;
use rustix::fs::{CWD, FileType, Mode};
use std::{
    collections::BTreeSet,
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
};
use troupe_core::{
    event::{Digest, RelPath},
    ids::RunId,
};
use troupe_sandbox::private_dir;

/// A layer is replaced once the copies on it have had to write as many files as it has, or this many.
const FEWEST_WASTED_WRITES: usize = 1000;

pub struct Layer {
    pub folder: PathBuf,
    pub snapshot: Digest,
    /// What it has no copy of and leaves to the project, such as ignored folders.
    passed_through: BTreeSet<PathBuf>,
    marks: Mutex<BTreeSet<PathBuf>>,
}

#[derive(Default)]
pub struct Layers {
    /// The newest is last. One that no copy holds can be changed.
    all: Vec<Arc<Layer>>,
    /// The files that copies have written because the newest layer was behind.
    wasted_writes: usize,
    /// The project's folders, each with its time when new files were last looked for.
    folders: Vec<(PathBuf, Option<FileTime>)>,
}

/// The entries of `to` that differ from those of `from` in content or in time, and the paths that it lacks.
pub fn differences<'a>(from: &'a Manifest, to: &'a Manifest) -> Vec<Wanted<'a>> {
    let stored = |entry: &Entry| Some((entry.content.version()?, entry.stat.modified));
    let path = |entry: &'a Entry| &entry.path.0[..];
    let mut wanted = Vec::new();
    for (old, new) in merge_join(&from.entries, &to.entries, path, path) {
        let is = new.and_then(stored);
        if let Some(entry) = new.or(old)
            && old.and_then(stored) != is
        {
            wanted.push(Wanted {
                path: &entry.path,
                version: is.map(|(version, _)| version),
                modified: is.map(|(_, modified)| modified),
            });
        }
    }
    wanted
}

fn passed_through(manifest: &Manifest) -> BTreeSet<PathBuf> {
    let entries = manifest.entries.iter();
    let unstored = entries.filter(|entry| entry.content.version().is_none());
    unstored
        .map(|entry| entry.path.as_path().components().collect())
        .collect()
}

impl Layer {
    /// Makes `folder`, which holds `from`, into the layer of `snapshot`.
    fn write(
        workspace: &Workspace,
        folder: PathBuf,
        from: &Manifest,
        snapshot: Digest,
    ) -> Result<Self> {
        let manifest = workspace.manifest(snapshot)?;
        private_dir(&folder)?;
        write_all(&folder, &workspace.objects, &differences(from, &manifest))?;
        let layer = Self {
            folder,
            snapshot,
            passed_through: passed_through(&manifest),
            marks: Mutex::default(),
        };
        // A mark on a folder would hide what is passed through in it.
        for parent in layer.passed_through.iter().filter_map(|path| path.parent()) {
            fs::create_dir_all(layer.folder.join(parent))?;
        }
        for path in paths_below(&workspace.root, &workspace.hidden) {
            layer.mark_hidden(&workspace.root, path)?;
        }
        Ok(layer)
    }

    /// Marks a hidden path, which need not exist yet, or the first folder above it that the project lacks.
    fn mark_hidden(&self, project: &Path, path: &Path) -> io::Result<()> {
        let mut part = PathBuf::new();
        for name in path {
            part.push(name);
            let is_folder_above = part != path && project.join(&part).is_dir();
            match fs::symlink_metadata(self.folder.join(&part)) {
                Ok(metadata) if metadata.is_dir() && part != path => {}
                // It has only marks in it.
                Ok(metadata) if metadata.is_dir() => {
                    remove_in_parallel(&self.folder.join(&part))?;
                    self.marks.lock().retain(|mark| !mark.starts_with(&part));
                    return self.mark(&part);
                }
                Ok(_) => break,
                Err(_) if is_folder_above => fs::create_dir(self.folder.join(&part))?,
                Err(_) => return self.mark(&part),
            }
        }
        Ok(())
    }

    fn mark(&self, path: &Path) -> io::Result<()> {
        let mark = self.folder.join(path);
        rustix::fs::mknodat(CWD, mark, FileType::CharacterDevice, Mode::empty(), 0)?;
        self.marks.lock().insert(path.into());
        Ok(())
    }

    /// Marks the outermost part of `path` that the layer lacks, if there is one.
    fn hide(&self, path: &Path) -> io::Result<()> {
        let mut part = PathBuf::new();
        for name in path {
            part.push(name);
            if self.passed_through.contains(&part) {
                break;
            }
            match fs::symlink_metadata(self.folder.join(&part)) {
                Ok(metadata) if metadata.is_dir() => {}
                Ok(_) => break,
                Err(_) => return self.mark(&part),
            }
        }
        Ok(())
    }

    fn hide_added(&self, workspace: &Workspace, snapshot: Digest) -> Result<()> {
        let own = workspace.manifest(self.snapshot)?;
        let later = workspace.manifest(snapshot)?;
        for file in differences(&own, &later) {
            if file.version.is_some() {
                self.hide(file.path.as_path())?;
            }
        }
        Ok(())
    }

    /// Whether all that `manifest` has no copy of shows through this layer.
    pub fn serves(&self, manifest: &Manifest) -> bool {
        let marks = self.marks.lock();
        passed_through(manifest)
            .difference(&self.passed_through)
            .all(|path| {
                let is_covered = fs::symlink_metadata(self.folder.join(path)).is_ok();
                !is_covered && !folders_above(path).any(|folder| marks.contains(folder))
            })
    }
}

impl Layers {
    /// A layer that is that of `snapshot`, or if `near_will_do` perhaps an older one. `latest` is the last
    /// snapshot of the project, and `unused` a path for a new layer.
    pub fn acquire(
        &mut self,
        workspace: &Workspace,
        snapshot: Digest,
        near_will_do: bool,
        latest: Option<Digest>,
        unused: PathBuf,
    ) -> Result<Arc<Layer>> {
        if let Some(layer) = self.all.iter().find(|layer| layer.snapshot == snapshot) {
            return Ok(layer.clone());
        }
        let idle = self
            .all
            .extract_if(.., |layer| Arc::strong_count(layer) == 1);
        let mut idle: Vec<Arc<Layer>> = idle.collect();
        let reused = idle.pop();
        for layer in idle {
            remove_in_parallel(&layer.folder)?;
        }
        if reused.is_none()
            && near_will_do
            && let Some(layer) = self.near(workspace, snapshot)?
        {
            return Ok(layer);
        }
        let layer = match reused {
            Some(old) => {
                for mark in &*old.marks.lock() {
                    fs::remove_file(old.folder.join(mark))?;
                }
                Layer::write(
                    workspace,
                    old.folder.clone(),
                    &*workspace.manifest(old.snapshot)?,
                    snapshot,
                )?
            }
            None => Layer::write(workspace, unused, &Manifest::default(), snapshot)?,
        };
        if let Some(latest) = latest.filter(|latest| *latest != snapshot) {
            layer.hide_added(workspace, latest)?;
        }
        let layer = Arc::new(layer);
        self.all.push(layer.clone());
        self.wasted_writes = 0;
        self.folders.clear();
        Ok(layer)
    }

    /// The newest layer, unless making a new one has become cheaper than writing over it.
    fn near(&mut self, workspace: &Workspace, snapshot: Digest) -> Result<Option<Arc<Layer>>> {
        let Some(newest) = self.all.last() else {
            return Ok(None);
        };
        let own = workspace.manifest(newest.snapshot)?;
        let wanted = workspace.manifest(snapshot)?;
        self.wasted_writes += differences(&own, &wanted).len();
        let is_cheap = self.wasted_writes <= wanted.entries.len().max(FEWEST_WASTED_WRITES);
        if is_cheap && newest.serves(&wanted) {
            return Ok(Some(newest.clone()));
        }
        Ok(None)
    }

    pub fn hide(&self, paths: &[&RelPath]) -> Result<()> {
        for layer in &self.all {
            for path in paths {
                layer.hide(path.as_path())?;
            }
        }
        Ok(())
    }

    /// Hides what has been added to the project, which shows in the times of its folders.
    pub fn hide_new_files(&mut self, workspace: &Workspace, run: &RunId) -> Result<()> {
        let time_of = |folder: &Path| {
            let metadata = fs::symlink_metadata(workspace.root.join(folder)).ok()?;
            Some(Stat::of(&metadata).modified)
        };
        let is_unchanged = !self.folders.is_empty()
            && self
                .folders
                .iter()
                .all(|(folder, time)| time_of(folder) == *time);
        let Some(newest) = self.all.last() else {
            return Ok(());
        };
        if is_unchanged {
            return Ok(());
        }
        // The times are read first, so that a file which is added during the snapshot is found next time.
        let known = workspace.manifest(newest.snapshot)?;
        let mut folders = BTreeSet::from([Path::new("")]);
        for files in known
            .entries
            .chunk_by(|a, b| a.path.as_path().parent() == b.path.as_path().parent())
        {
            folders.extend(folders_above(files[0].path.as_path()));
        }
        let folders = folders
            .into_iter()
            .map(|folder| (folder.into(), time_of(folder)))
            .collect();
        let snapshot = workspace.snapshot(run)?;
        for layer in &self.all {
            layer.hide_added(workspace, snapshot)?;
        }
        self.folders = folders;
        Ok(())
    }
}
