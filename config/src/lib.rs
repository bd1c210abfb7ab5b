//! Settings in layers, with the source of every value, and what a person has trusted or granted in a project.

mod dirs;
pub mod document;
mod effort;
mod layers;
mod mcp_file;
mod models;
mod project;
mod schema;
mod source;
mod untrusted;

pub use dirs::Dirs;
pub use layers::{Config, Origin};
pub use models::Endpoint;
pub use project::{Project, read_json, write_json, write_private};
pub use schema::*;

/// Its text names the cause and the cure.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(pub String);

impl ConfigError {
    pub fn io(path: &std::path::Path, error: impl std::fmt::Display) -> Self {
        Self(format!("{}: {error}", path.display()))
    }
}
