//! Shows a run as it goes, on a thread of its own, so that a slow terminal never slows an agent.

use super::{ask, board::LiveBoard, output};
use crate::{
    App,
    views::{
        inert,
        transcript::{Kind, entry},
    },
};
use console::{Term, style};
use std::{
    io::{IsTerminal, Write},
    sync::{Arc, mpsc},
    time::Duration,
};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use troupe_actors::Audience;
use troupe_core::{
    approval::{Decision, Prompt},
    event::{Event, Record},
    ids::RunId,
};

const REDRAW: Duration = Duration::from_millis(100);

enum Message {
    Record(Arc<Record>),
    Ask(Prompt, CancellationToken),
    Team(Box<LiveBoard>),
    Stop,
}

pub struct Progress {
    messages: mpsc::Sender<Message>,
    thread: std::thread::JoinHandle<bool>,
    attendant: Option<JoinHandle<()>>,
}

struct Screen {
    json: bool,
    terminal: bool,
    board: Option<LiveBoard>,
    /// Text has been streamed since the last message.
    streaming: bool,
    /// The last thing shown is the answer, in full.
    answered: bool,
}

impl Progress {
    /// With `json`, the root session's events go to standard output.
    pub fn start(app: &App, json: bool) -> Self {
        let ((messages, inbox), runtime) = (mpsc::channel(), app.runtime.clone());
        let mut screen = Screen {
            json,
            terminal: std::io::stderr().is_terminal(),
            board: None,
            streaming: false,
            answered: false,
        };
        let thread = std::thread::spawn(move || {
            loop {
                match inbox.recv_timeout(REDRAW) {
                    Ok(Message::Record(record)) => screen.show(&record),
                    Ok(Message::Team(board)) => screen.board = Some(*board),
                    Ok(Message::Ask(prompt, withdrawn)) => {
                        screen.clear();
                        runtime.desk.answer(
                            &prompt.id,
                            ask::answer(&prompt, &withdrawn).unwrap_or(Decision::Deny.into()),
                        );
                    }
                    Ok(Message::Stop) | Err(mpsc::RecvTimeoutError::Disconnected) => break,
                    Err(mpsc::RecvTimeoutError::Timeout) => {}
                }
                screen
                    .board
                    .iter_mut()
                    .filter(|_| screen.terminal)
                    .for_each(|board| board.draw(REDRAW));
            }
            screen.clear();
            screen.answered
        });
        Self {
            messages,
            thread,
            attendant: None,
        }
    }

    pub fn audience(&self) -> Audience {
        let messages = self.messages.clone();
        Audience {
            observer: Some(Arc::new(move |record| {
                _ = messages.send(Message::Record(record.clone()))
            })),
            attended: ask::is_attended(),
        }
    }

    pub fn show_team(&self, records: &[Record]) {
        self.messages
            .send(Message::Team(Box::new(LiveBoard::of(records))))
            .ok();
    }

    /// Puts the run's approvals and questions to the terminal, one at a time.
    pub fn attend(&mut self, app: &App, run: &RunId) {
        let (runtime, run, messages) = (app.runtime.clone(), run.clone(), self.messages.clone());
        self.attendant = Some(tokio::spawn(async move {
            loop {
                let (prompt, withdrawn) = (runtime.desk.next(&run).await, CancellationToken::new());
                let (id, _guard) = (prompt.id.clone(), withdrawn.clone().drop_guard());
                messages.send(Message::Ask(prompt, withdrawn)).ok();
                runtime.desk.gone(&id).await;
            }
        }));
    }

    /// Says whether the answer is already on the screen that standard output shares.
    pub async fn finish(self) -> bool {
        self.attendant.iter().for_each(JoinHandle::abort);
        self.messages.send(Message::Stop).ok();
        let answered = tokio::task::spawn_blocking(|| self.thread.join().unwrap_or(false)).await;
        answered.unwrap_or(false) && std::io::stdout().is_terminal()
    }
}

impl Screen {
    fn clear(&mut self) {
        self.board.iter_mut().for_each(LiveBoard::erase);
        if std::mem::take(&mut self.streaming) {
            output::note("");
        }
    }

    fn show(&mut self, record: &Record) {
        let (root, in_team) = (record.session.is_root(), self.board.is_some());
        self.board.iter_mut().for_each(|board| board.apply(record));
        match &record.event {
            _ if self.json && root && !in_team => _ = output::json(record),
            Event::Chunk(chunk) if root && self.terminal && !chunk.text.is_empty() => {
                self.streaming = true;
                write!(std::io::stderr(), "{}", inert(&chunk.text)).ok();
            }
            Event::Assistant(message) if root => {
                self.answered = self.streaming && message.calls == 0;
                self.clear();
            }
            _ => {}
        }
        let Some(entry) =
            entry(&record.event).filter(|_| !matches!(record.event, Event::TurnEnd(_)))
        else {
            return;
        };
        let label = self
            .board
            .as_ref()
            .and_then(|board| board.label(&record.session));
        let who = label
            .or(record
                .session
                .as_str()
                .split_once('-')
                .map(|(_, child)| child))
            .map(|who| format!("[{who}] "))
            .unwrap_or_default();
        let columns = if self.terminal {
            usize::from(Term::stderr().size().1)
        } else {
            200
        };
        let on_board = in_team && self.terminal;
        let line = match entry.kind {
            Kind::Warning => style(format!("! {who}{}", inert(&entry.text))).yellow(),
            Kind::Call if !on_board => style(crate::views::fit(
                &format!("* {who}{}", entry.text),
                columns,
            ))
            .cyan(),
            Kind::Failure if !on_board => style(format!(
                "  {}",
                crate::views::fit(&format!("{who}{}", entry.text), columns.saturating_sub(2))
            ))
            .red(),
            Kind::Status if !(on_board && matches!(record.event, Event::TaskRunning(_))) => {
                style(format!("{who}{}", inert(&entry.text))).dim()
            }
            _ => return,
        };
        self.clear();
        writeln!(std::io::stderr(), "{}", line.for_stderr()).ok();
    }
}
