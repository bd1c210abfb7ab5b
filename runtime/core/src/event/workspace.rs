//! The events that record files.

use super::is_default;
use crate::{ids::Seq, named_enum};
use serde::{Deserialize, Serialize};
use std::{
    ffi::OsStr,
    fmt,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

named_enum! {
    /// Whether a checkpoint was taken before its turn or after.
    pub enum CheckpointPhase { Before = "before", After = "after" }
}

/// The state of the git repository at one end of a turn.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Checkpoint {
    pub turn: u32,
    pub phase: CheckpointPhase,
    pub cwd: PathBuf,
    #[serde(flatten)]
    pub git: GitState,
    #[serde(default, skip_serializing_if = "is_default")]
    pub error: Option<String>,
}

/// What git says of a working tree.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct GitState {
    #[serde(skip_serializing_if = "is_default")]
    pub branch: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub status: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub diff_stat: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub diff: Option<String>,
}

/// The BLAKE3 hash that names stored content.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Digest(pub [u8; 32]);

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        Self(blake3::hash(bytes).into())
    }

    pub fn from_hex(hex: &str) -> Option<Self> {
        blake3::Hash::from_hex(hex)
            .ok()
            .map(|hash| Self(hash.into()))
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&blake3::Hash::from(self.0).to_hex())
    }
}

impl Serialize for Digest {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            serializer.collect_str(self)
        } else {
            serializer.serialize_bytes(&self.0)
        }
    }
}

impl<'de> Deserialize<'de> for Digest {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let digest = if deserializer.is_human_readable() {
            Self::from_hex(&String::deserialize(deserializer)?)
        } else {
            let bytes = <&[u8]>::deserialize(deserializer)?;
            bytes.try_into().ok().map(Self)
        };
        digest.ok_or_else(|| serde::de::Error::custom("not a hash"))
    }
}

/// A path below the workspace. In JSON it is a string, or an array of bytes when it is not UTF-8.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RelPath(pub Vec<u8>);

impl RelPath {
    pub fn as_path(&self) -> &Path {
        Path::new(OsStr::from_bytes(&self.0))
    }
}

impl From<&Path> for RelPath {
    fn from(path: &Path) -> Self {
        Self(path.as_os_str().as_bytes().to_vec())
    }
}

impl fmt::Display for RelPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&String::from_utf8_lossy(&self.0))
    }
}

impl Serialize for RelPath {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable()
            && let Ok(text) = str::from_utf8(&self.0)
        {
            return serializer.serialize_str(text);
        }
        serializer.serialize_bytes(&self.0)
    }
}

impl<'de> Deserialize<'de> for RelPath {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged)]
        #[serde(expecting = "expected a path, as a string or an array of bytes")]
        enum JsonPath {
            Text(String),
            Bytes(Vec<u8>),
        }
        if !deserializer.is_human_readable() {
            return Ok(Self(<&[u8]>::deserialize(deserializer)?.to_vec()));
        }
        Ok(match JsonPath::deserialize(deserializer)? {
            JsonPath::Text(text) => Self(text.into_bytes()),
            JsonPath::Bytes(bytes) => Self(bytes),
        })
    }
}

/// A file or a symbolic link at one moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Version {
    pub content: Digest,
    /// Permission bits, or [`Self::LINK`].
    pub mode: u32,
}

impl Version {
    pub const LINK: u32 = 0o120_000;

    pub fn is_link(&self) -> bool {
        self.mode == Self::LINK
    }
}

/// A file that was added, changed or deleted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Change {
    pub path: RelPath,
    pub before: Option<Version>,
    pub after: Option<Version>,
}

impl Change {
    /// The change that takes this one back.
    #[must_use]
    pub fn reversed(&self) -> Self {
        Self {
            path: self.path.clone(),
            before: self.after,
            after: self.before,
        }
    }

    /// The letter that git shows for such a change.
    pub fn letter(&self) -> char {
        match (self.before, self.after) {
            (None, _) => 'A',
            (_, None) => 'D',
            _ => 'M',
        }
    }
}

/// One state of the project's files, whether or not it is on any disk: a snapshot, and changes on top of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tree {
    pub snapshot: Digest,
    /// In the order that they were made. A later change of a path follows on from an earlier one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub changes: Vec<Change>,
}

/// A file that differs but that an undo leaves, and why.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Skipped {
    pub path: RelPath,
    pub reason: String,
    /// The change may be someone else's. Otherwise it is the turn's, and no copy was kept.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unattributed: bool,
}

/// The workspace as a turn found it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Snapshot {
    pub turn: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub id: Option<Digest>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub error: Option<String>,
}

/// The files that a turn changed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Changes {
    pub turn: u32,
    pub files: Vec<Change>,
    /// Changed too, but with no copy kept, or perhaps by someone else.
    #[serde(skip_serializing_if = "is_default")]
    pub skipped: Vec<Skipped>,
    /// The folders that hold added files and were there before, so that an undo leaves them.
    #[serde(skip_serializing_if = "is_default")]
    pub folders: Vec<RelPath>,
    #[serde(skip_serializing_if = "is_default")]
    pub error: Option<String>,
}

/// A turn's changes are being taken back. It is logged before the first file is touched, so that a
/// killed undo can be finished.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Undo {
    pub turn: u32,
    /// The earlier turns that go with it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub earlier: Vec<u32>,
    /// It takes back an earlier undo, or puts in a task's work.
    pub redo: bool,
    /// It concerns only this task of a team.
    #[serde(default, skip_serializing_if = "is_default")]
    pub task: Option<crate::ids::TaskId>,
    pub files: Vec<Change>,
}

impl Undo {
    pub fn turns(&self) -> impl Iterator<Item = u32> {
        self.earlier.iter().copied().chain([self.turn])
    }

    /// Such as "turn 2" or "turns 1 to 3".
    pub fn name_turns(&self) -> String {
        match self.earlier.first() {
            Some(first) => format!("turns {first} to {}", self.turn),
            None => format!("turn {}", self.turn),
        }
    }
}

/// The undo that was logged at `undo` has finished.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Undone {
    pub undo: Seq,
    /// Changed since, and so left alone.
    pub kept: Vec<RelPath>,
}
