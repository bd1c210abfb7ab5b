//! Serves Temporal and an object store over standard input and output.

mod activities;
mod queue;
mod store;

use queue::Queue;
use std::{io, process::ExitCode, sync::Arc};
use store::Store;
use tokio::sync::mpsc;
use troupe_cluster::protocol::{Opening, PROGRAM, Request, VERSION};
use troupe_companion::{Receiver, Sender};

/// The whole program.
pub fn main() -> ExitCode {
    troupe_companion::main(PROGRAM, VERSION, "troupe worker --help", serve)
}

async fn serve(is_same_version: bool) -> io::Result<()> {
    let mut input = Receiver::new(tokio::io::stdin());
    let mut output = Sender::new(tokio::io::stdout());
    if !is_same_version {
        let refusal =
            format!("`{PROGRAM}` is from another version of troupe; install the two together");
        return output.send(&Err::<(), _>(refusal)).await;
    }
    let Some(opening) = input.receive::<Opening>().await? else {
        return Ok(());
    };
    let store = match Store::open(opening.store) {
        Ok(store) => store,
        Err(fault) => return output.send(&Err::<(), _>(fault.to_string())).await,
    };
    output.send(&Ok::<(), String>(())).await?;
    let servers = Arc::new((store, Queue::new(opening.temporal)));
    let (replies, mut ready) = mpsc::unbounded_channel();
    let receive = async {
        while let Some((number, request)) = input.receive::<(u64, Request)>().await? {
            let servers = servers.clone();
            let replies = replies.clone();
            tokio::spawn(async move {
                let (store, queue) = &*servers;
                let reply = match request {
                    Request::Store(request) => store.answer(request).await,
                    Request::Queue(request) => queue.answer(request).await,
                };
                replies.send((number, reply)).ok();
            });
        }
        Ok(())
    };
    let send = async {
        while let Some(reply) = ready.recv().await {
            output.send(&reply).await?;
        }
        Ok(())
    };
    tokio::select! {
        ended = receive => ended,
        ended = send => ended,
    }
}
