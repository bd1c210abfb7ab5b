//! Runs a team's leader under the supervisor, and builds it again from the log if it panics.

use crate::{
    Board, Options, Report, TeamError,
    graph::LEADER,
    leader::{SendMail, TeamLeader},
    machine::{PERSON, Post, Recipient},
    opening::resume_events,
    workflow::ScriptLink,
};
use actix::Addr;
use parking_lot::Mutex;
use std::sync::Arc;
use tokio::sync::mpsc;
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use troupe_actors::{Run, Runtime};
use troupe_core::{
    event::{Event, Restart},
    ids::SessionId,
    session::{Envelope, State},
};
use troupe_task::blocking;

/// How a running team is reached from outside, whichever leader it has at the moment.
#[derive(Default)]
pub struct TeamControl {
    cancel: CancellationToken,
    leader: Mutex<Option<Addr<TeamLeader>>>,
}

impl TeamControl {
    /// Winds the team down. It can be resumed.
    pub fn cancel(&self) {
        self.cancel.cancel();
    }

    /// Sends the person's message to a task's session, or else to the leader. Says why not, if it cannot.
    pub async fn deliver(&self, to: SessionId, message: Envelope) -> Result<(), String> {
        if !message.images.is_empty() {
            return Err("a team takes no images".into());
        }
        let post = Post {
            id: message.id,
            from: PERSON.into(),
            to: Recipient::Session(to),
            text: message.text.to_string(),
        };
        let not_running = || String::from("the team is not running");
        let leader = self.leader().ok_or_else(not_running)?;
        leader
            .send(SendMail(post))
            .await
            .map_err(|_| not_running())?
    }

    pub(crate) fn cancellation(&self) -> CancellationToken {
        self.cancel.clone()
    }

    pub(crate) fn leader(&self) -> Option<Addr<TeamLeader>> {
        self.leader.lock().clone()
    }

    pub(crate) fn set_leader(&self, leader: Addr<TeamLeader>) {
        *self.leader.lock() = Some(leader);
    }
}

/// What one leader has started. It is wound down before the next leader begins.
#[derive(Clone, Default)]
pub(crate) struct LeaderWork {
    pub cancel: CancellationToken,
    pub tasks: TaskTracker,
}

impl LeaderWork {
    async fn wind_down(self) {
        self.cancel.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }
}

/// A team's run, with all that it takes to build its leader.
pub(crate) struct TeamRun {
    pub runtime: Runtime,
    pub run: Arc<Run>,
    pub control: Arc<TeamControl>,
    pub options: Options,
    /// The script that gives it its tasks, if one does.
    pub script: Option<Arc<ScriptLink>>,
    pub done: mpsc::UnboundedSender<Result<Report, TeamError>>,
    /// The events that start the team or bring it a request, until its first leader takes them.
    opening: Mutex<Vec<Event>>,
    work: Mutex<LeaderWork>,
}

/// Runs a team until it ends or stops. A new one starts with `opening`; any other goes on from its log,
/// with that as a request. With none, one that has finished only gives its report.
pub async fn drive(
    runtime: Runtime,
    run: Arc<Run>,
    control: Arc<TeamControl>,
    opening: Vec<Event>,
    options: Options,
) -> Result<Report, TeamError> {
    TeamRun::drive(runtime, run, control, opening, options, None).await
}

impl TeamRun {
    pub async fn drive(
        runtime: Runtime,
        run: Arc<Run>,
        control: Arc<TeamControl>,
        opening: Vec<Event>,
        options: Options,
        script: Option<Arc<ScriptLink>>,
    ) -> Result<Report, TeamError> {
        let (done, mut outcome) = mpsc::unbounded_channel();
        let team = Arc::new(Self {
            runtime,
            run,
            control,
            options,
            script,
            done,
            opening: Mutex::new(opening),
            work: Mutex::default(),
        });
        let to_build = team.clone();
        let build = move |restart| to_build.clone().build_leader(restart);
        let id = team.session();
        let supervised = team
            .runtime
            .supervise("team-leader", id.as_str(), build)
            .await;
        team.wind_down().await;
        supervised?;
        outcome.try_recv().unwrap_or(Err(TeamError::LeaderGone))
    }

    /// Where the team is logged.
    pub fn session(&self) -> SessionId {
        match &self.script {
            Some(script) => script.workflow.session.clone(),
            None => self.run.id.root(),
        }
    }

    async fn wind_down(&self) {
        let work = self.work.lock().clone();
        work.wind_down().await;
    }

    async fn build_leader(self: Arc<Self>, restart: Option<Restart>) -> Option<TeamLeader> {
        // On a worker, since folding a long log would hold up the other actors.
        let done = self.done.clone();
        let built = match tokio::spawn(self.try_build_leader(restart)).await {
            Ok(built) => built,
            Err(error) => Err(troupe_task::TaskError::from(error).into()),
        };
        built.unwrap_or_else(|error| {
            done.send(Err(error)).ok();
            None
        })
    }

    async fn try_build_leader(
        self: Arc<Self>,
        restart: Option<Restart>,
    ) -> Result<Option<TeamLeader>, TeamError> {
        self.wind_down().await;
        let run = &self.run;
        let records = run.log.read(&self.session(), 0).await?;
        let board = Board::of(&records);
        let mut opening = std::mem::take(&mut *self.opening.lock());
        if self.script.is_some() && records.is_empty() {
            // An earlier script's note could pass for this team's.
            let run = run.clone();
            blocking(move || run.environment().workspace.forget_landing(&run.id)).await?;
        } else if self.script.is_some() {
            opening.clear();
        }
        if board.is_finished() && opening.is_empty() {
            let leader = run.log.read(&self.session().child(LEADER), 0).await?;
            let report = board.conclude(&run.id, State::fold(&leader).usage);
            self.done.send(Ok(report)).ok();
            return Ok(None);
        }
        if !records.is_empty() {
            opening.extend(resume_events(&board, &self.options.choices));
        }
        opening.extend(restart.map(Event::Restart));
        let work = LeaderWork {
            cancel: self.control.cancel.child_token(),
            tasks: TaskTracker::new(),
        };
        *self.work.lock() = work.clone();
        let leader = TeamLeader::prepare(&self, work, board, opening).await?;
        Ok(Some(leader))
    }
}
