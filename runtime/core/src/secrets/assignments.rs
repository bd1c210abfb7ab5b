//! Reads a `.env` file as widely as any program might, since a value that is missed is not masked.

use std::ops::Range;

const QUOTES: [(char, char); 5] = [('"', '"'), ('\'', '\''), ('`', '`'), ('“', '”'), ('‘', '’')];

/// One variable of a `.env` file.
pub struct Variable<'a> {
    pub name: &'a str,
    /// As it is written, without its quotes.
    pub value: &'a str,
    /// From the name to the value's end.
    pub text: &'a str,
}

/// The variables of a file. A line that can be read in two ways is given in both, and so are the
/// lines inside a quoted value, since its quote may be an apostrophe.
pub fn assignments(text: &str) -> Vec<Variable<'_>> {
    let mut found = Vec::new();
    let mut quoted_until = 0;
    let later_lines = text.match_indices(['\n', '\r']).map(|(at, _)| at + 1);
    for start in std::iter::once(0).chain(later_lines) {
        let from = without_export(&text[start..]);
        let line = from.split(['\n', '\r']).next().unwrap_or_default();
        if line.starts_with('#') {
            continue;
        }
        let with_equals = line.split_once(['=', '＝']);
        let with_colon = if start >= quoted_until {
            split_at_colon(line)
        } else {
            None
        };
        for (name, after) in [with_equals, with_colon].into_iter().flatten() {
            let value = value_at(from, line, line.len() - after.trim_start().len());
            quoted_until = quoted_until.max(text.len() - from.len() + value.end);
            found.push(Variable {
                name: name.trim(),
                value: &from[value.clone()],
                text: &from[..value.end],
            });
        }
    }
    found
}

/// Skips a line's indentation, and the word `export`.
fn without_export(text: &str) -> &str {
    let text = text.trim_start_matches(is_blank);
    match text.strip_prefix("export") {
        Some(rest) if rest.starts_with(is_blank) => rest.trim_start_matches(is_blank),
        _ => text,
    }
}

/// Splits `NAME: value`, but not `:=` or a URL.
fn split_at_colon(line: &str) -> Option<(&str, &str)> {
    let (name, after) = line.split_once([':', '：'])?;
    let is_name = name
        .trim_end()
        .chars()
        .all(|c| c.is_alphanumeric() || "_-.".contains(c));
    (is_name && !after.starts_with(['=', '/'])).then_some((name, after))
}

fn is_blank(c: char) -> bool {
    c.is_whitespace() && c != '\n' && c != '\r'
}

/// Where the value that begins at `start` lies in `from`, which runs from the start of `line` to the
/// end of the file.
fn value_at(from: &str, line: &str, start: usize) -> Range<usize> {
    if let Some(quoted) = quoted_value_at(from, line, start) {
        return quoted;
    }
    let comment = line
        .match_indices('#')
        .map(|(at, _)| at)
        .find(|at| *at > start && line[..*at].ends_with(is_blank));
    let value = line[start..comment.unwrap_or(line.len())].trim_end();
    start..start + value.len()
}

fn quoted_value_at(from: &str, line: &str, start: usize) -> Option<Range<usize>> {
    QUOTES.iter().find_map(|&(opening, closing)| {
        let start = line.len() - line[start..].strip_prefix(opening)?.len();
        let body = &from[start..];
        let is_escaped = |at: usize| closing == '"' && body[..at].ends_with('\\');
        let (end, _) = body
            .match_indices(closing)
            .find(|(at, _)| !is_escaped(*at))?;
        Some(start..start + end)
    })
}
