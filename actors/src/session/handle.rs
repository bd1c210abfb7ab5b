//! How the library, teams and tools speak to a session, across its restarts.

use super::{
    messages::{IdleWaiter, SessionMessage},
    scope::SessionScope,
    state::Restored,
};
use crate::{
    error::{InvalidMessage, RunError},
    run::Run,
    spec::SessionSpec,
    supervisor::messages::SessionCommand,
    turn::{SessionFacts, preset_for},
};
use actix::Recipient;
use std::sync::Arc;
use tokio_util::sync::CancellationToken;
use troupe_config::Config;
use troupe_core::{
    event::{Choices, Event, Record, RunKind, SessionStart},
    ids::{MessageId, SessionId},
    model::Image,
    secrets::Masker,
    session::{Conclusion, Envelope, Input, State},
    text,
};
use troupe_task::OrTrace;
use troupe_tools::ToolSession;

/// The most that one message may hold. No model's context is this large.
const MAX_MESSAGE_BYTES: usize = 16_000_000;
const MAX_WAITING_MESSAGES: usize = 256;

/// A running session. Clones speak to the same one.
#[derive(Clone)]
pub struct SessionHandle(pub(crate) Arc<SessionScope>);

impl SessionHandle {
    /// Has the supervisor start an actor on `records`, the session's log so far. Nothing is stored
    /// until it is fed.
    pub(crate) fn start(
        run: Arc<Run>,
        supervisor: Recipient<SessionCommand>,
        spec: SessionSpec,
        records: &[Record],
    ) -> Result<Self, RunError> {
        let scope = Arc::new(SessionScope::new(run, spec, supervisor));
        let mut restored = Restored::from_log(&scope, records);
        if records.is_empty() {
            restored.opening.push(start_event(&scope.run, &scope.spec)?);
        }
        let state = restored.machine.state();
        let chosen = choice_events(scope.spec.choices.clone(), state);
        scope.run.approvals.grant(&state.rules);
        restored.opening.extend(chosen);
        if !scope.supervisor.connected() {
            return Err(RunError::ShutDown);
        }
        scope.supervisor.do_send(SessionCommand::Start {
            scope: scope.clone(),
            restored: Box::new(restored),
        });
        Ok(Self(scope))
    }

    pub fn id(&self) -> &SessionId {
        &self.0.spec.id
    }

    pub fn run(&self) -> &Arc<Run> {
        &self.0.run
    }

    /// Its sandbox and jobs, for a command that is no call of the model's.
    pub async fn tool_session(&self) -> Result<Arc<ToolSession>, RunError> {
        let facts = self.inspect(SessionFacts::of).await?;
        Ok(self.0.tool_session(&facts).await)
    }

    /// Gives the state machine an input. Returns once what that causes at first is stored.
    pub async fn feed(&self, input: Input) -> Result<(), RunError> {
        if let Input::Message(message) = input {
            return self.post(message).await;
        }
        let mut input = Some(input);
        let feed = |stored| {
            Some(SessionMessage::Feed {
                input: input.take()?,
                stored: Some(stored),
            })
        };
        self.0.address.ask(feed).await?
    }

    async fn post(&self, mut message: Envelope) -> Result<(), RunError> {
        let masker = self.0.run.secrets.known();
        check_message(&message, &masker)?;
        if self.inspect(|state| state.inbox.len()).await? >= MAX_WAITING_MESSAGES {
            return Err(RunError::InboxFull(MAX_WAITING_MESSAGES));
        }
        message.text = masker.mask(&message.text).into();
        // Its id makes it safe to send again after a restart.
        let feed = |stored| {
            Some(SessionMessage::Feed {
                input: Input::Message(message.clone()),
                stored: Some(stored),
            })
        };
        self.0.address.ask(feed).await?
    }

    /// Takes back a message, unless it has been read or its turn is beginning.
    pub async fn withdraw(&self, message: MessageId) -> Result<(), RunError> {
        let from = self.inspect(|state| state.next_seq).await?;
        self.feed(Input::Withdraw(message.clone())).await?;
        let since = self.0.run.log.read(self.id(), from).await?;
        let drops_it = |record: &Record| matches!(&record.event, Event::Dropped(dropped) if dropped.id == message);
        if since.iter().any(drops_it) {
            return Ok(());
        }
        Err(RunError::AlreadyRead)
    }

    /// Winds the turn down. What is queued stays queued.
    pub fn cancel(&self) {
        self.0.address.tell(Input::Cancel);
    }

    /// Changes its choices, from the next turn.
    pub async fn choose(&self, choices: Choices) -> Result<(), RunError> {
        let events = self.inspect(move |state| choice_events(choices.clone(), state));
        for event in events.await? {
            self.feed(Input::Log(event)).await?;
        }
        Ok(())
    }

    /// Reads something from its state. `read` runs on the actors' thread, so it must be quick.
    pub async fn inspect<R: Send + 'static>(
        &self,
        read: impl Fn(&State) -> R + Clone + Send + 'static,
    ) -> Result<R, RunError> {
        let inspect = |reply: tokio::sync::oneshot::Sender<R>| {
            let read = read.clone();
            Some(SessionMessage::Inspect(Box::new(move |state| {
                reply.send(read(state)).ok();
            })))
        };
        self.0.address.ask(inspect).await
    }

    pub async fn has_received(&self, message: &MessageId) -> Result<bool, RunError> {
        let message = message.clone();
        self.inspect(move |state| state.has_received(&message))
            .await
    }

    /// Waits until nothing is running or queued and every event, the ledger included, is stored.
    pub async fn idle(&self) -> Result<Conclusion, RunError> {
        self.when_idle(false).await
    }

    /// Like [`Self::idle`], and cancels the turn if `cancel` fires first.
    pub async fn idle_or_cancel(&self, cancel: &CancellationToken) -> Result<Conclusion, RunError> {
        if let Some(conclusion) = cancel.run_until_cancelled(self.idle()).await {
            return conclusion;
        }
        self.feed(Input::Cancel).await.or_trace("cancelling a turn");
        self.idle().await
    }

    /// Waits for idleness, takes no more messages, and ends the session's actor and its commands.
    pub async fn close(&self) -> Result<Conclusion, RunError> {
        let conclusion = self.when_idle(true).await;
        if let Some(breach) = self.0.close_sandbox().await {
            let logged = self.feed(Input::Log(Event::notice(breach))).await;
            logged.or_trace("logging a breach of the sandbox");
        }
        let retired = self
            .0
            .supervisor
            .send(SessionCommand::Retire(self.0.clone()));
        retired.await.or_trace("retiring a session");
        conclusion
    }

    async fn when_idle(&self, is_closing: bool) -> Result<Conclusion, RunError> {
        let wait = |reply| Some(SessionMessage::WhenIdle(IdleWaiter { reply, is_closing }));
        self.0.address.ask(wait).await?
    }
}

fn check_message(message: &Envelope, masker: &Masker) -> Result<(), InvalidMessage> {
    if message.text.len() > MAX_MESSAGE_BYTES {
        return Err(InvalidMessage::TextTooLarge);
    }
    let image_bytes: usize = message.images.iter().map(|image| image.base64.len()).sum();
    if image_bytes > Image::MAX_ENCODED_TOGETHER {
        return Err(InvalidMessage::ImagesTooLarge);
    }
    if message.text.trim().is_empty() && message.images.is_empty() {
        return Err(InvalidMessage::Empty);
    }
    if let Some(until) = &message.until
        && masker.mask(&until.command) != until.command
    {
        return Err(InvalidMessage::SecretInUntil);
    }
    if message
        .script
        .as_ref()
        .is_some_and(|script| masker.holds_secret(&script.to_string()))
    {
        return Err(InvalidMessage::SecretInScript);
    }
    Ok(())
}

fn start_event(run: &Run, spec: &SessionSpec) -> Result<Event, RunError> {
    let preset = preset_for(&run.environment().config, &spec.choices)?;
    Ok(Event::SessionStart(Box::new(SessionStart {
        kind: RunKind::Session,
        title: text::one_line(&run.secrets.known().mask(&spec.title), 60),
        cwd: run.cwd.clone(),
        parent: spec.parent.clone(),
        forked_from: None,
        preset: Some(preset),
    })))
}

/// What to log so that `choices` hold from here on.
fn choice_events(mut choices: Choices, state: &State) -> Vec<Event> {
    Config::drop_secrets(&mut choices);
    state.choice_events(choices)
}
