//! The actors that run sessions: they store what the state machine decides, then act on it.
//!
//! ```text
//! Supervisor ─┬─ Session ─┬─ ToolExecutor (one for each running call)
//!             │           ├─ Retriever
//!             │           └─ Checkpointer
//!             ├─ TeamLeader ── Session, Session, …
//!             └─ Automation
//! ```
//!
//! All of them share one thread, so none may block: I/O goes to tokio's workers.

pub mod automation;
mod checkpointer;
mod crew;
mod desk;
mod executor;
mod handle;
mod host;
mod ledger;
mod meter;
mod models;
mod opening;
mod plugins;
mod pools;
mod prepare;
mod registry;
mod remote;
mod request;
mod retriever;
mod rights;
mod run;
mod runtime;
mod session;
mod setting;
mod supervisor;
mod text_reply;
mod tool_usage;
pub mod undo;
mod until;

pub use checkpointer::git_event;
pub use crew::{Brief, Part};
pub use desk::Desk;
pub use handle::SessionHandle;
pub use meter::Meter;
pub use models::{Connected, connect};
pub use plugins::{backends_for, configured_plugins, layout_for, workspace_for};
pub use registry::{Loaded, PromptSection, Provider, Registration, Registry, Route, Shelf};
pub use rights::policy_for;
pub use run::{Audience, Inbound, Observer, Run, blocking};
pub use runtime::{BUILT_IN, Runtime};
pub use setting::Setting;

use troupe_core::ids::MessageId;

#[derive(Clone, Debug, thiserror::Error)]
pub enum RunError {
    #[error(transparent)]
    Store(#[from] troupe_core::ports::StoreError),
    #[error(transparent)]
    Config(#[from] troupe_config::ConfigError),
    #[error(transparent)]
    Workspace(#[from] troupe_workspace::WorkspaceError),
    #[error("{0}")]
    Failed(String),
}

/// Twelve hexadecimal digits.
pub fn random_id() -> String {
    use std::hash::{BuildHasher, RandomState};
    // Keyed by the system's randomness, unlike a generator that is seeded from the clock.
    format!(
        "{:012x}",
        RandomState::new().hash_one(std::time::SystemTime::now()) >> 16
    )
}

pub fn message_id() -> MessageId {
    MessageId::new(random_id())
}

/// What a task said as it panicked.
pub fn panic_text(error: tokio::task::JoinError) -> String {
    let Ok(panic) = error.try_into_panic() else {
        return "it was cancelled".into();
    };
    panic
        .downcast_ref::<&str>()
        .map(|text| (*text).to_owned())
        .or_else(|| panic.downcast_ref::<String>().cloned())
        .unwrap_or_default()
}
