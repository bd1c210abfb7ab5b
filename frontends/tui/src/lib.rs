//! The terminal UI. Finished lines go into the terminal's own scrollback, and only the few below them are redrawn.

mod calls;
mod changes;
mod commands;
mod editor;
mod file_names;
mod input;
mod keys;
mod live;
mod markdown;
mod screen;
mod sessions;
mod setup;
mod side;
mod table;
mod view;
mod wrap;

use anyhow::Result;
use editor::Editor;
use file_names::FileNames;
use futures_util::FutureExt;
use ratatui::{crossterm::event, text::Line};
use screen::Screen;
use sessions::OpenSession;
use side::{EndedTeam, SideOutcome, SideWork, WatchedTeam};
use std::{
    io::IsTerminal,
    sync::Arc,
    time::{Duration, Instant},
};
use tokio::sync::mpsc;
use troupe::{
    CancellationToken, EventStream, Options, Project, Prompts, Troupe,
    approval::{Prompt, PromptKind},
    current_dir,
    event::{Choices, Event, Record},
    policy::ModeChoice,
    store::StoreError,
};
use troupe_terminal::{Exit, ask, interruption, output, usage};
use view::Transcript;

/// How often the pending prompts are looked at, and the spinner turns.
const TICK: Duration = Duration::from_millis(100);
/// The most messages that are handled between two drawings.
const MESSAGES_A_FRAME: usize = 500;
const INBOX_MESSAGES: usize = 1024;
/// A person who has pressed no key for this long may be looking elsewhere when work ends.
const AWAY: Duration = Duration::from_secs(10);

/// Something that the UI reacts to.
enum Message {
    Terminal(event::Event),
    TerminalClosed,
    SessionEvent(Result<Arc<Record>, StoreError>),
    TeamEvent(Result<Arc<Record>, StoreError>),
    Print(Vec<Line<'static>>),
    Files(Vec<String>),
    /// A `!command` or a team has ended.
    SideEnded(troupe::Result<SideOutcome>),
}

/// All the state of the terminal UI.
struct Ui {
    troupe: Troupe,
    /// The folder and the choices of the open session, or of the next.
    project: Project,
    /// The mode of the next turn.
    mode: ModeChoice,
    screen: Screen,
    editor: Editor,
    transcript: Transcript,
    /// Opened with the first message, so that looking and leaving stores nothing.
    session: Option<OpenSession>,
    side: Option<SideWork>,
    team: Option<WatchedTeam>,

    last_team: Option<EndedTeam>,
    /// What the person is being asked.
    prompt: Option<Prompt>,
    tentative_answer: Option<keys::TentativeAnswer>,
    /// What `@` completes to.
    files: FileNames,
    /// What `/knowledge` completes to, while it is being typed.
    bases: Option<Vec<String>>,
    last_key: Instant,
    messages: mpsc::Sender<Message>,
    inbox: mpsc::Receiver<Message>,
    leaving: bool,
}

/// Runs the UI until the person leaves. `session` names one to open.
pub async fn open(troupe: &Troupe, session: Option<String>, choices: Choices) -> Result<Exit> {
    if !ask::is_attended() || !std::io::stdout().is_terminal() {
        return Err(usage(
            "the terminal UI needs a terminal; in a script, use `troupe run PROMPT`, or see `troupe --help`",
        ));
    }
    let interrupted = interruption()?;
    let project = load_project(troupe, choices, &interrupted).await?;
    let mut ui = Ui::new(troupe, project)?;
    ui.say(&format!(
        "troupe {} in {}. /help lists the commands and keys.",
        env!("CARGO_PKG_VERSION"),
        ui.project.cwd().display()
    ));
    if let Some(typed) = session {
        ui.switch(&typed).await?;
    }
    while !ui.leaving && !interrupted.is_cancelled() {
        ui.frame().await;
    }
    ui.close().await?;
    if interrupted.is_cancelled() {
        return Ok(Exit::Interrupted);
    }
    Ok(Exit::Done)
}

/// Loads this directory's settings, once the person has a model.
async fn load_project(
    troupe: &Troupe,
    choices: Choices,
    interrupted: &CancellationToken,
) -> Result<Project> {
    let options = Options::from(choices.clone()).attended(true);
    let project = troupe.project(current_dir()?, options).await?;
    let config = project.config();
    if config.settings.model.name.is_some() || choices.model.is_some() || config.model(None).is_ok()
    {
        return Ok(project);
    }
    setup::first_start(troupe.dirs(), &project.ollama_models().await, interrupted)?;
    Ok(project.with_choices(choices).await?)
}

async fn next_event(events: Option<&mut EventStream>) -> Option<Result<Arc<Record>, StoreError>> {
    events?.next().await
}

impl Ui {
    fn new(troupe: &Troupe, project: Project) -> Result<Self> {
        let mode = project.mode(None)?;
        let screen = Screen::open()?;
        let (messages, inbox) = mpsc::channel(INBOX_MESSAGES);
        let downloads = messages.clone();
        troupe.report_downloads(move |news| {
            let lines = view::plain(news, view::DIM);
            downloads.try_send(Message::Print(lines)).ok();
        });
        let keys = messages.clone();
        std::thread::spawn(move || {
            while let Ok(events) = input::read() {
                for event in events {
                    if keys.blocking_send(Message::Terminal(event)).is_err() {
                        return;
                    }
                }
            }
            keys.blocking_send(Message::TerminalClosed).ok();
        });
        let history = project.config().project.private_dir().join("prompts.json");
        Ok(Self {
            troupe: troupe.clone(),
            project,
            mode,
            screen,
            editor: Editor::with_history(history),
            transcript: Transcript::default(),
            session: None,
            side: None,
            team: None,
            last_team: None,
            prompt: None,
            tentative_answer: None,
            files: FileNames::default(),
            bases: None,
            last_key: Instant::now(),
            messages,
            inbox,
            leaving: false,
        })
    }

    /// Draws, waits for something to happen, and handles all that has.
    async fn frame(&mut self) {
        self.settle_answer();
        self.show_prompt();
        self.load_base_names().await;
        self.draw();
        let Ok(first) = tokio::time::timeout(TICK, self.next_message()).await else {
            return;
        };
        self.handle(first).await;
        for _ in 0..MESSAGES_A_FRAME {
            let Some(message) = self.next_message().now_or_never() else {
                break;
            };
            self.handle(message).await;
        }
        // A flood of events must not keep Esc waiting.
        while let Ok(message) = self.inbox.try_recv() {
            self.handle(message).await;
        }
    }

    /// Events come before keys, so that a key acts on the session as it is.
    async fn next_message(&mut self) -> Message {
        let of_session = self.session.as_mut().map(|open| &mut open.events);
        let of_team = self.team.as_mut().map(|team| &mut team.events);
        tokio::select! {
            biased;
            Some(event) = next_event(of_session) => Message::SessionEvent(event),
            Some(event) = next_event(of_team) => Message::TeamEvent(event),
            message = self.inbox.recv() => message.unwrap_or(Message::TerminalClosed),
        }
    }

    async fn handle(&mut self, message: Message) {
        if let Err(error) = self.try_handle(message).await {
            self.warn(&format!("{error:#}"));
        }
    }

    async fn try_handle(&mut self, message: Message) -> Result<()> {
        match message {
            Message::Terminal(event::Event::Key(key)) => self.press(key).await?,
            Message::Terminal(event::Event::Paste(text)) => self.paste(&text),
            Message::Terminal(_) => {}
            Message::TerminalClosed => self.leaving = true,
            Message::SessionEvent(record) => {
                let record = record?;
                self.screen.print(self.transcript.apply(&record));
                if matches!(&record.event, Event::Changes(changes) if !changes.files.is_empty()) {
                    self.last_team.take_if(|team| team.note.is_empty());
                }
                if matches!(record.event, Event::TurnEnd(_)) && record.session.is_root() {
                    self.ring_if_away();
                }
                if matches!(record.event, Event::TurnStart(_) | Event::Choices(_)) {
                    self.refresh_mode().await?;
                }
            }
            Message::TeamEvent(record) => self.show_team_event(&*record?),
            Message::Print(lines) => self.screen.print(lines),
            Message::Files(files) => self.files = FileNames::new(files),
            Message::SideEnded(outcome) => {
                self.ring_if_away();
                self.end_side_work().await;
                self.show_side_outcome(outcome?);
            }
        }
        Ok(())
    }

    fn ring_if_away(&mut self) {
        if self.last_key.elapsed() > AWAY {
            self.screen.ring();
        }
    }

    fn say(&mut self, text: &str) {
        self.screen.print(view::plain(text, view::DIM));
    }

    fn warn(&mut self, text: &str) {
        self.screen.print(view::plain(text, view::WARNING));
    }

    /// The prompts of the open session, and of the team that is running.
    fn prompts(&self) -> impl Iterator<Item = &Prompts> {
        let of_session = self.session.iter().map(|open| &open.prompts);
        of_session.chain(self.team.iter().map(|team| &team.prompts))
    }

    /// Prints the next prompt, once. All of it goes into the scrollback, so that none is cut from view.
    fn show_prompt(&mut self) {
        let mut waiting: Vec<Prompt> = self.prompts().flat_map(Prompts::waiting).collect();
        // The one that is being read stays until it is settled, whatever comes meanwhile.
        if let Some(shown) = &self.prompt
            && waiting.iter().any(|prompt| prompt.id == shown.id)
        {
            return;
        }
        self.prompt = waiting.drain(..).next();
        let Some(prompt) = &self.prompt else {
            return;
        };
        self.screen.ring();
        // The open session's plan is its last reply, which has been printed.
        let is_own = self
            .open_session()
            .is_some_and(|session| *session.id() == prompt.session);
        if !is_own || !matches!(prompt.kind, PromptKind::Plan { .. }) {
            self.screen.print(view::prompt_lines(prompt));
        }
    }

    /// Winds everything down, gives the terminal back, and says how to return.
    async fn close(mut self) -> Result<()> {
        self.inbox.close();
        if let Some(side) = &self.side {
            side.cancel();
        }
        let id = self.session.as_ref().map(|open| open.session.id().clone());
        let closed = self.leave_session().await;
        self.end_side_work().await;
        drop(self);
        if let Some(id) = id {
            output::note(&format!("Open it again with `troupe ui --session {id}`."));
        }
        closed
    }
}
