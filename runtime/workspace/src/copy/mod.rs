//! A task's private copy of the workspace: an overlay where one can be mounted, else a real copy.

mod overlay;

use crate::{
    Result, Workspace, WorkspaceError, apply, blocking,
    duplicate::copy_workspace,
    git::Repository,
    manifest::{Held, Manifest},
    merge::{has_markers, merge},
    patch::{FileDiff, Side},
    scan::{Found, Kind, stat_below},
    snapshots::{add_tracked, drop_caches},
};
use overlay::coverings;
use serde::{Deserialize, Serialize};
use std::{
    collections::{BTreeMap, BTreeSet},
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
};
use troupe_core::{
    event::{Change, Digest, RelPath, Version},
    ids::RunId,
};
use troupe_sandbox::{Backends, Layout, Overlay, Sandbox, private_dir, remove_tree};

const FORMAT: u32 = 1;

pub struct PrivateCopy {
    inner: Arc<Inner>,
    sandbox: Arc<Sandbox>,
}

struct Inner {
    workspace: Arc<Workspace>,
    run: RunId,
    folder: PathBuf,
    saved: parking_lot::Mutex<Saved>,
    /// Of a real copy, so that only what changed in it is read again.
    last_seen: parking_lot::Mutex<Manifest>,
    written: parking_lot::Mutex<BTreeSet<RelPath>>,
}

/// Kept beside the copy, so that a kill at any point leaves it whole or mendable.
#[derive(Clone, Serialize, Deserialize)]
struct Saved {
    format: u32,
    /// Where the workspace is in a real copy. `None` for an overlay.
    tree: Option<PathBuf>,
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
    pub conflicts: Vec<(RelPath, &'static str)>,
    onto: Digest,
    /// The workspace has changed since the copy was made.
    behind: bool,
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
        let original = layout.workspace.clone();
        let sandbox = |tree: Option<&PathBuf>| {
            let overlay = Overlay {
                lower: workspace.root.clone(),
                upper: folder.join("upper"),
                work: folder.join("work"),
            };
            let (workspace, overlay) = tree
                .map_or((workspace.root.clone(), Some(overlay)), |tree| {
                    (tree.clone(), None)
                });
            let mut layout = Layout {
                workspace,
                overlay,
                private: true,
                ..layout.clone()
            };
            // A check that followed an absolute path back to the original would not be testing the work.
            if tree.is_some() {
                layout.hidden.push(original.clone());
                layout.moved = Some((original.clone(), layout.workspace.clone()));
            }
            Arc::new(Sandbox::new(layout, backends))
        };
        let (ours, place, owner) = (workspace.clone(), folder.clone(), run.clone());
        let (mut saved, is_new) = blocking(move || match fs::read(place.join("state.json")) {
            Ok(json) => Ok((
                serde_json::from_slice(&json).map_err(io::Error::from)?,
                false,
            )),
            Err(_) => {
                remove_tree(&place)?;
                ["upper", "work"]
                    .iter()
                    .try_for_each(|name| private_dir(&place.join(name)))?;
                Ok((
                    Saved {
                        format: FORMAT,
                        tree: None,
                        base: ours.snapshot(&owner)?,
                        pending: None,
                        shown: Vec::new(),
                    },
                    true,
                ))
            }
        })
        .await?;
        if saved.format != FORMAT {
            return Err(WorkspaceError(format!(
                "{} was made by a newer troupe; upgrade to resume it",
                folder.display()
            )));
        }
        let mut chosen = sandbox(saved.tree.as_ref());
        if is_new && chosen.files().await.is_err() {
            let (ours, place) = (workspace.clone(), folder.join("tree"));
            saved.tree = Some(blocking(move || copy_workspace(&ours, &place)).await?);
            chosen = sandbox(saved.tree.as_ref());
        }
        let inner = Inner {
            workspace,
            run,
            folder,
            saved: saved.clone().into(),
            last_seen: Default::default(),
            written: Default::default(),
        };
        let copy = Self {
            inner: Arc::new(inner),
            sandbox: chosen,
        };
        if is_new {
            copy.with(move |inner, _| inner.save(saved)).await?;
        }
        copy.settle().await?;
        Ok(copy)
    }

    pub fn sandbox(&self) -> &Arc<Sandbox> {
        &self.sandbox
    }

    /// Works on the copy's files, as its commands see them.
    async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Inner, &Path) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (files, inner) = (self.sandbox.files().await?, self.inner.clone());
        blocking(move || work(&inner, &files.reach(files.workspace()))).await
    }

    /// What the member changed.
    pub async fn changes(&self) -> Result<Vec<Change>> {
        self.with(|inner, view| inner.changes(view).map(|(changes, _)| changes))
            .await
    }

    pub async fn is_untouched(&self) -> Result<bool> {
        self.with(|inner, view| {
            inner
                .changes(view)
                .map(|(changes, stuck)| changes.is_empty() && stuck.is_empty())
        })
        .await
    }

    pub async fn merge(&self) -> Result<Merged> {
        self.with(Inner::merge).await
    }

    /// Makes the copy hold the merge, so that a check sees it or the member can settle its conflicts.
    /// Until [`Self::settle`], whatever else is written in it, as by the check, is not the member's work.
    pub async fn adopt(&self, merged: &Merged) -> Result<()> {
        let (base, pending) = (merged.onto, Some(merged.changes.clone()));
        let save = move |inner: &Inner, _: &Path| {
            inner.save(Saved {
                base,
                pending: pending.clone(),
                shown: Vec::new(),
                ..inner.state()
            })
        };
        self.with(save.clone()).await?;
        if merged.behind {
            self.settle().await?;
            self.with(save).await?;
        }
        Ok(())
    }

    /// Brings the copy back to the merge that it adopted.
    pub async fn settle(&self) -> Result<()> {
        let Saved {
            pending: Some(pending),
            tree,
            base,
            ..
        } = self.inner.state()
        else {
            return Ok(());
        };
        if tree.is_none() {
            let own = self
                .with(|inner, view| inner.list(view, &Manifest::default()))
                .await?;
            // The layers of a mounted overlay must not be touched.
            self.sandbox.stop().await;
            let inner = self.inner.clone();
            blocking(move || inner.clear_upper(&own, base)).await?;
        }
        self.with(move |inner, view| {
            let stale = if tree.is_some() {
                inner.changes(view)?.0
            } else {
                Vec::new()
            };
            apply::apply(
                view,
                &inner.workspace.objects,
                &stale.iter().map(Change::reversed).collect::<Vec<_>>(),
                &[],
            )?;
            // A file that the person edited just now still takes the merge here; landing notices the edit.
            let forced = |change: &Change| {
                Ok(Change {
                    before: inner.version(view, &change.path).ok().flatten(),
                    ..change.clone()
                })
            };
            apply::apply(
                view,
                &inner.workspace.objects,
                &pending.iter().map(forced).collect::<Result<Vec<_>>>()?,
                &[],
            )?;
            inner.save(Saved {
                pending: None,
                ..inner.state()
            })
        })
        .await
    }
}

impl Inner {
    fn upper(&self) -> PathBuf {
        self.folder.join("upper")
    }

    fn state(&self) -> Saved {
        self.saved.lock().clone()
    }

    fn save(&self, saved: Saved) -> Result<()> {
        let (folder, json) = (
            fs::File::open(&self.folder)?.into(),
            serde_json::to_vec(&saved).map_err(io::Error::from)?,
        );
        troupe_sandbox::replace(&folder, "state.json".as_ref(), &json, None, true)?;
        *self.saved.lock() = saved;
        Ok(())
    }

    /// The copy's files that are not ignored: of an overlay, only those that were written.
    fn list(&self, view: &Path, base: &Manifest) -> Result<Vec<Found>> {
        let (root, upper, is_overlay) = (
            &self.workspace.root,
            self.upper(),
            self.state().tree.is_none(),
        );
        let rules = Repository::discover(root)
            .and_then(Result::ok)
            .map(|repository| repository.rules_above(root))
            .unwrap_or_default();
        let skip = |path: &Path| {
            path.starts_with(".troupe")
                || is_overlay && fs::symlink_metadata(upper.join(path)).is_err()
        };
        let mut found = self.workspace.scan(root, view, &rules, skip)?;
        let kept: Vec<&[u8]> = base
            .entries
            .iter()
            .filter(|entry| entry.held.version().is_some())
            .map(|entry| &entry.path.0[..])
            .collect();
        drop_caches(&mut found, &kept);
        if !is_overlay {
            add_tracked(view, &mut found, &kept, &[]);
        }
        Ok(found)
    }

    fn version(&self, view: &Path, path: &RelPath) -> Result<Option<Version>> {
        if !stat_below(view, path.as_path()).is_some_and(|stat| stat.is_leaf()) {
            return Ok(None);
        }
        let read = apply::read(&view.join(path.as_path()), self.workspace.limits.file_bytes)?;
        Ok(read
            .map(|(mode, bytes)| {
                self.workspace
                    .objects
                    .put(&bytes)
                    .map(|content| Version { content, mode })
            })
            .transpose()?)
    }

    /// The changes that can land, and the paths that cannot.
    fn changes(&self, view: &Path) -> Result<(Vec<Change>, Vec<RelPath>)> {
        let base = self.workspace.manifest(self.state().base)?;
        let found = self.list(view, &base)?;
        let mut paths: BTreeSet<RelPath> = BTreeSet::new();
        if self.state().tree.is_some() {
            let mut seen = self.last_seen.lock();
            *seen = self.workspace.capture(view, found, &seen)?;
            let (changes, skipped) = base.changes(&seen);
            paths.extend(changes.into_iter().map(|change| change.path));
            paths.extend(
                skipped
                    .into_iter()
                    .map(|skipped| skipped.path)
                    .filter(|path| seen.held(path) != Some(Held::Ignored)),
            );
        } else {
            paths.extend(
                found
                    .into_iter()
                    .filter(|found| found.kind == Kind::File)
                    .map(|found| found.path),
            );
            for (covering, _) in coverings(&self.upper()) {
                paths.extend(
                    base.get(&covering.0)
                        .into_iter()
                        .chain(base.below(&covering.0))
                        .map(|entry| entry.path.clone()),
                );
            }
        }
        let (mut changes, mut stuck) = (Vec::new(), Vec::new());
        for path in paths
            .into_iter()
            .filter(|path| !path.as_path().starts_with(".troupe"))
        {
            match (base.held(&path), self.version(view, &path)) {
                (Some(Held::Ignored), _) => {}
                (held @ (None | Some(Held::Kept(_))), Ok(after)) => {
                    let before = held.and_then(Held::version);
                    changes.extend((before != after).then_some(Change {
                        path,
                        before,
                        after,
                    }));
                }
                _ => stuck.push(path),
            }
        }
        self.workspace.hold(&self.run, &changes)?;
        Ok((changes, stuck))
    }

    /// The kernel may have served either version, so the one that the work is nearer to is taken as its start.
    fn closer(
        &self,
        path: &RelPath,
        opening: Option<Version>,
        work: Option<Version>,
    ) -> Option<Version> {
        let Some(shown) = self
            .saved
            .lock()
            .shown
            .iter()
            .find(|(other, _)| other == path)
            .map(|(_, shown)| *shown)
        else {
            return opening;
        };
        let side = |version: Option<Version>| {
            Some(Side::new(
                &path.0,
                0,
                self.workspace.objects.get(version?.content).ok()?,
            ))
        };
        let distance = |from: Option<Version>| {
            Some(FileDiff::new(side(from), side(work)).counts())
                .map(|(added, removed)| added + removed)
        };
        if opening.is_some() && shown.is_some() && distance(shown) < distance(opening) {
            shown
        } else {
            opening
        }
    }

    fn merge(&self, view: &Path) -> Result<Merged> {
        let ((mine, stuck), objects) = (self.changes(view)?, &self.workspace.objects);
        let onto = self.workspace.snapshot(&self.run)?;
        let (current, behind) = (
            self.workspace.manifest(onto)?,
            !self
                .workspace
                .changes(self.state().base, onto)?
                .0
                .is_empty(),
        );
        let too_large = "it is too large to land (`snapshots.max_file_mb`); restore it, delete it or add it to .gitignore";
        let mut conflicts: Vec<_> = stuck.into_iter().map(|path| (path, too_large)).collect();
        let mut changes = BTreeMap::new();
        for Change {
            path,
            before,
            after,
        } in mine
        {
            match current.held(&path) {
                Some(Held::Ignored) => continue,
                Some(Held::TooLarge | Held::OverTotal | Held::Unreadable) => {
                    conflicts.push((path.clone(), too_large))
                }
                _ => {}
            }
            let before = self.closer(&path, before, after);
            let (theirs, unsettled) = (
                current.version(&path),
                after.map(|after| objects.get(after.content)).transpose()?,
            );
            let outcome = merge(objects, before, after, theirs)?;
            let leftover = unsettled
                .is_some_and(|bytes| has_markers(&bytes))
                .then_some("it still holds conflict markers");
            conflicts.extend(outcome.conflict.or(leftover).map(|why| (path.clone(), why)));
            let folder = path
                .as_path()
                .ancestors()
                .skip(1)
                .map(|folder| self.workspace.root.join(folder))
                .find(|folder| folder.is_dir());
            if outcome.version != theirs
                && folder.is_some_and(|folder| {
                    rustix::fs::access(folder, rustix::fs::Access::WRITE_OK).is_err()
                })
            {
                conflicts.push((path.clone(), "its folder is read-only in the project"));
            }
            if outcome.version != theirs {
                changes.insert(
                    path.clone(),
                    Change {
                        path,
                        before: theirs,
                        after: outcome.version,
                    },
                );
            }
        }
        let stays = |path: &RelPath| {
            changes
                .get(path)
                .map_or(current.get(&path.0).is_some(), |change| {
                    change.after.is_some()
                })
        };
        let blocked = |path: &RelPath| {
            path.as_path()
                .ancestors()
                .skip(1)
                .any(|folder| stays(&folder.into()))
                || current
                    .below(&path.0)
                    .iter()
                    .any(|entry| stays(&entry.path))
        };
        let clashes = changes
            .values()
            .filter(|change| change.after.is_some() && blocked(&change.path));
        conflicts.extend(clashes.map(|change| {
            (
                change.path.clone(),
                "one side has a file where the other has a folder; the other side's is in place",
            )
        }));
        let changes: Vec<Change> = changes.into_values().collect();
        self.workspace.hold(&self.run, &changes)?;
        Ok(Merged {
            changes,
            conflicts,
            onto,
            behind,
        })
    }
}
