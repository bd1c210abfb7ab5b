//! The session that the UI has open: starting it, sending to it, and changing to another.

use crate::{
    Message, Ui,
    file_names::FileNames,
    view::{self, Transcript},
};
use anyhow::Result;
use troupe::{
    Delivery, EventStream, NewMessage, Options, Prompts, Session, event::Choices, task::OrTrace,
};
use troupe_terminal::usage;

/// Of a session that is opened, only the end is printed.
const REPLAYED_EVENTS: usize = 400;

/// A session, with its events and prompts.
pub struct OpenSession {
    pub session: Session,
    pub events: EventStream,
    pub prompts: Prompts,
}

impl From<Session> for OpenSession {
    fn from(session: Session) -> Self {
        Self {
            events: session.events(),
            prompts: session.prompts(),
            session,
        }
    }
}

impl Ui {
    pub(crate) fn choices(&self) -> &Choices {
        &self.project.options().choices
    }

    pub(crate) fn open_session(&self) -> Option<&Session> {
        self.session.as_ref().map(|open| &open.session)
    }

    /// The open session, or a new one with this title.
    pub(crate) async fn session_or_new(&mut self, title: &str) -> Result<Session> {
        if let Some(session) = self.open_session() {
            return Ok(session.clone());
        }
        self.project = self.project.with_choices(self.choices().clone()).await?;
        let session = self.project.start_session(title).await?;
        self.session = Some(session.clone().into());
        Ok(session)
    }

    /// The open session, if no turn is running in it.
    pub(crate) async fn idle_session(&self) -> Result<Session> {
        let Some(session) = self.open_session() else {
            return Err(usage("Nothing has happened in this session yet."));
        };
        if self.transcript.busy {
            return Err(usage("Wait for the turn to end, or interrupt it with Esc."));
        }
        session.wait().await?;
        Ok(session.clone())
    }

    pub(crate) async fn leave_session(&mut self) -> Result<()> {
        self.transcript = Transcript::default();
        self.last_team = None;
        let Some(OpenSession { session, .. }) = self.session.take() else {
            return Ok(());
        };
        session.cancel();
        let closed = session.close().await;
        self.refresh_mode().await?;
        closed?;
        Ok(())
    }

    pub(crate) async fn refresh_mode(&mut self) -> Result<()> {
        self.mode = match self.open_session() {
            Some(session) => session.mode().await?,
            None => self.project.mode(None)?,
        };
        Ok(())
    }

    /// Makes choices for the turns from now on, if a session could start with them.
    pub(crate) async fn choose(&mut self, chosen: Choices) -> Result<()> {
        let choices = chosen.clone().over(self.choices());
        let project = self.project.with_choices(choices).await?;
        if chosen.mode.is_none() {
            project.check().await?;
        }
        if let Some(session) = self.open_session() {
            session.choose(chosen).await?;
        }
        self.project = project;
        self.refresh_mode().await
    }

    /// Opens another session in place of this one, and prints its end.
    pub(crate) async fn switch(&mut self, typed: &str) -> Result<()> {
        let id = self.troupe.resolve(typed).await?.run();
        if self.open_session().is_some_and(|open| *open.run_id() == id) {
            return Ok(());
        }
        // What was chosen for another session is not chosen for this one.
        let general = Choices {
            settings: self.choices().settings.clone(),
            profile: self.choices().profile.clone(),
            ..Choices::default()
        };
        let choices = match self.session {
            Some(_) => general.clone(),
            None => self.choices().clone(),
        };
        let records = self.troupe.records(&id.root()).await?;
        let options = Options::from(choices).attended(true);
        let session = self.troupe.open_session(&id, options).await?;
        let saved = session.inspect(|state| state.choices.clone()).await?;
        let options = Options::from(general.over(&saved)).attended(true);
        let project = self.troupe.project(session.cwd(), options).await?;
        self.leave_session().await.or_trace("closing a session");
        let skipped = records.len().saturating_sub(REPLAYED_EVENTS);
        if skipped > 0 {
            self.say(&format!(
                "── Session {id}; `troupe log {id}` shows its start"
            ));
        } else {
            self.say(&format!("── Session {id}"));
        }
        for (index, record) in records.iter().enumerate() {
            let lines = self.transcript.apply(record);
            if index >= skipped {
                self.screen.print(lines);
            }
        }
        self.project = project;
        self.files = FileNames::default();
        self.session = Some(session.into());
        self.refresh_mode().await
    }

    /// Sends what was typed, with the files that it names after `@`. What cannot be sent is not lost.
    pub(crate) async fn send(&mut self, text: &str, delivery: Delivery) -> Result<()> {
        let sent = self.try_send(text, delivery).await;
        match sent {
            Ok(()) => self.watch_for_unlogged_fault(),
            Err(_) => self.editor.insert(text),
        }
        sent
    }

    /// Has the session plan what was typed. The plan comes as a prompt, so nothing waits here.
    pub(crate) async fn plan(&mut self, text: &str) -> Result<()> {
        let (session, message) = self
            .prepare(text)
            .await
            .inspect_err(|_| self.editor.insert(&format!("/plan {text}")))?;
        let messages = self.messages.clone();
        tokio::spawn(async move {
            if let Err(fault) = session.plan(message, &Default::default()).await {
                messages
                    .send(Message::Print(view::plain(
                        &fault.to_string(),
                        view::WARNING,
                    )))
                    .await
                    .ok();
            }
        });
        Ok(())
    }

    async fn try_send(&mut self, text: &str, delivery: Delivery) -> Result<()> {
        let (session, message) = self.prepare(text).await?;
        Ok(session.send(message.delivery(delivery)).await?)
    }

    /// The message for what was typed, and its session, which has been told of the last team.
    async fn prepare(&mut self, text: &str) -> Result<(Session, NewMessage)> {
        let names = text
            .split_whitespace()
            .filter_map(|word| word.strip_prefix('@'));
        let names = names.map(|name| name.trim_end_matches([',', '.', '?', '，', '。', '？']));
        let attached = self.project.attach(names.map(Into::into).collect()).await?;
        let message = NewMessage::new(&format!("{text}{}", attached.text)).images(attached.images);
        let session = self.session_or_new(text).await?;
        let note = self
            .last_team
            .as_mut()
            .map(|team| std::mem::take(&mut team.note));
        if let Some(note) = note.filter(|note| !note.is_empty()) {
            session
                .send(NewMessage::new(&note).delivery(Delivery::Note))
                .await?;
        }
        Ok((session, message))
    }

    /// Prints the fault of a turn that cannot begin, or of a log that cannot be written, which leave no
    /// event to show.
    pub(crate) fn watch_for_unlogged_fault(&self) {
        // A running turn has its watcher already.
        if self.transcript.busy {
            return;
        }
        let Some(session) = self.open_session().cloned() else {
            return;
        };
        let messages = self.messages.clone();
        tokio::spawn(async move {
            if let Some(fault) = session.unlogged_fault().await {
                let lines = view::plain(&fault, view::WARNING);
                messages.send(Message::Print(lines)).await.ok();
            }
        });
    }
}
