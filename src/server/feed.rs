//! Follows sessions for the server's readers. Those that keep up share one read, and one that falls behind
//! reads the log at its own pace, so none slows an agent.

use futures_util::{Stream, stream};
use parking_lot::Mutex;
use std::{
    collections::{HashMap, VecDeque},
    sync::{Arc, OnceLock, Weak},
    time::Duration,
};
use troupe_core::{
    event::Record,
    ids::{Seq, SessionId},
};
use troupe_store::FjallStore;

const PATIENCE: Duration = Duration::from_secs(10);
const IDLE_POLL: Duration = Duration::from_millis(150);
/// Between reads, so that a fast agent's events come in batches.
const PAUSE: Duration = Duration::from_millis(60);
const KEPT_BATCHES: usize = 32;

/// Consecutive events, at least one.
pub struct Batch {
    pub records: Vec<Record>,
    /// The records as they are sent, made by the first reader that needs them.
    pub sent: OnceLock<String>,
}

impl Batch {
    fn new(records: Vec<Record>) -> Arc<Self> {
        Arc::new(Self {
            records,
            sent: OnceLock::new(),
        })
    }

    fn end(&self) -> Seq {
        self.records.last().map_or(0, |last| last.seq + 1)
    }
}

/// Reads one session from the store, through any number of drivers.
struct Reader {
    store: FjallStore,
    session: SessionId,
    /// Whether the run was live, and its revision, at the last read.
    read_at: Option<(bool, u64)>,
}

impl Reader {
    /// Waits for events. There are none if the run is gone or damaged.
    async fn next(&mut self, from: Seq) -> Option<Arc<Batch>> {
        let (store, session, run) = (&self.store, &self.session, self.session.run());
        loop {
            tokio::time::sleep(if self.read_at.is_some() {
                PAUSE
            } else {
                Duration::ZERO
            })
            .await;
            let (live, revision) = (store.is_live(&run), store.revision(&run));
            if !live && self.read_at == Some((false, revision)) {
                tokio::time::sleep(IDLE_POLL).await;
                continue;
            }
            let records = store
                .follow(session, from, PATIENCE)
                .await
                .ok()?
                .whole()
                .ok()?;
            self.read_at = Some((live, revision));
            if !records.is_empty() {
                return Some(Batch::new(records));
            }
        }
    }
}

struct Feed {
    reader: tokio::sync::Mutex<Reader>,
    /// The latest batches, and where the next begins.
    recent: Mutex<(VecDeque<Arc<Batch>>, Seq)>,
}

impl Feed {
    fn kept(&self, from: Seq) -> Option<Arc<Batch>> {
        let recent = self.recent.lock();
        let batch = recent.0.iter().find(|batch| batch.end() > from)?;
        match from.checked_sub(batch.records.first()?.seq)? {
            0 => Some(batch.clone()),
            seen => Some(Batch::new(batch.records[seen as usize..].to_vec())),
        }
    }

    async fn next(&self, from: Seq, own: &mut Reader) -> Option<Arc<Batch>> {
        let is_next = || self.recent.lock().1 == from;
        if is_next() {
            let mut reader = self.reader.lock().await;
            if is_next() {
                let batch = reader.next(from).await?;
                let (batches, end) = &mut *self.recent.lock();
                batches.drain(..(batches.len() + 1).saturating_sub(KEPT_BATCHES));
                batches.push_back(batch.clone());
                *end = batch.end();
                return Some(batch);
            }
        }
        match self.kept(from) {
            Some(batch) => Some(batch),
            None => own.next(from).await,
        }
    }
}

#[derive(Default)]
pub struct Feeds(Mutex<HashMap<SessionId, Weak<Feed>>>);

impl Feeds {
    /// Batches of events from `from` on, until the run is gone or damaged.
    pub fn follow(
        &self,
        store: &FjallStore,
        session: SessionId,
        from: Seq,
    ) -> impl Stream<Item = Arc<Batch>> + Send + use<> {
        let reader = || Reader {
            store: store.clone(),
            session: session.clone(),
            read_at: None,
        };
        let mut feeds = self.0.lock();
        feeds.retain(|_, feed| feed.strong_count() > 0);
        let feed = feeds
            .get(&session)
            .and_then(Weak::upgrade)
            .unwrap_or_else(|| {
                Arc::new(Feed {
                    reader: reader().into(),
                    recent: Mutex::new((VecDeque::new(), from)),
                })
            });
        feeds.insert(session.clone(), Arc::downgrade(&feed));
        stream::unfold((feed, reader(), from), |(feed, mut own, from)| async move {
            let batch = feed.next(from, &mut own).await?;
            let end = batch.end();
            Some((batch, (feed, own, end)))
        })
    }
}
