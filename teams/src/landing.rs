//! The merge queue: one task at a time is merged with the workspace, checked, and written to it.

use crate::{
    TeamError,
    leader::TeamLeader,
    worker::{Assignment, TeamContext, log},
};
use actix::Addr;
use std::sync::Arc;
use tokio::sync::{Mutex, OnceCell, RwLock};
use troupe_actors::{ApprovalOutcome, ApprovalRequest, Run, SessionHandle};
use troupe_core::{
    approval::{Ask, Decision, Need, Rule},
    event::{ApprovalDecided, Change, Event, TaskLanding},
    ids::CallId,
    model::Usage,
    policy::{Policy, SandboxLevel},
};
use troupe_sandbox::Launch;
use troupe_task::blocking;
use troupe_tools::{CommandOutput, DEFAULT_TIMEOUT, run_command};
use troupe_workspace::PrivateCopy;

/// How often a merge is made again because the person edited one of its files during the check.
const MAX_MERGES: u32 = 5;
const OUTPUT_BYTES: usize = 8192;

#[derive(Default)]
pub struct MergeQueue {
    turn: Mutex<()>,
    /// Held to write the workspace, and shared to take a copy of it, so that no copy starts from half a landing.
    files: RwLock<()>,
    copies: parking_lot::Mutex<Vec<Arc<PrivateCopy>>>,
    /// Whether `setup` may use the network. A person is asked once.
    setup_network: OnceCell<bool>,
}

pub enum LandingOutcome {
    Landed,
    Rejected(String),
    Interrupted,
}

impl MergeQueue {
    pub async fn join(
        &self,
        open: impl Future<Output = troupe_workspace::Result<PrivateCopy>>,
    ) -> Result<Arc<PrivateCopy>, TeamError> {
        let _steady = self.files.read().await;
        let copy = Arc::new(open.await?);
        self.copies.lock().push(copy.clone());
        Ok(copy)
    }

    pub fn leave(&self, copy: &Arc<PrivateCopy>) {
        self.copies.lock().retain(|other| !Arc::ptr_eq(other, copy));
    }

    /// Finishes a landing that an earlier process began. Says whether all of it is in place.
    pub async fn finish(&self, run: &Run, changes: &[Change]) -> Result<bool, TeamError> {
        let _turn = self.turn.lock().await;
        self.write(run, changes, None).await
    }

    async fn write(
        &self,
        run: &Run,
        changes: &[Change],
        own: Option<&Arc<PrivateCopy>>,
    ) -> Result<bool, TeamError> {
        let _alone = self.files.write().await;
        let others: Vec<_> = self
            .copies
            .lock()
            .iter()
            .filter(|copy| own.is_none_or(|own| !Arc::ptr_eq(own, copy)))
            .cloned()
            .collect();
        for copy in &others {
            copy.shield(changes, false).await;
        }
        let (workspace, files) = (run.environment().workspace.clone(), changes.to_vec());
        // Half a landing must not be taken for a failed task: the team stops, and `resume` writes the rest.
        let written = blocking(move || workspace.apply(&files, &[])).await;
        let left = written
            .unwrap_or_else(|error| Err(error.into()))
            .map_err(|cause| TeamError::Landing {
                folder: run.cwd.clone(),
                cause,
            })?;
        for copy in &others {
            copy.shield(changes, true).await;
        }
        Ok(left.is_empty())
    }
}

pub struct Landing<'a> {
    pub context: &'a TeamContext,
    pub leader: &'a Addr<TeamLeader>,
    pub assignment: &'a Assignment,
    pub session: &'a SessionHandle,
    pub policy: &'a Policy,
    pub copy: &'a Arc<PrivateCopy>,
}

impl Landing<'_> {
    pub async fn land(&self, result: &str, usage: Usage) -> Result<LandingOutcome, TeamError> {
        let TeamContext {
            run, queue, cancel, ..
        } = self.context;
        // What the member left running could still change its files.
        self.copy.sandbox().stop().await;
        if self.assignment.checks.is_empty() && self.copy.is_untouched().await? {
            return Ok(LandingOutcome::Landed);
        }
        let Some(_turn) = cancel.run_until_cancelled(queue.turn.lock()).await else {
            return Ok(LandingOutcome::Interrupted);
        };
        for _ in 0..MAX_MERGES {
            let mut merged = self.copy.merge().await?;
            if !merged.conflicts.is_empty() || !self.assignment.checks.is_empty() {
                self.copy.adopt(&merged).await?;
            }
            if !merged.conflicts.is_empty() {
                self.copy.settle().await?;
                let paths: String = merged
                    .conflicts
                    .iter()
                    .take(100)
                    .map(|(path, why)| format!("\n- {path}: {why}"))
                    .collect();
                return Ok(LandingOutcome::Rejected(format!(
                    "The work conflicts with what has landed meanwhile. The files now hold the merge:{paths}"
                )));
            }
            if let Some(failure) = self.check().await? {
                self.copy.settle().await?;
                return Ok(if cancel.is_cancelled() {
                    LandingOutcome::Interrupted
                } else {
                    LandingOutcome::Rejected(failure)
                });
            }
            // A member that only reads has a copy for its check alone.
            merged
                .changes
                .retain(|_| self.policy.sandbox > SandboxLevel::ReadOnly);
            let (workspace, files) = (run.environment().workspace.clone(), merged.changes.clone());
            if !blocking(move || workspace.moved_since(&files))
                .await?
                .is_empty()
            {
                self.copy.adopt(&merged).await?;
                self.copy.settle().await?;
                continue;
            }
            let landing = TaskLanding {
                task: self.assignment.task.clone(),
                files: merged.changes.clone(),
                result: result.into(),
                usage,
            };
            log(self.leader, Event::TaskLanding(landing)).await?;
            if queue.write(run, &merged.changes, Some(self.copy)).await? {
                return Ok(LandingOutcome::Landed);
            }
            self.copy.settle().await?;
        }
        Ok(LandingOutcome::Rejected(
            "Its files kept changing in the workspace while it tried to land.".into(),
        ))
    }

    /// What to tell the member, if `setup` or the check fails.
    async fn check(&self) -> Result<Option<String>, TeamError> {
        if let Some(setup) = self
            .context
            .team
            .setup
            .as_ref()
            .filter(|_| !self.assignment.checks.is_empty())
        {
            let network = *self
                .context
                .queue
                .setup_network
                .get_or_init(|| self.may_use_network(setup))
                .await;
            let ran = self.run(setup, network.then_some(Need::Network)).await?;
            if !ran.succeeded {
                return Ok(Some(format!(
                    "The setup `{setup}` failed{}:\n{}",
                    if network { "" } else { " (it had no network)" },
                    ran.text
                )));
            }
        }
        for check in &self.assignment.checks {
            let ran = self.run(check, None).await?;
            if !ran.succeeded {
                return Ok(Some(format!(
                    "The check `{check}` failed on the work merged with all that has landed:\n{}",
                    ran.text
                )));
            }
        }
        Ok(None)
    }

    async fn run(&self, command: &str, granted: Option<Need>) -> Result<CommandOutput, TeamError> {
        let session = self.session.tool_session().await?;
        let rights = session.sandbox.layout().rights(
            self.policy.sandbox.max(SandboxLevel::WorkspaceWrite),
            granted,
        );
        let launch = Launch {
            alone: true,
            ..Launch::shell(command, rights)
        };
        run_command(
            &session,
            launch,
            DEFAULT_TIMEOUT,
            &self.context.cancel,
            OUTPUT_BYTES,
        )
        .await
        .map_err(TeamError::Command)
    }

    async fn may_use_network(&self, setup: &str) -> bool {
        let (run, call_id) = (&self.context.run, CallId::new("setup"));
        let rules = vec![Rule {
            need: Need::Network,
            words: vec![setup.into()],
            exact: true,
        }];
        let ask = Ask {
            need: Need::Network,
            reason: "the team's `setup` runs before each check".into(),
            subject: setup.into(),
            rules,
        };
        let request = ApprovalRequest {
            session: &run.id.root(),
            tool: "setup",
            call: &call_id,
            ask: &ask,
            approval: self.policy.approval,
            project: &run.environment().config.project,
        };
        let ApprovalOutcome { decision, by, .. } =
            run.approvals.decide(request, &self.context.cancel).await;
        log(
            self.leader,
            Event::Approval(Box::new(ApprovalDecided {
                call_id,
                ask,
                decision,
                by,
            })),
        )
        .await
        .is_ok()
            && decision != Decision::Deny
    }
}
