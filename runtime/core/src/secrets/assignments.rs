//! Reads a `.env` file as widely as any program might, since a value that is missed is not masked.

use std::ops::Range;

const QUOTES: [(char, char); 5] = [('"', '"'), ('\'', '\''), ('`', '`'), ('“', '”'), ('‘', '’')];

/// Each name, its value as written, and the text from the name to the value's end. A line that can be read in two
/// ways is given in both, and so are the lines inside a quoted value, since its quote may be an apostrophe.
pub fn assignments(text: &str) -> Vec<(&str, &str, &str)> {
    let (mut found, mut quoted_until) = (Vec::new(), 0);
    for start in [0]
        .into_iter()
        .chain(text.match_indices(['\n', '\r']).map(|(at, _)| at + 1))
    {
        let from = text[start..].trim_start_matches(is_blank);
        let from = from
            .strip_prefix("export")
            .filter(|rest| rest.starts_with(is_blank))
            .unwrap_or(from);
        let from = from.trim_start_matches(is_blank);
        let Some(line) = from
            .split(['\n', '\r'])
            .next()
            .filter(|line| !line.starts_with('#'))
        else {
            continue;
        };
        let is_name = |name: &str| {
            name.trim_end()
                .chars()
                .all(|c| c.is_alphanumeric() || "_-.".contains(c))
        };
        let with_colon = (line.split_once([':', '：'])).filter(|(name, after)| {
            start >= quoted_until && is_name(name) && !after.starts_with(['=', '/'])
        });
        for (name, after) in line.split_once(['=', '＝']).into_iter().chain(with_colon) {
            let value = value_at(from, line, line.len() - after.trim_start().len());
            quoted_until = quoted_until.max(text.len() - from.len() + value.end);
            found.push((name.trim(), &from[value.clone()], &from[..value.end]));
        }
    }
    found
}

fn is_blank(c: char) -> bool {
    c.is_whitespace() && c != '\n' && c != '\r'
}

/// `from` runs from the start of `line` to the end of the file.
fn value_at(from: &str, line: &str, start: usize) -> Range<usize> {
    let quoted = QUOTES.iter().find_map(|&(opening, closing)| {
        let start = line.len() - line[start..].strip_prefix(opening)?.len();
        let body = &from[start..];
        let end = body
            .match_indices(closing)
            .find(|(at, _)| closing != '"' || !body[..*at].ends_with('\\'))?
            .0;
        Some(start..start + end)
    });
    quoted.unwrap_or_else(|| {
        let comment = line
            .match_indices('#')
            .map(|(at, _)| at)
            .find(|at| *at > start && line[..*at].ends_with(is_blank));
        start..start + line[start..comment.unwrap_or(line.len())].trim_end().len()
    })
}
