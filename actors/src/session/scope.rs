//! The part of a session that outlives a restart of its actor.

use super::address::SessionAddress;
use crate::{
    run::Run,
    spec::{SandboxSource, SessionSpec},
    supervisor::messages::SessionCommand,
    turn::SessionFacts,
};
use actix::Recipient;
use std::sync::Arc;
use tokio::sync::Mutex;
use troupe_core::event::Event;
use troupe_sandbox::Sandbox;
use troupe_tools::{Reporter, ToolSession};

/// What a session's handles, its actor and its supervisor share.
pub(crate) struct SessionScope {
    pub run: Arc<Run>,
    pub spec: Arc<SessionSpec>,
    pub address: Arc<SessionAddress>,
    pub supervisor: Recipient<SessionCommand>,
    pub span: tracing::Span,
    /// Made when it is first needed. Its jobs go on through a restart.
    tool_session: Mutex<Option<Arc<ToolSession>>>,
}

impl SessionScope {
    pub fn new(run: Arc<Run>, spec: SessionSpec, supervisor: Recipient<SessionCommand>) -> Self {
        Self {
            span: tracing::info_span!(parent: None, "run", id = %run.id, session = %spec.id),
            run,
            spec: Arc::new(spec),
            address: Arc::default(),
            supervisor,
            tool_session: Mutex::default(),
        }
    }

    /// The session's sandbox and jobs, made anew only when the settings of the sandbox have changed.
    pub async fn tool_session(&self, facts: &SessionFacts) -> Arc<ToolSession> {
        let mut layout = self.run.layout(&self.spec.id);
        // A fork's history names its source's spill files.
        if let Some(source) = &facts.forked_from {
            layout.readable.push(self.run.spill_folder(source));
        }
        let mut current = self.tool_session.lock().await;
        if let Some(session) = &*current {
            if !self.owns_sandbox() || **session.sandbox.layout() == layout {
                return session.clone();
            }
            if let Some(breach) = session.sandbox.close().await {
                self.address.log(Event::notice(breach));
            }
        }
        let sandbox = match &self.spec.sandbox {
            SandboxSource::Shared(sandbox) => sandbox.clone(),
            SandboxSource::Own(_) => {
                Arc::new(Sandbox::new(layout, self.run.environment().backends))
            }
        };
        let session = ToolSession::new(
            self.spec.id.clone(),
            sandbox,
            self.run.secrets.clone(),
            self.address.clone(),
            facts.seen_files.clone(),
        );
        current.insert(Arc::new(session)).clone()
    }

    /// Ends its jobs, and all commands of a sandbox that is its own. Gives any breach that its last audit found.
    pub async fn close_sandbox(&self) -> Option<String> {
        let session = self.tool_session.lock().await.take()?;
        if self.owns_sandbox() {
            session.sandbox.close().await
        } else {
            session.end_jobs().await;
            None
        }
    }

    fn owns_sandbox(&self) -> bool {
        matches!(self.spec.sandbox, SandboxSource::Own(_))
    }
}
