//! Brings a base up to date with its sources, a batch of files at a time.
//!
//! A batch is one commit, so the base can be searched meanwhile. Its files are marked before the commit
//! and recorded after it, so a kill costs that batch at most.

use crate::{
    BaseInfo, KnowledgeError, KnowledgeStore, Result,
    base::{self, FORMAT, RECORD},
    catalog::{Catalog, CatalogReader, FILES, FileRecord, Plan, StaleFile},
    documents,
    protocol::Text,
    sources::{Listing, Sources, Stamp},
    table::Passages,
};
use rayon::prelude::*;
use serde::Serialize;
use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
    time::SystemTime,
};
use troupe_core::{event::Digest, secrets::Masker};
use troupe_task::{OrTrace, blocking};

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

/// What must have been hidden from a base that does not say: the files that it lacks, although they were there when it
/// was last indexed. It blocks.
fn left_out(folder: &Path, known: &Catalog, paths: Vec<PathBuf>) -> Result<Vec<PathBuf>> {
    let Ok(catalog) = folder.join(FILES).metadata() else {
        return Ok(Vec::new());
    };
    let indexed = Stamp::of(&catalog);
    let mut files = Sources::at(paths).list()?.files;
    files.retain(|path, stamp| stamp.is_before(indexed) && known.stamp(path).is_none());
    Ok(files.into_keys().map(PathBuf::from).collect())
}

/// A base as it is, beside what its sources hold now.
struct Comparison {
    base: BaseInfo,
    catalog: Catalog,
    listing: Listing,
    plan: Plan,
    masker: Arc<Masker>,
}

impl Comparison {
    /// Also adds the sources to the record of the base, which must be locked. It blocks.
    fn make(
        folder: &Path,
        mut base: BaseInfo,
        mut sources: Sources,
        reader: &CatalogReader,
    ) -> Result<Self> {
        let catalog = reader.read()?;
        let before = base.clone();
        let mut hidden = match base.hidden.take() {
            Some(hidden) => hidden,
            None => left_out(folder, &catalog, base.sources.clone())?,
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

        let listing = sources.list()?;
        let plan = catalog.plan(&listing, &sources.paths);
        let masker = if plan.stale.is_empty() {
            Arc::default()
        } else {
            (sources.masker)()
        };
        Ok(Self {
            base,
            catalog,
            listing,
            plan,
            masker,
        })
    }
}

async fn save_record(folder: &Path, base: &BaseInfo) -> Result<()> {
    let path = folder.join(RECORD);
    let base = base.clone();
    blocking(move || base::write(&path, &base)).await?
}

fn total_bytes(files: &[StaleFile]) -> u64 {
    files.iter().map(|file| file.stamp.size).sum()
}

/// How many of `files` make the next batch. Batches grow with the bytes that are `done`, since each
/// commit costs more as the base does.
fn batch_length(files: &[StaleFile], done: u64) -> usize {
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
    text: Option<String>,
}

impl Document {
    fn read(path: String, mut record: FileRecord, masker: &Masker) -> Self {
        let file = Path::new(&path);
        let bytes = fs::read(file).map_err(|error| error.to_string());
        let content = bytes.as_ref().ok().map(|bytes| Digest::of(bytes));
        if content.is_some() && content == record.content && !record.may_be_readable_now() {
            return Self {
                path,
                record,
                text: None,
            };
        }
        record.content = content;
        let text = match bytes.and_then(|bytes| documents::read(file, bytes)) {
            Ok(text) => {
                record.fault = None;
                masker.mask(&text).into_owned()
            }
            Err(fault) => {
                record.fault = Some(fault);
                String::new()
            }
        };
        Self {
            path,
            record,
            text: Some(text),
        }
    }
}

/// A batch that is ready to be embedded.
#[derive(Default)]
struct Batch {
    /// Each file's new record.
    records: BTreeMap<String, FileRecord>,
    /// The files whose content differs from their record's.
    texts: Vec<Text>,
}

impl Batch {
    /// It blocks, and uses every core.
    fn read(files: Vec<(String, FileRecord)>, masker: &Masker) -> Self {
        let documents: Vec<Document> = files
            .into_par_iter()
            .map(|(path, record)| Document::read(path, record, masker))
            .collect();
        let mut batch = Self::default();
        for Document { path, record, text } in documents {
            if let Some(text) = text {
                let path = path.clone();
                batch.texts.push(Text { path, text });
            }
            batch.records.insert(path, record);
        }
        batch
    }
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
    async fn run(&mut self, plan: &Plan, progress: Progress<'_>) -> Result<usize> {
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
        self.catalog.save().await?;
        Ok(changed)
    }

    /// Marks them all at once, since saving the catalog costs as much as the base is large.
    async fn remove(&mut self, paths: &[String]) -> Result<()> {
        for path in paths {
            self.catalog.mark(path);
        }
        self.catalog.save().await?;
        for batch in paths.chunks(DELETE_FILES) {
            self.passages.replace(batch, Vec::new()).await?;
        }
        for path in paths {
            self.catalog.remove(path);
        }
        Ok(())
    }

    /// Says how many of the files had new content that could be read.
    async fn index_batch(&mut self, files: &[StaleFile]) -> Result<usize> {
        let mut batch = Vec::with_capacity(files.len());
        for file in files {
            let mut record = self.catalog.mark(&file.path);
            record.stamp = file.stamp;
            batch.push((file.path.clone(), record));
        }
        self.catalog.save().await?;

        let model = self.store.model(self.model).await?;
        let masker = Arc::clone(self.masker);
        let Batch { records, texts } = blocking(move || Batch::read(batch, &masker)).await?;
        let changed: Vec<String> = texts.iter().map(|text| text.path.clone()).collect();
        let rows = model.rows(texts).await?;
        self.passages.replace(&changed, rows).await?;
        let indexed = changed
            .iter()
            .filter(|path| records[*path].fault.is_none())
            .count();
        self.catalog.extend(records);
        Ok(indexed)
    }
}

impl KnowledgeStore {
    /// Adds sources to a base, making it if need be. With none, it follows the ones that the base has.
    pub async fn add(
        &self,
        name: &str,
        sources: Sources,
        progress: Progress<'_>,
    ) -> Result<IndexOutcome> {
        let reader = CatalogReader::new(&self.base_folder(name));
        self.add_with(reader, name, sources, progress).await
    }

    /// The same, with a reader that may know the base's catalog already.
    pub(crate) async fn add_with(
        &self,
        reader: CatalogReader,
        name: &str,
        mut sources: Sources,
        progress: Progress<'_>,
    ) -> Result<IndexOutcome> {
        check_name(name)?;
        let lock_and_find = {
            let store = self.clone();
            let name = name.to_owned();
            move || {
                store.resolve(&name, &mut sources)?;
                let lock = store.lock(&name)?;
                let found = store.find_for(&name, &sources)?;
                Ok::<_, KnowledgeError>((lock, found, sources))
            }
        };
        let (_lock, found, sources) = blocking(lock_and_find).await??;
        let base = match found {
            Some(base) => base,
            None => {
                let model = sources.model.clone();
                self.create(name, model).await?
            }
        };
        let folder = self.base_folder(name);
        let compare = {
            let folder = folder.clone();
            move || Comparison::make(&folder, base, sources, &reader)
        };
        let Comparison {
            mut base,
            mut catalog,
            listing,
            plan,
            masker,
        } = blocking(compare).await??;
        let mut changed = 0;
        if !plan.gone.is_empty() || !plan.stale.is_empty() || base.chunks == 0 {
            // The count is cleared while there is work, so that after a kill the indexes are still finished.
            base.chunks = 0;
            save_record(&folder, &base).await?;
            let passages = self.passages(&base).await?;
            let mut indexer = Indexer {
                store: self,
                model: &base.model,
                masker: &masker,
                passages: &passages,
                catalog: &mut catalog,
            };
            changed = indexer.run(&plan, progress).await?;
            base.chunks = passages.optimize().await?;
            base.files = catalog.readable_files();
            save_record(&folder, &base).await?;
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

    /// Names the paths and the model as a base records them. It blocks.
    fn resolve(&self, name: &str, sources: &mut Sources) -> Result<()> {
        sources.paths = if sources.paths.is_empty() {
            self.base(name)?.sources
        } else {
            canonical_paths(&sources.paths)?
        };
        sources.model = canonical_model(&sources.model);
        Ok(())
    }

    /// The base that `sources` go into, if it exists. It blocks.
    fn find_for(&self, name: &str, sources: &Sources) -> Result<Option<BaseInfo>> {
        let Some(base) = self.find(name)? else {
            return Ok(None);
        };
        if sources.model_is_chosen && base.model != sources.model {
            return Err(KnowledgeError::ModelMismatch {
                name: name.into(),
                model: base.model,
            });
        }
        Ok(Some(base))
    }

    /// Makes an empty table, in place of any that a killed process left. The caller saves the record.
    async fn create(&self, name: &str, model: String) -> Result<BaseInfo> {
        let dimensions = self.model(&model).await?.dimensions;
        let folder = self.base_folder(name);
        let table = folder.join("db");
        let clear = move || {
            trace_unless_absent(
                fs::remove_dir_all(folder.join("db")),
                "removing an old table",
            );
            trace_unless_absent(
                fs::remove_file(folder.join(FILES)),
                "removing an old list of files",
            );
        };
        blocking(clear).await?;
        Passages::create(&table, dimensions).await?;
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
