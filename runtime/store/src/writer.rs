//! The driver's end of a run: one thread that stores what every session appends, and syncs for them together.

use crate::{
    PENDING_MARKER, RunFolder,
    db::{self, Db, describe},
    head::Head,
    journal,
    listing::Meta,
    private_dir,
    search::TextIndex,
    socket,
};
use async_trait::async_trait;
use fjall::PersistMode;
use parking_lot::Mutex;
use std::{
    collections::HashMap,
    fs::{self, File},
    io,
    os::unix::fs::DirBuilderExt,
    sync::{Arc, mpsc},
};
use tokio::{
    sync::{oneshot, watch},
    task::JoinHandle,
};
use troupe_core::{
    control::Driver,
    event::Record,
    ids::{Seq, SessionId},
    store::{Durability, RunLog, StoreError, Stored},
};
use troupe_task::{OrTrace, blocking};

/// How many waiting requests may join the first in one batch.
const MAX_EXTRA_REQUESTS: usize = 1000;

/// Records that are stored together, and where to say how it went.
struct AppendRequest {
    records: Vec<Arc<Record>>,
    durability: Durability,
    done: oneshot::Sender<Result<(), StoreError>>,
}

/// The log of a run that this process drives.
pub struct Writer {
    folder: RunFolder,
    /// `None` once it is closed.
    open: Mutex<Option<OpenLog>>,
    /// The journal ended in part of an event when it was opened.
    torn: bool,
}

/// What a [`Writer`] holds until it is closed.
struct OpenLog {
    db: Db,
    requests: mpsc::Sender<AppendRequest>,
    appended: watch::Receiver<()>,
    server: Option<JoinHandle<()>>,
    thread: std::thread::JoinHandle<Appender>,
}

/// The state of the thread that writes.
///
/// Fields are dropped in this order: the lease ends only after the database has closed.
struct Appender {
    db: Db,
    index: TextIndex,
    head: Head,
    folder: RunFolder,
    lengths: HashMap<SessionId, Seq>,
    stored: u64,
    synced: u64,
    meta: Meta,
    has_events: bool,
    folder_synced: bool,
    /// After one failed write nothing more is stored, or the log would have a hole.
    failure: Option<StoreError>,
}

impl Writer {
    /// Starts a new run. If that fails once its folder is made, the folder is removed again.
    pub fn create(folder: RunFolder) -> Result<Self, StoreError> {
        create_folder(&folder).map_err(|error| folder.write_error(error))?;
        let started = Self::start_new(&folder);
        if started.is_err() {
            fs::remove_dir_all(&folder.path).or_trace("removing a run that could not be started");
        }
        started
    }

    fn start_new(folder: &RunFolder) -> Result<Self, StoreError> {
        let head = Head::acquire(folder)?;
        head.record(0).map_err(|error| folder.write_error(error))?;
        let db = Db::open(folder, &folder.file("db"))
            .map_err(|error| folder.write_error(describe(&error)))?;
        db.write_format()
            .map_err(|error| folder.write_error(describe(&error)))?;
        Self::start(folder.clone(), head, db, Meta::default())
    }

    /// Takes over a stored run.
    ///
    /// The lease comes first, then the check, and only then the open that would mend the journal.
    pub fn open(folder: RunFolder) -> Result<Self, StoreError> {
        if !folder.holds_run() {
            return Err(StoreError::NotFound(folder.run.to_string()));
        }
        let head = Head::acquire(&folder)?;
        let torn = db::check(&folder).map_err(|error| match error {
            StoreError::Read { detail, .. } => folder.write_error(detail),
            other => other,
        })?;
        let db = Db::open(&folder, &folder.file("db")).map_err(|error| match error {
            fjall::Error::Locked => StoreError::Busy(folder.run.clone()),
            _ => folder.write_error(describe(&error)),
        })?;
        let meta = match Meta::read(&folder) {
            Some(meta) if meta.indexed == Some(TextIndex::size(&folder)) => meta,
            _ => {
                let records = db.read_all().whole()?;
                TextIndex::rebuild(&folder, &records).map_err(|error| folder.write_error(error))?;
                Meta::of(&records)
            }
        };
        let mut writer = Self::start(folder, head, db, meta)?;
        writer.torn = torn;
        Ok(writer)
    }

    fn start(folder: RunFolder, head: Head, db: Db, mut meta: Meta) -> Result<Self, StoreError> {
        meta.checksum = None;
        // One that was killed is listed as running again, though nothing in its folder changes.
        folder.catalog.changes.announce(&folder.run);
        let lengths = db.lengths()?;
        let stored: u64 = lengths.values().sum();
        let index = TextIndex::open(&folder).map_err(|error| folder.write_error(error))?;
        let appender = Appender {
            db: db.clone(),
            index,
            head,
            folder: folder.clone(),
            lengths,
            stored,
            synced: 0,
            meta,
            has_events: stored > 0,
            folder_synced: stored > 0,
            failure: None,
        };
        let (requests, queue) = mpsc::channel();
        let (announce, appended) = watch::channel(());
        let thread = std::thread::Builder::new()
            .name("log".into())
            .spawn(move || appender.serve(&queue, &announce))
            .map_err(|error| folder.write_error(error))?;
        let open = OpenLog {
            db,
            requests,
            appended,
            server: None,
            thread,
        };
        Ok(Self {
            folder,
            open: Mutex::new(Some(open)),
            torn: false,
        })
    }

    fn closed(&self) -> StoreError {
        self.folder.write_error("the log is closed")
    }
}

/// Makes a new run's folder, which must not exist yet, with the marker in it.
fn create_folder(folder: &RunFolder) -> io::Result<()> {
    private_dir(folder.path.parent().unwrap_or(&folder.path))?;
    fs::DirBuilder::new().mode(0o700).create(&folder.path)?;
    File::create(folder.file(PENDING_MARKER))?;
    Ok(())
}

#[async_trait]
impl RunLog for Writer {
    fn append(&self, records: Vec<Arc<Record>>, durability: Durability) -> Stored {
        let (done, stored) = oneshot::channel();
        if let Some(open) = &*self.open.lock() {
            let request = AppendRequest {
                records,
                durability,
                done,
            };
            open.requests.send(request).ok();
        }
        let closed = self.closed();
        Box::pin(async move { stored.await.unwrap_or(Err(closed)) })
    }

    async fn read(&self, session: &SessionId, from: Seq) -> Result<Vec<Record>, StoreError> {
        self.append(Vec::new(), Durability::Written).await?;
        let db = self
            .open
            .lock()
            .as_ref()
            .map(|open| open.db.clone())
            .ok_or_else(|| self.closed())?;
        if db.lines(session, from).next().is_none() {
            return Ok(Vec::new());
        }
        let session = session.clone();
        blocking(move || db.read(&session, from).whole()).await?
    }

    fn mended(&self) -> Option<&str> {
        self.torn.then_some(
            "The log ended in part of an event, which was cut off. Every whole event is kept.",
        )
    }

    fn listen(&self, driver: Arc<dyn Driver>) {
        if let Some(open) = self.open.lock().as_mut()
            && open.server.is_none()
        {
            let server = socket::serve(
                self.folder.clone(),
                open.db.clone(),
                open.appended.clone(),
                driver,
            );
            open.server = Some(tokio::spawn(server));
        }
    }

    async fn close(&self) -> Result<(), StoreError> {
        let Some(OpenLog {
            db,
            requests,
            server,
            thread,
            ..
        }) = self.open.lock().take()
        else {
            return Ok(());
        };
        drop(db);
        drop(requests);
        // It ends with the writing thread, and lets go of the database as it does.
        if let Some(server) = server {
            server.await.or_trace("serving a run's socket");
        }
        let stopped = self.closed();
        blocking(move || thread.join().map_err(|_| stopped)?.finish()).await?
    }
}

impl Appender {
    /// Stores requests, as many at a time as are waiting, until the log is closed.
    fn serve(
        mut self,
        queue: &mpsc::Receiver<AppendRequest>,
        announce: &watch::Sender<()>,
    ) -> Self {
        while let Ok(first) = queue.recv() {
            let mut batch = vec![first];
            batch.extend(queue.try_iter().take(MAX_EXTRA_REQUESTS));
            if self.failure.is_none() {
                self.failure = self.store(&batch).err();
            }
            announce.send_replace(());
            for request in batch {
                let result = match &self.failure {
                    Some(failure) => Err(failure.clone()),
                    None => Ok(()),
                };
                request.done.send(result).ok();
            }
        }
        self
    }

    fn store(&mut self, batch: &[AppendRequest]) -> Result<(), StoreError> {
        let meta_before = self.meta.clone();
        for record in records_of(batch) {
            self.advance(record)?;
        }
        let meta_changed = self.meta != meta_before;
        // What is derived is written first when it says more than the log, and last when it says that a run is over.
        self.index.add(records_of(batch));
        if meta_changed && self.meta.is_running() {
            self.meta
                .write(&self.folder)
                .map_err(|error| self.folder.write_error(error))?;
        }
        for request in batch {
            self.insert(&request.records)?;
        }
        self.persist(PersistMode::Buffer)?;
        if !self.has_events && self.stored > 0 {
            fs::remove_file(self.folder.file(PENDING_MARKER))
                .map_err(|error| self.folder.write_error(error))?;
            self.has_events = true;
            self.folder.catalog.changes.announce(&self.folder.run);
        }
        if batch
            .iter()
            .any(|request| request.durability == Durability::Synced)
        {
            self.sync()?;
        }
        if meta_changed && !self.meta.is_running() {
            self.meta
                .write(&self.folder)
                .or_trace("writing a run's meta.json");
        }
        Ok(())
    }

    /// Counts `record`, which must be the next of its session.
    fn advance(&mut self, record: &Record) -> Result<(), StoreError> {
        let next = self.lengths.entry(record.session.clone()).or_default();
        if record.seq != *next {
            return Err(self.folder.write_error(format!(
                "event {} of {} does not follow event {next}",
                record.seq, record.session
            )));
        }
        *next += 1;
        self.meta.apply(record);
        Ok(())
    }

    /// Puts the records into the database, all or none.
    fn insert(&mut self, records: &[Arc<Record>]) -> Result<(), StoreError> {
        if records.is_empty() {
            return Ok(());
        }
        let mut encoded = Vec::with_capacity(records.len());
        for record in records {
            let record: &Record = record;
            let json =
                serde_json::to_vec(record).map_err(|error| self.folder.write_error(error))?;
            encoded.push((record, json));
        }
        self.db
            .insert(encoded.into_iter())
            .map_err(|error| self.folder.write_error(describe(&error)))?;
        self.stored += records.len() as u64;
        Ok(())
    }

    fn persist(&self, mode: PersistMode) -> Result<(), StoreError> {
        self.db
            .persist(mode)
            .map_err(|error| self.folder.write_error(describe(&error)))
    }

    /// Syncs the journal and, the first time, the run's folder and its parent. Only then is the count recorded.
    fn sync(&mut self) -> Result<(), StoreError> {
        if self.synced == self.stored {
            return Ok(());
        }
        self.persist(PersistMode::SyncData)?;
        if !self.folder_synced {
            self.folder_synced = true;
            for path in self.folder.path.ancestors().take(2) {
                File::open(path)
                    .and_then(|folder| folder.sync_all())
                    .map_err(|error| self.folder.write_error(error))?;
            }
        }
        self.synced = self.stored;
        self.head
            .record(self.synced)
            .map_err(|error| self.folder.write_error(error))
    }

    /// Syncs what is left and closes the run. One that never had an event is removed.
    fn finish(mut self) -> Result<(), StoreError> {
        if !self.has_events {
            let path = self.folder.path.clone();
            drop(self);
            fs::remove_dir_all(path).or_trace("removing a run with no events");
            return Ok(());
        }
        if let Some(failure) = self.failure.take() {
            return Err(failure);
        }
        self.sync()?;
        self.meta.indexed = self.index.finish();
        drop(self.db);
        let database = self.folder.file("db");
        journal::trim(&database).or_trace("trimming a journal");
        self.meta.checksum = journal::checksum(&database).or_trace("hashing a journal");
        self.meta
            .write(&self.folder)
            .or_trace("writing a run's meta.json");
        Ok(())
    }
}

fn records_of(batch: &[AppendRequest]) -> impl Iterator<Item = &Record> {
    batch
        .iter()
        .flat_map(|request| &request.records)
        .map(Arc::as_ref)
}
