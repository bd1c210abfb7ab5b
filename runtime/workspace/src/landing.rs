//! Writes checked work to the person's files, under a lock that holds across processes.
//!
//! A landing is noted beside the snapshots before its first file is touched. Whoever takes the lock next
//! finishes one that was cut short, or takes it back if the files are no longer those that were checked.

use crate::{Result, TreeId, Workspace, WorkspaceError, apply, revert::revert};
use serde::{Deserialize, Serialize};
use std::{
    fs::{self, File, TryLockError},
    io,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};
use troupe_core::{
    event::{Change, Digest},
    ids::{RunId, Seq},
};
use troupe_sandbox::{private_dir, repository_top};
use troupe_task::OrTrace;

const FORMAT: u32 = 1;
const BEGUN: &str = "begun";
const DONE: &str = "done";

/// The right to land in a repository, or in a folder outside any. It ends when this is dropped.
pub struct LandingLock {
    _in_home: File,
    _on_folder: File,
}

/// Changes that are to be written together.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Landing {
    /// Where the run's log tells of it.
    pub id: Seq,
    /// The person's files as they were checked. `None` if no check has seen them.
    pub checked: Option<Digest>,
    /// One for each path.
    pub files: Vec<Change>,
}

#[derive(Serialize, Deserialize)]
struct Note {
    format: u32,
    #[serde(flatten)]
    landing: Landing,
    /// The changes with which it is being taken back, so that their drafts are found after a kill.
    #[serde(default)]
    reversal: Vec<Change>,
}

impl Workspace {
    /// Takes the lock, unless someone holds it, and settles what an earlier holder left half done.
    pub fn try_lock_landings(&self, run: &RunId) -> Result<Option<LandingLock>> {
        let top = repository_top(&self.root).unwrap_or(&self.root);
        private_dir(&self.stores)?;
        let name = format!("{:.24}.lock", Digest::of(top.as_os_str().as_bytes()));
        let in_home = File::create(self.stores.join(name))?;
        match in_home.try_lock() {
            Err(TryLockError::WouldBlock) => return Ok(None),
            locked => locked.map_err(io::Error::from)?,
        }
        // This one holds against a troupe with another home too, but not every file system has it.
        let on_folder = File::open(top)?;
        match on_folder.try_lock() {
            Err(TryLockError::WouldBlock) => return Ok(None),
            locked => locked.or_trace("locking the project's folder"),
        };
        let lock = LandingLock {
            _in_home: in_home,
            _on_folder: on_folder,
        };
        self.settle_landings(&lock, run)?;
        Ok(Some(lock))
    }

    /// Writes all of a landing and says so, or none of it if the files have changed.
    pub fn land(&self, _: &LandingLock, run: &RunId, landing: &Landing) -> Result<bool> {
        if let Some(checked) = landing.checked
            && self.tree_id(checked)? != self.tree_id(self.snapshot(run)?)?
        {
            return Ok(false);
        }
        if !self.moved_since(&landing.files).is_empty() {
            return Ok(false);
        }
        self.keep_contents(run, &landing.files)?;
        let note = self.note_file(run, BEGUN);
        write_note(&note, landing, &[])?;
        let written = self.write_or_take_back(&note, landing);
        if written.is_err()
            && let Err(cause) = self.take_back(&note, landing)
        {
            let cause = Box::new(cause);
            return Err(WorkspaceError::HalfLanded { cause });
        }
        written
    }

    /// Settles a landing of format 1, which left no note, and says whether it was all written.
    pub fn settle_unnoted(&self, _: &LandingLock, files: &[Change]) -> Result<bool> {
        let is_written = |change: &Change| apply::holds(&self.root, &change.path, change.after);
        if files.iter().all(is_written) {
            return Ok(true);
        }
        self.reverse(files, &self.reversals(files)?)?;
        Ok(false)
    }

    /// Whether the landing that a killed process began was finished in the end.
    pub fn has_landed(&self, _: &LandingLock, run: &RunId, id: Seq) -> Result<bool> {
        let note = self.note_file(run, DONE);
        Ok(note.exists() && read_note(&note)?.landing.id == id)
    }

    /// Removes the note of a run's last landing, once its log has the outcome.
    pub fn forget_landing(&self, run: &RunId) {
        // Many runs have landed nothing.
        fs::remove_file(self.note_file(run, DONE)).ok();
    }

    fn note_file(&self, run: &RunId, state: &str) -> PathBuf {
        self.store_folder()
            .join("landings")
            .join(format!("{run}.{state}"))
    }

    /// Finishes or takes back each landing that was cut short.
    fn settle_landings(&self, _: &LandingLock, run: &RunId) -> Result<()> {
        let notes = fs::read_dir(self.store_folder().join("landings"));
        for entry in notes.into_iter().flatten().flatten() {
            let note = entry.path();
            if note.extension().is_none_or(|state| state != BEGUN) {
                continue;
            }
            let Note {
                landing, reversal, ..
            } = read_note(&note)?;
            apply::recover(&self.root, &landing.files)?;
            apply::recover(&self.root, &reversal)?;
            if self.can_finish(&landing, run)? {
                self.write_or_take_back(&note, &landing)?;
            } else {
                self.take_back(&note, &landing)?;
            }
        }
        Ok(())
    }

    /// Whether a landing is all written, or the files differ from the checked ones by its own changes alone.
    fn can_finish(&self, landing: &Landing, run: &RunId) -> Result<bool> {
        let is_written = |change: &Change| apply::holds(&self.root, &change.path, change.after);
        if landing.files.iter().all(is_written) {
            return Ok(true);
        }
        // Its run may have been deleted since, with all that it kept.
        if self.has_content_for(&landing.files).is_err()
            || !self.moved_since(&landing.files).is_empty()
        {
            return Ok(false);
        }
        let Some(checked) = landing.checked else {
            return Ok(true);
        };
        let mut written = landing.files.clone();
        written.retain(is_written);
        let now: TreeId = self.tree_id(self.snapshot(run)?)?;
        Ok(self
            .tree_id(checked)
            .is_ok_and(|checked| checked.with(&written) == now))
    }

    fn write_or_take_back(&self, note: &Path, landing: &Landing) -> Result<bool> {
        if !self.apply(&landing.files, &[])?.is_empty() {
            self.take_back(note, landing)?;
            return Ok(false);
        }
        fs::rename(note, note.with_extension(DONE))?;
        // It has landed now, whatever else fails.
        File::open(note.with_file_name(""))
            .and_then(|folder| folder.sync_all())
            .or_trace("syncing the note of a landing");
        Ok(true)
    }

    fn take_back(&self, note: &Path, landing: &Landing) -> Result<()> {
        let reversal = self.reversals(&landing.files)?;
        // On a full disk it is taken back all the same.
        write_note(note, landing, &reversal).or_trace("noting how a landing is taken back");
        self.reverse(&landing.files, &reversal)?;
        Ok(fs::remove_file(note)?)
    }

    fn reverse(&self, files: &[Change], reversal: &[Change]) -> Result<()> {
        self.apply(reversal, &[])?;
        Ok(apply::remove_unused_folders(&self.root, files, &[])?)
    }

    /// What takes these changes out of the files, and leaves what the person has changed since.
    fn reversals(&self, files: &[Change]) -> Result<Vec<Change>> {
        let mut reversed = Vec::new();
        for change in files {
            match self.reversal(change) {
                Ok(reversal) => reversed.extend(reversal),
                Err(WorkspaceError::ContentGone) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(reversed)
    }

    fn reversal(&self, change: &Change) -> Result<Option<Change>> {
        let Some(now) = self
            .store_version(&self.root, &change.path)
            .or_trace("reading a file that was landing")
        else {
            return Ok(None);
        };
        let outcome = revert(&self.objects, change, now)?;
        if outcome.conflict.is_some() || outcome.version == now {
            return Ok(None);
        }
        let reversal = Change {
            path: change.path.clone(),
            before: now,
            after: outcome.version,
        };
        self.has_content_for(std::slice::from_ref(&reversal))?;
        Ok(Some(reversal))
    }
}

fn write_note(file: &Path, landing: &Landing, reversal: &[Change]) -> io::Result<()> {
    private_dir(&file.with_file_name(""))?;
    let note = Note {
        format: FORMAT,
        landing: landing.clone(),
        reversal: reversal.to_vec(),
    };
    troupe_sandbox::replace_file(file, &serde_json::to_vec(&note)?)
}

fn read_note(file: &Path) -> Result<Note> {
    let unreadable = |error: io::Error| WorkspaceError::Inaccessible {
        path: file.into(),
        error: error.into(),
    };
    let json = fs::read(file).map_err(unreadable)?;
    let note: Note = serde_json::from_slice(&json).map_err(|error| unreadable(error.into()))?;
    if note.format != FORMAT {
        return Err(WorkspaceError::NewerStore {
            folder: file.into(),
            format: note.format.to_string(),
        });
    }
    Ok(note)
}
