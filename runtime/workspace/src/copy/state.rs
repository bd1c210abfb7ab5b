//! What is stored beside a member's copy, so that another process can take it up.

use super::mirror::RealTree;
use crate::{Result, WorkspaceError, scan::FileTime};
use serde::{Deserialize, Serialize};
use std::{
    fs,
    io::{self, ErrorKind},
    path::{Path, PathBuf},
};
use troupe_core::{
    event::{Change, Digest, RelPath, Tree, Version},
    ids::Seq,
};

const FORMAT: u32 = 2;
const FILE: &str = "state.json";

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SavedState {
    format: u32,
    /// What the member's work is measured from.
    pub base: Tree,
    /// The round of work that the files were made ready for.
    pub round: Seq,
    pub storage: Storage,
    /// The copy is to be brought to its base with these changes before it is used.
    pub pending: Option<Vec<Change>>,
    /// The paths of the earlier work that this round began with.
    pub begun_with: Vec<RelPath>,
    /// When `setup` had run in this round.
    pub set_up: Option<FileTime>,
    /// What `setup` has changed, which is not the member's work.
    pub by_setup: Vec<Change>,
    /// The paths of the member's own work, while `setup` runs after it.
    pub own_paths: Option<Vec<RelPath>>,
    /// Versions of the person's that an overlay of format 1 showed when the member first wrote those files.
    pub shown: Vec<(RelPath, Option<Version>)>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Storage {
    /// An overlay, on the layer of this snapshot.
    Overlay(Digest),
    Real(RealTree),
}

/// An overlay of format 1 lay on the project itself, and its base serves as the layer.
#[derive(Deserialize)]
struct Format1 {
    tree: Option<PathBuf>,
    base: Digest,
    pending: Option<Vec<Change>>,
    shown: Vec<(RelPath, Option<Version>)>,
}

#[derive(Deserialize)]
struct Header {
    format: u32,
}

impl SavedState {
    pub fn new(base: Tree, round: Seq, storage: Storage) -> Self {
        Self {
            format: FORMAT,
            base,
            round,
            storage,
            pending: None,
            begun_with: Vec::new(),
            set_up: None,
            by_setup: Vec::new(),
            own_paths: None,
            shown: Vec::new(),
        }
    }

    /// The state of the copy in `folder`. `None` if there is no copy, or only part of one.
    pub fn load(folder: &Path) -> Result<Option<Self>> {
        let json = match fs::read(folder.join(FILE)) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            read => read?,
        };
        let header: Header = serde_json::from_slice(&json).map_err(io::Error::from)?;
        let state = match header.format {
            1 => serde_json::from_slice(&json).map(|old| Self::migrated(old, folder)),
            FORMAT => serde_json::from_slice(&json),
            _ => {
                return Err(WorkspaceError::NewerCopy {
                    folder: folder.into(),
                });
            }
        };
        Ok(Some(state.map_err(io::Error::from)?))
    }

    fn migrated(old: Format1, folder: &Path) -> Self {
        let storage = match old.tree {
            Some(workspace) => Storage::Real(RealTree {
                top: folder.join("tree"),
                workspace,
                is_moved: true,
                since: FileTime::default(),
                borrowed: Vec::new(),
            }),
            None => Storage::Overlay(old.base),
        };
        let base = Tree {
            snapshot: old.base,
            changes: Vec::new(),
        };
        Self {
            pending: old.pending,
            shown: old.shown,
            set_up: Some(FileTime::default()),
            ..Self::new(base, 0, storage)
        }
    }

    pub fn save(&self, folder: &Path) -> io::Result<()> {
        troupe_sandbox::replace_file(&folder.join(FILE), &serde_json::to_vec(self)?)
    }

    pub fn remove(folder: &Path) -> io::Result<()> {
        troupe_sandbox::remove_tree(&folder.join(FILE))
    }

    pub fn real_tree(self) -> Option<RealTree> {
        match self.storage {
            Storage::Real(tree) => Some(tree),
            Storage::Overlay(_) => None,
        }
    }
}
