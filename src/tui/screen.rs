//! The terminal: raw while troupe has it, and restored however troupe ends.
//!
//! ratatui's inline viewport has a fixed height and clears the screen on a resize, so the live lines are
//! placed here, relative to the cursor. Finished lines are left for the terminal to wrap and to reflow.

use ratatui::{
    backend::IntoCrossterm,
    crossterm::{
        cursor::{MoveToColumn, MoveUp, Show},
        event::{DisableBracketedPaste, EnableBracketedPaste},
        execute, queue,
        style::PrintStyledContent,
        terminal::{self, BeginSynchronizedUpdate, Clear, ClearType, EndSynchronizedUpdate},
    },
    text::{Line, Span},
};
use std::io::{self, Write};
use unicode_width::UnicodeWidthChar;

#[derive(Default, PartialEq)]
pub struct Frame {
    pub lines: Vec<Line<'static>>,
    /// Row and column.
    pub cursor: (usize, usize),
}

pub struct Screen {
    finished: Vec<Line<'static>>,
    shown: Frame,
}

fn restore() {
    execute!(
        io::stdout(),
        EndSynchronizedUpdate,
        DisableBracketedPaste,
        Show
    )
    .ok();
    terminal::disable_raw_mode().ok();
}

/// Columns and rows.
pub fn size() -> (usize, usize) {
    terminal::size()
        .ok()
        .filter(|(columns, rows)| *columns > 9 && *rows > 2)
        .map_or((80, 24), |(columns, rows)| (columns.into(), rows.into()))
}

/// Cuts a line where it would wrap.
fn clipped(line: Line<'static>, columns: usize) -> Line<'static> {
    let mut used = 0;
    let mut fits = |c: &char| {
        used += c.width().unwrap_or(0);
        used < columns
    };
    let spans = line.spans.into_iter().map(|span| {
        Span::styled(
            span.content
                .replace('\t', "    ")
                .chars()
                .take_while(&mut fits)
                .collect::<String>(),
            span.style,
        )
    });
    Line::from_iter(spans).style(line.style)
}

fn write(out: &mut Vec<u8>, line: &Line<'_>) -> io::Result<()> {
    for span in &line.spans {
        let text = crate::views::inert(&span.content).replace('\n', " ");
        queue!(
            out,
            PrintStyledContent(line.style.patch(span.style).into_crossterm().apply(text))
        )?;
    }
    Ok(())
}

impl Screen {
    pub fn open() -> io::Result<Self> {
        terminal::enable_raw_mode()?;
        execute!(io::stdout(), EnableBracketedPaste)?;
        Ok(Self {
            finished: Vec::new(),
            shown: Frame::default(),
        })
    }

    pub fn print(&mut self, lines: Vec<Line<'static>>) {
        self.finished.extend(lines);
    }

    /// One write, inside a synchronised update, so that nothing flickers.
    pub fn draw(&mut self, mut frame: Frame) -> io::Result<()> {
        let ((columns, _), mut out) = (size(), Vec::new());
        frame.lines = frame
            .lines
            .into_iter()
            .map(|line| clipped(line, columns))
            .collect();
        if frame == self.shown && self.finished.is_empty() {
            return Ok(());
        }
        // In a window that has become narrower, the old lines take more rows than they did.
        let (row, column) = self.shown.cursor;
        let above: usize = self
            .shown
            .lines
            .iter()
            .take(row)
            .map(|line| line.width().div_ceil(columns).max(1))
            .sum();
        let up = |rows: usize| (rows > 0).then_some(MoveUp(rows as u16));
        queue!(out, BeginSynchronizedUpdate, MoveToColumn(0))?;
        up(above + column / columns)
            .into_iter()
            .try_for_each(|up| queue!(out, up))?;
        // Clearing from the top left corner makes some terminals push the screen into the scrollback.
        queue!(
            out,
            Clear(ClearType::UntilNewLine),
            MoveToColumn(1),
            Clear(ClearType::FromCursorDown),
            MoveToColumn(0)
        )?;
        for line in self.finished.drain(..) {
            write(&mut out, &line).and_then(|()| out.write_all(b"\r\n"))?;
        }
        for (n, line) in frame.lines.iter().enumerate() {
            out.write_all(if n == 0 { b"" } else { b"\r\n" })
                .and_then(|()| write(&mut out, line))?;
        }
        up(frame.lines.len().saturating_sub(frame.cursor.0 + 1))
            .into_iter()
            .try_for_each(|up| queue!(out, up))?;
        queue!(
            out,
            MoveToColumn(frame.cursor.1 as u16),
            EndSynchronizedUpdate
        )?;
        self.shown = frame;
        io::stdout()
            .write_all(&out)
            .and_then(|()| io::stdout().flush())
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        self.draw(Frame::default()).ok();
        restore();
    }
}
