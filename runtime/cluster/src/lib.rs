//! troupe's line to a Temporal queue and an object store, which a second program holds.

pub mod protocol;

pub use protocol::{Ending, Fault, Location, Opening, Taken, Temporal, Tls};

use protocol::{Answer, PROGRAM, QueueRequest, Reply, Request, StoreRequest, VERSION};
use std::{io, time::Duration};
use troupe_companion::Connection;
use troupe_task::{OrTrace, blocking};

type Result<T> = std::result::Result<T, Fault>;

/// The program ends when the last clone is dropped.
#[derive(Clone)]
pub struct Cluster {
    connection: Connection<Request, Reply>,
}

fn stopped() -> Fault {
    Fault::Refused(format!("the `{PROGRAM}` program has stopped"))
}

fn not_started(error: io::Error) -> Fault {
    Fault::Refused(format!(
        "workers need the `{PROGRAM}` program beside `troupe`, which a build with the `workers` feature makes: {error}"
    ))
}

impl Cluster {
    pub async fn open(opening: &Opening) -> Result<Self> {
        let started = blocking(|| troupe_companion::start(PROGRAM, VERSION)).await;
        let mut started = started.map_err(|_| stopped())?.map_err(not_started)?;
        // A program of another version says so without reading.
        let sent = started.input.send(opening).await;
        sent.or_trace("opening the cluster's program");
        let opened = started.output.receive::<std::result::Result<(), String>>();
        let opened = opened.await.ok().flatten().ok_or_else(stopped)?;
        opened.map_err(Fault::Refused)?;
        let connection = Connection::new(started);
        Ok(Self { connection })
    }

    async fn call(&self, request: Request) -> Reply {
        self.connection.call(request).await.ok_or_else(stopped)?
    }

    async fn store(&self, request: StoreRequest) -> Reply {
        self.call(Request::Store(request)).await
    }

    async fn queue(&self, request: QueueRequest) -> Reply {
        self.call(Request::Queue(request)).await
    }

    pub async fn get(&self, key: &str) -> Result<Option<Vec<u8>>> {
        match self.store(StoreRequest::Get { key: key.into() }).await? {
            Answer::Bytes(bytes) => Ok(bytes.map(Vec::from)),
            _ => Err(stopped()),
        }
    }

    pub async fn put(&self, key: &str, bytes: &[u8]) -> Result<()> {
        let request = StoreRequest::Put {
            key: key.into(),
            bytes: bytes.into(),
        };
        self.store(request).await.map(drop)
    }

    /// Puts only if the key is free, and says whether it was.
    pub async fn create(&self, key: &str, bytes: &[u8]) -> Result<bool> {
        let request = StoreRequest::Create {
            key: key.into(),
            bytes: bytes.into(),
        };
        whether(self.store(request).await?)
    }

    /// The names of the folders directly below `prefix`.
    pub async fn folders(&self, prefix: &str) -> Result<Vec<String>> {
        let prefix = prefix.into();
        names(self.store(StoreRequest::Folders { prefix }).await?)
    }

    pub async fn remove(&self, key: &str) -> Result<()> {
        let key = key.into();
        self.store(StoreRequest::Remove { key }).await.map(drop)
    }

    /// Says whether there was anything to remove. Some stores go on listing a folder that has been emptied.
    pub async fn remove_all(&self, prefix: &str) -> Result<bool> {
        let prefix = prefix.into();
        whether(self.store(StoreRequest::RemoveAll { prefix }).await?)
    }

    /// The workers that have asked the queue for work in the last few minutes.
    pub async fn pollers(&self) -> Result<Vec<String>> {
        names(self.queue(QueueRequest::Pollers).await?)
    }

    /// Starts an activity unless one of this id is running, and waits for its end.
    pub async fn run(&self, id: &str, input: &str, heartbeat_timeout: Duration) -> Result<Ending> {
        let request = QueueRequest::Run {
            id: id.into(),
            input: input.into(),
            heartbeat_timeout,
        };
        match self.queue(request).await? {
            Answer::Ended(ending) => Ok(ending),
            _ => Err(stopped()),
        }
    }

    pub async fn terminate(&self, id: &str) -> Result<()> {
        let request = QueueRequest::Terminate { id: id.into() };
        self.queue(request).await.map(drop)
    }

    /// Begins to take activities from the queue, at most `slots` at once.
    pub async fn serve(&self, slots: usize) -> Result<()> {
        self.queue(QueueRequest::Serve { slots }).await.map(drop)
    }

    pub async fn stop_serving(&self) -> Result<()> {
        self.queue(QueueRequest::StopServing).await.map(drop)
    }

    /// Waits for the next activity. One that is not finished goes to another worker once its heartbeats stop.
    pub async fn take(&self) -> Result<Taken> {
        match self.queue(QueueRequest::Take).await? {
            Answer::Taken(taken) => Ok(taken),
            _ => Err(stopped()),
        }
    }

    /// Tells Temporal that the attempt is alive, and says whether it is still wanted.
    pub async fn heartbeat(&self, taken: &Taken) -> Result<bool> {
        let number = taken.number;
        whether(self.queue(QueueRequest::Heartbeat { number }).await?)
    }

    pub async fn finish(&self, taken: &Taken, ending: Ending) -> Result<()> {
        let number = taken.number;
        let finished = self.queue(QueueRequest::Finish { number, ending }).await;
        finished.map(drop)
    }
}

fn whether(answer: Answer) -> Result<bool> {
    match answer {
        Answer::Whether(holds) => Ok(holds),
        _ => Err(stopped()),
    }
}

fn names(answer: Answer) -> Result<Vec<String>> {
    match answer {
        Answer::Names(names) => Ok(names),
        _ => Err(stopped()),
    }
}
