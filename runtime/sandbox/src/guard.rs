//! Undoes what commands do to `.git` and `.troupe`, where mounts cannot prevent it.
//!
//! Landlock cannot take rights away inside a writable tree, so there a safety copy is kept. bubblewrap
//! cannot mount over what does not exist, so there only a new one is watched for. Nothing is deleted: the
//! change may have been a person's own, so what is taken out is kept in `displaced`.

use crate::{layout::GIT_CONTROL, private_dir, remove_tree};
use std::{
    collections::BTreeMap,
    fs, io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};
use troupe_core::text;

#[derive(Clone, Copy, PartialEq)]
enum Mark {
    Folder,
    /// The change time cannot be set by a command.
    Leaf {
        inode: u64,
        changed: (i64, i64),
        length: u64,
    },
}

type Marks = BTreeMap<PathBuf, Mark>;

pub enum Ended {
    /// A command or a job. The watch goes on while it or an earlier one has left something running.
    One {
        survivors: bool,
    },
    All,
}

pub struct Guard {
    safety: PathBuf,
    displaced: PathBuf,
    watched: Vec<PathBuf>,
    /// What the safety copy holds.
    copied: Marks,
    expected: Marks,
    rounds: u32,
    /// The commands and jobs that it is armed for.
    holders: usize,
    armed: bool,
    /// What to watch again once the present command has ended.
    resumed: Option<Vec<PathBuf>>,
    /// What to say at the next audit.
    news: Option<String>,
}

/// Set for every command, so that git itself writes in the reflog which changes were a command's.
pub const REFLOG_MARK: &str = "troupe-sandbox";

fn marks(roots: &[PathBuf]) -> Marks {
    let (mut marks, mut pending) = (Marks::new(), roots.to_vec());
    while let Some(path) = pending.pop() {
        let Ok(metadata) = fs::symlink_metadata(&path) else {
            continue;
        };
        if metadata.is_dir() {
            pending.extend(
                fs::read_dir(&path)
                    .into_iter()
                    .flatten()
                    .flatten()
                    .map(|entry| entry.path()),
            );
            marks.insert(path, Mark::Folder);
        } else if metadata.is_file() || metadata.is_symlink() {
            marks.insert(
                path,
                Mark::Leaf {
                    inode: metadata.ino(),
                    changed: (metadata.ctime(), metadata.ctime_nsec()),
                    length: metadata.len(),
                },
            );
        }
    }
    marks
}

fn mirrored(base: &Path, path: &Path) -> PathBuf {
    base.join(path.strip_prefix("/").unwrap_or(path))
}

fn copy(from: &Path, to: &Path) -> io::Result<()> {
    to.parent().map_or(Ok(()), fs::create_dir_all)?;
    remove_tree(to)?;
    match fs::read_link(from) {
        Ok(target) => std::os::unix::fs::symlink(target, to),
        Err(_) => fs::copy(from, to).map(drop),
    }
}

fn same_file(a: &Path, b: &Path) -> bool {
    let content = |path: &Path| {
        Some((
            fs::symlink_metadata(path).ok()?.mode(),
            fs::read_link(path).ok(),
            fs::read(path).ok(),
        ))
    };
    content(a).is_some_and(|a| Some(a) == content(b))
}

impl Guard {
    pub fn new(state: &Path) -> Self {
        let (safety, displaced) = (state.join("safety"), state.join("displaced"));
        Self {
            safety,
            displaced,
            watched: Vec::new(),
            copied: Marks::new(),
            expected: Marks::new(),
            rounds: 0,
            holders: 0,
            armed: false,
            resumed: None,
            news: None,
        }
    }

    /// Watches `paths` for one more command, which must not run if this fails.
    pub fn arm(&mut self, paths: Vec<PathBuf>, existing_too: bool) -> io::Result<()> {
        // A command with other rights than those still running, as under the `git` grant, has the watch for its time.
        if self.armed && existing_too && paths != self.watched {
            (self.resumed, self.armed) = (Some(self.watched.clone()), false);
            self.news = self.restore().or(self.news.take());
        }
        if !self.armed {
            self.watch(paths, existing_too)?;
        }
        self.holders += 1;
        Ok(())
    }

    /// Takes `paths` as they are now for how they must stay. Only what changed since the last time is copied.
    fn watch(&mut self, mut paths: Vec<PathBuf>, existing_too: bool) -> io::Result<()> {
        if self.copied.is_empty() && self.safety.exists() {
            self.after_crash(&paths)?;
        }
        paths.retain(|path| existing_too || fs::symlink_metadata(path).is_err());
        let expected = marks(&paths);
        for (path, mark) in expected.iter().filter(|(_, mark)| **mark != Mark::Folder) {
            if self.copied.get(path) != Some(mark) {
                match copy(path, &mirrored(&self.safety, path)) {
                    Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                    copied => copied.map_err(|error| {
                        io::Error::new(
                            error.kind(),
                            format!("cannot keep a safety copy of {}: {error}", path.display()),
                        )
                    })?,
                }
                self.copied.insert(path.clone(), *mark);
            }
        }
        (self.watched, self.expected, self.armed) = (paths, expected, true);
        Ok(())
    }

    /// A person may have used git since, so only what no repository can lack is put back.
    fn after_crash(&mut self, paths: &[PathBuf]) -> io::Result<()> {
        for vital in paths
            .iter()
            .flat_map(|path| ["HEAD", "config"].map(|name| path.join(name)))
        {
            if !vital.exists() && mirrored(&self.safety, &vital).exists() {
                copy(&mirrored(&self.safety, &vital), &vital)?;
            }
        }
        let kept = self
            .displaced
            .join(format!("before-crash-{}", std::process::id()));
        private_dir(&self.displaced).and_then(|()| fs::rename(&self.safety, &kept))?;
        self.news = Some(format!(
            "troupe was killed while it guarded .git. Its earlier state is in {}.",
            kept.display()
        ));
        Ok(())
    }

    /// Whether the reflog has grown, and only by a person's own use of git.
    fn person_used_git(&self, git: &Path) -> bool {
        let log = git.join("logs/HEAD");
        let [old, new] =
            [mirrored(&self.safety, &log), log].map(|path| fs::read(path).unwrap_or_default());
        new.strip_prefix(&old[..]).is_some_and(|added| {
            !added.is_empty() && !String::from_utf8_lossy(added).contains(REFLOG_MARK)
        })
    }

    /// Puts back what has changed. Gives the report of that, and any news.
    pub fn release(&mut self, ended: Ended) -> (Option<String>, Option<String>) {
        let (watched, report) = (
            self.resumed.take().unwrap_or_else(|| self.watched.clone()),
            self.restore(),
        );
        self.holders = if matches!(ended, Ended::All) {
            0
        } else {
            self.holders.saturating_sub(1)
        };
        self.armed = false;
        if self.holders > 0 || matches!(ended, Ended::One { survivors: true }) {
            self.watch(watched, true).ok();
        }
        (report, self.news.take())
    }

    fn restore(&mut self) -> Option<String> {
        let (watched, mut expected) = (
            std::mem::take(&mut self.watched),
            std::mem::take(&mut self.expected),
        );
        let mut now = marks(&watched);
        for git in watched.iter().filter(|path| path.ends_with(".git")) {
            // A new object harms nothing, and may be the only copy of a commit.
            if expected.contains_key(git) {
                now.retain(|path, _| {
                    expected.contains_key(path) || !path.starts_with(git.join("objects"))
                });
            }
            if self.person_used_git(git) {
                let guarded = |path: &Path| {
                    !path.starts_with(git)
                        || GIT_CONTROL
                            .iter()
                            .any(|name| path.starts_with(git.join(name)))
                };
                [&mut now, &mut expected]
                    .into_iter()
                    .for_each(|marks| marks.retain(|path, _| guarded(path)));
            }
        }
        let (mut touched, mut failures) = (Vec::new(), Vec::new());
        let kept = self
            .displaced
            .join(format!("{}-{}", std::process::id(), self.rounds));
        let differs = |path: &Path, mark: &Mark| {
            expected.get(path) != Some(mark) && !same_file(path, &mirrored(&self.safety, path))
        };
        for (path, mark) in now.iter().rev().filter(|(path, mark)| {
            if **mark == Mark::Folder {
                expected.get(*path) != Some(mark)
            } else {
                differs(path, mark)
            }
        }) {
            let moved = match mark {
                Mark::Folder => remove_tree(path),
                Mark::Leaf { .. } => private_dir(&kept)
                    .and_then(|()| copy(path, &mirrored(&kept, path)))
                    .and_then(|()| fs::remove_file(path)),
            };
            failures.extend(moved.err());
            touched.push(path);
        }
        for (path, mark) in expected
            .iter()
            .filter(|(path, _)| fs::symlink_metadata(path).is_err())
        {
            failures.extend(
                if *mark == Mark::Folder {
                    fs::create_dir(path)
                } else {
                    copy(&mirrored(&self.safety, path), path)
                }
                .err(),
            );
            touched.push(path);
        }
        touched.sort();
        touched.dedup();
        let names: Vec<String> = touched
            .iter()
            .take(5)
            .map(|path| path.display().to_string())
            .collect();
        self.rounds += 1;
        let outcome = failures.first().map_or("were put back".into(), |error| {
            format!("could not all be put back ({error})")
        });
        (!touched.is_empty()).then(|| {
            let (count, names, kept) = (text::count(touched.len(), "path"), names.join(", "), kept.display());
            format!("Commands may not change .git or .troupe without the `git` grant. {count} changed and {outcome}: {names}. What was taken out is in {kept}.")
        })
    }
}
