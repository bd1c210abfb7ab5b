//! A folder to work in, with the settings that hold there.

use crate::{
    error::{Error, Result},
    options::Options,
    troupe::Troupe,
};
use std::{
    path::{Path, PathBuf},
    sync::Arc,
};
use troupe_actors::{PluginInfo, configured_plugins, mode_in_force, preset_for, provider_for};
use troupe_config::Config;
use troupe_core::{
    event::Choices,
    policy::{Mode, ModeChoice},
    session::State,
    suggest::suggest,
};
use troupe_sandbox::{Backends, Layout, Sandbox};
use troupe_task::blocking;
use troupe_tools::environment::{ProjectCommands, ProjectInfo};

/// A folder, the caller's options, and the settings as they were when it was opened. It starts sessions
/// and teams, and shows the folder's files as their tools would see them.
#[derive(Clone)]
pub struct Project {
    pub(crate) troupe: Troupe,
    pub(crate) cwd: PathBuf,
    pub(crate) options: Options,
    pub(crate) config: Arc<Config>,
}

impl Troupe {
    /// Loads the settings that hold in a folder. Nothing is stored.
    pub async fn project(
        &self,
        cwd: impl AsRef<Path>,
        options: impl Into<Options>,
    ) -> Result<Project> {
        let options = options.into();
        let typed = cwd.as_ref().to_owned();
        let dirs = self.dirs().clone();
        let choices = options.choices.clone();
        let load = move || {
            let cwd = real_folder(typed)?;
            if cwd.to_str().is_none() {
                return Err(Error::FolderNotUtf8(cwd));
            }
            Ok((Config::load(&dirs, &cwd, &choices)?, cwd))
        };
        let (config, cwd) = blocking(load).await??;
        Ok(Project {
            troupe: self.clone(),
            cwd,
            options,
            config: Arc::new(config),
        })
    }

    /// The `setup` and `check` that suit a team in this folder, as far as its files show. It reads no
    /// settings, so it works where they are broken.
    pub async fn suggested_commands(&self, cwd: impl AsRef<Path>) -> Result<ProjectCommands> {
        let typed = cwd.as_ref().to_owned();
        let workspace = blocking(move || real_folder(typed)).await??;
        let layout = Layout {
            workspace,
            state: self.dirs().data.join("scratch"),
            ..Layout::default()
        };
        // No command is run.
        let backends = Backends {
            bubblewrap: false,
            landlock: false,
            overlays: false,
        };
        let files = Sandbox::new(layout, backends).files().await?;
        Ok(blocking(move || ProjectInfo::of(&files).commands(&files)).await?)
    }
}

impl Project {
    pub fn cwd(&self) -> &Path {
        &self.cwd
    }

    pub fn options(&self) -> &Options {
        &self.options
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    /// The same folder with these choices in place of its own, and its settings read again.
    pub async fn with_choices(&self, choices: Choices) -> Result<Self> {
        let options = Options {
            choices,
            attended: self.options.attended,
        };
        self.troupe.project(&self.cwd, options).await
    }

    /// The mode of the next turn: of a new session, or of the one in this state.
    pub fn mode(&self, session: Option<&State>) -> Result<ModeChoice> {
        let Some(state) = session else {
            let choices = &self.options.choices;
            let preset = preset_for(&self.config, choices)?;
            return Ok(mode_in_force(&self.config, choices, &preset, None));
        };
        Ok(mode_of(&self.config, state))
    }

    /// A mode that may suit a new session's prompt better, if the caller left that to the settings.
    pub fn suggested_mode(&self, prompt: &str) -> Option<Mode> {
        let choices = &self.options.choices;
        if choices.mode.is_some() || choices.preset.is_some() {
            return None;
        }
        let in_force = self.mode(None).ok()?.fixed()?;
        suggest(prompt).filter(|suggested| *suggested != in_force)
    }

    /// Fails for an entry of the sandbox's lists that could never match.
    pub(crate) fn check_sandbox(&self) -> Result<()> {
        for host in &self.config.settings.sandbox.hosts {
            if let Some(cure) = troupe_sandbox::fault_of_host(host) {
                let key = "sandbox.hosts";
                let fault = format!("`{host}` is no host; {cure}");
                return Err(troupe_config::ConfigError::BadValue { key, fault }.into());
            }
        }
        Ok(self.config.check_hidden()?)
    }

    /// Fails unless a session could start here: its preset, model and knowledge bases must exist.
    pub async fn check(&self) -> Result<()> {
        self.check_sandbox()?;
        self.check_model(&self.options.choices)?;
        self.troupe.check_bases(&self.options.choices).await
    }

    /// Fails unless the model that these choices lead to is set up, and this build can run it.
    pub(crate) fn check_model(&self, choices: &Choices) -> Result<()> {
        let name = self.model_name(choices)?;
        let endpoint = self.config.model(name.as_deref())?;
        match provider_for(self.troupe.registry(), &endpoint.spec) {
            Some(_) => Ok(()),
            None => Err(Error::NoEmbeddedModel),
        }
    }

    /// The model that these choices or their preset name. With none, the configured one is used.
    pub(crate) fn model_name(&self, choices: &Choices) -> Result<Option<String>> {
        let preset = preset_for(&self.config, choices)?;
        Ok(choices.model.clone().or(preset.model))
    }

    /// What is registered, what these settings would load, and what is made of the files written for agents. Nothing is started.
    pub async fn plugins(&self) -> Result<Vec<PluginInfo>> {
        let project = self.clone();
        let configured = blocking(move || configured_plugins(&project.config, &project.cwd));
        let mut plugins = self.troupe.registry().loaded();
        plugins.extend(configured.await?);
        plugins.extend(
            self.inventory()
                .await?
                .files
                .into_iter()
                .map(PluginInfo::from),
        );
        Ok(plugins)
    }
}

/// A folder's path with its links resolved. It blocks.
fn real_folder(typed: PathBuf) -> Result<PathBuf> {
    let real = typed.canonicalize().ok().filter(|real| real.is_dir());
    real.ok_or(Error::NotAFolder(typed))
}

/// The mode of the next turn of a session that has begun.
pub(crate) fn mode_of(config: &Config, state: &State) -> ModeChoice {
    let start = state.start.as_ref();
    let preset = start.and_then(|start| start.preset.clone());
    let last = state.policy.as_ref().map(|policy| policy.mode);
    mode_in_force(config, &state.choices, &preset.unwrap_or_default(), last)
}
