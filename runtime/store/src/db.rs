//! A run's database: its keys, and reading it without changing it.

use crate::{
    FORMAT, RunFolder, head,
    journal::{Prefix, journals},
    private_dir,
};
use fjall::{Database, Keyspace, KeyspaceCreateOptions, PersistMode};
use rustix::fs::{SeekFrom, seek};
use std::{
    cell::Cell,
    collections::HashMap,
    fs::{self, File},
    io::{self, Read, Seek},
    os::unix::fs::{FileExt, PermissionsExt},
    panic::{AssertUnwindSafe, catch_unwind},
    path::{Path, PathBuf},
    time::Duration,
};
use tempfile::TempDir;
use troupe_core::{
    event::{ParseError, Record},
    ids::{Seq, SessionId},
    store::{Reading, StoreError},
};
use troupe_task::OrTrace;

/// Sorts before every event, whose key starts with its session.
const FORMAT_KEY: &[u8] = b"\0format";
/// What follows the session in an event's key: a zero, and the `seq`.
const KEY_SUFFIX_BYTES: usize = 9;
const COPY_PREFIX: &str = "troupe-log-";
/// A copy older than this was left by a reader that was killed.
const STALE_AFTER: Duration = Duration::from_secs(3600);

/// A run's events, by session and `seq`.
#[derive(Clone)]
pub struct Db {
    folder: RunFolder,
    path: PathBuf,
    database: Database,
    events: Keyspace,
}

fn key(session: &SessionId, seq: Seq) -> Vec<u8> {
    [session.as_str().as_bytes(), &[0], &seq.to_be_bytes()].concat()
}

/// An error in words for a person, since fjall prints its errors as Rust values.
pub fn describe(error: &fjall::Error) -> String {
    let mut root: &(dyn std::error::Error + 'static) = error;
    while let Some(source) = root.source() {
        root = source;
    }
    if let Some(io) = root.downcast_ref::<io::Error>() {
        return io.to_string();
    }
    match error {
        fjall::Error::Poisoned => "a write failed, as it does when the disk is full".into(),
        _ => format!("{error:?}"),
    }
}

impl Db {
    /// Opens the database at `path`, which is the run's own or a copy. That locks it and mends its journal.
    pub fn open(folder: &RunFolder, path: &Path) -> fjall::Result<Self> {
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

    pub fn write_format(&self) -> fjall::Result<()> {
        self.events.insert(FORMAT_KEY, FORMAT.to_string())
    }

    /// Stores records, each given with its JSON, as one batch. It is not durable until it is persisted.
    pub fn insert<'a>(
        &self,
        records: impl Iterator<Item = (&'a Record, Vec<u8>)>,
    ) -> fjall::Result<()> {
        let mut batch = self.database.batch().durability(None);
        for (record, json) in records {
            batch.insert(&self.events, key(&record.session, record.seq), json);
        }
        batch.commit()
    }

    pub fn persist(&self, mode: PersistMode) -> fjall::Result<()> {
        self.database.persist(mode)
    }

    /// The next `seq` of each session.
    pub fn lengths(&self) -> Result<HashMap<SessionId, Seq>, StoreError> {
        let mut lengths = HashMap::new();
        let keys = self.events.range([1]..).map(fjall::Guard::key);
        let mut last = Vec::new();
        let mut count = 0;
        for key in keys {
            let key = key.map_err(|error| self.folder.damaged(describe(&error)))?;
            let session = &key[..key.len().saturating_sub(KEY_SUFFIX_BYTES)];
            if session != last {
                lengths.insert(SessionId::new(String::from_utf8_lossy(&last)), count);
                last = session.to_vec();
                count = 0;
            }
            count += 1;
        }
        lengths.insert(SessionId::new(String::from_utf8_lossy(&last)), count);
        Ok(lengths)
    }

    fn format(&self) -> Option<u32> {
        let bytes = self.events.get(FORMAT_KEY).ok().flatten()?;
        str::from_utf8(&bytes).ok()?.parse().ok()
    }

    /// Fails unless the log has a format that can be read, and at least the `synced` events.
    fn verify(&self, synced: u64) -> Result<(), StoreError> {
        let format = self.format();
        let found: u64 = self.lengths()?.values().sum();
        if let Some(format) = format
            && format > FORMAT
        {
            return Err(head::newer(&self.folder, format));
        }
        if found < synced {
            return Err(self.folder.damaged(format!(
                "{synced} events were stored and only {found} can be read"
            )));
        }
        if format.is_none() || found == 0 {
            return Err(self.folder.damaged("its log is empty"));
        }
        Ok(())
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
        let range = self.events.range([1]..);
        let lines = range.map(|entry| entry.value().map_err(|error| describe(&error)));
        parse(&self.folder, lines, 0)
    }
}

/// Reads up to the first event that is missing or cannot be understood.
pub fn parse<L: AsRef<[u8]>>(
    folder: &RunFolder,
    lines: impl Iterator<Item = Result<L, String>>,
    from: Seq,
) -> Reading {
    let mut records: Vec<Record> = Vec::new();
    for line in lines {
        match parse_next(folder, line, records.last(), from) {
            Ok(record) => records.push(record),
            Err(fault) => {
                return Reading {
                    records,
                    fault: Some(fault),
                };
            }
        }
    }
    Reading {
        records,
        fault: None,
    }
}

/// Parses an event, which must follow `previous`, or else be event `from` of another session.
fn parse_next<L: AsRef<[u8]>>(
    folder: &RunFolder,
    line: Result<L, String>,
    previous: Option<&Record>,
    from: Seq,
) -> Result<Record, StoreError> {
    let line = line.map_err(|error| folder.damaged(error))?;
    let record = Record::parse(line.as_ref()).map_err(|error| match error {
        ParseError::UnknownKind(_) => StoreError::Newer {
            run: folder.run.clone(),
            what: error.to_string(),
        },
        ParseError::Malformed(_) => folder.damaged(format!("an event cannot be read ({error})")),
    })?;
    let expected = match previous {
        Some(previous) if previous.session == record.session => previous.seq + 1,
        _ => from,
    };
    if record.seq != expected {
        return Err(folder.damaged(format!(
            "event {expected} of session {} is missing",
            record.session
        )));
    }
    Ok(record)
}

/// Reads from a copy, since opening a fjall database locks it and mends its journal.
pub fn read_copy(folder: &RunFolder, read: impl Fn(&Db) -> Reading) -> Result<Reading, StoreError> {
    if !folder.holds_run() {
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
    match result {
        Err(fault @ StoreError::Damaged { .. }) => {
            let saved = salvage(folder, &read).or_trace("reading a damaged run");
            Ok(Reading {
                records: saved.unwrap_or_default(),
                fault: Some(fault),
            })
        }
        other => other,
    }
}

/// What can be read of a database that does not open. fjall refuses all of one for a bad checksum in its journal.
fn salvage(folder: &RunFolder, read: &impl Fn(&Db) -> Reading) -> io::Result<Vec<Record>> {
    let original = folder.file("db");
    let prefixes = Prefix::all(&original)?;
    let read_prefix = |prefix: &Prefix| {
        let copy = copy_database(folder, &folder.scratch).ok()?;
        prefix.keep_only(copy.path()).ok()?;
        let db = open_copy(folder, copy.path()).ok()?;
        Some(read(&db).records)
    };
    let sound = prefixes.partition_point(|prefix| read_prefix(prefix).is_some());
    if let Some(records) = prefixes[..sound].last().and_then(read_prefix) {
        return Ok(records);
    }
    // The damage may be in the files around the journals, which a new database has too.
    let fresh = empty_copy(&folder.scratch)?;
    drop(Db::open(folder, fresh.path()).map_err(io::Error::other)?);
    for journal in journals(&original)? {
        let target = fresh.path().join(journal.file_name().unwrap_or_default());
        copy_sparse(File::open(journal)?, File::create(target)?)?;
    }
    let db = open_copy(folder, fresh.path()).map_err(io::Error::other)?;
    Ok(read(&db).records)
}

/// Fails unless the stored run is whole, leaving its files as they are. Says whether its journal ends in part of a record.
pub fn check(folder: &RunFolder) -> Result<bool, StoreError> {
    let torn = Cell::new(false);
    let compare = |copy: &Db| {
        let cut =
            was_cut(&folder.file("db"), &copy.path).or_trace("comparing a journal with its copy");
        torn.set(cut.unwrap_or(false));
        Reading::default()
    };
    read_copy_in(folder, &folder.scratch, &compare)?.whole()?;
    Ok(torn.get())
}

/// Whether opening the copy cut more than unused room from a journal.
fn was_cut(original: &Path, copy: &Path) -> io::Result<bool> {
    for opened in journals(copy)? {
        let journal = File::open(original.join(opened.file_name().unwrap_or_default()))?;
        let mut next = [0];
        journal.read_at(&mut next, opened.metadata()?.len())?;
        if next != [0] {
            return Ok(true);
        }
    }
    Ok(false)
}

fn read_copy_in(
    folder: &RunFolder,
    scratch: &Path,
    read: &impl Fn(&Db) -> Reading,
) -> Result<Reading, StoreError> {
    let synced = head::synced(folder)?;
    if !folder.file("db/version").exists() {
        return Err(folder.damaged("its database is missing"));
    }
    let copy = copy_database(folder, scratch).map_err(|error| folder.read_error(error))?;
    let db = open_copy(folder, copy.path())?;
    let mut reading = read(&db);
    if let Err(fault) = db.verify(synced) {
        reading.fault = Some(fault);
    }
    Ok(reading)
}

fn empty_copy(scratch: &Path) -> io::Result<TempDir> {
    private_dir(scratch)?;
    remove_stale_copies(scratch);
    tempfile::Builder::new()
        .prefix(COPY_PREFIX)
        .permissions(fs::Permissions::from_mode(0o700))
        .tempdir_in(scratch)
}

fn copy_database(folder: &RunFolder, scratch: &Path) -> io::Result<TempDir> {
    let copy = empty_copy(scratch)?;
    copy_tree(&folder.file("db"), copy.path())?;
    Ok(copy)
}

fn open_copy(folder: &RunFolder, path: &Path) -> Result<Db, StoreError> {
    // fjall asserts on some kinds of damage.
    let Ok(opened) = catch_unwind(AssertUnwindSafe(|| Db::open(folder, path))) else {
        return Err(folder.damaged("its database does not open"));
    };
    opened.map_err(|error| match &error {
        fjall::Error::Io(io) if io.kind() == io::ErrorKind::StorageFull => folder.read_error(io),
        _ => folder.damaged(format!("its database does not open ({})", describe(&error))),
    })
}

/// Removes the copies of readers that were killed.
fn remove_stale_copies(scratch: &Path) {
    for entry in fs::read_dir(scratch).into_iter().flatten().flatten() {
        let age = entry
            .metadata()
            .and_then(|metadata| metadata.modified())
            .ok()
            .and_then(|time| time.elapsed().ok());
        if entry.file_name().to_string_lossy().starts_with(COPY_PREFIX) && age > Some(STALE_AFTER) {
            fs::remove_dir_all(entry.path()).or_trace("removing a stale copy of a log");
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

/// Copies a file without filling its holes. A new journal is 64 MiB of hole.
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
