//! What a base remembers of each of its files, which shows what must be indexed again.

use crate::{
    Result, base,
    sources::{Listing, Stamp},
};
use serde::{Deserialize, Serialize};
use std::{
    collections::BTreeMap,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError},
};
use troupe_core::event::Digest;
use troupe_task::blocking;

pub const FILES: &str = "files.json";

/// What a base remembers of one file.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FileRecord {
    /// Zero while the file is being indexed.
    pub stamp: Stamp,
    pub content: Option<Digest>,
    /// Why it could not be read.
    pub fault: Option<String>,
}

impl FileRecord {
    /// Whether it was left out before Word documents and UTF-16 could be read.
    pub fn may_be_readable_now(&self) -> bool {
        self.fault
            .as_ref()
            .is_some_and(|fault| fault.starts_with("it is not UTF-8 text, HTML or PDF"))
    }
}

type Records = BTreeMap<String, FileRecord>;

/// The records of a base's files, and where they are stored. Clones share the records until one changes them.
#[derive(Clone, Default)]
pub struct Catalog {
    path: PathBuf,
    records: Arc<Records>,
}

/// The files to remove from a base, and those to read.
#[derive(Default)]
pub struct Plan {
    pub gone: Vec<String>,
    pub stale: Vec<StaleFile>,
}

/// A file that is new, or whose stamp has changed.
pub struct StaleFile {
    pub path: String,
    pub stamp: Stamp,
}

impl Catalog {
    pub async fn save(&self) -> Result<()> {
        let Self { path, records } = self.clone();
        blocking(move || base::write(&path, &*records)).await?
    }

    /// Whether both come from one parse, and neither has been changed since.
    pub fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.records, &other.records)
    }

    /// The stamp of a file as it was indexed.
    pub fn stamp(&self, path: &str) -> Option<Stamp> {
        self.records.get(path).map(|record| record.stamp)
    }

    /// Marks a file as being indexed, and gives the record that it had.
    pub fn mark(&mut self, path: &str) -> FileRecord {
        Arc::make_mut(&mut self.records)
            .insert(path.into(), FileRecord::default())
            .unwrap_or_default()
    }

    pub fn extend(&mut self, records: Records) {
        Arc::make_mut(&mut self.records).extend(records);
    }

    pub fn remove(&mut self, path: &str) {
        Arc::make_mut(&mut self.records).remove(path);
    }

    /// The work that would bring the files below `roots` in line with `listing`.
    pub fn plan(&self, listing: &Listing, roots: &[PathBuf]) -> Plan {
        let mut plan = Plan::default();
        for path in self.records.keys() {
            if !listing.files.contains_key(path)
                && roots.iter().any(|root| Path::new(path).starts_with(root))
            {
                plan.gone.push(path.clone());
            }
        }
        for (path, &stamp) in &listing.files {
            let record = self.records.get(path);
            if record.is_none_or(|record| record.stamp != stamp || record.may_be_readable_now()) {
                let path = path.clone();
                plan.stale.push(StaleFile { path, stamp });
            }
        }
        plan
    }

    pub fn readable_files(&self) -> usize {
        let records = self.records.values();
        records.filter(|record| record.fault.is_none()).count()
    }

    /// Each of the listed files that could not be read, and why.
    pub fn faults(&self, listing: &Listing) -> Vec<(String, String)> {
        let mut faults = Vec::new();
        for (path, record) in self.records.iter() {
            if let Some(fault) = &record.fault
                && listing.files.contains_key(path)
            {
                faults.push((path.clone(), fault.clone()));
            }
        }
        faults
    }
}

/// Reads a base's catalog, and parses it again only when its file has been replaced. Clones share the last parse.
#[derive(Clone)]
pub struct CatalogReader {
    path: PathBuf,
    last: Arc<Mutex<Option<Parsed>>>,
}

struct Parsed {
    /// The file's inode and stamp, if there was one.
    version: Option<(u64, Stamp)>,
    records: Arc<Records>,
}

impl CatalogReader {
    /// For the base in `folder`.
    pub fn new(folder: &Path) -> Self {
        Self {
            path: folder.join(FILES),
            last: Arc::default(),
        }
    }

    /// It blocks.
    pub fn read(&self) -> Result<Catalog> {
        let mut last = self.last.lock().unwrap_or_else(PoisonError::into_inner);
        // Before the content, so that a file which is replaced in between is parsed again next time.
        let metadata = self.path.metadata().ok();
        let version = metadata.map(|metadata| (metadata.ino(), Stamp::of(&metadata)));
        let records = match last.take() {
            Some(parsed) if parsed.version == version => parsed.records,
            _ => Arc::new(base::read::<Records>(&self.path)?.unwrap_or_default()),
        };
        let catalog = Catalog {
            path: self.path.clone(),
            records: records.clone(),
        };
        *last = Some(Parsed { version, records });
        Ok(catalog)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_record_is_stored_as_earlier_versions_stored_it() {
        let json = r#"{"stamp":[1,2,3],"content":null,"fault":"it holds a private key"}"#;
        let record: FileRecord = serde_json::from_str(json).unwrap();
        assert_eq!(record.stamp.size, 1);
        assert_eq!(serde_json::to_string(&record).unwrap(), json);
    }

    async fn save_with(reader: &CatalogReader, path: &str) {
        let mut catalog = reader.read().unwrap();
        catalog.mark(path);
        catalog.save().await.unwrap();
    }

    #[tokio::test]
    async fn an_unchanged_catalog_is_parsed_once() {
        let folder = tempfile::tempdir().unwrap();
        let reader = CatalogReader::new(folder.path());
        save_with(&reader, "a").await;
        let first = reader.read().unwrap();
        assert!(first.is_same(&reader.read().unwrap()));
    }

    #[tokio::test]
    async fn a_catalog_that_was_replaced_is_read_again() {
        let folder = tempfile::tempdir().unwrap();
        let reader = CatalogReader::new(folder.path());
        save_with(&reader, "a").await;
        save_with(&reader, "b").await;
        assert!(reader.read().unwrap().stamp("b").is_some());
    }
}
