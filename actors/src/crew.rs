//! What a session is, and what its actor shares with the tasks that work for it. It outlives a restart.

use crate::{Connected, Meter, Run, SessionHandle, retriever::RetrieverActor, setting::Setting};
use actix::Addr;
use parking_lot::Mutex;
use std::{
    collections::HashSet,
    sync::{Arc, OnceLock},
};
use troupe_core::{
    event::{Choices, Event, Record},
    ids::SessionId,
    model::Usage,
    policy::Policy,
};
use troupe_sandbox::{EarlyLoopback, Sandbox};
use troupe_tools::{DynTool, Site, hooks::Filter};

/// A session's part in its run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Part {
    /// A person's own. It stops at its step limit, and takes the checkpoints.
    Root,
    /// A root with nobody to resume it, so it goes on while its budget lasts.
    Scheduled,
    /// A team's member or leader, or a child.
    Worker,
    /// Describes one image.
    Vision,
}

/// All that is needed to start a session, or to take it up again.
#[derive(Clone)]
pub struct Brief {
    pub id: SessionId,
    pub part: Part,
    pub title: String,
    pub parent: Option<SessionId>,
    /// Over the ones that the session has saved.
    pub choices: Choices,
    pub instructions: String,
    /// It never has more rights than this.
    pub ceiling: Option<Arc<Policy>>,
    /// Allowed and shown in this session alone.
    pub tools: Vec<Arc<DynTool>>,
    /// Asked in this session and its children alone.
    pub filters: Vec<Arc<dyn Filter>>,
    /// A private copy's or a parent's, in place of one of its own.
    pub sandbox: Option<Arc<Sandbox>>,
    /// For a root session's own sandbox.
    pub loopback: EarlyLoopback,
    pub meter: Option<Arc<Meter>>,
    /// What it and its children have used in this process.
    pub tally: Arc<Mutex<Usage>>,
    /// The log that a new session starts from.
    pub(crate) seed: Vec<Record>,
    pub(crate) depth: u32,
    /// The children of the turn at the top of its tree.
    pub(crate) children: Arc<Mutex<HashSet<SessionId>>>,
}

impl Brief {
    pub fn new(id: SessionId, part: Part, title: &str, choices: Choices) -> Self {
        Self {
            id,
            part,
            title: troupe_core::text::one_line(title, 200),
            parent: None,
            choices,
            instructions: String::new(),
            ceiling: None,
            tools: Vec::new(),
            filters: Vec::new(),
            sandbox: None,
            loopback: EarlyLoopback::default(),
            meter: None,
            tally: Arc::default(),
            seed: Vec::new(),
            depth: 0,
            children: Arc::default(),
        }
    }

    pub(crate) fn is_root(&self) -> bool {
        matches!(self.part, Part::Root | Part::Scheduled)
    }
}

/// What a turn began with. Later changes to settings or plugins do not reach it.
pub(crate) struct Turn {
    pub setting: Arc<Setting>,
    pub policy: Arc<Policy>,
    pub site: Arc<Site>,
    pub tools: Vec<Arc<DynTool>>,
    pub filters: Vec<Arc<dyn Filter>>,
    /// The model, then its fallback.
    pub models: Vec<Connected>,
    pub bases: Vec<String>,
    pub choices: Choices,
    /// The budget of this turn, its children included.
    pub meter: Arc<Meter>,
    pub cancel: tokio_util::sync::CancellationToken,
}

pub(crate) struct Crew {
    pub run: Arc<Run>,
    pub brief: Brief,
    pub link: crate::handle::Link,
    pub site: Mutex<Option<Arc<Site>>>,
    pub turn: Mutex<Option<Arc<Turn>>>,
    pub retriever: OnceLock<Addr<RetrieverActor>>,
    /// Held while an image is described, so that two calls for one image do not both start its child.
    pub describing: tokio::sync::Mutex<()>,
    pub span: tracing::Span,
}

impl Crew {
    pub fn handle(self: &Arc<Self>) -> SessionHandle {
        SessionHandle(self.clone())
    }

    pub fn turn(&self) -> Option<Arc<Turn>> {
        self.turn.lock().clone()
    }

    pub fn warn(&self, warning: &str) {
        if self.run.is_news(warning) {
            self.link
                .log(Event::notice(self.run.secrets.known().mask(warning)));
        }
    }
}
