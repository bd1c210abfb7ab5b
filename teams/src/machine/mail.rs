//! Mail between a team's tasks, its leader and the person.

use super::{Baseline, Effect, PERSON, Post, Recipient, TeamMachine};
use crate::{Task, graph::LEADER, prompts};
use troupe_core::{
    event::{Event, Mail},
    ids::{MessageId, SessionId, TaskId},
    session::{Delivery, Envelope},
    text,
};

const MAX_MAIL_EACH: usize = 64;
/// Of a task's messages to those that it has written to before, so that tasks which only write come to an end.
const MAX_FURTHER_MAIL: usize = 12;
const MAX_MAIL_BYTES: usize = 64_000;

fn letter(mail: &Mail) -> Envelope {
    Envelope::new(mail.id.clone(), prompts::mail(mail), Delivery::Note)
}

impl TeamMachine {
    fn leader_session(&self) -> SessionId {
        self.setup.session.child(LEADER)
    }

    /// The task that is meant, or `None` for the leader.
    fn addressee(&self, to: &Recipient) -> Result<Option<&Task>, String> {
        let task = match to {
            Recipient::Task(id) => self.board.task(id),
            Recipient::Session(session)
                if !session.is_root() && *session != self.leader_session() =>
            {
                self.board
                    .tasks
                    .iter()
                    .find(|task| task.session == *session)
            }
            _ if self.team.leader.is_none() => {
                return Err("this team has no leader; write to a task".into());
            }
            _ => return Ok(None),
        };
        task.map(Some).ok_or_else(|| match to {
            Recipient::Task(id) => format!("there is no such task as `{id}`"),
            _ => "there is no such task".into(),
        })
    }

    /// Why this cannot be delivered, if it cannot.
    pub fn refusal_of(&self, post: &Post) -> Option<String> {
        if self.board.has_mail(&post.id) {
            return None;
        }
        let task = match self.addressee(&post.to) {
            Ok(task) => task,
            Err(refusal) => return Some(refusal),
        };
        if let Some(task) = task.filter(|task| task.is_over()) {
            return Some(format!("task `{}` has ended", task.spec.id));
        }
        let to = task.map(|task| &task.spec.id);
        if post.from != PERSON
            && self.board.has_written(&post.from, to)
            && self.board.further_mail(&post.from) >= MAX_FURTHER_MAIL
        {
            return Some(
                "you have sent all the mail that you may; go on with your own task".into(),
            );
        }
        let waiting = self.board.mail_to(to).count();
        if post.text.len() > MAX_MAIL_BYTES || waiting >= MAX_MAIL_EACH {
            return Some(format!(
                "a mailbox takes {MAX_MAIL_EACH} messages of up to {MAX_MAIL_BYTES} bytes"
            ));
        }
        None
    }

    /// Mail is logged first. A recipient that is not at work now gets it when it starts.
    pub(super) fn post(&mut self, Post { id, from, to, text }: Post) {
        let Ok(task) = self.addressee(&to) else {
            return;
        };
        if self.board.has_mail(&id) {
            return;
        }

        let to = task.map(|task| task.spec.id.clone());
        let candidates = task.map(|task| task.candidates.clone()).unwrap_or_default();
        let mail = Mail { id, from, to, text };
        self.perform(Effect::Deliver(mail.to.clone(), letter(&mail)));
        for candidate in candidates {
            self.perform(Effect::Deliver(Some(candidate), letter(&mail)));
        }
        self.log_synced(Event::Mail(mail));
    }

    /// All that waits for a task, or with `None` for the leader. A session passes over what it has had.
    pub fn notes_for(&self, task: Option<&TaskId>) -> Vec<Envelope> {
        let mut notes = Vec::from_iter(self.baseline_note(task));
        notes.extend(self.board.mail_to(task).map(letter));
        let own = task.and_then(|id| self.board.task(id));
        if let Some(candidacy) = own.and_then(|task| task.candidate.as_ref()) {
            notes.extend(self.board.mail_to(Some(&candidacy.of)).map(letter));
        }
        notes
    }

    fn baseline_note(&self, task: Option<&TaskId>) -> Option<Envelope> {
        let Baseline::Fails(note) = &self.baseline else {
            return None;
        };
        let task = task.and_then(|id| self.board.task(id));
        let is_concerned = task.is_none_or(|task| self.member_of(task).writes);
        let mut envelope = Envelope::new(MessageId::new("baseline"), note.as_str(), Delivery::Note);
        envelope.can_wait = true;
        is_concerned.then_some(envelope)
    }

    /// Tells those who are at work. The others are told when they start.
    pub(super) fn tell_of_baseline(&mut self) {
        let mut effects = Vec::new();
        for task in self
            .board
            .tasks
            .iter()
            .filter(|task| self.running.contains(&task.spec.id))
        {
            if let Some(note) = self.baseline_note(Some(&task.spec.id)) {
                effects.push(Effect::Deliver(Some(task.spec.id.clone()), note));
            }
        }
        if let Some(note) = self.baseline_note(None) {
            effects.push(Effect::Deliver(None, note));
        }
        self.step.effects.extend(effects);
    }

    /// Mail that comes while the work is checked is read only if the work is sent back.
    pub(super) fn report_unread_mail(&mut self, task: &TaskId, read: &[MessageId]) {
        let mut notices = Vec::new();
        let all = self.board.mail_to(Some(task));
        for mail in all.filter(|mail| !read.contains(&mail.id)) {
            let text = text::one_line(&prompts::mail(mail), 200);
            notices.push(Event::notice(format!(
                "Task `{task}` had finished, and did not read this. {text}"
            )));
        }
        self.log_all(notices);
    }
}
