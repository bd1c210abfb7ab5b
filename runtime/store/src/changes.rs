//! Tells which runs have changed, so that what is derived from all of them can be kept.
//!
//! Whoever changes a run appends its id to one file. What is known up to some length of that file is still true of every
//! run that is not named since. The file may be deleted at any time, and then nothing is known.

use serde::{Deserialize, Serialize};
use std::{
    collections::HashSet,
    fs::{self, File},
    io::{self, Read, Seek, SeekFrom, Write},
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
    time::UNIX_EPOCH,
};
use troupe_core::ids::RunId;
use troupe_task::OrTrace;

/// The ids of the runs that changed, in order.
#[derive(Debug)]
pub struct Changes(PathBuf);

/// How much of the changes has been taken in.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Position {
    /// What tells the file from an earlier one.
    identity: u64,
    length: u64,
}

impl Changes {
    pub fn new(home: &Path) -> Self {
        Self(home.join("run-changes"))
    }

    fn open(&self) -> io::Result<File> {
        let mut options = File::options();
        options.read(true).append(true).create(true).mode(0o600);
        options.open(&self.0)
    }

    /// Call it after the change.
    pub fn announce(&self, run: &RunId) {
        self.open()
            .and_then(|mut file| file.write_all(format!("{run}\n").as_bytes()))
            .or_trace("announcing a change to a run");
    }

    pub fn length(&self) -> u64 {
        fs::metadata(&self.0).map_or(0, |changes| changes.len())
    }

    pub fn clear(&self) {
        fs::remove_file(&self.0).ok();
    }

    /// The runs that have changed since `position`, which moves to the end. `None` if that cannot be told.
    pub fn take(&self, position: &mut Position) -> Option<HashSet<RunId>> {
        let mut file = self.open().ok()?;
        let metadata = file.metadata().ok()?;
        // A file that was deleted may have left its inode to the next.
        let born = metadata.created().ok();
        let born = born.and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        let end = Position {
            identity: metadata.ino() ^ born.unwrap_or_default().as_nanos() as u64,
            length: metadata.len(),
        };
        let earlier = std::mem::replace(position, end);
        if earlier.identity != end.identity || earlier.length > end.length {
            return None;
        }
        file.seek(SeekFrom::Start(earlier.length)).ok()?;
        let mut names = String::new();
        file.read_to_string(&mut names).ok()?;
        Some(names.lines().map(RunId::new).collect())
    }
}
