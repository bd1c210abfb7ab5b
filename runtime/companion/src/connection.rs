//! Calls to a program. Each request goes with a number, and its reply comes under that number, in any order.

use crate::Started;
use serde::{Serialize, de::DeserializeOwned};
use std::collections::HashMap;
use tokio::sync::{mpsc, oneshot};

type Call<Request, Reply> = (Request, oneshot::Sender<Reply>);

/// The way to a program that takes requests. The program ends when the last clone is dropped.
pub struct Connection<Request, Reply> {
    calls: mpsc::UnboundedSender<Call<Request, Reply>>,
}

// Deriving it would ask that requests and replies can be cloned.
impl<Request, Reply> Clone for Connection<Request, Reply> {
    fn clone(&self) -> Self {
        Self {
            calls: self.calls.clone(),
        }
    }
}

impl<Request, Reply> Connection<Request, Reply>
where
    Request: Serialize + Send + Sync + 'static,
    Reply: DeserializeOwned + Send + 'static,
{
    /// Takes over a program that has answered its opening.
    pub fn new(started: Started) -> Self {
        let (calls, received) = mpsc::unbounded_channel();
        tokio::spawn(relay::<Request, Reply>(started, received));
        Self { calls }
    }

    /// Whether the program still runs.
    pub fn is_open(&self) -> bool {
        !self.calls.is_closed()
    }

    /// `None` if the program has stopped.
    pub async fn call(&self, request: Request) -> Option<Reply> {
        let (caller, reply) = oneshot::channel();
        self.calls.send((request, caller)).ok()?;
        reply.await.ok()
    }
}

/// Sends calls as they come and hands out the replies, until either side has gone.
async fn relay<Request: Serialize, Reply: DeserializeOwned>(
    started: Started,
    mut calls: mpsc::UnboundedReceiver<Call<Request, Reply>>,
) {
    let Started {
        mut child,
        mut input,
        mut output,
    } = started;
    let (waiting, mut new_callers) = mpsc::unbounded_channel::<(u64, oneshot::Sender<Reply>)>();
    let send = async {
        for number in 0_u64.. {
            let Some((request, caller)) = calls.recv().await else {
                return;
            };
            // Before the request, so that no reply comes before its caller.
            waiting.send((number, caller)).ok();
            if input.send(&(number, request)).await.is_err() {
                return;
            }
        }
    };
    let receive = async {
        let mut callers: HashMap<u64, oneshot::Sender<Reply>> = HashMap::new();
        while let Ok(Some((number, reply))) = output.receive::<(u64, Reply)>().await {
            while let Ok((own, caller)) = new_callers.try_recv() {
                callers.insert(own, caller);
            }
            if let Some(caller) = callers.remove(&number) {
                // It may have stopped waiting.
                caller.send(reply).ok();
            }
        }
    };
    tokio::select! {
        () = send => {}
        () = receive => {}
    }
    calls.close();
    // It may have ended by itself.
    child.kill().await.ok();
}
