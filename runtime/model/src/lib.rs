//! Models: providers over HTTP, the embedded one, and token counts.

mod body;
mod describe;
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

/// The address that Ollama's own API lies under, given the one for its `/v1`.
fn ollama_root(base_url: &str) -> &str {
    base_url.strip_suffix("/v1").unwrap_or(base_url)
}
