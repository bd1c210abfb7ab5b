//! Gathers what a turn takes from settings, plugins and files, before the state machine starts it.

use crate::{
    Meter, Part, RunError,
    crew::{Crew, Turn},
    host::{self, SessionHost},
    models,
    opening::{self, sections, shown_tools},
    retriever::retrieve,
    rights::policy,
    run::blocking,
    setting::Setting,
};
use std::{collections::BTreeMap, sync::Arc, time::Duration};
use tokio_util::sync::CancellationToken;
use troupe_config::ToolChoice;
use troupe_core::{
    event::{Choices, Origin, SessionStart},
    model::{Setup, ToolStyle, Usage},
    pace::Steady,
    policy::{KnowledgeUse, Policy},
    session::{Envelope, Input, Plan, State},
};
use troupe_sandbox::Sandbox;
use troupe_tools::{
    Encodings, Site,
    hooks::{Moment, consult},
    passages,
    skills::{self},
};

/// What preparing needs of the session's state.
pub(crate) struct Known {
    start: Option<SessionStart>,
    pub choices: Choices,
    bases: Vec<String>,
    pub policy: Option<Arc<Policy>>,
    pub setup: Option<Arc<Setup>>,
    seen: BTreeMap<String, String>,
    context: Vec<Arc<str>>,
    /// What a turn that is taken up again has used.
    usage: Usage,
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
            usage: state.turn_usage(),
            context: state
                .view
                .items()
                .iter()
                .map(|item| item.message.text().clone())
                .collect(),
        }
    }
}

pub(crate) async fn prepare(
    crew: Arc<Crew>,
    known: Known,
    prompt: Option<Envelope>,
    work: CancellationToken,
) -> Input {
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
    let Some(prompt) = prompt else {
        return Input::Prepared(Box::new(plan));
    };
    if crew.brief.depth == 0 {
        crew.brief.children.lock().clear();
        match consult(
            &turn.filters,
            Moment::Prompt {
                prompt: &prompt.text,
            },
            &turn.policy,
            &turn.site,
        )
        .await
        {
            Ok(added) => plan
                .notes
                .extend(added.into_iter().map(|text| (Origin::Troupe, text))),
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
        let hits = retrieve(&crew, turn.clone(), prompt.text.to_string(), context)
            .await
            .unwrap_or_default();
        let recalled = format!(
            "Passages from the user's knowledge bases. Use those that help, and name their sources:\n\n{}",
            passages(&hits)
        );
        plan.notes
            .extend((!hits.is_empty()).then_some((Origin::Knowledge, recalled)));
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
    let preset = known.start.as_ref().and_then(|start| start.preset.clone());
    let preset = preset.unwrap_or_default();
    let model_name = known.choices.model.as_deref().or(preset.model.as_deref());
    let site = site(crew, &known, &setting).await;
    let (models, files, changed_files) = tokio::join!(
        models::of_session(crew, &setting.config, model_name),
        site.sandbox.files(),
        opening::changed_files(crew, &known, &setting),
    );
    let models = models?;
    let files = files.map_err(|error| RunError::Failed(error.to_string()))?;
    let crew = crew.clone();
    blocking(move || {
        let (registry, config, brief) = (&crew.run.runtime.registry, &setting.config, &crew.brief);
        let encodings = config.settings.encodings.iter();
        site.set_encodings(Encodings::new(
            encodings.map(|(glob, named)| (glob.as_str(), named.0)),
        ));
        let policy = Arc::new(policy(brief, &known, config, &preset, prompt.as_ref()));
        if brief.is_root() && policy.allows("shell") {
            site.sandbox.warm(brief.loopback.clone());
        }
        let mut warnings = config.warnings.clone();
        warnings.extend(crew.run.log.mended().map(Into::into));
        let skills = if policy.allows("skill") {
            skills::discover(&files, &config.dirs.skill_folders(), &mut warnings)
        } else {
            Vec::new()
        };
        let bases = if policy.knowledge_base == KnowledgeUse::Off {
            Vec::new()
        } else {
            known.bases.clone()
        };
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
            models,
            meter: brief.meter.clone().unwrap_or_else(|| {
                Arc::new(Meter::new(
                    config.settings.budget,
                    known.usage,
                    Duration::ZERO,
                ))
            }),
            tools: tools.collect(),
            filters: if brief.part == Part::Vision {
                Vec::new()
            } else {
                filters
            },
            choices: known.choices.clone(),
            setting: setting.clone(),
            policy,
            site,
            bases,
            cancel,
        };
        let sections = sections(
            &crew,
            &turn,
            &preset,
            &files,
            &skills,
            changed_files,
            &mut warnings,
        );
        let model = &turn.models[0];
        let is_text = model.spec.tool_style == ToolStyle::Text;
        let was_text = known
            .setup
            .as_ref()
            .is_some_and(|setup| setup.model.tool_style == ToolStyle::Text);
        if let Some(reason) = &model.text_reason
            && !was_text
            && !turn.policy.tools.is_empty()
        {
            let label = model.spec.label();
            warnings.push(format!(
                "{label} {reason}, so it is asked in plain text (`model.tools`)."
            ));
        }
        let text = (model.tools != ToolChoice::Native).then(|| {
            // Looking for the prompt's files takes time, which a model with native calls is spared.
            let prompt = prompt.as_ref().filter(|_| is_text || was_text);
            opening::text_plan(&crew, &turn, &sections, prompt, &files)
        });
        let called = prompt
            .as_ref()
            .and_then(|prompt| prompt.text.strip_prefix('/')?.split_whitespace().next());
        let called = skills
            .iter()
            .find(|skill| Some(skill.name.as_str()) == called)
            .and_then(|skill| skill.load(&files, None).ok());
        let plan = Plan {
            policy: turn.policy.clone(),
            model: model.spec.clone(),
            fallback: turn.models.get(1).map(|fallback| fallback.spec.clone()),
            catalog: turn.tools.iter().map(|tool| tool.spec().clone()).collect(),
            text,
            tools: shown_tools(&turn, &known, !skills.is_empty()),
            sections,
            notes: called
                .into_iter()
                .map(|text| {
                    (
                        Origin::Skill,
                        crew.run.secrets.known().mask(&text).into_owned(),
                    )
                })
                .collect(),
            pace: registry
                .loop_policies
                .latest()
                .unwrap_or_else(|| Arc::new(Steady)),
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
        known
            .start
            .iter()
            .flat_map(|start| &start.forked_from)
            .map(|source| crew.run.state_of(source).join("spill")),
    );
    let current = crew.site.lock().clone();
    match current {
        Some(site) if crew.brief.sandbox.is_some() || **site.sandbox.layout() == layout => {
            return site;
        }
        Some(outdated) => _ = outdated.sandbox.close().await,
        None => {}
    }
    let sandbox = crew
        .brief
        .sandbox
        .clone()
        .unwrap_or_else(|| Arc::new(Sandbox::new(layout, setting.backends)));
    let host = Arc::new(SessionHost(Arc::downgrade(crew)));
    crew.site
        .lock()
        .insert(Arc::new(Site::new(
            crew.brief.id.clone(),
            sandbox,
            crew.run.secrets.clone(),
            host,
            known.seen.clone(),
        )))
        .clone()
}
