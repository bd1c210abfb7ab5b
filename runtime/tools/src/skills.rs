//! Skills: folders with a SKILL.md. The model sees their names, and loads one when it needs it.

use crate::{
    DynTool, Site, fail,
    front_matter::front_matter,
    instructions::{find_named, project_folders, read_document},
    spec,
};
use async_trait::async_trait;
use serde::Deserialize;
use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Component, Path, PathBuf},
    sync::Arc,
};
use troupe_core::{
    model::Source,
    text,
    tool::{Access, Call, Output, Tool, ToolError, ToolSpec},
};
use troupe_sandbox::Files;

const MAX_BYTES: usize = 50_000;
const MAX_SKILLS: usize = 200;

#[derive(Clone, Debug)]
pub struct Skill {
    pub name: String,
    pub description: String,
    file: PathBuf,
    in_project: bool,
}

/// A nearer skill takes the place of one with the same name. It blocks.
pub fn discover(files: &Files, user_folders: &[PathBuf], warnings: &mut Vec<String>) -> Vec<Skill> {
    let project = project_folders(files).into_iter().flat_map(|folder| {
        [".agents/skills", ".troupe/skills"].map(|name| (folder.join(name), true))
    });
    let mut skills = BTreeMap::new();
    for (shelf, in_project) in user_folders
        .iter()
        .map(|folder| (folder.clone(), false))
        .chain(project)
    {
        let listed = std::fs::read_dir(files.reach(&shelf))
            .into_iter()
            .flatten()
            .flatten();
        let folders: BTreeSet<PathBuf> = listed.map(|entry| entry.path()).collect();
        let found = folders
            .iter()
            .filter_map(|folder| Some((folder, files.named(&find_named(folder, "SKILL.md")?))));
        for (folder, file) in found.take(MAX_SKILLS + 1) {
            let Ok(document) = read_document(&file, in_project.then_some(files), 2 * MAX_BYTES)
                .map_err(|fault| warnings.push(fault))
            else {
                continue;
            };
            let (mut fields, body) = front_matter(&document);
            if body.trim().len() > MAX_BYTES {
                warnings.push(format!(
                    "{} is cut: a skill may be {MAX_BYTES} bytes; move the rest to other files",
                    file.display()
                ));
            }
            if fields.is_empty()
                && body
                    .lines()
                    .take(5)
                    .any(|line| line.trim().to_lowercase().starts_with("name:"))
            {
                warnings.push(format!(
                    "{}: its name is not read; put it at the top, between two lines of ---",
                    file.display()
                ));
            }
            fields.retain(|_, value| !value.is_empty());
            let name = text::one_line(
                &fields.remove("name").unwrap_or_else(|| {
                    folder
                        .file_name()
                        .unwrap_or_default()
                        .to_string_lossy()
                        .into_owned()
                }),
                64,
            );
            let first_line = || {
                body.lines()
                    .map(|line| line.trim_start_matches('#'))
                    .find(|line| !line.trim().is_empty())
                    .unwrap_or_default()
            };
            let description = text::one_line(
                fields
                    .get("description")
                    .map_or_else(first_line, String::as_str),
                300,
            );
            skills.insert(
                name.to_lowercase(),
                Skill {
                    name,
                    description,
                    file,
                    in_project,
                },
            );
        }
    }
    if skills.len() > MAX_SKILLS {
        warnings.push(format!(
            "only the first {MAX_SKILLS} skills by name are offered; remove some"
        ));
    }
    skills.into_values().take(MAX_SKILLS).collect()
}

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
    /// Its instructions, or another file of its folder, as they are now. It blocks.
    pub fn load(&self, files: &Files, other: Option<&str>) -> Result<String, ToolError> {
        let (folder, guard) = (
            self.file.parent().unwrap_or(&self.file),
            self.in_project.then_some(files),
        );
        let note = "\n[The rest was cut.]";
        if let Some(other) = other {
            let path = folder.join(other);
            let inside =
                self.in_project || path.canonicalize()?.starts_with(folder.canonicalize()?);
            if !inside
                || !Path::new(other)
                    .components()
                    .all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
            {
                return fail("`file` must lie inside the skill's folder");
            }
            return Ok(text::cut(
                &read_document(&path, guard, 2 * MAX_BYTES).map_err(ToolError)?,
                MAX_BYTES,
                note,
            )
            .into_owned());
        }
        let document = read_document(&self.file, guard, 2 * MAX_BYTES).map_err(ToolError)?;
        let place = if self.in_project {
            format!(" (its files are in {})", files.shown(folder))
        } else {
            String::new()
        };
        Ok(format!(
            "Skill {}{place}:\n{}",
            self.name,
            text::cut(front_matter(&document).1.trim(), MAX_BYTES, note)
        ))
    }
}

struct SkillTool(ToolSpec);

pub(crate) fn tool() -> Arc<DynTool> {
    Arc::new(SkillTool(spec(
        "skill",
        "Load a skill's instructions.",
        &[
            ("name", "string", ""),
            ("file?", "string", "Another file of the skill"),
        ],
    )))
}

#[async_trait]
impl Tool<Site> for SkillTool {
    fn spec(&self) -> &ToolSpec {
        &self.0
    }

    fn keywords(&self) -> &str {
        "guide howto 技能 指南"
    }

    fn access(&self, _: &Call, _: &Site) -> Access {
        Access::Read
    }

    async fn run(&self, call: &Call, site: &Arc<Site>) -> Result<Output, ToolError> {
        #[derive(Deserialize)]
        struct Arguments {
            name: String,
            file: Option<String>,
        }
        let (Arguments { name, file }, skills) = (call.arguments()?, site.skills());
        let Some(skill) = skills
            .iter()
            .find(|skill| skill.name.to_lowercase() == name.trim().to_lowercase())
            .cloned()
        else {
            return fail(format!("there is no skill `{name}`. {}", listing(&skills)));
        };
        let text = site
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
