//! Gathers what a turn takes from settings, plugins and files, before the state machine starts it.

use crate::{
    Brief, Meter, Part, RunError,
    crew::{Crew, Turn},
    host::{self, SessionHost},
    retriever::retrieve,
    run::blocking,
    setting::Setting,
};
use std::{collections::BTreeMap, sync::Arc, time::Duration};
use tokio_util::sync::CancellationToken;
use troupe_config::{Config, ConfigError, Endpoint};
use troupe_core::{
    event::{Choices, Origin, Preset, SessionStart},
    model::{ModelSpec, Section, Setup, Source, Usage},
    pace::Steady,
    policy::{Approval, KnowledgeUse, Mode, ModeChoice, Policy, SandboxLevel, StepLimit, common_tools},
    ports::Model,
    session::{Envelope, Input, Plan, State},
    suggest::suggest,
    tool::ToolSpec,
};
use troupe_sandbox::{Files, Sandbox};
use troupe_tools::{
    Site,
    hooks::{Moment, consult},
    instructions, passages,
    skills::{self, Skill},
};

/// What preparing needs of the session's state.
pub(crate) struct Known {
    start: Option<SessionStart>,
    choices: Choices,
    bases: Vec<String>,
    policy: Option<Arc<Policy>>,
    setup: Option<Arc<Setup>>,
    seen: BTreeMap<String, String>,
    context: Vec<Arc<str>>,
}

impl Known {
    pub fn of(state: &State) -> Self {
        Self {
            start: state.start.clone(),
            choices: state.choices.clone(),
            bases: state.bases.clone(),
            policy: state.policy.clone(),
            setup: state.view.setup().cloned(),
            seen: state.seen.clone(),
            context: state.view.items().iter().map(|item| item.message.text().clone()).collect(),
        }
    }
}

/// Whether a turn under this policy could change a file, with or without leave.
pub(crate) fn may_write(policy: &Policy) -> bool {
    policy.sandbox > SandboxLevel::ReadOnly
        || policy.approval == Approval::Ask
            && ["shell", "write_file", "edit_file"].iter().any(|tool| policy.allows(tool))
}

/// The policy of a session with these choices, when it starts afresh.
pub fn policy_for(config: &Config, choices: &Choices) -> Result<Policy, ConfigError> {
    let preset = config.preset(choices.preset.as_deref().unwrap_or(&config.settings.preset))?;
    let mode = choices.mode.or(preset.mode).unwrap_or(config.settings.mode).fixed().unwrap_or(Mode::Coding);
    Ok(chosen(config.settings.modes.policy(mode), choices, &preset))
}

fn chosen(mut policy: Policy, choices: &Choices, preset: &Preset) -> Policy {
    policy.tools = preset.tools.as_ref().map_or(policy.tools.clone(), |allowed| common_tools(&policy.tools, allowed));
    // A preset's own list is meant to be seen.
    policy.visible_tools.extend(
        preset
            .tools
            .iter()
            .flatten()
            .filter(|name| !name.ends_with('*') && !policy.visible_tools.contains(name))
            .cloned()
            .collect::<Vec<_>>(),
    );
    policy.sandbox = choices.sandbox.unwrap_or(policy.sandbox).min(preset.sandbox.unwrap_or(SandboxLevel::FullAccess));
    policy.approval = choices.approval.unwrap_or(policy.approval);
    policy.max_steps = choices.max_steps.unwrap_or(policy.max_steps);
    policy
}

fn policy(brief: &Brief, known: &Known, config: &Config, preset: &Preset, prompt: Option<&Envelope>) -> Policy {
    let (last, default) = (known.policy.as_ref().map(|policy| policy.mode), config.settings.mode);
    let wish = known.choices.mode.or(preset.mode).or((default == ModeChoice::Auto).then_some(default));
    let suggested = prompt.filter(|_| wish == Some(ModeChoice::Auto)).and_then(|prompt| suggest(&prompt.text));
    let mode = wish.and_then(ModeChoice::fixed).or(suggested).or(last).or(default.fixed()).unwrap_or(Mode::Coding);
    // Work that is taken up again goes on under the policy that it began with.
    let saved = known.policy.as_deref().filter(|saved| prompt.is_none() && saved.mode == mode).cloned();
    let mut policy = chosen(saved.unwrap_or_else(|| config.settings.modes.policy(mode)), &known.choices, preset);
    policy.step_limit = match (brief.part, known.choices.max_steps) {
        (Part::Root, _) => StepLimit::Pause,
        (_, Some(_)) => StepLimit::Fail,
        (_, None) => StepLimit::Off,
    };
    if brief.part == Part::Scheduled {
        (policy.sandbox, policy.approval) = (policy.sandbox.min(SandboxLevel::WorkspaceWrite), Approval::Never);
    }
    policy = brief.ceiling.iter().fold(policy, |policy, ceiling| policy.within(ceiling));
    for name in brief.tools.iter().map(|tool| &tool.spec().name) {
        [&mut policy.tools, &mut policy.visible_tools]
            .into_iter()
            .filter(|list| !list.contains(name))
            .for_each(|list| list.push(name.clone()));
    }
    policy
}

pub(crate) async fn prepare(crew: Arc<Crew>, known: Known, prompt: Option<Envelope>, work: CancellationToken) -> Input {
    let failed = |reason: String, drop_prompt| Input::Unprepared {
        reason: crew.run.secrets.known().mask(&reason).into_owned(),
        drop_prompt,
    };
    let context = known.context.clone();
    let (turn, mut plan) = match gather(&crew, known, prompt.clone(), work.clone()).await {
        Ok(gathered) => gathered,
        Err(error) => return failed(error.to_string(), false),
    };
    *crew.turn.lock() = Some(turn.clone());
    host::start_early(&turn);
    let Some(prompt) = prompt else { return Input::Prepared(Box::new(plan)) };
    if crew.brief.depth == 0 {
        crew.brief.children.lock().clear();
        match consult(&turn.filters, Moment::Prompt { prompt: &prompt.text }, &turn.policy, &turn.site).await {
            Ok(added) => plan.notes.extend(added.into_iter().map(|text| (Origin::Troupe, text))),
            Err(objection) => return failed(objection, true),
        }
    }
    for image in prompt.images.iter().filter(|_| !plan.model.vision) {
        match host::describe(&crew, &turn, image.clone(), &work).await {
            Ok(description) => plan.notes.push((Origin::Troupe, description)),
            Err(error) => return failed(error.0, false),
        }
    }
    if turn.policy.recall && !turn.bases.is_empty() {
        let hits = retrieve(&crew, turn.clone(), prompt.text.to_string(), context).await.unwrap_or_default();
        let recalled = format!(
            "Passages from the user's knowledge bases. Use those that help, and name their sources:\n\n{}",
            passages(&hits)
        );
        plan.notes.extend((!hits.is_empty()).then_some((Origin::Knowledge, recalled)));
    }
    Input::Prepared(Box::new(plan))
}

async fn gather(
    crew: &Arc<Crew>,
    known: Known,
    prompt: Option<Envelope>,
    cancel: CancellationToken,
) -> Result<(Arc<Turn>, Plan), RunError> {
    let (run, choices) = (crew.run.clone(), known.choices.clone());
    // The settings were read just now for a process's first turn, and a worker takes its root's.
    let setting = if crew.brief.is_root() && crew.turn().is_some() {
        blocking(move || run.reload(&choices)).await?
    } else {
        run.setting()
    };
    let site = site(crew, &known, &setting).await;
    let files = site.sandbox.files().await.map_err(|error| RunError::Failed(error.to_string()))?;
    let crew = crew.clone();
    blocking(move || {
        let (registry, config, brief) = (&crew.run.runtime.registry, &setting.config, &crew.brief);
        let preset = known.start.as_ref().and_then(|start| start.preset.clone()).unwrap_or_default();
        let policy = Arc::new(policy(brief, &known, config, &preset, prompt.as_ref()));
        let mut warnings = config.warnings.clone();
        warnings.extend(crew.run.log.mended().map(Into::into));
        let skills = if policy.allows("skill") {
            skills::discover(&files, &config.dirs.skill_folders(), &mut warnings)
        } else {
            Vec::new()
        };
        let bases = if policy.knowledge_base == KnowledgeUse::Off { Vec::new() } else { known.bases.clone() };
        let tools = [registry, &setting.plugins.registry]
            .into_iter()
            .flat_map(|registry| registry.tools.all())
            .map(|(_, tool)| tool)
            .chain(brief.tools.clone());
        let tools = tools.filter(|tool| tool.spec().name != "kb_search" || !bases.is_empty());
        let filters = [registry, &setting.plugins.registry]
            .into_iter()
            .flat_map(|registry| registry.filters.all())
            .map(|(_, filter)| filter)
            .chain(brief.filters.clone())
            .collect();
        let turn = Turn {
            models: models(&crew, config, known.choices.model.as_deref().or(preset.model.as_deref()))?,
            meter: brief
                .meter
                .clone()
                .unwrap_or_else(|| Arc::new(Meter::new(config.settings.budget, Usage::default(), Duration::ZERO))),
            tools: tools.collect(),
            filters: if brief.part == Part::Vision { Vec::new() } else { filters },
            choices: known.choices.clone(),
            setting: setting.clone(),
            policy,
            site,
            bases,
            cancel,
        };
        let sections = sections(&crew, &turn, &preset, &files, &skills, &mut warnings);
        let called = prompt.as_ref().and_then(|prompt| prompt.text.strip_prefix('/')?.split_whitespace().next());
        let called = skills
            .iter()
            .find(|skill| Some(skill.name.as_str()) == called)
            .and_then(|skill| skill.load(&files, None).ok());
        let plan = Plan {
            policy: turn.policy.clone(),
            model: turn.models[0].0.clone(),
            fallback: turn.models.get(1).map(|(spec, _)| spec.clone()),
            tools: shown_tools(&turn, &known, !skills.is_empty()),
            sections,
            notes: called
                .into_iter()
                .map(|text| (Origin::Skill, crew.run.secrets.known().mask(&text).into_owned()))
                .collect(),
            pace: registry.loop_policies.latest().unwrap_or_else(|| Arc::new(Steady)),
        };
        turn.site.set_skills(skills);
        warnings.iter().for_each(|warning| crew.warn(warning));
        Ok((Arc::new(turn), plan))
    })
    .await
}

/// The session's site, made anew only when the settings of its sandbox have changed.
pub(crate) async fn site(crew: &Arc<Crew>, known: &Known, setting: &Setting) -> Arc<Site> {
    let mut layout = crew.run.layout(&crew.brief.id);
    // A fork's history names its source's spill files.
    layout.readable.extend(
        known.start.iter().flat_map(|start| &start.forked_from).map(|source| crew.run.state_of(source).join("spill")),
    );
    let current = crew.site.lock().clone();
    match current {
        Some(site) if crew.brief.sandbox.is_some() || **site.sandbox.layout() == layout => return site,
        Some(outdated) => _ = outdated.sandbox.close().await,
        None => {}
    }
    let sandbox = crew.brief.sandbox.clone().unwrap_or_else(|| Arc::new(Sandbox::new(layout, setting.backends)));
    let host = Arc::new(SessionHost(Arc::downgrade(crew)));
    crew.site
        .lock()
        .insert(Arc::new(Site::new(crew.brief.id.clone(), sandbox, crew.run.secrets.clone(), host, known.seen.clone())))
        .clone()
}

type Connected = (ModelSpec, Arc<dyn Model>);

fn models(crew: &Crew, config: &Config, name: Option<&str>) -> Result<Vec<Connected>, RunError> {
    let connect = |endpoint: Endpoint| {
        let (providers, spec) = (&crew.run.runtime.registry.providers, &endpoint.spec);
        let missing = || {
            format!(
                "this build cannot run {}; for the embedded model, install troupe with the `local-model` feature",
                spec.label()
            )
        };
        let provider = providers
            .get(&spec.provider)
            .or_else(|| providers.get(spec.api.as_str()))
            .ok_or_else(|| RunError::Failed(missing()))?;
        Ok((spec.clone(), provider.connect(&endpoint).map_err(|error| RunError::Failed(error.message))?))
    };
    if crew.brief.part == Part::Vision {
        let mut endpoint = config.other_model(name)?;
        endpoint.spec.vision = true;
        return Ok(vec![connect(endpoint)?]);
    }
    let fallback = config.settings.model.fallback.as_deref().map(|name| config.other_model(Some(name)));
    [config.model(name)].into_iter().chain(fallback).map(|endpoint| connect(endpoint?)).collect()
}

/// What is shown stays as it is while the rights do, so that the provider's cache stays valid.
fn shown_tools(turn: &Turn, known: &Known, has_skills: bool) -> Arc<[ToolSpec]> {
    let same_rights = known
        .policy
        .as_ref()
        .is_some_and(|last| last.tools == turn.policy.tools && last.visible_tools == turn.policy.visible_tools);
    if let Some(setup) = known.setup.as_ref().filter(|_| same_rights) {
        return setup.tools.clone();
    }
    let from_server =
        |spec: &&ToolSpec| turn.setting.plugins.servers.values().any(|(_, server)| server.may_offer(&spec.name));
    let own = turn.tools.iter().map(|tool| tool.spec()).filter(|spec| has_skills || spec.name != "skill");
    let frequent: Vec<String> = turn.setting.frequent.iter().map(|spec| spec.name.clone()).collect();
    let mut shown = turn.policy.show(own.chain(turn.setting.frequent.iter().filter(from_server)), &frequent);
    shown.dedup_by(|a, b| a.name == b.name);
    shown.into()
}

/// What is the same for many sessions comes first, and what changes comes last.
fn sections(
    crew: &Crew,
    turn: &Turn,
    preset: &Preset,
    files: &Files,
    skills: &[Skill],
    warnings: &mut Vec<String>,
) -> Vec<Section> {
    let (policy, config) = (&turn.policy, &turn.setting.config);
    let plugged = crew.run.runtime.registry.sections.all();
    let mut sections: Vec<Section> =
        plugged.into_iter().map(|(name, section)| Section::new(name, section.text(policy, files))).collect();
    if crew.brief.part == Part::Vision {
        return sections;
    }
    let list = |label: &str, names: Vec<&str>| {
        if names.is_empty() { String::new() } else { format!("{label}: {}.", names.join(", ")) }
    };
    let servers = turn
        .setting
        .plugins
        .servers
        .keys()
        .filter(|name| policy.allows(&format!("mcp__{name}__")))
        .map(String::as_str)
        .collect();
    let bases = turn.bases.iter().map(String::as_str).filter(|_| policy.allows("kb_search")).collect();
    let limits = format!("Mode: {}. Sandbox: {}.", policy.mode, policy.sandbox);
    // A real copy lies somewhere else for each task, and saying where would cost the prefix that tasks share.
    let place = if files.workspace() == crew.run.cwd {
        format!("Working directory: {}", crew.run.cwd.display())
    } else {
        String::new()
    };
    sections.extend([
        Section::new("project instructions", instructions::load(files, &config.dirs.config, warnings)),
        Section::new(
            "role instructions",
            [preset.instructions.trim(), crew.brief.instructions.trim()].join("\n").trim(),
        ),
        Section { source: Source::Skill, ..Section::new("skills", skills::listing(skills)) },
        Section::new("MCP servers", list("MCP servers, whose tools tool_search finds", servers)),
        Section::new("knowledge bases", list("Knowledge bases that the tool kb_search searches", bases)),
        Section::new("limits", if policy.tools.is_empty() { String::new() } else { limits }),
        Section::new("working directory", if policy.tools.is_empty() { String::new() } else { place }),
        Section::new("date", format!("Today is {}.", jiff::ZonedDateTime::now().date())),
    ]);
    let masker = crew.run.secrets.known();
    sections.into_iter().map(|section| Section { text: masker.mask(&section.text).into(), ..section }).collect()
}
