//! The input: several lines, with a history.

use serde::{Deserialize, Serialize};
use std::path::PathBuf;
use unicode_width::UnicodeWidthChar;

const KEPT: usize = 200;
const LONGEST_KEPT: usize = 10_000;

#[derive(Default, Serialize, Deserialize)]
struct History {
    prompts: Vec<String>,
}

#[derive(Default)]
pub struct Editor {
    text: String,
    cursor: usize,
    history: History,
    file: PathBuf,
    /// How far back in the history, and what was being typed before.
    browsing: Option<(usize, String)>,
}

#[derive(Clone, Copy)]
pub enum Motion {
    Left,
    Right,
    WordLeft,
    WordRight,
    LineStart,
    LineEnd,
}

/// A combining mark or a joiner belongs to the character before it.
fn stands_alone(c: char) -> bool {
    c.width() != Some(0)
}

impl Editor {
    pub fn with_history(file: PathBuf) -> Self {
        Self {
            history: troupe_config::read_json(&file)
                .ok()
                .flatten()
                .unwrap_or_default(),
            file,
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

    pub fn take(&mut self) -> String {
        (self.cursor, self.browsing) = (0, None);
        std::mem::take(&mut self.text)
    }

    pub fn remember(&mut self, prompt: &str) {
        let prompts = &mut self.history.prompts;
        prompts.retain(|known| known != prompt);
        prompts.extend((prompt.len() <= LONGEST_KEPT).then(|| prompt.to_owned()));
        prompts.drain(..prompts.len().saturating_sub(KEPT));
        troupe_config::write_json(&self.file, &self.history).ok();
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

    fn target(&self, motion: Motion) -> usize {
        let (before, after) = self.text.split_at(self.cursor);
        match motion {
            Motion::Left => before.rfind(stands_alone).unwrap_or(0),
            Motion::Right => {
                self.cursor
                    + after
                        .char_indices()
                        .skip(1)
                        .find(|(_, c)| stands_alone(*c))
                        .map_or(after.len(), |(at, _)| at)
            }
            Motion::WordLeft => before
                .trim_end()
                .trim_end_matches(|c: char| !c.is_whitespace())
                .len(),
            Motion::WordRight => {
                self.text.len()
                    - after
                        .trim_start()
                        .trim_start_matches(|c: char| !c.is_whitespace())
                        .len()
            }
            Motion::LineStart => before.rfind('\n').map_or(0, |at| at + 1),
            Motion::LineEnd => self.cursor + after.find('\n').unwrap_or(after.len()),
        }
    }

    pub fn go(&mut self, motion: Motion) {
        self.cursor = self.target(motion);
    }

    pub fn delete(&mut self, motion: Motion) {
        let target = self.target(motion);
        self.text
            .drain(target.min(self.cursor)..target.max(self.cursor));
        self.cursor = target.min(self.cursor);
    }

    /// To the next line up or down, or past the first or the last, through the history.
    pub fn vertical(&mut self, up: bool) {
        let (start, end) = (self.target(Motion::LineStart), self.target(Motion::LineEnd));
        if let Some(inside) = if up {
            start.checked_sub(1)
        } else {
            (end < self.text.len()).then_some(end + 1)
        } {
            let column = self.text[start..self.cursor].chars().count();
            self.cursor = inside;
            let (start, end) = (self.target(Motion::LineStart), self.target(Motion::LineEnd));
            self.cursor = self.text[start..end]
                .char_indices()
                .nth(column)
                .map_or(end, |(at, _)| start + at);
            return;
        }
        let (back, draft) = self.browsing.take().unwrap_or((0, self.text.clone()));
        let back = if up {
            (back + 1).min(self.history.prompts.len())
        } else {
            back.saturating_sub(1)
        };
        self.text = back
            .checked_sub(1)
            .and_then(|n| self.history.prompts.iter().rev().nth(n))
            .unwrap_or(&draft)
            .clone();
        (self.cursor, self.browsing) = (self.text.len(), (back > 0).then_some((back, draft)));
    }

    /// At most `most` rows around the cursor, and the cursor's row and column in them.
    pub fn rows(&self, columns: usize, most: usize) -> (Vec<String>, (usize, usize)) {
        let (mut rows, mut used, mut cursor) = (vec![String::new()], 0, (0, 0));
        // A huge paste is laid out only near the cursor.
        let start = self
            .text
            .floor_char_boundary(self.cursor.saturating_sub(20_000));
        for (at, c) in troupe_core::text::head(&self.text[start..], 40_000)
            .char_indices()
            .chain([(self.text.len() - start, '\n')])
        {
            let shown = if c == '\t' {
                ' '
            } else if c.is_control() && c != '\n' {
                '\u{fffd}'
            } else {
                c
            };
            let width = shown.width().unwrap_or(0);
            if used + width > columns {
                rows.push(String::new());
                used = 0;
            }
            if start + at == self.cursor {
                cursor = (rows.len() - 1, used);
            }
            used = if c == '\n' { 0 } else { used + width };
            if c == '\n' {
                rows.push(String::new())
            } else {
                rows.last_mut().into_iter().for_each(|row| row.push(shown))
            }
        }
        rows.pop();
        let first = (cursor.0 + 1).saturating_sub(most);
        (
            rows.into_iter().skip(first).take(most).collect(),
            (cursor.0 - first, cursor.1),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::{Motion::*, *};
    use unicode_width::UnicodeWidthStr;

    #[test]
    fn whatever_is_typed_the_cursor_stays_on_the_rows_shown() {
        for (seed, text) in (0..).zip(troupe_mangle::mangled(
            &["修改 e\u{301} 它们\n\tnext  line"],
            1000,
        )) {
            let (mut editor, mut random) = (Editor::default(), fastrand::Rng::with_seed(seed));
            for piece in troupe_mangle::pieces(&text, seed).take(20) {
                editor.insert(piece);
                let motion = random
                    .choice([Left, Right, WordLeft, WordRight, LineStart, LineEnd])
                    .unwrap();
                match random.u8(..6) {
                    0 => editor.delete(motion),
                    1 => editor.vertical(random.bool()),
                    2 => editor.replace_word("词"),
                    _ => editor.go(motion),
                }
                let (rows, (row, column)) = editor.rows(10, 3);
                assert!(
                    row < rows.len() && rows.len() <= 3 && column <= 10,
                    "{text:?}"
                );
                assert!(rows.iter().all(|row| row.width() <= 10), "{rows:?}");
            }
        }
    }
}
