//! The session: one conversation. Its actor feeds the state machine, stores each step's events, and
//! only then acts on them. Everyone else holds a [`SessionHandle`], which outlives a restart of the actor.

mod actor;
mod address;
mod children;
mod effects;
mod handle;
mod host;
mod messages;
mod prepare;
mod scope;
mod script;
mod state;
mod undo;

pub use handle::SessionHandle;
pub(crate) use messages::SessionMessage;
pub(crate) use scope::SessionScope;
pub(crate) use state::{Restored, SessionActor};
pub use undo::{TaskAction, UndoReport};
