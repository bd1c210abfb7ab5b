//! The checkpointer's work on the files. All of it blocks.

use super::messages::{AfterTurn, BeforeTurn, DetectChanges};
use crate::run::Run;
use troupe_core::event::{Checkpoint, CheckpointPhase, Digest, Event, GitState, Snapshot};
use troupe_task::OrTrace;
use troupe_workspace::{Heartbeat, Unmeasured, WorkspaceError, git};

/// A snapshot's id, or the reason for its absence as the log records it.
pub(super) type SnapshotResult = Result<Digest, String>;

pub(super) struct Captured {
    pub events: Vec<Event>,
    /// What the turn's changes are to be measured against.
    pub snapshot: Option<SnapshotResult>,
    /// Started if the turn that begins has a snapshot.
    pub heartbeat: Option<Heartbeat>,
}

pub(super) fn before(run: &Run, message: BeforeTurn) -> Captured {
    let turn = message.turn;
    let mut events = measure_crashed(run, message.crashed);
    run.secrets.forget_search();
    let workspace = &run.environment().workspace;
    let found = workspace.state(message.may_write.then_some(&run.id));
    events.push(git_event(run, turn, CheckpointPhase::Before, found.git));
    let snapshot = found
        .snapshot
        .map(|taken| taken.map_err(|error| error.to_string()));
    if let Some(taken) = &snapshot {
        events.push(Event::Snapshot(Snapshot {
            turn,
            id: taken.clone().ok(),
            error: taken.clone().err(),
        }));
    }
    // Not earlier, since a crashed turn is measured by the last beat of its own.
    let mut heartbeat = None;
    if matches!(snapshot, Some(Ok(_))) {
        heartbeat = Heartbeat::start(&run.folder).or_trace("starting a turn's heartbeat");
    }
    Captured {
        events,
        snapshot,
        heartbeat,
    }
}

pub(super) fn after(run: &Run, message: AfterTurn, before: Option<SnapshotResult>) -> Captured {
    let turn = message.turn;
    let mut events = measure_crashed(run, message.crashed);
    let workspace = &run.environment().workspace;
    let needs_snapshot = matches!(before, Some(Ok(_))) && !message.footprint.is_empty();
    let found = workspace.state(needs_snapshot.then_some(&run.id));
    events.push(git_event(run, turn, CheckpointPhase::After, found.git));
    if let Some(before) = before {
        let unmeasured = Unmeasured {
            turn,
            before,
            footprint: message.footprint,
        };
        let now = || {
            found
                .snapshot
                .unwrap_or_else(|| workspace.snapshot(&run.id))
        };
        events.push(Event::Changes(workspace.measure(&unmeasured, now)));
    }
    Captured {
        events,
        snapshot: None,
        heartbeat: None,
    }
}

fn measure_crashed(run: &Run, crashed: Option<Unmeasured>) -> Vec<Event> {
    let Some(crashed) = crashed else {
        return Vec::new();
    };
    let workspace = &run.environment().workspace;
    let changes = workspace.measure_crashed(crashed, &run.id, &run.folder);
    vec![Event::Changes(changes)]
}

pub(super) struct Detected {
    pub snapshot: Digest,
    pub has_changed: bool,
}

pub(super) fn detect_changes(
    run: &Run,
    message: DetectChanges,
    earlier: Option<Digest>,
) -> Result<Detected, WorkspaceError> {
    let workspace = &run.environment().workspace;
    let snapshot = workspace.snapshot(&run.id)?;
    let has_changed = earlier.is_some_and(|earlier| {
        let unmeasured = Unmeasured {
            turn: message.turn,
            before: Ok(earlier),
            footprint: message.footprint,
        };
        let changes = workspace.measure(&unmeasured, || Ok(snapshot));
        !changes.files.is_empty() || !changes.skipped.is_empty()
    });
    Ok(Detected {
        snapshot,
        has_changed,
    })
}

/// The event that records git's view of the files, masked and capped. `state` is `None` outside a
/// repository. Finding the secrets to mask blocks.
pub fn git_event(
    run: &Run,
    turn: u32,
    phase: CheckpointPhase,
    state: Option<Result<GitState, WorkspaceError>>,
) -> Event {
    let mut checkpoint = Checkpoint {
        turn,
        phase,
        cwd: run.cwd.clone(),
        git: GitState::default(),
        error: None,
    };
    match state {
        Some(Ok(state)) => {
            let masker = run.secrets.current();
            checkpoint.git = git::capped(state, |text| masker.mask(text).into_owned());
        }
        Some(Err(error)) => checkpoint.error = Some(error.to_string()),
        None => checkpoint.error = Some("not a git repository".into()),
    }
    Event::Checkpoint(Box::new(checkpoint))
}
