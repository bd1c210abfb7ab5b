//! What the terminal UI shows: a session's events as lines, and the live lines below them.

use super::{
    Ui,
    markdown::{Markdown, diff_line},
    screen::{self, Frame},
};
use crate::views::{
    approval, fit,
    transcript::{Kind, call_diff, entry},
};
use ratatui::{
    style::{Style, Stylize},
    text::{Line, Span},
};
use troupe_core::{
    approval::{Need, Prompt, PromptKind},
    event::{Event, Outcome, Record, TurnEnd},
    model::Usage,
    policy::{Mode, ModeChoice},
    session::{Delivery, Envelope},
    suggest::suggest,
    text,
};

pub const DIM: Style = Style::new().dim();
pub const WARNING: Style = Style::new().yellow();
const RESULT_LINES: usize = 3;
const LONG_LINES: usize = 24;

pub fn plain(text: &str, style: Style) -> Vec<Line<'static>> {
    text.lines()
        .map(|line| Line::styled(line.to_owned(), style))
        .collect()
}

fn first_lines(
    text: &str,
    most: usize,
    show: impl Fn(&str) -> Line<'static>,
) -> Vec<Line<'static>> {
    let more = text.lines().count().saturating_sub(most);
    text.lines()
        .take(most)
        .map(show)
        .chain((more > 0).then(|| {
            format!("    … {}", text::count(more, "more line"))
                .dim()
                .into()
        }))
        .collect()
}

/// A fold over the open session's events.
#[derive(Default)]
pub struct Transcript {
    markdown: Markdown,
    /// The unfinished line of the reply, and how much of the reply has arrived.
    partial: String,
    streamed: usize,
    pub busy: bool,
    pub last_end: Option<TurnEnd>,
    pub waiting: Vec<Envelope>,
    pub mode: Option<Mode>,
    doing: String,
    model: Option<String>,
    /// Tokens, and the budget.
    context: (u32, u32),
    usage: Usage,
}

impl Transcript {
    fn stream(&mut self, piece: &str) -> Vec<Line<'static>> {
        self.partial.push_str(piece);
        self.streamed += piece.len();
        let whole: String = self
            .partial
            .drain(..self.partial.rfind('\n').map_or(0, |at| at + 1))
            .collect();
        whole
            .lines()
            .flat_map(|line| self.markdown.push(line, screen::size().0))
            .collect()
    }

    fn end_reply(&mut self, rest: &str) -> Vec<Line<'static>> {
        let mut lines = self.stream(rest);
        if !self.partial.is_empty() {
            lines.extend(self.stream("\n"));
        }
        lines.extend(self.markdown.flush(screen::size().0));
        (self.markdown, self.streamed) = (Markdown::default(), 0);
        lines
    }

    /// The lines that the event adds to the scrollback.
    pub fn apply(&mut self, record: &Record) -> Vec<Line<'static>> {
        let (root, mut lines) = (record.session.is_root(), Vec::new());
        self.usage += record.event.usage();
        if let Event::Call(call) = &record.event {
            self.doing = format!("Running {}", call.name);
        }
        match &record.event {
            _ if !root => {}
            Event::Chunk(chunk) => return self.stream(&chunk.text),
            Event::Assistant(message) => {
                return self.end_reply(message.text.get(self.streamed..).unwrap_or_default());
            }
            Event::Retry(_) => lines = self.end_reply(""),
            Event::Request(_) => self.doing = "Thinking".into(),
            Event::Queued(message) if message.delivery != Delivery::Note => {
                self.waiting.push(message.clone())
            }
            Event::User(message) => self
                .waiting
                .retain(|waiting| Some(&waiting.id) != message.id.as_ref()),
            Event::Dropped(dropped) => {
                self.waiting.retain(|waiting| waiting.id != dropped.id);
                return plain(&dropped.reason, DIM);
            }
            Event::TurnStart(start) | Event::TurnResume(start) => {
                (self.busy, self.last_end, self.mode) =
                    (true, None, start.policy.as_ref().map(|policy| policy.mode))
            }
            Event::TurnEnd(end) => {
                (self.busy, self.last_end, lines) = (false, Some(end.clone()), self.end_reply(""))
            }
            Event::Setup(setup) => self.model = Some(setup.model.name.clone()),
            Event::Ledger(entry) => {
                self.context = (entry.estimated_input_tokens, entry.context_budget_tokens)
            }
            _ => {}
        }
        let Some(entry) = entry(&record.event) else {
            return lines;
        };
        let indented = |style| {
            move |line: &str| Line::styled(format!("    {}", text::cut(line, 300, "…")), style)
        };
        lines.extend(match (entry.kind, &record.event) {
            (Kind::Call, _) if !root => plain(&format!("  ↳ {}", fit(&entry.text, 70)), DIM),
            (Kind::Warning, _) => plain(&entry.text, WARNING),
            (Kind::Context | Kind::Assistant, _) => Vec::new(),
            _ if !root => Vec::new(),
            (Kind::User, _) => [
                vec![Line::default()],
                first_lines(&entry.text, LONG_LINES, |line| {
                    Line::from(vec!["> ".cyan(), line.to_owned().bold()])
                }),
            ]
            .concat(),
            (_, Event::Call(call)) => {
                let diff = first_lines(&call_diff(call).unwrap_or_default(), LONG_LINES, diff_line);
                [
                    first_lines(&format!("* {}", entry.text), LONG_LINES, |line| {
                        line.to_owned().cyan().into()
                    }),
                    diff,
                ]
                .concat()
            }
            (Kind::Result, _) => first_lines(&entry.text, RESULT_LINES, indented(DIM)),
            (Kind::Failure, _) => {
                first_lines(&entry.text, RESULT_LINES, indented(Style::new().red()))
            }
            _ => plain(&entry.text, DIM),
        });
        lines
    }

    pub fn can_continue(&self) -> bool {
        !self.busy
            && (self
                .last_end
                .as_ref()
                .is_some_and(|end| end.outcome != Outcome::Done)
                || !self.waiting.is_empty())
    }
}

pub fn team_lines(record: &Record) -> Vec<Line<'static>> {
    let entry =
        entry(&record.event).filter(|entry| record.session.is_root() && entry.kind != Kind::User);
    entry.map_or_else(Vec::new, |entry| match entry.kind {
        Kind::Assistant => Transcript::default().end_reply(&entry.text),
        kind => plain(
            &entry.text,
            if kind == Kind::Warning { WARNING } else { DIM },
        ),
    })
}

pub fn prompt_lines(prompt: &Prompt) -> Vec<Line<'static>> {
    match &prompt.kind {
        PromptKind::Approval { ask, .. } => {
            let subject = ask.subject.lines().map(|line| {
                if ask.need == Need::Write {
                    diff_line(line)
                } else {
                    format!("  │ {line}").bold().into()
                }
            });
            let remembered = if ask.can_be_remembered() {
                format!(
                    " A remembered grant covers {}.",
                    approval::describe_rules(ask)
                )
            } else {
                String::new()
            };
            let heading = plain(
                &format!("Approval: {}", text::one_line(&ask.reason, 300)),
                WARNING,
            );
            [
                heading,
                subject.collect(),
                plain(
                    &format!("This allows {}.{remembered}", approval::describe_need(ask)),
                    WARNING,
                ),
            ]
            .concat()
        }
        PromptKind::Question { question, options } => plain(
            &(1..)
                .zip(options)
                .fold(question.clone(), |text, (n, option)| {
                    format!("{text}\n  {n}. {option}")
                }),
            WARNING,
        ),
        PromptKind::Plan { plan } => Transcript::default().end_reply(plan),
    }
}

impl Ui {
    pub(super) fn mode(&self) -> ModeChoice {
        let preset = || {
            self.config
                .preset(
                    self.choices
                        .preset
                        .as_deref()
                        .unwrap_or(&self.config.settings.preset),
                )
                .ok()?
                .mode
        };
        self.choices
            .mode
            .or(self.transcript.mode.map(Into::into))
            .or_else(preset)
            .unwrap_or(self.config.settings.mode)
    }

    pub(super) fn suggestion(&self) -> Option<ModeChoice> {
        let typed = Some(self.editor.text())
            .filter(|text| !text.starts_with(['/', '!']) && self.mode() != ModeChoice::Auto);
        typed
            .and_then(suggest)
            .map(Into::into)
            .filter(|mode| *mode != self.mode())
    }

    fn hint(&self) -> Option<Span<'static>> {
        let turn = ["⠋", "⠙", "⠹", "⠸", "⠼", "⠴", "⠦", "⠧"]
            [(self.last_key.elapsed().as_millis() / 100 % 8) as usize];
        Some(match self.prompt.as_ref().map(|prompt| &prompt.kind) {
            Some(PromptKind::Approval { ask, .. }) if ask.can_be_remembered() => {
                "[y] once  [s] this session  [a] always in this project  [n] deny".yellow()
            }
            Some(PromptKind::Approval { .. }) => "[y] once  [n] deny".yellow(),
            Some(PromptKind::Question { .. }) => {
                "Type an answer or an option's number, then Enter".yellow()
            }
            Some(PromptKind::Plan { .. }) => {
                "Enter runs the plan; or type what should change; Esc rejects it".yellow()
            }
            None if self.transcript.busy => format!(
                "{turn} {} · Enter steers, Tab queues, Esc interrupts",
                self.transcript.doing
            )
            .dim(),
            None if self.side.is_some() => format!("{turn} Running · Esc interrupts").dim(),
            None if self.transcript.can_continue() => "Enter continues".yellow(),
            None => return None,
        })
    }

    fn status(&self) -> Line<'static> {
        let Transcript {
            context: (used, budget),
            usage,
            ..
        } = self.transcript;
        let configured = || Some(self.config.model(None).ok()?.spec.name);
        let model = self
            .choices
            .model
            .clone()
            .or(self.transcript.model.clone())
            .or_else(configured)
            .unwrap_or("no model".into());
        let mut parts = vec![
            self.mode().to_string(),
            fit(&model, 30),
            format!(
                "context {}%",
                u64::from(used) * 100 / u64::from(budget.max(1))
            ),
        ];
        parts.push(format!(
            "cache {}%",
            usage.cached_tokens.saturating_mul(100) / usage.input_tokens.max(1)
        ));
        parts.push(usage.cost.map_or(
            format!("{} tokens", crate::views::short(usage.tokens())),
            |cost| format!("cost {cost:.4}"),
        ));
        let suggestion = self
            .suggestion()
            .map(|mode| format!(" · Shift+Tab: {mode}").cyan());
        Line::from_iter(
            [format!("  {}", parts.join(" · ")).dim()]
                .into_iter()
                .chain(suggestion),
        )
    }

    pub(super) fn draw(&mut self) {
        let (columns, rows) = screen::size();
        let (input, (row, column)) = self.editor.rows(columns - 4, (rows / 3).max(1));
        let mut partial = super::Editor::default();
        partial.insert(text::tail(&self.transcript.partial, 4000));
        let mut lines: Vec<Line<'static>> = partial
            .rows(columns - 1, rows / 3)
            .0
            .into_iter()
            .filter(|row| !row.is_empty())
            .map(Line::from)
            .collect();
        lines.extend(
            self.board
                .iter()
                .flat_map(|board| board.lines(columns, rows / 4))
                .map(Line::from),
        );
        lines.extend(self.transcript.waiting.iter().take(3).map(|waiting| {
            format!("  {}: {}", waiting.delivery, fit(&waiting.text, columns))
                .dim()
                .into()
        }));
        lines.push(Line::from_iter(self.hint()));
        let above = lines.len();
        lines.extend(
            input.into_iter().enumerate().map(|(n, row)| {
                Line::from(vec![if n == 0 { "❯ " } else { "  " }.cyan(), row.into()])
            }),
        );
        lines.extend(
            self.completions()
                .into_iter()
                .take(6)
                .map(|(word, about)| Line::from(vec![format!("  {word} ").cyan(), about.dim()])),
        );
        lines.push(self.status());
        // Lines that have scrolled off the top cannot be erased again.
        let excess = lines.len().saturating_sub(rows - 1).min(above);
        let lines = lines.into_iter().skip(excess).take(rows - 1).collect();
        self.leaving |= self
            .screen
            .draw(Frame {
                lines,
                cursor: (above - excess + row, column + 2),
            })
            .is_err();
    }
}
