//! Removes the content that no run refers to.

use super::{Objects, children, is_pack};
use crate::{
    Result,
    manifest::Manifest,
    pack::{Pack, PackWriter},
};
use std::{
    collections::HashSet,
    fs, io,
    path::{Path, PathBuf},
    time::Duration,
};
use troupe_core::{event::Digest, ids::RunId};
use troupe_task::OrTrace;

pub(super) const DAY: Duration = Duration::from_secs(24 * 3600);
/// Pruning takes no lock, so it spares whatever another process may be about to refer to.
const GRACE: Duration = Duration::from_secs(3600);

/// The time since a file was modified. One that is missing is as old as can be, and one from the
/// future is new.
pub(super) fn age(path: &Path) -> Duration {
    match fs::metadata(path).and_then(|metadata| metadata.modified()) {
        Ok(time) => time.elapsed().unwrap_or_default(),
        Err(_) => Duration::MAX,
    }
}

impl Objects {
    /// Drops a run's pin and references, and prunes what only they kept.
    pub fn forget(&self, run: &RunId, keep: Duration) {
        let was_pinned = fs::remove_file(self.pin_file(run)).is_ok();
        let had_refs = fs::remove_file(self.refs_file(run)).is_ok();
        if was_pinned || had_refs {
            self.prune(Some(self.own_keep(keep)), true)
                .or_trace("pruning a store");
        }
    }

    /// Prunes every workspace's store by its own limit, at most once a day. `keep` is for this one.
    pub fn prune_all(&self, stores: &Path, keep: Duration) {
        let stamp = stores.join("pruned");
        if age(&stamp) <= DAY || fs::write(&stamp, "").is_err() {
            return;
        }
        let folders = children(stores).or_trace("listing the stores");
        for folder in folders.unwrap_or_default() {
            if !folder.is_dir() {
                continue;
            }
            let store = Self::new(folder);
            let limit = if store.folder == self.folder {
                Some(self.own_keep(keep))
            } else {
                store.recorded_keep()
            };
            store.prune(limit, false).or_trace("pruning a store");
        }
    }

    /// Deletes the references that are older than `keep`, if that is known, and what no run refers
    /// to. If it cannot read all that is in use, it deletes nothing.
    ///
    /// A store with no run left goes whole: at once after a run was deleted, and otherwise when it
    /// has been idle for [`GRACE`].
    pub(super) fn prune(&self, keep: Option<Duration>, after_deletion: bool) -> Result<()> {
        self.check_format()?;
        let (expired, current): (Vec<PathBuf>, Vec<PathBuf>) = children(&self.refs_folder())?
            .into_iter()
            .partition(|refs| self.has_expired(refs, keep));
        let has_no_runs = current.is_empty() && children(&self.pins_folder())?.is_empty();
        if has_no_runs && (after_deletion || age(&self.folder.join("latest")) > GRACE) {
            fs::remove_dir_all(&self.folder)?;
            return Ok(());
        }

        let live = self.live(&current)?;
        for refs in expired {
            // Its run was taken up again meanwhile, and what it needs is not in `live`.
            if !self.has_expired(&refs, keep) {
                return Ok(());
            }
            fs::remove_file(refs)?;
        }
        let live_paths: HashSet<PathBuf> = live.iter().map(|digest| self.path(*digest)).collect();
        for folder in children(&self.folder.join("objects"))? {
            let paths = children(&folder).or_trace("listing stored content");
            for path in paths.unwrap_or_default() {
                if !live_paths.contains(&path) && age(&path) > GRACE {
                    fs::remove_file(path).or_trace("removing unused content");
                }
            }
        }
        for path in children(&self.packs_folder())? {
            if age(&path) > GRACE {
                self.prune_pack(&path, &live).or_trace("pruning a pack");
            }
        }
        Ok(())
    }

    /// Writes a pack again with only what is `live`, if it holds anything else. A draft that a kill has left is removed.
    fn prune_pack(&self, path: &Path, live: &HashSet<Digest>) -> io::Result<()> {
        if is_pack(path) {
            let old = Pack::open(path)?;
            if old.digests().all(|digest| live.contains(&digest)) {
                return Ok(());
            }
            let mut new = PackWriter::new(self.packs_folder())?;
            for digest in old.digests().filter(|digest| live.contains(digest)) {
                let bytes = old.read(digest).ok_or(io::ErrorKind::InvalidData)??;
                new.add(digest, &bytes)?;
            }
            new.finish()?;
        }
        fs::remove_file(path)
    }

    /// Whether a run's file of references is older than `keep`, and surely not pinned.
    fn has_expired(&self, refs: &Path, keep: Option<Duration>) -> bool {
        let pin = self
            .pins_folder()
            .join(refs.file_name().unwrap_or_default());
        let is_pinned = pin.try_exists().unwrap_or(true);
        !is_pinned && keep.is_some_and(|keep| age(refs) > keep)
    }

    /// The content that these files of references, or the last snapshot, need.
    fn live(&self, refs_files: &[PathBuf]) -> Result<HashSet<Digest>> {
        let mut manifests: HashSet<Digest> = self.latest().into_iter().collect();
        let mut live: HashSet<Digest> = HashSet::new();
        for file in refs_files {
            let lines = fs::read_to_string(file)?;
            for (kind, id) in lines.lines().filter_map(|line| line.split_once(' ')) {
                if kind == "m" {
                    manifests.extend(Digest::from_hex(id));
                } else {
                    live.extend(Digest::from_hex(id));
                }
            }
        }
        for id in manifests {
            Manifest::mark(self, id, &mut live)?;
        }
        Ok(live)
    }
}
