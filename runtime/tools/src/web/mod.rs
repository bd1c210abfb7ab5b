//! `web_search` and `web_fetch`. Both run in troupe itself, and are off until the settings turn them on.

mod address;
mod fetch;
mod page;
mod search;

pub use fetch::fetch_tool;
pub use search::{Engine, EngineKind, search_tool};

use crate::ToolError;
use std::time::Duration;

const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_BYTES: usize = 5_000_000;

fn client() -> reqwest::ClientBuilder {
    reqwest::Client::builder()
        .timeout(TIMEOUT)
        .redirect(reqwest::redirect::Policy::none())
        .user_agent(concat!("troupe/", env!("CARGO_PKG_VERSION")))
}

/// A failed request, in the words of its innermost cause.
fn failure(error: reqwest::Error) -> ToolError {
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| {
        error.source()
    });
    ToolError::Refused(causes.last().map(ToString::to_string).unwrap_or_default())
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
