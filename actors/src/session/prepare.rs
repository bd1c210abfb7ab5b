//! Gathers what a turn takes from settings, plugins and files, before the state machine starts it.

use super::{host::SessionHost, messages::WorkResult, scope::SessionScope};
use crate::{
    budget::BudgetMeter,
    error::{InvalidMessage, RunError},
    run::{Environment, own_folders},
    spec::{SandboxSource, SessionRole},
    turn::{
        SessionFacts, Turn, TurnContext,
        guidance::Guidance,
        knowledge,
        models::TurnModels,
        policy, scripts, servers,
        system_prompt::{self, PromptSources},
        tools,
    },
};
use std::{sync::Arc, time::Duration};
use tokio_util::sync::CancellationToken;
use troupe_config::{Config, ToolChoice};
use troupe_core::{
    event::Origin,
    inventory::Inventory,
    loop_policy::DefaultLoopPolicy,
    model::{Section, ToolCall, ToolStyle},
    policy::KnowledgeUse,
    session::{Envelope, Input, TextPlan, TurnPlan},
    tool::{
        Resource, ToolKind,
        names::{DEFINE_TOOL, RUN_SCRIPT},
    },
};
use troupe_sandbox::Files;
use troupe_task::blocking;
use troupe_tools::{
    Encodings, ToolContext, ToolSession,
    hooks::FilterEvent,
    passages,
    skills::{self, Skill},
};

const PLAN_ONLY: &str = "Plan only: nothing can be changed in this turn. Look at what matters, and answer with a short plan: \
    the steps, the files that each changes, and how it will be checked. The user will then accept it or ask for a change.";

/// The work of getting one turn ready.
pub(super) struct Preparation {
    pub scope: Arc<SessionScope>,
    pub facts: SessionFacts,
    /// `None` for a turn that goes on without a new one.
    pub prompt: Option<Envelope>,
    pub reloads_settings: bool,
    pub cancel: CancellationToken,
}

struct Prepared {
    context: TurnContext,
    host: Arc<SessionHost>,
    plan: TurnPlan,
}

/// Why a turn does not begin.
enum Unprepared {
    /// A filter objects to the prompt, which is dropped.
    Refused(String),
    /// The prompt waits for `resume`.
    Failed(String),
}

impl Preparation {
    pub async fn run(self) -> WorkResult {
        let secrets = self.scope.run.secrets.clone();
        let (reason, drop_prompt) = match Arc::new(self).prepare().await {
            Ok(Prepared { context, plan, .. }) => {
                return WorkResult::Prepared(context, Box::new(plan));
            }
            Err(Unprepared::Refused(objection)) => (objection, true),
            Err(Unprepared::Failed(reason)) => (reason, false),
        };
        WorkResult::Input(Input::Unprepared {
            reason: secrets.known().mask(&reason).into_owned(),
            drop_prompt,
        })
    }

    async fn prepare(self: Arc<Self>) -> Result<Prepared, Unprepared> {
        let gathered = self.clone().gather().await;
        let mut prepared = gathered.map_err(|error| Unprepared::Failed(error.to_string()))??;
        servers::start_early(&prepared.context.turn);
        if let Some(prompt) = &self.prompt {
            let notes = self.notes_on(prompt, &prepared).await?;
            prepared.plan.notes.extend(notes);
        }
        Ok(prepared)
    }

    /// What follows the prompt: the filters' words, its images' descriptions, and recalled passages.
    async fn notes_on(
        &self,
        prompt: &Envelope,
        Prepared { context, host, .. }: &Prepared,
    ) -> Result<Vec<(Origin, String)>, Unprepared> {
        let turn = &context.turn;
        let mut notes = Vec::new();
        if !turn.spec.is_child() {
            turn.spec.family.children.lock().clear();
            let event = FilterEvent::Prompt {
                prompt: &prompt.text,
            };
            let added = context.consult(event).await.map_err(Unprepared::Refused)?;
            notes.extend(added.into_iter().map(|text| (Origin::Troupe, text)));
        }
        if turn.policy.runs_script {
            return Ok(notes);
        }
        if !turn.spec.is_child() {
            notes.extend(called_by(&prompt.text, context).await?);
        }
        if prompt.plans {
            notes.push((Origin::Troupe, PLAN_ONLY.into()));
        }
        if !turn.models.main.spec.vision {
            for image in &prompt.images {
                let described = host.describe(image.clone()).await;
                let text = described.map_err(|error| {
                    // With no model that sees, the prompt would hold up every later one.
                    match turn.environment.config.settings.model.vision_model {
                        Some(_) => Unprepared::Failed(error.to_string()),
                        None => Unprepared::Refused(error.to_string()),
                    }
                })?;
                notes.push((Origin::Troupe, text));
            }
        }
        if turn.policy.recall && !turn.bases.is_empty() {
            // A search that fails is in the log, and the turn goes on without it.
            let found = knowledge::retrieve(turn, &prompt.text, &self.facts.context_texts).await;
            let hits = found.unwrap_or_default();
            if !hits.is_empty() {
                let text = format!(
                    "Passages from the user's knowledge bases. Use those that help, and name their sources:\n\n{}",
                    passages(&hits)
                );
                notes.push((Origin::Knowledge, text));
            }
        }
        Ok(notes)
    }

    async fn gather(self: Arc<Self>) -> Result<Result<Prepared, Unprepared>, RunError> {
        let SessionScope { run, spec, .. } = &*self.scope;
        let facts = &self.facts;
        let environment = if self.reloads_settings {
            let run = run.clone();
            let choices = facts.choices.clone();
            blocking(move || run.reload(&choices)).await??
        } else {
            run.environment()
        };
        let tool_session = self.scope.tool_session(facts).await;
        let model = facts.choices.model.as_ref().or(facts.preset.model.as_ref());
        let model = model.map(String::as_str);
        let registry = &run.services.registry;
        let (models, files, changed_files) = tokio::join!(
            TurnModels::connect(registry, &environment.config, spec.role, model),
            tool_session.sandbox.files(),
            system_prompt::changed_files(run, spec, facts),
        );
        let models = models?;
        let files = files?;
        let planned = blocking(move || {
            let script = self
                .script(&environment.config, &files)
                .map_err(Unprepared::Refused)?;
            let last = self
                .facts
                .last_policy
                .as_ref()
                .filter(|_| self.prompt.is_none());
            let runs_script = script.is_some() || last.is_some_and(|last| last.runs_script);
            let mut inventory = Inventory::default();
            let turn = self.make_turn(
                environment,
                models,
                tool_session,
                runs_script,
                &mut inventory,
            );
            let mut prepared = self.plan(Arc::new(turn), &files, changed_files, inventory);
            prepared.plan.script = script;
            Ok(prepared)
        });
        Ok(planned.await?)
    }

    /// The call that the prompt stands for, if it is a script or names one. It blocks.
    fn script(&self, config: &Config, files: &Files) -> Result<Option<ToolCall>, String> {
        let Some(prompt) = self.prompt.as_ref().filter(|_| self.scope.spec.is_root()) else {
            return Ok(None);
        };
        let arguments = match &prompt.script {
            Some(arguments) => Some((**arguments).clone()),
            None => scripts::called_by(&prompt.text, config, files)?,
        };
        let Some(arguments) = arguments else {
            return Ok(None);
        };
        if prompt.until.is_some() || prompt.plans {
            return Err("a script asks no model, so it takes neither `--until` nor a plan".into());
        }
        let call = ToolCall::unnamed(RUN_SCRIPT, &arguments);
        if self.scope.run.secrets.known().holds_secret(&call.arguments) {
            return Err(InvalidMessage::SecretInScript.to_string());
        }
        Ok(Some(call))
    }

    fn make_turn(
        &self,
        environment: Arc<Environment>,
        models: TurnModels,
        tool_session: Arc<ToolSession>,
        runs_script: bool,
        inventory: &mut Inventory,
    ) -> Turn {
        let SessionScope { run, spec, .. } = &*self.scope;
        let config = &environment.config;
        let mut policy =
            policy::of_turn(spec, &self.facts, config, self.prompt.as_ref(), runs_script);
        let bases = match policy.knowledge_base {
            KnowledgeUse::Off => Vec::new(),
            KnowledgeUse::Explicit => self.facts.bases.clone(),
        };
        let mut tools = Vec::new();
        let mut filters = Vec::new();
        for registry in [&run.services.registry, &environment.plugins.registry] {
            tools.extend(registry.tools.all().into_iter().map(|(_, tool)| tool));
            filters.extend(registry.filters.all().into_iter().map(|(_, filter)| filter));
        }
        tools.extend_from_slice(&spec.additions.tools);
        filters.extend_from_slice(&spec.additions.filters);
        policy::allow_giving_up(&mut policy, &mut tools);
        tools::drop_hidden(&mut tools);
        let defined = scripts::defined_tools(&policy, &self.facts, config, &tools, inventory);
        policy.has_defined_tools = !defined.is_empty() || policy.allows(DEFINE_TOOL);
        tool_session.defined.reset(defined);
        if bases.is_empty() {
            tools.retain(|tool| !tools::needs(&**tool, Resource::KnowledgeBases));
        }
        if spec.role == SessionRole::Vision {
            filters.clear();
        }
        let meter = spec.bounds.meter.clone().unwrap_or_else(|| {
            let used = self.facts.turn_usage;
            Arc::new(BudgetMeter::new(
                config.settings.budget,
                used,
                Duration::ZERO,
            ))
        });
        Turn {
            run: run.clone(),
            spec: spec.clone(),
            environment,
            policy: Arc::new(policy),
            models,
            tools,
            filters,
            tool_session,
            bases,
            meter,
            guidance: Guidance::new(self.facts.context_texts.clone()),
            cancel: self.cancel.clone(),
        }
    }

    /// Makes the plan for the state machine, and the context for tools. It reads files, so it blocks.
    fn plan(
        &self,
        turn: Arc<Turn>,
        files: &Files,
        changed_files: Arc<str>,
        mut inventory: Inventory,
    ) -> Prepared {
        if let SandboxSource::Own(loopback) = &turn.spec.sandbox
            && turn.spec.is_root()
            && turn.allows_kind(ToolKind::Command)
        {
            turn.tool_session.sandbox.warm(loopback.clone());
        }
        let config = &turn.environment.config;
        let skills = find_skills(&turn, files, &mut inventory);
        let sources = PromptSources {
            preset: &self.facts.preset,
            files,
            skills: &skills,
            changed_files,
        };
        let sections = system_prompt::sections(&turn, &sources, &mut inventory);
        let mut warnings = config.warnings.clone();
        warnings.extend(turn.run.log.mended().map(Into::into));
        warnings.extend(inventory.warnings);
        let loop_policy = turn.run.services.registry.loop_policies.latest();
        let kinds = turn.tools.iter();
        let kinds = kinds.map(|tool| (tool.spec().name.clone(), tool.traits().kind));
        let fallback = turn.models.fallback.as_ref();
        let plan = TurnPlan {
            policy: turn.policy.clone(),
            model: turn.models.main.spec.clone(),
            fallback: fallback.map(|fallback| fallback.spec.clone()),
            tools: tools::shown(&turn, &self.facts, !skills.is_empty()),
            catalog: turn.tools.iter().map(|tool| tool.spec().clone()).collect(),
            kinds: kinds.collect(),
            text: self.text_plan(&turn, &sections, files, &mut warnings),
            sections,
            notes: Vec::new(),
            script: None,
            loop_policy: loop_policy.unwrap_or_else(|| Arc::new(DefaultLoopPolicy)),
        };
        for warning in &warnings {
            turn.warn(warning);
        }
        let encodings = config.settings.encodings.iter();
        let encodings = Encodings::new(encodings.map(|(glob, named)| (glob.as_str(), named.0)));
        let choices = self.facts.choices.clone();
        let host = Arc::new(SessionHost::new(turn.clone(), choices, &self.scope));
        let for_tools = Arc::new(ToolContext {
            session: turn.tool_session.clone(),
            host: host.clone(),
            skills,
            encodings: Arc::new(encodings),
            opened: Vec::new(),
        });
        Prepared {
            context: TurnContext { turn, for_tools },
            host,
            plan,
        }
    }

    /// What the turn needs to ask in plain text, unless the model must never be asked so.
    fn text_plan(
        &self,
        turn: &Turn,
        sections: &[Section],
        files: &Files,
        warnings: &mut Vec<String>,
    ) -> Option<TextPlan> {
        let model = &turn.models.main;
        let last_setup = self.facts.last_setup.as_ref();
        let was_text = last_setup.is_some_and(|setup| setup.model.tool_style == ToolStyle::Text);
        if let Some(reason) = &model.text_reason
            && !was_text
            && !turn.policy.tools.is_empty()
        {
            let label = model.spec.label();
            warnings.push(format!(
                "{label} {reason}, so it is asked in plain text (`model.tools`)."
            ));
        }
        if model.tools == ToolChoice::Native {
            return None;
        }
        // Looking for the prompt's files takes time, which a model with native calls is spared.
        let prompt = if was_text || model.spec.tool_style == ToolStyle::Text {
            self.prompt.as_ref()
        } else {
            None
        };
        Some(system_prompt::text_plan(turn, sections, prompt, files))
    }
}

/// The skill, command or MCP prompt that a prompt names with a leading `/`, filled in.
async fn called_by(
    prompt: &str,
    context: &TurnContext,
) -> Result<Option<(Origin, String)>, Unprepared> {
    let Some((name, arguments)) = skills::slash_command(prompt) else {
        return Ok(None);
    };
    let turn = &context.turn;
    let own = own_folders(&turn.environment.config.dirs);
    let wanted = name.to_owned();
    let typed = arguments.to_owned();
    let load = context.for_tools.with_files(move |_, files| {
        let mut inventory = Inventory::default();
        let all = skills::discover_all(files, &own, &mut inventory);
        let text = skills::named(&all, &wanted).map(|skill| skill.load(files, &typed));
        Ok((text.transpose()?, inventory.warnings))
    });
    let (mut text, warnings) = load
        .await
        .map_err(|error| Unprepared::Failed(error.to_string()))?;
    for warning in &warnings {
        turn.warn(warning);
    }
    if text.is_none() {
        let asked = turn
            .cancel
            .run_until_cancelled(servers::prompt(turn, name, arguments))
            .await;
        text = asked
            .flatten()
            .transpose()
            .map_err(|error| Unprepared::Refused(error.to_string()))?;
    }
    Ok(text.map(|text| (Origin::Skill, turn.mask(&text))))
}

/// The skills, if the turn may use a tool that loads them.
fn find_skills(turn: &Turn, files: &Files, inventory: &mut Inventory) -> Vec<Skill> {
    let can_load = turn.tools.iter().any(|tool| {
        tools::needs(&**tool, Resource::Skills) && turn.policy.allows(&tool.spec().name)
    });
    if !can_load {
        return Vec::new();
    }
    skills::discover(
        files,
        &own_folders(&turn.environment.config.dirs),
        inventory,
    )
}
