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
    let exact = folder.join(name);
    if exact.is_file() {
        return Some(exact);
    }
    let mut entries = fs::read_dir(folder).ok()?.flatten().take(2000);
    let entry = entries.find(|entry| entry.file_name().eq_ignore_ascii_case(name))?;
    Some(entry.path())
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

/// An AGENTS.md that was found.
struct InstructionFile {
    /// What the model is told that it is.
    label: String,
    path: PathBuf,
    in_project: bool,
}

/// The user's own file first, and the working directory's last.
fn find_all(files: &Files, user_folder: &Path) -> Vec<InstructionFile> {
    let mut found = Vec::new();
    if let Some(path) = find_named(user_folder, "AGENTS.md") {
        found.push(InstructionFile {
            label: "the user's own AGENTS.md".to_owned(),
            path,
            in_project: false,
        });
    }
    let folders = project_folders(files);
    for (depth, folder) in folders.iter().enumerate() {
        if let Some(path) = find_named(&files.reach(folder), "AGENTS.md") {
            let levels_up = folders.len() - 1 - depth;
            found.push(InstructionFile {
                label: format!("{}AGENTS.md", "../".repeat(levels_up)),
                path: files.named(&path),
                in_project: true,
            });
        }
    }
    found
}

/// Every AGENTS.md that applies, as one text. Over the budget, the nearest files are the ones kept.
/// It blocks.
pub fn load(files: &Files, user_folder: &Path, warnings: &mut Vec<String>) -> String {
    let mut parts = Vec::new();
    let mut room = BUDGET_BYTES;
    for file in find_all(files, user_folder).into_iter().rev() {
        let guard = file.in_project.then_some(files);
        let content = match read_document(&file.path, guard, 2 * BUDGET_BYTES) {
            Ok(content) => content,
            Err(error) => {
                warnings.push(error);
                continue;
            }
        };
        if content.trim().is_empty() {
            continue;
        }
        if content.len() > room {
            warnings.push(format!(
                "{} is cut: AGENTS.md files may total {BUDGET_BYTES} bytes",
                file.path.display()
            ));
        }
        let kept = text::cut(content.trim(), room, "\n[The rest was cut.]");
        parts.push(format!("Instructions from {}:\n{kept}", file.label));
        room = room.saturating_sub(content.len());
    }
    parts.reverse();
    parts.join("\n\n")
}
