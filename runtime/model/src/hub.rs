//! Finds a model's files: in a folder, or downloaded once from the Hugging Face hub.

use crate::root_cause;
use indicatif::{ProgressBar, ProgressStyle};
use reqwest::{Client, StatusCode, redirect::Policy};
use sha2::{Digest, Sha256};
use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    time::Duration,
};
use tokio::io::AsyncWriteExt;

/// Written last, so that a download that was killed is taken up again.
const COMPLETE: &str = ".complete";
const SHARD_INDEX: &str = "model.safetensors.index.json";

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct HubError(pub String);

fn io_error(path: &Path) -> impl Fn(std::io::Error) -> HubError {
    move |error| HubError(format!("{}: {error}", path.display()))
}

/// The folder that holds `model`'s config, tokenizer and weights, and those of `optional` that it has.
pub async fn locate(model: &str, cache: &Path, optional: &[&str]) -> Result<PathBuf, HubError> {
    if Path::new(model).is_dir() {
        return Ok(model.into());
    }
    let is_name = |part: &str| {
        !part.is_empty()
            && !part.starts_with('.')
            && part
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    if model.split('/').count() > 2 || !model.split('/').all(is_name) {
        return Err(HubError(format!(
            "`{model}` is neither a folder nor a hub id such as OWNER/NAME"
        )));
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
    match folder.join("model.safetensors") {
        single if single.exists() => Ok(vec![single]),
        _ if folder.join(SHARD_INDEX).exists() => Ok(shards(folder)?
            .iter()
            .map(|name| folder.join(name))
            .collect()),
        _ => Err(HubError(format!(
            "{} has no model.safetensors; only safetensors weights are read",
            folder.display()
        ))),
    }
}

pub fn read_json(path: &Path) -> Result<serde_json::Value, HubError> {
    let text = std::fs::read_to_string(path).map_err(io_error(path))?;
    serde_json::from_str(troupe_core::text::without_bom(&text))
        .map_err(|error| HubError(format!("{}: {error}", path.display())))
}

struct Hub<'a> {
    model: &'a str,
    base: String,
    folder: &'a Path,
}

impl Hub<'_> {
    async fn require(&self, name: &str) -> Result<(), HubError> {
        match self.download(name).await? {
            true => Ok(()),
            false => Err(HubError(format!(
                "the hub has no {name} for `{}`; check the id, or set HF_TOKEN if the model is gated",
                self.model
            ))),
        }
    }

    /// Whether the hub has the file.
    async fn download(&self, name: &str) -> Result<bool, HubError> {
        let (target, url) = (self.folder.join(name), format!("{}/{name}", self.base));
        if target.exists() {
            return Ok(true);
        }
        let failed = |error: reqwest::Error| {
            HubError(format!(
                "cannot download {url}: {}; set HF_ENDPOINT to a mirror, or name a folder that holds the model",
                root_cause(&error)
            ))
        };
        let send = async |method, redirects| {
            let client = Client::builder()
                .connect_timeout(Duration::from_secs(20))
                .read_timeout(Duration::from_secs(300));
            let request = client.redirect(redirects).build()?.request(method, &url);
            std::env::var("HF_TOKEN")
                .into_iter()
                .fold(request, reqwest::RequestBuilder::bearer_auth)
                .send()
                .await
        };
        let response = send(reqwest::Method::GET, Policy::default())
            .await
            .map_err(failed)?;
        if matches!(
            response.status(),
            StatusCode::NOT_FOUND | StatusCode::FORBIDDEN | StatusCode::UNAUTHORIZED
        ) {
            return Ok(false);
        }
        let mut response = response.error_for_status().map_err(failed)?;
        // The hub states a large file's SHA-256 on the redirect that leads to it.
        let head = send(reqwest::Method::HEAD, Policy::none()).await.ok();
        let stated = head.and_then(|head| {
            Some(
                head.headers()
                    .get("x-linked-etag")?
                    .to_str()
                    .ok()?
                    .trim_matches('"')
                    .to_owned(),
            )
        });
        let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes} {eta}")
            .unwrap_or_else(|_| ProgressStyle::default_bar());
        let bar = ProgressBar::new(response.content_length().unwrap_or(0))
            .with_style(style)
            .with_message(name.to_owned());
        let parent = target.parent().unwrap_or(self.folder);
        tokio::fs::create_dir_all(parent)
            .await
            .map_err(io_error(parent))?;
        let (file, draft) = tempfile::NamedTempFile::new_in(parent)
            .map_err(io_error(parent))?
            .into_parts();
        let (mut file, mut hash) = (tokio::fs::File::from_std(file), Sha256::new());
        while let Some(chunk) = response.chunk().await.map_err(failed)? {
            file.write_all(&chunk).await.map_err(io_error(&target))?;
            hash.update(&chunk);
            bar.inc(chunk.len() as u64);
        }
        bar.finish_and_clear();
        if stated
            .is_some_and(|stated| stated.len() == 64 && stated != format!("{:x}", hash.finalize()))
        {
            return Err(HubError(format!("{url} arrived damaged; try again")));
        }
        file.flush()
            .await
            .and(file.sync_all().await)
            .map_err(io_error(&target))?;
        draft
            .persist(&target)
            .map_err(|error| io_error(&target)(error.error))?;
        Ok(true)
    }
}
