//! AGENTS.md files, from the user's own down to the working directory's.

use std::{
    fs,
    io::Read,
    path::{Path, PathBuf},
};
use troupe_core::text;
use troupe_sandbox::Files;

const BUDGET_BYTES: usize = 64_000;

/// The file in `folder` with this name, in any letter case.
pub(crate) fn find_named(folder: &Path, name: &str) -> Option<PathBuf> {
    let any_case = || {
        Some(
            fs::read_dir(folder)
                .ok()?
                .flatten()
                .take(2000)
                .find(|entry| entry.file_name().eq_ignore_ascii_case(name))?
                .path(),
        )
    };
    Some(folder.join(name))
        .filter(|exact| exact.is_file())
        .or_else(any_case)
}

/// A typed document, as UTF-8. `files` guards one that belongs to the project, since it may be a link to a secret.
pub(crate) fn read_document(
    path: &Path,
    files: Option<&Files>,
    bytes: usize,
) -> Result<String, String> {
    let file = match files {
        Some(files) => files
            .locate(&path.to_string_lossy(), false)
            .and_then(|place| files.open(&place.path))
            .map_err(|error| error.to_string())?,
        None => fs::File::open(path).map_err(|error| format!("{}: {error}", path.display()))?,
    };
    let mut content = Vec::new();
    file.take(bytes as u64)
        .read_to_end(&mut content)
        .map_err(|error| format!("{}: {error}", path.display()))?;
    if content.contains(&0)
        || str::from_utf8(&content).is_err_and(|error| error.error_len().is_some())
    {
        return Err(format!("{} is not UTF-8; save it as UTF-8", path.display()));
    }
    Ok(text::normalised(&String::from_utf8_lossy(&content)))
}

/// The folders from the top of the repository down to the workspace.
pub(crate) fn project_folders(files: &Files) -> Vec<&Path> {
    let top = troupe_sandbox::repository_top(files.workspace()).unwrap_or(files.workspace());
    let mut folders: Vec<&Path> = files
        .workspace()
        .ancestors()
        .take_while(|folder| folder.starts_with(top))
        .collect();
    folders.reverse();
    folders
}

/// Over the budget, the nearest files are the ones kept. It blocks.
pub fn load(files: &Files, user_folder: &Path, warnings: &mut Vec<String>) -> String {
    let folders = project_folders(files);
    let own = find_named(user_folder, "AGENTS.md")
        .map(|path| ("the user's own AGENTS.md".to_owned(), path, None));
    let project = folders.iter().enumerate().filter_map(|(n, folder)| {
        let path = files.named(&find_named(&files.reach(folder), "AGENTS.md")?);
        Some((
            format!("{}AGENTS.md", "../".repeat(folders.len() - 1 - n)),
            path,
            Some(files),
        ))
    });
    let (mut parts, mut room) = (Vec::new(), BUDGET_BYTES);
    for (name, path, guard) in own
        .into_iter()
        .chain(project)
        .collect::<Vec<_>>()
        .into_iter()
        .rev()
    {
        match read_document(&path, guard, 2 * BUDGET_BYTES) {
            Ok(content) if content.trim().is_empty() => {}
            Ok(content) => {
                if content.len() > room {
                    warnings.push(format!(
                        "{} is cut: AGENTS.md files may total {BUDGET_BYTES} bytes",
                        path.display()
                    ));
                }
                parts.push(format!(
                    "Instructions from {name}:\n{}",
                    text::cut(content.trim(), room, "\n[The rest was cut.]")
                ));
                room = room.saturating_sub(content.len());
            }
            Err(fault) => warnings.push(fault),
        }
    }
    parts.reverse();
    parts.join("\n\n")
}
