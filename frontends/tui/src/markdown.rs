//! Markdown a line at a time, so that each can go into the scrollback as soon as it is whole. Only a table waits for
//! its end.

use crate::{table, wrap::wrapped};
use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};
use ratatui::{
    style::{Style, Stylize},
    text::{Line, Span},
};
use troupe_views::{
    emphasis::{SPACER, with_spacers},
    highlight::{Token, tokens},
};

/// Renders the lines of one Markdown text, in order.
#[derive(Default)]
pub struct Markdown {
    /// The fence of the code block that is open.
    fence: Option<Fence>,
    /// The lines so far of what may be a table.
    rows: Vec<String>,
}

struct Fence {
    /// Its backticks or tildes.
    marks: String,
    language: String,
}

/// A line of a diff, coloured by its first character.
pub fn diff_line(line: &str) -> Line<'static> {
    let style = match line.chars().next() {
        Some('+') => Style::new().green(),
        Some('-') => Style::new().red(),
        Some('@') => Style::new().cyan(),
        _ => Style::new(),
    };
    Line::styled(line.to_owned(), style)
}

fn code_line(code: &str, language: &str) -> Line<'static> {
    let span = |(token, piece): (Token, &str)| {
        let style = match token {
            Token::String => Style::new().green(),
            Token::Comment => Style::new().dim(),
            Token::Number => Style::new().cyan(),
            Token::Keyword => Style::new().magenta(),
            Token::Other => Style::new(),
        };
        Span::styled(piece.to_owned(), style)
    };
    tokens(code, language).map(span).collect()
}

/// What stands before a quotation or a list's item.
fn block_marker(tag: &Tag<'_>) -> Option<String> {
    match tag {
        Tag::List(Some(number)) => Some(format!("{number}. ")),
        Tag::List(None) => Some("• ".into()),
        Tag::BlockQuote(_) => Some("│ ".into()),
        _ => None,
    }
}

/// The style of the text inside a tag.
fn style_inside(tag: &Tag<'_>, outer: Style) -> Style {
    match tag {
        Tag::Heading { .. } | Tag::Strong => outer.bold(),
        Tag::Emphasis => outer.italic(),
        Tag::Strikethrough => outer.crossed_out(),
        Tag::Link { .. } | Tag::Image { .. } => outer.underlined(),
        _ => outer,
    }
}

/// Renders the parser's events for one line or one cell.
fn styled<'a>(events: impl Iterator<Item = Event<'a>>) -> Line<'static> {
    let mut line = Line::default();
    let mut styles = vec![Style::new()];
    let mut link = None;
    for event in events {
        let style = styles.last().copied().unwrap_or_default();
        match event {
            Event::Start(tag) => {
                styles.push(style_inside(&tag, style));
                if let Some(marker) = block_marker(&tag) {
                    line.push_span(marker.dim());
                }
                if let Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. } = tag {
                    link = Some(dest_url);
                }
            }
            Event::End(_) => {
                styles.pop();
                if let Some(url) = link.take() {
                    line.push_span(format!(" ({url})").dim());
                }
            }
            Event::Text(text) | Event::Html(text) | Event::InlineHtml(text) => {
                line.push_span(Span::styled(text.replace(SPACER, ""), style));
            }
            Event::Code(code) => {
                line.push_span(Span::styled(code.replace(SPACER, ""), style.cyan()))
            }
            _ => line.push_span("────────".dim()),
        }
    }
    line
}

fn prose_line(source: &str) -> Line<'static> {
    let body = source.trim_start();
    let mut line = styled(Parser::new_ext(
        &with_spacers(body),
        Options::ENABLE_STRIKETHROUGH,
    ));
    // A link's definition renders as nothing, and would be lost.
    let before = if line.spans.is_empty() {
        source
    } else {
        &source[..source.len() - body.len()]
    };
    line.spans.insert(0, before.to_owned().into());
    line
}

/// How many cells a row has, by the bars that open them.
fn cell_count(row: &str) -> usize {
    let unescaped = row.trim().trim_end_matches('|').replace("\\|", "");
    unescaped.matches('|').count()
}

/// A table's cells, row by row. `None` unless the lines are one table, with no cell beyond the header's,
/// which the parser would drop.
fn table_cells(lines: &[String]) -> Option<Vec<Vec<Line<'static>>>> {
    let trimmed: Vec<&str> = lines.iter().map(|line| line.trim()).collect();
    let source = with_spacers(&trimmed.join("\n"));
    let options = Options::ENABLE_STRIKETHROUGH | Options::ENABLE_TABLES;
    let mut events = Parser::new_ext(&source, options);
    let mut rows: Vec<Vec<Line<'static>>> = Vec::new();
    while let Some(event) = events.next() {
        match event {
            Event::Start(Tag::TableHead | Tag::TableRow) => rows.push(Vec::new()),
            Event::Start(Tag::TableCell) => {
                let cell = events
                    .by_ref()
                    .take_while(|event| *event != Event::End(TagEnd::TableCell));
                rows.last_mut()?.push(styled(cell));
            }
            _ => {}
        }
    }
    // The line under the header makes no row.
    if rows.is_empty() || rows.len() + 1 != lines.len() {
        return None;
    }
    let header_cells = cell_count(&lines[0]);
    if lines.iter().any(|line| cell_count(line) > header_cells) {
        return None;
    }
    Some(rows)
}

impl Markdown {
    /// Takes the next line of the text, and gives the lines that are ready to be shown.
    pub fn push(&mut self, source: &str, columns: usize) -> Vec<Line<'static>> {
        if self.fence.is_none() && source.trim_start().starts_with('|') {
            self.rows.push(source.replace('\t', " "));
            return Vec::new();
        }
        let mut lines = self.flush(columns);
        // Code is left whole, so that it can be copied.
        let is_code = self.fence.is_some();
        let line = self.line(source);
        if is_code {
            lines.push(line);
        } else {
            lines.extend(wrapped(line, columns));
        }
        lines
    }

    /// Ends a table that is being collected.
    pub fn flush(&mut self, columns: usize) -> Vec<Line<'static>> {
        let rows = std::mem::take(&mut self.rows);
        match table_cells(&rows) {
            Some(cells) => table::lay_out(cells, columns),
            None => rows.iter().map(|row| prose_line(row)).collect(),
        }
    }

    /// Renders a line that is no part of a table.
    fn line(&mut self, source: &str) -> Line<'static> {
        let trimmed = source.trim();
        let after_marks = trimmed.trim_start_matches(['`', '~']);
        let marks = &trimmed[..trimmed.len() - after_marks.len()];
        match &self.fence {
            Some(fence) if after_marks.is_empty() && marks.starts_with(fence.marks.as_str()) => {
                self.fence = None;
            }
            Some(fence) if fence.language == "diff" => return diff_line(source),
            Some(fence) => return code_line(source, &fence.language),
            None if marks.len() >= 3 && !after_marks.contains('`') => {
                self.fence = Some(Fence {
                    marks: marks.into(),
                    language: after_marks.trim().to_lowercase(),
                });
            }
            None => return prose_line(source),
        }
        Line::from(source.to_owned().dim())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TABLE: &str = "| 文件 | Lines |\n|---|--:|\n| `a.rs` | **12** |\n| b \\| c | 7 |\n";

    fn shown(source: &str, columns: usize) -> Vec<String> {
        let mut markdown = Markdown::default();
        let lines: Vec<_> = source
            .lines()
            .flat_map(|line| markdown.push(line, columns))
            .collect();
        lines
            .iter()
            .chain(&markdown.flush(columns))
            .map(Line::to_string)
            .collect()
    }

    #[test]
    fn a_table_lines_up() {
        assert_eq!(
            shown(TABLE, 80),
            ["文件  │ Lines", "──────┼──────", "a.rs  │ 12", "b | c │ 7"]
        );
    }

    #[test]
    fn a_table_that_is_too_wide_is_stacked() {
        assert_eq!(
            shown(TABLE, 10),
            ["文件: a.rs", "Lines: 12", "", "文件: b | c", "Lines: 7", ""]
        );
    }

    #[test]
    fn what_is_not_a_whole_table_is_shown_as_it_is() {
        for raw in [
            "| a |\n|---|\n| 1 | 2 |",
            "| not a table",
            "```\n| a |\n|---|\n```",
        ] {
            assert_eq!(shown(raw, 80).join("\n"), raw);
        }
    }

    #[test]
    fn whatever_comes_before_it_the_last_line_is_shown() {
        let samples = [
            TABLE,
            "# 标题\n> - [a](b) ~~c~~\n```rust\nlet a = '中'; // \"b\"\n```\n```diff\n+a\n```",
        ];
        for source in troupe_mangle::mangled(&samples, 3000) {
            assert_eq!(
                shown(&format!("{source}\nlast"), 20).last().unwrap(),
                "last",
                "{source:?}"
            );
        }
    }
}
