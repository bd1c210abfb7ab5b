//! The list of runs, from a small file beside each log that can be rebuilt from it.

use crate::{FjallStore, Folder, db, head};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::{fs, io, path::PathBuf};
use troupe_core::{
    event::{Event, Outcome, Record, RunKind},
    ids::RunId,
    named_enum,
    ports::StoreError,
    session::Delivery,
};

pub const META: &str = "meta.json";

named_enum! {
    pub enum RunStatus { Running = "running", Done = "done", Failed = "failed", Stopped = "stopped", Interrupted = "interrupted" }
}

impl From<Outcome> for RunStatus {
    fn from(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Done => Self::Done,
            Outcome::Failed => Self::Failed,
            Outcome::Stopped => Self::Stopped,
            Outcome::Interrupted => Self::Interrupted,
        }
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct RunInfo {
    pub id: RunId,
    pub kind: RunKind,
    pub title: String,
    pub cwd: PathBuf,
    pub status: RunStatus,
    pub created: Timestamp,
    /// Why its log cannot be read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fault: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Meta {
    format: u32,
    kind: RunKind,
    title: String,
    cwd: PathBuf,
    created: Timestamp,
    status: RunStatus,
    /// The size of the search text when the run was last closed in good order.
    pub indexed: Option<u64>,
}

impl Default for Meta {
    fn default() -> Self {
        let (title, cwd, created) = (String::new(), PathBuf::new(), Timestamp::UNIX_EPOCH);
        Self {
            format: crate::FORMAT,
            kind: RunKind::Session,
            title,
            cwd,
            created,
            status: RunStatus::Done,
            indexed: None,
        }
    }
}

impl Meta {
    pub fn of(records: &[Record]) -> Self {
        let mut meta = Self::default();
        records.iter().for_each(|record| meta.apply(record));
        meta
    }

    pub fn apply(&mut self, record: &Record) {
        match &record.event {
            _ if !record.session.is_root() => {}
            Event::SessionStart(start) => {
                (self.kind, self.title, self.cwd, self.created) = (
                    start.kind,
                    start.title.clone(),
                    start.cwd.clone(),
                    record.time,
                );
            }
            Event::Queued(message) if message.delivery != Delivery::Note => {
                self.status = RunStatus::Running
            }
            Event::TurnStart(_) | Event::TurnResume(_) => self.status = RunStatus::Running,
            Event::TurnEnd(end) => self.status = end.outcome.into(),
            _ => {}
        }
    }

    pub fn is_running(&self) -> bool {
        self.status == RunStatus::Running
    }

    pub fn read(folder: &Folder) -> Option<Self> {
        serde_json::from_slice(&fs::read(folder.file(META)).ok()?).ok()
    }

    pub fn write(&self, folder: &Folder) -> io::Result<()> {
        let draft = folder.file("meta.new");
        fs::write(&draft, serde_json::to_vec(self)?)?;
        fs::rename(draft, folder.file(META))
    }
}

impl Folder {
    fn info(&self) -> RunInfo {
        let rebuilt = || {
            db::read_copy(self, |db| db.read(&self.run.root(), 0))?
                .whole()
                .map(|records| Meta::of(&records))
        };
        let (meta, fault) = match Meta::read(self).map_or_else(rebuilt, Ok) {
            Ok(meta) => (meta, None),
            Err(error) => {
                let created = fs::metadata(&self.path)
                    .and_then(|metadata| metadata.created())
                    .ok();
                let created = created
                    .and_then(|time| Timestamp::try_from(time).ok())
                    .unwrap_or_default();
                (
                    Meta {
                        title: "(cannot be read)".into(),
                        status: RunStatus::Failed,
                        created,
                        ..Meta::default()
                    },
                    Some(error.to_string()),
                )
            }
        };
        let status = match meta.status {
            // It may have ended since the file was read.
            RunStatus::Running if !head::is_held(self) => Meta::read(self)
                .filter(|meta| !meta.is_running())
                .map_or(RunStatus::Interrupted, |meta| meta.status),
            status => status,
        };
        RunInfo {
            id: self.run.clone(),
            kind: meta.kind,
            title: meta.title,
            cwd: meta.cwd,
            status,
            created: meta.created,
            fault,
        }
    }
}

impl FjallStore {
    /// Root runs, newest first.
    pub fn list(&self) -> Result<Vec<RunInfo>, StoreError> {
        let mut runs: Vec<RunInfo> = self
            .folders()?
            .iter()
            .filter(|folder| folder.is_born())
            .map(Folder::info)
            .collect();
        runs.sort_by(|a, b| (b.created, &b.id).cmp(&(a.created, &a.id)));
        Ok(runs)
    }

    pub fn info(&self, run: &RunId) -> Option<RunInfo> {
        Some(self.folder(run))
            .filter(Folder::is_born)
            .map(|folder| folder.info())
    }
}
