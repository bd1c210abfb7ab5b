//! The file tools' calls in the terms that hooks are written against, and as edits to draw.

use super::{
    near,
    patch::{self, FilePatch, PatchAction},
};
use crate::{HookCall, TextEdit};
use serde_json::{Value, json};
use troupe_core::tool::names::{EDIT_FILE, WRITE_FILE};
use troupe_sandbox::Files;

/// A call whose `path` is that of the file it will open, so that a respelled name gets past no hook.
pub fn with_meant_path(tool: &str, mut arguments: Value, files: &Files) -> HookCall {
    if let Some(typed) = arguments["path"].as_str()
        && let Ok((meant, Some(_))) = near::locate(files, typed)
    {
        arguments["path"] = files.shown(&meant.path).into();
    }
    HookCall::new(tool, arguments)
}

/// The `edit_file` or `write_file` call that makes this one edit.
pub fn of_edit(edit: TextEdit, files: &Files) -> HookCall {
    let TextEdit { path, old, new } = edit;
    match old {
        Some(old) => {
            let arguments = json!({"path": path, "old": old, "new": new});
            with_meant_path(EDIT_FILE, arguments, files)
        }
        None => HookCall::new(WRITE_FILE, json!({"path": path, "content": new})),
    }
}

/// An `edit_file` call as one call for each of its first `most` edits.
pub fn of_edit_file(arguments: &Value, most: usize, files: &Files) -> Vec<HookCall> {
    let several = arguments["edits"].as_array().map_or(&[][..], Vec::as_slice);
    let mut calls = Vec::new();
    if arguments["old"].is_string() || several.is_empty() {
        calls.push(with_meant_path(EDIT_FILE, arguments.clone(), files));
    }
    for edit in several.iter().take(most) {
        let single = json!({"path": arguments["path"], "old": edit["old"], "new": edit["new"]});
        calls.push(with_meant_path(EDIT_FILE, single, files));
    }
    calls
}

fn text(value: &Value) -> Option<String> {
    value.as_str().map(str::to_owned)
}

pub fn edits_of_write_file(arguments: &Value) -> Vec<TextEdit> {
    match (arguments["path"].as_str(), text(&arguments["content"])) {
        (Some(path), Some(content)) => vec![whole_file(path, content)],
        _ => Vec::new(),
    }
}

pub fn edits_of_edit_file(arguments: &Value) -> Vec<TextEdit> {
    let several = arguments["edits"].as_array().into_iter().flatten();
    let read = |edit: &Value| {
        Some(TextEdit {
            path: text(&arguments["path"])?,
            old: Some(text(&edit["old"])?),
            new: text(&edit["new"])?,
        })
    };
    [arguments]
        .into_iter()
        .chain(several)
        .filter_map(read)
        .collect()
}

/// The edits in a patch. A file that it deletes or moves counts as written empty.
pub fn edits_of_patch(arguments: &Value) -> Vec<TextEdit> {
    let files = patch::parse(arguments["patch"].as_str().unwrap_or_default());
    let mut edits = Vec::new();
    for FilePatch { path, action } in files.unwrap_or_default() {
        match action {
            PatchAction::Add(content) => edits.push(whole_file(&path, content)),
            PatchAction::Delete => edits.push(whole_file(&path, String::new())),
            PatchAction::Update { move_to, hunks } => {
                edits.extend(hunks.into_iter().map(|hunk| TextEdit {
                    path: path.clone(),
                    old: Some(hunk.old),
                    new: hunk.new,
                }));
                if let Some(target) = move_to {
                    edits.push(whole_file(&target, String::new()));
                    edits.push(whole_file(&path, String::new()));
                }
            }
        }
    }
    edits
}

fn whole_file(path: &str, content: String) -> TextEdit {
    TextEdit {
        path: path.into(),
        old: None,
        new: content,
    }
}
