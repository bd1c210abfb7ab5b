//! Brings a base up to date with its sources, a batch of files at a time.
//!
//! A batch is one commit, so the base can be searched meanwhile. Its files are marked before the commit
//! and recorded after it, so a kill costs that batch at most.

use crate::{
    BaseInfo, Embedder, KnowledgeError, Library, Result,
    base::{self, FORMAT, RECORD},
    blocking, documents, failed,
    table::{Passages, Row},
};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use std::{
    collections::BTreeMap,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
};
use troupe_core::{event::Digest, secrets::Masker};

const FILES: &str = "files.json";
const MAX_FILES: usize = 1_000_000;
const BATCH_FILES: usize = 2000;
const BATCH_BYTES: u64 = 300_000;
const DELETE_FILES: usize = 500;

pub struct Sources {
    pub paths: Vec<PathBuf>,
    /// For a new base. One that exists keeps its own, and refuses another that was asked for by name.
    pub model: String,
    pub model_is_chosen: bool,
    pub hidden: Vec<PathBuf>,
    pub masker: Arc<Masker>,
}

#[derive(Debug, Default, Serialize)]
pub struct Indexed {
    pub changed: usize,
    pub unchanged: usize,
    pub removed: usize,
    pub chunks: usize,
    /// Each file that was left out, and why.
    pub unread: Vec<(String, String)>,
}

/// Bytes done, and bytes in all.
pub type Progress<'a> = &'a (dyn Fn(u64, u64) + Send + Sync);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Known {
    /// Size and change time. Zero while the file is being indexed.
    stamp: (u64, i64, i64),
    content: Option<Digest>,
    fault: Option<String>,
}

type Files = BTreeMap<String, Known>;

fn walk(
    sources: &Sources,
    unread: &mut Vec<(String, String)>,
) -> Result<BTreeMap<String, (u64, i64, i64)>> {
    let mut found = BTreeMap::new();
    for root in &sources.paths {
        let hidden = sources.hidden.clone();
        let mut walker = ignore::WalkBuilder::new(root);
        walker.require_git(false).filter_entry(move |entry| {
            !hidden.iter().any(|hidden| entry.path().starts_with(hidden))
        });
        for entry in walker.build() {
            let Ok(entry) =
                entry.map_err(|error| unread.push((root.display().to_string(), error.to_string())))
            else {
                continue;
            };
            let Some(metadata) = entry.metadata().ok().filter(|metadata| !metadata.is_dir()) else {
                continue;
            };
            let secret = documents::is_secret(entry.path())
                || sources
                    .hidden
                    .iter()
                    .any(|hidden| entry.path().starts_with(hidden));
            let mut leave =
                |why: &str| unread.push((entry.path().display().to_string(), why.into()));
            match entry.path().to_str() {
                _ if secret => leave("it may hold secrets"),
                _ if !metadata.is_file() => {
                    leave("it is a link or a special file; add what it leads to")
                }
                _ if metadata.len() > documents::MAX_FILE_BYTES => leave("it is over 100 MB"),
                None => leave("its name is not UTF-8"),
                Some(path) => {
                    _ = found.insert(
                        path.to_owned(),
                        (metadata.len(), metadata.ctime(), metadata.ctime_nsec()),
                    )
                }
            }
            if found.len() > MAX_FILES {
                return Err(KnowledgeError::Usage(format!(
                    "a base takes {MAX_FILES} files; add a smaller folder"
                )));
            }
        }
    }
    Ok(found)
}

/// A file's record, and its rows unless its content is as it was.
fn digest(
    path: &str,
    known: Known,
    embedder: &Embedder,
    masker: &Masker,
) -> (Known, Option<Vec<documents::Passage>>) {
    let bytes = std::fs::read(path).map_err(|error| error.to_string());
    let content = bytes.as_ref().ok().map(|bytes| Digest::of(bytes));
    if content.is_some() && content == known.content {
        return (known, None);
    }
    match bytes.and_then(|bytes| documents::read(Path::new(path), bytes)) {
        Ok(text) => (
            Known {
                content,
                fault: None,
                ..known
            },
            Some(documents::passages(
                Path::new(path),
                &masker.mask(&text),
                embedder,
            )),
        ),
        Err(fault) => (
            Known {
                content,
                fault: Some(fault),
                ..known
            },
            Some(Vec::new()),
        ),
    }
}

/// Each file's new record, the files whose content changed, and their rows.
fn embed(
    batch: Vec<(String, Known)>,
    embedder: &Embedder,
    masker: &Masker,
) -> Result<(Files, Vec<String>, Vec<Row>)> {
    let read: Vec<_> = batch
        .into_par_iter()
        .map(|(path, known)| (digest(&path, known, embedder, masker), path))
        .collect();
    let windows: Vec<&str> = read
        .iter()
        .flat_map(|((_, passages), _)| passages.iter().flatten())
        .flat_map(|passage| &passage.windows)
        .map(String::as_str)
        .collect();
    let (mut vectors, mut done) = (
        embedder.embed(&windows)?.into_iter(),
        (Files::new(), Vec::new(), Vec::new()),
    );
    for ((known, passages), path) in read {
        done.1.extend(passages.is_some().then(|| path.clone()));
        for (chunk, passage) in (0..).zip(passages.into_iter().flatten()) {
            let vectors = vectors
                .by_ref()
                .take(passage.windows.len())
                .flatten()
                .collect();
            done.2.push(Row {
                path: path.clone(),
                chunk,
                title: passage.title,
                text: passage.text,
                vectors,
                score: 0.0,
            });
        }
        done.0.insert(path, known);
    }
    Ok(done)
}

impl Library {
    async fn create(&self, name: &str, model: String) -> Result<BaseInfo> {
        let (dimensions, folder) = (
            self.embedder(&model).await?.dimensions(),
            self.base_folder(name),
        );
        std::fs::remove_dir_all(folder.join("db")).ok();
        std::fs::remove_file(folder.join(FILES)).ok();
        Passages::connect(&folder.join("db"), dimensions, true).await?;
        let id = format!(
            "{:.16}",
            Digest::of(format!("{name}{:?}", std::time::SystemTime::now()).as_bytes())
        );
        Ok(BaseInfo {
            format: FORMAT,
            name: name.into(),
            id,
            model,
            dimensions,
            sources: Vec::new(),
            files: 0,
            chunks: 0,
        })
    }

    /// Adds sources to a base, making it if need be. With none, it follows the ones that the base has.
    pub async fn add(
        &self,
        name: &str,
        mut sources: Sources,
        progress: Progress<'_>,
    ) -> Result<Indexed> {
        if name.trim() != name
            || !(1..=64).contains(&name.chars().count())
            || name.contains(char::is_control)
        {
            return Err(KnowledgeError::Usage(
                "a base's name is 1 to 64 characters on one line".into(),
            ));
        }
        let real = |path: &PathBuf| {
            path.canonicalize()
                .map_err(|error| KnowledgeError::Usage(format!("{}: {error}", path.display())))
        };
        sources.paths = if sources.paths.is_empty() {
            self.base(name)?.sources
        } else {
            sources.paths.iter().map(real).collect::<Result<_>>()?
        };
        let (_lock, folder) = (self.lock(name)?, self.base_folder(name));
        let model = Some(Path::new(&sources.model))
            .filter(|path| path.is_dir())
            .and_then(|path| path.canonicalize().ok());
        let model = model.map_or(sources.model.clone(), |folder| folder.display().to_string());
        let mut base = match self.find(name)? {
            Some(base) if sources.model_is_chosen && base.model != model => {
                return Err(KnowledgeError::Usage(format!(
                    "`{name}` was made with {}; remove it first, or use another name",
                    base.model
                )));
            }
            Some(base) => base,
            None => self.create(name, model).await?,
        };
        base.sources.extend(
            sources
                .paths
                .iter()
                .filter(|path| !base.sources.contains(path))
                .cloned()
                .collect::<Vec<_>>(),
        );
        base::write(&folder.join(RECORD), &base)?;
        let (mut files, sources): (Files, _) = (
            base::read(&folder.join(FILES))?.unwrap_or_default(),
            Arc::new(sources),
        );
        let (walked, mut report) = (sources.clone(), Indexed::default());
        let (found, unread) = blocking(move || {
            let mut unread = Vec::new();
            Ok((walk(&walked, &mut unread)?, unread))
        })
        .await?;
        let is_gone = |path: &&String| {
            !found.contains_key(*path)
                && sources
                    .paths
                    .iter()
                    .any(|root| Path::new(path).starts_with(root))
        };
        let gone: Vec<String> = files.keys().filter(is_gone).cloned().collect();
        let stale: Vec<(&String, &(u64, i64, i64))> = found
            .iter()
            .filter(|(path, stamp)| files.get(*path).is_none_or(|known| known.stamp != **stamp))
            .collect();
        // The count is cleared while there is work, so that after a kill the indexes are still finished.
        if !gone.is_empty() || !stale.is_empty() || base.chunks == 0 {
            base::write(
                &folder.join(RECORD),
                &BaseInfo {
                    chunks: 0,
                    ..base.clone()
                },
            )?;
            let (passages, total, mut done) = (
                self.passages(&base).await?,
                stale.iter().map(|(_, stamp)| stamp.0).sum(),
                0,
            );
            for paths in gone.chunks(DELETE_FILES) {
                paths
                    .iter()
                    .for_each(|path| _ = files.insert(path.clone(), Known::default()));
                base::write(&folder.join(FILES), &files)?;
                passages.replace(paths, &[]).await?;
                paths.iter().for_each(|path| _ = files.remove(path));
            }
            let mut rest = &stale[..];
            while !rest.is_empty() {
                progress(done, total);
                // Batches grow with the base, since each commit costs more as it does.
                let room = done + BATCH_BYTES.max(done / 10);
                let mut count = 0;
                while count < rest.len().min(BATCH_FILES) && done <= room {
                    done += rest[count].1.0;
                    count += 1;
                }
                let mark = |(path, stamp): &(&String, &(u64, i64, i64))| {
                    (
                        (*path).clone(),
                        Known {
                            stamp: **stamp,
                            ..files
                                .insert((*path).clone(), Known::default())
                                .unwrap_or_default()
                        },
                    )
                };
                let batch: Vec<(String, Known)> = rest[..count].iter().map(mark).collect();
                base::write(&folder.join(FILES), &files)?;
                let (embedder, masker) =
                    (self.embedder(&base.model).await?, sources.masker.clone());
                let (records, changed, rows) =
                    blocking(move || embed(batch, &embedder, &masker)).await?;
                passages.replace(&changed, &rows).await?;
                report.changed += changed
                    .iter()
                    .filter(|path| records[*path].fault.is_none())
                    .count();
                files.extend(records);
                rest = &rest[count..];
            }
            base::write(&folder.join(FILES), &files)?;
            (base.chunks, base.files) = (
                passages.tidy().await?,
                files.values().filter(|known| known.fault.is_none()).count(),
            );
            base::write(&folder.join(RECORD), &base).map_err(failed)?;
        }
        let faults: Vec<_> = found
            .keys()
            .filter_map(|path| Some((path.clone(), files.get(path)?.fault.clone()?)))
            .collect();
        Ok(Indexed {
            unchanged: found.len() - faults.len() - report.changed,
            removed: gone.len(),
            chunks: base.chunks,
            unread: [unread, faults].concat(),
            ..report
        })
    }
}
