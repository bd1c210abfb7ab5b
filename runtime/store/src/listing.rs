//! The list of runs, from a small file beside each log that can be rebuilt from it.

use crate::{RunFolder, db, head, journal};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::{fs, io, path::PathBuf};
use troupe_core::{
    event::{Event, Record, RunKind},
    ids::SessionId,
    store::{RunInfo, RunStatus, StatusTracker, StoreError},
};

pub const META: &str = "meta.json";

/// What the list shows of a run, as `meta.json` holds it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Meta {
    format: u32,
    kind: RunKind,
    title: String,
    cwd: PathBuf,
    created: Timestamp,
    #[serde(flatten)]
    tracker: StatusTracker,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    used: Option<Timestamp>,
    #[serde(
        default,
        rename = "forkedFrom",
        skip_serializing_if = "Option::is_none"
    )]
    forked_from: Option<SessionId>,
    /// The size of the search text when the run was last closed in good order.
    pub indexed: Option<u64>,
    /// The hash of its journals then, which shows damage without opening them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub checksum: Option<String>,
}

impl Default for Meta {
    fn default() -> Self {
        Self {
            format: crate::FORMAT,
            kind: RunKind::Session,
            title: String::new(),
            cwd: PathBuf::new(),
            created: Timestamp::UNIX_EPOCH,
            tracker: RunStatus::Done.into(),
            used: None,
            forked_from: None,
            indexed: None,
            checksum: None,
        }
    }
}

impl Meta {
    pub fn of(records: &[Record]) -> Self {
        let mut meta = Self::default();
        for record in records {
            meta.apply(record);
        }
        meta
    }

    /// Takes in one more event. Only those of the root session count.
    pub fn apply(&mut self, record: &Record) {
        if !record.session.is_root() {
            return;
        }
        if let Event::SessionStart(start) = &record.event {
            self.kind = start.kind;
            self.title = start.title.clone();
            self.cwd = start.cwd.clone();
            self.created = record.time;
            self.forked_from = start.forked_from.clone();
        }
        if self.tracker.apply(&record.event) {
            self.used = Some(record.time);
        }
    }

    pub fn is_running(&self) -> bool {
        self.tracker.status == RunStatus::Running
    }

    pub fn read(folder: &RunFolder) -> Option<Self> {
        serde_json::from_slice(&fs::read(folder.file(META)).ok()?).ok()
    }

    pub fn write(&self, folder: &RunFolder) -> io::Result<()> {
        let draft = folder.file("meta.new");
        fs::write(&draft, serde_json::to_vec(self)?)?;
        fs::rename(draft, folder.file(META))?;
        folder.catalog.changes.announce(&folder.run);
        Ok(())
    }
}

impl RunFolder {
    /// The run's entry in the list. One that cannot be read is listed too, with its fault.
    pub(crate) fn info(&self) -> RunInfo {
        let (meta, fault) = match self.meta() {
            Ok(meta) => (meta, None),
            Err(error) => (self.unreadable_meta(), Some(error.to_string())),
        };
        RunInfo {
            id: self.run.clone(),
            kind: meta.kind,
            title: meta.title,
            cwd: meta.cwd,
            status: meta.tracker.status,
            created: meta.created,
            used: meta.created.max(meta.used.unwrap_or(meta.created)),
            forked_from: meta.forked_from,
            fault,
        }
    }

    /// The damage that the log has taken since it was closed. The journals are read if they have been written to
    /// since, or if they fit in `allowance`, which is reduced by their size.
    pub(crate) fn damage(&self, allowance: &mut u64) -> Option<StoreError> {
        let database = self.file("db");
        let closed = self.file(META).metadata().ok()?.modified().ok()?;
        let mut bytes = 0;
        let mut is_newer = false;
        for path in journal::journals(&database).unwrap_or_default() {
            let metadata = path.metadata().ok()?;
            bytes += metadata.len();
            is_newer |= metadata.modified().ok()? > closed;
        }
        if bytes > *allowance && !is_newer {
            return None;
        }
        *allowance = allowance.saturating_sub(bytes);
        let expected = Meta::read(self)?.checksum?;
        if journal::checksum(&database).is_ok_and(|found| found == expected) || head::is_held(self)
        {
            return None;
        }
        let fault = db::check(self).err()?;
        matches!(fault, StoreError::Damaged { .. }).then_some(fault)
    }

    /// What `meta.json` says, or else what the log does.
    fn meta(&self) -> Result<Meta, StoreError> {
        if let Some(meta) = Meta::read(self) {
            return Ok(meta);
        }
        let reading = db::read_copy(self, |db| db.read(&self.run.root(), 0))?;
        Ok(Meta::of(&reading.whole()?))
    }

    fn unreadable_meta(&self) -> Meta {
        let created = fs::metadata(&self.path)
            .and_then(|metadata| metadata.created())
            .ok()
            .and_then(|time| Timestamp::try_from(time).ok())
            .unwrap_or_default();
        Meta {
            title: "(cannot be read)".into(),
            tracker: RunStatus::Failed.into(),
            created,
            ..Meta::default()
        }
    }
}
