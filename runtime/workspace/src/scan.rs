//! One parallel walk over a tree, by git's ignore rules, that serves both status and snapshots.

use crate::{Result, WorkspaceError};
use ignore::gitignore::{Gitignore, GitignoreBuilder};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use std::{
    ffi::OsStr,
    fs, io,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
    sync::atomic::{AtomicUsize, Ordering},
    time::{Duration, Instant},
};
use troupe_core::event::RelPath;
use troupe_task::OrTrace;

const MAX_TIME: Duration = Duration::from_secs(30);
const MAX_DEPTH: usize = 200;
const MAX_IGNORE_FILE_BYTES: u64 = 10_000_000;

/// Seconds and nanoseconds since the epoch.
pub type FileTime = (i64, u32);

/// What `lstat` says of a file. Manifests store the fields by their position.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stat {
    pub mode: u32,
    pub size: u64,
    pub inode: u64,
    pub modified: FileTime,
    pub changed: FileTime,
}

impl Stat {
    pub fn of(metadata: &fs::Metadata) -> Self {
        Self {
            mode: metadata.mode(),
            size: metadata.len(),
            inode: metadata.ino(),
            modified: (metadata.mtime(), metadata.mtime_nsec() as u32),
            changed: (metadata.ctime(), metadata.ctime_nsec() as u32),
        }
    }

    pub fn is_link(&self) -> bool {
        self.mode & 0o170_000 == 0o120_000
    }

    pub fn is_dir(&self) -> bool {
        self.mode & 0o170_000 == 0o040_000
    }

    /// Whether it is a regular file or a link, the two kinds that git stores.
    pub fn is_leaf(&self) -> bool {
        self.is_link() || self.mode & 0o170_000 == 0o100_000
    }
}

/// What a scan found at a path.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    File,
    /// A file or a whole folder.
    Ignored,
    Unreadable,
    /// A folder with a `.git` of its own. Its files follow.
    Repository,
}

/// One path that a scan found.
#[derive(Clone, Debug)]
pub struct Scanned {
    /// A folder's path ends with `/`, so that it sorts just before what it holds.
    pub path: RelPath,
    pub stat: Stat,
    pub kind: Kind,
}

impl Scanned {
    fn is_folder_to_enter(&self) -> bool {
        self.stat.is_dir() && self.kind == Kind::File
    }
}

/// What to walk, and what to leave out.
pub struct Scan<'a> {
    pub root: &'a Path,
    /// The rules from above the root, weakest first.
    pub outer: &'a [Rules],
    /// Leaves a path out as if it were not there.
    pub skip: &'a (dyn Fn(&Path) -> bool + Sync),
    pub max_files: usize,
}

/// One ignore file, and how to make a scanned path relative to the file's folder.
pub struct Rules {
    matcher: Gitignore,
    /// For a file above the root of the scan, the way from its folder to the root.
    prefix: PathBuf,
    /// For a file below the root, the length of the way from the root to its folder.
    strip_bytes: usize,
}

impl Rules {
    /// Reads an ignore file. `None` if it is missing or has no rules.
    pub fn read(file: &Path, prefix: &Path) -> Option<Self> {
        let metadata = fs::symlink_metadata(file).ok()?;
        // Git follows a link to its other ignore files, but not to a `.gitignore`.
        let is_refused = !metadata.is_file() && file.ends_with(".gitignore");
        if is_refused || metadata.len() >= MAX_IGNORE_FILE_BYTES {
            return None;
        }
        let bytes = fs::read(file).or_trace("reading an ignore file")?;
        // To git a brace is an ordinary character.
        let text = troupe_core::text::tidy(&String::from_utf8_lossy(&bytes))
            .replace("\\{", "{")
            .replace("\\}", "}")
            .replace('{', "[{]")
            .replace('}', "[}]");
        let mut builder = GitignoreBuilder::new(".");
        for line in text.lines() {
            builder
                .add_line(None, line)
                .or_trace("parsing an ignore rule");
        }
        let matcher = builder.build().or_trace("compiling ignore rules")?;
        if matcher.is_empty() {
            return None;
        }
        Some(Self {
            matcher,
            prefix: prefix.into(),
            strip_bytes: 0,
        })
    }

    /// Whether these rules ignore a path. `None` if no rule matches it.
    fn ignores(&self, path: &[u8], is_dir: bool) -> Option<bool> {
        let path = as_path(&path[self.strip_bytes..]);
        let matched = if self.prefix.as_os_str().is_empty() {
            self.matcher.matched(path, is_dir)
        } else {
            self.matcher.matched(self.prefix.join(path), is_dir)
        };
        if matched.is_none() {
            return None;
        }
        Some(matched.is_ignore())
    }
}

/// Whether the strongest of `rules` that matches the entry ignores it.
fn is_ignored(entry: &Scanned, rules: &[&Rules]) -> bool {
    let path = entry.path.0.strip_suffix(b"/").unwrap_or(&entry.path.0);
    rules
        .iter()
        .rev()
        .find_map(|rules| rules.ignores(path, entry.stat.is_dir()))
        .unwrap_or(false)
}

/// Whether `outer` ignores a file that is not in `root` yet, and the project's own ignore files do not take it back.
pub fn is_ignored_by(root: &Path, file: &RelPath, outer: &[Rules]) -> bool {
    let path = file.as_path();
    let mut parts: Vec<&Path> = path.ancestors().collect();
    parts.reverse();
    let mut inner = Vec::new();
    for pair in parts.windows(2) {
        let folder = pair[0].as_os_str();
        let own = Rules::read(&root.join(folder).join(".gitignore"), Path::new(""));
        inner.extend(own.map(|rules| Rules {
            strip_bytes: folder.len() + usize::from(!folder.is_empty()),
            ..rules
        }));
        let part = RelPath::from(pair[1]);
        let ignores = |rules: &Rules| rules.ignores(&part.0, pair[1] != path);
        let is_settled_inside = inner.iter().any(|rules| ignores(rules).is_some());
        if !is_settled_inside && outer.iter().rev().find_map(ignores) == Some(true) {
            return true;
        }
    }
    false
}

/// Those of `paths` that lie in `root`, as a scan of it names them.
pub fn paths_below<'a>(root: &Path, paths: &'a [PathBuf]) -> Vec<&'a Path> {
    let relative = paths.iter().map(|path| path.strip_prefix(root));
    relative.flatten().collect()
}

/// A scan in progress.
struct Walk<'a> {
    scan: &'a Scan<'a>,
    began: Instant,
    seen: AtomicUsize,
}

/// What one folder holds directly.
#[derive(Default)]
struct Listing {
    entries: Vec<Scanned>,
    has_gitignore: bool,
    has_git: bool,
}

/// Sorted entries, in runs that are joined only at the end, so that no entry is moved once for
/// each folder above it.
type Runs = Vec<Vec<Scanned>>;

impl Scan<'_> {
    /// Lists the tree, in git's order of paths.
    pub fn run(&self) -> Result<Vec<Scanned>> {
        let walk = Walk {
            scan: self,
            began: Instant::now(),
            seen: AtomicUsize::new(0),
        };
        fs::read_dir(self.root).map_err(|error| WorkspaceError::Inaccessible {
            path: self.root.into(),
            error: error.into(),
        })?;
        let outer: Vec<&Rules> = self.outer.iter().collect();
        let runs = walk.folder(&[], Stat::default(), &outer)?;
        let mut all = Vec::with_capacity(runs.iter().map(Vec::len).sum());
        for run in runs {
            all.extend(run);
        }
        Ok(all)
    }
}

impl Walk<'_> {
    /// Lists the folder at `prefix`, whose own stat is `stat`, and all below it.
    fn folder(&self, prefix: &[u8], stat: Stat, outer: &[&Rules]) -> Result<Runs> {
        let folder = self.scan.root.join(as_path(prefix));
        let itself = |kind| Scanned {
            path: RelPath(prefix.to_vec()),
            stat,
            kind,
        };
        let Some(mut listing) = self.list(&folder, prefix) else {
            return Ok(vec![vec![itself(Kind::Unreadable)]]);
        };
        self.count(listing.entries.len())?;

        let own_rules = if listing.has_gitignore {
            Rules::read(&folder.join(".gitignore"), Path::new("")).map(|rules| Rules {
                strip_bytes: prefix.len(),
                ..rules
            })
        } else {
            None
        };
        let rules: Vec<&Rules> = outer.iter().copied().chain(&own_rules).collect();
        listing.entries.sort_unstable_by(|a, b| a.path.cmp(&b.path));
        for entry in &mut listing.entries {
            if is_ignored(entry, &rules) {
                entry.kind = Kind::Ignored;
            }
        }

        let mut runs = Runs::new();
        if listing.has_git && !prefix.is_empty() {
            runs.push(vec![itself(Kind::Repository)]);
        }
        self.descend(listing.entries, &rules, &mut runs)?;
        Ok(runs)
    }

    /// Reads one folder. `None` if it cannot be read or lies too deep.
    fn list(&self, folder: &Path, prefix: &[u8]) -> Option<Listing> {
        let depth = prefix.iter().filter(|byte| **byte == b'/').count();
        if depth >= MAX_DEPTH {
            return None;
        }
        let mut listing = Listing::default();
        for entry in fs::read_dir(folder).or_trace("listing a folder")?.flatten() {
            let name = entry.file_name();
            listing.has_gitignore |= name == ".gitignore";
            if name == ".git" {
                listing.has_git = true;
                continue;
            }
            let metadata = match entry.metadata() {
                Ok(metadata) => metadata,
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                // A folder may be listed although it cannot be searched.
                Err(_) => return None,
            };
            let stat = Stat::of(&metadata);
            if !stat.is_leaf() && !stat.is_dir() {
                continue;
            }
            let slash: &[u8] = if stat.is_dir() { b"/" } else { b"" };
            let path = RelPath([prefix, name.as_bytes(), slash].concat());
            if !(self.scan.skip)(path.as_path()) {
                listing.entries.push(Scanned {
                    path,
                    stat,
                    kind: Kind::File,
                });
            }
            if listing.entries.len() > self.scan.max_files {
                break;
            }
        }
        Some(listing)
    }

    /// Appends `entries` to `runs`, with what each folder holds in place of the folder.
    fn descend(&self, entries: Vec<Scanned>, rules: &[&Rules], runs: &mut Runs) -> Result<()> {
        let folders: Vec<&Scanned> = entries
            .iter()
            .filter(|entry| entry.is_folder_to_enter())
            .collect();
        let below: Vec<Runs> = folders
            .into_par_iter()
            .map(|folder| self.folder(&folder.path.0, folder.stat, rules))
            .collect::<Result<_>>()?;
        let mut below = below.into_iter();
        let mut files = Vec::new();
        for entry in entries {
            if entry.is_folder_to_enter() {
                runs.push(std::mem::take(&mut files));
                runs.extend(below.next().unwrap_or_default());
            } else {
                files.push(entry);
            }
        }
        runs.push(files);
        Ok(())
    }

    /// Counts more entries, and fails if the scan has grown too large or too slow.
    fn count(&self, more: usize) -> Result<()> {
        let limit = self.scan.max_files;
        if self.seen.fetch_add(more, Ordering::Relaxed) + more > limit {
            return Err(WorkspaceError::TooManyFiles { limit });
        }
        if self.began.elapsed() > MAX_TIME {
            return Err(WorkspaceError::ScanTimedOut {
                seconds: MAX_TIME.as_secs(),
            });
        }
        Ok(())
    }
}

pub fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

/// The stat of a path that the walk did not report, unless a link leads to it.
pub fn stat_below(root: &Path, path: &Path) -> Option<Stat> {
    try_stat_below(root, path).ok()?
}

/// The same, for a caller that must tell a missing file from one that is out of reach.
pub fn try_stat_below(root: &Path, path: &Path) -> io::Result<Option<Stat>> {
    use io::ErrorKind::{NotADirectory, NotFound};
    if folders_above(path).any(|folder| root.join(folder).is_symlink()) {
        return Ok(None);
    }
    match fs::symlink_metadata(root.join(path)) {
        Ok(metadata) => Ok(Some(Stat::of(&metadata))),
        Err(error) if matches!(error.kind(), NotFound | NotADirectory) => Ok(None),
        Err(error) => Err(error),
    }
}

/// The folders that a relative path lies in, innermost first, without the root.
pub fn folders_above(path: &Path) -> impl Iterator<Item = &Path> {
    path.ancestors()
        .skip(1)
        .filter(|folder| !folder.as_os_str().is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::sh;

    /// Scans the tree that `setup` makes, without any path named `skipped`.
    fn scan(setup: &str, max_files: usize) -> Result<Vec<Scanned>> {
        let folder = tempfile::tempdir().unwrap();
        sh(folder.path(), setup);
        let skip = |path: &Path| path.ends_with("skipped");
        let scan = Scan {
            root: folder.path(),
            outer: &[],
            skip: &skip,
            max_files,
        };
        scan.run()
    }

    /// `expected` leaves out the ignore files, and names each kind but `File`.
    #[track_caller]
    fn check(setup: &str, expected: &[&str]) {
        let found: Vec<String> = scan(setup, 100)
            .unwrap()
            .iter()
            .filter(|entry| !entry.path.0.ends_with(b".gitignore"))
            .map(|entry| match entry.kind {
                Kind::File => entry.path.to_string(),
                kind => format!("{} {kind:?}", entry.path),
            })
            .collect();
        assert_eq!(found, expected);
    }

    #[test]
    fn paths_come_in_the_order_of_git() {
        check("mkdir a; touch a0 a/b a.txt", &["a.txt", "a/b", "a0"]);
    }

    #[test]
    fn a_pattern_applies_at_every_depth() {
        check(
            "echo '*.o' > .gitignore; mkdir d; touch a.c a.o d/b.o",
            &["a.c", "a.o Ignored", "d/b.o Ignored"],
        );
    }

    #[test]
    fn a_leading_slash_ties_a_pattern_to_its_own_folder() {
        check(
            "mkdir -p d/e; echo /a > d/.gitignore; touch a d/a d/e/a",
            &["a", "d/a Ignored", "d/e/a"],
        );
    }

    #[test]
    fn a_trailing_slash_matches_only_folders() {
        check(
            "echo out/ > .gitignore; mkdir d out; touch d/out",
            &["d/out", "out/ Ignored"],
        );
    }

    #[test]
    fn an_ignored_folder_is_not_entered() {
        check(
            r"printf 'd\n!d/a\n' > .gitignore; mkdir d; touch d/a",
            &["d/ Ignored"],
        );
    }

    #[test]
    fn a_later_rule_overrides_an_earlier_one() {
        check(
            r"printf '*.o\n!b.o\n' > .gitignore; touch a.o b.o",
            &["a.o Ignored", "b.o"],
        );
    }

    #[test]
    fn an_inner_file_overrides_an_outer_one() {
        check(
            "mkdir d; echo a > .gitignore; echo '!a' > d/.gitignore; touch a d/a",
            &["a Ignored", "d/a"],
        );
    }

    #[test]
    fn braces_are_ordinary_characters() {
        check(
            "echo '{a,b}' > .gitignore; touch a '{a,b}'",
            &["a", "{a,b} Ignored"],
        );
    }

    #[test]
    fn a_byte_order_mark_and_crlf_are_no_part_of_a_rule() {
        check(
            r"printf '\357\273\277a\r\nb\r\n' > .gitignore; touch a b",
            &["a Ignored", "b Ignored"],
        );
    }

    #[test]
    fn an_ignore_file_that_is_a_link_is_not_read() {
        check(
            "echo a > rules; ln -s rules .gitignore; touch a",
            &["a", "rules"],
        );
    }

    #[test]
    fn a_link_to_a_folder_is_not_followed() {
        check("mkdir d; touch d/a; ln -s d link", &["d/a", "link"]);
    }

    #[test]
    fn a_special_file_is_left_out() {
        check("mkfifo pipe; touch a", &["a"]);
    }

    #[test]
    fn a_skipped_folder_is_left_out() {
        check("mkdir skipped; touch a skipped/b", &["a"]);
    }

    #[test]
    fn only_an_inner_repository_is_reported() {
        check(
            "mkdir -p .git d/.git; touch .git/HEAD d/.git/HEAD d/a",
            &["d/ Repository", "d/a"],
        );
    }

    #[test]
    fn too_many_files_are_an_error_that_names_the_cure() {
        assert_eq!(
            scan("touch a b c", 2).unwrap_err().to_string(),
            "the folder holds over 2 files (`snapshots.max_files`); \
             start troupe in a smaller folder, or list the bulk in .gitignore"
        );
    }
}
