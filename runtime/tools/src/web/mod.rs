//! `web_search` and `web_fetch`. Both run in troupe itself, and are off until the settings turn them on.

mod fetch;
mod page;
mod search;

pub use fetch::fetch_tool;
pub use search::{Engine, EngineKind, search_tool};

use crate::ToolError;
use std::time::Duration;
use troupe_core::address::is_loopback;
use troupe_task::root_cause;

const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_BYTES: usize = 5_000_000;

fn client() -> reqwest::ClientBuilder {
    reqwest::Client::builder()
        .timeout(TIMEOUT)
        .redirect(reqwest::redirect::Policy::none())
        .user_agent(concat!("troupe/", env!("CARGO_PKG_VERSION")))
}

/// Whether a URL is of this machine's loopback.
pub(crate) fn is_local(url: &str) -> bool {
    let url = reqwest::Url::parse(url).ok();
    url.is_some_and(|url| url.host_str().is_some_and(is_loopback))
}

/// People set a proxy and forget `NO_PROXY`. It could not reach their server, and would be shown its headers.
pub(crate) fn direct_if_local(
    builder: reqwest::ClientBuilder,
    url: &str,
) -> reqwest::ClientBuilder {
    if is_local(url) {
        builder.no_proxy()
    } else {
        builder
    }
}

fn failure(error: reqwest::Error) -> ToolError {
    ToolError::Refused(root_cause(&error))
}

/// Reads a body up to the limit, and says whether that is all of it.
async fn body(mut response: reqwest::Response) -> Result<(Vec<u8>, bool), ToolError> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(failure)? {
        body.extend_from_slice(&chunk);
        if body.len() > MAX_BYTES {
            body.truncate(MAX_BYTES);
            return Ok((body, false));
        }
    }
    Ok((body, true))
}
