//! What of a workspace may go to another machine, and what is believed of files that come from one.
//!
//! A snapshot travels as a listing: a manifest of the files that may leave, in smaller pieces. The other
//! machine stores it under the same hash, and uses it as a snapshot.

use crate::{
    Conflict, ConflictKind, Result, Work, Workspace, WorkspaceError,
    git::Repository,
    manifest::{Content, Entry, Manifest, load_list},
    scan::{Stat, is_ignored_by},
};
use rayon::prelude::*;
use std::{
    collections::{BTreeMap, HashSet},
    fmt,
    path::PathBuf,
};
use troupe_core::{
    event::{Change, Digest, RelPath, Version},
    ids::RunId,
    secrets::{Masker, is_env_file, is_key_file},
};

/// A larger file stays where it is.
const MAX_FILE_BYTES: u64 = 100_000_000;
/// A piece of a listing has about 2^7 files. A changed file moves its piece, and the list of all pieces.
const LISTING_PIECE_BITS: u32 = 7;

/// Why a file does not travel.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Withheld {
    Secret,
    TooLarge,
    Unreadable,
}

impl fmt::Display for Withheld {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Secret => "holds a secret",
            Self::TooLarge => "is too large",
            Self::Unreadable => "is unreadable",
        })
    }
}

/// A snapshot as it travels.
pub struct Listing {
    pub id: Digest,
    pub withheld: BTreeMap<RelPath, Withheld>,
}

fn file_name(path: &RelPath) -> std::borrow::Cow<'_, str> {
    let name = path.as_path().file_name().unwrap_or_default();
    name.to_string_lossy()
}

/// Whether a path stays below the project, and out of any `.git`.
fn is_plain(path: &RelPath) -> bool {
    path.0.split(|byte| *byte == b'/').all(|name| {
        !matches!(name, b"" | b"." | b"..")
            && !name.eq_ignore_ascii_case(b".git")
            && !name.contains(&0)
    })
}

fn check_file(path: &RelPath, versions: [Option<Version>; 2]) -> Result<()> {
    let is_usual = |version: Version| version.is_link() || version.mode <= 0o7777;
    if is_plain(path) && versions.into_iter().flatten().all(is_usual) {
        return Ok(());
    }
    Err(WorkspaceError::ForeignPath(path.to_string()))
}

/// Refuses changes from another machine that could reach outside a project.
pub fn check_changes(changes: &[Change]) -> Result<()> {
    let check = |change: &Change| check_file(&change.path, [change.before, change.after]);
    changes.iter().try_for_each(check)
}

impl Work {
    /// Makes a fault of each change that cannot go from one machine to the other.
    pub fn withhold(&mut self, is_withheld: impl Fn(&RelPath) -> bool) {
        let withheld = self
            .changes
            .extract_if(.., |change| is_withheld(&change.path));
        self.faults.extend(withheld.map(|change| Conflict {
            path: change.path,
            kind: ConflictKind::Withheld,
        }));
    }
}

impl Workspace {
    /// Stores the listing of `snapshot`, and keeps it for `run`. Content in `sent` has been judged before.
    pub fn list_for_transfer(
        &self,
        run: &RunId,
        snapshot: Digest,
        sent: &HashSet<Digest>,
        masker: &Masker,
    ) -> Result<Listing> {
        let manifest = self.manifest(snapshot)?;
        let judge = |entry: &Entry| match entry.content {
            Content::Ignored => Ok(None),
            Content::Unreadable => Ok(Some(Withheld::Unreadable)),
            Content::TooLarge | Content::OverTotal => Ok(Some(Withheld::TooLarge)),
            Content::Stored(_) if entry.stat.size > MAX_FILE_BYTES => Ok(Some(Withheld::TooLarge)),
            Content::Stored(version) => self.withholds(&entry.path, version, sent, masker),
        };
        let verdicts: Vec<_> = manifest
            .entries
            .par_iter()
            .map(judge)
            .collect::<Result<_>>()?;
        let mut listed = Manifest::default();
        let mut withheld = BTreeMap::new();
        for (entry, verdict) in manifest.entries.iter().zip(verdicts) {
            if let Some(why) = verdict {
                withheld.insert(entry.path.clone(), why);
            } else if entry.content.version().is_some() && is_plain(&entry.path) {
                let stat = Stat {
                    inode: 0,
                    changed: Default::default(),
                    ..entry.stat
                };
                listed.entries.push(Entry {
                    stat,
                    ..entry.clone()
                });
            }
        }
        let id = listed.store_in_pieces(&self.objects, LISTING_PIECE_BITS)?;
        self.keep_listing(run, id)?;
        Ok(Listing { id, withheld })
    }

    fn withholds(
        &self,
        path: &RelPath,
        version: Version,
        sent: &HashSet<Digest>,
        masker: &Masker,
    ) -> Result<Option<Withheld>> {
        let name = file_name(path);
        if is_env_file(&name) {
            return Ok(Some(Withheld::Secret));
        }
        if sent.contains(&version.content) {
            return Ok(None);
        }
        let bytes = self.objects.get(version.content)?;
        if bytes.len() as u64 > MAX_FILE_BYTES {
            return Ok(Some(Withheld::TooLarge));
        }
        let text = String::from_utf8_lossy(&bytes);
        // Source that handles keys has those words too, but not at its start.
        let has_key = text.contains("PRIVATE KEY-----");
        let is_key = has_key && text.trim_start().starts_with("-----BEGIN")
            || is_key_file(&name) && (has_key || bytes.contains(&0));
        Ok((is_key || masker.holds_secret(&text)).then_some(Withheld::Secret))
    }

    /// Those of `changes` whose new version must stay on this machine.
    pub fn withheld_among(
        &self,
        changes: &[Change],
        sent: &HashSet<Digest>,
        masker: &Masker,
    ) -> Result<BTreeMap<RelPath, Withheld>> {
        let mut withheld = BTreeMap::new();
        for change in changes {
            if let Some(version) = change.after
                && let Some(why) = self.withholds(&change.path, version, sent, masker)?
            {
                withheld.insert(change.path.clone(), why);
            }
        }
        Ok(withheld)
    }

    /// Whether a listing has this file.
    pub fn lists(&self, listing: Digest, path: &RelPath) -> Result<bool> {
        Ok(self.manifest(listing)?.version(path).is_some())
    }

    /// The pieces of a listing.
    pub fn pieces_of(&self, listing: Digest) -> Result<Vec<Digest>> {
        load_list(&self.objects, listing)
    }

    /// The content that these pieces of a listing name. A path that could reach outside a project is refused.
    pub fn contents_in(&self, pieces: &[Digest]) -> Result<Vec<Digest>> {
        let mut contents = Vec::new();
        for piece in pieces {
            for entry in load_list::<Entry>(&self.objects, *piece)? {
                let version = entry.content.version();
                check_file(&entry.path, [version, None])?;
                contents.extend(version.map(|version| version.content));
            }
        }
        Ok(contents)
    }

    pub fn content(&self, digest: Digest) -> Result<Vec<u8>> {
        self.objects.get(digest)
    }

    /// Those of `digests` that are not stored whole, each once.
    pub fn lacking(&self, digests: Vec<Digest>) -> Result<Vec<Digest>> {
        self.objects.check_format()?;
        self.objects.record_keep(self.limits.keep)?;
        let distinct: HashSet<Digest> = digests.into_iter().collect();
        let is_lacking = |digest: &Digest| self.objects.get(*digest).is_err();
        Ok(distinct.into_par_iter().filter(is_lacking).collect())
    }

    /// Stores content from another machine, if it has the hash that it came under. Says whether it has.
    pub fn receive(&self, digest: Digest, bytes: &[u8]) -> Result<bool> {
        if Digest::of(bytes) != digest {
            return Ok(false);
        }
        self.objects.put(bytes)?;
        Ok(true)
    }

    /// Keeps a listing and its files for `run`. Whatever a power cut takes of it can be made again.
    pub fn keep_listing(&self, run: &RunId, listing: Digest) -> Result<()> {
        Ok(self.objects.add_refs(run, &[listing], &[])?)
    }

    /// Makes another machine's work what it would have been here, and keeps its content for `run`. That
    /// machine had neither the `withheld` files nor the ignore rules from outside the project's folder.
    pub fn adopt(
        &self,
        run: &RunId,
        work: &mut Work,
        withheld: impl Fn(&RelPath) -> bool,
    ) -> Result<()> {
        let outer = Repository::outer_rules(&self.root);
        let is_out_of_sight = |path: &RelPath| {
            let whole = self.root.join(path.as_path());
            let hides =
                |hidden: &PathBuf| hidden.starts_with(&self.root) && whole.starts_with(hidden);
            path.as_path().starts_with(".troupe") || self.hidden.iter().any(hides)
        };
        let is_ignored = |path: &RelPath| is_ignored_by(&self.root, path, &outer);
        let stays_out = |change: &mut Change| {
            is_out_of_sight(&change.path) || change.before.is_none() && is_ignored(&change.path)
        };
        let left_out = work.changes.extract_if(.., stays_out);
        work.ignored.extend(left_out.map(|change| change.path));
        work.faults.retain(|fault| {
            !(fault.kind.is_unstorable() && is_plain(&fault.path) && is_ignored(&fault.path))
        });
        work.withhold(withheld);
        self.keep_contents(run, &work.changes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::path::Component;

    #[test]
    fn a_path_that_leaves_the_project_or_enters_git_is_refused() {
        for path in [
            "",
            "/a",
            "../a",
            "a/../../b",
            "a//b",
            "./a",
            "a/",
            ".git/config",
            "a/.GIT/x",
            "a\0b",
        ] {
            assert!(!is_plain(&RelPath(path.into())), "{path}");
        }
        for path in ["a", "文档/a b.md", "..a", ".github/ci.yml", ".gitignore"] {
            assert!(is_plain(&RelPath(path.into())), "{path}");
        }
    }

    #[test]
    fn every_path_that_is_taken_has_only_plain_names() {
        for text in troupe_mangle::mangled(&["a/../b/./.git/c", "src/文/lib.rs"], 2000) {
            let path = RelPath(text.into_bytes());
            let is_name = |part| matches!(part, Component::Normal(name) if name != ".git");
            assert!(!is_plain(&path) || path.as_path().components().all(is_name));
        }
    }
}
