//! Lays out a Markdown table for a terminal of some width.

use ratatui::{
    style::Stylize,
    text::{Line, Span},
};

const GAP: &str = " │ ";

/// The first row is the header.
pub fn lay_out(rows: Vec<Vec<Line<'static>>>, columns: usize) -> Vec<Line<'static>> {
    let Some((header, body)) = rows.split_first() else {
        return Vec::new();
    };
    let widest = |n: usize| {
        rows.iter()
            .filter_map(|row| row.get(n))
            .map(Line::width)
            .max()
            .unwrap_or(0)
    };
    let widths: Vec<usize> = (0..header.len()).map(widest).collect();
    let rule = widths
        .iter()
        .map(|width| "─".repeat(*width))
        .collect::<Vec<_>>()
        .join("─┼─")
        .dim();
    if rule.width() > columns && !body.is_empty() {
        return body.iter().flat_map(|row| stacked(header, row)).collect();
    }
    let aligned = |row: &Vec<Line<'static>>| {
        let cells = row.iter().zip(&widths).flat_map(|(cell, width)| {
            cell.spans
                .iter()
                .cloned()
                .chain([format!("{}{GAP}", " ".repeat(width - cell.width())).dim()])
        });
        let mut line = Line::from_iter(cells);
        line.spans.pop();
        line
    };
    [aligned(header).bold(), rule.into()]
        .into_iter()
        .chain(body.iter().map(aligned))
        .collect()
}

/// A row of a table that is too wide: each cell on a line of its own, after its heading.
fn stacked(header: &[Line<'static>], row: &[Line<'static>]) -> Vec<Line<'static>> {
    let line = |(heading, cell): (&Line, &Line<'static>)| {
        let label: Option<Span> = (heading.width() > 0).then(|| format!("{heading}: ").bold());
        Line::from_iter(label.into_iter().chain(cell.spans.iter().cloned()))
    };
    header
        .iter()
        .zip(row)
        .map(line)
        .chain([Line::default()])
        .collect()
}
