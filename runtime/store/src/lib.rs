//! The event log: one fjall database for each run, and what is derived from it.
//!
//! A run's folder holds `db/` (the only truth), `head` (how many events were synced), `meta.json` and
//! `text` (derived, for listing and search) and, while a process drives it, the socket `live`.

mod catalog;
mod changes;
mod db;
mod filters;
mod head;
mod journal;
mod listing;
mod search;
mod socket;
mod writer;

use async_trait::async_trait;
use catalog::Catalog;
use std::{
    fs, io,
    os::unix::fs::{DirBuilderExt, PermissionsExt},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};
use troupe_core::{
    control::{Command, Response},
    ids::{RunId, Seq, SessionId},
    store::{Reading, RunInfo, RunLog, SearchHit, Store, StoreError},
};
use troupe_task::{OrTrace, blocking};

/// The version of the layout, the keys and the events. `tests/fixtures` holds a run of each.
pub const FORMAT: u32 = 1;
/// A file that is present until a run's first events are stored, so that a kill during creation leaves nothing to report.
const PENDING_MARKER: &str = "unborn";

/// How much of the newest runs' logs is read to find damage that has changed no file's time.
const VERIFIED_BYTES: u64 = 8_000_000;
/// What a kill left of a run's creation or removal is cleared away after this long.
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);

/// The runs that are kept in troupe's home.
#[derive(Clone, Debug)]
pub struct FjallStore {
    runs: PathBuf,
    /// Where a database is copied to be read.
    scratch: PathBuf,
    catalog: Arc<Catalog>,
}

/// One run's folder.
#[derive(Clone, Debug)]
struct RunFolder {
    run: RunId,
    path: PathBuf,
    scratch: PathBuf,
    catalog: Arc<Catalog>,
}

impl RunFolder {
    fn file(&self, name: &str) -> PathBuf {
        self.path.join(name)
    }

    /// Whether a run's first events were stored here, and its removal has not begun.
    fn holds_run(&self) -> bool {
        !self.file(PENDING_MARKER).exists()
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

impl FjallStore {
    pub fn new(home: &Path) -> Self {
        Self {
            runs: home.join("runs"),
            scratch: home.join("scratch"),
            catalog: Arc::new(Catalog::new(home)),
        }
    }

    fn folder(&self, run: &RunId) -> RunFolder {
        RunFolder {
            run: run.clone(),
            path: self.runs.join(run.as_str()),
            scratch: self.scratch.clone(),
            catalog: self.catalog.clone(),
        }
    }

    /// The name of every folder that is named as a run, whether or not it holds one.
    fn folder_names(&self) -> Result<Vec<RunId>, StoreError> {
        let entries = match fs::read_dir(&self.runs) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            Err(error) => {
                return Err(StoreError::Read {
                    path: self.runs.clone(),
                    detail: error.to_string(),
                });
            }
            Ok(entries) => entries,
        };
        let names = entries
            .flatten()
            .filter_map(|entry| entry.file_name().into_string().ok());
        Ok(names
            .filter(|name| name.bytes().all(|b| b.is_ascii_alphanumeric()))
            .map(RunId::new)
            .collect())
    }

    /// Every run, newest first.
    fn runs(&self) -> Result<Vec<RunInfo>, StoreError> {
        let names = self.folder_names()?.into_iter();
        Ok(self.catalog.list(names, |run| self.folder(run)))
    }

    /// Trims the logs that were not closed in good order, and removes folders that never became a run.
    fn tidy_folders(&self) -> Result<(), StoreError> {
        self.catalog.changes.clear();
        for run in self.folder_names()? {
            let folder = self.folder(&run);
            let changed = folder.path.metadata().and_then(|folder| folder.modified());
            let age = changed.ok().and_then(|time| time.elapsed().ok());
            if folder.file(PENDING_MARKER).exists() && age > Some(ABANDONED_AFTER) {
                self.remove(&folder.run)
                    .or_trace("removing what a kill left");
            } else if folder.holds_run()
                && head::synced(&folder).is_ok()
                && let Ok(_lease) = head::Head::acquire(&folder)
            {
                journal::trim(&folder.file("db")).or_trace("trimming a journal");
            }
        }
        Ok(())
    }

    /// Removes a run that nobody drives, damaged or not.
    fn remove(&self, run: &RunId) -> Result<(), StoreError> {
        let folder = self.folder(run);
        let _lease = head::Head::acquire(&folder)?;
        // Marked first, so that a kill half way leaves no damaged run in the list.
        let marked = fs::File::create(folder.file(PENDING_MARKER)).map(drop);
        if marked.or_trace("marking a run for removal").is_none() {
            fs::remove_dir_all(folder.file("db")).or_trace("removing a run's database");
        }
        self.catalog.forget(run);
        let mut entries: Vec<PathBuf> = fs::read_dir(&folder.path)
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path())
            .collect();
        entries.sort_by_key(|path| path.ends_with(PENDING_MARKER));
        for path in &entries {
            remove_tree(path).map_err(|error| folder.read_error(error))?;
        }
        fs::remove_dir(&folder.path).map_err(|error| folder.read_error(error))
    }
}

/// Removes a file or a folder, also where a command or an overlay left one without permissions.
fn remove_tree(path: &Path) -> io::Result<()> {
    if !fs::symlink_metadata(path)?.is_dir() {
        return fs::remove_file(path);
    }
    if fs::remove_dir_all(path).is_ok() {
        return Ok(());
    }
    fs::set_permissions(path, fs::Permissions::from_mode(0o700))?;
    for entry in fs::read_dir(path)? {
        remove_tree(&entry?.path())?;
    }
    fs::remove_dir(path)
}

#[async_trait]
impl Store for FjallStore {
    async fn create(&self, run: &RunId) -> Result<Arc<dyn RunLog>, StoreError> {
        let folder = self.folder(run);
        let writer = blocking(move || writer::Writer::create(folder)).await??;
        Ok(Arc::new(writer))
    }

    async fn open(&self, run: &RunId) -> Result<Arc<dyn RunLog>, StoreError> {
        let folder = self.folder(run);
        let writer = blocking(move || writer::Writer::open(folder)).await??;
        Ok(Arc::new(writer))
    }

    async fn ids(&self, prefix: &str) -> Result<Vec<RunId>, StoreError> {
        let store = self.clone();
        let prefix = prefix.to_owned();
        blocking(move || {
            let mut runs = store.folder_names()?;
            runs.retain(|run| run.as_str().starts_with(&prefix) && store.folder(run).holds_run());
            Ok(runs)
        })
        .await?
    }

    async fn read_run(&self, run: &RunId) -> Result<Reading, StoreError> {
        let folder = self.folder(run);
        blocking(move || db::read_copy(&folder, db::Db::read_all)).await?
    }

    async fn search(
        &self,
        query: &str,
        limit: usize,
        runs: &[RunId],
    ) -> Result<Vec<SearchHit>, StoreError> {
        let store = self.clone();
        let runs = runs.to_vec();
        let query = query.to_owned();
        Ok(blocking(move || search::find(&store, &runs, &query, limit)).await?)
    }

    async fn find_damage(&self, runs: &[RunId]) -> Result<Vec<Option<StoreError>>, StoreError> {
        let folders: Vec<RunFolder> = runs.iter().map(|run| self.folder(run)).collect();
        let mut allowance = VERIFIED_BYTES;
        let look = move || {
            folders
                .iter()
                .map(|folder| folder.damage(&mut allowance))
                .collect()
        };
        Ok(blocking(look).await?)
    }

    async fn tidy(&self) -> Result<(), StoreError> {
        let store = self.clone();
        blocking(move || store.tidy_folders()).await?
    }

    async fn delete(&self, run: &RunId) -> Result<(), StoreError> {
        let store = self.clone();
        let run = run.clone();
        blocking(move || store.remove(&run)).await?
    }

    /// Reads from the run's driver, or else from a copy, so that nothing is repaired.
    async fn read(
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
        blocking(move || db::read_copy(&folder, |db| db.read(&session, from))).await?
    }

    async fn info(&self, run: &RunId) -> Result<Option<RunInfo>, StoreError> {
        let folder = self.folder(run);
        Ok(blocking(move || folder.holds_run().then(|| folder.info())).await?)
    }

    async fn list(&self) -> Result<Vec<RunInfo>, StoreError> {
        let store = self.clone();
        blocking(move || store.runs()).await?
    }

    fn is_leased(&self, run: &RunId) -> bool {
        head::is_held(&self.folder(run))
    }

    fn revision(&self, run: &RunId) -> Option<u64> {
        Some(head::synced(&self.folder(run)).unwrap_or(0))
    }

    fn list_revision(&self) -> Option<u64> {
        Some(self.catalog.revision(&self.runs))
    }

    async fn command(&self, run: &RunId, command: Command) -> Option<Response> {
        socket::command(&self.folder(run), command).await
    }
}
