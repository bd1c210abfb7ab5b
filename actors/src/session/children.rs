//! The sessions that a turn starts: for `delegate`, and to describe an image.

use super::handle::SessionHandle;
use crate::{
    error::RunError,
    run::Run,
    spec::{SandboxSource, SessionRole, SessionSpec},
    supervisor::messages::SessionCommand,
    turn::Turn,
};
use actix::Recipient;
use std::{fmt::Display, sync::Arc};
use tokio_util::sync::CancellationToken;
use troupe_core::{
    event::{Choices, Outcome, Record},
    session::{Conclusion, Envelope, Input},
    store::Durability,
};
use troupe_task::TaskError;
use troupe_tools::ToolError;

const MAX_DEPTH: u32 = 3;
const MAX_CHILDREN: usize = 32;

/// A child that works in its parent's sandbox, on its budget, and with no more rights.
pub(super) fn spec_of_child(
    turn: &Turn,
    name: impl Display,
    title: &str,
    choices: Choices,
) -> SessionSpec {
    let parent = &turn.spec;
    let mut spec = SessionSpec::new(parent.id.child(name), SessionRole::Worker, title, choices);
    spec.parent = Some(parent.id.clone());
    spec.additions.filters = parent.additions.filters.clone();
    spec.bounds.ceiling = Some(turn.policy.clone());
    spec.bounds.meter = Some(turn.meter.clone());
    spec.sandbox = SandboxSource::Shared(turn.tool_session.sandbox.clone());
    spec.family = parent.family.for_child();
    spec
}

/// Counts a child against its family's limits.
pub(super) fn admit(spec: &SessionSpec) -> Result<(), ToolError> {
    let mut children = spec.family.children.lock();
    let is_one_too_many = children.len() >= MAX_CHILDREN && !children.contains(&spec.id);
    if spec.family.depth > MAX_DEPTH || is_one_too_many {
        return Err(ToolError::Refused(format!(
            "Children go at most {MAX_DEPTH} deep and number {MAX_CHILDREN} a turn. Do this yourself."
        )));
    }
    children.insert(spec.id.clone());
    Ok(())
}

pub(super) struct Child {
    pub spec: SessionSpec,
    /// The log that it starts from, if it is new.
    pub history: Vec<Record>,
    pub prompt: Envelope,
}

impl Child {
    /// Runs it to its end. One that is in the log already carries on, or just gives its answer.
    pub async fn run(
        self,
        turn: &Turn,
        supervisor: &Recipient<SessionCommand>,
        cancel: &CancellationToken,
    ) -> Result<Conclusion, RunError> {
        let cancel = cancel.child_token();
        let _cancel_if_dropped = cancel.clone().drop_guard();
        // On a task of its own, so that it is wound down and closed even if its caller is dropped.
        let task = tokio::spawn(self.drive(turn.run.clone(), supervisor.clone(), cancel));
        task.await.map_err(TaskError::from)?
    }

    async fn drive(
        self,
        run: Arc<Run>,
        supervisor: Recipient<SessionCommand>,
        cancel: CancellationToken,
    ) -> Result<Conclusion, RunError> {
        let mut records = run.log.read(&self.spec.id, 0).await?;
        if records.is_empty() && !self.history.is_empty() {
            records = self.history;
            let copies = records.iter().cloned().map(Arc::new).collect();
            run.log.append(copies, Durability::Written).await?;
        }
        let session = SessionHandle::start(run, supervisor, self.spec, &records)?;
        drop(records);
        let worked = async {
            // What a fork's history left unfinished is its parent's work, not its own.
            let resume = session.has_received(&self.prompt.id).await?;
            session.feed(Input::Recover { resume }).await?;
            session.feed(Input::Message(self.prompt)).await?;
            session.idle_or_cancel(&cancel).await
        };
        let worked = worked.await;
        session.close().await.and(worked)
    }
}

/// A child's answer, or else how it ended, in words for its parent's model.
pub(super) fn answer_of(conclusion: Conclusion, who: &str) -> Result<String, ToolError> {
    let Conclusion { end, answer, .. } = conclusion;
    if end.outcome == Outcome::Done {
        return Ok(answer.to_string());
    }
    let account = format!("{who} ended as {}: {}\n{answer}", end.outcome, end.reason);
    Err(ToolError::Refused(account.trim().into()))
}
