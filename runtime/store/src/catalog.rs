//! Lists many runs without opening the folder of each.
//!
//! A saved list needs only the runs that have changed since, and those whose folders have come or gone. It may be deleted
//! at any time.

use crate::{
    FORMAT, RunFolder,
    changes::{Changes, Position},
};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use std::{
    collections::{HashMap, HashSet},
    fs,
    io::{self, Write},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};
use troupe_core::{
    ids::RunId,
    store::{RunInfo, RunStatus},
};
use troupe_task::OrTrace;

const LIST: &str = "run-list";
pub const FILTERS: &str = "run-filters";
/// What is derived from runs is saved for other processes once making it has taken this many folders.
pub const WORTH_SAVING: usize = 200;

#[derive(Debug)]
pub struct Catalog {
    home: PathBuf,
    pub changes: Changes,
    known: Mutex<Option<KnownRuns>>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
struct KnownRuns {
    format: u32,
    position: Position,
    /// Newest first.
    runs: Vec<RunInfo>,
}

impl Catalog {
    pub fn new(home: &Path) -> Self {
        Self {
            home: home.into(),
            changes: Changes::new(home),
            known: Mutex::default(),
        }
    }

    /// Leaves nothing of a run that has been removed, not even its title.
    pub fn forget(&self, run: &RunId) {
        for name in [LIST, FILTERS] {
            fs::remove_file(self.home.join(name)).ok();
        }
        self.changes.announce(run);
    }

    /// It differs after each announcement, and when a folder has been put among the `runs` by hand.
    pub fn revision(&self, runs: &Path) -> u64 {
        let changed = fs::metadata(runs).map_or(0, |runs| runs.mtime_nsec());
        self.changes.length() ^ changed.unsigned_abs() << 32
    }

    /// The runs in these folders, newest first.
    pub fn list(
        &self,
        folders: impl Iterator<Item = RunId>,
        open: impl Fn(&RunId) -> RunFolder,
    ) -> Vec<RunInfo> {
        let mut guard = self.known.lock();
        let known = guard.get_or_insert_with(|| self.load().unwrap_or_default());
        let changed = self.changes.take(&mut known.position).unwrap_or_else(|| {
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
            known.format = FORMAT;
            if let Some(bytes) = serde_json::to_vec(known).or_trace("encoding the list of runs") {
                self.save(LIST, &bytes);
            }
        }
        known.runs.clone()
    }

    fn load(&self) -> Option<KnownRuns> {
        let text = String::from_utf8(self.read_saved(LIST)?).ok()?;
        let known: KnownRuns = serde_json::from_str(&text).ok()?;
        (known.format == FORMAT).then_some(known)
    }

    /// What [`Self::save`] was given, unless the file has been damaged since.
    pub fn read_saved(&self, name: &str) -> Option<Vec<u8>> {
        let mut bytes = fs::read(self.home.join(name)).ok()?;
        let hash = bytes.split_off(bytes.len().checked_sub(blake3::OUT_LEN)?);
        (blake3::hash(&bytes) == *hash).then_some(bytes)
    }

    /// Nothing is synced, so the bytes are followed by their hash.
    pub fn save(&self, name: &str, bytes: &[u8]) {
        let write = || -> io::Result<()> {
            let mut draft = tempfile::NamedTempFile::new_in(&self.home)?;
            draft.write_all(bytes)?;
            draft.write_all(blake3::hash(bytes).as_bytes())?;
            draft.persist(self.home.join(name))?;
            Ok(())
        };
        write().or_trace("saving what is known of the runs");
    }
}
