//! Where a session's actor is now. The supervisor changes it when it rebuilds the actor.

use super::messages::SessionMessage;
use crate::{error::RunError, ids::message_id};
use actix::Recipient;
use tokio::sync::{oneshot, watch};
use troupe_core::{
    event::Event,
    session::{Delivery, Envelope, Input, State},
};
use troupe_tools::Reporter;

#[derive(Default)]
pub(crate) struct SessionAddress(watch::Sender<Location>);

#[derive(Clone, Default)]
enum Location {
    #[default]
    Starting,
    At(Recipient<SessionMessage>),
    Gone(RunError),
}

impl SessionAddress {
    pub fn set_starting(&self) {
        self.0.send_replace(Location::Starting);
    }

    pub fn set_running(&self, actor: Recipient<SessionMessage>) {
        self.0.send_replace(Location::At(actor));
    }

    /// Stops the actor, if there is one. Whoever asks from now on gets `why`.
    pub fn set_gone(&self, why: RunError) {
        if let Location::At(actor) = self.0.send_replace(Location::Gone(why)) {
            actor.do_send(SessionMessage::Stop);
        }
    }

    /// Feeds the state machine without waiting. The input is lost if no actor is running.
    pub fn tell(&self, input: Input) {
        self.send(SessionMessage::feed(input));
    }

    /// Logs an event, after all that it has been told. Gives `None` unless the present actor stores it.
    pub async fn store(&self, event: Event) -> Option<()> {
        self.store_all(vec![event]).await
    }

    pub async fn store_all(&self, events: Vec<Event>) -> Option<()> {
        let (stored, answer) = oneshot::channel();
        self.send(SessionMessage::Log { events, stored });
        answer.await.ok()?.ok()
    }

    /// Reads something from the present actor's state. A call must not wait for the next, which waits for the call.
    pub async fn peek<R: Send + 'static>(
        &self,
        read: impl FnOnce(&State) -> R + Send + 'static,
    ) -> Option<R> {
        let (reply, answer) = oneshot::channel();
        self.send(SessionMessage::Inspect(Box::new(move |state| {
            reply.send(read(state)).ok();
        })));
        answer.await.ok()
    }

    fn send(&self, message: SessionMessage) {
        if let Location::At(actor) = &*self.0.borrow() {
            actor.do_send(message);
        }
    }

    /// Sends the message that `make` gives, and waits for its answer. If the actor dies first, the next
    /// one is sent a new message, unless `make` has none.
    pub async fn ask<R>(
        &self,
        mut make: impl FnMut(oneshot::Sender<R>) -> Option<SessionMessage>,
    ) -> Result<R, RunError> {
        loop {
            let actor = self.running().await?;
            let (reply, answer) = oneshot::channel();
            actor.do_send(make(reply).ok_or(RunError::SessionRestarted)?);
            if let Ok(answer) = answer.await {
                return Ok(answer);
            }
            tokio::task::yield_now().await;
        }
    }

    async fn running(&self) -> Result<Recipient<SessionMessage>, RunError> {
        let mut changes = self.0.subscribe();
        loop {
            match &*changes.borrow_and_update() {
                Location::At(actor) if actor.connected() => return Ok(actor.clone()),
                Location::Gone(error) => return Err(error.clone()),
                Location::At(_) | Location::Starting => {}
            }
            changes.changed().await.map_err(|_| RunError::ShutDown)?;
        }
    }
}

impl Reporter for SessionAddress {
    fn log(&self, event: Event) {
        self.tell(Input::Log(event));
    }

    fn note(&self, text: String) {
        let note = Envelope::new(message_id(), text, Delivery::Note);
        self.tell(Input::Message(note));
    }
}
