//! A run's database: its keys, and reading it without changing it.

use crate::{FORMAT, Folder, Reading, head, private_dir};
use fjall::{Database, Keyspace, KeyspaceCreateOptions, PersistMode};
use rustix::fs::{SeekFrom, seek};
use std::{
    cell::Cell,
    collections::HashMap,
    fs::{self, File},
    io::{self, Read, Seek},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    time::Duration,
};
use troupe_core::{
    event::{ParseError, Record},
    ids::{Seq, SessionId},
    ports::StoreError,
};

/// Sorts before every event, whose key starts with its session.
const FORMAT_KEY: &[u8] = b"\0format";

#[derive(Clone)]
pub struct Db {
    folder: Folder,
    path: PathBuf,
    database: Database,
    events: Keyspace,
}

fn key(session: &SessionId, seq: Seq) -> Vec<u8> {
    [session.as_str().as_bytes(), &[0], &seq.to_be_bytes()].concat()
}

/// fjall prints its errors as Rust values.
pub fn describe(error: &fjall::Error) -> String {
    let root = std::iter::successors(Some(error as &dyn std::error::Error), |error| {
        error.source()
    })
    .last();
    match (
        error,
        root.and_then(|root| root.downcast_ref::<io::Error>()),
    ) {
        (_, Some(io)) => io.to_string(),
        (fjall::Error::Poisoned, _) => "a write failed, as it does when the disk is full".into(),
        _ => format!("{error:?}"),
    }
}

impl Db {
    pub fn open(folder: &Folder, path: &Path) -> fjall::Result<Self> {
        let database = Database::builder(path)
            .worker_threads(1)
            .cache_size(1 << 20)
            .manual_journal_persist(true)
            .open()?;
        let options = || {
            KeyspaceCreateOptions::default()
                .max_memtable_size(8 << 20)
                .manual_journal_persist(true)
        };
        Ok(Self {
            folder: folder.clone(),
            path: path.into(),
            events: database.keyspace("events", options)?,
            database,
        })
    }

    pub fn stamp(&self) -> fjall::Result<()> {
        self.events.insert(FORMAT_KEY, FORMAT.to_string())
    }

    pub fn insert<'a>(
        &self,
        records: impl Iterator<Item = (&'a Record, Vec<u8>)>,
    ) -> fjall::Result<()> {
        let mut batch = self.database.batch().durability(None);
        records.for_each(|(record, json)| {
            batch.insert(&self.events, key(&record.session, record.seq), json)
        });
        batch.commit()
    }

    pub fn persist(&self, mode: PersistMode) -> fjall::Result<()> {
        self.database.persist(mode)
    }

    /// The next `seq` of each session.
    pub fn lengths(&self) -> Result<HashMap<SessionId, Seq>, StoreError> {
        let mut lengths = HashMap::new();
        let keys = self.events.range([1]..).map(fjall::Guard::key);
        let (mut last, mut count) = (Vec::new(), 0);
        for key in keys {
            let key = key.map_err(|error| self.folder.damaged(describe(&error)))?;
            let session = &key[..key.len().saturating_sub(9)];
            if session != last {
                lengths.insert(SessionId::new(String::from_utf8_lossy(&last)), count);
                (last, count) = (session.to_vec(), 0);
            }
            count += 1;
        }
        lengths.insert(SessionId::new(String::from_utf8_lossy(&last)), count);
        Ok(lengths)
    }

    fn verify(&self, synced: u64) -> Result<(), StoreError> {
        let format = self
            .events
            .get(FORMAT_KEY)
            .ok()
            .flatten()
            .and_then(|bytes| str::from_utf8(&bytes).ok()?.parse().ok());
        match (format, self.lengths()?.values().sum::<u64>()) {
            (Some(format), _) if format > FORMAT => Err(head::newer(&self.folder, format)),
            (_, found) if found < synced => Err(self.folder.damaged(format!(
                "{synced} events were stored and only {found} can be read"
            ))),
            (None, _) | (_, 0) => Err(self.folder.damaged("its log is empty")),
            _ => Ok(()),
        }
    }

    /// Each event as it is stored.
    pub fn lines(
        &self,
        session: &SessionId,
        from: Seq,
    ) -> impl Iterator<Item = Result<fjall::Slice, String>> + use<> {
        let range = self
            .events
            .range(key(session, from)..=key(session, Seq::MAX));
        range.map(|entry| entry.value().map_err(|error| describe(&error)))
    }

    pub fn read(&self, session: &SessionId, from: Seq) -> Reading {
        parse(&self.folder, self.lines(session, from), from)
    }

    pub fn read_all(&self) -> Reading {
        parse(
            &self.folder,
            self.events
                .range([1]..)
                .map(|entry| entry.value().map_err(|error| describe(&error))),
            0,
        )
    }
}

/// Reads up to the first event that is missing or cannot be understood.
pub fn parse<L: AsRef<[u8]>>(
    folder: &Folder,
    lines: impl Iterator<Item = Result<L, String>>,
    from: Seq,
) -> Reading {
    let mut records: Vec<Record> = Vec::new();
    let mut take = |line: Result<L, String>| {
        let record = Record::parse(line.map_err(|error| folder.damaged(error))?.as_ref()).map_err(
            |error| match error {
                ParseError::UnknownKind(_) => StoreError::Newer {
                    run: folder.run.clone(),
                    what: error.to_string(),
                },
                ParseError::Malformed(_) => {
                    folder.damaged(format!("an event cannot be read ({error})"))
                }
            },
        )?;
        let expected = records
            .last()
            .filter(|last| last.session == record.session)
            .map_or(from, |last| last.seq + 1);
        if record.seq != expected {
            return Err(folder.damaged(format!(
                "event {expected} of session {} is missing",
                record.session
            )));
        }
        records.push(record);
        Ok(())
    };
    let fault = { lines }.try_for_each(&mut take).err();
    Reading { records, fault }
}

/// Reads from a copy, since opening a fjall database locks it and mends its journal.
pub fn read_copy(folder: &Folder, read: impl Fn(&Db) -> Reading) -> Result<Reading, StoreError> {
    if !folder.is_born() {
        return Err(StoreError::NotFound(folder.run.to_string()));
    }
    let attempt = || {
        // On a full disk there may still be room in memory.
        read_copy_in(folder, &folder.scratch, &read).or_else(|error| match error {
            StoreError::Read { .. } => {
                read_copy_in(folder, Path::new("/dev/shm"), &read).map_err(|_| error)
            }
            _ => Err(error),
        })
    };
    // A driver that moves its files while they are copied makes the copy look damaged.
    let mut result = attempt();
    for _ in 0..3 {
        if result.as_ref().is_ok_and(|reading| reading.fault.is_none()) || !head::is_held(folder) {
            break;
        }
        result = attempt();
    }
    result
}

/// Fails unless the stored run is whole, leaving its files as they are. Says whether its journal ends in part of a record.
pub fn check(folder: &Folder) -> Result<bool, StoreError> {
    let torn = Cell::new(false);
    let compare = |copy: &Db| {
        torn.set(was_cut(&folder.file("db"), &copy.path).unwrap_or(false));
        Reading::default()
    };
    read_copy_in(folder, &folder.scratch, &compare)?
        .whole()
        .map(|_| torn.get())
}

/// Whether opening the copy cut more than unused room from a journal.
fn was_cut(original: &Path, copy: &Path) -> io::Result<bool> {
    for entry in fs::read_dir(copy)? {
        let (entry, mut next) = (entry?, [0]);
        if entry
            .path()
            .extension()
            .is_some_and(|extension| extension == "jnl")
        {
            File::open(original.join(entry.file_name()))?
                .read_at(&mut next, entry.metadata()?.len())?;
        }
        if next != [0] {
            return Ok(true);
        }
    }
    Ok(false)
}

fn read_copy_in(
    folder: &Folder,
    scratch: &Path,
    read: &impl Fn(&Db) -> Reading,
) -> Result<Reading, StoreError> {
    let synced = head::synced(folder)?;
    if !folder.file("db/version").exists() {
        return Err(folder.damaged("its database is missing"));
    }
    let copy = || {
        private_dir(scratch)?;
        sweep(scratch);
        let copy = tempfile::Builder::new()
            .prefix(COPY_PREFIX)
            .permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700))
            .tempdir_in(scratch)?;
        copy_tree(&folder.file("db"), copy.path())?;
        Ok(copy)
    };
    let copy = copy().map_err(|error: io::Error| folder.read_error(error))?;
    // fjall asserts on some kinds of damage.
    let open = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        Db::open(folder, copy.path())
    }));
    let db = open
        .map_err(|_| folder.damaged("its database does not open"))?
        .map_err(|error| match &error {
            fjall::Error::Io(io) if io.kind() == io::ErrorKind::StorageFull => {
                folder.read_error(io)
            }
            _ => folder.damaged(format!("its database does not open ({})", describe(&error))),
        })?;
    let mut reading = read(&db);
    reading.fault = db.verify(synced).err().or(reading.fault);
    Ok(reading)
}

const COPY_PREFIX: &str = "troupe-log-";

/// Removes the copies of readers that were killed.
fn sweep(scratch: &Path) {
    for entry in fs::read_dir(scratch).into_iter().flatten().flatten() {
        let age = entry
            .metadata()
            .and_then(|metadata| metadata.modified())
            .ok()
            .and_then(|time| time.elapsed().ok());
        if entry.file_name().to_string_lossy().starts_with(COPY_PREFIX)
            && age > Some(Duration::from_secs(3600))
        {
            fs::remove_dir_all(entry.path()).ok();
        }
    }
}

fn copy_tree(from: &Path, to: &Path) -> io::Result<()> {
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let target = to.join(entry.file_name());
        if entry.file_type()?.is_dir() {
            fs::create_dir(&target)?;
            copy_tree(&entry.path(), &target)?;
        } else {
            copy_sparse(File::open(entry.path())?, File::create(target)?)?;
        }
    }
    Ok(())
}

/// A new journal is 64 MiB of hole.
fn copy_sparse(mut from: File, mut to: File) -> io::Result<()> {
    let mut end = 0;
    while let Ok(start) = seek(&from, SeekFrom::Data(end)) {
        end = seek(&from, SeekFrom::Hole(start))?;
        from.seek(io::SeekFrom::Start(start))?;
        to.seek(io::SeekFrom::Start(start))?;
        io::copy(&mut (&from).take(end - start), &mut to)?;
    }
    to.set_len(from.metadata()?.len())
}
