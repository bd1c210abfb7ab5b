//! Models: providers over HTTP, the embedded one, and token counts.

mod fault;
mod http;
#[cfg(feature = "local")]
pub mod hub;
#[cfg(feature = "local")]
mod local;
mod think;
mod tokens;
mod wire;

pub use http::HttpModel;
#[cfg(feature = "local")]
pub use local::LocalModel;
pub use tokens::Tiktoken;
pub use wire::encode;

/// An error with its causes, which is where reqwest keeps the useful part.
pub fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source())
        .last()
        .map(ToString::to_string)
        .unwrap_or_default()
}
