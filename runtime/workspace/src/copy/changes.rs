//! Finds what a member changed in its copy.

use super::{Inner, overlay::shadowing_entries};
use crate::{
    Result, apply,
    capture::{add_tracked, drop_caches},
    git::Repository,
    manifest::{Content, Manifest},
    scan::{Kind, Scanned, stat_below},
};
use std::{collections::BTreeSet, fs, path::Path};
use troupe_core::event::{Change, RelPath, Version};
use troupe_task::OrTrace;

/// How a copy differs from its base.
#[derive(Default)]
pub(super) struct Work {
    pub(super) changes: Vec<Change>,
    /// The paths that cannot land, since one of their versions could not be stored.
    pub(super) unstorable: Vec<RelPath>,
}

impl Inner {
    /// The copy's files that are not ignored: of an overlay, only those that were written.
    pub(super) fn list(&self, view: &Path, base: &Manifest) -> Result<Vec<Scanned>> {
        let root = &self.workspace.root;
        let upper = self.upper();
        let is_overlay = self.is_overlay();
        let rules = Repository::discover_readable(root)
            .map(|repository| repository.rules_above(root))
            .unwrap_or_default();
        let skip = |path: &Path| {
            path.starts_with(".troupe")
                || (is_overlay && fs::symlink_metadata(upper.join(path)).is_err())
        };
        let mut scanned = self.workspace.scan(root, view, &rules, skip)?;
        let stored: Vec<&[u8]> = base
            .entries
            .iter()
            .filter(|entry| entry.content.version().is_some())
            .map(|entry| &entry.path.0[..])
            .collect();
        drop_caches(&mut scanned, &stored);
        if !is_overlay {
            add_tracked(view, &mut scanned, &stored, &[]);
        }
        Ok(scanned)
    }

    /// Stores the file at `path` below `root`, and gives its version. `None` if there is no file.
    pub(super) fn store_version(&self, root: &Path, path: &RelPath) -> Result<Option<Version>> {
        if !stat_below(root, path.as_path()).is_some_and(|stat| stat.is_leaf()) {
            return Ok(None);
        }
        let limit = self.workspace.limits.file_bytes;
        let Some((mode, bytes)) = apply::read(&root.join(path.as_path()), limit)? else {
            return Ok(None);
        };
        let content = self.workspace.objects.put(&bytes)?;
        Ok(Some(Version { content, mode }))
    }

    /// Compares the copy with its base, and keeps the content of the changes for the run.
    pub(super) fn work(&self, view: &Path) -> Result<Work> {
        let base = self.workspace.manifest(self.base())?;
        let scanned = self.list(view, &base)?;
        let touched = if self.is_overlay() {
            self.touched_in_overlay(scanned, &base)
        } else {
            self.touched_in_real_copy(view, scanned, &base)?
        };
        let mut work = Work::default();
        for path in touched {
            if path.as_path().starts_with(".troupe") {
                continue;
            }
            let content = base.content(&path);
            let version = self
                .store_version(view, &path)
                .or_trace("storing a file of a private copy");
            match (content, version) {
                (Some(Content::Ignored), _) => {}
                (None | Some(Content::Stored(_)), Some(after)) => {
                    let before = content.and_then(Content::version);
                    if before != after {
                        work.changes.push(Change {
                            path,
                            before,
                            after,
                        });
                    }
                }
                _ => work.unstorable.push(path),
            }
        }
        self.workspace.keep_contents(&self.run, &work.changes)?;
        Ok(work)
    }

    /// The files that were written, and those of `base` that the upper layer hides.
    fn touched_in_overlay(&self, scanned: Vec<Scanned>, base: &Manifest) -> BTreeSet<RelPath> {
        let mut paths: BTreeSet<RelPath> = scanned
            .into_iter()
            .filter(|file| file.kind == Kind::File)
            .map(|file| file.path)
            .collect();
        for (path, _) in shadowing_entries(&self.upper()) {
            let hidden = base.get(&path.0).into_iter().chain(base.below(&path.0));
            paths.extend(hidden.map(|entry| entry.path.clone()));
        }
        paths
    }

    /// The files that differ from `base`, but for ignored ones.
    fn touched_in_real_copy(
        &self,
        view: &Path,
        scanned: Vec<Scanned>,
        base: &Manifest,
    ) -> Result<BTreeSet<RelPath>> {
        let mut seen = self.last_seen.lock();
        *seen = self.workspace.capture(view, scanned, &seen)?;
        let (changes, skipped) = base.changes(&seen);
        let mut paths: BTreeSet<RelPath> = changes.into_iter().map(|change| change.path).collect();
        for file in skipped {
            if seen.content(&file.path) != Some(Content::Ignored) {
                paths.insert(file.path);
            }
        }
        Ok(paths)
    }
}
