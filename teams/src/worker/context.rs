//! What it takes to run a team's sessions and commands, on its own machine or on another.

use crate::TeamError;
use std::{sync::Arc, time::Duration};
use troupe_actors::{BudgetMeter, Run, Runtime, SessionRole, SessionSpec, policy_for};
use troupe_core::{
    event::{Choices, Role, TeamStart},
    ids::SessionId,
    policy::{Mode, Policy, SandboxLevel},
};
use troupe_tools::Tool;
use troupe_workspace::Copies;

pub(crate) struct WorkerContext {
    pub runtime: Runtime,
    pub run: Arc<Run>,
    /// Where the team is logged.
    pub session: SessionId,
    pub team: Arc<TeamStart>,
    pub choices: Choices,
    /// The rights of the session whose script the team serves, or those that another machine's job gives.
    pub ceiling: Option<Arc<Policy>>,
    pub meter: Arc<BudgetMeter>,
    pub copies: Arc<Copies>,
    /// The person's files are on another machine.
    pub is_remote: bool,
}

impl WorkerContext {
    /// The sandbox of a check or of `setup`. Only the person's own flag takes one out of it.
    pub fn command_level(&self) -> SandboxLevel {
        let level = self.choices.sandbox.unwrap_or(SandboxLevel::WorkspaceWrite);
        let ceiling = self.ceiling.as_ref();
        let level = ceiling.map_or(level, |ceiling| level.min(ceiling.sandbox));
        level.max(SandboxLevel::WorkspaceWrite)
    }

    /// A role's own choices come before the command line's, except that the command line's sandbox and approval bind it.
    pub fn choices_of(&self, role: &Role, default_mode: Option<Mode>) -> Choices {
        let own = Choices {
            mode: role.mode.or(default_mode).map(Into::into),
            model: role.model.clone(),
            preset: role.preset.clone(),
            max_steps: role.max_steps,
            bases: Some(role.knowledge.clone()).filter(|bases| !bases.is_empty()),
            ..Choices::default()
        };
        let mut choices = own.over(&Choices {
            sandbox: None,
            ..self.choices.clone()
        });
        let usual = policy_for(&self.run.environment().config, &choices);
        if usual.is_ok_and(|usual| usual.sandbox > SandboxLevel::ReadOnly) {
            choices.sandbox = self.choices.sandbox;
        }
        choices
    }

    /// Checks that share this machine's ports run one at a time.
    pub fn checks_at_once(&self) -> usize {
        let environment = self.run.environment();
        if environment.layout.network || self.choices.sandbox == Some(SandboxLevel::FullAccess) {
            return 1;
        }
        environment.config.settings.pool.checks()
    }

    /// How long a check, or `setup`, may take. A flag comes before the team's file.
    pub fn check_timeout(&self) -> Duration {
        let config = &self.run.environment().config;
        let seconds = match self.team.check_timeout_s {
            Some(own) if !config.is_flagged(&["check_timeout_s"]) => own,
            _ => config.settings.check_timeout_s,
        };
        Duration::from_secs(seconds.get().into())
    }

    pub fn policy(&self, role: &Role, default_mode: Option<Mode>) -> Result<Policy, TeamError> {
        let choices = self.choices_of(role, default_mode);
        let policy = policy_for(&self.run.environment().config, &choices)?;
        Ok(match &self.ceiling {
            Some(ceiling) => policy.within(ceiling),
            None => policy,
        })
    }

    /// The session of a member or of the leader, with the team's own `tools`.
    pub fn spec(
        &self,
        id: SessionId,
        title: &str,
        role: &Role,
        default_mode: Option<Mode>,
        tools: Vec<Arc<dyn Tool>>,
    ) -> SessionSpec {
        let choices = self.choices_of(role, default_mode);
        let mut spec = SessionSpec::new(id, SessionRole::Worker, title, choices);
        spec.parent = Some(self.session.clone());
        spec.bounds.ceiling = self.ceiling.clone();
        spec.bounds.meter = Some(self.meter.clone());
        spec.additions.instructions = role.instructions.clone();
        spec.additions.tools = tools;
        spec
    }
}
