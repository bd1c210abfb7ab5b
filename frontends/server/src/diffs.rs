//! Diffs as highlighted HTML. They are written here, since a template takes too long over each token.

use minijinja::{HtmlEscape, Value, context};
use std::fmt::Write;
use troupe_views::{
    diff::{DiffFile, DiffLine, LineKind},
    highlight::{Token, tokens},
    inert,
};

/// The files past this many lines are each a link away.
const PAGE_LINES: usize = 4000;
/// Of one file on a page of its own.
const FILE_LINES: usize = 50_000;
/// A longer line is data, and is cut.
const LINE_BYTES: usize = 4000;
const PROSE: [&str; 7] = ["md", "markdown", "txt", "rst", "csv", "html", "lock"];

/// What `parts.html` draws of each file, or of the `only` one, if that is not empty. A line's number may be a button.
pub fn file_views(files: &[DiffFile<'_>], only: &str, takes_comments: bool) -> Vec<Value> {
    let mut room = if only.is_empty() {
        PAGE_LINES
    } else {
        FILE_LINES
    };
    let mut views = Vec::new();
    for file in files
        .iter()
        .filter(|file| only.is_empty() || file.path == only)
    {
        let is_left_out = only.is_empty() && file.lines.len() > room;
        let shown = if is_left_out {
            0
        } else {
            file.lines.len().min(room)
        };
        room -= shown;
        let extension = file.path.rsplit_once('.').map(|(_, extension)| extension);
        let language = extension.filter(|extension| !PROSE.contains(extension));
        let mut html = String::new();
        for line in &file.lines[..shown] {
            write_line(&mut html, line, language, takes_comments);
        }
        views.push(context! {
            path => file.path,
            added => file.count(LineKind::Added),
            removed => file.count(LineKind::Removed),
            html => Value::from_safe_string(html),
            is_left_out,
            cut => file.lines.len() - shown,
        });
    }
    views
}

fn write_line(
    html: &mut String,
    line: &DiffLine<'_>,
    language: Option<&str>,
    takes_comments: bool,
) {
    let cut = troupe::text::cut(line.text, LINE_BYTES, "…");
    let text = inert(&cut);
    let (class, mark) = match line.kind {
        LineKind::Added => ("added", '+'),
        LineKind::Removed => ("removed", '-'),
        LineKind::Context => ("unchanged", ' '),
        LineKind::Remark => {
            write!(
                html,
                "<div class=\"line remark\"><i></i><code>{}</code></div>",
                HtmlEscape(&text)
            )
            .ok();
            return;
        }
    };
    let tag = if takes_comments { "button" } else { "i" };
    let number = line.number;
    write!(
        html,
        "<div class=\"line {class}\"><{tag} data-line=\"{number}\"></{tag}><code>{mark}"
    )
    .ok();
    match language {
        Some(language) => write_code(html, &text, language),
        None => *html += &HtmlEscape(&text).to_string(),
    }
    *html += "</code></div>";
}

fn write_code(html: &mut String, code: &str, language: &str) {
    for (token, piece) in tokens(code, language) {
        let piece = HtmlEscape(piece);
        match token {
            Token::String => write!(html, "<span class=\"string\">{piece}</span>"),
            Token::Comment => write!(html, "<span class=\"muted\">{piece}</span>"),
            Token::Number => write!(html, "<span class=\"number\">{piece}</span>"),
            Token::Keyword => write!(html, "<span class=\"keyword\">{piece}</span>"),
            Token::Other => write!(html, "{piece}"),
        }
        .ok();
    }
}
