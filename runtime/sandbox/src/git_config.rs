//! Reads git's settings files, without what they include. It blocks.

use gix::config::{File, file::Metadata};
use std::{fs, path::Path};

/// Each key, in lower case but for a subsection, with its value. `None` if the file cannot be read.
pub(crate) fn entries(path: &Path) -> Option<Vec<(String, String)>> {
    let bytes = fs::read(path).ok()?;
    let file = File::from_bytes_no_includes(&bytes, Metadata::api(), Default::default()).ok()?;
    let mut entries = Vec::new();
    for section in file.sections() {
        let header = section.header();
        let mut start = header.name().to_string().to_lowercase();
        if let Some(subsection) = header.subsection_name() {
            start += &format!(".{subsection}");
        }
        let mut names: Vec<String> = section
            .value_names()
            .map(|name| name.to_lowercase())
            .collect();
        names.sort();
        names.dedup();
        for name in names {
            let mut values: Vec<String> = section
                .values(&name)
                .iter()
                .map(ToString::to_string)
                .collect();
            // A key may stand alone.
            if values.is_empty() {
                values.push(String::new());
            }
            entries.extend(
                values
                    .into_iter()
                    .map(|value| (format!("{start}.{name}"), value)),
            );
        }
    }
    Some(entries)
}

/// Whether a setting runs no program, and sends nothing to another place.
fn is_harmless((key, value): &(String, String)) -> bool {
    let section = key.split('.').next().unwrap_or_default();
    let name = key.rsplit('.').next().unwrap_or_default();
    match (section, name) {
        // It may be a URL or a path.
        ("branch", "remote" | "pushremote") => !value.contains([':', '/']) && value != "..",
        ("branch", "merge" | "rebase" | "description" | "vscode-merge-base")
        | ("remote", "fetch")
        | ("user", "name" | "email")
        | ("lfs", "repositoryformatversion") => true,
        _ => false,
    }
}

/// Whether two files differ only in harmless settings, as after `git switch --track`.
pub(crate) fn differ_harmlessly(one: &Path, other: &Path) -> bool {
    let others = |path: &Path| {
        let mut all = entries(path)?;
        all.retain(|entry| !is_harmless(entry));
        Some(all)
    };
    others(one).is_some_and(|one| Some(one) == others(other))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_allowed(added: &str) -> bool {
        let folder = tempfile::tempdir().unwrap();
        let old = "[core]\n\tbare = false\n";
        fs::write(folder.path().join("old"), old).unwrap();
        fs::write(folder.path().join("new"), format!("{old}{added}")).unwrap();
        differ_harmlessly(&folder.path().join("old"), &folder.path().join("new"))
    }

    #[test]
    fn tracking_a_branch_is_harmless() {
        assert!(is_allowed(
            "[branch \"功能/a.b\"]\n\tremote = origin\n\tmerge = refs/heads/a\n"
        ));
    }

    #[test]
    fn what_runs_a_program_or_names_a_place_is_not() {
        for added in [
            "\tfsmonitor = x\n",
            "[CORE] hooksPath = x\n",
            "[include]\npath = x\n",
            "[branch \"a\"]\nremote = ext::x\n",
            "[user]\nname = a\\\\\n[core]\npager = x\n",
            "[broken\n",
        ] {
            assert!(!is_allowed(added), "{added}");
        }
    }
}
