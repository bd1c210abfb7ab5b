//! AGENTS.md files, or what other agents read in their place: from the user's own down to the folder being worked in.

mod imports;

use crate::CUT_NOTE;
use std::{
    collections::HashSet,
    fs,
    io::Read,
    path::{Path, PathBuf},
};
use troupe_core::{
    inventory::Inventory,
    secrets::{is_env_file, is_key_file},
    text,
};
use troupe_sandbox::Files;

const BUDGET_BYTES: usize = 64_000;
const MAX_IMPORT_DEPTH: usize = 5;
const MAX_FILES: usize = 100;
const KIND: &str = "instructions";
/// Of these, a folder's first is used.
const NAMES: [&str; 5] = [
    "AGENTS.override.md",
    "AGENTS.md",
    "CLAUDE.md",
    ".claude/CLAUDE.md",
    "GEMINI.md",
];
/// The same, in the user's home, when troupe's folder has no AGENTS.md.
const OWN_NAMES: [&str; 3] = [".claude/CLAUDE.md", ".codex/AGENTS.md", ".gemini/GEMINI.md"];
/// One person's additions, which are used as well.
const LOCAL_NAME: &str = "CLAUDE.local.md";
/// Other people's code, whose instructions are not this project's.
const DEPENDENCY_FOLDERS: [&str; 7] = [
    "node_modules",
    "vendor",
    "third_party",
    "site-packages",
    ".venv",
    "target",
    ".git",
];
/// Other agents' files that troupe does not read, each with what to do.
const NOT_READ: [(&str, &str); 8] = [
    (
        ".claude/settings.json",
        "its permissions and hooks are not applied; see `troupe rules` and [hooks]",
    ),
    (
        ".claude/settings.local.json",
        "its permissions and hooks are not applied; see `troupe rules` and [hooks]",
    ),
    (
        ".claude/rules",
        "import these from CLAUDE.md with @, or move them to AGENTS.md",
    ),
    (
        ".codex/config.toml",
        "add its servers with `troupe mcp add`",
    ),
    (
        ".gemini/settings.json",
        "add its servers with `troupe mcp add`",
    ),
    (".cursorrules", "move it to AGENTS.md"),
    (".cursor/rules", "move these to AGENTS.md"),
    (".github/copilot-instructions.md", "move it to AGENTS.md"),
];

/// Where a person keeps what holds for all their projects.
#[derive(Clone, Debug)]
pub struct OwnFolders {
    /// troupe's.
    pub config: PathBuf,
    pub home: Option<PathBuf>,
}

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

/// Markdown is prose whatever it is called, as in `docs/secrets.md`.
fn may_hold_secrets(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    is_env_file(&name) || (is_key_file(&name) && !name.to_lowercase().ends_with(".md"))
}

/// Opens a file, unless the path leads to one that may hold secrets.
fn open_document(path: &Path, files: Option<&Files>) -> Result<fs::File, String> {
    let left_out = || format!("{} is left out: it may hold secrets", path.display());
    let Some(files) = files else {
        if path
            .canonicalize()
            .is_ok_and(|real| may_hold_secrets(&real))
        {
            return Err(left_out());
        }
        return fs::File::open(path).map_err(|error| format!("{}: {error}", path.display()));
    };
    let place = files
        .locate(&path.to_string_lossy(), false)
        .map_err(|error| error.to_string())?;
    if may_hold_secrets(&place.path) {
        return Err(left_out());
    }
    files.open(&place.path).map_err(|error| error.to_string())
}

/// A typed document, as UTF-8. `files` guards one that belongs to the project, since it may be a link to a secret.
pub(crate) fn read_document(
    path: &Path,
    files: Option<&Files>,
    bytes: usize,
) -> Result<String, String> {
    let file = open_document(path, files)?;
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
    let top =
        troupe_sandbox::project_top(files.workspace(), files.home()).unwrap_or(files.workspace());
    let mut folders: Vec<&Path> = files
        .workspace()
        .ancestors()
        .take_while(|folder| folder.starts_with(top))
        .collect();
    folders.reverse();
    folders
}

/// Those of `names` that a folder has, in that order and in any letter case.
fn present(folder: &Path, names: &[&str]) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .take(2000);
    let entries: Vec<_> = entries.map(|entry| entry.file_name()).collect();
    let find = |name: &&str| {
        let exact = folder.join(name);
        if exact.is_file() {
            return Some(exact);
        }
        Some(
            folder.join(
                entries
                    .iter()
                    .find(|entry| entry.eq_ignore_ascii_case(name))?,
            ),
        )
    };
    names.iter().filter_map(find).collect()
}

/// A folder's files of instructions. The first is the one in use.
pub(crate) fn in_folder(files: &Files, folder: &Path) -> Vec<PathBuf> {
    present(&files.reach(folder), &NAMES)
        .iter()
        .map(|path| files.named(path))
        .collect()
}

impl OwnFolders {
    /// The person's files of instructions. The first is the one in use.
    pub(crate) fn instructions(&self) -> Vec<PathBuf> {
        let mut found = Vec::from_iter(find_named(&self.config, "AGENTS.md"));
        let others = self
            .home
            .iter()
            .flat_map(|home| OWN_NAMES.map(|name| home.join(name)));
        found.extend(others.filter(|path| path.is_file()));
        found
    }
}

/// Whose a file is. One of the project's is read only as its tools could, and so are its imports.
#[derive(Clone, Copy, PartialEq)]
enum Owner {
    Person,
    Project,
}

/// Gathers files within one budget, the nearest first.
struct Reader<'a> {
    files: &'a Files,
    inventory: &'a mut Inventory,
    room: usize,
    read: HashSet<PathBuf>,
    /// One for each file with its imports.
    parts: Vec<String>,
}

impl<'a> Reader<'a> {
    fn new(files: &'a Files, inventory: &'a mut Inventory) -> Self {
        Self {
            files,
            inventory,
            room: BUDGET_BYTES,
            read: HashSet::new(),
            parts: Vec::new(),
        }
    }

    /// The path from the working directory, which is the same in every private copy.
    fn label(&self, path: &Path, owner: Owner) -> String {
        if owner == Owner::Person {
            return format!(
                "the user's own {}",
                path.file_name().unwrap_or_default().display()
            );
        }
        let mut above = self.files.workspace().ancestors().enumerate();
        let found =
            above.find_map(|(levels, folder)| Some((levels, path.strip_prefix(folder).ok()?)));
        let (levels, rest) = found.unwrap_or((0, path));
        format!("{}{}", "../".repeat(levels), rest.display())
    }

    fn add_folder(&mut self, folder: &Path) {
        let local = folder.join(LOCAL_NAME);
        if self.files.reach(&local).is_file() {
            self.add_first(vec![local], Owner::Project);
        }
        self.add_first(in_folder(self.files, folder), Owner::Project);
    }

    /// Adds the first of `found` that has any text.
    fn add_first(&mut self, found: Vec<PathBuf>, owner: Owner) {
        let mut used: Option<PathBuf> = None;
        for path in found {
            let guard = (owner == Owner::Project).then_some(self.files);
            match &used {
                // It is a link to the one in use, or imported by it.
                Some(_) if self.has_read(&path) => {}
                Some(used) => self.inventory.skipped(
                    KIND,
                    &path,
                    format!("{} is used in its place", used.display()),
                ),
                None => {
                    let texts = self.with_imports(&path, guard, owner, 0);
                    if !texts.is_empty() {
                        self.parts.push(texts.join("\n\n"));
                        used = Some(path);
                    }
                }
            }
        }
    }

    fn identity(&self, path: &Path) -> PathBuf {
        let place = self.files.locate(&path.to_string_lossy(), false);
        place.map_or_else(|_| path.into(), |place| place.path)
    }

    fn has_read(&self, path: &Path) -> bool {
        self.read.contains(&self.identity(path))
    }

    fn with_imports(
        &mut self,
        path: &Path,
        guard: Option<&Files>,
        owner: Owner,
        depth: usize,
    ) -> Vec<String> {
        let path = if depth > 0 {
            &self.identity(path)
        } else {
            path
        };
        if !self.read.insert(self.identity(path)) {
            return Vec::new();
        }
        let content = match read_document(path, guard, 2 * BUDGET_BYTES) {
            Ok(content) if content.trim().is_empty() => return Vec::new(),
            Ok(content) => content,
            Err(fault) => {
                self.inventory.failed(KIND, path, fault);
                return Vec::new();
            }
        };
        let mut note = None;
        if content.len() > self.room {
            let cut = format!(
                "{} is cut: AGENTS.md files may total {BUDGET_BYTES} bytes",
                path.display()
            );
            self.inventory.warnings.push(note.insert(cut).clone());
        }
        let label = self.label(path, owner);
        self.inventory.used(KIND, &label, path, note);
        let kept = text::cut(content.trim(), self.room, CUT_NOTE);
        let mut texts = vec![format!("Instructions from {label}:\n{kept}")];
        self.room = self.room.saturating_sub(content.len());
        // AGENTS.md may be a link to CLAUDE.md.
        let name = self
            .identity(path)
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .to_uppercase();
        if depth > 0 || !name.starts_with("AGENTS") {
            for typed in imports::imports(&content) {
                texts.extend(self.import(path, &typed, owner, depth + 1));
            }
        }
        texts
    }

    fn import(&mut self, importer: &Path, typed: &str, owner: Owner, depth: usize) -> Vec<String> {
        let path = match (typed.strip_prefix("~/"), self.files.home()) {
            (Some(rest), Some(home)) => home.join(rest),
            _ => importer.with_file_name("").join(typed),
        };
        let fault = if !self.files.reach(&path).is_file() {
            if !imports::looks_like_file(typed) {
                return Vec::new();
            }
            "there is no such file".to_owned()
        } else if depth > MAX_IMPORT_DEPTH || self.read.len() >= MAX_FILES {
            format!("imports may go {MAX_IMPORT_DEPTH} deep, and number {MAX_FILES}")
        } else {
            // The person's own may import any paper of theirs, but no credentials.
            let opened = if owner == Owner::Person {
                vec!["/".into()]
            } else {
                Vec::new()
            };
            return self.with_imports(&path, Some(&self.files.opening(&opened)), owner, depth);
        };
        self.inventory.failed(
            KIND,
            &path,
            format!(
                "{} imports @{typed}, which is left out: {fault}",
                importer.display()
            ),
        );
        Vec::new()
    }

    fn finish(mut self) -> String {
        self.parts.reverse();
        self.parts.join("\n\n")
    }
}

/// All that applies in the working directory, as one text. Over the budget, the nearest files are the ones kept.
/// It blocks.
pub fn load(files: &Files, own: &OwnFolders, inventory: &mut Inventory) -> String {
    let mut reader = Reader::new(files, inventory);
    for folder in project_folders(files).into_iter().rev() {
        reader.add_folder(folder);
    }
    reader.add_first(own.instructions(), Owner::Person);
    reader.finish()
}

/// The folders below the working directory that lead to `relative`, outermost first. The last may be a file.
pub fn subfolders(relative: &Path) -> Vec<PathBuf> {
    let mut folders = Vec::new();
    let mut folder = PathBuf::new();
    for part in relative.components() {
        match part {
            std::path::Component::CurDir => {}
            std::path::Component::Normal(name)
                if !DEPENDENCY_FOLDERS.iter().any(|other| name == *other) =>
            {
                folder.push(name);
                folders.push(folder.clone());
            }
            _ => break,
        }
    }
    folders
}

/// The instructions of one folder below the working directory. It blocks.
pub fn load_subfolder(files: &Files, relative: &Path, inventory: &mut Inventory) -> Option<String> {
    let folder = files.workspace().join(relative);
    if !files.reach(&folder).is_dir() || relative.ends_with(".claude") {
        return None;
    }
    let mut reader = Reader::new(files, inventory);
    reader.add_folder(&folder);
    let text = reader.finish();
    (!text.is_empty()).then(|| {
        format!(
            "These hold for the files in {}/.\n{text}",
            relative.display()
        )
    })
}

/// Lists what [`load`] does not: the subfolders' instructions, and other agents' files that are not read. It blocks.
pub fn list_others(files: &Files, inventory: &mut Inventory) {
    const MOST_FILES: usize = 50_000;
    let mut folders = std::collections::BTreeSet::new();
    for path in crate::list_files(files, MOST_FILES) {
        let path = Path::new(&path);
        let name = path.file_name().unwrap_or_default();
        if NAMES.iter().any(|known| name.eq_ignore_ascii_case(known)) {
            folders.extend(subfolders(&path.with_file_name("")).pop());
        }
    }
    for folder in folders {
        load_subfolder(files, &folder, inventory);
    }
    for folder in project_folders(files) {
        for (name, cure) in NOT_READ {
            let path = folder.join(name);
            if files.reach(&path).exists() {
                inventory.skipped("settings", &path, cure.into());
            }
        }
    }
}
