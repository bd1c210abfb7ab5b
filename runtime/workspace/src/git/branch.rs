//! Writes a run's work as commits on a new branch. It touches no index, file or other ref.

use super::{Repository, git_error};
use crate::{
    Result, Workspace,
    merge::{SET_ASIDE, adds_markers, merge},
    scan::folders_above,
};
use bstr::ByteSlice;
use gix::{
    ObjectId,
    objs::tree::EntryKind,
    refs::{FullName, transaction::PreviousValue},
    worktree::stack::state::attributes::Source,
};
use std::{
    collections::{HashMap, HashSet},
    io::Read,
    path::{Path, PathBuf},
};
use troupe_core::event::{Change, Digest, RelPath, Version};

/// How far back from `HEAD` the version that some work began from is looked for.
const SEARCHED_COMMITS: usize = 1000;

/// One commit that is wanted.
pub struct NewCommit {
    pub message: String,
    pub changes: Vec<Change>,
}

/// Why no branch was made.
#[derive(Clone, Debug, thiserror::Error)]
pub enum BranchError {
    #[error("{} is in no git repository; `troupe diff` shows the work", .0.display())]
    NoRepository(PathBuf),
    #[error("`{0}` cannot be a branch's name in git; choose another")]
    BadName(String),
    #[error("there is already a branch `{0}`; choose another name")]
    Exists(String),
    #[error("git cannot have a branch `{name}` beside `{other}`; choose another name")]
    Clashes { name: String, other: String },
    #[error(
        "{0} was merged in with a conflict, so no branch was made; settle it, and commit it with git"
    )]
    Unsettled(RelPath),
    #[error("git does not know who you are; set `user.name` and `user.email` with `git config`")]
    NoIdentity,
    #[error(
        "the work on {0} rests on edits of your own that are not committed, so no branch was made. Commit those first (`git add -p` picks them), or commit it all together"
    )]
    Uncommitted(RelPath),
    #[error(
        "the work on {0} conflicts with what `HEAD` has there, so no branch was made; commit it with git"
    )]
    Conflicts(RelPath),
    #[error(
        "{0} is in a submodule or goes through a git filter such as LFS, so no branch was made; commit it with git"
    )]
    NeedsGit(RelPath),
    #[error("there is nothing to commit: no work has landed, or `HEAD` has it all")]
    Empty,
}

/// A file as git stores it.
#[derive(Clone, Copy, PartialEq)]
struct Blob {
    kind: EntryKind,
    id: ObjectId,
}

struct Writer<'a> {
    workspace: &'a Workspace,
    repository: &'a Repository,
    pipeline: gix::filter::Pipeline<'a>,
    attributes: gix::AttributeStack<'a>,
    head: Option<ObjectId>,
    /// What the run itself has written, so that work which began there rests on nothing of the person's.
    own_versions: HashSet<(&'a RelPath, Option<Digest>)>,
}

impl Workspace {
    /// Makes the branch from `HEAD`, and gives each commit's short id and subject. One that would change nothing
    /// is left out. `taken_back` is the run's work that has been undone.
    pub fn branch(
        &self,
        name: &str,
        commits: &[NewCommit],
        taken_back: &[Change],
    ) -> Result<Vec<String>> {
        let repository = Repository::discover(&self.root);
        let repository =
            repository.ok_or_else(|| BranchError::NoRepository(self.root.clone()))??;
        let repo = &repository.repo;
        let reference = match FullName::try_from(format!("refs/heads/{name}")) {
            Ok(reference) if name != "HEAD" && !name.starts_with('-') => reference,
            _ => return Err(BranchError::BadName(name.into()).into()),
        };
        refuse_taken_name(repo, name)?;
        if repo.author().is_none() || repo.committer().is_none() {
            return Err(BranchError::NoIdentity.into());
        }
        let all = commits
            .iter()
            .flat_map(|commit| &commit.changes)
            .chain(taken_back);
        let mut writer = Writer::new(self, &repository, all)?;
        let mut tip = writer.head;
        let mut tree = repo.head_tree_id_or_empty().map_err(git_error)?.detach();
        let mut made = Vec::new();
        for commit in commits {
            let next = writer.write_tree(tree, &commit.changes)?;
            if next == tree {
                continue;
            }
            tree = next;
            let id = repo
                .new_commit(&commit.message, tree, tip)
                .map_err(git_error)?
                .id;
            let subject = commit.message.lines().next().unwrap_or_default();
            made.push(format!("{} {subject}", id.to_hex_with_len(8)));
            tip = Some(id);
        }
        let Some(tip) = tip.filter(|tip| Some(*tip) != writer.head) else {
            return Err(BranchError::Empty.into());
        };
        repo.reference(
            reference,
            tip,
            PreviousValue::MustNotExist,
            "branch: Created by troupe",
        )
        .map_err(git_error)?;
        Ok(made)
    }
}

/// A branch is a file, so one cannot be inside another. The branch that is checked out may have no commit yet.
fn refuse_taken_name(repo: &gix::Repository, name: &str) -> Result<()> {
    let mut names = Vec::from_iter(repo.head_name().map_err(git_error)?);
    let references = repo.references().map_err(git_error)?;
    let branches = references.local_branches().map_err(git_error)?;
    names.extend(branches.flatten().map(|branch| branch.name().to_owned()));
    for other in names {
        let other = other.shorten().to_string();
        if other == name {
            return Err(BranchError::Exists(other).into());
        }
        if Path::new(name).starts_with(&other) || Path::new(&other).starts_with(name) {
            let name = name.into();
            return Err(BranchError::Clashes { name, other }.into());
        }
    }
    Ok(())
}

impl<'a> Writer<'a> {
    fn new(
        workspace: &'a Workspace,
        repository: &'a Repository,
        changes: impl Iterator<Item = &'a Change>,
    ) -> Result<Self> {
        let repo = &repository.repo;
        let attributes = || {
            repo.attributes_only(&repository.index, Source::WorktreeThenIdMapping)
                .map_err(git_error)
        };
        let own = |change: &'a Change| (&change.path, change.after.map(|version| version.content));
        Ok(Self {
            workspace,
            repository,
            pipeline: gix::filter::Pipeline::new(repo, attributes()?.detach())
                .map_err(git_error)?,
            attributes: attributes()?,
            head: repo.head().map_err(git_error)?.id().map(gix::Id::detach),
            own_versions: changes.map(own).collect(),
        })
    }

    /// The tree with these changes.
    fn write_tree(&mut self, tree: ObjectId, changes: &[Change]) -> Result<ObjectId> {
        let repository = self.repository;
        let mut editor = repository.repo.edit_tree(tree).map_err(git_error)?;
        let prefix = self
            .workspace
            .root
            .strip_prefix(&repository.top)
            .unwrap_or(Path::new(""));
        // Deletions come first: a folder may be giving way to a file of its name.
        let (deletions, writes): (Vec<&Change>, Vec<&Change>) =
            changes.iter().partition(|change| change.after.is_none());
        let mut written = HashMap::new();
        for change in deletions.into_iter().chain(writes) {
            let path = RelPath::from(prefix.join(change.path.as_path()).as_path());
            self.refuse_what_needs_git(&path)?;
            let current = match written.get(&path) {
                Some(blob) => *blob,
                None => self.blob_in(tree, &path)?,
            };
            let next = self.next_blob(&path, change, current)?;
            match next {
                Some(blob) => editor.upsert(path.0.as_bstr(), blob.kind, blob.id),
                None => editor.remove_leaf(path.0.as_bstr()),
            }
            .map_err(git_error)?;
            written.insert(path, next);
        }
        Ok(editor.write().map_err(git_error)?.detach())
    }

    fn refuse_what_needs_git(&mut self, path: &RelPath) -> Result<()> {
        let mut matches = self.attributes.selected_attribute_matches(["filter"]);
        let entry = self
            .attributes
            .at_entry(path.0.as_bstr(), None)
            .map_err(git_error)?;
        entry.matching_attributes(&mut matches);
        let has_filter = matches
            .iter_selected()
            .any(|found| found.assignment.state.as_bstr().is_some());
        let top = &self.repository.top;
        let is_nested =
            folders_above(path.as_path()).any(|folder| top.join(folder).join(".git").exists());
        if has_filter || is_nested {
            return Err(BranchError::NeedsGit(path.clone()).into());
        }
        Ok(())
    }

    /// What `path` holds after `change`, where it holds `current` before.
    fn next_blob(
        &mut self,
        path: &RelPath,
        change: &Change,
        current: Option<Blob>,
    ) -> Result<Option<Blob>> {
        if adds_markers(&self.workspace.objects, change)? || path.0.ends_with(SET_ASIDE.as_bytes())
        {
            return Err(BranchError::Unsettled(path.clone()).into());
        }
        let before = self.in_gits_form(path, change.before)?;
        let mut after = self.in_gits_form(path, change.after)?;
        let current = current.map(|blob| self.stored(blob)).transpose()?;
        let content = |version: Option<Version>| version.map(|version| version.content);
        if content(current) != content(before) && content(current) != content(after) {
            let is_own = self
                .own_versions
                .contains(&(&change.path, content(change.before)));
            if !is_own && !self.was_committed(path, before)? {
                return Err(BranchError::Uncommitted(path.clone()).into());
            }
            let merged = merge(&self.workspace.objects, before, after, current)?;
            if merged.conflict.is_some() {
                return Err(BranchError::Conflicts(path.clone()).into());
            }
            after = merged.version;
        }
        // Where the work left the mode alone, git's stands: not every file system can show it.
        if let (Some(before), Some(after), Some(current)) = (before, &mut after, current)
            && before.mode == after.mode
        {
            after.mode = current.mode;
        }
        after.map(|version| self.write_blob(version)).transpose()
    }

    /// Whether one of `HEAD`'s last commits has this version.
    fn was_committed(&self, path: &RelPath, version: Option<Version>) -> Result<bool> {
        let repo = &self.repository.repo;
        let mut wanted = None;
        if let Some(version) = version {
            let bytes = self.workspace.objects.get(version.content)?;
            let id = gix::objs::compute_hash(repo.object_hash(), gix::objs::Kind::Blob, &bytes);
            wanted = Some(id.map_err(git_error)?);
        }
        let mut next = self.head;
        for _ in 0..SEARCHED_COMMITS {
            // A shallow clone's history simply ends.
            let Some(commit) = next.and_then(|id| repo.find_commit(id).ok()) else {
                break;
            };
            let tree = commit.tree_id().map_err(git_error)?.detach();
            if self.blob_in(tree, path)?.map(|blob| blob.id) == wanted {
                return Ok(true);
            }
            next = commit.parent_ids().next().map(gix::Id::detach);
        }
        Ok(false)
    }

    fn blob_in(&self, tree: ObjectId, path: &RelPath) -> Result<Option<Blob>> {
        let tree = self.repository.repo.find_tree(tree).map_err(git_error)?;
        let entry = tree
            .lookup_entry_by_path(path.as_path())
            .map_err(git_error)?;
        let entry = entry.filter(|entry| entry.mode().is_blob_or_symlink());
        Ok(entry.map(|entry| Blob {
            kind: entry.mode().kind(),
            id: entry.object_id(),
        }))
    }

    /// The version as `git add` would store it, with its line ends converted.
    fn in_gits_form(
        &mut self,
        path: &RelPath,
        version: Option<Version>,
    ) -> Result<Option<Version>> {
        let Some(version) = version.filter(|version| !version.is_link()) else {
            return Ok(version);
        };
        let raw = self.workspace.objects.get(version.content)?;
        let mut converted = Vec::new();
        self.pipeline
            .convert_to_git(&raw[..], path.as_path(), &self.repository.index)
            .map_err(git_error)?
            .read_to_end(&mut converted)?;
        Ok(Some(Version {
            content: self.workspace.objects.put(&converted)?,
            mode: if version.mode & 0o100 == 0 {
                0o644
            } else {
                0o755
            },
        }))
    }

    /// Brings one of git's files into the snapshots' store, where it can be merged.
    fn stored(&self, blob: Blob) -> Result<Version> {
        let object = self
            .repository
            .repo
            .find_object(blob.id)
            .map_err(git_error)?;
        let mode = match blob.kind {
            EntryKind::Link => Version::LINK,
            EntryKind::BlobExecutable => 0o755,
            _ => 0o644,
        };
        let content = self.workspace.objects.put(&object.data)?;
        Ok(Version { content, mode })
    }

    fn write_blob(&self, version: Version) -> Result<Blob> {
        let bytes = self.workspace.objects.get(version.content)?;
        let kind = match version.mode {
            Version::LINK => EntryKind::Link,
            0o755 => EntryKind::BlobExecutable,
            _ => EntryKind::Blob,
        };
        let id = self
            .repository
            .repo
            .write_blob(bytes)
            .map_err(git_error)?
            .detach();
        Ok(Blob { kind, id })
    }
}
