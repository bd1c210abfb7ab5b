//! What only an overlay needs, since the workspace shows through it.

use super::{Inner, PrivateCopy};
use crate::{
    Result,
    manifest::{Held, Manifest},
    scan::{Found, Kind, stat_below},
};
use std::{
    fs, io,
    os::unix::fs::{FileTypeExt, OpenOptionsExt},
    path::{Path, PathBuf},
};
use troupe_core::event::{Change, Digest, RelPath};

const OPAQUE: &str = "user.overlay.opaque";

impl PrivateCopy {
    /// Call it after each of the member's writing calls.
    pub async fn notice_writes(&self) -> Result<()> {
        if self.inner.state().tree.is_some() {
            return Ok(());
        }
        self.with(|inner, view| {
            let (mut saved, root) = (inner.state(), &inner.workspace.root);
            let (base, known) = (inner.workspace.manifest(saved.base)?, saved.shown.len());
            for Found { path, .. } in inner
                .list(view, &Manifest::default())?
                .into_iter()
                .filter(|found| found.kind == Kind::File)
            {
                if inner.written.lock().insert(path.clone())
                    && !saved.shown.iter().any(|(other, _)| *other == path)
                {
                    let shown = inner
                        .version(root, &path)
                        .ok()
                        .filter(|shown| *shown != base.version(&path));
                    saved.shown.extend(shown.map(|shown| (path, shown)));
                }
            }
            if saved.shown.len() > known {
                inner.save(saved)
            } else {
                Ok(())
            }
        })
        .await
    }

    /// Keeps another task's landing from showing through an overlay. Call it before the landing, and after.
    pub async fn shield(&self, changes: &[Change], landed: bool) {
        let paths: Vec<RelPath> = changes
            .iter()
            .filter(|change| change.before.is_none() == landed)
            .map(|change| change.path.clone())
            .collect();
        let shield = move |inner: &Inner, view: &Path| {
            for path in paths
                .iter()
                .map(RelPath::as_path)
                .filter(|path| stat_below(&inner.upper(), path).is_none())
            {
                match stat_below(view, path) {
                    Some(_) if landed => _ = fs::remove_file(view.join(path)),
                    // Opening a file for writing copies it up as it is.
                    Some(_) => {
                        _ = fs::File::options()
                            .write(true)
                            .custom_flags(rustix::fs::OFlags::NOFOLLOW.bits() as i32)
                            .open(view.join(path))
                    }
                    None => {}
                }
            }
            Ok(())
        };
        if self.inner.state().tree.is_none() {
            self.with(shield).await.ok();
        }
    }
}

impl Inner {
    /// Lets the workspace show through again, but for the member's ignored files, such as its build.
    pub(super) fn clear_upper(&self, own: &[Found], base: Digest) -> Result<()> {
        let (upper, base) = (self.upper(), self.workspace.manifest(base)?);
        let ignored = |path: &RelPath| {
            base.held(path) == Some(Held::Ignored)
                || base.held(&RelPath([&path.0[..], b"/"].concat())) == Some(Held::Ignored)
        };
        for (path, kind) in coverings(&upper)
            .into_iter()
            .filter(|(path, _)| !ignored(path))
        {
            let is_own = own
                .binary_search_by(|found| found.path.cmp(&path))
                .is_ok_and(|n| own[n].kind == Kind::File);
            if kind.is_dir() {
                rustix::fs::removexattr(upper.join(path.as_path()), OPAQUE)
                    .map_err(io::Error::from)?;
            } else if kind.is_char_device() || is_own || base.version(&path).is_some() {
                fs::remove_file(upper.join(path.as_path()))?;
            }
        }
        Ok(())
    }
}

/// What in an overlay's upper layer hides the lower one: files, deletion marks and opaque folders.
pub(super) fn coverings(upper: &Path) -> Vec<(RelPath, fs::FileType)> {
    let (mut found, mut pending) = (Vec::new(), vec![PathBuf::new()]);
    while let Some(folder) = pending.pop() {
        for entry in fs::read_dir(upper.join(&folder))
            .into_iter()
            .flatten()
            .flatten()
        {
            let (Ok(kind), path) = (entry.file_type(), folder.join(entry.file_name())) else {
                continue;
            };
            if !kind.is_dir() || rustix::fs::getxattr(entry.path(), OPAQUE, &mut [0; 1]).is_ok() {
                found.push((path.as_path().into(), kind));
            }
            pending.extend(kind.is_dir().then_some(path));
        }
    }
    found
}
