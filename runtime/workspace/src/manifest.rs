//! A snapshot's list of files, stored in pieces so that two snapshots share all but what changed.

use crate::{Result, WorkspaceError, objects::Objects, scan::Stat, sorted::merge_join};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::collections::HashSet;
use troupe_core::event::{Change, Digest, RelPath, Skipped, Version};

/// A file's stored version, or why it has none. The variants are stored by their position.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Content {
    Stored(Version),
    Ignored,
    TooLarge,
    OverTotal,
    Unreadable,
}

impl Content {
    pub fn version(self) -> Option<Version> {
        match self {
            Self::Stored(version) => Some(version),
            _ => None,
        }
    }

    /// Why no copy was kept, in words for the person.
    pub fn skip_reason(self) -> Option<&'static str> {
        match self {
            Self::Stored(_) => None,
            Self::Ignored => Some("ignored"),
            Self::TooLarge => Some("larger than `snapshots.max_file_mb`"),
            Self::OverTotal => Some("beyond `snapshots.max_total_mb`"),
            Self::Unreadable => Some("unreadable"),
        }
    }
}

/// One path in a snapshot. The fields are stored by their position.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    /// Ends with `/` for a folder that was not entered.
    pub path: RelPath,
    pub stat: Stat,
    pub content: Content,
}

/// The files of one snapshot.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Manifest {
    /// Sorted by path.
    pub entries: Vec<Entry>,
}

/// A piece of a snapshot has about 2^9 files.
const PIECE_BITS: u32 = 9;

/// Whether a piece ends at this path. That is one path in about 2^`bits`, chosen by the FNV-1a hash of
/// its name alone, so that a new file moves no other boundary.
fn ends_piece(path: &RelPath, bits: u32) -> bool {
    let hash = path.0.iter().fold(0x811c_9dc5_u32, |hash, byte| {
        (hash ^ u32::from(*byte)).wrapping_mul(0x0100_0193)
    });
    hash.leading_zeros() >= bits
}

fn store_list<T: Serialize>(objects: &Objects, list: &[T]) -> Result<Digest> {
    let bytes = postcard::to_stdvec(list).map_err(WorkspaceError::Manifest)?;
    Ok(objects.put(&bytes)?)
}

pub fn load_list<T: DeserializeOwned>(objects: &Objects, id: Digest) -> Result<Vec<T>> {
    let bytes = objects.get(id)?;
    postcard::from_bytes(&bytes).map_err(WorkspaceError::Manifest)
}

impl Manifest {
    /// Stores the pieces, and then the list of them, whose hash is the snapshot's id.
    pub fn store(&self, objects: &Objects) -> Result<Digest> {
        self.store_in_pieces(objects, PIECE_BITS)
    }

    pub fn store_in_pieces(&self, objects: &Objects, bits: u32) -> Result<Digest> {
        let pieces: Vec<Digest> = self
            .entries
            .split_inclusive(|entry| ends_piece(&entry.path, bits))
            .map(|entries| store_list(objects, entries))
            .collect::<Result<_>>()?;
        store_list(objects, &pieces)
    }

    pub fn load(objects: &Objects, id: Digest) -> Result<Self> {
        let mut entries = Vec::new();
        for piece in load_list::<Digest>(objects, id)? {
            entries.extend(load_list::<Entry>(objects, piece)?);
        }
        Ok(Self { entries })
    }

    /// Adds to `live` all that a stored manifest needs. One that is missing needs nothing. After an
    /// error, `live` lacks content that is in use.
    pub fn mark(objects: &Objects, id: Digest, live: &mut HashSet<Digest>) -> Result<()> {
        live.insert(id);
        let pieces = match load_list::<Digest>(objects, id) {
            Err(WorkspaceError::ContentGone) => return Ok(()),
            loaded => loaded?,
        };
        for piece in pieces {
            if !live.insert(piece) {
                continue;
            }
            for entry in load_list::<Entry>(objects, piece)? {
                if let Some(version) = entry.content.version() {
                    live.insert(version.content);
                }
            }
        }
        Ok(())
    }

    pub fn get(&self, path: &[u8]) -> Option<&Entry> {
        let index = self
            .entries
            .binary_search_by(|entry| entry.path.0.as_slice().cmp(path))
            .ok()?;
        Some(&self.entries[index])
    }

    pub fn version(&self, path: &RelPath) -> Option<Version> {
        self.get(&path.0)?.content.version()
    }

    /// The entries below a folder.
    pub fn below(&self, folder: &[u8]) -> &[Entry] {
        let prefix = [folder, b"/"].concat();
        let start = self.entries.partition_point(|entry| entry.path.0 < prefix);
        let rest = &self.entries[start..];
        &rest[..rest.partition_point(|entry| entry.path.0.starts_with(&prefix))]
    }

    /// What is known of a path: its own entry, or that of the unentered folder that may hold it.
    pub fn content(&self, path: &RelPath) -> Option<Content> {
        if let Some(entry) = self.get(&path.0) {
            return Some(entry.content);
        }
        (0..path.0.len())
            .filter(|at| path.0[*at] == b'/')
            .find_map(|slash| self.get(&path.0[..=slash]))
            .map(|folder| folder.content)
    }

    /// What differs in `after`. A file that was out of sight on either side is never taken for added or deleted.
    pub fn changes(&self, after: &Self) -> (Vec<Change>, Vec<Skipped>) {
        let mut changes = Vec::new();
        let mut skipped = Vec::new();
        let pairs = merge_join(
            &self.entries,
            &after.entries,
            |entry| &entry.path.0,
            |entry| &entry.path.0,
        );
        for (old, new) in pairs.filter(|(old, new)| old != new) {
            let Some(path) = old.or(new).map(|entry| entry.path.clone()) else {
                continue;
            };
            let was = self.content(&path);
            let is = after.content(&path);
            let skip_reason = [was, is]
                .into_iter()
                .flatten()
                .find_map(Content::skip_reason);
            let Some(reason) = skip_reason else {
                let change = Change {
                    path,
                    before: was.and_then(Content::version),
                    after: is.and_then(Content::version),
                };
                if change.before != change.after {
                    changes.push(change);
                }
                continue;
            };

            // With no copy to compare, a path is reported only if there is a sign that it changed.
            let is_remaining_folder = path
                .0
                .strip_suffix(b"/")
                .is_some_and(|folder| new.is_some() || !after.below(folder).is_empty());
            let size_and_time = |entry: &Entry| (entry.stat.size, entry.stat.modified);
            let is_untouched = old.map(size_and_time) == new.map(size_and_time);
            let came_into_sight = old.is_none() && was.is_some();
            let went_out_of_sight = new.is_none() && is.is_some();
            if is_remaining_folder || is_untouched || came_into_sight || went_out_of_sight {
                continue;
            }
            skipped.push(Skipped {
                path,
                reason: reason.into(),
                unattributed: false,
            });
        }
        (changes, skipped)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{self, path};

    fn entry(path: RelPath, content: Content) -> Entry {
        Entry {
            path,
            stat: Stat::default(),
            content,
        }
    }

    fn stored(text: &str) -> Content {
        Content::Stored(Version {
            content: Digest::of(text.as_bytes()),
            mode: 0o644,
        })
    }

    /// Enough files for several pieces.
    fn many_entries() -> Vec<Entry> {
        (0..5000)
            .map(|number| format!("src/{number:04}.rs"))
            .map(|name| entry(path(&name), stored(&name)))
            .collect()
    }

    #[track_caller]
    fn check_round_trip(entries: Vec<Entry>) {
        let (_folder, objects) = testing::objects();
        let manifest = Manifest { entries };
        let id = manifest.store(&objects).unwrap();
        assert_eq!(Manifest::load(&objects, id).unwrap(), manifest);
    }

    #[test]
    fn an_empty_manifest_round_trips() {
        check_round_trip(Vec::new());
    }

    #[test]
    fn every_kind_of_content_round_trips() {
        check_round_trip(vec![
            entry(path("a"), stored("a")),
            entry(path("b/"), Content::Ignored),
            entry(path("c"), Content::TooLarge),
            entry(path("d"), Content::OverTotal),
            entry(path("e"), Content::Unreadable),
        ]);
    }

    #[test]
    fn a_name_that_is_not_utf8_round_trips() {
        check_round_trip(vec![entry(RelPath(vec![0xff, 0xfe]), stored("a"))]);
    }

    #[test]
    fn a_manifest_of_several_pieces_round_trips() {
        check_round_trip(many_entries());
    }

    #[test]
    fn one_changed_file_changes_one_piece() {
        let (_folder, objects) = testing::objects();
        let pieces_of = |entries: Vec<Entry>| {
            let id = Manifest { entries }.store(&objects).unwrap();
            load_list::<Digest>(&objects, id).unwrap()
        };
        let mut changed = many_entries();
        changed[2500].content = stored("changed");
        let before = pieces_of(many_entries());
        let after = pieces_of(changed);
        assert!(before.len() > 1);
        assert_eq!(
            after
                .iter()
                .filter(|&piece| !before.contains(piece))
                .count(),
            1
        );
    }

    #[test]
    fn an_entry_is_stored_as_earlier_versions_stored_it() {
        let entry = Entry {
            path: path("a"),
            stat: Stat {
                mode: 1,
                size: 2,
                inode: 3,
                modified: (4, 5),
                changed: (6, 7),
            },
            content: Content::OverTotal,
        };
        let bytes = postcard::to_stdvec(&entry).unwrap();
        assert_eq!(bytes, [1, b'a', 1, 2, 3, 8, 5, 12, 7, 3]);
    }

    #[test]
    fn marking_reaches_the_content_of_the_files() {
        let (_folder, objects) = testing::objects();
        let entries = vec![entry(path("a"), stored("text"))];
        let id = Manifest { entries }.store(&objects).unwrap();
        let mut live = HashSet::new();
        Manifest::mark(&objects, id, &mut live).unwrap();
        assert!(live.contains(&Digest::of(b"text")));
    }
}
