//! A run as other processes reach it.

use crate::Run;
use crate::supervisor::Find;
use async_trait::async_trait;
use std::sync::Weak;
use troupe_core::{
    ids::SessionId,
    ports::{Command, Driver, Response},
    session::Input,
};

pub(crate) struct Remote(pub Weak<Run>);

#[async_trait]
impl Driver for Remote {
    async fn handle(&self, command: Command) -> Response {
        let ending = || Response::Refused("the run is ending".into());
        let Some(run) = self.0.upgrade() else {
            return ending();
        };
        let (desk, inbound) = (&run.runtime.desk, run.inbound.lock().clone());
        let feed = async |session: SessionId, input| match run
            .runtime
            .supervisor
            .send(Find(session.clone()))
            .await
            .ok()
            .flatten()
        {
            Some(handle) => handle.feed(input).await.map_or_else(
                |error| Response::Refused(error.to_string()),
                |()| Response::Done,
            ),
            None => Response::Refused(format!("session {session} is not running")),
        };
        match (command, inbound) {
            (Command::Send { session, message }, Some(team)) => team
                .deliver(session, message)
                .await
                .map_or_else(Response::Refused, |()| Response::Done),
            (Command::Send { session, message }, None) => {
                feed(session, Input::Message(message)).await
            }
            (Command::Cancel, Some(_)) => {
                run.cancel.cancel();
                Response::Done
            }
            (Command::Cancel, None) => feed(run.id.root(), Input::Cancel).await,
            (Command::Choose(choices), _) => {
                match run
                    .runtime
                    .supervisor
                    .send(Find(run.id.root()))
                    .await
                    .ok()
                    .flatten()
                {
                    Some(root) => root.choose(*choices).await.map_or_else(
                        |error| Response::Refused(error.to_string()),
                        |()| Response::Done,
                    ),
                    None => ending(),
                }
            }
            (Command::Prompts, _) => Response::Prompts(desk.waiting(Some(&run.id))),
            (Command::Answer { prompt, answer }, _) if desk.answer(&prompt, answer.clone()) => {
                Response::Done
            }
            (Command::Answer { .. }, _) => Response::Refused("it is no longer waiting".into()),
            (Command::Status, _) => Response::Status(run.runtime.status().await),
        }
    }
}
