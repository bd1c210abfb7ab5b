//! The handle that everything else is reached from. Its other methods lie in the files of their topics.

use crate::{
    error::{Error, Result},
    knowledge::BuiltInBases,
};
use parking_lot::Mutex;
use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::Arc,
};
use tokio::runtime::Handle;
use troupe_actors::{Registration, Registry, Runtime, secrets_for};
use troupe_config::{Config, Dirs, ProjectStore};
use troupe_core::{control::Driver, event::Choices, ids::RunId, secrets::Masker, store::Store};
use troupe_task::{OrTrace, blocking};
use troupe_tools::Secrets;

/// One running troupe: its actors, its store and its plugins. Clones share them, and the actors stop
/// when the last clone and the last handle of a run are dropped.
#[derive(Clone)]
pub struct Troupe(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub dirs: Dirs,
    pub runtime: Runtime,
    pub tokio: Handle,
    pub bases: BuiltInBases,
    /// The runs that this troupe drives.
    pub drivers: Mutex<HashMap<RunId, Arc<dyn Driver>>>,
    pub _registrations: Vec<Registration>,
}

impl Troupe {
    /// Where it keeps its settings and its data.
    pub fn dirs(&self) -> &Dirs {
        &self.0.dirs
    }

    /// Its plugins. One that is registered here stays until its `Registration` is dropped.
    pub fn registry(&self) -> &Registry {
        self.0.runtime.registry()
    }

    /// What a person has trusted and always allowed in the project around `cwd`, whatever state its
    /// settings are in. Its methods block.
    pub fn project_store(&self, cwd: &Path) -> ProjectStore {
        ProjectStore::find(self.dirs(), cwd)
    }

    /// Masks the secrets of a folder and of its settings, in text that does not come from a log.
    pub async fn masker(&self, cwd: &Path) -> Result<Arc<Masker>> {
        let config = self.config(cwd, &Choices::default()).await;
        let secrets = match config.or_trace("loading the settings for their secrets") {
            Some(config) => secrets_for(&config, cwd),
            None => Secrets::new(cwd),
        };
        Ok(blocking(move || secrets.current()).await?)
    }

    pub(crate) fn runtime(&self) -> &Runtime {
        &self.0.runtime
    }

    pub(crate) fn store(&self) -> Result<Arc<dyn Store>> {
        Ok(self.0.runtime.store()?)
    }

    pub(crate) async fn config(&self, cwd: &Path, choices: &Choices) -> Result<Config> {
        let dirs = self.dirs().clone();
        let cwd = cwd.to_owned();
        let choices = choices.clone();
        Ok(blocking(move || Config::load(&dirs, &cwd, &choices)).await??)
    }

    /// A folder's settings, or the person's own alone if the folder's cannot be loaded.
    pub(crate) async fn any_config(&self, cwd: &Path, choices: &Choices) -> Result<Config> {
        let config = self.config(cwd, choices).await;
        match config.or_trace("loading a folder's settings") {
            Some(config) => Ok(config),
            None => self.config(Path::new("/"), &Choices::default()).await,
        }
    }
}

/// The current directory, if a run could work in it.
pub fn current_dir() -> Result<PathBuf> {
    let cwd = std::env::current_dir().map_err(Error::NoCurrentDir)?;
    if cwd.to_str().is_none() {
        return Err(Error::FolderNotUtf8(cwd));
    }
    Ok(cwd)
}
