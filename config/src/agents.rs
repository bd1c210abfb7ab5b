//! Claude Code's `.claude/agents`, as presets. A preset can only narrow, so they need no trust. It blocks.

use crate::{Config, PresetSettings, document::read_text};
use std::{collections::BTreeMap, path::Path};
use troupe_core::{
    front_matter::front_matter,
    inventory::{markdown_below, note_on_ignored},
    policy::{SandboxLevel, matches},
    text,
};

const FOLDER: &str = ".claude/agents";
const KIND: &str = "agent";
const MAX_AGENTS: usize = 200;
const MAX_BYTES: usize = 64_000;
const IGNORED_FIELDS: [&str; 7] = [
    "model",
    "hooks",
    "mcpservers",
    "skills",
    "memory",
    "maxturns",
    "permissionmode",
];
/// Each of Claude Code's tools, with those that do its work here.
const TOOLS: [(&str, &[&str]); 15] = [
    ("read", &["read_file", "view_image"]),
    ("ls", &["glob"]),
    ("glob", &["glob"]),
    ("grep", &["grep"]),
    ("write", &["write_file"]),
    ("edit", &["edit_file"]),
    ("multiedit", &["edit_file"]),
    ("bash", &["shell", "job"]),
    ("webfetch", &["web_fetch"]),
    ("websearch", &["web_search"]),
    ("task", &["delegate"]),
    ("agent", &["delegate"]),
    ("todowrite", &["todo"]),
    ("skill", &["skill"]),
    ("askuserquestion", &["ask_user"]),
];

/// A tool in an agent's list. A pattern, as in `Bash(git diff:*)`, narrows it.
struct Named {
    name: String,
    has_pattern: bool,
}

/// Reads a list that is written with commas, in brackets, or as YAML's dashes.
fn listed(value: &str) -> Vec<Named> {
    let mut names: Vec<Named> = Vec::new();
    let mut depth = 0_usize;
    let mut is_in_word = false;
    for c in value.chars() {
        let is_part = c.is_alphanumeric() || c == '_' || c == '*' || (c == '-' && is_in_word);
        match (c, names.last_mut()) {
            ('(', Some(last)) => {
                last.has_pattern = true;
                depth += 1;
            }
            (')', _) => depth = depth.saturating_sub(1),
            (_, Some(last)) if depth == 0 && is_part && is_in_word => last.name.push(c),
            _ if depth == 0 && is_part => names.push(Named {
                name: c.into(),
                has_pattern: false,
            }),
            _ => {}
        }
        is_in_word = depth == 0 && is_part;
    }
    names
}

/// troupe's names for one of Claude Code's tools. There are none for one that it lacks.
fn translate(name: &str) -> Vec<String> {
    if let Some(rest) = name.strip_prefix("mcp__") {
        let is_server = !rest.contains("__");
        return vec![if is_server {
            format!("{name}__*")
        } else {
            name.into()
        }];
    }
    let known = TOOLS
        .iter()
        .find(|(theirs, _)| theirs.eq_ignore_ascii_case(name));
    known
        .into_iter()
        .flat_map(|(_, ours)| *ours)
        .map(|name| (*name).to_owned())
        .collect()
}

/// The tools and the sandbox that an agent's fields ask for, and the tools that mean nothing here.
fn limits(fields: &BTreeMap<String, String>) -> (PresetSettings, Vec<String>) {
    let list = |key: &str| listed(fields.get(key).map_or("", String::as_str));
    let mut allowed = list("tools");
    let denied: Vec<String> = list("disallowedtools")
        .iter()
        .flat_map(|tool| translate(&tool.name))
        .collect();
    let lists_none = fields.get("tools").is_none_or(String::is_empty);
    let has_all = lists_none || allowed.iter().any(|tool| tool.name == "*");
    let mut preset = PresetSettings::default();
    if fields
        .get("permissionmode")
        .is_some_and(|mode| mode == "plan")
    {
        preset.sandbox = Some(SandboxLevel::ReadOnly);
    }
    if has_all && denied.is_empty() {
        return (preset, Vec::new());
    }
    let mut tools = Vec::new();
    if has_all {
        allowed = TOOLS
            .iter()
            .map(|(name, _)| Named {
                name: (*name).into(),
                has_pattern: false,
            })
            .collect();
        if !denied.iter().any(|name| name.starts_with("mcp__")) {
            tools.push("mcp__*".to_owned());
        }
    }
    tools.extend(allowed.iter().flat_map(|tool| translate(&tool.name)));
    // A preset has no exceptions, so a server with a disallowed tool goes whole.
    tools.retain(|name| {
        !denied
            .iter()
            .any(|other| matches(name, other) || matches(other, name))
    });
    if tools.iter().any(|name| name.starts_with("mcp__")) {
        tools.extend(["tool_search".into(), "use_tool".into()]);
    }
    let has = |name: &str| tools.iter().any(|tool| tool == name);
    let has_whole_shell = has("shell")
        && allowed
            .iter()
            .any(|tool| tool.name.eq_ignore_ascii_case("bash") && !tool.has_pattern);
    if !has("write_file") && !has("edit_file") && !has_whole_shell {
        preset.sandbox = Some(SandboxLevel::ReadOnly);
    }
    preset.tools = Some(tools);
    let unknown = allowed
        .into_iter()
        .map(|tool| tool.name)
        .filter(|name| translate(name).is_empty());
    (preset, unknown.collect())
}

impl Config {
    /// Adds the project's agents and then the person's, each unless its name is taken by the other's.
    pub(crate) fn add_agents(&mut self) {
        let root = self.project.root.clone();
        let own = self.dirs.user.clone().filter(|home| *home != root);
        for folder in [&root].into_iter().chain(&own) {
            for file in markdown_below(&folder.join(FOLDER), MAX_AGENTS) {
                let leaves_project = *folder == root
                    && !file
                        .canonicalize()
                        .is_ok_and(|real| real.starts_with(&root));
                let added = if leaves_project {
                    Err(format!(
                        "{} is a link that leads out of the project",
                        file.display()
                    ))
                } else {
                    self.add_agent(&file)
                };
                if let Err(fault) = added {
                    self.inventory.failed(KIND, &file, fault);
                }
            }
        }
        self.warnings.append(&mut self.inventory.warnings);
    }

    fn add_agent(&mut self, file: &Path) -> Result<(), String> {
        if !file.is_file() {
            return Err(format!("{} is not a file", file.display()));
        }
        let document = read_text(file)
            .map_err(|error| error.to_string())?
            .unwrap_or_default();
        let (fields, body) = front_matter(&document);
        if fields.is_empty() {
            let why = "it does not begin with its name and description, between two lines of ---";
            self.inventory.skipped(KIND, file, why.into());
            return Ok(());
        }
        if body.len() > MAX_BYTES {
            return Err(format!(
                "{} is over the limit of {MAX_BYTES} bytes",
                file.display()
            ));
        }
        let stem = file.file_stem().unwrap_or_default().to_string_lossy();
        let typed = fields
            .get("name")
            .filter(|name| !name.is_empty())
            .map_or(&*stem, String::as_str);
        let mut name = text::one_line(typed, 64).replace(' ', "-");
        let mut notes = Vec::from_iter(note_on_ignored(fields.keys(), &IGNORED_FIELDS));
        if self.settings.presets.contains_key(&name) && !self.agents.contains_key(&name) {
            notes.push(format!("`{name}` is a preset already"));
            name += "-agent";
        }
        if self.settings.presets.contains_key(&name) {
            self.inventory.skipped(
                KIND,
                file,
                format!("`{name}` is taken by a nearer agent, or by a preset"),
            );
            return Ok(());
        }
        let (mut preset, unknown) = limits(&fields);
        if !unknown.is_empty() {
            notes.push(format!("troupe has no {}", unknown.join(", ")));
        }
        preset.instructions = Some(body.trim().into());
        self.inventory.used(
            KIND,
            &name,
            file,
            Some(notes.join("; ")).filter(|note| !note.is_empty()),
        );
        let description = text::one_line(fields.get("description").map_or("", String::as_str), 300);
        self.agents.insert(name.clone(), description);
        self.settings.presets.insert(name, preset);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn preset_of(head: &str) -> PresetSettings {
        limits(&front_matter(&format!("---\n{head}\n---\n")).0).0
    }

    #[test]
    fn a_list_of_tools_is_read_in_each_form() {
        for list in [
            "Grep, Bash(git log, x:*)",
            "[\"Grep\", \"Bash(git log:*)\"]",
            "\n  - Grep\n  - Bash(ls)",
            "\n- Grep\n- Bash(git diff:*)",
            "grep，Bash(a)",
        ] {
            let preset = preset_of(&format!("tools: {list}"));
            assert_eq!(preset.tools.unwrap(), ["grep", "shell", "job"], "{list}");
            assert_eq!(preset.sandbox, Some(SandboxLevel::ReadOnly));
        }
    }

    #[test]
    fn an_agent_that_lists_none_has_all_but_those_that_it_disallows() {
        assert_eq!(preset_of("name: a").tools, None);
        let tools = preset_of("disallowedTools: Write, Edit").tools.unwrap();
        assert!(tools.contains(&"shell".into()) && !tools.contains(&"edit_file".into()));
    }

    #[test]
    fn no_list_gives_more_than_it_says() {
        for head in [
            "tools: []",
            "tools: mcp__git\ndisallowedTools: mcp__git__push",
        ] {
            assert_eq!(preset_of(head).tools, Some(Vec::new()), "{head}");
        }
    }

    #[test]
    fn no_fields_ask_for_more_than_the_mode_gives() {
        for head in troupe_mangle::mangled(
            &["tools: Read, Bash(a(b)), mcp__x\npermissionMode: bypassPermissions"],
            2000,
        ) {
            let preset = preset_of(&head);
            assert!(
                preset.mode.is_none()
                    && preset
                        .sandbox
                        .is_none_or(|level| level == SandboxLevel::ReadOnly)
            );
        }
    }
}
