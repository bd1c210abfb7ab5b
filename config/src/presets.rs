//! Presets, with what they inherit filled in.

use crate::{Config, ConfigError, document::suggestion};
use troupe_core::event::Preset;

impl Config {
    pub fn is_built_in_preset(name: &str) -> bool {
        let presets = crate::layers::BUILT_IN.get("presets");
        presets.is_some_and(|presets| presets.get(name).is_some())
    }

    /// A preset with those that it extends, merged key by key.
    pub fn preset(&self, name: &str) -> Result<Preset, ConfigError> {
        let presets = &self.settings.presets;
        let mut preset = Preset {
            name: name.into(),
            ..Preset::default()
        };
        let mut instructions = None;
        let mut chain = vec![name];
        while let Some(&name) = chain.last() {
            let Some(found) = presets.get(name) else {
                return Err(ConfigError::UnknownPreset {
                    name: name.to_owned(),
                    suggestion: suggestion(name, presets.keys().map(String::as_str)),
                });
            };
            instructions = instructions.or(found.instructions.clone());
            preset.tools = preset.tools.or(found.tools.clone());
            preset.model = preset.model.or(found.model.clone());
            preset.mode = preset.mode.or(found.mode);
            preset.scripts = preset.scripts.or(found.scripts);
            preset.sandbox = preset.sandbox.or(found.sandbox);
            let Some(parent) = found.extend.as_deref() else {
                break;
            };
            let is_cycle = chain.contains(&parent);
            chain.push(parent);
            if is_cycle {
                return Err(ConfigError::PresetCycle {
                    chain: chain.into_iter().map(str::to_owned).collect(),
                });
            }
        }
        Ok(Preset {
            instructions: instructions.unwrap_or_default(),
            ..preset
        })
    }
}
