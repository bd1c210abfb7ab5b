//! What each turn changed, and what an undo would take back: a fold over a run's root log.

use crate::{Footprint, Result, Unmeasured, WorkspaceError};
use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};
use troupe_core::{
    event::{Change, Changes, Event, Record, RelPath, Snapshot, TaskEnd, Undo},
    ids::{Seq, TaskId},
    text,
};

/// What a run has done to the workspace's files.
#[derive(Debug, Default)]
pub struct History {
    /// By turn. A turn that carried on another is counted with that one.
    pub turns: BTreeMap<u32, Changes>,
    /// The turns whose changes have been taken back.
    pub undone: BTreeSet<u32>,
    /// For each of those, the files that were left as they are, since they had changed again.
    left: BTreeMap<u32, BTreeSet<RelPath>>,
    /// A team's.
    pub tasks: BTreeMap<TaskId, TaskWork>,
    /// How many of a team's turns came before its last follow-up.
    before_follow_up: u32,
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

/// What one of a team's tasks has changed.
#[derive(Debug, Default)]
pub struct TaskWork {
    /// As it landed, or else as its member left it.
    pub files: Vec<Change>,
    pub turn: u32,
    /// Where the log has it coming into the person's files, and what it changed there then. `None` if it has
    /// not, or has been taken back by itself.
    landed: Option<(Seq, Vec<Change>)>,
    pub is_over: bool,
    /// The task that has taken over this candidate's work.
    chosen_for: Option<TaskId>,
    /// Format 1 logged no work that did not land.
    only_patch: Option<PathBuf>,
}

/// Appends `more` to `all`, joining changes of one path that follow on from each other.
fn append_changes(all: &mut Vec<Change>, more: &[Change]) {
    let mut latest: BTreeMap<RelPath, usize> = all
        .iter()
        .enumerate()
        .map(|(index, change)| (change.path.clone(), index))
        .collect();
    for change in more {
        if let Some(&earlier) = latest.get(&change.path)
            && all[earlier].after == change.before
        {
            all[earlier].after = change.after;
        } else {
            latest.insert(change.path.clone(), all.len());
            all.push(change.clone());
        }
    }
    all.retain(|change| change.before != change.after);
}

/// Whether a turn changed anything, or may have.
fn has_any(changes: &Changes) -> bool {
    !changes.files.is_empty() || !changes.skipped.is_empty() || changes.error.is_some()
}

fn reversed(files: &[Change]) -> Vec<Change> {
    files.iter().rev().map(Change::reversed).collect()
}

impl History {
    /// Folds a root session's log. `editors` is as for [`Footprint::apply`].
    pub fn of(records: &[Record], editors: &[String]) -> Self {
        let mut history = Self::default();
        let mut footprint = Footprint::default();
        // Whether `footprint` is that of the turn which took the last snapshot.
        let mut follows_snapshot = false;
        for record in records {
            match record.event {
                // The next turn's start may be logged before this one's changes are.
                Event::TurnStart(_) | Event::TurnResume(_) if follows_snapshot => {
                    footprint.precede(record);
                    history.set_unmeasured_footprint(&footprint);
                    follows_snapshot = false;
                }
                Event::Snapshot(_) => follows_snapshot = true,
                _ => {}
            }
            footprint.apply(record, editors);
            history.apply(record);
        }
        if follows_snapshot {
            history.set_unmeasured_footprint(&footprint);
        }
        history
    }

    fn apply(&mut self, record: &Record) {
        match &record.event {
            Event::TeamRequest(request) if request.follow_up => {
                self.before_follow_up = self.last_turn
            }
            Event::TaskCreated(created) => *self.task_mut(&created.task) = TaskWork::default(),
            Event::TaskAttempt(attempt) => self
                .task_mut(&attempt.task)
                .files
                .clone_from(&attempt.changes),
            Event::TaskChosen(chosen) => {
                let candidate = self.task_mut(&chosen.candidate);
                candidate.chosen_for = Some(chosen.task.clone());
                let files = candidate.files.clone();
                self.task_mut(&chosen.task).files = files;
            }
            Event::TaskLanding(landing) => {
                self.task_mut(&landing.task)
                    .files
                    .clone_from(&landing.files);
                self.add_files(self.team_turn(), landing.files.clone());
            }
            Event::LandingUndone(undone) => {
                self.add_files(self.team_turn(), reversed(&undone.files))
            }
            Event::TaskSucceeded(end) => {
                let task = self.task_mut(&end.task);
                task.landed = Some((record.seq, task.files.clone()));
                task.is_over = true;
            }
            Event::TaskFailed(end) | Event::TaskCancelled(end) => self.keep_unlanded(end),
            Event::TurnStart(start) => {
                if start.continues {
                    let first = self.first_of(self.last_turn);
                    self.continued.insert(start.turn, first);
                }
                self.last_turn = start.turn;
            }
            Event::Snapshot(Snapshot { turn, id, error }) => {
                self.unmeasured = Some(Unmeasured {
                    turn: *turn,
                    before: id.ok_or_else(|| error.clone().unwrap_or_default()),
                    footprint: Footprint::default(),
                });
            }
            Event::Changes(changes) => {
                self.unmeasured = None;
                self.add(changes);
            }
            Event::Undo(undo) => self.unfinished = Some((record.seq, undo.clone())),
            Event::Undone(undone) => self.finish_undo(&undone.kept),
            _ => {}
        }
    }

    /// The turn that a team's landings count for: its first, or that of its last follow-up.
    pub fn team_turn(&self) -> u32 {
        self.before_follow_up + 1
    }

    fn task_mut(&mut self, id: &TaskId) -> &mut TaskWork {
        let turn = self.team_turn();
        let task = self.tasks.entry(id.clone()).or_default();
        task.turn = turn;
        task
    }

    fn keep_unlanded(&mut self, end: &TaskEnd) {
        let task = self.task_mut(&end.task);
        task.files.clone_from(&end.changes);
        task.is_over = true;
        if end.changes.is_empty() {
            task.only_patch.clone_from(&end.patch);
        }
    }

    /// The work of the task that a person means by `typed`.
    pub fn task(&self, typed: &str) -> Result<(&TaskId, &TaskWork)> {
        let typed = typed.trim();
        let exact = self.tasks.get_key_value(&TaskId::new(typed));
        let loose = || {
            self.tasks
                .iter()
                .find(|(id, _)| id.as_str().eq_ignore_ascii_case(typed))
        };
        let task = typed.to_owned();
        let Some((id, work)) = exact.or_else(loose) else {
            let ids: Vec<String> = self.tasks.keys().map(ToString::to_string).collect();
            let advice = if ids.is_empty() {
                "only a team has tasks".into()
            } else {
                format!("it has {}", text::some_of(&ids, 20))
            };
            return Err(WorkspaceError::NoSuchTask { task, advice });
        };
        if let Some(task) = &work.chosen_for {
            return self.task(task.as_str());
        }
        match work.only_patch.clone() {
            Some(patch) => Err(WorkspaceError::OnlyPatch { task, patch }),
            None => Ok((id, work)),
        }
    }

    /// Where the log has a task's work coming into the person's files, and what it changed there, if it still is.
    pub fn in_files<'a>(&self, work: &'a TaskWork) -> Option<&'a (Seq, Vec<Change>)> {
        if self.undone.contains(&work.turn) {
            return None;
        }
        work.landed.as_ref()
    }

    /// Makes it as if an undone turn had changed nothing, so that single tasks of it can come back.
    fn forget_if_undone(&mut self, turn: u32) {
        if !self.undone.remove(&turn) {
            return;
        }
        self.turns.remove(&turn);
        self.left.remove(&turn);
        for task in self.tasks.values_mut().filter(|task| task.turn == turn) {
            task.landed = None;
        }
    }

    fn add_files(&mut self, turn: u32, files: Vec<Change>) {
        self.add(&Changes {
            turn,
            files,
            ..Changes::default()
        });
    }

    fn set_unmeasured_footprint(&mut self, footprint: &Footprint) {
        if let Some(unmeasured) = &mut self.unmeasured {
            unmeasured.footprint = footprint.clone();
        }
    }

    /// Makes the unfinished undo the latest one, unless it `kept` every file as it was.
    fn finish_undo(&mut self, kept: &[RelPath]) {
        let Some((seq, mut undo)) = self.unfinished.take() else {
            return;
        };
        let kept: BTreeSet<&RelPath> = kept.iter().collect();
        undo.files.retain(|change| !kept.contains(&change.path));
        if undo.files.is_empty() {
            return;
        }
        if let Some(id) = &undo.task {
            self.forget_if_undone(undo.turn);
            let task = self.tasks.entry(id.clone()).or_default();
            task.landed = undo.redo.then(|| (seq, undo.files.clone()));
            self.add_files(undo.turn, undo.files.clone());
        } else if undo.redo {
            self.undone
                .retain(|undone| undo.turns().all(|turn| turn != *undone));
            self.left.retain(|turn, _| self.undone.contains(turn));
        } else {
            let restored: BTreeSet<&RelPath> =
                undo.files.iter().map(|change| &change.path).collect();
            for turn in undo.turns() {
                let changed = self
                    .turns
                    .get(&turn)
                    .into_iter()
                    .flat_map(|changes| &changes.files);
                let left = self.left.entry(turn).or_insert_with(|| {
                    let paths = changed.map(|change| &change.path);
                    paths.filter(|path| kept.contains(path)).cloned().collect()
                });
                left.retain(|path| !restored.contains(path));
                self.undone.insert(turn);
            }
        }
        self.latest_undo = Some(undo);
    }

    /// The files of an undone turn that the undo has left as they were.
    pub fn left_by_undo(&self, turn: u32) -> Vec<RelPath> {
        self.left
            .get(&turn)
            .into_iter()
            .flatten()
            .cloned()
            .collect()
    }

    /// Whether the last thing that happened to the files was an undo, which another takes back.
    pub fn can_redo(&self) -> bool {
        self.latest_undo.as_ref().is_some_and(|undo| !undo.redo)
    }

    /// The turn whose prompt `turn` worked on.
    pub fn first_of(&self, turn: u32) -> u32 {
        self.continued.get(&turn).copied().unwrap_or(turn)
    }

    /// Adds to a turn's changes. A turn may be measured in parts: before and after a crash or a
    /// stop, or one landing at a time.
    pub fn add(&mut self, changes: &Changes) {
        let first = self.first_of(changes.turn);
        let turn = self.turns.entry(first).or_insert_with(|| Changes {
            turn: first,
            ..Changes::default()
        });
        append_changes(&mut turn.files, &changes.files);
        turn.skipped.extend(changes.skipped.iter().cloned());
        turn.folders.extend(changes.folders.iter().cloned());
        if let Some(error) = &changes.error {
            turn.error = Some(error.clone());
        }
        if !changes.files.is_empty() {
            self.latest_undo = None;
        }
    }

    /// The changes of `turn`, or of the last turn that changed anything. A failed snapshot is an error.
    pub fn changes(&self, turn: Option<u32>) -> Result<Changes> {
        let found = match turn {
            Some(turn) if turn == 0 || turn > self.last_turn => {
                return Err(WorkspaceError::NoSuchTurn {
                    turn,
                    last: self.last_turn,
                });
            }
            Some(turn) => self.turns.get(&self.first_of(turn)),
            None => self.turns.values().rev().find(|changes| has_any(changes)),
        };
        let Some(changes) = found else {
            return Ok(Changes::default());
        };
        if let Some(reason) = &changes.error {
            return Err(WorkspaceError::NoSnapshot {
                turn: changes.turn,
                reason: reason.clone(),
            });
        }
        Ok(changes.clone())
    }

    /// The turns that changed anything and have not been taken back, in order.
    fn standing(&self) -> impl Iterator<Item = &Changes> {
        let changed = self.turns.values().filter(|changes| has_any(changes));
        changed.filter(|changes| {
            let is_partly_left = self
                .left
                .get(&changes.turn)
                .is_some_and(|left| !left.is_empty());
            is_partly_left || !self.undone.contains(&changes.turn)
        })
    }

    /// The changes of all those. A file that somebody else changed between two of them comes twice, so that their edit
    /// is not shown as the run's.
    pub fn all_changes(&self) -> Result<Changes> {
        let mut all = Changes::default();
        for turn in self.standing() {
            let mut changes = self.changes(Some(turn.turn))?;
            if let Some(left) = self.left.get(&turn.turn) {
                changes.files.retain(|change| left.contains(&change.path));
            }
            all.turn = changes.turn;
            all.skipped.extend(changes.skipped);
            append_changes(&mut all.files, &changes.files);
        }
        Ok(all)
    }

    /// What undoing all those would do.
    pub fn undo_of_all(&self) -> Result<Undo> {
        let mut earlier: Vec<u32> = self.standing().map(|changes| changes.turn).collect();
        Ok(Undo {
            turn: earlier.pop().unwrap_or_default(),
            earlier,
            redo: false,
            task: None,
            files: reversed(&self.all_changes()?.files),
        })
    }

    /// What undoing `turn` would do. With no turn named, an undo that was the last thing to change
    /// files is itself taken back.
    pub fn next_undo(&self, turn: Option<u32>) -> Result<Undo> {
        if turn.is_none()
            && let Some(undo) = &self.latest_undo
        {
            return Ok(Undo {
                turn: undo.turn,
                earlier: undo.earlier.clone(),
                redo: !undo.redo,
                task: undo.task.clone(),
                files: reversed(&undo.files),
            });
        }
        let changes = self.changes(turn)?;
        Ok(Undo {
            turn: changes.turn,
            earlier: Vec::new(),
            redo: false,
            task: None,
            files: reversed(&changes.files),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{edit, editors, log, path, ran, turn, turn_start, writing};
    use troupe_core::{
        event::{Digest, TaskLanding, Undone, Version},
        ids::TaskId,
    };

    /// A path, with the numbers of its versions before and after. 0 is no file.
    type Step = (&'static str, u8, u8);

    fn version(number: u8) -> Option<Version> {
        if number == 0 {
            return None;
        }
        Some(Version {
            content: Digest([number; 32]),
            mode: 0o644,
        })
    }

    fn number(version: Option<Version>) -> u8 {
        version.map_or(0, |version| version.content.0[0])
    }

    fn files(steps: &[Step]) -> Vec<Change> {
        steps
            .iter()
            .map(|&(name, before, after)| Change {
                path: path(name),
                before: version(before),
                after: version(after),
            })
            .collect()
    }

    fn changed(turn: u32, steps: &[Step]) -> Event {
        Event::Changes(Changes {
            turn,
            files: files(steps),
            ..Changes::default()
        })
    }

    fn landed(steps: &[Step]) -> Event {
        Event::TaskLanding(TaskLanding {
            needs_setup: false,
            checks: Vec::new(),
            task: TaskId::new("task"),
            files: files(steps),
            result: String::new(),
            usage: Default::default(),
        })
    }

    fn undo(redo: bool, steps: &[Step]) -> Event {
        Event::Undo(Undo {
            earlier: Vec::new(),
            turn: 1,
            redo,
            task: None,
            files: files(steps),
        })
    }

    fn undone(kept: &[&str]) -> Event {
        Event::Undone(Undone {
            undo: 0,
            kept: kept.iter().copied().map(path).collect(),
        })
    }

    fn snapshot(turn: u32) -> Event {
        Event::Snapshot(Snapshot {
            turn,
            id: Some(Digest([1; 32])),
            error: None,
        })
    }

    fn history(events: &[Event]) -> History {
        History::of(&log(events), &editors())
    }

    /// `expected` describes the next undo, or is the error.
    #[track_caller]
    fn check_undo(events: &[Event], turn: Option<u32>, expected: &str) {
        let found = match history(events).next_undo(turn) {
            Ok(undo) => {
                let verb = if undo.redo { "redo" } else { "undo" };
                let mut text = format!("{verb} {}", undo.turn);
                for file in undo.files {
                    let before = number(file.before);
                    let after = number(file.after);
                    text += &format!(", {} {before}>{after}", file.path);
                }
                text
            }
            Err(error) => error.to_string(),
        };
        assert_eq!(found, expected);
    }

    /// `expected` is the unmeasured turn, and the files that its editors reported.
    #[track_caller]
    fn check_unmeasured(events: &[Event], expected: Option<&str>) {
        let found = history(events).unmeasured.map(|unmeasured| {
            let files = unmeasured.footprint.reported_files();
            format!("{} {files:?}", unmeasured.turn)
        });
        assert_eq!(found.as_deref(), expected);
    }

    #[test]
    fn an_undo_reverses_the_changes_last_first() {
        check_undo(
            &[turn(1), changed(1, &[("a", 0, 1), ("b", 1, 2)])],
            None,
            "undo 1, b 2>1, a 1>0",
        );
    }

    #[test]
    fn an_undo_passes_over_turns_that_changed_nothing() {
        let events = [
            turn(1),
            changed(1, &[("a", 0, 1)]),
            turn(2),
            changed(2, &[]),
        ];
        check_undo(&events, None, "undo 1, a 1>0");
    }

    #[test]
    fn an_earlier_turn_can_be_named() {
        let events = [
            turn(1),
            changed(1, &[("a", 0, 1)]),
            turn(2),
            changed(2, &[("b", 0, 1)]),
        ];
        check_undo(&events, Some(1), "undo 1, a 1>0");
    }

    #[test]
    fn a_turn_that_never_was_is_an_error() {
        check_undo(&[turn(1)], Some(0), "there is no turn 0; the last is 1");
        check_undo(&[turn(1)], Some(2), "there is no turn 2; the last is 1");
    }

    #[test]
    fn a_turn_whose_snapshot_failed_is_an_error() {
        let failed = Event::Changes(Changes {
            turn: 1,
            error: Some("the disk is full".into()),
            ..Changes::default()
        });
        check_undo(
            &[turn(1), failed],
            None,
            "turn 1 has no snapshot: the disk is full",
        );
    }

    #[test]
    fn a_second_undo_is_a_redo() {
        let events = [
            turn(1),
            changed(1, &[("a", 1, 2)]),
            undo(false, &[("a", 2, 1)]),
            undone(&[]),
        ];
        check_undo(&events, None, "redo 1, a 1>2");
    }

    #[test]
    fn a_redo_can_be_undone() {
        let events = [turn(1), undo(true, &[("a", 1, 2)]), undone(&[])];
        check_undo(&events, None, "undo 1, a 2>1");
    }

    #[test]
    fn naming_a_turn_is_never_a_redo() {
        let events = [
            turn(1),
            changed(1, &[("a", 1, 2)]),
            undo(false, &[("a", 2, 1)]),
            undone(&[]),
        ];
        check_undo(&events, Some(1), "undo 1, a 2>1");
    }

    #[test]
    fn a_redo_leaves_out_the_files_that_the_undo_kept() {
        let events = [
            turn(1),
            undo(false, &[("a", 2, 1), ("b", 2, 1)]),
            undone(&["a"]),
        ];
        check_undo(&events, None, "redo 1, b 1>2");
    }

    #[test]
    fn an_undo_that_kept_every_file_is_not_redone() {
        let events = [
            turn(1),
            changed(1, &[("a", 1, 2)]),
            undo(false, &[("a", 2, 1)]),
            undone(&["a"]),
        ];
        check_undo(&events, None, "undo 1, a 2>1");
    }

    #[test]
    fn a_later_change_ends_the_chance_to_redo() {
        let events = [
            turn(1),
            undo(false, &[("a", 2, 1)]),
            undone(&[]),
            turn(2),
            changed(2, &[("b", 0, 1)]),
        ];
        check_undo(&events, None, "undo 2, b 1>0");
    }

    #[test]
    fn continued_turns_are_undone_as_one() {
        let events = [
            turn(1),
            changed(1, &[("a", 1, 2)]),
            turn_start(2, true),
            turn_start(3, true),
            changed(3, &[("a", 2, 3)]),
        ];
        check_undo(&events, None, "undo 1, a 3>1");
        check_undo(&events, Some(2), "undo 1, a 3>1");
    }

    #[test]
    fn changes_that_cancel_out_are_dropped() {
        let events = [
            turn(1),
            changed(1, &[("a", 0, 1)]),
            changed(1, &[("a", 1, 0), ("b", 0, 1)]),
        ];
        check_undo(&events, None, "undo 1, b 1>0");
    }

    #[test]
    fn changes_with_another_edit_between_them_stay_apart() {
        let events = [
            turn(1),
            changed(1, &[("a", 1, 2)]),
            changed(1, &[("a", 3, 4)]),
        ];
        check_undo(&events, None, "undo 1, a 4>3, a 2>1");
    }

    #[test]
    fn the_landings_of_a_team_are_one_turn() {
        let events = [turn(1), landed(&[("a", 0, 1)]), landed(&[("a", 1, 2)])];
        check_undo(&events, None, "undo 1, a 2>0");
    }

    #[test]
    fn an_undo_with_no_end_is_unfinished() {
        let unfinished = history(&[turn(1), undo(false, &[("a", 2, 1)])]).unfinished;
        assert_eq!(unfinished.map(|(seq, _)| seq), Some(2));
    }

    #[test]
    fn a_turn_with_its_changes_is_measured() {
        check_unmeasured(&[turn(1), snapshot(1), changed(1, &[])], None);
    }

    #[test]
    fn a_killed_turn_is_unmeasured_with_its_footprint() {
        let events = [turn(1), snapshot(1), edit(), writing(), ran(&["a"])];
        check_unmeasured(&events, Some(r#"1 {"a"}"#));
    }

    #[test]
    fn an_unmeasured_turn_keeps_its_footprint_when_the_next_starts() {
        let events = [
            turn(1),
            snapshot(1),
            edit(),
            writing(),
            ran(&["a"]),
            turn(2),
        ];
        check_unmeasured(&events, Some(r#"1 {"a"}"#));
    }
}
