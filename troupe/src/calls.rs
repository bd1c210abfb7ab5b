//! What a logged call is, by its tool's own account, for a front end to draw.

use crate::troupe::Troupe;
use troupe_core::{model::ToolCall, tool::ToolKind};
use troupe_tools::{TextEdit, describer};

impl Troupe {
    /// The kind that the tool of this name declares.
    pub fn tool_kind(&self, name: &str) -> ToolKind {
        match self.registry().tools.get(name) {
            Some(tool) => tool.traits().kind,
            None => describer(name).map_or(ToolKind::Other, |tool| tool.traits().kind),
        }
    }
}

/// The changes to files that a call of a built-in tool asks for.
pub fn edits_of(call: &ToolCall) -> Vec<TextEdit> {
    match describer(&call.name) {
        Some(tool) if tool.traits().kind == ToolKind::Edit => {
            tool.edits(&serde_json::from_str(&call.arguments).unwrap_or_default())
        }
        _ => Vec::new(),
    }
}

/// A unified diff of an edit's two texts. Its lines are numbered from the edit's start, not the file's.
pub fn preview_edit(edit: &TextEdit) -> String {
    let with_line_end = |text: &String| {
        if text.is_empty() || text.ends_with('\n') {
            text.clone()
        } else {
            format!("{text}\n")
        }
    };
    let old = edit.old.as_ref().map(with_line_end);
    let new = with_line_end(&edit.new);
    troupe_workspace::patch::preview(
        &edit.path,
        old.as_deref().map(str::as_bytes),
        new.as_bytes(),
    )
}
