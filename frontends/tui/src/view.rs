//! What goes into the scrollback: events and prompts as styled lines.

use crate::{
    calls::OpenCalls,
    markdown::{Markdown, diff_line},
    screen,
    wrap::wrapped,
};
use ratatui::{
    style::{Style, Stylize},
    text::Line,
};
use troupe::{
    Delivery, Envelope,
    approval::{Ask, Need, Prompt, PromptKind},
    event::{Event, Outcome, Record, TurnEnd},
    model::Usage,
    text,
};
use troupe_views::{
    approval::{describe_need, describe_question, describe_rules},
    fit,
    transcript::{EntryKind, entry, is_routine},
};

pub const DIM: Style = Style::new().dim();
pub const WARNING: Style = Style::new().yellow();
/// The most lines that are shown of a prompt, a call or its diff.
pub const LONG_LINES: usize = 24;
const ANSWER_LINES: usize = 200;

/// The text's lines, all in one style.
pub fn plain(text: &str, style: Style) -> Vec<Line<'static>> {
    let columns = screen::size().columns;
    text.lines()
        .flat_map(|line| wrapped(Line::styled(line.to_owned(), style), columns))
        .collect()
}

/// At most `most` of the text's lines, and then how many more there are.
pub fn first_lines(
    text: &str,
    most: usize,
    show: impl Fn(&str) -> Line<'static>,
) -> Vec<Line<'static>> {
    let mut lines: Vec<Line<'static>> = text.lines().take(most).map(show).collect();
    let more = text.lines().count().saturating_sub(most);
    if more > 0 {
        let note = format!("    … {}", text::count(more, "more line"));
        lines.push(note.dim().into());
    }
    lines
}

/// What the UI knows of the open session, from its events.
#[derive(Default)]
pub struct Transcript {
    markdown: Markdown,
    calls: OpenCalls,
    /// How much of the reply has arrived.
    streamed_bytes: usize,
    /// The line of the reply that is still arriving.
    pub unfinished_line: String,
    /// A turn is running.
    pub busy: bool,
    /// That turn only runs a script.
    runs_script: bool,
    last_end: Option<TurnEnd>,
    /// The messages that the session has not read yet.
    pub waiting: Vec<Envelope>,
    /// What the running turn is doing, such as "Thinking".
    pub activity: String,
    pub model: Option<String>,
    /// The estimated size of the last request.
    pub context_tokens: u32,
    pub context_budget_tokens: u32,
    pub usage: Usage,
}

impl Transcript {
    /// Takes a piece of the reply, and gives the lines that it completes.
    fn stream(&mut self, piece: &str) -> Vec<Line<'static>> {
        self.unfinished_line.push_str(piece);
        self.streamed_bytes += piece.len();
        // Only the piece is searched, since a long line arrives in many.
        let Some((_, after)) = piece.rsplit_once('\n') else {
            return Vec::new();
        };
        let end = self.unfinished_line.len() - after.len();
        let finished: String = self.unfinished_line.drain(..end).collect();
        let columns = screen::size().columns;
        finished
            .lines()
            .flat_map(|line| self.markdown.push(line, columns))
            .collect()
    }

    /// Takes the rest of the reply, and gives all its lines that have not been given yet.
    fn end_reply(&mut self, rest: &str) -> Vec<Line<'static>> {
        let mut lines = self.stream(rest);
        if !self.unfinished_line.is_empty() {
            lines.extend(self.stream("\n"));
        }
        lines.extend(self.markdown.flush(screen::size().columns));
        self.markdown = Markdown::default();
        self.streamed_bytes = 0;
        lines
    }

    /// Takes an event of the session or of a child, and gives the lines that it adds to the scrollback.
    pub fn apply(&mut self, record: &Record) -> Vec<Line<'static>> {
        let event = &record.event;
        self.usage += event.usage();
        if let Some(call) = event.tool_call() {
            self.activity = format!("Running {}", call.name);
        }
        let lines = if !record.session.is_root() {
            child_lines(event)
        } else if let Some(lines) = self.call_lines(event) {
            return lines;
        } else {
            self.other_lines(event)
        };
        if !lines.is_empty() {
            self.calls.last_printed = None;
        }
        lines
    }

    /// `None` for an event that is neither a call nor a result.
    fn call_lines(&mut self, event: &Event) -> Option<Vec<Line<'static>>> {
        let shown = || {
            entry(event)
                .filter(|_| !is_routine(event))
                .map(|entry| entry.text)
        };
        if let Some(call) = event.tool_call() {
            let is_inner = matches!(event, Event::ScriptCall(_));
            let lines = self.calls.open(call, entry(event)?.text, is_inner);
            if is_routine(event) {
                self.calls.last_printed = None;
                return Some(Vec::new());
            }
            return Some(lines);
        }
        let result = event.result()?;
        // All that a turn's script returns is its answer.
        if self.runs_script && !result.is_error && matches!(event, Event::Result(_)) {
            self.calls.close(result, None);
            return Some(first_lines(&result.text, ANSWER_LINES, |line| {
                line.to_owned().into()
            }));
        }
        Some(self.calls.close(result, shown().as_deref()))
    }

    fn other_lines(&mut self, event: &Event) -> Vec<Line<'static>> {
        self.update_status(event);
        match event {
            Event::Chunk(chunk) => self.stream(&chunk.text),
            Event::Assistant(message) => {
                let rest = message.text.get(self.streamed_bytes..).unwrap_or_default();
                self.end_reply(rest)
            }
            Event::Dropped(dropped) => plain(&dropped.reason, DIM),
            Event::Retry(_) | Event::TurnEnd(_) => {
                let mut lines = self.end_reply("");
                lines.extend(root_lines(event));
                lines
            }
            _ => root_lines(event),
        }
    }

    /// Keeps track of what the live lines show.
    fn update_status(&mut self, event: &Event) {
        match event {
            Event::Request(_) => self.activity = "Thinking".into(),
            Event::Queued(message) if message.delivery != Delivery::Note => {
                self.waiting.push(message.clone());
            }
            Event::User(message) => {
                let read = message.id.as_ref();
                self.waiting.retain(|waiting| Some(&waiting.id) != read);
            }
            Event::Dropped(dropped) => self.waiting.retain(|waiting| waiting.id != dropped.id),
            Event::TurnStart(start) | Event::TurnResume(start) => {
                self.runs_script = start
                    .policy
                    .as_ref()
                    .is_some_and(|policy| policy.runs_script);
                self.busy = true;
                self.last_end = None;
            }
            Event::TurnEnd(end) => {
                self.busy = false;
                self.last_end = Some(end.clone());
            }
            Event::Setup(setup) => self.model = Some(setup.model.name.clone()),
            Event::Ledger(ledger) => {
                self.context_tokens = ledger.estimated_input_tokens;
                self.context_budget_tokens = ledger.context_budget_tokens;
            }
            _ => {}
        }
    }

    /// Whether the session is idle with an unfinished turn or unread messages.
    pub fn can_continue(&self) -> bool {
        let last_end = self.last_end.as_ref();
        let is_unfinished = last_end.is_some_and(|end| end.outcome != Outcome::Done);
        !self.busy && (is_unfinished || !self.waiting.is_empty())
    }
}

/// The lines for an event of the open session itself. Replies are streamed, and calls are kept with their results.
fn root_lines(event: &Event) -> Vec<Line<'static>> {
    let Some(entry) = entry(event).filter(|_| !is_routine(event)) else {
        return Vec::new();
    };
    match entry.kind {
        EntryKind::Context
        | EntryKind::Assistant
        | EntryKind::Call
        | EntryKind::Result
        | EntryKind::Failure => Vec::new(),
        EntryKind::User => user_lines(&entry.text),
        EntryKind::Code => first_lines(&entry.text, LONG_LINES, |line| {
            format!("  │ {line}").dim().into()
        }),
        EntryKind::Status => plain(&entry.text, DIM),
        EntryKind::Warning => plain(&entry.text, WARNING),
    }
}

/// The lines for an event of a child session, of which only calls, tasks and warnings are shown.
fn child_lines(event: &Event) -> Vec<Line<'static>> {
    let Some(entry) = entry(event).filter(|_| !is_routine(event)) else {
        return Vec::new();
    };
    match entry.kind {
        EntryKind::Call => plain(&format!("  ↳ {}", fit(&entry.text, 70)), DIM),
        EntryKind::Warning => plain(&entry.text, WARNING),
        // Those of a script's agents.
        EntryKind::Status if event.kind().starts_with("task/") => {
            plain(&format!("  {}", entry.text), DIM)
        }
        _ => Vec::new(),
    }
}

fn user_lines(message: &str) -> Vec<Line<'static>> {
    let lines = first_lines(message, LONG_LINES, |line| {
        Line::from(vec!["> ".cyan(), line.to_owned().bold()])
    });
    let columns = screen::size().columns;
    let rows = lines.into_iter().flat_map(|line| wrapped(line, columns));
    [Line::default()].into_iter().chain(rows).collect()
}

/// The lines of a whole Markdown text.
fn markdown_lines(source: &str) -> Vec<Line<'static>> {
    Transcript::default().end_reply(source)
}

/// The lines for an event of a team. Those of its sessions show only on the board.
pub fn team_lines(record: &Record) -> Vec<Line<'static>> {
    if !record.session.is_root() {
        return Vec::new();
    }
    let Some(entry) = entry(&record.event) else {
        return Vec::new();
    };
    match entry.kind {
        EntryKind::User => Vec::new(),
        EntryKind::Assistant => markdown_lines(&entry.text),
        EntryKind::Warning => plain(&entry.text, WARNING),
        _ => plain(&entry.text, DIM),
    }
}

/// What the person is asked, in full.
pub fn prompt_lines(prompt: &Prompt) -> Vec<Line<'static>> {
    match &prompt.kind {
        PromptKind::Approval { ask, .. } => approval_lines(ask),
        PromptKind::Question { question, options } => {
            plain(&describe_question(question, options), WARNING)
        }
        PromptKind::Plan { plan } => markdown_lines(plan),
    }
}

fn approval_lines(ask: &Ask) -> Vec<Line<'static>> {
    let heading = format!("Approval: {}", text::one_line(&ask.reason, 300));
    let mut lines = plain(&heading, WARNING);
    for line in ask.subject.lines() {
        if ask.need == Need::Write {
            lines.push(diff_line(line));
        } else {
            lines.push(format!("  │ {line}").bold().into());
        }
    }
    let mut allows = format!("This allows {}.", describe_need(ask));
    if ask.can_be_remembered() {
        allows += &format!(" A remembered grant covers {}.", describe_rules(ask));
    }
    lines.extend(plain(&allows, WARNING));
    lines
}
