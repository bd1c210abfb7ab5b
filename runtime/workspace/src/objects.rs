//! Content, stored once under its hash, and pruned when no run refers to it.

use crate::{Result, WorkspaceError, manifest::Manifest};
use parking_lot::Mutex;
use std::{
    collections::HashSet,
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};
use tempfile::NamedTempFile;
use troupe_core::{event::Digest, ids::RunId};
use troupe_sandbox::private_dir;
use troupe_task::OrTrace;

const FORMAT: &str = "1";
const DAY: Duration = Duration::from_secs(24 * 3600);
/// Pruning takes no lock, so it spares whatever another process may be about to refer to.
const GRACE: Duration = Duration::from_secs(3600);
/// Above this many new files, one sync of the file system is quicker than one for each.
const SYNC_EACH: usize = 64;

/// One workspace's store: `objects/` holds the content, and `refs/` a file for each run that lists
/// what the run needs.
pub struct Objects {
    folder: PathBuf,
    unsynced: Mutex<Vec<PathBuf>>,
}

/// What the runs refer to directly.
#[derive(Default)]
struct Refs {
    manifests: HashSet<Digest>,
    contents: HashSet<Digest>,
}

/// The time since a file was modified. One that is missing is as old as can be.
fn age(path: &Path) -> Duration {
    fs::metadata(path)
        .and_then(|metadata| metadata.modified())
        .ok()
        .and_then(|time| time.elapsed().ok())
        .unwrap_or(Duration::MAX)
}

fn children(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
}

impl Objects {
    pub fn new(folder: PathBuf) -> Self {
        Self {
            folder,
            unsynced: Mutex::default(),
        }
    }

    fn path(&self, digest: Digest) -> PathBuf {
        let hex = digest.to_string();
        self.folder.join("objects").join(&hex[..2]).join(&hex[2..])
    }

    fn refs_folder(&self) -> PathBuf {
        self.folder.join("refs")
    }

    fn refs_file(&self, run: &RunId) -> PathBuf {
        self.refs_folder().join(run.as_str())
    }

    /// Makes the store if there is none, and refuses one in another format.
    pub fn check_format(&self) -> Result<()> {
        let file = self.folder.join("format");
        let format = fs::read_to_string(&file).unwrap_or_default();
        if format.is_empty() {
            private_dir(&self.refs_folder())?;
            fs::write(file, FORMAT)?;
        } else if format != FORMAT {
            return Err(WorkspaceError::NewerStore {
                folder: self.folder.clone(),
                format,
            });
        }
        Ok(())
    }

    /// Stores content under its hash. It is safe from a power cut only after [`Self::sync`].
    pub fn put(&self, bytes: &[u8]) -> io::Result<Digest> {
        let digest = Digest::of(bytes);
        let path = self.path(digest);
        // A power cut can leave a name with no content behind it.
        if let Ok(known) = File::open(&path)
            && known.metadata()?.len() == bytes.len() as u64
        {
            known.set_modified(SystemTime::now())?;
            return Ok(digest);
        }
        let folder = path.parent().unwrap_or(&self.folder);
        let mut draft = NamedTempFile::new_in(folder).or_else(|_| {
            private_dir(folder)?;
            NamedTempFile::new_in(folder)
        })?;
        draft.write_all(bytes)?;
        draft.persist(&path)?;
        self.unsynced.lock().push(path);
        Ok(digest)
    }

    /// Reads content back, and checks it against its hash.
    pub fn get(&self, digest: Digest) -> Result<Vec<u8>> {
        let path = self.path(digest);
        let Some(bytes) = fs::read(&path).or_trace("reading stored content") else {
            return Err(WorkspaceError::ContentGone);
        };
        if Digest::of(&bytes) != digest {
            return Err(WorkspaceError::ContentDamaged { path });
        }
        Ok(bytes)
    }

    /// Makes what was put since the last call safe from a power cut.
    pub fn sync(&self) -> io::Result<()> {
        let mut paths = self.unsynced.lock();
        if paths.len() > SYNC_EACH {
            rustix::fs::syncfs(File::open(&self.folder)?)?;
        } else {
            for path in paths.iter() {
                File::open(path)?.sync_all()?;
            }
        }
        paths.clear();
        Ok(())
    }

    /// Keeps these manifests or contents for as long as the run's snapshots are kept.
    pub fn add_refs(
        &self,
        run: &RunId,
        manifests: &[Digest],
        contents: &[Digest],
    ) -> io::Result<()> {
        let lines: String = manifests
            .iter()
            .map(|id| format!("m {id}\n"))
            .chain(contents.iter().map(|id| format!("c {id}\n")))
            .collect();
        let mut file = File::options()
            .append(true)
            .create(true)
            .open(self.refs_file(run))?;
        file.write_all(lines.as_bytes())
    }

    /// Makes `to` refer to all that `from` does.
    pub fn share(&self, from: &RunId, to: &RunId) {
        fs::copy(self.refs_file(from), self.refs_file(to)).or_trace("sharing a run's snapshots");
    }

    /// The last snapshot, whose hashes the next one reuses.
    pub fn latest(&self) -> Option<Digest> {
        let hex = fs::read_to_string(self.folder.join("latest")).ok()?;
        Digest::from_hex(&hex)
    }

    pub fn set_latest(&self, id: Digest) -> io::Result<()> {
        File::options()
            .write(true)
            .create(true)
            .truncate(false)
            .open(self.folder.join("latest"))?
            .write_all(id.to_string().as_bytes())
    }

    /// Drops a run's references, and prunes what only they kept.
    pub fn forget(&self, run: &RunId, keep: Duration) {
        if fs::remove_file(self.refs_file(run)).is_ok() {
            self.prune(keep, true);
        }
    }

    /// Prunes every workspace's store, at most once a day.
    pub fn prune_all(stores: &Path, keep: Duration) {
        let stamp = stores.join("pruned");
        if age(&stamp) <= DAY || fs::write(&stamp, "").is_err() {
            return;
        }
        for folder in children(stores).filter(|folder| folder.is_dir()) {
            Self::new(folder).prune(keep, false);
        }
    }

    /// Deletes what no run refers to. A store with no run left goes whole: at once after a run was
    /// deleted, and otherwise when it has been idle for [`GRACE`].
    fn prune(&self, keep: Duration, after_deletion: bool) {
        if self
            .check_format()
            .or_trace("opening a store to prune it")
            .is_none()
        {
            return;
        }
        let Some(refs) = self
            .unexpired_refs(keep)
            .or_trace("reading a store's references")
        else {
            return;
        };
        let has_no_runs = children(&self.refs_folder()).next().is_none();
        if has_no_runs && (after_deletion || age(&self.folder.join("latest")) > GRACE) {
            fs::remove_dir_all(&self.folder).or_trace("removing an unused store");
            return;
        }

        let mut live = refs.contents;
        for id in refs.manifests.into_iter().chain(self.latest()) {
            Manifest::mark(self, id, &mut live);
        }
        let live: HashSet<PathBuf> = live.into_iter().map(|digest| self.path(digest)).collect();
        for path in children(&self.folder.join("objects")).flat_map(|folder| children(&folder)) {
            if !live.contains(&path) && age(&path) > GRACE {
                fs::remove_file(path).or_trace("removing unused content");
            }
        }
    }

    /// Deletes the references that are older than `keep`, and reads the rest.
    fn unexpired_refs(&self, keep: Duration) -> io::Result<Refs> {
        let mut refs = Refs::default();
        for file in children(&self.refs_folder()) {
            if age(&file) > keep {
                fs::remove_file(file).or_trace("removing expired references");
                continue;
            }
            let lines = fs::read_to_string(file)?;
            for (kind, id) in lines.lines().filter_map(|line| line.split_once(' ')) {
                if kind == "m" {
                    refs.manifests.extend(Digest::from_hex(id));
                } else {
                    refs.contents.extend(Digest::from_hex(id));
                }
            }
        }
        Ok(refs)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing;

    #[test]
    fn damaged_content_is_refused() {
        let (_folder, objects) = testing::objects();
        let digest = objects.put(b"text").unwrap();
        fs::write(objects.path(digest), "next").unwrap();
        let read = objects.get(digest);
        assert!(matches!(read, Err(WorkspaceError::ContentDamaged { .. })));
    }

    #[test]
    fn content_that_a_power_cut_emptied_is_stored_again() {
        let (_folder, objects) = testing::objects();
        let digest = objects.put(b"text").unwrap();
        fs::write(objects.path(digest), "").unwrap();
        objects.put(b"text").unwrap();
        assert_eq!(objects.get(digest).unwrap(), b"text");
    }

    #[test]
    fn a_store_in_a_newer_format_is_refused() {
        let (folder, objects) = testing::objects();
        fs::write(folder.path().join("format"), "2").unwrap();
        let checked = objects.check_format();
        assert!(matches!(checked, Err(WorkspaceError::NewerStore { .. })));
    }
}
