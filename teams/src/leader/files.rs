//! The leader's work on the person's files and on the run's own: merging, landing, keeping and tidying.

use super::TeamContext;
use crate::{TeamError, machine::Kept};
use std::{sync::Arc, time::Duration};
use troupe_actors::git_event;
use troupe_core::{
    event::{Change, CheckpointPhase, Event, RelPath},
    ids::{Seq, SessionId},
};
use troupe_task::{OrTrace, blocking};
use troupe_workspace::{ChangeSet, Landing, LandingLock, Line, WorkspaceError};

const LOCK_POLL: Duration = Duration::from_millis(5);

async fn checkpoint(
    context: &Arc<TeamContext>,
    turn: u32,
    phase: CheckpointPhase,
) -> Result<Vec<Event>, TeamError> {
    let context = context.clone();
    let capture = move || git_event(&context.run, turn, phase, context.workspace.state(None).git);
    Ok(vec![blocking(capture).await?])
}

/// Removes what a kill has left of copies that are no longer needed, and takes the first checkpoint.
pub async fn open(
    context: Arc<TeamContext>,
    turn: u32,
    copies: Vec<SessionId>,
) -> Result<Vec<Event>, TeamError> {
    context
        .copies
        .keep_only(copies)
        .await
        .or_trace("removing old copies");
    checkpoint(&context, turn, CheckpointPhase::Before).await
}

pub async fn close(
    context: Arc<TeamContext>,
    turn: u32,
    copies: Vec<SessionId>,
    is_finished: bool,
) -> Result<Vec<Event>, TeamError> {
    context.lock.lock().await.take();
    let (removed, events) = tokio::join!(
        context.copies.keep_only(copies),
        checkpoint(&context, turn, CheckpointPhase::After)
    );
    removed.or_trace("removing copies");
    if is_finished {
        let release = move || {
            context.workspace.forget_landing(&context.run.id);
            context.workspace.unpin(&context.run.id);
        };
        blocking(release).await?;
    }
    events
}

/// Does blocking work under the landing lock. With `keeps_lock` that is held afterwards too.
async fn with_lock<T: Send + 'static>(
    context: Arc<TeamContext>,
    keeps_lock: bool,
    work: impl FnOnce(&TeamContext, &LandingLock) -> Result<T, WorkspaceError> + Send + 'static,
) -> Result<T, TeamError> {
    let mut held = context.lock.lock().await;
    let was_held = held.is_some();
    let lock = match held.take() {
        Some(lock) => lock,
        None => wait_for_lock(&context).await?,
    };
    let shared = context.clone();
    let (done, lock) = blocking(move || (work(&shared, &lock), lock)).await?;
    if keeps_lock || was_held {
        *held = Some(lock);
    }
    Ok(done?)
}

async fn wait_for_lock(context: &Arc<TeamContext>) -> Result<LandingLock, TeamError> {
    loop {
        let shared = context.clone();
        if let Some(lock) =
            blocking(move || shared.workspace.try_lock_landings(&shared.run.id)).await??
        {
            return Ok(lock);
        }
        let pause = context
            .cancel
            .run_until_cancelled(tokio::time::sleep(LOCK_POLL));
        pause.await.ok_or(TeamError::Interrupted)?;
    }
}

/// The lock keeps another team's landing from being seen half done.
pub async fn merge(
    context: Arc<TeamContext>,
    change_sets: Vec<ChangeSet>,
    keeps_lock: bool,
) -> Result<Line, TeamError> {
    with_lock(context, keeps_lock, move |context, _| {
        let line =
            context
                .workspace
                .merge_line(&context.run.id, &change_sets, &context.protection)?;
        // Work may wait for a `resume` longer than snapshots are kept.
        context.workspace.pin(&context.run.id)?;
        Ok(line)
    })
    .await
}

/// Does work that may write these files, and has a script's session count that as its own.
async fn writing<T>(context: &TeamContext, files: &[Change], work: impl Future<Output = T>) -> T {
    let Some(script) = &context.script else {
        return work.await;
    };
    let landings = &script.workflow.landings;
    landings.begin(files.to_vec()).await;
    let done = work.await;
    landings.end();
    done
}

pub async fn land(context: Arc<TeamContext>, landing: Landing) -> Result<bool, TeamError> {
    let folder = context.run.cwd.clone();
    let files = landing.files.clone();
    let landed = with_lock(context.clone(), false, move |context, lock| {
        context.copies.hide_landing(&landing.files)?;
        context.workspace.land(lock, &context.run.id, &landing)
    });
    writing(&context, &files, landed)
        .await
        .map_err(|cause| TeamError::Landing {
            folder,
            cause: Box::new(cause),
        })
}

pub async fn find_landing(
    context: Arc<TeamContext>,
    id: Seq,
    files: Vec<Change>,
    is_unnoted: bool,
) -> Result<bool, TeamError> {
    let unnoted = is_unnoted.then(|| files.clone());
    // Taking the lock finishes a landing that was cut short.
    let found = with_lock(context.clone(), false, move |context, lock| match unnoted {
        Some(files) => context.workspace.settle_unnoted(lock, &files),
        None => context.workspace.has_landed(lock, &context.run.id, id),
    });
    writing(&context, &files, found).await
}

/// Writes work that never lands as a patch, and beside it the files that no patch can hold.
pub async fn keep(
    context: Arc<TeamContext>,
    session: SessionId,
    changes: Vec<Change>,
    unstored: Vec<RelPath>,
) -> Result<Kept, TeamError> {
    let folder = context.run.folder.join("patches");
    let write = move || {
        let mut kept = Kept::default();
        if !changes.is_empty() {
            let file = kept.patch.insert(folder.join(format!("{session}.patch")));
            troupe_config::write_private(file, &context.workspace.patch(&changes)?)?;
        }
        if !unstored.is_empty() {
            let files = kept.files.insert(folder.join(session.as_str()));
            context.copies.keep_files(&session, &unstored, files)?;
        }
        Ok(kept)
    };
    blocking(write).await?
}
