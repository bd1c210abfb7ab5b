//! Learns a workspace's secrets from its `.env` files, as they appear and change. All of it blocks.

use parking_lot::Mutex;
use std::{
    collections::{BTreeMap, VecDeque},
    fs,
    io::Read,
    path::{Path, PathBuf},
    sync::Arc,
    time::SystemTime,
};
use troupe_core::secrets::{Masker, is_env_file};

const MAX_FILE_BYTES: u64 = 16_000_000;
const MAX_FOLDERS: usize = 20_000;
const BULK: &[&str] = &[
    ".git",
    "node_modules",
    "target",
    ".venv",
    "venv",
    "__pycache__",
    ".cache",
];

pub struct Secrets {
    root: PathBuf,
    masker: Mutex<Arc<Masker>>,
    /// Each file that was read, with its time and size then.
    files: Mutex<BTreeMap<PathBuf, Option<(SystemTime, u64)>>>,
    /// Whether the whole tree has been searched since `forget_search`. Held while it is.
    searched: Mutex<bool>,
}

fn named_env(path: &Path) -> bool {
    path.file_name()
        .is_some_and(|name| is_env_file(&name.to_string_lossy()))
}

impl Secrets {
    pub fn new(root: &Path) -> Self {
        Self {
            root: root.into(),
            masker: Mutex::default(),
            files: Mutex::default(),
            searched: false.into(),
        }
    }

    pub fn add(&self, keys: &[(String, String)]) {
        let mut masker = self.masker.lock();
        if keys.iter().any(|(_, value)| masker.mask(value) == *value) {
            *masker = Arc::new(
                masker.with(
                    keys.iter()
                        .map(|(name, value)| (name.as_str(), value.as_str())),
                ),
            );
        }
    }

    /// What is known so far. This alone does not block.
    pub fn known(&self) -> Arc<Masker> {
        self.masker.lock().clone()
    }

    /// Reads `path` if it is a `.env` file that is new or has changed.
    pub fn notice(&self, path: &Path) {
        let Some(metadata) = named_env(path)
            .then(|| fs::metadata(path).ok().filter(fs::Metadata::is_file))
            .flatten()
        else {
            return;
        };
        let (mut files, stamp) = (
            self.files.lock(),
            metadata.modified().ok().map(|time| (time, metadata.len())),
        );
        if files.insert(path.into(), stamp) != Some(stamp) {
            let mut bytes = Vec::new();
            fs::File::open(path)
                .and_then(|file| file.take(MAX_FILE_BYTES).read_to_end(&mut bytes))
                .ok();
            let mut masker = self.masker.lock();
            *masker = Arc::new(masker.with_env_file(&encoding_rs::UTF_8.decode(&bytes).0));
        }
    }

    /// Looks only beside the workspace and above it in its repository, which is quick enough for a prompt.
    pub fn nearby(&self) -> Arc<Masker> {
        let top = troupe_sandbox::repository_top(&self.root).unwrap_or(&self.root);
        let folders = self
            .root
            .ancestors()
            .take_while(|folder| folder.starts_with(top));
        let listed = folders.flat_map(|folder| {
            fs::read_dir(folder)
                .into_iter()
                .flatten()
                .flatten()
                .take(5000)
        });
        let known: Vec<PathBuf> = self.files.lock().keys().cloned().collect();
        listed
            .map(|entry| entry.path())
            .chain(known)
            .for_each(|path| self.notice(&path));
        self.known()
    }

    /// The next result searches the whole tree again.
    pub fn forget_search(&self) {
        *self.searched.lock() = false;
    }

    pub fn current(&self) -> Arc<Masker> {
        let mut searched = self.searched.lock();
        let mut pending = VecDeque::from_iter(
            (!std::mem::replace(&mut *searched, true)).then(|| self.root.clone()),
        );
        for _ in 0..MAX_FOLDERS {
            let Some(folder) = pending.pop_front() else {
                break;
            };
            for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
                match (
                    entry.file_type().is_ok_and(|kind| kind.is_dir()),
                    entry.file_name(),
                ) {
                    (true, name) => pending
                        .extend((!BULK.iter().any(|bulk| name == *bulk)).then(|| entry.path())),
                    (false, name) if named_env(Path::new(&name)) => self.notice(&entry.path()),
                    _ => {}
                }
            }
        }
        drop(searched);
        self.nearby()
    }
}
