//! What can be done to a stored run and the files that it changed: diff, undo, fork and delete.

use crate::{
    driver::DrivenRun,
    error::{Error, Result},
    options::Options,
    session::Session,
    troupe::Troupe,
};
use std::{path::Path, sync::Arc};
use troupe_actors::{SessionRole, SessionSpec, UndoReport, ids::run_id, workspace_for};
use troupe_core::{
    event::{Changes, Choices, Record, is_team, start_of},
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
}

impl Troupe {
    /// What a run's turn changed, or the last that changed anything.
    pub async fn diff(&self, run: &RunId, turn: Option<u32>) -> Result<Diff> {
        let records = self.records(&run.root()).await?;
        let cwd = start_of(&records).map(|start| start.cwd.clone());
        let cwd = cwd.unwrap_or_default();
        let workspace = self.workspace(&cwd).await?;
        let masker = self.masker(&cwd).await?;
        let mut history = self.history(&records);
        let folder = self.dirs().run(run);
        let run = run.clone();
        let work = move || {
            if let Some(open) = history.unmeasured.take() {
                history.add(&workspace.measure_crashed(open, &run, &folder));
            }
            let changes = history.changes(turn)?;
            let mut unmasked = workspace.diff(&changes.files, Style::Reading)?;
            let masker = workspace.secrets_in(&changes.files, &masker);
            let patch = masker.drain(&mut unmasked, true);
            Ok(Diff { changes, patch })
        };
        blocking(work).await?
    }

    /// What the last turn that changed anything changed, by the events of a run's root.
    pub fn last_changes(&self, records: &[Record]) -> Result<Changes> {
        Ok(self.history(records).changes(None)?)
    }

    /// Takes back what a stored run's turn changed, or a team's work. With no turn named, a second undo
    /// puts it back.
    pub async fn undo(
        &self,
        run: &RunId,
        turn: Option<u32>,
        options: impl Into<Options>,
    ) -> Result<UndoReport> {
        let (driven, records) = DrivenRun::open(self, run, &options.into()).await?;
        let spec = SessionSpec::new(run.root(), SessionRole::Root, "", Choices::default());
        let session = Session::start(driven, spec, &records).await?;
        let report = session.undo(turn).await;
        let closed = session.close().await;
        let report = report?;
        closed?;
        Ok(report)
    }

    /// Copies a session, or its first `turns`, into a new run. Those of a damaged session can still be
    /// forked, if they are named.
    pub async fn fork(&self, source: &SessionId, turns: Option<u32>) -> Result<RunId> {
        let reading = self.read(source).await?;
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
        Ok(id)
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
