//! The terminal UI. Finished lines go into the terminal's own scrollback, and only the few below them are redrawn.

mod commands;
mod editor;
mod keys;
mod markdown;
mod screen;
mod setup;
mod table;
mod view;

use crate::{
    App, app,
    cli::{Exit, ask, board::LiveBoard, output},
    usage,
};
use anyhow::Result;
use editor::Editor;
use ratatui::{crossterm::event, text::Line};
use screen::Screen;
use std::{
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};
use tokio::sync::mpsc;
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use troupe_actors::{Audience, SessionHandle};
use troupe_config::Config;
use troupe_core::{
    approval::Prompt,
    event::{Choices, Record},
    session::{Delivery, Envelope, Input},
};
use view::Transcript;

/// How often the desk is looked at, and the spinner turns.
const TICK: Duration = Duration::from_millis(100);
/// Of a session that is opened, only the end is printed.
const REPLAYED_EVENTS: usize = 400;

enum Message {
    Terminal(event::Event),
    Record(Arc<Record>),
    Team(Arc<Record>),
    Print(Vec<Line<'static>>),
    Files(Vec<String>),
    /// A `!command` or a team has ended.
    SideEnded,
    Closed,
}

struct Ui {
    app: App,
    cwd: PathBuf,
    config: Config,
    choices: Choices,
    screen: Screen,
    editor: Editor,
    transcript: Transcript,
    /// Opened with the first message, so that looking and leaving stores nothing.
    session: Option<SessionHandle>,
    prompt: Option<Prompt>,
    doubtful: Option<keys::Doubtful>,
    board: Option<LiveBoard>,
    /// Cancels the `!command` or the team that is running.
    side: Option<CancellationToken>,
    side_tasks: TaskTracker,
    files: Option<Vec<String>>,
    last_key: Instant,
    messages: mpsc::UnboundedSender<Message>,
    leaving: bool,
}

pub async fn open(app: &App, session: Option<String>, choices: Choices) -> Result<Exit> {
    let is_terminal = ask::is_attended() && std::io::IsTerminal::is_terminal(&std::io::stdout());
    anyhow::ensure!(
        is_terminal,
        usage(
            "the terminal UI needs a terminal; in a script, use `troupe run PROMPT`, or see `troupe --help`"
        )
    );
    let (cwd, interrupted) = (app::current_dir()?, output::interruption()?);
    let mut config = app.config(&cwd, &choices).await?;
    if config.settings.model.name.is_none()
        && choices.model.is_none()
        && config.model(None).is_err()
    {
        setup::first_start(&app.dirs, &interrupted)?;
        config = app.config(&cwd, &choices).await?;
    }
    let (messages, mut inbox) = mpsc::unbounded_channel();
    let (screen, editor) = (
        Screen::open()?,
        Editor::with_history(config.project.private_dir().join("prompts.json")),
    );
    let keys = messages.clone();
    std::thread::spawn(move || {
        while event::read().is_ok_and(|event| keys.send(Message::Terminal(event)).is_ok()) {}
        keys.send(Message::Closed).ok();
    });
    let (transcript, side_tasks, last_key) =
        (Transcript::default(), TaskTracker::new(), Instant::now());
    let mut ui = Ui {
        app: app.clone(),
        cwd,
        config,
        choices,
        screen,
        editor,
        transcript,
        session: None,
        prompt: None,
        doubtful: None,
        board: None,
        side: None,
        side_tasks,
        files: None,
        last_key,
        messages,
        leaving: false,
    };
    ui.say(&format!(
        "troupe {} in {}. /help lists the commands and keys.",
        env!("CARGO_PKG_VERSION"),
        ui.cwd.display()
    ));
    if let Some(typed) = session {
        ui.switch(&typed).await?;
    }
    while !ui.leaving && !interrupted.is_cancelled() {
        ui.settle_answer();
        ui.watch_desk();
        ui.draw();
        let first = tokio::time::timeout(TICK, inbox.recv())
            .await
            .ok()
            .flatten();
        for message in first
            .into_iter()
            .chain(std::iter::from_fn(|| inbox.try_recv().ok()).take(500))
        {
            if let Err(error) = ui.handle(message).await {
                ui.warn(&format!("{error:#}"));
            }
        }
    }
    ui.side.iter().for_each(CancellationToken::cancel);
    let (id, closed) = (
        ui.session.as_ref().map(|session| session.id().clone()),
        ui.leave_session().await,
    );
    ui.side_tasks.close();
    ui.side_tasks.wait().await;
    drop(ui);
    id.iter()
        .for_each(|id| output::note(&format!("Open it again with `troupe ui --session {id}`.")));
    closed.map(|()| {
        if interrupted.is_cancelled() {
            Exit::Interrupted
        } else {
            Exit::Done
        }
    })
}

impl Ui {
    async fn handle(&mut self, message: Message) -> Result<()> {
        match message {
            Message::Terminal(event::Event::Key(key)) => return self.press(key).await,
            Message::Terminal(event::Event::Paste(text)) => self
                .editor
                .insert(&text.replace("\r\n", "\n").replace('\r', "\n")),
            Message::Terminal(_) => {}
            Message::Record(record)
                if self
                    .session
                    .as_ref()
                    .is_some_and(|session| session.run().id == record.session.run()) =>
            {
                self.screen.print(self.transcript.apply(&record));
            }
            Message::Record(_) => {}
            Message::Team(record) => {
                self.board.iter_mut().for_each(|board| board.apply(&record));
                self.screen.print(view::team_lines(&record));
            }
            Message::Print(lines) => self.screen.print(lines),
            Message::Files(files) => self.files = Some(files),
            Message::SideEnded => (self.side, self.board) = (None, None),
            Message::Closed => self.leaving = true,
        }
        Ok(())
    }

    fn say(&mut self, text: &str) {
        self.screen.print(view::plain(text, view::DIM));
    }

    fn warn(&mut self, text: &str) {
        self.screen.print(view::plain(text, view::WARNING));
    }

    fn audience(&self, wrap: fn(Arc<Record>) -> Message) -> Audience {
        let messages = self.messages.clone();
        Audience {
            observer: Some(Arc::new(move |record| {
                _ = messages.send(wrap(record.clone()))
            })),
            attended: true,
        }
    }

    /// The whole of a command or a plan goes into the scrollback, so that none of it is cut from view.
    fn watch_desk(&mut self) {
        let next = self.app.runtime.desk.waiting(None).into_iter().next();
        if let Some(prompt) = next
            .as_ref()
            .filter(|next| self.prompt.as_ref().is_none_or(|shown| shown.id != next.id))
        {
            self.screen.print(view::prompt_lines(prompt));
        }
        self.prompt = next;
    }

    async fn session(&mut self, title: &str) -> Result<SessionHandle> {
        match &self.session {
            Some(session) => Ok(session.clone()),
            None => Ok(self
                .session
                .insert(
                    self.app
                        .new_session(
                            &self.cwd,
                            title,
                            self.choices.clone(),
                            self.audience(Message::Record),
                        )
                        .await?,
                )
                .clone()),
        }
    }

    async fn leave_session(&mut self) -> Result<()> {
        self.transcript = Transcript::default();
        let Some(session) = self.session.take() else {
            return Ok(());
        };
        session.cancel();
        app::close(&session).await.map(drop)
    }

    async fn switch(&mut self, typed: &str) -> Result<()> {
        let id = self.app.resolve(typed).await?.run();
        if self
            .session
            .as_ref()
            .is_some_and(|session| session.run().id == id)
        {
            return Ok(());
        }
        // What was chosen for another session is not chosen for this one.
        let general = Choices {
            settings: self.choices.settings.clone(),
            profile: self.choices.profile.clone(),
            ..Choices::default()
        };
        let records = self.app.records(&id.root()).await?;
        let opened = self
            .app
            .open_session(
                &id,
                if self.session.is_some() {
                    general.clone()
                } else {
                    self.choices.clone()
                },
                self.audience(Message::Record),
                false,
            )
            .await?;
        self.leave_session().await.ok();
        let skipped = records.len().saturating_sub(REPLAYED_EVENTS);
        self.say(&format!(
            "── Session {id}{}",
            if skipped > 0 {
                format!("; `troupe log {id}` shows its start")
            } else {
                String::new()
            }
        ));
        for (n, record) in records.iter().enumerate() {
            let lines = self.transcript.apply(record);
            self.screen
                .print(if n >= skipped { lines } else { Vec::new() });
        }
        self.choices = general.over(&opened.inspect(|state| state.choices.clone()).await?);
        (self.cwd, self.config, self.files) = (
            opened.run().cwd.clone(),
            opened.run().setting().config.clone(),
            None,
        );
        self.session = Some(opened);
        Ok(())
    }

    async fn send(&mut self, text: String, delivery: Delivery) -> Result<()> {
        let (attached, images) = self
            .app
            .attachments(
                &self.cwd,
                &self.config,
                text.split_whitespace()
                    .filter_map(|word| word.strip_prefix('@'))
                    .map(Into::into)
                    .collect(),
            )
            .await?;
        let envelope = Envelope {
            images,
            ..Envelope::new(
                troupe_actors::message_id(),
                format!("{text}{attached}"),
                delivery,
            )
        };
        let sent = async {
            Ok(self
                .session(&text)
                .await?
                .feed(Input::Message(envelope))
                .await?)
        }
        .await;
        // What could not be sent is not lost.
        sent.inspect_err(|_| self.editor.insert(&text))
    }
}
