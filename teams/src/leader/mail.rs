//! Mail between a team's tasks, its leader and the person.

use super::TeamLeader;
use crate::{graph::LEADER, prompts};
use actix::prelude::*;
use troupe_actors::SessionHandle;
use troupe_core::{
    event::{Event, Mail},
    ids::{MessageId, SessionId, TaskId},
    session::{Delivery, Envelope, Input},
    store::Durability,
};
use troupe_task::OrTrace;

const MAX_MAIL_EACH: usize = 64;
const MAX_MAIL_BYTES: usize = 64_000;

/// A task's session is open, and can be given its mail.
#[derive(Message)]
#[rtype("Vec<Envelope>")]
pub struct Attach(pub TaskId, pub SessionHandle);

pub enum Recipient {
    Leader,
    Task(TaskId),
    Session(SessionId),
}

impl From<Option<TaskId>> for Recipient {
    fn from(task: Option<TaskId>) -> Self {
        task.map_or(Self::Leader, Self::Task)
    }
}

#[derive(Message)]
#[rtype("Result<(), String>")]
pub struct Post {
    pub id: MessageId,
    pub from: String,
    pub to: Recipient,
    pub text: String,
}

pub(super) fn letter(mail: &Mail) -> Envelope {
    Envelope::new(mail.id.clone(), prompts::mail(mail), Delivery::Note)
}

impl Handler<Attach> for TeamLeader {
    type Result = Vec<Envelope>;

    fn handle(&mut self, Attach(task, session): Attach, _: &mut Context<Self>) -> Self::Result {
        self.running
            .entry(task.clone())
            .and_modify(|slot| *slot = Some(session));
        self.board
            .mail
            .iter()
            .filter(|mail| mail.to.as_ref() == Some(&task))
            .map(letter)
            .collect()
    }
}

impl Handler<Post> for TeamLeader {
    type Result = ResponseFuture<Result<(), String>>;

    /// Mail is logged here first. A recipient that is not at work now gets it when it starts.
    fn handle(&mut self, Post { id, from, to, text }: Post, _: &mut Context<Self>) -> Self::Result {
        let task = match &to {
            Recipient::Task(id) => Some(self.board.task(id)),
            Recipient::Session(session)
                if !session.is_root() && *session != self.shared.run.id.root().child(LEADER) =>
            {
                Some(
                    self.board
                        .tasks
                        .iter()
                        .find(|task| task.session == *session),
                )
            }
            _ => None,
        };
        let to = task.flatten().map(|task| task.spec.id.clone());
        let refusal = match task {
            _ if self.board.mail.iter().any(|mail| mail.id == id) => {
                return Box::pin(async { Ok(()) });
            }
            None if self.shared.team.leader.is_none() => {
                Some("this team has no leader; write to a task".into())
            }
            Some(None) => Some("there is no such task".into()),
            Some(Some(task)) if task.is_over() => {
                Some(format!("task `{}` has ended", task.spec.id))
            }
            _ if text.len() > MAX_MAIL_BYTES
                || self.board.mail.iter().filter(|mail| mail.to == to).count() >= MAX_MAIL_EACH =>
            {
                Some(format!(
                    "a mailbox takes {MAX_MAIL_EACH} messages of up to {MAX_MAIL_BYTES} bytes"
                ))
            }
            _ => None,
        };
        if let Some(refusal) = refusal {
            return Box::pin(async { Err(refusal) });
        }
        let mail = Mail {
            id,
            from,
            to,
            text: self.shared.run.secrets.known().mask(&text).into_owned(),
        };
        let session = mail
            .to
            .as_ref()
            .and_then(|task| self.running.get(task)?.clone());
        let (envelope, stored) = (
            letter(&mail),
            self.append(vec![Event::Mail(mail)], Durability::Synced),
        );
        Box::pin(async move {
            stored.await.map_err(|error| error.to_string())?;
            if let Some(session) = session {
                session
                    .feed(Input::Message(envelope))
                    .await
                    .or_trace("delivering mail");
            }
            Ok(())
        })
    }
}
