//! The settings' page, which edits the person's own file.

use crate::{
    Server,
    http::{bad_request, refusal},
};
use anyhow::Result;
use minijinja::{Value, context};
use serde::Deserialize;
use std::collections::BTreeMap;
use troupe::{
    config::{Config, edit},
    policy::{ModeChoice, SandboxLevel},
    task::blocking,
};
use warp::http::StatusCode;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Text,
    Number,
    Switch,
    Mode,
    Preset,
}

/// The settings that the page can change, each with its label.
const COMMON: [(&str, &str, Kind); 9] = [
    ("model.name", "Model", Kind::Text),
    ("mode", "Mode", Kind::Mode),
    ("preset", "Default preset", Kind::Preset),
    ("budget.tokens", "Budget in tokens", Kind::Number),
    ("budget.cost", "Budget in money", Kind::Number),
    ("pool.agents", "Agents at once", Kind::Number),
    ("check_timeout_s", "Seconds for a check", Kind::Number),
    (
        "sandbox.network",
        "Commands may use the network",
        Kind::Switch,
    ),
    ("web.fetch", "Agents may fetch web pages", Kind::Switch),
];

/// The changes to a preset. An empty text removes a key from the file.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PresetForm {
    name: String,
    extend: Option<String>,
    mode: Option<String>,
    sandbox: Option<String>,
    model: Option<String>,
    /// With commas or spaces between them.
    tools: Option<String>,
    instructions: Option<String>,
}

fn preset_value(key: &str, typed: String) -> Option<toml::Value> {
    if typed.trim().is_empty() {
        return None;
    }
    if key != "tools" {
        return Some(typed.into());
    }
    let names = typed.split([',', '，', '、', ' ']);
    Some(
        names
            .filter(|name| !name.is_empty())
            .collect::<Vec<_>>()
            .into(),
    )
}

/// `None` for an empty text, which removes the setting.
fn value_of(key: &str, kind: Kind, typed: &str) -> Result<Option<toml::Value>> {
    let typed = typed.trim();
    if typed.is_empty() {
        return Ok(None);
    }
    if !matches!(kind, Kind::Number | Kind::Switch) {
        return Ok(Some(typed.into()));
    }
    let unreadable = |_| bad_request(format!("`{key}` cannot be `{typed}`"));
    typed.parse().map(Some).map_err(unreadable)
}

fn options_of(kind: Kind, config: &Config) -> Vec<&str> {
    match kind {
        Kind::Text | Kind::Number => Vec::new(),
        Kind::Switch => vec!["true", "false"],
        Kind::Mode => ModeChoice::ALL.iter().map(|mode| mode.as_str()).collect(),
        Kind::Preset => config.settings.presets.keys().map(String::as_str).collect(),
    }
}

impl Server {
    pub(super) async fn settings_view(&self) -> Result<Value> {
        let project = self.project().await?;
        let config = project.config();
        let masker = self.troupe.masker(&self.cwd).await?;
        let origins = config.origins();
        let mut values = Vec::new();
        for origin in &origins {
            values.push(context! {
                key => origin.key,
                value => masker.mask(&origin.value.to_string()),
                source => origin.source,
            });
        }
        let mut common = Vec::new();
        for (key, label, kind) in COMMON {
            let origin = origins.iter().find(|origin| origin.key == key);
            let value = origin.map(|origin| match &origin.value {
                toml::Value::String(text) => text.clone(),
                other => other.to_string(),
            });
            let source = origin.map(|origin| &origin.source);
            common
                .push(context! { key, label, value, source, options => options_of(kind, config) });
        }
        let dirs = self.troupe.dirs().clone();
        let store = config.project.clone();
        let (own, rules) =
            blocking(move || (edit::table_names(&dirs, "presets"), store.rules())).await?;
        let own = own?;
        let mut presets = Vec::new();
        for (name, preset) in &config.settings.presets {
            presets.push(context! {
                name,
                is_own => own.contains(name),
                extend => preset.extend,
                mode => preset.mode,
                sandbox => preset.sandbox,
                model => preset.model,
                tools => preset.tools,
                instructions => preset.instructions,
            });
        }
        let rules = rules?.into_iter().map(|rule| context! { need => rule.need, words => rule.to_string(), name => serde_json::to_string(&rule).ok() });
        Ok(context! {
            common,
            values,
            presets,
            default_preset => config.settings.preset,
            modes => ModeChoice::ALL,
            sandboxes => SandboxLevel::ALL,
            rules => rules.collect::<Vec<_>>(),
            plugins => project.plugins().await?,
            warnings => config.warnings,
            file => self.troupe.dirs().settings_file(),
        })
    }

    pub(super) async fn save_settings(&self, typed: BTreeMap<String, String>) -> Result<String> {
        let mut assignments = Vec::new();
        for (key, text) in &typed {
            let known = COMMON.iter().find(|(known, ..)| known == key);
            let (key, _, kind) =
                known.ok_or_else(|| bad_request(format!("`{key}` can be set only in the file")))?;
            if *kind == Kind::Preset && !text.is_empty() {
                self.project().await?.config().preset(text)?;
            }
            let path = key.split('.').map(String::from).collect();
            assignments.push((path, value_of(key, *kind, text)?));
        }
        self.assign(assignments).await
    }

    /// Sets or removes keys in the person's file, and says which of them another source decides here.
    async fn assign(&self, assignments: Vec<(Vec<String>, Option<toml::Value>)>) -> Result<String> {
        let dirs = self.troupe.dirs().clone();
        let saved = assignments.clone();
        let save = move || {
            let borrowed = saved
                .iter()
                .map(|(path, value)| (path.iter().map(String::as_str).collect(), value.clone()));
            edit::set_values(&dirs, &borrowed.collect::<Vec<_>>())
        };
        blocking(save).await??;
        let mut lines = vec![String::from("Saved.")];
        for origin in self.project().await?.config().origins() {
            let assigned = assignments
                .iter()
                .find(|(path, _)| path.join(".") == origin.key);
            let is_overruled = match assigned {
                Some((_, Some(value))) => *value != origin.value,
                // An emptied setting is meant to go back to its default.
                Some((path, None)) => path[0] == "presets",
                None => false,
            };
            if is_overruled {
                lines.push(format!(
                    "Here `{}` is overruled by {}.",
                    origin.key, origin.source
                ));
            }
        }
        Ok(lines.join("\n"))
    }

    pub(super) async fn save_preset(&self, form: PresetForm) -> Result<String> {
        let name = form.name.trim().to_owned();
        if name.is_empty() {
            return Err(bad_request("the preset needs a name"));
        }
        let mut config = self.project().await?.config().clone();
        let presets = &mut config.settings.presets;
        let is_new = !presets.contains_key(&name);
        let preset = presets.entry(name.clone()).or_default();
        if let Some(parent) = &form.extend {
            preset.extend = Some(parent.clone()).filter(|parent| !parent.is_empty());
        }
        config.preset(&name)?;
        let typed = [
            ("extend", form.extend),
            ("mode", form.mode),
            ("sandbox", form.sandbox),
            ("model", form.model),
            ("tools", form.tools),
            ("instructions", form.instructions),
        ];
        let mut assignments = Vec::new();
        for (key, text) in typed {
            if let Some(text) = text {
                assignments.push((
                    vec!["presets".into(), name.clone(), key.into()],
                    preset_value(key, text),
                ));
            }
        }
        if is_new && assignments.iter().all(|(_, value)| value.is_none()) {
            return Err(bad_request("the preset needs something of its own"));
        }
        self.assign(assignments).await
    }

    pub(super) async fn remove_preset(&self, name: String) -> Result<()> {
        let config = self.project().await?.config().clone();
        let mut presets = config.settings.presets.iter();
        let heir = presets.find(|(_, preset)| preset.extend.as_ref() == Some(&name));
        if !Config::is_built_in_preset(&name) {
            if config.settings.preset == name {
                return Err(bad_request(format!(
                    "`{name}` is the default preset; choose another first"
                )));
            }
            if let Some((heir, _)) = heir {
                return Err(bad_request(format!(
                    "`{heir}` extends `{name}`; change that first"
                )));
            }
        }
        Ok(blocking(move || edit::remove_table(&config.dirs, "presets", &name)).await??)
    }

    /// Forgets what was always allowed in this project. `name` is the rule as JSON.
    pub(super) async fn remove_rule(&self, name: String) -> Result<()> {
        let store = self.troupe.project_store(&self.cwd);
        let unwanted: Option<serde_json::Value> = serde_json::from_str(&name).ok();
        let remove = move || {
            let mut rules = store.rules()?;
            let before = rules.len();
            rules.retain(|rule| serde_json::to_value(rule).ok() != unwanted);
            if rules.len() == before {
                return Err(refusal(
                    StatusCode::NOT_FOUND,
                    "the project has no such rule",
                ));
            }
            Ok(store.set_rules(rules)?)
        };
        blocking(remove).await?
    }
}
