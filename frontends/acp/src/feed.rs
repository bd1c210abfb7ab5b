//! Forwards a session's events to the editor, whoever started the turn.

use crate::{editor::Editor, updates::Translator};
use std::sync::Arc;
use tokio::sync::{mpsc, oneshot};
use troupe::{EventStream, event::Record, store::StoreError, task::OrTrace};

/// The task that forwards one session's events. It ends with the last clone.
#[derive(Clone)]
pub struct Feed(mpsc::Sender<oneshot::Sender<()>>);

impl Feed {
    pub fn start(events: EventStream, translator: Translator, editor: Editor) -> Self {
        let (sender, waiters) = mpsc::channel(1);
        let forwarder = Forwarder {
            events,
            translator,
            editor,
        };
        tokio::spawn(forwarder.run(waiters));
        Self(sender)
    }

    /// Returns once all that has happened so far is forwarded.
    pub async fn catch_up(&self) {
        let (waiter, caught_up) = oneshot::channel();
        self.0.send(waiter).await.ok();
        caught_up.await.or_trace("forwarding a session's events");
    }
}

struct Forwarder {
    events: EventStream,
    translator: Translator,
    editor: Editor,
}

impl Forwarder {
    async fn run(mut self, mut waiters: mpsc::Receiver<oneshot::Sender<()>>) {
        loop {
            tokio::select! {
                Some(event) = self.events.next() => self.forward(event).await,
                waiter = waiters.recv() => {
                    let Some(waiter) = waiter else { return };
                    while let Some(event) = self.events.next_ready().await {
                        self.forward(event).await;
                    }
                    waiter.send(()).ok();
                }
            }
        }
    }

    async fn forward(&mut self, event: Result<Arc<Record>, StoreError>) {
        if let Some(record) = event.or_trace("reading a session's events")
            && record.session.is_root()
        {
            for update in self.translator.updates(&record.event) {
                self.editor.notify(&record.session.run(), update).await;
            }
        }
    }
}
