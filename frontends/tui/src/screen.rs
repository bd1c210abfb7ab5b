//! The terminal: raw while troupe has it, and restored however troupe ends.
//!
//! ratatui's inline viewport has a fixed height and clears the screen on a resize, so the live lines are
//! placed here, relative to the cursor. A finished line that is too long is left for the terminal to wrap.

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
use troupe::task::OrTrace;
use unicode_width::UnicodeWidthChar;

/// A place among some lines, counted from 0.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Position {
    pub row: usize,
    pub column: usize,
}

/// How much a terminal shows.
pub struct Size {
    pub columns: usize,
    pub rows: usize,
}

/// The live lines below the scrollback, and the cursor's place in them.
#[derive(Default, PartialEq)]
pub struct Frame {
    pub lines: Vec<Line<'static>>,
    pub cursor: Position,
}

/// The terminal in raw mode. Dropping it erases the live lines and restores the terminal.
pub struct Screen {
    /// Lines that go into the scrollback at the next drawing.
    finished: Vec<Line<'static>>,
    shown: Frame,
    /// The bell rings at the next drawing.
    rings: bool,
}

fn restore() {
    execute!(
        io::stdout(),
        EndSynchronizedUpdate,
        DisableBracketedPaste,
        Show
    )
    .or_trace("restoring the terminal");
    terminal::disable_raw_mode().or_trace("leaving raw mode");
}

/// The terminal's size, or 80 by 24 if that is unknown or too small to draw in.
pub fn size() -> Size {
    match terminal::size() {
        Ok((columns, rows)) if columns > 9 && rows > 2 => Size {
            columns: columns.into(),
            rows: rows.into(),
        },
        _ => Size {
            columns: 80,
            rows: 24,
        },
    }
}

/// Cuts a line where it would wrap.
fn clipped(line: Line<'static>, columns: usize) -> Line<'static> {
    let mut used = 0;
    let mut fits = |c: &char| {
        used += c.width().unwrap_or(0);
        used < columns
    };
    let spans = line.spans.into_iter().map(|span| {
        let expanded = span.content.replace('\t', "    ");
        let kept: String = expanded.chars().take_while(&mut fits).collect();
        Span::styled(kept, span.style)
    });
    Line::from_iter(spans).style(line.style)
}

fn write_line(out: &mut Vec<u8>, line: &Line<'_>) -> io::Result<()> {
    for span in &line.spans {
        let text = troupe_views::inert(&span.content).replace('\n', " ");
        let styled = line.style.patch(span.style).into_crossterm().apply(text);
        queue!(out, PrintStyledContent(styled))?;
    }
    Ok(())
}

fn move_up(out: &mut Vec<u8>, rows: usize) -> io::Result<()> {
    // Terminals take a move of 0 rows as one of 1.
    if rows > 0 {
        queue!(out, MoveUp(rows as u16))?;
    }
    Ok(())
}

impl Frame {
    /// Writes the lines, and puts the cursor in its place.
    fn write(&self, out: &mut Vec<u8>) -> io::Result<()> {
        for (index, line) in self.lines.iter().enumerate() {
            if index > 0 {
                out.write_all(b"\r\n")?;
            }
            write_line(out, line)?;
        }
        move_up(out, self.lines.len().saturating_sub(self.cursor.row + 1))?;
        queue!(out, MoveToColumn(self.cursor.column as u16))?;
        Ok(())
    }

    /// Erases the lines as they were written, and leaves the cursor where they began.
    fn erase(&self, out: &mut Vec<u8>, columns: usize) -> io::Result<()> {
        // In a window that has become narrower, the old lines take more rows than they did.
        let rows_above: usize = self
            .lines
            .iter()
            .take(self.cursor.row)
            .map(|line| line.width().div_ceil(columns).max(1))
            .sum();
        queue!(out, MoveToColumn(0))?;
        move_up(out, rows_above + self.cursor.column / columns)?;
        // Clearing from the top left corner makes some terminals push the screen into the scrollback.
        queue!(
            out,
            Clear(ClearType::UntilNewLine),
            MoveToColumn(1),
            Clear(ClearType::FromCursorDown),
            MoveToColumn(0)
        )?;
        Ok(())
    }
}

impl Screen {
    pub fn open() -> io::Result<Self> {
        terminal::enable_raw_mode()?;
        execute!(io::stdout(), EnableBracketedPaste)?;
        Ok(Self {
            finished: Vec::new(),
            shown: Frame::default(),
            rings: false,
        })
    }

    /// Adds lines to the scrollback, at the next drawing.
    pub fn print(&mut self, lines: Vec<Line<'static>>) {
        self.finished.extend(lines);
    }

    pub fn ring(&mut self) {
        self.rings = true;
    }

    /// Prints the finished lines, and `frame` below them in place of the last one. That is one write, inside
    /// a synchronised update, so that nothing flickers.
    pub fn draw(&mut self, mut frame: Frame) -> io::Result<()> {
        let columns = size().columns;
        frame.lines = frame
            .lines
            .into_iter()
            .map(|line| clipped(line, columns))
            .collect();
        if frame == self.shown && self.finished.is_empty() && !self.rings {
            return Ok(());
        }
        let mut out: Vec<u8> = Vec::new();
        queue!(out, BeginSynchronizedUpdate)?;
        self.shown.erase(&mut out, columns)?;
        for line in self.finished.drain(..) {
            write_line(&mut out, &line)?;
            out.write_all(b"\r\n")?;
        }
        frame.write(&mut out)?;
        queue!(out, EndSynchronizedUpdate)?;
        out.extend(std::mem::take(&mut self.rings).then_some(b'\x07'));
        self.shown = frame;
        io::stdout().write_all(&out)?;
        io::stdout().flush()
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        self.draw(Frame::default())
            .or_trace("erasing the live lines");
        restore();
    }
}
