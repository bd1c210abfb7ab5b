//! Reaches a run wherever it is: driven by this process, by another, or by none.

use crate::{
    driver::DrivenRun,
    error::{Error, Result},
    message::NewMessage,
    options::Options,
    session::Session,
    team::{PlanOptions, Team},
    troupe::Troupe,
};
use futures_util::future::join_all;
use std::{collections::BTreeMap, time::Duration};
use troupe_core::{
    approval::{Answer, Prompt},
    control::{Command, ProcessStatus, Response},
    event::{Choices, is_team},
    ids::{MessageId, RunId, SessionId},
    store::StoreError,
};
use troupe_task::OrTrace;

/// How long a run that is just ending is waited for.
const ENDING: Duration = Duration::from_secs(5);
/// How long a run of this process gets to answer a command, which it stores first.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(4);
const POLL: Duration = Duration::from_millis(25);

/// A stored run that is at work again.
pub enum Resumed {
    Session(Session),
    Team(Box<Team>),
}

/// Where [`Troupe::send_or_open`] put a message.
pub enum Delivered {
    /// With the process that was driving the run.
    ToDriver,
    /// In the session, which was opened for it and is now the caller's to close.
    Opened(Session),
}

impl Troupe {
    /// Whether any process drives the run.
    pub fn is_live(&self, run: &RunId) -> bool {
        self.drives(run) || self.store().is_ok_and(|store| store.is_leased(run))
    }

    pub(crate) fn drives(&self, run: &RunId) -> bool {
        self.0.drivers.lock().contains_key(run)
    }

    /// Carries on a session or a team that was interrupted, stopped or killed. `plan` is for a team.
    pub async fn resume(
        &self,
        id: &RunId,
        options: impl Into<Options>,
        plan: PlanOptions,
    ) -> Result<Resumed> {
        let options = options.into();
        self.check_bases(&options.choices).await?;
        let (driven, records) = DrivenRun::open(self, id, &options).await?;
        if is_team(&records) {
            let team = Team::resume(driven, &records, options.choices, plan);
            return Ok(Resumed::Team(Box::new(team)));
        }
        let session = Session::recover(driven, options.choices, &records, true).await?;
        session.accept_waiting_plan().await?;
        Ok(Resumed::Session(session))
    }

    /// Gives a run whose turn has ended a few seconds to be given up by its process.
    pub async fn wait_until_free(&self, run: &RunId) {
        let deadline = tokio::time::Instant::now() + ENDING;
        while self.is_live(run) && tokio::time::Instant::now() < deadline {
            tokio::time::sleep(POLL).await;
        }
    }

    /// Sends a message to a session, task or leader that some process is driving.
    pub async fn send(&self, session: &SessionId, message: impl Into<NewMessage>) -> Result<()> {
        let command = Command::Send {
            session: session.clone(),
            message: message.into().0,
        };
        self.order(&session.run(), command).await
    }

    /// The same, with a mode, a model and knowledge bases from `choices` that hold once it is read. A root session that
    /// nobody drives is opened, with `options`.
    pub async fn send_or_open(
        &self,
        session: &SessionId,
        mut message: NewMessage,
        choices: Choices,
        options: &Options,
    ) -> Result<Delivered> {
        self.check_bases(&choices).await?;
        if !session.is_root() || self.is_team(session).await? {
            self.send(session, message).await?;
            return Ok(Delivered::ToDriver);
        }
        let chosen = Choices {
            mode: choices.mode,
            model: choices.model,
            bases: choices.bases,
            ..Choices::default()
        };
        message.0.choices = (chosen != Choices::default()).then(|| Box::new(chosen));
        let run = session.run();
        let deadline = tokio::time::Instant::now() + ENDING;
        // A run that is just ending refuses the message, and is free a moment later.
        while tokio::time::Instant::now() < deadline {
            match self.send(session, message.clone()).await {
                Ok(()) => return Ok(Delivered::ToDriver),
                Err(Error::NotRunning(_)) => match self.open_session(&run, options.clone()).await {
                    Err(Error::Store(StoreError::Busy(_))) => {}
                    opened => return deliver_to(opened?, message).await,
                },
                Err(_) => {}
            }
            tokio::time::sleep(POLL).await;
        }
        Err(Error::TakesNoMessages)
    }

    /// Takes back a message that is still waiting, whether or not its session is being driven.
    pub async fn withdraw(&self, session: &SessionId, message: &MessageId) -> Result<()> {
        let command = Command::Withdraw {
            session: session.clone(),
            message: message.clone(),
        };
        match self.order(&session.run(), command).await {
            Err(Error::NotRunning(run)) if session.is_root() => {
                let opened = self.open_session(&run, Options::default()).await?;
                let withdrawn = opened.withdraw(message).await;
                opened.close().await.and(withdrawn)
            }
            ordered => ordered,
        }
    }

    /// Winds down a run that some process is driving.
    pub async fn cancel(&self, run: &RunId) -> Result<()> {
        self.order(run, Command::Cancel).await
    }

    /// What these runs wait to hear from a person, whichever processes drive them.
    pub async fn prompts(&self, runs: &[RunId]) -> Vec<Prompt> {
        let mut prompts = Vec::new();
        for response in self.ask_each(runs, || Command::Prompts).await {
            if let Response::Prompts(of_run) = response {
                prompts.extend(of_run);
            }
        }
        prompts
    }

    /// Answers a prompt, whichever process asked it.
    pub async fn answer(&self, prompt: &Prompt, answer: Answer) -> Result<()> {
        let command = Command::Answer {
            prompt: prompt.id.clone(),
            answer,
        };
        match self.command(&prompt.session.run(), command).await {
            Some(Response::Done) => Ok(()),
            _ => Err(Error::NoLongerWaiting),
        }
    }

    /// The actors and pools of this process, and of those that drive these runs.
    pub async fn processes(&self, runs: &[RunId]) -> Vec<ProcessStatus> {
        let mut by_pid = BTreeMap::new();
        let elsewhere: Vec<RunId> = runs
            .iter()
            .filter(|run| !self.drives(run))
            .cloned()
            .collect();
        for response in self.ask_each(&elsewhere, || Command::Status).await {
            if let Response::Status(status) = response {
                by_pid.insert(status.pid, status);
            }
        }
        let own = self.runtime().status().await;
        by_pid.insert(own.pid, own);
        by_pid.into_values().collect()
    }

    async fn ask_each(&self, runs: &[RunId], command: fn() -> Command) -> Vec<Response> {
        let asked: Vec<_> = runs
            .iter()
            .map(|run| self.command(run, command()))
            .collect();
        join_all(asked).await.into_iter().flatten().collect()
    }

    /// Gives a command that is either carried out or refused.
    async fn order(&self, run: &RunId, command: Command) -> Result<()> {
        match self.command(run, command).await {
            Some(Response::Refused(reason)) => Err(Error::Refused(reason)),
            Some(_) => Ok(()),
            None if self.is_live(run) => Err(Error::NoAnswer(run.clone())),
            None => Err(Error::NotRunning(run.clone())),
        }
    }

    /// Asks whoever drives a run. `None` when nobody answers.
    async fn command(&self, run: &RunId, command: Command) -> Option<Response> {
        let own = self.0.drivers.lock().get(run).cloned();
        match own {
            Some(driver) => {
                let answer = tokio::time::timeout(ANSWER_TIMEOUT, driver.handle(command));
                answer.await.or_trace("waiting for a run's answer")
            }
            None => self.store().ok()?.command(run, command).await,
        }
    }
}

async fn deliver_to(session: Session, message: NewMessage) -> Result<Delivered> {
    if let Err(error) = session.send(message).await {
        session.close().await.or_trace("closing a session");
        return Err(error);
    }
    Ok(Delivered::Opened(session))
}
