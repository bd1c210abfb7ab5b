//! Markdown a line at a time, so that each can go into the scrollback as soon as it is whole. Only a table waits for
//! its end.

use super::table;
use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};
use ratatui::{
    style::{Style, Stylize},
    text::{Line, Span},
};

/// Of the common languages together: in a reply, a wrong colour costs less than a grammar for each.
const KEYWORDS: &str = "as async await break case catch class const continue def do done elif else enum esac except export extends false \
    False fi finally fn for from func function if impl import in interface let loop match mod mut new nil None null package pub raise return \
    self static struct switch then this throw trait true True try type use var void where while with yield";

#[derive(Default)]
pub struct Markdown {
    /// The fence that is open, and its language.
    fence: Option<(String, String)>,
    /// The lines so far of what may be a table.
    rows: Vec<String>,
}

pub fn diff_line(line: &str) -> Line<'static> {
    let styles = [
        ('+', Style::new().green()),
        ('-', Style::new().red()),
        ('@', Style::new().cyan()),
    ];
    Line::styled(
        line.to_owned(),
        styles
            .iter()
            .find(|(sign, _)| line.starts_with(*sign))
            .map(|found| found.1)
            .unwrap_or_default(),
    )
}

fn code_line(mut rest: &str, language: &str) -> Line<'static> {
    let comment = if [
        "py", "python", "sh", "bash", "shell", "toml", "yaml", "ruby",
    ]
    .contains(&language)
    {
        "#"
    } else {
        "//"
    };
    let mut line = Line::default();
    while let Some(first) = rest.chars().next() {
        let word = rest
            .find(|c: char| !c.is_alphanumeric() && c != '_')
            .unwrap_or(rest.len());
        let quoted = "\"'`"
            .contains(first)
            .then(|| rest[1..].find(first))
            .flatten()
            .filter(|end| first != '\'' || language != "rust" || *end < 4);
        let (length, style) = match quoted {
            Some(end) => (end + 2, Style::new().green()),
            None if rest.starts_with(comment) => (rest.len(), Style::new().dim()),
            None if first.is_ascii_digit() => (word, Style::new().cyan()),
            None if KEYWORDS
                .split_whitespace()
                .any(|keyword| keyword == &rest[..word]) =>
            {
                (word, Style::new().magenta())
            }
            None => (word.max(first.len_utf8()), Style::new()),
        };
        line.push_span(Span::styled(rest[..length].to_owned(), style));
        rest = &rest[length..];
    }
    line
}

fn styled<'a>(events: impl Iterator<Item = Event<'a>>) -> Line<'static> {
    let (mut line, mut styles, mut link) = (Line::default(), vec![Style::new()], None);
    for event in events {
        let style = styles.last().copied().unwrap_or_default();
        match event {
            Event::Start(tag) => styles.push(match tag {
                Tag::Heading { .. } | Tag::Strong => style.bold(),
                Tag::Emphasis => style.italic(),
                Tag::Strikethrough => style.crossed_out(),
                Tag::BlockQuote(_) | Tag::List(_) => {
                    line.push_span(
                        match tag {
                            Tag::List(Some(number)) => format!("{number}. "),
                            Tag::List(None) => "• ".into(),
                            _ => "│ ".into(),
                        }
                        .dim(),
                    );
                    style
                }
                Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. } => {
                    link = Some(dest_url);
                    style.underlined()
                }
                _ => style,
            }),
            Event::End(_) => {
                styles.pop();
                line.extend(link.take().map(|url| format!(" ({url})").dim()));
            }
            Event::Text(text) | Event::Html(text) | Event::InlineHtml(text) => {
                line.push_span(Span::styled(text.into_string(), style))
            }
            Event::Code(code) => line.push_span(Span::styled(code.into_string(), style.cyan())),
            _ => line.push_span("────────".dim()),
        }
    }
    line
}

fn prose_line(source: &str) -> Line<'static> {
    let body = source.trim_start();
    let mut line = styled(Parser::new_ext(body, Options::ENABLE_STRIKETHROUGH));
    // A link's definition renders as nothing, and would be lost.
    let before = if line.spans.is_empty() {
        source
    } else {
        &source[..source.len() - body.len()]
    };
    line.spans.insert(0, before.to_owned().into());
    line
}

/// `None` unless the lines are one table, with no cell beyond the header's, which the parser would drop.
fn cells(lines: &[String]) -> Option<Vec<Vec<Line<'static>>>> {
    let bars = |line: &str| {
        line.trim()
            .trim_end_matches('|')
            .replace("\\|", "")
            .matches('|')
            .count()
    };
    let (source, mut rows) = (
        lines
            .iter()
            .map(|line| line.trim())
            .collect::<Vec<_>>()
            .join("\n"),
        Vec::new(),
    );
    let mut events = Parser::new_ext(
        &source,
        Options::ENABLE_STRIKETHROUGH | Options::ENABLE_TABLES,
    );
    while let Some(event) = events.next() {
        match event {
            Event::Start(Tag::TableHead | Tag::TableRow) => rows.push(Vec::new()),
            Event::Start(Tag::TableCell) => rows.last_mut()?.push(styled(
                events
                    .by_ref()
                    .take_while(|e| *e != Event::End(TagEnd::TableCell)),
            )),
            _ => {}
        }
    }
    let whole =
        rows.len() + 1 == lines.len() && lines.iter().all(|line| bars(line) <= bars(&lines[0]));
    (whole && !rows.is_empty()).then_some(rows)
}

impl Markdown {
    /// The lines that are ready to be shown.
    pub fn push(&mut self, source: &str, columns: usize) -> Vec<Line<'static>> {
        if self.fence.is_none() && source.trim_start().starts_with('|') {
            self.rows.push(source.replace('\t', " "));
            return Vec::new();
        }
        let mut lines = self.flush(columns);
        lines.push(self.line(source));
        lines
    }

    /// Ends a table that is being collected.
    pub fn flush(&mut self, columns: usize) -> Vec<Line<'static>> {
        let rows = std::mem::take(&mut self.rows);
        match cells(&rows) {
            Some(cells) => table::lay_out(cells, columns),
            None => rows.iter().map(|row| prose_line(row)).collect(),
        }
    }

    fn line(&mut self, source: &str) -> Line<'static> {
        let trimmed = source.trim();
        let marks = &trimmed[..trimmed.len() - trimmed.trim_start_matches(['`', '~']).len()];
        match &self.fence {
            Some((fence, _)) if trimmed == marks && marks.starts_with(fence.as_str()) => {
                self.fence = None
            }
            Some((_, language)) => {
                return if language == "diff" {
                    diff_line(source)
                } else {
                    code_line(source, language)
                };
            }
            None if marks.len() >= 3 && !trimmed[marks.len()..].contains('`') => {
                self.fence = Some((marks.into(), trimmed[marks.len()..].trim().to_lowercase()))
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
    fn a_table_lines_up_or_is_stacked_and_loses_no_cell() {
        assert_eq!(
            shown(TABLE, 80),
            ["文件  │ Lines", "──────┼──────", "a.rs  │ 12", "b | c │ 7"]
        );
        assert_eq!(
            shown(TABLE, 10),
            ["文件: a.rs", "Lines: 12", "", "文件: b | c", "Lines: 7", ""]
        );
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
