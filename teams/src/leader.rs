//! The team leader: the actor that owns a team's log, starts its tasks and passes its mail.

mod allowance;
mod mail;
mod planning;

pub use mail::{Attach, Post, Recipient};

use crate::{
    Board, Options, Report, TaskStatus, TeamError,
    drive::{LeaderWork, TeamControl, TeamRun},
    landing::MergeQueue,
    worker::{self, Assignment, Ending, TeamContext},
};
use actix::prelude::*;
use std::{collections::HashMap, sync::Arc};
use tokio::sync::mpsc;
use tokio_util::task::TaskTracker;
use troupe_actors::{Run, SessionHandle, git_event};
use troupe_core::{
    event::{
        CheckpointPhase, Event, Limit, Outcome, Record, TaskEnd, TaskRunning, TeamStart, TurnEnd,
        TurnStart,
    },
    ids::{SessionId, TaskId},
    model::{Purpose, Usage},
    store::Durability,
};
use troupe_task::{OrTrace, TaskError, blocking};

pub struct TeamLeader {
    shared: Arc<TeamContext>,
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
    failure: Option<TeamError>,
    /// What the leader's session and each unfinished task have used.
    beyond: HashMap<SessionId, Usage>,
    /// Taken when the team begins to finish.
    done: Option<mpsc::UnboundedSender<Result<Report, TeamError>>>,
    /// Of the private copies that are no longer needed.
    removals: TaskTracker,
    /// Its workers and its own jobs, which must end before another leader begins.
    tasks: TaskTracker,
    control: Arc<TeamControl>,
}

/// Stores events in the team's log, and syncs them.
#[derive(Message)]
#[rtype("Result<(), TeamError>")]
pub struct Log(pub Vec<Event>);

impl Actor for TeamLeader {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        self.control.set_leader(ctx.address());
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
            checkpoint(self.shared.run.clone(), turn, CheckpointPhase::Before),
            ctx,
            |this, events, ctx| this.log(events, Durability::Written, ctx),
        );
    }
}

async fn checkpoint(
    run: Arc<Run>,
    turn: u32,
    phase: CheckpointPhase,
) -> Result<Vec<Event>, TeamError> {
    let capture = move || {
        git_event(
            &run,
            turn,
            phase,
            run.environment().workspace.state(None).git,
        )
    };
    Ok(vec![blocking(capture).await?])
}

impl TeamLeader {
    pub(crate) async fn prepare(
        team_run: &TeamRun,
        work: LeaderWork,
        board: Board,
        opening: Vec<Event>,
    ) -> Result<Self, TeamError> {
        let run = team_run.run.clone();
        let (mut team, mut choices) = (board.team.clone(), board.choices.clone());
        for event in &opening {
            match event {
                Event::TeamStart(start) => team = Some((**start).clone()),
                Event::Choices(chosen) => choices = (**chosen).clone(),
                _ => {}
            }
        }
        let team: TeamStart = team.ok_or(TeamError::NoTeam)?;
        let (meter, beyond) = allowance::read_back(&run, &board, team.budget).await?;
        let (meter, plan_was_shown) = (
            Arc::new(meter),
            board
                .end
                .as_ref()
                .is_some_and(|end| end.limit == Some(Limit::Plan)),
        );
        let shared = Arc::new(TeamContext {
            runtime: team_run.runtime.clone(),
            cancel: work.cancel,
            run,
            team: Arc::new(team),
            choices,
            meter,
            queue: MergeQueue::default(),
        });
        let resuming = board.turns > 0;
        Ok(Self {
            shared,
            board,
            options: team_run.options.clone(),
            opening,
            running: HashMap::new(),
            busy: false,
            resuming,
            plan_was_shown,
            halt: None,
            failure: None,
            beyond,
            done: Some(team_run.done.clone()),
            removals: TaskTracker::new(),
            tasks: work.tasks,
            control: team_run.control.clone(),
        })
    }

    fn append(
        &mut self,
        events: Vec<Event>,
        durability: Durability,
    ) -> impl Future<Output = Result<(), TeamError>> + use<> {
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
        let stored = run.append(records, durability);
        async move { Ok(stored.await?) }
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

    fn fail(&mut self, error: TeamError) {
        self.failure.get_or_insert(error);
        self.shared.cancel.cancel();
    }

    /// Does one of the leader's own jobs on a worker.
    fn after<T: Send + 'static>(
        &mut self,
        job: impl Future<Output = Result<T, TeamError>> + Send + 'static,
        ctx: &mut Context<Self>,
        then: impl FnOnce(&mut Self, T, &mut Context<Self>) + 'static,
    ) {
        self.busy = true;
        ctx.spawn(
            self.tasks
                .spawn(job)
                .into_actor(self)
                .map(|result, this, ctx| {
                    this.busy = false;
                    match result.unwrap_or_else(|error| Err(TaskError::from(error).into())) {
                        Ok(value) => then(this, value, ctx),
                        Err(error) => {
                            this.fail(error);
                            this.advance(ctx);
                        }
                    }
                }),
        );
    }

    fn advance(&mut self, ctx: &mut Context<Self>) {
        if self.shared.cancel.is_cancelled() {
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
            let work = self.tasks.spawn(async move {
                stored.await?;
                worker::work(&shared, leader, assignment).await
            });
            ctx.spawn(work.into_actor(self).map(move |ended, this, ctx| {
                let crashed = |error| {
                    Ok((
                        Ending::Failed {
                            reason: format!("Its worker crashed: {}", TaskError::from(error)),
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
        ended: Result<(Ending, Usage), TeamError>,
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
                    let remove =
                        move || troupe_sandbox::remove_tree(&folder).or_trace("removing a copy");
                    this.removals.spawn(blocking(remove));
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
            .filter(|task| task.status != TaskStatus::Succeeded && !task.superseded)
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
            tokio::join!(
                checkpoint(run, turn, CheckpointPhase::After),
                removals.wait()
            )
            .0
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
        ctx.spawn(closing.map(move |stored, this, ctx| {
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
    type Result = ResponseFuture<Result<(), TeamError>>;

    fn handle(&mut self, Log(events): Log, _: &mut Context<Self>) -> Self::Result {
        Box::pin(self.append(events, Durability::Synced))
    }
}
