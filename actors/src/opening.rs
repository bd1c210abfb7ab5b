//! What every request of a turn opens with: the tools that are shown, and the sections of the prompt.

use crate::prepare::Known;
use crate::{
    Part,
    crew::{Crew, Turn},
};
use std::sync::Arc;
use troupe_core::{
    event::Preset,
    model::{Section, Source},
    tool::ToolSpec,
};
use troupe_sandbox::Files;
use troupe_tools::{
    instructions,
    skills::{self, Skill},
};

/// What is shown stays as it is while the rights do, so that the provider's cache stays valid.
pub(crate) fn shown_tools(turn: &Turn, known: &Known, has_skills: bool) -> Arc<[ToolSpec]> {
    let same_rights = known.policy.as_ref().is_some_and(|last| {
        last.tools == turn.policy.tools && last.visible_tools == turn.policy.visible_tools
    });
    if let Some(setup) = known.setup.as_ref().filter(|_| same_rights) {
        return setup.tools.clone();
    }
    let from_server = |spec: &&ToolSpec| {
        turn.setting
            .plugins
            .servers
            .values()
            .any(|(_, server)| server.may_offer(&spec.name))
    };
    let own = turn
        .tools
        .iter()
        .map(|tool| tool.spec())
        .filter(|spec| has_skills || spec.name != "skill");
    let frequent: Vec<String> = turn
        .setting
        .frequent
        .iter()
        .map(|spec| spec.name.clone())
        .collect();
    let mut shown = turn.policy.show(
        own.chain(turn.setting.frequent.iter().filter(from_server)),
        &frequent,
    );
    shown.dedup_by(|a, b| a.name == b.name);
    shown.into()
}

/// What is the same for many sessions comes first, and what changes comes last.
pub(crate) fn sections(
    crew: &Crew,
    turn: &Turn,
    preset: &Preset,
    files: &Files,
    skills: &[Skill],
    warnings: &mut Vec<String>,
) -> Vec<Section> {
    let (policy, config) = (&turn.policy, &turn.setting.config);
    let plugged = crew.run.runtime.registry.sections.all();
    let mut sections: Vec<Section> = plugged
        .into_iter()
        .map(|(name, section)| Section::new(name, section.text(policy, files)))
        .collect();
    if crew.brief.part == Part::Vision {
        return sections;
    }
    let list = |label: &str, names: Vec<&str>| {
        if names.is_empty() {
            String::new()
        } else {
            format!("{label}: {}.", names.join(", "))
        }
    };
    let servers = turn
        .setting
        .plugins
        .servers
        .keys()
        .filter(|name| policy.allows(&format!("mcp__{name}__")))
        .map(String::as_str)
        .collect();
    let bases = turn
        .bases
        .iter()
        .map(String::as_str)
        .filter(|_| policy.allows("kb_search"))
        .collect();
    let limits = format!("Mode: {}. Sandbox: {}.", policy.mode, policy.sandbox);
    // A real copy lies somewhere else for each task, and saying where would cost the prefix that tasks share.
    let place = if files.workspace() == crew.run.cwd {
        format!("Working directory: {}", crew.run.cwd.display())
    } else {
        String::new()
    };
    sections.extend([
        Section::new(
            "project instructions",
            instructions::load(files, &config.dirs.config, warnings),
        ),
        Section::new(
            "role instructions",
            [preset.instructions.trim(), crew.brief.instructions.trim()]
                .join("\n")
                .trim(),
        ),
        Section {
            source: Source::Skill,
            ..Section::new("skills", skills::listing(skills))
        },
        Section::new(
            "MCP servers",
            list("MCP servers, whose tools tool_search finds", servers),
        ),
        Section::new(
            "knowledge bases",
            list("Knowledge bases that the tool kb_search searches", bases),
        ),
        Section::new(
            "limits",
            if policy.tools.is_empty() {
                String::new()
            } else {
                limits
            },
        ),
        Section::new(
            "working directory",
            if policy.tools.is_empty() {
                String::new()
            } else {
                place
            },
        ),
        Section::new(
            "date",
            format!("Today is {}.", jiff::ZonedDateTime::now().date()),
        ),
    ]);
    let masker = crew.run.secrets.known();
    sections
        .into_iter()
        .map(|section| Section {
            text: masker.mask(&section.text).into(),
            ..section
        })
        .collect()
}
