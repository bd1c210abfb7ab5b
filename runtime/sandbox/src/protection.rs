//! The paths in a workspace that no command may change, since git or troupe would later run what they hold.

use crate::{Layout, Rights};
use std::{
    fs,
    path::{Path, PathBuf},
};

/// In `.git`, what would let a command run code outside the sandbox later.
const GIT_CONTROL: &[&str] = &["config", "config.worktree", "hooks", "commondir"];
pub(crate) const PROTECTED: [&str; 2] = [".git", ".troupe"];
/// How deep in `.git/modules` a submodule is looked for.
const MAX_MODULE_DEPTH: u32 = 16;

/// What is protected from a command with certain rights.
#[derive(Clone, Debug, Default)]
pub(crate) struct Protection {
    pub paths: Vec<PathBuf>,
    /// The git folders that hold some of them, and so must stay in their place.
    pub pinned: Vec<PathBuf>,
    /// The `.git` of each repository that a command may delete or replace whole, but not alter.
    pub replaceable: Vec<PathBuf>,
    /// The config files that a command may rewrite, as long as it changes only what is harmless.
    rewritable: Vec<PathBuf>,
}

impl Protection {
    /// The paths that cannot be written at all. The others are put back afterwards.
    pub fn mounted(&self) -> impl Iterator<Item = &PathBuf> {
        self.paths.iter().filter(|path| !self.is_writable(path))
    }

    fn is_writable(&self, path: &PathBuf) -> bool {
        self.is_replaceable(path) || self.rewritable.contains(path)
    }

    /// Leaves of each whole `.git` only its config and hooks. The rest is the person's to change meanwhile.
    pub fn without_git_data(mut self) -> Self {
        let (whole, others) = self
            .paths
            .into_iter()
            .partition::<Vec<_>, _>(|path| path.ends_with(".git") && path.is_dir());
        self.paths = others;
        for git in whole {
            self.add_controls(&git);
        }
        self
    }

    fn is_replaceable(&self, path: &Path) -> bool {
        self.replaceable.iter().any(|git| path.starts_with(git))
    }

    /// Leaves out what bubblewrap's mounts protect.
    pub fn without_mounted(mut self) -> Self {
        let mut paths = std::mem::take(&mut self.paths);
        paths.retain(|path| self.is_writable(path) || fs::symlink_metadata(path).is_err());
        Self { paths, ..self }
    }

    /// Adds the config and hooks of a git folder, and of the submodules and worktrees that are kept in it.
    fn add_controls(&mut self, git: &Path) {
        self.paths
            .extend(GIT_CONTROL.iter().map(|name| git.join(name)));
        if !self.is_replaceable(git) {
            self.pinned.push(git.into());
        }
        let mut pending = vec![(git.join("modules"), 0), (git.join("worktrees"), 0)];
        while let Some((folder, depth)) = pending.pop() {
            for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
                let path = entry.path();
                if !entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    continue;
                }
                // A submodule's name may hold slashes.
                if path.join("HEAD").exists() {
                    self.add_controls(&path);
                } else if depth < MAX_MODULE_DEPTH {
                    pending.push((path, depth + 1));
                }
            }
        }
    }
}

impl Layout {
    /// What a command with these rights may not change. It blocks.
    pub(crate) fn protection(&self, rights: &Rights) -> Protection {
        let mut protection = Protection::default();
        if rights.git {
            let own: Vec<PathBuf> = self.git_folders().collect();
            for folder in &own {
                // So that `git worktree remove` works.
                let worktrees = fs::read_dir(folder.join("worktrees"))
                    .into_iter()
                    .flatten()
                    .flatten();
                let others = worktrees
                    .map(|entry| entry.path())
                    .filter(|path| !own.contains(path));
                protection.replaceable.extend(others);
                protection.add_controls(folder);
                protection.rewritable.push(folder.join("config"));
            }
            protection.paths.push(self.workspace.join(".troupe"));
            let git = self.workspace.join(".git");
            if git.is_file() {
                protection.paths.push(git);
            }
        } else {
            protection
                .paths
                .extend(PROTECTED.map(|name| self.workspace.join(name)));
        }
        // Nothing in a private copy's `.git` folders ever lands.
        if !rights.write || self.private {
            return protection;
        }
        for nested in &self.survey.findings().repositories {
            if self.hides(&nested.git) {
                continue;
            }
            // Git removes the link of a worktree or a submodule with it.
            if nested.is_ignored || (rights.git && nested.git.is_file()) {
                protection.replaceable.push(nested.git.clone());
            }
            if nested.git.is_dir() {
                protection.add_controls(&nested.git);
            } else if nested.git.exists() {
                protection.paths.push(nested.git.clone());
            }
        }
        protection
    }
}
