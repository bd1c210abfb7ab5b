//! What a turn changed, and what an undo did.

use crate::App;
use anyhow::Result;
use troupe_actors::{blocking, undo::Report};
use troupe_core::{event::Changes, ids::RunId, text::count};
use troupe_workspace::{patch::Style, undo::History};

/// A turn's changes, and their diff with secrets masked.
pub async fn diff(app: &App, run: &RunId, turn: Option<u32>) -> Result<(Changes, Vec<u8>)> {
    let records = app.records(&run.root()).await?;
    let (cwd, id) = (
        super::start_of(&records)
            .map(|start| start.cwd.clone())
            .unwrap_or_default(),
        run.clone(),
    );
    let (workspace, masker) = (app.workspace(&cwd).await?, app.masker(&cwd).await?);
    let work = move || {
        let mut history = History::of(&records);
        if let Some(open) = history.unmeasured.take() {
            history.add(&workspace.measure(&open, || workspace.snapshot(&id)));
        }
        let changes = history.changes(turn)?;
        let diff = workspace
            .secrets_in(&changes.files, &masker)
            .drain(&mut workspace.diff(&changes.files, Style::Reading)?, true);
        Ok((changes, diff))
    };
    Ok(blocking(work).await?)
}

pub fn describe_undo(
    Report {
        undo,
        kept,
        skipped,
    }: &Report,
) -> String {
    if undo.files.is_empty() {
        return if skipped.is_empty() {
            "There is nothing to undo."
        } else {
            "Nothing could be undone."
        }
        .into();
    }
    let verb = |letter| match letter {
        'A' => "brought back",
        'D' => "removed",
        _ => "restored",
    };
    let line = |change: &troupe_core::event::Change| match kept.contains(&change.path) {
        true => format!("\n  left {}: it has changed since", change.path),
        false => format!("\n  {} {}", verb(change.letter()), change.path),
    };
    let mut named = std::collections::HashSet::new();
    let files: Vec<_> = undo
        .files
        .iter()
        .filter(|change| named.insert(&change.path))
        .collect();
    let done = files
        .iter()
        .filter(|change| !kept.contains(&change.path))
        .count();
    let again = if done > 0 {
        "\nAnother undo takes this back; name a turn to undo an earlier one."
    } else {
        ""
    };
    format!(
        "{} turn {} in {}:{}{again}",
        if undo.redo { "Redid" } else { "Undid" },
        undo.turn,
        count(done, "file"),
        files.into_iter().map(line).collect::<String>()
    )
}
