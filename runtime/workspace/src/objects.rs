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
use troupe_core::{event::Digest, ids::RunId};
use troupe_sandbox::private_dir;

const FORMAT: &str = "1";
const DAY: Duration = Duration::from_secs(24 * 3600);
/// Pruning takes no lock, so it spares whatever another process may be about to refer to.
const GRACE: Duration = Duration::from_secs(3600);
/// Above this many new files, one sync of the file system is quicker than one for each.
const SYNC_EACH: usize = 64;

pub struct Objects {
    folder: PathBuf,
    unsynced: Mutex<Vec<PathBuf>>,
}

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

    pub fn check_format(&self) -> Result<()> {
        match fs::read_to_string(self.folder.join("format"))
            .ok()
            .filter(|format| !format.is_empty())
        {
            Some(format) if format == FORMAT => Ok(()),
            Some(format) => Err(WorkspaceError(format!(
                "{} is in format {format}, from a newer troupe; upgrade to use it",
                self.folder.display()
            ))),
            None => Ok(private_dir(&self.folder.join("refs"))
                .and_then(|()| fs::write(self.folder.join("format"), FORMAT))?),
        }
    }

    pub fn put(&self, bytes: &[u8]) -> io::Result<Digest> {
        let digest = Digest::of(bytes);
        let path = self.path(digest);
        match File::open(&path) {
            // A power cut can leave a name with no content behind it.
            Ok(known) if known.metadata()?.len() == bytes.len() as u64 => {
                return known.set_modified(SystemTime::now()).map(|()| digest);
            }
            _ => {}
        }
        let folder = path.parent().unwrap_or(&self.folder);
        let mut draft = tempfile::NamedTempFile::new_in(folder).or_else(|_| {
            private_dir(folder).and_then(|()| tempfile::NamedTempFile::new_in(folder))
        })?;
        draft.write_all(bytes)?;
        draft.persist(&path)?;
        self.unsynced.lock().push(path);
        Ok(digest)
    }

    pub fn get(&self, digest: Digest) -> Result<Vec<u8>> {
        match fs::read(self.path(digest)) {
            Ok(bytes) if Digest::of(&bytes) == digest => Ok(bytes),
            Ok(_) => Err(WorkspaceError(format!(
                "the stored copy {} is damaged",
                self.path(digest).display()
            ))),
            Err(_) => Err(WorkspaceError(
                "the stored copy is gone: snapshots are kept for `snapshots.keep_days`".into(),
            )),
        }
    }

    /// Makes what was put since the last call safe from a power cut.
    pub fn sync(&self) -> io::Result<()> {
        let mut paths = self.unsynced.lock();
        if paths.len() > SYNC_EACH {
            rustix::fs::syncfs(File::open(&self.folder)?)?;
        } else {
            paths
                .iter()
                .try_for_each(|path| File::open(path)?.sync_all())?;
        }
        paths.clear();
        Ok(())
    }

    /// Keeps these manifests or contents for as long as the run's snapshots are kept.
    pub fn refer(&self, run: &RunId, manifests: &[Digest], contents: &[Digest]) -> io::Result<()> {
        let lines = manifests
            .iter()
            .map(|id| format!("m {id}\n"))
            .chain(contents.iter().map(|id| format!("c {id}\n")));
        let mut file = File::options()
            .append(true)
            .create(true)
            .open(self.folder.join("refs").join(run.as_str()))?;
        file.write_all(lines.collect::<String>().as_bytes())
    }

    pub fn share(&self, from: &RunId, to: &RunId) {
        let refs = self.folder.join("refs");
        fs::copy(refs.join(from.as_str()), refs.join(to.as_str())).ok();
    }

    /// The last snapshot, whose hashes the next one reuses.
    pub fn latest(&self) -> Option<Digest> {
        Digest::from_hex(&fs::read_to_string(self.folder.join("latest")).ok()?)
    }

    pub fn set_latest(&self, id: Digest) -> io::Result<()> {
        File::options()
            .write(true)
            .create(true)
            .truncate(false)
            .open(self.folder.join("latest"))?
            .write_all(id.to_string().as_bytes())
    }

    pub fn forget(&self, run: &RunId, keep: Duration) {
        if fs::remove_file(self.folder.join("refs").join(run.as_str())).is_ok() {
            self.prune(keep, true);
        }
    }

    /// Prunes every workspace's store, at most once a day.
    pub fn prune_all(stores: &Path, keep: Duration) {
        let stamp = stores.join("pruned");
        if age(&stamp) > DAY && fs::write(&stamp, "").is_ok() {
            children(stores)
                .filter(|folder| folder.is_dir())
                .for_each(|folder| Self::new(folder).prune(keep, false));
        }
    }

    fn prune(&self, keep: Duration, deleting: bool) {
        if self.check_format().is_err() {
            return;
        }
        let (mut live, mut manifests) = (HashSet::new(), HashSet::new());
        for refs in children(&self.folder.join("refs")) {
            if age(&refs) > keep {
                fs::remove_file(refs).ok();
                continue;
            }
            let Ok(lines) = fs::read_to_string(refs) else {
                return;
            };
            for (kind, id) in lines.lines().filter_map(|line| line.split_once(' ')) {
                if kind == "m" {
                    &mut manifests
                } else {
                    &mut live
                }
                .extend(Digest::from_hex(id));
            }
        }
        if children(&self.folder.join("refs")).next().is_none()
            && (deleting || age(&self.folder.join("latest")) > GRACE)
        {
            fs::remove_dir_all(&self.folder).ok();
            return;
        }
        manifests
            .into_iter()
            .chain(self.latest())
            .for_each(|id| Manifest::mark(self, id, &mut live));
        let live: HashSet<PathBuf> = live.into_iter().map(|digest| self.path(digest)).collect();
        let all = children(&self.folder.join("objects")).flat_map(|folder| children(&folder));
        all.filter(|path| !live.contains(path) && age(path) > GRACE)
            .for_each(|path| _ = fs::remove_file(path));
    }
}
