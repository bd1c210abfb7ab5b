//! Changes the person's own settings file, and keeps its comments and its order. It blocks.

use crate::{
    ConfigError, Dirs, Settings,
    document::{Document, read_text},
    layers::BUILT_IN,
    write_private,
};
use toml_edit::{DocumentMut, Item, TableLike};

/// A key's path, and its new value. With none, the key is removed.
pub type Assignment<'a> = (Vec<&'a str>, Option<toml::Value>);

/// Makes all of the assignments, unless the file would then be refused.
pub fn set_values(dirs: &Dirs, assignments: &[Assignment<'_>]) -> Result<(), ConfigError> {
    edit(dirs, |document| {
        for (path, value) in assignments {
            set_value(document, path, value.as_ref())?;
        }
        let checked = Document::parse("the new settings".into(), document.to_string())
            .and_then(|mut new| new.check::<Settings>(&BUILT_IN))
            .and_then(|settings| settings.validate());
        checked.map_err(|fault| format!("it was not changed: {fault}"))
    })
}

fn set_value(
    document: &mut DocumentMut,
    path: &[&str],
    value: Option<&toml::Value>,
) -> Result<(), String> {
    let Some((key, sections)) = path.split_last() else {
        return Ok(());
    };
    let mut table: &mut dyn TableLike = document.as_table_mut();
    for (depth, section) in (1..).zip(sections) {
        let mut new = toml_edit::Table::new();
        new.set_implicit(depth < sections.len());
        if !table.contains_key(section) {
            table.insert(section, Item::Table(new));
        }
        let inner = table.get_mut(section).and_then(Item::as_table_like_mut);
        table = inner.ok_or(format!("`{section}` is not a table"))?;
    }
    let Some(value) = value else {
        let above = table
            .key(key)
            .and_then(|key| key.leaf_decor().prefix()?.as_str());
        let mut comments = above.unwrap_or_default().to_owned();
        let removed = table.remove(key);
        let beside = removed
            .as_ref()
            .and_then(|item| item.as_value()?.decor().suffix()?.as_str());
        comments += beside.unwrap_or_default().trim_start();
        keep_comments(document, &comments);
        return Ok(());
    };
    let mut new = editable(key, value)?;
    match table.get_mut(key).and_then(Item::as_value_mut) {
        Some(old) => {
            *new.decor_mut() = old.decor().clone();
            *old = new;
        }
        None => drop(table.insert(key, new.into())),
    }
    Ok(())
}

/// The value of `key`, in the form that an edited document takes.
fn editable(key: &str, value: &toml::Value) -> Result<toml_edit::Value, String> {
    let text = value.to_string();
    text.parse().map_err(|_| format!("`{key}` is no TOML"))
}

/// Moves the comments of what was removed to the end, since they may be about anything.
fn keep_comments(document: &mut DocumentMut, comments: &str) {
    if comments.contains('#') {
        let trailing = document.trailing().as_str().unwrap_or_default();
        document.set_trailing(format!("{}\n{trailing}", comments.trim_end()));
    }
}

fn edit(
    dirs: &Dirs,
    change: impl FnOnce(&mut DocumentMut) -> Result<(), String>,
) -> Result<(), ConfigError> {
    let file = dirs.settings_file();
    // It may be a link into a repository of dotfiles.
    let file = file.canonicalize().unwrap_or(file);
    let invalid = |fault: String| ConfigError::Invalid {
        place: file.display().to_string(),
        fault,
    };
    let text = read_text(&file)?.unwrap_or_default();
    let mut document: DocumentMut = text
        .parse()
        .map_err(|error: toml_edit::TomlError| invalid(error.to_string()))?;
    change(&mut document).map_err(invalid)?;
    write_private(&file, document.to_string().as_bytes())
}

/// Adds `[SECTION.NAME]`, unless it is there.
pub fn add_table(
    dirs: &Dirs,
    section: &str,
    name: &str,
    values: &toml::Table,
) -> Result<(), ConfigError> {
    let add = |document: &mut DocumentMut| {
        let mut implicit = toml_edit::Table::new();
        implicit.set_implicit(true);
        let tables = document.entry(section).or_insert(Item::Table(implicit));
        let tables = tables
            .as_table_like_mut()
            .ok_or(format!("`{section}` is not a table"))?;
        if tables.contains_key(name) {
            return Err(format!(
                "it has `{section}.{name}` already; remove that first"
            ));
        }
        let mut table = toml_edit::Table::new();
        for (key, value) in values {
            table.insert(key, editable(key, value)?.into());
        }
        tables.insert(name, Item::Table(table));
        Ok(())
    };
    edit(dirs, add)
}

/// The name of each `[SECTION.NAME]`.
pub fn table_names(dirs: &Dirs, section: &str) -> Result<Vec<String>, ConfigError> {
    let file = Document::read(&dirs.settings_file())?;
    let tables = file
        .as_ref()
        .and_then(|file| file.table.get(section)?.as_table());
    Ok(tables
        .into_iter()
        .flat_map(|tables| tables.keys().cloned())
        .collect())
}

/// Removes `[SECTION.NAME]`.
pub fn remove_table(dirs: &Dirs, section: &str, name: &str) -> Result<(), ConfigError> {
    let remove = |document: &mut DocumentMut| {
        let tables = document.get_mut(section).and_then(Item::as_table_like_mut);
        let removed = tables.and_then(|tables| tables.remove(name));
        let removed = removed.ok_or(format!(
            "it has no `{section}.{name}`; `troupe plugins` shows where each is from"
        ))?;
        let above = removed
            .as_table()
            .and_then(|table| table.decor().prefix()?.as_str());
        keep_comments(document, above.unwrap_or_default());
        Ok(())
    };
    edit(dirs, remove)
}
