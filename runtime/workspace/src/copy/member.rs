//! A member's copy. It stays on the disk until its work has landed or is kept, whatever becomes of the process.

use super::{
    Copies,
    state::{SavedState, Storage},
    view::{Backing, OpenView, View},
    write::{file_time_now, link_files},
};
use crate::{
    Conflict, ConflictKind, Result, Workspace, WorkspaceError,
    dependencies::is_lock_file,
    draft::is_draft,
    merge::{SET_ASIDE, adds_markers},
    scan::{FileTime, stat_below},
    tree::LoadedTree,
};
use serde::{Deserialize, Serialize};
use std::{
    collections::{HashMap, HashSet},
    fs::File,
    io,
    path::{Path, PathBuf},
    sync::Arc,
};
use troupe_core::{
    event::{Change, RelPath, Tree, Version},
    ids::{Seq, SessionId},
};
use troupe_sandbox::{Layout, Sandbox, private_dir, remove_tree};
use troupe_task::OrTrace;

/// The files that a round of work starts from.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Start {
    /// Each round has a higher number. A copy that has begun this one is taken up as it is.
    pub round: Seq,
    pub base: Tree,
    /// Earlier work, which is merged onto the base, conflicts and all.
    pub work: Vec<Change>,
}

/// What a member has done in its copy.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Work {
    pub changes: Vec<Change>,
    /// What keeps it from being merged at all.
    pub faults: Vec<Conflict>,
    /// The ignored files and folders that it wrote in, which never land.
    pub ignored: Vec<RelPath>,
}

impl Work {
    fn of_too_many_files() -> Self {
        let fault = Conflict {
            path: RelPath(b".".into()),
            kind: ConflictKind::TooManyFiles,
        };
        Self {
            faults: vec![fault],
            ..Self::default()
        }
    }
}

/// Clones are the same copy.
#[derive(Clone)]
pub struct MemberCopy {
    /// When it was lent, if it is no session's own. Then it goes to the next member when it is closed.
    lent: Option<FileTime>,
    copies: Arc<Copies>,
    folder: PathBuf,
    view: View,
    state: SavedState,
}

impl Copies {
    /// Makes a session's copy, or takes up the one that it has. `layout` is the session's in the project itself.
    pub async fn for_member(
        self: &Arc<Self>,
        session: &SessionId,
        layout: Layout,
        start: Start,
    ) -> Result<MemberCopy> {
        self.open_member(self.folder_of(session), layout, start, false)
            .await
    }

    /// A copy for one round of work that is kept elsewhere. It has the ignored files of an earlier one, if it can.
    pub async fn lend(self: &Arc<Self>, layout: Layout, start: Start) -> Result<MemberCopy> {
        let returned = self.returned.lock().pop();
        let folder = match &returned {
            Some((folder, _)) => folder.clone(),
            None => self.new_folder("member"),
        };
        self.open_member(folder, layout, start, true).await
    }

    async fn open_member(
        self: &Arc<Self>,
        folder: PathBuf,
        layout: Layout,
        start: Start,
        is_lent: bool,
    ) -> Result<MemberCopy> {
        let kind = self.kind(&layout).await?;
        let own_folder = folder.clone();
        let snapshot = start.base.snapshot;
        let find = move |copies: &Self| {
            let saved = SavedState::load(&folder)?;
            let backing = match saved.as_ref().map(|state| &state.storage) {
                Some(Storage::Real(tree)) => Backing::Real(tree.clone()),
                Some(Storage::Overlay(snapshot)) => {
                    let layer = copies.layer(*snapshot, false)?;
                    Backing::Overlay { folder, layer }
                }
                None => {
                    remove_tree(&folder)?;
                    private_dir(&folder)?;
                    copies.new_backing(kind, folder, snapshot)?
                }
            };
            let lent = is_lent.then(|| file_time_now(&copies.folder)).transpose()?;
            Ok((saved, backing, lent))
        };
        let (saved, backing, lent) = self.work(find).await?;
        let view = self.view(backing, layout, false);
        let folder = own_folder.clone();
        let prepare = move |copies: &Self, view: &OpenView<'_>| {
            let is_new = saved.is_none();
            let mut state = match saved {
                Some(state) if !is_lent && state.round >= start.round => state,
                _ => state_for(copies, view, start)?,
            };
            let Some(pending) = state.pending.take() else {
                return Ok(state);
            };
            let mut tree = copies.workspace.load_tree(&state.base)?;
            tree.apply(&pending);
            let written = view.reset(&tree, is_new)?;
            // After a power cut, a file that had not reached the disk would pass for the member's work.
            if !is_lent && (written > 0 || matches!(view.backing, Backing::Real(_))) {
                rustix::fs::syncfs(File::open(&folder)?).map_err(io::Error::from)?;
            }
            state.save(&folder)?;
            Ok(state)
        };
        match self.with_view(&view, prepare).await {
            Ok(state) => Ok(MemberCopy {
                lent,
                copies: self.clone(),
                folder: own_folder,
                view,
                state,
            }),
            Err(error) => {
                view.sandbox.close().await;
                Err(error)
            }
        }
    }

    /// What a member that is not at work has done in its copy, if it has one.
    pub async fn work_of(self: &Arc<Self>, session: &SessionId, layout: Layout) -> Result<Work> {
        let folder = self.folder_of(session);
        let Some(state) = self.work(move |_| SavedState::load(&folder)).await? else {
            return Ok(Work::default());
        };
        let start = Start {
            round: state.round,
            base: state.base,
            work: Vec::new(),
        };
        let copy = self.for_member(session, layout, start).await?;
        let work = copy.work().await;
        copy.close().await;
        work
    }

    /// Gives files of a member's copy that cannot be stored a second name below `to`. It blocks.
    pub fn keep_files(&self, session: &SessionId, paths: &[RelPath], to: &Path) -> Result<()> {
        let folder = self.folder_of(session);
        let own = match SavedState::load(&folder)?.and_then(SavedState::real_tree) {
            Some(tree) => tree.workspace,
            None => folder.join("upper"),
        };
        for path in paths {
            if stat_below(&own, path.as_path()).is_some() {
                let kept: PathBuf = to.join(path.as_path()).components().collect();
                remove_tree(&kept)?;
                private_dir(kept.parent().unwrap_or(to))?;
                link_files(&own.join(path.as_path()), &kept)?;
            }
        }
        Ok(())
    }
}

/// The state of a copy that is yet to be brought to the start of a round.
fn state_for(copies: &Copies, view: &OpenView<'_>, start: Start) -> Result<SavedState> {
    let workspace = &copies.workspace;
    let merged = workspace.merge(&start.work, &workspace.load_tree(&start.base)?)?;
    workspace.keep_contents(&copies.run, &start.base.changes)?;
    let storage = match view.backing {
        Backing::Overlay { layer, .. } => Storage::Overlay(layer.snapshot),
        Backing::Real(tree) => Storage::Real(tree.clone()),
    };
    let mut state = SavedState::new(start.base, start.round, storage);
    state.begun_with = merged
        .changes
        .iter()
        .map(|change| change.path.clone())
        .collect();
    state.pending = Some(merged.changes);
    Ok(state)
}

impl MemberCopy {
    /// The sandbox whose commands see the copy in place of the project.
    pub fn sandbox(&self) -> &Arc<Sandbox> {
        &self.view.sandbox
    }

    /// Whether `setup` has yet to run in this round.
    pub fn needs_setup(&self) -> bool {
        self.state.set_up.is_none()
    }

    /// Runs `setup`. What that changes is not the member's work, except for lock files once the member has worked.
    pub async fn set_up<T, E: From<WorkspaceError>>(
        &mut self,
        setup: impl Future<Output = std::result::Result<T, E>>,
    ) -> std::result::Result<T, E> {
        let has_worked = !self.needs_setup();
        // It is stored, so that what a `setup` wrote before a kill does not become the member's.
        if has_worked && self.state.own_paths.is_none() {
            let changes = self.work().await?.changes;
            self.state.own_paths = Some(changes.into_iter().map(|change| change.path).collect());
            self.save().await?;
        }
        let outcome = setup.await?;
        let mut own: HashSet<RelPath> = self.state.begun_with.iter().cloned().collect();
        own.extend(self.state.own_paths.take().unwrap_or_default());
        let mut made = self.work().await?.changes;
        made.retain(|change| !own.contains(&change.path));
        if has_worked {
            made.retain(|change| !is_lock_file(change.path.as_path()));
            self.state
                .by_setup
                .retain(|change| !is_lock_file(change.path.as_path()));
        }
        self.state.by_setup.extend(made);
        self.save().await?;
        Ok(outcome)
    }

    /// Stores its state, in which `setup` has run.
    async fn save(&mut self) -> Result<()> {
        let mut state = self.state.clone();
        let folder = self.folder.clone();
        let save = move |_: &Copies| {
            if state.set_up.is_none() {
                state.set_up = Some(file_time_now(&folder)?);
            }
            state.save(&folder)?;
            Ok(state)
        };
        self.state = self.copies.work(save).await?;
        Ok(())
    }

    /// What the member has changed. The content is stored, and kept for the run.
    pub async fn work(&self) -> Result<Work> {
        let state = self.state.clone();
        let lent = self.lent;
        let read = move |copies: &Copies, view: &OpenView<'_>| {
            let workspace = &copies.workspace;
            let base: LoadedTree = workspace.load_tree(&state.base)?;
            let comparison = match view.compare(&base) {
                Err(WorkspaceError::TooManyFiles { .. }) => return Ok(Work::of_too_many_files()),
                compared => compared?,
            };
            let by_setup: HashMap<&RelPath, Option<Version>> = state
                .by_setup
                .iter()
                .map(|change| (&change.path, change.after))
                .collect();
            let mut changes = comparison.changes;
            changes.retain(|change| {
                !is_troupes(&change.path) && by_setup.get(&change.path) != Some(&change.after)
            });
            for (path, shown) in &state.shown {
                if let Some(change) = changes.iter_mut().find(|change| change.path == *path) {
                    start_from_nearer(workspace, change, *shown)?;
                }
            }
            changes.retain(|change| change.before != change.after);
            workspace.keep_contents(&copies.run, &changes)?;
            let mut faults = comparison.unstorable;
            faults.retain(|fault| !is_troupes(&fault.path));
            for change in &changes {
                faults.extend(unsettled(workspace, change)?);
            }
            let copied = match view.backing {
                Backing::Real(tree) => tree.since,
                Backing::Overlay { .. } => Default::default(),
            };
            let ignored = view.written_among(
                &comparison.ignored,
                state.set_up.or(lent).unwrap_or(copied),
                false,
            );
            Ok(Work {
                changes,
                faults,
                ignored,
            })
        };
        self.copies.with_view(&self.view, read).await
    }

    /// Ends its commands and takes down its mount. Its files stay.
    pub async fn close(self) {
        self.view.sandbox.close().await;
        if self.lent.is_some() {
            let returned = (self.folder, self.view.backing);
            self.copies.returned.lock().push(returned);
        }
    }

    /// The same, but a lent copy is removed, since what is wrong with it would trouble the next member.
    pub async fn close_spoilt(self) {
        self.view.sandbox.close().await;
        if self.lent.is_none() {
            return;
        }
        let mut folders = vec![self.folder];
        folders.extend(self.state.real_tree().map(|tree| tree.top));
        let remove =
            move |_: &Copies| Ok(folders.iter().try_for_each(|folder| remove_tree(folder))?);
        self.copies
            .work(remove)
            .await
            .or_trace("removing a spoilt copy");
    }
}

/// Whether a path is in the project's settings, or in a draft that a kill has left.
fn is_troupes(path: &RelPath) -> bool {
    path.as_path().starts_with(".troupe") || path.as_path().iter().any(is_draft)
}

/// The member was shown either version, so the one that its work is nearer to is taken as its start.
fn start_from_nearer(
    workspace: &Workspace,
    change: &mut Change,
    shown: Option<Version>,
) -> Result<()> {
    let other = Change {
        before: shown,
        ..change.clone()
    };
    let distance = |change: &Change| workspace.patch(std::slice::from_ref(change));
    if change.before.is_some()
        && shown.is_some()
        && distance(&other)?.len() < distance(change)?.len()
    {
        *change = other;
    }
    Ok(())
}

/// What is left of an earlier conflict in this change, if anything.
fn unsettled(workspace: &Workspace, change: &Change) -> Result<Option<Conflict>> {
    let kind = if change.after.is_some() && change.path.0.ends_with(SET_ASIDE.as_bytes()) {
        ConflictKind::StillSetAside
    } else if adds_markers(&workspace.objects, change)? {
        ConflictKind::HasMarkers
    } else {
        return Ok(None);
    };
    let path = change.path.clone();
    Ok(Some(Conflict { path, kind }))
}
