//! Hands a run's events to its readers. A reader that stalls costs neither time nor memory: what it
//! missed is read back from the store when it returns.

use futures_util::{Stream, StreamExt};
use parking_lot::Mutex;
use std::{
    collections::{BTreeMap, VecDeque},
    ops::Range,
    pin::Pin,
    sync::{Arc, Weak},
    task::{Context, Poll, Waker, ready},
    time::Duration,
};
use tokio::task::JoinHandle;
use troupe_core::{
    event::Record,
    ids::{Seq, SessionId},
    store::{Durability, RunLog, Store, StoreError},
};
use troupe_task::TaskError;

/// The most batches that are kept in memory for one reader. A batch is what was stored together: usually a
/// few events, but one for each task when a team starts.
const QUEUE_BATCHES: usize = 4096;

type Batch = Arc<[Arc<Record>]>;

/// For each session, a stretch of its events. A root sorts before its children.
#[derive(Clone, Default)]
struct Stretches(BTreeMap<SessionId, Range<Seq>>);

impl Stretches {
    fn add(&mut self, record: &Record) {
        let stretch = self.0.entry(record.session.clone());
        stretch.or_insert(record.seq..record.seq).end = record.seq + 1;
    }
}

/// What one reader has yet to take.
#[derive(Default)]
struct Unread {
    queue: VecDeque<Batch>,
    /// How many of the first batch's events have been taken.
    taken: usize,
    /// The events that come after the queue, and did not fit in it.
    missed: Stretches,
    is_closed: bool,
    waker: Option<Waker>,
}

impl Unread {
    fn push(&mut self, batch: &Batch) {
        if self.missed.0.is_empty() && self.queue.len() < QUEUE_BATCHES {
            self.queue.push_back(batch.clone());
        } else {
            for record in batch.iter() {
                self.missed.add(record);
            }
        }
        self.wake();
    }

    fn pop(&mut self) -> Option<Arc<Record>> {
        let batch = self.queue.front()?;
        let record = batch.get(self.taken).cloned();
        self.taken += 1;
        if self.taken >= batch.len() {
            self.queue.pop_front();
            self.taken = 0;
        }
        record
    }

    fn wake(&mut self) {
        if let Some(waker) = self.waker.take() {
            waker.wake();
        }
    }
}

pub(crate) struct EventPublisher {
    store: Arc<dyn Store>,
    state: Mutex<PublisherState>,
}

#[derive(Default)]
struct PublisherState {
    /// Batches that are queued for the log, by their number.
    unstored: BTreeMap<u64, Batch>,
    batches: u64,
    published: Stretches,
    readers: Vec<Weak<Mutex<Unread>>>,
    is_closed: bool,
}

impl EventPublisher {
    pub fn new(store: Arc<dyn Store>) -> Self {
        Self {
            store,
            state: Mutex::default(),
        }
    }

    /// Queues records for the log, and publishes them once they are stored.
    pub fn append(
        self: Arc<Self>,
        log: &dyn RunLog,
        records: Vec<Arc<Record>>,
        durability: Durability,
    ) -> impl Future<Output = Result<(), StoreError>> + Send + use<> {
        let mut state = self.state.lock();
        let to_publish = Batch::from(&records[..]);
        let stored = log.append(records, durability);
        state.batches += 1;
        let batch = state.batches;
        if !to_publish.is_empty() {
            state.unstored.insert(batch, to_publish);
        }
        drop(state);
        async move {
            let stored = stored.await;
            if stored.is_ok() {
                self.publish_up_to(batch);
            } else {
                self.state.lock().unstored.remove(&batch);
            }
            stored
        }
    }

    /// The log stores batches in order, but their senders may hear of it in any.
    fn publish_up_to(&self, batch: u64) {
        let state = &mut *self.state.lock();
        state.readers.retain(|reader| reader.strong_count() > 0);
        while let Some(first) = state.unstored.first_entry()
            && *first.key() <= batch
        {
            let records = first.remove();
            for record in records.iter() {
                state.published.add(record);
            }
            for reader in state.readers.iter().filter_map(Weak::upgrade) {
                reader.lock().push(&records);
            }
        }
    }

    pub fn subscribe(&self) -> EventStream {
        let mut state = self.state.lock();
        let unread = Arc::new(Mutex::new(Unread {
            missed: state.published.clone(),
            is_closed: state.is_closed,
            ..Unread::default()
        }));
        state.readers.push(Arc::downgrade(&unread));
        EventStream {
            store: self.store.clone(),
            unread,
            to_read_back: Stretches::default(),
            reading: None,
            read_back: VecDeque::new(),
        }
    }

    pub fn close(&self) {
        let mut state = self.state.lock();
        state.is_closed = true;
        for reader in state.readers.iter().filter_map(Weak::upgrade) {
            let mut unread = reader.lock();
            unread.is_closed = true;
            unread.wake();
        }
    }
}

/// The events of a run and all its sessions, once they are stored. It ends when the run is closed.
///
/// Each session's events come once and in order, however slowly they are taken. A reader that has
/// fallen over 4,096 writes behind gets those that it missed a session at a time, the root's first.
pub struct EventStream {
    store: Arc<dyn Store>,
    unread: Arc<Mutex<Unread>>,
    /// Missed events that come before everything in `unread`.
    to_read_back: Stretches,
    /// On a task of its own, so that a caller who stops waiting loses nothing.
    reading: Option<JoinHandle<Result<Vec<Record>, StoreError>>>,
    read_back: VecDeque<Record>,
}

impl EventStream {
    /// Waits for the next event. It is safe to cancel. An error means that some were missed and could
    /// not be read back.
    pub async fn next(&mut self) -> Option<Result<Arc<Record>, StoreError>> {
        StreamExt::next(self).await
    }

    /// The next of the events that have happened already, if there is one.
    pub async fn next_ready(&mut self) -> Option<Result<Arc<Record>, StoreError>> {
        if self.has_ready() {
            self.next().await
        } else {
            None
        }
    }

    fn has_ready(&self) -> bool {
        let unread = self.unread.lock();
        !unread.queue.is_empty()
            || !unread.missed.0.is_empty()
            || !self.to_read_back.0.is_empty()
            || self.reading.is_some()
            || !self.read_back.is_empty()
    }
}

impl Stream for EventStream {
    type Item = Result<Arc<Record>, StoreError>;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let this = self.get_mut();
        loop {
            if let Some(record) = this.read_back.pop_front() {
                return Poll::Ready(Some(Ok(Arc::new(record))));
            }
            if let Some(reading) = &mut this.reading {
                let read = ready!(Pin::new(reading).poll(context));
                this.reading = None;
                match read.unwrap_or_else(|error| Err(TaskError::from(error).into())) {
                    Ok(records) => this.read_back = records.into(),
                    Err(error) => return Poll::Ready(Some(Err(error))),
                }
                continue;
            }
            // Each read of a run that nobody drives costs as much as reading all of it.
            if this.to_read_back.0.len() > 1 && this.unread.lock().is_closed {
                let read = read_all(this.store.clone(), std::mem::take(&mut this.to_read_back));
                this.reading = Some(tokio::spawn(read));
                continue;
            }
            if let Some((session, stretch)) = this.to_read_back.0.pop_first() {
                let read = read_stretch(this.store.clone(), session, stretch);
                this.reading = Some(tokio::spawn(read));
                continue;
            }
            let mut unread = this.unread.lock();
            if let Some(record) = unread.pop() {
                return Poll::Ready(Some(Ok(record)));
            }
            if !unread.missed.0.is_empty() {
                this.to_read_back = std::mem::take(&mut unread.missed);
                continue;
            }
            if unread.is_closed {
                return Poll::Ready(None);
            }
            unread.waker = Some(context.waker().clone());
            return Poll::Pending;
        }
    }
}

/// These stretches of one run, with one read.
async fn read_all(store: Arc<dyn Store>, wanted: Stretches) -> Result<Vec<Record>, StoreError> {
    let Some((any, _)) = wanted.0.first_key_value() else {
        return Ok(Vec::new());
    };
    let mut records = store.read_run(&any.run()).await?.whole()?;
    records.retain(|record| {
        let stretch = wanted.0.get(&record.session);
        stretch.is_some_and(|stretch| stretch.contains(&record.seq))
    });
    records.sort_by(|a, b| a.session.cmp(&b.session));
    Ok(records)
}

/// At least one event, or else an error.
async fn read_stretch(
    store: Arc<dyn Store>,
    session: SessionId,
    stretch: Range<Seq>,
) -> Result<Vec<Record>, StoreError> {
    let reading = store.read(&session, stretch.start, Duration::ZERO).await?;
    let mut records = reading.whole()?;
    records.retain(|record| stretch.contains(&record.seq));
    if records.is_empty() {
        return Err(StoreError::NotFound(session.to_string()));
    }
    Ok(records)
}
