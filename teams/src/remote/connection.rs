//! From the settings to the two servers, and a coordinator's name in the store.

use super::RemoteError;
use std::{
    fs::{self, File},
    io,
    path::PathBuf,
};
use troupe_actors::ids::random_id;
use troupe_cluster::{Cluster, Location, Opening, Temporal, Tls};
use troupe_config::{Config, Dirs};
use troupe_core::text;
use troupe_sandbox::private_dir;

/// Everything in the store lies below this, which names the format.
pub(super) const TOP: &str = "troupe-1";
pub(super) const MAX_NAME_CHARS: usize = 64;

/// What this machine is called, as a worker.
pub(super) fn own_name(config: &Config) -> String {
    let machine = || {
        let system = rustix::system::uname();
        system.nodename().to_string_lossy().into_owned()
    };
    let name = config.settings.workers.name.clone();
    text::one_line(&name.unwrap_or_else(machine), MAX_NAME_CHARS)
}

fn location(config: &Config) -> Option<Location> {
    let url = || config.settings.workers.store.clone().map(Location::S3);
    config.shared_folder().map(Location::Folder).or_else(url)
}

/// Reaches neither server yet.
pub(super) async fn open(config: &Config) -> Result<Cluster, RemoteError> {
    let workers = &config.settings.workers;
    let (Some(address), Some(store)) = (workers.temporal.clone(), location(config)) else {
        return Err(RemoteError::NotConfigured);
    };
    let certificate = config.workers_file(workers.tls_cert.as_ref());
    let tls = workers.uses_tls().then(|| Tls {
        authority: config.workers_file(workers.tls_ca.as_ref()),
        identity: certificate.zip(config.workers_file(workers.tls_key.as_ref())),
    });
    let temporal = Temporal {
        address,
        namespace: workers.namespace.clone(),
        queue: workers.queue.clone(),
        identity: format!("{} (process {})", own_name(config), std::process::id()),
        api_key: workers.api_key.as_ref().map(|key| key.0.trim().to_owned()),
        tls,
    };
    Ok(Cluster::open(&Opening { temporal, store }).await?)
}

/// A key that nothing else has.
pub(super) fn trial_key() -> String {
    format!("{TOP}/trial-{}", random_id())
}

/// Fails unless the store can be written, and refuses to create a key twice.
async fn try_store(cluster: &Cluster, config: &Config) -> Result<(), RemoteError> {
    let key = trial_key();
    let is_first = cluster.create(&key, b"first").await?;
    let is_second = cluster.create(&key, b"second").await?;
    cluster.remove(&key).await?;
    if is_first && !is_second {
        return Ok(());
    }
    let store = config.settings.workers.store.clone().unwrap_or_default();
    Err(RemoteError::NoConditionalWrites(store))
}

/// Tries both servers. Also gives the workers that Temporal has heard from lately.
pub(super) async fn connect(config: &Config) -> Result<(Cluster, Vec<String>), RemoteError> {
    let cluster = open(config).await?;
    let (workers, stored) = tokio::join!(cluster.pollers(), try_store(&cluster, config));
    stored?;
    Ok((cluster, workers?))
}

/// Tries Temporal and the store, and gives the workers that have asked for work in the last few minutes.
pub async fn try_cluster(config: &Config) -> Result<Vec<String>, RemoteError> {
    Ok(connect(config).await?.1)
}

/// The part of the store that only this home's teams write, and that only it prunes.
pub(super) struct Owner {
    pub id: String,
    /// A team holds a shared lock on it, and pruning an exclusive one.
    pub file: File,
}

impl Owner {
    pub fn path(dirs: &Dirs) -> PathBuf {
        dirs.data.join("coordinator")
    }

    /// Makes the name at its first use. It blocks.
    pub fn load(dirs: &Dirs) -> Result<Self, RemoteError> {
        let path = Self::path(dirs);
        let load = || -> io::Result<Self> {
            if !path.exists() {
                private_dir(&dirs.data)?;
                let draft = tempfile::NamedTempFile::new_in(&dirs.data)?;
                fs::write(&draft, random_id())?;
                draft.as_file().sync_all()?;
                // Another process may have been first, and then its name holds.
                draft.persist_noclobber(&path).ok();
            }
            let id = fs::read_to_string(&path)?.trim().to_owned();
            if id.is_empty() || !id.chars().all(|c| c.is_ascii_alphanumeric()) {
                return Err(io::Error::other("it is damaged; remove it"));
            }
            let file = File::open(&path)?;
            Ok(Self { id, file })
        };
        load().map_err(RemoteError::folder(&path))
    }
}
