//! A base's own record: its model, its format and what it was made from.

use crate::{KnowledgeError, KnowledgeStore, Result};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::{
    fs::{self, File},
    io::{ErrorKind, Write},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};
use tempfile::NamedTempFile;
use troupe_core::event::Digest;
use troupe_task::OrTrace;

pub const FORMAT: u32 = 1;
pub const RECORD: &str = "base.json";

/// The record of one knowledge base.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BaseInfo {
    pub format: u32,
    pub name: String,
    /// Tells it from an earlier base of the same name.
    pub id: String,
    pub model: String,
    pub dimensions: usize,
    pub sources: Vec<PathBuf>,
    /// What was hidden whenever it was added to, which following its folders must not read either.
    /// `None` in a base that has not kept that.
    pub hidden: Option<Vec<PathBuf>>,
    pub files: usize,
    /// How many passages it has. Zero while it is being indexed.
    pub chunks: usize,
}

impl BaseInfo {
    /// Adds the paths that the base did not have before.
    pub(crate) fn add_sources(&mut self, paths: &[PathBuf]) {
        let mut new = paths.to_vec();
        new.retain(|path| !self.sources.contains(path));
        self.sources.extend(new);
    }

    /// Keeps those of `hidden` that bear on its sources, and adds to `hidden` those that it has kept before.
    pub(crate) fn share_hidden(&mut self, hidden: &mut Vec<PathBuf>) {
        let is_inside =
            |path: &&PathBuf| self.sources.iter().any(|source| path.starts_with(source));
        let kept = self.hidden.get_or_insert_default();
        kept.extend(hidden.iter().filter(is_inside).cloned());
        kept.sort();
        kept.dedup();
        hidden.extend_from_slice(kept);
    }
}

/// Reads a JSON file. `None` if it is missing.
pub fn read<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        read => read?,
    };
    serde_json::from_slice(&bytes)
        .map(Some)
        .map_err(|error| KnowledgeError::DamagedRecord {
            path: path.into(),
            error,
        })
}

/// Replaces a JSON file in one step.
pub fn write(path: &Path, value: &impl Serialize) -> Result<()> {
    let mut draft = NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    let json = serde_json::to_vec(value).map_err(KnowledgeError::EncodeRecord)?;
    draft.write_all(&json)?;
    draft.as_file().sync_data()?;
    draft
        .persist(path)
        .map_err(|failure| KnowledgeError::ReplaceRecord(failure.error))?;
    Ok(())
}

/// The record of the base in `folder`. Its format is read first, since a newer one may have other fields.
pub fn read_record(folder: &Path) -> Result<Option<BaseInfo>> {
    #[derive(Deserialize)]
    struct Header {
        format: u32,
    }
    let path = folder.join(RECORD);
    if let Some(Header { format }) = read::<Header>(&path)?
        && format > FORMAT
    {
        return Err(KnowledgeError::NewerFormat {
            folder: folder.into(),
            format,
        });
    }
    read(&path)
}

/// The bases in a folder, by name.
pub fn list(folder: &Path) -> Vec<Result<BaseInfo>> {
    let folders = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut bases: Vec<_> = folders
        .filter_map(|folder| read_record(&folder.path()).transpose())
        .collect();
    bases.sort_by_key(|base| base.as_ref().ok().map(|base| base.name.clone()));
    bases
}

impl KnowledgeStore {
    /// A base's folder, named by a hash: a name is free text, and lancedb reads its folder as a URL.
    pub(crate) fn base_folder(&self, name: &str) -> PathBuf {
        self.folder
            .join(format!("{:.16}", Digest::of(name.as_bytes())))
    }

    pub(crate) fn find(&self, name: &str) -> Result<Option<BaseInfo>> {
        read_record(&self.base_folder(name))
    }

    /// The record of a base that must exist.
    pub fn base(&self, name: &str) -> Result<BaseInfo> {
        self.find(name)?
            .ok_or_else(|| KnowledgeError::UnknownBase { name: name.into() })
    }

    /// Every base, by name. One that cannot be read is given as its fault.
    pub fn list(&self) -> Vec<Result<BaseInfo>> {
        list(&self.folder)
    }

    /// Locks a base until the file is dropped, so that one process changes it at a time. Readers
    /// take no lock.
    pub(crate) fn lock(&self, name: &str) -> Result<File> {
        let folder = self.base_folder(name);
        fs::DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&folder)?;
        let lock = File::create(folder.join("lock"))?;
        lock.try_lock()
            .map_err(|_| KnowledgeError::Locked { name: name.into() })?;
        Ok(lock)
    }

    /// Deletes a base, even one whose record cannot be read.
    pub fn remove(&self, name: &str) -> Result<()> {
        let folder = self.base_folder(name);
        if !folder.exists() {
            return self.base(name).map(drop);
        }
        let _lock = self.lock(name)?;
        fs::remove_file(folder.join(RECORD)).or_trace("removing a base's record");
        fs::remove_dir_all(folder)?;
        Ok(())
    }
}
