//! Settings in layers, with the source of every value, and what a person has trusted or granted in a project.

mod agents;
mod dirs;
pub mod document;
pub mod edit;
mod effort;
mod error;
mod layers;
mod mcp_file;
mod models;
mod presets;
mod project;
mod saved_tools;
mod schema;
mod secrets;
mod source;
mod untrusted;
mod workers;

pub use dirs::Dirs;
pub use error::ConfigError;
pub use layers::{Config, SettingSource};
pub use models::Endpoint;
pub use project::{ProjectStore, read_json, write_json, write_private};
pub use schema::*;
pub use workers::Workers;
