//! Private copies of the project: one for each member at work, and one for each check that is running.
//!
//! A copy holds a [`Tree`] that does not move, with the person's ignored files beside it. Where the kernel
//! allows, it is an overlay on a frozen layer that many copies share. Otherwise it is a real copy, which
//! is used again for the next task.

mod check;
mod compare;
mod layers;
mod member;
mod mirror;
mod state;
mod view;
mod write;

pub use check::CheckCopy;
pub use member::{MemberCopy, Start, Work};

use crate::{Result, Workspace};
use check::WarmCopy;
use layers::Layers;
use mirror::RealTree;
use parking_lot::Mutex;
use state::SavedState;
use std::{
    collections::HashSet,
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};
use tokio::sync::{OnceCell, Semaphore};
use troupe_core::{
    event::{Change, Digest},
    ids::{RunId, SessionId},
};
use troupe_sandbox::{Backends, Layout, Mount, Sandbox, private_dir, remove_tree};
use troupe_task::{OrTrace, blocking};

/// Work on a whole tree uses every core and loads its list of files, so few are done at once.
const TREES_AT_ONCE: usize = 2;
/// The folder, beside the members' own, of what copies share or pass on.
const SHARED: &str = "shared";

/// How copies are made on this machine, best first.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CopyKind {
    Overlay,
    /// A real copy, mounted at the project's own path.
    Mounted,
    /// A real copy at another path.
    Moved,
}

impl CopyKind {
    /// Finds out by trying, in the folder `scratch`. `layout` is that of the project.
    pub async fn find(layout: &Layout, backends: Backends, scratch: PathBuf) -> Result<Self> {
        let [layer, upper, work] = ["layer", "upper", "work"].map(|name| scratch.join(name));
        let folders = [layer.clone(), upper.clone(), work.clone()];
        blocking(move || folders.iter().try_for_each(|folder| private_dir(folder))).await??;
        let mut tries = vec![(
            Self::Mounted,
            Mount::Bind {
                tree: layer.clone(),
            },
        )];
        if backends.overlays {
            let overlay = Mount::Overlay {
                layer,
                upper,
                work,
                is_throwaway: true,
            };
            tries.insert(0, (Self::Overlay, overlay));
        }
        let mut found = Self::Moved;
        for (kind, mount) in tries {
            let layout = Layout {
                mount: Some(mount),
                ..layout.clone()
            };
            let sandbox = Sandbox::new(layout, backends);
            let mounted = sandbox.files().await.or_trace("trying to mount a copy");
            sandbox.stop().await;
            if mounted.is_some() {
                found = kind;
                break;
            }
        }
        blocking(move || remove_tree(&scratch)).await??;
        Ok(found)
    }
}

/// All of one run's copies.
pub struct Copies {
    workspace: Arc<Workspace>,
    run: RunId,
    folder: PathBuf,
    backends: Backends,
    kind: OnceCell<CopyKind>,
    layers: Mutex<Layers>,
    /// Real copies that nobody uses now.
    spare: Mutex<Vec<RealTree>>,
    /// The copies of earlier checks, with what those have built.
    warm: Mutex<Vec<WarmCopy>>,
    /// The lent copies that have come back, with what their members have built. Each holds on to its layer.
    returned: Mutex<Vec<(PathBuf, view::Backing)>>,
    /// The build caches that earlier checks kept outside the project.
    caches: Mutex<Vec<PathBuf>>,
    slots: Semaphore,
}

impl Copies {
    /// Nothing is made in `folder` until a copy is asked for.
    pub fn new(
        workspace: Arc<Workspace>,
        run: RunId,
        folder: PathBuf,
        backends: Backends,
    ) -> Arc<Self> {
        Arc::new(Self {
            workspace,
            run,
            folder,
            backends,
            kind: OnceCell::new(),
            layers: Mutex::default(),
            spare: Mutex::default(),
            warm: Mutex::default(),
            returned: Mutex::default(),
            caches: Mutex::default(),
            slots: Semaphore::new(TREES_AT_ONCE),
        })
    }

    async fn kind(&self, layout: &Layout) -> Result<CopyKind> {
        let find = || {
            troupe_sandbox::raise_open_file_limit();
            CopyKind::find(layout, self.backends, self.new_folder("trial"))
        };
        self.kind.get_or_try_init(find).await.copied()
    }

    /// A path that nothing has had.
    fn new_folder(&self, purpose: &str) -> PathBuf {
        let name = format!("{purpose}-{:012x}", fastrand::u64(..1 << 48));
        self.folder.join(SHARED).join(name)
    }

    fn folder_of(&self, session: &SessionId) -> PathBuf {
        self.folder.join(session.as_str())
    }

    /// Does blocking work on a tree, when its turn comes.
    async fn work<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let _slot = self.slots.acquire().await;
        let copies = self.clone();
        blocking(move || work(&copies)).await?
    }

    /// Keeps the files that a landing is about to add from showing through any overlay. It blocks.
    pub fn hide_landing(&self, files: &[Change]) -> Result<()> {
        let added = files.iter().filter(|change| change.before.is_none());
        let added: Vec<_> = added.map(|change| &change.path).collect();
        self.layers.lock().hide(&added)
    }

    /// The same for the files that the person has added. It is quick when there are none.
    pub async fn hide_new_files(self: &Arc<Self>) -> Result<()> {
        if matches!(self.kind.get(), Some(CopyKind::Moved | CopyKind::Mounted)) {
            return Ok(());
        }
        self.work(|copies| {
            copies
                .layers
                .lock()
                .hide_new_files(&copies.workspace, &copies.run)
        })
        .await
    }

    /// Removes a member's copy, if it has one. Call it only once its work has landed or is kept elsewhere.
    pub async fn discard(self: &Arc<Self>, session: &SessionId) -> Result<()> {
        let folder = self.folder_of(session);
        let copies = self.clone();
        blocking(move || {
            let tree = SavedState::load(&folder)?.and_then(|state| state.real_tree());
            // With its state gone, what a kill leaves of it is never taken for a copy.
            SavedState::remove(&folder)?;
            remove_tree(&folder)?;
            copies
                .spare
                .lock()
                .extend(tree.filter(|tree| !tree.top.starts_with(&folder)));
            Ok(())
        })
        .await?
    }

    /// Removes everything but the copies of these sessions. None may be open.
    pub async fn keep_only(self: &Arc<Self>, sessions: Vec<SessionId>) -> Result<()> {
        self.work(move |copies| {
            copies.warm.lock().clear();
            copies.spare.lock().clear();
            copies.caches.lock().clear();
            *copies.layers.lock() = Layers::default();
            let shared = copies.folder.join(SHARED);
            let mut kept = HashSet::from([shared.clone()]);
            for session in &sessions {
                let folder = copies.folder_of(session);
                let tree = SavedState::load(&folder)?.and_then(|state| state.real_tree());
                kept.extend(tree.map(|tree| tree.top));
                kept.insert(folder);
            }
            for folder in [&shared, &copies.folder] {
                remove_others(folder, &kept)?;
                // It stays if something in it does.
                fs::remove_dir(folder).ok();
            }
            Ok(())
        })
        .await
    }

    /// The snapshot that was taken last, by any process.
    fn latest_snapshot(&self) -> Option<Digest> {
        self.workspace.objects.latest()
    }
}

fn remove_others(folder: &Path, kept: &HashSet<PathBuf>) -> Result<()> {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        if !kept.contains(&entry.path()) {
            write::remove_in_parallel(&entry.path())?;
        }
    }
    Ok(())
}
