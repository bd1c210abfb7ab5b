//! Lists many runs without opening the folder of each.
//!
//! Whoever changes a run's `meta.json` appends its id to one file. A list that is known up to some length of that file needs
//! only the runs named since, and those whose folders have come or gone. Both files may be deleted at any time.

use crate::{FORMAT, RunFolder};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use std::{
    collections::{HashMap, HashSet},
    fs::{self, File},
    io::{self, Read, Seek, SeekFrom, Write},
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
    time::UNIX_EPOCH,
};
use troupe_core::{
    ids::RunId,
    store::{RunInfo, RunStatus},
};
use troupe_task::OrTrace;

const CHANGES: &str = "run-changes";
const SAVED: &str = "run-list.json";
/// The list is saved for other processes once making it has taken this many folders.
const WORTH_SAVING: usize = 200;

#[derive(Debug)]
pub struct Catalog {
    home: PathBuf,
    known: Mutex<Option<KnownRuns>>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
struct KnownRuns {
    format: u32,
    /// What tells the file of changes from an earlier one, and how much of it has been taken in.
    changes: (u64, u64),
    /// Newest first.
    runs: Vec<RunInfo>,
}

impl Catalog {
    pub fn new(home: &Path) -> Self {
        Self {
            home: home.into(),
            known: Mutex::default(),
        }
    }

    /// Call it after the change.
    pub fn announce(&self, run: &RunId) {
        let mut options = File::options();
        let file = options.append(true).create(true).mode(0o600);
        file.open(self.home.join(CHANGES))
            .and_then(|mut file| file.write_all(format!("{run}\n").as_bytes()))
            .or_trace("announcing a change to a run");
    }

    /// Leaves nothing of a run that has been removed, not even its title.
    pub fn forget(&self, run: &RunId) {
        fs::remove_file(self.home.join(SAVED)).ok();
        self.announce(run);
    }

    /// It differs after each announcement, and when a folder has been put among the `runs` by hand.
    pub fn revision(&self, runs: &Path) -> u64 {
        let announced = fs::metadata(self.home.join(CHANGES)).map_or(0, |changes| changes.len());
        let changed = fs::metadata(runs).map_or(0, |runs| runs.mtime_nsec());
        announced ^ changed.unsigned_abs() << 32
    }

    /// The runs in these folders, newest first.
    pub fn list(
        &self,
        folders: impl Iterator<Item = RunId>,
        open: impl Fn(&RunId) -> RunFolder,
    ) -> Vec<RunInfo> {
        let mut guard = self.known.lock();
        let known = guard.get_or_insert_with(|| self.load().unwrap_or_default());
        let changed = self.take_changes(known).unwrap_or_else(|_| {
            known.runs.clear();
            HashSet::new()
        });
        let mut is_known: HashMap<RunId, bool> = folders.map(|run| (run, false)).collect();
        known.runs.retain(|run| {
            // A kill may have come between a running one's change and its announcement.
            let is_settled = run.status != RunStatus::Running && run.fault.is_none();
            let folder = is_known.get_mut(&run.id);
            let folder = folder.filter(|_| is_settled && !changed.contains(&run.id));
            folder.map(|is_known| *is_known = true).is_some()
        });
        let kept = known.runs.len();
        let unknown = is_known.iter().filter(|(_, is_known)| !**is_known);
        let unknown = unknown
            .map(|(run, _)| open(run))
            .filter(RunFolder::holds_run);
        known.runs.extend(unknown.map(|folder| folder.info()));
        known.runs.sort_by(RunInfo::newest_first);
        if known.runs.len() - kept >= WORTH_SAVING {
            self.save(known).or_trace("saving the list of runs");
        }
        known.runs.clone()
    }

    /// The runs that have changed since the list was made. It fails if that cannot be told.
    fn take_changes(&self, known: &mut KnownRuns) -> io::Result<HashSet<RunId>> {
        let mut options = File::options();
        let options = options.read(true).append(true).create(true).mode(0o600);
        let mut file = options.open(self.home.join(CHANGES))?;
        let metadata = file.metadata()?;
        // A file that was deleted may have left its inode to the next.
        let born = metadata
            .created()
            .ok()
            .and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        let identity = metadata.ino() ^ born.unwrap_or_default().as_nanos() as u64;
        let (earlier, length) = std::mem::replace(&mut known.changes, (identity, metadata.len()));
        if earlier != identity || length > metadata.len() {
            return Err(io::ErrorKind::NotFound.into());
        }
        file.seek(SeekFrom::Start(length))?;
        let mut names = String::new();
        file.read_to_string(&mut names)?;
        Ok(names.lines().map(RunId::new).collect())
    }

    fn load(&self) -> Option<KnownRuns> {
        let text = fs::read_to_string(self.home.join(SAVED)).ok()?;
        let known: KnownRuns = serde_json::from_str(&text).ok()?;
        (known.format == FORMAT).then_some(known)
    }

    fn save(&self, known: &mut KnownRuns) -> io::Result<()> {
        known.format = FORMAT;
        let mut draft = tempfile::NamedTempFile::new_in(&self.home)?;
        draft.write_all(&serde_json::to_vec(known)?)?;
        draft.persist(self.home.join(SAVED))?;
        Ok(())
    }
}
