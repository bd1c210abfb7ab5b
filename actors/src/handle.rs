//! How front ends, teams and tools speak to a session, across its restarts.

use crate::{
    Brief, Run, RunError,
    crew::Crew,
    session::{Feed, Inspect, SessionActor, WhenIdle},
    supervisor::{Retire, Spawn},
};
use actix::{Addr, Handler, Message, dev::ToEnvelope};
use std::sync::Arc;
use tokio::sync::{oneshot, watch};
use tokio_util::sync::CancellationToken;
use troupe_config::{Config, ConfigError};
use troupe_core::{
    event::{Choices, Event, Record, RunKind, Selection, SessionStart},
    ids::SessionId,
    model::Image,
    ports::Durability,
    session::{Conclusion, Delivery, Envelope, Input, Machine, State},
    text,
};
use troupe_tools::Site;

/// The most that one message may hold. No model's context is this large.
const MAX_MESSAGE_BYTES: usize = 16_000_000;
const MAX_WAITING_MESSAGES: usize = 256;

/// The address of the session's actor, which the supervisor replaces after a panic.
#[derive(Default)]
pub(crate) struct Link(pub watch::Sender<Address>);

#[derive(Clone, Default)]
pub(crate) enum Address {
    #[default]
    Starting,
    At(Addr<SessionActor>),
    Gone(RunError),
}

impl Link {
    pub fn tell(&self, input: Input) {
        if let Address::At(actor) = &*self.0.borrow() {
            actor.do_send(Feed::of(input));
        }
    }

    pub fn log(&self, event: Event) {
        self.tell(Input::Log(event));
    }

    async fn living(&self) -> Result<Addr<SessionActor>, RunError> {
        let mut address = self.0.subscribe();
        let ready = |address: &Address| {
            matches!(address, Address::Gone(_))
                || matches!(address, Address::At(actor) if actor.connected())
        };
        match address.wait_for(ready).await.map(|address| address.clone()) {
            Ok(Address::At(actor)) => Ok(actor),
            Ok(Address::Gone(error)) => Err(error),
            _ => Err(closed()),
        }
    }

    /// Asks again if the actor dies before it answers.
    async fn ask<M, R>(
        &self,
        mut message: impl FnMut(oneshot::Sender<R>) -> Option<M>,
    ) -> Result<R, RunError>
    where
        M: Message<Result = ()> + Send + 'static,
        SessionActor: Handler<M>,
        actix::Context<SessionActor>: ToEnvelope<SessionActor, M>,
    {
        loop {
            let (actor, (reply, answer)) = (self.living().await?, oneshot::channel());
            actor.do_send(
                message(reply)
                    .ok_or_else(|| RunError::Failed("the session was restarted".into()))?,
            );
            if let Ok(answer) = answer.await {
                return Ok(answer);
            }
            tokio::task::yield_now().await;
        }
    }
}

pub(crate) fn closed() -> RunError {
    RunError::Failed("the session has ended".into())
}

#[derive(Clone)]
pub struct SessionHandle(pub(crate) Arc<Crew>);

impl SessionHandle {
    pub(crate) async fn start(
        run: Arc<Run>,
        mut brief: Brief,
        mut records: Vec<Record>,
    ) -> Result<Self, RunError> {
        if records.is_empty() && !brief.seed.is_empty() {
            records = std::mem::take(&mut brief.seed);
            run.log
                .append(
                    records.iter().cloned().map(Arc::new).collect(),
                    Durability::Written,
                )
                .await?;
        }
        let machine = Machine::restore(brief.id.clone(), &records);
        let mut opening = Vec::new();
        if records.is_empty() {
            let config = &run.setting().config;
            let preset = config.preset(
                brief
                    .choices
                    .preset
                    .as_deref()
                    .unwrap_or(&config.settings.preset),
            )?;
            let title = text::one_line(&run.secrets.known().mask(&brief.title), 60);
            let (cwd, parent) = (run.cwd.clone(), brief.parent.clone());
            opening.push(Event::SessionStart(Box::new(SessionStart {
                kind: RunKind::Session,
                title,
                cwd,
                parent,
                forked_from: None,
                preset: Some(preset),
            })));
        }
        opening.extend(choice_events(brief.choices.clone(), machine.state()));
        run.rules
            .lock()
            .extend(machine.state().rules.iter().cloned());
        let span = tracing::info_span!(parent: None, "run", id = %run.id, session = %brief.id);
        let (link, site, turn, retriever, describing) = Default::default();
        let crew = Arc::new(Crew {
            run,
            brief,
            link,
            site,
            turn,
            retriever,
            describing,
            span,
        });
        let history =
            troupe_workspace::undo::History::of(if crew.brief.is_root() { &records } else { &[] });
        crew.run.runtime.supervisor.do_send(Spawn {
            crew: crew.clone(),
            machine,
            unmeasured: history.unmeasured,
            opening,
        });
        Ok(Self(crew))
    }

    pub fn id(&self) -> &SessionId {
        &self.0.brief.id
    }

    pub fn run(&self) -> &Arc<Run> {
        &self.0.run
    }

    /// Where its tools work.
    pub async fn site(&self) -> Result<Arc<Site>, RunError> {
        Ok(crate::prepare::site(
            &self.0,
            &self.inspect(crate::prepare::Known::of).await?,
            &self.0.run.setting(),
        )
        .await)
    }

    /// Returns once what the input causes at first is stored.
    pub async fn feed(&self, input: Input) -> Result<(), RunError> {
        if let Input::Message(message) = input {
            return self.post(message).await;
        }
        let mut input = Some(input);
        self.0
            .link
            .ask(|stored| {
                Some(Feed {
                    input: input.take()?,
                    unless: None,
                    stored: Some(stored),
                })
            })
            .await?
    }

    async fn post(&self, mut message: Envelope) -> Result<(), RunError> {
        if message.text.len() > MAX_MESSAGE_BYTES {
            return Err(ConfigError(
                "a message may be 16 MB at most; put the text in a file and name it".into(),
            )
            .into());
        }
        if message
            .images
            .iter()
            .map(|image| image.base64.len())
            .sum::<usize>()
            > Image::MAX_ENCODED_TOGETHER
        {
            return Err(ConfigError(
                "a message's images may be 15 MB together; send fewer at a time".into(),
            )
            .into());
        }
        if message.text.trim().is_empty() && message.images.is_empty() {
            return Err(ConfigError("the message is empty; say what to do".into()).into());
        }
        if self
            .inspect(|state| state.inbox.len() >= MAX_WAITING_MESSAGES)
            .await?
        {
            return Err(RunError::Failed(format!(
                "{MAX_WAITING_MESSAGES} messages are waiting already"
            )));
        }
        message.text = self.0.run.secrets.known().mask(&message.text).into();
        if let Some(until) = &message.until
            && self.0.run.secrets.known().mask(&until.command) != until.command
        {
            let fault = "the `until` command holds a secret, which would be logged and shown to the model; refer to it by its variable";
            return Err(ConfigError(fault.into()).into());
        }
        // Its id makes it safe to send again.
        self.0
            .link
            .ask(|stored| {
                Some(Feed {
                    input: Input::Message(message.clone()),
                    unless: None,
                    stored: Some(stored),
                })
            })
            .await?
    }

    pub async fn send(&self, text: &str, delivery: Delivery) -> Result<(), RunError> {
        self.post(Envelope::new(crate::message_id(), text, delivery))
            .await
    }

    /// Winds the turn down. What is queued stays queued.
    pub fn cancel(&self) {
        self.0.link.tell(Input::Cancel);
    }

    /// Applies from the next turn.
    pub async fn choose(&self, choices: Choices) -> Result<(), RunError> {
        for event in self
            .inspect(move |state| choice_events(choices.clone(), state))
            .await?
        {
            self.feed(Input::Log(event)).await?;
        }
        Ok(())
    }

    pub async fn inspect<R: Send + 'static>(
        &self,
        look: impl Fn(&State) -> R + Clone + Send + 'static,
    ) -> Result<R, RunError> {
        let message = |reply: oneshot::Sender<R>| {
            let look = look.clone();
            Some(Inspect(Box::new(move |state| _ = reply.send(look(state)))))
        };
        self.0.link.ask(message).await
    }

    /// Waits until nothing is running or queued and every event, the ledger included, is stored.
    pub async fn idle(&self) -> Result<Conclusion, RunError> {
        self.0
            .link
            .ask(|reply| {
                Some(WhenIdle {
                    reply,
                    then_refuse: false,
                })
            })
            .await?
    }

    /// Like [`Self::idle`], and cancels the turn if `cancel` fires first.
    pub async fn idle_or_cancel(&self, cancel: &CancellationToken) -> Result<Conclusion, RunError> {
        if let Some(conclusion) = cancel.run_until_cancelled(self.idle()).await {
            return conclusion;
        }
        self.feed(Input::Cancel).await.ok();
        self.idle().await
    }

    /// Waits for idleness, takes no more messages, and ends the session's actor and its commands.
    pub async fn close(&self) -> Result<Conclusion, RunError> {
        let conclusion = self
            .0
            .link
            .ask(|reply| {
                Some(WhenIdle {
                    reply,
                    then_refuse: true,
                })
            })
            .await
            .and_then(|conclusion| conclusion);
        let site = self.0.site.lock().take();
        if let Some(site) = site.filter(|_| self.0.brief.sandbox.is_none())
            && let Some(breach) = site.sandbox.close().await
        {
            self.feed(Input::Log(Event::notice(breach))).await.ok();
        }
        self.0.turn.lock().take();
        self.0
            .run
            .runtime
            .supervisor
            .send(Retire(self.id().clone()))
            .await
            .ok();
        conclusion
    }
}

/// What to log so that `choices` hold from here on.
fn choice_events(mut choices: Choices, state: &State) -> Vec<Event> {
    choices
        .settings
        .retain(|pair| !Config::is_secret_pair(pair));
    let choices = choices.over(&state.choices);
    let selection = choices
        .bases
        .clone()
        .filter(|bases| *bases != state.bases)
        .map(|bases| Event::Selection(Selection { bases }));
    (choices != state.choices)
        .then(|| Event::Choices(Box::new(choices)))
        .into_iter()
        .chain(selection)
        .collect()
}
