//! Finds a model's files: in a folder, or downloaded once from the Hugging Face hub.

use crate::root_cause;
use indicatif::{ProgressBar, ProgressStyle};
use reqwest::{Client, Method, Response, StatusCode, redirect::Policy};
use sha2::{Digest, Sha256};
use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    time::Duration,
};
use tokio::io::AsyncWriteExt;
use troupe_task::OrTrace;

/// Written last, so that a download that was killed is taken up again.
const COMPLETE: &str = ".complete";
const SHARD_INDEX: &str = "model.safetensors.index.json";

/// Why a model's files cannot be had. Each text includes its cause.
#[derive(Debug, thiserror::Error)]
pub enum HubError {
    #[error("`{0}` is neither a folder nor a hub id such as OWNER/NAME")]
    InvalidId(String),
    #[error(
        "the hub has no {file} for `{model}`; check the id, or set HF_TOKEN if the model is gated"
    )]
    MissingFile { model: String, file: String },
    #[error("cannot download {url}: {}; set HF_ENDPOINT to a mirror, or name a folder that holds the model", root_cause(.cause))]
    Download { url: String, cause: reqwest::Error },
    #[error("{url} arrived damaged; try again")]
    ChecksumMismatch { url: String },
    #[error("{} has no model.safetensors; only safetensors weights are read", .folder.display())]
    NoWeights { folder: PathBuf },
    #[error("{}: {cause}", .path.display())]
    Io {
        path: PathBuf,
        cause: std::io::Error,
    },
    #[error("{}: {cause}", .path.display())]
    Json {
        path: PathBuf,
        cause: serde_json::Error,
    },
}

fn io_error(path: &Path) -> impl Fn(std::io::Error) -> HubError {
    move |cause| HubError::Io {
        path: path.to_owned(),
        cause,
    }
}

fn download_error(url: &str) -> impl Fn(reqwest::Error) -> HubError {
    move |cause| HubError::Download {
        url: url.to_owned(),
        cause,
    }
}

fn is_hub_id(model: &str) -> bool {
    let is_name = |part: &str| {
        !part.is_empty()
            && !part.starts_with('.')
            && part
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    model.split('/').count() <= 2 && model.split('/').all(is_name)
}

/// The folder that holds `model`'s config, tokenizer and weights, and those of `optional` that it has.
pub async fn locate(model: &str, cache: &Path, optional: &[&str]) -> Result<PathBuf, HubError> {
    if Path::new(model).is_dir() {
        return Ok(model.into());
    }
    if !is_hub_id(model) {
        return Err(HubError::InvalidId(model.into()));
    }
    let folder = cache.join("models").join(model.replace('/', "--"));
    if folder.join(COMPLETE).exists() {
        return Ok(folder);
    }
    let endpoint = std::env::var("HF_ENDPOINT").unwrap_or_else(|_| "https://huggingface.co".into());
    let hub = Hub {
        model,
        base: format!("{}/{model}/resolve/main", endpoint.trim_end_matches('/')),
        folder: &folder,
    };
    eprintln!("Downloading {model} to {}", folder.display());
    hub.require("config.json").await?;
    hub.require("tokenizer.json").await?;
    for name in optional {
        hub.download(name).await?;
    }
    if !hub.download("model.safetensors").await? {
        hub.require(SHARD_INDEX).await?;
        for shard in shards(&folder)? {
            hub.require(&shard).await?;
        }
    }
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
    let single = folder.join("model.safetensors");
    if single.exists() {
        return Ok(vec![single]);
    }
    if !folder.join(SHARD_INDEX).exists() {
        return Err(HubError::NoWeights {
            folder: folder.to_owned(),
        });
    }
    let names = shards(folder)?;
    Ok(names.iter().map(|name| folder.join(name)).collect())
}

/// Reads one of a model's JSON files.
pub fn read_json(path: &Path) -> Result<serde_json::Value, HubError> {
    let text = std::fs::read_to_string(path).map_err(io_error(path))?;
    serde_json::from_str(troupe_core::text::without_bom(&text)).map_err(|cause| HubError::Json {
        path: path.to_owned(),
        cause,
    })
}

/// One model on the hub, and the folder that its files go to.
struct Hub<'a> {
    model: &'a str,
    base: String,
    folder: &'a Path,
}

impl Hub<'_> {
    async fn require(&self, name: &str) -> Result<(), HubError> {
        if self.download(name).await? {
            return Ok(());
        }
        Err(HubError::MissingFile {
            model: self.model.into(),
            file: name.into(),
        })
    }

    /// Fetches a file, unless it is here already. Says whether the hub has it.
    async fn download(&self, name: &str) -> Result<bool, HubError> {
        if self.folder.join(name).exists() {
            return Ok(true);
        }
        let url = format!("{}/{name}", self.base);
        let response = send(Method::GET, &url, Policy::default())
            .await
            .map_err(download_error(&url))?;
        if matches!(
            response.status(),
            StatusCode::NOT_FOUND | StatusCode::FORBIDDEN | StatusCode::UNAUTHORIZED
        ) {
            return Ok(false);
        }
        let response = response.error_for_status().map_err(download_error(&url))?;
        self.save(name, &url, response).await?;
        Ok(true)
    }

    /// Writes a download to a temporary file, which gets its name only once it is whole.
    async fn save(&self, name: &str, url: &str, mut response: Response) -> Result<(), HubError> {
        let stated = stated_sha256(url).await;
        let bar = progress_bar(name, response.content_length().unwrap_or(0));
        let target = self.folder.join(name);
        let parent = target.parent().unwrap_or(self.folder);
        tokio::fs::create_dir_all(parent)
            .await
            .map_err(io_error(parent))?;
        let (file, draft) = tempfile::NamedTempFile::new_in(parent)
            .map_err(io_error(parent))?
            .into_parts();
        let mut file = tokio::fs::File::from_std(file);
        let mut hash = Sha256::new();
        while let Some(chunk) = response.chunk().await.map_err(download_error(url))? {
            file.write_all(&chunk).await.map_err(io_error(&target))?;
            hash.update(&chunk);
            bar.inc(chunk.len() as u64);
        }
        bar.finish_and_clear();
        if stated.is_some_and(|stated| stated != format!("{:x}", hash.finalize())) {
            return Err(HubError::ChecksumMismatch { url: url.into() });
        }
        file.flush().await.map_err(io_error(&target))?;
        file.sync_all().await.map_err(io_error(&target))?;
        draft
            .persist(&target)
            .map_err(|error| io_error(&target)(error.error))?;
        Ok(())
    }
}

async fn send(method: Method, url: &str, redirects: Policy) -> reqwest::Result<Response> {
    let client = Client::builder()
        .connect_timeout(Duration::from_secs(20))
        .read_timeout(Duration::from_secs(300))
        .redirect(redirects)
        .build()?;
    let mut request = client.request(method, url);
    if let Ok(token) = std::env::var("HF_TOKEN") {
        request = request.bearer_auth(token);
    }
    request.send().await
}

/// A large file's SHA-256, which the hub states on the redirect that leads to it.
async fn stated_sha256(url: &str) -> Option<String> {
    let head = send(Method::HEAD, url, Policy::none())
        .await
        .map_err(|error| root_cause(&error))
        .or_trace("asking the hub for a file's hash")?;
    let etag = head.headers().get("x-linked-etag")?.to_str().ok()?;
    let hash = etag.trim_matches('"');
    (hash.len() == 64).then(|| hash.to_owned())
}

fn progress_bar(name: &str, bytes: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes} {eta}")
        .unwrap_or_else(|_| ProgressStyle::default_bar());
    ProgressBar::new(bytes)
        .with_style(style)
        .with_message(name.to_owned())
}
