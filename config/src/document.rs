//! Reads TOML that people wrote, with errors that name the file, the line and the nearest spelling.

use crate::{
    ConfigError,
    source::{self, Source, normalised_key, typing_hint},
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

/// A table of values, with the name and the text that errors about it point to.
#[derive(Clone, Debug)]
pub struct Document {
    pub name: String,
    pub table: Table,
    source: Arc<Source>,
    /// The way from the top of the text to `table`.
    prefix: KeyPath,
}

/// The text of a file that a person typed, or `None` when there is no such file.
pub fn read_text(path: &Path) -> Result<Option<String>, ConfigError> {
    use std::io::ErrorKind::{InvalidData, NotADirectory, NotFound};
    let mut text = String::new();
    let read = std::fs::File::open(path)
        .and_then(|file| file.take(MAX_BYTES + 1).read_to_string(&mut text));
    match read {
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
    let typed = typed.to_lowercase();
    names
        .into_iter()
        .map(|name| (strsim::jaro_winkler(&typed, &name.to_lowercase()), name))
        .filter(|(score, _)| *score > 0.7)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, name)| name)
}

/// `did you mean …?`, or else the names there are.
pub fn suggestion<'a>(typed: &str, names: impl IntoIterator<Item = &'a str>) -> String {
    let names: Vec<&str> = names.into_iter().collect();
    if let Some(name) = nearest(typed, names.iter().copied()) {
        return format!("did you mean `{name}`?");
    }
    if names.is_empty() {
        return "there are none".into();
    }
    let listed = &names[..names.len().min(30)];
    format!("expected one of: {}", listed.join(", "))
}

impl Document {
    /// Parses a TOML file, or gives `None` when there is no such file.
    pub fn read(path: &Path) -> Result<Option<Self>, ConfigError> {
        read_text(path)?
            .map(|text| Self::parse(path.display().to_string(), text))
            .transpose()
    }

    /// Parses TOML text, which errors will call `name`.
    pub fn parse(name: String, text: String) -> Result<Self, ConfigError> {
        let root = DeTable::parse(&text).map_err(|error| syntax_error(&name, &text, &error))?;
        if source::entries(root.get_ref()).any(|entry| entry.depth >= MAX_DEPTH) {
            // Dropping it would recurse as deep as it goes.
            std::mem::forget(root);
            return Err(ConfigError::Invalid {
                place: name,
                fault: format!("its tables and lists nest more than {MAX_DEPTH} deep"),
            });
        }
        let table = Table::deserialize(toml::de::Deserializer::from(root))
            .map_err(|error| syntax_error(&name, &text, &error))?;
        Ok(Self {
            name,
            table,
            source: Arc::new(Source::new(text)),
            prefix: Vec::new(),
        })
    }

    /// Refuses a document that is too large for settings. They are read at every turn, so they have
    /// tighter limits than a team file.
    pub(crate) fn within_settings_limits(self) -> Result<Self, ConfigError> {
        if self.source.text.len() > MAX_SETTINGS_BYTES || count_keys(&self.table) > MAX_SETTINGS {
            return Err(ConfigError::Invalid {
                place: self.name,
                fault: format!("settings may be 1 MB, with {MAX_SETTINGS} keys; remove some"),
            });
        }
        Ok(self)
    }

    /// Values with no text behind them: flags and variables.
    pub fn of(name: String, table: Table) -> Self {
        Self {
            name,
            table,
            source: Arc::default(),
            prefix: Vec::new(),
        }
    }

    /// The table at `path`, as a document whose errors still name the right lines.
    pub fn part(&self, path: &[&str]) -> Option<Self> {
        let mut table = &self.table;
        for key in path {
            table = table.get(*key)?.as_table()?;
        }
        Some(Self {
            name: self.name.clone(),
            table: table.clone(),
            source: self.source.clone(),
            prefix: path.iter().map(|&key| key.into()).collect(),
        })
    }

    /// `file:line` of a key, or of the nearest table that holds it.
    pub fn place(&self, path: &[String]) -> String {
        let full_path = [self.prefix.as_slice(), path].concat();
        match self.source.line_of(&full_path) {
            Some(line) => format!("{}:{line}", self.name),
            None => self.name.clone(),
        }
    }

    /// Reads the document over `base`. A key that differs from a known one only in letter case,
    /// `-` or `_` is respelled in `self.table`.
    pub fn check<T: DeserializeOwned>(&mut self, base: &Table) -> Result<T, ConfigError> {
        self.check_numbers_are_finite()?;
        loop {
            let mut merged = base.clone();
            merge(&mut merged, &self.table);
            let error = match serde_path_to_error::deserialize(merged) {
                Ok(value) => return Ok(value),
                Err(error) => error,
            };
            let path: KeyPath = error.path().iter().filter_map(key_of).collect();
            let message = error.inner().message().trim();
            let Some((typed, known)) = unknown_field(message) else {
                return Err(self.invalid_value(&path, message));
            };
            self.respell_or_refuse(&path, typed, &known)?;
        }
    }

    /// JSON, and so the log, has no way to write any other number.
    fn check_numbers_are_finite(&self) -> Result<(), ConfigError> {
        for (path, value) in leaves(&self.table) {
            if value.as_float().is_some_and(|number| !number.is_finite()) {
                return Err(ConfigError::Invalid {
                    place: self.place(&path),
                    fault: format!("`{}` must be a finite number", path.join(".")),
                });
            }
        }
        Ok(())
    }

    fn invalid_value(&self, path: &[String], message: &str) -> ConfigError {
        let fault = if path.is_empty() {
            message.to_owned()
        } else {
            format!("`{}`: {message}", path.join("."))
        };
        ConfigError::Invalid {
            place: self.place(path),
            fault,
        }
    }

    /// Renames the unknown key `typed`, at `path`, to the one of `known` that it stands for.
    fn respell_or_refuse(
        &mut self,
        path: &[String],
        typed: &str,
        known: &[&str],
    ) -> Result<(), ConfigError> {
        let parent = &path[..path.len().saturating_sub(1)];
        let normalised = normalised_key(typed);
        if let Some(name) = known.iter().find(|name| normalised_key(name) == normalised)
            && respell(&mut self.table, parent, typed, name)
        {
            return Ok(());
        }
        Err(ConfigError::UnknownKey {
            place: self.place(path),
            key: typed.to_owned(),
            suggestion: suggestion(typed, known.iter().copied()),
        })
    }
}

fn syntax_error(name: &str, text: &str, error: &toml::de::Error) -> ConfigError {
    let offset = error.span().map_or(0, |span| span.start);
    let line = text
        .bytes()
        .take(offset)
        .filter(|byte| *byte == b'\n')
        .count();
    let hint = text.lines().nth(line).map(typing_hint).unwrap_or_default();
    ConfigError::Invalid {
        place: format!("{name}:{}", line + 1),
        fault: format!("{}{hint}", error.message().trim()),
    }
}

/// The key that was typed and the keys that are known, if this is serde's message about an unknown field.
fn unknown_field(message: &str) -> Option<(&str, Vec<&str>)> {
    let (typed, expected) = message.strip_prefix("unknown field `")?.split_once("`, ")?;
    let known = expected.split('`').skip(1).step_by(2).collect();
    Some((typed, known))
}

fn key_of(segment: &Segment) -> Option<String> {
    match segment {
        Segment::Seq { index } => Some(index.to_string()),
        Segment::Map { key } | Segment::Enum { variant: key } => Some(key.clone()),
        Segment::Unknown => None,
    }
}

fn count_keys(table: &Table) -> usize {
    let inner: usize = table
        .values()
        .filter_map(Value::as_table)
        .map(count_keys)
        .sum();
    table.len() + inner
}

/// Renames a key below `parent`, in every element of an array at once, so that a long list takes one pass.
/// Says whether it renamed any.
fn respell(table: &mut Table, parent: &[String], typed: &str, name: &str) -> bool {
    let Some((key, rest)) = parent.split_first() else {
        if table.contains_key(name) {
            return false;
        }
        let Some(value) = table.remove(typed) else {
            return false;
        };
        table.insert(name.into(), value);
        return true;
    };
    match table.get_mut(key) {
        Some(Value::Table(inner)) => respell(inner, rest, typed, name),
        Some(Value::Array(items)) => {
            let after_index = rest.get(1..).unwrap_or_default();
            let mut renamed = false;
            for item in items.iter_mut().filter_map(Value::as_table_mut) {
                renamed |= respell(item, after_index, typed, name);
            }
            renamed
        }
        _ => false,
    }
}

/// The value or table at `path`.
pub(crate) fn value_at<'a>(table: &'a Table, path: &[&str]) -> Option<&'a Value> {
    let (top, rest) = path.split_first()?;
    let mut value = table.get(*top)?;
    for key in rest {
        value = value.get(*key)?;
    }
    Some(value)
}

/// Lays `over` on `base`, key by key: tables merge, and anything else replaces.
pub fn merge(base: &mut Table, over: &Table) {
    for (key, value) in over {
        match (base.get_mut(key), value) {
            (Some(Value::Table(inner)), Value::Table(more)) => merge(inner, more),
            _ => {
                base.insert(key.clone(), value.clone());
            }
        }
    }
}

/// Every value that is not a table.
pub fn leaves(table: &Table) -> BTreeMap<KeyPath, &Value> {
    let mut found = BTreeMap::new();
    for (key, value) in table {
        if let Value::Table(inner) = value {
            for (path, leaf) in leaves(inner) {
                found.insert([vec![key.clone()], path].concat(), leaf);
            }
        } else {
            found.insert(vec![key.clone()], value);
        }
    }
    found
}

/// A table that holds just `value`, at `path`.
pub fn nested(path: &[impl AsRef<str>], mut value: Value) -> Table {
    for key in path.iter().rev() {
        let key: &str = key.as_ref();
        value = Value::Table(Table::from_iter([(key.to_owned(), value)]));
    }
    match value {
        Value::Table(table) => table,
        _ => Table::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: String) -> Result<(), String> {
        Document::parse("f".into(), text)
            .and_then(Document::within_settings_limits)
            .map(drop)
            .map_err(|error| error.to_string())
    }

    fn key_at_depth(depth: usize) -> String {
        format!("{}a = 1", "a.".repeat(depth - 1))
    }

    fn keys(count: usize) -> String {
        (0..count).map(|n| format!("k{n} = 1\n")).collect()
    }

    #[test]
    fn nesting_may_reach_its_limit_but_not_pass_it() {
        assert_eq!(read(key_at_depth(MAX_DEPTH)), Ok(()));
        assert!(
            read(key_at_depth(MAX_DEPTH + 1))
                .unwrap_err()
                .contains("deep")
        );
    }

    #[test]
    fn nesting_that_would_overflow_the_stack_is_refused() {
        let opening = format!("{{{}a = ", "a.".repeat(70));
        let text = format!("x = {}1{}", opening.repeat(70), "}".repeat(70));
        assert!(read(text).unwrap_err().contains("deep"));
    }

    #[test]
    fn keys_may_reach_their_limit_but_not_pass_it() {
        assert_eq!(read(keys(MAX_SETTINGS)), Ok(()));
        assert!(read(keys(MAX_SETTINGS + 1)).unwrap_err().contains("1 MB"));
    }

    #[test]
    fn the_size_may_reach_its_limit_but_not_pass_it() {
        assert_eq!(read("#".repeat(MAX_SETTINGS_BYTES)), Ok(()));
        let error = read("#".repeat(MAX_SETTINGS_BYTES + 1)).unwrap_err();
        assert!(error.contains("1 MB"));
    }
}
