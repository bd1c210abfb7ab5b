//! Finds the person's private paths that a command names. It blocks.

use std::path::PathBuf;
use troupe_sandbox::{FileError, Files};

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

/// The same, of a command that the person wrote. A path through the workspace is left out, since the model could lead
/// that anywhere.
pub fn chosen_paths(command: &str, files: &Files) -> Vec<PathBuf> {
    let mut words = path_words(command);
    let workspace = files.workspace();
    words.retain(|word| match word.strip_prefix("~/") {
        Some(rest) => files
            .home()
            .is_some_and(|home| !home.join(rest).starts_with(workspace)),
        None => word.starts_with('/') && !std::path::Path::new(word).starts_with(workspace),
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
