//! The live lines below the scrollback: what is going on, the input, and the status line.

use crate::{
    Ui,
    commands::Completion,
    screen::{self, Frame, Position, Size},
    wrap::wrapped,
};
use ratatui::{
    style::Stylize,
    text::{Line, Span},
};
use troupe::{approval::PromptKind, policy::ModeChoice, suggest, task::OrTrace, text};
use troupe_views::{cached_percent, fit, short_number};

const SPINNER: [&str; 8] = ["⠋", "⠙", "⠹", "⠸", "⠼", "⠴", "⠦", "⠧"];
/// The width of the mark before each row of the input.
const MARK_COLUMNS: usize = 2;
const SHOWN_WAITING_MESSAGES: usize = 3;
/// How much of the end of a reply's unfinished line is laid out.
const UNFINISHED_LINE_BYTES: usize = 4000;

/// The keys that answer a prompt.
fn prompt_hint(kind: &PromptKind) -> &'static str {
    match kind {
        PromptKind::Approval { ask, .. } if ask.can_be_remembered() => {
            "[y] once  [s] this session  [a] always in this project  [n] deny"
        }
        PromptKind::Approval { .. } => "[y] once  [n] deny",
        PromptKind::Question { .. } => "Type an answer or an option's number, then Enter",
        PromptKind::Plan { .. } => {
            "[y] run it  [n] reject it  or type what should change, then Enter"
        }
    }
}

impl Ui {
    /// Another mode that would suit what is being typed.
    pub(crate) fn suggested_mode(&self) -> Option<ModeChoice> {
        let typed = self.editor.text();
        if typed.starts_with(['/', '!', '！']) || self.mode == ModeChoice::Auto {
            return None;
        }
        let suggested: Option<ModeChoice> = suggest(typed).map(Into::into);
        suggested.filter(|mode| *mode != self.mode)
    }

    /// Says what is going on, and which keys act on it.
    fn hint(&self) -> Option<Span<'static>> {
        if let Some(prompt) = &self.prompt {
            return Some(prompt_hint(&prompt.kind).yellow());
        }
        let ticks = (self.last_key.elapsed().as_millis() / 100) as usize;
        let spinner = SPINNER[ticks % SPINNER.len()];
        if self.transcript.busy {
            let activity = &self.transcript.activity;
            let hint = format!("{spinner} {activity} · Enter steers, Tab queues, Esc interrupts");
            return Some(hint.dim());
        }
        if self.side.is_some() {
            return Some(format!("{spinner} Running · Esc interrupts").dim());
        }
        if self.transcript.can_continue() {
            return Some("Enter continues".yellow());
        }
        None
    }

    /// The model that was chosen, or else the session's, or else that of the settings.
    fn model_name(&self) -> String {
        if let Some(chosen) = &self.choices().model {
            return chosen.clone();
        }
        if let Some(in_use) = &self.transcript.model {
            return in_use.clone();
        }
        match self.project.config().model(None) {
            Ok(configured) => configured.spec.name,
            Err(_) => "no model".into(),
        }
    }

    fn status_line(&self) -> Line<'static> {
        let mode = self.mode;
        let model = fit(&self.model_name(), 30);
        let used = u64::from(self.transcript.context_tokens);
        let budget = u64::from(self.transcript.context_budget_tokens);
        let context = used * 100 / budget.max(1);
        let usage = self.transcript.usage;
        let cache = cached_percent(&usage);
        let spent = match usage.cost {
            Some(cost) => format!("cost {cost:.4}"),
            None => format!("{} tokens", short_number(usage.tokens())),
        };
        let status = format!("  {mode} · {model} · context {context}% · cache {cache}% · {spent}");
        let mut line = Line::from(status.dim());
        if let Some(suggested) = self.suggested_mode() {
            line.push_span(format!(" · Shift+Tab: {suggested}").cyan());
        }
        line
    }

    /// The reply's unfinished line, a team's board, the waiting messages and the hint.
    fn lines_above_input(&self, columns: usize, rows: usize) -> Vec<Line<'static>> {
        let mut lines = Vec::new();
        let reply = text::tail(&self.transcript.unfinished_line, UNFINISHED_LINE_BYTES);
        if !reply.is_empty() {
            lines = wrapped(reply.to_owned().into(), columns - 1);
            lines.drain(..lines.len().saturating_sub(rows / 3));
        }
        if let Some(team) = &self.team {
            let board = team.board.lines(columns, rows / 4);
            lines.extend(board.into_iter().map(Line::from));
        }
        for waiting in self.transcript.waiting.iter().take(SHOWN_WAITING_MESSAGES) {
            let message = format!("  {}: {}", waiting.delivery, fit(&waiting.text, columns));
            lines.push(Line::from(message.dim()));
        }
        lines.push(Line::from_iter(self.hint()));
        lines
    }

    fn live_frame(&self, completions: Vec<Completion>) -> Frame {
        let Size { columns, rows } = screen::size();
        let mut lines = self.lines_above_input(columns, rows);
        let above = lines.len();
        let input = self.editor.layout(columns - 4, (rows / 3).max(1));
        for (index, row) in input.rows.into_iter().enumerate() {
            let mark = if index == 0 { "❯ " } else { "  " };
            lines.push(Line::from(vec![mark.cyan(), row.into()]));
        }
        for completion in completions {
            let word = format!("  {} ", completion.word);
            lines.push(Line::from(vec![word.cyan(), completion.about.dim()]));
        }
        lines.push(self.status_line());
        // Lines that have scrolled off the top cannot be erased again.
        let excess = lines.len().saturating_sub(rows - 1).min(above);
        Frame {
            lines: lines.into_iter().skip(excess).take(rows - 1).collect(),
            cursor: Position {
                row: above - excess + input.cursor.row,
                column: MARK_COLUMNS + input.cursor.column,
            },
        }
    }

    /// Redraws the live lines. A terminal that cannot be written to ends the UI.
    pub(crate) fn draw(&mut self) {
        let completions = self.completions();
        let frame = self.live_frame(completions);
        if self.screen.draw(frame).or_trace("drawing").is_none() {
            self.leaving = true;
        }
    }
}
