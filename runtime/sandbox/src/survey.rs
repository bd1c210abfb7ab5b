//! Finds what needs guarding in a workspace: its `.env` files and keys, and the repositories inside it.

use ignore::gitignore::Gitignore;
use parking_lot::Mutex;
use std::{
    cell::LazyCell,
    collections::VecDeque,
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};
use troupe_core::secrets::{is_env_file, is_key_file};

const MAX_FOLDERS: usize = 20_000;
/// Of each folder's entries.
const MAX_NEARBY: usize = 5000;
const MAX_KEY_FILES: usize = 100;
/// Large folders that programs fill, which are not searched.
const SKIPPED_FOLDERS: &[&str] = &[
    "node_modules",
    "target",
    ".venv",
    "venv",
    "__pycache__",
    ".cache",
];

/// A repository inside the workspace.
#[derive(Debug)]
pub struct NestedRepository {
    /// Its `.git`, which may be a file that points elsewhere.
    pub git: PathBuf,
    /// The workspace's `.gitignore` covers it, so a build may have made it, and may replace it.
    pub is_ignored: bool,
}

#[derive(Debug, Default)]
pub struct Findings {
    pub env_files: Vec<PathBuf>,
    /// Those that the workspace's `.gitignore` covers. The others are the project's own, such as a test's.
    pub key_files: Vec<PathBuf>,
    pub repositories: Vec<NestedRepository>,
}

/// The search of one workspace, which its clones share. By default there is no workspace.
#[derive(Clone, Debug, Default)]
pub struct Survey {
    root: PathBuf,
    /// Folders elsewhere that commands can read, and that may hold secrets.
    others: Vec<PathBuf>,
    /// Held while the tree is searched.
    findings: Arc<Mutex<Option<Arc<Findings>>>>,
}

/// The `.gitignore` at the top of a workspace. With no such file, nothing is ignored. It blocks.
pub fn ignore_rules(workspace: &Path) -> Gitignore {
    Gitignore::new(workspace.join(".gitignore")).0
}

impl PartialEq for Survey {
    fn eq(&self, other: &Self) -> bool {
        self.root == other.root
    }
}

impl Survey {
    pub fn new(root: &Path) -> Self {
        Self {
            root: root.into(),
            others: Vec::new(),
            findings: Arc::default(),
        }
    }

    /// One that searches these folders too.
    #[must_use]
    pub fn with(self, others: Vec<PathBuf>) -> Self {
        Self { others, ..self }
    }

    /// The first call since [`Self::forget`] searches the tree. It blocks.
    pub fn findings(&self) -> Arc<Findings> {
        let mut findings = self.findings.lock();
        findings
            .get_or_insert_with(|| Arc::new(self.search()))
            .clone()
    }

    pub fn forget(&self) {
        self.findings.lock().take();
    }

    /// The `.env` files that the search found, and those [`Self::nearby`]. It blocks.
    pub fn env_files(&self) -> Vec<PathBuf> {
        let mut files = self.nearby();
        files.extend_from_slice(&self.findings().env_files);
        files.sort();
        files.dedup();
        files
    }

    /// The `.env` files that are now at the top of the workspace, or above it in its repository. It blocks.
    pub fn nearby(&self) -> Vec<PathBuf> {
        let top = crate::repository_top(&self.root).unwrap_or(&self.root);
        let mut files = Vec::new();
        for folder in self
            .root
            .ancestors()
            .take_while(|folder| folder.starts_with(top))
        {
            let entries = fs::read_dir(folder)
                .into_iter()
                .flatten()
                .flatten()
                .take(MAX_NEARBY);
            let named = entries.filter(|entry| is_env_file(&entry.file_name().to_string_lossy()));
            files.extend(named.map(|entry| entry.path()));
        }
        files
    }

    fn search(&self) -> Findings {
        let mut env_files = Vec::new();
        let mut key_files = Vec::new();
        let mut nested = Vec::new();
        let mut pending = VecDeque::from([self.root.clone()]);
        let outside = self
            .others
            .iter()
            .filter(|other| !other.starts_with(&self.root));
        pending.extend(outside.cloned());
        for _ in 0..MAX_FOLDERS {
            let Some(folder) = pending.pop_front() else {
                break;
            };
            for entry in fs::read_dir(&folder).into_iter().flatten().flatten() {
                let name = entry.file_name();
                if name == ".git" {
                    if folder != self.root && folder.starts_with(&self.root) {
                        nested.push(entry.path());
                    }
                } else if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    if !SKIPPED_FOLDERS.iter().any(|skipped| name == *skipped) {
                        pending.push_back(entry.path());
                    }
                } else if is_env_file(&name.to_string_lossy()) {
                    env_files.push(entry.path());
                } else if is_key_file(&name.to_string_lossy()) {
                    key_files.push(entry.path());
                }
            }
        }
        let rules = LazyCell::new(|| ignore_rules(&self.root));
        let is_ignored = |path: &Path, is_folder| {
            rules
                .matched_path_or_any_parents(path, is_folder)
                .is_ignore()
        };
        key_files.retain(|path| !path.starts_with(&self.root) || is_ignored(path, false));
        key_files.truncate(MAX_KEY_FILES);
        let describe = |git: PathBuf| NestedRepository {
            is_ignored: git.parent().is_some_and(|top| is_ignored(top, true)),
            git,
        };
        Findings {
            env_files,
            key_files,
            repositories: nested.into_iter().map(describe).collect(),
        }
    }
}
