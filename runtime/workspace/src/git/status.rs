//! Compares `HEAD`, the index and the working tree, from a walk that has already been made.

use super::{Overview, Repository, failed};
use crate::{
    Result, apply,
    manifest::joined,
    patch::{FileDiff, GITLINK, Side, find_renames, quoted},
    scan::{Found, Kind, Stat, stat_below},
};
use bstr::ByteSlice;
use gix::{
    ObjectId,
    index::{Entry, entry::Flags},
    worktree::stack::state::attributes::Source,
};
use std::{
    collections::BTreeMap,
    io::Read,
    path::{Path, PathBuf},
};
use troupe_core::event::{RelPath, Version};

/// A larger file is reported as a changed binary, unread.
const LARGEST: u64 = 32_000_000;
/// The same for all that follow, once this much has been read.
const TOTAL: u64 = 256_000_000;

/// A mode and an object.
type Blob = (u32, ObjectId);

fn blob(entry: &Entry) -> Blob {
    (entry.mode.bits(), entry.id)
}

fn letter(old: Option<Blob>, new: Option<Blob>) -> u8 {
    match (old, new) {
        _ if old == new => b' ',
        (None, _) => b'A',
        (_, None) => b'D',
        (Some(old), Some(new)) => {
            if old.0 >> 12 == new.0 >> 12 {
                b'M'
            } else {
                b'T'
            }
        }
    }
}

struct Reader<'a> {
    repository: &'a Repository,
    pipeline: gix::filter::Pipeline<'a>,
    attributes: gix::AttributeStack<'a>,
    trusts_modes: bool,
    read: u64,
}

impl Reader<'_> {
    fn fits(&mut self, size: u64) -> bool {
        self.read += if size <= LARGEST { size } else { 0 };
        size <= LARGEST && self.read <= TOTAL
    }

    fn side(&mut self, path: &[u8], mode: u32, bytes: Vec<u8>) -> Side {
        let mut matches = self.attributes.selected_attribute_matches(["diff"]);
        if let Ok(entry) = self.attributes.at_entry(path.as_bstr(), None) {
            entry.matching_attributes(&mut matches);
        }
        let opaque = matches
            .iter_selected()
            .any(|found| found.assignment.state == gix::attrs::StateRef::Unset);
        let side = Side::new(path, mode, bytes);
        Side {
            binary: side.binary || opaque,
            ..side
        }
    }

    fn stored(&mut self, path: &[u8], (mode, id): Blob) -> Result<Side> {
        if mode == GITLINK {
            return Ok(Side {
                id,
                ..Side::new(path, mode, format!("Subproject commit {id}\n").into_bytes())
            });
        }
        let size = self.repository.repo.find_header(id).map_err(failed)?.size();
        if !self.fits(size) {
            return Ok(Side {
                id,
                size,
                binary: true,
                ..Side::new(path, mode, Vec::new())
            });
        }
        let bytes = self
            .repository
            .repo
            .find_object(id)
            .map_err(failed)?
            .detach()
            .data;
        Ok(Side {
            id,
            ..self.side(path, mode, bytes)
        })
    }

    /// The file as `git add` would store it.
    fn working(&mut self, path: &[u8], stat: &Stat, entry: &Entry) -> Result<Side> {
        let mode = match stat.is_link() {
            true => Version::LINK,
            false
                if entry.mode.bits() == Version::LINK
                    && self
                        .repository
                        .repo
                        .config_snapshot()
                        .boolean("core.symlinks")
                        == Some(false) =>
            {
                Version::LINK
            }
            false if !self.trusts_modes && entry.mode.bits() != Version::LINK => entry.mode.bits(),
            false => stat.mode,
        };
        let name = RelPath(path.to_vec());
        let read = self
            .fits(stat.size)
            .then(|| {
                apply::read(&self.repository.top.join(name.as_path()), LARGEST)
                    .ok()
                    .flatten()
            })
            .flatten();
        let Some((_, mut bytes)) = read else {
            return Ok(Side {
                id: entry.id.kind().null(),
                size: stat.size,
                binary: true,
                ..Side::new(path, mode, Vec::new())
            });
        };
        if !stat.is_link() {
            let raw = std::mem::take(&mut bytes);
            self.pipeline
                .convert_to_git(&raw[..], name.as_path(), &self.repository.index)
                .map_err(failed)?
                .read_to_end(&mut bytes)?;
        }
        Ok(self.side(path, mode, bytes))
    }

    /// Only its commit is compared: looking inside would mean trusting a second repository's config.
    fn submodule(&mut self, path: &[u8], entry: &Entry) -> Result<Option<Option<Side>>> {
        let folder = self.repository.top.join(RelPath(path.to_vec()).as_path());
        let head = || {
            Some(
                gix::open_opts(folder.join(".git"), gix::open::Options::isolated())
                    .ok()?
                    .head_id()
                    .ok()?
                    .detach(),
            )
        };
        if !folder.is_dir() {
            return Ok(Some(None));
        }
        head()
            .filter(|id| *id != entry.id)
            .map(|id| self.stored(path, (GITLINK, id)).map(Some))
            .transpose()
    }

    /// Whether the file is surely as the index has it, without reading it.
    fn is_clean(&self, stat: &Stat, entry: &Entry) -> bool {
        let (known, written) = (&entry.stat, self.repository.index.timestamp());
        let same = |time: (i64, u32), known: gix::index::entry::stat::Time| {
            time.0 as u32 == known.secs && (known.nsecs == 0 || time.1 == known.nsecs)
        };
        let racy = stat.modified >= (written.unix_seconds(), written.nanoseconds());
        let same_mode = stat.is_link() == (entry.mode.bits() == Version::LINK)
            && (stat.is_link()
                || !self.trusts_modes
                || stat.mode & 0o100 == entry.mode.bits() & 0o100);
        same(stat.modified, known.mtime)
            && same(stat.changed, known.ctime)
            && stat.size as u32 == known.size
            && same_mode
            && !racy
    }
}

impl Repository {
    pub(super) fn compare(
        &self,
        cwd: &Path,
        found: &[Found],
        hidden: &[PathBuf],
    ) -> Result<Overview> {
        let attributes = || {
            self.repo
                .attributes_only(&self.index, Source::WorktreeThenIdMapping)
                .map_err(failed)
        };
        let pipeline =
            gix::filter::Pipeline::new(&self.repo, attributes()?.detach()).map_err(failed)?;
        let trusts_modes = self
            .repo
            .config_snapshot()
            .boolean("core.fileMode")
            .unwrap_or(true);
        let mut reader = Reader {
            repository: self,
            pipeline,
            attributes: attributes()?,
            trusts_modes,
            read: 0,
        };
        let tree = self.repo.head_tree_id_or_empty().map_err(failed)?.detach();
        // With nothing staged, the index says so itself, and the whole of HEAD's tree need not be read.
        let unstaged = self.index.tree().is_some_and(|cached| {
            cached.id == tree && cached.num_entries == Some(self.index.entries().len() as u32)
        });
        let head = (!unstaged)
            .then(|| self.repo.index_from_tree(&tree))
            .transpose()
            .map_err(failed)?;
        let head = head.as_ref().unwrap_or(&self.index);
        let stages: Vec<&[Entry]> = self
            .index
            .entries()
            .chunk_by(|a, b| a.path(&self.index) == b.path(&self.index))
            .collect();
        let (mut codes, mut staged, mut files) = (BTreeMap::new(), Vec::new(), Vec::new());
        let mut walked = found.iter().peekable();
        for (old, group) in joined(
            head.entries(),
            &stages,
            |entry| entry.path(head),
            |group| group[0].path(&self.index),
        ) {
            let Some(path) = old
                .map(|old| old.path(head))
                .or(group.map(|group| group[0].path(&self.index)))
                .map(|path| path.as_bytes())
            else {
                continue;
            };
            while walked.next_if(|found| *found.path.0 < *path).is_some() {}
            let (old, entry) = (old.map(blob), group.map(|group| &group[0]));
            let (planned, unmerged) = (
                entry.is_some_and(|e| e.flags.contains(Flags::INTENT_TO_ADD)),
                entry.is_some_and(|e| e.stage_raw() > 0),
            );
            let indexed = entry.filter(|_| !planned).map(blob);
            let seen = walked
                .peek()
                .filter(|found| found.path.0 == path)
                .map(|found| found.stat);
            let name = || RelPath(path.to_vec());
            let is_hidden = || {
                seen.is_none()
                    && hidden
                        .iter()
                        .any(|hidden| self.top.join(name().as_path()).starts_with(hidden))
            };
            let unseen = |entry: &Entry| {
                entry
                    .flags
                    .intersects(Flags::SKIP_WORKTREE | Flags::ASSUME_VALID)
                    || is_hidden()
            };
            // `None` when the file is as the index has it.
            let working = match entry.filter(|entry| !unseen(entry)).map(|entry| {
                (
                    entry,
                    seen.or_else(|| stat_below(&self.top, name().as_path()))
                        .filter(Stat::is_leaf),
                )
            }) {
                Some((entry, _)) if entry.mode.bits() == GITLINK => {
                    reader.submodule(path, entry)?
                }
                Some((entry, Some(stat)))
                    if planned || unmerged || !reader.is_clean(&stat, entry) =>
                {
                    Some(Some(reader.working(path, &stat, entry)?))
                }
                Some((_, None)) => Some(None),
                _ => None,
            };
            let new = working.as_ref().map_or(indexed, |side| {
                side.as_ref().map(|side| (side.mode, side.id))
            });
            let code = match group.filter(|_| unmerged) {
                Some(group) => *[b"  ", b"DD", b"AU", b"UD", b"UA", b"DU", b"AA", b"UU"]
                    [group.iter().map(|e| 1 << e.stage_raw() >> 1).sum::<usize>() & 7],
                None if planned && new.is_none() => *b" D",
                None => [letter(old, indexed), letter(indexed, new)],
            };
            if code != *b"  " {
                codes.insert(path, (code, None));
            }
            if !unmerged && matches!(code[0], b'A' | b'D') && !is_hidden() {
                staged.push(FileDiff::new(
                    old.map(|old| reader.stored(path, old)).transpose()?,
                    indexed.map(|new| reader.stored(path, new)).transpose()?,
                ));
            }
            if old != new && !is_hidden() {
                let new = working.map_or_else(
                    || indexed.map(|new| reader.stored(path, new)).transpose(),
                    Ok,
                )?;
                files.push(FileDiff::new(
                    old.map(|old| reader.stored(path, old)).transpose()?,
                    new,
                ));
            }
        }
        for rename in find_renames(staged)
            .into_iter()
            .filter(|diff| diff.similarity.is_some())
        {
            let source = rename
                .old
                .as_ref()
                .map(|old| old.path.clone())
                .unwrap_or_default();
            codes.remove(&source[..]);
            codes
                .get_mut(rename.path())
                .into_iter()
                .for_each(|line| *line = ([b'R', line.0[1]], Some(source.clone())));
        }
        let (branch, mut status) = self.heading()?;
        let here = RelPath::from(cwd.strip_prefix(&self.top).unwrap_or(cwd)).0;
        let shown =
            |path: &[u8]| String::from_utf8_lossy(&quoted("", &relative(path, &here))).into_owned();
        for (path, (code, source)) in codes {
            let source = source
                .map(|source| format!("{} -> ", shown(&source)))
                .unwrap_or_default();
            status += &format!("{} {source}{}\n", code.as_bstr(), shown(path));
        }
        status.extend(
            untracked(
                if self
                    .repo
                    .config_snapshot()
                    .string("status.showUntrackedFiles")
                    .is_some_and(|shown| shown[..] == b"no"[..])
                {
                    &[]
                } else {
                    found
                },
                &self.tracked_below(&self.top),
            )
            .into_iter()
            .map(|path| format!("?? {}\n", shown(path))),
        );
        Ok(Overview {
            branch,
            status,
            files: find_renames(files),
        })
    }
}

/// Untracked files, and in their place the topmost folder that holds nothing tracked.
fn untracked<'a>(found: &'a [Found], tracked: &[&[u8]]) -> Vec<&'a [u8]> {
    let holds_tracked = |folder: &[u8]| {
        tracked
            .get(tracked.partition_point(|path| *path < folder))
            .is_some_and(|path| path.starts_with(folder))
    };
    let new = joined(found, tracked, |found| &found.path.0, |path| path)
        .filter_map(|(found, tracked)| found.filter(|_| tracked.is_none()));
    let new: Vec<usize> = new
        .filter(|found| matches!(found.kind, Kind::File | Kind::Repository))
        .filter_map(|new| found.binary_search_by(|f| f.path.cmp(&new.path)).ok())
        .collect();
    let mut listed: Vec<&[u8]> = Vec::new();
    for path in new.into_iter().map(|n| &found[n].path.0[..]) {
        let top = path
            .find_iter("/")
            .map(|n| &path[..=n])
            .find(|folder| !holds_tracked(folder))
            .unwrap_or(path);
        // A submodule is tracked under its folder's name.
        let is_tracked = top
            .strip_suffix(b"/")
            .is_some_and(|name| tracked.binary_search(&name).is_ok() || holds_tracked(top));
        if !is_tracked && listed.last() != Some(&top) {
            listed.push(top);
        }
    }
    listed
}

fn relative(path: &[u8], here: &[u8]) -> Vec<u8> {
    let (mut rest, mut folders) = (
        path,
        here.split_str("/")
            .filter(|name| !name.is_empty())
            .peekable(),
    );
    while let Some(inner) = folders
        .peek()
        .and_then(|name| rest.strip_prefix(*name)?.strip_prefix(b"/"))
    {
        rest = inner;
        folders.next();
    }
    Some([&b"../".repeat(folders.count()), rest].concat())
        .filter(|path| !path.is_empty())
        .unwrap_or_else(|| b"./".to_vec())
}
