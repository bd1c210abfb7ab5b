//! Puts the runtime together, and opens runs the same way for every front end.

use anyhow::{Context, Result};
use parking_lot::Mutex;
use std::{
    path::{Path, PathBuf},
    sync::Arc,
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use troupe_actors::{
    Audience, BUILT_IN, Brief, Part, Provider, Registration, Run, Runtime, SessionHandle,
    backends_for, blocking, policy_for,
};
use troupe_config::{Config, ConfigError, Dirs, Endpoint};
use troupe_core::{
    event::{Choices, Record},
    ids::{RunId, SessionId},
    model::{Api, ModelError},
    ports::{Model, StoreError},
    session::{Input, fork},
};
use troupe_model::{HttpModel, Tiktoken};
use troupe_sandbox::EarlyLoopback;
use troupe_store::FjallStore;
use troupe_teams::TeamFile;

#[derive(Clone)]
pub struct App {
    pub dirs: Dirs,
    pub runtime: Runtime,
    pub store: FjallStore,
    #[cfg(feature = "knowledge")]
    pub(crate) library: Arc<troupe_knowledge::Library>,
    _built_in: Arc<Vec<Registration>>,
}

/// Runs `main` on a worker thread, beside the thread that the actors share.
pub fn block_on<T, F>(dirs: Dirs, main: impl FnOnce(App) -> F) -> Result<T>
where
    T: Send + 'static,
    F: Future<Output = Result<T>> + Send + 'static,
{
    let tokio = tokio::runtime::Builder::new_multi_thread()
        .enable_all()
        .max_blocking_threads(32)
        .build()?;
    let system = actix::System::with_tokio_rt(|| tokio);
    let result = system.block_on(async { tokio::spawn(main(App::start(dirs))).await? });
    // Shutting down would wait for abandoned work, such as a download or a read from the terminal.
    std::mem::forget(system);
    result
}

/// Keeps a connection, or a loaded model, for as long as its settings stay the same.
struct Connections<F> {
    open: F,
    known: Mutex<Vec<(Endpoint, Arc<dyn Model>)>>,
}

impl<F: Fn(&Endpoint) -> Result<Arc<dyn Model>, ModelError> + Send + Sync> Provider
    for Connections<F>
{
    fn connect(&self, endpoint: &Endpoint) -> Result<Arc<dyn Model>, ModelError> {
        let same = |other: &Endpoint| {
            (&other.base_url, &other.key, other.probe, &other.spec.name)
                == (
                    &endpoint.base_url,
                    &endpoint.key,
                    endpoint.probe,
                    &endpoint.spec.name,
                )
        };
        let mut known = self.known.lock();
        if let Some((_, model)) = known.iter().find(|(other, _)| same(other)) {
            return Ok(model.clone());
        }
        let model = (self.open)(endpoint)?;
        known.push((endpoint.clone(), model.clone()));
        Ok(model)
    }
}

impl App {
    fn start(dirs: Dirs) -> Self {
        let (runtime, store) = (
            Runtime::start(Arc::new(Tiktoken::default())),
            FjallStore::new(&dirs.data),
        );
        let registry = &runtime.registry;
        let open = |endpoint: &Endpoint| {
            Ok(Arc::new(HttpModel::new(
                &endpoint.base_url,
                endpoint.key.clone().map(|key| key.0),
                endpoint.probe,
            )?) as Arc<dyn Model>)
        };
        let http = Arc::new(Connections {
            open,
            known: Mutex::default(),
        });
        let mut built_in: Vec<_> = Api::ALL
            .iter()
            .filter(|api| **api != Api::Local)
            .map(|api| {
                registry
                    .providers
                    .register(api.as_str(), BUILT_IN, http.clone())
            })
            .collect();
        built_in.push(
            registry
                .stores
                .register("fjall", BUILT_IN, Arc::new(store.clone())),
        );
        #[cfg(feature = "local-model")]
        {
            let cache = dirs.cache.clone();
            let open = move |endpoint: &Endpoint| {
                Ok(
                    Arc::new(troupe_model::LocalModel::new(&endpoint.spec.name, &cache))
                        as Arc<dyn Model>,
                )
            };
            built_in.push(registry.providers.register(
                Api::Local.as_str(),
                BUILT_IN,
                Arc::new(Connections {
                    open,
                    known: Mutex::default(),
                }),
            ));
        }
        #[cfg(feature = "knowledge")]
        let library = Arc::new(troupe_knowledge::Library::new(&dirs.data, &dirs.cache));
        #[cfg(feature = "knowledge")]
        built_in.push(
            registry
                .retrievers
                .register("lancedb", BUILT_IN, library.clone()),
        );
        Self {
            dirs,
            runtime,
            store,
            #[cfg(feature = "knowledge")]
            library,
            _built_in: Arc::new(built_in),
        }
    }

    pub async fn config(&self, cwd: &Path, choices: &Choices) -> Result<Config> {
        let (dirs, cwd, choices) = (self.dirs.clone(), cwd.to_owned(), choices.clone());
        Ok(blocking(move || Ok(Config::load(&dirs, &cwd, &choices)?)).await?)
    }

    /// Fails, before anything is stored, unless a session could start with these choices.
    pub fn check(&self, config: &Config, choices: &Choices) -> Result<(), ConfigError> {
        config.check_hidden()?;
        let preset = config.preset(choices.preset.as_deref().unwrap_or(&config.settings.preset))?;
        let spec = config
            .model(choices.model.as_deref().or(preset.model.as_deref()))?
            .spec;
        if [spec.provider.as_str(), spec.api.as_str()]
            .iter()
            .all(|name| self.runtime.registry.providers.get(name).is_none())
        {
            return Err(ConfigError(
                "this build has no embedded model; build troupe with `--features local-model`"
                    .into(),
            ));
        }
        self.check_bases(choices.bases.iter().flatten())
    }

    /// Reads a team file, and makes sure that each of its roles could start.
    pub fn read_team(
        &self,
        file: &Path,
        goal: Option<&str>,
        config: &Config,
        choices: &Choices,
    ) -> Result<TeamFile> {
        let team = TeamFile::read(file, goal, config)?;
        for role in team.team.members.values().chain(&team.team.leader) {
            let own = Choices {
                model: role.model.clone(),
                preset: role.preset.clone(),
                bases: Some(role.knowledge.clone()),
                ..Choices::default()
            };
            self.check(config, &own.over(choices))?;
        }
        Ok(team)
    }

    pub fn check_bases<'a>(
        &self,
        names: impl IntoIterator<Item = &'a String>,
    ) -> Result<(), ConfigError> {
        let mut names = names.into_iter().peekable();
        let known = if names.peek().is_some() {
            self.bases()
                .map_err(|error| ConfigError(error.to_string()))?
                .0
        } else {
            Vec::new()
        };
        let known: Vec<String> = known.into_iter().map(|base| base.name).collect();
        match names.find(|name| !known.contains(name)) {
            Some(name) => Err(ConfigError(format!(
                "unknown knowledge base `{name}`; {}",
                troupe_config::document::suggestion(name, known.iter().map(String::as_str))
            ))),
            None => Ok(()),
        }
    }

    /// A new root session. Nothing is stored until it is sent something.
    pub async fn new_session(
        &self,
        cwd: &Path,
        title: &str,
        choices: Choices,
        audience: Audience,
    ) -> Result<SessionHandle> {
        let config = self.config(cwd, &choices).await?;
        self.check(&config, &choices)?;
        let runs_commands = policy_for(&config, &choices)?.allows("shell");
        let loopback = if runs_commands {
            EarlyLoopback::start(backends_for(&config))
        } else {
            EarlyLoopback::default()
        };
        let run = self.runtime.create_run(cwd, config, audience).await?;
        let mut brief = Brief::new(run.id.root(), Part::Root, title, choices);
        brief.loopback = loopback;
        Ok(run.session_from(brief, Vec::new()).await?)
    }

    pub async fn open_run(
        &self,
        id: &RunId,
        choices: &Choices,
        audience: Audience,
    ) -> Result<(Arc<Run>, Vec<Record>)> {
        Ok(Run::open(&self.runtime, id, &self.dirs, choices, audience).await?)
    }

    /// Takes over a stored session. With `resume` its unfinished work goes on; without, that turn is closed.
    pub async fn open_session(
        &self,
        id: &RunId,
        choices: Choices,
        audience: Audience,
        resume: bool,
    ) -> Result<SessionHandle> {
        let (run, records) = self.open_run(id, &choices, audience).await?;
        let opened = async {
            anyhow::ensure!(
                !crate::views::is_team(&records),
                ConfigError(format!(
                    "{id} is a team, which takes no further turns; `troupe resume {id}` carries it on"
                ))
            );
            let session = run
                .session_from(Brief::new(id.root(), Part::Root, "", choices), records)
                .await?;
            session.feed(Input::Recover { resume }).await?;
            Ok(session)
        };
        let opened = opened.await;
        if opened.is_err() {
            run.close().await.ok();
        }
        opened
    }

    /// A session's events, whole.
    pub async fn records(&self, session: &SessionId) -> Result<Vec<Record>> {
        let records = self.store.read(session, 0).await?.whole()?;
        anyhow::ensure!(
            !records.is_empty(),
            StoreError::NotFound(session.to_string())
        );
        Ok(records)
    }

    pub async fn resolve(&self, typed: &str) -> Result<SessionId> {
        let (store, typed) = (self.store.clone(), typed.to_owned());
        Ok(blocking(move || Ok(store.resolve(&typed)?)).await?)
    }

    /// The first turns of a damaged session can still be forked, if they are named.
    pub async fn fork(&self, source: &SessionId, turns: Option<u32>) -> Result<RunId> {
        let (reading, id) = (
            self.store.read(source, 0).await?,
            RunId::new(troupe_actors::random_id()),
        );
        let records = if turns.is_some() {
            reading.records
        } else {
            reading.whole()?
        };
        let cwd = crate::views::start_of(&records)
            .ok_or_else(|| StoreError::NotFound(source.to_string()))?
            .cwd
            .clone();
        anyhow::ensure!(
            !crate::views::is_team(&records),
            ConfigError("a team cannot be forked; fork one of its tasks' sessions".into())
        );
        let forked = fork(&records, turns, &id.root(), jiff::Timestamp::now());
        let forked = forked.map_err(|finished| {
            ConfigError(format!(
                "{source} has {}",
                troupe_core::text::count(finished as usize, "finished turn")
            ))
        })?;
        let log = self.runtime.store()?.create(&id).await?;
        let stored = log
            .append(
                forked.into_iter().map(Arc::new).collect(),
                troupe_core::ports::Durability::Synced,
            )
            .await;
        log.close().await.and(stored)?;
        self.workspace(&cwd).await?.share(&source.run(), &id);
        Ok(id)
    }

    /// The snapshots of a folder, whatever state its settings are in.
    pub async fn workspace(&self, cwd: &Path) -> Result<troupe_workspace::Workspace> {
        let config = match self.config(cwd, &Choices::default()).await {
            Ok(config) => config,
            Err(_) => self.config(Path::new("/"), &Choices::default()).await?,
        };
        Ok(troupe_actors::workspace_for(&config, cwd))
    }

    /// A folder's files, with what is hidden from tools hidden.
    pub async fn files(&self, cwd: &Path, config: &Config) -> Result<troupe_sandbox::Files> {
        let (layout, backends) = troupe_actors::layout_for(config, cwd);
        Ok(troupe_sandbox::Sandbox::new(
            troupe_sandbox::Layout {
                state: self.dirs.data.join("scratch"),
                ..layout
            },
            backends,
        )
        .files()
        .await?)
    }

    /// The text to add to a prompt, and the images, for those of `names` that are files.
    pub async fn attachments(
        &self,
        cwd: &Path,
        config: &Config,
        names: Vec<String>,
    ) -> Result<(String, Vec<troupe_core::model::Image>)> {
        let (files, secrets) = (
            self.files(cwd, config).await?,
            troupe_tools::Secrets::new(cwd),
        );
        let (mut text, mut images) = (String::new(), Vec::new());
        for name in names
            .iter()
            .map(|name| name.trim_end_matches([',', '.', '?', '，', '。', '？']))
        {
            let Ok(file) = files
                .locate(name, false)
                .and_then(|place| files.open(&place.path))
            else {
                continue;
            };
            match troupe_tools::load_image(name, file) {
                Ok(image) => images.push(image),
                Err(_) => {
                    text += &troupe_tools::read_text(&files, &secrets, name, 50_000)
                        .map(|content| {
                            format!("\n\n{}", troupe_core::text::attached(name, &content))
                        })
                        .unwrap_or_default()
                }
            }
        }
        Ok((text, images))
    }

    /// Knows the secrets of a folder, for text that does not come from a log.
    pub async fn masker(&self, cwd: &Path) -> Result<Arc<troupe_core::secrets::Masker>> {
        let secrets = troupe_tools::Secrets::new(cwd);
        self.config(cwd, &Choices::default())
            .await
            .iter()
            .for_each(|config| secrets.add(&[config.secrets(), config.granted_secrets()].concat()));
        Ok(blocking(move || Ok(secrets.current())).await?)
    }
}

/// Ends a root session and gives up its run.
pub async fn close(session: &SessionHandle) -> Result<troupe_core::session::Conclusion> {
    let conclusion = session.close().await;
    let closed = session.run().close().await;
    Ok(conclusion.and_then(|conclusion| closed.map(|()| conclusion))?)
}

/// Sees a root session to its end, winding it down if `cancel` fires first, and gives up its run.
pub async fn finish(
    session: &SessionHandle,
    cancel: &CancellationToken,
) -> Result<troupe_core::session::Conclusion> {
    let mut closing = std::pin::pin!(close(session));
    if let Some(conclusion) = cancel.run_until_cancelled(&mut closing).await {
        return conclusion;
    }
    session.cancel();
    closing.await
}

/// Cancels a team's run when `cancel` fires, for as long as the guard is held.
pub fn cancel_with(run: &Run, cancel: &CancellationToken) -> AbortOnDropHandle<()> {
    let (cause, team) = (cancel.clone(), run.cancel.clone());
    AbortOnDropHandle::new(tokio::spawn(async move {
        cause.cancelled().await;
        team.cancel();
    }))
}

/// A fault in what a person asked for, which ends with exit code 2.
pub(crate) fn usage(message: impl Into<String>) -> anyhow::Error {
    ConfigError(message.into()).into()
}

pub fn current_dir() -> Result<PathBuf> {
    let cwd = std::env::current_dir()
        .context("the current directory cannot be read; change to another")?;
    anyhow::ensure!(
        cwd.to_str().is_some(),
        ConfigError(format!(
            "the name of {} is not UTF-8; rename it or work elsewhere",
            cwd.display()
        ))
    );
    Ok(cwd)
}
