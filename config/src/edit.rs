//! Changes the person's own settings file, and keeps its comments and its order. It blocks.

use crate::{ConfigError, Dirs, document::read_text, write_private};
use toml_edit::{DocumentMut, Item};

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
            let value: toml_edit::Value = value
                .to_string()
                .parse()
                .map_err(|_| format!("`{key}` is no TOML"))?;
            table.insert(key, value.into());
        }
        tables.insert(name, Item::Table(table));
        Ok(())
    };
    edit(dirs, add)
}

/// Removes `[SECTION.NAME]`.
pub fn remove_table(dirs: &Dirs, section: &str, name: &str) -> Result<(), ConfigError> {
    let remove = |document: &mut DocumentMut| {
        let tables = document.get_mut(section).and_then(Item::as_table_like_mut);
        let removed = tables.and_then(|tables| tables.remove(name));
        let removed = removed.ok_or(format!(
            "it has no `{section}.{name}`; `troupe plugins` shows where each is from"
        ))?;
        // The comments above a table may be about anything.
        let above = removed
            .as_table()
            .and_then(|table| table.decor().prefix()?.as_str());
        if let Some(comments) = above.filter(|above| above.contains('#')) {
            let trailing = format!(
                "{comments}{}",
                document.trailing().as_str().unwrap_or_default()
            );
            document.set_trailing(trailing);
        }
        Ok(())
    };
    edit(dirs, remove)
}
