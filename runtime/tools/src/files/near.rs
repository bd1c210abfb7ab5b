//! The file that a path which does not exist was meant for.

use super::walk::walk_briefly;
use crate::ToolError;
use std::path::{Path, PathBuf};
use troupe_sandbox::{Files, ResolvedPath};
use unicode_normalization::UnicodeNormalization;

const MAX_SUGGESTIONS: usize = 3;

/// A form of a name that is the same for names that a reader cannot tell apart.
fn visual_key(name: &str) -> String {
    let plain = name.nfkc().filter_map(|c| match c {
        '\u{200b}'..='\u{200f}' | '\u{feff}' => None,
        '‘' | '’' => Some('\''),
        '“' | '”' => Some('"'),
        '\u{2010}'..='\u{2015}' => Some('-'),
        other => Some(other),
    });
    plain.collect::<String>().trim().to_owned()
}

/// The same, without case or spaces. Models put spaces between Chinese and Latin letters, and are
/// careless with case.
fn loose_key(name: &str) -> String {
    visual_key(name).to_lowercase().replace(' ', "")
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
        let only = alike.next()?;
        if alike.next().is_some() {
            return None;
        }
        found.push(only.file_name());
    }
    Some(found)
}

/// A file whose path cannot be told from this one by looking.
pub(crate) fn lookalike(files: &Files, path: &Path) -> Option<PathBuf> {
    respelled(files, path, visual_key).filter(|other| other != path && !files.hides(other))
}

/// Where `typed` leads, or else the one path that it can have been meant for, with a note.
pub(crate) fn locate(
    files: &Files,
    typed: &str,
) -> Result<(ResolvedPath, Option<String>), ToolError> {
    let place = files.locate(typed, false)?;
    if exists(files, &place.path) {
        return Ok((place, None));
    }
    let bare = typed
        .trim()
        .trim_matches(['"', '\'', '`'])
        .replace('\\', "/");
    let bare = bare.strip_prefix("file://").unwrap_or(&bare);
    for reading in readings(bare, files) {
        if !reading.is_empty()
            && let Ok(place) = files.locate(reading, false)
            && let Some(meant) = respelled(files, &place.path, loose_key)
        {
            let place = files.locate(&meant.to_string_lossy(), false)?;
            let note = format!(
                "{typed} does not exist, so this is {}.",
                files.shown(&place.path)
            );
            return Ok((place, Some(note)));
        }
    }
    Err(ToolError::Refused(describe_missing(files, &place.path)))
}

/// The ways to read a path: as it is, without a leading `/` or `@`, and without the workspace's name.
fn readings<'a>(path: &'a str, files: &Files) -> Vec<&'a str> {
    let mut readings = vec![path, path.trim_start_matches(['/', '@'])];
    let workspace_name = files.workspace().file_name().and_then(|name| name.to_str());
    if let Some((top, rest)) = path.trim_start_matches('/').split_once('/')
        && Some(top) == workspace_name
    {
        readings.push(rest);
    }
    readings
}

/// A file whose name is like a missing one's. The likeliest sorts first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct SimilarFile {
    name_distance: usize,
    path_distance: usize,
    shown: String,
}

/// Says that `path` does not exist, and suggests files with similar names.
fn describe_missing(files: &Files, path: &Path) -> String {
    let shown = files.shown(path);
    let name = |path: &Path| loose_key(&path.file_name().unwrap_or_default().to_string_lossy());
    let wanted = name(path);
    let mut near: Vec<SimilarFile> = Vec::new();
    for other in walk_briefly(files) {
        let other_name = name(&other);
        let name_distance = strsim::osa_distance(&wanted, &other_name);
        let is_same_stem = Path::new(&wanted).file_stem() == Path::new(&other_name).file_stem();
        if name_distance <= wanted.chars().count().min(15) / 5 || is_same_stem {
            let other = files.shown(&other);
            near.push(SimilarFile {
                name_distance,
                path_distance: strsim::levenshtein(&shown, &other),
                shown: other,
            });
        }
    }
    near.sort();
    let names: Vec<&str> = near
        .iter()
        .take(MAX_SUGGESTIONS)
        .map(|file| file.shown.as_str())
        .collect();
    if names.is_empty() {
        return format!("{shown} does not exist");
    }
    format!(
        "{shown} does not exist. Did you mean {}?",
        names.join(" or ")
    )
}
