//! The built-in providers: every HTTP API, and the embedded model.

use parking_lot::Mutex;
use std::sync::Arc;
use troupe_actors::{BUILT_IN, Provider, Registration, Registry};
use troupe_config::{Dirs, Endpoint};
use troupe_core::{
    model::{Api, ModelError},
    ports::Model,
};
use troupe_model::HttpModel;

/// The embedded model that is offered to a person who has no other: the smallest that can fix small bugs.
pub const EMBEDDED_MODEL: &str = "local:HuggingFaceTB/SmolLM3-3B";

impl crate::Project {
    /// The chat models of an Ollama that is running where the settings expect it, each as `--model` takes it.
    pub async fn ollama_models(&self) -> Vec<String> {
        let endpoint = self.config.other_model(Some("ollama:any")).ok();
        let server =
            endpoint.and_then(|endpoint| HttpModel::new(&endpoint.base_url, None, true).ok());
        let Some(server) = server else {
            return Vec::new();
        };
        let names = server
            .names()
            .await
            .into_iter()
            .filter(|name| !name.contains("embed"));
        names.map(|name| format!("ollama:{name}")).collect()
    }
}

pub(crate) fn register(registry: &Registry, dirs: &Dirs) -> Vec<Registration> {
    let http = Connections::provider(|endpoint| {
        let key = endpoint.key.clone().map(|key| key.0);
        let model = HttpModel::new(&endpoint.base_url, key, endpoint.probe)?;
        Ok(Arc::new(model))
    });
    let mut registrations = Vec::new();
    for api in Api::ALL {
        let provider = match api {
            Api::Local => embedded(dirs),
            _ => Some(http.clone()),
        };
        if let Some(provider) = provider {
            registrations.push(
                registry
                    .providers
                    .register(api.as_str(), BUILT_IN, provider),
            );
        }
    }
    registrations
}

#[cfg(feature = "local-model")]
fn embedded(dirs: &Dirs) -> Option<Arc<dyn Provider>> {
    let cache = dirs.cache.clone();
    Some(Connections::provider(move |endpoint| {
        let model = troupe_model::LocalModel::new(&endpoint.spec.name, &cache);
        Ok(Arc::new(model))
    }))
}

#[cfg(not(feature = "local-model"))]
fn embedded(_: &Dirs) -> Option<Arc<dyn Provider>> {
    None
}

/// Keeps a connection, or a loaded model, for as long as its settings stay the same.
struct Connections<F> {
    open: F,
    known: Mutex<Vec<(Endpoint, Arc<dyn Model>)>>,
}

impl<F> Connections<F>
where
    F: Fn(&Endpoint) -> Result<Arc<dyn Model>, ModelError> + Send + Sync + 'static,
{
    fn provider(open: F) -> Arc<dyn Provider> {
        Arc::new(Self {
            open,
            known: Mutex::default(),
        })
    }
}

impl<F> Provider for Connections<F>
where
    F: Fn(&Endpoint) -> Result<Arc<dyn Model>, ModelError> + Send + Sync,
{
    fn connect(&self, endpoint: &Endpoint) -> Result<Arc<dyn Model>, ModelError> {
        let is_same = |other: &Endpoint| {
            other.base_url == endpoint.base_url
                && other.key == endpoint.key
                && other.probe == endpoint.probe
                && other.spec.name == endpoint.spec.name
        };
        let mut known = self.known.lock();
        if let Some((_, model)) = known.iter().find(|(other, _)| is_same(other)) {
            return Ok(model.clone());
        }
        let model = (self.open)(endpoint)?;
        known.push((endpoint.clone(), model.clone()));
        Ok(model)
    }
}
