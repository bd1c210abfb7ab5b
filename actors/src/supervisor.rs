//! The supervisor: it starts sessions and their calls in order, and rebuilds a session that panics.
//!
//! actix's own supervisor never sees a panic, so each actor's task is spawned and watched here.

use crate::{
    RunError, SessionHandle,
    crew::Crew,
    executor::{Job, ToolExecutor},
    handle::{Address, closed},
    panic_text,
    session::{Feed, SessionActor, Stop},
};
use actix::prelude::*;
use std::{collections::HashMap, sync::Arc};
use tokio_util::sync::CancellationToken;
use troupe_core::{
    event::{Event, Restart},
    ids::{CallId, SessionId},
    lane::Lane,
    ports::ActorStatus,
    session::{Input, Machine},
    tool::Access,
};
use troupe_workspace::{Unmeasured, undo::History};

const MAX_RESTARTS: u32 = 3;

#[derive(Default)]
pub struct Supervisor {
    sessions: HashMap<SessionId, Supervised>,
    others: Vec<(ActorStatus, CancellationToken)>,
}

struct Supervised {
    crew: Arc<Crew>,
    lane: Lane<Job>,
    running: Vec<CallId>,
    restarts: u32,
    /// It has panicked, and is rebuilt once its calls have ended.
    crashed: Option<String>,
}

#[derive(Message)]
#[rtype("()")]
pub(crate) struct Spawn {
    pub crew: Arc<Crew>,
    pub machine: Machine,
    pub unmeasured: Option<Unmeasured>,
    pub opening: Vec<Event>,
}

#[derive(Message)]
#[rtype("()")]
pub(crate) struct Dispatch(pub SessionId, pub Vec<Job>);

#[derive(Message)]
#[rtype("()")]
pub(crate) struct CallEnded(pub SessionId, pub CallId);

#[derive(Message)]
#[rtype("()")]
pub(crate) struct Retire(pub SessionId);

#[derive(Message)]
#[rtype("Option<SessionHandle>")]
pub(crate) struct Find(pub SessionId);

#[derive(Message)]
#[rtype("()")]
pub(crate) struct Enlist(pub ActorStatus, pub CancellationToken);

#[derive(Message)]
#[rtype("Vec<ActorStatus>")]
pub(crate) struct Describe;

impl Actor for Supervisor {
    type Context = Context<Self>;
}

impl Supervisor {
    fn run(crew: &Arc<Crew>, actor: SessionActor, first: Vec<Input>, ctx: &mut Context<Self>) {
        let (context, id) = (Context::new(), crew.brief.id.clone());
        let address: Addr<SessionActor> = context.address();
        first
            .into_iter()
            .for_each(|input| address.do_send(Feed::of(input)));
        crew.link.0.send_replace(Address::At(address));
        ctx.spawn(
            fut::wrap_future::<_, Self>(actix::spawn(context.into_future(actor))).map(
                move |ended, this, ctx| {
                    if let (Err(error), Some(session)) = (ended, this.sessions.get_mut(&id)) {
                        session.crew.link.0.send_replace(Address::Starting);
                        session.crashed = Some(panic_text(error));
                        session.lane.drop_waiting();
                        this.advance(&id, ctx);
                    }
                },
            ),
        );
    }

    /// Starts the calls whose turn it is, or the session again once its last call has ended.
    fn advance(&mut self, id: &SessionId, ctx: &mut Context<Self>) {
        let Some(session) = self.sessions.get_mut(id) else {
            return;
        };
        while let Some(job) = session.lane.start() {
            session.running.push(job.call.admitted.id().clone());
            ToolExecutor::new(job, ctx.address()).start();
        }
        let Some(cause) = session.crashed.take_if(|_| session.running.is_empty()) else {
            return;
        };
        session.restarts += 1;
        let (crew, attempt) = (session.crew.clone(), session.restarts);
        let (log, id) = (crew.run.log.clone(), id.clone());
        ctx.spawn(async move { log.read(&id, 0).await }.into_actor(self).map(
            move |records, _, ctx| {
                let reason = format!("the session crashed {attempt} times: {cause}");
                let next = match attempt {
                    ..=MAX_RESTARTS => Input::Recover { resume: true },
                    _ => Input::Abandon(reason.clone()),
                };
                match records.map_err(RunError::from).and_then(|records| {
                    if attempt > MAX_RESTARTS + 1 {
                        Err(RunError::Failed(reason))
                    } else {
                        Ok(records)
                    }
                }) {
                    Ok(records) => {
                        let actor = SessionActor::new(
                            crew.clone(),
                            Machine::restore(crew.brief.id.clone(), &records),
                            History::of(&records).unmeasured,
                        );
                        Self::run(
                            &crew,
                            actor,
                            vec![Input::Log(Event::Restart(Restart { attempt, cause })), next],
                            ctx,
                        );
                    }
                    Err(error) => _ = crew.link.0.send_replace(Address::Gone(error)),
                }
            },
        ));
    }
}

impl Handler<Spawn> for Supervisor {
    type Result = ();

    fn handle(
        &mut self,
        Spawn {
            crew,
            machine,
            unmeasured,
            opening,
        }: Spawn,
        ctx: &mut Context<Self>,
    ) {
        Self::run(
            &crew,
            SessionActor::new(crew.clone(), machine, unmeasured).opening_with(opening),
            Vec::new(),
            ctx,
        );
        let lane = Lane::new(crew.run.setting().config.settings.pool.tools.get());
        self.sessions.insert(
            crew.brief.id.clone(),
            Supervised {
                crew,
                lane,
                running: Vec::new(),
                restarts: 0,
                crashed: None,
            },
        );
    }
}

impl Handler<Dispatch> for Supervisor {
    type Result = ();

    fn handle(&mut self, Dispatch(id, jobs): Dispatch, ctx: &mut Context<Self>) {
        if let Some(session) = self.sessions.get_mut(&id) {
            for job in jobs {
                let exclusive = job.access != Access::Read;
                session.lane.push(job, exclusive);
            }
        }
        self.advance(&id, ctx);
    }
}

impl Handler<CallEnded> for Supervisor {
    type Result = ();

    fn handle(&mut self, CallEnded(id, call): CallEnded, ctx: &mut Context<Self>) {
        if let Some(session) = self.sessions.get_mut(&id)
            && let Some(n) = session.running.iter().position(|running| *running == call)
        {
            session.running.remove(n);
            session.lane.finish();
        }
        self.advance(&id, ctx);
    }
}

impl Handler<Retire> for Supervisor {
    type Result = ();

    fn handle(&mut self, Retire(id): Retire, _: &mut Context<Self>) {
        if let Some(Address::At(actor)) = self
            .sessions
            .remove(&id)
            .map(|session| session.crew.link.0.send_replace(Address::Gone(closed())))
        {
            actor.do_send(Stop);
        }
    }
}

impl Handler<Find> for Supervisor {
    type Result = Option<SessionHandle>;

    fn handle(&mut self, Find(id): Find, _: &mut Context<Self>) -> Self::Result {
        self.sessions.get(&id).map(|session| session.crew.handle())
    }
}

impl Handler<Enlist> for Supervisor {
    type Result = ();

    fn handle(&mut self, Enlist(status, gone): Enlist, _: &mut Context<Self>) {
        self.others.retain(|(_, gone)| !gone.is_cancelled());
        self.others.push((status, gone));
    }
}

impl Handler<Describe> for Supervisor {
    type Result = Vec<ActorStatus>;

    fn handle(&mut self, _: Describe, _: &mut Context<Self>) -> Self::Result {
        let top = format!("supervisor-{}", std::process::id());
        let actor = |kind: &str, id: String, parent: &str, restarts| ActorStatus {
            kind: kind.into(),
            id,
            parent: Some(parent.into()),
            restarts,
        };
        let mut all = vec![ActorStatus {
            parent: None,
            ..actor("supervisor", top.clone(), "", 0)
        }];
        all.extend(
            self.others
                .iter()
                .filter(|(_, gone)| !gone.is_cancelled())
                .map(|(other, _)| actor(&other.kind, other.id.clone(), &top, 0)),
        );
        for (
            id,
            Supervised {
                crew,
                running,
                restarts,
                ..
            },
        ) in &self.sessions
        {
            all.push(actor(
                "session",
                id.to_string(),
                crew.brief
                    .parent
                    .as_ref()
                    .map_or(&top, |parent| parent.as_str()),
                *restarts,
            ));
            all.extend(
                running
                    .iter()
                    .map(|call| actor("tool-executor", format!("{id}/{call}"), id.as_str(), 0)),
            );
            let helpers = [
                ("checkpointer", crew.brief.is_root()),
                ("retriever", crew.retriever.get().is_some()),
            ];
            all.extend(
                helpers
                    .iter()
                    .filter(|(_, exists)| *exists)
                    .map(|(kind, _)| actor(kind, format!("{id}/{kind}"), id.as_str(), 0)),
            );
        }
        all[1..].sort_by(|a, b| a.id.cmp(&b.id));
        all
    }
}
