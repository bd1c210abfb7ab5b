//! A snapshot's list of files, stored in pieces so that two snapshots share all but what changed.

use crate::{Result, WorkspaceError, objects::Objects, scan::Stat};
use serde::{Deserialize, Serialize};
use std::collections::HashSet;
use troupe_core::event::{Change, Digest, RelPath, Skipped, Version};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Held {
    Kept(Version),
    Ignored,
    TooLarge,
    OverTotal,
    Unreadable,
}

impl Held {
    pub fn version(self) -> Option<Version> {
        if let Self::Kept(version) = self {
            Some(version)
        } else {
            None
        }
    }

    pub fn reason(self) -> Option<&'static str> {
        match self {
            Self::Kept(_) => None,
            Self::Ignored => Some("ignored"),
            Self::TooLarge => Some("larger than `snapshots.max_file_mb`"),
            Self::OverTotal => Some("beyond `snapshots.max_total_mb`"),
            Self::Unreadable => Some("unreadable"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    /// Ends with `/` for a folder that was not entered.
    pub path: RelPath,
    pub stat: Stat,
    pub held: Held,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Manifest {
    /// Sorted by path.
    pub entries: Vec<Entry>,
}

fn damaged(error: postcard::Error) -> WorkspaceError {
    WorkspaceError(format!("a snapshot cannot be read or written: {error}"))
}

/// About one path in 512, chosen by its name alone so that a new file moves no other boundary.
fn ends_piece(path: &RelPath) -> bool {
    path.0.iter().fold(0x811c_9dc5_u32, |hash, byte| {
        (hash ^ u32::from(*byte)).wrapping_mul(0x0100_0193)
    }) >> 23
        == 0
}

impl Manifest {
    pub fn store(&self, objects: &Objects) -> Result<Digest> {
        let piece =
            |entries: &[Entry]| Ok(objects.put(&postcard::to_stdvec(entries).map_err(damaged)?)?);
        let pieces: Vec<Digest> = self
            .entries
            .split_inclusive(|entry| ends_piece(&entry.path))
            .map(piece)
            .collect::<Result<_>>()?;
        Ok(objects.put(&postcard::to_stdvec(&pieces).map_err(damaged)?)?)
    }

    fn pieces(objects: &Objects, id: Digest) -> Result<Vec<Digest>> {
        postcard::from_bytes(&objects.get(id)?).map_err(damaged)
    }

    fn piece(objects: &Objects, id: Digest) -> Result<Vec<Entry>> {
        postcard::from_bytes(&objects.get(id)?).map_err(damaged)
    }

    pub fn load(objects: &Objects, id: Digest) -> Result<Self> {
        let mut entries = Vec::new();
        for piece in Self::pieces(objects, id)? {
            entries.extend(Self::piece(objects, piece)?);
        }
        Ok(Self { entries })
    }

    /// Adds to `live` all that a stored manifest needs.
    pub fn mark(objects: &Objects, id: Digest, live: &mut HashSet<Digest>) {
        live.insert(id);
        for piece in Self::pieces(objects, id).unwrap_or_default() {
            if live.insert(piece) {
                live.extend(
                    Self::piece(objects, piece)
                        .unwrap_or_default()
                        .iter()
                        .filter_map(|entry| Some(entry.held.version()?.content)),
                );
            }
        }
    }

    pub fn get(&self, path: &[u8]) -> Option<&Entry> {
        self.entries
            .binary_search_by(|entry| entry.path.0.as_slice().cmp(path))
            .ok()
            .map(|n| &self.entries[n])
    }

    pub fn version(&self, path: &RelPath) -> Option<Version> {
        self.get(&path.0)?.held.version()
    }

    /// The entries below a folder.
    pub fn below(&self, folder: &[u8]) -> &[Entry] {
        let prefix = [folder, b"/"].concat();
        let rest = &self.entries[self.entries.partition_point(|entry| entry.path.0 < prefix)..];
        &rest[..rest.partition_point(|entry| entry.path.0.starts_with(&prefix))]
    }

    /// What is known of a path: its own entry, or that of the unentered folder that may hold it.
    pub fn held(&self, path: &RelPath) -> Option<Held> {
        let folders = path
            .0
            .iter()
            .enumerate()
            .filter(|(_, byte)| **byte == b'/')
            .map(|(n, _)| &path.0[..=n]);
        [&path.0[..]]
            .into_iter()
            .chain(folders)
            .find_map(|path| self.get(path))
            .map(|entry| entry.held)
    }

    /// What differs in `after`. A file that was out of sight on either side is never taken for added or deleted.
    pub fn changes(&self, after: &Self) -> (Vec<Change>, Vec<Skipped>) {
        let (mut changes, mut skipped) = (Vec::new(), Vec::new());
        for (old, new) in joined(
            &self.entries,
            &after.entries,
            |entry| &entry.path.0,
            |entry| &entry.path.0,
        )
        .filter(|(old, new)| old != new)
        {
            let Some(path) = old.or(new).map(|entry| entry.path.clone()) else {
                continue;
            };
            let (was, is) = (self.held(&path), after.held(&path));
            let stats =
                [old, new].map(|entry| entry.map(|entry| (entry.stat.size, entry.stat.modified)));
            match [was, is].into_iter().flatten().find_map(Held::reason) {
                None => {
                    let (before, after) = (was.and_then(Held::version), is.and_then(Held::version));
                    changes.extend((before != after).then_some(Change {
                        path,
                        before,
                        after,
                    }));
                }
                Some(_)
                    if path.0.ends_with(b"/")
                        && (new.is_some()
                            || !after.below(&path.0[..path.0.len() - 1]).is_empty()) => {}
                Some(_)
                    if stats[0] == stats[1]
                        || old.is_none() && was.is_some()
                        || new.is_none() && is.is_some() => {}
                Some(reason) => skipped.push(Skipped {
                    path,
                    reason: reason.into(),
                }),
            }
        }
        (changes, skipped)
    }
}

/// Walks two sorted lists side by side.
pub fn joined<'a, A, B>(
    left: &'a [A],
    right: &'a [B],
    left_key: impl Fn(&'a A) -> &'a [u8],
    right_key: impl Fn(&'a B) -> &'a [u8],
) -> impl Iterator<Item = (Option<&'a A>, Option<&'a B>)> {
    let (mut left, mut right) = (left.iter().peekable(), right.iter().peekable());
    std::iter::from_fn(move || {
        let order = match (left.peek(), right.peek()) {
            (None, None) => return None,
            (Some(a), Some(b)) => left_key(a).cmp(right_key(b)),
            (a, _) => {
                if a.is_some() {
                    std::cmp::Ordering::Less
                } else {
                    std::cmp::Ordering::Greater
                }
            }
        };
        Some((
            left.next_if(|_| order.is_le()),
            right.next_if(|_| order.is_ge()),
        ))
    })
}
