//! Skills: folders with a SKILL.md. The model sees their names, and loads one when it needs it. A command is a skill
//! in one file that only the person calls.

mod arguments;

pub use arguments::words;

use crate::{
    CUT_NOTE, Call, Output, Tool, ToolContext, ToolError,
    instructions::{OwnFolders, find_named, project_folders, read_document},
    refuse,
};
use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Component, Path, PathBuf},
    sync::Arc,
};
use troupe_core::{
    front_matter::front_matter,
    inventory::{Inventory, markdown_below, note_on_ignored},
    model::Source,
    text,
    tool::{Access, Resource, ToolKind, ToolSpec, ToolTraits},
};
use troupe_sandbox::Files;

const MAX_BYTES: usize = 50_000;
const MAX_SKILLS: usize = 200;
/// Four times what the format allows.
const MAX_DESCRIPTION_CHARS: usize = 4096;
/// In a project's folder, weakest first.
const SKILL_FOLDERS: [&str; 3] = [".claude/skills", ".agents/skills", ".troupe/skills"];
const COMMAND_FOLDERS: [&str; 2] = [".claude/commands", ".troupe/commands"];
/// These would widen rights, or choose for the person.
const IGNORED_FIELDS: [&str; 5] = ["allowed-tools", "model", "hooks", "context", "agent"];

/// A skill that was found: its name and description, and where to load the rest from.
#[derive(Clone, Debug)]
pub struct Skill {
    pub name: String,
    pub description: String,
    /// It is listed to the model, which may load it unasked.
    pub is_offered: bool,
    is_command: bool,
    file: PathBuf,
    in_project: bool,
}

impl OwnFolders {
    /// Weakest first.
    pub fn skills(&self) -> Vec<PathBuf> {
        self.with_others(
            &[".claude/skills", ".codex/skills", ".agents/skills"],
            "skills",
        )
    }

    fn commands(&self) -> Vec<PathBuf> {
        self.with_others(&[".claude/commands", ".codex/prompts"], "commands")
    }

    fn with_others(&self, in_home: &[&str], own: &str) -> Vec<PathBuf> {
        let others = self
            .home
            .iter()
            .flat_map(|home| in_home.iter().map(|name| home.join(name)));
        others.chain([self.config.join(own)]).collect()
    }
}

/// The person's folders and then the project's, each with whether it is the project's.
fn roots(files: &Files, own: Vec<PathBuf>, names: &[&str]) -> Vec<(PathBuf, bool)> {
    let mut roots: Vec<_> = own.into_iter().map(|folder| (folder, false)).collect();
    for folder in project_folders(files) {
        roots.extend(names.iter().map(|name| (folder.join(name), true)));
    }
    roots
}

/// The skills and commands by name. A nearer one takes the place of one with the same name, and a skill that of a
/// command.
struct Finder<'a> {
    files: &'a Files,
    inventory: &'a mut Inventory,
    found: BTreeMap<String, Skill>,
}

impl Finder<'_> {
    fn add(&mut self, file: PathBuf, command_name: Option<String>, in_project: bool) {
        let kind = if command_name.is_some() {
            "command"
        } else {
            "skill"
        };
        match Skill::read(
            file.clone(),
            command_name,
            in_project,
            self.files,
            self.inventory,
        ) {
            Ok(skill) => {
                if let Some(old) = self.found.insert(skill.name.to_lowercase(), skill)
                    && old.file != file
                {
                    self.inventory.replaced(&old.file, &file);
                }
            }
            Err(fault) => self.inventory.failed(kind, &file, fault),
        }
    }

    fn add_commands(&mut self, own: &OwnFolders) {
        for (root, in_project) in roots(self.files, own.commands(), &COMMAND_FOLDERS) {
            let reached = self.files.reach(&root);
            for file in markdown_below(&reached, MAX_SKILLS + 1) {
                let name = file
                    .strip_prefix(&reached)
                    .unwrap_or(&file)
                    .with_extension("");
                let name = name.to_string_lossy().replace('/', ":").replace(' ', "-");
                self.add(self.files.named(&file), Some(name), in_project);
            }
        }
    }

    fn add_skills(&mut self, own: &OwnFolders) {
        for (root, in_project) in roots(self.files, own.skills(), &SKILL_FOLDERS) {
            for file in skill_files(self.files, &root) {
                self.add(file, None, in_project);
            }
        }
    }

    fn finish(self) -> Vec<Skill> {
        if self.found.len() > MAX_SKILLS {
            let warning =
                format!("only the first {MAX_SKILLS} skills by name are offered; remove some");
            self.inventory.warnings.push(warning);
        }
        self.found.into_values().take(MAX_SKILLS).collect()
    }
}

/// Finds the skills that a model may load. It blocks.
pub fn discover(files: &Files, own: &OwnFolders, inventory: &mut Inventory) -> Vec<Skill> {
    let mut finder = Finder {
        files,
        inventory,
        found: BTreeMap::new(),
    };
    finder.add_skills(own);
    finder.found.retain(|_, skill| skill.is_offered);
    finder.finish()
}

/// Finds all that a person may call with a slash. It blocks.
pub fn discover_all(files: &Files, own: &OwnFolders, inventory: &mut Inventory) -> Vec<Skill> {
    let mut finder = Finder {
        files,
        inventory,
        found: BTreeMap::new(),
    };
    finder.add_commands(own);
    finder.add_skills(own);
    finder.finish()
}

/// The name after a prompt's leading slash, and what follows it. A path is none.
pub fn slash_command(prompt: &str) -> Option<(&str, &str)> {
    let typed = prompt.trim().strip_prefix('/')?;
    let (name, arguments) = typed.split_once(char::is_whitespace).unwrap_or((typed, ""));
    (!name.is_empty() && !name.contains('/')).then_some((name, arguments.trim()))
}

/// The one of this name. A command in a subfolder, such as `git:commit`, also answers to its last part.
pub fn named<'a>(skills: &'a [Skill], name: &str) -> Option<&'a Skill> {
    let name = name.trim().to_lowercase();
    let whole = skills
        .iter()
        .find(|skill| skill.name.to_lowercase() == name);
    let ending = format!(":{name}");
    whole.or_else(|| {
        crate::text_style::only(
            skills
                .iter()
                .filter(|skill| skill.name.to_lowercase().ends_with(&ending)),
        )
    })
}

/// The SKILL.md of each folder in `root`, in order of name, up to one more than the limit.
fn skill_files(files: &Files, root: &Path) -> Vec<PathBuf> {
    let Ok(entries) = std::fs::read_dir(files.reach(root)) else {
        return Vec::new();
    };
    let folders: BTreeSet<PathBuf> = entries.flatten().map(|entry| entry.path()).collect();
    folders
        .iter()
        .filter_map(|folder| find_named(folder, "SKILL.md"))
        .map(|file| files.named(&file))
        .take(MAX_SKILLS + 1)
        .collect()
}

/// Whether a body starts with what was meant as front matter.
fn has_stray_name(body: &str) -> bool {
    let mut opening = body.lines().take(5);
    opening.any(|line| line.trim().to_lowercase().starts_with("name:"))
}

fn folder_name(file: &Path) -> String {
    let name = file.parent().and_then(Path::file_name).unwrap_or_default();
    name.to_string_lossy().into_owned()
}

/// The first line with text, without the marks of a heading.
fn first_line(body: &str) -> &str {
    body.lines()
        .map(|line| line.trim_start_matches('#'))
        .find(|line| !line.trim().is_empty())
        .unwrap_or_default()
}

/// The text that offers these skills to the model. It is empty if there are none.
pub fn listing(skills: &[Skill]) -> String {
    let lines: String = skills
        .iter()
        .map(|skill| format!("\n- {}: {}", skill.name, skill.description))
        .collect();
    if lines.is_empty() {
        lines
    } else {
        format!("Skills. When one fits the task, load it first with the skill tool:{lines}")
    }
}

impl Skill {
    /// Reads a SKILL.md. Without front matter, its folder names it and its first line describes it.
    fn read(
        file: PathBuf,
        command_name: Option<String>,
        in_project: bool,
        files: &Files,
        inventory: &mut Inventory,
    ) -> Result<Self, String> {
        let warnings = &mut inventory.warnings;
        let document = read_document(&file, in_project.then_some(files), 2 * MAX_BYTES)?;
        let (mut fields, body) = front_matter(&document);
        if body.trim().len() > MAX_BYTES {
            warnings.push(format!(
                "{} is cut: a skill may be {MAX_BYTES} bytes; move the rest to other files",
                file.display()
            ));
        }
        if fields.is_empty() && has_stray_name(body) {
            warnings.push(format!(
                "{}: its name is not read; put it at the top, between two lines of ---",
                file.display()
            ));
        }
        fields.retain(|_, value| !value.is_empty());
        let is_command = command_name.is_some();
        let name = command_name
            .or(fields.remove("name"))
            .unwrap_or_else(|| folder_name(&file));
        let name = text::one_line(&name, 64);
        let kind = if is_command { "command" } else { "skill" };
        inventory.used(
            kind,
            &name,
            &file,
            note_on_ignored(fields.keys(), &IGNORED_FIELDS),
        );
        let is_withheld = fields
            .get("disable-model-invocation")
            .is_some_and(|value| !value.eq_ignore_ascii_case("false"));
        let description = match fields.get("description") {
            Some(description) => description.as_str(),
            None => first_line(body),
        };
        Ok(Self {
            name,
            description: text::one_line(description, MAX_DESCRIPTION_CHARS),
            is_offered: !is_command && !is_withheld,
            is_command,
            file,
            in_project,
        })
    }

    /// Its instructions as they are now, with the `arguments` that it was called with. It blocks.
    pub fn load(&self, files: &Files, arguments: &str) -> Result<String, ToolError> {
        let document = self.read_file(&self.file, files)?;
        let (_, body) = front_matter(&document);
        let folder = self
            .folder()
            .canonicalize()
            .ok()
            .filter(|_| !self.in_project);
        let folder = files.shown(folder.as_deref().unwrap_or(self.folder()));
        let body =
            text::cut(body.trim(), MAX_BYTES, CUT_NOTE).replace("${CLAUDE_SKILL_DIR}", &folder);
        let body = arguments::fill(&arguments::leave_commands_to_the_model(&body), arguments);
        if self.is_command {
            return Ok(format!("The user's command /{} says:\n{body}", self.name));
        }
        Ok(format!(
            "Skill {} (its files are in {folder}):\n{body}",
            self.name
        ))
    }

    fn load_other(&self, files: &Files, name: &str) -> Result<String, ToolError> {
        let folder = self.folder();
        let path = folder.join(name);
        let is_inside = self.in_project || path.canonicalize()?.starts_with(folder.canonicalize()?);
        let only_descends = Path::new(name)
            .components()
            .all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
        if !is_inside || !only_descends {
            return refuse("`file` must lie inside the skill's folder");
        }
        let document = self.read_file(&path, files)?;
        Ok(text::cut(&document, MAX_BYTES, CUT_NOTE).into_owned())
    }

    fn folder(&self) -> &Path {
        self.file.parent().unwrap_or(&self.file)
    }

    fn read_file(&self, path: &Path, files: &Files) -> Result<String, ToolError> {
        let guard = self.in_project.then_some(files);
        read_document(path, guard, 2 * MAX_BYTES).map_err(ToolError::Refused)
    }
}

struct SkillTool(ToolSpec);

pub(crate) fn tool() -> Arc<dyn Tool> {
    let spec = ToolSpec::new::<Arguments>("skill", "Load a skill's instructions.");
    Arc::new(SkillTool(spec))
}

#[derive(Deserialize, JsonSchema)]
struct Arguments {
    name: String,
    /// Another file of the skill
    file: Option<String>,
}

#[async_trait]
impl Tool for SkillTool {
    fn spec(&self) -> &ToolSpec {
        &self.0
    }

    fn traits(&self) -> ToolTraits {
        ToolTraits {
            needs: Some(Resource::Skills),
            ..ToolTraits::new(ToolKind::Other, "guide howto 技能 指南")
        }
    }

    fn access(&self, _: &Call, _: &ToolContext) -> Access {
        Access::Read
    }

    async fn run(&self, call: &Call, context: &Arc<ToolContext>) -> Result<Output, ToolError> {
        let Arguments { name, file } = call.arguments()?;
        let skills = &context.skills;
        let Some(skill) = named(skills, &name).cloned() else {
            return refuse(format!("there is no skill `{name}`. {}", listing(skills)));
        };
        let text = context
            .with_files(move |_, files| match file.filter(|file| !file.is_empty()) {
                Some(file) => skill.load_other(files, &file),
                None => skill.load(files, ""),
            })
            .await?;
        Ok(Output {
            paged: text.len() <= call.page_bytes,
            source: Some(Source::Skill),
            ..text.into()
        })
    }
}
