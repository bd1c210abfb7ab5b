//! The text behind a document: where each key stands, and what a person may have mistyped.

use std::{collections::HashMap, sync::OnceLock};
use toml::de::{DeTable, DeValue};

#[derive(Debug, Default)]
pub struct Source {
    pub text: String,
    /// The line of each key, by its path as it is written and as it is understood.
    lines: OnceLock<HashMap<Vec<String>, usize>>,
}

/// A key without what people vary: its case, and how its words are joined.
pub fn loosely(key: &str) -> String {
    key.to_lowercase().replace(['-', '_', ' '], "")
}

/// The depth, name and offset of every key and list item, each before what it holds. It does not recurse.
pub fn entries<'a>(root: &'a DeTable<'_>) -> impl Iterator<Item = (usize, String, usize)> + 'a {
    let keys = |table: &'a DeTable<'a>, depth| {
        table.iter().map(move |(key, value)| {
            (
                depth,
                key.get_ref().to_string(),
                key.span().start,
                value.get_ref(),
            )
        })
    };
    let mut pending: Vec<_> = keys(root, 0).collect();
    std::iter::from_fn(move || {
        let (depth, name, offset, value) = pending.pop()?;
        match value {
            DeValue::Table(table) => pending.extend(keys(table, depth + 1)),
            DeValue::Array(items) => pending.extend(
                items
                    .iter()
                    .enumerate()
                    .map(|(n, item)| (depth + 1, n.to_string(), item.span().start, item.get_ref())),
            ),
            _ => {}
        }
        Some((depth, name, offset))
    })
}

impl Source {
    pub fn of(text: String) -> Self {
        Self {
            text,
            lines: OnceLock::new(),
        }
    }

    /// The line of a key, or of the nearest table that holds it.
    pub fn line_of(&self, path: &[String]) -> Option<usize> {
        let (lines, loose) = (
            self.lines.get_or_init(|| self.index()),
            path.iter().map(|key| loosely(key)).collect::<Vec<_>>(),
        );
        (1..=path.len())
            .rev()
            .find_map(|n| lines.get(&path[..n]).or(lines.get(&loose[..n])).copied())
    }

    fn index(&self) -> HashMap<Vec<String>, usize> {
        let (mut lines, mut path) = (HashMap::new(), Vec::new());
        let ends: Vec<usize> = self.text.match_indices('\n').map(|(at, _)| at).collect();
        for (depth, name, offset) in DeTable::parse(&self.text)
            .iter()
            .flat_map(|root| entries(root.get_ref()))
        {
            path.truncate(depth);
            path.push(name);
            let line = ends.partition_point(|end| *end < offset) + 1;
            lines
                .entry(path.iter().map(|key| loosely(key)).collect())
                .or_insert(line);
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
    match line.chars().find(is_lookalike) {
        Some(c) => {
            format!(" (the line holds {c:?}; use plain ASCII quotes, signs, digits and spaces)")
        }
        None if line.trim_start().starts_with("//") => " (a comment starts with #)".into(),
        None if line.contains('\\') && line.contains('"') => {
            " (between double quotes, write a backslash twice)".into()
        }
        None => String::new(),
    }
}
