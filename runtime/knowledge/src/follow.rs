//! Keeps an open base in step with its folders, as it is searched.

use crate::{
    KnowledgeStore, Result, base,
    catalog::{Catalog, CatalogReader},
    sources::{Sources, Stamp},
};
use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};
use tokio::{sync::Mutex, task::JoinHandle};
use troupe_core::ports::RankedHit;
use troupe_task::{OrTrace, blocking};

/// Indexing that takes longer goes on beside the search.
const PATIENCE: Duration = Duration::from_secs(20);
/// A look that is quicker than this is taken before every search.
const QUICK: Duration = Duration::from_millis(30);
/// A slower one is taken again only after this many times its length, or when a hit is out of date.
const REST: u32 = 20;

/// Says what to hide and to mask in these folders, as the settings are now. It may block.
pub type SourceGuard = Arc<dyn Fn(Vec<PathBuf>) -> Option<Sources> + Send + Sync>;

#[derive(Default)]
struct State {
    updating: Option<JoinHandle<()>>,
    /// Until then, the folders are taken to hold no new file.
    resting_until: Option<Instant>,
    /// As it was after the last look.
    catalog: Catalog,
}

pub struct Follower {
    store: KnowledgeStore,
    name: String,
    reader: CatalogReader,
    state: Mutex<State>,
}

/// Those sources of the base in `folder` that can be followed now. It blocks.
fn present_sources(folder: &Path) -> Vec<PathBuf> {
    let Ok(Some(record)) = base::read_record(folder) else {
        return Vec::new();
    };
    let mut paths = record.sources;
    // A disk that is not mounted has lost nothing, though its folder may be there and empty.
    paths.retain(|path| {
        path.is_file()
            || path
                .read_dir()
                .is_ok_and(|mut entries| entries.next().is_some())
    });
    paths
}

async fn update(store: KnowledgeStore, name: String, reader: CatalogReader) -> Result<()> {
    let folder = store.base_folder(&name);
    let guard = store.guard.clone();
    let gather =
        move || guard(present_sources(&folder)).filter(|sources| !sources.paths.is_empty());
    if let Some(sources) = blocking(gather).await? {
        store.add_with(reader, &name, sources, &|_, _| {}).await?;
    }
    Ok(())
}

impl Follower {
    pub fn new(store: KnowledgeStore, name: &str) -> Self {
        Self {
            reader: CatalogReader::new(&store.base_folder(name)),
            store,
            name: name.into(),
            state: Mutex::default(),
        }
    }

    /// Indexes what has changed, if a look is due or `is_needed`. Says whether it looked. After a fault, or while another
    /// process indexes, hits are only marked.
    pub async fn catch_up(&self, is_needed: bool) -> bool {
        let mut state = self.state.lock().await;
        let is_resting = state
            .resting_until
            .is_some_and(|until| Instant::now() < until);
        if is_resting && !is_needed && state.updating.is_none() {
            return false;
        }
        let before = self.catalog().await;
        let began = Instant::now();
        if state.updating.is_none() {
            let updated = update(self.store.clone(), self.name.clone(), self.reader.clone());
            let mut task = tokio::spawn(async move {
                updated.await.or_trace("following a base's folders");
            });
            if tokio::time::timeout(PATIENCE, &mut task).await.is_err() {
                state.updating = Some(task);
            }
        }
        state.updating.take_if(|task| task.is_finished());
        state.catalog = self.catalog().await;
        // Indexing says nothing of how long the next look will take.
        let is_slow = state.catalog.is_same(&before) && began.elapsed() > QUICK;
        state.resting_until = is_slow.then(|| began + began.elapsed() * REST);
        true
    }

    /// The catalog as it is stored now. One that cannot be read counts as empty.
    async fn catalog(&self) -> Catalog {
        let reader = self.reader.clone();
        let read = blocking(move || reader.read().or_trace("reading a base's files"));
        read.await.ok().flatten().unwrap_or_default()
    }

    /// Whether a look could bring one of these hits up to date. It cannot while their source is away.
    pub async fn can_update(&self, hits: &[RankedHit]) -> bool {
        let stale: Vec<PathBuf> = hits
            .iter()
            .filter(|ranked| ranked.hit.stale)
            .map(|ranked| PathBuf::from(&ranked.hit.path))
            .collect();
        if stale.is_empty() {
            return false;
        }
        let folder = self.store.base_folder(&self.name);
        let is_followed = move || {
            let sources = present_sources(&folder);
            sources
                .iter()
                .any(|source| stale.iter().any(|path| path.starts_with(source)))
        };
        blocking(is_followed).await.unwrap_or(false)
    }

    /// Runs `search`, and marks each hit whose file is not as it was indexed.
    pub async fn mark(
        &self,
        search: impl Future<Output = Result<Vec<RankedHit>>>,
    ) -> Result<Vec<RankedHit>> {
        // Before the search, since another may bring the base up to date meanwhile.
        let catalog = self.state.lock().await.catalog.clone();
        let mut hits = search.await?;
        let mark = move || {
            for RankedHit { hit, .. } in &mut hits {
                let now = Path::new(&hit.path)
                    .metadata()
                    .ok()
                    .map(|metadata| Stamp::of(&metadata));
                hit.stale = now.is_none() || now != catalog.stamp(&hit.path);
            }
            hits
        };
        Ok(blocking(mark).await?)
    }
}
