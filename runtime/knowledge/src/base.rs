//! A base's own record: its model, its format and what it was made from.

use crate::{KnowledgeError, Library, Result, failed};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::{
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
};
use troupe_core::event::Digest;

pub const FORMAT: u32 = 1;
pub const RECORD: &str = "base.json";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BaseInfo {
    pub format: u32,
    pub name: String,
    pub id: String,
    pub model: String,
    pub dimensions: usize,
    pub sources: Vec<PathBuf>,
    pub files: usize,
    pub chunks: usize,
}

pub fn read<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    match fs::read(path) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(None),
        bytes => serde_json::from_slice(&bytes.map_err(failed)?)
            .map(Some)
            .map_err(|error| {
                failed(format!(
                    "{} is damaged ({error}); remove the base and add it again",
                    path.display()
                ))
            }),
    }
}

pub fn write(path: &Path, value: &impl Serialize) -> Result<()> {
    let mut draft =
        tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path)).map_err(failed)?;
    draft
        .write_all(&serde_json::to_vec(value).map_err(failed)?)
        .and_then(|()| draft.as_file().sync_data())
        .map_err(failed)?;
    draft.persist(path).map(drop).map_err(failed)
}

fn read_record(folder: &Path) -> Result<Option<BaseInfo>> {
    #[derive(Deserialize)]
    struct Version {
        format: u32,
    }
    match read(&folder.join(RECORD))? {
        Some(Version { format }) if format > FORMAT => Err(failed(format!(
            "{} is in format {format}, from a newer troupe; upgrade to use it",
            folder.display()
        ))),
        _ => read(&folder.join(RECORD)),
    }
}

impl Library {
    /// A name is free text, and lancedb reads its folder as a URL.
    pub(crate) fn base_folder(&self, name: &str) -> PathBuf {
        self.folder
            .join(format!("{:.16}", Digest::of(name.as_bytes())))
    }

    pub(crate) fn find(&self, name: &str) -> Result<Option<BaseInfo>> {
        read_record(&self.base_folder(name))
    }

    pub fn base(&self, name: &str) -> Result<BaseInfo> {
        self.find(name)?.ok_or_else(|| {
            KnowledgeError::Usage(format!(
                "there is no knowledge base `{name}`; `troupe kb list` shows them"
            ))
        })
    }

    /// One that cannot be read is given as its fault.
    pub fn list(&self) -> Vec<Result<BaseInfo>> {
        let folders = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        let mut bases: Vec<_> = folders
            .filter_map(|folder| read_record(&folder.path()).transpose())
            .collect();
        bases.sort_by_key(|base| base.as_ref().ok().map(|base| base.name.clone()));
        bases
    }

    /// One process changes a base at a time. Readers take no lock.
    pub(crate) fn lock(&self, name: &str) -> Result<File> {
        let folder = self.base_folder(name);
        std::os::unix::fs::DirBuilderExt::mode(fs::DirBuilder::new().recursive(true), 0o700)
            .create(&folder)
            .map_err(failed)?;
        let lock = File::create(folder.join("lock")).map_err(failed)?;
        lock.try_lock().map_err(|_| {
            failed(format!(
                "another process is changing the knowledge base `{name}`; wait for it to finish"
            ))
        })?;
        Ok(lock)
    }

    pub fn remove(&self, name: &str) -> Result<()> {
        let folder = self.base_folder(name);
        if !folder.exists() {
            return self.base(name).map(drop);
        }
        let _lock = self.lock(name)?;
        fs::remove_file(folder.join(RECORD)).ok();
        fs::remove_dir_all(folder).map_err(failed)
    }
}
