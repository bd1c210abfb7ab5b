//! What troupe and the `troupe-cluster` program say to each other.
//!
//! troupe sends an [`Opening`], which gets a `Result<(), String>`. Then it sends numbered requests, and each
//! gets a [`Reply`] under its number, in any order.

use bstr::BString;
use serde::{Deserialize, Serialize};
use std::{path::PathBuf, time::Duration};

pub const PROGRAM: &str = "troupe-cluster";
/// Goes up with any change to the types here.
pub const VERSION: &str = "1";

/// Where the servers are. Nothing is reached until a request needs it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Opening {
    pub temporal: Temporal,
    pub store: Location,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Temporal {
    /// `HOST:PORT`.
    pub address: String,
    pub namespace: String,
    pub queue: String,
    /// The name that Temporal shows for this process.
    pub identity: String,
    pub api_key: Option<String>,
    pub tls: Option<Tls>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Tls {
    /// With none, the system's authorities are trusted.
    pub authority: Option<PathBuf>,
    /// A client certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Location {
    Folder(PathBuf),
    /// `s3://BUCKET/PREFIX`.
    S3(String),
}

impl std::fmt::Display for Location {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Folder(folder) => folder.display().fmt(f),
            Self::S3(url) => url.fmt(f),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub enum Request {
    Store(StoreRequest),
    Queue(QueueRequest),
}

#[derive(Serialize, Deserialize)]
pub enum StoreRequest {
    Get {
        key: String,
    },

    Put {
        key: String,
        bytes: BString,
    },
    /// Puts only if the key is free.
    Create {
        key: String,
        bytes: BString,
    },
    Folders {
        prefix: String,
    },
    Remove {
        key: String,
    },
    RemoveAll {
        prefix: String,
    },
}

#[derive(Serialize, Deserialize)]
pub enum QueueRequest {
    Pollers,
    /// Starts an activity unless one of this id is running, and waits for its end.
    Run {
        id: String,
        input: String,
        heartbeat_timeout: Duration,
    },
    Terminate {
        id: String,
    },
    /// Begins to take activities.
    Serve {
        slots: usize,
    },
    Take,
    /// Takes no more.
    StopServing,
    Heartbeat {
        number: u64,
    },
    Finish {
        number: u64,
        ending: Ending,
    },
}

/// One attempt at an activity, which this process has taken.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Taken {
    /// Names it in later requests.
    pub number: u64,
    pub input: String,
    /// Counts from 1.
    pub attempt: u32,
    pub heartbeat_timeout: Duration,
}

/// How an activity, or an attempt at one, ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Ending {
    Done,
    /// Another attempt may do better.
    Dropped(String),
    /// None will.
    Refused(String),
}

#[derive(Serialize, Deserialize)]
pub enum Answer {
    Done,
    Whether(bool),
    Bytes(Option<BString>),
    Names(Vec<String>),
    Taken(Taken),
    Ended(Ending),
}

/// Each holds a whole message for the person.
#[derive(Clone, Debug, thiserror::Error, Serialize, Deserialize)]
pub enum Fault {
    /// It may pass.
    #[error("{0}")]
    Unreachable(String),
    #[error("{0}")]
    Refused(String),
}

pub type Reply = Result<Answer, Fault>;
