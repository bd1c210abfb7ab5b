//! What an undo did, and what a diff or a fork leaves out, in words.

use std::collections::HashSet;
use troupe::{
    Branch, Diff, Forked, UndoReport,
    event::{RelPath, Skipped},
    ids::TaskId,
    text::count,
};

/// Says why a diff does not show a file that changed.
pub fn describe_skipped(skipped: &Skipped) -> String {
    let why = if skipped.unattributed {
        "is left out"
    } else {
        "no copy was kept"
    };
    format!(
        "{} changed too, but {why}: {}",
        skipped.path, skipped.reason
    )
}

/// Says why a fork ends early, if it does.
pub fn fork_note(forked: &Forked) -> Option<String> {
    let turn = forked.damaged_after?;
    Some(format!(
        "The run is damaged after turn {turn}, so the fork ends there."
    ))
}

/// A line for each changed file that a diff leaves out, or one that says that it is empty.
pub fn diff_notes(diff: &Diff) -> Vec<String> {
    let skipped = &diff.changes.skipped;
    if diff.patch.is_empty() && skipped.is_empty() {
        return vec!["No files were changed.".into()];
    }
    skipped.iter().map(describe_skipped).collect()
}

/// What a new branch holds, and what it lacks.
pub fn describe_branch(name: &str, branch: &Branch) -> String {
    let mut lines: Vec<String> = branch.skipped.iter().map(describe_skipped).collect();
    if branch.lacks_edits {
        lines.push("The run began on uncommitted edits of yours. They are not in the branch, so test it before you push it.".into());
    }
    lines.push(format!(
        "Branch {name} has {} on top of HEAD. Your files, index and branch are as they were.",
        count(branch.commits.len(), "commit")
    ));
    lines.join("\n")
}

/// A line for each file that an undo could not restore, for lack of a copy.
pub fn describe_uncopied(report: &UndoReport) -> impl Iterator<Item = String> {
    let uncopied = report.skipped.iter().filter(|file| !file.unattributed);
    uncopied.map(|Skipped { path, reason, .. }| {
        format!("{path} cannot be restored, since no copy was kept: {reason}")
    })
}

/// What an undo did, and then what it could not restore.
pub fn describe_undo_in_full(report: &UndoReport) -> String {
    let mut lines = vec![describe_undo(report)];
    lines.extend(describe_uncopied(report));
    lines.join("\n")
}

/// Says what became of each file of an undo or a redo.
pub fn describe_undo(report: &UndoReport) -> String {
    let undo = &report.undo;
    if let Some(task) = &undo.task {
        return describe_task_undo(task, report);
    }
    if undo.files.is_empty() {
        if report.skipped.is_empty() {
            return "There is nothing to undo.".into();
        }
        return format!("Nothing could be undone.{}", describe_unattributed(report));
    }
    let kept: HashSet<&RelPath> = report.kept.iter().collect();
    let mut listed = HashSet::new();
    let mut lines = String::new();
    let mut undone = 0;
    for change in &undo.files {
        if !listed.insert(&change.path) {
            continue;
        }
        if kept.contains(&change.path) {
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
    lines += &describe_unattributed(report);
    if undone > 0 {
        lines += "\nAnother undo takes this back; name a turn to undo an earlier one.";
    }
    let verb = if undo.redo { "Redid" } else { "Undid" };
    let files = count(undone, "file");
    format!("{verb} {} in {files}:{lines}", undo.name_turns())
}

fn describe_task_undo(
    task: &TaskId,
    UndoReport {
        undo,
        kept,
        conflicts,
        ..
    }: &UndoReport,
) -> String {
    let mut lines = String::new();
    let mut changed = 0;
    for change in undo
        .files
        .iter()
        .filter(|change| !kept.contains(&change.path))
    {
        lines += &format!("\n  {} {}", change.letter(), change.path);
        changed += 1;
    }
    for conflict in conflicts {
        lines += &format!("\n  ! {}", conflict.for_person());
    }
    if lines.is_empty() {
        return format!("Task {task} changes nothing in the files as they are.");
    }
    let verb = if undo.redo { "Merged in" } else { "Undid" };
    format!(
        "{verb} task {task} in {}:{lines}\nAn undo that names no task takes this back.",
        count(changed, "file")
    )
}

/// A line for each change that was left because it may be someone else's.
fn describe_unattributed(report: &UndoReport) -> String {
    let mut lines = String::new();
    for skipped in &report.skipped {
        if skipped.unattributed {
            lines += &format!("\n  left a change to {}: {}", skipped.path, skipped.reason);
        }
    }
    lines
}
