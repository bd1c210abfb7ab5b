//! Finds text that differs from what was asked for only in its whitespace or its quotes.

use std::ops::Range;

/// Enough to tell a model that its text is ambiguous, and where.
const MAX_MATCHES: usize = 100;

pub fn is_quote(c: char) -> bool {
    matches!(c, '"' | '\'' | '‘' | '’' | '“' | '”')
}

/// Whitespace, and also what looks like a space or like nothing.
pub fn is_space(c: char) -> bool {
    c.is_whitespace() || matches!(c, '\u{200b}' | '\u{feff}')
}

fn is_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// Calls `emit` with each character that counts, and the offset that it stands for.
///
/// All quotes are one. Blank lines are gone, and so is all space but that between two words.
fn fold(text: &str, mut emit: impl FnMut(char, usize)) {
    let mut previous = None;
    let mut gap = None;
    for (at, c) in text.char_indices() {
        if is_space(c) {
            gap = Some(if c == '\n' { '\n' } else { gap.unwrap_or(' ') });
            continue;
        }
        match (previous, gap.take()) {
            (Some(_), Some('\n')) => emit('\n', at),
            (Some(previous), Some(_)) if is_word(previous) && is_word(c) => emit(' ', at),
            _ => {}
        }
        emit(if is_quote(c) { '"' } else { c }, at);
        previous = Some(c);
    }
}

/// A form of a text that is the same for two texts that match loosely.
pub fn key(text: &str) -> String {
    let mut key = String::new();
    fold(text, |c, _| key.push(c));
    key
}

/// Where `wanted` matches, from its first visible character to its last.
pub fn find(text: &str, wanted: &str) -> Vec<Range<usize>> {
    let must_end_line = wanted.trim_end_matches([' ', '\t']).ends_with('\n');
    let must_start_line = wanted.trim_start_matches([' ', '\t']).starts_with('\n');
    let wanted = key(wanted);
    let Some(first) = wanted.chars().next() else {
        return Vec::new();
    };
    let last = wanted.chars().next_back().unwrap_or(first);
    let mut folded = String::with_capacity(text.len());
    let mut offsets: Vec<usize> = Vec::with_capacity(text.len());
    fold(text, |c, at| {
        folded.push(c);
        offsets.resize(folded.len(), at);
    });
    let mut found = Vec::new();
    let mut from = 0;
    let mut tried = 0;
    while tried < MAX_MATCHES * 100
        && found.len() < MAX_MATCHES
        && let Some(start) = folded[from..].find(&wanted).map(|n| from + n)
    {
        tried += 1;
        from = start + first.len_utf8();
        let end = start + wanted.len();
        let before = folded[..start].chars().next_back().unwrap_or('\n');
        let after = folded[end..].chars().next().unwrap_or('\n');
        let splits_word = |a: char, b: char| a.is_ascii() && is_word(a) && is_word(b);
        let is_partial = must_start_line && before != '\n' || must_end_line && after != '\n';
        if !is_partial && !splits_word(first, before) && !splits_word(last, after) {
            found.push(offsets[start]..text.ceil_char_boundary(offsets[end - 1] + 1));
        }
    }
    found
}
