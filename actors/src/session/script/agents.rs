//! `agent()`: checks what a script asks for, and hands it to the script's team.

use super::ScriptContext;
use crate::{
    agents::{AgentEnding, AgentTask, Agents, LandingLog, Workflow},
    turn::preset_for,
};
use futures_util::future::BoxFuture;
use serde::Deserialize;
use serde_json::{Value, json};
use std::{num::NonZeroU32, sync::Arc};
use troupe_core::{
    event::{AgentTerms, Change, Choices, Event, Role, ScriptCall, ScriptLanding},
    ids::SessionId,
    policy::{Mode, SandboxLevel},
    tool::{ToolKind, names::SHELL},
};
use troupe_script::Schema;
use troupe_tools::{Reporter, hooks::FilterEvent};

const ATTEMPTS: u32 = 3;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Arguments {
    prompt: String,
    mode: Option<Mode>,
    model: Option<String>,
    preset: Option<String>,
    schema: Option<Value>,
    check: Option<String>,
    attempts: Option<NonZeroU32>,
}

/// A script's team, which starts with its first agent.
pub struct ScriptAgents {
    context: Arc<ScriptContext>,
    team: Option<Box<dyn Agents>>,
    /// The log shows a team that has not been finished.
    has_logged_team: bool,
}

impl ScriptAgents {
    pub fn new(context: Arc<ScriptContext>, has_logged_team: bool) -> Self {
        Self {
            context,
            team: None,
            has_logged_team,
        }
    }

    pub fn session(&self) -> SessionId {
        let ScriptContext { turn, call, .. } = &*self.context;
        turn.turn.spec.id.child(call.admitted.place())
    }

    fn open(&self) -> Result<Box<dyn Agents>, String> {
        let ScriptContext { turn, call, .. } = &*self.context;
        let source = turn
            .turn
            .spec
            .additions
            .agents
            .as_ref()
            .filter(|_| !call.is_inner());
        let source = source.ok_or(
            "only the outermost script of a person's own session can start agents; use tools.delegate",
        )?;
        if !call.policy.runs_script && !turn.turn.allows_kind(ToolKind::Delegate) {
            return Err("this session may not start agents".into());
        }
        Ok(source.open(Workflow {
            session: self.session(),
            parent: turn.turn.spec.id.clone(),
            choices: Choices {
                mode: None,
                preset: None,
                max_steps: None,
                ..turn.for_tools.host.choices().clone()
            },
            ceiling: call.policy.clone(),
            meter: turn.turn.meter.clone(),
            landings: Box::new(Landings(self.context.clone())),
        }))
    }

    /// Fails with why the agent cannot start.
    pub async fn begin(
        &mut self,
        inner: &ScriptCall,
    ) -> Result<BoxFuture<'static, AgentEnding>, String> {
        let task = self.context.task_of(inner).await?;
        let team = match self.team.take() {
            Some(team) => team,
            None => self.open()?,
        };
        Ok(self.team.insert(team).run(task))
    }

    pub async fn finish(&mut self) {
        if self.team.is_none() && self.has_logged_team {
            self.team = self.open().ok();
        }
        if let Some(team) = self.team.take() {
            team.finish().await;
        }
    }

    pub async fn pause(&mut self) {
        if let Some(team) = self.team.take() {
            team.pause().await;
        }
    }
}

impl ScriptContext {
    async fn task_of(&self, inner: &ScriptCall) -> Result<AgentTask, String> {
        let asked: Arguments = serde_json::from_str::<Value>(&inner.call.arguments)
            .and_then(serde_json::from_value)
            .map_err(|error| format!("it takes a prompt and an object of options: {error}"))?;
        if asked.prompt.trim().is_empty() {
            return Err("the prompt is empty".into());
        }
        if let Some(schema) = &asked.schema {
            Schema::new(schema).map_err(|fault| format!("`schema`: {fault}"))?;
        }
        let check = asked.check.filter(|check| !check.trim().is_empty());
        if let Some(command) = &check {
            self.clear_check(command).await?;
        }
        let chosen = Choices {
            preset: asked.preset.clone(),
            ..Choices::default()
        };
        let config = &self.turn.turn.environment.config;
        let preset = preset_for(config, &chosen).map_err(|error| error.to_string())?;
        let has_own_mode = asked.preset.is_some() && preset.mode.is_some();
        let choices = self.turn.for_tools.host.choices();
        // The team has the model that was chosen for the session, but not the session's preset.
        let inherits_model = asked.preset.is_none() && choices.model.is_none();
        let inherited = preset_for(config, choices).ok().filter(|_| inherits_model);
        let role = Role {
            mode: asked
                .mode
                .or((!has_own_mode).then_some(self.call.policy.mode)),
            model: asked.model.or(inherited.and_then(|preset| preset.model)),
            preset: asked.preset,
            ..Role::default()
        };
        Ok(AgentTask {
            number: inner.number,
            prompt: asked.prompt,
            check,
            terms: Arc::new(AgentTerms {
                role,
                attempts: asked.attempts.map_or(ATTEMPTS, Into::into),
                schema: asked.schema,
            }),
        })
    }

    /// A check is a command, so it must not get round the mode or a hook.
    async fn clear_check(&self, command: &str) -> Result<(), String> {
        let policy = &self.call.policy;
        if !policy.allows(SHELL) || policy.sandbox == SandboxLevel::ReadOnly {
            return Err(
                "`check` is a command that may write, and this session may run none".into(),
            );
        }
        let event = FilterEvent::BeforeTool {
            tool: SHELL,
            arguments: &json!({ "command": command }),
        };
        self.turn.consult(event).await.map(drop)
    }
}

struct Landings(Arc<ScriptContext>);

impl Landings {
    fn event(&self, files: Vec<Change>) -> ScriptLanding {
        let script = self.0.call.admitted.id().clone();
        ScriptLanding { script, files }
    }
}

impl LandingLog for Landings {
    fn begin(&self, files: Vec<Change>) -> BoxFuture<'_, ()> {
        // The team writes to the same log, and so meets any fault of that itself.
        Box::pin(async move {
            self.0
                .session
                .store(Event::ScriptLanding(self.event(files)))
                .await;
        })
    }

    fn end(&self) {
        self.0
            .session
            .log(Event::ScriptLanded(self.event(Vec::new())));
    }
}
