//! The file that a path which does not exist was meant for.

use super::walk::walk_briefly;
use std::path::{Path, PathBuf};
use troupe_core::tool::ToolError;
use troupe_sandbox::{Files, Place};
use unicode_normalization::UnicodeNormalization;

const MAX_SUGGESTIONS: usize = 3;

/// The same for names that a reader cannot tell apart.
fn look(name: &str) -> String {
    let plain = name.nfkc().filter_map(|c| match c {
        '\u{200b}'..='\u{200f}' | '\u{feff}' => None,
        '‘' | '’' => Some('\''),
        '“' | '”' => Some('"'),
        '\u{2010}'..='\u{2015}' => Some('-'),
        other => Some(other),
    });
    plain.collect::<String>().trim().to_owned()
}

/// Models also put spaces between Chinese and Latin letters, and are careless with case.
fn loose_look(name: &str) -> String {
    look(name).to_lowercase().replace(' ', "")
}

pub(crate) fn exists(files: &Files, path: &Path) -> bool {
    files.reach(path).symlink_metadata().is_ok()
}

/// Follows `path`, taking for each name that is missing the only one with the same `key`.
fn respelled(files: &Files, path: &Path, key: fn(&str) -> String) -> Option<PathBuf> {
    let known = path.ancestors().find(|folder| exists(files, folder))?;
    let mut found = known.to_owned();
    for name in path.strip_prefix(known).ok()? {
        if exists(files, &found.join(name)) {
            found.push(name);
            continue;
        }
        let wanted = key(name.to_str()?);
        let entries = std::fs::read_dir(files.reach(&found)).ok()?.flatten();
        let mut alike = entries.filter(|entry| key(&entry.file_name().to_string_lossy()) == wanted);
        let (Some(only), None) = (alike.next(), alike.next()) else {
            return None;
        };
        found.push(only.file_name());
    }
    Some(found)
}

/// A file whose path cannot be told from this one by looking.
pub(crate) fn twin(files: &Files, path: &Path) -> Option<PathBuf> {
    respelled(files, path, look).filter(|twin| twin != path && !files.hides(twin))
}

/// Where `typed` leads, or else the one path that it can have been meant for, with a note.
pub(crate) fn locate(files: &Files, typed: &str) -> Result<(Place, Option<String>), ToolError> {
    let place = files.locate(typed, false)?;
    if exists(files, &place.path) {
        return Ok((place, None));
    }
    let bare = typed
        .trim()
        .trim_matches(['"', '\'', '`'])
        .replace('\\', "/");
    let bare = bare.strip_prefix("file://").unwrap_or(&bare);
    let without_top = bare.trim_start_matches('/').split_once('/');
    let own_name = files.workspace().file_name().and_then(|name| name.to_str());
    let without_top = without_top.filter(|(top, _)| Some(*top) == own_name);
    let readings = [bare, bare.trim_start_matches(['/', '@'])];
    for reading in readings
        .into_iter()
        .chain(without_top.map(|(_, rest)| rest))
    {
        let meant = files.locate(reading, false).ok();
        let meant = meant.and_then(|place| respelled(files, &place.path, loose_look));
        if let Some(meant) = meant.filter(|_| !reading.is_empty()) {
            let place = files.locate(&meant.to_string_lossy(), false)?;
            let note = format!(
                "{typed} does not exist, so this is {}.",
                files.shown(&place.path)
            );
            return Ok((place, Some(note)));
        }
    }
    Err(ToolError(missing(files, &place.path)))
}

fn missing(files: &Files, path: &Path) -> String {
    let shown = files.shown(path);
    let name = |path: &Path| loose_look(&path.file_name().unwrap_or_default().to_string_lossy());
    let wanted = name(path);
    let mut near: Vec<(usize, usize, String)> = Vec::new();
    for other in walk_briefly(files) {
        let other_name = name(&other);
        let slips = strsim::osa_distance(&wanted, &other_name);
        let is_same_stem = Path::new(&wanted).file_stem() == Path::new(&other_name).file_stem();
        if slips <= wanted.chars().count().min(15) / 5 || is_same_stem {
            let other = files.shown(&other);
            near.push((slips, strsim::levenshtein(&shown, &other), other));
        }
    }
    near.sort();
    let names: Vec<&str> = near
        .iter()
        .take(MAX_SUGGESTIONS)
        .map(|near| &*near.2)
        .collect();
    if names.is_empty() {
        return format!("{shown} does not exist");
    }
    format!(
        "{shown} does not exist. Did you mean {}?",
        names.join(" or ")
    )
}
