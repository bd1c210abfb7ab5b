//! Why a model's files cannot be had.

use super::size;
use std::path::{Path, PathBuf};
use troupe_task::root_cause;

/// Each text includes its cause.
#[derive(Debug, thiserror::Error)]
pub enum HubError {
    #[error("`{0}` is neither a folder nor a hub id such as OWNER/NAME")]
    InvalidId(String),
    #[error(
        "the hub has no {file} for `{model}`; check the id, or set HF_TOKEN if the model is gated"
    )]
    MissingFile { model: String, file: String },
    #[error(
        "cannot download {url}: {}. Try again, which goes on where it stopped; or set HF_ENDPOINT to a mirror, or name a folder that holds the model",
        root_cause(.cause)
    )]
    Download { url: String, cause: reqwest::Error },
    #[error("{url} arrived damaged; try again")]
    Damaged { url: String },
    #[error(
        "it needs {} in {}, where {} are free; make room, or set XDG_CACHE_HOME to another disk",
        size(*.needed), .folder.display(), size(*.free)
    )]
    NoRoom {
        folder: PathBuf,
        needed: u64,
        free: u64,
    },
    #[error("{} has no model.safetensors", .folder.display())]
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
    #[error(transparent)]
    Task(#[from] troupe_task::TaskError),
}

pub fn io_error(path: &Path) -> impl Fn(std::io::Error) -> HubError + use<> {
    let path = path.to_owned();
    move |cause| HubError::Io {
        path: path.clone(),
        cause,
    }
}

pub fn download_error(url: &str) -> impl Fn(reqwest::Error) -> HubError {
    move |cause| HubError::Download {
        url: url.to_owned(),
        cause,
    }
}
