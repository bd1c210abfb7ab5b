//! What can be done to a stored run and the files that it changed: diff, undo, fork and delete.

use crate::{
    driver::DrivenRun,
    error::{Error, Result},
    options::Options,
    session::{Rewound, Session},
    troupe::Troupe,
};
use std::{
    path::{Path, PathBuf},
    sync::Arc,
};
use troupe_actors::{SessionRole, SessionSpec, TaskAction, UndoReport, ids::run_id, workspace_for};
use troupe_core::{
    event::{Changes, Choices, Event, Record, is_team, start_of},
    ids::{RunId, SessionId},
    session::fork,
    store::{Durability, StoreError},
    tool::ToolKind,
};
use troupe_task::blocking;
use troupe_workspace::{Workspace, patch::Style, undo::History};

/// What a turn, or a team, changed.
#[derive(Clone, Debug)]
pub struct Diff {
    pub changes: Changes,
    /// A unified diff, with secrets masked.
    pub patch: Vec<u8>,
    /// The person's files have the changes: they have landed, and have not been taken back.
    pub stands: bool,
    /// Of a turn that has been taken back, the files that were left, since they had changed again.
    pub left: Vec<troupe_core::event::RelPath>,
}

/// Which of a run's changes a diff shows.
#[derive(Clone, Copy, Debug)]
pub enum DiffScope<'a> {
    /// Those of this turn, or of the last that changed anything.
    Turn(Option<u32>),
    /// Those of every turn that has not been taken back.
    All,
    /// Those of this task of a team, whether or not they landed.
    Task(&'a str),
}

/// A run that was copied from a session.
#[derive(Clone, Debug)]
pub struct Forked {
    pub id: RunId,
    /// The whole session was asked for, but its log is damaged after this turn, so the fork ends there.
    pub damaged_after: Option<u32>,
}

/// What a stored run's root events say was changed, and the snapshots that hold it.
pub(crate) struct StoredChanges {
    pub history: History,
    pub workspace: Workspace,
    cwd: PathBuf,
}

impl Troupe {
    pub(crate) async fn stored_changes(
        &self,
        run: &RunId,
        records: &[Record],
    ) -> Result<StoredChanges> {
        let cwd = start_of(records).map(|start| start.cwd.clone());
        let cwd = cwd.unwrap_or_default();
        let mut stored = StoredChanges {
            workspace: self.workspace(&cwd).await?,
            history: self.history(records),
            cwd,
        };
        let folder = self.dirs().run(run);
        let run = run.clone();
        let measure = move || {
            if let Some(open) = stored.history.unmeasured.take() {
                stored
                    .history
                    .add(&stored.workspace.measure_crashed(open, &run, &folder));
            }
            stored
        };
        Ok(blocking(measure).await?)
    }

    /// What a run's turn changed, or the last that changed anything.
    pub async fn diff(&self, run: &RunId, turn: Option<u32>) -> Result<Diff> {
        let records = self.records(&run.root()).await?;
        self.diff_from(run, &records, DiffScope::Turn(turn)).await
    }

    /// What all of a run's turns changed, but for those that were taken back.
    pub async fn diff_all(&self, run: &RunId) -> Result<Diff> {
        let records = self.records(&run.root()).await?;
        self.diff_from(run, &records, DiffScope::All).await
    }

    /// What one of a team's tasks changed, whether or not that landed.
    pub async fn diff_task(&self, run: &RunId, task: &str) -> Result<Diff> {
        let records = self.records(&run.root()).await?;
        self.diff_from(run, &records, DiffScope::Task(task)).await
    }

    /// Any of those diffs, for a caller that has read the events of the run's root already.
    pub async fn diff_from(
        &self,
        run: &RunId,
        records: &[Record],
        scope: DiffScope<'_>,
    ) -> Result<Diff> {
        let stored = self.stored_changes(run, records).await?;
        let (changes, stands) = match scope {
            DiffScope::Turn(turn) => {
                let changes = stored.history.changes(turn)?;
                let stands = !stored.history.undone.contains(&changes.turn);
                (changes, stands)
            }
            DiffScope::All => (stored.history.all_changes()?, true),
            DiffScope::Task(task) => {
                let (_, work) = stored.history.task(task)?;
                let changes = Changes {
                    turn: work.turn,
                    files: work.files.clone(),
                    ..Changes::default()
                };
                (changes, stored.history.in_files(work).is_some())
            }
        };
        self.diff_of(stored, changes, stands).await
    }

    async fn diff_of(&self, stored: StoredChanges, changes: Changes, stands: bool) -> Result<Diff> {
        let masker = self.masker(&stored.cwd).await?;
        let left = if stands {
            Vec::new()
        } else {
            stored.history.left_by_undo(changes.turn)
        };
        let workspace = stored.workspace;
        let work = move || {
            let mut unmasked = workspace.diff(&changes.files, Style::Reading)?;
            let masker = workspace.secrets_in(&changes.files, &masker);
            let patch = masker.drain(&mut unmasked, true);
            Ok(Diff {
                changes,
                patch,
                stands,
                left,
            })
        };
        blocking(work).await?
    }

    /// What the last turn that changed anything changed, by the events of a run's root.
    pub fn last_changes(&self, records: &[Record]) -> Result<Changes> {
        Ok(self.history(records).changes(None)?)
    }

    /// Whether, by the events of a run's root, an undo that names no turn would take back the last undo.
    pub fn can_redo(&self, records: &[Record]) -> bool {
        self.history(records).can_redo()
    }

    /// Takes back what a stored run's turn changed, or a team's work. With no turn named, a second undo
    /// puts it back.
    pub async fn undo(
        &self,
        run: &RunId,
        turn: Option<u32>,
        options: impl Into<Options>,
    ) -> Result<UndoReport> {
        let session = self.open_for_undo(run, options.into()).await?;
        let report = session.undo(turn).await;
        close_with(session, report).await
    }

    /// Takes back every turn of a stored run.
    pub async fn undo_all(&self, run: &RunId, options: impl Into<Options>) -> Result<UndoReport> {
        let session = self.open_for_undo(run, options.into()).await?;
        let report = session.undo_all().await;
        close_with(session, report).await
    }

    /// Takes one of a team's tasks out of the files and leaves all later edits, or merges in one that did not land.
    pub async fn move_task(
        &self,
        run: &RunId,
        task: &str,
        action: TaskAction,
        options: impl Into<Options>,
    ) -> Result<UndoReport> {
        let session = self.open_for_undo(run, options.into()).await?;
        let report = session.move_task(task, action).await;
        close_with(session, report).await
    }

    /// As [`Session::rewind`], for a stored session.
    pub async fn rewind(
        &self,
        run: &RunId,
        keep: Option<u32>,
        options: impl Into<Options>,
    ) -> Result<Rewound> {
        let session = self.open_session(run, options).await?;
        let rewound = session.rewind(keep).await;
        close_with(session, rewound).await
    }

    async fn open_for_undo(&self, run: &RunId, options: Options) -> Result<Session> {
        let (driven, records) = DrivenRun::open(self, run, &options).await?;
        let spec = SessionSpec::new(run.root(), SessionRole::Root, "", Choices::default());
        Session::start(driven, spec, &records).await
    }

    /// Copies a session, or its first `turns`, into a new run. A damaged session is copied up to its last
    /// whole turn.
    pub async fn fork(&self, source: &SessionId, turns: Option<u32>) -> Result<Forked> {
        let reading = self.read(source).await?;
        let is_damaged = matches!(reading.fault, Some(StoreError::Damaged { .. }));
        let damaged_after = if turns.is_none() && is_damaged {
            last_ended_turn(&reading.records)
        } else {
            None
        };
        let turns = turns.or(damaged_after);
        let records = match turns {
            Some(_) => reading.records,
            None => reading.whole()?,
        };
        let start = start_of(&records).ok_or_else(|| StoreError::NotFound(source.to_string()))?;
        if is_team(&records) {
            return Err(Error::TeamCannotFork);
        }
        let id = run_id();
        let forked = fork(&records, turns, &id.root(), jiff::Timestamp::now());
        let forked = forked.map_err(|finished| Error::TooFewTurns {
            session: source.clone(),
            finished,
        })?;
        let log = self.store()?.create(&id).await?;
        let forked = forked.into_iter().map(Arc::new).collect();
        let stored = log.append(forked, Durability::Synced).await;
        log.close().await.and(stored)?;
        let workspace = self.workspace(&start.cwd).await?;
        let from = source.run();
        let to = id.clone();
        blocking(move || workspace.share(&from, &to)).await?;
        Ok(Forked { id, damaged_after })
    }

    /// Removes a run that nobody drives, and its snapshots.
    pub async fn delete(&self, run: &RunId) -> Result<()> {
        self.check_is_free(run)?;
        let store = self.store()?;
        let cwd = store.info(run).await?.map(|info| info.cwd);
        store.delete(run).await?;
        let workspace = self.workspace(&cwd.unwrap_or_default()).await?;
        let folder = self.dirs().run(run);
        let run = run.clone();
        let forget = move || {
            workspace.forget(&run);
            // Spill files and private copies are kept here whatever the store.
            troupe_sandbox::remove_tree(&folder).map_err(|error| StoreError::Write {
                path: folder,
                detail: error.to_string(),
            })
        };
        Ok(blocking(forget).await??)
    }

    fn history(&self, records: &[Record]) -> History {
        History::of(records, &self.registry().tools_of_kind(ToolKind::Edit))
    }

    /// The snapshots of a folder, whatever state its settings are in.
    async fn workspace(&self, cwd: &Path) -> Result<Workspace> {
        let config = self.any_config(cwd, &Choices::default()).await?;
        let cwd = cwd.to_owned();
        Ok(blocking(move || workspace_for(&config, &cwd)).await?)
    }
}

fn last_ended_turn(records: &[Record]) -> Option<u32> {
    records.iter().rev().find_map(|record| match &record.event {
        Event::TurnEnd(end) => Some(end.turn),
        _ => None,
    })
}

async fn close_with<T>(session: Session, report: Result<T>) -> Result<T> {
    let closed = session.close().await;
    let report = report?;
    closed?;
    Ok(report)
}
