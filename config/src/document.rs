//! Reads TOML that people wrote, with errors that name the file, the line and the nearest spelling.

use crate::ConfigError;
use serde::de::DeserializeOwned;
use serde_path_to_error::Segment;
use std::{collections::BTreeMap, io::Read, path::Path};
use toml::{
    Table, Value,
    de::{DeTable, DeValue},
};

/// Room for a team of 100,000 tasks.
pub const MAX_BYTES: u64 = 16_000_000;

/// Keys and array positions, from the top down.
pub type KeyPath = Vec<String>;

#[derive(Clone, Debug)]
pub struct Document {
    pub name: String,
    pub table: Table,
    text: String,
    /// The way from the top of the text to `table`.
    below: KeyPath,
}

/// A typed file's text, or `None` when there is no such file.
pub fn read_text(path: &Path) -> Result<Option<String>, ConfigError> {
    use std::io::ErrorKind::{InvalidData, NotADirectory, NotFound};
    let mut text = String::new();
    match std::fs::File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_string(&mut text)) {
        Ok(bytes) if bytes as u64 > MAX_BYTES => Err(ConfigError::io(path, "the file is over the limit of 16 MB")),
        Ok(_) => Ok(Some(troupe_core::text::tidy(&text))),
        Err(error) if matches!(error.kind(), NotFound | NotADirectory) => Ok(None),
        Err(error) if error.kind() == InvalidData => {
            Err(ConfigError::io(path, "the file is not UTF-8; save it as UTF-8"))
        }
        Err(error) => Err(ConfigError::io(path, error)),
    }
}

/// The closest of `names`, if `typed` is plausibly a slip for it.
pub fn nearest<'a>(typed: &str, names: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let scored =
        names.into_iter().map(|name| (strsim::jaro_winkler(&typed.to_lowercase(), &name.to_lowercase()), name));
    scored.filter(|(score, _)| *score > 0.7).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, name)| name)
}

/// `did you mean …?`, or else the names there are.
pub fn suggestion<'a>(typed: &str, names: impl IntoIterator<Item = &'a str>) -> String {
    let names: Vec<&str> = names.into_iter().collect();
    match nearest(typed, names.iter().copied()) {
        Some(name) => format!("did you mean `{name}`?"),
        None if names.is_empty() => "there are none".into(),
        None => format!("expected one of: {}", names[..names.len().min(30)].join(", ")),
    }
}

impl Document {
    pub fn read(path: &Path) -> Result<Option<Self>, ConfigError> {
        read_text(path)?.map(|text| Self::parse(path.display().to_string(), text)).transpose()
    }

    pub fn parse(name: String, text: String) -> Result<Self, ConfigError> {
        match text.parse() {
            Ok(table) => Ok(Self { name, table, text, below: Vec::new() }),
            Err::<_, toml::de::Error>(error) => {
                let line = line_at(&text, error.span().map_or(0, |span| span.start));
                let wide = text
                    .lines()
                    .nth(line - 1)
                    .and_then(|line| line.chars().find(|c| "“”‘’＝，［］\u{3000}\u{a0}".contains(*c)));
                let hint =
                    wide.map(|c| format!(" (the line holds {c:?}; TOML needs plain ASCII quotes, signs and spaces)"));
                Err(ConfigError(format!("{name}:{line}: {}{}", error.message().trim(), hint.unwrap_or_default())))
            }
        }
    }

    /// Values with no text behind them: flags and variables.
    pub fn of(name: String, table: Table) -> Self {
        Self { name, table, text: String::new(), below: Vec::new() }
    }

    /// The table at `path`, as a document whose errors still name the right lines.
    pub fn part(&self, path: &[&str]) -> Option<Self> {
        let table = path.iter().try_fold(&self.table, |table, key| table.get(*key)?.as_table())?.clone();
        Some(Self { table, below: path.iter().map(|&key| key.into()).collect(), ..self.clone() })
    }

    /// `file:line` of a key, or of the nearest table that holds it.
    pub fn place(&self, path: &[String]) -> String {
        let Ok(root) = DeTable::parse(&self.text) else { return self.name.clone() };
        let root = DeValue::Table(root.into_inner());
        let (mut value, mut offset) = (&root, None);
        for key in self.below.iter().chain(path) {
            let next = match value {
                DeValue::Table(table) => {
                    let exact = table.iter().find(|(name, _)| name.get_ref() == key);
                    let found =
                        exact.or_else(|| table.iter().find(|(name, _)| loosely(name.get_ref()) == loosely(key)));
                    found.map(|(name, value)| (name.span().start, value))
                }
                DeValue::Array(items) => {
                    key.parse().ok().and_then(|n: usize| items.get(n)).map(|v| (v.span().start, v))
                }
                _ => None,
            };
            let Some((start, inner)) = next else { break };
            (value, offset) = (inner.get_ref(), Some(start));
        }
        offset.map_or_else(|| self.name.clone(), |offset| format!("{}:{}", self.name, line_at(&self.text, offset)))
    }

    /// Reads the document over `base`. A key that differs from a known one only in letter case,
    /// `-` or `_` is respelled in `self.table`.
    pub fn check<T: DeserializeOwned>(&mut self, base: &Table) -> Result<T, ConfigError> {
        loop {
            let mut merged = base.clone();
            merge(&mut merged, &self.table);
            let error = match serde_path_to_error::deserialize(merged) {
                Ok(value) => return Ok(value),
                Err(error) => error,
            };
            let path: KeyPath = error.path().iter().filter_map(key_of).collect();
            let (message, place) = (error.inner().message().trim(), self.place(&path));
            let Some((typed, rest)) = message.strip_prefix("unknown field `").and_then(|rest| rest.split_once("`, "))
            else {
                let key = if path.is_empty() { String::new() } else { format!("`{}`: ", path.join(".")) };
                return Err(ConfigError(format!("{place}: {key}{message}")));
            };
            let known = || rest.split('`').skip(1).step_by(2);
            let parent = &path[..path.len().saturating_sub(1)];
            match known().find(|name| loosely(name) == loosely(typed)) {
                Some(name) if respell(&mut self.table, parent, typed, name) => {}
                _ => {
                    return Err(ConfigError(format!("{place}: unknown key `{typed}`; {}", suggestion(typed, known()))));
                }
            }
        }
    }
}

fn key_of(segment: &Segment) -> Option<String> {
    match segment {
        Segment::Seq { index } => Some(index.to_string()),
        Segment::Map { key } | Segment::Enum { variant: key } => Some(key.clone()),
        Segment::Unknown => None,
    }
}

fn loosely(key: &str) -> String {
    key.to_lowercase().replace(['-', '_', ' '], "")
}

fn line_at(text: &str, offset: usize) -> usize {
    text.bytes().take(offset).filter(|byte| *byte == b'\n').count() + 1
}

/// Renames a key below `parent`, in every element of an array at once, so that a long list takes one pass.
fn respell(table: &mut Table, parent: &[String], typed: &str, name: &str) -> bool {
    let Some((key, rest)) = parent.split_first() else {
        let value = (!table.contains_key(name)).then(|| table.remove(typed)).flatten();
        return value.map(|value| table.insert(name.into(), value)).is_some();
    };
    match table.get_mut(key) {
        Some(Value::Table(inner)) => respell(inner, rest, typed, name),
        Some(Value::Array(items)) => {
            let tables = items.iter_mut().filter_map(Value::as_table_mut);
            tables
                .map(|item| respell(item, rest.get(1..).unwrap_or_default(), typed, name))
                .filter(|done| *done)
                .count()
                > 0
        }
        _ => false,
    }
}

/// Key by key: tables merge, and anything else replaces.
pub fn merge(base: &mut Table, over: &Table) {
    for (key, value) in over {
        match (base.get_mut(key), value) {
            (Some(Value::Table(inner)), Value::Table(more)) => merge(inner, more),
            _ => _ = base.insert(key.clone(), value.clone()),
        }
    }
}

/// Every value that is not a table.
pub fn leaves(table: &Table) -> BTreeMap<KeyPath, &Value> {
    let mut found = BTreeMap::new();
    for (key, value) in table {
        match value {
            Value::Table(inner) => {
                found.extend(leaves(inner).into_iter().map(|(path, leaf)| ([vec![key.clone()], path].concat(), leaf)));
            }
            leaf => _ = found.insert(vec![key.clone()], leaf),
        }
    }
    found
}

/// A table that holds just `value`, at `path`.
pub fn nested(path: &[impl AsRef<str>], value: Value) -> Table {
    let wrap = |inner, key: &_| Value::Table(Table::from_iter([(AsRef::<str>::as_ref(key).to_owned(), inner)]));
    match path.iter().rev().fold(value, wrap) {
        Value::Table(table) => table,
        _ => Table::new(),
    }
}
