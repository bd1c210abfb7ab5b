//! Moves one project's files between its workspace and the store, by hash. Nothing goes twice.

use super::{
    RemoteError,
    store::{LATEST, ProjectStore, object_key},
};
use crate::TeamError;
use futures_util::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use std::{
    collections::{BTreeMap, HashSet, VecDeque},
    sync::Arc,
};
use troupe_core::{
    event::{Change, Digest, RelPath},
    ids::RunId,
    secrets::Masker,
};
use troupe_task::{OrTrace, blocking};
use troupe_workspace::{Listing, Withheld, Workspace, WorkspaceError, check_changes};

const FILES_AT_ONCE: usize = 32;
/// A team's members mostly share a few bases.
const RECENT_LISTINGS: usize = 8;

pub(super) struct Transfer {
    workspace: Arc<Workspace>,
    /// What is both here and in the store. A piece or a listing counts once all that it names does.
    shared: Arc<Mutex<HashSet<Digest>>>,
    /// The listings of recent snapshots. One is moved at a time, so that none is moved twice.
    listings: tokio::sync::Mutex<VecDeque<(Digest, Arc<Listing>)>>,
}

/// Which versions of some changes are needed.
#[derive(Clone, Copy)]
pub(super) enum Sides {
    After,
    /// To merge them.
    Both,
}

fn contents(changes: &[Change], sides: Sides) -> Vec<Digest> {
    let needed = |change: &Change| match sides {
        Sides::After => [change.after, None],
        Sides::Both => [change.after, change.before],
    };
    let versions = changes.iter().flat_map(needed).flatten();
    versions.map(|version| version.content).collect()
}

impl Transfer {
    pub fn new(workspace: Arc<Workspace>) -> Self {
        Self {
            workspace,
            shared: Arc::default(),
            listings: Default::default(),
        }
    }

    pub async fn in_workspace<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Workspace) -> Result<T, WorkspaceError> + Send + 'static,
    ) -> Result<T, TeamError> {
        let workspace = self.workspace.clone();
        Ok(blocking(move || work(&workspace)).await??)
    }

    /// The same, with what is shared so far.
    async fn with_shared<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Workspace, &HashSet<Digest>) -> Result<T, WorkspaceError> + Send + 'static,
    ) -> Result<T, TeamError> {
        let shared = self.shared.clone();
        self.in_workspace(move |workspace| work(workspace, &shared.lock()))
            .await
    }

    async fn unshared(&self, digests: Vec<Digest>) -> Result<Vec<Digest>, TeamError> {
        self.with_shared(move |_, shared| {
            let distinct: HashSet<Digest> = digests.into_iter().collect();
            Ok(distinct.difference(shared).copied().collect())
        })
        .await
    }

    async fn note_shared(&self, digests: Vec<Digest>) -> Result<(), TeamError> {
        let shared = self.shared.clone();
        Ok(blocking(move || shared.lock().extend(digests)).await?)
    }

    /// The pieces of a listing that are not shared.
    async fn new_pieces(&self, listing: Digest) -> Result<Vec<Digest>, TeamError> {
        let pieces = self.in_workspace(move |workspace| workspace.pieces_of(listing));
        self.unshared(pieces.await?).await
    }

    async fn contents_in(&self, pieces: Vec<Digest>) -> Result<Vec<Digest>, TeamError> {
        self.in_workspace(move |workspace| workspace.contents_in(&pieces))
            .await
    }

    async fn upload(&self, store: &ProjectStore, digests: Vec<Digest>) -> Result<(), TeamError> {
        let unsent = self.unshared(digests).await?;
        self.put_all(store, unsent.clone()).await?;
        self.note_shared(unsent).await
    }

    /// Sends these whether or not they are known to be there.
    pub async fn put_all(
        &self,
        store: &ProjectStore,
        digests: Vec<Digest>,
    ) -> Result<(), TeamError> {
        let send = |digest| async move {
            let bytes = self.in_workspace(move |workspace| workspace.content(digest));
            Ok::<_, TeamError>(store.put(&object_key(digest), &bytes.await?).await?)
        };
        let each = stream::iter(digests).map(Ok);
        each.try_for_each_concurrent(FILES_AT_ONCE, send).await
    }

    /// Fetches those that this machine lacks, and says which those were.
    async fn download(
        &self,
        store: &ProjectStore,
        digests: Vec<Digest>,
    ) -> Result<Vec<Digest>, TeamError> {
        let lacking = self
            .in_workspace(|workspace| workspace.lacking(digests))
            .await?;
        let fetch = |digest| async move {
            if let Some(bytes) = store.get(&object_key(digest)).await? {
                let received = move |workspace: &Workspace| workspace.receive(digest, &bytes);
                if self.in_workspace(received).await? {
                    return Ok(());
                }
            }
            // Without it, the coordinator's next process sends everything again.
            store.remove(LATEST).await?;
            Err(RemoteError::Lacking(digest).into())
        };
        let each = stream::iter(lacking.clone()).map(Ok::<_, TeamError>);
        each.try_for_each_concurrent(FILES_AT_ONCE, fetch).await?;
        Ok(lacking)
    }

    /// Takes what an earlier process has sent for shared, if its listing is still here.
    async fn recall_latest(&self, store: &ProjectStore) -> Result<(), TeamError> {
        let hex = store.get(LATEST).await?.unwrap_or_default();
        let Some(latest) = Digest::from_hex(&String::from_utf8_lossy(&hex)) else {
            return Ok(());
        };
        let read = self.in_workspace(move |workspace| {
            let pieces = workspace.pieces_of(latest)?;
            Ok([workspace.contents_in(&pieces)?, pieces, vec![latest]].concat())
        });
        let sent = read.await.or_trace("reading the last listing");
        self.note_shared(sent.unwrap_or_default()).await
    }

    /// Sends the files of `snapshot` that may travel.
    pub async fn send_snapshot(
        &self,
        store: &ProjectStore,
        run: &RunId,
        snapshot: Digest,
        masker: Arc<Masker>,
    ) -> Result<Arc<Listing>, TeamError> {
        let mut listings = self.listings.lock().await;
        if let Some((_, listing)) = listings.iter().find(|(known, _)| *known == snapshot) {
            return Ok(listing.clone());
        }
        if listings.is_empty() {
            self.recall_latest(store).await?;
        }
        let run = run.clone();
        let listing = self.with_shared(move |workspace, shared| {
            workspace.list_for_transfer(&run, snapshot, shared, &masker)
        });
        let listing = Arc::new(listing.await?);
        let pieces = self.new_pieces(listing.id).await?;
        let contents = self.contents_in(pieces.clone()).await?;
        for digests in [contents, pieces, vec![listing.id]] {
            self.upload(store, digests).await?;
        }
        store.put(LATEST, listing.id.to_string().as_bytes()).await?;
        listings.push_front((snapshot, listing.clone()));
        listings.truncate(RECENT_LISTINGS);
        Ok(listing)
    }

    /// Fetches a listing and its files, and keeps them for `run`.
    pub async fn fetch_listing(
        &self,
        store: &ProjectStore,
        run: &RunId,
        listing: Digest,
    ) -> Result<(), TeamError> {
        let _one_at_a_time = self.listings.lock().await;
        if !self.unshared(vec![listing]).await?.is_empty() {
            self.download(store, vec![listing]).await?;
            let pieces = self.new_pieces(listing).await?;
            self.download(store, pieces.clone()).await?;
            let contents = self.contents_in(pieces.clone()).await?;
            let contents = self.unshared(contents).await?;
            self.download(store, contents.clone()).await?;
            self.note_shared([contents, pieces, vec![listing]].concat())
                .await?;
        }
        let run = run.clone();
        self.in_workspace(move |workspace| workspace.keep_listing(&run, listing))
            .await
    }

    /// Those of `changes` that must stay on this machine.
    pub async fn withheld_among(
        &self,
        changes: &[Change],
        masker: Arc<Masker>,
    ) -> Result<BTreeMap<RelPath, Withheld>, TeamError> {
        let changes = changes.to_vec();
        self.with_shared(move |workspace, shared| {
            workspace.withheld_among(&changes, shared, &masker)
        })
        .await
    }

    pub async fn send_changes(
        &self,
        store: &ProjectStore,
        changes: &[Change],
        sides: Sides,
    ) -> Result<(), TeamError> {
        self.upload(store, contents(changes, sides)).await
    }

    /// Fetches the content of changes that another machine names, unless a path could reach outside the project.
    pub async fn fetch_changes(
        &self,
        store: &ProjectStore,
        changes: &[Change],
        sides: Sides,
    ) -> Result<(), TeamError> {
        check_changes(changes)?;
        let contents = self.unshared(contents(changes, sides)).await?;
        let fetched = self.download(store, contents).await?;
        // What was here already may never have left.
        self.note_shared(fetched).await
    }
}
