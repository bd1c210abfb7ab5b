//! The event log: one fjall database for each run, and what is derived from it.
//!
//! A run's folder holds `db/` (the only truth), `head` (how many events were synced), `meta.json` and
//! `text` (derived, for listing and search) and, while a process drives it, the socket `live`.

mod db;
mod head;
mod listing;
mod search;
mod socket;
mod writer;

pub use listing::{RunInfo, RunStatus};

use async_trait::async_trait;
use std::{
    fs, io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};
use troupe_core::{
    event::Record,
    ids::{RunId, Seq, SessionId},
    ports::{Command, Found, Response, RunLog, Store, StoreError},
};

/// The version of the layout, the keys and the events. `tests/fixtures` holds a run of each.
pub const FORMAT: u32 = 1;
/// Present until a run's first events are stored, so that a kill during creation leaves nothing to report.
const UNBORN: &str = "unborn";

#[derive(Clone, Debug)]
pub struct FjallStore {
    runs: PathBuf,
    scratch: PathBuf,
}

/// What could be read, and what stopped the reading short.
#[derive(Debug, Default)]
pub struct Reading {
    pub records: Vec<Record>,
    pub fault: Option<StoreError>,
}

impl Reading {
    pub fn whole(self) -> Result<Vec<Record>, StoreError> {
        self.fault.map_or(Ok(self.records), Err)
    }
}

/// One run's folder.
#[derive(Clone, Debug)]
struct Folder {
    run: RunId,
    path: PathBuf,
    scratch: PathBuf,
}

impl Folder {
    fn file(&self, name: &str) -> PathBuf {
        self.path.join(name)
    }

    fn is_born(&self) -> bool {
        !self.file(UNBORN).exists()
            && (self.file("db").exists() || self.file(listing::META).exists())
    }

    fn damaged(&self, detail: impl ToString) -> StoreError {
        StoreError::Damaged {
            run: self.run.clone(),
            detail: detail.to_string(),
        }
    }

    fn write_error(&self, detail: impl ToString) -> StoreError {
        StoreError::Write {
            path: self.path.clone(),
            detail: detail.to_string(),
        }
    }

    fn read_error(&self, detail: impl ToString) -> StoreError {
        StoreError::Read {
            path: self.path.clone(),
            detail: detail.to_string(),
        }
    }
}

fn private_dir(path: &Path) -> io::Result<()> {
    fs::DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(path)
}

async fn blocking<T: Send + 'static>(
    path: &Path,
    work: impl FnOnce() -> Result<T, StoreError> + Send + 'static,
) -> Result<T, StoreError> {
    let failed = |error: tokio::task::JoinError| StoreError::Read {
        path: path.to_owned(),
        detail: error.to_string(),
    };
    tokio::task::spawn_blocking(work).await.map_err(failed)?
}

impl FjallStore {
    pub fn new(home: &Path) -> Self {
        Self {
            runs: home.join("runs"),
            scratch: home.join("scratch"),
        }
    }

    fn folder(&self, run: &RunId) -> Folder {
        Folder {
            run: run.clone(),
            path: self.runs.join(run.as_str()),
            scratch: self.scratch.clone(),
        }
    }

    /// Every folder that is named as a run, born or not.
    fn folders(&self) -> Result<Vec<Folder>, StoreError> {
        let entries = match fs::read_dir(&self.runs) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            other => other.map_err(|error| StoreError::Read {
                path: self.runs.clone(),
                detail: error.to_string(),
            })?,
        };
        let names = entries
            .flatten()
            .filter_map(|entry| entry.file_name().into_string().ok());
        Ok(names
            .filter(|name| name.bytes().all(|b| b.is_ascii_alphanumeric()))
            .map(|name| self.folder(&RunId::new(name)))
            .collect())
    }

    /// A session from `last`, an id or a unique start of one.
    pub fn resolve(&self, typed: &str) -> Result<SessionId, StoreError> {
        let typed = typed.trim();
        let (run, child) = typed
            .split_once('-')
            .map_or((typed, None), |(run, child)| (run, Some(child)));
        let run = run.to_lowercase();
        let mut found: Vec<RunId> = match run.as_str() {
            "" => Vec::new(),
            "last" => self
                .list()?
                .into_iter()
                .take(1)
                .map(|info| info.id)
                .collect(),
            _ => self
                .folders()?
                .into_iter()
                .filter(|f| f.run.as_str().starts_with(&run) && f.is_born())
                .map(|f| f.run)
                .collect(),
        };
        match (found.pop(), found.is_empty()) {
            (None, _) => Err(StoreError::NotFound(typed.into())),
            (Some(run), true) => {
                Ok(child.map_or_else(|| run.root(), |child| run.root().child(child)))
            }
            (Some(_), false) => Err(StoreError::Ambiguous(typed.into())),
        }
    }

    /// Whether a process drives the run. Asking takes no lock.
    pub fn is_live(&self, run: &RunId) -> bool {
        head::is_held(&self.folder(run))
    }

    /// Changes whenever a process that drove the run has stored something, which is cheaper to ask than to read.
    pub fn revision(&self, run: &RunId) -> u64 {
        head::synced(&self.folder(run)).unwrap_or(0)
    }

    /// A session's events from `from` on: from the run's driver, or else from a copy, so that nothing is repaired.
    pub async fn read(&self, session: &SessionId, from: Seq) -> Result<Reading, StoreError> {
        self.follow(session, from, Duration::ZERO).await
    }

    /// As [`Self::read`], but a driver that has no such events yet waits up to `patience` for some.
    pub async fn follow(
        &self,
        session: &SessionId,
        from: Seq,
        patience: Duration,
    ) -> Result<Reading, StoreError> {
        let folder = self.folder(&session.run());
        if let Some(reading) = socket::read(&folder, session, from, patience).await {
            return Ok(reading);
        }
        let session = session.clone();
        blocking(&self.runs, move || {
            db::read_copy(&folder, |db| db.read(&session, from))
        })
        .await
    }

    /// The events of every session in a run, a session at a time.
    pub async fn read_all(&self, run: &RunId) -> Result<Reading, StoreError> {
        let folder = self.folder(run);
        blocking(&self.runs, move || db::read_copy(&folder, db::Db::read_all)).await
    }

    /// Asks the process that drives a run. `None` when none answers.
    pub async fn command(&self, run: &RunId, command: Command) -> Option<Response> {
        socket::command(&self.folder(run), command).await
    }

    /// Removes a run that nobody drives, damaged or not.
    pub fn delete(&self, run: &RunId) -> Result<(), StoreError> {
        let folder = self.folder(run);
        let _lease = head::Head::acquire(&folder)?;
        // Marked first, so that a kill half way leaves no damaged run in the list.
        fs::File::create(folder.file(UNBORN))
            .map(drop)
            .or_else(|_| fs::remove_dir_all(folder.file("db")))
            .ok();
        let mut entries: Vec<PathBuf> = fs::read_dir(&folder.path)
            .into_iter()
            .flatten()
            .flatten()
            .map(|e| e.path())
            .collect();
        entries.sort_by_key(|path| path.ends_with(UNBORN));
        entries
            .iter()
            .try_for_each(|path| remove(path))
            .and_then(|()| fs::remove_dir(&folder.path))
            .map_err(|e| folder.read_error(e))
    }
}

/// Also removes what a command or an overlay left without permissions.
fn remove(path: &Path) -> io::Result<()> {
    use std::os::unix::fs::PermissionsExt;
    if !fs::symlink_metadata(path)?.is_dir() {
        return fs::remove_file(path);
    }
    fs::remove_dir_all(path).or_else(|_| {
        fs::set_permissions(path, fs::Permissions::from_mode(0o700))?;
        fs::read_dir(path)?.try_for_each(|entry| remove(&entry?.path()))?;
        fs::remove_dir(path)
    })
}

#[async_trait]
impl Store for FjallStore {
    async fn create(&self, run: &RunId) -> Result<Arc<dyn RunLog>, StoreError> {
        let folder = self.folder(run);
        Ok(Arc::new(
            blocking(&self.runs, move || writer::Writer::create(folder)).await?,
        ))
    }

    async fn open(&self, run: &RunId) -> Result<Arc<dyn RunLog>, StoreError> {
        let folder = self.folder(run);
        Ok(Arc::new(
            blocking(&self.runs, move || writer::Writer::open(folder)).await?,
        ))
    }

    async fn search(&self, query: &str, limit: usize) -> Result<Vec<Found>, StoreError> {
        let (store, query) = (self.clone(), query.to_owned());
        blocking(&self.runs, move || store.find(&query, limit)).await
    }
}
