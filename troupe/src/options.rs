//! What a caller chooses for a run, over the settings in the files.

use toml::Value;
use troupe_config::Effort;
use troupe_core::{
    event::{Budget, Choices},
    model::Api,
    policy::{Approval, Mode, ModeChoice, SandboxLevel},
};

/// Choices for a session or a team. They go over the settings files, and are saved with the run, keys aside.
#[derive(Clone, Debug, Default)]
pub struct Options {
    pub choices: Choices,
    /// Somebody answers the run's [`Prompts`](crate::Prompts). Otherwise each approval is denied.
    pub attended: bool,
}

impl From<Choices> for Options {
    fn from(choices: Choices) -> Self {
        Self {
            choices,
            attended: false,
        }
    }
}

impl Options {
    pub fn new() -> Self {
        Self::default()
    }

    #[must_use]
    pub fn attended(mut self, attended: bool) -> Self {
        self.attended = attended;
        self
    }

    #[must_use]
    pub fn mode(mut self, mode: impl Into<ModeChoice>) -> Self {
        self.choices.mode = Some(mode.into());
        self
    }

    /// The model, as `NAME` or `PROVIDER:NAME`.
    #[must_use]
    pub fn model(mut self, name: &str) -> Self {
        self.choices.model = Some(name.into());
        self
    }

    #[must_use]
    pub fn preset(mut self, name: &str) -> Self {
        self.choices.preset = Some(name.into());
        self
    }

    #[must_use]
    pub fn profile(mut self, name: &str) -> Self {
        self.choices.profile = Some(name.into());
        self
    }

    #[must_use]
    pub fn sandbox(mut self, level: SandboxLevel) -> Self {
        self.choices.sandbox = Some(level);
        self
    }

    #[must_use]
    pub fn approval(mut self, approval: Approval) -> Self {
        self.choices.approval = Some(approval);
        self
    }

    /// A hard limit on each turn's steps.
    #[must_use]
    pub fn max_steps(mut self, steps: u32) -> Self {
        self.choices.max_steps = Some(steps);
        self
    }

    /// The knowledge bases to search.
    #[must_use]
    pub fn knowledge(mut self, bases: &[&str]) -> Self {
        self.choices.bases = Some(bases.iter().map(|name| (*name).into()).collect());
        self
    }

    /// The address of the model's server.
    #[must_use]
    pub fn base_url(self, url: &str) -> Self {
        self.set(&["model", "base_url"], url)
    }

    /// The key for the model's server. It is never logged, so give it again to open the run later.
    #[must_use]
    pub fn api_key(self, key: &str) -> Self {
        self.set(&["model", "api_key"], key)
    }

    #[must_use]
    pub fn context_window(self, tokens: u32) -> Self {
        self.set(&["model", "context_window"], tokens)
    }

    #[must_use]
    pub fn effort(self, effort: Effort) -> Self {
        self.set(&["model", "effort"], effort.as_str())
    }

    /// The budget of each turn, or of a whole team.
    #[must_use]
    pub fn budget(mut self, budget: Budget) -> Self {
        let tokens = i64::try_from(budget.tokens).unwrap_or(i64::MAX);
        if let Some(cost) = budget.cost {
            self = self.set(&["budget", "cost"], cost);
        }
        if let Some(minutes) = budget.minutes {
            self = self.set(&["budget", "minutes"], minutes);
        }
        self.set(&["budget", "tokens"], tokens)
    }

    /// Allows and shows registered tools in a mode. The execution gate refuses any that no mode lists.
    #[must_use]
    pub fn extra_tools(self, mode: Mode, tools: &[&str]) -> Self {
        self.set(&["modes", mode.as_str(), "extra_tools"], tools.to_vec())
    }

    /// Names a provider, and the API that it speaks. `Api::Local` is for one that has no URL.
    #[must_use]
    pub fn provider(self, name: &str, api: Api) -> Self {
        self.set(&["providers", name, "api"], api.as_str())
    }

    /// Sets any other setting, by the parts of its key. It is checked when the settings are loaded.
    #[must_use]
    pub fn set(mut self, key: &[&str], value: impl Into<Value>) -> Self {
        let parts: Vec<String> = key.iter().map(|part| key_part(part)).collect();
        let pair = format!("{}={}", parts.join("."), value.into());
        self.choices.settings.push(pair);
        self
    }
}

/// One part of a TOML key. A pair is split at its first `=`, so that is escaped too.
fn key_part(part: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
    if !part.is_empty() && part.chars().all(is_plain) {
        return part.into();
    }
    let escape = |c: char| {
        if c.is_control() || matches!(c, '"' | '\\' | '=') {
            format!("\\u{:04X}", u32::from(c))
        } else {
            c.to_string()
        }
    };
    format!("\"{}\"", part.chars().map(escape).collect::<String>())
}
