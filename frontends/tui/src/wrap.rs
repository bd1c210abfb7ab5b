//! Breaks prose between its words.

use ratatui::{
    style::Style,
    text::{Line, Span},
};
use troupe::text::is_cjk;
use unicode_width::UnicodeWidthChar;

/// No row begins with one of these.
const CLOSING: &str = "，。、；：！？）》」』”’…,.;:!?)";

/// The line as rows of at most `columns`. A longer word, such as an address, is left whole for the terminal to wrap.
pub fn wrapped(line: Line<'static>, columns: usize) -> Vec<Line<'static>> {
    if line.width() <= columns {
        return vec![line];
    }
    let styled = |span: &Span<'_>| -> Vec<(char, Style)> {
        span.content.chars().map(|c| (c, span.style)).collect()
    };
    let cells: Vec<(char, Style)> = line.spans.iter().flat_map(styled).collect();
    let marks = cells.iter().take_while(|(c, _)| " •>│".contains(*c));
    let indent = marks.count().min(columns / 4);
    let mut rows = Vec::new();
    let mut row = Line::default().style(line.style);
    let mut used = 0;
    for word in cells.chunk_by(|(before, _), (after, _)| !may_break(*before, *after)) {
        let width: usize = word.iter().filter_map(|(c, _)| c.width()).sum();
        let spaces = word.iter().rev().take_while(|(c, _)| *c == ' ').count();
        if used > indent && used + width - spaces > columns {
            let next = Line::from(" ".repeat(indent)).style(line.style);
            rows.push(without_end_spaces(std::mem::replace(&mut row, next)));
            used = indent;
        }
        used += width;
        for piece in word.chunk_by(|a, b| a.1 == b.1) {
            let text: String = piece.iter().map(|(c, _)| c).collect();
            row.push_span(Span::styled(text, piece[0].1));
        }
    }
    rows.push(without_end_spaces(row));
    rows
}

fn may_break(before: char, after: char) -> bool {
    let is_gap = before == ' ' || is_cjk(before) || is_cjk(after) && before.is_alphanumeric();
    let ends_clause = !before.is_ascii() && CLOSING.contains(before) && before.width() == Some(2);
    after != ' ' && (before == ' ' || (is_gap || ends_clause) && !CLOSING.contains(after))
}

fn without_end_spaces(mut row: Line<'static>) -> Line<'static> {
    if let Some(last) = row.spans.last_mut() {
        last.content = last.content.trim_end().to_owned().into();
    }
    row
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rows(text: &str, columns: usize) -> Vec<String> {
        let rows = wrapped(text.to_owned().into(), columns);
        rows.iter().map(ToString::to_string).collect()
    }

    #[test]
    fn a_row_ends_between_words_and_never_before_a_full_stop() {
        assert_eq!(rows("• one two three", 10), ["• one two", "  three"]);
        assert_eq!(rows("一二三。四", 6), ["一二", "三。四"]);
    }

    #[test]
    fn any_text_loses_only_spaces() {
        let bare = |text: &str| text.replace(char::is_whitespace, "");
        for text in troupe_mangle::mangled(&["• 中文，and words https://a.example/long "], 1000)
        {
            assert_eq!(bare(&rows(&text, 12).concat()), bare(&text));
        }
    }
}
