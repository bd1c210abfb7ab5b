//! A task's private copy of the workspace: an overlay where one can be mounted, else a real copy.

mod changes;
mod merging;
mod overlay;

use crate::{
    Result, Workspace, WorkspaceError, apply, duplicate::copy_workspace, manifest::Manifest,
};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use std::{
    collections::BTreeSet,
    fs, io,
    os::fd::OwnedFd,
    path::{Path, PathBuf},
    sync::Arc,
};
use troupe_core::{
    event::{Change, Digest, RelPath, Version},
    ids::RunId,
};
use troupe_sandbox::{Backends, Layout, Overlay, Sandbox, private_dir, remove_tree};
use troupe_task::{OrTrace, blocking};

const FORMAT: u32 = 1;
const STATE_FILE: &str = "state.json";

/// A copy of the workspace in which one member works, unseen by the others.
pub struct PrivateCopy {
    inner: Arc<Inner>,
    sandbox: Arc<Sandbox>,
}

/// The part of a copy that blocking work shares. Its methods take the copy's `view`: the path at
/// which this process sees the files as the copy's commands do.
struct Inner {
    workspace: Arc<Workspace>,
    run: RunId,
    folder: PathBuf,
    saved: Mutex<SavedState>,
    /// The last manifest of a real copy, so that only what changed in it is read again.
    last_seen: Mutex<Manifest>,
    /// The files of an overlay whose first write has been noticed.
    written: Mutex<BTreeSet<RelPath>>,
}

/// What is kept beside the copy, so that a kill at any point leaves it whole or mendable.
#[derive(Clone, Serialize, Deserialize)]
struct SavedState {
    format: u32,
    /// Where the workspace is in a real copy. `None` for an overlay.
    tree: Option<PathBuf>,
    /// The snapshot that the member's work is measured from.
    base: Digest,
    /// The copy is on its way to holding `base` with these changes.
    pending: Option<Vec<Change>>,
    /// An overlay shows the person's edits. Where one had been made when the member first wrote a file,
    /// this is the version that the member may have started from.
    shown: Vec<(RelPath, Option<Version>)>,
}

/// A member's work, merged with the workspace as it is now.
#[derive(Debug)]
pub struct Merged {
    /// From the workspace to the merge.
    pub changes: Vec<Change>,
    /// Each path that keeps the work from landing, and why.
    pub conflicts: Vec<(RelPath, &'static str)>,
    /// The snapshot that `changes` start from.
    onto: Digest,
    /// The workspace has changed since the copy was made.
    behind: bool,
}

impl SavedState {
    /// The state of the copy in `folder`, and whether the copy is new. A new state is not yet saved.
    fn load_or_create(workspace: &Workspace, run: &RunId, folder: &Path) -> Result<(Self, bool)> {
        if let Ok(json) = fs::read(folder.join(STATE_FILE)) {
            let saved: Self = serde_json::from_slice(&json).map_err(io::Error::from)?;
            if saved.format != FORMAT {
                return Err(WorkspaceError::NewerCopy {
                    folder: folder.into(),
                });
            }
            return Ok((saved, false));
        }
        remove_tree(folder)?;
        private_dir(&folder.join("upper"))?;
        private_dir(&folder.join("work"))?;
        let saved = Self {
            format: FORMAT,
            tree: None,
            base: workspace.snapshot(run)?,
            pending: None,
            shown: Vec::new(),
        };
        Ok((saved, true))
    }
}

/// The layout for the real copy at `tree`, or with none for an overlay on `root` with its layers in
/// `folder`.
fn private_layout(original: &Layout, root: &Path, folder: &Path, tree: Option<&Path>) -> Layout {
    let mut layout = original.clone();
    layout.private = true;
    if let Some(tree) = tree {
        layout.workspace = tree.into();
        layout.overlay = None;
        // A check that followed an absolute path back to the original would not be testing the work.
        layout.hidden.push(original.workspace.clone());
        layout.moved = Some((original.workspace.clone(), tree.into()));
    } else {
        layout.workspace = root.into();
        layout.overlay = Some(Overlay {
            lower: root.into(),
            upper: folder.join("upper"),
            work: folder.join("work"),
        });
    }
    layout
}

impl PrivateCopy {
    /// Makes the copy in `folder`, or takes up the one that is there. `layout` is that of the real workspace.
    pub async fn open(
        workspace: Arc<Workspace>,
        run: RunId,
        folder: PathBuf,
        layout: Layout,
        backends: Backends,
    ) -> Result<Self> {
        let load = {
            let workspace = workspace.clone();
            let run = run.clone();
            let folder = folder.clone();
            move || SavedState::load_or_create(&workspace, &run, &folder)
        };
        let (mut saved, is_new) = blocking(load).await??;

        let sandbox_for = |tree: Option<&Path>| {
            let layout = private_layout(&layout, &workspace.root, &folder, tree);
            Arc::new(Sandbox::new(layout, backends))
        };
        let mut sandbox = sandbox_for(saved.tree.as_deref());
        if is_new
            && sandbox
                .files()
                .await
                .or_trace("mounting an overlay")
                .is_none()
        {
            let original = workspace.clone();
            let target = folder.join("tree");
            saved.tree = Some(blocking(move || copy_workspace(&original, &target)).await??);
            sandbox = sandbox_for(saved.tree.as_deref());
        }

        let inner = Arc::new(Inner {
            workspace,
            run,
            folder,
            saved: Mutex::new(saved.clone()),
            last_seen: Mutex::default(),
            written: Mutex::default(),
        });
        let copy = Self { inner, sandbox };
        if is_new {
            copy.with_view(move |inner, _| inner.save(saved)).await?;
        }
        copy.settle().await?;
        Ok(copy)
    }

    /// The sandbox whose commands see the copy in place of the workspace.
    pub fn sandbox(&self) -> &Arc<Sandbox> {
        &self.sandbox
    }

    /// Works on the copy's files, as its commands see them.
    async fn with_view<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Inner, &Path) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let files = self.sandbox.files().await?;
        let inner = self.inner.clone();
        blocking(move || work(&inner, &files.reach(files.workspace()))).await?
    }

    /// What the member changed.
    pub async fn changes(&self) -> Result<Vec<Change>> {
        let work = self.with_view(Inner::work).await?;
        Ok(work.changes)
    }

    /// Whether the member changed nothing, not even a file that cannot land.
    pub async fn is_untouched(&self) -> Result<bool> {
        let work = self.with_view(Inner::work).await?;
        Ok(work.changes.is_empty() && work.unstorable.is_empty())
    }

    /// Merges the member's work with the workspace as it is now. It changes neither.
    pub async fn merge(&self) -> Result<Merged> {
        self.with_view(Inner::merge).await
    }

    /// Makes the copy hold the merge, so that a check sees it or the member can settle its conflicts.
    /// Until [`Self::settle`], whatever else is written in it, as by the check, is not the member's work.
    pub async fn adopt(&self, merged: &Merged) -> Result<()> {
        self.save_pending(merged).await?;
        if merged.behind {
            self.settle().await?;
            self.save_pending(merged).await?;
        }
        Ok(())
    }

    async fn save_pending(&self, merged: &Merged) -> Result<()> {
        let base = merged.onto;
        let pending = Some(merged.changes.clone());
        self.with_view(move |inner, _| {
            inner.save(SavedState {
                base,
                pending,
                shown: Vec::new(),
                ..inner.state()
            })
        })
        .await
    }

    /// Brings the copy back to the merge that it adopted.
    pub async fn settle(&self) -> Result<()> {
        let SavedState { pending, base, .. } = self.inner.state();
        let Some(pending) = pending else {
            return Ok(());
        };
        if self.inner.is_overlay() {
            let own = self
                .with_view(|inner, view| inner.list(view, &Manifest::default()))
                .await?;
            // The layers of a mounted overlay must not be touched.
            self.sandbox.stop().await;
            let inner = self.inner.clone();
            blocking(move || inner.clear_upper(&own, base)).await??;
        }
        self.with_view(move |inner, view| inner.write_pending(view, pending))
            .await
    }
}

impl Inner {
    /// An overlay's upper layer.
    fn upper(&self) -> PathBuf {
        self.folder.join("upper")
    }

    fn state(&self) -> SavedState {
        self.saved.lock().clone()
    }

    fn base(&self) -> Digest {
        self.saved.lock().base
    }

    fn is_overlay(&self) -> bool {
        self.saved.lock().tree.is_none()
    }

    fn save(&self, saved: SavedState) -> Result<()> {
        let folder = OwnedFd::from(fs::File::open(&self.folder)?);
        let json = serde_json::to_vec(&saved).map_err(io::Error::from)?;
        troupe_sandbox::replace(&folder, STATE_FILE.as_ref(), &json, None, true)?;
        *self.saved.lock() = saved;
        Ok(())
    }

    /// Makes the copy hold its base with the `pending` changes. An overlay must have been cleared.
    fn write_pending(&self, view: &Path, mut pending: Vec<Change>) -> Result<()> {
        let objects = &self.workspace.objects;
        let stale = if self.is_overlay() {
            Vec::new()
        } else {
            self.work(view)?.changes
        };
        let back_to_base: Vec<Change> = stale.iter().map(Change::reversed).collect();
        apply::apply(view, objects, &back_to_base, &[])?;

        // A file that the person edited just now still takes the merge here; landing notices the edit.
        for change in &mut pending {
            change.before = self
                .store_version(view, &change.path)
                .or_trace("reading a file of a private copy")
                .flatten();
        }
        apply::apply(view, objects, &pending, &[])?;
        self.save(SavedState {
            pending: None,
            ..self.state()
        })
    }
}
