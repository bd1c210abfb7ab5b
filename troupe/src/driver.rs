//! A run that this troupe drives, and how commands reach it, from this process or another.

use crate::{
    error::{Error, Result},
    options::Options,
    project::Project,
    troupe::Troupe,
};
use async_trait::async_trait;
use std::sync::{Arc, Weak};
use troupe_actors::{Run, RunError, RunOptions, Runtime};
use troupe_core::{
    control::{Command, Driver, Response},
    event::Record,
    ids::{RunId, SessionId},
    session::Input,
    store::StoreError,
};
use troupe_teams::TeamControl;

/// Holds a run, from its creation or opening until [`Self::close`].
#[derive(Clone)]
pub(crate) struct DrivenRun {
    pub troupe: Troupe,
    pub run: Arc<Run>,
}

impl Troupe {
    /// Fails unless the id could name a run, and this troupe does not drive that.
    pub(crate) fn check_is_free(&self, id: &RunId) -> Result<()> {
        if !id.is_well_formed() {
            return Err(Error::BadRunId(id.clone()));
        }
        if self.drives(id) {
            return Err(StoreError::Busy(id.clone()).into());
        }
        Ok(())
    }
}

impl DrivenRun {
    pub async fn create(project: &Project, id: RunId) -> Result<Self> {
        let troupe = project.troupe.clone();
        troupe.check_is_free(&id)?;
        let options = RunOptions {
            cwd: project.cwd.clone(),
            config: (*project.config).clone(),
            attended: project.options.attended,
        };
        let run = troupe.runtime().create_run(id, options).await?;
        Self::register(troupe, run)
    }

    /// Takes over a stored run. Also gives its root's events.
    pub async fn open(
        troupe: &Troupe,
        id: &RunId,
        options: &Options,
    ) -> Result<(Self, Vec<Record>)> {
        troupe.check_is_free(id)?;
        let runtime = troupe.runtime();
        let opened = runtime.open_run(id, troupe.dirs(), &options.choices, options.attended);
        let (run, records) = opened.await?;
        Ok((Self::register(troupe.clone(), run)?, records))
    }

    /// Lists the run as this troupe's. A store without leases lets two callers open one run at once,
    /// and this is where the second is refused.
    fn register(troupe: Troupe, run: Arc<Run>) -> Result<Self> {
        let driven = Self { troupe, run };
        let mut drivers = driven.troupe.0.drivers.lock();
        if drivers.contains_key(&driven.run.id) {
            return Err(StoreError::Busy(driven.run.id.clone()).into());
        }
        drivers.insert(driven.run.id.clone(), driven.driver(None));
        drop(drivers);
        Ok(driven)
    }

    /// Takes commands for the run from now on: as a team's, or else as a session's.
    pub fn listen(&self, team: Option<Arc<TeamControl>>) {
        let driver = self.driver(team);
        let mut drivers = self.troupe.0.drivers.lock();
        drivers.insert(self.run.id.clone(), driver.clone());
        self.run.log.listen(driver);
    }

    fn driver(&self, team: Option<Arc<TeamControl>>) -> Arc<dyn Driver> {
        Arc::new(RunDriver {
            runtime: self.troupe.runtime().clone(),
            run: Arc::downgrade(&self.run),
            team,
        })
    }

    /// Gives the run up, so that any process can take it next.
    pub async fn close(&self) -> Result<()> {
        let closed = self.run.close().await;
        self.troupe.0.drivers.lock().remove(&self.run.id);
        Ok(closed?)
    }
}

struct RunDriver {
    runtime: Runtime,
    run: Weak<Run>,
    team: Option<Arc<TeamControl>>,
}

#[async_trait]
impl Driver for RunDriver {
    async fn handle(&self, command: Command) -> Response {
        let Some(run) = self.run.upgrade() else {
            return Response::Refused("the run is ending".into());
        };
        let prompts = self.runtime.prompts();
        match (command, &self.team) {
            (Command::Send { session, message }, Some(team)) => {
                match team.deliver(session, message).await {
                    Ok(()) => Response::Done,
                    Err(reason) => Response::Refused(reason),
                }
            }
            (Command::Send { session, message }, None) => {
                self.feed(&session, Input::Message(message)).await
            }
            (Command::Cancel, Some(team)) => {
                team.cancel();
                Response::Done
            }
            (Command::Cancel, None) => self.feed(&run.id.root(), Input::Cancel).await,
            (Command::Withdraw { session, message }, _) => {
                match self.runtime.find_session(&session).await {
                    Some(handle) => response(handle.withdraw(message).await),
                    None => not_running(&session),
                }
            }
            (Command::Prompts, _) => Response::Prompts(prompts.waiting(Some(&run.id))),
            (Command::Answer { prompt, answer }, _) => {
                if prompts.answer(&prompt, answer) {
                    Response::Done
                } else {
                    Response::Refused("it is no longer waiting".into())
                }
            }
            (Command::Status, _) => Response::Status(self.runtime.status().await),
        }
    }
}

impl RunDriver {
    async fn feed(&self, session: &SessionId, input: Input) -> Response {
        match self.runtime.find_session(session).await {
            Some(handle) => response(handle.feed(input).await),
            None => not_running(session),
        }
    }
}

fn not_running(session: &SessionId) -> Response {
    Response::Refused(format!("session {session} is not running"))
}

fn response(result: Result<(), RunError>) -> Response {
    match result {
        Ok(()) => Response::Done,
        Err(error) => Response::Refused(error.to_string()),
    }
}
