//! A project's files as a person is shown them. What is hidden from tools is hidden here, and secrets are masked.

pub use troupe_tools::skills::Skill;
pub use troupe_workspace::git::Commit;

use crate::{
    error::{Error, Result},
    project::Project,
};
use std::path::{Path, PathBuf};
use troupe_actors::{
    backends_for, hidden_paths, is_tool_name_taken, layout_for, own_folders, secrets_for,
};
use troupe_core::{inventory::Inventory, model::Image, secrets::Masker, text};
use troupe_sandbox::{Files, Sandbox, repository_top};
use troupe_task::{OrTrace, blocking};
use troupe_tools::{
    instructions, load_image, mcp, read_text,
    scripts::{project_scripts, saved_tools},
    skills,
};
use troupe_workspace::{
    git::{Repository, with_replaced_secrets},
    patch::{FileDiff, Style},
};

const ATTACHED_BYTES: usize = 50_000;
const SHOWN_FILE_BYTES: usize = 500_000;
const FOLDER_ENTRIES: usize = 5000;
const COMMITS: usize = 40;
const STATUS_BYTES: usize = 40_000;
const CUT: &str = "\n[truncated]";

/// The files that a prompt names, ready to be sent with it.
#[derive(Debug, Default)]
pub struct Attachments {
    /// To be added to the prompt.
    pub text: String,
    pub images: Vec<Image>,
}

/// A file or a folder of the project.
#[derive(Debug)]
pub struct FileView {
    pub name: String,
    /// The folder above it, unless it is the project's top.
    pub parent: Option<PathBuf>,
    pub content: FileContent,
}

#[derive(Debug)]
pub enum FileContent {
    Text(String),
    /// Folders first, then by name.
    Folder(Vec<FolderEntry>),
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FolderEntry {
    pub is_file: bool,
    pub name: String,
    pub path: PathBuf,
}

/// A git repository's uncommitted work and latest commits.
#[derive(Debug)]
pub struct RepositoryView {
    pub branch: Option<String>,
    pub status: String,
    pub files: Vec<ChangedFile>,
    /// Newest first.
    pub commits: Vec<Commit>,
}

#[derive(Debug)]
pub struct ChangedFile {
    /// From the repository's top.
    pub path: String,
    pub full: PathBuf,
    /// With secrets masked.
    pub diff: String,
}

impl Project {
    /// Runs blocking work on the folder's files.
    async fn with_files<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self, &Files) -> T + Send + 'static,
    ) -> Result<T> {
        let project = self.clone();
        let mut layout = blocking(move || layout_for(&project.config, &project.cwd)).await?;
        layout.state = self.troupe.dirs().data.join("scratch");
        let files = Sandbox::new(layout, backends_for(&self.config))
            .files()
            .await?;
        let project = self.clone();
        Ok(blocking(move || work(&project, &files)).await?)
    }

    /// The paths of up to `most` files that are not ignored.
    pub async fn list_files(&self, most: usize) -> Result<Vec<String>> {
        self.with_files(move |_, files| troupe_tools::list_files(files, most))
            .await
    }

    /// The person's skills and commands, and the project's.
    pub async fn skills(&self) -> Result<Vec<Skill>> {
        let own = own_folders(self.troupe.dirs());
        self.with_files(move |_, files| {
            skills::discover_all(files, &own, &mut Inventory::default())
        })
        .await
    }

    /// Whether `/name` at the start of a prompt calls a skill, a command, a script or an MCP server's prompt.
    pub async fn has_slash_command(&self, name: &str) -> Result<bool> {
        let mut servers = self.config.settings.mcp.keys();
        if servers.any(|server| mcp::prompt_named(server, name).is_some()) {
            return Ok(true);
        }
        let scripts = self.scripts().await?;
        Ok(scripts.contains(&name.to_lowercase())
            || skills::named(&self.skills().await?, name).is_some())
    }

    /// The names of the project's scripts.
    pub async fn scripts(&self) -> Result<Vec<String>> {
        let project = self.config.project.clone();
        let scripts = blocking(move || project_scripts(&project)).await?;
        Ok(scripts.into_iter().map(|(name, _)| name).collect())
    }

    /// What is made of each file of instructions, skill, command, agent, script and saved tool.
    pub(crate) async fn inventory(&self) -> Result<Inventory> {
        let own = own_folders(self.troupe.dirs());
        let list = move |project: &Self, files: &Files| {
            let mut inventory = project.config.inventory.clone();
            instructions::load(files, &own, &mut inventory);
            instructions::list_others(files, &mut inventory);
            let skills = skills::discover_all(files, &own, &mut inventory);
            let store = &project.config.project;
            for (name, path) in project_scripts(store) {
                match skills::named(&skills, &name) {
                    Some(_) => inventory.skipped(
                        "script",
                        &path,
                        "a skill or a command has its name".into(),
                    ),
                    None => inventory.used("script", &name, &path, None),
                }
            }
            let tools = project.troupe.registry().tools.all();
            let tools: Vec<_> = tools.into_iter().map(|(_, tool)| tool).collect();
            saved_tools(
                store,
                |name| is_tool_name_taken(name, &tools),
                &mut inventory,
            );
            inventory
        };
        self.with_files(list).await
    }

    /// Reads those of `names` that are images or text files. Any other is taken for a mere word.
    pub async fn attach(&self, names: Vec<String>) -> Result<Attachments> {
        if names.is_empty() {
            return Ok(Attachments::default());
        }
        self.with_files(move |project, files| {
            let secrets = secrets_for(&project.config, &project.cwd);
            // The person has named them.
            let files = &files.opening(&["/".into()]);
            let mut attachments = Attachments::default();
            for name in &names {
                let found = files.locate(name, false);
                let Ok(file) = found.and_then(|place| files.open(&place.path)) else {
                    continue;
                };
                if let Ok(image) = load_image(name, file) {
                    attachments.images.push(image);
                } else if let Some(content) =
                    read_text(files, &secrets, name, ATTACHED_BYTES).or_trace("attaching a file")
                {
                    attachments.text += &format!("\n\n{}", text::attached(name, &content));
                }
            }
            attachments
        })
        .await
    }

    /// A file or a folder of the project or its repository, but nothing in `.git`.
    pub async fn view_file(&self, path: &str) -> Result<FileView> {
        let path = path.to_owned();
        self.with_files(move |project, files| project.read_for_view(files, &path))
            .await?
    }

    fn read_for_view(&self, files: &Files, typed: &str) -> Result<FileView> {
        let path = files.locate(typed, false)?.path;
        let top = repository_top(&self.cwd).unwrap_or(&self.cwd);
        if !path.starts_with(top) || path.iter().any(|part| part == ".git") {
            return Err(Error::OutsideProject);
        }
        let content = match list_folder(files, &path) {
            Some(entries) => FileContent::Folder(entries),
            None => {
                let secrets = secrets_for(&self.config, &self.cwd);
                // The file may quote a secret from anywhere in the tree.
                secrets.current();
                let text = read_text(files, &secrets, typed, SHOWN_FILE_BYTES);
                FileContent::Text(text.map_err(Error::Tool)?)
            }
        };
        let parent = if path == top { None } else { path.parent() };
        Ok(FileView {
            name: files.shown(&path),
            parent: parent.map(Path::to_owned),
            content,
        })
    }

    /// The repository that the folder is in, if it is in one. It only reads.
    pub async fn repository(&self) -> Result<Option<RepositoryView>> {
        let project = self.clone();
        blocking(move || project.read_repository()).await?
    }

    fn read_repository(&self) -> Result<Option<RepositoryView>> {
        let Some(repository) = Repository::discover(&self.cwd).transpose()? else {
            return Ok(None);
        };
        let hidden = hidden_paths(&self.config, &self.cwd);
        let max_files = self.config.settings.snapshots.max_files;
        let overview = repository.overview(&self.cwd, &hidden, max_files)?;
        let known = secrets_for(&self.config, &self.cwd).current();
        let masker = with_replaced_secrets(&known, &overview.files);
        Ok(Some(RepositoryView {
            files: overview
                .files
                .iter()
                .map(|diff| changed_file(diff, repository.top(), &masker))
                .collect(),
            status: text::cut(&overview.status, STATUS_BYTES, CUT).into_owned(),
            branch: overview.branch,
            commits: repository.commits(COMMITS)?,
        }))
    }
}

/// `None` if it is no folder.
fn list_folder(files: &Files, folder: &Path) -> Option<Vec<FolderEntry>> {
    let mut entries: Vec<FolderEntry> = std::fs::read_dir(folder)
        .ok()?
        .flatten()
        .filter(|entry| entry.file_name() != ".git" && !files.hides(&entry.path()))
        .take(FOLDER_ENTRIES)
        .map(|entry| FolderEntry {
            is_file: !entry.path().is_dir(),
            name: entry.file_name().to_string_lossy().into_owned(),
            path: entry.path(),
        })
        .collect();
    entries.sort();
    Some(entries)
}

fn changed_file(diff: &FileDiff, top: &Path, masker: &Masker) -> ChangedFile {
    let mut bytes = Vec::new();
    diff.write(&mut bytes, Style::Reading);
    let whole = String::from_utf8_lossy(&bytes);
    let path = String::from_utf8_lossy(diff.path()).into_owned();
    ChangedFile {
        full: top.join(&path),
        path,
        diff: masker.mask(&whole).into_owned(),
    }
}
