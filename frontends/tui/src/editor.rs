//! The input: several lines, with a history.

use crate::screen::Position;
use serde::{Deserialize, Serialize};
use std::path::PathBuf;
use troupe::task::OrTrace;
use unicode_width::UnicodeWidthChar;

const HISTORY_PROMPTS: usize = 200;
/// A longer prompt is not kept in the history.
const HISTORY_PROMPT_BYTES: usize = 10_000;
/// A huge paste is laid out only about this far to each side of the cursor.
const LAYOUT_BYTES: usize = 20_000;

/// Earlier prompts, oldest first.
#[derive(Default, Serialize, Deserialize)]
struct History {
    prompts: Vec<String>,
}

/// The text that is being typed.
#[derive(Default)]
pub struct Editor {
    text: String,
    /// A byte offset into `text`.
    cursor: usize,
    history: History,
    /// Where the history is saved. A file that could not be read, such as a newer troupe's, is left alone.
    history_file: Option<PathBuf>,
    browsing: Option<Browsing>,
}

/// A place in the history.
struct Browsing {
    /// How far back it is: 1 is the latest prompt.
    steps_back: usize,
    /// What was being typed before.
    draft: String,
}

/// The text, wrapped into rows.
pub struct Layout {
    pub rows: Vec<String>,
    /// Where the cursor is in `rows`.
    pub cursor: Position,
}

/// Where the cursor moves to, or how far a deletion reaches.
#[derive(Clone, Copy)]
pub enum Motion {
    Left,
    Right,
    WordLeft,
    WordRight,
    LineStart,
    LineEnd,
}

/// Whether the cursor may stop before `c`. A combining mark or a joiner belongs to the character before it.
fn stands_alone(c: char) -> bool {
    c.width() != Some(0)
}

/// What is drawn for `c`.
fn displayed(c: char) -> char {
    match c {
        '\t' => ' ',
        c if c.is_control() && c != '\n' => char::REPLACEMENT_CHARACTER,
        c => c,
    }
}

impl Editor {
    /// An empty editor whose history is kept in `history_file`.
    pub fn with_history(history_file: PathBuf) -> Self {
        let stored = troupe::config::read_json::<History>(&history_file);
        let Some(stored) = stored.or_trace("reading the prompt history") else {
            return Self::default();
        };
        Self {
            history: stored.unwrap_or_default(),
            history_file: Some(history_file),
            ..Self::default()
        }
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn insert(&mut self, text: &str) {
        self.text.insert_str(self.cursor, text);
        self.cursor += text.len();
    }

    pub fn insert_char(&mut self, c: char) {
        self.insert(c.encode_utf8(&mut [0; 4]));
    }

    /// Empties the editor, and gives what it held.
    pub fn take(&mut self) -> String {
        self.cursor = 0;
        self.browsing = None;
        std::mem::take(&mut self.text)
    }

    /// Makes `prompt` the latest of the history, and saves that.
    pub fn remember(&mut self, prompt: &str) {
        let prompts = &mut self.history.prompts;
        prompts.retain(|known| known != prompt);
        if prompt.len() <= HISTORY_PROMPT_BYTES {
            prompts.push(prompt.to_owned());
        }
        prompts.drain(..prompts.len().saturating_sub(HISTORY_PROMPTS));
        if let Some(file) = &self.history_file {
            troupe::config::write_json(file, &self.history).or_trace("saving the prompt history");
        }
    }

    /// The word that ends at the cursor.
    pub fn word(&self) -> &str {
        self.text[..self.cursor]
            .rsplit(char::is_whitespace)
            .next()
            .unwrap_or_default()
    }

    pub fn replace_word(&mut self, with: &str) {
        let start = self.cursor - self.word().len();
        self.text.replace_range(start..self.cursor, with);
        self.cursor = start + with.len();
    }

    /// The byte offset that `motion` leads to.
    fn target(&self, motion: Motion) -> usize {
        let (before, after) = self.text.split_at(self.cursor);
        let is_in_word = |c: char| !c.is_whitespace();
        match motion {
            Motion::Left => before.rfind(stands_alone).unwrap_or(0),
            Motion::Right => {
                let next = after.char_indices().skip(1).find(|(_, c)| stands_alone(*c));
                self.cursor + next.map_or(after.len(), |(at, _)| at)
            }
            Motion::WordLeft => before.trim_end().trim_end_matches(is_in_word).len(),
            Motion::WordRight => {
                let rest = after.trim_start().trim_start_matches(is_in_word);
                self.text.len() - rest.len()
            }
            Motion::LineStart => before.rfind('\n').map_or(0, |at| at + 1),
            Motion::LineEnd => self.cursor + after.find('\n').unwrap_or(after.len()),
        }
    }

    pub fn move_cursor(&mut self, motion: Motion) {
        self.cursor = self.target(motion);
    }

    /// Deletes what lies between the cursor and where `motion` leads.
    pub fn delete(&mut self, motion: Motion) {
        let target = self.target(motion);
        let start = target.min(self.cursor);
        let end = target.max(self.cursor);
        self.text.drain(start..end);
        self.cursor = start;
    }

    /// Moves up a line, or from the first line to an earlier prompt.
    pub fn up(&mut self) {
        let line_start = self.target(Motion::LineStart);
        if line_start > 0 {
            self.move_to_line_at(line_start - 1);
        } else {
            self.recall((self.steps_back() + 1).min(self.history.prompts.len()));
        }
    }

    /// Moves down a line, or from the last line to a later prompt.
    pub fn down(&mut self) {
        let line_end = self.target(Motion::LineEnd);
        if line_end < self.text.len() {
            self.move_to_line_at(line_end + 1);
        } else {
            self.recall(self.steps_back().saturating_sub(1));
        }
    }

    /// Moves to the line that holds the byte `offset`, keeping the column if that line is long enough.
    fn move_to_line_at(&mut self, offset: usize) {
        let before_cursor = &self.text[self.target(Motion::LineStart)..self.cursor];
        let column = before_cursor.chars().count();
        self.cursor = offset;
        let start = self.target(Motion::LineStart);
        let end = self.target(Motion::LineEnd);
        let at_column = self.text[start..end].char_indices().nth(column);
        self.cursor = at_column.map_or(end, |(at, _)| start + at);
    }

    fn steps_back(&self) -> usize {
        self.browsing
            .as_ref()
            .map_or(0, |browsing| browsing.steps_back)
    }

    /// Shows the prompt that is `steps_back` in the history, or for 0 the draft.
    fn recall(&mut self, steps_back: usize) {
        let draft = match self.browsing.take() {
            Some(browsing) => browsing.draft,
            None => std::mem::take(&mut self.text),
        };
        if steps_back == 0 {
            self.text = draft;
        } else {
            let prompt = self.history.prompts.iter().rev().nth(steps_back - 1);
            self.text = prompt.unwrap_or(&draft).clone();
            self.browsing = Some(Browsing { steps_back, draft });
        }
        self.cursor = self.text.len();
    }

    /// Wraps the text at `columns`, and gives at most `most` rows around the cursor.
    pub fn layout(&self, columns: usize, most: usize) -> Layout {
        let start = self
            .text
            .floor_char_boundary(self.cursor.saturating_sub(LAYOUT_BYTES));
        let near_cursor = troupe::text::head(&self.text[start..], 2 * LAYOUT_BYTES);
        // It ends the last row, and gives a cursor at the end of the text a place.
        let final_newline = (self.text.len() - start, '\n');
        let mut rows = Vec::new();
        let mut row = String::new();
        let mut used = 0;
        let mut cursor = Position::default();
        for (at, c) in near_cursor.char_indices().chain([final_newline]) {
            let shown = displayed(c);
            let width = shown.width().unwrap_or(0);
            if used + width > columns {
                rows.push(std::mem::take(&mut row));
                used = 0;
            }
            if start + at == self.cursor {
                cursor = Position {
                    row: rows.len(),
                    column: used,
                };
            }
            if c == '\n' {
                rows.push(std::mem::take(&mut row));
                used = 0;
            } else {
                row.push(shown);
                used += width;
            }
        }
        let first = (cursor.row + 1).saturating_sub(most);
        cursor.row -= first;
        Layout {
            rows: rows.into_iter().skip(first).take(most).collect(),
            cursor,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Motion::*, *};
    use unicode_width::UnicodeWidthStr;

    fn edit_at_random(editor: &mut Editor, random: &mut fastrand::Rng) {
        let motion = random
            .choice([Left, Right, WordLeft, WordRight, LineStart, LineEnd])
            .unwrap();
        match random.u8(..6) {
            0 => editor.delete(motion),
            1 if random.bool() => editor.up(),
            1 => editor.down(),
            2 => editor.replace_word("词"),
            _ => editor.move_cursor(motion),
        }
    }

    #[test]
    fn whatever_is_typed_the_cursor_stays_on_the_rows_shown() {
        let samples = ["修改 e\u{301} 它们\n\tnext  line"];
        for (seed, text) in (0..).zip(troupe_mangle::mangled(&samples, 1000)) {
            let mut editor = Editor::default();
            let mut random = fastrand::Rng::with_seed(seed);
            for piece in troupe_mangle::pieces(&text, seed).take(20) {
                editor.insert(piece);
                edit_at_random(&mut editor, &mut random);
                let Layout { rows, cursor } = editor.layout(10, 3);
                assert!(cursor.row < rows.len(), "{text:?}");
                assert!(cursor.column <= 10, "{text:?}");
                assert!(rows.len() <= 3, "{text:?}");
                assert!(rows.iter().all(|row| row.width() <= 10), "{rows:?}");
            }
        }
    }

    #[test]
    fn a_history_of_a_newer_format_is_not_overwritten() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("history.json");
        let newer = r#"{"format": 99, "prompts": ["kept"]}"#;
        std::fs::write(&file, newer).unwrap();
        Editor::with_history(file.clone()).remember("new");
        assert_eq!(std::fs::read_to_string(file).unwrap(), newer);
    }
}
