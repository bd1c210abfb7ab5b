//! From what follows `local:` to a GGUF file: found, downloaded, or quantised once from safetensors.

use super::{
    error::{LocalError, Result},
    memory,
};
use crate::hub::{self, Report, Repository, io_error, size};
use std::{
    fs,
    path::{Path, PathBuf},
};
use troupe_core::event::Digest;
use troupe_inference::{InferenceError, ModelFile, SourceConfig};
use troupe_task::{OrTrace, blocking};

/// The number goes up when the same safetensors would give another file.
const QUANTIZED: &str = "quantised-1.gguf";
/// In a hub model's folder, the name of the GGUF file that its id alone stands for.
const USUAL: &str = ".usual";
const CONFIG: &str = "config.json";
const OPTIONAL_FILES: [&str; 3] = [
    "tokenizer_config.json",
    "generation_config.json",
    "chat_template.jinja",
];
/// Of a model's several files, the first of these is taken.
const PREFERRED_KINDS: [&str; 2] = ["Q4_K_M", "Q8_0"];

/// A model that is ready to load.
pub struct ModelFiles {
    pub weights: PathBuf,
    /// Where its tokenizer and chat template are, unless `weights` holds them.
    pub folder: PathBuf,
}

impl From<PathBuf> for ModelFiles {
    fn from(weights: PathBuf) -> Self {
        Self {
            folder: weights.with_file_name(""),
            weights,
        }
    }
}

/// What a name stands for.
pub enum Source {
    Ready(ModelFiles),
    /// A folder of the person's, and where it is to be quantised to.
    Safetensors(ModelFiles),
    Hub {
        id: String,
        choice: Choice,
    },
}

/// Which of a hub model's files is meant.
pub enum Choice {
    Any,
    Kind(String),
    File(String),
}

fn is_gguf(name: &str) -> bool {
    name.to_lowercase().ends_with(".gguf")
}

/// The one of `names` that is of `kind`, such as `Q4_K_M`. `None` if none is a GGUF file.
fn choose(mut names: Vec<String>, kind: Option<&str>) -> Result<Option<String>> {
    // A projector is half of a model that sees.
    names.retain(|name| is_gguf(name) && !name.contains("mmproj") && name != QUANTIZED);
    if names.len() <= 1 && (kind.is_none() || names.is_empty()) {
        return Ok(names.pop());
    }
    for kind in kind
        .as_ref()
        .map_or(&PREFERRED_KINDS[..], std::slice::from_ref)
    {
        let ending = format!("{kind}.gguf").to_lowercase();
        let is_of_kind = |name: &&String| {
            let name = name.to_lowercase();
            name.strip_suffix(&ending)
                .is_some_and(|start| !start.ends_with(char::is_alphanumeric))
        };
        match names.iter().filter(is_of_kind).collect::<Vec<_>>()[..] {
            [] => {}
            [only] => return Ok(Some(only.clone())),
            _ => break,
        }
    }
    Err(LocalError::WhichFile(names))
}

fn read_config(folder: &Path) -> Result<SourceConfig> {
    Ok(SourceConfig::parse(hub::read_json(&folder.join(CONFIG))?)?)
}

impl Source {
    /// It blocks, and asks no server.
    pub fn find(name: &str, cache: &Path) -> Result<Self> {
        let path = match (name.strip_prefix("~/"), std::env::home_dir()) {
            (Some(rest), Some(home)) => home.join(rest),
            _ => name.into(),
        };
        if path.is_file() {
            return Ok(Self::Ready(path.into()));
        }
        if path.is_dir() {
            return Self::in_folder(path, cache);
        }
        let (id, choice) = match (name.match_indices('/').nth(1), name.split_once(':')) {
            (Some((end, _)), _) if is_gguf(name) && hub::is_plain_path(name) => {
                (&name[..end], Choice::File(name[end + 1..].into()))
            }
            _ if is_gguf(name) => return Err(LocalError::NoFile),
            (_, Some((id, kind))) => (id, Choice::Kind(kind.into())),
            _ => (name, Choice::Any),
        };
        Ok(match choice.downloaded(&hub::folder_of(id, cache)?) {
            Some(weights) => Self::Ready(weights.into()),
            None => Self::Hub {
                id: id.into(),
                choice,
            },
        })
    }

    fn in_folder(folder: PathBuf, cache: &Path) -> Result<Self> {
        // It was copied from a cache.
        if folder.join(QUANTIZED).exists() {
            return Ok(Self::Ready(folder.join(QUANTIZED).into()));
        }
        let (Ok(sources), true) = (hub::weights(&folder), folder.join(CONFIG).exists()) else {
            let name = choose(hub::names_in(&folder), None)?.ok_or(LocalError::NoWeights)?;
            return Ok(Self::Ready(folder.join(name).into()));
        };
        let mut stamps = Vec::new();
        for source in sources.iter().chain([&folder.join(CONFIG)]) {
            let metadata = source.metadata().map_err(io_error(source))?;
            stamps.push((metadata.len(), metadata.modified().ok()));
        }
        let real = folder.canonicalize().map_err(io_error(&folder))?;
        let place = Digest::of(real.as_os_str().as_encoded_bytes());
        let version = Digest::of(format!("{stamps:?}").as_bytes());
        let weights = cache.join(format!(
            "models/folder-{place:.16}/{version:.16}-{QUANTIZED}"
        ));
        let files = ModelFiles { weights, folder };
        Ok(if files.weights.exists() {
            Self::Ready(files)
        } else {
            Self::Safetensors(files)
        })
    }

    /// It blocks. `None` while that would take a download.
    pub fn parameters(&self) -> Option<u64> {
        match self {
            // As before it was quantised.
            Self::Ready(files) if files.weights.to_string_lossy().ends_with(QUANTIZED) => {
                Some(read_config(&files.folder).ok()?.parameters())
            }
            Self::Ready(files) => Some(ModelFile::open(&files.weights).ok()?.parameters()),
            Self::Safetensors(files) => Some(read_config(&files.folder).ok()?.parameters()),
            Self::Hub { .. } => None,
        }
    }

    pub async fn prepare(self, cache: &Path, report: Report<'_>) -> Result<ModelFiles> {
        match self {
            Self::Ready(files) => Ok(files),
            Self::Safetensors(files) => {
                let folder = files.folder.clone();
                let config = blocking(move || read_config(&folder)).await??;
                let lock = hub::lock(&files.weights.with_file_name(""), report).await?;
                announce_quantizing(&config, report);
                blocking(move || {
                    let _lock = lock;
                    remove_other_versions(&files.weights);
                    quantize(&config, &files).map(|()| files)
                })
                .await?
            }
            Self::Hub { id, choice } => {
                download(Repository::open(&id, cache, report).await?, choice, report).await
            }
        }
    }
}

impl Choice {
    fn kind(&self) -> Option<&str> {
        match self {
            Self::Kind(kind) => Some(kind),
            _ => None,
        }
    }

    /// Its file, if that is in the model's `folder` already.
    fn downloaded(&self, folder: &Path) -> Option<PathBuf> {
        let name = match self {
            Self::File(name) => name.clone(),
            Self::Any => fs::read_to_string(folder.join(USUAL)).unwrap_or(QUANTIZED.into()),
            Self::Kind(kind) => choose(hub::names_in(folder), Some(kind)).ok()??,
        };
        Some(folder.join(name)).filter(|path| path.is_file())
    }
}

async fn download(
    mut repository: Repository<'_>,
    choice: Choice,
    report: Report<'_>,
) -> Result<ModelFiles> {
    // Another process may have fetched it meanwhile.
    if let Some(weights) = choice.downloaded(&repository.folder) {
        return Ok(weights.into());
    }
    if matches!(choice, Choice::Any)
        && repository.fetch(CONFIG).await?
        && repository.want_safetensors().await?
    {
        return download_safetensors(repository, report).await;
    }
    let name = match &choice {
        Choice::File(name) => name.clone(),
        _ => choose(repository.list().await?, choice.kind())?
            .ok_or_else(|| repository.lacks("safetensors or GGUF file"))?,
    };
    if name.contains("-of-000") {
        return Err(InferenceError::Split.into());
    }
    repository.require(&name).await?;
    let bytes = repository.bytes();
    blocking(move || memory::check(bytes)).await??;
    repository.download(0).await?;
    if matches!(choice, Choice::Any) {
        let usual = repository.folder.join(USUAL);
        tokio::fs::write(&usual, &name)
            .await
            .map_err(io_error(&usual))?;
    }
    Ok(repository.folder.join(name).into())
}

async fn download_safetensors(
    mut repository: Repository<'_>,
    report: Report<'_>,
) -> Result<ModelFiles> {
    let folder = repository.folder.clone();
    let check = move || {
        let config = read_config(&folder)?;
        memory::check(config.quantized_bytes()).map(|_| config)
    };
    let config = blocking(check).await??;
    // An earlier version of troupe may have fetched it all.
    if !repository.folder.join(hub::COMPLETE).exists() {
        repository.require("tokenizer.json").await?;
        for name in OPTIONAL_FILES {
            repository.want(name).await?;
        }
    }
    repository.download(config.quantized_bytes()).await?;
    announce_quantizing(&config, report);
    let files = ModelFiles::from(repository.folder.join(QUANTIZED));
    let lock = repository.lock;
    blocking(move || {
        let _lock = lock;
        quantize(&config, &files)?;
        // They are three times the size, and of no more use.
        fs::remove_file(files.folder.join(hub::COMPLETE)).ok();
        for source in hub::weights(&files.folder)? {
            fs::remove_file(source).or_trace("removing a model's safetensors");
        }
        Ok(files)
    })
    .await?
}

fn announce_quantizing(config: &SourceConfig, report: Report<'_>) {
    report(&format!(
        "Quantising the model to {}. That is done once.",
        size(config.quantized_bytes())
    ));
}

/// Removes what was made of the same folder before its files changed.
fn remove_other_versions(weights: &Path) {
    for name in hub::names_in(&weights.with_file_name("")) {
        if !weights.ends_with(&name) {
            fs::remove_file(weights.with_file_name(name)).or_trace("removing an outdated model");
        }
    }
}

/// It blocks.
fn quantize(config: &SourceConfig, files: &ModelFiles) -> Result<()> {
    if files.weights.exists() {
        return Ok(());
    }
    memory::check(config.quantized_bytes())?;
    hub::check_room(&files.weights.with_file_name(""), config.quantized_bytes())?;
    let draft = files.weights.with_added_extension("part");
    let file = fs::File::create(&draft).map_err(io_error(&draft))?;
    troupe_inference::quantize(config, &hub::weights(&files.folder)?, &file)?;
    file.sync_all()
        .and_then(|()| fs::rename(&draft, &files.weights))
        .map_err(io_error(&draft))?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(names: &str, kind: Option<&str>) -> Result<Option<String>> {
        choose(names.split(' ').map(str::to_owned).collect(), kind)
    }

    #[test]
    fn the_only_file_or_the_usual_kind_is_chosen() {
        assert_eq!(
            chosen("README.md a.GGUF mmproj.gguf", None)
                .unwrap()
                .unwrap(),
            "a.GGUF"
        );
        assert_eq!(
            chosen("m-Q8_0.gguf m-q4_k_m.gguf", None).unwrap().unwrap(),
            "m-q4_k_m.gguf"
        );
    }

    #[test]
    fn a_named_kind_is_not_taken_for_a_longer_one() {
        assert_eq!(
            chosen("m-BF16.gguf m-F16.gguf", Some("f16"))
                .unwrap()
                .unwrap(),
            "m-F16.gguf"
        );
    }

    #[test]
    fn two_models_or_a_missing_kind_are_not_guessed_at() {
        assert!(chosen("a-Q4_K_M.gguf b-Q4_K_M.gguf", None).is_err());
        assert!(chosen("a-Q4_K_M.gguf", Some("Q8_0")).is_err());
    }

    #[test]
    fn no_name_leads_out_of_the_cache() {
        for name in troupe_mangle::mangled(&["own/name/sub/../a.gguf", "own/name:Q4_K_M"], 2000) {
            if let Ok(Source::Hub { id, choice }) = Source::find(&name, Path::new("/nonexistent")) {
                assert!(hub::is_plain_path(&id), "{name}");
                assert!(
                    !matches!(choice, Choice::File(file) if !hub::is_plain_path(&file)),
                    "{name}"
                );
            }
        }
    }
}
