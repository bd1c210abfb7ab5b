//! What all the work of one leader shares.

use crate::{
    TeamError, drive::TeamRun, machine::Member, remote::Dispatcher, worker::WorkerContext,
    workflow::ScriptLink,
};
use std::{collections::HashMap, ops::Deref, sync::Arc};
use tokio::sync::{Mutex, OnceCell};
use tokio_util::sync::CancellationToken;
use troupe_actors::{BudgetMeter, SessionSpec};
use troupe_core::{
    event::{ApprovalDecided, Choices, Role, TeamStart},
    ids::SessionId,
    policy::{Approval, Mode, Policy, SandboxLevel},
    tool::ToolKind,
};
use troupe_tools::Tool;
use troupe_workspace::{LandingLock, Protection, Workspace};

pub(crate) struct TeamContext {
    worker: WorkerContext,
    pub script: Option<Arc<ScriptLink>>,
    /// Hands tasks and checks to other machines, if the team is remote.
    pub dispatcher: Option<Dispatcher>,
    /// Winds down every session and check that this leader has started.
    pub cancel: CancellationToken,
    pub workspace: Arc<Workspace>,
    pub protection: Protection,
    /// The landing lock, while the queue keeps it from one merge to the next landing.
    pub lock: Mutex<Option<LandingLock>>,
    /// Whether `setup` may use the network. A person is asked once.
    pub setup_grant: OnceCell<Option<ApprovalDecided>>,
}

impl Deref for TeamContext {
    type Target = WorkerContext;

    fn deref(&self) -> &WorkerContext {
        &self.worker
    }
}

impl TeamContext {
    pub async fn new(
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
        let protection = Protection::new(protect.map(Vec::as_slice))?;
        let mut dispatcher = None;
        if team.remote {
            dispatcher = Some(Dispatcher::connect(run).await?);
        }
        let script = team_run.script.clone();
        Ok(Self {
            worker: WorkerContext {
                runtime: runtime.clone(),
                run: run.clone(),
                session: team_run.session(),
                team,
                choices,
                ceiling: script
                    .as_ref()
                    .map(|script| script.workflow.ceiling.clone()),
                meter,
                copies: run.copies(),
                is_remote: false,
            },
            script,
            dispatcher,
            cancel,
            workspace,
            protection,
            lock: Mutex::default(),
            setup_grant: OnceCell::new(),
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
}
