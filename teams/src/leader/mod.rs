//! The team leader: the actor that feeds the team's machine, stores each step's events, and then acts on them.

mod allowance;
mod consult;
mod context;
mod effects;
mod files;
mod link;
mod messages;
mod review;
mod script;

pub(crate) use context::TeamContext;
pub(crate) use link::LeaderLink;
pub(crate) use messages::{Attach, Feed, Mailbox, SendMail, TakeRequests};

use crate::{
    Board, Report, TeamError,
    drive::{LeaderWork, TeamControl, TeamRun},
    machine::{Input, Moment, Setup, TeamMachine},
};
use actix::prelude::*;
use std::{collections::HashMap, sync::Arc};
use tokio::sync::mpsc;
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use troupe_core::{event::Event, ids::TaskId, session::Envelope};
use troupe_workspace::TreeId;

pub(crate) struct TeamLeader {
    context: Arc<TeamContext>,
    machine: TeamMachine,
    /// The events that start the team or carry it on, until the actor has started.
    opening: Vec<Event>,
    /// The script's requests before this number have been taken.
    next_request: usize,
    /// The sessions that are at work, for their mail: each task's, and under `None` the leader's own.
    sessions: HashMap<Option<TaskId>, Mailbox>,
    checks: HashMap<TreeId, CancellationToken>,
    attempts: HashMap<TaskId, CancellationToken>,
    /// Everything that it has started, which must end before another leader begins.
    tasks: TaskTracker,
    /// The part of that which uses copies.
    users_of_copies: TaskTracker,
    /// The person has cancelled the team.
    cancel: CancellationToken,
    control: Arc<TeamControl>,
    done: mpsc::UnboundedSender<Result<Report, TeamError>>,
}

impl TeamLeader {
    pub async fn prepare(
        team_run: &TeamRun,
        work: LeaderWork,
        board: Board,
        opening: Vec<Event>,
    ) -> Result<Self, TeamError> {
        let mut team = board.team.clone();
        let mut choices = match &team_run.script {
            Some(script) => script.workflow.choices.clone(),
            None => board.choices.clone(),
        };
        for event in &opening {
            match event {
                Event::TeamStart(start) => team = Some((**start).clone()),
                Event::Choices(chosen) => choices = (**chosen).clone(),
                Event::TeamRequest(request) => {
                    if let Some(team) = &mut team {
                        team.take_request(request);
                    }
                }
                _ => {}
            }
        }
        let team = Arc::new(team.ok_or(TeamError::NoTeam)?);
        let (meter, usage) = allowance::read_back(team_run, &board, team.budget).await?;
        let context = TeamContext::new(team_run, team.clone(), choices, meter, work.cancel).await?;
        let max_checks = if team.remote {
            // Each worker limits its own.
            team.max_parallel
        } else {
            context.checks_at_once()
        };
        let setup = Setup {
            session: team_run.session(),
            members: context.members()?,
            max_checks,
            review_plan: team_run.options.review_plan,
            plan_only: team_run.options.plan_only,
        };
        Ok(Self {
            context: Arc::new(context),
            machine: TeamMachine::new(setup, team, board, usage),
            opening,
            next_request: 0,
            sessions: HashMap::new(),
            checks: HashMap::new(),
            attempts: HashMap::new(),
            tasks: work.tasks,
            users_of_copies: TaskTracker::new(),
            cancel: team_run.control.cancellation(),
            control: team_run.control.clone(),
            done: team_run.done.clone(),
        })
    }

    /// Asks the machine, stores what it decides, and then acts. Nothing else is handled meanwhile.
    fn feed(&mut self, input: Input, ctx: &mut Context<Self>, then: impl FnOnce(bool) + 'static) {
        let moment = Moment {
            time: jiff::Timestamp::now(),
            budget_spent: self.context.meter.exhausted(),
        };
        let step = self.machine.handle(input, moment);
        let ended = script::ended_tasks(&step.records);
        let has_records = !step.records.is_empty();
        let stored = has_records.then(|| self.context.run.append(step.records, step.durability));
        let stored = async {
            match stored {
                Some(stored) => stored.await,
                None => Ok(()),
            }
        };
        ctx.wait(stored.into_actor(self).map(move |stored, this, ctx| {
            then(stored.is_ok());
            if let Err(error) = stored {
                this.done.send(Err(error.into())).ok();
                return ctx.terminate();
            }
            this.answer_script(&ended);
            for effect in step.effects {
                this.perform(effect, ctx);
            }
        }));
    }
}

impl Actor for TeamLeader {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        self.control.set_leader(ctx.address());
        let opening = std::mem::take(&mut self.opening);
        self.feed(Input::Start(opening), ctx, drop);
        ctx.address().do_send(TakeRequests);
        let cancelled = self.cancel.clone().cancelled_owned();
        ctx.spawn(
            cancelled
                .into_actor(self)
                .map(|(), _, ctx| ctx.address().do_send(Feed(Input::Cancel))),
        );
    }
}

impl Handler<Feed> for TeamLeader {
    type Result = ();

    fn handle(&mut self, Feed(input): Feed, ctx: &mut Context<Self>) {
        match &input {
            Input::Attempted(task, _) => {
                self.sessions.remove(&Some(task.clone()));
                self.attempts.remove(task);
            }
            Input::Consulted(_) => drop(self.sessions.remove(&None)),
            Input::Checked(check, _) => drop(self.checks.remove(&check.id)),
            _ => {}
        }
        self.feed(input, ctx, drop);
    }
}

impl Handler<Attach> for TeamLeader {
    type Result = Vec<Envelope>;

    fn handle(&mut self, Attach { task, mailbox }: Attach, _: &mut Context<Self>) -> Self::Result {
        self.sessions.insert(task.clone(), mailbox);
        self.machine.notes_for(task.as_ref())
    }
}

impl Handler<SendMail> for TeamLeader {
    type Result = ResponseFuture<Result<(), String>>;

    fn handle(&mut self, SendMail(mut post): SendMail, ctx: &mut Context<Self>) -> Self::Result {
        if let Some(refusal) = self.machine.refusal_of(&post) {
            return Box::pin(async { Err(refusal) });
        }
        post.text = self
            .context
            .run
            .secrets
            .known()
            .mask(&post.text)
            .into_owned();
        let (sender, stored) = tokio::sync::oneshot::channel();
        self.feed(Input::Post(post), ctx, move |is_stored| {
            sender.send(is_stored).ok();
        });
        Box::pin(async {
            match stored.await {
                Ok(true) => Ok(()),
                _ => Err("the team's log cannot be written".into()),
            }
        })
    }
}
