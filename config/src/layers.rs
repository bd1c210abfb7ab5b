//! Stacks the layers of settings and remembers where each value came from.

use crate::{
    ConfigError, Dirs, Project, SearchEngine, Settings,
    document::{Document, KeyPath, leaves, merge, nested, suggestion},
    untrusted,
};
use std::{collections::BTreeMap, path::Path, sync::LazyLock};
use toml::{Table, Value};
use troupe_core::{
    event::{Choices, Preset},
    policy::Mode,
    secrets::is_secret_name,
};

static BUILT_IN: LazyLock<Table> = LazyLock::new(|| {
    concat!(
        include_str!("../settings.toml"),
        include_str!("../modes.toml"),
        include_str!("../presets.toml")
    )
    .parse()
    .expect("the built-in settings are valid TOML")
});

const BUILT_IN_NAME: &str = "built-in";
const FLAG: &str = "-c ";
const VARIABLES: [(&str, &str); 3] = [
    ("TROUPE_MODEL", "name"),
    ("TROUPE_BASE_URL", "base_url"),
    ("TROUPE_API_KEY", "api_key"),
];

/// A value in force, and the layer that set it.
#[derive(Debug, serde::Serialize)]
pub struct Origin {
    pub key: String,
    pub value: Value,
    pub source: String,
}

#[derive(Clone, Debug)]
pub struct Config {
    pub settings: Settings,
    pub dirs: Dirs,
    pub project: Project,
    /// What was ignored, and why.
    pub warnings: Vec<String>,
    layers: Vec<Document>,
    secret_pairs: Vec<String>,
}

impl Config {
    pub fn load(dirs: &Dirs, cwd: &Path, choices: &Choices) -> Result<Self, ConfigError> {
        let project = Project::find(dirs, cwd);
        let mut stack = Stack {
            layers: vec![Document::of(BUILT_IN_NAME.into(), BUILT_IN.clone())],
            merged: BUILT_IN.clone(),
        };
        let mut warnings = Vec::new();
        for file in [dirs.model_file(), dirs.settings_file()] {
            Document::read(&file)?
                .into_iter()
                .try_for_each(|user| stack.push(user.of_settings()?))?;
        }
        let trust = project.trust()?;
        let mut untrusted_layer = None;
        for (file, mut document) in project.documents(dirs, trust.network, &mut warnings)? {
            document.check::<Settings>(&stack.merged)?;
            if trust.covers(&file) {
                stack.push(document)?;
            } else if file.name == crate::project::SETTINGS_FILE {
                untrusted_layer = Some(document);
            } else {
                warnings.push(format!(
                    "{} is ignored until you review it and run `troupe trust`",
                    document.name
                ));
            }
        }
        let mut later = environment();
        later.extend(
            choices
                .settings
                .iter()
                .map(|pair| flag(pair))
                .collect::<Result<Vec<_>, _>>()?,
        );
        stack.apply_profile(&later, choices)?;
        if let Some(mut document) = untrusted_layer {
            let ignored = untrusted::narrow(&mut document.table, &stack.merged);
            if !ignored.is_empty() {
                let keys = ignored.join(", ");
                warnings.push(format!(
                    "{}: {keys} ignored until you review the file and run `troupe trust`",
                    document.name
                ));
            }
            stack.push(document)?;
        }
        later
            .into_iter()
            .try_for_each(|document| stack.push(document))?;
        let mut settings: Settings =
            Document::of("the settings".into(), stack.merged).check(&Table::new())?;
        // No layer can uncover what another hides.
        let hidden = stack
            .layers
            .iter()
            .filter_map(|layer| layer.table.get("sandbox")?.get("hidden")?.as_array());
        settings.sandbox.hidden = hidden
            .flatten()
            .filter_map(|path| Some(path.as_str()?.to_owned()))
            .collect();
        settings
            .validate()
            .map_err(|(key, fault)| ConfigError(format!("`{key}` {fault}")))?;
        let secret_pairs = choices
            .settings
            .iter()
            .filter(|pair| Self::is_secret_pair(pair))
            .cloned()
            .collect();
        let mut config = Self {
            settings,
            dirs: dirs.clone(),
            project,
            warnings,
            layers: stack.layers,
            secret_pairs,
        };
        for mode in Mode::ALL {
            let is_set = |key| !config.is_built_in(&["modes", mode.as_str(), key]);
            if is_set("max_steps") && !is_set("renewals") {
                config.settings.modes.forbid_renewals(*mode);
            }
        }
        config
            .warnings
            .extend(config.check_hidden().err().map(|fault| fault.0));
        Ok(config)
    }

    /// A new run is refused for this. A stored one is only warned, since its saved flags cannot be corrected.
    pub fn check_hidden(&self) -> Result<(), ConfigError> {
        match self
            .settings
            .sandbox
            .hidden
            .iter()
            .find(|path| crate::dirs::is_pattern(path))
        {
            Some(pattern) => Err(ConfigError(format!(
                "`sandbox.hidden` takes paths, so `{pattern}` would hide nothing; name each file or folder"
            ))),
            None => Ok(()),
        }
    }

    /// The choices that these settings were loaded with, and that no log may hold.
    pub fn unsaved_choices(&self) -> Choices {
        Choices {
            settings: self.secret_pairs.clone(),
            ..Choices::default()
        }
    }

    /// The last layer to set a key or a table.
    pub fn source_of(&self, path: &[&str]) -> String {
        let sets = |layer: &&Document| {
            path[1..]
                .iter()
                .fold(layer.table.get(path[0]), |value, key| value?.get(key))
                .is_some()
        };
        self.layers
            .iter()
            .rfind(sets)
            .map(|layer| layer.place(&path.iter().map(|&key| key.into()).collect::<KeyPath>()))
            .unwrap_or_default()
    }

    pub(crate) fn is_built_in(&self, path: &[&str]) -> bool {
        self.source_of(path) == BUILT_IN_NAME
    }

    /// Whether a `-c` flag sets this key.
    pub fn is_flagged(&self, path: &[&str]) -> bool {
        self.source_of(path).starts_with(FLAG)
    }

    /// Every value in force, with secrets hidden.
    pub fn origins(&self) -> Vec<Origin> {
        let mut latest: BTreeMap<KeyPath, (&Value, &Document)> = BTreeMap::new();
        for layer in &self.layers {
            latest.extend(
                leaves(&layer.table)
                    .into_iter()
                    .map(|(path, value)| (path, (value, layer))),
            );
        }
        let origin = |(path, (value, layer)): (KeyPath, (&Value, &Document))| Origin {
            value: if holds_secret(&path, value) && value.is_str() {
                "[secret]".into()
            } else {
                value.clone()
            },
            source: layer.place(&path),
            key: path.join("."),
        };
        latest.into_iter().map(origin).collect()
    }

    /// The keys that troupe itself holds, by name.
    pub fn secrets(&self) -> Vec<(String, String)> {
        let mut secrets = Vec::new();
        for layer in &self.layers {
            let held = leaves(&layer.table)
                .into_iter()
                .filter(|(path, _)| path.last().is_some_and(|key| key == "api_key"));
            secrets.extend(held.filter_map(|(_, value)| {
                Some(("API_KEY".to_owned(), value.as_str()?.trim().to_owned()))
            }));
        }
        let named = self
            .settings
            .providers
            .values()
            .filter_map(|provider| provider.api_key_env.clone());
        secrets.extend(
            named.filter_map(|name| {
                Some((name.clone(), std::env::var(name).ok()?.trim().to_owned()))
            }),
        );
        secrets.extend(
            SearchEngine::ALL
                .iter()
                .filter_map(|e| Some(("SEARCH_KEY".into(), self.settings.web.engine(*e).1?))),
        );
        secrets.retain(|(_, value)| !value.is_empty());
        secrets
    }

    /// Credentials that are granted to a child, and still kept from the model.
    pub fn granted_secrets(&self) -> Vec<(String, String)> {
        let servers = self.settings.mcp.values();
        let headers = servers.clone().flat_map(|server| &server.headers);
        let token = |value: &str| {
            crate::expand_variables(value)
                .split_whitespace()
                .last()
                .unwrap_or_default()
                .to_owned()
        };
        let mut granted: Vec<_> = servers
            .map(|s| &s.env)
            .chain([&self.settings.sandbox.env])
            .flat_map(|env| env.resolve())
            .collect();
        granted
            .extend(headers.map(|(name, value)| (name.replace("orization", ""), token(&value.0))));
        granted.retain(|(name, _)| is_secret_name(name));
        granted
    }

    /// A preset with those that it extends, merged key by key.
    pub fn preset(&self, name: &str) -> Result<Preset, ConfigError> {
        let presets = &self.settings.presets;
        let (mut preset, mut instructions) = (
            Preset {
                name: name.into(),
                ..Preset::default()
            },
            None,
        );
        let mut chain = vec![name];
        while let Some(&name) = chain.last() {
            let unknown = || {
                ConfigError(format!(
                    "unknown preset `{name}`; {}",
                    suggestion(name, presets.keys().map(String::as_str))
                ))
            };
            let found = presets.get(name).ok_or_else(unknown)?;
            instructions = instructions.or(found.instructions.clone());
            preset.tools = preset.tools.or(found.tools.clone());
            preset.model = preset.model.or(found.model.clone());
            preset.mode = preset.mode.or(found.mode);
            preset.sandbox = preset.sandbox.or(found.sandbox);
            match found.extend.as_deref() {
                Some(parent) if chain.contains(&parent) => {
                    return Err(ConfigError(format!(
                        "presets extend each other in a circle: {} → {parent}",
                        chain.join(" → ")
                    )));
                }
                Some(parent) => chain.push(parent),
                None => break,
            }
        }
        Ok(Preset {
            instructions: instructions.unwrap_or_default(),
            ..preset
        })
    }

    /// Whether a `key=value` pair holds a secret, and so must not be saved with a session.
    pub fn is_secret_pair(pair: &str) -> bool {
        flag(pair).is_ok_and(|document| {
            leaves(&document.table)
                .iter()
                .any(|(path, value)| holds_secret(path, value))
        })
    }
}

fn holds_secret(path: &[String], value: &Value) -> bool {
    let authority = value
        .as_str()
        .and_then(|text| text.split_once("://")?.1.split('/').next());
    let has_password = authority
        .and_then(|authority| authority.rsplit_once('@'))
        .is_some_and(|(user, _)| user.contains(':'));
    let parent = path.len().checked_sub(2).map(|n| path[n].as_str());
    path.last()
        .is_some_and(|key| key != "api_key_env" && is_secret_name(key))
        || parent == Some("headers")
        || has_password && parent == Some("env")
}

struct Stack {
    layers: Vec<Document>,
    merged: Table,
}

impl Stack {
    fn push(&mut self, mut document: Document) -> Result<(), ConfigError> {
        document.check::<Settings>(&self.merged)?;
        merge(&mut self.merged, &document.table);
        self.layers.push(document);
        Ok(())
    }

    /// Slips the chosen profile in above the built-in settings. The others are only checked.
    fn apply_profile(&mut self, later: &[Document], choices: &Choices) -> Result<(), ConfigError> {
        let named = self
            .layers
            .iter()
            .chain(later)
            .rev()
            .find_map(|layer| layer.table.get("profile")?.as_str());
        let chosen = choices.profile.as_deref().or(named).map(str::to_owned);
        let names: Vec<String> = self
            .merged
            .get("profiles")
            .and_then(Value::as_table)
            .into_iter()
            .flat_map(Table::keys)
            .cloned()
            .collect();
        if let Some(name) = chosen.as_ref().filter(|name| !names.contains(name)) {
            return Err(ConfigError(format!(
                "unknown profile `{name}`; {}",
                suggestion(name, names.iter().map(String::as_str))
            )));
        }
        let mut parts = Vec::new();
        for name in &names {
            for mut part in self
                .layers
                .iter()
                .filter_map(|layer| layer.part(&["profiles", name]))
            {
                part.check::<Settings>(&self.merged)?;
                parts.extend((Some(name) == chosen.as_ref()).then_some(part));
            }
        }
        if !parts.is_empty() {
            self.layers.splice(1..1, parts);
            self.merged = Table::new();
            self.layers
                .iter()
                .for_each(|layer| merge(&mut self.merged, &layer.table));
        }
        Ok(())
    }
}

fn environment() -> Vec<Document> {
    let set = |name: &str| {
        std::env::var(name)
            .ok()
            .map(|value| value.trim().to_owned())
            .filter(|value| !value.is_empty())
    };
    let layer = |name: &str, path: &[&str]| {
        Some(Document::of(
            format!("${name}"),
            nested(path, set(name)?.into()),
        ))
    };
    let mut layers: Vec<Document> = VARIABLES
        .iter()
        .filter_map(|(name, key)| layer(name, &["model", key]))
        .collect();
    layers.extend(layer("TROUPE_PROFILE", &["profile"]));
    layers
}

/// `key=value`, where a value that is not TOML is a string.
fn flag(pair: &str) -> Result<Document, ConfigError> {
    let malformed =
        || ConfigError("-c takes key=value, such as -c model.context_window=32000".into());
    let (key, value) = pair.split_once('=').ok_or_else(malformed)?;
    let parsed = |value: &str| Document::parse(String::new(), format!("{key} = {value}"));
    let document = parsed(value)
        .or_else(|_| parsed(&Value::from(value.trim()).to_string()))
        .map_err(|_| malformed())?;
    Ok(Document::of(
        format!("{FLAG}{}", key.trim()),
        document.table,
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    const SETTINGS: &str = "mode = 'qa'\n[Model]\ncontext-window = 32_000\nprice = { input = 1.5, output = 2 }\n\
        [modes.coding]\nsandbox = 'read-only'\n[sandbox]\nhidden = ['私密/']\nenv = { A = '${B:-c}' }\n\
        [presets.p]\nextend = 'standard'\n[profiles.slow]\npool.tools = 1\n[hooks.h]\non = 'prompt'\ncommand = 'x'\n";

    #[test]
    fn any_untrusted_file_loads_without_a_hook_or_is_refused_with_a_place() {
        let folder = tempfile::tempdir().unwrap();
        let (dirs, file) = (
            Dirs::at(folder.path().join("home")),
            folder.path().join(crate::project::SETTINGS_FILE),
        );
        std::fs::create_dir(file.parent().unwrap()).unwrap();
        for text in troupe_mangle::mangled(&[SETTINGS], 600) {
            std::fs::write(&file, &text).unwrap();
            match Config::load(&dirs, folder.path(), &Choices::default()) {
                Ok(config) => assert!(
                    config.settings.hooks.is_empty() && !config.origins().is_empty(),
                    "{text}"
                ),
                Err(error) => assert!(
                    text != SETTINGS
                        && (error.0.contains("config.toml") || error.0.starts_with('`')),
                    "{error}"
                ),
            }
        }
        for pair in troupe_mangle::mangled(&["modes.qa.max_steps=3", "model.params={a=[1]}"], 600) {
            assert!(flag(&pair).map_or_else(
                |error| error.0.contains("key=value"),
                |read| read.name.starts_with(FLAG)
            ));
        }
    }
}
