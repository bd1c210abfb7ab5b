//! Reads a repository as git would, without git, and without running anything that its config names.

mod log;
mod status;

pub use log::Commit;

use crate::{
    Result, WorkspaceError,
    patch::{FileDiff, Style},
    scan::{Found, Rules, Scan},
};
use std::path::{Path, PathBuf};
use troupe_core::{
    event::GitState,
    secrets::{Masker, is_env_file},
    text,
};

const STATUS_BYTES: usize = 24_000;
const STAT_BYTES: usize = 4_000;
const DIFF_BYTES: usize = 24_000;
const NOTE: &str = "\n[truncated]\n";

pub struct Repository {
    repo: gix::Repository,
    index: gix::index::File,
    top: PathBuf,
}

/// The working tree against `HEAD`, uncut.
pub struct Overview {
    pub branch: Option<String>,
    pub status: String,
    pub files: Vec<FileDiff>,
}

pub(crate) fn failed(error: impl std::fmt::Display) -> WorkspaceError {
    WorkspaceError(format!("git: {error}"))
}

impl Repository {
    /// `None` outside a repository.
    pub fn discover(folder: &Path) -> Option<Result<Self>> {
        troupe_sandbox::repository_top(folder).map(Self::open)
    }

    fn open(top: &Path) -> Result<Self> {
        let options = gix::open::Options::default().config_overrides([
            "core.safecrlf=false",
            "index.skipHash=true",
            "index.threads=1",
        ]);
        let config = std::fs::read_to_string(top.join(".git/config")).unwrap_or_default();
        let config = config.to_lowercase();
        if let Some((_, format)) = [("objectformat", "sha256"), ("refstorage", "reftable")]
            .into_iter()
            .find(|(key, format)| config.contains(&format!("{key} = {format}")))
        {
            return Err(failed(format!(
                "repositories that use {format} cannot be read; snapshots and undo still work"
            )));
        }
        let mut repo = gix::open_opts(top.join(".git"), options).map_err(failed)?;
        // Converting a file for git would run these, outside any sandbox.
        let mut config = repo.config_snapshot_mut();
        let filters: Vec<_> = config
            .sections_and_ids_by_name("filter")
            .into_iter()
            .flatten()
            .map(|(_, id)| id)
            .collect();
        filters
            .into_iter()
            .for_each(|id| _ = config.remove_section_by_id(id));
        config.commit().map_err(failed)?;
        let index = match repo.index_path().exists() {
            true => repo.open_index().map_err(failed)?,
            false => gix::index::File::from_state(
                gix::index::State::new(repo.object_hash()),
                repo.index_path(),
            ),
        };
        Ok(Self {
            repo,
            index,
            top: top.into(),
        })
    }

    pub fn top(&self) -> &Path {
        &self.top
    }

    /// The ignore rules that reach `folder` from outside it, weakest first.
    pub(crate) fn rules_above(&self, folder: &Path) -> Vec<Rules> {
        let home = || Some(PathBuf::from(std::env::var_os("HOME")?));
        let configured = self
            .repo
            .config_snapshot()
            .string("core.excludesFile")
            .map(|path| path.to_string());
        let configured = configured.and_then(|path| {
            path.strip_prefix("~/")
                .map_or(Some(self.top.join(&path)), |rest| Some(home()?.join(rest)))
        });
        let usual = || {
            Some(
                std::env::var_os("XDG_CONFIG_HOME")
                    .map(PathBuf::from)
                    .or_else(|| Some(home()?.join(".config")))?
                    .join("git/ignore"),
            )
        };
        let general = configured
            .or_else(usual)
            .into_iter()
            .chain([self.repo.common_dir().join("info/exclude")])
            .map(|file| (file, self.top.as_path()));
        let above: Vec<&Path> = folder
            .ancestors()
            .skip(1)
            .take_while(|outer| outer.starts_with(&self.top))
            .collect();
        let files = general.chain(
            above
                .into_iter()
                .rev()
                .map(|outer| (outer.join(".gitignore"), outer)),
        );
        files
            .filter_map(|(file, from)| Rules::read(&file, folder.strip_prefix(from).ok()?))
            .collect()
    }

    /// The paths in the index that lie below `folder`, relative to it.
    pub(crate) fn tracked_below(&self, folder: &Path) -> Vec<&[u8]> {
        let mut prefix =
            troupe_core::event::RelPath::from(folder.strip_prefix(&self.top).unwrap_or(folder)).0;
        prefix.extend((!prefix.is_empty()).then_some(b'/'));
        let mut paths: Vec<&[u8]> = self
            .index
            .entries()
            .iter()
            .filter_map(|entry| entry.path(&self.index).strip_prefix(&prefix[..]))
            .collect();
        paths.dedup();
        paths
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

    pub fn overview(&self, cwd: &Path, hidden: &[PathBuf], max_files: usize) -> Result<Overview> {
        let top = &self.top;
        let skip = |path: &Path| hidden.contains(&top.join(path));
        self.compare(
            cwd,
            &Scan {
                root: &self.top,
                outer: &self.rules_above(&self.top),
                skip: &skip,
                max_files,
            }
            .run()?,
            hidden,
        )
    }

    /// What `git status -sb`, `git diff --stat HEAD` and `git diff HEAD` print in `cwd`, each within its cap.
    pub(crate) fn state(
        &self,
        cwd: &Path,
        found: &[Found],
        hidden: &[PathBuf],
    ) -> Result<GitState> {
        let Overview {
            branch,
            status,
            files,
        } = self.compare(cwd, found, hidden)?;
        let mut diff = Vec::new();
        for file in &files {
            if diff.len() <= 2 * DIFF_BYTES {
                file.write(&mut diff, Style::Reading);
            }
        }
        diff.truncate(2 * DIFF_BYTES);
        let diff = with_replaced_secrets(&Masker::default(), &files).drain(&mut diff, true);
        let (diff_stat, diff) = (
            crate::stat::table(&files),
            String::from_utf8_lossy(&diff).into_owned(),
        );
        Ok(GitState {
            branch,
            status: Some(status),
            diff_stat: Some(diff_stat),
            diff: Some(diff),
        })
    }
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
    let old = files.iter().filter_map(|file| file.old.as_ref());
    let replaced = old.filter(|side| {
        String::from_utf8_lossy(&side.path)
            .rsplit('/')
            .next()
            .is_some_and(is_env_file)
    });
    replaced.fold(known.clone(), |masker, side| {
        masker.with_env_file(&String::from_utf8_lossy(&side.bytes))
    })
}
