//! What members' and checks' copies have in common: where the files are kept, and how commands see them.

use super::{
    Copies, CopyKind,
    layers::{Layer, differences},
    mirror::RealTree,
    write::{Wanted, open_up_folders, write_all},
};
use crate::{Result, Workspace, manifest::Entry, scan::stat_below, tree::LoadedTree};
use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    sync::Arc,
};
use troupe_core::event::{Digest, RelPath};
use troupe_sandbox::{Layout, Mount, Sandbox, private_dir};

/// How often a reset goes on because it has changed an ignore file, which may uncover another.
const MAX_IGNORE_ROUNDS: usize = 8;

/// Where a copy's files are kept.
#[derive(Clone)]
pub enum Backing {
    /// `folder` holds the overlay's upper layer.
    Overlay {
        folder: PathBuf,
        layer: Arc<Layer>,
    },
    Real(RealTree),
}

/// A copy, with the sandbox whose commands see it in place of the project.
#[derive(Clone)]
pub struct View {
    pub backing: Backing,
    pub sandbox: Arc<Sandbox>,
}

/// A copy for the time of some blocking work.
pub struct OpenView<'a> {
    pub workspace: &'a Workspace,
    pub backing: &'a Backing,
    /// The path at which this process sees the files as the copy's commands do.
    pub root: &'a Path,
}

impl Copies {
    /// The storage of a new copy, which is then to be brought to a tree on `snapshot`. It blocks.
    pub(super) fn new_backing(
        &self,
        kind: CopyKind,
        folder: PathBuf,
        snapshot: Digest,
    ) -> Result<Backing> {
        if kind == CopyKind::Overlay {
            private_dir(&folder.join("upper"))?;
            private_dir(&folder.join("work"))?;
            let layer = self.layer(snapshot, true)?;
            return Ok(Backing::Overlay { folder, layer });
        }
        let is_moved = kind == CopyKind::Moved;
        let mut spare = self.spare.lock();
        let usable = spare.iter().rposition(|tree| tree.is_moved == is_moved);
        let tree = usable.map(|place| spare.remove(place));
        drop(spare);
        let mut tree = tree
            .unwrap_or_else(|| RealTree::new(&self.workspace, self.new_folder("tree"), is_moved));
        tree.mirror(&self.workspace)?;
        Ok(Backing::Real(tree))
    }

    pub(super) fn layer(&self, snapshot: Digest, near_will_do: bool) -> Result<Arc<Layer>> {
        let unused = self.new_folder("layer");
        let mut layers = self.layers.lock();
        layers.acquire(
            &self.workspace,
            snapshot,
            near_will_do,
            self.latest_snapshot(),
            unused,
        )
    }

    /// `layout` is that of the project itself.
    pub(super) fn view(&self, backing: Backing, mut layout: Layout, is_throwaway: bool) -> View {
        let root = &self.workspace.root;
        layout.private = true;
        layout.workspace = root.clone();
        match &backing {
            Backing::Real(tree) if tree.is_moved => {
                // A check that followed an absolute path back to the original would not be testing the work.
                layout.hidden.push(root.clone());
                layout.moved = Some((root.clone(), tree.workspace.clone()));
                layout.workspace = tree.workspace.clone();
                layout.borrowed.extend_from_slice(&tree.borrowed);
            }
            Backing::Real(tree) => {
                layout.mount = Some(Mount::Bind {
                    tree: tree.workspace.clone(),
                });
            }
            Backing::Overlay { folder, layer } => {
                layout.mount = Some(Mount::Overlay {
                    layer: layer.folder.clone(),
                    upper: folder.join("upper"),
                    work: folder.join("work"),
                    is_throwaway,
                });
            }
        }
        if layout.mount.is_some() {
            // The copy does not have them, and the mount covers the originals.
            layout
                .hidden
                .retain(|path| !path.starts_with(root) || path == root);
        }
        let sandbox = Arc::new(Sandbox::new(layout, self.backends));
        View { backing, sandbox }
    }

    /// Does blocking work on a copy's files.
    pub(super) async fn with_view<T: Send + 'static>(
        self: &Arc<Self>,
        view: &View,
        work: impl FnOnce(&Self, &OpenView<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let root = match &view.backing {
            Backing::Real(tree) => tree.workspace.clone(),
            Backing::Overlay { .. } => view.sandbox.files().await?.reach(&self.workspace.root),
        };
        let backing = view.backing.clone();
        self.work(move |copies| {
            let open = OpenView {
                workspace: &copies.workspace,
                backing: &backing,
                root: &root,
            };
            let done = work(copies, &open)?;
            // Had the mount gone meanwhile, its files would have passed for deleted.
            std::fs::metadata(&root)?;
            Ok(done)
        })
        .await
    }
}

impl OpenView<'_> {
    /// Brings the copy to `tree`, and leaves its ignored files. Says how many files that took.
    ///
    /// A new copy shows the person's build output, so its files get the times of the person's. In one
    /// that has been used, a file that changes is newer than whatever was built there.
    pub fn reset(&self, tree: &LoadedTree, is_new: bool) -> Result<usize> {
        let mut paths = self.differing_paths(tree)?;
        if is_new && let Backing::Overlay { layer, .. } = self.backing {
            let frozen = self.workspace.manifest(layer.snapshot)?;
            let behind = differences(&frozen, &tree.manifest);
            let retimed = behind.iter().filter(|file| file.version.is_some());
            paths.extend(retimed.map(|file| file.path.clone()));
        }
        let mut written = 0;
        for _ in 0..MAX_IGNORE_ROUNDS {
            self.write(tree, &paths, is_new)?;
            written += paths.len();
            // What the old rules ignored has been out of sight.
            if !paths
                .iter()
                .any(|path| path.as_path().ends_with(".gitignore"))
            {
                break;
            }
            paths = self.differing_paths(tree)?;
        }
        Ok(written)
    }

    fn write(&self, tree: &LoadedTree, paths: &BTreeSet<RelPath>, is_new: bool) -> Result<()> {
        let mut wanted = Vec::new();
        for path in paths {
            let version = tree.version(path);
            // If the person has changed it since, their build output is not this version's.
            let is_persons = |entry: &&Entry| {
                let live = stat_below(&self.workspace.root, path.as_path());
                entry.content.version() == version
                    && live.is_some_and(|live| live.modified == entry.stat.modified)
            };
            let entry = tree.manifest.get(&path.0).filter(|_| is_new);
            wanted.push(Wanted {
                path,
                version,
                modified: entry.filter(is_persons).map(|entry| entry.stat.modified),
            });
        }
        match write_all(self.root, &self.workspace.objects, &wanted) {
            Err(error) if error.is_permission_denied() => {
                for path in paths {
                    open_up_folders(self.root, path.as_path())?;
                }
                write_all(self.root, &self.workspace.objects, &wanted)
            }
            written => written,
        }
    }
}
