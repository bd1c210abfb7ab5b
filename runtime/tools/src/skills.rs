//! Skills: folders with a SKILL.md. The model sees their names, and loads one when it needs it.

use crate::{
    DynTool, Site, fail,
    instructions::{find_named, project_folders, read_document},
    spec,
};
use async_trait::async_trait;
use serde::Deserialize;
use std::{
    collections::BTreeMap,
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

/// The fields between the `---` lines, and what follows. A value may be quoted, or go on in indented lines.
fn front_matter(document: &str) -> (BTreeMap<String, String>, &str) {
    let opened = document
        .trim_start()
        .strip_prefix("---")
        .and_then(|rest| rest.split_once('\n'))
        .filter(|(first, _)| first.trim().is_empty());
    let Some((head, rest)) = opened.and_then(|(_, rest)| rest.split_once("\n---")) else {
        return (BTreeMap::new(), document);
    };
    let mut fields: Vec<(String, String)> = Vec::new();
    for line in head.lines() {
        match (line.split_once([':', '：']).filter(|_| !line.starts_with([' ', '\t', '#'])), fields.last_mut()) {
            (Some((key, value)), _) => fields.push((
                key.trim().to_lowercase(),
                value.trim().trim_start_matches(['>', '|']).trim_start_matches('-').into(),
            )),
            (None, Some((_, value))) if !line.starts_with('#') => *value += &format!(" {}", line.trim()),
            _ => {}
        }
    }
    let unquoted = |(key, value): (String, String)| (key, value.trim().trim_matches(['"', '\'']).to_owned());
    (fields.into_iter().map(unquoted).collect(), rest.split_once('\n').map_or("", |(_, body)| body))
}

/// A nearer skill takes the place of one with the same name. It blocks.
pub fn discover(files: &Files, user_folders: &[PathBuf], warnings: &mut Vec<String>) -> Vec<Skill> {
    let project = project_folders(files)
        .into_iter()
        .flat_map(|folder| [".agents/skills", ".troupe/skills"].map(|name| (folder.join(name), true)));
    let mut skills = BTreeMap::new();
    for (shelf, in_project) in user_folders.iter().map(|folder| (folder.clone(), false)).chain(project) {
        for folder in std::fs::read_dir(files.reach(&shelf)).into_iter().flatten().flatten().take(MAX_SKILLS) {
            let Some(file) = find_named(&folder.path(), "SKILL.md").map(|file| files.named(&file)) else { continue };
            let Ok(document) =
                read_document(&file, in_project.then_some(files), MAX_BYTES).map_err(|fault| warnings.push(fault))
            else {
                continue;
            };
            let (mut fields, body) = front_matter(&document);
            fields.retain(|_, value| !value.is_empty());
            let name = text::one_line(
                &fields.remove("name").unwrap_or_else(|| folder.file_name().to_string_lossy().into_owned()),
                64,
            );
            let first_line = || {
                body.lines()
                    .map(|line| line.trim_start_matches('#'))
                    .find(|line| !line.trim().is_empty())
                    .unwrap_or_default()
            };
            let description = text::one_line(fields.get("description").map_or_else(first_line, String::as_str), 300);
            skills.insert(name.to_lowercase(), Skill { name, description, file, in_project });
        }
    }
    skills.into_values().take(MAX_SKILLS).collect()
}

pub fn listing(skills: &[Skill]) -> String {
    let lines: String = skills.iter().map(|skill| format!("\n- {}: {}", skill.name, skill.description)).collect();
    if lines.is_empty() {
        lines
    } else {
        format!("Skills. When one fits the task, load it first with the skill tool:{lines}")
    }
}

impl Skill {
    /// Its instructions, or another file of its folder, as they are now. It blocks.
    pub fn load(&self, files: &Files, other: Option<&str>) -> Result<String, ToolError> {
        let (folder, guard) = (self.file.parent().unwrap_or(&self.file), self.in_project.then_some(files));
        let note = "\n[The rest was cut.]";
        if let Some(other) = other {
            let path = folder.join(other);
            let inside = self.in_project || path.canonicalize()?.starts_with(folder.canonicalize()?);
            if !inside
                || !Path::new(other).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
            {
                return fail("`file` must lie inside the skill's folder");
            }
            return Ok(text::cut(&read_document(&path, guard, 2 * MAX_BYTES).map_err(ToolError)?, MAX_BYTES, note)
                .into_owned());
        }
        let document = read_document(&self.file, guard, 2 * MAX_BYTES).map_err(ToolError)?;
        let place =
            if self.in_project { format!(" (its files are in {})", files.shown(folder)) } else { String::new() };
        Ok(format!("Skill {}{place}:\n{}", self.name, text::cut(front_matter(&document).1.trim(), MAX_BYTES, note)))
    }
}

struct SkillTool(ToolSpec);

pub(crate) fn tool() -> Arc<DynTool> {
    Arc::new(SkillTool(spec(
        "skill",
        "Load a skill's instructions.",
        &[("name", "string", ""), ("file?", "string", "Another file of the skill")],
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
        let Some(skill) = skills.iter().find(|skill| skill.name.to_lowercase() == name.trim().to_lowercase()).cloned()
        else {
            return fail(format!("there is no skill `{name}`. {}", listing(&skills)));
        };
        let text =
            site.with_files(move |_, files| skill.load(files, file.as_deref().filter(|file| !file.is_empty()))).await?;
        Ok(Output { paged: text.len() <= call.page_bytes, source: Some(Source::Skill), ..text.into() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn front_matter_is_read_however_it_is_typed() {
        for document in [
            "---\nname: 发布\ndescription: Ship it: safely\n---\nBody",
            "\n--- \nName : \"发布\"\n# a note\ndescription: >-\n  Ship it:\n  safely\n---  \nBody",
            "---\nname：发布\ndescription: 'Ship it: safely'\nextra:\n  nested: 1\n---\nBody",
        ] {
            let (fields, body) = front_matter(document);
            assert_eq!((&*fields["name"], &*fields["description"], body), ("发布", "Ship it: safely", "Body"));
        }
        let pieces = ["---", "\n", ":", " ", "汉", "#", "\"", ">"];
        for seed in 0..1000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let document: String = (0..random.usize(..20)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            assert!(document.ends_with(front_matter(&document).1));
        }
    }
}
