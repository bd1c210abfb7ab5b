//! Connects a turn's models, and settles how each is asked.

use crate::{Part, Registry, RunError, crew::Crew};
use std::sync::Arc;
use troupe_config::{Config, Endpoint, ToolChoice};
use troupe_core::{
    model::{ModelSpec, ServedModel},
    ports::Model,
};

/// A model that is ready to be asked.
#[derive(Clone)]
pub struct Connected {
    /// The settings, and what the server added to them.
    pub spec: ModelSpec,
    pub model: Arc<dyn Model>,
    pub tools: ToolChoice,
    /// Why troupe chose the text style, if it did.
    pub text_reason: Option<String>,
}

pub async fn connect(registry: &Registry, endpoint: Endpoint) -> Result<Connected, RunError> {
    let spec = &endpoint.spec;
    let providers = &registry.providers;
    let Some(provider) = providers
        .get(&spec.provider)
        .or_else(|| providers.get(spec.api.as_str()))
    else {
        return Err(RunError::Failed(format!(
            "this build cannot run {}; for the embedded model, install troupe with the `local-model` feature",
            spec.label()
        )));
    };
    let owned = endpoint.clone();
    let open = move || {
        provider
            .connect(&owned)
            .map_err(|error| RunError::Failed(error.message))
    };
    let model = crate::blocking(open).await?;
    let served = if endpoint.is_worth_asking() {
        model.describe(spec).await
    } else {
        ServedModel::default()
    };
    let (spec, text_reason) = endpoint.spec_as_served(served);
    Ok(Connected {
        spec,
        model,
        tools: endpoint.tools,
        text_reason,
    })
}

/// A session's model, and then its fallback.
pub(crate) async fn of_session(
    crew: &Crew,
    config: &Config,
    name: Option<&str>,
) -> Result<Vec<Connected>, RunError> {
    let registry = &crew.run.runtime.registry;
    if crew.brief.part == Part::Vision {
        let mut connected = connect(registry, config.other_model(name)?).await?;
        connected.spec.vision = true;
        return Ok(vec![connected]);
    }
    let own = connect(registry, config.model(name)?);
    let Some(fallback) = &config.settings.model.fallback else {
        return Ok(vec![own.await?]);
    };
    let (own, fallback) =
        tokio::try_join!(own, connect(registry, config.other_model(Some(fallback))?))?;
    Ok(vec![own, fallback])
}
