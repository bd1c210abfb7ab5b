//! What all the work of one leader shares.

use crate::{TeamError, drive::TeamRun, machine::Member, workflow::ScriptLink};
use std::{collections::HashMap, sync::Arc, time::Duration};
use tokio::sync::{Mutex, OnceCell};
use tokio_util::sync::CancellationToken;
use troupe_actors::{BudgetMeter, Run, Runtime, SessionRole, SessionSpec, policy_for};
use troupe_core::{
    event::{Choices, Role, TeamStart},
    ids::SessionId,
    policy::{Approval, Mode, Policy, SandboxLevel},
    tool::ToolKind,
};
use troupe_tools::Tool;
use troupe_workspace::{Copies, LandingLock, Protection, Workspace};

pub(crate) struct TeamContext {
    pub runtime: Runtime,
    pub run: Arc<Run>,
    /// Where the team is logged.
    pub session: SessionId,
    pub script: Option<Arc<ScriptLink>>,
    pub team: Arc<TeamStart>,
    pub choices: Choices,
    pub meter: Arc<BudgetMeter>,
    /// Winds down every session and check that this leader has started.
    pub cancel: CancellationToken,
    pub workspace: Arc<Workspace>,
    pub copies: Arc<Copies>,
    pub protection: Protection,
    /// The landing lock, while the queue keeps it from one merge to the next landing.
    pub lock: Mutex<Option<LandingLock>>,
    /// Whether `setup` may use the network. A person is asked once.
    pub setup_network: OnceCell<Option<Arc<dyn troupe_sandbox::HostGate>>>,
}

impl TeamContext {
    pub fn new(
        team_run: &TeamRun,
        team: Arc<TeamStart>,
        choices: Choices,
        meter: Arc<BudgetMeter>,
        cancel: CancellationToken,
    ) -> Result<Self, TeamError> {
        let TeamRun { runtime, run, .. } = team_run;
        let environment = run.environment();
        let workspace = environment.workspace.clone();

        let protect = team
            .protect
            .as_ref()
            .or(environment.config.settings.protect.as_ref());
        Ok(Self {
            runtime: runtime.clone(),
            run: run.clone(),
            protection: Protection::new(protect.map(Vec::as_slice))?,
            team,
            choices,
            session: team_run.session(),
            script: team_run.script.clone(),
            meter,
            cancel,
            copies: run.copies(),
            workspace,
            lock: Mutex::default(),
            setup_network: OnceCell::new(),
        })
    }

    pub fn members(&self) -> Result<HashMap<String, Member>, TeamError> {
        let mut members = HashMap::new();
        for (name, role) in &self.team.members {
            members.insert(name.clone(), self.member(role)?);
        }
        Ok(members)
    }

    pub fn member(&self, role: &Role) -> Result<Member, TeamError> {
        let policy = self.policy(role, None)?;
        Ok(Member {
            writes: policy.sandbox > SandboxLevel::ReadOnly,
            has_tools: !policy.tools.is_empty(),
        })
    }

    /// The rights of the session whose script this team serves.
    pub fn ceiling(&self) -> Option<&Arc<Policy>> {
        Some(&self.script.as_ref()?.workflow.ceiling)
    }

    /// A role's own choices come before the command line's, except that the command line's sandbox and approval bind it.
    fn choices_of(&self, role: &Role, default_mode: Option<Mode>) -> Choices {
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

    /// The session of the leader or of a reviewer, which only ever reads. Unless its role says otherwise, it
    /// may do that with commands too.
    pub fn reader_spec(
        &self,
        id: SessionId,
        title: &str,
        role: &Role,
        mut tools: Vec<Arc<dyn Tool>>,
    ) -> Result<SessionSpec, TeamError> {
        let policy = self.policy(role, Some(Mode::Research))?;
        if policy.mode == Mode::Research && role.preset.is_none() {
            let environment = self.run.environment();
            let coding = environment.config.settings.modes.policy(Mode::Coding);
            for (name, tool) in self.runtime.registry().tools.all() {
                if tool.traits().kind == ToolKind::Command && coding.allows(&name) {
                    tools.push(tool);
                }
            }
        }
        let mut spec = self.spec(id, title, role, Some(Mode::Research), tools);
        spec.bounds.ceiling = Some(Arc::new(Policy {
            sandbox: SandboxLevel::ReadOnly,
            approval: Approval::Never,
            ..policy
        }));
        Ok(spec)
    }

    pub fn policy(&self, role: &Role, default_mode: Option<Mode>) -> Result<Policy, TeamError> {
        let choices = self.choices_of(role, default_mode);
        let policy = policy_for(&self.run.environment().config, &choices)?;
        Ok(match self.ceiling() {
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
        spec.bounds.ceiling = self.ceiling().cloned();
        spec.bounds.meter = Some(self.meter.clone());
        spec.additions.instructions = role.instructions.clone();
        spec.additions.tools = tools;
        spec
    }
}
