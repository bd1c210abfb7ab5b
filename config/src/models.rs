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

const NO_MODEL: &str = "no model is set. There are three ways to get one:
  1. A provider's key:    export DEEPSEEK_API_KEY=…  (or OPENAI_API_KEY, ANTHROPIC_API_KEY)
  2. Your own server:     --model ollama:NAME, or export TROUPE_BASE_URL=URL TROUPE_MODEL=NAME
  3. The embedded model:  --model local:HuggingFaceTB/SmolLM2-135M-Instruct";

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
    /// A hosted model whose window is known has nothing to add.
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
        let number: f64 = number
            .parse()
            .ok()
            .filter(|_| word.starts_with(char::is_numeric))?;
        Some((number * unit) as u64)
    };
    name.split(['-', ':', '/', '_']).filter_map(size).max()
}

fn host(base_url: &str) -> &str {
    base_url.split('/').nth(2).unwrap_or_default()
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
        self.settings.model.describe(&mut endpoint);
        endpoint.effort = self.settings.model.effort;
        Ok(endpoint)
    }

    /// Where Ollama serves `name`, if not at its usual address and no setting says.
    fn moved_ollama(&self, name: &str) -> Option<String> {
        if !self.is_built_in(&["providers", "ollama", "base_url"]) {
            return None;
        }
        let model = &self.settings.model;
        let serves_it = model
            .name
            .as_deref()
            .map(|own| own.trim_start_matches("ollama:"))
            == Some(name);
        let from_ollama = || {
            std::env::var("OLLAMA_HOST")
                .ok()
                .filter(|host| !host.trim().is_empty())
        };
        let own_server = model.base_url.clone().filter(|_| serves_it);
        // `--model ollama:NAME` never sends to a hosted server what was meant to stay at home.
        let own_server = own_server.filter(|url| url.starts_with("http://"));
        from_ollama().map(|host| ollama_url(&host)).or(own_server)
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
            // Ollama's library has these names too, and a key for them is no wish to leave home.
            let is_as_built = || self.is_built_in(&["providers", prefix, "base_url"]);
            if model.base_url.is_some() && LAST_CHOICES.contains(&prefix.as_str()) && is_as_built()
            {
                return None;
            }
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
            let others = providers.keys().map(String::as_str);
            let order = FIRST_CHOICES
                .into_iter()
                .chain(others.filter(|name| !LAST_CHOICES.contains(name)))
                .chain(LAST_CHOICES);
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
        let moved = self
            .moved_ollama(name)
            .filter(|_| provider_name == "ollama");
        let base_url = moved
            .as_deref()
            .or(provider.base_url.as_deref())
            .unwrap_or_default()
            .trim()
            .trim_end_matches('/');
        let base_url = base_url
            .strip_suffix("/chat/completions")
            .unwrap_or(base_url)
            .to_owned();
        let api = provider.api.unwrap_or_else(|| match provider_name {
            "ollama" => Api::Ollama,
            _ => guess_api(&base_url, name),
        });
        if api != Api::Local
            && !["http://", "https://"]
                .iter()
                .any(|scheme| base_url.to_lowercase().starts_with(scheme))
        {
            return Err(ConfigError(format!(
                "the base URL `{base_url}` of provider `{provider_name}` must begin with http:// or https://"
            )));
        }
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
        provider.describe(&mut endpoint);
        if let Some(facts) = provider.models.get(name) {
            facts.describe(&mut endpoint);
        }
        Ok(endpoint)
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

/// The quirks that no error would reveal, or that every switch of model would run into.
fn known_quirk(provider: &str, base_url: &str, model: &str) -> Option<Quirk> {
    let is_openrouter = provider == "openrouter" || host(base_url) == "openrouter.ai";
    if is_openrouter && model.contains("claude") {
        return Some(Quirk::CacheMarks);
    }
    let is_gemini = provider == "gemini" || host(base_url) == "generativelanguage.googleapis.com";
    is_gemini.then_some(Quirk::SignedCalls)
}

fn guess_api(base_url: &str, model: &str) -> Api {
    match host(base_url) {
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
