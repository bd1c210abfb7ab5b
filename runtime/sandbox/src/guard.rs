//! Undoes what commands do to `.troupe` and to git's config and hooks, where that cannot be wholly prevented.
//!
//! Under Landlock a safety copy is kept of all of them. Under bubblewrap, only those are watched that no mount
//! covers. Nothing is deleted: the change may have been a person's own, so what is taken out is kept in `displaced`.

use crate::{git_config, private_dir, protection::Protection, remove_tree};
use std::{
    collections::BTreeMap,
    fs, io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::SystemTime,
};
use troupe_core::{event::Event, text};
use troupe_task::OrTrace;

/// Enough about a path to tell that it has changed.
#[derive(Clone, Copy, PartialEq)]
enum Fingerprint {
    Folder,
    /// The change time cannot be set by a command.
    Leaf {
        inode: u64,
        changed: (i64, i64),
        length: u64,
    },
}

type Fingerprints = BTreeMap<PathBuf, Fingerprint>;

/// An inode's number, which may be used again, and when it was made.
type Identity = (u64, Option<SystemTime>);

fn identity(path: &Path) -> Option<Identity> {
    let metadata = fs::symlink_metadata(path).ok()?;
    Some((metadata.ino(), metadata.created().ok()))
}

/// What the guard found when a command ended.
#[derive(Default)]
pub struct Audit {
    /// What the command changed that it must not.
    pub breach: Option<String>,
    /// The hosts that it was not let reach.
    pub refused: Vec<String>,
    news: Option<String>,
}

impl Audit {
    /// All that a person should be told.
    pub fn notices(&self) -> impl Iterator<Item = Event> {
        self.breach.iter().chain(&self.news).map(Event::notice)
    }
}

/// What has ended, and so no longer needs the guard.
pub enum Ended {
    /// A command or a job. The watch goes on while it or an earlier one has left something running.
    One {
        survivors: bool,
    },
    All,
}

/// Watches a session's protected paths while its commands run.
pub struct Guard {
    safety: PathBuf,
    displaced: PathBuf,
    watched: Vec<PathBuf>,
    /// The `.git` of each repository that may be replaced whole, and which one it was when the watch began.
    replaceable: BTreeMap<PathBuf, Option<Identity>>,
    /// What the safety copy holds.
    copied: Fingerprints,
    expected: Fingerprints,
    /// How often it has restored, which names the folder for what is displaced.
    rounds: u32,
    /// The commands and jobs that it is armed for.
    holders: usize,
    armed: bool,
    /// What to watch again once the present command has ended.
    resumed: Option<Vec<PathBuf>>,
    /// What to say at the next audit.
    news: Option<String>,
}

/// The fingerprint of everything at or below `roots`.
fn scan(roots: &[PathBuf]) -> Fingerprints {
    let mut found = Fingerprints::new();
    let mut pending = roots.to_vec();
    while let Some(path) = pending.pop() {
        let Ok(metadata) = fs::symlink_metadata(&path) else {
            continue;
        };
        if metadata.is_dir() {
            let entries = fs::read_dir(&path).into_iter().flatten().flatten();
            pending.extend(entries.map(|entry| entry.path()));
            found.insert(path, Fingerprint::Folder);
        } else if metadata.is_file() || metadata.is_symlink() {
            let leaf = Fingerprint::Leaf {
                inode: metadata.ino(),
                changed: (metadata.ctime(), metadata.ctime_nsec()),
                length: metadata.len(),
            };
            found.insert(path, leaf);
        }
    }
    found
}

/// Where the copy of `path` lies under `base`.
fn mirrored(base: &Path, path: &Path) -> PathBuf {
    base.join(path.strip_prefix("/").unwrap_or(path))
}

fn copy(from: &Path, to: &Path) -> io::Result<()> {
    if let Some(parent) = to.parent() {
        fs::create_dir_all(parent)?;
    }
    remove_tree(to)?;
    match fs::read_link(from) {
        Ok(target) => std::os::unix::fs::symlink(target, to),
        Err(_) => fs::copy(from, to).map(drop),
    }
}

#[derive(PartialEq)]
struct FileContent {
    mode: u32,
    link_target: Option<PathBuf>,
    bytes: Option<Vec<u8>>,
}

impl FileContent {
    fn read(path: &Path) -> Option<Self> {
        Some(Self {
            mode: fs::symlink_metadata(path).ok()?.mode(),
            link_target: fs::read_link(path).ok(),
            bytes: fs::read(path).ok(),
        })
    }
}

fn same_file(a: &Path, b: &Path) -> bool {
    let content = FileContent::read(a);
    content.is_some() && content == FileContent::read(b)
}

/// Takes `path` away. A file or a link is first copied under `kept`.
fn displace(path: &Path, fingerprint: &Fingerprint, kept: &Path) -> io::Result<()> {
    if *fingerprint == Fingerprint::Folder {
        return remove_tree(path);
    }
    private_dir(kept)?;
    copy(path, &mirrored(kept, path))?;
    fs::remove_file(path)
}

fn breach_report(touched: &[&PathBuf], failure: Option<&io::Error>, kept: &Path) -> String {
    let count = text::count(touched.len(), "path");
    let outcome = match failure {
        Some(error) => format!("could not all be put back ({error})"),
        None => "were put back".to_owned(),
    };
    let names: Vec<String> = touched
        .iter()
        .take(5)
        .map(|path| path.display().to_string())
        .collect();
    let names = names.join(", ");
    let kept = kept.display();
    format!(
        "Commands may not change .troupe, or git's config and hooks. {count} changed and {outcome}: {names}. What was taken out is in {kept}."
    )
}

impl Guard {
    pub fn new(state: &Path) -> Self {
        Self {
            safety: state.join("safety"),
            displaced: state.join("displaced"),
            watched: Vec::new(),
            replaceable: BTreeMap::new(),
            copied: Fingerprints::new(),
            expected: Fingerprints::new(),
            rounds: 0,
            holders: 0,
            armed: false,
            resumed: None,
            news: None,
        }
    }

    /// Watches the protected paths for one more command, which must not run if this fails.
    pub fn arm(&mut self, protection: Protection) -> io::Result<()> {
        let paths = protection.paths;
        // A command with other rights than those still running, as under the `git` grant, has the watch for its time.
        if self.armed && paths != self.watched {
            self.resumed = Some(self.watched.clone());
            self.armed = false;
            self.news = self.restore().or(self.news.take());
        }
        if !self.armed {
            self.replaceable = protection
                .replaceable
                .into_iter()
                .map(|git| (git, None))
                .collect();
            self.watch(paths)?;
        }
        self.holders += 1;
        Ok(())
    }

    /// Takes `paths` as they are now for how they must stay. Only what changed since the last time is copied.
    fn watch(&mut self, paths: Vec<PathBuf>) -> io::Result<()> {
        if self.copied.is_empty() && self.safety.exists() {
            self.after_crash(&paths)?;
        }
        for (git, known) in &mut self.replaceable {
            *known = identity(git);
        }
        let expected = scan(&paths);
        for (path, fingerprint) in &expected {
            if *fingerprint != Fingerprint::Folder && self.copied.get(path) != Some(fingerprint) {
                self.keep_safety_copy(path)?;
                self.copied.insert(path.clone(), *fingerprint);
            }
        }
        self.watched = paths;
        self.expected = expected;
        self.armed = true;
        Ok(())
    }

    fn keep_safety_copy(&self, path: &Path) -> io::Result<()> {
        match copy(path, &mirrored(&self.safety, path)) {
            Ok(()) => Ok(()),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            Err(error) => Err(io::Error::new(
                error.kind(),
                format!("cannot keep a safety copy of {}: {error}", path.display()),
            )),
        }
    }

    /// Sets aside the safety copy that a killed troupe left. A person may have used git since, so only what
    /// no repository can lack is put back.
    fn after_crash(&mut self, paths: &[PathBuf]) -> io::Result<()> {
        for vital in paths.iter().filter(|path| path.ends_with("config")) {
            let saved = mirrored(&self.safety, vital);
            if !vital.exists() && saved.exists() {
                copy(&saved, vital)?;
            }
        }
        let kept = self
            .displaced
            .join(format!("before-crash-{}", std::process::id()));
        private_dir(&self.displaced)?;
        fs::rename(&self.safety, &kept)?;
        self.news = Some(format!(
            "troupe was killed while it guarded .git. Its earlier state is in {}.",
            kept.display()
        ));
        Ok(())
    }

    /// Puts back what has changed, and goes on watching if anything is still running.
    pub fn release(&mut self, ended: Ended) -> Audit {
        let watched = self.resumed.take().unwrap_or_else(|| self.watched.clone());
        let breach = self.restore();
        self.holders = match ended {
            Ended::One { .. } => self.holders.saturating_sub(1),
            Ended::All => 0,
        };
        self.armed = false;
        if self.holders > 0 || matches!(ended, Ended::One { survivors: true }) {
            self.watch(watched)
                .or_trace("watching .git and .troupe again");
        }
        Audit {
            breach,
            refused: Vec::new(),
            news: self.news.take(),
        }
    }

    /// Makes the watched paths as they were, and ends the watch. Gives a report if any had changed.
    fn restore(&mut self) -> Option<String> {
        let watched = std::mem::take(&mut self.watched);
        let mut expected = std::mem::take(&mut self.expected);
        let mut now = scan(&watched);
        for (git, known) in &self.replaceable {
            if identity(git) != *known {
                now.retain(|path, _| !path.starts_with(git));
                expected.retain(|path, _| !path.starts_with(git));
            }
        }
        let kept = self
            .displaced
            .join(format!("{}-{}", std::process::id(), self.rounds));
        let mut touched = Vec::new();
        let mut failures = Vec::new();
        // In reverse, so that a folder's files are kept before it is removed.
        for (path, fingerprint) in now.iter().rev() {
            if self.is_unchanged(path, fingerprint, &expected) {
                continue;
            }
            if let Err(error) = displace(path, fingerprint, &kept) {
                failures.push(error);
            }
            touched.push(path);
        }
        for (path, fingerprint) in &expected {
            if fs::symlink_metadata(path).is_ok() {
                continue;
            }
            if let Err(error) = self.put_back(path, fingerprint) {
                failures.push(error);
            }
            touched.push(path);
        }
        self.rounds += 1;
        if touched.is_empty() {
            return None;
        }
        touched.sort();
        touched.dedup();
        Some(breach_report(&touched, failures.first(), &kept))
    }

    fn is_unchanged(
        &self,
        path: &Path,
        fingerprint: &Fingerprint,
        expected: &Fingerprints,
    ) -> bool {
        if expected.get(path) == Some(fingerprint) {
            return true;
        }
        let saved = mirrored(&self.safety, path);
        let is_config = path.ends_with("config")
            && !path.is_symlink()
            && !path.iter().any(|part| part == "hooks");
        *fingerprint != Fingerprint::Folder
            && (same_file(path, &saved)
                || (is_config && git_config::differ_harmlessly(path, &saved)))
    }

    fn put_back(&self, path: &Path, fingerprint: &Fingerprint) -> io::Result<()> {
        match fingerprint {
            Fingerprint::Folder => fs::create_dir(path),
            Fingerprint::Leaf { .. } => copy(&mirrored(&self.safety, path), path),
        }
    }
}
