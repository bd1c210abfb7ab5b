//! One turn: what it is given when it begins, and the work that is done for it off the actors' thread.

mod context;
pub(crate) mod guidance;
pub(crate) mod knowledge;
pub(crate) mod models;
pub(crate) mod policy;
pub(crate) mod request;
pub(crate) mod scripts;
pub(crate) mod servers;
pub(crate) mod system_prompt;
pub(crate) mod text_reply;
pub(crate) mod tools;
pub(crate) mod until;

pub(crate) use context::{SessionFacts, Turn, TurnContext};
pub use models::{ConnectedModel, connect, provider_for};
pub use policy::{mode_in_force, policy_for, preset_for};
