//! Behaviour, through the real binary. One test program, so that the large dependencies are linked once.

mod agent;
mod approvals;
mod automations;
mod calls;
mod context;
mod edits;
#[cfg(feature = "local-model")]
mod embedded;
mod finishing;
mod git;
mod habits;
mod history;
mod init;
#[cfg(feature = "knowledge")]
mod knowledge;
mod library;
mod limits;
mod manual;
mod plugins;
mod providers;
mod sandbox;
mod scripts;
mod searches;
mod server;
mod servers;
mod settings;
mod stored;
mod structure;
mod support;
mod teams;
mod terminal;
mod text_style;
mod undo;
