//! Brings a base up to date with its sources, a batch of files at a time.
//!
//! A batch is one commit, so the base can be searched meanwhile. Its files are marked before the commit
//! and recorded after it, so a kill costs that batch at most.

use crate::{
    BaseInfo, Embedder, KnowledgeError, KnowledgeStore, Result,
    base::{self, FORMAT, RECORD},
    documents::{self, Passage},
    protocol::Row,
    sources::{Listing, Sources, Stamp},
    table::Passages,
};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
    time::SystemTime,
};
use troupe_core::{event::Digest, secrets::Masker};
use troupe_task::{OrTrace, blocking};

const FILES: &str = "files.json";
const BATCH_FILES: usize = 2000;
const BATCH_BYTES: u64 = 300_000;
const DELETE_FILES: usize = 500;

/// What adding to a base did, counted in files.
#[derive(Debug, Default, Serialize)]
pub struct IndexOutcome {
    pub changed: usize,
    pub unchanged: usize,
    pub removed: usize,
    /// How many passages the base has now.
    pub chunks: usize,
    /// Each file that was left out, and why.
    pub unread: Vec<(String, String)>,
}

/// A callback that is told the bytes done, and the bytes in all.
pub type Progress<'a> = &'a (dyn Fn(u64, u64) + Send + Sync);

/// What a base remembers of one file.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct FileRecord {
    /// Zero while the file is being indexed.
    stamp: Stamp,
    content: Option<Digest>,
    /// Why it could not be read.
    fault: Option<String>,
}

impl FileRecord {
    /// Whether it was left out before Word documents and UTF-16 could be read.
    fn may_be_readable_now(&self) -> bool {
        self.fault
            .as_ref()
            .is_some_and(|fault| fault.starts_with("it is not UTF-8 text, HTML or PDF"))
    }
}

/// The stamp of each file of the base in `folder`, as it was indexed. It blocks.
pub(crate) fn stamps_in(folder: &Path) -> Result<BTreeMap<String, Stamp>> {
    let records = Catalog::load(folder.join(FILES))?.records.into_iter();
    Ok(records.map(|(path, record)| (path, record.stamp)).collect())
}

/// What must have been hidden from a base that does not say: the files that it lacks, although they were there when it
/// was last indexed. It blocks.
fn left_out(folder: &Path, paths: Vec<PathBuf>) -> Result<Vec<PathBuf>> {
    let known = stamps_in(folder)?;
    let Ok(catalog) = folder.join(FILES).metadata() else {
        return Ok(Vec::new());
    };
    let indexed = Stamp::of(&catalog);
    let mut files = Sources::at(paths).list()?.files;
    files.retain(|path, stamp| stamp.is_before(indexed) && !known.contains_key(path));
    Ok(files.into_keys().map(PathBuf::from).collect())
}

/// The records of a base's files, and where they are stored.
struct Catalog {
    path: PathBuf,
    records: BTreeMap<String, FileRecord>,
}

impl Catalog {
    fn load(path: PathBuf) -> Result<Self> {
        let records = base::read(&path)?.unwrap_or_default();
        Ok(Self { path, records })
    }

    fn save(&self) -> Result<()> {
        base::write(&self.path, &self.records)
    }

    /// Marks a file as being indexed, and gives the record that it had.
    fn mark(&mut self, path: &str) -> FileRecord {
        self.records
            .insert(path.into(), FileRecord::default())
            .unwrap_or_default()
    }

    /// The work that would bring the files below `roots` in line with `listing`.
    fn plan<'a>(&self, listing: &'a Listing, roots: &[PathBuf]) -> Plan<'a> {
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
                plan.stale.push(StaleFile { path, stamp });
            }
        }
        plan
    }

    fn readable_files(&self) -> usize {
        let records = self.records.values();
        records.filter(|record| record.fault.is_none()).count()
    }

    /// Each of the listed files that could not be read, and why.
    fn faults(&self, listing: &Listing) -> Vec<(String, String)> {
        let mut faults = Vec::new();
        for path in listing.files.keys() {
            if let Some(record) = self.records.get(path)
                && let Some(fault) = &record.fault
            {
                faults.push((path.clone(), fault.clone()));
            }
        }
        faults
    }
}

/// The files to remove from a base, and those to read.
#[derive(Default)]
struct Plan<'a> {
    gone: Vec<String>,
    stale: Vec<StaleFile<'a>>,
}

/// A file that is new, or whose stamp has changed.
struct StaleFile<'a> {
    path: &'a str,
    stamp: Stamp,
}

fn total_bytes(files: &[StaleFile<'_>]) -> u64 {
    files.iter().map(|file| file.stamp.size).sum()
}

/// How many of `files` make the next batch. Batches grow with the bytes that are `done`, since each
/// commit costs more as the base does.
fn batch_length(files: &[StaleFile<'_>], done: u64) -> usize {
    let room = BATCH_BYTES.max(done / 10);
    let mut bytes = 0;
    let mut length = 0;
    while length < files.len().min(BATCH_FILES) && bytes <= room {
        bytes += files[length].stamp.size;
        length += 1;
    }
    length
}

/// A file that was read for a batch.
struct Document {
    path: String,
    record: FileRecord,
    /// `None` if its content is as it was.
    passages: Option<Vec<Passage>>,
}

impl Document {
    fn read(path: String, mut record: FileRecord, embedder: &Embedder, masker: &Masker) -> Self {
        let file = Path::new(&path);
        let bytes = fs::read(file).map_err(|error| error.to_string());
        let content = bytes.as_ref().ok().map(|bytes| Digest::of(bytes));
        if content.is_some() && content == record.content && !record.may_be_readable_now() {
            return Self {
                path,
                record,
                passages: None,
            };
        }
        record.content = content;
        let passages = match bytes.and_then(|bytes| documents::read(file, bytes)) {
            Ok(text) => {
                record.fault = None;
                documents::passages(file, &masker.mask(&text), embedder)
            }
            Err(fault) => {
                record.fault = Some(fault);
                Vec::new()
            }
        };
        Self {
            path,
            record,
            passages: Some(passages),
        }
    }
}

/// A batch that is ready to be committed.
#[derive(Default)]
struct Embedded {
    /// Each file's new record.
    records: BTreeMap<String, FileRecord>,
    /// The files whose content changed.
    changed: Vec<String>,
    /// The passages of those files.
    rows: Vec<Row>,
}

/// Reads a batch of files, and embeds those whose content differs from their record's.
fn embed(
    batch: Vec<(String, FileRecord)>,
    embedder: &Embedder,
    masker: &Masker,
) -> Result<Embedded> {
    let documents: Vec<Document> = batch
        .into_par_iter()
        .map(|(path, record)| Document::read(path, record, embedder, masker))
        .collect();
    let windows: Vec<&str> = documents
        .iter()
        .flat_map(|document| document.passages.iter().flatten())
        .flat_map(|passage| &passage.windows)
        .map(String::as_str)
        .collect();
    let mut vectors = embedder.embed(&windows)?.into_iter();

    let mut embedded = Embedded::default();
    for document in documents {
        if let Some(passages) = document.passages {
            embedded.changed.push(document.path.clone());
            for (chunk, passage) in (0..).zip(passages) {
                let own_vectors = vectors.by_ref().take(passage.windows.len());
                embedded.rows.push(Row {
                    path: document.path.clone(),
                    chunk,
                    title: passage.title,
                    text: passage.text,
                    vectors: own_vectors.flatten().collect(),
                    score: 0.0,
                });
            }
        }
        embedded.records.insert(document.path, document.record);
    }
    Ok(embedded)
}

/// Carries out a plan on one base.
struct Indexer<'a> {
    store: &'a KnowledgeStore,
    model: &'a str,
    masker: &'a Arc<Masker>,
    passages: &'a Passages,
    catalog: &'a mut Catalog,
}

impl Indexer<'_> {
    /// Says how many files were indexed anew.
    async fn run(&mut self, plan: &Plan<'_>, progress: Progress<'_>) -> Result<usize> {
        if !plan.gone.is_empty() {
            self.remove(&plan.gone).await?;
        }
        let total = total_bytes(&plan.stale);
        let mut done = 0;
        let mut changed = 0;
        let mut rest = &plan.stale[..];
        while !rest.is_empty() {
            progress(done, total);
            let (batch, later) = rest.split_at(batch_length(rest, done));
            changed += self.index_batch(batch).await?;
            done += total_bytes(batch);
            rest = later;
        }
        self.catalog.save()?;
        Ok(changed)
    }

    /// Marks them all at once, since saving the catalog costs as much as the base is large.
    async fn remove(&mut self, paths: &[String]) -> Result<()> {
        for path in paths {
            self.catalog.mark(path);
        }
        self.catalog.save()?;
        for batch in paths.chunks(DELETE_FILES) {
            self.passages.replace(batch, Vec::new()).await?;
        }
        for path in paths {
            self.catalog.records.remove(path);
        }
        Ok(())
    }

    /// Says how many of the files had new content that could be read.
    async fn index_batch(&mut self, files: &[StaleFile<'_>]) -> Result<usize> {
        let mut batch = Vec::with_capacity(files.len());
        for file in files {
            let mut record = self.catalog.mark(file.path);
            record.stamp = file.stamp;
            batch.push((file.path.to_owned(), record));
        }
        self.catalog.save()?;

        let embedder = self.store.embedder(self.model).await?;
        let masker = Arc::clone(self.masker);
        let Embedded {
            records,
            changed,
            rows,
        } = blocking(move || embed(batch, &embedder, &masker)).await??;
        self.passages.replace(&changed, rows).await?;
        let indexed = changed
            .iter()
            .filter(|path| records[*path].fault.is_none())
            .count();
        self.catalog.records.extend(records);
        Ok(indexed)
    }
}

impl KnowledgeStore {
    /// Adds sources to a base, making it if need be. With none, it follows the ones that the base has.
    pub async fn add(
        &self,
        name: &str,
        mut sources: Sources,
        progress: Progress<'_>,
    ) -> Result<IndexOutcome> {
        check_name(name)?;
        sources.paths = if sources.paths.is_empty() {
            self.base(name)?.sources
        } else {
            canonical_paths(&sources.paths)?
        };
        let _lock = self.lock(name)?;
        let folder = self.base_folder(name);
        let mut base = self.find_or_create(name, &sources).await?;
        let before = base.clone();
        let mut hidden = match base.hidden.take() {
            Some(hidden) => hidden,
            None => {
                let folder = folder.clone();
                let paths = base.sources.clone();
                blocking(move || left_out(&folder, paths)).await??
            }
        };
        if sources.replaces_hidden {
            let is_asked_for =
                |path: &Path| sources.paths.iter().any(|source| path.starts_with(source));
            hidden.retain(|path| !is_asked_for(path));
        }
        base.hidden = Some(hidden);
        base.add_sources(&sources.paths);
        base.share_hidden(&mut sources.hidden);
        if base != before {
            base::write(&folder.join(RECORD), &base)?;
        }

        let mut catalog = Catalog::load(folder.join(FILES))?;
        let sources = Arc::new(sources);
        let to_list = sources.clone();
        let listing = blocking(move || to_list.list()).await??;
        let plan = catalog.plan(&listing, &sources.paths);
        let mut changed = 0;
        if !plan.gone.is_empty() || !plan.stale.is_empty() || base.chunks == 0 {
            // The count is cleared while there is work, so that after a kill the indexes are still finished.
            base.chunks = 0;
            base::write(&folder.join(RECORD), &base)?;
            let passages = self.passages(&base).await?;
            let mut indexer = Indexer {
                store: self,
                model: &base.model,
                masker: &sources.masker,
                passages: &passages,
                catalog: &mut catalog,
            };
            changed = indexer.run(&plan, progress).await?;
            base.chunks = passages.optimize().await?;
            base.files = catalog.readable_files();
            base::write(&folder.join(RECORD), &base)?;
        }

        let removed = plan.gone.len();
        let faults = catalog.faults(&listing);
        Ok(IndexOutcome {
            changed,
            unchanged: listing.files.len() - faults.len() - changed,
            removed,
            chunks: base.chunks,
            unread: [listing.unread, faults].concat(),
        })
    }

    async fn find_or_create(&self, name: &str, sources: &Sources) -> Result<BaseInfo> {
        let model = canonical_model(&sources.model);
        let Some(base) = self.find(name)? else {
            return self.create(name, model).await;
        };
        if sources.model_is_chosen && base.model != model {
            return Err(KnowledgeError::ModelMismatch {
                name: name.into(),
                model: base.model,
            });
        }
        Ok(base)
    }

    /// Makes an empty table, in place of any that a killed process left. The caller saves the record.
    async fn create(&self, name: &str, model: String) -> Result<BaseInfo> {
        let dimensions = self.embedder(&model).await?.dimensions();
        let folder = self.base_folder(name);
        trace_unless_absent(
            fs::remove_dir_all(folder.join("db")),
            "removing an old table",
        );
        trace_unless_absent(
            fs::remove_file(folder.join(FILES)),
            "removing an old list of files",
        );
        Passages::create(&folder.join("db"), dimensions).await?;
        let seed = format!("{name}{:?}", SystemTime::now());
        Ok(BaseInfo {
            format: FORMAT,
            name: name.into(),
            id: format!("{:.16}", Digest::of(seed.as_bytes())),
            model,
            dimensions,
            sources: Vec::new(),
            hidden: Some(Vec::new()),
            files: 0,
            chunks: 0,
        })
    }
}

fn check_name(name: &str) -> Result<()> {
    let length = name.chars().count();
    if name.trim() != name || !(1..=64).contains(&length) || name.contains(char::is_control) {
        return Err(KnowledgeError::BadName);
    }
    Ok(())
}

fn canonical_paths(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    paths
        .iter()
        .map(|path| {
            path.canonicalize()
                .map_err(|error| KnowledgeError::BadSource {
                    path: path.clone(),
                    error,
                })
        })
        .collect()
}

/// A model's name as a base records it: the real path of a folder, or else the name as it is.
fn canonical_model(model: &str) -> String {
    let path = Path::new(model);
    if path.is_dir()
        && let Ok(folder) = path.canonicalize()
    {
        return folder.display().to_string();
    }
    model.into()
}

fn trace_unless_absent(removed: io::Result<()>, doing: &str) {
    let was_absent = matches!(&removed, Err(error) if error.kind() == io::ErrorKind::NotFound);
    if !was_absent {
        removed.or_trace(doing);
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
}
