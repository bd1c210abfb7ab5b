//! What a model is told the first time that it works somewhere: a subfolder's instructions, and an MCP server's.

use super::context::{Turn, TurnContext};
use parking_lot::Mutex;
use serde_json::Value;
use std::{
    collections::HashSet,
    path::{Path, PathBuf},
    sync::Arc,
};
use troupe_core::{event::SeenFile, inventory::Inventory};
use troupe_task::OrTrace;
use troupe_tools::instructions::{load_subfolder, subfolders};

/// Of a command's words.
const MAX_PATHS: usize = 50;

/// What one turn's model has been told so far.
pub(crate) struct Guidance {
    /// The context as the turn found it, and all that was told since.
    told: Mutex<Vec<Arc<str>>>,
    /// From the working directory.
    looked_in: Mutex<HashSet<PathBuf>>,
}

impl Guidance {
    pub fn new(context: Vec<Arc<str>>) -> Self {
        Self {
            told: Mutex::new(context),
            looked_in: Mutex::default(),
        }
    }
}

impl Turn {
    /// Tells the model something at its next step, unless its context holds that already.
    pub fn guide(&self, text: &str) {
        let text = self.mask(text);
        let mut told = self.guidance.told.lock();
        if !told.iter().any(|earlier| earlier.contains(&text)) {
            told.push(text.as_str().into());
            self.tool_session.reporter.note(text);
        }
    }
}

/// The paths that a call names, or has touched.
fn paths_of<'a>(arguments: &'a Value, seen: &'a [SeenFile]) -> Vec<&'a str> {
    let mut paths: Vec<&str> = seen.iter().map(|file| file.path.as_str()).collect();
    paths.extend(
        ["path", "cwd"]
            .iter()
            .filter_map(|name| arguments[name].as_str()),
    );
    let command = arguments["command"].as_str().unwrap_or_default();
    let words: Vec<&str> = command
        .split(|c: char| c.is_whitespace() || "'\";&|<>()=".contains(c))
        .collect();
    let named = words
        .windows(2)
        .filter(|pair| pair[0] == "cd" || pair[1].contains('/'));
    paths.extend(named.map(|pair| pair[1]).take(MAX_PATHS));
    paths
}

/// Gives the instructions of each subfolder that a call is the first to work in.
pub(crate) async fn after_call(context: &TurnContext, arguments: &Value, seen: &[SeenFile]) {
    let turn = &context.turn;
    let workspace = &turn.tool_session.sandbox.layout().workspace;
    let mut folders = Vec::new();
    for path in paths_of(arguments, seen).into_iter().map(Path::new) {
        folders.extend(subfolders(path.strip_prefix(workspace).unwrap_or(path)));
    }
    // A file that was read is no folder, and most calls need not look at all.
    folders.retain(|folder| !seen.iter().any(|file| Path::new(&file.path) == folder));
    folders.retain(|folder| turn.guidance.looked_in.lock().insert(folder.clone()));
    if folders.is_empty() {
        return;
    }
    let load = context.for_tools.with_files(move |_, files| {
        let mut inventory = Inventory::default();
        let texts = folders
            .iter()
            .filter_map(|folder| load_subfolder(files, folder, &mut inventory));
        Ok((texts.collect::<Vec<_>>(), inventory))
    });
    let (texts, inventory) = load
        .await
        .or_trace("reading a folder's instructions")
        .unwrap_or_default();
    for text in texts {
        turn.guide(&text);
    }
    for warning in inventory.warnings {
        turn.warn(&warning);
    }
}
