//! Why settings could not be read or used.

use std::{
    fmt::Display,
    path::{Path, PathBuf},
};

/// A fault in the settings, or in a file that is read like them. Its text names the cause and the cure.
#[derive(Clone, Debug, thiserror::Error)]
pub enum ConfigError {
    /// A file cannot be read or written.
    #[error("{path}: {cause}")]
    Io { path: PathBuf, cause: String },
    /// Something that a person wrote is wrong. `place` is a file, a `file:line`, a flag or a variable.
    #[error("{place}: {fault}")]
    Invalid { place: String, fault: String },
    #[error("{place}: unknown key `{key}`; {suggestion}")]
    UnknownKey {
        place: String,
        key: String,
        suggestion: String,
    },
    /// A setting has the right type, but not a value that can be used.
    #[error("`{key}` {fault}")]
    BadValue { key: &'static str, fault: String },
    #[error("-c takes key=value, such as -c model.context_window=32000")]
    MalformedFlag,
    #[error(
        "`sandbox.hidden` takes paths, so `{pattern}` would hide nothing; name each file or folder"
    )]
    HiddenPattern { pattern: String },
    #[error("unknown profile `{name}`; {suggestion}")]
    UnknownProfile { name: String, suggestion: String },
    #[error("unknown preset `{name}`; {suggestion}")]
    UnknownPreset { name: String, suggestion: String },
    /// Each preset of `chain` extends the next, and the last is there twice.
    #[error("presets extend each other in a circle: {}", .chain.join(" → "))]
    PresetCycle { chain: Vec<String> },
    #[error(
        "no model is set. There are three ways to get one:
  1. A provider's key:    export DEEPSEEK_API_KEY=…  (or OPENAI_API_KEY, ANTHROPIC_API_KEY)
  2. Your own server:     --model ollama:NAME, or export TROUPE_BASE_URL=URL TROUPE_MODEL=NAME
  3. The embedded model:  --model local:HuggingFaceTB/SmolLM3-3B  (a 6 GB download)"
    )]
    NoModel,
    #[error(
        "a server is set but no model; set TROUPE_MODEL or `model.name` to a model that it serves"
    )]
    ServerWithoutModel,
    /// Only a provider is named, and it has no default model.
    #[error("name the model as `{provider}:NAME`")]
    ProviderWithoutModel { provider: String },
    #[error("provider `{provider}` needs a key; set {variable}")]
    MissingKey { provider: String, variable: String },
    /// It does not quote the URL, since a password cannot be told from the rest of a malformed one.
    #[error("the base URL of provider `{provider}` must begin with http:// or https://")]
    BadBaseUrl { provider: String },
    #[error(
        "the base URL that was given with `-c` held credentials, so it was not saved; give it again, or put it in a settings file and start anew"
    )]
    UnsavedBaseUrl,
    #[error("cannot find your home folder; set TROUPE_HOME to a folder for troupe's files")]
    NoHome,
    /// A file that troupe wrote can no longer be parsed.
    #[error("{path}: the file is damaged ({cause}); mend or delete it")]
    Damaged { path: PathBuf, cause: String },
    #[error("{path}: format {format} was written by a newer troupe; upgrade to read it")]
    NewerFormat { path: PathBuf, format: u32 },
}

impl ConfigError {
    /// A failure to read or write the file at `path`.
    pub fn io(path: &Path, error: impl Display) -> Self {
        Self::Io {
            path: path.to_owned(),
            cause: error.to_string(),
        }
    }
}
