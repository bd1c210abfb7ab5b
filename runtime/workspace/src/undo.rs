//! What each turn changed, and what an undo would take back: a fold over a run's root log.

use crate::{Footprint, Result, Unmeasured, WorkspaceError};
use std::collections::BTreeMap;
use troupe_core::{
    event::{Change, Changes, Event, Record, RelPath, Snapshot, Undo},
    ids::Seq,
};

#[derive(Debug, Default)]
pub struct History {
    pub turns: BTreeMap<u32, Changes>,
    /// An undo that was killed half way.
    pub unfinished: Option<(Seq, Undo)>,
    /// A turn that was killed before its changes were worked out.
    pub unmeasured: Option<Unmeasured>,
    /// The last undo, if no turn has changed files since.
    latest_undo: Option<Undo>,
    last_turn: u32,
    /// For each turn that carried on another, the turn whose prompt it was.
    continued: BTreeMap<u32, u32>,
}

/// Joins changes of one path that follow on from each other.
fn chain(all: &mut Vec<Change>, more: &[Change]) {
    let mut latest: BTreeMap<RelPath, usize> = all
        .iter()
        .enumerate()
        .map(|(n, change)| (change.path.clone(), n))
        .collect();
    for change in more {
        match latest
            .get(&change.path)
            .map(|n| &mut all[*n])
            .filter(|earlier| earlier.after == change.before)
        {
            Some(earlier) => earlier.after = change.after,
            None => {
                latest.insert(change.path.clone(), all.len());
                all.push(change.clone());
            }
        }
    }
    all.retain(|change| change.before != change.after);
}

impl History {
    pub fn of(records: &[Record]) -> Self {
        let mut history = Self::default();
        let (mut footprint, mut closed) = (Footprint::default(), true);
        for record in records {
            // The next turn's start may be logged before this one's changes are.
            if matches!(record.event, Event::TurnStart(_) | Event::TurnResume(_))
                && !std::mem::replace(&mut closed, true)
            {
                history
                    .unmeasured
                    .iter_mut()
                    .for_each(|open| open.footprint = footprint.clone());
            }
            footprint.apply(record);
            closed &= !matches!(record.event, Event::Snapshot(_));
            match &record.event {
                Event::TaskLanding(landing) => history.add(&Changes {
                    turn: 1,
                    files: landing.files.clone(),
                    ..Changes::default()
                }),
                Event::TurnStart(start) => {
                    if start.continues {
                        let first = history.first_of(history.last_turn);
                        history.continued.insert(start.turn, first);
                    }
                    history.last_turn = start.turn;
                }
                Event::Snapshot(Snapshot { turn, id, error }) => {
                    let before = id.ok_or_else(|| error.clone().unwrap_or_default());
                    history.unmeasured = Some(Unmeasured {
                        turn: *turn,
                        before,
                        footprint: Footprint::default(),
                    });
                }
                Event::Changes(changes) => {
                    history.unmeasured = None;
                    history.add(changes);
                }
                Event::Undo(undo) => history.unfinished = Some((record.seq, undo.clone())),
                Event::Undone(undone) => {
                    let mut undo = history.unfinished.take().map(|(_, undo)| undo);
                    undo.iter_mut().for_each(|undo| {
                        undo.files
                            .retain(|change| !undone.kept.contains(&change.path))
                    });
                    history.latest_undo = undo
                        .filter(|undo| !undo.files.is_empty())
                        .or(history.latest_undo);
                }
                _ => {}
            }
        }
        history
            .unmeasured
            .iter_mut()
            .filter(|_| !closed)
            .for_each(|open| open.footprint = footprint.clone());
        history
    }

    fn first_of(&self, turn: u32) -> u32 {
        self.continued.get(&turn).copied().unwrap_or(turn)
    }

    /// A turn may be measured in parts: before and after a crash or a stop, or one landing at a time.
    pub fn add(&mut self, changes: &Changes) {
        let first = self.first_of(changes.turn);
        let turn = self.turns.entry(first).or_insert_with(|| Changes {
            turn: first,
            ..Changes::default()
        });
        chain(&mut turn.files, &changes.files);
        turn.skipped.extend(changes.skipped.iter().cloned());
        turn.folders.extend(changes.folders.iter().cloned());
        turn.error = changes.error.clone().or(turn.error.take());
        if !changes.files.is_empty() {
            self.latest_undo = None;
        }
    }

    /// The changes of `turn`, or of the last turn that changed anything. A failed snapshot is an error.
    pub fn changes(&self, turn: Option<u32>) -> Result<Changes> {
        let changed = |changes: &&Changes| {
            !changes.files.is_empty() || !changes.skipped.is_empty() || changes.error.is_some()
        };
        let found = match turn {
            Some(turn) if turn == 0 || turn > self.last_turn => {
                return Err(WorkspaceError(format!(
                    "there is no turn {turn}; the last is {}",
                    self.last_turn
                )));
            }
            Some(turn) => self.turns.get(&self.first_of(turn)),
            None => self.turns.values().rev().find(changed),
        };
        match found {
            Some(Changes {
                turn,
                error: Some(error),
                ..
            }) => Err(WorkspaceError(format!(
                "turn {turn} has no snapshot: {error}"
            ))),
            found => Ok(found.cloned().unwrap_or_default()),
        }
    }

    /// With no turn named, an undo that was the last thing to change files is itself taken back.
    pub fn next_undo(&self, turn: Option<u32>) -> Result<Undo> {
        let reverse = |files: &[Change]| files.iter().rev().map(Change::reversed).collect();
        match self.latest_undo.as_ref().filter(|_| turn.is_none()) {
            Some(undo) => Ok(Undo {
                turn: undo.turn,
                redo: !undo.redo,
                files: reverse(&undo.files),
            }),
            None => self.changes(turn).map(|changes| Undo {
                turn: changes.turn,
                redo: false,
                files: reverse(&changes.files),
            }),
        }
    }
}
