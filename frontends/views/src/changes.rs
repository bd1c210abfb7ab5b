//! What an undo did, in words.

use std::collections::HashSet;
use troupe::{UndoReport, text::count};

/// Says what became of each file of an undo or a redo.
pub fn describe_undo(report: &UndoReport) -> String {
    let undo = &report.undo;
    if undo.files.is_empty() {
        if report.skipped.is_empty() {
            return "There is nothing to undo.".into();
        }
        return "Nothing could be undone.".into();
    }
    let mut listed = HashSet::new();
    let mut lines = String::new();
    let mut undone = 0;
    for change in &undo.files {
        if !listed.insert(&change.path) {
            continue;
        }
        if report.kept.contains(&change.path) {
            lines += &format!("\n  left {}: it has changed since", change.path);
            continue;
        }
        let verb = match change.letter() {
            'A' => "brought back",
            'D' => "removed",
            _ => "restored",
        };
        lines += &format!("\n  {verb} {}", change.path);
        undone += 1;
    }
    if undone > 0 {
        lines += "\nAnother undo takes this back; name a turn to undo an earlier one.";
    }
    let verb = if undo.redo { "Redid" } else { "Undid" };
    let files = count(undone, "file");
    format!("{verb} turn {} in {files}:{lines}", undo.turn)
}
