//! Shows commands stand-ins for the secret values of `.env` files. All of it blocks.

use crate::{Files, Layout, PathArea, ResolvedPath, Rights, Survey, private_dir};
use bstr::ByteSlice;
use std::{
    cell::LazyCell,
    io::{self, Read},
    path::{Path, PathBuf},
};
use troupe_core::{
    event::Digest,
    secrets::{STAND_IN, with_stand_ins, without_stand_ins},
};
use troupe_task::OrTrace;

/// In the session's own folder.
pub(crate) const FOLDER: &str = "stand-ins";
const MAX_FILE_BYTES: u64 = 16_000_000;

/// A file that holds secrets.
pub(crate) struct EnvFile {
    /// As commands see it, with no links.
    path: PathBuf,
    text: String,
    stand_in: String,
}

/// A file, and the one that a command reads in its place.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Cover {
    pub path: PathBuf,
    pub stand_in: PathBuf,
    /// Of the file. One that is saved anew sheds what was mounted over it.
    inode: Option<u64>,
}

/// A workspace's files with secrets, for a command with certain rights.
#[derive(Default)]
pub(crate) struct EnvFiles {
    pub covers: Vec<Cover>,
    pub uncovered: Vec<EnvFile>,
}

fn read_bytes(files: &Files, path: &Path) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    let file = files.open(path).ok()?;
    file.take(MAX_FILE_BYTES).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}

fn read(files: &Files, path: &Path) -> Option<String> {
    let bytes = read_bytes(files, path)?;
    Some(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

fn rewrite(files: &Files, path: &Path, bytes: &[u8]) -> Result<(), crate::FileError> {
    let place = ResolvedPath {
        path: path.into(),
        area: PathArea::Workspace,
    };
    let old = files.reach(path).metadata().ok();
    files.write(&place, bytes, old.as_ref())
}

/// Whether git neither tracks a file nor would add it. `None` if that cannot be told.
fn is_kept_out_of_git(path: &Path) -> Option<bool> {
    let Some(top) = crate::repository_top(path.parent()?) else {
        return Some(true);
    };
    let relative = path.strip_prefix(top).ok()?;
    let repo = gix::open(top).ok()?;
    let index = repo.index_or_empty().ok()?;
    if index
        .entry_by_path(relative.as_os_str().as_encoded_bytes().into())
        .is_some()
    {
        return Some(false);
    }
    let mut excludes = repo.excludes(&index, None, Default::default()).ok()?;
    Some(excludes.at_path(relative, None).ok()?.is_excluded())
}

impl EnvFiles {
    /// Finds them, and writes the stand-ins that are not there yet.
    pub fn prepare(layout: &Layout, rights: &Rights, files: &Files) -> io::Result<Self> {
        let mut found = Self::default();
        for named in layout.survey.env_files() {
            let Some(file) = EnvFile::read(layout, files, named.clone()) else {
                continue;
            };
            // Git would commit the stand-in.
            let is_for_git = rights.git && is_kept_out_of_git(&named) != Some(true);
            if rights.secrets || rights.unconfined || is_for_git {
                found.uncovered.push(file);
            } else if found.covers.iter().all(|cover| cover.path != file.path) {
                found.covers.push(file.cover(layout, files)?);
            }
        }
        Ok(found)
    }
}

impl EnvFile {
    fn read(layout: &Layout, files: &Files, mut path: PathBuf) -> Option<Self> {
        if let Some((from, to)) = &layout.moved
            && let Ok(inside) = path.strip_prefix(from)
        {
            path = to.join(inside);
        }
        // A link may lead into the home folder.
        let files = files.opening(&layout.private_folders);
        let path = files.locate(&path.to_string_lossy(), false).ok()?.path;
        let text = read(&files, &path)?;
        Some(Self {
            stand_in: with_stand_ins(&text)?,
            path,
            text,
        })
    }

    fn cover(self, layout: &Layout, files: &Files) -> io::Result<Cover> {
        let folder = layout.state.join(FOLDER);
        let stand_in = folder.join(format!("{:.24}", Digest::of(self.stand_in.as_bytes())));
        if !stand_in.exists() {
            private_dir(&folder)?;
            crate::replace_file(&stand_in, self.stand_in.as_bytes())?;
        }
        let metadata = files.reach(&self.path).metadata().ok();
        Ok(Cover {
            inode: metadata.as_ref().map(std::os::unix::fs::MetadataExt::ino),
            path: self.path,
            stand_in,
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Puts back each value that a command has overwritten with its stand-in, as from a copy that it made earlier.
    pub fn restore(&self, files: &Files) -> Result<(), crate::FileError> {
        let Some(now) =
            read(files, &self.path).filter(|now| now.contains(STAND_IN) && *now != self.text)
        else {
            return Ok(());
        };
        rewrite(
            files,
            &self.path,
            without_stand_ins(&now, &self.text).as_bytes(),
        )
    }
}

/// A search for `.env` files into which a command has copied stand-ins, which the person's programs would take for
/// the real values. To fill those in would show them to any job that is running.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Sweep {
    /// The files that the survey knows, and those at the top.
    Known,
    Everywhere,
}

impl Sweep {
    /// Takes out each line that holds a stand-in, and names the files.
    pub fn run(self, layout: &Layout, files: &Files) -> Vec<String> {
        let found = match self {
            Self::Known => layout.survey.env_files(),
            Self::Everywhere => Survey::new(&files.reach(&layout.workspace)).env_files(),
        };
        let rules = LazyCell::new(|| crate::ignore_rules(&files.reach(&layout.workspace)));
        let mut cleaned = Vec::new();
        for path in found {
            let path = files.named(&path);
            let Ok(relative) = path.strip_prefix(&layout.workspace) else {
                continue;
            };
            // A build copies the file into its output, and what a private copy ignores never lands.
            let is_throwaway = if layout.private {
                rules
                    .matched_path_or_any_parents(relative, false)
                    .is_ignore()
            } else {
                let is_ignored =
                    |folder| rules.matched_path_or_any_parents(folder, true).is_ignore();
                let folder = relative.parent().filter(|folder| *folder != Path::new(""));
                folder.is_some_and(is_ignored)
            };
            if !is_throwaway && remove_stand_ins(files, &path).is_some() {
                cleaned.push(files.shown(&path));
            }
        }
        cleaned
    }
}

/// `None` if the file holds none, or is left as it is.
fn remove_stand_ins(files: &Files, path: &Path) -> Option<()> {
    let path = files.locate(&path.to_string_lossy(), true).ok()?.path;
    let bytes = read_bytes(files, &path)?;
    if !bytes.contains_str(STAND_IN) || bytes.len() as u64 == MAX_FILE_BYTES {
        return None;
    }
    let lines = bytes.lines_with_terminator();
    let kept: Vec<&[u8]> = lines.filter(|line| !line.contains_str(STAND_IN)).collect();
    rewrite(files, &path, &kept.concat()).or_trace("taking out stand-ins")
}
