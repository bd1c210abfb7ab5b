//! The tools that read, search and change files.

mod change;
pub(crate) mod edit;
pub(crate) mod encoding;
mod grep;
mod hook_calls;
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

use crate::Tool;
use std::sync::Arc;

/// A larger file can be read in pages, but not edited.
const MAX_EDIT_BYTES: u64 = 32_000_000;

pub fn tools() -> Vec<Arc<dyn Tool>> {
    let mut tools = vec![read::tool()];
    tools.extend(write::tools());
    tools.extend([search::glob_tool(), search::grep_tool(), image::tool()]);
    tools
}

/// The hash by which a session remembers a file as it last saw it.
fn fingerprint(bytes: &[u8]) -> String {
    format!("{:.24}", blake3::hash(bytes).to_hex())
}
