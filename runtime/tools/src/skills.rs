//! Skills: folders with a SKILL.md. The model sees their names, and loads one when it needs it.

use crate::{
    Call, Output, Tool, ToolContext, ToolError,
    front_matter::front_matter,
    instructions::{find_named, project_folders, read_document},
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
    model::Source,
    text,
    tool::{Access, Resource, ToolKind, ToolSpec, ToolTraits},
};
use troupe_sandbox::Files;

const MAX_BYTES: usize = 50_000;
const MAX_SKILLS: usize = 200;
const CUT_NOTE: &str = "\n[The rest was cut.]";

/// A skill that was found: its name and description, and where to load the rest from.
#[derive(Clone, Debug)]
pub struct Skill {
    pub name: String,
    pub description: String,
    file: PathBuf,
    in_project: bool,
}

/// Finds the user's skills and the project's. A nearer skill takes the place of one with the same
/// name. It blocks.
pub fn discover(files: &Files, user_folders: &[PathBuf], warnings: &mut Vec<String>) -> Vec<Skill> {
    let user_roots = user_folders.iter().map(|folder| (folder.clone(), false));
    let project_roots = project_folders(files).into_iter().flat_map(|folder| {
        [".agents/skills", ".troupe/skills"].map(|name| (folder.join(name), true))
    });
    let mut skills = BTreeMap::new();
    for (root, in_project) in user_roots.chain(project_roots) {
        for file in skill_files(files, &root) {
            match Skill::read(file, in_project, files, warnings) {
                Ok(skill) => {
                    skills.insert(skill.name.to_lowercase(), skill);
                }
                Err(error) => warnings.push(error),
            }
        }
    }
    if skills.len() > MAX_SKILLS {
        warnings.push(format!(
            "only the first {MAX_SKILLS} skills by name are offered; remove some"
        ));
    }
    skills.into_values().take(MAX_SKILLS).collect()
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
        in_project: bool,
        files: &Files,
        warnings: &mut Vec<String>,
    ) -> Result<Self, String> {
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
        let name = fields.remove("name").unwrap_or_else(|| folder_name(&file));
        let description = match fields.get("description") {
            Some(description) => description.as_str(),
            None => first_line(body),
        };
        Ok(Self {
            name: text::one_line(&name, 64),
            description: text::one_line(description, 300),
            file,
            in_project,
        })
    }

    /// Its instructions, or another file of its folder, as they are now. It blocks.
    pub fn load(&self, files: &Files, other: Option<&str>) -> Result<String, ToolError> {
        if let Some(other) = other {
            return self.load_other(files, other);
        }
        let document = self.read_file(&self.file, files)?;
        let (_, body) = front_matter(&document);
        let body = text::cut(body.trim(), MAX_BYTES, CUT_NOTE);
        let place = if self.in_project {
            format!(" (its files are in {})", files.shown(self.folder()))
        } else {
            String::new()
        };
        Ok(format!("Skill {}{place}:\n{body}", self.name))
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
        let wanted = name.trim().to_lowercase();
        let found = skills
            .iter()
            .find(|skill| skill.name.to_lowercase() == wanted);
        let Some(skill) = found.cloned() else {
            return refuse(format!("there is no skill `{name}`. {}", listing(skills)));
        };
        let text = context
            .with_files(move |_, files| {
                skill.load(files, file.as_deref().filter(|file| !file.is_empty()))
            })
            .await?;
        Ok(Output {
            paged: text.len() <= call.page_bytes,
            source: Some(Source::Skill),
            ..text.into()
        })
    }
}
