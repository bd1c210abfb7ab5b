//! Markdown a line at a time, so that each can go into the scrollback as soon as it is whole.

use pulldown_cmark::{Event, Options, Parser, Tag};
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
}

pub fn diff_line(line: &str) -> Line<'static> {
    let styles = [('+', Style::new().green()), ('-', Style::new().red()), ('@', Style::new().cyan())];
    Line::styled(
        line.to_owned(),
        styles.iter().find(|(sign, _)| line.starts_with(*sign)).map(|found| found.1).unwrap_or_default(),
    )
}

fn code_line(mut rest: &str, language: &str) -> Line<'static> {
    let comment =
        if ["py", "python", "sh", "bash", "shell", "toml", "yaml", "ruby"].contains(&language) { "#" } else { "//" };
    let mut line = Line::default();
    while let Some(first) = rest.chars().next() {
        let word = rest.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(rest.len());
        let quoted = "\"'`"
            .contains(first)
            .then(|| rest[1..].find(first))
            .flatten()
            .filter(|end| first != '\'' || language != "rust" || *end < 4);
        let (length, style) = match quoted {
            Some(end) => (end + 2, Style::new().green()),
            None if rest.starts_with(comment) => (rest.len(), Style::new().dim()),
            None if first.is_ascii_digit() => (word, Style::new().cyan()),
            None if KEYWORDS.split_whitespace().any(|keyword| keyword == &rest[..word]) => {
                (word, Style::new().magenta())
            }
            None => (word.max(first.len_utf8()), Style::new()),
        };
        line.push_span(Span::styled(rest[..length].to_owned(), style));
        rest = &rest[length..];
    }
    line
}

fn prose_line(source: &str) -> Line<'static> {
    let body = source.trim_start();
    let (mut line, mut styles, mut link) =
        (Line::from(source[..source.len() - body.len()].to_owned()), vec![Style::new()], None);
    for event in Parser::new_ext(body, Options::ENABLE_STRIKETHROUGH) {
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
    // A link's definition renders as nothing, and would be lost.
    if line.spans.len() == 1 { Line::from(source.to_owned()) } else { line }
}

impl Markdown {
    pub fn line(&mut self, source: &str) -> Line<'static> {
        let trimmed = source.trim();
        let marks = &trimmed[..trimmed.len() - trimmed.trim_start_matches(['`', '~']).len()];
        match &self.fence {
            Some((fence, _)) if trimmed == marks && marks.starts_with(fence.as_str()) => self.fence = None,
            Some((_, language)) => {
                return if language == "diff" { diff_line(source) } else { code_line(source, language) };
            }
            None if marks.len() >= 3 && !trimmed[marks.len()..].contains('`') => {
                self.fence = Some((marks.into(), trimmed[marks.len()..].trim().to_lowercase()))
            }
            None => return prose_line(source),
        }
        Line::from(source.to_owned().dim())
    }
}
