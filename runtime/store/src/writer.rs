//! The driver's end of a run: one thread that stores what every session appends, and syncs for them together.

use crate::{
    Folder, UNBORN, blocking,
    db::{self, Db, describe},
    head::Head,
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
    sync::{Arc, mpsc},
};
use tokio::{
    sync::{oneshot, watch},
    task::JoinHandle,
};
use troupe_core::{
    event::Record,
    ids::{Seq, SessionId},
    ports::{Driver, Durability, RunLog, StoreError, Stored},
};

struct Job {
    records: Vec<Arc<Record>>,
    durability: Durability,
    done: oneshot::Sender<Result<(), StoreError>>,
}

pub struct Writer {
    folder: Folder,
    open: Mutex<Option<Open>>,
    torn: bool,
}

struct Open {
    db: Db,
    jobs: mpsc::Sender<Job>,
    appended: watch::Receiver<()>,
    server: Option<JoinHandle<()>>,
    thread: std::thread::JoinHandle<Scribe>,
}

/// Fields are dropped in this order: the lease ends only after the database has closed.
struct Scribe {
    db: Db,
    index: TextIndex,
    head: Head,
    folder: Folder,
    lengths: HashMap<SessionId, Seq>,
    stored: u64,
    synced: u64,
    meta: Meta,
    born: bool,
    folder_synced: bool,
    /// After one failed write nothing more is stored, or the log would have a hole.
    failure: Option<StoreError>,
}

impl Writer {
    pub fn create(folder: Folder) -> Result<Self, StoreError> {
        let prepare = || {
            private_dir(folder.path.parent().unwrap_or(&folder.path))?;
            std::os::unix::fs::DirBuilderExt::mode(&mut fs::DirBuilder::new(), 0o700)
                .create(&folder.path)?;
            File::create(folder.file(UNBORN))
        };
        prepare().map_err(|error| folder.write_error(error))?;
        let start = || {
            let head = Head::acquire(&folder)?;
            head.record(0).map_err(|error| folder.write_error(error))?;
            let db = Db::open(&folder, &folder.file("db")).and_then(|db| db.stamp().map(|()| db));
            let db = db.map_err(|error| folder.write_error(describe(&error)))?;
            Self::start(folder.clone(), head, db, Meta::default())
        };
        start().inspect_err(|_| _ = fs::remove_dir_all(&folder.path))
    }

    /// The lease comes first, then the check, and only then the open that would mend the journal.
    pub fn open(folder: Folder) -> Result<Self, StoreError> {
        if !folder.is_born() {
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
        let meta = match Meta::read(&folder)
            .filter(|meta| meta.indexed == Some(TextIndex::size(&folder)))
        {
            Some(meta) => meta,
            None => {
                let records = db.read_all().whole()?;
                TextIndex::rebuild(&folder, &records).map_err(|error| folder.write_error(error))?;
                Meta::of(&records)
            }
        };
        Ok(Self {
            torn,
            ..Self::start(folder, head, db, meta)?
        })
    }

    fn start(folder: Folder, head: Head, db: Db, meta: Meta) -> Result<Self, StoreError> {
        let lengths = db.lengths()?;
        let stored = lengths.values().sum();
        let index = TextIndex::open(&folder).map_err(|error| folder.write_error(error))?;
        let (born, folder_synced) = (stored > 0, stored > 0);
        let scribe = Scribe {
            db: db.clone(),
            index,
            head,
            folder: folder.clone(),
            lengths,
            stored,
            synced: 0,
            meta,
            born,
            folder_synced,
            failure: None,
        };
        let ((jobs, queue), (announce, appended)) = (mpsc::channel(), watch::channel(()));
        let thread = std::thread::Builder::new()
            .name("log".into())
            .spawn(move || scribe.serve(&queue, &announce));
        let thread = thread.map_err(|error| folder.write_error(error))?;
        Ok(Self {
            folder,
            open: Mutex::new(Some(Open {
                db,
                jobs,
                appended,
                server: None,
                thread,
            })),
            torn: false,
        })
    }

    fn closed(&self) -> StoreError {
        self.folder.write_error("the log is closed")
    }
}

#[async_trait]
impl RunLog for Writer {
    fn append(&self, records: Vec<Arc<Record>>, durability: Durability) -> Stored {
        let (done, stored) = oneshot::channel();
        if let Some(open) = &*self.open.lock() {
            open.jobs
                .send(Job {
                    records,
                    durability,
                    done,
                })
                .ok();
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
        blocking(&self.folder.path, move || db.read(&session, from).whole()).await
    }

    fn mended(&self) -> Option<&str> {
        self.torn.then_some(
            "The log ended in part of an event, which was cut off. Every whole event is kept.",
        )
    }

    fn listen(&self, driver: Arc<dyn Driver>) {
        if let Some(open) = self
            .open
            .lock()
            .as_mut()
            .filter(|open| open.server.is_none())
        {
            open.server = Some(tokio::spawn(socket::serve(
                self.folder.clone(),
                open.db.clone(),
                open.appended.clone(),
                driver,
            )));
        }
    }

    async fn close(&self) -> Result<(), StoreError> {
        let Some(Open {
            db,
            jobs,
            server,
            thread,
            ..
        }) = self.open.lock().take()
        else {
            return Ok(());
        };
        drop((db, jobs));
        // It ends with the writing thread, and lets go of the database as it does.
        if let Some(server) = server {
            server.await.ok();
        }
        let stopped = self.closed();
        blocking(&self.folder.path, move || {
            thread.join().map_err(|_| stopped)?.finish()
        })
        .await
    }
}

impl Scribe {
    fn serve(mut self, queue: &mpsc::Receiver<Job>, announce: &watch::Sender<()>) -> Self {
        while let Ok(first) = queue.recv() {
            let jobs: Vec<Job> = [first]
                .into_iter()
                .chain(queue.try_iter().take(1000))
                .collect();
            if self.failure.is_none() {
                self.failure = self.store(&jobs).err();
            }
            announce.send_replace(());
            jobs.into_iter()
                .for_each(|job| _ = job.done.send(self.failure.clone().map_or(Ok(()), Err)));
        }
        self
    }

    fn store(&mut self, jobs: &[Job]) -> Result<(), StoreError> {
        let (records, before) = (
            || jobs.iter().flat_map(|job| &job.records).map(Arc::as_ref),
            self.meta.clone(),
        );
        for record in records() {
            let next = self.lengths.entry(record.session.clone()).or_default();
            if record.seq != *next {
                return Err(self.folder.write_error(format!(
                    "event {} of {} does not follow event {next}",
                    record.seq, record.session
                )));
            }
            *next += 1;
            self.meta.apply(record);
        }
        // What is derived is written first when it says more than the log, and last when it says that a run is over.
        self.index.add(records());
        if self.meta != before && self.meta.is_running() {
            self.meta
                .write(&self.folder)
                .map_err(|error| self.folder.write_error(error))?;
        }
        for job in jobs.iter().filter(|job| !job.records.is_empty()) {
            let encoded: Result<Vec<_>, _> = job
                .records
                .iter()
                .map(|r| serde_json::to_vec(r).map(|json| (&**r, json)))
                .collect();
            let encoded = encoded.map_err(|error| self.folder.write_error(error))?;
            self.db
                .insert(encoded.into_iter())
                .map_err(|error| self.folder.write_error(describe(&error)))?;
            self.stored += job.records.len() as u64;
        }
        self.db
            .persist(PersistMode::Buffer)
            .map_err(|error| self.folder.write_error(describe(&error)))?;
        if !self.born && self.stored > 0 {
            fs::remove_file(self.folder.file(UNBORN))
                .map_err(|error| self.folder.write_error(error))?;
            self.born = true;
        }
        if jobs.iter().any(|job| job.durability == Durability::Synced) {
            self.sync()?;
        }
        if self.meta != before && !self.meta.is_running() {
            self.meta.write(&self.folder).ok();
        }
        Ok(())
    }

    fn sync(&mut self) -> Result<(), StoreError> {
        if self.synced == self.stored {
            return Ok(());
        }
        self.db
            .persist(PersistMode::SyncData)
            .map_err(|error| self.folder.write_error(describe(&error)))?;
        if !std::mem::replace(&mut self.folder_synced, true) {
            let sync = |path: &std::path::Path| File::open(path)?.sync_all();
            self.folder
                .path
                .ancestors()
                .take(2)
                .try_for_each(sync)
                .map_err(|error| self.folder.write_error(error))?;
        }
        self.synced = self.stored;
        self.head
            .record(self.synced)
            .map_err(|error| self.folder.write_error(error))
    }

    fn finish(mut self) -> Result<(), StoreError> {
        if !self.born {
            let path = self.folder.path.clone();
            drop(self);
            fs::remove_dir_all(path).ok();
            return Ok(());
        }
        self.failure.take().map_or_else(|| self.sync(), Err)?;
        self.meta.indexed = self.index.finish();
        self.meta.write(&self.folder).ok();
        Ok(())
    }
}
