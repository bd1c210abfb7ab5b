//! From a model's name to its provider, address and key.

use crate::{Config, ConfigError, Provider, Secret};
use troupe_core::model::{Api, ModelSpec};

const UNKNOWN_WINDOW: u32 = 128_000;
/// The provider that `model.base_url` describes.
const CUSTOM: &str = "custom";

const NO_MODEL: &str = "no model is set. There are three ways to get one:
  1. A provider's key:    export DEEPSEEK_API_KEY=…  (or OPENAI_API_KEY, ANTHROPIC_API_KEY)
  2. Your own server:     export TROUPE_BASE_URL=http://127.0.0.1:11434/v1 TROUPE_MODEL=NAME
  3. The embedded model:  --model local:HuggingFaceTB/SmolLM2-135M-Instruct";

#[derive(Clone, Debug, PartialEq)]
pub struct Endpoint {
    pub spec: ModelSpec,
    pub base_url: String,
    pub key: Option<Secret>,
    pub probe: bool,
}

impl Provider {
    fn key(&self) -> Option<Secret> {
        let key = self
            .api_key
            .clone()
            .map(|key| key.0)
            .or_else(|| std::env::var(self.api_key_env.as_ref()?).ok())?;
        Some(Secret(key.trim().to_owned())).filter(|key| !key.0.is_empty())
    }

    pub fn is_usable(&self) -> bool {
        self.api_key_env.is_none() || self.key().is_some()
    }
}

impl Config {
    /// A session's own model: `name`, or the configured one, with the facts under `[model]`.
    pub fn model(&self, name: Option<&str>) -> Result<Endpoint, ConfigError> {
        let mut endpoint = self.other_model(name.or(self.settings.model.name.as_deref()))?;
        self.settings.model.describe(&mut endpoint.spec);
        Ok(endpoint)
    }

    /// A model as its provider describes it: a fallback, or one that looks at images.
    pub fn other_model(&self, name: Option<&str>) -> Result<Endpoint, ConfigError> {
        let (model, providers) = (&self.settings.model, &self.settings.providers);
        let name = name.map(str::trim);
        let prefixed = name.and_then(|name| {
            let (prefix, rest) = name
                .split_once(':')
                .map_or((name, None), |(prefix, rest)| (prefix, Some(rest)));
            let (prefix, provider) = providers.get_key_value(prefix)?;
            // A server's own model may be called `deepseek:7b`.
            (model.base_url.is_none() || rest.is_some() && provider.is_usable()).then_some((
                prefix.as_str(),
                provider,
                rest,
            ))
        });
        let custom = Provider {
            base_url: model.base_url.clone(),
            api: model.api,
            api_key: model.api_key.clone(),
            ..Provider::default()
        };
        let keyed = || {
            let order = ["deepseek", "openai", "anthropic"]
                .into_iter()
                .chain(providers.keys().map(String::as_str));
            order
                .filter_map(|name| Some((name, providers.get(name)?)))
                .find(|(_, provider)| provider.key().is_some())
        };
        let (provider_name, provider, name) = match prefixed {
            Some(found) => found,
            None if custom.base_url.is_some() => (
                CUSTOM,
                &custom,
                name.map(|n| n.strip_prefix("custom:").unwrap_or(n)),
            ),
            None => keyed()
                .map(|(found, provider)| (found, provider, name))
                .ok_or_else(|| ConfigError(NO_MODEL.into()))?,
        };
        let Some(name) = name
            .filter(|name| !name.is_empty())
            .or(provider.default_model.as_deref())
        else {
            return Err(ConfigError(match provider_name {
                CUSTOM => {
                    "a server is set but no model; set TROUPE_MODEL or `model.name` to a model that it serves".into()
                }
                _ => format!("name the model as `{provider_name}:NAME`"),
            }));
        };
        if let Some(variable) = provider
            .api_key_env
            .as_ref()
            .filter(|_| !provider.is_usable())
        {
            return Err(ConfigError(format!(
                "provider `{provider_name}` needs a key; set {variable}"
            )));
        }
        let base_url = provider
            .base_url
            .as_deref()
            .unwrap_or_default()
            .trim()
            .trim_end_matches('/');
        let base_url = base_url
            .strip_suffix("/chat/completions")
            .unwrap_or(base_url)
            .to_owned();
        let api = provider.api.unwrap_or_else(|| guess_api(&base_url, name));
        if api != Api::Local
            && !["http://", "https://"]
                .iter()
                .any(|scheme| base_url.to_lowercase().starts_with(scheme))
        {
            return Err(ConfigError(format!(
                "the base URL `{base_url}` of provider `{provider_name}` must begin with http:// or https://"
            )));
        }
        let mut spec = ModelSpec {
            provider: provider_name.into(),
            name: name.into(),
            api,
            context_window: UNKNOWN_WINDOW,
            max_output_tokens: None,
            // Whoever names a model for images says that the usual one cannot see.
            vision: provider_name == CUSTOM && model.vision_model.is_none(),
            params: serde_json::Map::new(),
            price: None,
        };
        provider.describe(&mut spec);
        provider
            .models
            .get(name)
            .iter()
            .for_each(|facts| facts.describe(&mut spec));
        Ok(Endpoint {
            spec,
            base_url,
            key: provider.key(),
            probe: model.probe.unwrap_or(true),
        })
    }

    /// Models that can be chosen by name, the configured one first.
    pub fn known_models(&self) -> Vec<String> {
        let mut names: Vec<String> = self
            .model(None)
            .iter()
            .map(|endpoint| endpoint.spec.label())
            .collect();
        for (name, provider) in self
            .settings
            .providers
            .iter()
            .filter(|(_, provider)| provider.is_usable())
        {
            for label in provider
                .default_model
                .iter()
                .chain(provider.models.keys())
                .map(|model| format!("{name}:{model}"))
            {
                if !names.contains(&label) {
                    names.push(label);
                }
            }
        }
        names
    }
}

fn guess_api(base_url: &str, model: &str) -> Api {
    match base_url.split('/').nth(2).unwrap_or_default() {
        "api.openai.com" => Api::OpenAiChat,
        "api.anthropic.com" => Api::Anthropic,
        host if host == "api.deepseek.com"
            || model.starts_with("deepseek-") && !model.contains(':') =>
        {
            Api::DeepSeek
        }
        _ => Api::Chat,
    }
}
