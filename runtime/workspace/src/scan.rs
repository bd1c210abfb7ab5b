//! One parallel walk over a tree, by git's ignore rules, that serves both status and snapshots.

use crate::{Result, WorkspaceError};
use ignore::gitignore::{Gitignore, GitignoreBuilder};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use std::{
    fs,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
    sync::atomic::{AtomicUsize, Ordering},
    time::{Duration, Instant},
};
use troupe_core::event::RelPath;

const MAX_TIME: Duration = Duration::from_secs(30);
const MAX_DEPTH: usize = 200;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stat {
    pub mode: u32,
    pub size: u64,
    pub inode: u64,
    pub modified: (i64, u32),
    pub changed: (i64, u32),
}

impl Stat {
    pub fn of(metadata: &fs::Metadata) -> Self {
        let (modified, changed) = (
            (metadata.mtime(), metadata.mtime_nsec() as u32),
            (metadata.ctime(), metadata.ctime_nsec() as u32),
        );
        Self {
            mode: metadata.mode(),
            size: metadata.len(),
            inode: metadata.ino(),
            modified,
            changed,
        }
    }

    pub fn is_link(&self) -> bool {
        self.mode & 0o170_000 == 0o120_000
    }

    pub fn is_dir(&self) -> bool {
        self.mode & 0o170_000 == 0o040_000
    }

    pub fn is_leaf(&self) -> bool {
        self.is_link() || self.mode & 0o170_000 == 0o100_000
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    File,
    /// A file or a whole folder.
    Ignored,
    Unreadable,
    /// A folder with a `.git` of its own. Its files follow.
    Repository,
}

/// A folder's path ends with `/`, so that it sorts just before what it holds.
#[derive(Clone, Debug)]
pub struct Found {
    pub path: RelPath,
    pub stat: Stat,
    pub kind: Kind,
}

pub struct Scan<'a> {
    pub root: &'a Path,
    /// The rules from above the root, weakest first.
    pub outer: &'a [Rules],
    /// Leaves a path out as if it were not there.
    pub skip: &'a (dyn Fn(&Path) -> bool + Sync),
    pub max_files: usize,
}

/// One ignore file, and the way from its folder to the root of the scan, or from the root to it.
pub struct Rules {
    matcher: Gitignore,
    prefix: PathBuf,
    skipped: usize,
}

impl Rules {
    pub fn read(file: &Path, prefix: &Path) -> Option<Self> {
        let text = fs::symlink_metadata(file).ok().filter(|found| {
            found.len() < 10_000_000 && (found.is_file() || !file.ends_with(".gitignore"))
        });
        let text = text.and_then(|_| fs::read(file).ok())?;
        let mut builder = GitignoreBuilder::new(".");
        // To git a brace is an ordinary character.
        let lines = troupe_core::text::tidy(&String::from_utf8_lossy(&text));
        let lines = lines
            .replace("\\{", "{")
            .replace("\\}", "}")
            .replace('{', "[{]")
            .replace('}', "[}]");
        lines
            .lines()
            .for_each(|line| _ = builder.add_line(None, line));
        Some(Self {
            matcher: builder.build().ok().filter(|matcher| !matcher.is_empty())?,
            prefix: prefix.into(),
            skipped: 0,
        })
    }

    fn judge(&self, path: &[u8], is_dir: bool) -> Option<bool> {
        let path = Path::new(std::ffi::OsStr::from_bytes(&path[self.skipped..]));
        let verdict = match self.prefix.as_os_str().is_empty() {
            true => self.matcher.matched(path, is_dir),
            false => self.matcher.matched(self.prefix.join(path), is_dir),
        };
        (!verdict.is_none()).then(|| verdict.is_ignore())
    }
}

struct Walk<'a> {
    scan: &'a Scan<'a>,
    began: Instant,
    seen: AtomicUsize,
}

impl Scan<'_> {
    /// In git's order of paths.
    pub fn run(&self) -> Result<Vec<Found>> {
        let walk = Walk {
            scan: self,
            began: Instant::now(),
            seen: AtomicUsize::new(0),
        };
        fs::read_dir(self.root)
            .map_err(|error| WorkspaceError(format!("{}: {error}", self.root.display())))?;
        let mut parts = Vec::new();
        walk.folder(
            &[],
            Stat::default(),
            &self.outer.iter().collect::<Vec<_>>(),
            &mut parts,
        )?;
        let mut all = Vec::with_capacity(parts.iter().map(Vec::len).sum());
        parts.into_iter().for_each(|part| all.extend(part));
        Ok(all)
    }
}

impl Walk<'_> {
    fn folder(
        &self,
        prefix: &[u8],
        own: Stat,
        rules: &[&Rules],
        parts: &mut Vec<Vec<Found>>,
    ) -> Result<()> {
        let folder = self.scan.root.join(std::ffi::OsStr::from_bytes(prefix));
        let here = |kind| Found {
            path: RelPath(prefix.to_vec()),
            stat: own,
            kind,
        };
        let Some(listing) = fs::read_dir(&folder)
            .ok()
            .filter(|_| prefix.iter().filter(|b| **b == b'/').count() < MAX_DEPTH)
        else {
            parts.push(vec![here(Kind::Unreadable)]);
            return Ok(());
        };
        let (mut entries, mut has_rules) = (Vec::new(), false);
        for entry in listing.flatten() {
            let name = entry.file_name();
            has_rules |= name == ".gitignore";
            if name == ".git" {
                parts.extend((!prefix.is_empty()).then(|| vec![here(Kind::Repository)]));
                continue;
            }
            let Some(stat) = entry
                .metadata()
                .ok()
                .map(|metadata| Stat::of(&metadata))
                .filter(|stat| stat.is_leaf() || stat.is_dir())
            else {
                continue;
            };
            let path = RelPath(
                [
                    prefix,
                    name.as_bytes(),
                    if stat.is_dir() { b"/" } else { b"" },
                ]
                .concat(),
            );
            if !(self.scan.skip)(path.as_path()) {
                entries.push(Found {
                    path,
                    stat,
                    kind: Kind::File,
                });
            }
            if entries.len() > self.scan.max_files {
                break;
            }
        }
        self.within_limits(entries.len())?;
        let own_rules = has_rules
            .then(|| Rules::read(&folder.join(".gitignore"), Path::new("")))
            .flatten();
        let own_rules = own_rules.map(|rules| Rules {
            skipped: prefix.len(),
            ..rules
        });
        let rules: Vec<&Rules> = rules.iter().copied().chain(&own_rules).collect();
        entries.sort_unstable_by(|a, b| a.path.cmp(&b.path));
        for entry in &mut entries {
            let path = entry.path.0.strip_suffix(b"/").unwrap_or(&entry.path.0);
            if rules
                .iter()
                .rev()
                .find_map(|rules| rules.judge(path, entry.stat.is_dir()))
                == Some(true)
            {
                entry.kind = Kind::Ignored;
            }
        }
        let descends = |entry: &Found| entry.stat.is_dir() && entry.kind == Kind::File;
        let below = entries
            .iter()
            .filter(|entry| descends(entry))
            .collect::<Vec<_>>()
            .into_par_iter()
            .map(|entry| {
                let mut parts = Vec::new();
                self.folder(&entry.path.0, entry.stat, &rules, &mut parts)
                    .map(|()| parts)
            });
        let mut below = below.collect::<Result<Vec<_>>>()?.into_iter();
        let mut files = Vec::new();
        for entry in entries {
            if descends(&entry) {
                parts.push(std::mem::take(&mut files));
                parts.extend(below.next().into_iter().flatten());
            } else {
                files.push(entry);
            }
        }
        parts.push(files);
        Ok(())
    }

    fn within_limits(&self, more: usize) -> Result<()> {
        let cure = "start troupe in a smaller folder, or list the bulk in .gitignore";
        if self.seen.fetch_add(more, Ordering::Relaxed) + more > self.scan.max_files {
            return Err(WorkspaceError(format!(
                "the folder holds over {} files (`snapshots.max_files`); {cure}",
                self.scan.max_files
            )));
        }
        if self.began.elapsed() > MAX_TIME {
            return Err(WorkspaceError(format!(
                "listing the folder took over {} s; {cure}",
                MAX_TIME.as_secs()
            )));
        }
        Ok(())
    }
}

/// The stat of a path that the walk did not report, unless a link leads to it.
pub fn stat_below(root: &Path, path: &Path) -> Option<Stat> {
    let stat = Stat::of(&fs::symlink_metadata(root.join(path)).ok()?);
    path.ancestors()
        .skip(1)
        .all(|folder| folder.as_os_str().is_empty() || !root.join(folder).is_symlink())
        .then_some(stat)
}
