//! Lays out a Markdown table for a terminal of some width.

use ratatui::{style::Stylize, text::Line};

const GAP: &str = " │ ";

/// The table in aligned columns, or stacked if those would be too wide. The first row is the header.
pub fn lay_out(rows: Vec<Vec<Line<'static>>>, columns: usize) -> Vec<Line<'static>> {
    let Some((header, body)) = rows.split_first() else {
        return Vec::new();
    };
    let widths: Vec<usize> = (0..header.len())
        .map(|index| column_width(&rows, index))
        .collect();
    let dashes: Vec<String> = widths.iter().map(|width| "─".repeat(*width)).collect();
    let rule = dashes.join("─┼─").dim();
    if rule.width() > columns && !body.is_empty() {
        return body.iter().flat_map(|row| stacked(header, row)).collect();
    }
    let mut lines = vec![aligned(header, &widths).bold(), Line::from(rule)];
    lines.extend(body.iter().map(|row| aligned(row, &widths)));
    lines
}

fn column_width(rows: &[Vec<Line<'static>>], index: usize) -> usize {
    let cells = rows.iter().filter_map(|row| row.get(index));
    cells.map(Line::width).max().unwrap_or(0)
}

/// A row on one line, with each cell but the last padded to its column's width.
fn aligned(row: &[Line<'static>], widths: &[usize]) -> Line<'static> {
    let mut line = Line::default();
    for (cell, width) in row.iter().zip(widths) {
        let padding = " ".repeat(width - cell.width());
        line.spans.extend(cell.spans.iter().cloned());
        line.push_span(format!("{padding}{GAP}").dim());
    }
    line.spans.pop();
    line
}

/// A row of a table that is too wide: each cell on a line of its own, after its heading.
fn stacked(header: &[Line<'static>], row: &[Line<'static>]) -> Vec<Line<'static>> {
    let mut lines = Vec::new();
    for (heading, cell) in header.iter().zip(row) {
        let mut line = Line::default();
        if heading.width() > 0 {
            line.push_span(format!("{heading}: ").bold());
        }
        line.spans.extend(cell.spans.iter().cloned());
        lines.push(line);
    }
    lines.push(Line::default());
    lines
}
