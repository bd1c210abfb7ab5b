//! Connects a turn's models, and settles how each is asked.

use crate::{
    error::RunError,
    registry::{Provider, Registry},
    spec::SessionRole,
};
use std::sync::Arc;
use troupe_config::{Config, Endpoint, ToolChoice};
use troupe_core::{
    model::{ModelSpec, ServedModel},
    ports::Model,
};
use troupe_task::blocking;

/// A model that is ready to be asked.
#[derive(Clone)]
pub struct ConnectedModel {
    /// The settings, and what the server added to them.
    pub spec: ModelSpec,
    pub model: Arc<dyn Model>,
    pub tools: ToolChoice,
    /// Why troupe chose the text style, if it did.
    pub text_reason: Option<String>,
}

pub(crate) struct TurnModels {
    pub main: ConnectedModel,
    /// Serves the rest of the turn once the main one has failed beyond its retries.
    pub fallback: Option<ConnectedModel>,
}

impl TurnModels {
    /// Connects the model of this name, or the configured one.
    pub async fn connect(
        registry: &Registry,
        config: &Config,
        role: SessionRole,
        name: Option<&str>,
    ) -> Result<Self, RunError> {
        if role == SessionRole::Vision {
            let mut main = connect(registry, config.other_model(name)?).await?;
            main.spec.vision = true;
            return Ok(Self {
                main,
                fallback: None,
            });
        }
        let main = connect(registry, config.model(name)?);
        let fallback = async {
            let Some(name) = &config.settings.model.fallback else {
                return Ok(None);
            };
            let endpoint = config.other_model(Some(name))?;
            Ok(Some(connect(registry, endpoint).await?))
        };
        let (main, fallback) = tokio::try_join!(main, fallback)?;
        Ok(Self { main, fallback })
    }

    /// The one that a request with this spec is for.
    pub fn find(&self, spec: &ModelSpec) -> Option<&ConnectedModel> {
        let label = spec.label();
        let mut models = [&self.main].into_iter().chain(&self.fallback);
        models.find(|model| model.spec.label() == label)
    }
}

/// The provider that is registered under a model's provider's name, or else under its API.
pub fn provider_for(registry: &Registry, spec: &ModelSpec) -> Option<Arc<dyn Provider>> {
    let providers = &registry.providers;
    providers
        .get(&spec.provider)
        .or_else(|| providers.get(spec.api.as_str()))
}

/// Connects to a model, and asks its server what the settings do not say.
pub async fn connect(registry: &Registry, endpoint: Endpoint) -> Result<ConnectedModel, RunError> {
    let Some(provider) = provider_for(registry, &endpoint.spec) else {
        return Err(RunError::NoProvider(endpoint.spec.label()));
    };
    let to_open = endpoint.clone();
    let opened = blocking(move || provider.connect(&to_open)).await?;
    let model = opened.map_err(RunError::Connect)?;
    let served = if endpoint.is_worth_asking() {
        model.describe(&endpoint.spec).await
    } else {
        ServedModel::default()
    };
    let (spec, text_reason) = endpoint.spec_as_served(served);
    Ok(ConnectedModel {
        spec,
        model,
        tools: endpoint.tools,
        text_reason,
    })
}
