//! The checkpointer: git's view and a snapshot before and after each turn, one at a time.

use crate::{Run, run::blocking};
use actix::prelude::*;
use std::sync::Arc;
use troupe_core::event::{self, Digest, Event, Phase, Snapshot};
use troupe_workspace::{Footprint, Look, Unmeasured, git};

#[derive(Message)]
#[rtype("Vec<Event>")]
pub(crate) enum Checkpoint {
    /// `crashed` is a turn that an earlier process left unmeasured.
    Before {
        turn: u32,
        snapshot: bool,
        crashed: Option<Unmeasured>,
    },
    After {
        turn: u32,
        footprint: Footprint,
        crashed: Option<Unmeasured>,
    },
}

/// Asks whether the turn has changed a file since it began, or since the last survey.
#[derive(Message)]
#[rtype("bool")]
pub(crate) struct Survey {
    pub turn: u32,
    pub footprint: Footprint,
}

type Before = Option<Result<Digest, String>>;

pub(crate) struct Checkpointer {
    run: Arc<Run>,
    before: Before,
    surveyed: Option<Digest>,
}

impl Checkpointer {
    pub fn new(run: Arc<Run>) -> Self {
        Self {
            run,
            before: None,
            surveyed: None,
        }
    }
}

impl Actor for Checkpointer {
    type Context = Context<Self>;
}

impl Handler<Checkpoint> for Checkpointer {
    type Result = AtomicResponse<Self, Vec<Event>>;

    fn handle(&mut self, checkpoint: Checkpoint, _: &mut Context<Self>) -> Self::Result {
        let (run, before) = (self.run.clone(), self.before.take());
        let taken = blocking(move || Ok(take(&run, checkpoint, before)));
        AtomicResponse::new(Box::pin(taken.into_actor(self).map(|taken, this, _| {
            let (events, before) = taken.unwrap_or_else(|error| {
                (
                    vec![Event::notice(format!("a checkpoint failed: {error}"))],
                    Some(Err(error.to_string())),
                )
            });
            this.surveyed = before.clone().and_then(Result::ok);
            this.before = before;
            events
        })))
    }
}

impl Handler<Survey> for Checkpointer {
    type Result = AtomicResponse<Self, bool>;

    fn handle(
        &mut self,
        Survey { turn, footprint }: Survey,
        _: &mut Context<Self>,
    ) -> Self::Result {
        let run = self.run.clone();
        let earlier = self.surveyed;
        let survey = blocking(move || {
            let workspace = run.setting().workspace.clone();
            let now = workspace.snapshot(&run.id)?;
            let before = earlier.ok_or_else(String::new);
            let changes = workspace.measure(
                &Unmeasured {
                    turn,
                    before,
                    footprint,
                },
                || Ok(now),
            );
            Ok((
                now,
                !changes.files.is_empty() || !changes.skipped.is_empty(),
            ))
        });
        AtomicResponse::new(Box::pin(survey.into_actor(self).map(|survey, this, _| {
            let Ok((now, changed)) = survey else {
                return false;
            };
            this.surveyed = Some(now);
            changed
        })))
    }
}

fn take(run: &Run, checkpoint: Checkpoint, before: Before) -> (Vec<Event>, Before) {
    let (workspace, _span) = (
        run.setting().workspace.clone(),
        tracing::info_span!("checkpoint").entered(),
    );
    let (Checkpoint::Before { crashed, .. } | Checkpoint::After { crashed, .. }) = &checkpoint;
    let late = crashed
        .iter()
        .map(|crashed| Event::Changes(workspace.measure(crashed, || workspace.snapshot(&run.id))));
    let mut events: Vec<Event> = late.collect();
    match checkpoint {
        Checkpoint::Before { turn, snapshot, .. } => {
            run.secrets.forget_search();
            let Look { git, snapshot } = workspace.look(snapshot.then_some(&run.id));
            let snapshot = snapshot.map(|snapshot| snapshot.map_err(|error| error.0));
            events.push(git_event(run, turn, Phase::Before, git));
            events.extend(snapshot.clone().map(|taken| {
                Event::Snapshot(Snapshot {
                    turn,
                    id: taken.clone().ok(),
                    error: taken.err(),
                })
            }));
            (events, snapshot)
        }
        Checkpoint::After {
            turn, footprint, ..
        } => {
            let Look { git, snapshot } = workspace
                .look((matches!(before, Some(Ok(_))) && !footprint.is_empty()).then_some(&run.id));
            let after = || snapshot.unwrap_or_else(|| workspace.snapshot(&run.id));
            events.push(git_event(run, turn, Phase::After, git));
            events.extend(before.map(|before| {
                Event::Changes(workspace.measure(
                    &Unmeasured {
                        turn,
                        before,
                        footprint,
                    },
                    after,
                ))
            }));
            (events, None)
        }
    }
}

/// It blocks.
pub fn git_event(
    run: &Run,
    turn: u32,
    phase: Phase,
    state: Option<troupe_workspace::Result<event::GitState>>,
) -> Event {
    let (git, error) = match state {
        Some(Ok(state)) => {
            let masker = run.secrets.current();
            (
                git::capped(state, |text| masker.mask(text).into_owned()),
                None,
            )
        }
        Some(Err(error)) => (event::GitState::default(), Some(error.0)),
        None => (
            event::GitState::default(),
            Some("not a git repository".into()),
        ),
    };
    Event::Checkpoint(Box::new(event::Checkpoint {
        turn,
        phase,
        cwd: run.cwd.clone(),
        git,
        error,
    }))
}
