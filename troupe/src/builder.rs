//! Puts a [`Troupe`] together.

use crate::{
    error::{Error, Result},
    knowledge::BuiltInBases,
    providers,
    troupe::{Shared, Troupe},
};
use std::{path::Path, sync::Arc};
use tokio::runtime::Handle;
use troupe_actors::{BUILT_IN, PromptSection, Provider, Registration, Registry, Route, Runtime};
use troupe_config::{ConfigError, Dirs};
use troupe_core::{loop_policy::LoopPolicy, ports::Retriever, store::Store};
use troupe_model::Tiktoken;
use troupe_store::FjallStore;
use troupe_tools::{Tool, hooks::Filter};

/// The origin that `troupe plugins` and the workbench show for what a builder adds.
const PROGRAM: &str = "program";

type Register = Box<dyn FnOnce(&Registry) -> Registration + Send>;

/// Chooses where a [`Troupe`] keeps its files, and the plugins that it has for as long as it lives.
/// [`Troupe::registry`] adds and removes plugins later.
#[derive(Default)]
#[must_use]
pub struct Builder {
    home: Option<Box<Path>>,
    plugins: Vec<Register>,
}

impl Troupe {
    pub fn builder() -> Builder {
        Builder::default()
    }
}

impl Builder {
    /// Keeps settings and runs in this folder, and not in `$TROUPE_HOME` or the user's directories.
    pub fn home(mut self, folder: impl AsRef<Path>) -> Self {
        self.home = Some(folder.as_ref().into());
        self
    }

    /// Adds a tool. [`Options::extra_tools`](crate::Options::extra_tools) lets a mode use it.
    pub fn tool(self, tool: impl Tool + 'static) -> Self {
        self.plugin(|registry| registry.register_tool(PROGRAM, Arc::new(tool)))
    }

    /// Adds models, under a provider's name or under an API.
    pub fn provider(self, name: &str, provider: impl Provider + 'static) -> Self {
        let name = name.to_owned();
        self.plugin(move |registry| {
            registry
                .providers
                .register(&name, PROGRAM, Arc::new(provider))
        })
    }

    pub fn section(self, name: &str, section: impl PromptSection + 'static) -> Self {
        let name = name.to_owned();
        self.plugin(move |registry| {
            registry
                .sections
                .register(&name, PROGRAM, Arc::new(section))
        })
    }

    pub fn filter(self, name: &str, filter: impl Filter + 'static) -> Self {
        let name = name.to_owned();
        self.plugin(move |registry| registry.filters.register(&name, PROGRAM, Arc::new(filter)))
    }

    pub fn route(self, name: &str, route: impl Route + 'static) -> Self {
        let name = name.to_owned();
        self.plugin(move |registry| registry.routes.register(&name, PROGRAM, Arc::new(route)))
    }

    /// Replaces the rules on when a turn is warned or stopped.
    pub fn loop_policy(self, policy: impl LoopPolicy + 'static) -> Self {
        self.plugin(|registry| {
            registry
                .loop_policies
                .register(PROGRAM, PROGRAM, Arc::new(policy))
        })
    }

    /// Replaces the store, for every read and write of a log.
    pub fn store(self, store: impl Store + 'static) -> Self {
        self.plugin(|registry| registry.stores.register(PROGRAM, PROGRAM, Arc::new(store)))
    }

    /// Replaces the source of knowledge bases.
    pub fn retriever(self, retriever: impl Retriever + 'static) -> Self {
        self.plugin(|registry| {
            registry
                .retrievers
                .register(PROGRAM, PROGRAM, Arc::new(retriever))
        })
    }

    fn plugin(mut self, register: impl FnOnce(&Registry) -> Registration + Send + 'static) -> Self {
        self.plugins.push(Box::new(register));
        self
    }

    /// Starts troupe on the tokio runtime that this is called in, which needs its I/O and time drivers.
    /// The actors get one thread of their own.
    pub fn build(self) -> Result<Troupe> {
        let tokio = Handle::try_current().map_err(|_| Error::NoRuntime)?;
        let dirs = match &self.home {
            Some(home) => {
                let absolute = std::path::absolute(home);
                Dirs::at(absolute.map_err(|error| ConfigError::io(home, error))?)
            }
            None => Dirs::from_env()?,
        };
        let tokenizer = Arc::new(Tiktoken::default());
        let runtime = Runtime::start(tokio.clone(), tokenizer).map_err(Error::NoThread)?;
        let registry = runtime.registry();
        let bases = BuiltInBases::new(&dirs);
        let store = Arc::new(FjallStore::new(&dirs.data));
        let mut registrations = providers::register(registry, &dirs);
        registrations.push(registry.stores.register("fjall", BUILT_IN, store));
        registrations.extend(bases.register(registry));
        let own = troupe_actors::own_folders(&dirs);
        for tool in [
            troupe_tools::remember_tool(own),
            crate::automations::schedule_tool(&dirs),
        ] {
            registrations.push(registry.register_tool(BUILT_IN, tool));
        }
        registrations.extend(self.plugins.into_iter().map(|register| register(registry)));
        Ok(Troupe(Arc::new(Shared {
            dirs,
            runtime,
            tokio,
            bases,
            drivers: Default::default(),
            _registrations: registrations,
        })))
    }
}
