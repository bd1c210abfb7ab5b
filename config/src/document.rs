//! Reads TOML that people wrote, with errors that name the file, the line and the nearest spelling.

use crate::{
    ConfigError,
    source::{self, Source, loosely, typing_hint},
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_path_to_error::Segment;
use std::{collections::BTreeMap, io::Read, path::Path, sync::Arc};
use toml::{Table, Value, de::DeTable};

/// Room for a team of 100,000 tasks.
pub const MAX_BYTES: u64 = 16_000_000;
const NOT_UTF8: &str = "the file is not UTF-8; save it as UTF-8";
const MAX_DEPTH: usize = 64;
const MAX_SETTINGS_BYTES: usize = 1_000_000;
const MAX_SETTINGS: usize = 2000;

/// Keys and array positions, from the top down.
pub type KeyPath = Vec<String>;

#[derive(Clone, Debug)]
pub struct Document {
    pub name: String,
    pub table: Table,
    source: Arc<Source>,
    /// The way from the top of the text to `table`.
    below: KeyPath,
}

/// A typed file's text, or `None` when there is no such file.
pub fn read_text(path: &Path) -> Result<Option<String>, ConfigError> {
    use std::io::ErrorKind::{InvalidData, NotADirectory, NotFound};
    let mut text = String::new();
    match std::fs::File::open(path)
        .and_then(|file| file.take(MAX_BYTES + 1).read_to_string(&mut text))
    {
        Ok(bytes) if bytes as u64 > MAX_BYTES => {
            Err(ConfigError::io(path, "the file is over the limit of 16 MB"))
        }
        Ok(_) if text.contains('\0') => Err(ConfigError::io(path, NOT_UTF8)),
        Ok(_) => Ok(Some(troupe_core::text::normalised(&text))),
        Err(error) if matches!(error.kind(), NotFound | NotADirectory) => Ok(None),
        Err(error) if error.kind() == InvalidData => Err(ConfigError::io(path, NOT_UTF8)),
        Err(error) => Err(ConfigError::io(path, error)),
    }
}

/// The closest of `names`, if `typed` is plausibly a slip for it.
pub fn nearest<'a>(typed: &str, names: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let scored = names.into_iter().map(|name| {
        (
            strsim::jaro_winkler(&typed.to_lowercase(), &name.to_lowercase()),
            name,
        )
    });
    scored
        .filter(|(score, _)| *score > 0.7)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, name)| name)
}

/// `did you mean …?`, or else the names there are.
pub fn suggestion<'a>(typed: &str, names: impl IntoIterator<Item = &'a str>) -> String {
    let names: Vec<&str> = names.into_iter().collect();
    match nearest(typed, names.iter().copied()) {
        Some(name) => format!("did you mean `{name}`?"),
        None if names.is_empty() => "there are none".into(),
        None => format!(
            "expected one of: {}",
            names[..names.len().min(30)].join(", ")
        ),
    }
}

impl Document {
    pub fn read(path: &Path) -> Result<Option<Self>, ConfigError> {
        read_text(path)?
            .map(|text| Self::parse(path.display().to_string(), text))
            .transpose()
    }

    pub fn parse(name: String, text: String) -> Result<Self, ConfigError> {
        let fault = |error: toml::de::Error| {
            let line = text
                .bytes()
                .take(error.span().map_or(0, |span| span.start))
                .filter(|byte| *byte == b'\n')
                .count();
            let hint = text.lines().nth(line).map(typing_hint).unwrap_or_default();
            ConfigError(format!(
                "{name}:{}: {}{hint}",
                line + 1,
                error.message().trim()
            ))
        };
        let root = DeTable::parse(&text).map_err(fault)?;
        if source::entries(root.get_ref()).any(|(depth, ..)| depth >= MAX_DEPTH) {
            // Dropping it would recurse as deep as it goes.
            std::mem::forget(root);
            return Err(ConfigError(format!(
                "{name}: its tables and lists nest more than {MAX_DEPTH} deep"
            )));
        }
        let table = Table::deserialize(toml::de::Deserializer::from(root)).map_err(fault)?;
        Ok(Self {
            name,
            table,
            source: Arc::new(Source::of(text)),
            below: Vec::new(),
        })
    }

    /// Settings are read at every turn, so they have tighter limits than a team file.
    pub(crate) fn of_settings(self) -> Result<Self, ConfigError> {
        if self.source.text.len() > MAX_SETTINGS_BYTES || count_keys(&self.table) > MAX_SETTINGS {
            return Err(ConfigError(format!(
                "{}: settings may be 1 MB, with {MAX_SETTINGS} keys; remove some",
                self.name
            )));
        }
        Ok(self)
    }

    /// Values with no text behind them: flags and variables.
    pub fn of(name: String, table: Table) -> Self {
        Self {
            name,
            table,
            source: Arc::default(),
            below: Vec::new(),
        }
    }

    /// The table at `path`, as a document whose errors still name the right lines.
    pub fn part(&self, path: &[&str]) -> Option<Self> {
        let table = path
            .iter()
            .try_fold(&self.table, |table, key| table.get(*key)?.as_table())?
            .clone();
        let below = path.iter().map(|&key| key.into()).collect();
        Some(Self {
            name: self.name.clone(),
            table,
            source: self.source.clone(),
            below,
        })
    }

    /// `file:line` of a key, or of the nearest table that holds it.
    pub fn place(&self, path: &[String]) -> String {
        let line = self.source.line_of(&[&self.below, path].concat());
        line.map_or_else(|| self.name.clone(), |line| format!("{}:{line}", self.name))
    }

    /// Reads the document over `base`. A key that differs from a known one only in letter case,
    /// `-` or `_` is respelled in `self.table`.
    pub fn check<T: DeserializeOwned>(&mut self, base: &Table) -> Result<T, ConfigError> {
        // JSON, and so the log, has no way to write one.
        let is_endless = |value: &Value| value.as_float().is_some_and(|number| !number.is_finite());
        if let Some((path, _)) = leaves(&self.table)
            .into_iter()
            .find(|(_, value)| is_endless(value))
        {
            return Err(ConfigError(format!(
                "{}: `{}` must be a finite number",
                self.place(&path),
                path.join(".")
            )));
        }
        loop {
            let mut merged = base.clone();
            merge(&mut merged, &self.table);
            let error = match serde_path_to_error::deserialize(merged) {
                Ok(value) => return Ok(value),
                Err(error) => error,
            };
            let path: KeyPath = error.path().iter().filter_map(key_of).collect();
            let message = error.inner().message().trim();
            let Some((typed, rest)) = message
                .strip_prefix("unknown field `")
                .and_then(|rest| rest.split_once("`, "))
            else {
                let key = if path.is_empty() {
                    String::new()
                } else {
                    format!("`{}`: ", path.join("."))
                };
                return Err(ConfigError(format!(
                    "{}: {key}{message}",
                    self.place(&path)
                )));
            };
            let known = || rest.split('`').skip(1).step_by(2);
            let parent = &path[..path.len().saturating_sub(1)];
            match known().find(|name| loosely(name) == loosely(typed)) {
                Some(name) if respell(&mut self.table, parent, typed, name) => {}
                _ => {
                    let place = self.place(&path);
                    return Err(ConfigError(format!(
                        "{place}: unknown key `{typed}`; {}",
                        suggestion(typed, known())
                    )));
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

fn count_keys(table: &Table) -> usize {
    table.len()
        + table
            .values()
            .filter_map(Value::as_table)
            .map(count_keys)
            .sum::<usize>()
}

/// Renames a key below `parent`, in every element of an array at once, so that a long list takes one pass.
fn respell(table: &mut Table, parent: &[String], typed: &str, name: &str) -> bool {
    let Some((key, rest)) = parent.split_first() else {
        let value = (!table.contains_key(name))
            .then(|| table.remove(typed))
            .flatten();
        return value
            .map(|value| table.insert(name.into(), value))
            .is_some();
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
                found.extend(
                    leaves(inner)
                        .into_iter()
                        .map(|(path, leaf)| ([vec![key.clone()], path].concat(), leaf)),
                );
            }
            leaf => _ = found.insert(vec![key.clone()], leaf),
        }
    }
    found
}

/// A table that holds just `value`, at `path`.
pub fn nested(path: &[impl AsRef<str>], value: Value) -> Table {
    let wrap = |inner, key: &_| {
        Value::Table(Table::from_iter([(
            AsRef::<str>::as_ref(key).to_owned(),
            inner,
        )]))
    };
    match path.iter().rev().fold(value, wrap) {
        Value::Table(table) => table,
        _ => Table::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nesting_and_keys_may_reach_their_limits_but_not_pass_them() {
        let read = |text: String| {
            Document::parse("f".into(), text)
                .and_then(Document::of_settings)
                .map(drop)
                .map_err(|error| error.0)
        };
        let (deep, many) = (
            |n| format!("{}a = 1", "a.".repeat(n - 1)),
            |n| (0..n).map(|n| format!("k{n} = 1\n")).collect(),
        );
        assert_eq!(
            [
                deep(MAX_DEPTH),
                many(MAX_SETTINGS),
                "#".repeat(MAX_SETTINGS_BYTES)
            ]
            .map(read),
            [Ok(()), Ok(()), Ok(())]
        );
        let overflowing = format!(
            "x = {}1{}",
            format!("{{{}a = ", "a.".repeat(70)).repeat(70),
            "}".repeat(70)
        );
        [deep(MAX_DEPTH + 1), overflowing]
            .into_iter()
            .for_each(|text| assert!(read(text).unwrap_err().contains("deep")));
        [many(MAX_SETTINGS + 1), "#".repeat(MAX_SETTINGS_BYTES + 1)]
            .into_iter()
            .for_each(|text| assert!(read(text).unwrap_err().contains("1 MB")));
    }
}
