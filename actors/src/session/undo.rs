//! Takes back what a turn changed, through the log, so that a kill half way can be finished.

use super::handle::SessionHandle;
use crate::error::RunError;
use std::collections::HashSet;
use troupe_core::{
    event::{Change, Changes, Event, RelPath, Skipped, Undo, Undone},
    ids::Seq,
    session::{Delivery, Envelope, Input},
    text,
};
use troupe_task::blocking;
use troupe_workspace::{Conflict, WorkspaceError, undo::History};

/// The most files that the model is told of.
const NAMED_FILES: usize = 50;

/// What an undo did.
#[derive(Clone, Debug)]
pub struct UndoReport {
    pub undo: Undo,
    /// Changed since, and so left alone.
    pub kept: Vec<RelPath>,
    /// Changed with no copy to go back to, or perhaps by someone else.
    pub skipped: Vec<Skipped>,
    /// Where a task's work that was put in has left something to settle.
    pub conflicts: Vec<Conflict>,
}

/// What is done with one task's work.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TaskAction {
    Undo,
    Apply,
}

impl SessionHandle {
    /// Takes back a turn's changes, or the latest, or finishes an undo that was killed. The session must
    /// be idle, and the root of its run.
    pub async fn undo(&self, turn: Option<u32>) -> Result<UndoReport, RunError> {
        let history = self.measured_history().await?;
        let undo = match &history.unfinished {
            Some((_, undo)) => undo.clone(),
            None => history.next_undo(turn)?,
        };
        self.carry_out(&history, undo).await
    }

    /// Takes back every turn that stands, as one undo.
    pub async fn undo_all(&self) -> Result<UndoReport, RunError> {
        let history = self.settled_history().await?;
        self.carry_out(&history, history.undo_of_all()?).await
    }

    /// The history, once any undo that was killed has been finished.
    async fn settled_history(&self) -> Result<History, RunError> {
        let history = self.measured_history().await?;
        let Some((_, undo)) = &history.unfinished else {
            return Ok(history);
        };
        self.carry_out(&history, undo.clone()).await?;
        self.measured_history().await
    }

    /// Takes one task's work out of the files as they are now, or merges it into them. The session must be
    /// the root of a team that is not running.
    pub async fn move_task(&self, task: &str, action: TaskAction) -> Result<UndoReport, RunError> {
        let history = self.settled_history().await?;
        let (id, work) = history.task(task)?;
        if !work.is_over {
            return Err(WorkspaceError::TaskUnfinished(id.to_string()).into());
        }
        let wanted: Vec<Change> = match (action, history.in_files(work)) {
            (TaskAction::Undo, None) => {
                return Err(WorkspaceError::NotLanded(id.to_string()).into());
            }
            (TaskAction::Undo, Some((_, files))) => files.clone(),
            (TaskAction::Apply, _) => work.files.clone(),
        };
        let run = self.run().clone();
        let merge = move || {
            let workspace = &run.environment().workspace;
            match action {
                TaskAction::Undo => workspace.revert_in_files(&run.id, &wanted),
                TaskAction::Apply => workspace.merge_with_files(&run.id, &wanted),
            }
        };
        let (files, conflicts) = blocking(merge).await??;
        if action == TaskAction::Undo && !conflicts.is_empty() {
            let paths: Vec<String> = conflicts
                .iter()
                .map(|conflict| conflict.path.to_string())
                .collect();
            let task = id.to_string();
            let paths = text::some_of(&paths, NAMED_FILES);
            return Err(WorkspaceError::Entangled { task, paths }.into());
        }
        let undo = Undo {
            turn: work.turn,
            earlier: Vec::new(),
            redo: action == TaskAction::Apply,
            task: Some(id.clone()),
            files,
        };
        let report = self.carry_out(&history, undo).await?;
        Ok(UndoReport {
            conflicts,
            ..report
        })
    }

    async fn carry_out(&self, history: &History, undo: Undo) -> Result<UndoReport, RunError> {
        let mut changes = Changes::default();
        for of_turn in undo.turns().filter_map(|turn| history.turns.get(&turn)) {
            changes.skipped.extend_from_slice(&of_turn.skipped);
            changes.folders.extend_from_slice(&of_turn.folders);
        }
        let mut report = UndoReport {
            skipped: if undo.redo {
                Vec::new()
            } else {
                changes.skipped
            },
            kept: Vec::new(),
            conflicts: Vec::new(),
            undo,
        };
        let seq = match &history.unfinished {
            Some((seq, _)) => *seq,
            None if report.undo.files.is_empty() => return Ok(report),
            None => self.log_undo(&report.undo).await?,
        };
        let workspace = self.run().environment().workspace.clone();
        let files = report.undo.files.clone();
        report.kept = blocking(move || workspace.apply(&files, &changes.folders)).await??;
        self.tell_model(&report, seq).await?;
        let undone = Undone {
            undo: seq,
            kept: report.kept.clone(),
        };
        self.feed(Input::Log(Event::Undone(undone))).await?;
        Ok(report)
    }

    /// The history, once the changes of a turn that was killed have been worked out and logged.
    async fn measured_history(&self) -> Result<History, RunError> {
        let run = self.run().clone();
        let mut history = run.history(&run.log.read(self.id(), 0).await?);
        if let Some(crashed) = history.unmeasured.take() {
            let workspace = run.environment().workspace.clone();
            let measure = move || workspace.measure_crashed(crashed, &run.id, &run.folder);
            let changes = blocking(measure).await?;
            history.add(&changes);
            self.feed(Input::Log(Event::Changes(changes))).await?;
        }
        Ok(history)
    }

    /// Logs the intent, if the content that it needs is still stored. Gives its place in the log.
    async fn log_undo(&self, undo: &Undo) -> Result<Seq, RunError> {
        let workspace = self.run().environment().workspace.clone();
        let files = undo.files.clone();
        blocking(move || workspace.has_content_for(&files)).await??;
        self.feed(Input::Log(Event::Undo(undo.clone()))).await?;
        self.inspect(|state| state.next_seq - 1).await
    }

    async fn tell_model(&self, report: &UndoReport, seq: Seq) -> Result<(), RunError> {
        let kept: HashSet<&RelPath> = report.kept.iter().collect();
        let paths = report.undo.files.iter().map(|change| &change.path);
        let restored: Vec<String> = paths
            .filter(|path| !kept.contains(path))
            .take(NAMED_FILES)
            .map(ToString::to_string)
            .collect();
        // A team's root has no policy, and no model to tell.
        let has_model = self.inspect(|state| state.policy.is_some()).await?;
        if restored.is_empty() || !has_model {
            return Ok(());
        }
        let what = if report.undo.redo {
            "put back the changes of"
        } else {
            "used undo to take back the changes of"
        };
        let note = format!(
            "The user {what} {}. Read these files again before you rely on them: {}",
            report.undo.name_turns(),
            restored.join(", ")
        );
        let note = Envelope::new(troupe_core::session::undo_note(seq), note, Delivery::Note);
        self.feed(Input::Message(note)).await
    }
}
