//! Follows sessions for the server's readers. Those that keep up share one read, and one that falls behind
//! reads the log at its own pace, so none slows an agent.

use futures_util::{Stream, stream};
use parking_lot::Mutex;
use std::{
    collections::{HashMap, VecDeque},
    sync::{Arc, OnceLock, Weak},
    time::Duration,
};
use troupe::{
    LogFollower, Troupe,
    event::Record,
    ids::{Seq, SessionId},
    task::OrTrace,
};

/// The pause between reads, so that a fast agent's events come in batches.
const PAUSE: Duration = Duration::from_millis(60);
const KEPT_BATCHES: usize = 32;

/// Consecutive events, at least one.
pub struct Batch {
    pub records: Vec<Record>,
    /// The records as they are sent, made by the first reader that needs them.
    pub frames: OnceLock<String>,
}

impl Batch {
    fn new(records: Vec<Record>) -> Arc<Self> {
        Arc::new(Self {
            records,
            frames: OnceLock::new(),
        })
    }

    /// Where the next batch begins.
    pub fn end(&self) -> Seq {
        self.records.last().map_or(0, |last| last.seq + 1)
    }
}

/// Reads one session in batches.
struct Reader {
    follower: LogFollower,
    has_read: bool,
}

impl Reader {
    fn new(troupe: &Troupe, session: &SessionId) -> Self {
        Self {
            follower: troupe.follow(session),
            has_read: false,
        }
    }

    /// Waits for events. There are none if the run is gone or damaged.
    async fn next(&mut self, from: Seq) -> Option<Arc<Batch>> {
        let batch = self.read(from).await.or_trace("following a session")?;
        Some(Batch::new(batch))
    }

    async fn read(&mut self, from: Seq) -> troupe::Result<Vec<Record>> {
        loop {
            if self.has_read {
                tokio::time::sleep(PAUSE).await;
            }
            self.has_read = true;
            self.follower.changed().await?;
            let records = self.follower.read(from).await?.whole()?;
            if !records.is_empty() {
                return Ok(records);
            }
        }
    }
}

/// The shared read of one session.
struct Feed {
    reader: tokio::sync::Mutex<Reader>,
    recent: Mutex<Recent>,
}

/// The latest batches of a feed.
struct Recent {
    batches: VecDeque<Arc<Batch>>,
    /// Where the next batch begins.
    end: Seq,
}

impl Feed {
    fn new(reader: Reader, from: Seq) -> Self {
        Self {
            reader: tokio::sync::Mutex::new(reader),
            recent: Mutex::new(Recent {
                batches: VecDeque::new(),
                end: from,
            }),
        }
    }

    /// The batch that begins at `from`. A client that the feed cannot serve reads it with `own`.
    async fn next(&self, from: Seq, own: &mut Reader) -> Option<Arc<Batch>> {
        if self.ends_at(from) {
            let mut reader = self.reader.lock().await;
            // Another client may have read the batch while this one waited.
            if self.ends_at(from) {
                let batch = reader.next(from).await?;
                self.keep(batch.clone());
                return Some(batch);
            }
        }
        match self.kept(from) {
            Some(batch) => Some(batch),
            None => own.next(from).await,
        }
    }

    fn ends_at(&self, seq: Seq) -> bool {
        self.recent.lock().end == seq
    }

    fn keep(&self, batch: Arc<Batch>) {
        let mut recent = self.recent.lock();
        if recent.batches.len() >= KEPT_BATCHES {
            recent.batches.pop_front();
        }
        recent.end = batch.end();
        recent.batches.push_back(batch);
    }

    /// The kept batch that holds the event `from`, less the events before that one.
    fn kept(&self, from: Seq) -> Option<Arc<Batch>> {
        let recent = self.recent.lock();
        let batch = recent.batches.iter().find(|batch| batch.end() > from)?;
        let first = batch.records.first()?.seq;
        let seen = from.checked_sub(first)?;
        if seen == 0 {
            return Some(batch.clone());
        }
        Some(Batch::new(batch.records[seen as usize..].to_vec()))
    }
}

/// The feed of each session that a client follows.
#[derive(Default)]
pub struct Feeds(Mutex<HashMap<SessionId, Weak<Feed>>>);

impl Feeds {
    /// Batches of events from `from` on, until the run is gone or damaged.
    pub fn follow(
        &self,
        troupe: &Troupe,
        session: SessionId,
        from: Seq,
    ) -> impl Stream<Item = Arc<Batch>> + Send + use<> {
        let feed = self.feed_of(troupe, &session, from);
        let own = Reader::new(troupe, &session);
        stream::unfold((feed, own, from), |(feed, mut own, from)| async move {
            let batch = feed.next(from, &mut own).await?;
            let end = batch.end();
            Some((batch, (feed, own, end)))
        })
    }

    /// A session's feed. If it has none, a new one begins at `from`.
    fn feed_of(&self, troupe: &Troupe, session: &SessionId, from: Seq) -> Arc<Feed> {
        let mut feeds = self.0.lock();
        feeds.retain(|_, feed| feed.strong_count() > 0);
        if let Some(feed) = feeds.get(session).and_then(Weak::upgrade) {
            return feed;
        }
        let feed = Arc::new(Feed::new(Reader::new(troupe, session), from));
        feeds.insert(session.clone(), Arc::downgrade(&feed));
        feed
    }
}
