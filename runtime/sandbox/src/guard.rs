//! Undoes what commands do to `.git` and `.troupe`, where mounts cannot prevent it.
//!
//! Landlock cannot take rights away inside a writable tree, so there a safety copy is kept. bubblewrap
//! cannot mount over what does not exist, so there only a new one is watched for. Nothing is deleted: the
//! change may have been a person's own, so what is taken out is kept in `displaced`.

use crate::{private_dir, remove_tree};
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

pub struct Guard {
    safety: PathBuf,
    displaced: PathBuf,
    watched: Vec<PathBuf>,
    /// What the safety copy holds.
    copied: Marks,
    expected: Marks,
    rounds: u32,
}

fn marks(roots: &[PathBuf]) -> Marks {
    let (mut marks, mut pending) = (Marks::new(), roots.to_vec());
    while let Some(path) = pending.pop() {
        let Ok(metadata) = fs::symlink_metadata(&path) else { continue };
        if metadata.is_dir() {
            pending.extend(fs::read_dir(&path).into_iter().flatten().flatten().map(|entry| entry.path()));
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
    let content =
        |path: &Path| Some((fs::symlink_metadata(path).ok()?.mode(), fs::read_link(path).ok(), fs::read(path).ok()));
    content(a).is_some_and(|a| Some(a) == content(b))
}

impl Guard {
    pub fn new(state: &Path) -> Self {
        let (safety, displaced) = (state.join("safety"), state.join("displaced"));
        Self { safety, displaced, watched: Vec::new(), copied: Marks::new(), expected: Marks::new(), rounds: 0 }
    }

    /// Takes `paths` as they are now for how they must stay. Only what changed since the last time is copied.
    pub fn arm(&mut self, mut paths: Vec<PathBuf>, existing_too: bool) -> io::Result<()> {
        paths.retain(|path| existing_too || fs::symlink_metadata(path).is_err());
        self.expected = marks(&paths);
        self.watched = paths;
        for (path, mark) in self.expected.iter().filter(|(_, mark)| **mark != Mark::Folder) {
            if self.copied.get(path) != Some(mark) {
                match copy(path, &mirrored(&self.safety, path)) {
                    Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                    copied => copied?,
                }
                self.copied.insert(path.clone(), *mark);
            }
        }
        Ok(())
    }

    pub fn restore(&mut self) -> Option<String> {
        let (now, expected) = (marks(&std::mem::take(&mut self.watched)), std::mem::take(&mut self.expected));
        let (mut touched, mut failures) = (Vec::new(), Vec::new());
        let kept = self.displaced.join(format!("{}-{}", std::process::id(), self.rounds));
        let differs = |path: &Path, mark: &Mark| {
            expected.get(path) != Some(mark) && !same_file(path, &mirrored(&self.safety, path))
        };
        for (path, mark) in now.iter().rev().filter(|(path, mark)| {
            if **mark == Mark::Folder { expected.get(*path) != Some(mark) } else { differs(path, mark) }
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
        for (path, mark) in expected.iter().filter(|(path, _)| fs::symlink_metadata(path).is_err()) {
            failures.extend(
                if *mark == Mark::Folder { fs::create_dir(path) } else { copy(&mirrored(&self.safety, path), path) }
                    .err(),
            );
            touched.push(path);
        }
        touched.sort();
        touched.dedup();
        let names: Vec<String> = touched.iter().take(5).map(|path| path.display().to_string()).collect();
        self.rounds += 1;
        let outcome =
            failures.first().map_or("were put back".into(), |error| format!("could not all be put back ({error})"));
        (!touched.is_empty()).then(|| {
            let (count, names, kept) = (text::count(touched.len(), "path"), names.join(", "), kept.display());
            format!("Commands may not change .git or .troupe without the `git` grant. {count} changed and {outcome}: {names}. What was taken out is in {kept}.")
        })
    }
}
