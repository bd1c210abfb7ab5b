//! A project's own settings files, and what its user has trusted and granted there.
//!
//! Trust and rules are kept in troupe's home, where no tool can change them.

use crate::{
    ConfigError, Dirs,
    document::{Document, read_text},
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::{
    collections::BTreeMap,
    io::Write,
    os::unix::{ffi::OsStrExt, fs::DirBuilderExt},
    path::{Path, PathBuf},
};
use troupe_core::{approval::Rule, event::Digest};

const PROJECTS: &str = "projects";
const CACHES: &str = "caches";
pub(crate) const SETTINGS_FILE: &str = ".troupe/config.toml";
const MCP_FILE: &str = ".mcp.json";
const FORMAT: u32 = 1;

/// The folder whose settings files apply, and where troupe keeps what it knows of it.
#[derive(Clone, Debug)]
pub struct ProjectStore {
    pub root: PathBuf,
    private_dir: PathBuf,
}

/// One of a project's files that need trust, as it was read.
pub struct ProjectFile {
    /// From the project's root.
    pub name: String,
    pub text: String,
}

/// The contents that a person has reviewed in a project.
#[derive(Default, Serialize, Deserialize)]
pub struct Trust {
    files: BTreeMap<String, Digest>,
    /// The servers of `.mcp.json` may use the network.
    pub network: bool,
}

impl Trust {
    /// Whether the file is exactly as it was when it was trusted.
    pub fn covers(&self, file: &ProjectFile) -> bool {
        self.files.get(&file.name) == Some(&Digest::of(file.text.as_bytes()))
    }
}

#[derive(Default, Serialize, Deserialize)]
struct Rules {
    rules: Vec<Rule>,
}

impl ProjectStore {
    /// The nearest folder with project settings inside the repository, else the repository, else `cwd`.
    pub fn find(dirs: &Dirs, cwd: &Path) -> Self {
        let repository = cwd.ancestors().find(|folder| folder.join(".git").exists());
        let has_settings = |folder: &&Path| {
            [SETTINGS_FILE, MCP_FILE]
                .iter()
                .any(|name| folder.join(name).is_file())
        };
        let within = repository.unwrap_or(cwd);
        let root = cwd
            .ancestors()
            .take_while(|folder| folder.starts_with(within))
            .find(has_settings)
            .unwrap_or(within);
        let name = format!("{:.24}", Digest::of(root.as_os_str().as_bytes()));
        Self {
            root: root.to_owned(),
            private_dir: dirs.data.join(PROJECTS).join(name),
        }
    }

    /// A folder in troupe's home for this project alone.
    pub fn private_dir(&self) -> &Path {
        &self.private_dir
    }

    /// Where its commands keep what they download.
    pub fn caches(&self) -> PathBuf {
        self.private_dir.join(CACHES)
    }

    /// The [`Self::caches`] of every project that has any. It blocks.
    pub fn all_caches(dirs: &Dirs) -> Vec<PathBuf> {
        let projects = std::fs::read_dir(dirs.data.join(PROJECTS))
            .into_iter()
            .flatten()
            .flatten();
        let caches = projects.map(|project| project.path().join(CACHES));
        caches.filter(|caches| caches.exists()).collect()
    }

    fn name_of(&self, path: &Path) -> String {
        path.strip_prefix(&self.root)
            .unwrap_or(path)
            .to_string_lossy()
            .into()
    }

    pub(crate) fn read(&self, path: &Path) -> Result<Option<ProjectFile>, ConfigError> {
        let name = self.name_of(path);
        Ok(read_text(path)?.map(|text| ProjectFile { name, text }))
    }

    /// All that a person reviews before they trust the project: its settings and its saved tools.
    pub fn files(&self, dirs: &Dirs) -> Result<Vec<ProjectFile>, ConfigError> {
        let mut files = self.settings_files(dirs)?;
        for path in self.tool_files() {
            files.extend(self.read(&path)?);
        }
        Ok(files)
    }

    /// The project's settings files that exist. The user's own is never one of them.
    fn settings_files(&self, dirs: &Dirs) -> Result<Vec<ProjectFile>, ConfigError> {
        let mut files = Vec::new();
        for name in [MCP_FILE, SETTINGS_FILE] {
            let path = self.root.join(name);
            if path != dirs.settings_file() && path.is_file() {
                files.extend(self.read(&path)?);
            }
        }
        Ok(files)
    }

    /// Each settings file, with its settings.
    pub(crate) fn documents(
        &self,
        dirs: &Dirs,
        network: bool,
        warnings: &mut Vec<String>,
    ) -> Result<Vec<(ProjectFile, Document)>, ConfigError> {
        let mut documents = Vec::new();
        for file in self.settings_files(dirs)? {
            let name = self.root.join(&file.name).display().to_string();
            let document = if file.name == MCP_FILE {
                let text = crate::mcp_file::with_folders(&file.text, &self.root);
                crate::mcp_file::document(name, &text, network, warnings)?
            } else {
                Document::parse(name, file.text.clone())?
            };
            documents.push((file, document.within_settings_limits()?));
        }
        Ok(documents)
    }

    pub fn trust(&self) -> Result<Trust, ConfigError> {
        Ok(read_json(&self.private_dir.join("trust.json"))?.unwrap_or_default())
    }

    /// Trusts exactly these contents, and no others.
    pub fn set_trust(&self, files: &[ProjectFile], network: bool) -> Result<(), ConfigError> {
        let files = files
            .iter()
            .map(|file| (file.name.clone(), Digest::of(file.text.as_bytes())))
            .collect();
        write_json(
            &self.private_dir.join("trust.json"),
            &Trust { files, network },
        )
    }

    pub(crate) fn distrust(&self, path: &Path) -> Result<(), ConfigError> {
        let mut trust = self.trust()?;
        if trust.files.remove(&self.name_of(path)).is_none() {
            return Ok(());
        }
        write_json(&self.private_dir.join("trust.json"), &trust)
    }

    /// The approval rules that a person has saved for this project.
    pub fn rules(&self) -> Result<Vec<Rule>, ConfigError> {
        let stored: Option<Rules> = read_json(&self.private_dir.join("rules.json"))?;
        Ok(stored.unwrap_or_default().rules)
    }

    pub fn set_rules(&self, rules: Vec<Rule>) -> Result<(), ConfigError> {
        write_json(&self.private_dir.join("rules.json"), &Rules { rules })
    }
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    #[serde(flatten)]
    content: T,
}

/// Reads what [`write_json`] wrote, and refuses a newer format.
pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<Option<T>, ConfigError> {
    let Some(text) = read_text(path)? else {
        return Ok(None);
    };
    let damaged = |error: serde_json::Error| ConfigError::Damaged {
        path: path.to_owned(),
        cause: error.to_string(),
    };
    let header: Versioned<serde::de::IgnoredAny> = serde_json::from_str(&text).map_err(damaged)?;
    if header.format != FORMAT {
        return Err(ConfigError::NewerFormat {
            path: path.to_owned(),
            format: header.format,
        });
    }
    let versioned: Versioned<T> = serde_json::from_str(&text).map_err(damaged)?;
    Ok(Some(versioned.content))
}

/// Writes `content` with a format number, as [`write_private`] does.
pub fn write_json<T: Serialize>(path: &Path, content: &T) -> Result<(), ConfigError> {
    let versioned = Versioned {
        format: FORMAT,
        content,
    };
    let json =
        serde_json::to_vec_pretty(&versioned).map_err(|error| ConfigError::io(path, error))?;
    write_private(path, &json)
}

/// Replaces a file in one step, readable by its owner only.
pub fn write_private(path: &Path, bytes: &[u8]) -> Result<(), ConfigError> {
    let write = || {
        let folder = path.parent().unwrap_or(Path::new("."));
        std::fs::DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(folder)?;
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(bytes)?;
        file.as_file().sync_data()?;
        file.persist(path)?;
        std::fs::File::open(folder)?.sync_all()
    };
    write().map_err(|error| ConfigError::io(path, error))
}
