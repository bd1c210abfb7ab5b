//! Turns a scan into a manifest: decides which files a snapshot holds, and stores their content.

use crate::{
    Result, Workspace, WorkspaceError, apply,
    manifest::{Content, Entry, Manifest},
    pack::PackWriter,
    scan::{Kind, Scanned, Stat, stat_below},
    sorted::{any_below, merge_join},
};
use parking_lot::Mutex;
use rayon::prelude::*;
use std::{
    io,
    path::{Path, PathBuf},
    time::{Duration, SystemTime, UNIX_EPOCH},
};
use troupe_core::event::{Digest, RelPath, Version};
use troupe_task::OrTrace;

/// What a Python environment holds at its top.
const VENV_NAMES: &str = "pyvenv.cfg bin lib lib64 include share etc man";

/// With this many files to read, the small ones go into a pack.
const WORTH_PACKING: usize = 256;
/// A larger file gains nothing there, and would make the pack slow to prune.
const LARGEST_PACKED: usize = 128_000;

impl Workspace {
    /// The manifest of a scan of `root`. Only the files whose stat differs from `previous` are read.
    pub(crate) fn capture(
        &self,
        root: &Path,
        scanned: Vec<Scanned>,
        previous: &Manifest,
    ) -> Result<Manifest> {
        let largest = self.largest_within_total(&scanned);
        let known = unchanged_versions(&scanned, previous);
        let is_unread = |(file, known): &(&Scanned, &Option<Version>)| {
            let is_storable = file.stat.size <= largest.min(self.limits.file_bytes);
            file.kind == Kind::File && known.is_none() && is_storable
        };
        let is_many = scanned.iter().zip(&known).filter(is_unread).count() >= WORTH_PACKING;
        let store = || {
            let pack = is_many
                .then(|| self.objects.new_pack().map(Mutex::new))
                .transpose()?;
            let entries = scanned
                .into_par_iter()
                .zip(known)
                .filter(|(file, _)| file.kind != Kind::Repository)
                .map(|(file, known)| self.capture_file(root, file, known, largest, pack.as_ref()))
                .collect::<io::Result<_>>()?;
            pack.map(|pack| pack.into_inner().finish()).transpose()?;
            Ok(Manifest { entries })
        };
        store().map_err(|error: io::Error| WorkspaceError::CannotStore(error.into()))
    }

    fn capture_file(
        &self,
        root: &Path,
        file: Scanned,
        known: Option<Version>,
        largest: u64,
        pack: Option<&Mutex<PackWriter>>,
    ) -> io::Result<Entry> {
        let Scanned {
            path,
            mut stat,
            kind,
        } = file;
        let content = if kind == Kind::Ignored {
            Content::Ignored
        } else if kind == Kind::Unreadable {
            Content::Unreadable
        } else if stat.size > self.limits.file_bytes {
            Content::TooLarge
        } else if stat.size > largest {
            Content::OverTotal
        } else if let Some(version) = known {
            Content::Stored(version)
        } else {
            // A write in the same tick of the clock would leave the stat as it is. With no inode,
            // it matches nothing, and the file is read again next time.
            if is_recent(&stat) {
                stat.inode = 0;
            }
            self.store_file(&root.join(path.as_path()), pack)?
        };
        if stat.is_dir() {
            stat = Stat::default();
        }
        Ok(Entry {
            path,
            stat,
            content,
        })
    }

    fn store_file(&self, path: &Path, pack: Option<&Mutex<PackWriter>>) -> io::Result<Content> {
        let read = apply::read(path, self.limits.file_bytes).or_trace("reading a file to store it");
        let Some((mode, bytes)) = read.flatten() else {
            return Ok(Content::Unreadable);
        };
        let content = match pack.filter(|_| bytes.len() <= LARGEST_PACKED) {
            Some(pack) => {
                let content = Digest::of(&bytes);
                pack.lock().add(content, &bytes)?;
                content
            }
            None => self.objects.put(&bytes)?,
        };
        Ok(Content::Stored(Version { content, mode }))
    }

    /// The size above which files are left out. Over the total, the largest are the ones to go.
    fn largest_within_total(&self, scanned: &[Scanned]) -> u64 {
        let mut sizes: Vec<u64> = scanned
            .iter()
            .filter(|file| file.kind == Kind::File && file.stat.size <= self.limits.file_bytes)
            .map(|file| file.stat.size)
            .collect();
        if sizes.iter().sum::<u64>() <= self.limits.total_bytes {
            return u64::MAX;
        }
        sizes.sort_unstable();
        let mut total = 0;
        for size in sizes {
            total += size;
            if total > self.limits.total_bytes {
                return size.saturating_sub(1);
            }
        }
        u64::MAX
    }
}

/// For each scanned file, its version in `previous` if its stat is still the same.
fn unchanged_versions(scanned: &[Scanned], previous: &Manifest) -> Vec<Option<Version>> {
    let pairs = merge_join(
        scanned,
        &previous.entries,
        |file| &file.path.0,
        |entry| &entry.path.0,
    );
    let mut versions = Vec::with_capacity(scanned.len());
    for (file, entry) in pairs {
        if let Some(file) = file {
            let unchanged = entry.filter(|entry| entry.stat == file.stat);
            versions.push(unchanged.and_then(|entry| entry.content.version()));
        }
    }
    versions
}

/// Whether the file was changed in the current tick of its file system's clock.
fn is_recent(stat: &Stat) -> bool {
    let (seconds, nanoseconds) = stat.changed;
    let tick = if nanoseconds == 0 {
        Duration::from_secs(2)
    } else {
        Duration::from_millis(20)
    };
    let changed = Duration::new(seconds.max(0) as u64, nanoseconds);
    SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .is_ok_and(|now| now < changed + tick)
}

/// Counts Python's bytecode and environments, and any folder that calls itself a cache, as ignored
/// unless git tracks something in it.
pub fn drop_caches(scanned: &mut Vec<Scanned>, tracked: &[&[u8]]) {
    let mut caches = cache_folders(scanned);
    caches.retain(|cache| !any_below(tracked, cache));
    let mut caches = caches.into_iter().peekable();
    let mut current: Option<Vec<u8>> = None;
    // The first entry of each cache becomes that of the folder, and the others go.
    scanned.retain_mut(|file| {
        if let Some(cache) = &current
            && file.path.0.starts_with(cache)
        {
            return false;
        }
        current = caches.next_if(|cache| file.path.0.starts_with(cache));
        if let Some(cache) = &current {
            *file = Scanned {
                path: RelPath(cache.clone()),
                stat: Stat::default(),
                kind: Kind::Ignored,
            };
        }
        true
    });
}

/// The outermost cache folders, sorted.
fn cache_folders(scanned: &[Scanned]) -> Vec<Vec<u8>> {
    let mut caches: Vec<Vec<u8>> = scanned
        .iter()
        .filter(|file| marks_cache(&file.path.0, scanned))
        .map(|file| folder_of(&file.path.0).to_vec())
        .collect();
    caches.sort();
    caches.dedup_by(|inner, outer| inner.starts_with(outer));
    caches
}

/// Whether this file shows that its folder is a cache.
fn marks_cache(path: &[u8], scanned: &[Scanned]) -> bool {
    if path.ends_with(b"/pyvenv.cfg") {
        return holds_only_venv(folder_of(path), scanned);
    }
    if path.ends_with(b".pyc") {
        return folder_of(path).ends_with(b"__pycache__/");
    }
    path.ends_with(b"/CACHEDIR.TAG")
}

/// Whether a folder holds a Python environment and nothing else. An environment that was made in a
/// project's own folder must not take the project out of sight.
fn holds_only_venv(folder: &[u8], scanned: &[Scanned]) -> bool {
    let start = scanned.partition_point(|file| file.path.0.as_slice() <= folder);
    let mut names = scanned[start..].iter().map_while(|file| {
        let inside = file.path.0.strip_prefix(folder)?;
        inside.split(|byte| *byte == b'/').next()
    });
    names.all(|name| {
        name.starts_with(b".") || VENV_NAMES.split(' ').any(|known| known.as_bytes() == name)
    })
}

/// The path up to and including its last `/`.
fn folder_of(path: &[u8]) -> &[u8] {
    let slash = path.iter().rposition(|byte| *byte == b'/');
    &path[..slash.map_or(0, |at| at + 1)]
}

/// Adds the files that git tracks, since an ignore rule does not hide those.
pub fn add_tracked(root: &Path, scanned: &mut Vec<Scanned>, tracked: &[&[u8]], hidden: &[PathBuf]) {
    let mut missed = Vec::new();
    for (path, file) in merge_join(tracked, scanned, |path| path, |file| &file.path.0) {
        if let Some(path) = path
            && file.is_none_or(|file| file.kind == Kind::Ignored)
        {
            missed.extend(scan_file(root, path, hidden));
        }
    }
    if missed.is_empty() {
        return;
    }
    // They go in front, so that each outlives the entry that called it ignored.
    scanned.splice(0..0, missed);
    scanned.sort_by(|a, b| a.path.cmp(&b.path));
    scanned.dedup_by(|later, earlier| later.path == earlier.path);
}

/// One file as a scan would report it if no rule ignored it.
fn scan_file(root: &Path, path: &[u8], hidden: &[PathBuf]) -> Option<Scanned> {
    let path = RelPath(path.to_vec());
    let stat = stat_below(root, path.as_path()).filter(Stat::is_leaf)?;
    let absolute = root.join(path.as_path());
    if hidden.iter().any(|hidden| absolute.starts_with(hidden)) {
        return None;
    }
    Some(Scanned {
        path,
        stat,
        kind: Kind::File,
    })
}
