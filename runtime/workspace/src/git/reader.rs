//! Reads the sides of a diff, from git's objects and from the working tree, within a budget.

use super::{Repository, git_error};
use crate::{
    Result, apply,
    patch::{GITLINK, Side},
    scan::{FileTime, Stat, as_path},
};
use bstr::ByteSlice;
use gix::{
    ObjectId,
    index::{Entry, entry::stat::Time},
    worktree::stack::state::attributes::Source,
};
use std::{io::Read, path::Path};
use troupe_core::event::Version;
use troupe_core::secrets::{is_env_file, is_key_file};
use troupe_task::OrTrace;

/// A larger file is reported as a changed binary, unread.
const MAX_FILE_BYTES: u64 = 32_000_000;
/// The same for all that follow, once this much has been read.
const MAX_TOTAL_BYTES: u64 = 256_000_000;

/// A file as a tree or the index names it.
#[derive(Clone, Copy, PartialEq)]
pub struct Blob {
    pub mode: u32,
    pub id: ObjectId,
}

impl Blob {
    pub fn of(entry: &Entry) -> Self {
        Self {
            mode: entry.mode.bits(),
            id: entry.id,
        }
    }
}

/// What the working tree has at a path in the index.
pub enum WorkingFile {
    /// The same as the index, as far as can be told without reading it.
    AsIndexed,
    Missing,
    /// It had to be read, and may yet be the same.
    Read(Side),
}

/// Reads content for one comparison of a repository.
pub struct Reader<'a> {
    repository: &'a Repository,
    pipeline: gix::filter::Pipeline<'a>,
    attributes: gix::AttributeStack<'a>,
    /// `core.fileMode`.
    trusts_modes: bool,
    bytes_read: u64,
}

impl<'a> Reader<'a> {
    pub fn new(repository: &'a Repository) -> Result<Self> {
        let repo = &repository.repo;
        let attributes = || {
            repo.attributes_only(&repository.index, Source::WorktreeThenIdMapping)
                .map_err(git_error)
        };
        let pipeline =
            gix::filter::Pipeline::new(repo, attributes()?.detach()).map_err(git_error)?;
        let trusts_modes = repo
            .config_snapshot()
            .boolean("core.fileMode")
            .unwrap_or(true);
        Ok(Self {
            repository,
            pipeline,
            attributes: attributes()?,
            trusts_modes,
            bytes_read: 0,
        })
    }

    /// Counts a file against the budget, and says whether it may be read.
    fn reserve(&mut self, size: u64) -> bool {
        if size > MAX_FILE_BYTES {
            return false;
        }
        self.bytes_read += size;
        self.bytes_read <= MAX_TOTAL_BYTES
    }

    /// A side with this content, which is binary too if its attributes say `-diff`.
    fn side(&mut self, path: &[u8], mode: u32, bytes: Vec<u8>) -> Side {
        let mut matches = self.attributes.selected_attribute_matches(["diff"]);
        if let Ok(entry) = self.attributes.at_entry(path.as_bstr(), None) {
            entry.matching_attributes(&mut matches);
        }
        let has_no_diff = matches
            .iter_selected()
            .any(|found| found.assignment.state == gix::attrs::StateRef::Unset);
        let mut side = Side::new(path, mode, bytes);
        side.binary |= has_no_diff;
        side
    }

    /// The file as git has stored it, if there is one.
    pub fn stored(&mut self, path: &[u8], blob: Option<Blob>) -> Result<Option<Side>> {
        let Some(Blob { mode, id }) = blob else {
            return Ok(None);
        };
        if mode == GITLINK {
            return Ok(Some(submodule_side(path, id)));
        }
        let repository = self.repository;
        let size = repository.repo.find_header(id).map_err(git_error)?.size();
        if !self.reserve(size) {
            return Ok(Some(unread_side(path, mode, id, size)));
        }
        let object = repository.repo.find_object(id).map_err(git_error)?.detach();
        Ok(Some(Side {
            id,
            ..self.side(path, mode, object.data)
        }))
    }

    /// A file that git does not know. One that may hold keys is not read.
    pub fn untracked(&mut self, path: &[u8], stat: &Stat, is_wanted: bool) -> Side {
        let name = as_path(path)
            .file_name()
            .unwrap_or_default()
            .to_string_lossy();
        let is_shown = is_wanted && !is_key_file(&name) && !is_env_file(&name);
        match is_shown.then(|| self.read_file(path, stat.size)).flatten() {
            Some(bytes) => self.side(path, stat.mode, bytes),
            None => unread_side(path, stat.mode, gix::hash::Kind::Sha1.null(), stat.size),
        }
    }

    /// The file as `git add` would store it.
    pub fn working(&mut self, path: &[u8], stat: &Stat, entry: &Entry) -> Result<Side> {
        let mode = self.working_mode(stat, entry);
        let Some(raw) = self.read_file(path, stat.size) else {
            return Ok(unread_side(path, mode, entry.id.kind().null(), stat.size));
        };
        if stat.is_link() {
            return Ok(self.side(path, mode, raw));
        }
        let mut converted = Vec::new();
        self.pipeline
            .convert_to_git(&raw[..], as_path(path), &self.repository.index)
            .map_err(git_error)?
            .read_to_end(&mut converted)?;
        Ok(self.side(path, mode, converted))
    }

    fn read_file(&mut self, path: &[u8], size: u64) -> Option<Vec<u8>> {
        if !self.reserve(size) {
            return None;
        }
        let file = self.repository.top.join(as_path(path));
        let read = apply::read(&file, MAX_FILE_BYTES).or_trace("reading a changed file")?;
        read.map(|(_, bytes)| bytes)
    }

    /// The file's mode, or the index's where the config says that the file system cannot show it.
    fn working_mode(&self, stat: &Stat, entry: &Entry) -> u32 {
        if stat.is_link() {
            return Version::LINK;
        }
        let indexed = entry.mode.bits();
        let is_trusted = if indexed == Version::LINK {
            let config = self.repository.repo.config_snapshot();
            config.boolean("core.symlinks").unwrap_or(true)
        } else {
            self.trusts_modes
        };
        if is_trusted { stat.mode } else { indexed }
    }

    /// What the working tree has of a submodule. Only its commit is compared: looking inside would
    /// mean trusting a second repository's config.
    pub fn submodule(&self, path: &[u8], entry: &Entry) -> WorkingFile {
        let folder = self.repository.top.join(as_path(path));
        if !folder.is_dir() {
            return WorkingFile::Missing;
        }
        match checked_out_commit(&folder) {
            Some(id) if id != entry.id => WorkingFile::Read(submodule_side(path, id)),
            _ => WorkingFile::AsIndexed,
        }
    }

    /// Whether the file is surely as the index has it, without reading it.
    pub fn is_clean(&self, stat: &Stat, entry: &Entry) -> bool {
        // A file that is no older than the index may have changed again in the same tick.
        let written = self.repository.index.timestamp();
        let is_racy = stat.modified >= (written.unix_seconds(), written.nanoseconds());
        let indexed_mode = entry.mode.bits();
        let same_type = stat.is_link() == (indexed_mode == Version::LINK);
        let same_permissions =
            stat.is_link() || !self.trusts_modes || stat.mode & 0o100 == indexed_mode & 0o100;
        is_same_time(stat.modified, entry.stat.mtime)
            && is_same_time(stat.changed, entry.stat.ctime)
            && stat.size as u32 == entry.stat.size
            && same_type
            && same_permissions
            && !is_racy
    }
}

fn is_same_time((seconds, nanoseconds): FileTime, indexed: Time) -> bool {
    seconds as u32 == indexed.secs && (indexed.nsecs == 0 || nanoseconds == indexed.nsecs)
}

fn checked_out_commit(folder: &Path) -> Option<ObjectId> {
    let repo = gix::open_opts(folder.join(".git"), gix::open::Options::isolated()).ok()?;
    let head = repo.head_id().ok()?;
    Some(head.detach())
}

fn submodule_side(path: &[u8], id: ObjectId) -> Side {
    let text = format!("Subproject commit {id}\n");
    Side {
        id,
        ..Side::new(path, GITLINK, text.into_bytes())
    }
}

fn unread_side(path: &[u8], mode: u32, id: ObjectId, size: u64) -> Side {
    Side {
        id,
        size,
        binary: true,
        ..Side::new(path, mode, Vec::new())
    }
}
