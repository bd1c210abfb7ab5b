//! Learns a workspace's secrets from its `.env` files and keys, as they appear and change. All of it blocks.

use parking_lot::Mutex;
use std::{
    collections::BTreeMap,
    fs,
    io::Read,
    path::{Path, PathBuf},
    sync::Arc,
    time::SystemTime,
};
use troupe_core::secrets::{Masker, is_env_file};
use troupe_sandbox::Survey;
use troupe_task::OrTrace;

const MAX_FILE_BYTES: u64 = 16_000_000;

/// The secrets that are known of one workspace, and the [`Masker`] that hides them.
pub struct Secrets {
    /// Locked only to be read or swapped, since the actors' thread reads it.
    masker: Mutex<Arc<Masker>>,
    /// Held while the next masker is built, so that no two start from the same one.
    building: Mutex<()>,
    /// Each file that was read, with its time and size then.
    files: Mutex<BTreeMap<PathBuf, Option<(SystemTime, u64)>>>,
    survey: Survey,
}

fn has_env_name(path: &Path) -> bool {
    path.file_name()
        .is_some_and(|name| is_env_file(&name.to_string_lossy()))
}

impl Secrets {
    pub fn new(root: &Path) -> Self {
        Self::of(Survey::new(root))
    }

    /// Those that `survey` finds.
    pub fn of(survey: Survey) -> Self {
        Self {
            masker: Mutex::default(),
            building: Mutex::default(),
            files: Mutex::default(),
            survey,
        }
    }

    /// Adds secrets from elsewhere, such as the settings, each as a name and a value.
    pub fn add(&self, keys: &[(String, String)]) {
        let known = self.known();
        let has_new = keys.iter().any(|(_, value)| known.mask(value) == *value);
        if has_new {
            let secrets = keys
                .iter()
                .map(|(name, value)| (name.as_str(), value.as_str()));
            self.update(|masker| masker.with(secrets));
        }
    }

    /// Replaces the masker with what `build` makes of it.
    fn update(&self, build: impl FnOnce(&Masker) -> Masker) {
        let _building = self.building.lock();
        let known = self.known();
        let built = Arc::new(build(&known));
        *self.masker.lock() = built;
    }

    /// What is known so far. This alone does not block.
    pub fn known(&self) -> Arc<Masker> {
        self.masker.lock().clone()
    }

    /// Reads `path` if it is a `.env` file that is new or has changed.
    pub fn notice(&self, path: &Path) {
        if has_env_name(path) {
            self.learn(path);
        }
    }

    /// Reads a `.env` file, a file of keys or a tool's settings, if it is new or has changed.
    pub fn learn(&self, path: &Path) {
        let Some(metadata) = fs::metadata(path).ok().filter(fs::Metadata::is_file) else {
            return;
        };
        let stamp = metadata.modified().ok().map(|time| (time, metadata.len()));
        // Held to the end, so that nobody takes the file for read before its secrets are known.
        let mut files = self.files.lock();
        if files.insert(path.into(), stamp) == Some(stamp) {
            return;
        }
        let mut bytes = Vec::new();
        fs::File::open(path)
            .and_then(|file| file.take(MAX_FILE_BYTES).read_to_end(&mut bytes))
            .or_trace("reading a file with secrets");
        let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
        if has_env_name(path) {
            self.update(|masker| masker.with_env_file(&text));
        } else {
            let name = path.file_name().unwrap_or_default();
            self.update(|masker| masker.with_key_file(&name.to_string_lossy(), &text));
        }
    }

    /// The masker after a look only beside the workspace and above it in its repository, which is
    /// quick enough for a prompt.
    pub fn nearby(&self) -> Arc<Masker> {
        let known: Vec<PathBuf> = self.files.lock().keys().cloned().collect();
        for path in self.survey.nearby().into_iter().chain(known) {
            self.learn(&path);
        }
        self.known()
    }

    /// Makes the next call of [`Self::current`] search the whole tree again.
    pub fn forget_search(&self) {
        self.survey.forget();
    }

    /// The search of the tree, for a sandbox to share.
    pub fn survey(&self) -> Survey {
        self.survey.clone()
    }

    /// The masker for a result. The first call searches the whole tree, and later ones look nearby.
    pub fn current(&self) -> Arc<Masker> {
        let findings = self.survey.findings();
        for file in findings.env_files.iter().chain(&findings.key_files) {
            self.learn(file);
        }
        self.nearby()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_masker_can_be_read_while_the_next_is_built() {
        let folder = tempfile::tempdir().unwrap();
        let secrets = Secrets::new(folder.path());
        secrets.update(|masker| {
            assert!(!secrets.masker.is_locked());
            masker.clone()
        });
    }
}
