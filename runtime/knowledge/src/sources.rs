//! Lists the files that a base is made from.

use crate::{KnowledgeError, Result, documents};
use serde::{Deserialize, Serialize};
use std::{
    collections::BTreeMap,
    fs::Metadata,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
};
use troupe_core::secrets::Masker;
use troupe_task::OrTrace;

const MAX_FILES: usize = 1_000_000;

/// What to add to a base, and how.
pub struct Sources {
    /// Files and folders.
    pub paths: Vec<PathBuf>,
    /// The embedding model for a new base. One that exists keeps its own, and refuses another that
    /// was asked for by name.
    pub model: String,
    pub model_is_chosen: bool,
    /// Paths that are never read.
    pub hidden: Vec<PathBuf>,
    /// The person has asked for this, so what the base recalls as hidden in `paths` no longer counts.
    pub replaces_hidden: bool,
    /// Makes what masks secrets in the text before it is stored. That may search the folders and block, so it is
    /// called only if a file must be read.
    pub masker: Box<dyn FnOnce() -> Arc<Masker> + Send>,
}

/// A file's size and change time, which show whether it must be read again. It is stored as an array.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "(u64, i64, i64)", into = "(u64, i64, i64)")]
pub struct Stamp {
    pub size: u64,
    seconds: i64,
    nanoseconds: i64,
}

impl Stamp {
    pub(crate) fn is_before(self, other: Self) -> bool {
        (self.seconds, self.nanoseconds) < (other.seconds, other.nanoseconds)
    }

    pub(crate) fn of(metadata: &Metadata) -> Self {
        Self {
            size: metadata.len(),
            seconds: metadata.ctime(),
            nanoseconds: metadata.ctime_nsec(),
        }
    }
}

impl From<(u64, i64, i64)> for Stamp {
    fn from((size, seconds, nanoseconds): (u64, i64, i64)) -> Self {
        Self {
            size,
            seconds,
            nanoseconds,
        }
    }
}

impl From<Stamp> for (u64, i64, i64) {
    fn from(stamp: Stamp) -> Self {
        (stamp.size, stamp.seconds, stamp.nanoseconds)
    }
}

/// What the sources hold now.
#[derive(Default)]
pub struct Listing {
    pub files: BTreeMap<String, Stamp>,
    /// Each file that is left out, and why.
    pub unread: Vec<(String, String)>,
}

impl Sources {
    /// For a base that exists, with nothing hidden or masked.
    pub fn at(paths: Vec<PathBuf>) -> Self {
        Self {
            paths,
            model: String::new(),
            model_is_chosen: false,
            hidden: Vec::new(),
            replaces_hidden: false,
            masker: Box::new(Arc::<Masker>::default),
        }
    }

    /// Walks the paths, by their ignore files.
    pub(crate) fn list(&self) -> Result<Listing> {
        let mut listing = Listing::default();
        for root in &self.paths {
            self.list_below(root, &mut listing)?;
        }
        Ok(listing)
    }

    fn list_below(&self, root: &Path, listing: &mut Listing) -> Result<()> {
        // Most hidden paths lie elsewhere, and each would be compared with every file.
        let mut hidden = self.hidden.clone();
        hidden.retain(|path| path.starts_with(root) || root.starts_with(path));
        let skipped = hidden.clone();
        let mut walker = ignore::WalkBuilder::new(root);
        walker
            .require_git(false)
            .filter_entry(move |entry| !is_hidden(entry.path(), &skipped));
        for entry in walker.build() {
            let entry = match entry {
                Ok(entry) => entry,
                Err(error) => {
                    listing
                        .unread
                        .push((root.display().to_string(), error.to_string()));
                    continue;
                }
            };
            let Some(metadata) = entry.metadata().or_trace("reading a source's metadata") else {
                continue;
            };
            if metadata.is_dir() {
                continue;
            }
            let path = entry.path();
            match admit(path, &metadata, &hidden) {
                Ok(name) => {
                    listing.files.insert(name.to_owned(), Stamp::of(&metadata));
                }
                Err(why) => listing
                    .unread
                    .push((path.display().to_string(), why.into())),
            }
            if listing.files.len() > MAX_FILES {
                return Err(KnowledgeError::TooManyFiles { limit: MAX_FILES });
            }
        }
        Ok(())
    }
}

/// The name under which a file is indexed, or why it is left out.
fn admit<'a>(
    path: &'a Path,
    metadata: &Metadata,
    hidden: &[PathBuf],
) -> std::result::Result<&'a str, &'static str> {
    if documents::is_secret(path) || is_hidden(path, hidden) {
        return Err("it may hold secrets");
    }
    if !metadata.is_file() {
        return Err("it is a link or a special file; add what it leads to");
    }
    if metadata.len() > documents::MAX_FILE_BYTES {
        return Err("it is over 100 MB");
    }
    path.to_str().ok_or("its name is not UTF-8")
}

fn is_hidden(path: &Path, hidden: &[PathBuf]) -> bool {
    hidden.iter().any(|hidden| path.starts_with(hidden))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_hidden_inside_a_source_or_around_it_is_not_listed() {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().join("notes");
        std::fs::create_dir(&root).unwrap();
        for name in ["a.md", "b.md"] {
            std::fs::write(root.join(name), "text").unwrap();
        }
        let listed_without = |hidden: PathBuf| {
            let mut sources = Sources::at(vec![root.clone()]);
            sources.hidden.push(hidden);
            sources.list().unwrap().files.len()
        };
        assert_eq!(listed_without(root.join("a.md")), 1);
        assert_eq!(listed_without(folder.path().into()), 0);
    }
}
