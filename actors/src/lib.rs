//! The actors that run sessions: they store what the state machine decides, then act on it.
//!
//! ```text
//! Supervisor ─┬─ Session ─┬─ ToolExecutor (one for each running call)
//!             │           └─ Checkpointer
//!             ├─ Retriever
//!             ├─ TeamLeader ── Session, Session, …
//!             └─ Automation
//! ```
//!
//! All of them share one thread, so none may block: I/O goes to tokio's workers.
//!
//! A module uses only those before it in this list, except that a session and its supervisor know
//! each other: `error`, `ids`, `budget`, `agents`, `registry`, `spec`, `retriever`, `services`, `run`, `turn`,
//! `checkpointer`, `executor`, `session`, `supervisor`, `runtime`, `automation`.

pub mod agents;
pub mod automation;
mod budget;
mod checkpointer;
mod error;
mod executor;
pub mod ids;
mod registry;
mod retriever;
mod run;
mod runtime;
mod services;
mod session;
mod spec;
mod supervisor;
mod turn;

pub use budget::{BudgetMeter, Lease};
pub use checkpointer::git_event;
pub use error::{InvalidMessage, RunError};
pub use registry::{
    BUILT_IN, Extensions, PluginInfo, PromptSection, Provider, Registration, Registry, Route,
};
pub use run::{
    ApprovalOutcome, ApprovalRequest, Approver, EventStream, NetworkGrant, Run, backends_for,
    configured_plugins, configured_servers, hidden_paths, layout_for, own_folders, runs_of_project,
    secrets_for, workspace_for,
};
pub use runtime::{BorrowedRun, RunOptions, Runtime};
pub use services::PendingPrompts;
pub use session::{SessionHandle, TaskAction, UndoReport};
pub use spec::{SandboxSource, SessionRole, SessionSpec, TaskFocus};
pub use turn::scripts::is_taken as is_tool_name_taken;
pub use turn::{ConnectedModel, connect, mode_in_force, policy_for, preset_for, provider_for};
