//! Stacks the layers of settings and remembers where each value came from.

use crate::{
    ConfigError, Dirs, ProjectStore, Settings,
    dirs::is_pattern,
    document::{Document, KeyPath, leaves, merge, nested, suggestion, value_at},
    project::SETTINGS_FILE,
    secrets::holds_secret,
    untrusted,
};
use std::{collections::BTreeMap, path::Path, sync::LazyLock};
use toml::{Table, Value};
use troupe_core::{event::Choices, inventory::Inventory, policy::Mode};

pub(crate) static BUILT_IN: LazyLock<Table> = LazyLock::new(|| {
    concat!(
        include_str!("../settings.toml"),
        include_str!("../modes.toml"),
        include_str!("../presets.toml")
    )
    .parse()
    .expect("the built-in settings are valid TOML")
});

const BUILT_IN_NAME: &str = "built-in";
/// How the name of a flag's layer begins.
const FLAG_PREFIX: &str = "-c ";
/// Each variable, and the key under `[model]` that it sets.
const MODEL_VARIABLES: [(&str, &str); 3] = [
    ("TROUPE_MODEL", "name"),
    ("TROUPE_BASE_URL", "base_url"),
    ("TROUPE_API_KEY", "api_key"),
];

/// A value in force, and the layer that set it.
#[derive(Debug, serde::Serialize)]
pub struct SettingSource {
    pub key: String,
    pub value: Value,
    pub source: String,
}

/// The settings in force in one folder, and the layers that they were merged from.
#[derive(Clone, Debug)]
pub struct Config {
    pub settings: Settings,
    pub dirs: Dirs,
    pub project: ProjectStore,
    /// What was ignored, and why.
    pub warnings: Vec<String>,
    /// The presets that are other agents' files, each with its description.
    pub agents: BTreeMap<String, String>,
    /// What was made of those files.
    pub inventory: Inventory,
    /// Weakest first.
    pub(crate) layers: Vec<Document>,
    /// The `key=value` pairs that it was loaded with, in their order.
    pairs: Vec<String>,
}

impl Config {
    /// Merges the layers, weakest first: the built-in settings, the chosen profile, the user's files, the
    /// project's files, variables and flags.
    pub fn load(dirs: &Dirs, cwd: &Path, choices: &Choices) -> Result<Self, ConfigError> {
        let project = ProjectStore::find(dirs, cwd);
        let mut warnings = Vec::new();
        let mut stack = Stack::built_in();
        stack.push_user_files(dirs)?;
        let untrusted_layer = stack.push_trusted_files(&project, dirs, &mut warnings)?;
        let mut overrides = environment_layers();
        for pair in &choices.settings {
            overrides.push(flag_layer(pair)?);
        }
        stack.apply_profile(&overrides, choices)?;
        if let Some(document) = untrusted_layer {
            stack.push_untrusted(document, &mut warnings)?;
        }
        for document in overrides {
            stack.push(document)?;
        }

        let mut merged = Document::of("the settings".into(), stack.merged);
        let mut settings: Settings = merged.check(&Table::new())?;
        settings.sandbox.hidden = hidden_paths(&stack.layers);
        settings.validate()?;
        let mut config = Self {
            settings,
            dirs: dirs.clone(),
            project,
            warnings,
            agents: BTreeMap::new(),
            inventory: Inventory::default(),
            layers: stack.layers,
            pairs: choices.settings.clone(),
        };
        config.make_chosen_step_limits_final();
        config.add_agents();
        config.warn_of_server_variables();
        if let Err(fault) = config.check_hidden() {
            config.warnings.push(fault.to_string());
        }
        Ok(config)
    }

    /// Turns renewals off in each mode where a person set `max_steps` but not `renewals`.
    fn make_chosen_step_limits_final(&mut self) {
        for mode in Mode::ALL {
            let is_set = |key| !self.is_built_in(&["modes", mode.as_str(), key]);
            if is_set("max_steps") && !is_set("renewals") {
                self.settings.modes.forbid_renewals(*mode);
            }
        }
    }

    /// Fails if `sandbox.hidden` holds a pattern in place of a path.
    ///
    /// A new run is refused for this. A stored one is only warned, since its saved flags cannot be corrected.
    pub fn check_hidden(&self) -> Result<(), ConfigError> {
        let hidden = &self.settings.sandbox.hidden;
        match hidden.iter().find(|path| is_pattern(path)) {
            Some(pattern) => Err(ConfigError::HiddenPattern {
                pattern: pattern.clone(),
            }),
            None => Ok(()),
        }
    }

    /// `saved`, with the pairs that these settings were loaded with and that no log may hold. Each
    /// keeps its place, since the last to set a key wins.
    pub fn with_unsaved(&self, mut saved: Choices) -> Choices {
        for (index, pair) in self.pairs.iter().enumerate() {
            if Self::is_secret_pair(pair) && !saved.settings.contains(pair) {
                let mark = crate::secrets::unsaved_url_mark(pair);
                saved.settings.retain(|other| Some(other) != mark.as_ref());
                let place = saved
                    .settings
                    .iter()
                    .take_while(|other| self.pairs[..index].contains(other))
                    .count();
                saved.settings.insert(place, pair.clone());
            }
        }
        saved
    }

    /// The last layer to set a key or a table.
    pub fn source_of(&self, path: &[&str]) -> String {
        let last = self
            .layers
            .iter()
            .rfind(|layer| value_at(&layer.table, path).is_some());
        let Some(layer) = last else {
            return String::new();
        };
        let path: KeyPath = path.iter().map(|&key| key.into()).collect();
        layer.place(&path)
    }

    pub(crate) fn is_built_in(&self, path: &[&str]) -> bool {
        self.source_of(path) == BUILT_IN_NAME
    }

    /// Whether a `-c` flag sets this key.
    pub fn is_flagged(&self, path: &[&str]) -> bool {
        self.source_of(path).starts_with(FLAG_PREFIX)
    }

    /// Every value in force, with secrets hidden.
    pub fn origins(&self) -> Vec<SettingSource> {
        let mut latest: BTreeMap<KeyPath, (&Value, &Document)> = BTreeMap::new();
        for layer in &self.layers {
            for (path, value) in leaves(&layer.table) {
                latest.insert(path, (value, layer));
            }
        }
        let mut sources = Vec::with_capacity(latest.len());
        for (path, (value, layer)) in latest {
            let is_text = value.is_str() || value.is_array();
            let shown = if is_text && holds_secret(&path, value) {
                Value::from("[secret]")
            } else {
                value.clone()
            };
            sources.push(SettingSource {
                key: path.join("."),
                value: shown,
                source: layer.place(&path),
            });
        }
        sources
    }
}

/// The hidden paths of all the layers together, so that none can uncover what another hides.
fn hidden_paths(layers: &[Document]) -> Vec<String> {
    layers
        .iter()
        .filter_map(|layer| value_at(&layer.table, &["sandbox", "hidden"])?.as_array())
        .flatten()
        .filter_map(Value::as_str)
        .map(str::to_owned)
        .collect()
}

fn servers_in(settings: &mut Table) -> Option<&mut Table> {
    settings.get_mut("mcp")?.as_table_mut()
}

/// The layers so far, weakest first, and what they come to.
struct Stack {
    layers: Vec<Document>,
    merged: Table,
}

impl Stack {
    fn built_in() -> Self {
        Self {
            layers: vec![Document::of(BUILT_IN_NAME.into(), BUILT_IN.clone())],
            merged: BUILT_IN.clone(),
        }
    }

    fn push(&mut self, mut document: Document) -> Result<(), ConfigError> {
        document.check::<Settings>(&self.merged)?;
        self.forget_replaced_servers(&document.table);
        merge(&mut self.merged, &document.table);
        self.layers.push(document);
        Ok(())
    }

    /// A layer that says where a server is defines it anew, so that one server's token never goes to another.
    fn forget_replaced_servers(&mut self, layer: &Table) {
        let servers = layer.get("mcp").and_then(toml::Value::as_table);
        let Some(earlier) = servers_in(&mut self.merged) else {
            return;
        };
        for (name, server) in servers.into_iter().flatten() {
            let before = |key: &str| earlier.get(name).and_then(|old| old.get(key));
            let had_place = before("url").or(before("command")).is_some();
            let moves = ["url", "command", "args"].iter().any(|key| {
                server
                    .get(key)
                    .is_some_and(|value| Some(value) != before(key))
            });
            let has_place = server.get("url").or(server.get("command")).is_some();
            if had_place && has_place && moves {
                earlier.remove(name);
                // `troupe config` reads them.
                let layers = self.layers.iter_mut();
                for servers in layers.filter_map(|layer| servers_in(&mut layer.table)) {
                    servers.remove(name);
                }
            }
        }
    }

    fn push_user_files(&mut self, dirs: &Dirs) -> Result<(), ConfigError> {
        for file in [dirs.model_file(), dirs.settings_file()] {
            if let Some(document) = Document::read(&file)? {
                self.push(document.within_settings_limits()?)?;
            }
        }
        Ok(())
    }

    /// Checks the project's files, and adds those that are trusted. Gives back its settings file if that is not.
    fn push_trusted_files(
        &mut self,
        project: &ProjectStore,
        dirs: &Dirs,
        warnings: &mut Vec<String>,
    ) -> Result<Option<Document>, ConfigError> {
        let trust = project.trust()?;
        let mut untrusted_layer = None;
        for (file, mut document) in project.documents(dirs, trust.network, warnings)? {
            document.check::<Settings>(&self.merged)?;
            if trust.covers(&file) {
                self.push(document)?;
            } else if file.name == SETTINGS_FILE {
                untrusted_layer = Some(document);
            } else {
                warnings.push(format!(
                    "{} is ignored until you review it and run `troupe trust`",
                    document.name
                ));
            }
        }
        Ok(untrusted_layer)
    }

    /// Adds the part of `document` that needs no trust, and warns of the rest.
    fn push_untrusted(
        &mut self,
        mut document: Document,
        warnings: &mut Vec<String>,
    ) -> Result<(), ConfigError> {
        let ignored = untrusted::narrow(&mut document.table, &self.merged);
        if !ignored.is_empty() {
            let keys = ignored.join(", ");
            warnings.push(format!(
                "{}: {keys} ignored until you review the file and run `troupe trust`",
                document.name
            ));
        }
        self.push(document)
    }

    /// Inserts the chosen profile just above the built-in settings. The others are only checked.
    fn apply_profile(
        &mut self,
        overrides: &[Document],
        choices: &Choices,
    ) -> Result<(), ConfigError> {
        let named = self
            .layers
            .iter()
            .chain(overrides)
            .rev()
            .find_map(|layer| layer.table.get("profile")?.as_str());
        let chosen = choices.profile.as_deref().or(named).map(str::to_owned);
        let names: Vec<String> = match self.merged.get("profiles") {
            Some(Value::Table(profiles)) => profiles.keys().cloned().collect(),
            _ => Vec::new(),
        };
        if let Some(name) = &chosen
            && !names.contains(name)
        {
            return Err(ConfigError::UnknownProfile {
                name: name.clone(),
                suggestion: suggestion(name, names.iter().map(String::as_str)),
            });
        }
        let mut parts = Vec::new();
        for name in &names {
            for layer in &self.layers {
                let Some(mut part) = layer.part(&["profiles", name]) else {
                    continue;
                };
                part.check::<Settings>(&self.merged)?;
                if chosen.as_ref() == Some(name) {
                    parts.push(part);
                }
            }
        }
        if !parts.is_empty() {
            self.layers.splice(1..1, parts);
            self.merged = Table::new();
            for layer in &self.layers {
                merge(&mut self.merged, &layer.table);
            }
        }
        Ok(())
    }
}

fn environment_layers() -> Vec<Document> {
    let mut layers = Vec::new();
    for (variable, key) in MODEL_VARIABLES {
        layers.extend(variable_layer(variable, &["model", key]));
    }
    layers.extend(variable_layer("TROUPE_PROFILE", &["profile"]));
    layers
}

/// A layer that sets `path` to the variable's value, unless that is unset or blank.
fn variable_layer(variable: &str, path: &[&str]) -> Option<Document> {
    let value = std::env::var(variable).ok()?;
    let value = value.trim();
    if value.is_empty() {
        return None;
    }
    let table = nested(path, Value::from(value));
    Some(Document::of(format!("${variable}"), table))
}

/// The layer of one `-c key=value`, where a value that is not TOML is a string.
pub(crate) fn flag_layer(pair: &str) -> Result<Document, ConfigError> {
    let (key, value) = pair.split_once('=').ok_or(ConfigError::MalformedFlag)?;
    let parse = |value: &str| Document::parse(String::new(), format!("{key} = {value}"));
    let document = parse(value)
        .or_else(|_| parse(&Value::from(value.trim()).to_string()))
        .map_err(|_| ConfigError::MalformedFlag)?;
    let name = format!("{FLAG_PREFIX}{}", key.trim());
    Ok(Document::of(name, document.table))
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
        let dirs = Dirs::at(folder.path().join("home"));
        let file = folder.path().join(SETTINGS_FILE);
        std::fs::create_dir(file.parent().unwrap()).unwrap();
        for text in troupe_mangle::mangled(&[SETTINGS], 600) {
            std::fs::write(&file, &text).unwrap();
            match Config::load(&dirs, folder.path(), &Choices::default()) {
                Ok(config) => {
                    assert!(config.settings.hooks.is_empty(), "{text}");
                    assert!(!config.origins().is_empty(), "{text}");
                }
                Err(error) => {
                    let error = error.to_string();
                    assert!(text != SETTINGS, "{error}");
                    assert!(
                        error.contains("config.toml") || error.starts_with('`'),
                        "{error}"
                    );
                }
            }
        }
    }

    #[test]
    fn any_flag_is_read_or_is_refused_with_the_form_that_it_should_have() {
        for pair in troupe_mangle::mangled(&["modes.qa.max_steps=3", "model.params={a=[1]}"], 600) {
            match flag_layer(&pair) {
                Ok(layer) => assert!(layer.name.starts_with(FLAG_PREFIX)),
                Err(error) => assert!(error.to_string().contains("key=value")),
            }
        }
    }

    #[test]
    fn an_unsaved_pair_goes_back_to_its_place() {
        let folder = tempfile::tempdir().unwrap();
        let dirs = Dirs::at(folder.path().join("home"));
        let choices = |pairs: &[&str]| Choices {
            settings: pairs.iter().map(|&pair| pair.to_owned()).collect(),
            ..Choices::default()
        };
        let given = choices(&["pool.tools=1", "model.api_key=k", "pool.tools=2"]);
        let config = Config::load(&dirs, folder.path(), &given).unwrap();
        let saved = choices(&["pool.tools=1", "pool.tools=2"]);
        assert_eq!(config.with_unsaved(saved).settings, given.settings);
    }
}
