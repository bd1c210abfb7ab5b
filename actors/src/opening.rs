//! What every request of a turn opens with: the tools that are shown, and the sections of the prompt.

use crate::prepare::Known;
use crate::{
    Part, Setting, blocking,
    crew::{Crew, Turn},
};
use std::{sync::Arc, time::Duration};
use troupe_core::{
    event::Preset,
    model::{Section, Source},
    session::{Envelope, TextPlan},
    text,
    tool::ToolSpec,
};
use troupe_sandbox::Files;
use troupe_tools::{
    environment::{self, Project},
    instructions,
    skills::{self, Skill},
    text_style,
};
use troupe_workspace::git::Repository;

pub(crate) const CONDUCT: &str = "rules of conduct";
const CHANGED_FILES: &str = "changed files";
/// A model in the text style can use none of these, and each would cost it seconds.
const NOT_FOR_TEXT: &[&str] = &[
    CONDUCT,
    "system",
    "skills",
    "MCP servers",
    "knowledge bases",
    "limits",
    "working directory",
    "project",
    CHANGED_FILES,
    "date",
];
const MAX_CHANGED_FILES: usize = 10;
/// A repository that takes longer keeps the model waiting no further. The model can ask git.
const STATUS_PATIENCE: Duration = Duration::from_millis(150);
const STATUS_MAX_FILES: usize = 20_000;

/// Whether a model was trained to edit with `apply_patch`.
fn edits_by_patch(model: &str) -> bool {
    let name = model.rsplit('/').next().unwrap_or(model).to_lowercase();
    let families = ["gpt-4.1", "gpt-5", "gpt-6", "gpt-oss", "o3", "o4"];
    name.contains("codex") || families.iter().any(|family| name.starts_with(family))
}

/// What is shown stays as it is while the rights do, so that the provider's cache stays valid.
pub(crate) fn shown_tools(turn: &Turn, known: &Known, has_skills: bool) -> Arc<[ToolSpec]> {
    let same_rights = known.policy.as_ref().is_some_and(|last| {
        last.tools == turn.policy.tools && last.visible_tools == turn.policy.visible_tools
    });
    let model = &turn.models[0].spec;
    let by_patch = edits_by_patch(&model.name) && turn.policy.allows("apply_patch");
    if let Some(setup) = &known.setup
        && same_rights
        && !setup.tools.is_empty()
        && setup.model.name == model.name
    {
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
    let mut specs = turn.tools.iter().map(|tool| tool.spec());
    if by_patch
        && let Some(patch) = specs.find(|spec| spec.name == "apply_patch")
        && let Some(edit) = shown.iter().position(|spec| spec.name == "edit_file")
    {
        shown.remove(edit);
        shown.retain(|spec| spec.name != patch.name);
        shown.insert(0, patch.clone());
    }
    shown.into()
}

/// The person's uncommitted work as the session found it. Later changes are mostly the model's own.
pub(crate) async fn changed_files(crew: &Crew, known: &Known, setting: &Setting) -> Arc<str> {
    if let Some(setup) = &known.setup {
        let first = setup
            .system
            .iter()
            .find(|section| section.name == CHANGED_FILES);
        return first
            .map(|section| section.text.clone())
            .unwrap_or_default();
    }
    if !crew.brief.is_root() {
        return Arc::default();
    }
    let cwd = crew.run.cwd.clone();
    let hidden = setting.layout.hidden.clone();
    let status = blocking(move || {
        let repository = Repository::discover(&cwd).and_then(Result::ok);
        Ok(repository
            .and_then(|repository| repository.overview(&cwd, &hidden, STATUS_MAX_FILES).ok()))
    });
    let Ok(Ok(Some(overview))) = tokio::time::timeout(STATUS_PATIENCE, status).await else {
        return Arc::default();
    };
    let lines = overview
        .status
        .lines()
        .filter(|line| !line.starts_with("##"));
    let lines: Vec<String> = lines.map(|line| text::one_line(line, 80)).collect();
    let said = if lines.is_empty() {
        "none".into()
    } else {
        text::some_of(&lines, MAX_CHANGED_FILES)
    };
    format!("Uncommitted when this session began: {said}.").into()
}

fn describe_project(crew: &Crew, files: &Files, runs_commands: bool) -> String {
    let mut facts = Vec::new();
    facts.extend(
        Repository::branch_of(&crew.run.cwd).map(|branch| format!("Git branch: {branch}.")),
    );
    if runs_commands {
        let project = Project::of(files);
        let virtual_environment = project.virtual_environment;
        facts.extend(virtual_environment.map(|folder| format!("Python is {folder}/bin/python.")));
        facts.extend(
            project
                .test_command
                .map(|command| format!("Likely test command: `{command}`.")),
        );
    }
    facts.join(" ")
}

/// How the turn opens for a model in the text style, given the `sections` for any other.
pub(crate) fn text_plan(
    crew: &Crew,
    turn: &Turn,
    sections: &[Section],
    prompt: Option<&Envelope>,
    files: &Files,
) -> TextPlan {
    let policy = &turn.policy;
    let mut conduct = text_style::instructions(policy);
    // A session that cannot write does its work through these, as a team's leader does.
    for tool in crew
        .brief
        .tools
        .iter()
        .filter(|_| !policy.allows("edit_file"))
    {
        let ToolSpec {
            name,
            description,
            parameters,
        } = tool.spec();
        conduct += &format!(
            "\n{description} To do that, reply with only {{\"name\": \"{name}\", \"arguments\": …}}, \
             where the arguments fit this schema: {parameters}"
        );
    }
    let others = sections
        .iter()
        .filter(|section| !NOT_FOR_TEXT.contains(&section.name.as_str()));
    let mut plan = TextPlan {
        sections: [Section::new(CONDUCT, conduct)]
            .into_iter()
            .chain(others.cloned())
            .collect(),
        ..TextPlan::default()
    };
    let Some(prompt) = prompt else { return plan };
    if policy.allows("read_file") {
        plan.files = text_style::named_files(&prompt.text, files);
    }
    if policy.allows("shell") && policy.allows("edit_file") && policy.until.is_none() {
        plan.test = text_style::named_test(&prompt.text, &plan.files, files);
    }
    plan
}

/// What is the same for many sessions comes first, and what changes comes last.
pub(crate) fn sections(
    crew: &Crew,
    turn: &Turn,
    preset: &Preset,
    files: &Files,
    skills: &[Skill],
    changed_files: Arc<str>,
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
    let if_tools = |text: String| {
        if policy.tools.is_empty() {
            String::new()
        } else {
            text
        }
    };
    let runs_commands = policy.allows("shell");
    let system = if runs_commands {
        format!("System: {}.", environment::system())
    } else {
        String::new()
    };
    sections.extend([
        Section::new("system", system),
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
        Section::new("limits", if_tools(limits)),
        Section::new("working directory", if_tools(place)),
        Section::new(
            "project",
            if_tools(describe_project(crew, files, runs_commands)),
        ),
        Section::new(CHANGED_FILES, if_tools(changed_files.to_string())),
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
