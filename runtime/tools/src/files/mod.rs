//! The tools that read, search and change files.

mod draft;
pub(crate) mod edit;
pub(crate) mod encoding;
mod grep;
mod image;
pub(crate) mod near;
pub(crate) mod patch;
mod read;
mod search;
pub(crate) mod syntax;
pub(crate) mod walk;
mod write;

pub use encoding::Encodings;
pub use image::load_image;
pub use read::read_text;
pub use walk::list_files;
pub use write::{calls_for_hooks, patch_as_calls};

use crate::DynTool;
use std::sync::Arc;

/// A larger file can be read in pages, but not edited.
const MAX_EDIT_BYTES: u64 = 32_000_000;

pub fn tools() -> Vec<Arc<DynTool>> {
    let mut tools = vec![read::tool()];
    tools.extend(write::tools());
    tools.extend([search::glob_tool(), search::grep_tool(), image::tool()]);
    tools
}

fn fingerprint(bytes: &[u8]) -> String {
    format!("{:.24}", blake3::hash(bytes).to_hex())
}
