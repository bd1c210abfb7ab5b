//! The text behind a document: where each key stands, and what a person may have mistyped.

use std::{collections::HashMap, sync::OnceLock};
use toml::de::{DeTable, DeValue};

/// A document's text. Its keys are indexed when a line is first asked for.
#[derive(Debug, Default)]
pub struct Source {
    pub text: String,
    /// The line of each key, by its path as it is written and as it is understood.
    lines: OnceLock<HashMap<Vec<String>, usize>>,
}

/// A key without what people vary: its case, and how its words are joined.
pub fn normalised_key(key: &str) -> String {
    key.to_lowercase().replace(['-', '_', ' '], "")
}

/// A key or a list item, where it stands in the text.
pub struct Entry {
    pub depth: usize,
    /// The key, or the item's position.
    pub name: String,
    pub offset: usize,
}

/// Every key and list item, each before what it holds. It does not recurse.
pub fn entries<'a>(root: &'a DeTable<'_>) -> impl Iterator<Item = Entry> + 'a {
    let keys = |table: &'a DeTable<'a>, depth: usize| {
        table.iter().map(move |(key, value)| {
            let entry = Entry {
                depth,
                name: key.get_ref().to_string(),
                offset: key.span().start,
            };
            (entry, value.get_ref())
        })
    };
    let mut pending: Vec<_> = keys(root, 0).collect();
    std::iter::from_fn(move || {
        let (entry, value) = pending.pop()?;
        let depth = entry.depth + 1;
        match value {
            DeValue::Table(table) => pending.extend(keys(table, depth)),
            DeValue::Array(items) => {
                for (position, item) in items.iter().enumerate() {
                    let inner = Entry {
                        depth,
                        name: position.to_string(),
                        offset: item.span().start,
                    };
                    pending.push((inner, item.get_ref()));
                }
            }
            _ => {}
        }
        Some(entry)
    })
}

impl Source {
    pub fn new(text: String) -> Self {
        Self {
            text,
            lines: OnceLock::new(),
        }
    }

    /// The line of a key, or of the nearest table that holds it.
    pub fn line_of(&self, path: &[String]) -> Option<usize> {
        let lines = self.lines.get_or_init(|| self.index());
        let normalised: Vec<String> = path.iter().map(|key| normalised_key(key)).collect();
        (1..=path.len()).rev().find_map(|n| {
            lines
                .get(&path[..n])
                .or(lines.get(&normalised[..n]))
                .copied()
        })
    }

    fn index(&self) -> HashMap<Vec<String>, usize> {
        let mut lines = HashMap::new();
        let Ok(root) = DeTable::parse(&self.text) else {
            return lines;
        };
        let line_ends: Vec<usize> = self.text.match_indices('\n').map(|(at, _)| at).collect();
        let mut path: Vec<String> = Vec::new();
        for entry in entries(root.get_ref()) {
            path.truncate(entry.depth);
            path.push(entry.name);
            let line = line_ends.partition_point(|end| *end < entry.offset) + 1;
            let normalised: Vec<String> = path.iter().map(|key| normalised_key(key)).collect();
            lines.entry(normalised).or_insert(line);
            lines.insert(path.clone(), line);
        }
        lines
    }
}

/// What to add to a syntax error on this line.
pub fn typing_hint(line: &str) -> String {
    let is_lookalike = |c: &char| {
        "“”‘’【】「」\u{3000}\u{a0}\u{200b}\u{feff}".contains(*c) || ('！'..='～').contains(c)
    };
    if let Some(c) = line.chars().find(is_lookalike) {
        format!(" (the line holds {c:?}; use plain ASCII quotes, signs, digits and spaces)")
    } else if line.trim_start().starts_with("//") {
        " (a comment starts with #)".into()
    } else if line.contains('\\') && line.contains('"') {
        " (between double quotes, write a backslash twice)".into()
    } else {
        String::new()
    }
}
