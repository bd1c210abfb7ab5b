//! What only an overlay needs, since the workspace shows through it.

use super::{Inner, PrivateCopy};
use crate::{
    Result,
    manifest::{Content, Manifest},
    scan::{Kind, Scanned, stat_below},
};
use std::{
    fs, io,
    os::unix::fs::{FileTypeExt, OpenOptionsExt},
    path::{Path, PathBuf},
};
use troupe_core::event::{Change, Digest, RelPath};
use troupe_task::OrTrace;

/// The attribute of an upper folder that hides all that the lower one holds.
const OPAQUE: &str = "user.overlay.opaque";

impl PrivateCopy {
    /// Records the person's edits to the files that the member has just begun to write. Call it
    /// after each of the member's writing calls.
    pub async fn notice_writes(&self) -> Result<()> {
        if !self.inner.is_overlay() {
            return Ok(());
        }
        self.with_view(Inner::notice_writes).await
    }

    /// Keeps another task's landing from showing through an overlay. Call it before the landing, and after.
    pub async fn shield(&self, changes: &[Change], landed: bool) {
        if !self.inner.is_overlay() {
            return;
        }
        // The files that exist are shielded before the landing, and those that it adds after.
        let paths: Vec<RelPath> = changes
            .iter()
            .filter(|change| change.before.is_none() == landed)
            .map(|change| change.path.clone())
            .collect();
        let shield = move |inner: &Inner, view: &Path| -> Result<()> {
            for path in &paths {
                inner.shield(view, path.as_path(), landed);
            }
            Ok(())
        };
        self.with_view(shield)
            .await
            .or_trace("shielding a copy from a landing");
    }
}

impl Inner {
    fn notice_writes(&self, view: &Path) -> Result<()> {
        let mut saved = self.state();
        let base = self.workspace.manifest(saved.base)?;
        let known = saved.shown.len();
        for Scanned { path, kind, .. } in self.list(view, &Manifest::default())? {
            if kind != Kind::File {
                continue;
            }
            let is_first_write = self.written.lock().insert(path.clone());
            if !is_first_write || saved.shown.iter().any(|(other, _)| *other == path) {
                continue;
            }
            let shown = self
                .store_version(&self.workspace.root, &path)
                .or_trace("storing a file that shows through an overlay");
            if let Some(shown) = shown
                && shown != base.version(&path)
            {
                saved.shown.push((path, shown));
            }
        }
        if saved.shown.len() > known {
            self.save(saved)?;
        }
        Ok(())
    }

    /// Hides a file that has landed, or copies up one that a landing is about to change.
    fn shield(&self, view: &Path, path: &Path, landed: bool) {
        let shows_through =
            stat_below(&self.upper(), path).is_none() && stat_below(view, path).is_some();
        if !shows_through {
            return;
        }
        if landed {
            fs::remove_file(view.join(path)).or_trace("hiding a landed file");
        } else {
            // Opening a file for writing copies it up as it is.
            fs::File::options()
                .write(true)
                .custom_flags(rustix::fs::OFlags::NOFOLLOW.bits() as i32)
                .open(view.join(path))
                .or_trace("copying a file up before a landing");
        }
    }

    /// Lets the workspace show through again, but for the member's ignored files, such as its build.
    pub(super) fn clear_upper(&self, own: &[Scanned], base: Digest) -> Result<()> {
        let upper = self.upper();
        let base = self.workspace.manifest(base)?;
        for (path, kind) in shadowing_entries(&upper) {
            if is_ignored(&base, &path) {
                continue;
            }
            let is_own = own
                .binary_search_by(|file| file.path.cmp(&path))
                .is_ok_and(|index| own[index].kind == Kind::File);
            let is_deletion_mark = kind.is_char_device();
            if kind.is_dir() {
                rustix::fs::removexattr(upper.join(path.as_path()), OPAQUE)
                    .map_err(io::Error::from)?;
            } else if is_deletion_mark || is_own || base.version(&path).is_some() {
                fs::remove_file(upper.join(path.as_path()))?;
            }
        }
        Ok(())
    }
}

/// Whether `base` ignores the path, as a file or as a folder.
fn is_ignored(base: &Manifest, path: &RelPath) -> bool {
    if base.content(path) == Some(Content::Ignored) {
        return true;
    }
    let folder = RelPath([&path.0[..], b"/"].concat());
    base.content(&folder) == Some(Content::Ignored)
}

/// What in an overlay's upper layer hides the lower one: files, deletion marks and opaque folders.
pub(super) fn shadowing_entries(upper: &Path) -> Vec<(RelPath, fs::FileType)> {
    let mut found = Vec::new();
    let mut pending = vec![PathBuf::new()];
    while let Some(folder) = pending.pop() {
        let Some(entries) = fs::read_dir(upper.join(&folder)).or_trace("listing an upper layer")
        else {
            continue;
        };
        for entry in entries.flatten() {
            let Ok(kind) = entry.file_type() else {
                continue;
            };
            let path = folder.join(entry.file_name());
            if !kind.is_dir() || rustix::fs::getxattr(entry.path(), OPAQUE, &mut [0; 1]).is_ok() {
                found.push((path.as_path().into(), kind));
            }
            if kind.is_dir() {
                pending.push(path);
            }
        }
    }
    found
}
