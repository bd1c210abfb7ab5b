//! The tools that read, search and change files.

mod edit;
mod image;
mod read;
mod search;
mod write;

pub use image::load_image;
pub use read::read_text;
pub use search::list_files;

use crate::DynTool;
use std::sync::Arc;

/// A larger file can be read in pages, but not edited.
const MAX_EDIT_BYTES: u64 = 32_000_000;

pub fn tools() -> Vec<Arc<DynTool>> {
    vec![
        read::tool(),
        write::write_tool(),
        write::edit_tool(),
        search::glob_tool(),
        search::grep_tool(),
        image::tool(),
    ]
}

fn fingerprint(bytes: &[u8]) -> String {
    format!("{:.24}", blake3::hash(bytes).to_hex())
}
