//! Behaviour, through the real binary. One test program, so that the large dependencies are linked once.

mod agent;
mod approvals;
mod automations;
mod context;
#[cfg(feature = "local-model")]
mod embedded;
mod git;
mod history;
#[cfg(feature = "knowledge")]
mod knowledge;
mod library;
mod limits;
mod manual;
mod plugins;
mod providers;
mod sandbox;
mod server;
mod settings;
mod stored;
mod support;
mod teams;
mod terminal;
mod undo;
