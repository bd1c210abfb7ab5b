//! What a session is to be, as whoever starts it says.

use crate::{agents::AgentSource, budget::BudgetMeter};
use parking_lot::Mutex;
use std::{collections::HashSet, sync::Arc};
use troupe_core::{event::Choices, ids::SessionId, model::Usage, policy::Policy};
use troupe_sandbox::{EarlyLoopback, Sandbox};
use troupe_tools::{Tool, hooks::Filter};

/// All that is needed to start a session, or to take it up again.
#[derive(Clone)]
pub struct SessionSpec {
    pub id: SessionId,
    pub role: SessionRole,
    /// Kept whole until it is masked, since a secret that is cut would not be found.
    pub title: String,
    pub parent: Option<SessionId>,
    /// These go over the ones that the session has saved.
    pub choices: Choices,
    pub additions: Additions,
    pub bounds: Bounds,
    pub sandbox: SandboxSource,
    pub family: Family,
}

/// A session's place in its run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SessionRole {
    /// A person's own. It stops at its step limit, and takes the checkpoints.
    Root,
    /// A root with nobody to resume it, so it goes on while its budget lasts.
    Scheduled,
    /// A team's member or leader, or a child.
    Worker,
    /// Describes one image.
    Vision,
}

/// What one session has beyond the registry and the settings.
#[derive(Clone, Default)]
pub struct Additions {
    pub instructions: String,
    /// Allowed and shown in this session alone.
    pub tools: Vec<Arc<dyn Tool>>,
    /// Asked in this session and its children alone.
    pub filters: Vec<Arc<dyn Filter>>,
    pub task: Option<TaskFocus>,
    /// For its scripts. Only a root has one, since only that works in the person's own files, and alone.
    pub agents: Option<Arc<dyn AgentSource>>,
}

/// A member's own part, without the team's goal and the others' results that its prompt also holds.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct TaskFocus {
    pub prompt: String,
    /// Its own. The team's may also wait for other tasks.
    pub check: Option<String>,
}

/// What a session may not go beyond, whatever its own settings say.
#[derive(Clone, Default)]
pub struct Bounds {
    /// It never has more rights than this.
    pub ceiling: Option<Arc<Policy>>,
    /// A budget that it shares with others, in place of one for each turn.
    pub meter: Option<Arc<BudgetMeter>>,
}

/// Where a session's sandbox comes from.
#[derive(Clone)]
pub enum SandboxSource {
    /// It makes its own, and closes it. The loopback may have been started ahead of it.
    Own(EarlyLoopback),
    /// A private copy's or a parent's, which outlives the session.
    Shared(Arc<Sandbox>),
}

/// What a session shares with the children that it starts, and they with theirs.
#[derive(Clone, Default)]
pub struct Family {
    /// How many parents this session has within the family.
    pub(crate) depth: u32,
    /// The children that the present turn of the first session has led to.
    pub(crate) children: Arc<Mutex<HashSet<SessionId>>>,
    usage: Arc<Mutex<Usage>>,
}

impl Family {
    /// What all of them have used in this process.
    pub fn usage(&self) -> Usage {
        *self.usage.lock()
    }

    pub(crate) fn add_usage(&self, usage: Usage) {
        *self.usage.lock() += usage;
    }

    pub(crate) fn for_child(&self) -> Self {
        Self {
            depth: self.depth + 1,
            ..self.clone()
        }
    }
}

impl SessionSpec {
    pub fn new(id: SessionId, role: SessionRole, title: &str, choices: Choices) -> Self {
        Self {
            id,
            role,
            title: title.to_owned(),
            parent: None,
            choices,
            additions: Additions::default(),
            bounds: Bounds::default(),
            sandbox: SandboxSource::Own(EarlyLoopback::default()),
            family: Family::default(),
        }
    }

    pub(crate) fn is_root(&self) -> bool {
        matches!(self.role, SessionRole::Root | SessionRole::Scheduled)
    }

    /// Whether a tool started it. Hooks on prompts and answers are not for such a session.
    pub(crate) fn is_child(&self) -> bool {
        self.family.depth > 0
    }
}
