//! Reads a repository as git would, without git, and without running anything that its config names.

mod branch;
mod log;
mod reader;
mod status;
#[cfg(test)]
mod tests;

pub use branch::{BranchError, NewCommit};
pub use log::Commit;

use crate::{
    Result, WorkspaceError, diffstat,
    patch::{FileDiff, Style},
    scan::{Rules, Scan, Scanned, paths_below},
};
use std::path::{Path, PathBuf};
use troupe_core::{
    event::{GitState, RelPath},
    secrets::{Masker, is_env_file},
    text,
};
use troupe_task::OrTrace;

const STATUS_BYTES: usize = 24_000;
const STAT_BYTES: usize = 4_000;
const DIFF_BYTES: usize = 24_000;
const NOTE: &str = "\n[truncated]\n";

/// A git repository, with its index as it was when it was opened.
pub struct Repository {
    repo: gix::Repository,
    index: gix::index::File,
    top: PathBuf,
}

/// The working tree against `HEAD`, uncut.
pub struct Overview {
    /// `None` if `HEAD` is detached.
    pub branch: Option<String>,
    /// What `git status -sb` prints.
    pub status: String,
    /// [`Repository::overview`] has the untracked ones too.
    pub files: Vec<FileDiff>,
}

fn git_error(error: impl std::fmt::Display) -> WorkspaceError {
    WorkspaceError::Git(error.to_string())
}

impl Repository {
    /// Opens the repository that `folder` is in. `None` outside a repository.
    pub fn discover(folder: &Path) -> Option<Result<Self>> {
        troupe_sandbox::repository_top(folder).map(Self::open)
    }

    /// As [`Self::discover`], for work that can do without a repository that cannot be read.
    pub(crate) fn discover_readable(folder: &Path) -> Option<Self> {
        Self::discover(folder)?.or_trace("opening the repository")
    }

    /// [`Self::rules_above`], without the cost of reading the index. None outside a repository.
    pub(crate) fn outer_rules(folder: &Path) -> Vec<Rules> {
        let top = troupe_sandbox::repository_top(folder);
        let opened =
            top.and_then(|top| Self::open_with(top, false).or_trace("opening the repository"));
        opened
            .map(|repository| repository.rules_above(folder))
            .unwrap_or_default()
    }

    fn open(top: &Path) -> Result<Self> {
        Self::open_with(top, true)
    }

    fn open_with(top: &Path, reads_index: bool) -> Result<Self> {
        check_supported(top)?;
        let options = gix::open::Options::default().config_overrides([
            "core.safecrlf=false",
            "index.skipHash=true",
            "index.threads=1",
        ]);
        let mut repo = gix::open_opts(top.join(".git"), options).map_err(git_error)?;
        remove_filters(&mut repo)?;
        let index = if reads_index && repo.index_path().exists() {
            repo.open_index().map_err(git_error)?
        } else {
            let empty = gix::index::State::new(repo.object_hash());
            gix::index::File::from_state(empty, repo.index_path())
        };
        Ok(Self {
            repo,
            index,
            top: top.into(),
        })
    }

    /// The folder that holds `.git`.
    pub fn top(&self) -> &Path {
        &self.top
    }

    /// The ignore rules that reach `folder` from outside it, weakest first.
    pub(crate) fn rules_above(&self, folder: &Path) -> Vec<Rules> {
        // Each ignore file, and the folder that its patterns start from.
        let mut files: Vec<(PathBuf, &Path)> = Vec::new();
        if let Some(file) = self.configured_excludes().or_else(default_excludes) {
            files.push((file, self.top()));
        }
        files.push((self.repo.common_dir().join("info/exclude"), self.top()));
        let above: Vec<&Path> = folder
            .ancestors()
            .skip(1)
            .take_while(|outer| outer.starts_with(&self.top))
            .collect();
        for outer in above.into_iter().rev() {
            files.push((outer.join(".gitignore"), outer));
        }
        files
            .into_iter()
            .filter_map(|(file, from)| Rules::read(&file, folder.strip_prefix(from).ok()?))
            .collect()
    }

    /// The file that `core.excludesFile` names.
    fn configured_excludes(&self) -> Option<PathBuf> {
        let config = self.repo.config_snapshot();
        let path = config.string("core.excludesFile")?.to_string();
        match path.strip_prefix("~/") {
            Some(rest) => Some(home()?.join(rest)),
            None => Some(self.top.join(&path)),
        }
    }

    /// The paths in the index that lie below `folder`, relative to it.
    pub(crate) fn tracked_below(&self, folder: &Path) -> Vec<&[u8]> {
        let mut prefix = self.path_from_top(folder).0;
        if !prefix.is_empty() {
            prefix.push(b'/');
        }
        let mut paths: Vec<&[u8]> = self
            .index
            .entries()
            .iter()
            .filter_map(|entry| entry.path(&self.index).strip_prefix(&prefix[..]))
            .collect();
        paths.dedup();
        paths
    }

    fn path_from_top(&self, folder: &Path) -> RelPath {
        RelPath::from(folder.strip_prefix(&self.top).unwrap_or(folder))
    }

    /// The branch that is checked out, unless `HEAD` is detached. Far cheaper than opening the repository.
    pub fn branch_of(folder: &Path) -> Option<String> {
        let top = troupe_sandbox::repository_top(folder)?;
        let mut git = top.join(".git");
        if let Ok(link) = std::fs::read_to_string(&git) {
            git = top.join(link.strip_prefix("gitdir:")?.trim());
        }
        let head = std::fs::read_to_string(git.join("HEAD")).ok()?;
        Some(text::one_line(head.strip_prefix("ref: refs/heads/")?, 200))
    }

    /// Walks the working tree and compares it with `HEAD`. The status names paths from `cwd`.
    pub fn overview(&self, cwd: &Path, hidden: &[PathBuf], max_files: usize) -> Result<Overview> {
        let top = &self.top;
        let hidden_here = paths_below(top, hidden);
        let skip = |path: &Path| hidden_here.contains(&path);
        let outer = self.rules_above(top);
        let scan = Scan {
            root: top,
            outer: &outer,
            skip: &skip,
            max_files,
        };
        let scanned = scan.run()?;
        let mut overview = self.compare(cwd, &scanned, hidden)?;
        overview.files.extend(self.untracked_files(&scanned)?);
        overview.files.sort_by(|a, b| a.path().cmp(b.path()));
        Ok(overview)
    }

    /// What `git status -sb`, `git diff --stat HEAD` and `git diff HEAD` print in `cwd`. The diff
    /// ends at twice its cap, and [`capped`] cuts all three.
    pub(crate) fn state(
        &self,
        cwd: &Path,
        scanned: &[Scanned],
        hidden: &[PathBuf],
    ) -> Result<GitState> {
        let Overview {
            branch,
            status,
            files,
        } = self.compare(cwd, scanned, hidden)?;
        let mut diff = Vec::new();
        for file in &files {
            if diff.len() > 2 * DIFF_BYTES {
                break;
            }
            file.write(&mut diff, Style::Reading);
        }
        diff.truncate(2 * DIFF_BYTES);
        let masked = with_replaced_secrets(&Masker::default(), &files).drain(&mut diff, true);
        Ok(GitState {
            branch,
            status: Some(status),
            diff_stat: Some(diffstat::table(&files)),
            diff: Some(String::from_utf8_lossy(&masked).into_owned()),
        })
    }
}

/// Refuses the repository formats that this build of gix cannot read.
fn check_supported(top: &Path) -> Result<()> {
    let config = std::fs::read_to_string(top.join(".git/config"))
        .unwrap_or_default()
        .to_lowercase();
    for (key, format) in [("objectformat", "sha256"), ("refstorage", "reftable")] {
        if config.contains(&format!("{key} = {format}")) {
            return Err(WorkspaceError::UnsupportedRepository { format });
        }
    }
    Ok(())
}

/// Forgets the config's `filter` sections, in memory only. Converting a file for git would run
/// their programs, outside any sandbox.
fn remove_filters(repo: &mut gix::Repository) -> Result<()> {
    let mut config = repo.config_snapshot_mut();
    let filters: Vec<_> = config
        .sections_and_ids_by_name("filter")
        .into_iter()
        .flatten()
        .map(|(_, id)| id)
        .collect();
    for id in filters {
        config.remove_section_by_id(id);
    }
    config.commit().map_err(git_error)?;
    Ok(())
}

fn home() -> Option<PathBuf> {
    std::env::var_os("HOME").map(PathBuf::from)
}

/// The ignore file that git reads when `core.excludesFile` names none.
fn default_excludes() -> Option<PathBuf> {
    let config = match std::env::var_os("XDG_CONFIG_HOME") {
        Some(folder) => PathBuf::from(folder),
        None => home()?.join(".config"),
    };
    Some(config.join("git/ignore"))
}

/// Cuts each text to its cap. Secrets are masked first, so that a cut cannot leave half of one.
pub fn capped(state: GitState, mask: impl Fn(&str) -> String) -> GitState {
    let cap = |text: Option<String>, bytes| {
        text.map(|text| text::cut(&mask(&text), bytes, NOTE).into_owned())
    };
    GitState {
        branch: state.branch,
        status: cap(state.status, STATUS_BYTES),
        diff_stat: cap(state.diff_stat, STAT_BYTES),
        diff: cap(state.diff, DIFF_BYTES),
    }
}

/// `known`, and the values that were committed in a `.env` file and are in none now.
pub fn with_replaced_secrets(known: &Masker, files: &[FileDiff]) -> Masker {
    let mut masker = known.clone();
    for old in files.iter().filter_map(|file| file.old.as_ref()) {
        let path = String::from_utf8_lossy(&old.path);
        if path.rsplit('/').next().is_some_and(is_env_file) {
            masker = masker.with_env_file(&String::from_utf8_lossy(&old.bytes));
        }
    }
    masker
}
