//! A check's copy. Nothing that is written in it lands.

use super::{
    Copies,
    view::{Backing, OpenView, View},
    write::{file_time_now, remove_in_parallel, set_modified},
};
use crate::{
    Result, Workspace,
    apply::{open_folder, parent_and_name},
    manifest::Entry,
    names_dependencies, net_changes,
    scan::Kind,
    tree::LoadedTree,
};
use std::{
    fs::{self, File},
    os::fd::OwnedFd,
    path::PathBuf,
    sync::Arc,
};
use troupe_core::event::{Change, RelPath, Tree};
use troupe_sandbox::{Layout, Sandbox, private_dir, remove_tree};
use troupe_task::{OrTrace, blocking};

pub struct CheckCopy {
    copies: Arc<Copies>,
    view: View,
    tree: Tree,
}

/// The copy of a check that has ended, with what that has built and installed.
pub struct WarmCopy {
    backing: Backing,
    /// What was checked in it.
    tree: Tree,
}

impl WarmCopy {
    /// Whether a check of `tree` fares here as it would in the person's own files. What other work has
    /// installed or generated must not help it to pass.
    fn suits(&self, workspace: &Workspace, tree: &LoadedTree) -> Result<bool> {
        let is_kept = |change: &Change| {
            tree.version(&change.path) == change.after
                || tree.manifest.version(&change.path) == change.after
        };
        if !net_changes(&self.tree.changes).iter().all(is_kept) {
            return Ok(false);
        }
        let earlier = workspace.load_tree(&self.tree)?;
        let has_persons_files = match &self.backing {
            Backing::Overlay { layer, .. } => layer.serves(&tree.manifest),
            Backing::Real(_) => unstored(&earlier).eq(unstored(tree)),
        };
        // What was built from a deleted file, or installed for a dropped dependency, would still be there.
        let leaves_output =
            |path: &RelPath| tree.version(path).is_none() || names_dependencies(path.as_path());
        Ok(has_persons_files && !earlier.differing_paths(tree).iter().any(leaves_output))
    }
}

/// What a real copy got from the project itself when it was made.
fn unstored(tree: &LoadedTree) -> impl Iterator<Item = &Entry> {
    let entries = tree.manifest.entries.iter();
    entries.filter(|entry| entry.content.version().is_none())
}

impl Copies {
    /// A copy that holds `tree` and the person's ignored files. `layout` is the check's in the project itself.
    pub async fn for_check(self: &Arc<Self>, mut layout: Layout, tree: Tree) -> Result<CheckCopy> {
        layout.is_check = true;
        let kind = self.kind(&layout).await?;
        let wanted = tree.clone();
        let cache = layout.build_cache();
        let find = move |copies: &Self| {
            if let Some(earlier) = copies.caches.lock().pop() {
                private_dir(&cache.with_file_name(""))?;
                fs::rename(earlier, cache).or_trace("passing on a build cache");
            }
            if let Some(backing) = copies.take_warm(&copies.workspace.load_tree(&wanted)?)? {
                return Ok((backing, false));
            }
            let backing = copies.new_backing(kind, copies.new_folder("check"), wanted.snapshot)?;
            Ok((backing, true))
        };
        let (backing, is_new) = self.work(find).await?;
        self.hide_new_files().await?;
        let view = self.view(backing, layout, true);
        let wanted = tree.clone();
        let reset = move |copies: &Self, view: &OpenView<'_>| {
            view.reset(&copies.workspace.load_tree(&wanted)?, is_new)
        };
        if let Err(error) = self.with_view(&view, reset).await {
            view.sandbox.close().await;
            return Err(error);
        }
        Ok(CheckCopy {
            copies: self.clone(),
            view,
            tree,
        })
    }

    /// The latest warm copy that suits `tree`. With none, the oldest gives way to the new one.
    fn take_warm(&self, tree: &LoadedTree) -> Result<Option<Backing>> {
        let mut warm = self.warm.lock();
        for place in (0..warm.len()).rev() {
            if warm[place].suits(&self.workspace, tree)? {
                return Ok(Some(warm.remove(place).backing));
            }
        }
        if warm.is_empty() {
            return Ok(None);
        }
        let oldest = warm.remove(0);
        drop(warm);
        match oldest.backing {
            Backing::Real(tree) => self.spare.lock().push(tree),
            Backing::Overlay { folder, .. } => remove_in_parallel(&folder)?,
        }
        Ok(None)
    }
}

impl CheckCopy {
    pub fn sandbox(&self) -> &Arc<Sandbox> {
        &self.view.sandbox
    }

    /// Runs `setup`, and also says whether it installed an ignored file that the person lacks.
    pub async fn set_up<T>(&self, setup: impl Future<Output = T>) -> Result<(T, bool)> {
        let began = self
            .copies
            .work(|copies| Ok(file_time_now(&copies.folder)?))
            .await?;
        let outcome = setup.await;
        let tree = self.tree.clone();
        let look = move |copies: &Copies, view: &OpenView<'_>| {
            let mut scanned = view.scan(&copies.workspace.load_tree(&tree)?)?;
            scanned.retain(|file| file.kind == Kind::Ignored);
            let ignored: Vec<_> = scanned.into_iter().map(|file| file.path).collect();
            Ok(!view.written_among(&ignored, began, true).is_empty())
        };
        Ok((outcome, self.copies.with_view(&self.view, look).await?))
    }

    /// Makes the work newer than whatever the person has built meanwhile, which an overlay shows. A build
    /// would otherwise take their output for that of the work.
    pub async fn touch_work(&self) -> Result<()> {
        if matches!(self.view.backing, Backing::Real(_)) {
            return Ok(());
        }
        let changes = net_changes(&self.tree.changes);
        let touch = move |copies: &Copies, view: &OpenView<'_>| {
            let now = file_time_now(&copies.folder)?;
            let top = OwnedFd::from(File::open(view.root)?);
            for change in &changes {
                let (parent, name) = parent_and_name(change.path.as_path())?;
                // It may have been deleted.
                open_folder(&top, parent)
                    .and_then(|folder| set_modified(folder, name.as_ref(), now))
                    .ok();
            }
            Ok(())
        };
        self.copies.with_view(&self.view, touch).await
    }

    /// The entries of its temporary folder.
    pub async fn temporary_files(&self) -> Result<Vec<PathBuf>> {
        let folder = self.view.sandbox.layout().tmp();
        let list = move |_: &Copies| {
            private_dir(&folder)?;
            let paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path()));
            paths.collect()
        };
        self.copies.work(list).await
    }

    /// Removes the temporary files of one task's check, which would be in the way of the next.
    pub async fn clear_up(&self, mut kept: Vec<PathBuf>) -> Result<()> {
        kept.push(self.view.sandbox.layout().build_cache());
        let mut paths = self.temporary_files().await?;
        paths.retain(|path| !kept.contains(path));
        if paths.is_empty() {
            return Ok(());
        }
        self.view.sandbox.end_commands().await;
        let remove = move |_: &Copies| Ok(paths.iter().try_for_each(|path| remove_tree(path))?);
        self.copies.work(remove).await
    }

    /// Ends its commands, and leaves it for the next check.
    pub async fn release(self) {
        self.view.sandbox.end_commands().await;
        let cache = self.view.sandbox.layout().build_cache();
        let copies = self.copies.clone();
        let keep = move || {
            let kept = copies.new_folder("cache");
            // Most checks make none.
            if fs::rename(cache, &kept).is_ok() {
                copies.caches.lock().push(kept);
            }
        };
        blocking(keep).await.or_trace("keeping a build cache");
        self.view.sandbox.close().await;
        self.copies.warm.lock().push(WarmCopy {
            backing: self.view.backing,
            tree: self.tree,
        });
    }
}
