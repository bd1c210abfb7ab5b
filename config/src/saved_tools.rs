//! The files of the tools that are saved in a project. All of it blocks.

use crate::{ConfigError, ProjectStore, project::ProjectFile};
use std::{
    fs, io,
    path::{Path, PathBuf},
};

const TOOLS: &str = ".troupe/tools";
const MAX_LISTED: usize = 1000;

impl ProjectStore {
    /// The files with this ending in a folder of the project, in order.
    pub fn list(&self, folder: &str, ending: &str) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.root.join(folder))
            .into_iter()
            .flatten()
            .flatten();
        let mut files: Vec<PathBuf> = entries.take(MAX_LISTED).map(|entry| entry.path()).collect();
        files.retain(|path| {
            path.extension()
                .is_some_and(|own| own.eq_ignore_ascii_case(ending))
                && path.is_file()
        });
        files.sort();
        files
    }

    pub fn tool_files(&self) -> Vec<PathBuf> {
        self.list(TOOLS, "toml")
    }

    pub fn tool_file(&self, name: &str) -> PathBuf {
        self.root.join(TOOLS).join(format!("{name}.toml"))
    }

    /// A file's text, if the person has trusted exactly that.
    pub fn read_trusted(&self, path: &Path) -> Result<Option<String>, ConfigError> {
        let trust = self.trust()?;
        let file: Option<ProjectFile> = self.read(path)?;
        Ok(file.filter(|file| trust.covers(file)).map(|file| file.text))
    }

    pub fn save_tool(&self, name: &str, text: &str) -> Result<(), ConfigError> {
        let path = self.tool_file(name);
        self.refuse_links(&path)?;
        let save = || {
            fs::create_dir_all(self.root.join(TOOLS))?;
            fs::write(&path, text)
        };
        save().map_err(|error: io::Error| ConfigError::io(&path, error))
    }

    /// Removes a tool's file, the trust in it, and the folders that it leaves empty.
    pub fn remove_tool(&self, name: &str) -> Result<(), ConfigError> {
        let path = self.tool_file(name);
        self.refuse_links(&path)?;
        fs::remove_file(&path).map_err(|error| ConfigError::io(&path, error))?;
        for folder in path.ancestors().skip(1).take(2) {
            // It fails for one that holds anything.
            fs::remove_dir(folder).ok();
        }
        self.distrust(&path)
    }

    /// A repository could point them at the person's other files.
    fn refuse_links(&self, path: &Path) -> Result<(), ConfigError> {
        match path.ancestors().take(3).find(|part| part.is_symlink()) {
            Some(link) => Err(ConfigError::io(
                link,
                "it is a link, and tools are not saved through one",
            )),
            None => Ok(()),
        }
    }
}
