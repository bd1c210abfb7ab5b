//! Shows a run as it goes, and puts its prompts to the terminal. That is done on a thread of its own,
//! since both may block.

use console::{StyledObject, Term, style};
use std::{
    collections::BTreeSet,
    io::{IsTerminal, Write},
    thread::JoinHandle,
    time::{Duration, Instant},
};
use tokio::runtime::Handle;
use troupe::{
    CancellationToken, EventStream, Prompts, Session, Team,
    approval::{Decision, Prompt},
    event::{Event, Outcome, Record},
    ids::RunId,
    task::{OrTrace, blocking},
};
use troupe_terminal::{
    Exit, ask,
    output::{self, note},
};
use troupe_views::{
    board::LiveBoard,
    denials::Denials,
    fit, inert,
    transcript::{EntryKind, entry, is_routine},
};

const REDRAW: Duration = Duration::from_millis(100);
const BOARD_ROWS: usize = 12;

/// The width that lines are cut to when they go to no terminal.
const PIPE_COLUMNS: usize = 200;

/// What the events that were shown came to.
#[derive(Default)]
pub struct Shown {
    /// The answer is already on the screen that standard output shares.
    pub has_answer: bool,
    pub denials: Denials,
    /// Those that the root's turns changed.
    pub files: BTreeSet<String>,
}

/// The thread that shows a run, until [`Progress::finish`].
pub struct Progress {
    thread: JoinHandle<Shown>,
    stop: CancellationToken,
}

impl Progress {
    /// Shows a session. With `json`, the session's own events go to standard output.
    pub fn of_session(session: &Session, json: bool) -> Self {
        Self::start(Screen::new(json, None), session.events(), session.prompts())
    }

    /// Shows a team, with its live board on a terminal.
    pub fn of_team(team: &Team) -> Self {
        let board = LiveBoard::new(team.board_at_start());
        Self::start(
            Screen::new(false, Some(board)),
            team.events(),
            team.prompts(),
        )
    }

    fn start(screen: Screen, events: EventStream, prompts: Prompts) -> Self {
        let stop = CancellationToken::new();
        let watching = watch(screen, events, prompts, stop.clone());
        let tokio = Handle::current();
        let thread = std::thread::spawn(move || tokio.block_on(watching));
        Self { thread, stop }
    }

    /// Waits until every event has been shown.
    pub async fn finish(self) -> Shown {
        self.stop.cancel();
        let shown = blocking(|| self.thread.join().unwrap_or_default()).await;
        shown.or_trace("showing progress").unwrap_or_default()
    }
}

/// Shows events and puts prompts until `stop`.
async fn watch(
    mut screen: Screen,
    mut events: EventStream,
    prompts: Prompts,
    stop: CancellationToken,
) -> Shown {
    let has_live_board = screen.is_terminal && screen.board.is_some();
    loop {
        tokio::select! {
            biased;
            event = events.next() => match event {
                Some(event) => screen.show_or_warn(event),
                None => break,
            },
            () = stop.cancelled() => break,
            prompt = prompts.next() => {
                screen.catch_up(&mut events).await;
                screen.clear();
                put_to_person(&prompt, &prompts);
            }
            () = tokio::time::sleep(REDRAW), if has_live_board => {}
        }
        screen.draw_board();
    }
    screen.catch_up(&mut events).await;
    screen.clear();
    Shown {
        has_answer: screen.shows_answer && std::io::stdout().is_terminal(),
        ..screen.shown
    }
}

/// Blocks until the person has answered, or the prompt has been settled elsewhere.
fn put_to_person(prompt: &Prompt, prompts: &Prompts) {
    let settled = CancellationToken::new();
    let when_settled = settled.clone().drop_guard();
    let watched = prompts.clone();
    let id = prompt.id.clone();
    tokio::spawn(async move {
        watched.settled(&id).await;
        drop(when_settled);
    });
    let answer = ask::answer(prompt, &settled);
    prompts.answer(&prompt.id, answer.unwrap_or(Decision::Deny.into()));
}

/// Says how a run ended, unless it is done, and gives the exit code for that.
pub fn conclude(id: &RunId, outcome: Outcome, reason: &str) -> Exit {
    match outcome {
        Outcome::Done => {}
        Outcome::Failed => note(&format!("troupe: {reason}")),
        Outcome::Stopped => note(&format!(
            "Stopped: {reason}. Carry on with `troupe resume {id}`."
        )),
        Outcome::Interrupted => note(&format!("Interrupted. Carry on with `troupe resume {id}`.")),
    }
    outcome.into()
}

/// Standard error, as it is being drawn on. A write that fails is dropped: standard error may have been
/// closed, and then there is nobody to tell.
struct Screen {
    json: bool,
    is_terminal: bool,
    /// A team's, which stays below the other lines on a terminal.
    board: Option<LiveBoard>,
    drawn_board: Option<DrawnBoard>,
    /// Text has been streamed since the last message.
    is_streaming: bool,
    /// The last thing shown is the answer, in full.
    shows_answer: bool,
    shown: Shown,
}

struct DrawnBoard {
    at: Instant,
    lines: usize,
}

impl Screen {
    fn new(json: bool, board: Option<LiveBoard>) -> Self {
        Self {
            json,
            is_terminal: std::io::stderr().is_terminal(),
            board,
            drawn_board: None,
            is_streaming: false,
            shows_answer: false,
            shown: Shown::default(),
        }
    }

    async fn catch_up(&mut self, events: &mut EventStream) {
        while let Some(event) = events.next_ready().await {
            self.show_or_warn(event);
        }
    }

    fn show_or_warn(&mut self, event: Result<impl AsRef<Record>, impl std::fmt::Display>) {
        match event {
            Ok(record) => self.show(record.as_ref()),
            Err(error) => {
                self.clear();
                note(&format!("Some events cannot be shown: {error}"));
            }
        }
    }

    fn show(&mut self, record: &Record) {
        if let Some(board) = &mut self.board {
            board.apply(record);
        }
        self.shown.denials.apply(&record.event);
        if record.session.is_root() {
            if let Event::Changes(changes) = &record.event {
                self.shown
                    .files
                    .extend(changes.files.iter().map(|change| change.path.to_string()));
            }
            self.show_reply(record);
        }
        if let Some(line) = self.line_for(record) {
            self.clear();
            writeln!(std::io::stderr(), "{}", line.for_stderr()).ok();
        }
    }

    fn show_reply(&mut self, record: &Record) {
        if self.json {
            output::json(record).or_trace("printing an event");
            return;
        }
        match &record.event {
            Event::Chunk(chunk) if self.is_terminal && !chunk.text.is_empty() => {
                self.is_streaming = true;
                write!(std::io::stderr(), "{}", inert(&chunk.text)).ok();
            }
            Event::Assistant(message) => {
                self.shows_answer = self.is_streaming && message.calls == 0;
                self.clear();
            }
            _ => {}
        }
    }

    fn line_for(&self, record: &Record) -> Option<StyledObject<String>> {
        // The command says how the turn ended, as its last words.
        if matches!(record.event, Event::TurnEnd(_)) || is_routine(&record.event) {
            return None;
        }
        let entry = entry(&record.event)?;
        let is_on_board = self.is_terminal && self.board.is_some();
        let text = || format!("{}{}", self.label(record), entry.text);
        let line = match entry.kind {
            EntryKind::Warning => style(format!("! {}", inert(&text()))).yellow(),
            EntryKind::Call if !is_on_board => {
                style(fit(&format!("* {}", text()), self.columns())).cyan()
            }
            EntryKind::Failure if !is_on_board => {
                let fitted = fit(&text(), self.columns().saturating_sub(2));
                style(format!("  {fitted}")).red()
            }
            EntryKind::Status if is_on_board && matches!(record.event, Event::TaskRunning(_)) => {
                return None;
            }
            EntryKind::Status if matches!(record.event, Event::ScriptPrint(_)) => {
                style(inert(&text()).into_owned())
            }
            EntryKind::Status => style(inert(&text()).into_owned()).dim(),
            _ => return None,
        };
        Some(line)
    }

    /// The task or the child that an event is from, in brackets. Nothing for the root.
    fn label(&self, record: &Record) -> String {
        let board = self.board.as_ref();
        let task = board.and_then(|board| board.label(&record.session));
        let child = record.session.as_str().split_once('-');
        match task.or(child.map(|(_, name)| name)) {
            Some(name) => format!("[{name}] "),
            None => String::new(),
        }
    }

    fn columns(&self) -> usize {
        if self.is_terminal {
            Term::stderr().size().1.into()
        } else {
            PIPE_COLUMNS
        }
    }

    /// Erases the board and ends any streamed line, so that a line can be printed.
    fn clear(&mut self) {
        if let Some(drawn) = self.drawn_board.take() {
            Term::stderr().clear_last_lines(drawn.lines).ok();
        }
        if std::mem::take(&mut self.is_streaming) {
            note("");
        }
    }

    /// Draws the board over its last drawing, unless that is fresh.
    fn draw_board(&mut self) {
        let Some(board) = &self.board else { return };
        let is_fresh = self
            .drawn_board
            .as_ref()
            .is_some_and(|drawn| drawn.at.elapsed() < REDRAW);
        if !self.is_terminal || is_fresh {
            return;
        }
        let terminal = Term::buffered_stderr();
        let (rows, columns) = terminal.size();
        let most = BOARD_ROWS.min(usize::from(rows).saturating_sub(3));
        let lines = board.lines(columns.into(), most);
        let earlier = self.drawn_board.replace(DrawnBoard {
            at: Instant::now(),
            lines: lines.len(),
        });
        let draw = || {
            if let Some(earlier) = earlier {
                terminal.clear_last_lines(earlier.lines)?;
            }
            terminal.write_line(&lines.join("\n"))?;
            terminal.flush()
        };
        draw().ok();
    }
}
