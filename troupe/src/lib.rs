//! troupe runs one AI agent, or a team of them, on a person's own files. This crate is all that a
//! program needs to embed it, and all that troupe's own front ends use.
//!
//! A [`Troupe`] holds the actors, the store and the plugins. It opens a [`Project`], which starts a
//! [`Session`] or a [`Team`]. Both give an [`EventStream`], and their runs can be read, resumed, forked
//! and undone through the `Troupe` later, from any process.
//!
//! ```no_run
//! use troupe::{Options, Troupe, policy::Mode};
//!
//! async fn summarise() -> troupe::Result<()> {
//!     let troupe = Troupe::builder().build()?;
//!     let project = troupe.project(".", Options::new().mode(Mode::Research)).await?;
//!     let session = project.start_session("Summary").await?;
//!     println!("{}", session.ask("What does this project do?").await?.answer);
//!     session.close().await?;
//!     Ok(())
//! }
//! ```
//!
//! Call [`run_helper_if_asked`] first in `main`.

mod atif;
pub mod automations;
mod branch;
mod builder;
mod calls;
mod changes;
mod doctor;
mod driver;
mod error;
mod explain;
pub mod files;
mod follow;
pub mod knowledge;
mod live;
pub mod mcp;
mod message;
mod options;
mod plan;
mod probe;
mod project;
mod prompts;
mod providers;
mod prune;
mod review;
mod runs;
mod session;
pub mod team;
mod troupe;
mod workers;

pub use branch::Branch;
pub use builder::Builder;
pub use calls::{edits_of, preview_edit};
pub use changes::{Diff, DiffScope, Forked};
pub use doctor::Finding;
pub use error::{Error, ErrorKind, Result};
pub use explain::{ToolSimilarity, without_inherited};
pub use follow::LogFollower;
pub use live::{Delivered, Resumed};
pub use message::{NewMessage, load_image};
pub use options::Options;
pub use plan::PlanOutcome;
pub use project::Project;
pub use prompts::Prompts;
pub use providers::EMBEDDED_MODEL;
pub use prune::Pruned;
pub use session::{Rewound, Session};
pub use team::Team;
pub use troupe::{Troupe, current_dir};
pub use workers::WorkerEvent;

pub use troupe_actors::{
    EventStream, Extensions, InvalidMessage, PluginInfo, PromptSection, Provider, Registration,
    Registry, Route, RunError, TaskAction, UndoReport,
};
pub use troupe_core::{
    approval, control, event, loop_policy,
    loop_policy::LoopPolicy,
    policy,
    ports::{Model, Retriever},
    secrets::Masker,
    session::{Conclusion, Delivery, Envelope, State},
    store,
    store::Store,
    suggest::suggest,
    text,
};
pub use troupe_sandbox::SandboxError;
pub use troupe_task as task;
pub use troupe_tools::{Tool, environment::ProjectCommands, hooks::Filter};
pub use troupe_workspace::WorkspaceError;

// What implementing the traits and calling the handles takes.
pub use async_trait::async_trait;
pub use schemars;
pub use tokio_util::sync::CancellationToken;

/// Settings, and where they are kept.
pub mod config {
    pub use troupe_config::*;
}

/// Typed identifiers.
pub mod ids {
    pub use troupe_actors::ids::run_id as new_run_id;
    pub use troupe_core::ids::*;
}

/// Requests and replies, for a [`Provider`] and for reading a log.
pub mod model {
    pub use troupe_core::{
        context::{CountedPart, estimate as estimate_tokens},
        model::*,
    };
    pub use troupe_model::encode as request_body;
}

/// What a [`Tool`] or a [`Filter`] is given, and gives back.
pub mod tool {
    pub use troupe_core::tool::*;
    pub use troupe_sandbox::Files;
    pub use troupe_tools::{
        Call, HookCall, Output, TextEdit, ToolContext, ToolError,
        hooks::{FilterDecision, FilterEvent},
    };
}

/// Becomes a helper, and never returns, if that is what this process was started as. Call it first in
/// `main`, before any thread or runtime: troupe runs its own program again to confine commands, to
/// run scripts and to read documents.
pub fn run_helper_if_asked() {
    troupe_sandbox::run_helper_if_asked();
    troupe_script::run_engine_if_asked();
    #[cfg(feature = "knowledge")]
    troupe_knowledge::run_extractor_if_asked();
}
