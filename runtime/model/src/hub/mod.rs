//! Finds a model's files: in a folder, or downloaded once from the Hugging Face hub.

mod download;
mod error;

pub use error::HubError;
pub(crate) use error::io_error;

use download::Download;
use error::download_error;
use reqwest::{Method, redirect::Policy};
use serde_json::Value;
use std::{
    collections::BTreeSet,
    fs::{self, File},
    path::{Path, PathBuf},
};
use troupe_task::blocking;

/// Written last, so that a download that was killed is taken up again.
pub(crate) const COMPLETE: &str = ".complete";
const SINGLE_FILE: &str = "model.safetensors";
const SHARD_INDEX: &str = "model.safetensors.index.json";
/// A smaller download is only announced.
const STEPS_FROM_BYTES: u64 = 200_000_000;
const STEPS: u64 = 10;

/// Tells a person what is taking time.
pub type Report<'a> = &'a (dyn Fn(&str) + Send + Sync);

pub(crate) fn size(bytes: u64) -> String {
    if bytes >= 1_000_000_000 {
        format!("{:.1} GB", bytes as f64 / 1e9)
    } else {
        format!("{} MB", bytes.div_ceil(1_000_000))
    }
}

/// Whether each part of a path can stand in a URL, and stays below its folder.
pub(crate) fn is_plain_path(path: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    path.split('/')
        .all(|part| !part.is_empty() && !part.starts_with('.') && part.chars().all(is_plain))
}

/// Where the files of the hub's model `id` are kept.
pub(crate) fn folder_of(id: &str, cache: &Path) -> Result<PathBuf, HubError> {
    if id.split('/').count() > 2 || !is_plain_path(id) {
        return Err(HubError::InvalidId(id.into()));
    }
    Ok(cache.join("models").join(id.replace('/', "--")))
}

/// The folder that holds `model`'s config, tokenizer and weights, and those of `optional` that it has.
pub async fn locate(
    model: &str,
    cache: &Path,
    optional: &[&str],
    report: Report<'_>,
) -> Result<PathBuf, HubError> {
    if Path::new(model).is_dir() {
        return Ok(model.into());
    }
    let folder = folder_of(model, cache)?;
    if folder.join(COMPLETE).exists() {
        return Ok(folder);
    }
    let mut repository = Repository::open(model, cache, report).await?;
    repository.require("config.json").await?;
    repository.require("tokenizer.json").await?;
    for name in optional {
        repository.want(name).await?;
    }
    if !repository.want_safetensors().await? {
        return Err(repository.lacks(SINGLE_FILE));
    }
    repository.download(0).await?;
    tokio::fs::write(folder.join(COMPLETE), "")
        .await
        .map_err(io_error(&folder))?;
    Ok(folder)
}

/// The names of the files that the index of shards lists.
fn shards(folder: &Path) -> Result<BTreeSet<String>, HubError> {
    let index = read_json(&folder.join(SHARD_INDEX))?;
    let names = index["weight_map"]
        .as_object()
        .into_iter()
        .flat_map(|map| map.values().filter_map(|name| name.as_str()));
    Ok(names
        .filter(|name| !name.contains('/'))
        .map(str::to_owned)
        .collect())
}

/// A model's weights, in one file or in shards.
pub fn weights(folder: &Path) -> Result<Vec<PathBuf>, HubError> {
    let single = folder.join(SINGLE_FILE);
    if single.exists() {
        return Ok(vec![single]);
    }
    if folder.join(SHARD_INDEX).exists() {
        return Ok(shards(folder)?
            .iter()
            .map(|name| folder.join(name))
            .collect());
    }
    // Shards need no index to be read.
    let is_shard = |name: &String| name.starts_with("model-") && name.ends_with(".safetensors");
    let shards: Vec<PathBuf> = names_in(folder)
        .into_iter()
        .filter(is_shard)
        .map(|name| folder.join(name))
        .collect();
    if shards.is_empty() {
        return Err(HubError::NoWeights {
            folder: folder.to_owned(),
        });
    }
    Ok(shards)
}

/// In order. A folder that cannot be read has none.
pub(crate) fn names_in(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<String> = entries
        .filter_map(|entry| entry.file_name().into_string().ok())
        .collect();
    names.sort();
    names
}

/// Reads one of a model's JSON files.
pub fn read_json(path: &Path) -> Result<Value, HubError> {
    let text = fs::read_to_string(path).map_err(io_error(path))?;
    serde_json::from_str(troupe_core::text::without_bom(&text)).map_err(|cause| HubError::Json {
        path: path.to_owned(),
        cause,
    })
}

/// Makes a folder, and waits until no other process works in it. It is this one's until the file is dropped.
pub(crate) async fn lock(folder: &Path, report: Report<'_>) -> Result<File, HubError> {
    tokio::fs::create_dir_all(folder)
        .await
        .map_err(io_error(folder))?;
    let file = tokio::fs::File::open(folder)
        .await
        .map_err(io_error(folder))?
        .into_std()
        .await;
    if file.try_lock().is_ok() {
        return Ok(file);
    }
    report("Waiting for another troupe, which is fetching the same model.");
    blocking(move || file.lock().map(|()| file))
        .await?
        .map_err(io_error(folder))
}

/// Refuses to begin what would fill the disk.
pub(crate) fn check_room(folder: &Path, needed: u64) -> Result<(), HubError> {
    let disk = rustix::fs::statvfs(folder).map_err(|errno| io_error(folder)(errno.into()))?;
    let free = disk.f_bavail.saturating_mul(disk.f_frsize);
    // Some file systems state no size.
    if needed > free && disk.f_blocks > 0 {
        return Err(HubError::NoRoom {
            folder: folder.into(),
            needed,
            free,
        });
    }
    Ok(())
}

/// One model on the hub, and the folder that its files go to. They are chosen first, so that their size can be told.
pub(crate) struct Repository<'a> {
    id: &'a str,
    endpoint: String,
    pub folder: PathBuf,
    wanted: Vec<Download>,
    report: Report<'a>,
    pub lock: File,
}

impl<'a> Repository<'a> {
    pub async fn open(id: &'a str, cache: &Path, report: Report<'a>) -> Result<Self, HubError> {
        let endpoint =
            std::env::var("HF_ENDPOINT").unwrap_or_else(|_| "https://huggingface.co".into());
        let folder = folder_of(id, cache)?;
        Ok(Self {
            id,
            endpoint: endpoint.trim().trim_end_matches('/').into(),
            lock: lock(&folder, report).await?,
            folder,
            wanted: Vec::new(),
            report,
        })
    }

    pub fn lacks(&self, file: &str) -> HubError {
        HubError::MissingFile {
            model: self.id.into(),
            file: file.into(),
        }
    }

    /// Chooses a file, unless it is here already. Says whether it can be had.
    pub async fn want(&mut self, name: &str) -> Result<bool, HubError> {
        let target = self.folder.join(name);
        if tokio::fs::metadata(&target).await.is_ok() {
            return Ok(true);
        }
        let url = format!("{}/{}/resolve/main/{name}", self.endpoint, self.id);
        let Some(download) = Download::find(url, target).await? else {
            return Ok(false);
        };
        self.wanted.push(download);
        Ok(true)
    }

    pub async fn require(&mut self, name: &str) -> Result<(), HubError> {
        if self.want(name).await? {
            return Ok(());
        }
        Err(self.lacks(name))
    }

    /// Downloads a small file at once. Says whether it can be had.
    pub async fn fetch(&mut self, name: &str) -> Result<bool, HubError> {
        let earlier = self.wanted.len();
        let is_there = self.want(name).await?;
        for download in self.wanted.split_off(earlier) {
            download.run(&mut drop).await?;
        }
        Ok(is_there)
    }

    /// Says whether the model has any.
    pub async fn want_safetensors(&mut self) -> Result<bool, HubError> {
        if self.want(SINGLE_FILE).await? {
            return Ok(true);
        }
        if !self.fetch(SHARD_INDEX).await? {
            return Ok(false);
        }
        let folder = self.folder.clone();
        for shard in blocking(move || shards(&folder)).await?? {
            self.require(&shard).await?;
        }
        Ok(true)
    }

    /// The names of its files. There are none if the hub does not give the model.
    pub async fn list(&self) -> Result<Vec<String>, HubError> {
        let url = format!("{}/api/models/{}", self.endpoint, self.id);
        let response = download::send(Method::GET, &url, Policy::default()).await?;
        if download::is_withheld(&response) {
            return Ok(Vec::new());
        }
        let body = response
            .error_for_status()
            .map_err(download_error(&url))?
            .bytes()
            .await
            .map_err(download_error(&url))?;
        let model: Value = serde_json::from_slice(&body).unwrap_or_default();
        let files = model["siblings"].as_array().into_iter().flatten();
        let names = files.filter_map(|file| file["rfilename"].as_str());
        Ok(names
            .filter(|name| is_plain_path(name))
            .map(str::to_owned)
            .collect())
    }

    /// Of the chosen files.
    pub fn bytes(&self) -> u64 {
        self.wanted
            .iter()
            .filter_map(|download| download.bytes)
            .fold(0, u64::saturating_add)
    }

    /// Downloads the chosen files, if that leaves `spare` bytes of the disk.
    pub async fn download(&mut self, spare: u64) -> Result<(), HubError> {
        let total = self.bytes();
        let mut arrived = 0;
        for download in &self.wanted {
            arrived += download.arrived().await;
        }
        let left = total.saturating_sub(arrived);
        let folder = self.folder.clone();
        blocking(move || check_room(&folder, left.saturating_add(spare))).await??;
        if self.wanted.is_empty() {
            return Ok(());
        }
        let amount = if arrived == 0 {
            size(total)
        } else {
            format!("the last {} of {}", size(left), size(total))
        };
        (self.report)(&format!(
            "Downloading {}, {amount}, to {}",
            self.id,
            self.folder.display()
        ));

        let step = (total / STEPS).max(1);
        let mut told = arrived / step;
        let mut finished = 0;
        for download in std::mem::take(&mut self.wanted) {
            let bytes = download.bytes.unwrap_or(0);
            let mut progress = |arrived: u64| {
                let steps = (finished + arrived) / step;
                if total >= STEPS_FROM_BYTES && steps > told && steps < STEPS {
                    told = steps;
                    (self.report)(&format!(
                        "Downloaded {} of {}",
                        size(steps * step),
                        size(total)
                    ));
                }
            };
            download.run(&mut progress).await?;
            finished += bytes;
        }
        Ok(())
    }
}
