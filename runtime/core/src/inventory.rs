//! What was made of the files that tell an agent how to work, so that none is passed over in silence.

use std::path::{Path, PathBuf};

/// One file, such as a CLAUDE.md or a skill.
#[derive(Clone, Debug)]
pub struct Listed {
    pub kind: &'static str,
    pub name: String,
    pub path: PathBuf,
    pub is_used: bool,
    /// Why it is not used, or which part of it is not.
    pub note: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Inventory {
    pub files: Vec<Listed>,
    /// What the person should hear of without asking.
    pub warnings: Vec<String>,
}

impl Inventory {
    pub fn used(&mut self, kind: &'static str, name: &str, path: &Path, note: Option<String>) {
        self.files.push(Listed {
            kind,
            name: name.into(),
            path: path.into(),
            is_used: true,
            note,
        });
    }

    /// For a file that is left out on purpose.
    pub fn skipped(&mut self, kind: &'static str, path: &Path, why: String) {
        let name = path
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into();
        self.files.push(Listed {
            kind,
            name,
            path: path.into(),
            is_used: false,
            note: Some(why),
        });
    }

    /// For one that should have been used. `fault` names it.
    pub fn failed(&mut self, kind: &'static str, path: &Path, fault: String) {
        self.warnings.push(fault.clone());
        self.skipped(kind, path, fault);
    }

    /// Marks the file that was used from `path` as hidden by a nearer one of the same name.
    pub fn replaced(&mut self, path: &Path, by: &Path) {
        for file in self.files.iter_mut().filter(|file| file.path == path) {
            file.is_used = false;
            file.note = Some(format!("{} has the same name", by.display()));
        }
    }
}

/// A note on those of `keys` that are `ignored`, if there are any.
pub fn note_on_ignored<'a>(
    keys: impl Iterator<Item = &'a String>,
    ignored: &[&str],
) -> Option<String> {
    let found: Vec<&str> = keys
        .map(String::as_str)
        .filter(|key| ignored.contains(key))
        .collect();
    (!found.is_empty()).then(|| format!("ignored: {}", found.join(", ")))
}

/// The Markdown files in a folder and up to three levels below it, in order, and no more than `most`. It blocks.
pub fn markdown_below(root: &Path, most: usize) -> Vec<PathBuf> {
    const MAX_DEPTH: usize = 3;
    const MAX_FOLDERS: usize = 200;
    let mut files = Vec::new();
    let mut pending = vec![(root.to_owned(), 0)];
    for _ in 0..MAX_FOLDERS {
        let Some((folder, depth)) = pending.pop() else {
            break;
        };
        for entry in std::fs::read_dir(folder).into_iter().flatten().flatten() {
            let path = entry.path();
            if path
                .extension()
                .is_some_and(|extension| extension.eq_ignore_ascii_case("md"))
            {
                files.push(path);
            } else if depth < MAX_DEPTH && path.is_dir() {
                pending.push((path, depth + 1));
            }
        }
    }
    files.sort();
    files.truncate(most);
    files
}
