//! `diff`, `undo`, `apply` and `branch`.

use crate::args::TurnOrTask;
use anyhow::Result;
use troupe::{TaskAction, Troupe, UndoReport, event::Choices, ids::RunId};
use troupe_terminal::{
    Exit,
    output::{self, note},
};
use troupe_views::changes::{describe_branch, describe_uncopied, describe_undo, diff_notes};

/// Says in which folder a run's files are: `always`, or only if that is not this one.
pub async fn name_folder(troupe: &Troupe, run: &RunId, always: bool) -> Result<()> {
    if let Some(info) = troupe.run_info(run).await?
        && (always || troupe::current_dir().ok().as_ref() != Some(&info.cwd))
    {
        note(&format!("In {}", info.cwd.display()));
    }
    Ok(())
}

pub async fn diff(troupe: &Troupe, TurnOrTask { at, task, all }: TurnOrTask) -> Result<Exit> {
    let run = troupe.resolve_run(&at.id).await?;
    let diff = match task {
        Some(task) => troupe.diff_task(&run, &task).await?,
        None if all => troupe.diff_all(&run).await?,
        None => troupe.diff(&run, at.turn).await?,
    };
    for line in diff_notes(&diff) {
        note(&line);
    }
    output::exact(&diff.patch)
}

pub async fn undo(
    troupe: &Troupe,
    TurnOrTask { at, task, all }: TurnOrTask,
    choices: Choices,
) -> Result<Exit> {
    let run = troupe.resolve_run(&at.id).await?;
    name_folder(troupe, &run, true).await?;
    if all {
        return conclude(&troupe.undo_all(&run, choices).await?);
    }
    let report = match task {
        Some(task) => {
            troupe
                .move_task(&run, &task, TaskAction::Undo, choices)
                .await?
        }
        None => troupe.undo(&run, at.turn, choices).await?,
    };
    conclude(&report)
}

pub async fn apply(troupe: &Troupe, typed: &str, task: &str, choices: Choices) -> Result<Exit> {
    let run = troupe.resolve_run(typed).await?;
    name_folder(troupe, &run, true).await?;
    conclude(
        &troupe
            .move_task(&run, task, TaskAction::Apply, choices)
            .await?,
    )
}

fn conclude(report: &UndoReport) -> Result<Exit> {
    output::text(&describe_undo(report))?;
    for line in describe_uncopied(report) {
        note(&line);
    }
    for path in &report.kept {
        note(&format!(
            "troupe: {path} has changed since, and was left as it is"
        ));
    }
    let was_in_vain = report.undo.files.is_empty() && !report.skipped.is_empty();
    if was_in_vain || !report.kept.is_empty() || !report.conflicts.is_empty() {
        return Ok(Exit::Failed);
    }
    Ok(Exit::Done)
}

pub async fn branch(troupe: &Troupe, typed: &str, name: &str) -> Result<Exit> {
    let run = troupe.resolve_run(typed).await?;
    name_folder(troupe, &run, true).await?;
    let branch = troupe.branch(&run, name).await?;
    output::text(&branch.commits.join("\n"))?;
    note(&describe_branch(name, &branch));
    Ok(Exit::Done)
}
