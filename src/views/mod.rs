//! Folds over the log that every front end shows in its own way.

pub mod approval;
pub mod automation;
pub mod changes;
pub mod trace;
pub mod transcript;

use std::borrow::Cow;
use troupe_core::{
    event::{Event, Record, RunKind, SessionStart},
    model::Usage,
};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

pub fn start_of(records: &[Record]) -> Option<&SessionStart> {
    records.iter().find_map(|record| {
        if let Event::SessionStart(start) = &record.event {
            Some(&**start)
        } else {
            None
        }
    })
}

pub fn is_team(records: &[Record]) -> bool {
    start_of(records).is_some_and(|start| start.kind == RunKind::Team)
}

/// Text that a terminal can only show: no control sequence in it acts, and nothing reorders a line.
pub fn inert(text: &str) -> Cow<'_, str> {
    let acts = |c: char| {
        c.is_control() && c != '\n' && c != '\t'
            || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    if !text.contains(acts) {
        return text.into();
    }
    let picture = |c: char| {
        char::from_u32(0x2400 + c as u32)
            .filter(|_| c < ' ')
            .unwrap_or('\u{fffd}')
    };
    text.replace("\r\n", "\n")
        .chars()
        .map(|c| if acts(c) { picture(c) } else { c })
        .collect()
}

/// At most `columns` wide on a terminal, on one line.
pub fn fit(text: &str, columns: usize) -> String {
    let line = inert(&troupe_core::text::one_line(text, 2 * columns)).into_owned();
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

/// `950`, `12.3k`, `4.5M`.
pub fn short(n: u64) -> String {
    match n {
        ..1000 => n.to_string(),
        1000..1_000_000 => format!("{:.1}k", n as f64 / 1e3),
        _ => format!("{:.1}M", n as f64 / 1e6),
    }
}

pub fn describe_usage(usage: &Usage) -> String {
    let cached = (usage.cached_tokens > 0).then(|| {
        format!(
            " ({}% cached)",
            usage.cached_tokens.saturating_mul(100) / usage.input_tokens.max(1)
        )
    });
    let cost = usage.cost.map(|cost| format!(", cost {cost:.4}"));
    format!(
        "{}{} tokens in{}, {} out{}",
        if usage.estimated { "about " } else { "" },
        short(usage.input_tokens),
        cached.unwrap_or_default(),
        short(usage.output_tokens),
        cost.unwrap_or_default()
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_is_made_inert_and_fitted() {
        for text in
            troupe_mangle::mangled(&["\u{1b}]0;标题\u{7} \u{202e}wide 文字\r\n\u{9b}2J"], 2000)
        {
            assert!(
                !inert(&text).contains(|c: char| c.is_control() && c != '\n' && c != '\t'),
                "{text:?}"
            );
            assert!(fit(&text, 12).width() <= 12, "{text:?}");
        }
    }
}
