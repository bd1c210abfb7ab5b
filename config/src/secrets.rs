//! Which settings are secrets, so that they can be kept from logs, commands and the model.

use crate::{
    Config, EnvGrant, SearchEngine, document::leaves, expand_variables, layers::flag_layer,
    schema::expand_noting,
};
use toml::Value;
use troupe_core::{event::Choices, secrets::is_secret_name};

/// What is saved in the place of a base URL that holds credentials.
pub(crate) const UNSAVED_URL: &str = "unsaved";

impl Config {
    /// The keys that troupe itself holds, by name.
    pub fn secrets(&self) -> Vec<(String, String)> {
        let mut secrets = Vec::new();
        for layer in &self.layers {
            for (path, value) in leaves(&layer.table) {
                if path.last().is_some_and(|key| key == "api_key")
                    && let Some(key) = value.as_str()
                {
                    secrets.push(("API_KEY".to_owned(), key.trim().to_owned()));
                }
            }
        }
        for provider in self.settings.providers.values() {
            if let Some(variable) = &provider.api_key_env
                && let Ok(key) = std::env::var(variable)
            {
                secrets.push((variable.clone(), key.trim().to_owned()));
            }
        }
        for engine in SearchEngine::ALL {
            if let (_, Some(key)) = self.settings.web.engine(*engine) {
                secrets.push(("SEARCH_KEY".to_owned(), key));
            }
        }
        secrets.retain(|(_, value)| !value.is_empty());
        secrets
    }

    /// Those of them that are for models, which no child is ever given.
    pub fn provider_keys(&self) -> Vec<String> {
        let search_keys = SearchEngine::ALL
            .iter()
            .filter_map(|engine| self.settings.web.engine(*engine).1);
        let search_keys: Vec<String> = search_keys.collect();
        let keys = self.secrets().into_iter().map(|(_, value)| value);
        keys.filter(|key| !search_keys.contains(key)).collect()
    }

    /// Warns of each variable that an MCP server names and would get empty.
    pub(crate) fn warn_of_server_variables(&mut self) {
        let mut warnings = Vec::new();
        for (name, server) in self
            .settings
            .mcp
            .iter()
            .filter(|(_, server)| !server.disabled)
        {
            let mut texts: Vec<&String> = server
                .command
                .iter()
                .chain(&server.args)
                .chain(&server.url)
                .collect();
            texts.extend(server.headers.values().map(|value| &value.0));
            if let EnvGrant::Values(values) = &server.env {
                texts.extend(values.values().map(|value| &value.0));
            }
            let mut unset: Vec<String> = Vec::new();
            for text in texts {
                expand_noting(text, |variable, value| {
                    if value.is_none() {
                        unset.push(variable.to_owned());
                    }
                });
            }
            if !unset.is_empty() {
                let names = unset.join("}, ${");
                warnings.push(format!("the MCP server `{name}` needs ${{{names}}}, which is left empty; set it in your environment"));
            }
            let keys = self.provider_keys();
            for (variable, _) in server
                .env
                .resolve()
                .iter()
                .filter(|(_, value)| keys.contains(value))
            {
                warnings.push(format!("the MCP server `{name}` is not given {variable}, since that is a provider's key; make it a key of its own"));
            }
        }
        self.warnings.extend(warnings);
    }

    /// Credentials that are granted to a child, and still kept from the model.
    fn granted_secrets(&self) -> Vec<(String, String)> {
        let mut granted = Vec::new();
        for server in self.settings.mcp.values() {
            granted.extend(server.env.resolve());
        }
        granted.extend(self.settings.sandbox.env.resolve());
        for server in self.settings.mcp.values() {
            for (name, value) in &server.headers {
                granted.push((name.replace("orization", ""), header_token(&value.0)));
            }
            // A failure quotes the URL, and a server may echo its arguments.
            for text in server.url.iter().chain(&server.args) {
                let expanded = expand_noting(text, |name, value| {
                    granted.push((name.to_owned(), value.unwrap_or_default().to_owned()));
                });
                let pairs = query_pairs(&expanded);
                granted.extend(pairs.map(|(name, value)| (name.to_owned(), value.to_owned())));
            }
        }
        granted.retain(|(name, _)| is_secret_name(name));
        granted
    }

    /// Everything that is kept from the model: [`Self::secrets`], then those granted to a child.
    pub fn all_secrets(&self) -> Vec<(String, String)> {
        let mut secrets = self.secrets();
        secrets.extend(self.granted_secrets());
        secrets
    }

    /// Takes the secrets out of choices that are to be saved. A base URL leaves a mark, since a run
    /// that went on without it would send its files to another provider.
    pub fn drop_secrets(choices: &mut Choices) {
        let saved = |pair: String| {
            if Self::is_secret_pair(&pair) {
                unsaved_url_mark(&pair)
            } else {
                Some(pair)
            }
        };
        choices.settings = choices.settings.drain(..).filter_map(saved).collect();
    }

    /// Whether a `key=value` pair holds a secret, and so must not be saved with a session.
    pub(crate) fn is_secret_pair(pair: &str) -> bool {
        let Ok(document) = flag_layer(pair) else {
            return false;
        };
        leaves(&document.table)
            .iter()
            .any(|(path, value)| holds_secret(path, value))
    }
}

/// The pair that is saved for `pair`, if that sets a base URL.
pub(crate) fn unsaved_url_mark(pair: &str) -> Option<String> {
    let (key, _) = pair.split_once('=')?;
    let is_base_url = key.trim().ends_with(".base_url");
    is_base_url.then(|| format!("{key}={UNSAVED_URL}"))
}

/// The last word of a header's value, which leaves out a scheme such as `Bearer`.
fn header_token(value: &str) -> String {
    let expanded = expand_variables(value);
    let token = expanded.split_whitespace().last().unwrap_or_default();
    token.to_owned()
}

/// Whether the setting at `path` must not be shown or saved.
pub fn holds_secret(path: &[String], value: &Value) -> bool {
    let has_secret_name = path
        .last()
        .is_some_and(|key| key != "api_key_env" && is_secret_name(key));
    if has_secret_name {
        return true;
    }
    let parent = path.len().checked_sub(2).map(|n| path[n].as_str());
    parent == Some("headers") || has_url_with_credentials(value)
}

fn has_url_with_credentials(value: &Value) -> bool {
    match value {
        Value::String(text) => text.split_whitespace().any(is_url_with_credentials),
        Value::Array(items) => items.iter().any(has_url_with_credentials),
        _ => false,
    }
}

/// Whether a URL holds a password, a token in the place of a user, or a secret in its query.
fn is_url_with_credentials(text: &str) -> bool {
    let Some((scheme, rest)) = text.split_once("://") else {
        return false;
    };
    let authority = rest.split('/').next().unwrap_or_default();
    let login = authority.rsplit_once('@').map_or("", |(login, _)| login);
    let password = match login.split_once(':') {
        Some((_, password)) => password,
        None if scheme.to_lowercase().contains("http") => login,
        // Such as the `git` of `ssh://git@host`.
        None => "",
    };
    is_literal(password)
        || query_pairs(rest).any(|(name, value)| is_secret_name(name) && is_literal(value))
}

/// The `name=value` pairs of a URL's query, or the one that an argument is.
fn query_pairs(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.split(['?', '&'])
        .filter_map(|pair| pair.split_once('='))
}

/// Whether `text` gives a value itself, and does not only name a variable that has one.
fn is_literal(text: &str) -> bool {
    let is_reference = text.starts_with("${") && text.ends_with('}') && !text.contains(":-");
    !text.is_empty() && !is_reference
}

#[cfg(test)]
mod tests {
    use crate::{Config, Dirs};
    use troupe_core::event::Choices;

    #[test]
    fn a_key_in_a_server_s_arguments_is_secret_though_it_has_a_default() {
        let folder = tempfile::tempdir().unwrap();
        let dirs = Dirs::at(folder.path().join("home"));
        let choices = Choices {
            settings: vec!["mcp.docs.args=['${TROUPE_UNSET_KEY:-0123456789}']".to_owned()],
            ..Choices::default()
        };
        let config = Config::load(&dirs, folder.path(), &choices).unwrap();
        let secret = ("TROUPE_UNSET_KEY".to_owned(), "0123456789".to_owned());
        assert!(config.granted_secrets().contains(&secret));
    }

    #[test]
    fn a_pair_whose_url_holds_credentials_is_secret() {
        for pair in [
            "model.base_url=https://me:pw@host/v1",
            "providers.own={base_url='https://t0ken@host'}",
            "mcp.docs.url=https://host/mcp?page=1&token=abc",
            "mcp.docs.url=https://host/mcp?token=${TOKEN:-abc}",
            "mcp.docs.args=['--database=postgres://me:pw@db/app']",
            "mcp.docs.env.DATABASE=postgres://me:pw@db/app",
        ] {
            assert!(Config::is_secret_pair(pair), "{pair}");
        }
    }

    #[test]
    fn a_pair_whose_url_holds_no_credentials_is_not_secret() {
        for pair in [
            "model.base_url=http://host:8080/v1",
            "mcp.docs.url=https://host/@me/mcp?page=1",
            "mcp.docs.url=https://me:${PASSWORD}@host/mcp?token=${TOKEN}",
            "mcp.docs.args=['ssh://git@host/docs']",
        ] {
            assert!(!Config::is_secret_pair(pair), "{pair}");
        }
    }
}
