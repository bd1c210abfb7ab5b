//! Where troupe keeps things.

use crate::ConfigError;
use std::path::PathBuf;

/// How people write their home folder.
const HOME: [&str; 4] = ["~", "～", "$HOME", "${HOME}"];

/// Whether a path from the settings is meant for a shell to work out.
pub(crate) fn is_pattern(path: &str) -> bool {
    let first = path.trim().split('/').next().unwrap_or_default();
    path.contains(['*', '?']) || first.starts_with('$') && !HOME.contains(&first)
}

/// The folders for troupe's own files, and the user's home.
#[derive(Clone, Debug)]
pub struct Dirs {
    pub config: PathBuf,
    pub data: PathBuf,
    /// Downloaded models.
    pub cache: PathBuf,
    pub user: Option<PathBuf>,
}

impl Dirs {
    /// `$TROUPE_HOME`, or else the platform's directories.
    pub fn from_env() -> Result<Self, ConfigError> {
        if let Some(home) = std::env::var_os("TROUPE_HOME").filter(|home| !home.is_empty()) {
            let absolute = std::path::absolute(&home)
                .map_err(|error| ConfigError::io(home.as_ref(), error))?;
            return Ok(Self::at(absolute));
        }
        let config = dirs::config_dir().ok_or(ConfigError::NoHome)?;
        let data = dirs::data_dir().ok_or(ConfigError::NoHome)?;
        Ok(Self {
            config: config.join("troupe"),
            ..Self::at(data.join("troupe"))
        })
    }

    /// Keeps settings and data in `home`. Downloads stay in the platform's cache, if there is one.
    pub fn at(home: PathBuf) -> Self {
        let cache = match dirs::cache_dir() {
            Some(cache) => cache.join("troupe"),
            None => home.join("cache"),
        };
        Self {
            config: home.clone(),
            data: home,
            cache,
            user: dirs::home_dir(),
        }
    }

    pub fn settings_file(&self) -> PathBuf {
        self.config.join("config.toml")
    }

    /// The file that the first start's setup writes, so that it never has to edit a person's own file.
    pub fn model_file(&self) -> PathBuf {
        self.config.join("model.toml")
    }

    /// Where the tokens for the MCP server at `url` are kept.
    pub fn tokens_for(&self, url: &str) -> PathBuf {
        let name = troupe_core::event::Digest::of(url.as_bytes());
        self.data.join("tokens").join(format!("{name:.24}.json"))
    }

    /// A run's own folder.
    pub fn run(&self, run: &troupe_core::ids::RunId) -> PathBuf {
        self.data.join("runs").join(run.as_str())
    }

    /// A path from the settings, where `~/` is the user's home and a relative path starts at `base`.
    pub fn expand(&self, path: &str, base: &std::path::Path) -> PathBuf {
        let path = path.trim();
        let (first, rest) = path.split_once('/').unwrap_or((path, ""));
        match &self.user {
            Some(home) if HOME.contains(&first) => home.join(rest),
            _ => base.join(path),
        }
    }
}
