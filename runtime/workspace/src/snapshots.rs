//! A workspace, and the snapshots of it that are kept in troupe's home.

use crate::{
    Result, WorkspaceError, apply,
    git::Repository,
    manifest::{Entry, Held, Manifest, joined},
    objects::Objects,
    patch::{FileDiff, Side, Style},
    scan::{Found, Kind, Rules, Scan, Stat, stat_below},
};
use parking_lot::Mutex;
use rayon::prelude::*;
use std::{
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, SystemTime, UNIX_EPOCH},
};
use troupe_core::{
    event::{Change, Digest, GitState, RelPath, Skipped, Version},
    ids::RunId,
    secrets::{Masker, is_env_file},
};

/// What a Python environment holds at its top.
const ENVIRONMENT: &str = "pyvenv.cfg bin lib lib64 include share etc man";

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub file_bytes: u64,
    pub total_bytes: u64,
    pub files: usize,
    pub keep: Duration,
}

pub struct Workspace {
    pub(crate) root: PathBuf,
    pub(crate) objects: Objects,
    pub(crate) hidden: Vec<PathBuf>,
    pub(crate) limits: Limits,
    stores: PathBuf,
    latest: Mutex<Option<(Digest, Arc<Manifest>)>>,
}

/// The workspace at one moment.
pub struct Look {
    /// `None` outside a repository.
    pub git: Option<Result<GitState>>,
    pub snapshot: Option<Result<Digest>>,
}

impl Workspace {
    pub fn new(root: &Path, home: &Path, hidden: Vec<PathBuf>, limits: Limits) -> Self {
        let stores = home.join("snapshots");
        let objects =
            Objects::new(stores.join(format!("{:.24}", Digest::of(root.as_os_str().as_bytes()))));
        Self {
            root: root.into(),
            objects,
            hidden,
            limits,
            stores,
            latest: Mutex::default(),
        }
    }

    /// Lists `reached`, which is the folder `named` or a private copy of it.
    pub(crate) fn scan(
        &self,
        named: &Path,
        reached: &Path,
        outer: &[Rules],
        skip: impl Fn(&Path) -> bool + Sync,
    ) -> Result<Vec<Found>> {
        let hidden: Vec<&Path> = self
            .hidden
            .iter()
            .filter_map(|path| path.strip_prefix(named).ok())
            .collect();
        let skip = |path: &Path| hidden.contains(&path) || skip(path);
        Scan {
            root: reached,
            outer,
            skip: &skip,
            max_files: self.limits.files,
        }
        .run()
    }

    /// Git's view, and a snapshot for `run` if one is given, from a single walk where that is possible.
    pub fn look(&self, run: Option<&RunId>) -> Look {
        let repository = Repository::discover(&self.root);
        let opened = repository
            .as_ref()
            .and_then(|repository| repository.as_ref().ok());
        let top = opened.map_or(self.root.as_path(), Repository::top);
        let walk = |folder: &Path| {
            self.scan(
                folder,
                folder,
                &opened.map(|r| r.rules_above(folder)).unwrap_or_default(),
                |_| false,
            )
        };
        let whole = if opened.is_some() || run.is_some() {
            walk(top)
        } else {
            Ok(Vec::new())
        };
        let git = repository.as_ref().map(|repository| {
            repository.as_ref().map_err(Clone::clone)?.state(
                &self.root,
                whole.as_ref().map_err(Clone::clone)?,
                &self.hidden,
            )
        });
        let snapshot = run.map(|run| {
            let found = if top == self.root {
                whole
            } else {
                walk(&self.root)
            }?;
            self.keep(run, found, opened)
        });
        Look { git, snapshot }
    }

    pub fn snapshot(&self, run: &RunId) -> Result<Digest> {
        let repository = Repository::discover(&self.root).and_then(Result::ok);
        let outer = repository
            .as_ref()
            .map(|repository| repository.rules_above(&self.root))
            .unwrap_or_default();
        self.keep(
            run,
            self.scan(&self.root, &self.root, &outer, |_| false)?,
            repository.as_ref(),
        )
    }

    fn keep(
        &self,
        run: &RunId,
        mut found: Vec<Found>,
        repository: Option<&Repository>,
    ) -> Result<Digest> {
        self.objects.check_format()?;
        let mut latest = self.latest.lock();
        // Another process may have pruned what this one remembers.
        let stored = self.objects.latest();
        let previous = latest.take().filter(|(id, _)| Some(*id) == stored);
        let previous = previous.or_else(|| {
            Some((
                stored?,
                Arc::new(Manifest::load(&self.objects, stored?).ok()?),
            ))
        });
        let tracked = repository
            .map(|repository| repository.tracked_below(&self.root))
            .unwrap_or_default();
        drop_caches(&mut found, &tracked);
        add_tracked(&self.root, &mut found, &tracked, &self.hidden);
        let empty = Manifest::default();
        let manifest = self.capture(
            &self.root,
            found,
            previous.as_ref().map_or(&empty, |(_, manifest)| manifest),
        )?;
        let (id, manifest) = match previous {
            Some(same) if *same.1 == manifest => same,
            _ => (manifest.store(&self.objects)?, Arc::new(manifest)),
        };
        self.objects.sync()?;
        self.objects.refer(run, &[id], &[])?;
        self.objects.set_latest(id)?;
        *latest = Some((id, manifest));
        Ok(id)
    }

    /// Stores the files whose stat differs from `previous`.
    pub(crate) fn capture(
        &self,
        root: &Path,
        found: Vec<Found>,
        previous: &Manifest,
    ) -> Result<Manifest> {
        let fits =
            |found: &&Found| found.kind == Kind::File && found.stat.size <= self.limits.file_bytes;
        let largest = self.largest_within_total(
            found
                .iter()
                .filter(fits)
                .map(|found| found.stat.size)
                .collect(),
        );
        let pairs = joined(
            &found,
            &previous.entries,
            |found| &found.path.0,
            |entry| &entry.path.0,
        );
        let known: Vec<Option<Version>> = pairs
            .filter_map(|(new, old)| {
                new.map(|new| {
                    old.filter(|old| old.stat == new.stat)
                        .and_then(|old| old.held.version())
                })
            })
            .collect();
        let entry = |(
            Found {
                path,
                mut stat,
                kind,
            },
            known,
        ): (Found, Option<Version>)| {
            let held = match (kind, known) {
                (Kind::Ignored, _) => Held::Ignored,
                (Kind::Unreadable, _) => Held::Unreadable,
                _ if stat.size > self.limits.file_bytes => Held::TooLarge,
                _ if stat.size > largest => Held::OverTotal,
                (_, Some(version)) => Held::Kept(version),
                (_, None) => {
                    // A write in the same tick of the clock would leave the stat as it is.
                    let recent = is_recent(&stat);
                    let read = apply::read(&root.join(path.as_path()), self.limits.file_bytes)
                        .ok()
                        .flatten();
                    stat.inode = if recent { 0 } else { stat.inode };
                    match read {
                        Some((mode, bytes)) => Held::Kept(Version {
                            content: self.objects.put(&bytes)?,
                            mode,
                        }),
                        None => Held::Unreadable,
                    }
                }
            };
            Ok(Entry {
                stat: if stat.is_dir() { Stat::default() } else { stat },
                path,
                held,
            })
        };
        let files = found
            .into_par_iter()
            .zip(known)
            .filter(|(found, _)| found.kind != Kind::Repository);
        let entries: std::io::Result<Vec<Entry>> = files.map(entry).collect();
        Ok(Manifest {
            entries: entries
                .map_err(|error| WorkspaceError(format!("cannot store a snapshot: {error}")))?,
        })
    }

    /// Over the total, the largest files are the ones left out.
    fn largest_within_total(&self, mut sizes: Vec<u64>) -> u64 {
        if sizes.iter().sum::<u64>() <= self.limits.total_bytes {
            return u64::MAX;
        }
        sizes.sort_unstable();
        let mut total = 0;
        let mut overflows = |size: &u64| {
            total += size;
            total > self.limits.total_bytes
        };
        sizes
            .into_iter()
            .find(|size| overflows(size))
            .map_or(u64::MAX, |size| size.saturating_sub(1))
    }

    pub(crate) fn manifest(&self, id: Digest) -> Result<Arc<Manifest>> {
        let cached = self
            .latest
            .lock()
            .clone()
            .filter(|(latest, _)| *latest == id);
        cached.map_or_else(
            || Manifest::load(&self.objects, id).map(Arc::new),
            |(_, manifest)| Ok(manifest),
        )
    }

    pub fn changes(&self, before: Digest, after: Digest) -> Result<(Vec<Change>, Vec<Skipped>)> {
        Ok(if before == after {
            Default::default()
        } else {
            self.manifest(before)?.changes(&*self.manifest(after)?)
        })
    }

    /// Stores the content of these changes as surely as a snapshot's, and keeps it for `run`.
    pub(crate) fn hold(&self, run: &RunId, changes: &[Change]) -> Result<()> {
        let contents: Vec<Digest> = changes
            .iter()
            .flat_map(|change| [change.before, change.after])
            .flatten()
            .map(|v| v.content)
            .collect();
        Ok(self
            .objects
            .sync()
            .and_then(|()| self.objects.refer(run, &[], &contents))?)
    }

    /// A unified diff that `git apply` takes.
    pub fn diff(&self, changes: &[Change], style: Style) -> Result<Vec<u8>> {
        let mut out = Vec::new();
        for change in changes {
            let side = |version: Version| {
                Ok::<_, WorkspaceError>(Side::new(
                    &change.path.0,
                    version.mode,
                    self.objects.get(version.content)?,
                ))
            };
            FileDiff::new(
                change.before.map(side).transpose()?,
                change.after.map(side).transpose()?,
            )
            .write(&mut out, style);
        }
        Ok(out)
    }

    /// A diff that loses nothing, with paths from the top of the repository, as `git apply` reads them.
    pub fn patch(&self, changes: &[Change]) -> Result<Vec<u8>> {
        let top = troupe_sandbox::repository_top(&self.root);
        let prefix = top
            .and_then(|top| self.root.strip_prefix(top).ok())
            .unwrap_or(Path::new(""));
        let moved = |change: &Change| Change {
            path: prefix.join(change.path.as_path()).as_path().into(),
            ..change.clone()
        };
        self.diff(
            &changes.iter().map(moved).collect::<Vec<_>>(),
            Style::Complete,
        )
    }

    /// `known`, and the secrets in every version of the `.env` files among these changes.
    pub fn secrets_in(&self, changes: &[Change], known: &Masker) -> Masker {
        let env_files = changes.iter().filter(|change| {
            change
                .path
                .as_path()
                .file_name()
                .is_some_and(|name| is_env_file(&name.to_string_lossy()))
        });
        let contents = env_files
            .flat_map(|change| [change.before, change.after])
            .flatten()
            .filter_map(|version| self.objects.get(version.content).ok());
        contents.fold(known.clone(), |masker, bytes| {
            masker.with_env_file(&String::from_utf8_lossy(&bytes))
        })
    }

    /// Makes each change whose file is as it expects. Returns the paths that were not, and so were left.
    pub fn apply(&self, changes: &[Change], lasting: &[RelPath]) -> Result<Vec<RelPath>> {
        apply::apply(&self.root, &self.objects, changes, lasting)
    }

    /// Fails if something that `apply` would write is no longer stored.
    pub fn has_content_for(&self, changes: &[Change]) -> Result<()> {
        apply::has_content(&self.objects, changes)
    }

    /// The paths that `apply` would leave.
    pub fn moved_since(&self, changes: &[Change]) -> Vec<RelPath> {
        changes
            .iter()
            .filter(|change| !apply::is_ready(&self.root, change))
            .map(|change| change.path.clone())
            .collect()
    }

    /// Lets a fork use its source's snapshots.
    pub fn share(&self, from: &RunId, to: &RunId) {
        self.objects.share(from, to);
    }

    pub fn forget(&self, run: &RunId) {
        self.objects.forget(run, self.limits.keep);
    }

    pub fn prune(&self) {
        Objects::prune_all(&self.stores, self.limits.keep);
    }
}

fn is_recent(stat: &Stat) -> bool {
    let tick = if stat.changed.1 == 0 {
        Duration::from_secs(2)
    } else {
        Duration::from_millis(20)
    };
    let changed = Duration::new(stat.changed.0.max(0) as u64, stat.changed.1);
    SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .is_ok_and(|now| now < changed + tick)
}

/// Counts Python's bytecode and environments, and any folder that calls itself a cache, as ignored unless git tracks something in it.
pub(crate) fn drop_caches(found: &mut Vec<Found>, tracked: &[&[u8]]) {
    let folder_of = |path: &[u8]| {
        path[..path
            .iter()
            .rposition(|byte| *byte == b'/')
            .map_or(0, |n| n + 1)]
            .to_vec()
    };
    // An environment that was made in a project's own folder must not take the project out of sight.
    let is_only_environment = |folder: Vec<u8>| {
        let inside = found[found.partition_point(|found| found.path.0 <= folder)..].iter();
        let mut names = inside.map_while(|found| {
            found
                .path
                .0
                .strip_prefix(&folder[..])?
                .split(|byte| *byte == b'/')
                .next()
        });
        names.all(|name| {
            name.starts_with(b".") || ENVIRONMENT.split(' ').any(|known| known.as_bytes() == name)
        })
    };
    let marks = |path: &[u8]| {
        path.ends_with(b"/CACHEDIR.TAG")
            || path.ends_with(b"/pyvenv.cfg") && is_only_environment(folder_of(path))
            || path.ends_with(b".pyc") && folder_of(path).ends_with(b"__pycache__/")
    };
    let mut caches: Vec<Vec<u8>> = found
        .iter()
        .filter(|found| marks(&found.path.0))
        .map(|found| folder_of(&found.path.0))
        .collect();
    caches.sort();
    caches.dedup_by(|inner, outer| inner.starts_with(outer));
    for cache in caches.into_iter().rev() {
        if !tracked
            .get(tracked.partition_point(|path| **path < *cache))
            .is_some_and(|path| path.starts_with(&cache))
        {
            let start = found.partition_point(|found| found.path.0 < cache);
            let end =
                start + found[start..].partition_point(|found| found.path.0.starts_with(&cache));
            found.splice(
                start..end,
                [Found {
                    path: RelPath(cache),
                    stat: Stat::default(),
                    kind: Kind::Ignored,
                }],
            );
        }
    }
}

/// An ignore rule does not hide a file that git tracks.
pub(crate) fn add_tracked(
    root: &Path,
    found: &mut Vec<Found>,
    tracked: &[&[u8]],
    hidden: &[PathBuf],
) {
    let pairs = joined(tracked, found, |path| path, |found| &found.path.0);
    let unseen = pairs.filter_map(|(path, found)| {
        path.filter(|_| found.is_none_or(|found| found.kind == Kind::Ignored))
    });
    let describe = |path: &&[u8]| {
        let path = RelPath(path.to_vec());
        let stat = stat_below(root, path.as_path()).filter(Stat::is_leaf)?;
        (!hidden
            .iter()
            .any(|hidden| root.join(path.as_path()).starts_with(hidden)))
        .then_some(Found {
            path,
            stat,
            kind: Kind::File,
        })
    };
    let more: Vec<Found> = unseen.filter_map(describe).collect();
    if !more.is_empty() {
        found.splice(0..0, more);
        found.sort_by(|a, b| a.path.cmp(&b.path));
        found.dedup_by(|later, earlier| later.path == earlier.path);
    }
}
