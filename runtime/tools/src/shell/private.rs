//! Finds the person's private paths that a command names. It blocks.

use std::{
    fs,
    io::{BufRead, BufReader, Read},
    path::{Path, PathBuf},
};
use troupe_sandbox::{FileError, Files};

const MAX_PTH_BYTES: u64 = 64_000;

/// The words of a command that may be paths. Of a pattern, that is its folder.
fn path_words(command: &str) -> Vec<String> {
    let command = command.replace("${HOME}", "~").replace("$HOME", "~");
    let words = shlex::split(&command).unwrap_or_default();
    let parts = words
        .iter()
        .flat_map(|word| word.split(['=', ';', '|', '<', '>', '(', ')', '&']));
    let fixed_part = |word: &str| match word.find(['*', '?']) {
        Some(place) => word[..word[..place].rfind('/').map_or(0, |slash| slash + 1)].into(),
        None if word == "~" => "~/".into(),
        None => word.into(),
    };
    parts
        .filter(|word| word.contains('/') || ["~", ".."].contains(word))
        .map(fixed_part)
        .collect()
}

fn closed_among(words: Vec<String>, files: &Files) -> Vec<PathBuf> {
    let files = files.closed();
    let mut paths = Vec::new();
    for word in words {
        if let Err(FileError::Private(path)) = files.locate(&word, false)
            && files.reach(&path).exists()
        {
            paths.push(path);
        }
    }
    paths.sort();
    paths.dedup();
    paths
}

/// Those that exist, and that the command could not read.
pub fn private_paths(command: &str, files: &Files) -> Vec<PathBuf> {
    closed_among(path_words(command), files)
}

/// The private folders to which the project's dependencies lead, as after `npm link` or `pip install -e`.
pub fn linked_packages(files: &Files) -> Vec<PathBuf> {
    let entries = |folder: &Path| -> Vec<PathBuf> {
        let entries = fs::read_dir(files.reach(folder))
            .into_iter()
            .flatten()
            .flatten();
        entries
            .map(|entry| folder.join(entry.file_name()))
            .collect()
    };
    let mut packages = Vec::new();
    for package in entries(&files.workspace().join("node_modules")) {
        let is_scope = package
            .file_name()
            .is_some_and(|name| name.as_encoded_bytes().starts_with(b"@"));
        if is_scope {
            packages.extend(entries(&package));
        } else {
            packages.push(package);
        }
    }
    packages.retain(|package| files.reach(package).is_symlink());
    let mut words: Vec<String> = packages
        .iter()
        .map(|path| path.display().to_string())
        .collect();
    for python in entries(&files.workspace().join(".venv/lib")) {
        for path in entries(&python.join("site-packages")) {
            if path.extension().is_some_and(|extension| extension == "pth")
                && let Ok(place) = files.locate(&path.to_string_lossy(), false)
                && let Ok(file) = files.open(&place.path)
            {
                let lines = BufReader::new(file.take(MAX_PTH_BYTES))
                    .lines()
                    .map_while(Result::ok);
                words.extend(lines.filter(|line| line.starts_with('/')));
            }
        }
    }
    closed_among(words, files)
}

/// [`private_paths`], of a command that the person wrote. A path through the workspace is left out, since the model could lead
/// that anywhere.
pub fn chosen_paths(command: &str, files: &Files) -> Vec<PathBuf> {
    let mut words = path_words(command);
    let workspace = files.workspace();
    words.retain(|word| match word.strip_prefix("~/") {
        Some(rest) => files
            .home()
            .is_some_and(|home| !home.join(rest).starts_with(workspace)),
        None => word.starts_with('/') && !Path::new(word).starts_with(workspace),
    });
    closed_among(words, files)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_way_of_naming_a_path_is_found() {
        assert_eq!(
            path_words("cat '~/文 档/a' ${HOME}/b/*.md; x --in=../c <~ plain"),
            ["~/文 档/a", "~/b/", "../c", "~/"]
        );
    }

    #[test]
    fn no_word_is_left_a_pattern() {
        for command in troupe_mangle::mangled(&["cat ~/文档/*.md $HOME/a?b 'x/y'"], 1000) {
            assert!(
                path_words(&command)
                    .iter()
                    .all(|word| !word.contains(['*', '?']))
            );
        }
    }
}
