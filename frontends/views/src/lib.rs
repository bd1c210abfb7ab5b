//! Events and runs in words, for every front end to show in its own way. It does no I/O.

pub mod approval;
pub mod automation;
pub mod board;
pub mod changes;
pub mod denials;
pub mod diff;
pub mod emphasis;
pub mod explain;
pub mod highlight;
pub mod knowledge;
pub mod team;
pub mod trace;
pub mod transcript;

use std::borrow::Cow;
use troupe::model::Usage;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// A wider cell does not widen its column.
const WIDEST_COLUMN: usize = 64;

/// Rows in columns that line up, wide characters included. The last is not padded.
pub fn table(rows: &[Vec<String>]) -> String {
    let mut widths = vec![0; rows.first().map_or(0, Vec::len)];
    for row in rows {
        for (cell, width) in row.iter().zip(&mut widths) {
            if cell.width() <= WIDEST_COLUMN {
                *width = cell.width().max(*width);
            }
        }
    }
    let mut table = String::new();
    for row in rows {
        let mut line = String::new();
        for (cell, width) in row.iter().zip(&widths) {
            line += cell;
            line += &" ".repeat(width.saturating_sub(cell.width()) + 2);
        }
        table += line.trim_end();
        table.push('\n');
    }
    table
}

/// Text that a terminal can only show: no control sequence in it acts, and nothing reorders a line.
pub fn inert(text: &str) -> Cow<'_, str> {
    if !text.contains(acts_on_terminal) {
        return text.into();
    }
    text.replace("\r\n", "\n").chars().map(visible).collect()
}

/// Whether `c` is a control character other than a newline or a tab, or sets the direction of text.
fn acts_on_terminal(c: char) -> bool {
    let is_control = c.is_control() && c != '\n' && c != '\t';
    is_control || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// `c` itself, or a symbol in its place if it would act on a terminal.
fn visible(c: char) -> char {
    const CONTROL_PICTURES: u32 = 0x2400;
    if !acts_on_terminal(c) {
        return c;
    }
    if c >= ' ' {
        return char::REPLACEMENT_CHARACTER;
    }
    char::from_u32(CONTROL_PICTURES + c as u32).unwrap_or(char::REPLACEMENT_CHARACTER)
}

/// The text on one line, cut to be at most `columns` wide on a terminal.
pub fn fit(text: &str, columns: usize) -> String {
    let line = inert(&troupe::text::one_line(text, 2 * columns)).into_owned();
    if line.width() <= columns {
        return line;
    }
    let mut used = 0;
    let fits = |c: &char| {
        used += c.width().unwrap_or(0);
        used < columns
    };
    line.chars().take_while(fits).chain(['…']).collect()
}

/// A number in few characters: `950`, `12.3k`, `4.5M`.
pub fn short_number(n: u64) -> String {
    match n {
        ..1000 => n.to_string(),
        1000..1_000_000 => format!("{:.1}k", n as f64 / 1e3),
        _ => format!("{:.1}M", n as f64 / 1e6),
    }
}

/// How much of the input came from the provider's cache.
pub fn cached_percent(usage: &Usage) -> u64 {
    usage.cached_tokens.saturating_mul(100) / usage.input_tokens.max(1)
}

/// Such as `12.3k (80% cached) tokens in, 950 out, cost 0.0123`.
pub fn describe_usage(usage: &Usage) -> String {
    let about = if usage.estimated { "about " } else { "" };
    let input = short_number(usage.input_tokens);
    let output = short_number(usage.output_tokens);
    let cached = if usage.cached_tokens > 0 {
        format!(" ({}% cached)", cached_percent(usage))
    } else {
        String::new()
    };
    let cost = match usage.cost {
        Some(cost) => format!(", cost {cost:.4}"),
        None => String::new(),
    };
    format!("{about}{input}{cached} tokens in, {output} out{cost}")
}

#[cfg(test)]
mod tests {
    use super::*;

    const SAMPLES: [&str; 1] = ["\u{1b}]0;标题\u{7} \u{202e}wide 文字\r\n\u{9b}2J"];

    #[test]
    fn any_text_is_made_inert() {
        let is_control = |c: char| c.is_control() && c != '\n' && c != '\t';
        for text in troupe_mangle::mangled(&SAMPLES, 2000) {
            assert!(!inert(&text).contains(is_control), "{text:?}");
        }
    }

    #[test]
    fn any_text_is_fitted_to_its_columns() {
        for text in troupe_mangle::mangled(&SAMPLES, 2000) {
            assert!(fit(&text, 12).width() <= 12, "{text:?}");
        }
    }
}
