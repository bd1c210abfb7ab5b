//! Reads a `.env` file as widely as any program might, since a value that is missed is not masked.

const QUOTES: [(char, char); 5] = [('"', '"'), ('\'', '\''), ('`', '`'), ('“', '”'), ('‘', '’')];

/// Each name, its value as written, and the text from the name to the value's end. The lines inside a quoted value
/// are read too, since its quote may be an apostrophe.
pub fn assignments(text: &str) -> impl Iterator<Item = (&str, &str, &str)> {
    let starts = [0].into_iter().chain(text.match_indices(['\n', '\r']).map(|(at, _)| at + 1));
    starts.filter_map(|start| assignment(text[start..].trim_start_matches(is_blank)))
}

fn is_blank(c: char) -> bool {
    c.is_whitespace() && c != '\n' && c != '\r'
}

/// `from` runs from the start of a line to the end of the file.
fn assignment(from: &str) -> Option<(&str, &str, &str)> {
    let from = from
        .strip_prefix("export")
        .filter(|rest| rest.starts_with(is_blank))
        .unwrap_or(from)
        .trim_start_matches(is_blank);
    let line = from.split(['\n', '\r']).next().filter(|line| !line.starts_with('#'))?;
    let is_name = |name: &str| name.trim_end().chars().all(|c| c.is_alphanumeric() || "_-.".contains(c));
    let with_colon =
        line.split_once([':', '：']).filter(|(name, after)| is_name(name) && !after.starts_with(['=', '/']));
    let (name, after) = with_colon.or_else(|| line.split_once(['=', '＝']))?;
    let start = line.len() - after.trim_start().len();
    let quoted = QUOTES.iter().find_map(|&(opening, closing)| {
        let start = line.len() - line[start..].strip_prefix(opening)?.len();
        let body = &from[start..];
        let end = body.match_indices(closing).find(|(at, _)| closing != '"' || !body[..*at].ends_with('\\'))?.0;
        Some(start..start + end)
    });
    let bare = || {
        let comment =
            line.match_indices('#').map(|(at, _)| at).find(|at| *at > start && line[..*at].ends_with(is_blank));
        start..start + line[start..comment.unwrap_or(line.len())].trim_end().len()
    };
    let value = quoted.unwrap_or_else(bare);
    Some((name.trim(), &from[value.clone()], &from[..value.end]))
}
