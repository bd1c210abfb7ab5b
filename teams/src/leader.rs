//! The team leader: the actor that owns a team's log, starts its tasks and passes its mail.

mod allowance;
mod mail;
mod planning;

pub use mail::{Attach, Post};

use crate::{
    Board, Options, Report, TaskStatus,
    landing::Queue,
    worker::{self, Assignment, Context as Shared, Ending},
};
use actix::prelude::*;
use std::{collections::HashMap, sync::Arc};
use tokio::sync::oneshot;
use tokio_util::task::TaskTracker;
use troupe_actors::{Run, RunError, SessionHandle, blocking, git_event, panic_text};
use troupe_core::{
    event::{
        Event, Limit, Outcome, Phase, Record, TaskEnd, TaskRunning, TeamStart, TurnEnd, TurnStart,
    },
    ids::{SessionId, TaskId},
    model::{Purpose, Usage},
    ports::Durability,
};

pub struct TeamLeader {
    shared: Arc<Shared>,
    board: Board,
    options: Options,
    opening: Vec<Event>,
    /// The tasks at work, with their sessions once those are open.
    running: HashMap<TaskId, Option<SessionHandle>>,
    /// Planning, a review or the report is under way.
    busy: bool,
    /// Tasks that had begun before this process are still to be taken up.
    resuming: bool,
    /// The last run stopped to print the plan that is waiting, so resuming accepts it.
    plan_was_shown: bool,
    /// Why no further task starts.
    halt: Option<(Outcome, Option<Limit>, String)>,
    failure: Option<RunError>,
    /// What the leader's session and each unfinished task have used.
    beyond: HashMap<SessionId, Usage>,
    done: Option<oneshot::Sender<Result<Report, RunError>>>,
    /// Of the private copies that are no longer needed.
    removals: TaskTracker,
    _listed: tokio_util::sync::DropGuard,
}

/// Stores events in the team's log, and syncs them.
#[derive(Message)]
#[rtype("Result<(), RunError>")]
pub struct Log(pub Vec<Event>);

impl Actor for TeamLeader {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        self.shared
            .run
            .set_inbound(Some(Arc::new(mail::Letterbox(ctx.address()))));
        let start = TurnStart {
            turn: self.board.turns + u32::from(!self.board.in_turn),
            policy: None,
            purpose: Purpose::Turn,
            continues: self.board.turns > 0,
        };
        let (turn, mut opening) = (start.turn, std::mem::take(&mut self.opening));
        opening.push(if self.board.in_turn {
            Event::TurnResume(start)
        } else {
            Event::TurnStart(start)
        });
        self.busy = true;
        self.log(opening, Durability::Written, ctx);
        self.after(
            checkpoint(self.shared.run.clone(), turn, Phase::Before),
            ctx,
            |this, events, ctx| this.log(events, Durability::Written, ctx),
        );
    }
}

async fn checkpoint(run: Arc<Run>, turn: u32, phase: Phase) -> Result<Vec<Event>, RunError> {
    blocking(move || {
        Ok(vec![git_event(
            &run,
            turn,
            phase,
            run.setting().workspace.look(None).git,
        )])
    })
    .await
}

impl TeamLeader {
    pub async fn prepare(
        run: Arc<Run>,
        board: Board,
        opening: Vec<Event>,
        options: Options,
        done: oneshot::Sender<Result<Report, RunError>>,
    ) -> Result<Self, RunError> {
        let (mut team, mut choices) = (board.team.clone(), board.choices.clone());
        for event in &opening {
            match event {
                Event::TeamStart(start) => team = Some((**start).clone()),
                Event::Choices(chosen) => choices = (**chosen).clone(),
                _ => {}
            }
        }
        let team: TeamStart = team.ok_or_else(|| RunError::Failed("the run has no team".into()))?;
        let (meter, beyond) = allowance::read_back(&run, &board, team.budget).await?;
        let (meter, plan_was_shown) = (
            Arc::new(meter),
            board
                .end
                .as_ref()
                .is_some_and(|end| end.limit == Some(Limit::Plan)),
        );
        let listed = run.runtime.enlist("team-leader", run.id.as_str());
        let shared = Arc::new(Shared {
            run,
            team: Arc::new(team),
            choices,
            meter,
            queue: Queue::default(),
        });
        let resuming = board.turns > 0;
        Ok(Self {
            shared,
            board,
            options,
            opening,
            running: HashMap::new(),
            busy: false,
            resuming,
            plan_was_shown,
            halt: None,
            failure: None,
            beyond,
            done: Some(done),
            removals: TaskTracker::new(),
            _listed: listed,
        })
    }

    fn append(
        &mut self,
        events: Vec<Event>,
        durability: Durability,
    ) -> impl Future<Output = Result<(), RunError>> + use<> {
        let (run, time) = (self.shared.run.clone(), jiff::Timestamp::now());
        let mut record = |event| {
            let record = Record {
                seq: self.board.next_seq,
                time,
                session: run.id.root(),
                event,
            };
            self.board.apply(&record);
            Arc::new(record)
        };
        let records: Vec<Arc<Record>> = events.into_iter().map(&mut record).collect();
        let stored = run.log.append(records.clone(), durability);
        async move { Ok(stored.await.map(|()| run.publish(&records))?) }
    }

    /// Stores events, and goes on from there.
    fn log(&mut self, events: Vec<Event>, durability: Durability, ctx: &mut Context<Self>) {
        ctx.wait(
            self.append(events, durability)
                .into_actor(self)
                .map(|stored, this, ctx| {
                    stored.unwrap_or_else(|error| this.fail(error));
                    this.advance(ctx);
                }),
        );
    }

    fn fail(&mut self, error: RunError) {
        self.failure.get_or_insert(error);
        self.shared.run.cancel.cancel();
    }

    /// Does one of the leader's own jobs on a worker.
    fn after<T: Send + 'static>(
        &mut self,
        job: impl Future<Output = Result<T, RunError>> + Send + 'static,
        ctx: &mut Context<Self>,
        then: impl FnOnce(&mut Self, T, &mut Context<Self>) + 'static,
    ) {
        self.busy = true;
        ctx.spawn(tokio::spawn(job).into_actor(self).map(|result, this, ctx| {
            this.busy = false;
            match result.unwrap_or_else(|error| Err(RunError::Failed(panic_text(error)))) {
                Ok(value) => then(this, value, ctx),
                Err(error) => {
                    this.fail(error);
                    this.advance(ctx);
                }
            }
        }));
    }

    fn advance(&mut self, ctx: &mut Context<Self>) {
        if self.shared.run.cancel.is_cancelled() {
            self.halt = Some((Outcome::Interrupted, None, String::new()));
        }
        match () {
            () if self.busy || self.done.is_none() => {}
            () if self.halt.is_none() && self.board.unfinished() > 0 => self.dispatch(ctx),
            () if !self.running.is_empty() => {}
            () if self.halt.is_some() || self.board.report.is_some() => self.finish(ctx),
            () if self.board.wants_plan() => self.plan(ctx),
            () => self.write_report(ctx),
        }
    }

    fn dispatch(&mut self, ctx: &mut Context<Self>) {
        let mut started = Vec::new();
        while self.running.len() < self.shared.team.max_parallel
            && let Some(task) = self.board.next(self.resuming)
        {
            // A task that has begun may need no request to finish, so it is for its session to notice the budget.
            self.resuming &= task.began.is_some();
            if let Some(reason) = self
                .shared
                .meter
                .exhausted()
                .filter(|_| task.began.is_none())
            {
                self.halt = Some((Outcome::Stopped, Some(Limit::Budget), reason));
                break;
            }
            let (id, assignment) = (
                task.spec.id.clone(),
                Assignment::of(&self.shared, &self.board, task),
            );
            self.running.insert(id.clone(), None);
            started.push((
                self.append(
                    vec![Event::TaskRunning(TaskRunning { task: id })],
                    Durability::Written,
                ),
                assignment,
            ));
        }
        for (stored, assignment) in started {
            let (id, session, shared, leader) = (
                assignment.task.clone(),
                assignment.session.clone(),
                self.shared.clone(),
                ctx.address(),
            );
            let work = tokio::spawn(async move {
                stored.await?;
                worker::work(&shared, leader, assignment).await
            });
            ctx.spawn(work.into_actor(self).map(move |ended, this, ctx| {
                let crashed = |error| {
                    Ok((
                        Ending::Failed {
                            reason: format!("Its worker crashed: {}", panic_text(error)),
                            patch: None,
                            resumable: false,
                        },
                        Usage::default(),
                    ))
                };
                this.task_ended(id, session, ended.unwrap_or_else(crashed), ctx);
            }));
        }
        if self.running.is_empty() {
            if self.halt.is_some() {
                self.finish(ctx)
            } else {
                self.accept_plan(ctx)
            }
        }
    }

    fn task_ended(
        &mut self,
        task: TaskId,
        session: SessionId,
        ended: Result<(Ending, Usage), RunError>,
        ctx: &mut Context<Self>,
    ) {
        self.running.remove(&task);
        let (ending, usage) = ended.unwrap_or_else(|error| {
            self.fail(error);
            (
                Ending::Paused(Outcome::Interrupted, String::new()),
                Usage::default(),
            )
        });
        self.beyond.remove(&session);
        let events = match ending {
            Ending::Succeeded(result) => {
                vec![Event::TaskSucceeded(TaskEnd {
                    task,
                    result,
                    usage,
                    patch: None,
                    resumable: false,
                })]
            }
            Ending::Failed {
                reason,
                patch,
                resumable,
            } => [
                vec![Event::TaskFailed(TaskEnd {
                    task: task.clone(),
                    result: reason,
                    usage,
                    patch,
                    resumable,
                })],
                self.board.fallout(&task),
            ]
            .concat(),
            Ending::Paused(outcome, reason) => {
                self.beyond.insert(session, usage);
                self.halt.get_or_insert((
                    outcome,
                    (outcome == Outcome::Stopped).then_some(Limit::Budget),
                    reason,
                ));
                Vec::new()
            }
        };
        let Some(folder) = worker::copy_folder(&self.shared.run, &self.board, &events) else {
            return self.log(events, Durability::Written, ctx);
        };
        // The copy goes only once the log says that nothing more is needed from it.
        let stored = self.append(events, Durability::Synced);
        ctx.wait(stored.into_actor(self).map(|stored, this, ctx| {
            match stored {
                Ok(()) => {
                    _ = this
                        .removals
                        .spawn_blocking(move || troupe_sandbox::remove_tree(&folder))
                }
                Err(error) => this.fail(error),
            }
            this.advance(ctx);
        }));
    }

    fn finish(&mut self, ctx: &mut Context<Self>) {
        let (Some(done), turn) = (self.done.take(), self.board.turns) else {
            return;
        };
        let failed = self
            .board
            .tasks
            .iter()
            .filter(|task| task.status != TaskStatus::Succeeded && !task.moot)
            .count();
        let (outcome, limit, reason) =
            match self.halt.take().filter(|_| self.board.report.is_none()) {
                Some(halt) => halt,
                None if self.board.tasks.is_empty() => {
                    (Outcome::Failed, None, "the leader made no plan".into())
                }
                None if failed > 0 => (
                    Outcome::Failed,
                    None,
                    format!(
                        "{failed} of {} tasks did not succeed{}",
                        self.board.task_reports().len(),
                        if self.board.resumable().is_empty() {
                            ""
                        } else {
                            "; `troupe resume` takes up those that the provider failed"
                        }
                    ),
                ),
                None => (Outcome::Done, None, String::new()),
            };
        let (run, removals) = (self.shared.run.clone(), self.removals.clone());
        let tidied = async move {
            removals.close();
            tokio::join!(checkpoint(run, turn, Phase::After), removals.wait()).0
        };
        let closing = tidied.into_actor(self).then(move |events, this, _| {
            let events = events
                .unwrap_or_default()
                .into_iter()
                .chain([Event::TurnEnd(TurnEnd {
                    turn,
                    outcome,
                    limit,
                    reason,
                })]);
            this.append(events.collect(), Durability::Synced)
                .into_actor(this)
        });
        ctx.spawn(closing.map(|stored, this, ctx| {
            let mut beyond = Usage::default();
            this.beyond.values().for_each(|usage| beyond += *usage);
            done.send(
                this.failure
                    .take()
                    .map_or(stored, Err)
                    .map(|()| this.board.conclude(&this.shared.run.id, beyond)),
            )
            .ok();
            ctx.stop();
        }));
    }
}

impl Handler<Log> for TeamLeader {
    type Result = ResponseFuture<Result<(), RunError>>;

    fn handle(&mut self, Log(events): Log, _: &mut Context<Self>) -> Self::Result {
        Box::pin(self.append(events, Durability::Synced))
    }
}
