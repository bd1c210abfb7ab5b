//! From a model's name to its provider, address and key.

use crate::{Config, ConfigError, Provider, Secret, ToolChoice, effort};
use troupe_core::model::{Api, ModelSpec, Quirk, ServedModel, ToolStyle};

const UNKNOWN_WINDOW: u32 = 128_000;
/// Ollama sets memory aside for the whole window, so it is not given all that a model could take.
const OLLAMA_WINDOW: u32 = 32_768;
const OLLAMA_TEXT_WINDOW: u32 = 16_384;
const OLLAMA_PORT: u16 = 11434;
/// Below this, a model does far better with code blocks than with calls.
const SMALL_PARAMETERS: u64 = 6_500_000_000;
/// The provider that `model.base_url` describes.
const CUSTOM: &str = "custom";

/// With no model named, the first provider that has a key is used. A person's own lie between these.
const FIRST_CHOICES: [&str; 3] = ["deepseek", "openai", "anthropic"];
const LAST_CHOICES: [&str; 4] = ["gemini", "qwen", "kimi", "glm"];

/// A model, with the address and the key to reach it.
#[derive(Clone, Debug, PartialEq)]
pub struct Endpoint {
    pub spec: ModelSpec,
    pub base_url: String,
    pub key: Option<Secret>,
    pub probe: bool,
    pub tools: ToolChoice,
    /// Which facts come from the settings, and so hold whatever the server says.
    pub(crate) has_api: bool,
    pub(crate) has_window: bool,
    pub(crate) has_vision: bool,
    pub(crate) effort: Option<crate::Effort>,
}

impl Endpoint {
    /// Whether to ask the server about the model. A hosted one whose window is known has nothing to add.
    pub fn is_worth_asking(&self) -> bool {
        !(self.has_window && self.base_url.starts_with("https://"))
    }

    /// The model as it is to be asked, given what its server says. Also gives the reason, if troupe
    /// chose the text style by itself.
    pub fn spec_as_served(&self, served: ServedModel) -> (ModelSpec, Option<String>) {
        let mut spec = self.spec.clone();
        if !self.has_api {
            spec.api = served.api.unwrap_or(spec.api);
        }
        if !self.has_vision {
            spec.vision = served.vision.unwrap_or(spec.vision);
        }
        let reason = self.reason_for_text(served);
        if self.tools == ToolChoice::Text || reason.is_some() {
            spec.tool_style = ToolStyle::Text;
        }
        if !self.has_window {
            let usual = match (spec.api, spec.tool_style) {
                (Api::Ollama, ToolStyle::Native) => OLLAMA_WINDOW,
                (Api::Ollama, ToolStyle::Text) => OLLAMA_TEXT_WINDOW,
                _ => UNKNOWN_WINDOW,
            };
            let window = served.window.unwrap_or(usual);
            spec.context_window = window.min(served.largest_window.unwrap_or(window));
        }
        if let Some(effort) = self.effort {
            spec.params
                .extend(effort::params(effort, &spec, host(&self.base_url)));
        }
        (spec, reason)
    }

    fn reason_for_text(&self, served: ServedModel) -> Option<String> {
        if self.tools != ToolChoice::Auto {
            return None;
        }
        if served.takes_tools == Some(false) {
            return Some("has no tools in its template".into());
        }
        let parameters = served
            .parameters
            .or_else(|| size_in_name(&self.spec.name))?;
        let billions = parameters as f64 / 1e9;
        (parameters < SMALL_PARAMETERS).then(|| format!("is a small model ({billions:.1}B)"))
    }
}

/// The parameters that a name such as `qwen3:4b` states. `30b-a3b` has thirty billion.
fn size_in_name(name: &str) -> Option<u64> {
    let name = name.to_lowercase();
    let size = |word: &str| {
        let (number, unit) = match word.strip_suffix('b') {
            Some(number) => (number, 1e9),
            // `1m` is a window.
            None => (
                word.strip_suffix('m').filter(|number| number.len() == 3)?,
                1e6,
            ),
        };
        if !word.starts_with(char::is_numeric) {
            return None;
        }
        let number: f64 = number.parse().ok()?;
        Some((number * unit) as u64)
    };
    name.split(['-', ':', '/', '_']).filter_map(size).max()
}

fn host(base_url: &str) -> &str {
    base_url.split('/').nth(2).unwrap_or_default()
}

fn is_http(url: &str) -> bool {
    let url = url.to_lowercase();
    url.starts_with("http://") || url.starts_with("https://")
}

/// The address in `OLLAMA_HOST`, which may lack its scheme and its port.
fn ollama_url(typed: &str) -> String {
    let typed = typed
        .trim()
        .trim_end_matches('/')
        .replace("0.0.0.0", "127.0.0.1");
    if typed.contains("://") {
        format!("{typed}/v1")
    } else if typed.starts_with(':') {
        format!("http://127.0.0.1{typed}/v1")
    } else if typed.contains(':') && !typed.ends_with(']') {
        format!("http://{typed}/v1")
    } else {
        format!("http://{typed}:{OLLAMA_PORT}/v1")
    }
}

impl Provider {
    fn key(&self) -> Option<Secret> {
        let key = match &self.api_key {
            Some(key) => key.0.clone(),
            None => std::env::var(self.api_key_env.as_ref()?).ok()?,
        };
        let key = key.trim();
        if key.is_empty() {
            return None;
        }
        Some(Secret(key.to_owned()))
    }

    /// Whether it has its key, or needs none.
    pub fn is_usable(&self) -> bool {
        self.api_key_env.is_none() || self.key().is_some()
    }
}

/// The provider that a typed name leads to.
struct Selection<'a> {
    provider_name: &'a str,
    provider: &'a Provider,
    /// The typed name, without the provider's prefix.
    model_name: Option<&'a str>,
}

impl<'a> Selection<'a> {
    /// The model that was named, or else the provider's default.
    fn model_or_default(&self) -> Result<&'a str, ConfigError> {
        let named = self.model_name.filter(|name| !name.is_empty());
        if let Some(name) = named.or(self.provider.default_model.as_deref()) {
            return Ok(name);
        }
        if self.provider_name == CUSTOM {
            return Err(ConfigError::ServerWithoutModel);
        }
        Err(ConfigError::ProviderWithoutModel {
            provider: self.provider_name.to_owned(),
        })
    }
}

impl Config {
    /// A session's own model: `name`, or the configured one, with the facts under `[model]`.
    pub fn model(&self, name: Option<&str>) -> Result<Endpoint, ConfigError> {
        let mut endpoint = self.other_model(name.or(self.settings.model.name.as_deref()))?;
        self.settings.model.apply_to(&mut endpoint);
        endpoint.effort = self.settings.model.effort;
        Ok(endpoint)
    }

    /// Where Ollama serves `name`, if not at its usual address and no setting says.
    fn moved_ollama(&self, name: &str) -> Option<String> {
        if !self.is_built_in(&["providers", "ollama", "base_url"]) {
            return None;
        }
        if let Ok(host) = std::env::var("OLLAMA_HOST")
            && !host.trim().is_empty()
        {
            return Some(ollama_url(&host));
        }
        let model = &self.settings.model;
        if model.name.as_deref()?.trim_start_matches("ollama:") != name {
            return None;
        }
        // `--model ollama:NAME` never sends to a hosted server what was meant to stay at home.
        model
            .base_url
            .clone()
            .filter(|url| url.starts_with("http://"))
    }

    /// A model as its provider describes it: a fallback, or one that looks at images.
    pub fn other_model(&self, name: Option<&str>) -> Result<Endpoint, ConfigError> {
        let model = &self.settings.model;
        let custom = Provider {
            base_url: model.base_url.clone(),
            api: model.api,
            api_key: model.api_key.clone(),
            ..Provider::default()
        };
        let selection = self.select_provider(name.map(str::trim), &custom)?;
        let name = selection.model_or_default()?;
        self.endpoint(selection.provider_name, selection.provider, name)
    }

    /// The provider in the name's prefix, else `custom` if it has an address, else the first with a key.
    fn select_provider<'a>(
        &'a self,
        name: Option<&'a str>,
        custom: &'a Provider,
    ) -> Result<Selection<'a>, ConfigError> {
        if let Some(selection) = name.and_then(|name| self.select_by_prefix(name)) {
            return Ok(selection);
        }
        if custom.base_url.is_some() {
            return Ok(Selection {
                provider_name: CUSTOM,
                provider: custom,
                model_name: name.map(|name| name.strip_prefix("custom:").unwrap_or(name)),
            });
        }
        let (provider_name, provider) =
            self.first_provider_with_key().ok_or(ConfigError::NoModel)?;
        Ok(Selection {
            provider_name,
            provider,
            model_name: name,
        })
    }

    /// Reads `name` as `provider` or `provider:model`, unless it is likelier to be a model at `model.base_url`.
    fn select_by_prefix<'a>(&'a self, name: &'a str) -> Option<Selection<'a>> {
        let (prefix, model_name) = match name.split_once(':') {
            Some((prefix, rest)) => (prefix, Some(rest)),
            None => (name, None),
        };
        let provider = self.settings.providers.get(prefix)?;
        if self.settings.model.base_url.is_some() {
            // Ollama's library has these names too, and a key for them is no wish to leave home.
            if LAST_CHOICES.contains(&prefix)
                && self.is_built_in(&["providers", prefix, "base_url"])
            {
                return None;
            }
            // A server's own model may be called `deepseek:7b`.
            if model_name.is_none() || !provider.is_usable() {
                return None;
            }
        }
        Some(Selection {
            provider_name: prefix,
            provider,
            model_name,
        })
    }

    fn first_provider_with_key(&self) -> Option<(&str, &Provider)> {
        let providers = &self.settings.providers;
        let others = providers
            .keys()
            .map(String::as_str)
            .filter(|name| !LAST_CHOICES.contains(name));
        let order = FIRST_CHOICES.into_iter().chain(others).chain(LAST_CHOICES);
        order
            .filter_map(|name| Some((name, providers.get(name)?)))
            .find(|(_, provider)| provider.key().is_some())
    }

    /// The address at which a provider serves the model `name`, without the path of a request.
    fn base_url(&self, provider_name: &str, provider: &Provider, name: &str) -> String {
        let moved = if provider_name == "ollama" {
            self.moved_ollama(name)
        } else {
            None
        };
        let typed = moved.as_deref().or(provider.base_url.as_deref());
        let url = typed.unwrap_or_default().trim().trim_end_matches('/');
        url.strip_suffix("/chat/completions")
            .unwrap_or(url)
            .to_owned()
    }

    fn endpoint(
        &self,
        provider_name: &str,
        provider: &Provider,
        name: &str,
    ) -> Result<Endpoint, ConfigError> {
        if let Some(variable) = &provider.api_key_env
            && !provider.is_usable()
        {
            return Err(ConfigError::MissingKey {
                provider: provider_name.to_owned(),
                variable: variable.clone(),
            });
        }
        let base_url = self.base_url(provider_name, provider, name);
        if base_url == crate::secrets::UNSAVED_URL {
            return Err(ConfigError::UnsavedBaseUrl);
        }
        let api = provider
            .api
            .unwrap_or_else(|| guess_api(provider_name, &base_url, name));
        if api != Api::Local && !is_http(&base_url) {
            return Err(ConfigError::BadBaseUrl {
                provider: provider_name.to_owned(),
            });
        }
        let model = &self.settings.model;
        let mut spec = ModelSpec::new(provider_name, name, api, UNKNOWN_WINDOW);
        // Whoever names a model for images says that the usual one cannot see.
        spec.vision = provider_name == CUSTOM && model.vision_model.is_none();
        spec.quirks
            .extend(known_quirk(provider_name, &base_url, name));
        let mut endpoint = Endpoint {
            spec,
            base_url,
            key: provider.key(),
            probe: model.probe.unwrap_or(true),
            tools: ToolChoice::Auto,
            has_api: provider.api.is_some(),
            has_window: false,
            has_vision: false,
            effort: None,
        };
        provider.apply_to(&mut endpoint);
        if let Some(facts) = provider.models.get(name) {
            facts.apply_to(&mut endpoint);
        }
        Ok(endpoint)
    }

    /// Models that can be chosen by name, the configured one first.
    pub fn known_models(&self) -> Vec<String> {
        let mut names: Vec<String> = Vec::new();
        if let Ok(endpoint) = self.model(None) {
            names.push(endpoint.spec.label());
        }
        for (name, provider) in &self.settings.providers {
            if !provider.is_usable() {
                continue;
            }
            for model in provider.default_model.iter().chain(provider.models.keys()) {
                let label = format!("{name}:{model}");
                if !names.contains(&label) {
                    names.push(label);
                }
            }
        }
        names
    }
}

/// The quirks that no error would reveal, or that every switch of model would run into.
fn known_quirk(provider: &str, base_url: &str, model: &str) -> Option<Quirk> {
    let is_openrouter = provider == "openrouter" || host(base_url) == "openrouter.ai";
    if is_openrouter && model.contains("claude") {
        return Some(Quirk::CacheMarks);
    }
    let is_gemini = provider == "gemini" || host(base_url) == "generativelanguage.googleapis.com";
    is_gemini.then_some(Quirk::SignedCalls)
}

fn guess_api(provider: &str, base_url: &str, model: &str) -> Api {
    if provider == "ollama" {
        return Api::Ollama;
    }
    match host(base_url) {
        "api.openai.com" => return Api::OpenAiChat,
        "api.anthropic.com" => return Api::Anthropic,
        "api.deepseek.com" => return Api::DeepSeek,
        _ => {}
    }
    if model.starts_with("deepseek-") && !model.contains(':') {
        Api::DeepSeek
    } else {
        Api::Chat
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_states_its_whole_size_or_none() {
        for (name, millions) in [
            ("qwen3:4b-instruct-q4_K_M", Some(4000)),
            ("Qwen/Qwen3-30B-A3B", Some(30_000)),
            ("HuggingFaceTB/SmolLM2-135M-Instruct", Some(135)),
            ("llama3.2:1.5b", Some(1500)),
            ("qwen-long-1m", None),
            ("mixtral:8x7b", None),
            ("infb", None),
        ] {
            assert_eq!(
                size_in_name(name),
                millions.map(|n| n * 1_000_000),
                "{name}"
            );
        }
    }

    #[test]
    fn ollama_s_own_variable_may_lack_a_scheme_or_a_port() {
        for (typed, url) in [
            ("0.0.0.0", "http://127.0.0.1:11434/v1"),
            (":8080", "http://127.0.0.1:8080/v1"),
            ("box:8080", "http://box:8080/v1"),
            ("https://box/", "https://box/v1"),
        ] {
            assert_eq!(ollama_url(typed), url);
        }
    }
}
