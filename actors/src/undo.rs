//! Takes back what a turn changed, through the log, so that a kill half way can be finished.

use crate::{RunError, SessionHandle, run::blocking};
use troupe_core::{
    event::{Event, RelPath, Undo, Undone},
    session::{Delivery, Input},
};
use troupe_workspace::undo::History;

pub struct Report {
    pub undo: Undo,
    /// Changed since, and so left alone.
    pub kept: Vec<RelPath>,
    /// Changed by the turn, with no copy to go back to.
    pub skipped: Vec<troupe_core::event::Skipped>,
}

/// The session must be idle, and is the root of its run.
pub async fn undo(session: &SessionHandle, turn: Option<u32>) -> Result<Report, RunError> {
    let (run, workspace) = (session.run(), session.run().setting().workspace.clone());
    let mut history = History::of(&run.log.read(session.id(), 0).await?);
    if let Some(crashed) = history.unmeasured.take() {
        let (workspace, id) = (workspace.clone(), run.id.clone());
        let changes =
            blocking(move || Ok(workspace.measure(&crashed, || workspace.snapshot(&id)))).await?;
        history.add(&changes);
        session.feed(Input::Log(Event::Changes(changes))).await?;
    }
    let skipped = |undo: &Undo| {
        history
            .turns
            .get(&undo.turn)
            .filter(|_| !undo.redo)
            .map(|turn| turn.skipped.clone())
            .unwrap_or_default()
    };
    let (seq, undo) = match history.unfinished.clone() {
        Some(unfinished) => unfinished,
        None => {
            let undo = history.next_undo(turn)?;
            if undo.files.is_empty() {
                return Ok(Report {
                    skipped: skipped(&undo),
                    undo,
                    kept: Vec::new(),
                });
            }
            let (store, files) = (workspace.clone(), undo.files.clone());
            blocking(move || Ok(store.has_content_for(&files)?)).await?;
            session.feed(Input::Log(Event::Undo(undo.clone()))).await?;
            (session.inspect(|state| state.next_seq - 1).await?, undo)
        }
    };
    let (files, lasting) = (
        undo.files.clone(),
        history
            .turns
            .get(&undo.turn)
            .map(|turn| turn.folders.clone()),
    );
    let kept = blocking(move || Ok(workspace.apply(&files, &lasting.unwrap_or_default())?)).await?;
    let restored: Vec<String> = undo
        .files
        .iter()
        .filter(|change| !kept.contains(&change.path))
        .take(50)
        .map(|change| change.path.to_string())
        .collect();
    if !restored.is_empty() && session.inspect(|state| state.policy.is_some()).await? {
        let what = if undo.redo {
            "put back the changes of"
        } else {
            "used undo to take back the changes of"
        };
        let note = format!(
            "The user {what} turn {}. Read these files again before you rely on them: {}",
            undo.turn,
            restored.join(", ")
        );
        let id = troupe_core::ids::MessageId::new(format!("undo-{seq}"));
        session
            .feed(Input::Message(troupe_core::session::Envelope::new(
                id,
                note,
                Delivery::Note,
            )))
            .await?;
    }
    session
        .feed(Input::Log(Event::Undone(Undone {
            undo: seq,
            kept: kept.clone(),
        })))
        .await?;
    Ok(Report {
        skipped: skipped(&undo),
        undo,
        kept,
    })
}
