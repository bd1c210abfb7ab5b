//! Prints each result under its own call, though several calls run at once.

use crate::{
    markdown::diff_line,
    view::{DIM, LONG_LINES, first_lines},
};
use ratatui::{style::Style, text::Line};
use std::collections::HashMap;
use troupe::{event::ToolResult, ids::CallId, model::ToolCall, text};
use troupe_views::transcript::call_diff;

const RESULT_LINES: usize = 3;

/// The calls that have no result yet.
#[derive(Default)]
pub struct OpenCalls {
    calls: HashMap<CallId, OpenCall>,
    /// The call whose title is the last thing in the scrollback.
    pub last_printed: Option<CallId>,
}

struct OpenCall {
    title: String,
    diff: Option<String>,
}

fn title_lines(mark: char, title: &str, style: Style) -> Vec<Line<'static>> {
    first_lines(&format!("{mark} {title}"), LONG_LINES, |line| {
        Line::styled(line.to_owned(), style)
    })
}

impl OpenCalls {
    /// The title of a model's call waits while another's result is due, and an edit's until it is known to have been made.
    pub fn open(&mut self, call: &ToolCall, title: String, is_inner: bool) -> Vec<Line<'static>> {
        let diff = call_diff(call);
        let mut lines = Vec::new();
        if diff.is_none() && (is_inner || self.calls.is_empty()) {
            lines = title_lines('*', &title, Style::new().cyan());
            self.last_printed = Some(call.id.clone());
        }
        self.calls.insert(call.id.clone(), OpenCall { title, diff });
        lines
    }

    /// `shown` is what to print of the result, if anything.
    pub fn close(&mut self, result: &ToolResult, shown: Option<&str>) -> Vec<Line<'static>> {
        let mut lines = Vec::new();
        let call = self.calls.remove(&result.call_id);
        let Some(OpenCall { title, diff }) =
            call.filter(|call| shown.is_some() || call.diff.is_some())
        else {
            return lines;
        };
        let (mark, title_style, style) = if result.is_error {
            ('✗', Style::new().red(), Style::new().red())
        } else {
            ('*', Style::new().cyan(), DIM)
        };
        if self.last_printed.take().as_ref() != Some(&result.call_id) {
            lines = title_lines(mark, &title, title_style);
        }
        if let Some(diff) = diff.filter(|_| !result.is_error) {
            lines.extend(first_lines(&diff, LONG_LINES, diff_line));
        }
        lines.extend(first_lines(
            shown.unwrap_or_default(),
            RESULT_LINES,
            |line| Line::styled(format!("    {}", text::cut(line, 300, "…")), style),
        ));
        lines
    }
}
