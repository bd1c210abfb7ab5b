//! A real copy of the project, for where no overlay can be mounted. Using one again costs only what differs.

use super::write::{file_time_now, set_modified};
use crate::{
    Result, Workspace, WorkspaceError,
    scan::{FileTime, Stat},
};
use bstr::ByteSlice;
use parking_lot::Mutex;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use std::{
    collections::HashMap,
    ffi::OsString,
    fs,
    io::{self, ErrorKind},
    os::unix::{ffi::OsStrExt, fs::PermissionsExt},
    path::{Path, PathBuf},
};
use troupe_sandbox::{remove_tree, repository_top};
use troupe_task::OrTrace;

/// A file of a Python environment that is this large is not searched for paths.
const MAX_SCRIPT_BYTES: u64 = 100_000;

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RealTree {
    /// The copy's own folder. A moved one holds the whole repository, so that git works in it.
    pub top: PathBuf,
    /// Where the workspace is in it.
    pub workspace: PathBuf,
    pub is_moved: bool,
    /// A file that has not changed since then is as it was copied.
    pub since: FileTime,
    /// The folders of git's objects that it reads where they are.
    pub borrowed: Vec<PathBuf>,
}

impl RealTree {
    /// An empty copy in the folder `top`.
    pub fn new(workspace: &Workspace, top: PathBuf, is_moved: bool) -> Self {
        let inside = workspace.root.strip_prefix(source_of(workspace, is_moved));
        let inside = top.join(inside.unwrap_or(Path::new("")));
        Self {
            workspace: inside.components().collect(),
            top,
            is_moved,
            since: FileTime::default(),
            borrowed: Vec::new(),
        }
    }

    /// Makes it the same as the project is now, ignored files included.
    pub fn mirror(&mut self, workspace: &Workspace) -> Result<()> {
        let from = source_of(workspace, self.is_moved);
        let mirror = Mirror {
            from,
            tree: self,
            hidden: &workspace.hidden,
            borrowed: Mutex::default(),
        };
        let mirrored = mirror.folder(from, &self.top, Area::Project);
        mirrored.map_err(|error| WorkspaceError::CannotCopy {
            folder: from.into(),
            error: error.into(),
        })?;
        self.borrowed = mirror.borrowed.into_inner();
        self.since = file_time_now(&self.top.with_file_name(""))?;
        Ok(())
    }
}

fn source_of(workspace: &Workspace, is_moved: bool) -> &Path {
    match repository_top(&workspace.root) {
        Some(top) if is_moved => top,
        _ => &workspace.root,
    }
}

/// What kind of folder is being copied.
#[derive(Clone, Copy, PartialEq)]
enum Area {
    Project,
    Python,
    Git,
}

struct Mirror<'a> {
    from: &'a Path,
    tree: &'a RealTree,
    hidden: &'a [PathBuf],
    borrowed: Mutex<Vec<PathBuf>>,
}

fn list(folder: &Path) -> io::Result<HashMap<OsString, Stat>> {
    let mut entries = HashMap::new();
    for entry in fs::read_dir(folder)?.flatten() {
        if let Ok(metadata) = entry.metadata() {
            entries.insert(entry.file_name(), Stat::of(&metadata));
        }
    }
    Ok(entries)
}

impl Mirror<'_> {
    /// Mirrors a folder's entries in parallel, leaving out any that vanished or may not be read.
    fn folder(&self, from: &Path, to: &Path, mut area: Area) -> io::Result<()> {
        let mut wanted = list(from)?;
        for hidden in self
            .hidden
            .iter()
            .filter(|hidden| hidden.parent() == Some(from))
        {
            wanted.remove(hidden.file_name().unwrap_or_default());
        }
        let mut present = self.list_own(to)?;
        for (name, _) in present.extract_if(|name, _| !wanted.contains_key(name)) {
            remove_tree(&to.join(name))?;
        }
        if area == Area::Project && wanted.contains_key(&OsString::from("pyvenv.cfg")) {
            area = Area::Python;
        }
        wanted.into_par_iter().try_for_each(|(name, stat)| {
            let own = present.get(&name);
            let mirrored = self.entry(&from.join(&name), &to.join(&name), stat, own, area);
            if mirrored.as_ref().is_err_and(is_out_of_reach) {
                mirrored.or_trace("copying a file of the workspace");
                return remove_tree(&to.join(&name));
            }
            mirrored
        })
    }

    /// Lists a folder of the copy. It is made if it is missing, or anything else is in its place.
    fn list_own(&self, folder: &Path) -> io::Result<HashMap<OsString, Stat>> {
        let is_usable = |metadata: fs::Metadata| {
            metadata.is_dir() && metadata.permissions().mode() & 0o700 == 0o700
        };
        if fs::symlink_metadata(folder).is_ok_and(is_usable) {
            return list(folder);
        }
        remove_tree(folder)?;
        fs::create_dir_all(folder)?;
        Ok(HashMap::new())
    }

    fn entry(
        &self,
        from: &Path,
        to: &Path,
        stat: Stat,
        own: Option<&Stat>,
        area: Area,
    ) -> io::Result<()> {
        if from.ends_with(".git") && self.git(from, to, stat)? {
            return Ok(());
        }
        if stat.is_dir() {
            let is_beside_head = area == Area::Git && from.with_file_name("HEAD").exists();
            if is_beside_head && from.ends_with("objects") {
                return self.borrow_objects(from, to);
            }
            // Commands are given a store of their own for LFS.
            if is_beside_head && from.ends_with("lfs") {
                return Ok(());
            }
            return self.folder(from, to, area);
        }
        let is_same = own.is_some_and(|own| {
            own.changed < self.tree.since
                && (own.mode, own.size, own.modified) == (stat.mode, stat.size, stat.modified)
        });
        if is_same {
            return Ok(());
        }
        if own.is_some() {
            remove_tree(to)?;
        }
        if stat.is_leaf() {
            self.file(from, to, stat, area)?;
        }
        Ok(())
    }

    /// Copies a file with its time, so that builds stay warm. `fs::copy` shares blocks where it can.
    fn file(&self, from: &Path, to: &Path, stat: Stat, area: Area) -> io::Result<()> {
        if stat.is_link() {
            std::os::unix::fs::symlink(fs::read_link(from)?, to)?;
        } else {
            fs::copy(from, to)?;
            let folder = from.parent().unwrap_or(from);
            let may_name_project = folder.ends_with("bin") || folder.ends_with("site-packages");
            if self.tree.is_moved
                && area == Area::Python
                && may_name_project
                && stat.size < MAX_SCRIPT_BYTES
            {
                self.relocate(to)?;
            }
        }
        // Read again, so that a file which was saved meanwhile does not pass for its earlier version.
        let modified = Stat::of(&fs::symlink_metadata(from)?).modified;
        if modified == stat.modified {
            set_modified(rustix::fs::CWD, to, modified)?;
        }
        Ok(())
    }

    /// Gives the copy a `.git` that works there. Says whether it has, or it is to be copied as it is.
    fn git(&self, from: &Path, to: &Path, stat: Stat) -> io::Result<bool> {
        if !self.tree.is_moved {
            // The project's own is mounted on it.
            let is_mount_point = stat.is_dir() && from.parent() == Some(self.from);
            if is_mount_point {
                self.list_own(to)?;
            }
            return Ok(is_mount_point);
        }
        if stat.is_dir() {
            return self.folder(from, to, Area::Git).map(|()| true);
        }
        // A linked worktree or a submodule, whose git folder names the original's files.
        let pointer = fs::read_to_string(from).unwrap_or_default();
        let target = pointer.strip_prefix("gitdir:").map(str::trim);
        let Some(Ok(git)) = target.map(|target| from.with_file_name(target).canonicalize()) else {
            return Ok(false);
        };
        if !git.join("HEAD").exists() || self.hidden.iter().any(|hidden| git.starts_with(hidden)) {
            return Ok(false);
        }
        self.folder(&git, to, Area::Git)?;
        if let Ok(common) = fs::read_to_string(git.join("commondir")) {
            let common = git.join(common.trim()).canonicalize()?;
            rewrite(&to.join("commondir"), common.as_os_str().as_bytes())?;
            self.borrowed.lock().push(common);
        }
        if let Ok(config) = fs::read(git.join("config")) {
            let lines = config.lines_with_terminator();
            let kept: Vec<&[u8]> = lines
                .filter(|line| !line.trim_start().starts_with(b"worktree ="))
                .collect();
            rewrite(&to.join("config"), &kept.concat())?;
        }
        Ok(true)
    }

    /// Has git read its objects where they are. They are most of a repository, and never change.
    fn borrow_objects(&self, from: &Path, to: &Path) -> io::Result<()> {
        remove_tree(to)?;
        fs::create_dir_all(to.join("info"))?;
        fs::write(to.join("info/alternates"), from.as_os_str().as_bytes())?;
        self.borrowed.lock().push(from.into());
        Ok(())
    }

    /// Points the paths in a text file at the copy. A Python environment names its own place, and
    /// the project's, in its scripts and editable installs.
    fn relocate(&self, file: &Path) -> io::Result<()> {
        let text = fs::read(file)?;
        let old = self.from.as_os_str().as_bytes();
        if !text.contains_str(old) || text.contains(&0) {
            return Ok(());
        }
        fs::write(
            file,
            text.replace(old, self.tree.top.as_os_str().as_bytes()),
        )
    }
}

/// Replaces a file, and not what it may link to.
fn rewrite(file: &Path, bytes: &[u8]) -> io::Result<()> {
    remove_tree(file)?;
    fs::write(file, bytes)
}

fn is_out_of_reach(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::NotFound | ErrorKind::PermissionDenied
    )
}
